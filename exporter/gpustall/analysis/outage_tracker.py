"""Tracks the outages of a cluster's nodes, with what their peers, their history and their DRA devices show."""

import functools
import math
import re
from typing import NamedTuple

import msgspec

from gpustall.analysis.capacity import (
    NEW_NODE_SECONDS,
    Outage,
    diagnose_outage,
    has_gpus,
    has_mig_error,
    is_joining,
    may_recover,
)
from gpustall.analysis.device_inventory import NO_DEVICES, DeviceInventories, DeviceInventory
from gpustall.analysis.gpus import (
    count_node_gpus,
)
from gpustall.analysis.instance_types import GPU_INSTANCE_TYPE, INSTANCE_TYPE_LABEL
from gpustall.analysis.node_repair import (
    DaemonRole,
    find_daemon_change_time,
    has_daemon_error,
    list_daemon_pods,
    list_gpu_daemons,
)
from gpustall.core.cache import Cache
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.snapshot import Snapshot

# How long a node may take to offer its GPUs again after its daemon pods have become ready.
_REGISTRATION_SECONDS = 120.0
_DRA_LABEL = re.compile(r"(?:nvidia|gpu).*[/.-]dra(?:-|\Z)")


class _DraNode(NamedTuple):
    """A node that offers its GPUs through DRA."""

    uid: str
    # The most GPUs that it has published.
    gpus: float
    # None if ResourceSlices have never been read.
    devices: DeviceInventory | None


def _has_dra_label(node: Node) -> bool | None:
    return any(value == "true" and _DRA_LABEL.search(label) for label, value in node.labels.items()) or None


def _has_outage(node: Node) -> bool | None:
    return True if diagnose_outage(node, 0) else None


def _get_instance_type_and_gpus(node: Node) -> tuple[str, float] | None:
    """Returns the instance type and GPU count of a cloud GPU node, whose type determines that count.

    Returns None for other nodes: distributions such as k3s put their own name in the label.
    """
    instance_type = node.labels.get(INSTANCE_TYPE_LABEL, "")
    return (instance_type, count_node_gpus(node).installed) if GPU_INSTANCE_TYPE.match(instance_type) else None


def _count_labelled_gpus(node: Node) -> float:
    """Returns the GPU count from the labels if there are any. Capacity briefly differs while sharing is changed."""
    return (
        count_node_gpus(msgspec.structs.replace(node, capacity={}, allocatable={})).installed
        or count_node_gpus(node).installed
    )


def _is_gpu_loss(current_gpus: float, previous_gpus: float) -> bool:
    """Returns whether the count fell because GPUs were lost. Unlabelled sharing changes it too, but by a factor."""
    return not current_gpus or previous_gpus / 2 < current_gpus < previous_gpus


