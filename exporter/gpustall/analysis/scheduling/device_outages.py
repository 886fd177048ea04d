"""Checks whether a DRA request would fit on devices that are tainted, or that a node no longer publishes."""

from gpustall.analysis.scheduling.bit_sliced_index import merge_masks
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.device_supply import DeviceQuery, DeviceSupply
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.out_of_service import (
    adjust_for_suspected_nodes,
    describe_outage,
    list_outage_references,
)
from gpustall.analysis.scheduling.placement import Placement
from gpustall.analysis.scheduling.taints import format_taint
from gpustall.core.text import format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.resource_slices import is_gpu_driver


def diagnose_unusable_devices(
    need_text: str, count: int, query: DeviceQuery, supply: DeviceSupply, table: NodeTable, placement: Placement
) -> SchedulingDiagnosis | None:
    """Returns a diagnosis if no matching node has `count` usable devices, and one would have them once repaired."""
    if supply.usable.select_at_least(count, placement.matching):
        return None
    tainted = supply.published.select_at_least(count, placement.matching)
    nodes = tainted | placement.matching & _select_with_unpublished_devices(count, query, supply, table)
    if not nodes:
        return None
    broken = nodes & table.with_outage
    names = table.list_first_names(broken or nodes, 3)
    taints = format_list(dict.fromkeys(format_taint(t) for name in names for t in supply.taints.get(name, ())), 3)
    if not broken:
        explanation = f"{need_text}, and its claim does not tolerate the device taint {taints}"
        return SchedulingDiagnosis(cause=WaitCause.DRA, outlook=Outlook.STUCK, explanation=explanation)
    states = ", ".join(describe_outage(table.outages[name]) for name in names)
    diagnosis = SchedulingDiagnosis(
        cause=WaitCause.DRA,
        # The devices of a node that is joining or restarting should appear by themselves.
        outlook=Outlook.STUCK if broken & table.with_persistent_outage else Outlook.UNKNOWN,
        explanation=f"{need_text}, and would fit on GPUs that are out of service: {states}",
        evidence=(f"The devices have the taint {taints}.",) if taints else (),
        shortage=Shortage.UNAVAILABLE,
        nodes=table.list_names_if_few(broken),
        depends_on=list_outage_references(table, broken),
        fix=Fix(node=names[0]),
    )
    return adjust_for_suspected_nodes(diagnosis, table, broken)


def _select_with_unpublished_devices(count: int, query: DeviceQuery, supply: DeviceSupply, table: NodeTable) -> int:
    """Returns the nodes that publish fewer GPUs than they have, and may have `count` devices that match `query`."""
    if not is_gpu_driver(query.driver):
        return 0
    with_matches = supply.published.select_at_least(1, table.all_nodes)
    # A selector that excludes every published device is the more likely cause.
    may_match_elsewhere = bool(with_matches) or supply.excluded_values is None
    return merge_masks(
        table.select_by_name(name) & (with_matches if outage.devices.published else table.all_nodes)
        for name, outage in table.outages.items()
        if may_match_elsewhere and outage.devices and outage.devices.is_exact
        if outage.installed_gpus > outage.devices.published or not outage.installed_gpus
        if count <= (outage.installed_gpus or count)
    )
