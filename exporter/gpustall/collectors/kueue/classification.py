"""Diagnoses a Workload from its own status and its queues."""

import re

from gpustall.collectors.kueue import causes, checks, quota
from gpustall.collectors.kueue.broken_nodes import find_workload_broken_nodes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.fit import assess_fit
from gpustall.collectors.kueue.flavors import build_unrecognised_diagnosis, diagnose_flavors
from gpustall.collectors.kueue.ledger import QuotaLedger
from gpustall.collectors.kueue.message import parse_flavor_message
from gpustall.collectors.kueue.timeouts import format_timeouts
from gpustall.collectors.kueue.topology import TopologyDiagnoser
from gpustall.core.clock import format_rfc3339
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import WorkloadPhase, WorkloadStatus
from gpustall.domain.nodes import NODES
from gpustall.domain.snapshot import Snapshot

_QUEUE_MESSAGE = re.compile(
    r"(LocalQueue|ClusterQueue) (\S{0,253}) (?:is )?(doesn't exist|not found|terminating or missing|inactive|stopped)"
)
# Messages that remain until Kueue's next admission attempt.
_UNATTEMPTED_MESSAGE = re.compile(
    r"Bypassed scheduling evaluation|pending evaluation|AdmissionGatedBy cleared|^The workload is deactivated"
    r"|^The (?:Local|Cluster)Queue is stopped|^Preempted to accommodate|^Exceeded the PodsReady timeout"
)
_CYCLE_CONFLICT_MESSAGE = re.compile(
    r"no longer fits after processing|overlapping preemption targets|preemption calculations were invalidated"
    r"|cohort used in this cycle|other workloads in the cohort were prioritized"
)
# It fits in the quota once other Workloads leave, whether they finish or are preempted.
_PREEMPTION_MESSAGE = re.compile(
    r"requires preemption, but it's gated|^preemptions blocked by PreemptionLimit"
    r"|will fit after (?:earlier preemptions|in-flight evictions|the ResourceClaim controller)"
)
_MESSAGE_RULES = (
    (re.compile(r"LimitRange constraints|limitRange (?:max|min)"), causes.LIMIT_RANGE, Outlook.STUCK),
    (re.compile(r"DeviceClass \S+ is not mapped"), causes.NOT_COVERED, Outlook.STUCK),
    (
        re.compile(r"resources? validation failed|does not support use of resource claims"),
        causes.INVALID,
        Outlook.STUCK,
    ),
    (re.compile(r"^Admission is gated by"), causes.GATED, Outlook.UNKNOWN),
    (re.compile(r"^waiting for all admitted workloads"), causes.WAITING_FOR_PODS_READY, Outlook.UNKNOWN),
    (re.compile(r"has failed admission checks"), causes.CHECK_PENDING, Outlook.UNKNOWN),
    (re.compile(r"^invalid namespace selector"), causes.NAMESPACE_NOT_ALLOWED, Outlook.STUCK),
    (
        re.compile(r"^Failed to admit workload|^failed to assign flavors to pod set"),
        causes.ADMISSION_ERROR,
        Outlook.UNKNOWN,
    ),
)
_EXPLANATION_PREFIXES = {
    causes.LIMIT_RANGE: "Its requests are outside a LimitRange of the namespace.",
    causes.NOT_COVERED: "It claims devices that Kueue has no quota for.",
    causes.INVALID: "Kueue refuses its pod template.",
    causes.GATED: "Another controller holds it back.",
    causes.WAITING_FOR_PODS_READY: "Another Workload's pods are not ready yet.",
    causes.CHECK_PENDING: "An admission check has not passed.",
    causes.NAMESPACE_NOT_ALLOWED: "The namespaceSelector of its ClusterQueue is invalid.",
    causes.ADMISSION_ERROR: "Kueue's last attempt to admit it ended with an error.",
}
_DETAILED_REASONS = {
    "WaitingForQuota": (causes.QUOTA_IN_USE, Outlook.QUEUED),
    "WaitingForPreemptedWorkloads": (causes.QUOTA_IN_USE, Outlook.QUEUED),
    "ExceedsMaxQuota": (causes.QUOTA_TOO_SMALL, Outlook.STUCK),
    "NoMatchingFlavor": (causes.NO_MATCHING_FLAVOR, Outlook.STUCK),
    "TopologyPlacementFailed": (causes.TOPOLOGY_NO_FIT, Outlook.UNKNOWN),
    "UnrecordableResourceUsage": (causes.INVALID, Outlook.STUCK),
    "AssignmentError": (causes.ADMISSION_ERROR, Outlook.UNKNOWN),
    "SchedulingSimulationFailed": (causes.ADMISSION_ERROR, Outlook.UNKNOWN),
}
_UNQUEUED_CAUSES = (causes.GATED, causes.NOT_COVERED, causes.NAMESPACE_NOT_ALLOWED)


