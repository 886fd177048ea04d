"""Diagnoses one pod, independently of its gang."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from gpustall.analysis.queue_holders import QueueHolders
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.clauses import Clause, FilterStage
from gpustall.analysis.scheduling.devices import DraDiagnoser
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.message import MessageType, SchedulerMessage, format_quotation, parse_message
from gpustall.analysis.scheduling.message_diagnosis import (
    build_unknown_diagnosis,
    diagnose_clause,
    diagnose_from_message,
)
from gpustall.analysis.scheduling.node_diagnosis import NodeChecker
from gpustall.analysis.scheduling.scheduler_inactivity import (
    SchedulerActivity,
    SchedulerInactivity,
    apply_inactivity,
    diagnose_unprocessed_pod,
    find_scheduling_condition,
)
from gpustall.analysis.scheduling.volumes import VolumeDiagnoser
from gpustall.domain.findings import Outlook
from gpustall.domain.pods import Pod

_GATED_CLAUSE = Clause(0, "", FilterStage.POD, WaitCause.SCHEDULING_GATE)
_MESSAGE_ONLY_NOTE = "Not every Node object could be read, so the cause comes from the scheduler's message alone."
_NO_MESSAGE = SchedulerMessage(MessageType.UNTRIED)


def parse_pod_message(pod: Pod) -> SchedulerMessage:
    refusal = find_scheduling_condition(pod)
    return parse_message(refusal.message) if refusal else _NO_MESSAGE


def add_message_evidence(diagnosis: SchedulingDiagnosis, pod: Pod) -> SchedulingDiagnosis:
    """Returns `diagnosis` with the scheduler's message for `pod` appended to its evidence."""
    refusal = find_scheduling_condition(pod)
    if refusal is None or not refusal.message:
        return diagnosis
    message = parse_message(refusal.message)
    unrecognised = (message.origin or message).list_clauses(FilterStage.UNRECOGNISED)
    evidence = (
        *diagnosis.evidence,
        f"{pod.spec.scheduler} says: {format_quotation(refusal.message)}",
        *(f"Not understood: {clause.text}" for clause in unrecognised[:5] if clause.count),
    )
    return copy.replace(diagnosis, evidence=evidence, has_unrecognised_clause=bool(unrecognised))


def build_preemption_diagnosis(pod: Pod) -> SchedulingDiagnosis:
    node = pod.nominated_node
    return SchedulingDiagnosis(
        cause=WaitCause.PREEMPTION_IN_PROGRESS,
        outlook=Outlook.QUEUED,
        explanation=f"the pod waits for preempted pods to leave {node or 'a node'}",
        nodes=(node,) if node else (),
    )


