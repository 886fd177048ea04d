"""Groups pending workloads into problems, and formats their text."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpustall.collectors.kueue import causes, metrics
from gpustall.collectors.kueue.ordering import Batch
from gpustall.collectors.kueue.pending_workloads import PendingWorkload
from gpustall.collectors.kueue.remedies import build_admission_steps
from gpustall.core.cooperative import Task
from gpustall.core.metrics import Sample
from gpustall.core.text import format_count
from gpustall.domain.findings import Outlook, Severity
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import Workload

# Of the jobs that wait in one LocalQueue for one cause, the first get a finding each, and the rest share one.
MAX_NAMED_JOBS = 10
_MAX_OWNERS_IN_SERIES = 3
_STATES = {
    Outlook.STUCK: "cannot be admitted by Kueue",
    Outlook.QUEUED: "{be} queued in Kueue",
    Outlook.UNKNOWN: "{be} waiting for admission by Kueue",
    Outlook.DELIBERATE: "{be} held by Kueue",
}
# Their explanations already quote the message.
_NOT_QUOTED = (causes.UNKNOWN, causes.LIMIT_RANGE, causes.INVALID, causes.GATED, causes.WAITING_FOR_PODS_READY)


class KueueProblemKey(NamedTuple):
    cause: str
    outlook: Outlook
    # A root object, a job's title, or the LocalQueue whose remaining jobs share the finding.
    subject: str
    is_remainder: bool = False


def group_batches_by_problem(batches: Iterable[Batch]) -> Task[dict[KueueProblemKey, list[Batch]]]:
    problems: dict[KueueProblemKey, list[Batch]] = {}
    queues: dict[KueueProblemKey, list[Batch]] = {}
    for batch in batches:
        cause, outlook, root_object = batch.diagnosis.cause.name, batch.diagnosis.outlook, batch.diagnosis.root_object
        key = KueueProblemKey(cause, outlook, root_object or batch.route.local_reference, not root_object)
        (problems if root_object else queues).setdefault(key, []).append(batch)
        yield
    for key, queue_batches in queues.items():
        # Confirmed jobs come first, so that a new one does not end the finding of one of them.
        order_by_title: dict[str, tuple[bool, tuple[int, float]]] = {}
        for batch in queue_batches:
            is_suspected = batch.grace_state is GraceState.SUSPECTED
            for pending in batch.pending_workloads:
                order = is_suspected, pending.order
                if pending.title not in order_by_title or order < order_by_title[pending.title]:
                    order_by_title[pending.title] = order
        named_titles = set(
            heapq.nsmallest(MAX_NAMED_JOBS, order_by_title, key=lambda title: (order_by_title[title], title))
        )
        yield
        for batch in queue_batches:
            pending_by_title: dict[str, list[PendingWorkload]] = {}
            for pending in batch.pending_workloads:
                pending_by_title.setdefault(pending.title if pending.title in named_titles else "", []).append(pending)
            for title, pending_workloads in pending_by_title.items():
                problem_key = KueueProblemKey(key.cause, key.outlook, title) if title else key
                problems.setdefault(problem_key, []).append(
                    batch if len(pending_by_title) == 1 else batch._replace(pending_workloads=pending_workloads)
                )
            yield
    return problems


def build_admission_problem(key: KueueProblemKey, batches: Sequence[Batch]) -> tuple[Problem, Batch, PendingWorkload]:
    """Returns the problem, with the batch and the workload that supply its text."""
    pending_workloads = sorted((pending for batch in batches for pending in batch.pending_workloads), key=_get_sort_key)
    first = pending_workloads[0]
    first_batch = next(batch for batch in batches if any(pending is first for pending in batch.pending_workloads))
    diagnosis = first_batch.diagnosis
    is_single = not key.is_remainder and all(pending.title == first.title for pending in pending_workloads)
    owner = first.owner if is_single else Workload()
    namespaces = {pending.namespace for pending in pending_workloads}
    pods = [pod for pending in pending_workloads for pod in pending.pods]
    needs_attention = diagnosis.outlook is Outlook.STUCK or any(batch.diagnosis.needs_attention for batch in batches)
    objects = [
        *(reference for pending in pending_workloads for reference in pending.owners),
        *(pending.reference for pending in pending_workloads if pending.reference),
        *sorted(map(PODS.reference, pods)),
    ]
    confirmed_batches = [batch for batch in batches if batch.grace_state is not GraceState.SUSPECTED]
    problem = Problem(
        cause=diagnosis.cause,
        severity=Severity.WARNING if needs_attention else Severity.INFO,
        outlook=diagnosis.outlook,
        summary=_format_summary(key, pending_workloads, first_batch, is_single),
        since=diagnosis.since
        or min((pending.since for pending in pending_workloads if pending.since is not None), default=None),
        namespace=first.namespace if len(namespaces) == 1 else "",
        workload=owner.name,
        workload_type=owner.type,
        resource=diagnosis.resource if is_single else "",
        subject=f"{key.subject} {key.outlook}",
        count=len(pending_workloads),
        objects=list(dict.fromkeys([*objects, *([diagnosis.root_object] if "/" in diagnosis.root_object else [])])),
        evidence=list(_iter_evidence(first_batch, first)),
        steps=build_admission_steps(diagnosis, first_batch.route, first, first_batch.status),
        suspected=all(batch.diagnosis.is_suspected for batch in batches),
        grace=max(batch.grace_state for batch in batches),
        related_workloads=frozenset((pending.namespace, pending.owner.name) for pending in pending_workloads),
        blames=frozenset(dependency for batch in batches for dependency in batch.diagnosis.depends_on),
        waiting_pods=pods,
        requested_gpus={
            pending.reference or pending.owners[-1]: pending.gpus
            for pending in pending_workloads
            if pending.gpus and not pending.pods
        },
        series=list(_iter_series(confirmed_batches or batches, names_owners=not key.is_remainder)),
    )
    return problem, first_batch, first


def _get_sort_key(pending: PendingWorkload) -> tuple[tuple[int, float], str, str]:
    return pending.order, pending.title, pending.name


def _format_summary(
    key: KueueProblemKey, pending_workloads: Sequence[PendingWorkload], first_batch: Batch, is_single: bool
) -> str:
    first, explanation = pending_workloads[0], first_batch.diagnosis.explanation
    is_plural = len(pending_workloads) > 1
    state = _STATES[key.outlook].format(be="are" if is_plural else "is")
    if key.is_remainder:
        subject = (
            f"{format_count(len(pending_workloads), 'more Workload')} in LocalQueue "
            f"{first.namespace}/{first_batch.route.local_name}"
        )
    elif not is_single:
        subject = f"{first.title} and {len({pending.title for pending in pending_workloads}) - 1:,} more"
    elif is_plural:
        subject = f"{format_count(len(pending_workloads), 'pod' if first.pods else 'Workload')} of {first.title}"
    else:
        subject = f"1 pod of {first.title}" if len(first.pods) == 1 and first.owner.name else first.title
    if is_plural and explanation.startswith(("It ", "Its ", "Kueue ")) and not first_batch.diagnosis.root_object:
        explanation = (
            f"The first is {f'Workload {first.name}' if is_single and first.name else first.title}. {explanation}"
        )
    if first_batch.diagnosis.blocked_count:
        blocked = format_count(first_batch.diagnosis.blocked_count, "Workload")
        explanation += f" It is at the head of the StrictFIFO queue, and blocks {blocked}."
    return f"{subject} {state}. {explanation}"


def _iter_evidence(batch: Batch, first: PendingWorkload) -> Iterator[str]:
    yield from batch.diagnosis.evidence
    if (status := batch.status) and batch.diagnosis.cause is not causes.CONTROLLER_DOWN:
        if status.message and batch.diagnosis.cause not in _NOT_QUOTED:
            yield f"Workload {first.name}: {status.message}"
        if status.eviction_message not in ("", status.message):
            yield f"It was evicted earlier ({status.eviction}): {status.eviction_message}"


def _iter_series(batches: Sequence[Batch], *, names_owners: bool) -> Iterator[Sample]:
    pending_workloads = (pending for batch in batches for pending in batch.pending_workloads)
    named_workloads = heapq.nsmallest(_MAX_OWNERS_IN_SERIES, pending_workloads, _get_sort_key) if names_owners else []
    diagnosis, cause = batches[0].diagnosis, batches[0].diagnosis.cause.name
    workloads: Counter[tuple[str, str]] = Counter()
    gpus: dict[tuple[str, str], float] = {}
    for batch in batches:
        group_key = batch.route.namespace, batch.route.cluster_name
        workloads[group_key] += len(batch.pending_workloads)
        gpus[group_key] = gpus.get(group_key, 0) + sum(pending.gpus for pending in batch.pending_workloads)
    for (namespace, queue), count in workloads.items():
        labels = {"namespace": namespace, "cluster_queue": queue, "cause": cause}
        yield metrics.WAITING.sample(count, **labels, outlook=diagnosis.outlook.value)
        yield metrics.WAITING_GPUS.sample(gpus[namespace, queue], **labels, outlook=diagnosis.outlook.value)
        if diagnosis.outlook is Outlook.STUCK and diagnosis.cause is not causes.BLOCKED_BY_HEAD:
            for pending in named_workloads:
                if pending.namespace == namespace and pending.owner.name:
                    yield metrics.STUCK_INFO.sample(**labels, **pending.owner.labels)
