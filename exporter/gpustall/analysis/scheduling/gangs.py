"""Diagnoses pods that are scheduled together or not at all. They get the cause of the member that blocks them."""

import copy
from collections.abc import Collection, Hashable, Sequence

from gpustall.analysis.gang_members import get_pod_group_name
from gpustall.analysis.queues import find_queue_refusal
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.message import MessageType
from gpustall.analysis.scheduling.message_diagnosis import build_unknown_diagnosis
from gpustall.analysis.scheduling.native_gangs import diagnose_untried_member
from gpustall.analysis.scheduling.placement import get_scheduling_signature
from gpustall.analysis.scheduling.pod_diagnosis import (
    PodDiagnoser,
    add_message_evidence,
    build_preemption_diagnosis,
    parse_pod_message,
)
from gpustall.analysis.scheduling.queues import build_refusal_diagnosis, diagnose_missing_group, diagnose_skipped_group
from gpustall.analysis.scheduling.scheduler_inactivity import apply_inactivity, find_scheduling_condition
from gpustall.core.text import format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.native_podgroups import NativePodGroup
from gpustall.domain.objects import ObjectKey, find_condition
from gpustall.domain.podgroups import PodGroup, Queue
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store

_QUEUE_ANNOTATIONS = ("volcano.sh/queue-name", "scheduling.volcano.sh/queue-name")


