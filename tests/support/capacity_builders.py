"""Builds GPU nodes and their daemon pods, and a harness for the capacity collector."""

from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.resource_slices import RESOURCE_SLICES
from tests.support.admission_builders import DAY, NOW, make_running_pod
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_node,
    make_pod_status,
    make_running_state,
    make_waiting_state,
)
from tests.support.harness import CollectorHarness

LOST, DEGRADED = "gpustall_capacity_lost_gpus", "gpustall_capacity_degraded_nodes"
UPGRADE, DEPLOY = "nvidia.com/gpu-driver-upgrade-state", "nvidia.com/gpu.deploy.device-plugin"
EIGHT_GPU_LABELS = {f"{GPU}.present": "true", f"{GPU}.count": "8", f"{GPU}.replicas": "1"}
P5 = {"node.kubernetes.io/instance-type": "p5.48xlarge"}


def make_gpu_node(
    capacity=8, allocatable=None, *, name="gpu-1", labels=EIGHT_GPU_LABELS, age=DAY, ready_age=None, **options
):
    """`capacity` and `allocatable` are each a GPU count, or the amounts of the GPU resources."""

    def make_amounts(gpus):
        return {"cpu": 96} | (gpus if isinstance(gpus, dict) else {GPU: gpus})

    return make_node(
        name,
        uid=name,
        labels=labels,
        created=NOW - age,
        ready_since=NOW - (age if ready_age is None else ready_age),
        capacity=make_amounts(capacity),
        allocatable=None if allocatable is None else make_amounts(allocatable),
        **options,
    )


def make_node_with_condition(type, status, **options):
    return make_gpu_node(conditions=[make_condition(type, status)], **options)


def make_daemon_pod(name, *, ready=True, age=DAY, node="gpu-1", waiting_reason=None):
    """Returns the pod of the DaemonSet `name` on `node`. With `waiting_reason`, its container has not started."""
    suffix, start_time = "x" if node == "gpu-1" else node, NOW - age
    pod = make_running_pod(
        f"{name}-{suffix}", timestamp=start_time, node=node, namespace="op", owner=("DaemonSet", name), limits={}
    )
    is_ready = ready and not waiting_reason
    state = make_waiting_state(waiting_reason) if waiting_reason else make_running_state(start_time)
    pod["status"] = make_pod_status(
        "Pending" if waiting_reason else "Running",
        make_condition("Ready", is_ready, since=start_time),
        started=start_time,
        containers=[make_container_status(state=state, ready=is_ready)],
    )
    return pod


def create_harness(*nodes, pods=(), slices=(), collectors=(CapacityCollector,), **options):
    return CollectorHarness(
        *collectors, objects={NODES: nodes, PODS: pods, RESOURCE_SLICES: slices}, now=NOW, **options
    )


def get_lost_gpus_after(harness, seconds=120):
    harness.diagnose()
    harness.clock.advance(seconds)
    return {sample.labels["cause"]: sample.value for sample in harness.scrape().list_series(LOST)}
