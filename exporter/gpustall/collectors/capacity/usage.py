"""Counts the GPUs that pods still hold on a node that is out of service."""

from typing import NamedTuple

from gpustall.analysis.capacity import Outage
from gpustall.analysis.gpus import count_pod_gpus, get_gpu_pod_node
from gpustall.core.cache import Cache
from gpustall.domain.dra import RESOURCE_CLAIMS, ResourceClaim
from gpustall.domain.dra_gpus import count_allocated_claim_gpus
from gpustall.domain.pods import PODS
from gpustall.domain.resource_slices import RESOURCE_SLICES, get_gpu_slice_node, is_gpu_driver
from gpustall.domain.snapshot import Snapshot


class GpuUsage(NamedTuple):
    allocated_gpus: float
    # False if some holders may be unreadable, so that `allocated_gpus` is a lower bound.
    is_complete: bool


def get_claim_gpu_pool(claim: ResourceClaim) -> str | None:
    """Returns the pool of the GPUs allocated to `claim`. For `Store.grouped`."""
    return next((device.pool for device in claim.allocated or () if is_gpu_driver(device.driver)), None)


def count_gpu_usage(snapshot: Snapshot, outage: Outage, cache: Cache[str, float]) -> GpuUsage:
    """Returns the usage of the node of `outage`. `cache` holds each node's allocated GPUs between rounds."""
    node = outage.node
    if outage.uses_dra:
        return _count_dra_usage(snapshot, outage)
    if (pods := snapshot.objects(PODS)) is None:
        return GpuUsage(0, is_complete=False)
    holders = list(pods.get_compact_index(get_gpu_pod_node).get(node.name, {}).values())
    gpus = cache.get(node.name, (node, holders), lambda: sum(count_pod_gpus(pod, node) for pod in holders))
    return GpuUsage(gpus, pods.covers(""))


def _count_dra_usage(snapshot: Snapshot, outage: Outage) -> GpuUsage:
    slices, claims = snapshot.objects(RESOURCE_SLICES), snapshot.objects(RESOURCE_CLAIMS)
    if slices is None or claims is None:
        return GpuUsage(0, is_complete=False)
    name, devices = outage.node.name, outage.devices
    # Without a slice, only the convention that a node's pool has its name identifies the node's claims.
    pools = {item.pool for item in slices.grouped(get_gpu_slice_node).get(name, {}).values()} or {name}
    holders = (claim for pool in pools for claim in claims.grouped(get_claim_gpu_pool).get(pool, {}).values())
    usable_names = devices.usable_names if devices and devices.published else None
    gpus = sum(count_allocated_claim_gpus(snapshot, claim, usable_names) for claim in holders)
    return GpuUsage(round(gpus, 6), claims.covers(""))