def diagnose_workload(
    snapshot: Snapshot, status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger, topology: TopologyDiagnoser
) -> KueueDiagnosis | None:
    """Returns the diagnosis for `status`, or None if Kueue has made no admission attempt since it was enqueued."""
    if status.phase is WorkloadPhase.DEACTIVATED:
        diagnosis = _diagnose_deactivation(status)
    elif status.phase is WorkloadPhase.RESERVED:
        diagnosis = checks.diagnose_reservation(snapshot, status, route)
    elif blocking_diagnosis := (
        _diagnose_queues(status, route) or _diagnose_backoff(snapshot, status, route) or _diagnose_missing_pods(status)
    ):
        diagnosis = blocking_diagnosis
    elif reasons := parse_flavor_message(status.message):
        diagnosis = diagnose_flavors(status, route, ledger, topology, reasons)
        if diagnosis.cause is causes.QUOTA_IN_USE and "Pending the preemption" in status.message:
            return _build_preempting_diagnosis(diagnosis)
        return (
            (_diagnose_detailed_reason(status, route, ledger) or diagnosis)
            if diagnosis.cause is causes.UNKNOWN
            else diagnosis
        )
    else:
        return _diagnose_message(snapshot, status, route, ledger)
    return diagnosis._replace(is_queued=False)


def diagnose_unattempted_workload(status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger) -> KueueDiagnosis:
    """Returns the default diagnosis for an unattempted Workload. A queue head or an equivalent one may override it."""
    if diagnosis := _diagnose_detailed_reason(status, route, ledger):
        return diagnosis
    if diagnosis := quota.diagnose_from_quota(status, route, ledger):
        evidence = (*diagnosis.evidence, "Kueue has not tried it yet, so this comes from the queue's quota.")
        return diagnosis._replace(evidence=evidence, can_clear=not status.eviction)
    if status.eviction == "Preempted":
        return quota.diagnose_wait(status, route, ledger)
    explanation = "Kueue has not tried to admit it, and gives no reason."
    if route.cluster is None:
        explanation += " Its queues could not be read, so it may be behind the head of a StrictFIFO queue."
    return KueueDiagnosis(
        causes.UNKNOWN, Outlook.UNKNOWN, explanation, needs_attention=route.cluster is not None, can_clear=True
    )


def may_wait_for_nodes(status: WorkloadStatus) -> bool:
    """Returns whether the diagnosis of `status` depends on the Nodes."""
    return "topology" in status.message or status.reason == "TopologyPlacementFailed" or _has_failed_to_start(status)


def attribute_to_broken_nodes(
    snapshot: Snapshot, status: WorkloadStatus, route: QueueChain, diagnosis: KueueDiagnosis
) -> KueueDiagnosis:
    """Returns `diagnosis` with the broken nodes that explain a failed placement, or pods that did not start."""
    if diagnosis.cause is causes.TOPOLOGY_NO_FIT:
        # A message that can be parsed has already been checked against the nodes.
        needs_check = not parse_flavor_message(status.message)
    else:
        needs_check = diagnosis.cause in (causes.REQUEUE_BACKOFF, causes.DEACTIVATED) and _has_failed_to_start(status)
    if not needs_check or not (broken_nodes := find_workload_broken_nodes(status, route, snapshot.objects(NODES))):
        return diagnosis
    evidence = f"Its pods do not fit without the GPUs that are out of service on {broken_nodes.names}."
    return diagnosis._replace(evidence=(*diagnosis.evidence, evidence), depends_on=broken_nodes.references)


def _has_failed_to_start(status: WorkloadStatus) -> bool:
    return status.eviction in ("PodsReadyTimeout", "NodeFailures") or status.eviction.endswith("RequeuingLimitExceeded")


def _build_preempting_diagnosis(diagnosis: KueueDiagnosis) -> KueueDiagnosis:
    """Returns `diagnosis` for a Workload for which Kueue has found victims, whatever their lifetimes."""
    explanation = f"{quota.remove_ending(diagnosis.explanation)} Kueue is preempting Workloads to make room."
    return diagnosis._replace(outlook=Outlook.QUEUED, explanation=explanation)


