"""Kubernetes' own PodGroups, and Volcano's HyperNodes."""

import pytest

from gpustall.analysis.scheduling.message import parse_message
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from tests.support.builders import GPU, make_metadata
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    get_only_finding,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NO_HYPERNODE = "HyperNode: 0/2 hyperNodes available (minResource: nvidia.com/gpu 16000.00): tier 1 0/2 (2 minResource)"
GANG_PREFIX = (
    "2/2 tasks in gang unschedulable: pod group is not ready, 2 Pending, 2 minAvailable; Pending: 2 Unschedulable"
)


def make_native_group(min_count):
    return {"metadata": make_metadata("sweep", "ml"), "spec": {"schedulingPolicy": {"gang": {"minCount": min_count}}}}


def create_native_harness(message=None):
    options = {"owner": "StatefulSet/sweep", "schedulingGroup": {"podGroupName": "sweep"}}
    pods = [make_pending_pod(f"sweep-{index}", message, **options) for index in range(2)]
    return create_scheduling_harness([make_worker_node("a")], *pods)


@pytest.mark.parametrize(
    ("groups", "cause", "outlook", "text"),
    [
        ([], "podgroup_missing", "stuck", "it names PodGroup sweep, which does not exist"),
        ([make_native_group(3)], "gang_incomplete", "stuck", "the gang has 2 of the 3 pods that it needs"),
        ([make_native_group(2)], "unknown", "unknown", "has not scheduled the pod"),
        (None, "gang_incomplete", "unknown", "until PodGroup sweep exists"),
    ],
)
def test_a_native_gang_that_is_never_tried_is_a_warning(groups, cause, outlook, text):
    harness = create_native_harness()
    if groups is not None:
        harness.put(NATIVE_POD_GROUPS, *groups)
    finding = get_only_finding(harness)
    assert (finding["cause"], finding["outlook"], finding["severity"]) == (cause, outlook, "warning")
    assert text in finding["summary"]


@pytest.mark.parametrize(
    ("difference", "text"),
    [
        ("priority as the pod group's priority, got 1000 and 0", "a pod has priority 1000, and its PodGroup has 0"),
        ('.spec.schedulerName set, got: "a" and "b"', "the same .spec.schedulerName"),
    ],
)
def test_pods_that_differ_from_their_native_group_are_stuck(difference, text):
    finding = get_only_finding(
        create_native_harness(f"all pods in a single pod group should have the same {difference}")
    )
    assert (finding["cause"], finding["outlook"]) == ("podgroup_mismatch", "stuck")
    assert text in finding["summary"]


@pytest.mark.parametrize("message", [NO_HYPERNODE, f"{GANG_PREFIX}. {NO_HYPERNODE}"])
@pytest.mark.parametrize(
    ("busy_nodes", "expected"),
    [
        ("", ("network_topology", "stuck")),
        ("a", ("network_topology", "unknown")),
        ("abc", ("insufficient_gpu", "queued")),
    ],
)
def test_a_gang_that_fits_no_hypernode_is_stuck_only_if_no_work_holds_gpus(message, busy_nodes, expected):
    options = {"owner": "StatefulSet/bert", "gang": "bert", "schedulerName": "volcano", "requests": {GPU: 8}}
    harness = create_scheduling_harness(
        [make_worker_node(name, gpus=8) for name in "abc"],
        *(make_pending_pod(f"bert-{index}", message, **options) for index in range(2)),
        *(make_running_pod(f"on-{name}", name, {GPU: 8}) for name in busy_nodes),
    )
    finding = get_only_finding(harness)
    assert (finding["cause"], finding["outlook"]) == expected


SOME_HYPERNODES = "HyperNode: 1/3 hyperNodes available: tier 2 0/1 (1 minResource); tier 1 1/2 (1 minResource)"
SELECTOR_REFUSAL = "0/2 nodes are unavailable: 2 node(s) didn't match Pod's node affinity/selector."


@pytest.mark.parametrize("prefix", ["Node: ", f"{SOME_HYPERNODES}; Node: "])
@pytest.mark.parametrize("refusal", [SELECTOR_REFUSAL, "all nodes are unavailable: 2 Insufficient cpu."])
def test_volcano_1_16_messages_equal_those_of_earlier_releases(prefix, refusal):
    expected = parse_message(f"{GANG_PREFIX}. Origin reason is bert-0: {refusal}")
    assert (expected.origin_pod, bool(expected.origin.clauses)) == ("bert-0", True)
    assert parse_message(f"{GANG_PREFIX}. {prefix}bert-0: {refusal}") == expected
    assert parse_message(prefix + refusal) == expected.origin


def test_available_hypernodes_are_no_refusal():
    assert parse_message(SOME_HYPERNODES) == parse_message("")
    assert parse_message(f"{GANG_PREFIX}. {SOME_HYPERNODES}") == parse_message(GANG_PREFIX)
