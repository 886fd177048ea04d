"""Diagnoses pods that their Volcano queue or PodGroup blocks, regardless of node capacity."""

import copy
from collections.abc import Iterable

from gpustall.analysis.queues import QueueRefusal, QueueRefusalReason, find_queue_refusal
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.domain.findings import Outlook
from gpustall.domain.podgroups import PodGroup, Queue, explain_incomplete_task
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store


def build_refusal_diagnosis(refusal: QueueRefusal) -> SchedulingDiagnosis:
    return SchedulingDiagnosis(
        cause=WaitCause.QUEUE_UNAVAILABLE
        if refusal.reason in (QueueRefusalReason.MISSING, QueueRefusalReason.CLOSED)
        else WaitCause.QUEUE_QUOTA,
        outlook=refusal.outlook,
        evidence=refusal.evidence,
        explanation=refusal.explanation,
        resource=refusal.resource,
        subject=refusal.queue,
    )


def diagnose_skipped_group(
    group: PodGroup, members: Iterable[Pod] | None, queues: Store[Queue] | None
) -> SchedulingDiagnosis | None:
    """Returns a diagnosis if Volcano skips the whole `group`. `members` is None unless all of its pods are known."""
    if refusal := find_queue_refusal(queues, group.queue):
        return build_refusal_diagnosis(refusal)
    if members is not None and (explanation := explain_incomplete_task(group, members)):
        return SchedulingDiagnosis(cause=WaitCause.GANG_INCOMPLETE, outlook=Outlook.STUCK, explanation=explanation)
    return None


def diagnose_missing_group(name: str, diagnosis: SchedulingDiagnosis, *, is_absent: bool) -> SchedulingDiagnosis:
    """Diagnoses a pod that Volcano has not processed, and whose PodGroup `name` was not read."""
    if is_absent:
        return SchedulingDiagnosis(
            cause=WaitCause.PODGROUP_MISSING,
            outlook=Outlook.STUCK,
            explanation=f"it names PodGroup {name}, which does not exist",
            subject=name,
            can_clear=True,
        )
    return copy.replace(
        diagnosis,
        explanation=f"{diagnosis.explanation}; it names PodGroup {name}, which was not read and may not exist",
    )
