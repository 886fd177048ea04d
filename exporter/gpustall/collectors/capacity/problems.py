"""Builds the problem of one node."""

from collections.abc import Iterator
from typing import NamedTuple

from gpustall.analysis.capacity import (
    DEPLOY_PLUGIN_LABEL,
    MIG_STATE_LABEL,
    UPGRADE_STATE_LABEL,
    Outage,
    OutageReason,
    find_underlying_deficit,
    get_max_unavailable_gpus,
)
from gpustall.analysis.gpus import NVIDIA_GPU, count_node_gpus, list_gpu_resources
from gpustall.analysis.node_health import is_rebooting, list_health_conditions, list_health_taints
from gpustall.analysis.node_repair import NodeRepair
from gpustall.analysis.scheduling.taints import format_taint
from gpustall.analysis.termination_messages import describe_termination_error
from gpustall.collectors.capacity import metrics
from gpustall.collectors.capacity.causes import CAUSES
from gpustall.collectors.capacity.daemons import DaemonStatus
from gpustall.collectors.capacity.devices import DEFICIT_REASONS, describe_device_deficit, iter_device_evidence
from gpustall.collectors.capacity.links import list_missing_plugin_keys
from gpustall.collectors.capacity.remedies import build_outage_steps
from gpustall.collectors.capacity.timing import get_outlook
from gpustall.core.text import format_duration
from gpustall.domain.findings import Severity
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import Condition, find_condition
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState

# The suffixes of the labels in which node agents publish their state.
_STATE_LABELS = (UPGRADE_STATE_LABEL, MIG_STATE_LABEL, DEPLOY_PLUGIN_LABEL, "/cordon-by", "/nvsentinel-state")
_ROUTINE_STATES = ("true", "success", "upgrade-done")


class NodeDiagnosis(NamedTuple):
    """The inputs of one node's problem."""

    outage: Outage
    daemons: DaemonStatus
    # The number of the node's GPUs that its pods hold.
    allocated_gpus: float
    grace_state: GraceState
    # True for a cordon that has exceeded `--capacity.cordon-warn-after` and has idle GPUs.
    is_cordon_overdue: bool
    # The node's NodeClaim, if Karpenter still waits for it to initialise.
    pending_claim: str


def count_lost_gpus(outage: Outage, allocated_gpus: float) -> float:
    max_gpus = get_max_unavailable_gpus(outage.node, outage.installed_gpus, allocated_gpus, outage)
    return round(min(outage.gpus, max_gpus), 2)


def build_outage_problem(diagnosis: NodeDiagnosis, repair: NodeRepair, cordon_warn_after: float) -> Problem:
    outage, daemons, allocated_gpus, grace_state, is_cordon_overdue, pending_claim = diagnosis
    node, is_planned = outage.node, outage.reason is OutageReason.CORDONED
    # A failing pod does not explain a cordon, or a fault that an agent reports.
    failing = None if is_planned or outage.reason is OutageReason.UNHEALTHY else daemons.failing
    lost_gpus = count_lost_gpus(outage, allocated_gpus)
    summary = f"{_format_lost_gpus(outage)} out of service: {_describe_cause(outage, daemons, grace_state)}."
    if is_cordon_overdue:
        summary += f" That has lasted at least {format_duration(cordon_warn_after)}."
    if lost_gpus < round(outage.gpus, 2):
        count_clause = f"only {lost_gpus:g} count{'s' if lost_gpus == 1 else ''}" if lost_gpus else "none counts"
        summary += (
            f" Pods still hold {round(min(allocated_gpus, outage.installed_gpus), 2):g}, so {count_clause} as lost."
        )
    evidence = list(_iter_evidence(outage))
    if failing:
        name = f"{failing.pod.namespace}/{failing.pod.name}"
        summary += f" Its {failing.role} pod {name} is not ready."
        evidence.insert(0, f"Pod {name}: {failing.error or f'phase {failing.pod.phase}, not ready.'}")
        evidence[1:1] = (
            line for container in failing.failed_containers for line in describe_termination_error(container)
        )
    return Problem(
        cause=CAUSES.get_cause(outage.reason),
        severity=Severity.INFO if is_planned and not is_cordon_overdue else Severity.WARNING,
        outlook=get_outlook(outage, daemons, grace_state),
        summary=summary,
        since=outage.start_time,
        node=node.name,
        resource=next((resource.name for resource in list_gpu_resources(node)), ""),
        node_scoped=True,
        objects=[NODES.reference(node)],
        evidence=evidence,
        workload_text=failing.workload_text if failing else (),
        steps=build_outage_steps(outage, daemons._replace(failing=failing), repair, pending_claim),
        blames=frozenset([PODS.reference(failing.pod)] if failing else list_missing_plugin_keys(outage, daemons)),
        unavailable_gpus={node.name: outage.gpus} if outage.gpus else {},
        grace=grace_state,
        series=[metrics.LOST_GPUS.sample(outage.gpus or 1, node=node.name, cause=outage.reason.value)],
    )


def _format_lost_gpus(outage: Outage) -> str:
    name = outage.node.name
    if outage.gpus < outage.installed_gpus:
        return f"{outage.gpus:.3g} of {outage.installed_gpus:g} GPUs on {name} {'is' if outage.gpus == 1 else 'are'}"
    if outage.installed_gpus == 1:
        return f"The GPU on {name} is"
    return f"All {outage.installed_gpus:g} GPUs on {name} are" if outage.installed_gpus else f"The GPUs on {name} are"


