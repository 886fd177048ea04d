"""Public reports with every collector on: one fault has one root cause, and the report's subject leads to it."""

import json

import pytest

from tests.support.doctor import get_findings, list_causes
from tests.support.recordings import get_recording_path, list_recordings, read_recording

AT = "--at=2026-01-05T11:00:00Z"
# Model-labelled, from each answer.json. `unknown` is right where no cause fits, or the objects do not show one.
ROOTS = {
    "autoscaler-template-lacks-gpu": "provisioning/no_node_type_fits",
    "bound-before-plugin": "admission/insufficient_gpu",
    "cordoned-for-xid": "capacity/node_unhealthy",
    "driver-image-not-found": "startup/image_not_found",
    "driver-too-old-hook": "startup/gpu_driver_too_old",
    "driver-too-old-in-log": "startup/crash_loop",
    "evicted-while-downloading": "startup/evicted_repeatedly",
    "extender-unreachable": "scheduling/unknown",
    "fabric-manager-missing": "startup/init_failing",
    "hami-more-shares-than-cards": "scheduling/unknown",
    "hami-node-lock": "scheduling/bind_failed",
    "hami-node-not-labelled": "scheduling/unknown",
    "hami-privileged-pod": "scheduling/insufficient_gpu",
    "installer-does-not-tolerate-taint": "capacity/gpus_not_advertised",
    "kai-denies-mig-that-exists": "scheduling/unknown",
    "karpenter-cloud-quota": "provisioning/node_launch_failing",
    "keda-metrics-api-taken": "keda/hpa_failing",
    "kueue-finalizer-left": "startup/terminating_finalizer",
    "mig-nvml-permissions": "admission/device_plugin_error",
    "mps-request-too-large": "admission/device_plugin_error",
    "one-gpu-unhealthy": "capacity/gpus_unallocatable",
    "plugin-call-hangs": "admission/admission_stuck",
    "plugin-driver-mismatch": "startup/gpu_runtime_failed",
    "rollout-deadlock": "scheduling/rollout_deadlock",
    "scheduler-name-typo": "scheduling/no_scheduler",
    "slinky-kill-task-failed": "slinky/left_drained",
    "slurm-gres-count-drain": "slurm/nodes_drained",
    "slurm-requeued-held": "slurm/jobs_beside_idle_nodes",
    "volcano-concurrent-map-crash": "volcano/scheduler_panic",
    "volcano-hides-missing-claim": "scheduling/volume_missing",
    "volcano-member-refused-by-quota": "creation/quota_exhausted",
    "volcano-oversized-job-blocks-queue": "scheduling/insufficient_gpu",
    "volcano-places-on-unhealthy-gpu": "capacity/gpus_unallocatable",
    "volcano-vgpu-memory-zero": "scheduling/insufficient_gpu",
}
INPUTS = [path for path in list_recordings("field/reports/*/input.*") if path.parent.name in ROOTS]


def list_root_causes(findings):
    return list_causes(finding for finding in findings if not finding["caused_by"])


def read_report_objects(report):
    return json.loads(read_recording(get_recording_path(f"field/reports/{report}/input.json")))


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.parent.name)
def test_a_report_has_one_root_cause(path):
    assert list_root_causes(get_findings(path, AT)) == [ROOTS[path.parent.name]]


@pytest.mark.parametrize("report", ["driver-too-old-hook", "driver-too-old-in-log", "kueue-finalizer-left"])
def test_a_list_of_pods_with_no_time_given_is_enough(report):
    cluster = read_report_objects(report)
    pods = [item for item in cluster["items"] if item["kind"] == "Pod"]
    assert list_root_causes(get_findings("-", stdin=json.dumps(cluster | {"items": pods}))) == [ROOTS[report]]


def test_held_jobs_are_reported_as_held():
    (finding,) = get_findings(get_recording_path("field/reports/slurm-requeued-held/input.prom"))
    assert "12 jobs are held" in finding["summary"]


def test_a_podgroup_that_only_lacks_a_broken_gpu_is_not_told_to_shrink():
    cluster = read_report_objects("one-gpu-unhealthy")
    nodes = [item for item in cluster["items"] if item["kind"] == "Node"]
    total_gpus = sum(int(node["status"]["capacity"].get("nvidia.com/gpu", 0)) for node in nodes)
    group = {
        **{"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "status": {"phase": "Pending"}},
        "metadata": {"name": "all", "namespace": "ml", "creationTimestamp": "2026-01-05T10:00:00Z"},
        "spec": {"minMember": 2, "queue": "default", "minResources": {"nvidia.com/gpu": str(total_gpus)}},
    }
    findings = get_findings("-", AT, stdin=json.dumps(cluster | {"items": [*nodes, group]}))
    assert list_causes(findings) == ["capacity/gpus_unallocatable", "volcano/not_enqueued"]
    assert list_root_causes(findings) == ["capacity/gpus_unallocatable"]
    assert not any("smaller" in finding["remedy"] for finding in findings)
