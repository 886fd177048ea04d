"""Kueue's Workloads, in v1beta1 and v1beta2."""

import re
from collections import Counter
from enum import Enum, auto
from typing import Any

from gpustall.domain.kueue_wire import WireAdmission, WirePodSet, WireRequeueState, WireWorkload, WireWorkloadStatus
from gpustall.domain.objects import (
    FrozenStruct,
    Kind,
    Owner,
    Record,
    WireCondition,
    extract_record_fields,
    intern_value,
    to_timestamp,
)
from gpustall.domain.pod_spec import convert_pod_spec
from gpustall.domain.resources import parse_amounts

GROUP = "kueue.x-k8s.io"
# v1beta1 goes through Kueue's conversion webhook where both are served, and so fails while Kueue is down.
VERSIONS = ("v1beta2", "v1beta1")
MAX_MESSAGE_LENGTH = 32768
# The message of MultiKueue's admission check. Versions without status.clusterName name the worker only here.
_WORKER_CLUSTER = re.compile(r'The workload (?:was admitted|got reservation) on "([^"]{1,253})"')
_PREEMPTOR = re.compile(r"Preempted to accommodate a workload \(UID: ([\w-]{1,64})")

# Amounts in a form that can be hashed, sorted by resource.
Requests = tuple[tuple[str, int], ...]


class WorkloadPhase(Enum):
    WAITING = auto()
    # It holds quota and is not admitted yet.
    RESERVED = auto()
    ADMITTED = auto()
    # By Kueue.
    DEACTIVATED = auto()
    # Finished, being deleted, or put on hold by its owner.
    INACTIVE = auto()


class PodSet(FrozenStruct, frozen=True):
    name: str
    count: int
    # Below `count` where Kueue may admit it in part.
    min_count: int
    # Of one pod.
    requests: Requests
    node_selector: tuple[tuple[str, str], ...]
    # The node label whose value all its pods must share.
    topology_level: str
    # Its tolerations and node affinity, to identify the Workloads that Kueue treats as equivalent.
    constraints: Any


class AdmissionCheck(FrozenStruct, frozen=True):
    name: str
    state: str
    message: str


class WorkloadStatus(FrozenStruct, frozen=True):
    """The fields that determine a diagnosis. The Workloads of a batch submission share one instance."""

    phase: WorkloadPhase
    queue: str = ""
    pod_sets: tuple[PodSet, ...] = ()
    # Of all its pods. The status gives them where it differs from the spec, as after a partial admission.
    requests: Requests = ()
    # Of QuotaReserved=False.
    reason: str = ""
    message: str = ""
    # Of Evicted=True, which stays while the Workload waits again.
    eviction: str = ""
    eviction_message: str = ""
    # Requeued=False: it has not been put back in its queue since the eviction.
    is_requeue_pending: bool = False
    requeue_count: int = 0
    requeue_at: float | None = None
    # Set while it holds quota.
    cluster_queue: str = ""
    # Those that are not Ready.
    checks: tuple[AdmissionCheck, ...] = ()
    pods_not_ready: bool = False
    priority: int = 0
    # Requeued=True: it is back in its queue after an eviction.
    is_requeued: bool = False
    # WaitingForReplacementPods=True: its pod group has fewer live pods than it needs.
    lacks_pods: bool = False
    # The total of each pod set after Kueue's exclusions and transformations. Empty until Kueue has tried it.
    pod_set_requests: tuple[tuple[str, Requests], ...] = ()
    # The flavor of each amount that it reserves, as (flavor, resource, amount).
    reservations: tuple[tuple[str, str, int], ...] = ()
    # maximumExecutionTimeSeconds, or 0 if it has none.
    max_execution_seconds: int = 0


class EvictionHistory(FrozenStruct, frozen=True):
    """The evictions of a Workload, which remain in its status after it is admitted again."""

    # The number of evictions by reason. Empty for versions without status.schedulingStats.
    counts: tuple[tuple[str, int], ...]
    # The reason of the latest eviction, or empty if the conditions no longer give it.
    last_reason: str
    # Whether it has reserved quota since the latest eviction.
    is_readmitted: bool
    # When it reserved quota if `is_readmitted`, and otherwise when it was evicted.
    changed_at: float | None
    # The UID of the Workload for which it was last preempted, if the message gives it.
    preemptor_uid: str = ""


class KueueWorkload(Record, frozen=True):
    status: WorkloadStatus
    # Kueue tries the lowest first: the negated priority, and when it joined the queue.
    order: tuple[int, float]
    # When it began to wait in its present phase.
    since: float | None
    # The latest change of a condition, which shows that Kueue was running then.
    last_transition_time: float
    evictions: EvictionHistory | None = None
    # The worker cluster to which MultiKueue has dispatched it.
    worker_cluster: str = ""
    # PodsReady=True. Kueue sets that condition only with waitForPodsReady.
    are_pods_ready: bool = False
    # When Kueue deactivates it for exceeding maximumExecutionTimeSeconds. Set only while it is admitted.
    deadline: float | None = None
    # It is being deleted, and Kueue has not released its quota.
    is_unreleased: bool = False


