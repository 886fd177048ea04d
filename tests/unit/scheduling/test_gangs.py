"""A gang's pods take the cause of the member that blocks it."""

import pytest

from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from tests.support.builders import GPU
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_causes_by_pod,
    get_only_finding,
    get_shortage,
    is_stuck,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NODES = [make_worker_node("g1", gpus=8), make_worker_node("g2", gpus=8)]
FITS = "Pod ml/x can possibly be assigned to g1, once minAvailable is satisfied"
PIPELINED = "Pod ml/x can possibly be assigned to g1, once resource is released and minAvailable is satisfied"
NO_GPU = f"0/2 nodes are unavailable: 2 Insufficient {GPU}."


def make_member(name, message, gpus=8, **spec):
    return make_pending_pod(name, message, requests={GPU: gpus}, gang="job", schedulerName="volcano", **spec)


def make_pod_group(minimum):
    return {"metadata": {"name": "job", "namespace": "ml"}, "spec": {"minMember": minimum, "queue": "team"}}


def format_not_ready_message(size):
    return f"pod group is not ready, {size} Pending, {size} minAvailable; Pending: {size} Unschedulable"


def test_the_remedy_is_for_the_member_that_blocks():
    unmatched_pod = make_member(
        "master", "0/2 nodes are unavailable: 2 node(s) didn't match node selector.", nodeSelector={"a": "b"}
    )
    finding = get_only_finding(create_scheduling_harness(NODES, make_member("a-worker", FITS), unmatched_pod))
    assert (finding["cause"], finding["count"]) == ("node_selector", 2)
    assert finding["evidence"][0] == "The gang is blocked by pod master."
    assert "pod/master" in finding["remedy"]


def test_a_gang_that_fits_an_empty_cluster_is_only_queueing():
    harness = create_scheduling_harness(
        NODES, make_member("a", FITS), make_member("b", NO_GPU), make_running_pod("other", "g2", {GPU: 1})
    )
    assert get_shortage(harness) == "full"
    assert not is_stuck(harness)


def test_a_gang_larger_than_the_cluster_is_stuck():
    harness = create_scheduling_harness(NODES, make_member("a", FITS), make_member("b", FITS), make_member("c", NO_GPU))
    assert get_shortage(harness) == "too_large"
    assert "needs 3 pods" in get_only_finding(harness)["summary"]


@pytest.mark.parametrize(("minimum", "stuck"), [(2, False), (3, True)])
def test_members_that_run_count_towards_the_minimum(minimum, stuck):
    placed = [make_running_pod(f"on-{name}", name, {GPU: 8}, gang="job") for name in ("g1", "g2")]
    harness = create_scheduling_harness(NODES, *placed, make_member("c", NO_GPU))
    harness.put(POD_GROUPS, make_pod_group(minimum))
    assert is_stuck(harness) == stuck


def test_a_gang_is_preempting_only_when_every_member_has_a_node():
    assert set(
        get_causes_by_pod(
            create_scheduling_harness(NODES, make_member("a", PIPELINED), make_member("b", FITS))
        ).values()
    ) == {"preemption_in_progress"}
    harness = create_scheduling_harness(
        None, make_member("a", PIPELINED), make_member("b", format_not_ready_message(2))
    )
    assert set(get_causes_by_pod(harness).values()) == {"unknown"}


@pytest.mark.parametrize(("capability", "allocated", "stuck"), [(16, 8, False), (8, 0, True)])
def test_a_parent_queues_capability_explains_a_gang_that_was_never_tried(capability, allocated, stuck):
    harness = create_scheduling_harness(
        NODES, make_member("a", format_not_ready_message(2)), make_member("b", format_not_ready_message(2))
    )
    assert get_only_finding(harness)["cause"] == "unknown"
    parent = {"spec": {"capability": {GPU: capability}}, "status": {"allocated": {GPU: allocated}}}
    harness.put(POD_GROUPS, make_pod_group(2))
    harness.put(
        QUEUES, {"metadata": {"name": "team"}, "spec": {"parent": "lab"}}, {"metadata": {"name": "lab"}, **parent}
    )
    assert get_only_finding(harness)["cause"] == "queue_quota"
    assert is_stuck(harness) == stuck


def test_coscheduling_members_take_their_siblings_cause():
    pods = [
        make_pending_pod("a", "optimistic rejection in PostFilter"),
        make_pending_pod("b", format_unschedulable_message(2, 'persistentvolumeclaim "x" not found')),
    ]
    for pod in pods:
        pod["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "job"}
    assert get_causes_by_pod(create_scheduling_harness(NODES, *pods)) == {"a": "volume_missing", "b": "volume_missing"}
