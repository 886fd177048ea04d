"""Counts GPUs.

A *device* is one unit of a resource: a whole GPU, a partition or a time-sliced replica. Anything called GPUs here
is physical GPUs, so it can be a fraction.
"""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpustall.core.cache import cache_last_result
from gpustall.domain.gpu_partitions import (
    MIG_PROFILE,
    MIG_SLICES,
    count_amd_partitions,
    parse_mig_slice_count,
    parse_partition_share,
)
from gpustall.domain.nodes import Node
from gpustall.domain.pods import Pod
from gpustall.domain.resources import Amounts, is_gpu

NVIDIA_GPU = "nvidia.com/gpu"
AMD_GPU = "amd.com/gpu"
# The AMD GPU Operator's Node Feature Discovery rule sets it.
AMD_GPU_LABEL = "feature.node.kubernetes.io/amd-gpu"

# Sharing plugins also advertise amounts of a GPU, such as nvidia.com/gpumem or volcano.sh/vgpu-cores.
_NON_DEVICE_RESOURCE = re.compile(r"mem|(?<!neuron)core|ratio|percent|tiles|monitoring")
# AWS's plugin offers the same chips under all three names. The values are the usual chips per unit.
_NEURON = "aws.amazon.com/neuron"
_NEURON_ALIASES = {f"{_NEURON}device": 1.0, f"{_NEURON}core": 0.5}
# The labels of nodes that have other vendors' accelerators, as a key, a pattern for its value, and the resource.
_LABELLED_RESOURCES = (
    (AMD_GPU_LABEL, re.compile("true"), AMD_GPU),
    ("cloud.google.com/gke-tpu-accelerator", re.compile("tpu"), "google.com/tpu"),
    ("node.kubernetes.io/instance-type", re.compile(r"(?:ml\.)?(?:inf|trn)\d\w*\."), _NEURON),
    ("node.kubernetes.io/instance-type", re.compile(r"dl1\."), "habana.ai/gaudi"),
    ("accelerator", re.compile("huawei-Ascend910"), "huawei.com/Ascend910"),
)
_MEMORY_IN_NAME = re.compile(r"-([1-9]\d{1,3})gb")
# The compute slices and GB of the MIG models whose names do not give their memory.
_MIG_MODELS = {
    "a30": (4, 24),
    "rtx-pro-6000": (4, 96),
    "h100-nvl": (7, 94),
    "h200": (7, 141),
    "b200": (7, 180),
    "tesla-a100": (7, 40),
}
_AMD_MODE_LABEL = "amd.com/compute-memory-partition"
_MAX_GPUS_PER_NODE = 16
_GKE_LABEL_PREFIX = "cloud.google.com/gke-"


class GpuResource(NamedTuple):
    """One GPU resource of a node. The three counts are devices."""

    name: str
    # The count from the node's labels, or its capacity if that is larger.
    expected: int
    capacity: int
    allocatable: int
    gpus_per_device: float


class NodeGpus(NamedTuple):
    """A node's physical GPUs: installed, registered by its device plugin, and healthy."""

    installed: float
    capacity: float
    allocatable: float


@functools.lru_cache(maxsize=1024)
def is_gpu_device(resource: str) -> bool:
    """Returns whether the unit of `resource` is a GPU device, and not a GPU's memory or cores."""
    return is_gpu(resource) and not _NON_DEVICE_RESOURCE.search(resource.rpartition("/")[2])


def count_gpu_devices(amounts: Amounts) -> int:
    """Returns the number of GPU devices in a request, a quota or a node's capacity."""
    return sum(amount for resource, amount in amounts.items() if is_gpu_device(resource)) // 1000


def count_requested_gpus(requests: Amounts, node: Node | None = None) -> float:
    """Returns the physical GPUs that `requests` use on `node`. Without a node, only a partition is a fraction."""
    return count_gpus_by_shares(requests, get_device_shares(node) if node else {})


def get_device_shares(node: Node) -> dict[str, float]:
    """Returns the physical GPUs per device, for each of the node's GPU resources."""
    shares = {resource.name: resource.gpus_per_device for resource in list_gpu_resources(node)}
    if chips := node.capacity.get(_NEURON):
        shares |= {name: chips / units for name in _NEURON_ALIASES if (units := node.capacity.get(name))}
    return shares


def count_gpus_by_shares(requests: Amounts, shares: Mapping[str, float]) -> float:
    """Like `count_requested_gpus`, for many requests on one node. `shares` comes from `get_device_shares`."""
    return _round_gpus(
        sum(
            amount / 1000 * (shares.get(name) or _NEURON_ALIASES.get(name) or parse_partition_share(name))
            for name, amount in requests.items()
            if is_gpu_device(name)
        )
    )


def count_pod_gpus(pod: Pod, node: Node | None = None) -> float:
    """Returns the physical GPUs that `pod` holds on `node`, or requests. It excludes GPUs claimed through DRA."""
    return count_requested_gpus(pod.spec.requests, node)


