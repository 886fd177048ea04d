"""Tracks the workloads that have a failure, and remembers the failures of pods and Jobs that are deleted."""

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from gpustall.analysis.gang_members import AUTOMATIC_GROUP_PREFIX, get_gang_key, get_gang_name
from gpustall.analysis.rejections import find_rejection
from gpustall.collectors.failure.event_runs import (
    SURVIVABLE_REASONS,
    classify_event,
    get_first_owner_name,
    get_second_owner_name,
    list_owner_names,
)
from gpustall.collectors.failure.pod_runs import find_failed_run, find_failure_time
from gpustall.collectors.failure.process_errors import has_termination_message
from gpustall.collectors.failure.records import FailedRun, WorkloadKey
from gpustall.core.cooperative import Task
from gpustall.domain.events import EVENTS, Event
from gpustall.domain.objects import ObjectKey, Owner
from gpustall.domain.ownership import get_owner_bucket
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS, OWNER_KINDS, Job, Workload, WorkloadResolver

# What `serve` remembers of deleted objects. Beyond these limits the least recently failed workloads are evicted.
MAX_REMEMBERED_RUNS = 10_000
MAX_RUNS_PER_WORKLOAD = 64
MAX_FINISHED_PER_NAMESPACE = 1000
MAX_TEMPLATES = 4096
_MAX_NODES_PER_TEMPLATE = 2
_BATCH_SIZE = 256
# Labels that name a workload whose pods belong to several controllers.
_WORKLOAD_LABELS = {
    "leaderworkerset.sigs.k8s.io/name": ("LeaderWorkerSet", "leaderworkerset.x-k8s.io"),
    "jobset.sigs.k8s.io/jobset-name": ("JobSet", "jobset.x-k8s.io"),
}


@dataclass(slots=True)
class TrackedWorkload:
    # When it last failed.
    time: float = 0.0
    # The controllers of its failed pods. For pods without one, a pod itself.
    owners: tuple[Owner, ...] = ()
    # Complete or Failed, for a single Job or pod that has finished. It can then have no loop and no idle peers.
    outcome: str = ""


@dataclass(slots=True)
class Memory:
    """What deleted objects showed of one workload. It has no text that the workload wrote."""

    runs: dict[Hashable, FailedRun] = field(default_factory=dict)
    failed_job: Job | None = None
    # When the latest deleted pod or Job that had succeeded, and the latest that had not failed, were created.
    success_time: float = 0.0
    retry_time: float = 0.0

    @property
    def size(self) -> int:
        return len(self.runs) or 1


class WorkloadSelection(NamedTuple):
    keys: list[WorkloadKey]
    # The number of failed Jobs and bare pods that are not among `keys`, by namespace.
    skipped_counts: dict[str, int]


def get_workload_key(pod: Pod, resolver: WorkloadResolver) -> WorkloadKey:
    for label, (kind, group) in _WORKLOAD_LABELS.items():
        if name := pod.labels.get(label):
            return WorkloadKey(pod.namespace, Workload(name, kind, group))
    if (workload := resolver.resolve(pod)).name:
        return WorkloadKey(pod.namespace, workload)
    gang = get_gang_name(pod)
    return WorkloadKey(
        pod.namespace, workload, gang if gang and not gang.startswith(AUTOMATIC_GROUP_PREFIX) else pod.name
    )


def get_controller_key(namespace: str, controller: Owner, owner: Owner | None) -> WorkloadKey:
    """Returns the key of the pods of `controller`, a Job or a ReplicaSet, whose own controller is `owner`."""
    top_owner = owner or controller
    return WorkloadKey(namespace, Workload(top_owner.name, top_owner.kind, top_owner.group))


def get_job_owner(job: Job) -> Owner:
    """Returns the owner reference that the pods of `job` have."""
    return Owner(JOBS.group, JOBS.kind, job.name, job.uid)


def get_failure_time(job: Job) -> float:
    return job.finished_at or job.created or 0.0


def get_failed_gang_key(pod: Pod) -> ObjectKey | None:
    """Returns the gang of a Failed pod. It is a key function for `Store.grouped`."""
    return (pod.namespace, name) if pod.phase == "Failed" and (name := get_gang_name(pod)) else None


