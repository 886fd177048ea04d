"""Gathers a workload's pods, Jobs and failed runs from the stores, its Events and what `serve` remembers."""

import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpustall.analysis.gang_members import get_gang_key, get_gang_name
from gpustall.collectors.failure.event_runs import (
    add_event_details,
    classify_event,
    convert_event,
    iter_owner_runs,
    list_owner_names,
)
from gpustall.collectors.failure.history import Memory, get_job_owner
from gpustall.collectors.failure.pod_runs import find_failed_run, find_failure_time, get_replica_name
from gpustall.collectors.failure.records import FailedRun, WorkloadKey
from gpustall.domain.events import EVENTS, events_of
from gpustall.domain.objects import Owner
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS, Job

# Of a workload with more failed pods, the latest are examined.
MAX_FAILED_PODS = 4096


@dataclass(frozen=True, slots=True)
class WorkloadObjects:
    key: WorkloadKey
    pods: Sequence[Pod]
    # The earliest first.
    jobs: Sequence[Job]
    runs: Sequence[FailedRun]
    memory: Memory


def find_workload_objects(
    snapshot: Snapshot, key: WorkloadKey, owners: Sequence[Owner], memory: Memory | None
) -> WorkloadObjects:
    """Returns the objects of the workload `key`. `owners` are the controllers of its failed pods."""
    namespace, workload = key.namespace, key.workload
    pod_store, job_store = snapshot.objects(PODS), snapshot.objects(JOBS)
    jobs: list[Job] = []
    if job_store and (workload.group, workload.kind) == (JOBS.group, JOBS.kind):
        jobs += filter(None, [job_store.get(namespace, workload.name)])
    elif job_store and workload.name:
        candidates = iter_owned_candidates(job_store, namespace, workload.kind, workload.name)
        jobs += (
            job
            for job in candidates
            if job.owner and (job.owner.kind, job.owner.name) == (workload.kind, workload.name)
        )
    controllers = {(owner.kind, owner.name): owner for owner in (*owners, *map(get_job_owner, jobs))}
    pods: dict[str, Pod] = {}
    if pod_store:
        for kind, name in controllers:
            if kind == PODS.kind and (pod := pod_store.get(namespace, name)):
                pods[name] = pod
            for pod in iter_owned_candidates(pod_store, namespace, kind, name):
                if _is_owned(pod, kind, name, key):
                    pods[pod.name] = pod
        for gang in {get_gang_name(pod) for pod in pods.values() if pod.phase == "Failed"}:
            members = pod_store.grouped(get_gang_key).get((namespace, gang), {}).values()
            pods |= {pod.name: pod for pod in members}
    return build_workload_objects(snapshot, key, list(pods.values()), jobs, controllers.values(), memory)


def _is_owned(pod: Pod, kind: str, name: str, key: WorkloadKey) -> bool:
    """Returns whether `pod` belongs to the controller, or to another ReplicaSet of the workload `key`."""
    if pod.owner is None or pod.owner.kind != kind:
        return False
    return pod.owner.name == name or (kind == "ReplicaSet" and pod.owner.name.rpartition("-")[0] == key.workload.name)


def build_workload_objects(
    snapshot: Snapshot,
    key: WorkloadKey,
    pods: Sequence[Pod],
    jobs: Sequence[Job],
    owners: Iterable[Owner],
    memory: Memory | None,
) -> WorkloadObjects:
    """Adds the failed runs to `pods` and `jobs`. Events are matched to deleted pods by the names of `owners`."""
    memory = memory or Memory()
    jobs = sorted(jobs, key=lambda job: (job.created or 0, job.name))
    if memory.failed_job and all(job.name != memory.failed_job.name for job in jobs):
        jobs = sorted([*jobs, memory.failed_job], key=lambda job: job.created or 0)
    failure_times = [(time, pod.name, pod) for pod in pods if (time := find_failure_time(pod)) is not None]
    failed_pods = [pod for _, _, pod in heapq.nlargest(MAX_FAILED_PODS, failure_times)]
    runs: dict[Hashable, FailedRun] = dict(memory.runs)
    runs |= {run.id: run for pod in failed_pods if (run := find_failed_run(snapshot, pod))}
    known_pods = {run.pod_uid or run.pod_name for run in runs.values()}
    for event_run in _iter_event_runs(snapshot, key, pods, jobs, owners):
        if run := runs.get(event_run.id):
            runs[run.id] = run if event_run.has_pod_survived else add_event_details(run, event_run)
        elif not (event_run.has_pod_survived and (event_run.pod_uid or event_run.pod_name) in known_pods):
            runs[event_run.id] = event_run
    return WorkloadObjects(key, pods, jobs, list(runs.values()), memory)


def _iter_event_runs(
    snapshot: Snapshot, key: WorkloadKey, pods: Sequence[Pod], jobs: Sequence[Job], owners: Iterable[Owner]
) -> Iterator[FailedRun]:
    """Yields the runs of the pods that have stopped or are deleted. Events that a pod can outlive come last."""
    events, pod_store = snapshot.objects(EVENTS), snapshot.objects(PODS)
    if events is None:
        return
    jobs_by_name, own_pods = {job.name: job for job in jobs}, {pod.name: pod for pod in pods}
    runs = [
        convert_event(event, pod.owner, get_replica_name(pod))
        for pod in pods
        for event in events_of(events, PODS.kind, *pod.key)
        if classify_event(event)
    ]
    # The pods' names show that a Job is indexed where the Job itself was not read.
    indexed_names = {pod.owner.name for pod in pods if pod.owner and list_owner_names(pod.name)[1:] == [pod.owner.name]}
    for owner in owners:
        job = jobs_by_name.get(owner.name) if owner.kind == JOBS.kind else None
        is_indexed = bool(job and job.is_indexed) or owner.name in indexed_names
        runs += (
            run
            for run in iter_owner_runs(events, key.namespace, owner, is_indexed=is_indexed)
            if not (pod_store and pod_store.get(key.namespace, run.pod_name))
            # An earlier Event concerns a previous Job with the same name.
            if job is None or run.time >= (job.created or 0)
        )
    for run in sorted(runs, key=lambda run: (run.has_pod_survived, run.time, run.pod_name)):
        pod = own_pods.get(run.pod_name)
        if pod is None or not _is_same_pod(run, pod):
            # An Event of a bare pod's predecessor concerns another workload.
            if pod is None or pod.owner:
                yield run
        # A pod that was preempted before it was bound to a node is not deleted.
        elif (pod.phase == "Failed" or pod.deleted is not None) and not run.has_pod_survived:
            yield replace(run, pod=pod, pod_uid=pod.uid, node=pod.node, start_time=pod.started)


def _is_same_pod(run: FailedRun, pod: Pod) -> bool:
    return run.pod_uid == pod.uid if run.pod_uid and pod.uid else run.time >= (pod.created or 0)