def parse_gpu_fraction(pod: Pod) -> float:
    """Returns the GPUs that `pod` requests through KAI's annotations, in place of a resource, or 0."""
    fraction, count = pod.annotations.get("gpu-fraction", ""), pod.annotations.get("gpu-fraction-num-devices", "")
    if not re.fullmatch(r"0?\.[0-9]{1,9}", fraction):
        return 0
    return _round_gpus(float(fraction) * (int(count) if re.fullmatch(r"[0-9]{1,3}", count) else 1))


def is_placeholder(pod: Pod) -> bool:
    """Returns whether YuniKorn has created `pod` to reserve resources for a member of a gang."""
    return pod.annotations.get("yunikorn.apache.org/placeholder") == "true"


def is_time_sliced(pod: Pod, node: Node | None) -> bool:
    """Returns whether `pod` requests a replica of a device, which other pods can use at the same time."""
    return any(
        name.endswith(".shared")
        or "vgpu" in name
        or (node and (node.shared_gpus or _get_replica_count(node, name) > 1))
        for name in filter(is_gpu_device, pod.spec.requests)
    )


def get_gpu_pod_node(pod: Pod) -> str | None:
    """Returns the node of a pod that holds GPUs, and None for other pods. For `Store.get_compact_index`."""
    return pod.node if pod.node and not pod.is_finished and any(map(is_gpu_device, pod.spec.requests)) else None


def has_nvidia_dra_label(node: Node) -> bool:
    """Returns whether the GPU Operator runs its DRA driver on `node`. Unlike a slice, the label outlasts a failure."""
    return node.labels.get("nvidia.com/gpu.deploy.dra-driver", "") not in ("", "false")


def is_nvidia_node(node: Node) -> bool:
    return has_nvidia_dra_label(node) or any(
        amount and resource.startswith("nvidia.com/") for resource, amount in node.capacity.items()
    )


def find_labelled_resource(node: Node) -> str | None:
    """Returns the resource of the accelerator that the labels of `node` show, unless that is NVIDIA's."""
    return next(
        (resource for key, pattern, resource in _LABELLED_RESOURCES if pattern.match(node.labels.get(key, ""))), None
    )


def get_gpu_resource_name(node: Node) -> str:
    """Returns the node's first GPU resource name, or the name that it is expected to advertise."""
    resources = list_gpu_resources(node)
    return resources[0].name if resources else find_labelled_resource(node) or NVIDIA_GPU


@cache_last_result
def count_node_gpus(node: Node) -> NodeGpus:
    resources = list_gpu_resources(node)
    return NodeGpus(
        installed=_round_gpus(sum(resource.expected * resource.gpus_per_device for resource in resources)),
        capacity=_round_gpus(sum(resource.capacity * resource.gpus_per_device for resource in resources)),
        allocatable=_round_gpus(sum(resource.allocatable * resource.gpus_per_device for resource in resources)),
    )