class GangDiagnoser:
    def __init__(
        self,
        pod_diagnoser: PodDiagnoser,
        waiting: Sequence[Pod],
        members: Collection[Pod],
        group: PodGroup | None,
        queues: Store[Queue] | None,
        native_groups: Store[NativePodGroup] | None,
        *,
        are_members_known: bool,
        are_groups_known: bool,
    ) -> None:
        self._pod_diagnoser = pod_diagnoser
        self._waiting = sorted(waiting, key=lambda pod: pod.name)
        self._scheduled = [pod for pod in members if pod.node and pod.deleted is None]
        self._group = group
        self._queues = queues
        self._native_groups = native_groups
        self._member_count = sum(pod.deleted is None for pod in members) if are_members_known else None
        self._are_groups_known = are_groups_known
        self._skipped_diagnosis = group and diagnose_skipped_group(
            group, members if are_members_known else None, queues
        )
        self._messages = {pod.name: parse_pod_message(pod) for pod in waiting}
        self._roles = [message.type for message in self._messages.values()]
        reported_counts = [message.gang for message in self._messages.values() if message.gang]
        self._scheduled_count = max([len(self._scheduled), *(counts.scheduled for counts in reported_counts)])
        self._size = max([self._scheduled_count + len(waiting), *(counts.members for counts in reported_counts)])
        # Without an explicit minimum, a member that fits and still waits implies that one more is needed.
        fitting_count = self._roles.count(MessageType.FITS)
        inferred_minimum = min(self._size, self._scheduled_count + fitting_count + 1) if fitting_count else 1
        self._minimum = (
            group.min_member if group else max((counts.minimum for counts in reported_counts), default=inferred_minimum)
        )
        self._is_minimum_explicit = bool(group or reported_counts)
        self._pods_by_signature: dict[Hashable, list[Pod]] = {}
        for pod in self._waiting:
            self._pods_by_signature.setdefault(get_scheduling_signature(pod.spec), []).append(pod)

    def diagnose_pods(self) -> dict[ObjectKey, SchedulingDiagnosis]:
        member_diagnoses = self._diagnose_members()
        if not member_diagnoses:
            return {}
        blocking_pod, diagnosis = min(member_diagnoses, key=lambda pair: self._rank_member(*pair))
        if self._skipped_diagnosis and not blocking_pod.spec.constraints.gates:
            return dict.fromkeys(
                (pod.key for pod in self._waiting), add_message_evidence(self._skipped_diagnosis, blocking_pod)
            )
        diagnosis = self._adjust_for_gang(blocking_pod, diagnosis)
        gang_diagnosis = copy.replace(
            add_message_evidence(diagnosis, blocking_pod),
            blocking_pod=self._get_blocking_pod_key(blocking_pod, diagnosis),
        )
        diagnoses = {pod.key: gang_diagnosis for pod in self._waiting}
        if self._is_minimum_explicit and self._scheduled_count >= self._minimum:
            # The gang is running, so its additional pods do not block one another.
            for pod, diagnosis in member_diagnoses:
                if pod is not blocking_pod and self._has_own_reason(pod):
                    diagnoses[pod.key] = copy.replace(add_message_evidence(diagnosis, pod), blocking_pod=pod.key)
        return diagnoses

    def _diagnose_members(self) -> list[tuple[Pod, SchedulingDiagnosis]]:
        diagnoses = []
        for equivalent_pods in self._pods_by_signature.values():
            cache: dict[Hashable, SchedulingDiagnosis] = {}
            for pod in equivalent_pods:
                if find_scheduling_condition(pod) is None and not pod.spec.constraints.gates:
                    diagnosis = self._diagnose_unprocessed(pod)
                    diagnosis = diagnosis and apply_inactivity(diagnosis, self._pod_diagnoser.check_inactivity(pod))
                else:
                    constraints = pod.spec.constraints
                    claims = constraints.volume_claims, constraints.resource_claims and pod.name
                    key = self._messages[pod.name], pod.nominated_node, constraints.gates, claims
                    if key not in cache:
                        cache[key] = self._pod_diagnoser.diagnose_refused(
                            pod, self._count_required_pods(pod), is_in_gang=self._size > 1
                        )
                    diagnosis = cache[key]
                if diagnosis:
                    diagnoses.append((pod, diagnosis))
        return diagnoses

    def _diagnose_unprocessed(self, pod: Pod) -> SchedulingDiagnosis | None:
        diagnosis = self._pod_diagnoser.diagnose_unprocessed(pod)
        group = self._group
        if diagnosis and diagnosis.cause is WaitCause.GANG_INCOMPLETE and pod.spec.constraints.gang:
            return diagnose_untried_member(pod, self._native_groups, self._member_count) or diagnosis
        if (
            diagnosis is None
            or diagnosis.fix.scheduler
            or diagnosis.cause not in (WaitCause.UNKNOWN, WaitCause.NO_SCHEDULER)
        ):
            return diagnosis
        if group is None:
            name = get_pod_group_name(pod)
            return diagnose_missing_group(name, diagnosis, is_absent=self._are_groups_known) if name else diagnosis
        scheduled = find_condition(group.conditions, "Scheduled")
        if self._scheduled_count < self._minimum and scheduled and scheduled.status == "True":
            # Volcano 1.8 and older leave no other trace of a refused binding.
            explanation = "Volcano found nodes for the gang, but the pod was not bound"
            return copy.replace(
                diagnosis, cause=WaitCause.BIND_FAILED, outlook=Outlook.STUCK, explanation=explanation, can_clear=True
            )
        if any((condition.since or 0) >= (pod.created or 0) for condition in group.conditions):
            return build_unknown_diagnosis(
                f"{pod.spec.scheduler} has seen the PodGroup, but has not scheduled the pod or given a reason"
            )
        return diagnosis

    def _has_own_reason(self, pod: Pod) -> bool:
        return self._messages[pod.name].type is MessageType.POD_SPECIFIC or bool(pod.spec.constraints.gates)

    def _rank_member(self, pod: Pod, diagnosis: SchedulingDiagnosis) -> tuple[bool, ...]:
        """Returns a sort key that puts the blocking pod first. Ties are resolved by name."""
        message = self._messages[pod.name]
        return (
            diagnosis.outlook is not Outlook.STUCK,
            diagnosis.cause == WaitCause.PREEMPTION_IN_PROGRESS,
            not self._has_own_reason(pod),
            not (message.origin and message.origin.clauses),
            message.type is not MessageType.UNTRIED,
        )

    def _get_blocking_pod_key(self, blocking_pod: Pod, diagnosis: SchedulingDiagnosis) -> ObjectKey | None:
        if self._has_own_reason(blocking_pod):
            return blocking_pod.key
        origin = self._messages[blocking_pod.name].origin_pod
        if origin and origin not in self._messages:
            return blocking_pod.namespace, origin
        is_gang_cause = diagnosis.cause in (
            WaitCause.UNKNOWN,
            WaitCause.GANG_INCOMPLETE,
            WaitCause.QUEUE_QUOTA,
            WaitCause.PREEMPTION_IN_PROGRESS,
        )
        return None if is_gang_cause else blocking_pod.key

    def _count_required_pods(self, pod: Pod) -> int:
        """Returns a lower bound on the additional pods like `pod` that must start for the gang to run."""
        other_count = self._size - len(self._pods_by_signature[get_scheduling_signature(pod.spec)])
        return max(1, self._minimum - other_count)

    def _adjust_for_gang(self, blocking_pod: Pod, diagnosis: SchedulingDiagnosis) -> SchedulingDiagnosis:
        """Returns a member's `diagnosis`, corrected by the state of the whole gang."""
        spec, message = blocking_pod.spec, self._messages[blocking_pod.name]
        is_untried = message.type is not MessageType.POD_SPECIFIC and not (message.origin and message.origin.clauses)
        if (
            diagnosis.outlook is Outlook.STUCK
            or diagnosis.is_cause_suspected
            or find_scheduling_condition(blocking_pod) is None
            or spec.constraints.gates
        ):
            return diagnosis
        assignable_count = (
            self._scheduled_count + self._roles.count(MessageType.FITS) + self._roles.count(MessageType.PIPELINED)
        )
        if (
            MessageType.PIPELINED in self._roles
            and MessageType.POD_SPECIFIC not in self._roles
            and assignable_count >= self._minimum
        ):
            return build_preemption_diagnosis(
                next(pod for pod in self._waiting if self._messages[pod.name].type is MessageType.PIPELINED)
            )

        checker, required_count = self._pod_diagnoser.get_node_checker(message), self._count_required_pods(blocking_pod)
        if checker:
            eligible = checker.check_spec(spec, message).placement.eligible
            scheduled_peers = [
                pod for pod in self._scheduled if pod.spec.requests == spec.requests and not pod.is_finished
            ]
            pod_count = required_count + sum(
                bool(eligible & checker.table.select_by_name(pod.node)) for pod in scheduled_peers
            )
            needs_all = self._scheduled_count < self._minimum
            if needs_all and (blocker := checker.find_persistent_blocker(spec, message, min(pod_count, self._minimum))):
                return blocker
            if diagnosis.cause is WaitCause.NETWORK_TOPOLOGY:
                return checker.diagnose_topology_refusal(spec, message, required_count, diagnosis)
        if not is_untried:
            return diagnosis
        shortage = self._diagnose_queue(blocking_pod) or (
            checker and checker.find_shortage(spec, message, required_count)
        )
        return shortage or (checker and self._diagnose_unread_claim(blocking_pod, diagnosis)) or diagnosis

    def _diagnose_unread_claim(self, pod: Pod, diagnosis: SchedulingDiagnosis) -> SchedulingDiagnosis | None:
        """Suspects a missing claim if the gang fits and Volcano tried no node, which is how Volcano treats one."""
        claims, group = pod.spec.constraints.volume_claims, self._group
        if (
            diagnosis.cause is not WaitCause.UNKNOWN
            or not claims
            or self._pod_diagnoser.volumes.covers_claims(pod.namespace)
        ):
            return None
        queue = self._queues.get("", group.queue) if self._queues and group and group.phase == "Inqueue" else None
        # A queue that has used its fair share is the other reason for which no node is tried.
        if queue is None or any(queue.allocated.get(resource) for resource in pod.spec.requests):
            note = f"Volcano gives no reason if a claim is missing, and {format_list(claims)} could not be checked."
            return copy.replace(diagnosis, evidence=(*diagnosis.evidence, note))
        return SchedulingDiagnosis(
            cause=WaitCause.VOLUME_MISSING,
            outlook=Outlook.STUCK,
            explanation=f"PersistentVolumeClaim {' or '.join(claims[:5])} is probably missing or unbound",
            evidence=("The nodes and the queue have room. PersistentVolumeClaims could not be read to confirm this.",),
            is_suspected=True,
        )

    def _diagnose_queue(self, pod: Pod) -> SchedulingDiagnosis | None:
        annotated = pod.annotations.get(_QUEUE_ANNOTATIONS[0]) or pod.annotations.get(_QUEUE_ANNOTATIONS[1])
        name = self._group.queue if self._group else annotated or ""
        pod_count = self._count_required_pods(pod)
        requested = {resource: amount * pod_count for resource, amount in pod.spec.requests.items()}
        if refusal := find_queue_refusal(self._queues, name, requested, self._pod_diagnoser.queue_holders.get_usage):
            return build_refusal_diagnosis(refusal)
        counts = self._messages[pod.name].gang
        if counts and 0 < counts.minimum <= counts.scheduled and counts.members <= self._size:
            # Volcano tries a running gang's further pods on the nodes unless their queue refuses them.
            explanation = (
                f"the gang is running, and {f'queue {name}' if name else 'its queue'} has no share left for more pods"
            )
            return SchedulingDiagnosis(
                cause=WaitCause.QUEUE_QUOTA, outlook=Outlook.QUEUED, explanation=explanation, subject=name
            )
        return None
