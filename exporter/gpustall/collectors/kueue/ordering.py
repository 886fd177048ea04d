"""Diagnoses that depend on the other Workloads of a ClusterQueue."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.pending_workloads import PendingWorkload
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import WorkloadPhase, WorkloadStatus
from gpustall.domain.timer import GraceState

# Kueue does not try a Workload behind the head, so any message that it has is out of date.
_BLOCKED_STATUS = WorkloadStatus(WorkloadPhase.WAITING)
# These depend on the namespace or on the Workload's history, not on the pod sets.
_INDIVIDUAL_CAUSES = (causes.LIMIT_RANGE, causes.REQUEUE_BACKOFF, causes.ROLLOUT_DEADLOCK)
_EQUIVALENT_WORKLOAD_EVIDENCE = "Kueue has not tried it, because it has the same shape as a Workload that does not fit."


class Batch(NamedTuple):
    """Pending workloads that share one diagnosis."""

    route: QueueChain
    diagnosis: KueueDiagnosis
    pending_workloads: Sequence[PendingWorkload]
    # None for work that has no Workload.
    status: WorkloadStatus | None = None
    # False if Kueue has reported no admission attempt.
    was_attempted: bool = True
    grace_state: GraceState = GraceState.ELAPSED


def apply_queueing_strategy(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Yields the `batches` of one ClusterQueue, with their diagnoses adjusted for its queueing strategy."""
    yield from (batch for batch in batches if not batch.diagnosis.is_queued)
    if queued_batches := [batch for batch in batches if batch.diagnosis.is_queued]:
        queue = queued_batches[0].route.cluster
        yield from (
            _apply_strict_fifo(queued_batches)
            if queue and queue.is_strict_fifo
            else _copy_equivalent_diagnoses(queued_batches)
        )


def _copy_equivalent_diagnoses(queued_batches: Sequence[Batch]) -> Iterator[Batch]:
    """Gives each unattempted batch the diagnosis of an attempted batch with equal pod sets.

    Kueue skips a Workload that is equivalent to one that just failed admission, and does not update its status.
    """
    has_unattempted = not all(batch.was_attempted for batch in queued_batches)
    diagnoses_by_pod_sets = (
        {batch.status.pod_sets: batch.diagnosis for batch in queued_batches if batch.was_attempted and batch.status}
        if has_unattempted
        else {}
    )
    for batch in queued_batches:
        peer_diagnosis = (
            diagnoses_by_pod_sets.get(batch.status.pod_sets) if batch.status and not batch.was_attempted else None
        )
        own_diagnosis = batch.diagnosis
        if (
            peer_diagnosis is None
            or peer_diagnosis.cause in _INDIVIDUAL_CAUSES
            or own_diagnosis.cause in _INDIVIDUAL_CAUSES
        ):
            yield batch
        elif peer_diagnosis.cause is own_diagnosis.cause is causes.QUOTA_IN_USE:
            # The outlook of a wait for quota depends on the Workload's priority and owner.
            yield batch._replace(diagnosis=own_diagnosis._replace(can_clear=False), was_attempted=True)
        else:
            yield batch._replace(
                diagnosis=peer_diagnosis._replace(evidence=(_EQUIVALENT_WORKLOAD_EVIDENCE,)), was_attempted=True
            )


def _apply_strict_fifo(queued_batches: Sequence[Batch]) -> Iterator[Batch]:
    # Kueue tries only the head. That identifies it in a tie, or if Kueue's configuration changes the order.
    candidates = [batch for batch in queued_batches if batch.was_attempted] or queued_batches
    head_batch, head = min(
        ((batch, pending) for batch in candidates for pending in batch.pending_workloads),
        key=lambda item: (item[1].order, item[1].reference),
    )
    queue = head_batch.route.cluster
    if (
        not head_batch.was_attempted
        and queue
        and queue.pending_count > sum(len(batch.pending_workloads) for batch in queued_batches)
    ):
        explanation = f"{head_batch.route.title} is StrictFIFO, and its head is not among the Workloads that were read."
        unknown_head_diagnosis = KueueDiagnosis(causes.BLOCKED_BY_HEAD, Outlook.UNKNOWN, explanation, can_clear=True)
        yield from (batch._replace(diagnosis=unknown_head_diagnosis, was_attempted=True) for batch in queued_batches)
        return

    blocked_count = sum(len(batch.pending_workloads) for batch in queued_batches) - 1
    yield head_batch._replace(
        pending_workloads=[head], diagnosis=head_batch.diagnosis._replace(blocked_count=blocked_count)
    )
    state = "can never be admitted" if head_batch.diagnosis.outlook is Outlook.STUCK else "is still waiting"
    blocked_diagnosis = KueueDiagnosis(
        causes.BLOCKED_BY_HEAD,
        head_batch.diagnosis.outlook,
        f"{head_batch.route.title} is StrictFIFO, and its head is {head.title}, which {state} "
        f"({head_batch.diagnosis.cause.name}).",
        evidence=(f"{head.title}: {head_batch.diagnosis.explanation}",),
        depends_on=(head.reference,),
        can_clear=head_batch.diagnosis.can_clear,
        holder_queues=head_batch.diagnosis.holder_queues,
    )
    routes: dict[str, tuple[QueueChain, list[PendingWorkload]]] = {}
    for batch in queued_batches:
        pending_workloads = (
            [pending for pending in batch.pending_workloads if pending is not head]
            if batch is head_batch
            else batch.pending_workloads
        )
        if not pending_workloads:
            continue
        if batch.diagnosis.outlook is not Outlook.STUCK:
            routes.setdefault(batch.route.local_reference, (batch.route, []))[1].extend(pending_workloads)
        elif blocked_diagnosis.outlook is Outlook.STUCK:
            extra_evidence = f"It would not be admitted at the head either. {batch.diagnosis.explanation}"
            yield Batch(
                batch.route,
                blocked_diagnosis._replace(evidence=(*blocked_diagnosis.evidence, extra_evidence)),
                pending_workloads,
                _BLOCKED_STATUS,
            )
        else:
            # It can never be admitted, and will be the next head to block the queue.
            yield batch._replace(
                pending_workloads=pending_workloads, diagnosis=batch.diagnosis._replace(can_clear=False)
            )
    yield from (
        Batch(route, blocked_diagnosis, pending_workloads, _BLOCKED_STATUS)
        for route, pending_workloads in routes.values()
    )