def _diagnose_missing_pods(status: WorkloadStatus) -> KueueDiagnosis | None:
    if not status.lacks_pods:
        return None
    explanation = "Its pod group has lost pods, and Kueue does not queue it until they are replaced."
    return KueueDiagnosis(causes.PODS_MISSING, Outlook.STUCK, explanation, can_clear=True)


def _diagnose_detailed_reason(status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger) -> KueueDiagnosis | None:
    if status.reason not in _DETAILED_REASONS:
        return None
    cause, outlook = _DETAILED_REASONS[status.reason]
    if status.reason == "WaitingForQuota":
        return quota.diagnose_wait(status, route, ledger)
    if cause in (causes.QUOTA_TOO_SMALL, causes.NO_MATCHING_FLAVOR):
        # These reasons can come from a scan of only some flavors.
        fit = assess_fit(status, route, ledger, {})
        has_alternative = fit and route.cluster and len(route.cluster.list_quotas(fit.resource)) > 1
        if fit and (has_alternative or (fit.is_over_limit and cause is causes.QUOTA_TOO_SMALL)):
            return quota.diagnose_wait(status, route, ledger)
    explanation = f'Kueue reports {status.reason}: "{status.message}"'
    return KueueDiagnosis(cause, outlook, explanation, needs_attention=cause is causes.ADMISSION_ERROR)


def _diagnose_deactivation(status: WorkloadStatus) -> KueueDiagnosis:
    rejected = [check for check in status.checks if check.state == "Rejected"]
    reason = status.eviction_message.rpartition("deactivated due to ")[2] or "; ".join(
        map(checks.format_check, rejected)
    )
    explanation = (
        f"Kueue deactivated it and will not try it again. The reason: {reason.rstrip('.') or status.eviction}."
    )
    return KueueDiagnosis(causes.DEACTIVATED, Outlook.STUCK, explanation)


def _diagnose_backoff(snapshot: Snapshot, status: WorkloadStatus, route: QueueChain) -> KueueDiagnosis | None:
    # Kueue clears `requeueAt` when the back-off ends. Versions that do not also have no Requeued condition.
    repeats_eviction_message = status.message in ("", status.eviction_message) or "PodsReady timeout" in status.message
    if status.eviction == "PodsReadyTimeout" and (
        status.is_requeue_pending or (status.requeue_at and repeats_eviction_message)
    ):
        explanation, needs_attention = format_timeouts(status), True
    elif status.requeue_at and status.eviction and (status.is_requeue_pending or repeats_eviction_message):
        explanation, needs_attention = (
            f"Kueue evicted it: {status.eviction_message.rstrip('.') or status.eviction}.",
            False,
        )
    else:
        return None
    if status.requeue_at:
        explanation += f" It returns to the queue at {format_rfc3339(status.requeue_at)}."
    outlook = Outlook.UNKNOWN if needs_attention else Outlook.QUEUED
    steps: tuple[Step, ...] = ()
    if status.eviction == "AdmissionCheck" and status.checks:
        check = max(status.checks, key=lambda candidate: f'"{candidate.name}"' in status.eviction_message)
        steps = checks.build_check_steps(snapshot, check, route, status.eviction_message)
    return KueueDiagnosis(causes.REQUEUE_BACKOFF, outlook, explanation, needs_attention=needs_attention, steps=steps)