@dataclass(frozen=True, kw_only=True)
class PodDiagnoser:
    """Diagnoses pods against the cluster state of one round."""

    check_inactivity: Callable[[Pod], SchedulerInactivity]
    activity: SchedulerActivity
    dra_diagnoser: DraDiagnoser
    volumes: VolumeDiagnoser
    queue_holders: QueueHolders
    # None where no Node object can be read.
    node_checker: NodeChecker | None
    # Whether the nodes come from a complete list, as opposed to files with selected objects.
    is_node_list_complete: bool
    # The most nodes that there can have been while a message that is still in use was written.
    max_known_node_count: int
    # The most nodes that any message counts.
    max_reported_node_count: int | None
    # The schedulers that ignore even a pod that has no reason to be deferred.
    absent_schedulers: frozenset[str]

    def get_node_checker(self, message: SchedulerMessage) -> NodeChecker | None:
        """Returns the node checker, or None if a node may be missing, because the pod may need just that node."""
        reported_count = self.max_reported_node_count if message.node_count is None else message.node_count
        is_complete = (
            self.is_node_list_complete if reported_count is None else reported_count <= self.max_known_node_count
        )
        return self.node_checker if is_complete else None

    def diagnose_pod(self, pod: Pod) -> SchedulingDiagnosis | None:
        if pod.node:
            return self._diagnose_pinned(pod)
        if find_scheduling_condition(pod) is None and not pod.spec.constraints.gates:
            diagnosis = self.diagnose_unprocessed(pod)
            return diagnosis and apply_inactivity(diagnosis, self.check_inactivity(pod))
        return add_message_evidence(self.diagnose_refused(pod), pod)

    def _diagnose_pinned(self, pod: Pod) -> SchedulingDiagnosis | None:
        checker = self.get_node_checker(_NO_MESSAGE)
        if checker is None or checker.table.select_by_name(pod.node):
            return None
        return SchedulingDiagnosis(
            cause=WaitCause.NODE_MISSING,
            outlook=Outlook.STUCK,
            explanation=f"the pod's nodeName is {pod.node}, and there is no such node",
            nodes=(pod.node,),
            subject=pod.node,
        )

    def diagnose_unprocessed(self, pod: Pod) -> SchedulingDiagnosis | None:
        """Diagnoses a pod with no PodScheduled condition. The caller passes the result to `apply_inactivity`."""
        is_scheduler_absent = pod.spec.scheduler in self.absent_schedulers
        diagnosis = diagnose_unprocessed_pod(
            pod, self.check_inactivity(pod), self.activity, self.dra_diagnoser, is_scheduler_absent=is_scheduler_absent
        )
        if diagnosis is None or diagnosis.cause is not WaitCause.UNKNOWN:
            return diagnosis
        checker = self.get_node_checker(_NO_MESSAGE)
        return (
            self.volumes.find_blocker(pod)
            or (checker and checker.find_persistent_blocker(pod.spec, _NO_MESSAGE))
            or diagnosis
        )

    def diagnose_refused(self, pod: Pod, pod_count: int = 1, *, is_in_gang: bool = False) -> SchedulingDiagnosis:
        """Diagnoses a pod that is gated or has a scheduler message. `pod_count` such pods must start together."""
        diagnosis = self._diagnose_message(pod, pod_count, is_in_gang=is_in_gang)
        if diagnosis.cause is WaitCause.VOLUME_UNBOUND and diagnosis.fix.claim is None:
            return self.volumes.add_reason(pod, diagnosis)
        return diagnosis

    def _diagnose_message(self, pod: Pod, pod_count: int, *, is_in_gang: bool) -> SchedulingDiagnosis:
        spec, message, refusal = pod.spec, parse_pod_message(pod), find_scheduling_condition(pod)
        if spec.constraints.gates or (refusal and refusal.reason == "SchedulingGated"):
            return diagnose_clause(spec, _GATED_CLAUSE)
        if message.list_clauses(FilterStage.POD):
            return diagnose_from_message(spec, message)
        if (
            message.is_preempting
            or message.type is MessageType.PIPELINED
            or (pod.nominated_node and message.type is MessageType.POD_SPECIFIC)
        ):
            return build_preemption_diagnosis(pod)
        checker = self.get_node_checker(message)
        if message.type is not MessageType.POD_SPECIFIC:
            blocker = self.volumes.find_blocker(pod) or (checker and checker.find_persistent_blocker(spec, message))
            return blocker or self._diagnose_untried(pod, message)
        diagnosis = (
            checker.diagnose_pod(pod, message, pod_count, is_in_gang=is_in_gang)
            if checker
            else _diagnose_without_nodes(pod, message)
        )
        if diagnosis.cause is WaitCause.DRA and diagnosis.outlook is Outlook.UNKNOWN:
            return self.dra_diagnoser.diagnose_refused(pod, message, checker, diagnosis)
        return (self.volumes.find_blocker(pod) if diagnosis.cause is WaitCause.UNKNOWN else None) or diagnosis

    def _diagnose_untried(self, pod: Pod, message: SchedulerMessage) -> SchedulingDiagnosis:
        if message.origin and message.origin.clauses:
            return _diagnose_without_nodes(pod, message.origin)
        if message.gang and message.gang.members < message.gang.minimum:
            explanation = f"the gang has {message.gang.members:,} of the {message.gang.minimum:,} pods that it needs"
            return SchedulingDiagnosis(
                cause=WaitCause.GANG_INCOMPLETE, outlook=Outlook.STUCK, explanation=explanation, can_clear=True
            )
        if message.type is MessageType.FITS:
            explanation = "the pod waits for the rest of its gang"
            return SchedulingDiagnosis(
                cause=WaitCause.GANG_INCOMPLETE, outlook=Outlook.UNKNOWN, explanation=explanation
            )
        return build_unknown_diagnosis("the scheduler gives no reason")


def _diagnose_without_nodes(pod: Pod, message: SchedulerMessage) -> SchedulingDiagnosis:
    diagnosis = diagnose_from_message(pod.spec, message)
    if message.list_clauses(FilterStage.POD):
        return diagnosis
    return copy.replace(diagnosis, evidence=(*diagnosis.evidence, _MESSAGE_ONLY_NOTE), is_message_only=True)
