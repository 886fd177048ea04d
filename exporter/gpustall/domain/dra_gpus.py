"""Counts the physical GPUs that DRA devices and claims represent."""

from collections.abc import Collection, Iterable

from gpustall.domain.dra import (
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    DeviceId,
    DeviceRequest,
    ResourceClaim,
    is_for_extended_resources,
    list_current_slices,
    list_pod_claims,
)
from gpustall.domain.gpu_partitions import MIG_SLICES, parse_mig_slice_count
from gpustall.domain.pods import Pod
from gpustall.domain.resource_slices import (
    RESOURCE_SLICES,
    Device,
    DeviceProperties,
    ResourceSlice,
    get_gpu_slice_node,
    is_gpu_driver,
)
from gpustall.domain.resources import parse_quantity
from gpustall.domain.snapshot import Snapshot

type _Capacity = Iterable[tuple[str, int]]


def count_published_gpus(devices: Iterable[Device]) -> float:
    """Returns the physical GPUs behind one node's `devices`, some of which may be alternative uses of one GPU."""
    separate_gpus, passthrough_gpus, parents = 0.0, 0.0, set[str]()
    for device in devices:
        if device.type == "vfio":
            passthrough_gpus += device.gpus
        elif device.parent:
            parents.add(device.parent)
        else:
            separate_gpus += device.gpus
    return round(max(separate_gpus + len(parents), passthrough_gpus), 6)


def count_node_dra_gpus(snapshot: Snapshot, node: str) -> float:
    """Returns the physical GPUs that `node` publishes in ResourceSlices.

    A device plugin may advertise the same GPUs, so do not add the two counts.
    """
    slices = snapshot.objects(RESOURCE_SLICES)
    published = list_current_slices(slices.grouped(get_gpu_slice_node).get(node, {}).values()) if slices else ()
    return count_published_gpus(device for resource_slice in published for device in resource_slice.devices)


def count_pod_dra_gpus(snapshot: Snapshot, pod: Pod, device_names: Collection[str] | None = None) -> float:
    """Returns the physical GPUs that `pod` holds or requests through claims, beyond those in `count_pod_gpus`.

    Pods that share a claim each count an equal part of it. With `device_names`, only those allocated devices count.
    """
    total = 0.0
    for claim in list_pod_claims(snapshot, pod):
        total += count_requested_claim_gpus(snapshot, claim)
        if pod.node and not is_for_extended_resources(claim):
            total += count_allocated_claim_gpus(snapshot, claim, device_names) / max(len(claim.consumers), 1)
    return round(total, 6)


def count_requested_claim_gpus(snapshot: Snapshot, claim: ResourceClaim) -> float:
    """Returns the GPUs that `claim` waits for. It is 0 if the claim is allocated, or stands for a plain request."""
    if claim.allocated is not None or is_for_extended_resources(claim):
        return 0
    return sum(request.count * _compute_request_share(snapshot, request) for request in claim.requests)


def count_allocated_claim_gpus(
    snapshot: Snapshot, claim: ResourceClaim, device_names: Collection[str] | None = None
) -> float:
    total = 0.0
    for device_id in dict.fromkeys(claim.allocated or ()):
        if device_names is None or device_id.device in device_names:
            device = _find_device(snapshot, device_id)
            gpus = device.gpus if device else float(is_gpu_driver(device_id.driver))
            total += gpus * (_compute_held_share(snapshot, claim, device_id, device) if claim.shares else 1)
    return total


def _compute_held_share(snapshot: Snapshot, claim: ResourceClaim, device_id: DeviceId, device: Device | None) -> float:
    """Returns the fraction of a device that `claim` holds. The fractions of all its holders add up to at most 1."""

    def sum_fractions(holder: ResourceClaim) -> float:
        capacity = device.properties.capacity if device else ()
        return sum(_compute_fraction(share.capacity, capacity) for share in holder.shares if share.device == device_id)

    holders = snapshot.get_store(RESOURCE_CLAIMS).get_multi_index(_list_shared_devices).get(device_id, {})
    return sum_fractions(claim) / max(sum(map(sum_fractions, holders.values())), 1) if claim.key in holders else 1


def _compute_fraction(consumed: _Capacity, capacity: _Capacity) -> float:
    """Returns the largest fraction of a `capacity` that is `consumed`, or 1 if no amount is known."""
    totals = {name.rpartition("/")[2]: total for name, total in capacity}
    fractions = (amount / total for name, amount in consumed if (total := totals.get(name.rpartition("/")[2])))
    return min(max(fractions, default=0), 1) or 1


def _compute_request_share(snapshot: Snapshot, request: DeviceRequest) -> float:
    """Returns the physical GPUs per device of `request`."""
    classes, slices = snapshot.objects(DEVICE_CLASSES), snapshot.objects(RESOURCE_SLICES)
    device_class = classes.get("", request.device_class) if classes else None
    if (device_class and device_class.type == "mig") or request.device_class.startswith("mig."):
        selectors = (*request.selectors, *(device_class.selectors if device_class else ()))
        return (max(map(parse_mig_slice_count, selectors), default=0) or 1) / MIG_SLICES
    if not is_gpu_driver(driver := (device_class and device_class.driver) or request.device_class):
        return 0
    if not (request.capacity and slices):
        return 1
    requested = [(name, parse_quantity(amount)) for name, amount in request.capacity]
    shareable = (item for item in slices.get_multi_index(_list_shareable_properties) if item.driver == driver)
    return max((_compute_fraction(requested, item.capacity) for item in shareable), default=1)


def _find_device(snapshot: Snapshot, device_id: DeviceId) -> Device | None:
    slices = snapshot.objects(RESOURCE_SLICES)
    pool_slices = slices.grouped(_get_pool_key).get((device_id.driver, device_id.pool), {}).values() if slices else ()
    return next((device for item in pool_slices for device in item.devices if device.name == device_id.device), None)


def _get_pool_key(resource_slice: ResourceSlice) -> tuple[str, str]:
    return resource_slice.driver, resource_slice.pool


def _list_shared_devices(claim: ResourceClaim) -> list[DeviceId]:
    return [share.device for share in claim.shares]


def _list_shareable_properties(resource_slice: ResourceSlice) -> list[DeviceProperties]:
    return [
        DeviceProperties(resource_slice.driver, (), device.properties.capacity)
        for device in resource_slice.devices
        if device.is_shareable
    ]
