import csv
import functools
import json
import re
import tracemalloc
from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.collectors.volcano.logs import state
from gpustall.collectors.volcano.logs.sources import LOGS
from gpustall.logs.lines import read_log
from tests.support.harness import CollectorHarness
from tests.support.recordings import get_recording_path, read_recording
from tests.support.volcano_builders import (
    FakeLogReader,
    format_attempt,
    list_scenarios,
    load_saved_logs,
    read_volcano_recording,
)

VERBOSE = [name for name in list_scenarios() if int(name.rpartition("-v")[2]) >= 3]
PREDICATE_CAUSES = {
    "Insufficient cpu": "insufficient_cpu",
    "Insufficient memory": "insufficient_memory",
    "Insufficient nvidia.com/gpu": "insufficient_gpu",
    "untolerated taint": "taint",
    "node affinity/selector": "node_affinity",
    "resource fit failed": "insufficient_resources",
}


def parse_tsv(data):
    return list(csv.DictReader(data.decode().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))


def get_counts(scrape, name, *labels):
    series = scrape.list_series(f"gpustall_volcano_{name}_total")
    return {tuple(s.labels[label] for label in labels): s.value for s in series if s.value}


@functools.cache
def read_expected_allocations(scenario):
    """Returns the counts by (queue, result) from the scheduler's statement log. They must sum to truth.json's."""
    expected_counts = json.loads(read_volcano_recording(f"{scenario}/truth.json"))
    totals = Counter()
    for statement, count in expected_counts["true_allocate_statements_by_queue_and_podgroup"].items():
        operation, queue, _ = statement.split()
        totals[queue, "committed" if operation == "commit" else "discarded"] += count
    for row in parse_tsv(read_volcano_recording(f"{scenario}/statements.tsv")):
        if (row["action"], row["kind"], row["allocations"]) == ("allocate", "commit", "0"):
            totals[row["queue"], "committed"] -= 1
            totals[row["queue"], "empty"] += 1
    return dict(+totals)


@functools.cache
def read_count_corrections(scenario):
    """Returns the number of reclaim's refusals, and the counts of the plugins' reasons, in a Volcano 1.7 log.

    The substring counts in truth.json include the former and omit the latter.
    """
    log = read_volcano_recording(f"{scenario}/scheduler.log").decode() if scenario.startswith("v1.7") else ""
    refusals = re.findall(r"reclaim\.go.* is overused when considering task", log)
    return len(refusals), Counter(re.findall(r">: plugin \w+ predicates failed (.*)", log))


def assert_expected_counts(scenario, scrape):
    expected_counts = json.loads(read_volcano_recording(f"{scenario}/truth.json"))
    lines, bindings = expected_counts["lines_containing"], dict(expected_counts["api_binding_requests_by_http_code"])
    refusals_by_reclaim, plugin_reasons = read_count_corrections(scenario)
    allocations = get_counts(scrape, "allocations", "queue", "result")
    failed = sum(allocations.pop(key) for key in list(allocations) if key[1] == "failed")
    assert allocations == read_expected_allocations(scenario)
    assert failed == (
        expected_counts["allocate_attempt_lines"] - sum(allocations.values()) if "topology" in scenario else 0
    )
    for name, labels, expected in [
        ("statements", {"operation": "commit"}, lines["Committing operations ..."]),
        ("statements", {"operation": "discard"}, lines["Discarding operations ..."]),
        ("sessions", {}, expected_counts["metric_cycles"]),
        ("binds", {"result": "success"}, bindings.pop("201", 0)),
        ("binds", {"result": "error"}, sum(bindings.values())),
        ("evictions", {}, lines["Evicting pod "]),
        ("queue_refusals", {}, lines["is overused when considering task"] - refusals_by_reclaim),
        ("cluster_overused", {}, lines["Resource in cluster is overused"]),
        ("log_lines", {}, expected_counts["lines"]),
        ("log_lines", {"severity": "none"}, expected_counts["lines_without_klog_header"]),
        ("panics", {}, 0),
    ]:
        assert (scrape.get_total(f"gpustall_volcano_{name}_total", **labels) or 0) == expected, (name, labels)
    predicates = Counter()
    for text, count in (expected_counts["predicate_failure_lines_by_text"] | plugin_reasons).items():
        predicates[(next(cause for part, cause in PREDICATE_CAUSES.items() if part in text),)] += count
    assert get_counts(scrape, "predicate_failures", "cause") == predicates


@pytest.mark.parametrize("scenario", VERBOSE)
def test_every_recording_gives_its_true_counts(scenario):
    assert_expected_counts(scenario, load_saved_logs(read_volcano_recording(f"{scenario}/scheduler.log")).scrape())


