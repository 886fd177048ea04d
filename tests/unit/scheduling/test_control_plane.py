"""Control plane nodes, and the reason for which a node is not ready."""

import pytest

from gpustall.domain.nodes import NODES
from tests.support.builders import GPU, make_condition, make_node_affinity, make_taint
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    join_commands,
    make_pending_pod,
    make_worker_node,
)

ROLE = "node-role.kubernetes.io/control-plane"
CORDONED = "1 node(s) were unschedulable"
TAINTED = format_unschedulable_message(3, CORDONED, "2 node(s) had untolerated taint {team: red}")
MISMATCHED = format_unschedulable_message(3, CORDONED, "2 node(s) didn't match Pod's node affinity/selector")
AVOIDS_MAINTENANCE = make_node_affinity([("state", "NotIn", "maintenance")])


def make_workers(**options):
    return [make_worker_node(name, **options) for name in ("w1", "w2")]


def make_control_plane_node(labels=None, **options):
    return make_worker_node("cp", labels=labels or {ROLE: ""}, **{"cordoned": True} | options)


def diagnose_pod(nodes, message, **spec):
    return get_only_finding(create_scheduling_harness(nodes, make_pending_pod("p", message, **spec)))


@pytest.mark.parametrize(
    "labels", [{ROLE: ""}, {"node-role.kubernetes.io/master": "true"}, {"kubernetes.io/role": "master"}]
)
def test_the_workers_taint_is_the_cause_and_the_control_plane_is_evidence(labels):
    finding = diagnose_pod(
        [make_control_plane_node(labels), *make_workers(taints=[make_taint("team", "red")])], TAINTED
    )
    assert finding["cause"] == "taint"
    assert finding["summary"].endswith("team=red:NoSchedule on w1, w2.")
    assert "The control plane is not meant for this pod: cp (cordoned)." in finding["evidence"]
    assert "cp" not in join_commands(finding)


@pytest.mark.parametrize("options", [{}, {"cordoned": False, "taints": [make_taint(ROLE)]}])
def test_labels_that_only_the_control_plane_satisfies_are_a_mismatch(options):
    nodes = [
        make_control_plane_node({ROLE: "", "kubernetes.io/arch": "amd64"}, **options),
        *make_workers(labels={"state": "maintenance"}),
    ]
    finding = diagnose_pod(nodes, MISMATCHED, affinity=AVOIDS_MAINTENANCE)
    assert finding["cause"] == "node_affinity"
    assert finding["summary"].endswith("no worker node matches state notin (maintenance).")
    finding = diagnose_pod(nodes, MISMATCHED, nodeSelector={"kubernetes.io/arch": "amd64"})
    assert finding["summary"].endswith("no worker node has the label kubernetes.io/arch=amd64.")


def test_a_large_control_plane_node_does_not_hide_that_the_workers_are_too_small():
    message = format_unschedulable_message(3, CORDONED, "2 Insufficient cpu")
    finding = diagnose_pod([make_control_plane_node(cpu=64), *make_workers()], message, requests={"cpu": 16})
    assert (finding["cause"], finding["outlook"]) == ("insufficient_cpu", "stuck")


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeSelector": {ROLE: ""}},
        {"nodeSelector": {"kubernetes.io/hostname": "cp"}},
        {"affinity": make_node_affinity([(ROLE, "Exists")])},
        {"nodeSelector": {"pool": "system"}},
        {"affinity": make_node_affinity([("kubernetes.io/hostname", "NotIn", "w1", "w2")])},
        {"requests": {GPU: 1}},
    ],
)
def test_a_pod_that_targets_the_control_plane_waits_for_it(spec):
    nodes = [
        make_control_plane_node({ROLE: "", "pool": "system"}, gpus=1),
        *make_workers(taints=[make_taint("team", "red")]),
    ]
    assert diagnose_pod(nodes, TAINTED, **spec)["summary"].endswith("the pod needs cp, which is cordoned.")


def test_the_only_node_of_a_cluster_is_uncordoned():
    finding = diagnose_pod([make_control_plane_node()], format_unschedulable_message(1, CORDONED))
    assert "kubectl uncordon node/cp" in join_commands(finding)


def test_a_node_counts_as_a_worker_as_soon_as_it_has_that_role():
    nodes = [make_control_plane_node(), *make_workers(taints=[make_taint("team", "red")])]
    harness = create_scheduling_harness(nodes, make_pending_pod("p", TAINTED))
    assert get_only_finding(harness)["cause"] == "taint"
    harness.put(NODES, make_control_plane_node({ROLE: "", "node-role.kubernetes.io/worker": ""}))
    assert get_only_finding(harness)["cause"] == "cordoned"


@pytest.mark.parametrize(
    ("message", "spec", "cause"),
    [
        (TAINTED, {}, "taint"),
        (MISMATCHED, {"affinity": AVOIDS_MAINTENANCE}, "node_affinity"),
        (TAINTED.replace("team: red", f"{GPU}: present"), {"requests": {GPU: 1}}, "taint"),
        # The cordoned node may be the only one with the label or the GPU.
        (MISMATCHED, {"nodeSelector": {"disk": "ssd"}}, "unknown"),
        (TAINTED, {"requests": {GPU: 1}}, "unknown"),
    ],
)
def test_without_nodes_a_cordoned_minority_is_not_the_cause(message, spec, cause):
    assert diagnose_pod(None, message, **spec)["cause"] == cause


@pytest.mark.parametrize(
    ("taint", "condition"),
    [
        ("unreachable", ("Ready", "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")),
        ("not-ready", ("Ready", False, "KubeletNotReady", "container runtime is down.")),
        ("disk-pressure", ("DiskPressure", True, "KubeletHasDiskPressure", "kubelet has disk pressure.")),
    ],
)
def test_a_pod_that_needs_a_node_that_is_not_ready_gets_its_reason(taint, condition):
    node = make_worker_node("w1", taints=[make_taint(f"node.kubernetes.io/{taint}")])
    node["status"]["conditions"] = [make_condition(*condition)]
    message = format_unschedulable_message(1, "1 node(s) had untolerated taint(s)")
    finding = diagnose_pod([node], message, nodeSelector={"kubernetes.io/hostname": "w1"})
    assert finding["cause"] == "node_not_ready"
    assert finding["summary"].endswith(f"The reason is {condition[2]}: {condition[3]}")
