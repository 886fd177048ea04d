import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

from gpustall.core.clock import ManualClock
from gpustall.core.exposition import ExpositionFormat, assemble_body, build_series_block
from gpustall.core.metrics import LabeledCounter, Samples, declare_counter, declare_gauge

PODS = declare_gauge("pods", "Pods.", "node", additive=True)
READY = declare_gauge("ready", "Ready.", "name")
EVENTS = declare_counter("events_total", "Events.", "node")


@pytest.mark.parametrize("format", ExpositionFormat)
def test_gzip_is_one_member_that_equals_the_plain_body(format):
    blocks = [build_series_block(PODS, {("a",): 1}), build_series_block(EVENTS, {("b",): 2})]
    decompressor = zlib.decompressobj(wbits=31)
    assert decompressor.decompress(assemble_body(blocks, format, gzip=True)) == assemble_body(
        blocks, format, gzip=False
    )
    assert decompressor.eof and decompressor.unused_data == b""


@given(st.text(st.characters(), max_size=40))
def test_any_label_value_gives_valid_openmetrics(value):
    blocks = [build_series_block(PODS, {(value,): 1}), build_series_block(EVENTS, {(value,): 2})]
    families = list(parse_openmetrics(assemble_body(blocks, ExpositionFormat.OPENMETRICS, gzip=False).decode()))
    assert [(s.name, s.value) for family in families for s in family.samples] == [("pods", 1), ("events_total", 2)]


def test_counts_past_the_cap_are_folded_and_other_series_left_out():
    samples = Samples()
    for name in "abcd":
        samples.add(PODS, 2, node=name)
        samples.set(READY, 1, name=name)
    assert list(samples.iter_capped_families(2)) == [
        (PODS, {("a",): 2, ("b",): 2, ("_overflow",): 4}, 2),
        (READY, {("a",): 1, ("b",): 1}, 2),
    ]


def test_a_labeled_counter_is_bounded_without_losing_a_count_and_expires_idle_series():
    clock = ManualClock(0)
    labeled_counter = LabeledCounter(EVENTS, 2, clock, retention_seconds=100)
    for node in "abcda":
        labeled_counter.add(node=node)
    assert labeled_counter.values() == {("a",): 2, ("b",): 1, ("_overflow",): 2}
    clock.advance(60)
    labeled_counter.add(node="b")
    clock.advance(60)
    assert labeled_counter.values() == {("b",): 2}


def test_a_wrong_label_is_a_fault_not_a_silent_series():
    with pytest.raises(ValueError, match="has the labels"):
        Samples().set(PODS, 1, node="a", pod="b")


def test_control_characters_in_a_label_value_are_spelled_out():
    assert PODS.build_key({"node": "a\x1b[2J\r\u202eb é"}) == ("a\\x1b[2J\\r\\u202eb é",)
