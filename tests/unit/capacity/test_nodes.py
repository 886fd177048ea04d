"""Synthetic nodes: faults, similar healthy states, and how both change over time."""

import pytest

from gpustall.analysis.node_health import is_health_taint
from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from tests.support.admission_builders import (
    DAY,
    NOW,
    UNHEALTHY_REJECTION,
    make_bound_pod,
    make_rejected_pod,
    make_running_pod,
)
from tests.support.builders import GPU, make_taint
from tests.support.capacity_builders import (
    DEGRADED,
    DEPLOY,
    EIGHT_GPU_LABELS,
    LOST,
    P5,
    UPGRADE,
    create_harness,
    get_lost_gpus_after,
    make_daemon_pod,
    make_gpu_node,
    make_node_with_condition,
)
from tests.support.dra_builders import make_resource_slice

TIME_SLICED = EIGHT_GPU_LABELS | {f"{GPU}.replicas": "4"}
MIG_SINGLE = {f"{GPU}.count": "56", f"{GPU}.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"}
NEGATIVE_CASES = {
    "healthy": make_gpu_node(),
    "no GPUs, NotReady": make_gpu_node({}, labels={}, ready="False"),
    "time-sliced": make_gpu_node({GPU: 0, f"{GPU}.shared": 32}, labels=TIME_SLICED),
    "GPUs removed": make_gpu_node(0, labels={f"{GPU}.present": "false"}),
    "MIG single": make_gpu_node(56, labels=MIG_SINGLE),
    "MIG mixed": make_gpu_node({GPU: 5, "nvidia.com/mig-1g.10gb": 21}),
    "MIG being changed": make_gpu_node(0, labels=EIGHT_GPU_LABELS | {"nvidia.com/mig.config.state": "pending"}),
    "new": make_gpu_node({}, age=60),
    "new and not yet Ready": make_gpu_node({}, age=60, ready="False"),
    "plugin switched off": make_gpu_node({}, labels=EIGHT_GPU_LABELS | {DEPLOY: "false"}),
    "for virtual machines": make_gpu_node(
        {}, labels=EIGHT_GPU_LABELS | {"nvidia.com/gpu.workload.config": "vm-passthrough"}
    ),
    "passed through": make_gpu_node({"nvidia.com/GH100_H100_SXM5_80GB": 8}),
    "AMD partitions": make_gpu_node({"amd.com/cpx_nps4": 64}, labels={"feature.node.kubernetes.io/amd-gpu": "true"}),
    "upgrade waiting": make_gpu_node(labels=EIGHT_GPU_LABELS | {UPGRADE: "upgrade-required"}),
    "upgrade draining": make_gpu_node(labels=EIGHT_GPU_LABELS | {UPGRADE: "drain-required"}, unschedulable=True),
    "upgrade without the controller": make_gpu_node(0, labels=EIGHT_GPU_LABELS | {DEPLOY: "paused-for-driver-upgrade"}),
    "being scaled in": make_gpu_node(ready="Unknown", taints=[make_taint("ToBeDeletedByClusterAutoscaler")]),
    "reserved": make_gpu_node(taints=[make_taint(GPU, value="present")]),
    "soft taint": make_gpu_node(taints=[make_taint("gpu-unhealthy", effect="PreferNoSchedule")]),
    "EKS healthy": make_node_with_condition("AcceleratedHardwareReady", "True"),
    "NVSentinel healthy": make_node_with_condition("GpuMemWatch", "False"),
    "an unfamiliar good condition": make_node_with_condition("GPUDriverInstalled", "True"),
}
FAULTS = {
    "time-sliced, one GPU unhealthy": (make_gpu_node(32, 28, labels=TIME_SLICED), "gpus_unallocatable", 1),
    "MIG, one GPU's slices gone": (make_gpu_node(49, labels=MIG_SINGLE), "gpus_missing", 1),
    "one missing and one unhealthy": (make_gpu_node(7, 6), "gpus_missing", 2),
    "AMD": (make_gpu_node({"amd.com/gpu": 8}, {"amd.com/gpu": 6}, labels={}), "gpus_unallocatable", 2),
    "plugin never ran": (make_gpu_node({}), "gpus_not_advertised", 8),
    "count unknown": (make_gpu_node({}, labels={f"{GPU}.present": "true"}), "gpus_not_advertised", 1),
    "count from the instance type": (make_gpu_node({}, labels=P5), "gpus_not_advertised", 8),
    "AMD partitions unhealthy": (
        make_gpu_node({"amd.com/cpx_nps4": 64}, {"amd.com/cpx_nps4": 48}),
        "gpus_unallocatable",
        2,
    ),
    "unreachable": (make_gpu_node(ready="Unknown"), "node_not_ready", 8),
    "cordoned": (make_gpu_node(unschedulable=True), "node_cordoned", 8),
    "cordoned and rebooting": (make_gpu_node(ready="Unknown", unschedulable=True), "node_cordoned", 8),
    "EKS": (make_node_with_condition("AcceleratedHardwareReady", "False"), "node_unhealthy", 8),
    "GKE": (make_node_with_condition("XidCriticalError", "True"), "node_unhealthy", 8),
    "AKS": (make_node_with_condition("IBLinkFlapping", "True"), "node_unhealthy", 8),
    "NVSentinel": (make_node_with_condition("GpuNvlinkWatch", "True", unschedulable=True), "node_unhealthy", 8),
    "disk pressure": (make_gpu_node(taints=[make_taint("node.kubernetes.io/disk-pressure")]), "node_unhealthy", 8),
    "upgrade failed": (
        make_gpu_node(0, labels=EIGHT_GPU_LABELS | {UPGRADE: "upgrade-failed"}),
        "driver_upgrade_stuck",
        8,
    ),
}


