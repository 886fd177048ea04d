"""Whatever an object holds, every collector still reports, and what is served is valid."""

import copy
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

from gpustall.core.exposition import ExpositionFormat
from tests.support.doctor import run_doctor
from tests.support.scrape import Scrape
from tests.support.status_page import render_page
from tests.support.volcano_builders import load_saved_logs
from tests.unit.limits.builders import OBJECTS, create_harness

EDGE_CASE_TEXTS = [
    *("", " ", "\n", '"', "\\", "\\n", "\x00", "\x1b[2J", "\u2028", "\U0010ffff", "{}", "%s", "_overflow", "x" * 5000),
    *("0", "-1", "NaN", "Inf", "1e99", "9" * 30 + "E", "9" * 5000, "\u0663", "\u00b2", "True", "Unknown"),
]
EDGE_CASE_TIMES = [
    "0001-01-01T00:00:00Z",
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "0001-01-01T00:00:00",
]
EDGE_CASE_NUMBERS = [0, -1, 2**31, 2**63 - 1, -(2**63), 10**400, 1e308]


def iter_leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from iter_leaves(child, (*path, key))


def collect_fields():
    """Returns a sample value for each field of each kind, keyed by (kind, path)."""
    return {(item["kind"], path): value for item in OBJECTS for path, value in iter_leaves(item) if path != ("kind",)}


FIELDS = collect_fields()


def get_edge_case_values(value):
    if not isinstance(value, str):
        return EDGE_CASE_NUMBERS
    return EDGE_CASE_TIMES if value.startswith("20") and value.endswith("Z") else EDGE_CASE_TEXTS


def apply_changes(changes):
    """Returns a copy of OBJECTS, with each of `changes` applied to every object that has the field."""
    objects = copy.deepcopy(OBJECTS)
    for item in objects:
        for path, _ in list(iter_leaves(item)):
            if (item["kind"], path) in changes:
                parent = item
                for key in path[:-1]:
                    parent = parent[key]
                parent[path[-1]] = changes[item["kind"], path]
    return objects


def assert_valid(harness):
    diagnosis = harness.diagnose()
    plain = Scrape(diagnosis.render_exposition(ExpositionFormat.TEXT)).samples
    families = parse_openmetrics(diagnosis.render_exposition(ExpositionFormat.OPENMETRICS).decode())
    series = [(sample.name, sample.labels) for family in families for sample in family.samples]
    assert series == [(sample.name, sample.labels) for sample in plain]
    assert json.loads(msgspec.json.encode(diagnosis.document))["schema_version"] == 1
    assert render_page(harness, diagnosis).endswith("</html>")


def test_the_unchanged_objects_reach_every_collector_that_reads_objects():
    collectors = {finding["collector"] for finding in create_harness(OBJECTS).get_findings()}
    assert collectors >= {"admission", "keda", "scale_in", "scheduling", "volcano"}


def test_times_at_the_ends_of_the_calendar_give_valid_output():
    times = [field for field, old in FIELDS.items() if get_edge_case_values(old) is EDGE_CASE_TIMES]
    for timestamp in EDGE_CASE_TIMES:
        assert_valid(create_harness(apply_changes(dict.fromkeys(times, timestamp))))


def test_a_number_that_no_float_can_hold_costs_only_its_object():
    for field in [field for field, old in FIELDS.items() if get_edge_case_values(old) is EDGE_CASE_NUMBERS]:
        assert_valid(create_harness(apply_changes({field: 10**400})))


@st.composite
def draw_change(draw):
    field = draw(st.sampled_from(list(FIELDS)))
    old = FIELDS[field]
    values = st.sampled_from(get_edge_case_values(old))
    if get_edge_case_values(old) is EDGE_CASE_TEXTS:
        spliced = st.builds(
            lambda index, text: old[:index] + text + old[index:], st.integers(0, len(old)), values | st.text()
        )
        values |= st.text() | spliced
    return field, draw(values)


@settings(max_examples=30)
@given(st.lists(draw_change(), min_size=1, max_size=4), st.booleans())
def test_any_values_in_any_fields_give_valid_output(changes, is_continuous):
    assert_valid(create_harness(apply_changes(dict(changes)), is_continuous=is_continuous))


@given(st.binary(max_size=30) | st.sampled_from(EDGE_CASE_TEXTS).map(str.encode))
def test_any_bytes_in_the_names_that_a_log_gives_make_valid_output(name):
    messages = (
        b"Open Session 1 with <1> Job and <1> Queues",
        b'"Try to allocate resource" queue="NAME" job="ml/NAME"',
        b"Binding Task <ml/NAME> to node <NAME>",
        b"Predicates failed: task ml/NAME on node NAME fit failed: NAME",
        b"Discarding operations ...",
        b"Queue <NAME> is overused when considering task <NAME>, ignore it.",
        b"Close Session 1",
    )
    log = b"".join(b"I0105 12:00:00.000000       1 allocate.go:1] %b\n" % message for message in messages * 3)
    assert_valid(load_saved_logs(log.replace(b"NAME", name) + b"panic: " + name + b"\n"))


@pytest.mark.parametrize("output", ["text", "json", "metrics"])
def test_half_a_surrogate_pair_in_a_file_costs_doctor_no_finding(output):
    broken = json.dumps(OBJECTS).replace("reranker", "\\ud800").replace("amber", "\\udfff")
    result = run_doctor("-", f"--output={output}", stdin=broken)
    assert "nvml_init" in result.stdout or "NVML" in result.stdout
