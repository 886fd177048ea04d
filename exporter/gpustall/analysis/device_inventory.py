"""Determines how many GPUs each node publishes through DRA, and which of them are tainted."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.scheduling.taints import is_fault_taint
from gpustall.core.cache import Cache
from gpustall.domain.device_taints import DEVICE_TAINT_RULES, DeviceTaintRule, get_rule_pool, list_matching_rules
from gpustall.domain.dra import RESOURCE_CLAIMS, ResourceClaim, list_current_slices
from gpustall.domain.dra_gpus import count_published_gpus
from gpustall.domain.nodes import Taint
from gpustall.domain.objects import intern_value
from gpustall.domain.resource_slices import RESOURCE_SLICES, Device, ResourceSlice, get_gpu_slice_node
from gpustall.domain.snapshot import Snapshot

_RESERVATION_KEY = re.compile(r"dedicated|reserved|reservation|tenant|team")


class DeviceFault(NamedTuple):
    device: str
    taint: Taint
    # The DeviceTaintRule that applies the taint. Empty if the driver has published it.
    rule: str
    start_time: float | None


class DeviceInventory(NamedTuple):
    """One node's DRA devices. The counts are physical GPUs."""

    published: float = 0
    usable: float = 0
    # The devices that have no fault.
    usable_names: frozenset[str] = frozenset()
    faults: tuple[DeviceFault, ...] = ()
    # False if `published` is only a lower bound, so that it shows no missing GPU.
    is_exact: bool = True


NO_DEVICES = DeviceInventory()


def _list_tolerated_keys(claim: ResourceClaim) -> list[str]:
    return [toleration.key for request in claim.requests if request.count for toleration in request.tolerations]


class DeviceInventories:
    """The inventories by node name. They keep their last values while ResourceSlices cannot be read."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.by_node: Mapping[str, DeviceInventory] = {}
        # Whether a node that is not in `by_node` is known to publish nothing.
        self.is_complete = False
        self._inputs: object = None
        self._cache: Cache[str, DeviceInventory] = Cache(snapshot.clock)

    def refresh(self) -> None:
        # Expired objects are used too: otherwise an outage of the source would end the findings.
        slices, rules = (self._snapshot.get_store(kind) for kind in (RESOURCE_SLICES, DEVICE_TAINT_RULES))
        is_up = all(source.up for source in slices.sources.values())
        self.is_complete = self._snapshot.objects(RESOURCE_SLICES) is not None and slices.is_complete and is_up
        rules_by_pool = rules.grouped(get_rule_pool)
        reserved_keys = self._list_reserved_keys([rule for group in rules_by_pool.values() for rule in group.values()])
        if (inputs := (slices.revision, rules.revision, reserved_keys)) == self._inputs:
            return
        self._inputs, by_node = inputs, {}
        for name, group in slices.grouped(get_gpu_slice_node).items():
            pools = sorted({"", *(resource_slice.pool for resource_slice in group.values())}) if rules_by_pool else ()
            node_rules = [
                rule
                for pool in pools
                for rule in rules_by_pool.get(pool, {}).values()
                if rule.taint and rule.taint.key not in reserved_keys
            ]
            arguments = list(group.values()), node_rules, slices.is_complete
            by_node[name] = self._cache.get(name, arguments, functools.partial(_build_inventory, *arguments))
        self._cache.end_round()
        self.by_node = by_node

    def _list_reserved_keys(self, rules: Collection[DeviceTaintRule]) -> set[str]:
        """Returns the keys of the taints of `rules` that reserve devices for certain claims, and report no fault."""
        tolerated = self._snapshot.get_store(RESOURCE_CLAIMS).get_multi_index(_list_tolerated_keys) if rules else {}
        taints = (rule.taint for rule in rules if rule.taint and not is_fault_taint(rule.taint))
        return {taint.key for taint in taints if taint.key in tolerated or _RESERVATION_KEY.search(taint.key)}


def _build_inventory(
    slices: Sequence[ResourceSlice], rules: Sequence[DeviceTaintRule], is_complete: bool
) -> DeviceInventory:
    devices: list[Device] = []
    faults: list[DeviceFault] = []
    for item in list_current_slices(slices):
        for device in item.devices:
            devices.append(device)
            faults += [DeviceFault(device.name, taint, "", item.tainted_at) for taint in device.taints]
            faults += [
                DeviceFault(device.name, rule.taint, rule.name, rule.tainted_at)
                for rule in list_matching_rules(rules, item, device)
                if rule.taint
            ]
    tainted_names = {fault.device for fault in faults}
    published = count_published_gpus(devices)
    # A GPU that is bound for passthrough is no longer published whole, and a partition may not name its GPU.
    is_exact = is_complete and all(device.type != "vfio" and (device.parent or device.gpus >= 1) for device in devices)
    return DeviceInventory(
        published=published,
        usable=_count_usable_gpus(devices, tainted_names) if faults else published,
        usable_names=intern_value(frozenset(device.name for device in devices) - tainted_names),
        faults=tuple(faults),
        is_exact=is_exact,
    )


def _count_usable_gpus(devices: Sequence[Device], tainted_names: Collection[str]) -> float:
    """Returns the GPUs that the untainted `devices` offer. A GPU with a tainted partition offers only its others."""
    affected = {device.parent for device in devices if device.parent and device.name in tainted_names}
    untainted = [device for device in devices if device.name not in tainted_names]
    remainders = (min(sum(device.gpus for device in untainted if device.parent == parent), 1) for parent in affected)
    return round(
        count_published_gpus(device for device in untainted if device.parent not in affected) + sum(remainders), 6
    )
