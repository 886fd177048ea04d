"""A mass incident leaves series for other causes and namespaces."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.core.clock import ManualClock
from gpustall.core.metrics import OVERFLOW, LabeledCounter, Samples, declare_counter, declare_gauge

LIMIT = 100
PODS = declare_gauge("pods", "Pods.", "cause", "namespace", "name", additive=True)
LOST = declare_gauge("lost", "GPUs.", "cause", "namespace", additive=True)
INFO = declare_gauge("info", "Findings.", "cause", "namespace", "name", "caused_by")
REJECTIONS = declare_counter("rejections_total", "Pods.", "cause", "namespace", "name")
ONE_NAMESPACE = [("node_lost", "ml", str(index)) for index in range(500)]
MANY_NAMESPACES = [("node_lost", f"team-{index}", "train") for index in range(500)]
LATER_FAULTS = [
    (ONE_NAMESPACE, ("secret_missing", "ml", "index")),
    (ONE_NAMESPACE, ("node_lost", "search", "index")),
    (MANY_NAMESPACES, ("secret_missing", "search", "index")),
]


def cap_series(keys, previous=(), metric=PODS, limit=LIMIT):
    samples = Samples()
    samples.put_family(metric, dict.fromkeys(keys, 1))
    ((_, series, excess),) = samples.iter_capped_families(limit, {metric: dict.fromkeys(previous, 1)})
    assert excess == max(len(keys) - limit, 0)
    return series


def select_named(series):
    return {key for key in series if OVERFLOW not in key}


def add_to_counter(counter, keys):
    for key in keys:
        counter.add(**dict(zip(counter.metric.labels, key, strict=True)))


@pytest.mark.parametrize(("incident", "fault"), LATER_FAULTS)
def test_a_later_fault_takes_exactly_one_series_from_a_mass_incident(incident, fault):
    before = cap_series(incident)
    after = cap_series([*incident, fault], before)
    assert select_named(after) - select_named(before) == {fault} and len(select_named(after)) == LIMIT


def test_overflow_series_keep_the_cause_and_a_bounded_number_of_namespaces():
    assert cap_series(ONE_NAMESPACE)["node_lost", "ml", OVERFLOW] == 400
    overflow = {key: value for key, value in cap_series(MANY_NAMESPACES).items() if OVERFLOW in key}
    assert overflow.pop(("node_lost", OVERFLOW, OVERFLOW)) == 395 and list(overflow.values()) == [1] * 5


def test_a_family_with_no_other_label_sums_its_overflow_by_cause():
    series = cap_series([key[:2] for key in MANY_NAMESPACES], metric=LOST)
    assert (len(series), series["node_lost", OVERFLOW]) == (LIMIT + 1, 400)


def test_root_causes_are_retained_before_effects():
    effects = [(f"cause-{index}", "ml", "effect", "root") for index in range(LIMIT)]
    roots = [("node_lost", "", str(index), "") for index in range(LIMIT - 1)]
    series = cap_series([*effects, *roots], effects, INFO)
    assert len(series) == LIMIT and series.keys() > set(roots)


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 30), st.integers())
def test_the_cap_preserves_totals_is_bounded_and_ignores_reordering(limit, cause_count, namespace_count, seed):
    generator = random.Random(seed)
    keys = [
        (str(generator.randrange(cause_count)), str(generator.randrange(namespace_count)), str(index))
        for index in range(200)
    ]
    series = cap_series(keys, limit=limit)
    assert sum(series.values()) == len(keys) and len(series) <= limit * 1.1 + 1
    generator.shuffle(keys)
    assert cap_series(keys, series, limit=limit) == series


@pytest.mark.parametrize(("incident", "fault"), LATER_FAULTS)
def test_a_counter_reserves_series_for_a_later_fault_and_never_decreases(incident, fault):
    counter, samples = LabeledCounter(REJECTIONS, LIMIT, ManualClock(0)), Samples()
    add_to_counter(counter, incident)
    before = counter.values()
    add_to_counter(counter, [fault])
    samples.add_counter(counter)
    ((_, series, excess),) = samples.iter_capped_families(LIMIT)
    assert series == before | {fault: 1} and sum(series.values()) == len(incident) + 1
    assert excess == len(series) - len(select_named(series)) > 0 and len(select_named(series)) <= LIMIT
    assert {key[0] for key in before} == {"node_lost"}


def test_a_counter_reuses_the_capacity_of_expired_series():
    clock = ManualClock(0)
    counter = LabeledCounter(REJECTIONS, LIMIT, clock, retention_seconds=10)
    add_to_counter(counter, MANY_NAMESPACES)
    expected = counter.values()
    clock.advance(11)
    assert counter.values() == {}
    add_to_counter(counter, MANY_NAMESPACES)
    assert counter.values() == expected