@pytest.mark.parametrize("scenario", VERBOSE)
def test_the_counts_are_true_however_the_bytes_are_cut(scenario):
    log = read_volcano_recording(f"{scenario}/scheduler.log")

    @settings(max_examples=4 if len(log) < 2_000_000 else 1, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True), st.integers(0, 10))
    def check(random, scale):
        max_chunk_size, chunks, start = max(200 << scale, len(log) // 2000), [], 0
        while start < len(log):
            chunks.append(log[start : (start := start + random.randint(1, max_chunk_size))])
        reader = FakeLogReader(CollectorHarness(VolcanoCollector))
        for lines in read_log(chunks):
            reader.write(lines.data)
        assert_expected_counts(scenario, reader.harness.scrape())

    check()


def test_below_level_3_only_bind_errors_are_counted():
    scrape = load_saved_logs(read_volcano_recording("v1.15-mixed-v2/scheduler.log")).scrape()
    assert [(s.labels, s.value) for s in scrape.list_series("gpustall_volcano_binds_total")] == [
        ({"result": "error"}, 8)
    ]
    for name in ("statements_total", "allocations_total", "sessions_total", "last_session_timestamp_seconds"):
        assert f"gpustall_volcano_{name}" not in scrape.names


def test_evictions_are_counted_by_action():
    scrape = load_saved_logs(read_volcano_recording("v1.13-preempt-v3/scheduler.log")).scrape()
    assert get_counts(scrape, "evictions", "action") == {("preempt",): 2, ("reclaim",): 2}


def test_a_cycles_duration_comes_from_its_headers_even_across_new_year():
    log = (
        b"I1231 23:59:59.500000       1 session.go:1] Open Session a\n"
        b"I0101 00:00:01.750000       1 session.go:2] Close Session a\n"
    )
    scrape = load_saved_logs(log, now="2026-01-01T00:00:05Z").scrape()
    assert scrape.get_value("gpustall_volcano_last_session_duration_seconds") == 2.25
    assert scrape.get_value("gpustall_volcano_last_session_timestamp_seconds") == 1767225601.75


EXAMPLES = {
    "commit": "statements",
    "discard": "statements",
    "cycle_open": "sessions",
    "bind_ok": "binds",
    "bind_error": "binds",
    "volume_bind_error": "binds",
    "evicted_": "evictions",
    "predicate_failed": "predicate_failures",
    "prepredicate_failed": "predicate_failures",
    "queue_refuses_task": "queue_refusals",
    "pod_create_error": "pod_creation_errors",
    "job_dropped": "dropped_jobs",
    "denied_": "webhook_denials",
}


def test_each_known_statement_counts_once_and_its_similar_lines_never():
    for row in parse_tsv(read_recording(get_recording_path("volcano/log-statements.tsv"))):
        signal, example = row["signal"], row["example"]
        if example == "-" or signal == "bind_error_summary":
            expected = None
        elif signal == "queue_overused":
            expected = "queue_overused"
        elif "Resource in cluster" in example:
            expected = "cluster_overused"
        else:
            expected = next((name for start, name in EXAMPLES.items() if signal.startswith(start)), None)
        reader = FakeLogReader(CollectorHarness(VolcanoCollector), row["component"])
        reader.write(example.encode() + b"\n")
        increased_counters = {
            s.name: s.value for s in reader.harness.scrape().samples if s.name.endswith("_total") and s.value
        }
        del increased_counters["gpustall_volcano_log_lines_total"]
        assert increased_counters == ({f"gpustall_volcano_{expected}_total": 1} if expected else {}), signal


def test_the_controllers_refusals_and_drops_are_counted():
    log = read_volcano_recording("v1.15-mixed-v3/controller-v4.log")
    scrape = load_saved_logs(log).scrape()
    assert scrape.get_value("gpustall_volcano_pod_creation_errors_total") == log.count(b"] Failed to create pod ") > 0
    assert scrape.get_value("gpustall_volcano_dropped_jobs_total") == 1
    assert scrape.get_value("gpustall_volcano_log_lines_total", severity="error") == log.count(b"\nE1225")
    assert "gpustall_volcano_binds_total" not in scrape.names


def test_denials_are_absent_at_a_level_that_hides_them():
    assert (
        "gpustall_volcano_webhook_denials_total"
        not in load_saved_logs(read_volcano_recording("v1.15-webhook/webhook-v4.log")).scrape().names
    )
    denials = get_counts(
        load_saved_logs(read_volcano_recording("v1.15-webhook/webhook-v5.log")).scrape(), "webhook_denials", "reason"
    )
    assert denials == {("min_available",): 1, ("duplicate_task",): 1, ("queue_missing",): 1, ("queue_closed",): 1}


def test_a_result_after_a_gap_is_not_given_to_the_attempt_before_it():
    reader = FakeLogReader(CollectorHarness(VolcanoCollector))
    reader.write_messages(*format_attempt("train"))
    reader.sink.on_gap("a", "rotated")
    reader.write_messages("Discarding operations ...")
    scrape = reader.harness.scrape()
    assert scrape.get_total("gpustall_volcano_allocations_total") == 0
    assert scrape.get_value("gpustall_volcano_statements_total", operation="discard") == 1
    assert scrape.get_value("gpustall_volcano_log_gaps_total", component="scheduler") == 1


def test_two_replicas_attempts_are_kept_apart():
    reader = FakeLogReader(CollectorHarness(VolcanoCollector))
    reader.write_messages(*format_attempt("one", queue="first"), stream="a")
    reader.write_messages(*format_attempt("two", "Allocating operations ...", queue="second"), stream="b")
    reader.write_messages("Discarding operations ...", stream="a")
    reader.write_messages("Committing operations ...", stream="b")
    expected = {("first", "discarded"): 1, ("second", "committed"): 1}
    assert get_counts(reader.harness.scrape(), "allocations", "queue", "result") == expected


def test_text_quoted_inside_a_line_counts_for_nothing():
    reader = FakeLogReader(CollectorHarness(VolcanoCollector))
    reader.write_cycle('Updating pod: "x.go:1] Committing operations ..." panic: no')
    reader.write(b"\tI0105 12:00:00.000000       1 statement.go:1] Committing operations ...\n")
    scrape = reader.harness.scrape()
    assert (
        scrape.get_total("gpustall_volcano_statements_total"),
        scrape.get_total("gpustall_volcano_panics_total"),
    ) == (0, 0)


def test_a_huge_line_and_invalid_bytes_cost_nothing_else():
    log = read_volcano_recording("v1.15-mixed-v3/scheduler.log")
    middle = log.index(b"\nI", len(log) // 2) + 1
    header = b"E1225 09:05:22.000000    4501 cache.go:1] \xff\xfe"
    chunks = [log[:middle], header, *[b"\xc3x" * 50_000] * 100, b"\n", log[middle:]]
    tracemalloc.start()
    scrape = load_saved_logs(chunks).scrape()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_counts(scrape, "allocations", "queue", "result") == read_expected_allocations("v1.15-mixed-v3")
    assert peak < 9_000_000


def test_what_is_remembered_of_ever_new_names_levels_off(monkeypatch):
    monkeypatch.setattr(state, "MAX_ENTRIES", 10)
    reader = FakeLogReader(CollectorHarness(VolcanoCollector))
    for number in range(50):
        reader.write_messages(*format_attempt(f"job-{number}", "Discarding operations ..."))
        reader.write_messages(f"Failed to bind pod <ml/pod-{number}> to node n : no", severity="E")
    log_state = reader.harness.snapshot.get_latest(LOGS).state
    assert len(log_state.bind_failures) == len(log_state.schedulers["a"].rollbacks) == 10


@functools.cache
def read_example_lines():
    return [
        row["example"].encode() for row in parse_tsv(read_recording(get_recording_path("volcano/log-statements.tsv")))
    ]


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 150), st.binary(max_size=8)), max_size=30))
def test_no_damaged_log_crashes_a_parser(damage):
    examples = read_example_lines()
    lines = [
        (line := examples[index % len(examples)])[:offset] + noise + line[offset + len(noise) :]
        for index, offset, noise in damage
    ]
    data = b"\n".join([*lines, b""])
    harness = CollectorHarness(VolcanoCollector)
    for component in ("scheduler", "controller", "webhook"):
        FakeLogReader(harness, component).write(data or b"\n")
    assert harness.scrape().get_total("gpustall_volcano_log_lines_total") == 3 * (data or b"\n").count(b"\n")
    assert load_saved_logs(data).diagnose().document["schema_version"] == 1


def test_predicate_failures_are_counted_whatever_their_header():
    reasons = ("Insufficient cpu", "Insufficient cpu", "Insufficient memory")
    headers = ("      1 predicate_helper.go:115", "12345678 predicate_helper.go:115", "      1 allocate.go:9")
    log = "".join(
        f"I1225 09:00:00.000000 {header}] Predicates failed: task ml/a on node n fit failed: {reason}\n"
        for reason in reasons
        for header in headers
    )
    counts = get_counts(load_saved_logs(log.encode()).scrape(), "predicate_failures", "cause")
    assert counts == {("insufficient_cpu",): 6, ("insufficient_memory",): 3}
