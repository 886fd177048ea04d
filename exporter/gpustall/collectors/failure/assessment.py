"""Decides whether a workload has failed, keeps failing or has recovered."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from gpustall.analysis.failure_sequences import MIN_CONSECUTIVE_FAILURES, is_current_sequence
from gpustall.analysis.gang_members import get_gang_size, list_idle_members
from gpustall.analysis.idle_pods import StallKind, find_stall
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.attempts import Attempt, find_first_run, group_attempts
from gpustall.collectors.failure.node_faults import list_node_suspects
from gpustall.collectors.failure.outcomes import (
    build_failure,
    drop_recovered_runs,
    explain_end,
    explain_job,
    find_failed_job,
)
from gpustall.collectors.failure.pod_runs import count_held_gpus, get_replica_name, get_revision
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadDiagnosis, WorkloadFailure
from gpustall.collectors.failure.settings import FailureSettings
from gpustall.collectors.failure.workload_objects import WorkloadObjects
from gpustall.domain.containers import CRASH_LOOP_MAX_RUN_SECONDS
from gpustall.domain.gpu_activity import GPU_ACTIVITY, GpuState
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS

# Failures that are further apart than this are no loop: the work makes progress in between.
MAX_LOOP_INTERVAL_SECONDS = 7200
# These kinds replace a pod at once and never finish, so one lost pod is routine.
_SERVICE_KINDS = ("Deployment", "ReplicaSet", "Rollout", "StatefulSet", "LeaderWorkerSet", "NodeSet", "CloneSet")
_PERIODIC_KINDS = ("CronJob", "ScaledJob")


class WorkloadAssessor:
    """Assesses one workload at one time."""

    def __init__(self, snapshot: Snapshot, objects: WorkloadObjects, settings: FailureSettings, now: float) -> None:
        self._snapshot, self._objects, self._settings, self._now = snapshot, objects, settings, now
        self._key, self._kind = objects.key, objects.key.workload.kind
        self._active_pods = [pod for pod in objects.pods if not pod.is_finished and pod.deleted is None]
        self._runs = self._list_current_runs()
        self._valid_until = math.inf

    def diagnose(self) -> WorkloadDiagnosis:
        failure = self._find_failure()
        # The collectors `admission` and `startup` report a pod that never started.
        failure = failure if failure and failure.first.has_started else None
        recent_runs = [run for run in self._runs if self._is_before(run.time + self._settings.window)]
        suspects = list_node_suspects(self._objects, recent_runs, failure, self._now)
        return WorkloadDiagnosis(failure, suspects, self._valid_until)

    def _is_before(self, time: float) -> bool:
        """Returns whether `time` is in the future, and then makes the diagnosis expire at it."""
        if self._now < time:
            self._valid_until = min(self._valid_until, time)
        return self._now < time

    def _list_current_runs(self) -> list[FailedRun]:
        """Returns the runs, except those of a deleted workload with the same name, or of a previous revision."""
        runs, jobs = list(self._objects.runs), self._objects.jobs
        newest_pod = max(self._active_pods, key=lambda pod: pod.created or 0, default=None)
        if jobs:
            uids = {"", *(job.owner.uid if job.owner else job.uid for job in jobs), *(job.uid for job in jobs)}
            if self._kind == "JobSet":
                # A restart deletes the Jobs, which can then no longer give the JobSet's UID.
                uids |= {run.owner.uid for run in runs if run.owner}
            return [run for run in runs if run.workload_uid in uids or self._kind in _PERIODIC_KINDS]
        if newest_pod is None:
            return runs
        if self._kind == "LeaderWorkerSet":
            return [run for run in runs if run.pod or run.revision in ("", get_revision(newest_pod))]
        owner_uids = {"", *(pod.owner.uid for pod in self._active_pods if pod.owner)}
        revisions = {"", *map(get_revision, self._active_pods)}
        return [run for run in runs if run.workload_uid in owner_uids and run.revision in revisions]

    def _find_failure(self) -> WorkloadFailure | None:
        objects = replace(self._objects, runs=self._runs)
        # LeaderWorkerSet deletes a group's pods when one of its containers restarts.
        ended_runs = [
            run
            for run in self._runs
            if not run.has_pod_survived or (run.pod is None and run.exit and self._kind == "LeaderWorkerSet")
        ]
        ended_runs = drop_recovered_runs(objects, ended_runs)
        failed_job = find_failed_job(objects)
        if failed_job is None and self._is_stopped():
            return None
        if rank_failure := self._find_rank_failure(ended_runs):
            return rank_failure
        if failed_job:
            failure = explain_job(objects, failed_job)
            # The pods of a Job that MultiKueue manages are in another cluster, which has their failure.
            is_remote = failed_job.managed_by and failure.first.cause is causes.UNKNOWN
            if is_remote or not self._is_before(failure.since + self._settings.window):
                return None
            return self._find_failing_schedule(ended_runs) or failure
        if restart_failure := self._find_restart_failure():
            return restart_failure
        success_time = self._find_success_time()
        attempts = group_attempts(run for run in ended_runs if run.time - 1 > success_time)
        if self._is_reported_by_startup(ended_runs):
            return None
        if not self._may_retry(attempts):
            is_ended = (
                attempts and self._kind not in _SERVICE_KINDS and objects.memory.retry_time < attempts[-1][0].time
            )
            if is_ended and self._is_before(attempts[-1][0].time + self._settings.window):
                return explain_end(objects, [run for attempt in attempts for run in attempt], None)
            return None
        return self._find_loop(attempts) or self._find_retry(ended_runs)

    def _is_stopped(self) -> bool:
        """Returns whether the workload's Jobs are complete, suspended or deleted, so that no failure matters."""
        jobs, store = self._objects.jobs, self._snapshot.objects(JOBS)
        if jobs:
            return all(job.outcome or job.is_suspended or job.deleted is not None for job in jobs)
        is_job = self._key.workload.group == JOBS.group or self._kind == "JobSet"
        return is_job and store is not None and store.covers(self._key.namespace) and not self._objects.pods

    def _find_success_time(self) -> float:
        """Returns when the latest pod or periodic Job that succeeded was created. Earlier failures are no loop."""
        pods, jobs = self._objects.pods, self._objects.jobs if self._kind in _PERIODIC_KINDS else ()
        return max(
            [
                self._objects.memory.success_time,
                *(pod.created or 0 for pod in pods if pod.phase == "Succeeded" and pod.deleted is None),
                *(job.created or 0 for job in jobs if job.outcome == "Complete"),
            ]
        )

    def _may_retry(self, attempts: Sequence[Attempt]) -> bool:
        if not self._key.workload.name:
            return False
        if self._active_pods or self._objects.jobs:
            return True
        # An operator deletes all pods before it restarts a job.
        is_looping = len(attempts) >= MIN_CONSECUTIVE_FAILURES and not self._objects.pods
        return is_looping and self._is_before(attempts[-1][0].time + self._settings.grace)

    def _list_replacements(self, runs: Sequence[FailedRun]) -> list[Pod]:
        """Returns the unfinished pods that have taken the place of the pods of `runs`."""
        failure_times: dict[str, float] = {}
        for run in runs:
            is_unique = bool(run.replica) and not run.replica.endswith("/")
            time = -math.inf if is_unique else run.time - 1
            failure_times[run.replica] = min(failure_times.get(run.replica, math.inf), time)
        failed_pods = {run.pod.name for run in runs if run.pod}
        return [
            pod
            for pod in self._active_pods
            if (pod.created or 0) >= failure_times.get(get_replica_name(pod), math.inf) and pod.name not in failed_pods
        ]

    def _list_unreplaced_runs(self, runs: Sequence[FailedRun], pods: Sequence[Pod]) -> list[FailedRun]:
        """Returns the `runs` whose pod has stopped, and has no replacement among `pods`."""
        creation_times: dict[str, float] = {}
        for pod in pods:
            replica = get_replica_name(pod)
            is_unique = bool(replica) and not replica.endswith("/")
            time = math.inf if is_unique else (pod.created or 0) + 1
            creation_times[replica] = max(creation_times.get(replica, -math.inf), time)
        return [
            run
            for run in runs
            if (run.pod is None or run.pod.is_finished) and creation_times.get(run.replica, -math.inf) < run.time
        ]

    def _find_rank_failure(self, ended_runs: Sequence[FailedRun]) -> WorkloadFailure | None:
        pods = self._snapshot.objects(PODS)
        gang_runs = [run for run in ended_runs if run.gang and run.pod and run.pod.deleted is None]
        if pods is None or not (runs := self._list_unreplaced_runs(gang_runs, self._active_pods)):
            return None
        earliest = min(runs, key=lambda run: run.time)
        members = list_idle_members(self._snapshot, (self._key.namespace, earliest.gang), 0)
        peers = [pod for pod in members if pod.deleted is None and (pod.created or 0) <= earliest.time]
        if not (idle_gpus := sum(count_held_gpus(self._snapshot, pod) for pod in peers)):
            return None
        if self._has_continued(earliest, peers):
            return None
        attempts = group_attempts(run for run in gang_runs if run.gang == earliest.gang)
        failure = build_failure(self._key, FailureState.RANK_FAILED, attempts)
        peers.sort(key=lambda pod: pod.name)
        is_stuck = not self._is_before(earliest.time + self._settings.grace)
        return replace(failure, since=earliest.time, idle_pods=peers, idle_gpus=idle_gpus, is_stuck=is_stuck)

    def _has_continued(self, run: FailedRun, peers: Sequence[Pod]) -> bool:
        """Returns whether the gang of `run` may be elastic, and the GPUs of all `peers` have worked since it failed."""
        if get_gang_size(self._snapshot, (self._key.namespace, run.gang), peers).is_known:
            return False
        activity = self._snapshot.get_detail(GPU_ACTIVITY)
        if activity is None or activity.measurement.time - activity.measurement.hang_window <= run.time:
            return False
        return all(
            any(reading.state is GpuState.WORKING for reading in activity.by_pod.get(pod.key, ())) for pod in peers
        )

    def _find_failing_schedule(self, ended_runs: Sequence[FailedRun]) -> WorkloadFailure | None:
        """Returns the failure of a CronJob whose latest runs have all failed."""
        if self._kind not in _PERIODIC_KINDS:
            return None
        success_time = self._find_success_time()
        runs_by_job: dict[str, list[FailedRun]] = {}
        for run in sorted(ended_runs, key=lambda run: run.time):
            if run.owner and run.time > success_time:
                runs_by_job.setdefault(run.owner.name, []).append(run)
        if len(runs_by_job) < MIN_CONSECUTIVE_FAILURES:
            return None
        attempts = [group_attempts(runs)[-1] for runs in runs_by_job.values()]
        return build_failure(self._key, FailureState.REPEATING, attempts)

    def _find_restart_failure(self) -> WorkloadFailure | None:
        """Returns the failure of containers that restart in place, beyond what the collector `startup` says."""
        crashing_runs, looping_runs, start_times = [], [], []
        for run in self._runs:
            if not (run.has_pod_survived and run.pod and run.exit) or run.pod.deleted is not None:
                continue
            stall = find_stall(run.pod, self._settings.grace, self._now)
            has_exited = stall and stall.kind is StallKind.UNREADY and not run.exit.is_previous
            if stall and (has_exited or (stall.kind is StallKind.CRASHING and stall.has_error)):
                self._is_before(stall.expiry_time)
                crashing_runs.append(run)
                start_times.append(stall.start_time or run.time)
            elif self._is_in_long_loop(run, run.pod):
                looping_runs.append(run)
        if crashing_runs:
            failure = build_failure(self._key, FailureState.CRASHING, [crashing_runs])
            is_stuck = not self._is_before(min(start_times) + self._settings.grace)
            failure = replace(failure, since=min(start_times), is_stuck=is_stuck)
            return failure if failure.first.cause in causes.TEXT_CAUSES else None
        if not looping_runs:
            return None
        failure = build_failure(self._key, FailureState.RESTARTING, [looping_runs])
        first, pods = failure.first, [run.pod for run in looping_runs if run.pod]
        return replace(
            failure,
            since=min(run.start_time or run.time for run in looping_runs),
            failure_count=first.exit.restart_count if first.exit else 1,
            idle_pods=pods if first.cause in causes.PEER_CAUSES else (),
            idle_gpus=sum(run.gpus for run in looping_runs) if first.cause in causes.PEER_CAUSES else 0,
        )

    def _is_in_long_loop(self, run: FailedRun, pod: Pod) -> bool:
        """Returns whether `run` is one of a series of runs that are too long for a crash loop."""
        restart_count, seconds = run.exit.restart_count if run.exit else 0, run.run_seconds or 0
        if (
            restart_count < MIN_CONSECUTIVE_FAILURES
            or not CRASH_LOOP_MAX_RUN_SECONDS < seconds <= MAX_LOOP_INTERVAL_SECONDS
        ):
            return False
        # The restarts of an old pod can be months apart. `serve` may have seen that the latest ones are not.
        seen_times = sorted(
            other.time for other in self._runs if other.has_pod_survived and other.pod_uid == run.pod_uid
        )
        mean_interval = (run.time - (pod.started or pod.created or run.time)) / restart_count
        if len(seen_times) >= MIN_CONSECUTIVE_FAILURES:
            mean_interval = (seen_times[-1] - seen_times[-MIN_CONSECUTIVE_FAILURES]) / (MIN_CONSECUTIVE_FAILURES - 1)
        return mean_interval <= MAX_LOOP_INTERVAL_SECONDS and self._is_before(run.time + 2 * seconds)

    def _is_reported_by_startup(self, ended_runs: Sequence[FailedRun]) -> bool:
        """Returns whether the collector `startup` reports the runs, as `out_of_memory` or `evicted_repeatedly`."""
        for cause in (causes.OUT_OF_MEMORY, causes.EVICTED):
            pods = [(run.pod, run.time) for run in ended_runs if run.cause is cause and run.pod and not run.error]
            runs = [(pod.started or pod.created or 0, time) for pod, time in pods if pod.deleted is None]
            if self._key.workload.name and is_current_sequence(runs, self._now):
                self._is_before(self._now + 10)
                return True
        return False

    def _find_loop(self, attempts: Sequence[Attempt]) -> WorkloadFailure | None:
        if self._kind in _SERVICE_KINDS:
            # A rolling upgrade of the nodes moves a service's pod several times.
            routine_causes = (causes.NODE_DRAINED, causes.NODE_LOST, causes.EVICTED)
            attempts = [attempt for attempt in attempts if find_first_run(attempt).cause not in routine_causes]
        intervals = [current[0].time - previous[0].time for previous, current in itertools.pairwise(attempts)]
        count = 1 + len(
            list(itertools.takewhile(lambda seconds: seconds <= MAX_LOOP_INTERVAL_SECONDS, intervals[::-1]))
        )
        if count < MIN_CONSECUTIVE_FAILURES:
            return None
        attempts, last_time = attempts[-count:], attempts[-1][0].time
        latest_runs = [attempt[0] for attempt in attempts[-MIN_CONSECUTIVE_FAILURES:]]
        run_seconds = max(intervals[-1] if run.run_seconds is None else run.run_seconds for run in latest_runs)
        replacements = self._list_replacements(attempts[-1])
        if replacements and all(pod.ready for pod in replacements):
            start_time = max(pod.ready_since or pod.started or last_time for pod in replacements)
            end_time = start_time + 2 * max(run_seconds, self._settings.grace)
        elif not replacements and self._kind in _SERVICE_KINDS:
            end_time = last_time + self._settings.grace
        else:
            end_time = last_time + self._settings.window
        if not self._is_before(end_time):
            return None
        failure = build_failure(self._key, FailureState.REPEATING, attempts)
        is_stuck = failure.first.cause not in causes.DISRUPTION_CAUSES or run_seconds <= CRASH_LOOP_MAX_RUN_SECONDS
        return replace(failure, replacements=replacements, is_stuck=is_stuck)

    def _find_retry(self, ended_runs: Sequence[FailedRun]) -> WorkloadFailure | None:
        """Returns the failure of a job's pod for which no replacement runs yet."""
        if self._kind in _SERVICE_KINDS:
            return None
        finished_jobs = {job.name for job in self._objects.jobs if job.outcome}
        running_pods = [pod for pod in self._active_pods if pod.phase == "Running"]
        runs = [
            run
            for run in self._list_unreplaced_runs(ended_runs, running_pods)
            if not (run.owner and run.owner.name in finished_jobs) and self._is_before(run.time + self._settings.window)
        ]
        if not runs:
            return None
        failure = build_failure(self._key, FailureState.RETRYING, group_attempts(runs))
        return replace(failure, replacements=self._list_replacements(runs), is_stuck=False)
