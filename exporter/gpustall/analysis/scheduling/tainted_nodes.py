"""Diagnoses a pod whose nodes are tainted, cordoned or not ready."""

import copy
from typing import NamedTuple

from gpustall.analysis.capacity import OutageReason
from gpustall.analysis.node_health import REBOOT_TAINT, list_health_conditions
from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.node_table import MAX_SPARSE_NODES, CapacityKind, NodeTable
from gpustall.analysis.scheduling.out_of_service import adjust_for_suspected_nodes, list_outage_references
from gpustall.analysis.scheduling.placement import Placement
from gpustall.analysis.scheduling.taint_index import CONTROL_PLANE, RESERVED, LayeredMasks, get_key_group
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.nodes import Node, Taint
from gpustall.domain.objects import Condition, find_condition
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import is_gpu

_GROUPS = (WaitCause.NODE_NOT_READY, WaitCause.CORDONED, RESERVED)
_CONDITION_TYPE_BY_TAINT = {
    "node.kubernetes.io/memory-pressure": "MemoryPressure",
    "node.kubernetes.io/disk-pressure": "DiskPressure",
    "node.kubernetes.io/pid-pressure": "PIDPressure",
    "node.kubernetes.io/network-unavailable": "NetworkUnavailable",
}


class TaintBlocker(NamedTuple):
    """The category of taint that keeps a pod off the nodes that it most likely targets."""

    cause: WaitCause
    nodes: NodeMask
    # Whether the nodes look meant for the pod, as opposed to set aside for other work.
    is_intended_for_pod: bool


def select_taint_blocker(table: NodeTable, spec: PodSpec, placement: Placement, nodes: NodeMask) -> TaintBlocker:
    """Narrows `nodes`, which all have an untolerated taint, to the pod's likely targets by successive preferences."""
    select_by_group, untolerated = table.taints.select_by_group, placement.untolerated
    down, cordoned, tainted = (select_by_group(group, untolerated) for group in _GROUPS)

    for_others = select_by_group(CONTROL_PLANE, untolerated)
    if not any(map(is_gpu, spec.requests)) and not spec.constraints.resource_claims:
        for_others |= table.with_gpus
    keys = {toleration.key for toleration in spec.constraints.tolerations if toleration.key}
    with_tolerated_key = merge_masks(
        select_by_group(get_key_group(key))
        for key in keys
        if taints.classify_taint(Taint(key, "", "")) == WaitCause.TAINT
    )
    with_resource_taint = merge_masks(
        select_by_group(get_key_group(resource), untolerated) for resource in spec.requests
    )
    in_service = ~(down | cordoned)

    for preferred in (
        ~for_others,
        with_tolerated_key & ~tainted,
        with_resource_taint & in_service,
        ~tainted,
        with_tolerated_key,
        in_service,
    ):
        nodes = nodes & preferred or nodes
    # A cordon on a node that is down is not what keeps the pod off it.
    nodes_by_cause = {
        WaitCause.NODE_NOT_READY: nodes & down,
        WaitCause.CORDONED: nodes & cordoned & ~down,
        WaitCause.TAINT: nodes & in_service,
    }
    cause = max(nodes_by_cause, key=lambda name: nodes_by_cause[name].bit_count())
    nodes = nodes_by_cause[cause]
    return TaintBlocker(cause, nodes, bool(nodes & ~for_others & (~tainted | with_resource_taint)))


def _get_most_common_taint(table: NodeTable, spec: PodSpec, blocker: TaintBlocker) -> Taint:
    """Returns the taint with the cause of `blocker` that keeps the pod off the most of its nodes."""
    by_taint, candidates = table.taints.by_taint, table.taints.get_most_common()
    if blocker.nodes.bit_count() <= MAX_SPARSE_NODES:
        present = {taint for node in table.iter_nodes(blocker.nodes) for taint in taints.list_blocking_taints(node)}
        candidates = [(MAX_SPARSE_NODES, taint) for taint in sorted(present, key=taints.format_taint)]
    max_count, most_common = 0, taints.CORDON
    for upper_bound, taint in candidates:
        if upper_bound <= max_count:
            break
        count = (by_taint[taint] & blocker.nodes).bit_count()
        is_candidate = count > max_count and taints.classify_taint(taint) == blocker.cause
        if is_candidate and not taints.is_tolerated(taint, spec.constraints.tolerations):
            max_count, most_common = count, taint
    return most_common


def _select_least_tainted(untolerated: LayeredMasks, nodes: NodeMask) -> NodeMask:
    """Returns the `nodes` with the fewest untolerated taints, which need the fewest changes to accept the pod."""
    by_count = [nodes]
    for layer in untolerated:
        by_count = [same & ~layer | fewer & layer for same, fewer in zip([*by_count, 0], [0, *by_count], strict=True)]
    return next(filter(None, by_count))


