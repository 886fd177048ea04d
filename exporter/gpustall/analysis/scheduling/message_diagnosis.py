"""Diagnoses a pod from the scheduler's message and its spec, without Node objects."""

from collections.abc import Sequence

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.clauses import SOME_RESOURCE, AmbiguousCause, Clause, FilterStage, explain_queue_limit
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.explanations import (
    describe_request,
    explain_clause,
    explain_too_large,
    format_selector,
)
from gpustall.analysis.scheduling.message import SchedulerMessage
from gpustall.domain.findings import Outlook
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import get_shortage_cause, is_gpu

STAGES_AFTER_RESOURCES = (
    FilterStage.VOLUMES,
    FilterStage.SPREAD,
    FilterStage.POD_AFFINITY,
    FilterStage.DEVICES,
    FilterStage.EXTENDERS,
)
_STAGES_AFTER_LABELS = (FilterStage.NO_GPUS, FilterStage.PORTS, FilterStage.RESOURCES, *STAGES_AFTER_RESOURCES)
_NEGATIVE_OPERATORS = ("NotIn", "DoesNotExist")
# Errors that a retry often clears, or that last only while a controller creates the workload's other objects.
_RETRIED_CAUSES = (WaitCause.BIND_FAILED, WaitCause.GANG_INCOMPLETE, WaitCause.PODGROUP_MISSING)
_QUEUED_CAUSES = (WaitCause.SCHEDULING_GATE, WaitCause.QUEUE_QUOTA)


def build_unknown_diagnosis(explanation: str) -> SchedulingDiagnosis:
    return SchedulingDiagnosis(cause=WaitCause.UNKNOWN, outlook=Outlook.UNKNOWN, explanation=explanation)


UNRECOGNISED_DIAGNOSIS = build_unknown_diagnosis("the scheduler gives a reason that gpustall does not recognise")


def diagnose_from_message(spec: PodSpec, message: SchedulerMessage) -> SchedulingDiagnosis:
    if pod_clauses := message.list_clauses(FilterStage.POD):
        return diagnose_clause(spec, pod_clauses[0])
    # Nodes that were excluded before filtering are not candidates for the pod.
    candidate_count = (
        None if message.node_count is None else message.node_count - message.count_nodes(FilterStage.PREFILTER)
    )
    if candidate_count == 0 and message.list_clauses(FilterStage.PREFILTER):
        return diagnose_clause(spec, message.list_clauses(FilterStage.PREFILTER)[0])
    recognised_clauses = message.list_clauses(FilterStage.TAINTS, FilterStage.LABELS, *_STAGES_AFTER_LABELS)
    if unanimous_clauses := [clause for clause in recognised_clauses if clause.count == candidate_count]:
        first_stage = min(clause.stage for clause in unanimous_clauses)
        return _diagnose_furthest_clause(
            spec, message, [clause for clause in unanimous_clauses if clause.stage is first_stage]
        )
    if message.list_clauses(FilterStage.UNRECOGNISED):
        return UNRECOGNISED_DIAGNOSIS
    late_clauses = message.list_clauses(*_STAGES_AFTER_LABELS)
    # Some releases do not count the nodes that a volume or a named node rules out, but those give a later reason.
    if message.unexplained_node_count and all(
        clause.stage in (FilterStage.LABELS, FilterStage.NO_GPUS) for clause in recognised_clauses
    ):
        return build_unknown_diagnosis(
            f"the scheduler gives no reason for {message.unexplained_node_count:,} of {message.node_count:,} nodes"
        )
    if message.has_overlapping_clauses:
        # A node at its pod limit reports that even for a pod that fails an earlier filter.
        late_clauses = [clause for clause in late_clauses if clause.resource != "pods"]
    if late_clauses:
        return _diagnose_furthest_clause(spec, message, late_clauses)
    return _diagnose_early_filters(spec, message)


def select_furthest_clause(clauses: Sequence[Clause]) -> Clause:
    """Returns the clause from the latest filter stage, whose nodes are the closest to accepting the pod."""
    return max(
        clauses, key=lambda c: (c.stage, c.count, c.cause == WaitCause.INSUFFICIENT_GPU, c.resource != "pods", c.text)
    )


