"""Diagnoses `waitForPodsReady.blockAdmission`, which stops every queue although Kueue says so on one Workload."""

import heapq
from collections.abc import Iterator, Sequence

from gpustall.analysis.kueue_preemptions import format_job_title
from gpustall.analysis.outlook import rank_outlook
from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.checks import diagnose_reservation
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, resolve_queues
from gpustall.collectors.kueue.ordering import Batch
from gpustall.collectors.kueue.timeouts import find_last_warning, format_warning
from gpustall.core.text import command
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import WORKLOADS, KueueWorkload, WorkloadPhase, get_reserving_queue
from gpustall.domain.snapshot import Snapshot

_MAX_BLOCKERS_NAMED = 3


def apply_admission_block(snapshot: Snapshot, batches: Sequence[Batch]) -> Iterator[Batch]:
    """Yields `batches`. If one reports the block, it and those that Kueue has not tried get the blockers' diagnosis."""
    reported = next(
        (batch.diagnosis for batch in batches if batch.diagnosis.cause is causes.WAITING_FOR_PODS_READY), None
    )
    diagnosis = reported and _diagnose_blockers(snapshot, reported)
    for batch in batches:
        is_unexplained = not batch.was_attempted and batch.diagnosis.cause is causes.UNKNOWN
        if diagnosis and (is_unexplained or batch.diagnosis.cause is causes.WAITING_FOR_PODS_READY):
            yield batch._replace(diagnosis=diagnosis._replace(can_clear=is_unexplained))
        else:
            yield batch


def _diagnose_blockers(snapshot: Snapshot, reported: KueueDiagnosis) -> KueueDiagnosis | None:
    workloads = snapshot.objects(WORKLOADS)
    outlooks = {
        workload.key: (_predict_blocker(snapshot, workload), workload)
        for group in (workloads.grouped(get_reserving_queue).values() if workloads else ())
        for workload in group.values()
        if workload.status.pods_not_ready or workload.status.phase is WorkloadPhase.RESERVED
    }
    blockers = heapq.nsmallest(
        _MAX_BLOCKERS_NAMED, outlooks.values(), key=lambda item: (rank_outlook(item[0]), item[1].key)
    )
    if not blockers:
        return None
    outlook, first = blockers[0]
    subject = format_job_title(first) + (f" and {len(outlooks) - 1:,} more" if len(outlooks) > 1 else "")
    is_reserved = first.status.phase is WorkloadPhase.RESERVED
    remedy = (
        "Wait for its admission checks, or deactivate it."
        if is_reserved
        else "Fix what keeps its pods from starting. Otherwise Kueue evicts it at the PodsReady timeout."
    )
    describe = command("kubectl -n {} describe workloads.kueue.x-k8s.io {}", *first.key)
    return reported._replace(
        outlook=Outlook.UNKNOWN if reported.depends_on else outlook,
        explanation=f"Kueue admits nothing in any queue until the pods of {subject} are ready (blockAdmission).",
        evidence=(
            *reported.evidence,
            *(line for _, workload in blockers for line in _describe_blocker(snapshot, workload)),
        ),
        steps=(Step(f"Read the state of {format_job_title(first)}. {remedy}", describe),),
    )


def _diagnose_reserved_blocker(snapshot: Snapshot, workload: KueueWorkload) -> KueueDiagnosis:
    status = workload.status
    return diagnose_reservation(
        snapshot, status, resolve_queues(snapshot, workload.namespace, status.queue, status.cluster_queue)
    )


def _predict_blocker(snapshot: Snapshot, workload: KueueWorkload) -> Outlook:
    """An admitted blocker becomes ready or is evicted at the timeout. A reservation has no timeout."""
    is_reserved = workload.status.phase is WorkloadPhase.RESERVED
    return _diagnose_reserved_blocker(snapshot, workload).outlook if is_reserved else Outlook.QUEUED


def _describe_blocker(snapshot: Snapshot, workload: KueueWorkload) -> Iterator[str]:
    title = format_job_title(workload)
    if workload.status.phase is WorkloadPhase.RESERVED:
        yield f"{title}: {_diagnose_reserved_blocker(snapshot, workload).explanation}"
        return
    yield f"{title} is admitted, and its pods are not ready."
    if warning := find_last_warning(snapshot.objects(EVENTS), title.replace(" ", "/")):
        yield format_warning(warning)
