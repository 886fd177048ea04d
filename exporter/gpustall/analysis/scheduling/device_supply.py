"""Counts the DRA devices that match a request, and those of them that can be allocated now."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gpustall.analysis.scheduling.bit_sliced_index import BitSlicedIndex, NodeMask, merge_masks
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.taints import is_tolerated
from gpustall.domain.constraints import Toleration
from gpustall.domain.device_selectors import evaluate_selectors, list_selected_values
from gpustall.domain.device_taints import DeviceTaintRule, list_matching_rules
from gpustall.domain.dra import DeviceId, ResourceClaim, list_current_slices
from gpustall.domain.nodes import Taint
from gpustall.domain.objects import ObjectKey
from gpustall.domain.resource_slices import CounterKey, Device, DeviceProperties, ResourceSlice


class DeviceQuery(NamedTuple):
    driver: str
    # Empty for any type.
    type: str
    selectors: tuple[str, ...]
    tolerations: tuple[Toleration, ...] = ()


class DeviceSupply(NamedTuple):
    """The devices that may match a query, by node. A selector that cannot be evaluated excludes none."""

    # With and without the devices that have an untolerated taint.
    published: BitSlicedIndex
    usable: BitSlicedIndex
    free: BitSlicedIndex
    # The usable and free devices that are not tied to one node.
    unattached_count: int
    free_unattached_count: int
    # By node, the claims that hold a device or one of its counters.
    holders: Mapping[str, Collection[ResourceClaim]]
    held_nodes: NodeMask
    # Whether every selector was evaluated for every device.
    is_exact: bool
    has_shareable: bool
    # For the devices that the selectors exclude, the values that the selectors read.
    excluded_values: tuple[str, ...] | None
    # The untolerated taints, by node.
    taints: Mapping[str, Collection[Taint]]


class _Pool:
    """The devices of one pool, and the counters that the allocated ones leave."""

    def __init__(self, slices: list[ResourceSlice], claims_by_device: Mapping[DeviceId, list[ResourceClaim]]) -> None:
        self.devices = [(device.node or item.node, device) for item in slices for device in item.devices]
        self._claims: dict[str, list[ResourceClaim]] = {}
        self._claims_by_counter_set: dict[str, list[ResourceClaim]] = {}
        # Where the totals were not published or saved, the largest partition is the whole device.
        totals: dict[CounterKey, int] = {}
        for key, amount in (counter for _, device in self.devices for counter in device.counters):
            totals[key] = max(totals.get(key, 0), amount)
        self._remaining = totals | dict(counter for item in slices for counter in item.counters)
        for _, device in self.devices:
            if claims := claims_by_device.get(DeviceId(slices[0].driver, slices[0].pool, device.name)):
                self._claims[device.name] = claims
                self._consume_counters(device)
                for counter_set in {key[0] for key, _ in device.counters}:
                    self._claims_by_counter_set.setdefault(counter_set, []).extend(claims)

    def reserve_device(self, device: Device) -> bool:
        """Consumes the counters of `device` and returns True, or returns False if it cannot be allocated."""
        if device.name in self._claims or any(self._remaining[key] < amount for key, amount in device.counters):
            return False
        self._consume_counters(device)
        return True

    def list_holders(self, device: Device) -> list[ResourceClaim]:
        counter_sets = {key[0] for key, _ in device.counters}
        overlapping = [claim for name in counter_sets for claim in self._claims_by_counter_set.get(name, ())]
        return self._claims.get(device.name) or overlapping

    def _consume_counters(self, device: Device) -> None:
        for key, amount in device.counters:
            self._remaining[key] -= amount


def count_supply(
    query: DeviceQuery,
    slices: Iterable[ResourceSlice],
    claims: Iterable[ResourceClaim],
    rules: Mapping[str, Mapping[ObjectKey, DeviceTaintRule]],
    table: NodeTable,
) -> DeviceSupply:
    """Returns the supply for `query`. `rules` is keyed by pool.

    A shareable device counts as free only while no claim holds it.
    """
    claims_by_device: dict[DeviceId, list[ResourceClaim]] = {}
    for claim in claims:
        for device_id in claim.allocated or ():
            claims_by_device.setdefault(device_id, []).append(claim)
    slices_by_pool: dict[str, list[ResourceSlice]] = {}
    for resource_slice in list_current_slices(item for item in slices if item.driver == query.driver):
        slices_by_pool.setdefault(resource_slice.pool, []).append(resource_slice)

    excluded_values: set[str] = set()
    results: set[bool | None] = set()

    @functools.cache
    def may_match(properties: DeviceProperties) -> bool:
        results.add(result := evaluate_selectors(query.selectors, properties))
        if result is False:
            excluded_values.update(list_selected_values(query.selectors, properties))
        return result is not False

    published: Counter[str] = Counter()
    usable: Counter[str] = Counter()
    free: Counter[str] = Counter()
    taints: dict[str, dict[Taint, None]] = {}
    holders: dict[str, dict[ObjectKey, ResourceClaim]] = {}
    has_shareable = False
    for name, pool_slices in slices_by_pool.items():
        pool_rules = [rule for key in {name, ""} for rule in rules.get(key, {}).values()]
        pool = _Pool(pool_slices, claims_by_device)
        # Partitions overlap, so each free one is reserved in turn, the smallest first.
        for node, device in sorted(pool.devices, key=lambda pair: pair[1].gpus):
            if query.type not in ("", device.type) or not may_match(device.properties):
                continue
            published[node] += 1
            rule_taints = (rule.taint for rule in list_matching_rules(pool_rules, pool_slices[0], device) if rule.taint)
            if untolerated := [t for t in (*device.taints, *rule_taints) if not is_tolerated(t, query.tolerations)]:
                taints.setdefault(node, {}).update(dict.fromkeys(untolerated))
                continue
            usable[node] += 1
            has_shareable |= device.is_shareable
            if pool.reserve_device(device):
                free[node] += 1
            for claim in pool.list_holders(device):
                holders.setdefault(node, {})[claim.key] = claim
    return DeviceSupply(
        published=table.build_column(published),
        usable=table.build_column(usable),
        taints=taints,
        free=table.build_column(free),
        unattached_count=usable[""],
        free_unattached_count=free[""],
        holders={node: by_key.values() for node, by_key in holders.items()},
        held_nodes=merge_masks(map(table.select_by_name, holders)),
        is_exact=None not in results,
        has_shareable=has_shareable,
        excluded_values=tuple(sorted(excluded_values)) if False in results else None,
    )