@pytest.mark.parametrize("is_continuous", [True, False])
@pytest.mark.parametrize("case", NEGATIVE_CASES)
def test_a_negative_case_has_no_finding(case, is_continuous):
    harness = create_harness(NEGATIVE_CASES[case], is_continuous=is_continuous)
    assert not get_lost_gpus_after(harness, 900) and not harness.get_findings()
    assert harness.scrape().get_value(DEGRADED) == 0


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_gives_its_cause_and_physical_gpus(case):
    faulty_node, cause, gpus = FAULTS[case]
    harness = create_harness(faulty_node)
    assert get_lost_gpus_after(harness) == {cause: gpus}
    (finding,) = harness.get_findings()
    assert finding["gpus"] == (0 if case == "count unknown" else gpus)
    planned = cause == "node_cordoned"
    assert (finding["severity"], finding["outlook"]) == (("info", "deliberate") if planned else ("warning", "stuck"))
    assert harness.scrape().get_value(DEGRADED) == (0 if planned else 1)
    assert not any(word in finding["steps"][0]["command"] for word in ("delete", "drain", "uncordon", "label"))


def test_a_taint_is_about_health_only_if_a_whole_word_indicates_it():
    faults = [("nvidia.com/gpu-unhealthy", ""), ("example.com/state", "xid-79"), ("autopilot.ibm.com/gpuhealth", "ERR")]
    others = [("pool", "default"), ("team", "healthcare"), ("dedicated", "fault-tolerant"), ("repair.example/a", "")]
    assert [taint for taint in faults + others if is_health_taint(*taint)] == faults


def test_a_dra_node_has_no_finding_unless_a_device_plugin_runs_there_too():
    gpu_slice = make_resource_slice("gpu-1", 8)
    dra, plugin = (
        make_daemon_pod("nvidia-dra-driver-gpu-kubelet-plugin"),
        make_daemon_pod("nvidia-device-plugin-daemonset"),
    )
    assert not get_lost_gpus_after(create_harness(make_gpu_node(0), slices=[gpu_slice]))
    assert not get_lost_gpus_after(create_harness(make_gpu_node({}), pods=[dra], slices=None))
    assert get_lost_gpus_after(create_harness(make_gpu_node(0), pods=[dra, plugin])) == {"gpus_not_advertised": 8}