class FailureHistory:
    """Follows the stores. Get the one instance with `Snapshot.get_derived`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.workloads: dict[WorkloadKey, TrackedWorkload] = {}
        self.memories: OrderedDict[WorkloadKey, Memory] = OrderedDict()
        # When the latest pod that has succeeded on each node started, and the nodes on which each template last did.
        self.success_times: dict[str, float] = {}
        self.success_nodes: OrderedDict[tuple[str, bytes], tuple[str, ...]] = OrderedDict()
        self.on_change: Callable[[WorkloadKey], None] = lambda key: None
        self.on_failure: Callable[[Pod], None] = lambda pod: None
        self._memory_size = 0
        # Objects whose workload is resolved in the next diagnosis, when the other lists have arrived too.
        self._new_pods: dict[ObjectKey, Pod] = {}
        self._new_events: dict[ObjectKey, Event] = {}
        self._new_jobs: dict[ObjectKey, Job] = {}
        pods, jobs, events = snapshot.get_store(PODS), snapshot.get_store(JOBS), snapshot.get_store(EVENTS)
        # Creating the indexes here fills them incrementally during the initial list, not in one blocking pass.
        pods.get_compact_index(get_owner_bucket)
        jobs.get_compact_index(get_owner_bucket)
        pods.grouped(get_gang_key)
        pods.grouped(get_failed_gang_key)
        events.grouped(get_first_owner_name)
        events.grouped(get_second_owner_name)
        pods.subscribe(self._on_pod_change)
        jobs.subscribe(self._on_job_change)
        events.subscribe(self._on_event_change)

    def invalidate_pod(self, pod: Pod) -> None:
        """Makes the next diagnosis examine the workload of `pod` again."""
        self._new_pods[pod.key] = pod

    def track_changes(self, oldest_time: float) -> Task[dict[WorkloadKey, list[Pod]]]:
        """Adds the workloads of the objects that have changed, unless they failed before `oldest_time`.

        Returns those of the changed pods that have a termination message, by workload.
        """
        pods_with_messages: defaultdict[WorkloadKey, list[Pod]] = defaultdict(list)
        pods, jobs, events = self._new_pods, self._new_jobs, self._new_events
        self._new_pods, self._new_jobs, self._new_events = {}, {}, {}
        for pod_batch in itertools.batched(pods.values(), _BATCH_SIZE, strict=False):
            resolver = WorkloadResolver(self._snapshot)
            for pod in pod_batch:
                if (time := find_failure_time(pod) or 0) >= oldest_time:
                    self.track_pod(pod, time, resolver)
                    if has_termination_message(pod):
                        pods_with_messages[get_workload_key(pod, resolver)].append(pod)
            yield
        for job_batch in itertools.batched(jobs.values(), _BATCH_SIZE, strict=False):
            for job in job_batch:
                if (time := get_failure_time(job)) >= oldest_time:
                    owner = get_job_owner(job)
                    self._track(get_controller_key(job.namespace, owner, job.owner), time, owner)
            yield
        for event in events.values():
            if event.last_seen >= oldest_time:
                self._track_event(event)
            yield
        return pods_with_messages

    def track_pod(self, pod: Pod, time: float, resolver: WorkloadResolver) -> None:
        self._track(get_workload_key(pod, resolver), time, pod.owner or Owner("", PODS.kind, pod.name, pod.uid))

    def keep_tracking(self, pod: Pod, now: float, resolver: WorkloadResolver) -> None:
        """Tracks the workload of `pod` as if it had failed at `now`, without invalidating its diagnosis."""
        if tracked := self.workloads.get(get_workload_key(pod, resolver)):
            tracked.time = max(tracked.time, now)
        else:
            self.track_pod(pod, now, resolver)

    def select_workloads(self, oldest_time: float, oldest_end_time: float) -> Task[WorkloadSelection]:
        """Evicts the workloads that failed before `oldest_time`, or finished before `oldest_end_time`.

        Returns the others, of which only the latest MAX_FINISHED_PER_NAMESPACE finished ones are to be examined.
        """
        selection = WorkloadSelection([], {})
        finished: defaultdict[str, list[tuple[WorkloadKey, TrackedWorkload]]] = defaultdict(list)
        for batch in itertools.batched(list(self.workloads.items()), 4 * _BATCH_SIZE, strict=False):
            for key, tracked in batch:
                if tracked.time < (oldest_end_time if tracked.outcome else oldest_time):
                    del self.workloads[key]
                    if memory := self.memories.pop(key, None):
                        self._memory_size -= memory.size
                elif tracked.outcome:
                    finished[key.namespace].append((key, tracked))
                else:
                    selection.keys.append(key)
            yield
        for namespace, entries in finished.items():
            entries.sort(key=lambda entry: -entry[1].time)
            selection.keys.extend(key for key, _ in entries[:MAX_FINISHED_PER_NAMESPACE])
            if count := sum(tracked.outcome == "Failed" for _, tracked in entries[MAX_FINISHED_PER_NAMESPACE:]):
                selection.skipped_counts[namespace] = count
            yield
        return selection

    def _track(self, key: WorkloadKey, time: float, owner: Owner) -> None:
        tracked = self.workloads.get(key) or self.workloads.setdefault(key, TrackedWorkload())
        tracked.time = max(tracked.time, time)
        tracked.outcome = self._find_outcome(key, tracked.outcome)
        if owner not in tracked.owners:
            tracked.owners = (*tracked.owners[1 - MAX_RUNS_PER_WORKLOAD :], owner)
        self.on_change(key)

    def _find_outcome(self, key: WorkloadKey, previous_outcome: str) -> str:
        """Returns the value for `TrackedWorkload.outcome`. A deleted object keeps its `previous_outcome`."""
        if (key.workload.group, key.workload.kind) == (JOBS.group, JOBS.kind):
            job = self._snapshot.get_store(JOBS).get(key.namespace, key.workload.name)
            return job.outcome if job else previous_outcome
        pod = self._snapshot.get_store(PODS).get(key.namespace, key.subject) if key.subject else None
        return ("Failed" if pod.phase == "Failed" else "") if pod else previous_outcome

    def _track_event(self, event: Event) -> None:
        namespace, name = event.involved.namespace, event.involved.name
        pods = self._snapshot.objects(PODS)
        if pod := pods.get(namespace, name) if pods else None:
            if event.reason not in SURVIVABLE_REASONS:
                self.track_pod(pod, event.last_seen, WorkloadResolver(self._snapshot))
            return
        for owner_name in list_owner_names(name):
            for kind in OWNER_KINDS:
                store = self._snapshot.objects(kind)
                if record := store.get(namespace, owner_name) if store else None:
                    owner = Owner(kind.group, kind.kind, record.name, record.uid)
                    self._track(get_controller_key(namespace, owner, record.owner), event.last_seen, owner)

    def _on_event_change(self, old: Event | None, new: Event | None, is_initial: bool) -> None:
        if new and classify_event(new):
            self._new_events[new.key] = new

    def _on_job_change(self, old: Job | None, new: Job | None, is_initial: bool) -> None:
        if new and new.outcome == "Failed":
            self._new_jobs[new.key] = new
        if is_initial or (job := old or new) is None:
            return
        key = get_controller_key(job.namespace, owner := get_job_owner(job), job.owner)
        if old and (new is None or new.uid != old.uid):
            if old.outcome == "Failed" and self._is_remembered(time := get_failure_time(old)):
                self._track(key, time, owner)
                self._get_memory(key).failed_job = old
            elif old.outcome and key in self.workloads:
                memory = self._get_memory(key)
                memory.success_time = max(memory.success_time, old.created or 0)
        if tracked := self.workloads.get(key):
            tracked.outcome = self._find_outcome(key, tracked.outcome)
            self.on_change(key)

    def _on_pod_change(self, old: Pod | None, new: Pod | None, is_initial: bool) -> None:
        if new is not None:
            if new.phase == "Succeeded":
                self._record_success(new)
            # The collector `admission` reports rejected pods, which a ReplicaSet can create by the thousand.
            elif (time := find_failure_time(new)) is not None and not _is_rejected_replica(new):
                self._new_pods[new.key] = new
        if is_initial or not self._snapshot.is_continuous:
            return
        is_same_pod = old is not None and new is not None and old.uid == new.uid
        old_time, time = find_failure_time(old) if old else None, find_failure_time(new) if new else None
        if new and time and not (is_same_pod and old and old_time and (time == old_time or _has_ended(old))):
            self.on_failure(new)
        # A pod's status loses its failure when the pod is deleted.
        if old and old_time and not (is_same_pod and time) and not _is_rejected_replica(old):
            self._remember_run(old, old_time)
        if self.workloads and (pod := old or new):
            key = get_workload_key(pod, WorkloadResolver(self._snapshot))
            if tracked := self.workloads.get(key):
                tracked.outcome = self._find_outcome(key, tracked.outcome)
                if old and not is_same_pod:
                    self._remember_deletion(key, old)
                self.on_change(key)

    def _is_remembered(self, time: float) -> bool:
        """Returns False for the old failures that a clean-up deletes, which would evict the recent ones."""
        return self._snapshot.is_continuous and self._snapshot.clock.get_wall_time() - time < 86400

    def _remember_run(self, pod: Pod, time: float) -> None:
        if not self._is_remembered(time) or (run := find_failed_run(self._snapshot, pod)) is None:
            return
        resolver = WorkloadResolver(self._snapshot)
        self.track_pod(pod, time, resolver)
        memory = self._get_memory(get_workload_key(pod, resolver))
        self._memory_size -= memory.size
        memory.runs[run.id] = _strip_workload_text(run)
        if len(memory.runs) > MAX_RUNS_PER_WORKLOAD:
            del memory.runs[_select_evicted_run(memory)]
        self._memory_size += memory.size

    def _remember_deletion(self, key: WorkloadKey, pod: Pod) -> None:
        memory = self._get_memory(key)
        if all(run.pod_uid != pod.uid for run in memory.runs.values()):
            memory.retry_time = max(memory.retry_time, pod.created or 0)

    def _get_memory(self, key: WorkloadKey) -> Memory:
        if key not in self.memories:
            self.memories[key] = Memory()
            self._memory_size += 1
        self.memories.move_to_end(key)
        while self._memory_size > MAX_REMEMBERED_RUNS:
            evicted_key, evicted = self.memories.popitem(last=False)
            self._memory_size -= evicted.size
            self.on_change(evicted_key)
        return self.memories[key]

    def _record_success(self, pod: Pod) -> None:
        if pod.deleted is not None:
            if find_failure_time(pod) is not None:
                self._new_pods[pod.key] = pod
            return
        if self.workloads and (key := get_workload_key(pod, WorkloadResolver(self._snapshot))) in self.workloads:
            memory = self._get_memory(key)
            memory.success_time = max(memory.success_time, pod.created or 0)
        if (pod.started or 0) > self.success_times.get(pod.node, 0):
            self.success_times[pod.node] = pod.started or 0
        nodes = self.success_nodes.pop(template := (pod.namespace, pod.spec.digest), ())
        self.success_nodes[template] = nodes if pod.node in nodes else (pod.node, *nodes)[:_MAX_NODES_PER_TEMPLATE]
        if len(self.success_nodes) > MAX_TEMPLATES:
            self.success_nodes.popitem(last=False)


def _has_ended(pod: Pod) -> bool:
    return pod.phase == "Failed" or pod.deleted is not None


def _is_rejected_replica(pod: Pod) -> bool:
    return not (pod.owner and pod.owner.kind == "Job") and find_rejection(pod) is not None


def _select_evicted_run(memory: Memory) -> Hashable:
    """Returns the id of a run in the middle, so that a large gang's first failures and its latest both remain."""
    runs = sorted(memory.runs.values(), key=lambda run: run.time)
    is_one_attempt = (runs[-1].start_time or runs[-1].time) < runs[len(runs) // 2].time
    return (runs[-1] if is_one_attempt else runs[0]).id


def _strip_workload_text(run: FailedRun) -> FailedRun:
    container_exit = run.exit and msgspec.structs.replace(
        run.exit, termination=msgspec.structs.replace(run.exit.termination, message="")
    )
    return replace(run, pod=None, exit=container_exit, error=run.error and run.error.drop_workload_text())
