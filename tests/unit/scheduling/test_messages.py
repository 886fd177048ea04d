"""Messages that no recording contains, from the schedulers' sources."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.analysis.scheduling.message import MAX_LENGTH, parse_message
from tests.support.builders import GPU
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_shortage,
    is_stuck,
    make_pending_pod,
    make_worker_node,
)

UNHELPFUL = " preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
CONTROL_PLANE = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }"
NO_MATCH = "node(s) didn't match Pod's node affinity/selector"
KAI = "no nodes with enough resources were found: "
OLD = "No nodes are available that match all of the following predicates:: "


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (format_unschedulable_message(3, CONTROL_PLANE, f"2 {NO_MATCH}"), "node_selector"),
        (format_unschedulable_message(1, CONTROL_PLANE), "taint"),
        (format_unschedulable_message(3, "1 node(s) had untolerated taint {team: a}", f"2 {NO_MATCH}"), "unknown"),
        (
            format_unschedulable_message(3, "3 node(s) had untolerated taint {node.kubernetes.io/disk-pressure: }"),
            "node_not_ready",
        ),
        (
            format_unschedulable_message(3, "3 node(s) had untolerated taint {ToBeDeletedByClusterAutoscaler: 17}"),
            "cordoned",
        ),
        (
            format_unschedulable_message(
                3, "1 node(s) were unschedulable", "2 node(s) didn't satisfy plugin(s) [NodeAffinity]"
            ),
            "cordoned",
        ),
        (format_unschedulable_message(3, "3 node(s) didn't satisfy plugin(s) [VolumeBinding]"), "volume_node_affinity"),
        (format_unschedulable_message(3, "pod affinity terms conflict") + UNHELPFUL, "node_affinity"),
        (
            format_unschedulable_message(3, 'persistentvolumeclaim "data" is being deleted') + UNHELPFUL,
            "volume_missing",
        ),
        (
            format_unschedulable_message(
                3, 'waiting for ephemeral volume controller to create the persistentvolumeclaim "p-v"'
            ),
            "volume_missing",
        ),
        (
            format_unschedulable_message(
                3, "3 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
            ),
            "volume_conflict",
        ),
        (format_unschedulable_message(3, "3 Insufficient attachable-volumes-aws-ebs"), "volume_limit"),
        (format_unschedulable_message(3, "3 resourceclaim not available on the node"), "dra"),
        (format_unschedulable_message(3, "3 Insufficient rdma/hca_shared_devices_a"), "insufficient_extended_resource"),
        (
            format_unschedulable_message(3, "3 Insufficient amd.com/gpu")
            + " PodGroup g gets rejected due to Pod p is unschedulable",
            "insufficient_gpu",
        ),
        (format_unschedulable_message(3, "3 Insufficient GPU Memory in one device"), "insufficient_gpu"),
        (format_unschedulable_message(3, "3 2/2 CardInsufficientMemory"), "insufficient_gpu"),
        (
            format_unschedulable_message(
                3, "Pod ml/p is rejected in PreFilter because ElasticQuota ml is more than Max"
            ),
            "queue_quota",
        ),
        (
            format_unschedulable_message(3, "3 Insufficient cpu")
            + " preemption: found a potential placement for pod on node a, preempting 1 victims",
            "preemption_in_progress",
        ),
        ("0/3 nodes are unavailable: 3 node(s) pod number exceeded.", "too_many_pods"),
        (
            f"no nodes with enough resources were found: 1 {NO_MATCH}. \n"
            "2 node(s) didn't have enough resources: CPU cores.",
            "insufficient_cpu",
        ),
        (f"{KAI}2 node(s) didn't have enough of mig profile: nvidia.com/mig-1g.5gb.", "insufficient_extended_resource"),
        (f"{KAI}2 node(s) didn't have enough resources: ephemeral-storage.", "insufficient_ephemeral_storage"),
        (f"{KAI}1 node is not a gpu node or the gpu memory count on the node was not synced yet.", "insufficient_gpu"),
        (
            f"\n<a>: {NO_MATCH}.\n<b>: Node didn't have enough resources: GPUs, requested: 8, used: 4, capacity: 8."
            "\nno nodes with enough resources were found.",
            "insufficient_gpu",
        ),
        (format_unschedulable_message(3, "1 node unregistered", f"2 {NO_MATCH}"), "insufficient_gpu"),
        (format_unschedulable_message(3, "1 Insufficient cpu", "2 node unregistered"), "insufficient_cpu"),
        (format_unschedulable_message(3, "1 NodeUnfitPod", "2 node unregistered"), "unknown"),
        (format_unschedulable_message(3, "1 node(s) were unschedulable", "2 node unregistered"), "unknown"),
        (format_unschedulable_message(3, "3 4/4 ExclusiveDeviceAllocateConflict"), "insufficient_gpu"),
        (format_unschedulable_message(3, "3 NodeInsufficientDevice"), "insufficient_gpu"),
        ('Post "http://127.0.0.1:32766/gpushare-scheduler/filter": EOF', "unknown"),
        (f"{OLD}Insufficient cpu (6), PodToleratesNodeTaints (3).", "insufficient_cpu"),
        (f"{OLD}MatchNodeSelector (3).", "node_selector"),
        (format_unschedulable_message(3, "3 disk.csi.example.com CSI driver is not installed on the node"), "unknown"),
        (f"0/3 nodes are available: {CONTROL_PLANE},\n{' ' * 12}2 Insufficient\n  {GPU}.", "insufficient_gpu"),
        (
            format_unschedulable_message(3, "3 Insufficient cpu") + ", PodGroup ml/g gets rejected due to Pod p",
            "insufficient_cpu",
        ),
        (format_unschedulable_message(3, "3 PodToleratesNodeTaints"), "taint"),
        (format_unschedulable_message(3, "3 node(s) had unknown conditions"), "node_not_ready"),
        (
            format_unschedulable_message(
                3, "3 node(s) had untolerated taint {cloud.google.com/impending-node-termination: }"
            ),
            "cordoned",
        ),
        ('PersistentVolumeClaim is not bound: "data"', "volume_unbound"),
        (
            'running PreFilter plugin "VolumeBinding": error getting PVC "ml/data": '
            'could not find v1.PersistentVolumeClaim "ml/data"',
            "volume_missing",
        ),
        ("Pod not supported on Fargate: fields not supported: HostNetwork", "unsupported_feature"),
        ("4/2 tasks in gang unschedulable: job is not ready, 4 minAvailable,\n  2 Pending.", "gang_incomplete"),
        ("NonPreemptibleOverQuota: Non-preemptible workload is over quota.", "queue_quota"),
        ('running PreBind plugin "VolumeBinding": binding volumes: context deadline exceeded', "volume_unbound"),
        ('running Bind plugin "DefaultBinder": pods "p" is forbidden', "bind_failed"),
        ("pod group is not ready, 2 Pending, 4 minAvailable; Pending: 2 Unschedulable", "gang_incomplete"),
        (
            "pod group is not ready, 1 Pending, 1 minAvailable. Origin reason is: queue resource quota insufficient",
            "queue_quota",
        ),
    ],
)
def test_a_wording_gives_its_cause(message, cause):
    harness = create_scheduling_harness(None, make_pending_pod("p", message, nodeSelector={"pool": "a"}))
    assert get_only_finding(harness)["cause"] == cause
    assert harness.scrape().get_value("gpustall_scheduling_unfamiliar_message_pods") == 0


@pytest.mark.parametrize(
    "nodes",
    [None, [make_worker_node("a"), make_worker_node("b"), make_worker_node("c")]],
    ids=["without nodes", "with nodes"],
)
@pytest.mark.parametrize("clause", ["node(s) were rained on", "Insufficient moonlight in the rack"])
def test_an_unfamiliar_clause_is_kept_counted_and_not_guessed_at(nodes, clause):
    harness = create_scheduling_harness(
        nodes,
        make_pending_pod(
            "p", format_unschedulable_message(3, "1 Insufficient cpu", f"2 {clause}"), requests={"cpu": 1}
        ),
    )
    finding = get_only_finding(harness)
    assert finding["cause"] == "unknown"
    assert f"Not understood: {clause}" in finding["evidence"]
    assert harness.scrape().get_value("gpustall_scheduling_unfamiliar_message_pods") == 1
    assert not is_stuck(harness)


def test_another_schedulers_text_still_leaves_the_check_against_nodes():
    finding = get_only_finding(
        create_scheduling_harness(
            [make_worker_node("a")], make_pending_pod("p", "try later", nodeSelector={"pool": "x"}, schedulerName="own")
        )
    )
    assert finding["cause"] == "node_selector"
    assert "own says: try later" in finding["evidence"]


def test_a_diagnosis_without_nodes_states_that():
    finding = get_only_finding(
        create_scheduling_harness(None, make_pending_pod("p", format_unschedulable_message(3, f"3 Insufficient {GPU}")))
    )
    assert "message alone" in finding["evidence"][0]


def test_a_shortage_that_no_eviction_would_resolve_is_too_large_even_without_nodes():
    assert (
        get_shortage(
            create_scheduling_harness(
                None, make_pending_pod("p", format_unschedulable_message(3, "3 Insufficient cpu") + UNHELPFUL)
            )
        )
        == "too_large"
    )
    assert (
        get_shortage(
            create_scheduling_harness(
                None, make_pending_pod("p", format_unschedulable_message(3, "3 Insufficient cpu"))
            )
        )
        == ""
    )


@pytest.mark.parametrize(
    "message",
    [
        f"{OLD}Insufficient cpu (2), MatchNodeSelector (5).",
        "pod didn't trigger scale-up: 2 node(s) had untolerated taint {team: a}, 1 max node group size reached",
    ],
)
def test_reasons_that_need_not_be_what_holds_the_pod_give_no_cause(message):
    assert get_only_finding(create_scheduling_harness(None, make_pending_pod("p", message)))["cause"] == "unknown"


@pytest.mark.parametrize(
    "reason",
    [
        "Max GPU resources available in a single node in the default node-pool is topped at 8",
        "No node in the default node-pool has GPU resources",
    ],
)
def test_a_request_beyond_kais_node_pool_is_too_large(reason):
    message = f"Scheduling conditions were not met for pod ml/p:\nMaxNodePoolResources: {reason}.\n"
    harness = create_scheduling_harness(None, make_pending_pod("p", message, requests={GPU: 16}))
    assert (get_only_finding(harness)["resource"], get_shortage(harness)) == (GPU, "too_large")


def test_a_gap_in_a_gangs_resources_is_a_shortage_that_waiting_may_resolve():
    gap = "resource gap: map[cpu:{{8 0} {<nil>}  DecimalSI} nvidia.com/gpu:{{4 0} {<nil>}  DecimalSI}]"
    harness = create_scheduling_harness(None, make_pending_pod("p", format_unschedulable_message(3, gap) + UNHELPFUL))
    assert (get_only_finding(harness)["resource"], get_shortage(harness), is_stuck(harness)) == (GPU, "", False)


def test_nodes_too_small_for_one_gpu_send_the_operator_to_the_device_plugin():
    finding = get_only_finding(
        create_scheduling_harness(
            None,
            make_pending_pod(
                "p", format_unschedulable_message(3, f"3 Insufficient {GPU}") + UNHELPFUL, requests={GPU: 1}
            ),
        )
    )
    assert f"advertises {GPU}" in finding["summary"]
    assert "device plugin" in finding["remedy"]
    assert r".status.allocatable.nvidia\.com/gpu" in finding["remedy"]


def test_gpus_that_nodes_advertise_and_the_scheduler_has_not_registered_are_not_a_stale_message():
    nodes = [make_worker_node("a"), make_worker_node("b"), make_worker_node("c")]
    assert is_stuck(
        create_scheduling_harness(nodes, make_pending_pod("p", format_unschedulable_message(3, "3 node unregistered")))
    )


FRAGMENTS = st.sampled_from(
    [
        *("0/3 nodes are available: ", "0/0 nodes are unavailable", "pod group is ready", ", ", ". ", "3 ", "0 "),
        *(". Origin reason is p: ", "Insufficient cpu", "node(s) resource fit failed", NO_MATCH, CONTROL_PLANE),
        *("Pod a/b can possibly be assigned to c", "node(s) didn't satisfy plugin(s) [NodeAffinity]", UNHELPFUL),
        *("node(s) didn't have free ports", "node(s) didn't match pod affinity/anti-affinity", "9" * 5000),
        *(OLD, "MatchNodeSelector (2)", "\n<a>: ", "resource gap: ", "cpu:{", "node unregistered", "NodeUnfitPod"),
    ]
)


@given(st.lists(FRAGMENTS | st.text(max_size=8), max_size=10).map("".join), st.booleans(), st.booleans())
def test_any_text_gives_one_finding(message, with_nodes, in_gang):
    nodes = [make_worker_node("a"), make_worker_node("b"), make_worker_node("c")] if with_nodes else None
    assert (
        get_only_finding(
            create_scheduling_harness(nodes, make_pending_pod("p", message, gang="g" if in_gang else None))
        )["count"]
        == 1
    )


def test_only_the_start_of_a_huge_message_is_read():
    clause = "1 Insufficient cpu"
    assert len(parse_message(format_unschedulable_message(9, *[clause] * 100_000)).clauses) <= MAX_LENGTH // len(clause)
