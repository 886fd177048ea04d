"""Determines which of a node's physical GPUs are not allocatable, and why."""

import re
from enum import StrEnum
from typing import NamedTuple

import msgspec

from gpustall.analysis.device_inventory import DeviceInventory
from gpustall.analysis.gpus import (
    NVIDIA_GPU,
    count_node_gpus,
    find_labelled_resource,
    get_gpu_resource_name,
    is_gpu_device,
    list_gpu_resources,
)
from gpustall.analysis.instance_types import GPU_INSTANCE_TYPE, INSTANCE_TYPE_LABEL, count_instance_gpus
from gpustall.analysis.node_health import (
    REBOOT_TAINT,
    is_gpu_related,
    is_quarantined,
    is_rebooting,
    is_removal_taint,
    list_health_conditions,
    list_health_taints,
)
from gpustall.domain.nodes import CORDON_TAINT, Node
from gpustall.domain.resources import is_gpu
from gpustall.domain.store import Store

# How long a node that has just joined may take to install its driver and register its GPUs.
NEW_NODE_SECONDS = 1200.0
UPGRADE_STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
MIG_STATE_LABEL = "nvidia.com/mig.config.state"
DEPLOY_PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"

_ACCELERATOR_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
)
_CLOUD_GPU_COUNT_LABELS = ("karpenter.k8s.aws/instance-gpu-count", "eks.amazonaws.com/instance-gpu-count")
_NOT_READY_TAINTS = frozenset({"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"})
_NOT_UPGRADING = ("", "upgrade-done", "upgrade-required", "upgrade-failed")


class OutageReason(StrEnum):
    """The values are the capacity collector's causes."""

    UNALLOCATABLE = "gpus_unallocatable"
    NOT_ADVERTISED = "gpus_not_advertised"
    MISSING = "gpus_missing"
    NOT_READY = "node_not_ready"
    CORDONED = "node_cordoned"
    UNHEALTHY = "node_unhealthy"
    UPGRADE = "driver_upgrade_stuck"
    MIG_CHANGE = "mig_change_stuck"


class Outage(NamedTuple):
    """A node's GPUs that are out of service. A node has at most one outage, for the root reason."""

    node: Node
    reason: OutageReason
    # Physical GPUs: out of service, and installed. Both are 0 if the node's GPU count is unknown.
    gpus: float
    installed_gpus: float
    # None unless the Node object records it.
    start_time: float | None = None
    # It should end by itself: the node is joining or being removed, its driver or MIG layout is being changed, or
    # `is_restarting` is True.
    is_transient: bool = False
    # Its GPUs are published in ResourceSlices, so it is not expected to advertise any.
    uses_dra: bool = False
    # It has daemon pods, none of which reports an error, and it or one of them has just started.
    is_restarting: bool = False
    # Its DRA devices, if it uses DRA and they are known.
    devices: DeviceInventory | None = None

    @property
    def is_maintenance(self) -> bool:
        return self.is_transient and not self.is_restarting

    @property
    def offers_no_devices(self) -> bool:
        """Whether the node's only fault is that its device plugin or DRA driver offers no GPU at all."""
        if self.devices and self.devices.published:
            return False
        is_plugin_fault = self.reason in (OutageReason.UNALLOCATABLE, OutageReason.NOT_ADVERTISED)
        return is_plugin_fault and self.gpus >= self.installed_gpus


def has_mig_error(node: Node) -> bool:
    """Returns whether the MIG manager has failed, or the MIG layout does not fit the `single` strategy."""
    product = node.labels.get(f"{NVIDIA_GPU}.product", "")
    return node.labels.get(MIG_STATE_LABEL) == "failed" or product.endswith("-MIG-INVALID")


def list_mig_paused_labels(node: Node) -> list[str]:
    """Returns the labels by which the MIG manager keeps the GPU Operator's pods off `node` during a change."""
    return sorted(label for label, value in node.labels.items() if value == "paused-for-mig-change")


def has_registered_gpus(node: Node) -> bool:
    """Returns whether a device plugin has ever run on `node`. Its resource stays listed at 0 after it stops."""
    return any(map(is_gpu_device, node.capacity))


def has_gpus(node: Node) -> bool:
    labels = node.labels
    if labels.get(f"{NVIDIA_GPU}.present") == "false":
        return count_node_gpus(node).capacity > 0
    return bool(
        list_gpu_resources(node)
        or labels.get(f"{NVIDIA_GPU}.present") == "true"
        or find_labelled_resource(node)
        or any(label in labels for label in _ACCELERATOR_LABELS)
        or any(labels.get(label, "0") != "0" for label in _CLOUD_GPU_COUNT_LABELS)
        or GPU_INSTANCE_TYPE.match(labels.get(INSTANCE_TYPE_LABEL, ""))
    )


