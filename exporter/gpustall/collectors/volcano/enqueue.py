"""Why a Pending PodGroup is not enqueued, from the sums that Volcano's enqueue action compares."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpustall.analysis.capacity import Outage, build_repaired_node
from gpustall.analysis.outlook import sort_gpus_first
from gpustall.analysis.pools import build_pod_pool, is_schedulable
from gpustall.analysis.queues import (
    QueueRefusalReason,
    UsageGetter,
    find_queue_refusal,
    iter_queue_and_ancestors,
    sum_sibling_guarantees,
)
from gpustall.analysis.scheduling.explanations import describe_amount
from gpustall.collectors.volcano import causes, remedies
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.gang import DiagnosedGang, Gang
from gpustall.core.text import format_list
from gpustall.domain.events import Event, events_of
from gpustall.domain.findings import Cause, Outlook, Step
from gpustall.domain.nodes import Node
from gpustall.domain.podgroups import POD_GROUPS, PodGroup, Queue
from gpustall.domain.resources import Amounts, format_amount, is_gpu
from gpustall.domain.store import Store

# The overcommit plugin's default.
_OVERCOMMIT_FACTOR = 1.2
_CLUSTER_SCOPE = ""
# Kubernetes records a repeating event only once in 5 minutes.
_MAX_EVENT_AGE_SECONDS = 900.0
_QUEUEING_MESSAGES = ("resource in cluster is overused", "queue resource quota insufficient")


class Allocatable(NamedTuple):
    total: Amounts
    # Of the nodes that are Ready and not cordoned.
    schedulable: Amounts
    # Without the broken nodes that take no pods.
    in_service: Amounts
    # Each broken node as it would be after a repair, with the amounts that this would add to `in_service`.
    repairs: tuple[tuple[Node, Amounts], ...]


def sum_allocatable(nodes: Store[Node] | None, outages: Iterable[Outage]) -> Allocatable | None:
    if nodes is None or not nodes.covers(""):
        return None
    total: Counter[str] = Counter()
    schedulable: Counter[str] = Counter()
    for node in nodes:
        total.update(node.allocatable)
        schedulable.update(node.allocatable if node.ready and not node.is_cordoned else ())
    in_service, repairs = total.copy(), []
    for outage in outages:
        node, repaired_node = outage.node, build_repaired_node(outage)
        added = Counter(repaired_node.allocatable)
        if is_schedulable(node):
            added -= Counter(node.allocatable)
        elif outage.is_transient:
            continue
        else:
            in_service.subtract(node.allocatable)
        repairs.append((repaired_node, dict(added)))
    return Allocatable(dict(total), dict(schedulable), dict(in_service), tuple(repairs))


def diagnose_queue_refusal(
    gang: Gang, queues: Store[Queue] | None, requested: Amounts, get_usage: UsageGetter
) -> GroupDiagnosis | None:
    if (refusal := find_queue_refusal(queues, gang.group.queue, requested, get_usage)) is None:
        return None
    cause = causes.QUEUE_QUOTA
    if refusal.reason in (QueueRefusalReason.MISSING, QueueRefusalReason.CLOSED):
        cause = causes.NOT_ENQUEUED if gang.group.phase == "Pending" else causes.QUEUE_UNAVAILABLE
    diagnosis = gang.build_diagnosis(cause, refusal.explanation)
    return diagnosis._replace(
        is_stuck=refusal.outlook is Outlook.STUCK,
        has_uncertain_holders=refusal.outlook is Outlook.UNKNOWN,
        evidence=refusal.evidence,
        resource=refusal.resource,
        steps=remedies.build_refusal_steps(refusal),
    )


def diagnose_group_size(gang: Gang, allocatable: Allocatable | None) -> GroupDiagnosis | None:
    """Returns a diagnosis if the minResources of `gang` exceed the cluster, or the part of it that is in service."""
    requested = gang.group.min_resources
    for resource in sort_gpus_first(requested):
        if allocatable is None or requested[resource] <= (in_service := allocatable.in_service.get(resource, 0)):
            continue
        total, missing = allocatable.total.get(resource, 0), _sum_repairs(gang, allocatable, resource)
        needs = f"it needs {describe_amount(resource, requested[resource])}"
        diagnosis = gang.build_diagnosis(causes.NOT_ENQUEUED, "")._replace(resource=resource)
        if requested[resource] <= in_service + sum(missing.values()):
            return diagnosis._replace(
                explanation=f"{needs}, and all nodes together have {format_amount(resource, in_service)}, "
                f"because GPUs are out of service on {format_list(missing, 3)}",
                steps=(remedies.RESTORE_GPUS,),
                depends_on=frozenset(f"Node//{node}" for node in missing),
            )
        nodes, amount = (
            ("all nodes together", total) if requested[resource] > total else ("the nodes in service", in_service)
        )
        explanation = f"{needs}, and {nodes} have {format_amount(resource, amount)}"
        return diagnosis._replace(explanation=explanation, steps=(remedies.TOO_LARGE,))
    return None


def _sum_repairs(gang: Gang, allocatable: Allocatable, resource: str) -> dict[str, int]:
    """Returns the amount of `resource` that each broken node would add, for the nodes that `gang` may use.

    Without its pods or its Job, every node counts, as it does in Volcano's own sum.
    """
    specs = {pod.spec.digest: pod.spec for pod in gang.waiting_pods if resource in pod.spec.requests}
    pools = tuple(map(build_pod_pool, specs.values())) or (gang.job_pools if is_gpu(resource) else ())
    return {
        node.name: added[resource]
        for node, added in allocatable.repairs
        if resource in added and (not pools or any(pool.has_node(node) for pool in pools))
    }


def add_event_evidence(
    diagnosis: GroupDiagnosis, group: PodGroup, events: Store[Event], now: float, *, are_limits_known: bool
) -> GroupDiagnosis:
    """Quotes the reason that a plugin has recently given for refusing `group`. Its Warning events give none.

    The reason is the same for a limit that is in use as for one that is too small, unless `are_limits_known`.
    """
    group_events = events_of(events, POD_GROUPS.kind, *group.key, group.uid)
    event = next(
        (candidate for candidate in group_events if candidate.reason == "Unschedulable" and not candidate.is_warning),
        None,
    )
    if event is None or now - event.last_seen > _MAX_EVENT_AGE_SECONDS:
        return diagnosis
    is_quota = event.message.startswith("resource quota insufficient")
    return diagnosis._replace(
        evidence=(f"Volcano's reason: {event.message}",),
        steps=remedies.build_resource_quota_steps(group.namespace) if is_quota else (),
        # A limit that gpustall does not read is no sign that enqueue has stalled.
        fits=False,
        # If the group fits, the Event may be from when it did not.
        can_clear=diagnosis.can_clear and diagnosis.is_stuck,
        is_queued=are_limits_known and event.message.startswith(_QUEUEING_MESSAGES),
    )


class Reservations:
    """An Inqueue PodGroup's minResources count as used in its queues and in the cluster, even if it never starts."""

    def __init__(self, diagnosed_gangs: Iterable[DiagnosedGang], queues: Store[Queue] | None) -> None:
        # By queue, and under _CLUSTER.
        self.total: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stuck: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # By queue and resource, the stuck group that reserves the most.
        self.largest: dict[tuple[str, str], PodGroup] = {}
        for diagnosed in sorted(
            (candidate for candidate in diagnosed_gangs if candidate.gang.group.phase == "Inqueue"),
            key=lambda candidate: candidate.gang.group.key,
        ):
            group = diagnosed.gang.group
            is_stuck = not diagnosed.gang.bound_count and (
                not diagnosed.is_waiting or bool(diagnosed.diagnosis and diagnosed.diagnosis.is_stuck)
            )
            for scope in (_CLUSTER_SCOPE, *(queue.name for queue in iter_queue_and_ancestors(queues, group.queue))):
                self.total[scope].update(group.min_resources)
                for resource, amount in group.min_resources.items() if is_stuck else ():
                    self.stuck[scope][resource] += amount
                    if amount > self.largest.setdefault((scope, resource), group).min_resources[resource]:
                        self.largest[scope, resource] = group