@cache_last_result
def list_gpu_resources(node: Node) -> Sequence[GpuResource]:
    """Returns the GPU resources that `node` advertises, or would advertise if its device plugin ran."""
    listed = sorted(name for name in node.capacity.keys() | node.allocatable.keys() if is_gpu_device(name))
    if _NEURON in listed:
        listed = [name for name in listed if name not in _NEURON_ALIASES]
    # A resource stays listed at 0 when its plugin has gone, or when MIG has replaced it with another.
    names = [name for name in listed if node.capacity.get(name) or node.allocatable.get(name)]
    if not names:
        labelled = _parse_integer_label(node, f"{NVIDIA_GPU}.count") and not any(
            name.startswith("nvidia.com/") for name in listed
        )
        names = [NVIDIA_GPU] if labelled else listed
    allocatable = {name: max(node.allocatable.get(name, 0), 0) // 1000 for name in names}
    capacity = {name: max(node.capacity.get(name, 0) // 1000, allocatable[name]) for name in names}
    expected = _count_expected_devices(node, capacity)
    shares = _compute_device_shares(node, expected)
    return [GpuResource(name, expected[name], capacity[name], allocatable[name], shares[name]) for name in names]


def _count_expected_devices(node: Node, capacity: Mapping[str, int]) -> dict[str, int]:
    labelled = {
        name: _parse_integer_label(node, f"{_get_label_prefix(name)}.count") * _get_replica_count(node, name)
        for name in capacity
    }
    has_mig = any(parse_mig_slice_count(name) and (labelled[name] or capacity[name]) for name in capacity)
    # With the mixed strategy, nvidia.com/gpu.count includes the GPUs in MIG mode. A resource that is listed both
    # with and without ".shared" has one count for both.
    ambiguous = {
        name
        for name in capacity
        if (has_mig and not parse_mig_slice_count(name))
        or (f"{name}.shared" in capacity)
        or (name.endswith(".shared") and capacity.get(_get_label_prefix(name)))
    }
    return {name: max(devices, 0 if name in ambiguous else labelled[name]) for name, devices in capacity.items()}


def _compute_device_shares(node: Node, devices: Mapping[str, int]) -> dict[str, float]:
    shares = {
        name: _compute_unpartitioned_share(node, name, count)
        for name, count in devices.items()
        if not parse_mig_slice_count(name)
    }
    slices = {name: count / _get_replica_count(node, name) for name, count in devices.items() if name not in shares}
    unpartitioned_gpus = sum(devices[name] * share for name, share in shares.items())
    mig_gpus = _parse_integer_label(node, f"{NVIDIA_GPU}.count") - unpartitioned_gpus
    if slices and mig_gpus <= 0:
        mig_gpus = _count_gpus_for_slices(node, slices)
    total = sum(count * parse_mig_slice_count(name) for name, count in slices.items())
    for name in slices:
        shares[name] = (
            (mig_gpus / total if total else 1 / MIG_SLICES)
            * parse_mig_slice_count(name)
            / _get_replica_count(node, name)
        )
    return shares


def _compute_unpartitioned_share(node: Node, name: str, devices: int) -> float:
    """Returns the GPUs per device of a resource whose name has no MIG profile.

    The resource can still be time-sliced, or MIG under the single strategy.
    """
    if node.shared_gpus and devices:
        return min(node.shared_gpus / devices, 1)
    if name == "volcano.sh/vgpu-number" and devices and (cores := node.capacity.get("volcano.sh/vgpu-cores")):
        return min(cores / 100_000 / devices, 1)
    if name.startswith("amd.com/"):
        return 1 / _count_amd_partitions_per_gpu(node, name, devices)
    if not name.startswith("nvidia.com/"):
        return _NEURON_ALIASES.get(name, 1)
    replicas, count = _get_replica_count(node, name), _parse_integer_label(node, f"{NVIDIA_GPU}.count")
    if count and devices % count == 0 and f"{NVIDIA_GPU}.replicas" not in node.labels:
        replicas = max(replicas, devices // count)
    profile = node.labels.get(f"{_GKE_LABEL_PREFIX}gpu-partition-size") or _get_product(node).partition("-mig-")[2]
    return 1 / replicas / _count_slices_per_gpu(node, profile)


def _count_amd_partitions_per_gpu(node: Node, name: str, devices: int) -> int:
    """The `mixed` and `product` strategies have the mode in the resource's `name`. For `single`, a label has it."""
    product = node.labels.get(f"{AMD_GPU}.product-name", "")
    if partitions := count_amd_partitions(name, product):
        return partitions
    if name != AMD_GPU or any(amount and count_amd_partitions(other) for other, amount in node.capacity.items()):
        # Beside resources that name a mode, these are GPUs that cannot be partitioned.
        return 1
    # The label is optional, but more devices than a node can hold are partitions. QPX gives 32 for the usual 8 GPUs.
    likely_mode = "" if devices <= _MAX_GPUS_PER_NODE else "qpx_nps1" if devices == 32 else "cpx_nps1"
    return count_amd_partitions(node.labels.get(_AMD_MODE_LABEL, likely_mode), product) or 1


def _count_gpus_for_slices(node: Node, slices: Mapping[str, float]) -> int:
    """Returns the minimum number of GPUs that hold the MIG `slices`."""
    if len(slices) == 1:
        ((name, count),) = slices.items()
        return math.ceil(count / _count_slices_per_gpu(node, name))
    return math.ceil(
        sum(count * parse_mig_slice_count(name) for name, count in slices.items()) / _get_mig_geometry(node)[0]
    )


def _count_slices_per_gpu(node: Node, profile: str) -> int:
    if not (match := MIG_PROFILE.search(profile)):
        return 1
    compute, memory = _get_mig_geometry(node)
    by_memory = round(memory / int(match[2])) if memory else compute
    return max(min(compute // int(match[1]), by_memory), 1)


def _get_mig_geometry(node: Node) -> tuple[int, int]:
    """Returns the compute slices and memory in GB of one of the node's GPUs. The memory is 0 if unknown."""
    product = _get_product(node)
    if memory := _MEMORY_IN_NAME.search(product):
        return MIG_SLICES, int(memory[1])
    return next((sizes for model, sizes in _MIG_MODELS.items() if model in product), (MIG_SLICES, 0))


def _get_product(node: Node) -> str:
    return (node.labels.get(f"{NVIDIA_GPU}.product") or node.labels.get(f"{_GKE_LABEL_PREFIX}accelerator", "")).lower()


def _get_replica_count(node: Node, resource: str) -> int:
    replicas = _parse_integer_label(node, f"{_get_label_prefix(resource)}.replicas")
    return replicas or _parse_integer_label(node, f"{_GKE_LABEL_PREFIX}max-shared-clients-per-gpu") or 1


def _get_label_prefix(resource: str) -> str:
    return resource.removesuffix(".shared")


def _parse_integer_label(node: Node, label: str) -> int:
    value = node.labels.get(label, "")
    return int(value) if value.isdecimal() and len(value) < 7 else 0


def _round_gpus(gpus: float) -> float:
    """Removes floating-point error, so that seven sevenths are exactly 1."""
    return round(gpus, 6)