def diagnose_outage(
    node: Node, now: float, *, expected_gpus: float = 0, uses_dra: bool = False, devices: DeviceInventory | None = None
) -> Outage | None:
    """Returns the outage of `node`, or None.

    `expected_gpus` is how many GPUs the node had previously, identical nodes have, or DRA publishes. `devices` is
    set only with `uses_dra`.
    """
    if not expected_gpus and not has_gpus(node):
        return None
    installed_gpus = _count_installed_gpus(node, expected_gpus)
    tainted_at, upgrade = dict(node.tainted_at), node.labels.get(UPGRADE_STATE_LABEL, "")
    cordoned_at = node.cordoned_at
    deficit = find_device_deficit(node, installed_gpus, devices) if uses_dra else find_gpu_deficit(node, expected_gpus)

    def build_full_outage(reason: OutageReason, start_time: float | None, *, is_transient: bool = False) -> Outage:
        return Outage(node, reason, installed_gpus, installed_gpus, start_time, is_transient, uses_dra, devices=devices)

    if node.deleted is not None or any(is_removal_taint(taint.key) for taint in node.taints):
        return build_full_outage(OutageReason.CORDONED, node.deleted or cordoned_at, is_transient=True)
    if is_rebooting(node):
        return build_full_outage(OutageReason.CORDONED, tainted_at.get(REBOOT_TAINT), is_transient=True)
    if node.is_cordoned or deficit or not node.ready:
        if upgrade == "upgrade-failed":
            return build_full_outage(OutageReason.UPGRADE, cordoned_at)
        if upgrade not in _NOT_UPGRADING or node.labels.get(DEPLOY_PLUGIN_LABEL, "").endswith("for-driver-upgrade"):
            return build_full_outage(OutageReason.UPGRADE, cordoned_at, is_transient=True)
    is_new = is_joining(node, now) and not (devices and devices.published)
    is_mig_changing = node.labels.get(MIG_STATE_LABEL) in ("pending", "rebooting")
    is_transitioning = is_new or is_mig_changing
    if not node.ready and not node.is_cordoned:
        return build_full_outage(OutageReason.NOT_READY, node.ready_changed_at, is_transient=is_transitioning)
    conditions, taints = list_health_conditions(node), list_health_taints(node)
    if conditions or taints or is_quarantined(node):
        timestamps = [*(condition.since for condition in conditions), *(tainted_at.get(taint.key) for taint in taints)]
        return build_full_outage(
            OutageReason.UNHEALTHY, min(filter(None, timestamps), default=cordoned_at), is_transient=is_transitioning
        )
    # Maintenance begins with a cordon, so what follows one is taken to be planned.
    if node.is_cordoned:
        return build_full_outage(OutageReason.CORDONED, cordoned_at, is_transient=is_transitioning)
    if deficit and deficit.offers_no_devices and not is_new and list_mig_paused_labels(node):
        # The MIG manager restores the labels just before it writes its final state.
        return deficit._replace(reason=OutageReason.MIG_CHANGE, is_transient=is_mig_changing)
    return deficit._replace(is_transient=is_transitioning) if deficit else None


def find_gpu_deficit(node: Node, expected_gpus: float = 0) -> Outage | None:
    """Returns the outage for GPUs that the device plugin does not advertise as allocatable, ignoring other faults."""
    gpus, installed_gpus = count_node_gpus(node), _count_installed_gpus(node, expected_gpus)
    if not gpus.capacity:
        return (
            Outage(node, OutageReason.NOT_ADVERTISED, installed_gpus, installed_gpus)
            if _expects_device_plugin(node)
            else None
        )
    if gpus.allocatable >= installed_gpus:
        return None
    reason = OutageReason.MISSING if gpus.capacity < installed_gpus else OutageReason.UNALLOCATABLE
    return Outage(node, reason, round(installed_gpus - gpus.allocatable, 6), installed_gpus)


def find_device_deficit(node: Node, installed_gpus: float, devices: DeviceInventory | None) -> Outage | None:
    """Like `find_gpu_deficit`, for the GPUs that a DRA driver does not publish or that are tainted."""
    if devices is None:
        return None
    missing_gpus = max(installed_gpus - devices.published, 0) if devices.is_exact else 0
    gpus, start_time = round(missing_gpus + devices.published - devices.usable, 6), None
    if not devices.published:
        if not (devices.is_exact and _expects_gpu_software(node)):
            return None
        reason = OutageReason.NOT_ADVERTISED
    elif missing_gpus:
        reason = OutageReason.MISSING
    elif gpus:
        reason = OutageReason.UNALLOCATABLE
        start_time = min(filter(None, (fault.start_time for fault in devices.faults)), default=None)
    else:
        return None
    return Outage(node, reason, gpus, installed_gpus, start_time, uses_dra=True, devices=devices)


