"""Builds pods and nodes with a kubelet's status, and a harness for the admission collector."""

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_node, make_owner_reference, make_pod, make_pod_status, make_rejected_status
from tests.support.harness import CollectorHarness, parse_timestamp

NOW = parse_timestamp("2026-01-05T12:00:00Z")
DAY = 86400
EIGHT_GPUS = {"pods": 110, GPU: 8}


def make_allocation_failure(error):
    return "UnexpectedAdmissionError", f"Pod was rejected: Allocate failed due to {error}, which is unexpected"


NVML_REJECTION = make_allocation_failure("rpc error: code = Unknown desc = error calling nvml.Init: Unknown Error")
UNHEALTHY_REJECTION = make_allocation_failure(f"no healthy devices present; cannot allocate unhealthy devices {GPU}")
NO_CPU_REJECTION = (
    "OutOfcpu",
    "Pod was rejected: Node didn't have enough resource: cpu, requested: 9, used: 0, capacity: 2",
)


def make_bound_pod(
    name, *, timestamp=NOW, node="gpu-1", uid=None, namespace="ml", owner=("StatefulSet", "serve"), limits=None
):
    """Returns a pod that is bound to `node` and has no kubelet status yet. `owner` is (kind, name)."""
    return make_pod(
        name,
        namespace,
        uid=uid or f"{namespace}-{name}",
        created=timestamp,
        owner=owner and make_owner_reference("apps/v1", *owner, uid=""),
        node=node,
        limits={GPU: 1} if limits is None else limits,
        status=make_pod_status("Pending"),
    )


def make_running_pod(name, *, timestamp=NOW, **options):
    return make_bound_pod(name, timestamp=timestamp, **options) | {
        "status": make_pod_status("Running", started=timestamp)
    }


def make_rejected_pod(name, rejection=NVML_REJECTION, *, timestamp=NOW, **options):
    reason, message = rejection
    return make_bound_pod(name, timestamp=timestamp, **options) | {
        "status": make_rejected_status(message, reason=reason, started=timestamp)
    }


def make_gpu_node(name="gpu-1", *, since=NOW - DAY, capacity=EIGHT_GPUS, **options):
    """Returns a node whose Ready condition last changed at `since`."""
    return make_node(name, capacity=capacity, ready_since=since, **options)


def create_admission_harness(*pods, nodes=None, now=NOW, **options):
    """Returns a harness whose initial list has `pods`, and `nodes` or one GPU node."""
    objects = {NODES: [make_gpu_node()] if nodes is None else nodes, PODS: pods}
    return CollectorHarness(AdmissionCollector, objects=objects, now=now, **options)


def get_admission_states(harness):
    return harness.scrape().get_label_values("gpustall_admission_state", "state")
