"""Series, findings, and what a report costs."""

import shlex
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.analysis.scheduling import node_diagnosis
from gpustall.analysis.scheduling.bit_sliced_index import BitSlicedIndex, iter_set_bits
from gpustall.core import cache
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_node_affinity, make_taint
from tests.support.harness import parse_timestamp
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NO_CPU = format_unschedulable_message(1, "1 Insufficient cpu")


def test_a_workloads_pods_are_one_finding_and_one_series_with_the_oldest_wait():
    timestamps = ["2026-01-05T11:00:00Z", "2026-01-05T10:00:00Z"]
    pods = [
        make_pending_pod(f"db-{n}", NO_CPU, requests={"cpu": 9}, owner="StatefulSet/db", created=t)
        for n, t in enumerate(timestamps)
    ]
    harness = create_scheduling_harness([make_worker_node("a")], *pods)
    (series,) = harness.scrape().list_series("gpustall_unschedulable_pods")
    assert series.value == get_only_finding(harness)["count"] == 2
    assert series.labels == {
        **{"namespace": "ml", "workload": "db", "workload_type": "statefulset", "scheduler": "default-scheduler"},
        **{"cause": "insufficient_cpu", "resource": "cpu", "shortage": "too_large"},
    }
    assert harness.scrape().get_value(
        "gpustall_unschedulable_oldest_timestamp_seconds", workload="db"
    ) == parse_timestamp(timestamps[1])


def test_no_waiting_pod_is_zero_and_no_view_of_pods_is_absent():
    harness = create_scheduling_harness([make_worker_node("a")])
    assert harness.scrape().get_value("gpustall_scheduling_waiting_pods", outlook="stuck") == 0
    harness.fail(PODS, SourceState.FORBIDDEN)
    harness.clock.advance(3600)
    assert harness.scrape().get_total("gpustall_scheduling_waiting_pods") is None


def test_a_hostile_label_stays_one_argument():
    value = "$(reboot); 'x'"
    finding = get_only_finding(
        create_scheduling_harness([make_worker_node("a")], make_pending_pod("p", NO_CPU, nodeSelector={"pool": value}))
    )
    assert shlex.split(finding["steps"][-1]["command"])[-1] == f"pool={value}"


SCENARIO_NODES = [
    make_worker_node("a", gpus=2),
    make_worker_node("b", gpus=2),
    make_worker_node("c", taints=[make_taint("t")]),
    make_worker_node("d", taints=[make_taint("u")]),
]
SCENARIO_PODS = [
    *(
        make_pending_pod(f"gpu-{n}", format_unschedulable_message(4, f"2 Insufficient {GPU}"), requests={GPU: 2})
        for n in range(2)
    ),
    *(make_running_pod(f"on-{name}", name, {GPU: 1}) for name in "ab"),
    make_pending_pod("lost", NO_CPU, nodeSelector={"x": "y"}),
    make_pending_pod("fenced", NO_CPU, affinity=make_node_affinity([("kubernetes.io/hostname", "In", "c", "d")])),
]


@given(st.permutations(SCENARIO_NODES), st.permutations(SCENARIO_PODS))
def test_findings_do_not_depend_on_the_order_of_arrival(nodes, pods):
    harness = create_scheduling_harness([])
    for item in pods:
        harness.put(PODS, item)
        harness.get_findings()
    for item in nodes:
        harness.put(NODES, item)
        harness.get_findings()
    assert harness.get_findings() == create_scheduling_harness(SCENARIO_NODES, *SCENARIO_PODS).get_findings()


def test_a_template_is_checked_once_and_again_when_nodes_change():
    claims = [[{"persistentVolumeClaim": {"claimName": f"data-{n}"}}] for n in range(20)]
    pods = [make_pending_pod(f"p{n}", NO_CPU, requests={"cpu": 9}, volumes=volumes) for n, volumes in enumerate(claims)]
    with mock.patch.object(node_diagnosis, "compute_placement", wraps=node_diagnosis.compute_placement) as check:
        harness = create_scheduling_harness([make_worker_node("a")], *pods)
        harness.get_findings()
        harness.put(PODS, make_running_pod("other", "a", {"cpu": 1}))
        harness.get_findings()
        assert check.call_count == 1
        harness.put(NODES, make_worker_node("b"))
        harness.get_findings()
        assert check.call_count == 2


