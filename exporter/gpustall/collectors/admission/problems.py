"""Builds the problems: one for each node and cause."""

from collections.abc import Collection, Sequence
from typing import Any

from gpustall.analysis.gpus import count_node_gpus
from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.admission import causes, metrics
from gpustall.collectors.admission.rejected_pods import RejectionSummary
from gpustall.collectors.admission.remedies import build_cleanup_steps, build_repair_steps
from gpustall.collectors.admission.state import NodeRejections, RejectionState, get_severity
from gpustall.collectors.admission.stuck_nodes import StuckNode
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import format_count, format_duration
from gpustall.domain.findings import Outlook, Severity, Step, list_references
from gpustall.domain.nodes import Node
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.resources import format_amount, is_gpu
from gpustall.domain.workloads import Workload, WorkloadResolver

_MAX_NAMED_WORKLOADS = 5
_STATE_SENTENCES = {
    RejectionState.BOOTING: "The node has just started or stopped, which may be the reason.",
    RejectionState.QUIET: "It has not rejected any recently.",
    RejectionState.RECOVERED: "It has admitted similar pods since then.",
    RejectionState.NODE_GONE: "The node no longer exists.",
}


def build_rejection_problem(rejections: NodeRejections, window: float) -> Problem | None:
    (node_name, cause), node, rejected, activity, state, repair = rejections
    if not rejected.existing_count and state not in (
        RejectionState.REJECTING,
        RejectionState.BURST,
        RejectionState.BOOTING,
    ):
        return None
    rejects_gpu_pods = state is RejectionState.REJECTING and cause in causes.FATAL_DEVICE_CAUSES
    count = max(rejected.existing_count, activity.recent_count)
    name, clause = node_name or "A node", causes.CLAUSES[cause]
    # Rejected pods get deleted, so neither number is the total that gpustall_admission_rejections_total counts.
    recent = f"{format_count(activity.recent_count, 'rejection')} in the last {format_duration(window)}"
    existing = format_count(rejected.existing_count, "rejected pod still exists", "rejected pods still exist")
    if state is RejectionState.REJECTING and count > 1:
        count_sentence = f"There were {recent}" if activity.recent_count > rejected.existing_count else existing
        first_sentence = f"{name} keeps rejecting pods because {clause}. {count_sentence}."
    else:
        first_sentence = (
            f"{name} rejected {'at least ' if count > 1 else ''}{format_count(count, 'pod')} because {clause}."
        )
    may_receive_pods = state in (RejectionState.REJECTING, RejectionState.QUIET) and cause in causes.FATAL_DEVICE_CAUSES
    advertised_sentence = _describe_advertised_resource(node, rejected.resource) if may_receive_pods and node else ""
    sentences = [first_sentence, _STATE_SENTENCES.get(state, ""), advertised_sentence]
    timing = f"{recent}. The latest was at {format_rfc3339(activity.last_time)}. {existing}."
    return Problem(
        node_scoped=True,
        cause=causes.CAUSES.get_cause(cause),
        severity=get_severity(cause, state),
        summary=" ".join(filter(None, sentences)),
        since=activity.run_start,
        node=node_name,
        resource=rejected.resource,
        count=count,
        objects=rejected.objects,
        evidence=[*rejected.messages, timing, _format_workloads(rejected.top_workloads, len(rejected.workloads))],
        steps=_build_rejection_steps(cause, state, rejected, repair) if node_name else (),
        outlook=Outlook.STUCK if state is RejectionState.REJECTING else Outlook.UNKNOWN,
        unavailable_gpus={node_name: count_node_gpus(node).installed} if node and rejects_gpu_pods else {},
        **_build_owner_fields(rejected.workloads),
    )


def build_stuck_node_problem(
    stuck_node: StuckNode, last_admission_time: float, repair: NodeRepair, workloads: WorkloadResolver
) -> Problem:
    node, pods, since = stuck_node.node, stuck_node.pods, stuck_node.first_wait_start
    is_blocked = last_admission_time <= stuck_node.last_wait_start
    owners = sorted({(pod.namespace, workloads.resolve(pod)) for pod in pods})
    admitted_clause = "no pods since then" if is_blocked else "other pods since then, so admission is not fully blocked"
    return Problem(
        node_scoped=True,
        cause=causes.CAUSES.get_cause("admission_stuck"),
        severity=Severity.CRITICAL if is_blocked else Severity.WARNING,
        summary=f"{node.name} is Ready, but its kubelet has not picked up {format_count(len(pods), 'pod')} bound to "
        f"it.",
        since=since,
        node=node.name,
        count=len(pods),
        objects=list_references(PODS, pods),
        evidence=[
            f"The oldest pod has had no status from the kubelet since {format_rfc3339(since)}.",
            f"The node has admitted {admitted_clause}.",
            _format_workloads(owners, len(owners)),
        ],
        steps=build_repair_steps("admission_stuck", repair),
        idle_pods=pods,
        series=[metrics.STUCK_PODS.sample(len(pods), node=node.name)],
        **_build_owner_fields(owners),
    )


def _build_rejection_steps(
    cause: str, state: RejectionState, rejected: RejectionSummary, repair: NodeRepair
) -> list[Step]:
    cleanup = build_cleanup_steps(repair.node, {namespace for namespace, _ in rejected.workloads})
    if state in (RejectionState.RECOVERED, RejectionState.NODE_GONE):
        return cleanup
    if state is RejectionState.QUIET and cause in causes.FATAL_DEVICE_CAUSES:
        # The fault may have been fixed long ago, so nothing here disturbs the node.
        checks = [repair.build_driver_check_step(), repair.build_plugin_log_step()]
        return [
            *checks,
            Step(f"Only if either still shows the error: {causes.CAUSES.get_cause(cause).remedy}"),
            *cleanup,
        ]
    return [*build_repair_steps(cause, repair), *(cleanup if rejected.existing_count else ())]


def _describe_advertised_resource(node: Node, resource: str) -> str:
    if node.is_cordoned:
        return "It is cordoned."
    amount = node.allocatable.get(resource, 0)
    if not amount or not node.ready:
        return ""
    offered = (
        format_count(amount // 1000, "GPU") if is_gpu(resource) else f"{format_amount(resource, amount)} {resource}"
    )
    return f"It still advertises {offered}."


def _format_workloads(top_workloads: Sequence[tuple[str, Workload]], total: int) -> str:
    names = [
        f"{workload.kubectl_name if workload.name else 'pods with no owner'} in {namespace}"
        for namespace, workload in top_workloads[:_MAX_NAMED_WORKLOADS]
    ]
    if omitted_count := total - len(names):
        names.append(f"{omitted_count:,} more")
    return f"Affected workloads: {', '.join(names)}."


def _build_owner_fields(workloads: Collection[tuple[str, Workload]]) -> dict[str, Any]:
    """Returns the Problem fields for `workloads`. The namespace and the workload are set only if they are unique."""
    fields: dict[str, Any] = {
        "related_workloads": frozenset([(namespace, workload.name) for namespace, workload in workloads])
    }
    if len(namespaces := {namespace for namespace, _ in workloads}) == 1:
        fields["namespace"] = namespaces.pop()
    if len(workloads) == 1:
        ((_, workload),) = workloads
        fields |= workload.labels
    return fields
