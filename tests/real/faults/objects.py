"""A small cluster in which every collector has a problem to report, and a healthy object that it must not report."""

from datetime import UTC, datetime, timedelta

from tests.servers.crds import make_minimal_crd
from tests.servers.kube_api import make_reference
from tests.support import kueue
from tests.support.builders import (
    make_condition,
    make_container,
    make_container_status,
    make_event,
    make_object_reference,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_rejected_status,
    make_unschedulable_status,
    make_waiting_state,
)
from tests.support.keda_harness import ACTIVE, READY, make_scaled_object, make_trigger
from tests.support.slinky_builders import make_nodeset, make_worker

GPU = "nvidia.com/gpu"
VOLCANO = "scheduling.volcano.sh/v1beta1"
NODESETS = "slinky.slurm.net/v1beta1"
NVML_REJECTION_MESSAGE = (
    "Pod was rejected: Allocate failed due to error calling nvml.Init: Unknown Error, which is unexpected"
)
NO_MATCH_MESSAGE = "0/4 nodes are available: 4 node(s) didn't match Pod's node affinity/selector."
RBAC_RULES = [
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]},
    {"apiGroups": ["*"], "resources": ["*/scale", "pods/log"], "verbs": ["get"]},
]
EXPECTED_FINDINGS = {
    ("admission", "nvml_init"),
    ("admission", "admission_stuck"),
    ("capacity", "gpus_unallocatable"),
    ("keda", "target_missing"),
    ("kueue", "queue_missing"),
    ("provisioning", "no_node_type_fits"),
    ("startup", "volume_mount_failed"),
    ("scale_in", "uniform_cost"),
    ("scheduling", "node_selector"),
}


def is_in_grace_period(finding):
    """Returns whether `finding` is the one that a pod from `_iter_recent_objects` has after 15 seconds."""
    return finding["cause"] == "no_scheduler" and finding["suspected"]


def make_past_time(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def make_rejected_pod(name):
    return make_pod(name, node="broken", status=make_rejected_status(NVML_REJECTION_MESSAGE))


def populate_cluster(cluster):
    """Creates the CRDs and objects. Returns the pod of Volcano's scheduler, which the real kubelet runs."""
    for api_version, kind in (
        ("keda.sh/v1alpha1", "ScaledObject"),
        (NODESETS, "NodeSet"),
        (VOLCANO, "PodGroup"),
        (VOLCANO, "Queue"),
    ):
        cluster.install_crd(api_version, kind)
    cluster.apply_crd(make_minimal_crd("apps.kruise.io/v1alpha1", "PodProbeMarker"))
    for name in ("slurm", "volcano-system"):
        cluster.create_namespace(name)
    for name in ("broken", "deaf", "sound"):
        node = cluster.add_node(name, allocatable={GPU: 8})
        cluster.set_status(
            node, {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": make_past_time(days=1)}]}
        )
    cluster.set_status(cluster.add_node("short", allocatable={GPU: 8}), {"allocatable": {GPU: "7"}})
    kueue.install_crds(cluster)
    kueue.replay_scenario(cluster, "kueue-local-queue-missing", make_past_time(hours=2))
    for item in (
        *_iter_pending_pods(),
        *_iter_event_objects(),
        *_iter_slurm_objects(),
        *_iter_uniform_cost_pods(),
        *_iter_recent_objects(),
    ):
        cluster.create(item)
    labels, containers = {"app": "volcano-scheduler"}, [make_container("volcano-scheduler")]
    return cluster.create(
        make_pod("scheduler", "volcano-system", labels=labels, containers=containers, node=cluster.node_name)
    )


def _iter_pending_pods():
    scheduled = make_condition("PodScheduled", since=make_past_time(hours=2))
    unschedulable_status = make_unschedulable_status(NO_MATCH_MESSAGE, since=make_past_time(hours=2))
    yield make_pod("picky", nodeSelector={"pool": "none"}, status=unschedulable_status)
    yield make_pod("ignored", node="deaf", status=make_pod_status("Pending", scheduled))
    yield make_rejected_pod("rejected-before-the-start")


def _iter_event_objects():
    creating = make_container_status(state=make_waiting_state())
    scheduled = make_condition("PodScheduled", since=make_past_time(hours=2))
    status = make_pod_status("Pending", scheduled, started=make_past_time(hours=2), containers=[creating])
    yield make_pod("unmounted", node="short", status=status)
    for name, type, reason, message in (
        ("unmounted", "Warning", "FailedMount", 'MountVolume.SetUp failed for volume "data" : mount failed: exit 32'),
        ("picky", "Normal", "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 node(s) didn't match node selector"),
    ):
        involved_object = make_object_reference("Pod", name, "default")
        yield make_event(
            involved_object, reason, message, type=type, first=make_past_time(hours=2), last=make_past_time(seconds=0)
        )


def _iter_slurm_objects():
    status = {"selector": "a=b", "nodeSetHash": "h", "replicas": 2, "readyReplicas": 2, "slurmIdle": 2}
    yield make_nodeset(status=status)
    yield make_worker(0, "Idle")
    for name in ("slurm-worker-gpu", "gone"):
        scaler = make_scaled_object(READY, ACTIVE, name=name, triggers=[make_trigger("vector(time())")])
        del scaler["metadata"]["creationTimestamp"]
        yield scaler


def _iter_uniform_cost_pods():
    owner = make_owner_reference("apps/v1", "ReplicaSet", "frames")
    for index in range(4):
        yield make_pod(
            f"frames-{index}",
            node="sound",
            labels={"busy": str(index < 2).lower()},
            annotations={"controller.kubernetes.io/pod-deletion-cost": "1"},
            owner=owner,
            status=make_pod_status("Running", make_condition("Ready", since=make_past_time(hours=3**index))),
        )


def _iter_recent_objects():
    """Yields objects that are within their grace periods, unless a clock is ahead."""
    yield make_pod("not-yet-scheduled", schedulerName="other")
    yield make_pod("not-yet-started", node="sound")
    yield {**make_reference(VOLCANO, "Queue", "default"), "spec": {"weight": 1}, "status": {"state": "Open"}}
    spec = {"minMember": 1, "queue": "default"}
    yield {**make_reference(VOLCANO, "PodGroup", "not-yet-enqueued"), "spec": spec, "status": {"phase": "Pending"}}
