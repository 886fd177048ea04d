"""Finds the jobs that Kueue preempts again and again. It deletes their pods, so only the Workload shows it."""

from gpustall.analysis.failure_sequences import MIN_CONSECUTIVE_FAILURES
from gpustall.analysis.gpus import count_requested_gpus
from gpustall.analysis.kueue_preemptions import find_preemptor
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.assessment import MAX_LOOP_INTERVAL_SECONDS
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadDiagnosis, WorkloadFailure, WorkloadKey
from gpustall.collectors.failure.settings import FailureSettings
from gpustall.domain.containers import CRASH_LOOP_MAX_RUN_SECONDS
from gpustall.domain.kueue_workloads import WORKLOADS, KueueWorkload, WorkloadPhase
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS, Workload, resolve_controller_workload


def _count_preemptions(workload: KueueWorkload) -> int:
    return dict(workload.evictions.counts).get("Preempted", 0) if workload.evictions else 0


def is_often_preempted(workload: KueueWorkload) -> bool | None:
    """A key function for `Store.grouped`."""
    is_active = workload.status.phase not in (WorkloadPhase.INACTIVE, WorkloadPhase.DEACTIVATED)
    return True if is_active and _count_preemptions(workload) >= MIN_CONSECUTIVE_FAILURES else None


def diagnose_preemptions(
    snapshot: Snapshot, workload: KueueWorkload, settings: FailureSettings, now: float
) -> WorkloadDiagnosis:
    """Returns the failure of `workload`, for which `is_often_preempted` is true, unless it has stayed admitted."""
    history, count = workload.evictions, _count_preemptions(workload)
    if not (history and history.changed_at and workload.created) or history.last_reason != "Preempted":
        return WorkloadDiagnosis()
    # The status has no times of earlier evictions. The mean includes the time in the queue, so no run was longer.
    mean_interval = max(history.changed_at - workload.created, 0) / count
    duration = 2 * max(mean_interval, settings.grace) if history.is_readmitted else settings.window
    if mean_interval > MAX_LOOP_INTERVAL_SECONDS or now >= history.changed_at + duration:
        return WorkloadDiagnosis()
    run = FailedRun(
        cause=causes.PREEMPTED,
        time=history.changed_at,
        start_time=workload.created,
        actor=find_preemptor(workload, snapshot.objects(WORKLOADS) or ()),
        message=f"Workload {workload.name} counts {count:,} evictions with the reason Preempted.",
    )
    owner = workload.owner
    failure = WorkloadFailure(
        key=_get_workload_key(snapshot, workload),
        state=FailureState.REPEATING,
        first=run,
        since=workload.created,
        failure_count=count,
        controller=f"{owner.kind}/{workload.namespace}/{owner.name}" if owner else WORKLOADS.reference(workload),
        is_stuck=mean_interval <= CRASH_LOOP_MAX_RUN_SECONDS,
        requested_gpus=count_requested_gpus(dict(workload.status.requests)),
    )
    return WorkloadDiagnosis(failure, valid_until=history.changed_at + duration)


def _get_workload_key(snapshot: Snapshot, workload: KueueWorkload) -> WorkloadKey:
    if (owner := workload.owner) is None or owner.kind == "Pod":
        return WorkloadKey(workload.namespace, Workload(), workload.name)
    jobs = snapshot.objects(JOBS)
    job = jobs.get(workload.namespace, owner.name) if jobs else None
    controller = Workload(owner.name, owner.kind, owner.group)
    return WorkloadKey(workload.namespace, resolve_controller_workload(controller, job, workload.created or 0))