def find_underlying_deficit(outage: Outage, installed_gpus: float = 0) -> Outage | None:
    """Returns the deficit that the node of `outage` would still have without its other faults and its cordon."""
    if outage.uses_dra:
        return find_device_deficit(outage.node, outage.installed_gpus, outage.devices)
    return find_gpu_deficit(outage.node, installed_gpus)


def list_suspected_nodes(nodes: Store[Node] | None, period: float, now: float) -> list[Node]:
    """Returns the nodes that often recover by themselves, so that work that waits only for them is not yet stuck.

    They are joining the cluster, or have been NotReady or had a fault other than a GPU's for less than `period`.
    """
    suspected_nodes = []
    for node in nodes.grouped(may_recover).get(True, {}).values() if nodes else ():
        faults = list_health_conditions(node)
        start_time = min(fault.since or 0 for fault in faults) if node.ready else node.ready_changed_at or 0
        if now - start_time < period or (not node.ready and has_gpus(node) and is_joining(node, now)):
            suspected_nodes.append(node)
    return suspected_nodes


def may_recover(node: Node) -> bool | None:
    if node.is_cordoned or node.deleted is not None:
        return None
    if not node.ready:
        return True
    conditions = list_health_conditions(node)
    return True if conditions and not is_gpu_related(conditions, list_health_taints(node)) else None


def get_max_unavailable_gpus(node: Node, installed_gpus: float, allocated_gpus: float, outage: Outage | None) -> float:
    """Returns an upper bound on the node's unavailable GPUs.

    Pods keep their GPUs on a cordoned or tainted node, but not on one that is down, nor GPUs that have failed.
    """
    if not node.ready:
        return installed_gpus
    deficit = find_underlying_deficit(outage, installed_gpus) if outage else None
    failed = deficit.gpus if deficit and deficit.reason is not OutageReason.NOT_ADVERTISED else 0
    return max(installed_gpus - allocated_gpus, failed, 0)


def build_repaired_node(outage: Outage) -> Node:
    """Returns the node as it would be without `outage`. If its GPU count is unknown, it gets one GPU."""
    node, allocatable = outage.node, dict(outage.node.allocatable)
    resources, reported_gpus = list_gpu_resources(node), count_node_gpus(node).installed
    for resource in () if outage.uses_dra else resources:
        devices = (
            resource.expected * outage.installed_gpus / reported_gpus
            if reported_gpus
            else outage.installed_gpus / resource.gpus_per_device
        )
        allocatable[resource.name] = max(round(devices), 1) * 1000
    if not resources and not outage.uses_dra:
        allocatable[get_gpu_resource_name(node)] = max(round(outage.installed_gpus), 1) * 1000
    removed_taint_keys = {
        CORDON_TAINT,
        REBOOT_TAINT,
        *_NOT_READY_TAINTS,
        *(taint.key for taint in list_health_taints(node)),
    }
    taints = tuple(taint for taint in node.taints if taint.key not in removed_taint_keys)
    return msgspec.structs.replace(node, is_cordoned=False, ready=True, taints=taints, allocatable=allocatable)


def _count_installed_gpus(node: Node, expected_gpus: float) -> float:
    cloud_counts = (
        int(count) for label in _CLOUD_GPU_COUNT_LABELS if re.fullmatch(r"\d{1,2}", count := node.labels.get(label, ""))
    )
    known_gpus = max(count_node_gpus(node).installed, expected_gpus) or max(cloud_counts, default=0)
    return known_gpus or count_instance_gpus(node.labels.get(INSTANCE_TYPE_LABEL, ""))


def _expects_device_plugin(node: Node) -> bool:
    deploy_state = node.labels.get(DEPLOY_PLUGIN_LABEL, "true")
    return (deploy_state == "true" or "paused" in deploy_state) and _expects_gpu_software(node)


def _expects_gpu_software(node: Node) -> bool:
    labels = node.labels
    return not (
        labels.get("nvidia.com/gpu.deploy.operands") == "false"
        or labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")
        # Passthrough, vGPU and GPU-memory plugins offer the GPUs under names of their own.
        or any(
            amount and (name.startswith("nvidia.com/") or is_gpu(name)) and not is_gpu_device(name)
            for name, amount in node.capacity.items()
        )
    )


def is_joining(node: Node, now: float) -> bool:
    """Returns whether `node` is new and no device plugin has run on it yet."""
    is_young = node.created is not None and now - node.created < NEW_NODE_SECONDS
    return is_young and not has_registered_gpus(node)