def _diagnose_furthest_clause(
    spec: PodSpec, message: SchedulerMessage, clauses: Sequence[Clause]
) -> SchedulingDiagnosis:
    clause = select_furthest_clause(clauses)
    if clause.stage is FilterStage.RESOURCES:
        return _diagnose_shortage(spec, message, clause)
    if clause.stage is FilterStage.NO_GPUS and _list_worker_taint_clauses(message):
        return build_unknown_diagnosis(
            "either no node has registered its GPUs with the scheduler, or those that have are tainted or down"
        )
    # The nodes that lack free capacity may pass the later filter.
    return diagnose_clause(
        spec, clause, is_certain=clause.count == message.node_count or not message.list_clauses(FilterStage.RESOURCES)
    )


def _list_worker_taint_clauses(message: SchedulerMessage) -> list[Clause]:
    return [c for c in message.list_clauses(FilterStage.TAINTS) if not (c.taint and taints.is_control_plane(c.taint))]


def _get_clause_resource(spec: PodSpec, clause: Clause) -> str:
    if clause.cause == WaitCause.INSUFFICIENT_GPU and not clause.resource:
        return min(filter(is_gpu, spec.requests), default="")
    return clause.resource


def _diagnose_shortage(spec: PodSpec, message: SchedulerMessage, clause: Clause) -> SchedulingDiagnosis:
    tainted = [other for other in message.list_clauses(FilterStage.TAINTS) if other.cause == WaitCause.TAINT]
    # Nodes without a device report a shortage of it, while those that have it are tainted with its name.
    for other in tainted:
        if other.taint and other.taint.key == clause.resource:
            return diagnose_clause(spec, other)
    is_too_large = message.is_preemption_unhelpful and not message.has_overlapping_clauses
    if is_too_large and clause.cause == WaitCause.INSUFFICIENT_GPU and any(other.taint is None for other in tainted):
        return build_unknown_diagnosis(
            f"either no node offers {describe_request(spec, clause.resource)}, or those that do are tainted"
        )
    is_most_common = clause.count == max(other.count for other in message.list_clauses(FilterStage.RESOURCES))
    if is_too_large and clause.cause != SOME_RESOURCE and is_most_common:
        is_only_shortage = (
            len(message.list_clauses(FilterStage.RESOURCES)) == 1
            or clause.count + message.count_nodes(FilterStage.TAINTS) == message.node_count
        )
        if is_only_shortage or clause.count == message.node_count:
            resource = _get_clause_resource(spec, clause)
            return SchedulingDiagnosis(
                cause=WaitCause(clause.cause),
                outlook=Outlook.STUCK,
                explanation=explain_too_large(spec, resource),
                resource=resource,
                shortage=Shortage.TOO_LARGE,
            )
    return diagnose_clause(spec, clause)


def _diagnose_early_filters(spec: PodSpec, message: SchedulerMessage) -> SchedulingDiagnosis:
    """Diagnoses a message with only taint and label clauses.

    The scheduler does not check the labels of tainted and cordoned nodes, so any of them may match the pod.
    """
    blocked = _list_worker_taint_clauses(message)
    labels = message.list_clauses(FilterStage.LABELS)
    if labels and not blocked and not message.has_overlapping_clauses:
        return diagnose_clause(spec, select_furthest_clause(labels))
    blocked = blocked or message.list_clauses(FilterStage.TAINTS)
    causes = {clause.cause for clause in blocked}
    if len(causes) == 1 and (not labels or message.has_overlapping_clauses):
        return diagnose_clause(spec, select_furthest_clause(blocked))
    if causes == {WaitCause.CORDONED, WaitCause.NODE_NOT_READY} and not labels:
        return diagnose_clause(spec, select_furthest_clause(blocked))
    if majority := _find_majority_over_cordon(spec, [*blocked, *labels]):
        return diagnose_clause(spec, majority)
    if not blocked:
        return build_unknown_diagnosis("the scheduler gives no reason")
    states: dict[str, str] = {
        WaitCause.TAINT: "tainted",
        WaitCause.CORDONED: WaitCause.CORDONED,
        WaitCause.NODE_NOT_READY: "not ready",
    }
    explanation = "the nodes that the pod can use are " + " or ".join(states[cause] for cause in sorted(causes))
    return build_unknown_diagnosis(
        f"either no node matches {format_selector(spec)}, or {explanation}" if labels else explanation
    )