def diagnose_taint_blocker(
    table: NodeTable, spec: PodSpec, placement: Placement, blocker: TaintBlocker
) -> SchedulingDiagnosis:
    cause, nodes = blocker.cause, blocker.nodes
    most_common = _get_most_common_taint(table, spec, blocker)
    least_tainted = _select_least_tainted(placement.untolerated, nodes & table.taints.by_taint[most_common])
    (nearest,) = table.list_first_nodes(least_tainted, 1)
    blocking_taints = tuple(
        t for t in taints.list_blocking_taints(nearest) if not taints.is_tolerated(t, spec.constraints.tolerations)
    )
    for taint in blocking_taints:
        least_tainted &= table.taints.by_taint[taint]

    nodes = least_tainted if cause is WaitCause.TAINT else nodes
    node_text, verb = _describe_nodes(table, nodes), "is" if nodes.bit_count() == 1 else "are"
    faults = [taint for taint in blocking_taints if taints.is_fault_taint(taint)]
    state_condition = _find_state_condition(nearest, most_common) if cause is WaitCause.NODE_NOT_READY else None
    if most_common.key == REBOOT_TAINT:
        state = f"being rebooted by Karpenter ({REBOOT_TAINT})"
    elif cause is WaitCause.CORDONED:
        state = "cordoned" if most_common == taints.CORDON else f"being removed ({most_common.key})"
    elif cause is WaitCause.NODE_NOT_READY:
        state = f"not ready ({most_common.key})"
        if state_condition and state_condition.reason:
            scope_text = "" if nodes.bit_count() == 1 else f" on {nearest.name}"
            state += f". The reason{scope_text} is {state_condition.reason}"
            state += f": {state_condition.message[:200].rstrip('. ')}" if state_condition.message else ""
    else:
        state = f"tainted as unhealthy ({format_list(map(taints.format_taint, faults))})" if faults else ""
    if state:
        explanation = f"the pod needs {node_text}, which {verb} {state}"
    else:
        explanation = (
            f"the pod does not tolerate the taint "
            f"{format_list(map(taints.format_taint, blocking_taints))} on {node_text}"
        )

    conditions, outage = list_health_conditions(nearest), table.outages.get(nearest.name)
    quoted_conditions = list(dict.fromkeys(filter(None, [state_condition, *conditions])))[:3]
    evidence = [
        f"{nearest.name} has the condition {c.type}={c.status}: {c.message or c.reason}" for c in quoted_conditions
    ]
    if others := [taints.format_taint(taint) for taint in blocking_taints if taints.classify_taint(taint) != cause]:
        evidence.append(f"The pod does not tolerate {format_list(others)} there either.")
    is_unavailable = cause is WaitCause.TAINT and faults and outage and any(map(is_gpu, spec.requests))
    is_faulty = bool(faults or conditions or (outage and outage.reason is OutageReason.UPGRADE))
    # A node that would refuse the pod even after its repair belongs to another pool, and is not the cause.
    awaited = nodes & table.with_outage & ~table.taints.select_by_group(RESERVED, placement.untolerated)
    awaited = table.select_fitting(CapacityKind.REPAIRED, placement.requests, awaited)
    diagnosis = SchedulingDiagnosis(
        cause=cause,
        outlook=Outlook.STUCK,
        explanation=explanation,
        shortage=Shortage.UNAVAILABLE if is_unavailable else Shortage.NONE,
        evidence=tuple(evidence),
        nodes=table.list_names_if_few(nodes),
        depends_on=list_outage_references(table, awaited) if state else (),
        subject=most_common.key if cause is WaitCause.TAINT else "",
        fix=Fix(node=nearest.name, is_node_faulty=is_faulty, taints=blocking_taints),
    )
    # A pod that also lacks a toleration is stuck whether or not the node recovers.
    may_recover = state and all(taints.classify_taint(taint) == cause for taint in blocking_taints)
    if all(taint.key == REBOOT_TAINT for taint in blocking_taints):
        # The drain before a reboot can have no time limit.
        return copy.replace(diagnosis, outlook=Outlook.UNKNOWN)
    return adjust_for_suspected_nodes(diagnosis, table, nodes) if may_recover else diagnosis


def _find_state_condition(node: Node, taint: Taint) -> Condition | None:
    """Returns the condition of `node` for which the node controller added `taint`, or None."""
    return find_condition(node.conditions, _CONDITION_TYPE_BY_TAINT.get(taint.key, "Ready"))


def _describe_nodes(table: NodeTable, nodes: NodeMask) -> str:
    return format_list(names) if (names := table.list_names_if_few(nodes)) else format_count(nodes.bit_count(), "node")