def _describe_cause(outage: Outage, daemons: DaemonStatus, grace_state: GraceState) -> str:
    node = outage.node
    if outage.devices and outage.reason in DEFICIT_REASONS:
        return describe_device_deficit(outage, outage.devices)
    match outage.reason:
        case OutageReason.UNALLOCATABLE if count_node_gpus(node).allocatable:
            return f"the device plugin has marked {'it' if outage.gpus == 1 else 'them'} unhealthy"
        case OutageReason.UNALLOCATABLE | OutageReason.NOT_ADVERTISED if outage.is_restarting:
            return "the node or its GPU software has restarted, and has not registered them again yet"
        case OutageReason.UNALLOCATABLE:
            return "the device plugin has stopped, or has marked every GPU unhealthy"
        case OutageReason.NOT_ADVERTISED if node.labels.get(MIG_STATE_LABEL) == "failed":
            return "the MIG manager failed to apply the node's MIG configuration"
        case OutageReason.NOT_ADVERTISED if node.labels.get(f"{NVIDIA_GPU}.product", "").endswith("-MIG-INVALID"):
            return "the node's MIG layout does not fit the single MIG strategy"
        case OutageReason.NOT_ADVERTISED if daemons.has_plugin is False:
            return "the node advertises none, and no device plugin pod was found on it"
        case OutageReason.NOT_ADVERTISED:
            return "the node advertises none, because no device plugin has registered them"
        case OutageReason.MISSING:
            return f"the device plugin finds only {count_node_gpus(node).capacity:.3g}"
        case OutageReason.NOT_READY:
            ready = find_condition(node.conditions, "Ready")
            return "the node is unreachable" if ready and ready.status == "Unknown" else "the node is NotReady"
        case OutageReason.CORDONED if is_rebooting(node) and node.deleted is None:
            return "Karpenter is rebooting the node"
        case OutageReason.CORDONED if outage.is_transient:
            return "the node is being removed" if not node.is_cordoned else "the node is cordoned for a change"
        case OutageReason.CORDONED:
            return "the node is cordoned" if node.ready else "the node is cordoned and NotReady"
        case OutageReason.UNHEALTHY:
            return _describe_health(node)
        case OutageReason.UPGRADE if outage.is_transient:
            step = node.labels.get(UPGRADE_STATE_LABEL) or "the driver restart"
            return f"the driver upgrade {'is' if grace_state is GraceState.ELAPSED else 'may be'} stuck at {step}"
        case OutageReason.UPGRADE:
            return "the driver upgrade has failed"
        case OutageReason.MIG_CHANGE:
            is_certain = grace_state is GraceState.ELAPSED or not outage.is_transient
            layout = node.labels.get("nvidia.com/mig.config", "a new layout")
            verb = "is" if is_certain else "may be"
            return (
                f"the MIG manager's change to {layout} {verb} stuck, with the node's GPU software paused-for-mig-change"
            )


def _describe_health(node: Node) -> str:
    conditions, taints = list_health_conditions(node), list_health_taints(node)
    indicators = [
        *(f"the condition {condition.type}={condition.status}" for condition in conditions[:2]),
        *(f"the taint {format_taint(taint)}" for taint in taints[:2]),
    ]
    report = f"the node has {' and '.join(indicators)}" if indicators else "NVSentinel has quarantined the node"
    if node.is_cordoned:
        return f"{report}, and is cordoned"
    return report if taints else f"{report}. It is not cordoned, so pods can still be scheduled on it"


def _iter_evidence(outage: Outage) -> Iterator[str]:
    node = outage.node
    for resource in () if outage.uses_dra else list_gpu_resources(node):
        expected = f" Its labels say {resource.expected}." if resource.expected > resource.capacity else ""
        yield f"{resource.name}: capacity {resource.capacity}, allocatable {resource.allocatable}.{expected}"
    if outage.devices:
        yield from iter_device_evidence(outage, outage.devices)
    elif outage.uses_dra:
        yield "The node offers its GPUs through DRA."
    elif outage.installed_gpus > count_node_gpus(node).installed:
        yield (
            f"The node should have {outage.installed_gpus:g} GPU{'' if outage.installed_gpus == 1 else 's'}, going by "
            "its instance type or by what it had earlier."
        )
    elif not outage.installed_gpus:
        yield "The node's labels or resources show that it has GPUs, but not how many."
    ready = find_condition(node.conditions, "Ready")
    yield from map(_format_condition, [*([ready] if ready else []), *list_health_conditions(node)])
    taints = [taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/")]
    if taints and outage.reason in (OutageReason.NOT_ADVERTISED, OutageReason.UNHEALTHY, OutageReason.CORDONED):
        yield f"Taints: {', '.join(map(format_taint, taints))}."
    for label, value in sorted(node.labels.items()):
        if label.endswith(_STATE_LABELS) and value not in _ROUTINE_STATES:
            yield f"Label {label}={value}."
    if outage.reason is OutageReason.CORDONED and find_underlying_deficit(outage):
        yield "Uncordoning alone would not bring every GPU back."


def _format_condition(condition: Condition) -> str:
    return ": ".join(filter(None, [f"{condition.type}={condition.status}", condition.reason, condition.message]))