def _diagnose_queues(status: WorkloadStatus, route: QueueChain) -> KueueDiagnosis | None:
    """Returns a diagnosis if a queue is stopped, inactive or missing, otherwise None.

    The queue objects take precedence over the message, which is ambiguous and is not updated when they change.
    """
    local, cluster = route.local, route.cluster
    if local and local.stop_policy:
        return _build_stopped_queue_diagnosis(route.local_reference, local.stop_policy)
    if cluster and cluster.stop_policy:
        return _build_stopped_queue_diagnosis(route.cluster_reference, cluster.stop_policy)
    if cluster and cluster.inactive_condition and cluster.inactive_condition.reason == "Stopped":
        return _build_stopped_queue_diagnosis(route.cluster_reference, "")
    if cluster and cluster.inactive_condition:
        reason = cluster.inactive_condition.message.removeprefix("Can't admit new workloads").strip(":;. ")
        reason = f"it {reason}" if reason.startswith("references") else reason
        explanation = f"{route.title} is inactive: {reason or cluster.inactive_condition.reason}."
        evidence = (
            f"{route.title}: Active=False: {cluster.inactive_condition.reason}: {cluster.inactive_condition.message}",
        )
        return KueueDiagnosis(
            causes.QUEUE_MISCONFIGURED, Outlook.STUCK, explanation, "", evidence, route.cluster_reference
        )

    match = _QUEUE_MESSAGE.match(status.message)
    if route.has_missing_queue:
        diagnosis = _build_missing_queue_diagnosis(route.cluster_reference if local else route.local_reference, route)
        # Any other message shows that the queue has existed, and an input file can be a filtered list.
        return diagnosis._replace(is_suspected=bool(status.message) and match is None)
    is_contradicted = cluster and (cluster.is_active or (match and match[3] != "inactive"))
    if match is None or (local if match[1] == "LocalQueue" else is_contradicted):
        return None
    queue_reference = route.local_reference if match[1] == "LocalQueue" else f"ClusterQueue//{match[2]}"
    if match[3] not in ("inactive", "stopped"):
        return _build_missing_queue_diagnosis(queue_reference, route)
    if (
        match[3] == "stopped"
        or match[1] == "LocalQueue"
        or (status.eviction == "ClusterQueueStopped" and status.is_requeue_pending)
    ):
        return _build_stopped_queue_diagnosis(queue_reference, "")
    explanation = (
        f"ClusterQueue {match[2]} is inactive. Its status could not be read, so gpustall cannot tell whether it is "
        "stopped or lacks a flavor or an admission check."
    )
    return KueueDiagnosis(
        causes.UNKNOWN, Outlook.UNKNOWN, explanation, root_object=queue_reference, needs_attention=True
    )


def _build_stopped_queue_diagnosis(queue_reference: str, policy: str) -> KueueDiagnosis:
    kind, _, name = queue_reference.split("/", 2)
    explanation = f"{kind} {name} is stopped{f' (stopPolicy {policy})' if policy else ''}."
    return KueueDiagnosis(
        causes.QUEUE_STOPPED, Outlook.DELIBERATE, explanation, root_object=queue_reference, needs_attention=True
    )


def _build_missing_queue_diagnosis(queue_reference: str, route: QueueChain) -> KueueDiagnosis:
    kind, namespace, name = queue_reference.split("/", 2)
    if kind == "ClusterQueue":
        explanation = f"ClusterQueue {name}, to which LocalQueue {route.local_name} points, does not exist."
    else:
        explanation = f"LocalQueue {name} does not exist in namespace {namespace}." if name else "No queue is named."
    return KueueDiagnosis(causes.QUEUE_MISSING, Outlook.STUCK, explanation, root_object=queue_reference)


def _diagnose_message(
    snapshot: Snapshot, status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger
) -> KueueDiagnosis | None:
    message = status.message
    if "has failed admission checks" in message and (
        diagnosis := checks.diagnose_failed_checks(snapshot, status, route)
    ):
        return diagnosis
    if (
        message in ("", status.eviction_message)
        or _UNATTEMPTED_MESSAGE.search(message)
        or _QUEUE_MESSAGE.match(message)
    ):
        return None
    if "namespace doesn't match ClusterQueue selector" in message:
        explanation = f"The namespaceSelector of {route.title} does not select namespace {route.namespace}."
        queue_reference = route.local_reference
        return KueueDiagnosis(
            causes.NAMESPACE_NOT_ALLOWED, Outlook.STUCK, explanation, root_object=queue_reference, is_queued=False
        )
    if _CYCLE_CONFLICT_MESSAGE.search(message):
        return KueueDiagnosis(causes.QUOTA_IN_USE, Outlook.QUEUED, "Another Workload got the quota first.")
    if _PREEMPTION_MESSAGE.search(message):
        explanation = f"Other Workloads are using the quota of {route.title}."
        return KueueDiagnosis(
            causes.QUOTA_IN_USE, Outlook.QUEUED, explanation, evidence=(f'Kueue reports: "{message}"',)
        )
    if "released TAS reservations" in message:
        explanation = "It fits in its topology once the pods of Workloads that have left are gone."
        return KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.QUEUED, explanation)
    for pattern, cause, outlook in _MESSAGE_RULES:
        if pattern.search(message):
            explanation = f'{_EXPLANATION_PREFIXES[cause]} Kueue reports: "{message}"'
            is_queued = cause not in _UNQUEUED_CAUSES and status.reason != "Inadmissible"
            needs_attention = cause is causes.ADMISSION_ERROR
            return KueueDiagnosis(cause, outlook, explanation, is_queued=is_queued, needs_attention=needs_attention)
    return _diagnose_detailed_reason(status, route, ledger) or build_unrecognised_diagnosis(status)._replace(
        is_queued=status.reason != "Inadmissible"
    )