class OutageTracker:
    """Tracks a cluster's outages. Get it with `snapshot.get_derived(OutageTracker)` in a collector's constructor."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # The GPUs that each node had before their number fell. A lost GPU can lower the node's label too.
        self._previous_gpus: dict[str, float] = {}
        self._cache: Cache[str, tuple[Outage | None, float, _DraNode | None]] = Cache(snapshot.clock)
        self._inventories = DeviceInventories(snapshot)
        self._dra_nodes: dict[str, _DraNode] = {}
        snapshot.get_store(NODES).subscribe(self._on_node_change)
        # Requested here, the indexes are built during the first list, and not in one long step of the first diagnosis.
        for key_function in (_has_outage, _has_dra_label, may_recover, _get_instance_type_and_gpus):
            snapshot.get_store(NODES).grouped(key_function)

    @property
    def has_dra_nodes(self) -> bool:
        """Whether a node offers or should offer GPUs through DRA, as of the last `diagnose_nodes`."""
        return bool(self._inventories.by_node or self._dra_nodes)

    def diagnose_nodes(self, now: float) -> dict[str, Outage]:
        nodes = self._snapshot.objects(NODES)
        if nodes is None:
            return {}
        expected_gpus = self._infer_gpus_from_peers() | self._previous_gpus
        self._inventories.refresh()
        names = {*expected_gpus, *self._inventories.by_node, *self._dra_nodes}
        for key_function in (_has_outage, _has_dra_label):
            names.update(name for _, name in nodes.grouped(key_function).get(True, ()))
        outages, previous_dra_nodes, self._dra_nodes = {}, self._dra_nodes, {}
        for name in sorted(names):
            if node := nodes.get("", name):
                pods = list_daemon_pods(self._snapshot, name)
                devices = self._inventories.by_node.get(name)
                previous = previous_dra_nodes.get(name)
                arguments = node, expected_gpus.get(name, 0), devices, self._inventories.is_complete, previous
                outage, deadline, dra_node = self._cache.get(
                    name,
                    (arguments, is_joining(node, now), pods),
                    functools.partial(self._diagnose_node, *arguments, now),
                )
                if dra_node:
                    self._dra_nodes[name] = dra_node
                if outage:
                    outages[name] = outage._replace(is_transient=True, is_restarting=True) if now < deadline else outage
        self._cache.end_round()
        return outages

    def _diagnose_node(
        self,
        node: Node,
        expected_gpus: float,
        devices: DeviceInventory | None,
        are_slices_complete: bool,
        previous: _DraNode | None,
        now: float,
    ) -> tuple[Outage | None, float, _DraNode | None]:
        """Returns the outage of `node`, the time until which a restart explains it, and its DRA state."""
        dra_node = self._build_dra_node(node, devices, are_slices_complete, previous)
        if dra_node:
            expected_gpus = max(expected_gpus, dra_node.gpus)
        outage = diagnose_outage(
            node, now, expected_gpus=expected_gpus, uses_dra=bool(dra_node), devices=dra_node and dra_node.devices
        )
        return outage, self._find_restart_deadline(node, outage), dra_node

    def _build_dra_node(
        self, node: Node, devices: DeviceInventory | None, are_slices_complete: bool, previous: _DraNode | None
    ) -> _DraNode | None:
        """Returns the DRA state of `node`, or None if it offers its GPUs through a device plugin or has none."""
        if count_node_gpus(node).capacity:
            return None
        previous = previous if previous and previous.uid == node.uid else None
        if devices is None:
            # NVIDIA's DRA driver also runs beside the device plugin, to manage NVLink domains.
            roles = {role for role, _ in list_gpu_daemons(self._snapshot, node.name)}
            has_driver = has_gpus(node) and (DaemonRole.DRA_PLUGIN in roles or _has_dra_label(node))
            if DaemonRole.PLUGIN in roles or not (has_driver or previous):
                return None
            devices = NO_DEVICES if are_slices_complete else previous and previous.devices
        published = devices.published if devices else 0
        return _DraNode(node.uid, max(published, previous.gpus if previous else 0), devices)

    def _find_restart_deadline(self, node: Node, outage: Outage | None) -> float:
        if outage is None or outage.is_transient or not outage.offers_no_devices or has_mig_error(node):
            return -math.inf
        pods = [pod for _, pod in list_gpu_daemons(self._snapshot, node.name)]
        changed_at = find_daemon_change_time(node, pods)
        if not pods or changed_at is None or any(map(has_daemon_error, pods)):
            return -math.inf
        return changed_at + (_REGISTRATION_SECONDS if all(pod.ready for pod in pods) else NEW_NODE_SECONDS)

    def _infer_gpus_from_peers(self) -> dict[str, float]:
        """Returns the most common GPU count of the instance type, for each node that has fewer."""
        groups = self._snapshot.get_store(NODES).grouped(_get_instance_type_and_gpus)
        most_common: dict[str, tuple[int, float]] = {}
        for (instance_type, gpus), members in groups.items():
            if gpus:
                most_common[instance_type] = max(most_common.get(instance_type, (0, 0)), (len(members), gpus))
        return {
            name: most_common[instance_type][1]
            for (instance_type, gpus), members in groups.items()
            if instance_type in most_common and _is_gpu_loss(gpus, most_common[instance_type][1])
            for _, name in members
        }

    def _on_node_change(self, old: Node | None, new: Node | None, is_initial: bool) -> None:
        if old is None:
            return
        previous_gpus = self._previous_gpus.pop(old.name, 0) or _count_labelled_gpus(old)
        if (
            new
            and new.uid == old.uid
            and has_gpus(new)
            and previous_gpus
            and _is_gpu_loss(_count_labelled_gpus(new), previous_gpus)
        ):
            self._previous_gpus[new.name] = previous_gpus
