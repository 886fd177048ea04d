"""Finds what keeps one PodGroup from running, from its pods, its queue and the log."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

from gpustall.analysis.gpus import count_gpu_devices
from gpustall.analysis.queue_holders import QueueHolders
from gpustall.analysis.queues import iter_queue_and_ancestors
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.message import parse_message
from gpustall.collectors.volcano import causes, remedies
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.enqueue import Allocatable, diagnose_group_size, diagnose_queue_refusal
from gpustall.collectors.volcano.gang import Gang
from gpustall.collectors.volcano.log_diagnosis import (
    CLUSTER_IS_FULL,
    NO_NODE_MATCHES,
    LogDiagnoser,
    attribute_to_closed_queue,
    is_denial,
)
from gpustall.collectors.volcano.logs.predicates import is_transient_reason
from gpustall.core.text import format_count
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey, find_condition
from gpustall.domain.podgroups import PodGroup, Queue
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.store import Store

# Causes of pods that the allocate action never gets to, and that the scheduling collector reports.
_UNATTEMPTED_CAUSES = (WaitCause.NO_SCHEDULER, WaitCause.SCHEDULING_GATE)
_QUEUE_CAUSES = (WaitCause.QUEUE_QUOTA, WaitCause.QUEUE_UNAVAILABLE)
_UNSPECIFIC_CAUSES = (WaitCause.UNKNOWN, WaitCause.GANG_INCOMPLETE)


@dataclass(frozen=True)
class GangDiagnoser:
    pod_diagnoses: Mapping[ObjectKey, SchedulingDiagnosis]
    log: LogDiagnoser
    queues: Store[Queue] | None
    allocatable: Allocatable | None
    queue_holders: QueueHolders

    def build_queue_context(self, name: str) -> Hashable:
        """Returns the cache context that the diagnoses of all groups in queue `name` share."""
        queues = tuple(iter_queue_and_ancestors(self.queues, name))
        holders = any(queue.capability for queue in queues) and self.queue_holders.context
        return self.queues and self.queues.covers(""), queues, holders, self.allocatable

    def build_group_context(self, group: PodGroup, pods: Collection[ObjectKey]) -> Hashable:
        """Returns the cache context of `group`: the diagnoses of `pods`, and its state in the log."""
        return *map(self.pod_diagnoses.get, pods), self.log.build_group_context(f"{group.namespace}/{group.name}", pods)

    def diagnose_gang(self, gang: Gang) -> GroupDiagnosis | None:
        group = gang.group
        blocker, pod_diagnosis = self._find_blocker(gang)
        if diagnosis := self._diagnose_bind_failure(gang):
            return diagnosis
        # A Running group's phase can be out of date, but only its pods can show that.
        is_phase_reliable = group.phase != "Running" or (
            gang.has_pod_data and bool(gang.waiting_pods or gang.rejecting_nodes)
        )
        if (
            is_phase_reliable
            and gang.missing_count > 0
            and gang.bound_count
            and (gang.has_pod_data or group.phase == "Unknown")
        ):
            return self._diagnose_partial_gang(gang, blocker, pod_diagnosis)
        if gang.rejecting_nodes and _is_blocked_by_rejections(gang):
            return gang.build_diagnosis(causes.GANG_STUCK, _format_rejections(gang))._replace(
                rejecting_nodes=gang.rejecting_nodes,
                grace_start_time=_find_partial_start_time(gang),
                may_succeed_on_retry=_may_avoid_rejection(gang),
            )
        # Volcano goes on to log that a closed queue is overused, and the pods keep their last message.
        if gang.is_waiting and (diagnosis := self._diagnose_unavailable_queue(gang)):
            return diagnosis._replace(
                is_stuck=group.phase == "Pending" or (is_phase_reliable and gang.missing_count > 0)
            )
        if group.phase == "Pending":
            # Pods with a misspelt schedulerName are not Volcano's, so their group has nothing to enqueue for.
            if not gang.is_waiting or (pod_diagnosis and pod_diagnosis.fix.scheduler):
                return None
            return _attribute_to_pod(self._diagnose_pending_group(gang), blocker, pod_diagnosis)
        if gang.has_pod_data and not gang.waiting_pods:
            return None
        if pod_diagnosis and pod_diagnosis.cause in _UNATTEMPTED_CAUSES:
            return None
        lacks_pods = is_phase_reliable and gang.missing_count > 0
        if (
            lacks_pods
            and blocker
            and pod_diagnosis
            and pod_diagnosis.outlook is Outlook.STUCK
            and pod_diagnosis.cause not in _QUEUE_CAUSES
        ):
            return self._diagnose_stuck_gang(gang, blocker, pod_diagnosis)
        if diagnosis := self._diagnose_queue_limit(gang, pod_diagnosis):
            return diagnosis
        return (
            self._diagnose_from_log_or_condition(gang)
            if lacks_pods and not (pod_diagnosis and _may_get_capacity(pod_diagnosis))
            else None
        )

    def _diagnose_unavailable_queue(self, gang: Gang) -> GroupDiagnosis | None:
        if self.queues is None and gang.log_name in self.log.closed_queue_refusals:
            return attribute_to_closed_queue(gang.build_diagnosis(causes.QUEUE_UNAVAILABLE, ""))
        return diagnose_queue_refusal(gang, self.queues, {}, self.queue_holders.get_usage)

    def _diagnose_from_log_or_condition(self, gang: Gang) -> GroupDiagnosis | None:
        """Returns a suspected diagnosis from the log or the group's condition, for when its pods give no cause."""
        condition = _get_condition_evidence(gang.group)
        if log_diagnosis := self.log.diagnose_rollback(gang.log_name):
            return gang.build_diagnosis(log_diagnosis.cause, log_diagnosis.explanation)._replace(
                is_stuck=log_diagnosis.is_stuck,
                is_suspected=True,
                is_from_log=True,
                grace_start_time=log_diagnosis.grace_start_time,
                needs_observation=True,
                may_succeed_on_retry=log_diagnosis.may_succeed_on_retry,
                pod=log_diagnosis.pod,
                tried_nodes=log_diagnosis.tried_nodes,
                evidence=(*log_diagnosis.evidence, *condition),
                depends_on=self._list_missing_nodes(gang),
            )
        if gang.waiting_pods or not condition:
            return None
        message = parse_message(condition[0])
        if (
            not message.origin
            or not message.origin.clauses
            or any(is_transient_reason(c.text) for c in message.origin.clauses)
        ):
            return None
        diagnosis = gang.build_diagnosis(causes.GANG_STUCK, NO_NODE_MATCHES)
        return diagnosis._replace(
            pod=message.origin_pod, evidence=condition, is_suspected=True, depends_on=self._list_missing_nodes(gang)
        )

    def _list_missing_nodes(self, gang: Gang) -> frozenset[str]:
        """Returns references to the broken nodes without which the cluster is too small for `gang`."""
        too_large = diagnose_group_size(gang, self.allocatable)
        return too_large.depends_on if too_large else frozenset()

    def _find_blocker(self, gang: Gang) -> tuple[Pod | None, SchedulingDiagnosis | None]:
        diagnosed_pods = [
            (pod, pod_diagnosis) for pod in gang.waiting_pods if (pod_diagnosis := self.pod_diagnoses.get(pod.key))
        ]
        if not diagnosed_pods:
            return None, None
        return min(
            diagnosed_pods, key=lambda p: (p[1].outlook is not Outlook.STUCK, p[1].blocking_pod != p[0].key, p[0].name)
        )

    def _diagnose_bind_failure(self, gang: Gang) -> GroupDiagnosis | None:
        for pod in gang.waiting_pods:
            pod_diagnosis = self.pod_diagnoses.get(pod.key)
            if log_diagnosis := self.log.diagnose_bind_failure(f"{pod.namespace}/{pod.name}"):
                evidence = log_diagnosis.evidence
            elif (
                pod_diagnosis
                and pod_diagnosis.cause is WaitCause.BIND_FAILED
                and pod_diagnosis.blocking_pod in (None, pod.key)
            ):
                evidence = pod_diagnosis.evidence or (pod_diagnosis.explanation,)
            else:
                continue
            diagnosis = gang.build_diagnosis(causes.BIND_FAILED, f"binding pod {pod.name} to a node fails")
            is_denied = any(map(is_denial, evidence))
            diagnosis = diagnosis._replace(
                pod=pod.name,
                evidence=evidence,
                may_succeed_on_retry=not is_denied,
                pod_wait_start_time=None if is_denied else _find_clearable_wait_start(gang, pod_diagnosis),
            )
            if log_diagnosis is None:
                # The pod may have been queued for hours before its first refusal.
                return diagnosis._replace(needs_observation=True)
            is_in_status = pod_diagnosis is not None and pod_diagnosis.cause is WaitCause.BIND_FAILED
            return diagnosis._replace(
                is_from_log=True,
                grace_start_time=log_diagnosis.grace_start_time,
                grace_period=None if is_in_status else log_diagnosis.grace_period,
            )
        return None

    def _diagnose_partial_gang(
        self, gang: Gang, blocker: Pod | None, pod_diagnosis: SchedulingDiagnosis | None
    ) -> GroupDiagnosis:
        gpus = sum(count_gpu_devices(pod.spec.requests) for pod in gang.bound_pods)
        explanation = f"it needs {format_count(gang.group.min_member, 'pod')} and has {gang.bound_count} on nodes"
        if gpus:
            explanation += f", with {format_count(gpus, 'GPU')} idle"
        if gang.rejecting_nodes:
            explanation += f". {_format_rejections(gang).replace('its', 'Its', 1)}"
        elif blocker and pod_diagnosis:
            explanation += f". Pod {blocker.name} cannot be scheduled: {pod_diagnosis.explanation}"
        elif gang.has_pod_data and (absent := gang.missing_count - len(gang.waiting_pods)) > 0:
            explanation += f". It is missing {format_count(absent, 'pod')}"
        # While a gang binds or preempts, its other pods still have their old Unschedulable condition.
        is_blocked = pod_diagnosis is not None and pod_diagnosis.outlook is Outlook.STUCK and _has_all_pods(gang)
        has_uncertain_holders = pod_diagnosis is not None and pod_diagnosis.has_uncertain_holders
        is_queued = (
            pod_diagnosis is not None and pod_diagnosis.outlook is Outlook.QUEUED and bool(pod_diagnosis.resource)
        )
        waits_for_holders = (is_queued or has_uncertain_holders) and _has_all_pods(gang) and not gang.rejecting_nodes
        return gang.build_diagnosis(causes.PARTIAL_GANG, explanation)._replace(
            evidence=(*(pod_diagnosis.evidence if pod_diagnosis else ()), *_get_condition_evidence(gang.group)),
            pod=blocker.name if blocker else "",
            rejecting_nodes=gang.rejecting_nodes,
            tried_nodes=frozenset(pod_diagnosis.nodes if pod_diagnosis else ()),
            idle_pods=tuple(gang.bound_pods),
            depends_on=_list_node_references(pod_diagnosis),
            grace_start_time=_find_partial_start_time(gang) or _find_last_pod_time(gang) or gang.since,
            can_clear=not (is_blocked or gang.rejecting_nodes),
            is_queued=waits_for_holders and not has_uncertain_holders,
            has_uncertain_holders=waits_for_holders and has_uncertain_holders,
            # The objects do not show when a pod was deleted.
            needs_observation=not gang.waiting_pods,
            may_succeed_on_retry=not is_blocked and _may_avoid_rejection(gang),
            pod_wait_start_time=_find_clearable_wait_start(gang, pod_diagnosis),
        )

    def _diagnose_stuck_gang(self, gang: Gang, blocker: Pod, pod_diagnosis: SchedulingDiagnosis) -> GroupDiagnosis:
        rollback = self.log.rollbacks.get(gang.log_name)
        return gang.build_diagnosis(
            causes.GANG_STUCK, f"pod {blocker.name} cannot be scheduled, because {pod_diagnosis.explanation}"
        )._replace(
            evidence=(*pod_diagnosis.evidence, *self.log.build_rollback_evidence(gang.log_name)),
            pod=blocker.name,
            resource=pod_diagnosis.resource,
            rejecting_nodes=gang.rejecting_nodes,
            tried_nodes=frozenset((*pod_diagnosis.nodes, *(rollback.nodes if rollback else ()))),
            grace_start_time=_find_partial_start_time(gang) if gang.rejecting_nodes else gang.since,
            depends_on=_list_node_references(pod_diagnosis),
            # Its controller may still be creating the pods.
            can_clear=pod_diagnosis.cause is WaitCause.GANG_INCOMPLETE,
            pod_wait_start_time=_find_clearable_wait_start(gang, pod_diagnosis),
        )

    def _diagnose_pending_group(self, gang: Gang) -> GroupDiagnosis:
        queue_diagnosis = diagnose_queue_refusal(
            gang, self.queues, gang.group.min_resources, self.queue_holders.get_usage
        )
        if queue_diagnosis and queue_diagnosis.is_stuck:
            return queue_diagnosis
        too_large = diagnose_group_size(gang, self.allocatable)
        if gang.log_name in self.log.cluster_refusals:
            overused = gang.build_diagnosis(causes.CLUSTER_OVERUSED, CLUSTER_IS_FULL)._replace(is_stuck=False)
            return (too_large or overused)._replace(cause=causes.CLUSTER_OVERUSED)
        unexplained = gang.build_diagnosis(causes.NOT_ENQUEUED, "Volcano has not admitted it to its queue yet")
        # Volcano enqueues a group before it writes its conditions, so a Pending group that has one was refused.
        can_clear = not _get_condition_evidence(gang.group)
        return too_large or queue_diagnosis or unexplained._replace(is_stuck=False, can_clear=can_clear)

    def _diagnose_queue_limit(self, gang: Gang, pod_diagnosis: SchedulingDiagnosis | None) -> GroupDiagnosis | None:
        group, waiting = gang.group, gang.waiting_pods
        is_refused_by_queue = gang.log_name in self.log.queue_refusals or (
            pod_diagnosis is not None and pod_diagnosis.cause in _QUEUE_CAUSES
        )
        # A pod that was tried on the nodes has passed its queue.
        if not is_refused_by_queue and (
            not waiting or (pod_diagnosis and pod_diagnosis.cause not in _UNSPECIFIC_CAUSES)
        ):
            return None
        next_pod = waiting[0].spec.requests if waiting else {}
        requested = (gang.missing_count > 0 and group.min_resources) or next_pod
        if refused := diagnose_queue_refusal(gang, self.queues, requested, self.queue_holders.get_usage):
            # A job that has its minimum is running, whatever becomes of its other pods.
            return refused._replace(is_stuck=refused.is_stuck and gang.missing_count > 0)
        fair_share = gang.build_diagnosis(causes.QUEUE_QUOTA, f"queue {group.queue} has used its fair share")
        return (
            fair_share._replace(
                is_stuck=False, steps=(remedies.build_get_queue_step(group.queue), remedies.WAIT_FOR_QUEUE)
            )
            if is_refused_by_queue
            else None
        )