_INACTIVE_STATUS = WorkloadStatus(WorkloadPhase.INACTIVE)


def _convert_pod_set(wire: WirePodSet) -> PodSet:
    spec = convert_pod_spec(wire.template.spec)
    return PodSet(
        name=wire.name,
        count=wire.count,
        min_count=wire.count if wire.min_count is None else wire.min_count,
        requests=tuple(sorted(spec.requests.items())),
        node_selector=tuple(sorted(spec.node_selector.items())),
        topology_level=wire.topology_request.required if wire.topology_request else "",
        constraints=(spec.constraints.tolerations, spec.constraints.node_terms),
    )


def _sum_requests(pod_sets: tuple[PodSet, ...], status: WireWorkloadStatus, phase: WorkloadPhase) -> Requests:
    assignments = status.admission.pod_set_assignments if status.admission and phase is WorkloadPhase.ADMITTED else []
    reported_requests = [assignment.resource_usage for assignment in assignments if assignment.resource_usage] or [
        request.resources for request in status.resource_requests
    ]
    total: Counter[str] = Counter()
    for request in reported_requests:
        total.update(parse_amounts(request))
    for pod_set in () if reported_requests else pod_sets:
        total.update({resource: amount * pod_set.count for resource, amount in pod_set.requests})
    return tuple(sorted((+total).items()))


def _list_reservations(admission: WireAdmission | None) -> tuple[tuple[str, str, int], ...]:
    return tuple(
        (assignment.flavors[resource], resource, amount)
        for assignment in (admission.pod_set_assignments if admission else ())
        for resource, amount in parse_amounts(assignment.resource_usage).items()
        if resource in assignment.flavors
    )


def _find_deactivation_condition(wire: WireWorkload) -> WireCondition | None:
    """Returns the condition that shows a deactivation by Kueue, or None. A manual one has only the generic reason."""
    for condition in wire.status.conditions:
        if condition.type == "DeactivationTarget" and condition.status == "True":
            return condition
        has_reason = (
            condition.reason.startswith(("DeactivatedDueTo", "InactiveWorkload"))
            and condition.reason != "InactiveWorkload"
        )
        if condition.type in ("Evicted", "QuotaReserved") and (has_reason or "deactivated due to" in condition.message):
            return condition
    return None


def _determine_phase(
    wire: WireWorkload, true_conditions: dict[str, WireCondition], false_conditions: dict[str, WireCondition]
) -> WorkloadPhase:
    on_hold = "QuotaReserved" in false_conditions and false_conditions["QuotaReserved"].reason == "OnHold"
    if "Finished" in true_conditions or wire.metadata.deletion_timestamp or on_hold:
        return WorkloadPhase.INACTIVE
    if not wire.spec.active:
        rejected = any(check.state == "Rejected" for check in wire.status.admission_checks)
        return WorkloadPhase.DEACTIVATED if rejected or _find_deactivation_condition(wire) else WorkloadPhase.INACTIVE
    if "Admitted" in true_conditions:
        return WorkloadPhase.ADMITTED
    return WorkloadPhase.RESERVED if "QuotaReserved" in true_conditions else WorkloadPhase.WAITING


def _convert_status(
    wire: WireWorkload, true_conditions: dict[str, WireCondition], false_conditions: dict[str, WireCondition]
) -> WorkloadStatus:
    if (phase := _determine_phase(wire, true_conditions, false_conditions)) is WorkloadPhase.INACTIVE:
        return _INACTIVE_STATUS
    status, pod_sets = wire.status, intern_value(tuple(map(_convert_pod_set, wire.spec.pod_sets)))
    # Before QuotaReserved existed, Admitted carried the reason.
    refusal = false_conditions.get("QuotaReserved") or false_conditions.get("Admitted")
    if refusal is None or refusal.reason == "NoReservation":
        refusal = WireCondition()
    eviction = (
        _find_deactivation_condition(wire) if phase is WorkloadPhase.DEACTIVATED else true_conditions.get("Evicted")
    ) or WireCondition()
    requeue = status.requeue_state or WireRequeueState()
    checks = [check for check in status.admission_checks if check.state != "Ready"]
    return intern_value(
        WorkloadStatus(
            phase=phase,
            queue=wire.spec.queue_name,
            pod_sets=pod_sets,
            requests=_sum_requests(pod_sets, status, phase),
            reason=refusal.reason,
            message=refusal.message[:MAX_MESSAGE_LENGTH],
            eviction=eviction.reason,
            eviction_message=eviction.message[:MAX_MESSAGE_LENGTH],
            is_requeue_pending="Requeued" in false_conditions,
            requeue_count=requeue.count,
            requeue_at=None
            if phase is WorkloadPhase.WAITING and "Requeued" in true_conditions
            else to_timestamp(requeue.requeue_at),
            cluster_queue=status.admission.cluster_queue if status.admission else "",
            checks=tuple(
                AdmissionCheck(check.name, check.state, check.message[:MAX_MESSAGE_LENGTH]) for check in checks
            ),
            pods_not_ready=phase is WorkloadPhase.ADMITTED and "PodsReady" in false_conditions,
            priority=wire.spec.priority,
            is_requeued="Requeued" in true_conditions,
            lacks_pods="WaitingForReplacementPods" in true_conditions,
            pod_set_requests=tuple(
                (request.name, tuple(sorted(parse_amounts(request.resources).items())))
                for request in status.resource_requests
            ),
            reservations=_list_reservations(status.admission),
            max_execution_seconds=wire.spec.maximum_execution_time_seconds,
        )
    )


