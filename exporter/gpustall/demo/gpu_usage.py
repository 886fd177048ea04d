"""What the simulated GPUs do, and who holds them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpustall.demo.cluster_state import ClusterState, Object
from gpustall.demo.manifests import GPU
from gpustall.domain.gpu_activity import GpuState

GIB = 2**30


class GpuUsage(NamedTuple):
    """What each GPU of a pod has done since the Unix time `since`."""

    state: GpuState
    since: float = 0
    memory_bytes: int = 0
    # Whether the pod computed before `since`.
    was_active: bool = False


class SimulatedGpu(NamedTuple):
    # The labels by which the activity collector's queries aggregate.
    labels: dict[str, str]
    usage: GpuUsage


_WORKING = GpuUsage(GpuState.WORKING, memory_bytes=64 * GIB, was_active=True)
UNUSED = GpuUsage(GpuState.STOPPED)


def _build_device_labels(node: str, index: int) -> dict[str, str]:
    return {"node": node, "gpu": str(index), "UUID": f"GPU-{node}-{index}"}


def list_gpu_nodes(state: ClusterState) -> dict[str, int]:
    """Returns the GPU count of each node that has GPUs."""
    nodes = state.resources["Node"].objects.items()
    return {name: int(count) for (_, name), node in nodes if (count := node["status"]["capacity"].get(GPU))}


def iter_gpus(state: ClusterState, usage_by_pod: Mapping[tuple[str, str], GpuUsage]) -> Iterator[SimulatedGpu]:
    """Yields every GPU. A running pod that is not in `usage_by_pod` computes on all of its GPUs."""
    holders: dict[str, list[tuple[str, str]]] = {}
    for key, pod in state.resources["Pod"].objects.items():
        if pod["status"]["phase"] == "Running":
            holders.setdefault(pod["spec"]["nodeName"], []).extend([key] * _count_requested_gpus(pod))
    for node, gpu_count in list_gpu_nodes(state).items():
        keys = holders.get(node, [])[:gpu_count]
        for index, (namespace, name) in enumerate(keys):
            labels = _build_device_labels(node, index) | {"namespace": namespace, "pod": name}
            yield SimulatedGpu(labels, usage_by_pod.get((namespace, name), _WORKING))
        for index in range(len(keys), gpu_count):
            yield SimulatedGpu(_build_device_labels(node, index), UNUSED)


def _count_requested_gpus(pod: Object) -> int:
    return sum(int(container["resources"]["requests"].get(GPU, 0)) for container in pod["spec"]["containers"])