def _attribute_to_pod(
    diagnosis: GroupDiagnosis, blocker: Pod | None, pod_diagnosis: SchedulingDiagnosis | None
) -> GroupDiagnosis:
    """Returns `diagnosis`, linked to the finding of `blocker` if no node has enough of the resource for that pod."""
    is_same_shortage = (
        pod_diagnosis and pod_diagnosis.shortage is Shortage.TOO_LARGE and pod_diagnosis.resource == diagnosis.resource
    )
    if blocker and is_same_shortage and diagnosis.steps == (remedies.TOO_LARGE,):
        return diagnosis._replace(depends_on=frozenset([PODS.reference(blocker)]), steps=(remedies.FIX_THE_POD,))
    return diagnosis


def _may_get_capacity(pod_diagnosis: SchedulingDiagnosis) -> bool:
    """Returns whether the pod is queued, or waits for holders that may end or nodes that have no confirmed fault."""
    return pod_diagnosis.outlook is Outlook.QUEUED or (
        pod_diagnosis.outlook is Outlook.UNKNOWN
        and bool(pod_diagnosis.depends_on or pod_diagnosis.has_uncertain_holders)
    )


def _find_clearable_wait_start(gang: Gang, pod_diagnosis: SchedulingDiagnosis | None) -> float | None:
    """Returns when the oldest waiting pod was created, or None unless `pod_diagnosis` can clear by itself."""
    if pod_diagnosis is None or not pod_diagnosis.can_clear:
        return None
    return min((pod.created for pod in gang.waiting_pods if pod.created is not None), default=None)