@pytest.fixture
def many_templates(monkeypatch):
    """Returns 300 pods with distinct specs, and sets the time budget for deferrable diagnoses to 0."""
    monkeypatch.setattr(cache, "BUDGET_SECONDS", 0)
    return [
        make_pending_pod(f"p{n}", NO_CPU, requests={"cpu": f"{4001 + n}m"}, nodeSelector={"team": "x"})
        for n in range(300)
    ]


def get_counts_by_cause(harness):
    return {finding["cause"]: finding["count"] for finding in harness.get_findings()}


def get_backlog(harness):
    return harness.scrape().get_value("gpustall_diagnosis_backlog", collector="scheduling")


def test_every_diagnosis_follows_a_change_of_the_nodes_at_once(many_templates):
    harness = create_scheduling_harness(None, *many_templates)
    harness.get_findings()
    changes = [
        ("node_selector", make_worker_node("a")),
        ("taint", make_worker_node("a", labels={"team": "x"}, taints=[make_taint("t")])),
        ("node_selector", make_worker_node("a", labels={"team": "y"}, taints=[make_taint("t")])),
        ("cordoned", make_worker_node("a", labels={"team": "x"}, cordoned=True)),
    ]
    for cause, changed in changes:
        harness.put(NODES, changed)
        assert get_counts_by_cause(harness) == {cause: 300}
        assert get_backlog(harness) == 0


def test_diagnoses_that_lag_behind_other_pods_show_in_the_backlog(many_templates, monkeypatch):
    harness = create_scheduling_harness(
        [make_worker_node("a", labels={"team": "x"})], *many_templates, make_running_pod("big", "a", {"cpu": 6})
    )
    harness.get_findings()
    harness.put(NODES, make_worker_node("a", labels={"team": "x", "selected-by-nobody": "1"}))
    assert get_backlog(harness) == 0
    harness.put(PODS, make_running_pod("small", "a", {"cpu": 1}))
    assert get_backlog(harness) == 300
    monkeypatch.undo()
    harness.clock.advance(1)
    assert get_backlog(harness) == 0


def test_placed_pods_of_one_template_share_a_spec_whatever_node_or_claim_they_name():
    def make_placed_pod(name):
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}}]
        return make_running_pod(
            name, name, {"cpu": 1}, volumes=volumes, affinity=make_node_affinity([("host", "In", name)])
        )

    first, second = create_scheduling_harness([], make_placed_pod("a"), make_placed_pod("b")).snapshot.get_store(PODS)
    assert first.spec is second.spec


NUMBERS = st.integers(0, 9) | st.integers(0, 2**70)


@given(st.lists(NUMBERS, min_size=1, max_size=12), st.lists(st.tuples(st.integers(0, 11), NUMBERS)), NUMBERS, st.data())
def test_a_bit_sliced_index_gives_the_same_results_as_a_list(values, changes, amount, data):
    column = BitSlicedIndex(values)
    values = values + [0] * (12 - len(values))
    for position, value in changes:
        column.set(position, value)
        values[position] = value
    mask = data.draw(st.integers(0, 2**12 - 1))
    chosen = [position for position in range(12) if mask >> position & 1]
    assert sorted(iter_set_bits(column.select_at_least(amount, mask))) == [p for p in chosen if values[p] >= amount]
    assert column.compute_sum(mask) == sum(values[p] for p in chosen)
    assert column.compute_max(mask) == max((values[p] for p in chosen), default=0)


def test_a_finding_names_each_pods_own_claim():
    pods = [
        make_pending_pod(f"db-{n}", f'persistentvolumeclaim "data-{n}" not found', owner="StatefulSet/db")
        for n in range(2)
    ]
    finding = get_only_finding(create_scheduling_harness(None, *pods))
    assert finding["summary"].endswith("PersistentVolumeClaim data-0 does not exist.")
    assert "db-1: PersistentVolumeClaim data-1 does not exist." in finding["evidence"]