@pytest.mark.parametrize(
    ("state", "lost"),
    [({}, {}), ({"ready": "Unknown"}, {"node_not_ready": 4}), ({"unschedulable": True}, {"node_cordoned": 4})],
)
def test_a_dra_nodes_gpus_are_counted_from_its_slices(state, lost):
    devices = [{"name": f"gpu-{index}"} for index in range(4)]
    spec = {"driver": "gpu.nvidia.com", "nodeName": "gpu-1", "pool": {"name": "gpu-1"}, "devices": devices}
    harness = create_harness(make_gpu_node({}, labels={}, **state), slices=[{"metadata": {"name": "s"}, "spec": spec}])
    assert get_lost_gpus_after(harness) == lost
    assert "would not bring" not in str(harness.get_findings())


def test_a_plugin_restart_has_no_finding_and_a_change_of_cause_does_not_restart_the_clock():
    harness = create_harness(make_gpu_node(8, 0))
    assert not get_lost_gpus_after(harness, 100)
    harness.put(NODES, make_gpu_node())
    assert not get_lost_gpus_after(harness, 100)

    harness.put(NODES, make_gpu_node(8, 0))
    assert not get_lost_gpus_after(harness, 119)
    harness.put(NODES, make_gpu_node(0))
    assert get_lost_gpus_after(harness, 1) == {"gpus_not_advertised": 8}


def test_a_new_node_is_reported_once_it_has_had_time_to_install_its_driver():
    harness = create_harness(make_gpu_node({}, age=0))
    assert not get_lost_gpus_after(harness, 1200)
    assert get_lost_gpus_after(harness) == {"gpus_not_advertised": 8}


def test_a_loss_that_also_lowers_the_label_is_found_from_the_nodes_history():
    harness = create_harness(make_gpu_node())
    harness.put(NODES, make_gpu_node(7, labels=EIGHT_GPU_LABELS | {f"{GPU}.count": "7"}))
    assert get_lost_gpus_after(harness) == {"gpus_missing": 1}
    harness.put(NODES, make_gpu_node())
    assert not get_lost_gpus_after(harness)


def test_a_change_of_replicas_is_no_loss_although_the_label_changes_first():
    harness = create_harness(make_gpu_node(24, labels=EIGHT_GPU_LABELS | {f"{GPU}.replicas": "3"}))
    harness.put(
        NODES, *(make_gpu_node(devices, labels=EIGHT_GPU_LABELS | {f"{GPU}.replicas": "2"}) for devices in (24, 16))
    )
    assert not get_lost_gpus_after(harness)


def test_a_node_whose_driver_never_ran_has_as_many_gpus_as_its_instance_type():
    harness = create_harness(make_gpu_node({}, labels=P5), make_gpu_node(name="gpu-2", labels=EIGHT_GPU_LABELS | P5))
    assert get_lost_gpus_after(harness) == {"gpus_not_advertised": 8}


def test_history_gives_the_count_of_an_unlabelled_node_and_ignores_a_change_of_sharing():
    harness = create_harness(make_gpu_node(32, labels={}))
    harness.put(NODES, make_gpu_node(8, labels={}))
    assert not get_lost_gpus_after(harness)
    harness.put(NODES, make_gpu_node(0, labels={}))
    assert get_lost_gpus_after(harness) == {"gpus_not_advertised": 8}


@pytest.mark.parametrize(("instance_type", "lost"), [("p5.48xlarge", {"gpus_missing": 1}), ("k3s", {})])
def test_nodes_of_one_cloud_instance_type_have_the_same_number_of_gpus(instance_type, lost):
    labels = {"node.kubernetes.io/instance-type": instance_type}
    nodes = [make_gpu_node(gpus, name=f"gpu-{index}", labels=labels) for index, gpus in enumerate((8, 8, 7))]
    assert get_lost_gpus_after(create_harness(*nodes)) == lost