def _find_partial_start_time(gang: Gang) -> float | None:
    """Returns when a pod of `gang` was last bound or created, or None if no pod is waiting.

    Only a pod that still waits long after that time shows that the gang is not merely starting.
    """
    return _find_last_pod_time(gang) if gang.waiting_pods else None


def _find_last_pod_time(gang: Gang) -> float | None:
    timestamps = (pod.scheduled_at or pod.created for pod in (*gang.bound_pods, *gang.waiting_pods))
    return max(filter(None, timestamps), default=None)


def _has_all_pods(gang: Gang) -> bool:
    return gang.missing_count <= len(gang.waiting_pods)


def _may_avoid_rejection(gang: Gang) -> bool:
    """Returns whether the rejected pods of `gang` are being replaced, so that another node may accept them."""
    return bool(gang.rejecting_nodes) and (gang.has_recent_rejection or _has_all_pods(gang))


def _list_node_references(pod_diagnosis: SchedulingDiagnosis | None) -> frozenset[str]:
    references = pod_diagnosis.depends_on if pod_diagnosis else ()
    return frozenset(reference for reference in references if reference.startswith("Node/"))


def _is_blocked_by_rejections(gang: Gang) -> bool:
    needed = gang.group.min_member
    if gang.has_recent_rejection:
        return gang.running_count + gang.succeeded_count < needed
    # An old Failed pod that has been replaced blocks nothing.
    return gang.has_pod_data and gang.missing_count > len(gang.waiting_pods)


def _format_rejections(gang: Gang) -> str:
    first, *others = sorted(gang.rejecting_nodes)
    return f"its pods are rejected by node {first}" + (f" and {format_count(len(others), 'other')}" if others else "")


def _get_condition_evidence(group: PodGroup) -> tuple[str, ...]:
    """Returns the message of the Unschedulable condition, or () if `group` has been scheduled since."""
    condition, scheduled = (find_condition(group.conditions, type) for type in ("Unschedulable", "Scheduled"))
    if condition is None or condition.status != "True" or not condition.message or group.phase == "Running":
        return ()
    return () if scheduled and (scheduled.since or 0) > (condition.since or 0) else (condition.message,)