def _convert_evictions(status: WireWorkloadStatus) -> EvictionHistory | None:
    evicted = next((condition for condition in status.conditions if condition.type == "Evicted"), None)
    if evicted is None:
        return None
    counts: Counter[str] = Counter()
    for eviction in status.scheduling_stats.evictions if status.scheduling_stats else ():
        counts[eviction.reason] += eviction.count
    # A new reservation sets the condition to False, replaces its reason, and prefixes its message.
    is_readmitted = evicted.status != "True"
    previous_reason = "Preempted" if evicted.message.startswith("Previously: Preempted") else ""
    return EvictionHistory(
        counts=tuple(counts.most_common()),
        last_reason=previous_reason if is_readmitted else evicted.reason,
        is_readmitted=is_readmitted,
        changed_at=to_timestamp(evicted.last_transition_time),
        preemptor_uid=match[1] if (match := _PREEMPTOR.search(evicted.message)) else "",
    )


def _get_worker_cluster(status: WireWorkloadStatus) -> str:
    matches = (_WORKER_CLUSTER.match(check.message) for check in status.admission_checks)
    return intern_value(status.cluster_name or next((match[1] for match in matches if match), ""))


def _compute_deadline(wire: WireWorkload, admitted: WireCondition | None) -> float | None:
    limit_seconds = wire.spec.maximum_execution_time_seconds
    if not (limit_seconds and admitted and (admission_time := to_timestamp(admitted.last_transition_time))):
        return None
    return admission_time + limit_seconds - wire.status.accumulated_past_execution_time_seconds


def _convert_workload(wire: WireWorkload) -> KueueWorkload:
    conditions, fields = wire.status.conditions, extract_record_fields(wire.metadata)
    true_conditions = {condition.type: condition for condition in conditions if condition.status == "True"}
    false_conditions = {condition.type: condition for condition in conditions if condition.status == "False"}
    status = _convert_status(wire, true_conditions, false_conditions)
    if fields["owner"] is None and wire.metadata.owner_references:
        # A pod group's Workload has no controller. Its owners are its pods, and perhaps their StatefulSet.
        first = min(wire.metadata.owner_references, key=lambda reference: (reference.kind == "Pod", reference.name))
        fields["owner"] = Owner(first.api_version.rpartition("/")[0], first.kind, first.name, first.uid)
    phase_condition = true_conditions.get("QuotaReserved") or true_conditions.get("Evicted")
    times = [timestamp for condition in conditions if (timestamp := to_timestamp(condition.last_transition_time))]
    # A restored Workload is younger than its conditions.
    earliest_time = min(filter(None, (fields["created"], *times)), default=None)
    since = (to_timestamp(phase_condition.last_transition_time) if phase_condition else None) or earliest_time
    enqueue_time = since if status.eviction in ("PodsReadyTimeout", "AdmissionCheck") else fields["created"]
    return KueueWorkload(
        **fields,
        status=status,
        order=(-wire.spec.priority, enqueue_time or 0.0),
        since=since,
        last_transition_time=max(times, default=0.0),
        evictions=_convert_evictions(wire.status),
        worker_cluster=_get_worker_cluster(wire.status),
        are_pods_ready="PodsReady" in true_conditions,
        deadline=_compute_deadline(wire, true_conditions.get("Admitted")),
        is_unreleased=bool(fields["deleted"])
        and "QuotaReserved" in true_conditions
        and "Finished" not in true_conditions,
    )


WORKLOADS = Kind(
    kind="Workload",
    group=GROUP,
    plural="workloads",
    versions=VERSIONS,
    is_custom=True,
    wire_type=WireWorkload,
    convert=_convert_workload,
)


def get_unadmitted_batch_key(workload: KueueWorkload) -> tuple[str, WorkloadStatus] | None:
    """Returns the key of the Workloads that share a diagnosis, or None if `workload` is admitted or inactive."""
    return (
        None
        if workload.status.phase in (WorkloadPhase.ADMITTED, WorkloadPhase.INACTIVE)
        else (workload.namespace, workload.status)
    )


def get_reserving_queue(workload: KueueWorkload) -> str | None:
    """Returns the ClusterQueue in which `workload` reserves quota, or None."""
    return (
        workload.status.cluster_queue
        if workload.status.phase in (WorkloadPhase.RESERVED, WorkloadPhase.ADMITTED)
        else None
    )
