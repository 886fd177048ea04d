"""Converts GRES counts to physical GPUs, for each node and for each pending job."""

import functools
import math
import re
from collections.abc import Iterable, Mapping

from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.degraded import subtract_drained_resources
from gpustall.collectors.slurm_queue.nodes import find_node_cause, is_busy, is_dynamic, is_scaled_in, is_usable
from gpustall.collectors.slurm_queue.notation import parse_gpus_by_type
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.domain.gpu_partitions import MIG_SLICES, parse_mig_slice_count, parse_partition_share
from gpustall.domain.pods import Pod
from gpustall.domain.slurm_gpus import SlurmNodeGpus

# The GRES types by which jobs share a GPU, as in `shard:h100:8(S:0)` and `mps:400`.
_SHARED_GRES = re.compile(r"(?:^|,)(?:shard|mps):(?:[^,()]*?:|\(null\):)?([0-9]{1,9})(?=[,(]|$)")


@functools.lru_cache(maxsize=1024)
def compute_type_shares(gres: str) -> Mapping[str, float]:
    """Returns the physical GPUs per device for each GPU type in a node's `gres`.

    The MIG slices add up to the fewest whole GPUs that can hold them.
    """
    counts = parse_gpus_by_type(gres)
    slices = {kind: size for kind in counts if (size := parse_mig_slice_count(kind))}
    total_slices = sum(counts[kind] * size for kind, size in slices.items())
    # A GPU holds only a whole number of equal slices, such as two of 3g.
    slices_per_gpu = MIG_SLICES - (MIG_SLICES % max(slices.values()) if len(slices) == 1 else 0)
    slice_share = math.ceil(total_slices / slices_per_gpu) / total_slices if total_slices else 0
    return {kind: slices.get(kind, 0) * slice_share or parse_partition_share(kind) for kind in counts}


@functools.lru_cache(maxsize=1024)
def compute_request_share(gpu_types: frozenset[str], node_gres: frozenset[str]) -> float:
    """Returns the physical GPUs per requested device: the largest among the types that can serve the request."""
    shares = (
        share
        for gres in node_gres
        for kind, share in compute_type_shares(gres).items()
        if kind in gpu_types or not gpu_types
    )
    return max(shares, default=0) or max(map(parse_partition_share, gpu_types), default=1)


def list_node_gpus(nodes: Iterable[SlurmNode], workers: Mapping[str, Pod]) -> list[SlurmNodeGpus]:
    """Returns the GPU counts of the `nodes` that have GPUs and a machine. `workers` is keyed by node name."""
    return [
        _count_node_gpus(node, total, workers.get(node.name))
        for node in nodes
        if (total := _count_gres_gpus(node.gres, node.gres)) and (node.name in workers or _has_machine(node))
    ]


def _has_machine(node: SlurmNode) -> bool:
    is_released = "CLOUD" in node.state and "POWERED_DOWN" in node.state
    return not (is_released or "FUTURE" in node.state or is_scaled_in(node))


@functools.lru_cache(maxsize=4096)
def _count_gres_gpus(text: str, node_gres: str) -> float:
    """Returns the physical GPUs of the devices in `text`, on a node that has `node_gres`."""
    shares = compute_type_shares(node_gres)
    return round(sum(count * shares.get(kind, 1) for kind, count in parse_gpus_by_type(text).items()), 6)


def _count_allocated_gpus(node: SlurmNode, total: float) -> float:
    if not node.gres_used:
        # Directories saved by earlier releases lack the field.
        return total if is_busy(node) else 0
    used_units, units = (sum(map(int, _SHARED_GRES.findall(text))) for text in (node.gres_used, node.gres))
    return min(_count_gres_gpus(node.gres_used, node.gres) + (total * used_units / units if units else 0), total)


def _count_node_gpus(node: SlurmNode, total: float, worker: Pod | None) -> SlurmNodeGpus:
    is_out_of_service = not is_usable(node) or "MAINTENANCE" in node.state
    # Jobs keep running on a draining node, but not on one that is down.
    is_down = is_out_of_service and bool(node.state & {"DOWN", "NOT_RESPONDING"})
    allocated = 0 if is_down else _count_allocated_gpus(node, total)
    drained = total - _count_gres_gpus(subtract_drained_resources(node).gres, node.gres)
    unavailable = total - allocated if is_out_of_service else min(drained, total - allocated)
    cause = (find_node_cause(node) if unavailable else None) or causes.UNKNOWN
    return SlurmNodeGpus(
        node.name, total, allocated, unavailable, (cause.collector, cause.name), is_dynamic(node), worker
    )
