"""Diagnoses PodGroups from the logs alone."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping

from gpustall.collectors.volcano import causes, remedies
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis, build_job_workload, infer_workload
from gpustall.collectors.volcano.liveness import Liveness, LivenessState
from gpustall.collectors.volcano.logs.predicates import is_transient_reason
from gpustall.collectors.volcano.logs.sources import VolcanoLogs
from gpustall.collectors.volcano.logs.state import LoggedFailure, RefusalStreak, SchedulerState
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.core.text import format_count
from gpustall.domain.objects import ObjectKey

# When more gangs than this lack resources in one cycle, the cluster is taken to be full.
BACKLOG_THRESHOLD = 10
# A failure that is not repeated within this time has ended. A volume's binding is retried only after a long timeout.
_RETRY_SECONDS = 120.0
CLUSTER_IS_FULL = "the cluster has less capacity left than its minResources"
_MAX_ERRORS = 5
NO_NODE_MATCHES = "every node is ruled out by its labels, taints or volumes"
_ALREADY_BOUND = "the pod already has a node, so Volcano's cache was stale or another scheduler placed it"


class LogDiagnoser:
    """Create one for each report. PodGroups, pods and Jobs are identified as namespace/name."""

    def __init__(self, logs: VolcanoLogs, liveness: Liveness | None, settings: VolcanoSettings) -> None:
        state, source, status = logs.state, logs.scheduler.source, logs.get_read_status()
        self.to_wall_time = logs.clock.to_wall_time
        self.is_down = source.is_stale
        now = status.at if status else (logs.is_excerpt and state.ends_at) or logs.clock.get_time()
        is_cycling = logs.is_excerpt or (
            liveness is not None and liveness.state in (LivenessState.CYCLING, LivenessState.READER_BEHIND)
        )
        if self.is_down and source.failed_at:
            now = source.failed_at - logs.clock.get_wall_offset()
            is_cycling = now - (state.last_cycle_at or 0) < settings.stall_after
        self.end_time = self.to_wall_time(now)
        # A gang's last logged state is out of date once cycles have stopped.
        leaders = (
            [scheduler for _, scheduler in sorted(state.schedulers.items())] if source.is_usable and is_cycling else []
        )
        leader = max(leaders, key=lambda scheduler: scheduler.last_verbose_at or 0, default=SchedulerState())
        self.rollbacks = leader.rollbacks
        self.queue_refusals = leader.queue_refusals
        self.cluster_refusals = leader.cluster_refusals
        self.closed_queue_refusals = leader.closed_queue_refusals
        self._logged_groups = {
            *self.rollbacks,
            *self.queue_refusals,
            *self.cluster_refusals,
            *self.closed_queue_refusals,
        }
        # Errors are logged at every level, so they count whether or not cycles are.
        schedulers = state.schedulers.values() if source.is_usable else ()
        error_cutoff_time = now - settings.stall_after
        self.hierarchy_errors = [
            e for scheduler in schedulers for e in scheduler.hierarchy_errors.values() if e.last_at >= error_cutoff_time
        ]
        self.rules_out_hierarchy_errors = liveness is not None and not self.hierarchy_errors
        repeated = [
            e
            for scheduler in schedulers
            for e in scheduler.errors.values()
            if e.last_at >= error_cutoff_time and e.count > 1
        ]
        self.repeating_errors = [
            f"Volcano logs this error repeatedly: {text}" for text in sorted(e.error for e in repeated)[:_MAX_ERRORS]
        ]
        self._has_backlog = sum(map(_may_lack_capacity, self.rollbacks.values())) > BACKLOG_THRESHOLD
        self.bind_failures: Mapping[str, LoggedFailure] = {
            pod: failure
            for pod, failure in (state.bind_failures.items() if source.is_usable else ())
            if now - failure.last_at <= _RETRY_SECONDS
        }
        retention_start_time = logs.get_retention_start_time()
        self.creation_failures: Mapping[str, LoggedFailure] = {
            job: failure
            for job, failure in (state.creation_failures.items() if logs.controller.source.is_usable else ())
            if failure.last_at > retention_start_time
            and (failure.dropped or failure.count > 1 or now - failure.last_at <= _RETRY_SECONDS)
        }

    def build_group_context(self, group: str, pods: Iterable[ObjectKey]) -> Hashable:
        """Returns a cache context that changes when the logged state of `group` or `pods` changes."""
        failures = (
            [(f.error, f.first_at, f.count > 1) for pod in pods if (f := self.bind_failures.get("/".join(pod)))]
            if self.bind_failures
            else ()
        )
        if group not in self._logged_groups and not failures:
            return None
        streak = self.rollbacks.get(group)
        return (
            streak and (streak.cycles > 1, streak.placed, streak.nodes, streak.pod, streak.reasons, self._has_backlog),
            group in self.queue_refusals,
            group in self.cluster_refusals,
            group in self.closed_queue_refusals,
            tuple(failures),
        )

    def diagnose_all_groups(self) -> Iterator[GroupDiagnosis]:
        for group in self.rollbacks:
            if group not in self.queue_refusals and (diagnosis := self.diagnose_rollback(group)):
                yield diagnosis
        for streaks, cause, explanation in (
            (self.queue_refusals, causes.QUEUE_QUOTA, "its queue has reached its capability or its fair share"),
            (self.cluster_refusals, causes.CLUSTER_OVERUSED, CLUSTER_IS_FULL),
        ):
            for group, streak in streaks.items():
                diagnosis = self._build_diagnosis(group, streak)
                yield diagnosis._replace(cause=cause, explanation=explanation, is_stuck=False)
        for group, streak in self.closed_queue_refusals.items():
            yield attribute_to_closed_queue(self._build_diagnosis(group, streak))
        by_group = {
            self.bind_failures[pod].group or pod: diagnosis
            for pod in sorted(self.bind_failures, reverse=True)
            if (diagnosis := self.diagnose_bind_failure(pod))
        }
        yield from by_group.values()

    def diagnose_rollback(self, group: str) -> GroupDiagnosis | None:
        streak = self.rollbacks.get(group)
        if streak is None or streak.cycles < 2:
            return None
        diagnosis = self._build_diagnosis(group, streak)._replace(
            evidence=self.build_rollback_evidence(group),
            pod=streak.pod.rpartition("/")[2],
            tried_nodes=frozenset(streak.nodes),
            is_suspected=True,
            # The streak may have begun while the gang was only queued.
            needs_observation=True,
        )
        if not _may_lack_capacity(streak):
            return diagnosis._replace(explanation=NO_NODE_MATCHES)
        diagnosis = diagnosis._replace(may_succeed_on_retry=True)
        if self._has_backlog or not (streak.placed or streak.topology):
            explanation = "the log does not show whether the cluster is full or the request is too large"
            return diagnosis._replace(cause=causes.UNKNOWN, is_stuck=False, explanation=explanation)
        if streak.topology:
            return diagnosis._replace(explanation="the gang does not fit in any one HyperNode")
        return diagnosis._replace(explanation=f"each cycle finds nodes for only {format_count(streak.placed, 'pod')}")

    def build_rollback_evidence(self, group: str) -> tuple[str, ...]:
        if (streak := self.rollbacks.get(group)) is None:
            return ()
        evidence = ["The scheduler's log shows that it was rolled back in every recent cycle."]
        if streak.reasons:
            evidence.append(f"No node fits {streak.pod}: {'; '.join(streak.reasons)}")
        return tuple(evidence)

    def diagnose_bind_failure(self, pod: str) -> GroupDiagnosis | None:
        if (failure := self.bind_failures.get(pod)) is None:
            return None
        namespace, _, name = pod.rpartition("/")
        if f'pods "{name}" not found' in failure.error or " is being deleted, cannot be assigned" in failure.error:
            return None
        # One such refusal leaves nothing waiting, but it may be the only sign of a second scheduler.
        is_already_bound = failure.count == 1 and " is already assigned to node" in failure.error
        group = failure.group.rpartition("/")[2]
        return GroupDiagnosis(
            causes.BIND_FAILED,
            namespace,
            group,
            failure.queue,
            infer_workload(group),
            _ALREADY_BOUND if is_already_bound else f"binding pod {name} to a node fails",
            is_stuck=not is_already_bound,
            is_from_log=True,
            since=self.to_wall_time(failure.first_at),
            grace_start_time=self.to_wall_time(failure.first_at),
            grace_period=_get_grace_period(failure),
            may_succeed_on_retry=not is_denial(failure.error),
            evidence=(failure.error,),
            pod=name,
            tried_nodes=frozenset([failure.node] if failure.node else []),
        )

    def diagnose_creation_failure(self, job: str) -> GroupDiagnosis:
        failure = self.creation_failures[job]
        namespace, _, name = job.rpartition("/")
        suffix = ", and the controller has terminated the Job" if failure.dropped else ""
        return GroupDiagnosis(
            causes.POD_CREATION_REFUSED,
            namespace,
            "",
            "",
            build_job_workload(name),
            "the API server refuses to create its pods" + suffix,
            since=self.to_wall_time(failure.first_at),
            grace_start_time=self.to_wall_time(failure.first_at),
            grace_period=_get_grace_period(failure),
            may_succeed_on_retry=failure.count == 1 and not is_denial(failure.error),
            evidence=(failure.error,),
        )

    def _build_diagnosis(self, key: str, streak: RefusalStreak) -> GroupDiagnosis:
        namespace, _, group = key.rpartition("/")
        workload = infer_workload(group)
        since = self.to_wall_time(streak.first_at)
        return GroupDiagnosis(
            causes.GANG_STUCK,
            namespace,
            group,
            streak.queue,
            workload,
            "",
            since=since,
            grace_start_time=since,
            is_from_log=True,
        )


def attribute_to_closed_queue(diagnosis: GroupDiagnosis) -> GroupDiagnosis:
    return diagnosis._replace(
        cause=causes.NOT_ENQUEUED if diagnosis.is_pending else causes.QUEUE_UNAVAILABLE,
        explanation=f"queue {diagnosis.queue} is closed",
        steps=remedies.build_closed_queue_steps(diagnosis.queue),
        is_from_log=True,
    )


def is_denial(error: str) -> bool:
    """Returns whether a policy or a permission causes `error`, so that a retry fails too."""
    return any(text in error for text in ("denied request", "denied the request", "cannot create resource"))


def _get_grace_period(failure: LoggedFailure) -> float | None:
    """Returns the grace period for `failure`, or None for the default."""
    if failure.dropped:
        return 0.0
    # A failure that is never repeated was a stale cache or a conflict, so it is never confirmed.
    return math.inf if failure.count == 1 else None


def _may_lack_capacity(streak: RefusalStreak) -> bool:
    # After a placement, only the nodes that changed are logged, so the reasons are incomplete.
    return not streak.reasons or bool(streak.placed) or any(map(is_transient_reason, streak.reasons))
