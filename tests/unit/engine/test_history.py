import json
import logging

import pytest

from gpustall.core.logging import _Formatter
from gpustall.core.sources import SourceState
from gpustall.domain.findings import Severity
from gpustall.domain.links import ANYWHERE, FindingMatcher, Link
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.source_recovery import SETTLING_SECONDS
from gpustall.engine.history import MAX_ENDED_FINDINGS, MAX_LINES_PER_MINUTE, RETENTION_SECONDS, ROOT_AFTER_SECONDS
from tests.unit.engine.builders import (
    EFFECT,
    create_harness,
    list_pod_records,
    make_gpu_node,
    make_gpu_pod,
    make_problem,
)


@pytest.fixture
def read_log_lines(caplog):
    caplog.set_level(logging.INFO, "gpustall.engine.history")
    return lambda: [json.loads(_Formatter(as_json=True).format(r)) for r in caplog.records if "history" in r.name]


def list_ended_after(harness, seconds):
    harness.clock.advance(seconds)
    return [(entry.finding.subject, entry.status) for entry in harness.diagnose().ended_findings]


def test_a_finding_is_logged_once_when_it_opens_and_once_when_it_ends_and_is_kept_for_a_day(read_log_lines):
    harness = create_harness(make_problem(subject="a", objects=["Pod/ml/a"]))
    assert list_ended_after(harness, 0) == list_ended_after(harness, 5) == []
    harness.problems.clear()
    assert list_ended_after(harness, 5) == list_ended_after(harness, RETENTION_SECONDS) == [("a", "resolved")]
    assert list_ended_after(harness, 1) == []
    assert [(line["msg"], line["summary"], line["objects"], line.get("status")) for line in read_log_lines()] == [
        ("finding opened", "It is staged.", ["Pod/ml/a"], None),
        ("finding ended", "It is staged.", ["Pod/ml/a"], "resolved"),
    ]


def test_an_incident_is_remembered_as_it_was_at_its_worst():
    harness = create_harness()
    for severity in (Severity.WARNING, Severity.CRITICAL, Severity.INFO, None):
        harness.problems[:] = [make_problem(severity=severity)] if severity else []
        ended = harness.diagnose().ended_findings
    assert [entry.finding.severity for entry in ended] == [Severity.CRITICAL]


@pytest.mark.parametrize(("is_back", "expected"), [(True, []), (False, [("a", "resolved")])])
def test_a_finding_that_vanishes_with_its_source_is_unknown_until_the_source_is_back(is_back, expected):
    harness = create_harness(make_problem(subject="a"))
    harness.diagnose()
    harness.fail(PODS, SourceState.UNREACHABLE)
    assert list_ended_after(harness, 10) == [] and list_ended_after(harness, 300) == [("a", "unknown")]
    harness.put(PODS)
    del harness.problems[is_back:]
    assert list_ended_after(harness, 1) == ([] if is_back else [("a", "unknown")])
    assert list_ended_after(harness, SETTLING_SECONDS) == expected


def test_a_source_that_was_never_readable_does_not_make_a_recovery_unknown():
    harness = create_harness(make_problem(subject="a"))
    harness.fail(NODES, SourceState.FORBIDDEN)
    harness.diagnose()
    harness.problems.clear()
    assert list_ended_after(harness, 1) == [("a", "resolved")]


def test_a_flood_of_queueing_is_bounded_and_hides_no_incident(read_log_lines):
    harness = create_harness(
        *(make_problem(subject=str(n), severity=Severity.INFO) for n in range(MAX_ENDED_FINDINGS + 50))
    )
    harness.diagnose()
    harness.problems[:] = [make_problem(subject="incident")]
    harness.diagnose()
    harness.problems.clear()
    ended = list_ended_after(harness, 60)
    assert len(ended) == MAX_ENDED_FINDINGS + 1 and ended[0] == ("incident", "resolved")
    assert [line["severity"] for line in read_log_lines()[: MAX_LINES_PER_MINUTE + 1]] == [
        "info"
    ] * MAX_LINES_PER_MINUTE + ["warning"]
    assert read_log_lines()[MAX_LINES_PER_MINUTE + 1]["omitted"] == 2 * (MAX_ENDED_FINDINGS + 50) - MAX_LINES_PER_MINUTE


@pytest.mark.parametrize(
    ("seconds_before", "seconds_after", "is_effect"),
    [(0, 1, True), (1, 0, True), (3600, 1, True), (0, ROOT_AFTER_SECONDS, False)],
)
def test_an_effect_that_briefly_lacks_its_cause_does_not_count_the_loss_again(seconds_before, seconds_after, is_effect):
    link = Link(FindingMatcher("staged", ("effect",)), FindingMatcher("staged", ("root",)), ANYWHERE)
    harness = create_harness(nodes=[make_gpu_node("n")], pods=[make_gpu_pod("a", 8, "n")], links=[link])
    root, effect = make_problem(), make_problem(EFFECT, idle_pods=list_pod_records(harness, "a"))
    for problems, seconds in (([effect], seconds_before), ([root, effect], 60), ([effect], seconds_after), ([], 0)):
        harness.problems[:] = problems
        if seconds:
            harness.diagnose()
            harness.clock.advance(seconds)
            harness.diagnose()
    ended = {
        entry.finding.id: (entry.finding.caused_by, entry.finding.gpus) for entry in harness.diagnose().ended_findings
    }
    assert ended == {root.id: (None, 8), effect.id: (root.id, 0) if is_effect else (None, 8)}