def _find_majority_over_cordon(spec: PodSpec, clauses: Sequence[Clause]) -> Clause | None:
    """Returns the only clause besides a cordon, if it covers more nodes and the pod cannot be meant for the others.

    The message does not show roles, and a cordoned minority can be the control plane. A pod that requires a label or
    a device may need exactly the cordoned nodes, unless the other clause is the taint for that device.
    """
    others = [clause for clause in clauses if clause.cause is not WaitCause.CORDONED]
    if len(others) != 1 or 2 * (clause := others[0]).count <= sum(other.count for other in clauses):
        return None
    required_keys = {
        *spec.node_selector,
        *(r.key for term in spec.constraints.node_terms or () for r in term if r.operator not in _NEGATIVE_OPERATORS),
    }
    devices = {resource for resource in spec.requests if "/" in resource}
    needs_other_device = spec.constraints.resource_claims or devices - {clause.taint and clause.taint.key}
    return None if required_keys - {"kubernetes.io/os"} or needs_other_device else clause


def diagnose_clause(spec: PodSpec, clause: Clause, *, is_certain: bool = True) -> SchedulingDiagnosis:
    """Returns the diagnosis for `clause` as the deciding clause."""
    cause, resource = clause.cause, _get_clause_resource(spec, clause)
    outlook = Outlook.STUCK if is_certain else Outlook.UNKNOWN
    if cause is AmbiguousCause.SELECTOR_OR_AFFINITY:
        cause = WaitCause.NODE_SELECTOR if spec.constraints.node_terms is None else WaitCause.NODE_AFFINITY
    elif cause is AmbiguousCause.SOME_RESOURCE:
        if len(spec.requests) != 1:
            return build_unknown_diagnosis("nodes lack a resource that the scheduler does not name")
        (resource,) = spec.requests
        cause = WaitCause(get_shortage_cause(resource))
    if cause is WaitCause.QUEUE_QUOTA and (too_large := explain_queue_limit(clause)):
        return SchedulingDiagnosis(cause=cause, outlook=Outlook.STUCK, explanation=too_large)
    if cause in _QUEUED_CAUSES:
        outlook = Outlook.QUEUED
    elif cause is WaitCause.UNKNOWN and clause.stage is FilterStage.POD:
        # An unresponsive extender blocks every pod.
        outlook = Outlook.STUCK
    elif (
        clause.stage in (FilterStage.RESOURCES, FilterStage.EXTENDERS) or clause.resource or cause == WaitCause.UNKNOWN
    ):
        outlook = Outlook.UNKNOWN
    elif cause is WaitCause.NETWORK_TOPOLOGY and ("minResource" in clause.text or "AntiAffinity" in clause.text):
        # Both depend on what other gangs hold.
        outlook = Outlook.UNKNOWN
    elif clause.stage is FilterStage.DEVICES and "allocate" in clause.text:
        # Devices that are all in use give the same message as devices that do not exist.
        outlook = Outlook.UNKNOWN
    return SchedulingDiagnosis(
        cause=cause,
        outlook=outlook,
        explanation=explain_clause(spec, cause, resource, clause),
        resource=resource,
        subject=clause.taint.key if clause.taint else "",
        fix=_build_fix(clause),
        can_clear=cause in _RETRIED_CAUSES or (cause is WaitCause.UNKNOWN and clause.stage is FilterStage.POD),
    )


def _build_fix(clause: Clause) -> Fix:
    if clause.taint:
        return Fix(taints=(clause.taint,), is_node_faulty=taints.is_fault_taint(clause.taint))
    return Fix(missing_object=f"deviceclass/{clause.name}") if clause.cause is WaitCause.DRA and clause.name else Fix()