class _ResourceLimit(NamedTuple):
    """Of one resource, in a queue or in the cluster."""

    scope: str
    resource: str
    requested: int
    # The amount that could be enqueued with nothing running, and the amount that is neither in use nor reserved.
    upper_bound: int
    available: int
    # The amount that stuck groups reserve.
    stuck_reserved: int

    @property
    def name(self) -> str:
        return f"queue {self.scope}" if self.scope else "the cluster"

    @property
    def request_text(self) -> str:
        return f"it needs {describe_amount(self.resource, self.requested)}"

    def format_quantity(self, amount: int) -> str:
        return format_amount(self.resource, max(0, amount))


class _EnqueueReason(NamedTuple):
    explanation: str
    step: Step
    # Set where waiting will not help.
    cause: Cause | None = None
    # Otherwise, the resource that the group waits for.
    resource: str = ""
    depends_on: frozenset[str] = frozenset()
    fits: bool = False
    has_uncertain_holders: bool = False


class EnqueueDiagnoser:
    """Checks Pending groups against free capacity. Create one for each report.

    `in_use` is None unless all pods and queues are known. `last_change_time` is when capacity was last seen to be
    freed or reserved, or None.
    """

    def __init__(
        self,
        queues: Store[Queue] | None,
        allocatable: Allocatable,
        in_use: Amounts | None,
        reservations: Reservations,
        errors: Sequence[str],
        last_change_time: float | None,
        predict_cluster_outlook: Callable[[str, int], Outlook],
    ) -> None:
        self._predict_cluster_outlook = predict_cluster_outlook
        self._queues = queues
        self._allocatable = allocatable
        self._in_use = in_use
        self._reserved = reservations
        self._errors = tuple(errors)
        self._last_change_time = last_change_time
        # A backlog has thousands of groups, and few sizes.
        self._find_cached_reason = functools.cache(self._find_reason)

    def refine_diagnosis(self, group: PodGroup, diagnosis: GroupDiagnosis) -> GroupDiagnosis:
        """Returns `diagnosis` refined with capacity, for a Pending `group` whose size and queue state allow it."""
        reason = self._find_cached_reason(group.queue, *group.min_resources.items())
        if reason is None or (reason.cause is None and diagnosis.resource):
            return diagnosis
        if reason.cause is None:
            return diagnosis._replace(
                explanation=reason.explanation,
                resource=reason.resource,
                steps=(reason.step,),
                can_clear=False,
                has_uncertain_holders=reason.has_uncertain_holders,
            )
        # Guarantees are in the queues' specs, whereas capacity and reservations change all the time.
        is_volatile = reason.cause is causes.NOT_ENQUEUED and reason.step is not remedies.FREE_THE_CLUSTER
        start_time = diagnosis.grace_start_time
        if is_volatile and self._last_change_time is not None:
            start_time = max(start_time or 0, self._last_change_time)
        return diagnosis._replace(
            cause=reason.cause,
            explanation=reason.explanation,
            is_stuck=True,
            has_uncertain_holders=False,
            resource="",
            evidence=self._errors if reason.fits else (),
            steps=(reason.step,),
            depends_on=reason.depends_on,
            fits=reason.fits,
            grace_start_time=start_time,
            can_clear=is_volatile,
            needs_observation=is_volatile,
        )

    def _find_reason(self, queue: str, *amounts: tuple[str, int]) -> _EnqueueReason | None:
        requested = {resource: amount for resource, amount in amounts if amount}
        limits = [
            limit
            for resource in sort_gpus_first(requested)
            for limit in self._iter_limits(queue, resource, requested[resource])
        ]
        if exceeded_limits := [limit for limit in limits if limit.requested > limit.upper_bound]:
            explanation = (
                f"{exceeded_limits[0].request_text}, and other queues' guarantees leave "
                f"{exceeded_limits[0].format_quantity(exceeded_limits[0].upper_bound)}"
            )
            return _EnqueueReason(
                f"{explanation} for {exceeded_limits[0].name}", remedies.OVER_GUARANTEES, causes.QUEUE_QUOTA
            )
        if blocked_limits := [limit for limit in limits if limit.requested + limit.stuck_reserved > limit.upper_bound]:
            return self._build_reservation_reason(blocked_limits[0])
        if self._in_use is None:
            return None
        if not (exhausted_limits := [limit for limit in limits if limit.requested > limit.available]):
            numbers = (
                f" ({limits[0].request_text}, and {limits[0].format_quantity(limits[0].available)} are free)"
                if limits
                else ""
            )
            explanation = f"it fits in its queue and in the cluster{numbers}, but Volcano does not admit it"
            return _EnqueueReason(explanation, remedies.READ_ERRORS, causes.NOT_ENQUEUED, fits=True)
        limit = exhausted_limits[0]
        if all(exhausted.requested <= exhausted.available + exhausted.stuck_reserved for exhausted in exhausted_limits):
            return self._build_reservation_reason(limit)
        outlooks = {
            exhausted: self._predict_cluster_outlook(exhausted.resource, exhausted.requested)
            for exhausted in exhausted_limits
            if exhausted.scope == _CLUSTER_SCOPE
        }
        if stuck_limit := next(
            (exhausted for exhausted, outlook in outlooks.items() if outlook is Outlook.STUCK), None
        ):
            explanation = f"{stuck_limit.request_text}, and work that does not end leaves too little in the cluster"
            return _EnqueueReason(explanation, remedies.FREE_THE_CLUSTER, causes.NOT_ENQUEUED)
        wait_step = remedies.WAIT_FOR_QUEUE if limit.scope else remedies.WAIT_FOR_CLUSTER
        return _EnqueueReason(
            f"{limit.request_text}, and {limit.name} has {limit.format_quantity(limit.available)} left",
            wait_step,
            None,
            limit.resource,
            has_uncertain_holders=Outlook.UNKNOWN in outlooks.values(),
        )

    def _iter_limits(self, name: str, resource: str, requested: int) -> Iterator[_ResourceLimit]:
        def build_limit(scope: str, upper_bound: int, unused: int) -> _ResourceLimit:
            reserved, stuck_reserved = self._reserved.total[scope][resource], self._reserved.stuck[scope][resource]
            return _ResourceLimit(scope, resource, requested, upper_bound, unused - reserved, stuck_reserved)

        total, schedulable = self._allocatable.total.get(resource, 0), self._allocatable.schedulable.get(resource, 0)
        yield build_limit(
            _CLUSTER_SCOPE, int(total * _OVERCOMMIT_FACTOR), schedulable - (self._in_use or {}).get(resource, 0)
        )
        for queue in iter_queue_and_ancestors(self._queues, name):
            # A capability of 0 means no limit, or has already been reported.
            capability = queue.capability.get(resource) or total
            upper_bound = min(capability, total - sum_sibling_guarantees(self._queues, queue, resource))
            yield build_limit(queue.name, upper_bound, upper_bound - queue.allocated.get(resource, 0))

    def _build_reservation_reason(self, limit: _ResourceLimit) -> _EnqueueReason:
        holder = self._reserved.largest[limit.scope, limit.resource]
        explanation = (
            f"{limit.request_text}, and PodGroup {holder.namespace}/{holder.name}, which is enqueued but does not "
            f"start, "
            f"reserves {limit.format_quantity(holder.min_resources[limit.resource])} in {limit.name}"
        )
        text = "Check the PodGroup that holds the reservation. Fixing or deleting its job releases it."
        step = remedies.build_describe_group_step(text, holder.namespace, holder.name)
        return _EnqueueReason(
            explanation, step, causes.NOT_ENQUEUED, depends_on=frozenset([POD_GROUPS.reference(holder)])
        )