def test_an_upgrade_is_stuck_only_when_one_step_takes_too_long():
    def set_upgrade_step(step):
        harness.put(NODES, make_gpu_node(labels=EIGHT_GPU_LABELS | {UPGRADE: step}, unschedulable=True))

    harness = create_harness()
    for step, seconds in (("wait-for-jobs-required", DAY), ("drain-required", 1700), ("pod-restart-required", 1700)):
        set_upgrade_step(step)
        assert not get_lost_gpus_after(harness, seconds)
    assert get_lost_gpus_after(harness, 100) == {"driver_upgrade_stuck": 8}
    assert "stuck at pod-restart-required" in harness.get_findings()[0]["summary"]


@pytest.mark.parametrize(("age", "causes"), [(300, []), (3600, ["driver_upgrade_stuck"])])
def test_doctor_dates_an_upgrade_by_its_driver_pod(age, causes):
    upgrading = make_gpu_node(0, labels=EIGHT_GPU_LABELS | {UPGRADE: "pod-restart-required"}, unschedulable=True)
    harness = create_harness(
        upgrading, pods=[make_daemon_pod("nvidia-gpu-driver-ubuntu", ready=False, age=age)], is_continuous=False
    )
    assert [finding["cause"] for finding in harness.get_findings()] == causes


def test_the_pod_that_the_others_wait_for_is_the_one_named():
    names = ("nvidia-device-plugin-daemonset", "nvidia-operator-validator", "nvidia-container-toolkit-daemonset")
    pods = [make_daemon_pod("nvidia-driver-daemonset"), *(make_daemon_pod(name, ready=False) for name in names)]
    (finding,) = create_harness(make_gpu_node(0), pods=pods, is_continuous=False).get_findings()
    assert "container toolkit pod op/nvidia-container-toolkit-daemonset-x" in finding["summary"]


def test_no_step_uncordons_a_node_that_is_still_broken():
    for faulty_node in (
        make_gpu_node(8, 7, unschedulable=True),
        make_node_with_condition("XIDErrors", "True", unschedulable=True),
    ):
        assert "kubectl uncordon" not in create_harness(faulty_node).get_findings()[0]["remedy"]
    assert "kubectl uncordon gpu-1" in create_harness(make_gpu_node(unschedulable=True)).get_findings()[0]["remedy"]


def test_rejections_for_lack_of_a_healthy_gpu_are_an_effect():
    pods = [make_rejected_pod("a", UNHEALTHY_REJECTION), make_bound_pod("b", node="")]
    harness = create_harness(
        make_gpu_node(8, 0), pods=pods, collectors=(AdmissionCollector, CapacityCollector), is_continuous=False
    )
    by_collector = {finding["collector"]: finding for finding in harness.get_findings()}
    assert by_collector["admission"]["caused_by"] == by_collector["capacity"]["id"]


def test_no_finding_starts_while_the_nodes_cannot_be_read():
    harness = create_harness(make_gpu_node(8, 0))
    harness.diagnose()
    harness.fail(NODES, SourceState.UNREACHABLE)
    assert not get_lost_gpus_after(harness, 200)
    harness.clock.advance(200)
    assert not harness.scrape().names & {LOST, DEGRADED}


@pytest.mark.parametrize(
    ("allocated", "suffix"),
    [(0, ":NoSchedule."), (7, "hold 7, so only 1 counts as lost."), (8, "hold 8, so none counts as lost.")],
)
def test_the_summary_agrees_with_the_gpus_that_are_attributed(allocated, suffix):
    holder = make_running_pod("train", timestamp=NOW - DAY, limits={GPU: str(allocated)})
    holder["spec"]["nodeName"] = "gpu-1"
    (finding,) = create_harness(make_gpu_node(taints=[make_taint("gpu-unhealthy")]), pods=[holder]).get_findings()
    assert finding["summary"].endswith(suffix)
    assert finding["gpus"] == 8 - allocated


def test_an_amd_node_is_not_checked_with_nvidias_tools():
    (finding,) = create_harness(
        make_gpu_node({"amd.com/gpu": 8}, {"amd.com/gpu": 7}, labels={}), is_continuous=False
    ).get_findings()
    assert "amd-smi" in finding["remedy"] and not any(word in finding["remedy"] for word in ("nvidia", "Xid"))
