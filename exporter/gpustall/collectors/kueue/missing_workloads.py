"""Jobs and pods that wait for Kueue and have no Workload."""

from collections.abc import Iterator, Sequence

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain, resolve_queues
from gpustall.collectors.kueue.ordering import Batch
from gpustall.collectors.kueue.pending_workloads import (
    PendingWorkloadResolver,
    get_pod_group_name,
    is_suspended_for_kueue,
)
from gpustall.domain.events import EVENTS, events_of
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import WORKLOADS
from gpustall.domain.objects import Record
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import ALL_NAMESPACES
from gpustall.domain.workloads import JOBS, PRIORITY_CLASS_LABEL, QUEUE_LABEL, get_owner_key

_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_MAX_PODS_SEARCHED = 20


def diagnose_missing_workloads(snapshot: Snapshot, resolver: PendingWorkloadResolver) -> Iterator[Batch | None]:
    workloads, jobs = snapshot.objects(WORKLOADS), snapshot.objects(JOBS)
    owned = workloads.grouped(get_owner_key) if workloads else {}
    for index, job in enumerate(jobs.grouped(is_suspended_for_kueue).get(True, {}).values() if jobs else ()):
        if ("Job", job.namespace, job.name) not in owned:
            route = resolve_queues(snapshot, job.namespace, job.queue)
            if diagnosis := _diagnose_missing_workload(
                snapshot, route, _format_priority_class_hint(job.priority_class), _list_warnings(snapshot, "Job", [job])
            ):
                yield Batch(route, diagnosis, [resolver.resolve_job(job)])
        elif not index % 256:
            yield None
    for (kind, namespace, name), gated in resolver.gated_pods_by_key.items():
        if kind not in ("Pod", "Workload"):
            # An elastic job has a Workload, but the pods' controller need not be its owner.
            continue
        if (kind, namespace, name) in owned or (kind == "Workload" and workloads and workloads.get(namespace, name)):
            continue
        pods = list(gated.values())
        route = resolve_queues(snapshot, namespace, pods[0].labels.get(QUEUE_LABEL, ""))
        hint = _format_incomplete_group_hint(pods) or _format_priority_class_hint(
            pods[0].labels.get(PRIORITY_CLASS_LABEL, "")
        )
        if diagnosis := _diagnose_missing_workload(
            snapshot, route, hint, _list_warnings(snapshot, "Pod", pods[:_MAX_PODS_SEARCHED])
        ):
            yield Batch(route, diagnosis, [resolver.resolve_pods(pods)])


def _diagnose_missing_workload(
    snapshot: Snapshot, route: QueueChain, hint: str, evidence: tuple[str, ...]
) -> KueueDiagnosis | None:
    workloads = snapshot.objects(WORKLOADS)
    if snapshot.is_not_installed(WORKLOADS):
        explanation = "It waits for Kueue, and Kueue's API is not installed in the cluster."
        return KueueDiagnosis(causes.NOT_CREATED, Outlook.STUCK, explanation, evidence=evidence)
    # Workloads that cannot be read are reported as a source that is down.
    sources = snapshot.get_store(WORKLOADS).sources
    source = sources.get(route.namespace) or sources.get(ALL_NAMESPACES)
    if source and not source.is_usable and not source.is_idle:
        return None
    is_read = workloads is not None and workloads.covers(route.namespace)
    # Files do not record that a list was empty, but the LocalQueue's own count shows it.
    if is_read or (route.local and route.local.is_empty):
        explanation = f"Kueue has created no Workload for it, so it is in no queue. {hint}".rstrip()
        return KueueDiagnosis(
            causes.NOT_CREATED, Outlook.STUCK, explanation, evidence=evidence, is_suspected=not is_read, can_clear=True
        )
    explanation = f"It waits for Kueue's queue {route.local_name}. Its Workload, which says why, was not read."
    return KueueDiagnosis(causes.UNKNOWN, Outlook.UNKNOWN, explanation, evidence=evidence)


def _format_priority_class_hint(priority_class: str) -> str:
    return f"That happens if its WorkloadPriorityClass, {priority_class}, does not exist." if priority_class else ""


def _format_incomplete_group_hint(pods: Sequence[Pod]) -> str:
    size = pods[0].annotations.get(_GROUP_SIZE, "")[:9]
    if get_pod_group_name(pods[0]) and size.isdecimal() and len(pods) < int(size):
        return f"Only {len(pods):,} of the group's {int(size):,} pods {'exists' if len(pods) == 1 else 'exist'}."
    return ""


def _list_warnings(snapshot: Snapshot, kind: str, records: Sequence[Record]) -> tuple[str, ...]:
    events = snapshot.objects(EVENTS)
    matching_events = (
        event for record in records for event in events_of(events, kind, record.namespace, record.name, record.uid)
    )
    return tuple(
        dict.fromkeys(f"Event {event.reason}: {event.message}" for event in matching_events if event.is_warning)
    )[:3]
