"""Explains work that has ended in failure, from its failed runs and from what its controller reports."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.attempts import Attempt, find_first_run, group_attempts, select_attempt
from gpustall.collectors.failure.history import get_failure_time
from gpustall.collectors.failure.pod_runs import classify_exit_code, get_replica_name
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadFailure, WorkloadKey
from gpustall.collectors.failure.workload_objects import WorkloadObjects
from gpustall.domain.containers import ContainerExit, Termination
from gpustall.domain.objects import find_condition
from gpustall.domain.workloads import JOBS, Job
lazy from gpustall.analysis.errors import classify_text

# A controller stops the remaining pods when it gives up, and the kubelet reports exits with a delay.
_CLOCK_TOLERANCE_SECONDS = 5
_MAX_NODE_OUTAGE_SECONDS = 600
# The message of a podFailurePolicy.
_POLICY_EXIT = re.compile(r"Container ([\w-]{1,63}) for pod [\w-]+/([\w.-]{1,253}) failed with exit code (\d{1,3})")
_DEADLINE = re.compile(r"(?<!Progress)DeadlineExceeded")


class ControllerReport(NamedTuple):
    """A controller's own statement that it has failed."""

    # As `Kind/namespace/name`.
    reference: str
    reason: str
    message: str
    time: float
    # Its activeDeadlineSeconds, or 0 if unknown.
    deadline: int = 0
    # An operator's message, which it may have copied from a log.
    workload_text: str = ""


def build_job_report(job: Job) -> ControllerReport:
    condition = find_condition(job.conditions, "Failed") or find_condition(job.conditions, "FailureTarget")
    reason, message = (condition.reason, condition.message) if condition else ("", "")
    return ControllerReport(JOBS.reference(job), reason, message, get_failure_time(job), job.deadline_seconds)


def find_failed_job(objects: WorkloadObjects) -> Job | None:
    """Returns the Job whose failure is the workload's: a CronJob's latest finished one, or else the first to fail."""
    if objects.key.workload.kind in ("CronJob", "ScaledJob"):
        latest = next((job for job in reversed(objects.jobs) if job.outcome), None)
        is_failed = latest and latest.outcome == "Failed" and (latest.created or 0) >= objects.memory.success_time
        return latest if is_failed else None
    return min((job for job in objects.jobs if job.outcome == "Failed"), key=get_failure_time, default=None)


def drop_recovered_runs(objects: WorkloadObjects, runs: Sequence[FailedRun]) -> list[FailedRun]:
    """Returns `runs` without those whose replacement has succeeded."""
    success_times: dict[str, float] = {}
    for pod in objects.pods:
        if pod.phase == "Succeeded" and pod.deleted is None:
            replica = get_replica_name(pod)
            success_times[replica] = max(success_times.get(replica, 0), pod.created or 0)
    return [run for run in runs if success_times.get(run.replica, 0) < run.time - 1]


def explain_job(objects: WorkloadObjects, job: Job) -> WorkloadFailure:
    """Returns why `job`, which has failed, did so."""
    runs = [
        run
        for run in objects.runs
        if run.owner and (run.owner.name, run.owner.uid or job.uid) == (job.name, job.uid or run.owner.uid)
    ]
    if objects.key.workload.kind not in ("Job", "CronJob", "ScaledJob"):
        # The pods of its siblings can have failed first.
        runs = [run for run in objects.runs if run.time >= (job.created or 0)]
    return explain_end(objects, runs, build_job_report(job))


def explain_end(
    objects: WorkloadObjects, runs: Sequence[FailedRun], report: ControllerReport | None
) -> WorkloadFailure:
    """Returns why work that nothing retries has failed. It needs `runs` or `report`."""
    if report:
        runs = [run for run in runs if run.time <= report.time + _CLOCK_TOLERANCE_SECONDS] or runs
    # A node that became NotReady ended the work only if that followed soon. A reclaimed node leaves no other Event.
    runs = [
        replace(run, has_pod_survived=False) if _is_node_outage(run) else run
        for run in runs
        if not _is_node_outage(run) or report is None or report.time - run.time <= _MAX_NODE_OUTAGE_SECONDS
    ]
    # A container that restarted in place ended the work only if no pod failed.
    runs = [run for run in runs if not run.has_pod_survived] or runs
    attempts = group_attempts(drop_recovered_runs(objects, runs) or runs)
    reported_run = report and _convert_report(report)
    is_stopped = reported_run and reported_run.cause in (causes.DEADLINE_EXCEEDED, causes.PROGRESS_DEADLINE_EXCEEDED)
    if attempts and not is_stopped:
        failure = build_failure(objects.key, FailureState.FAILED, attempts)
        if reported_run and failure.first.cause is causes.UNKNOWN and reported_run.cause is not causes.UNKNOWN:
            failure = replace(failure, first=reported_run)
    else:
        assert reported_run is not None
        previous_runs = [run for run in map(find_first_run, attempts) if run.time < reported_run.time]
        failure = WorkloadFailure(
            key=objects.key, state=FailureState.FAILED, first=reported_run, since=0, other_attempts=previous_runs
        )
    if report is None:
        return replace(failure, since=attempts[-1][0].time)
    message = ": ".join(filter(None, (report.reason, report.message)))
    workload_text = [f"Its message: {' '.join(report.workload_text.split())}"] if report.workload_text else []
    return replace(
        failure, since=report.time, controller=report.reference, controller_message=message, workload_text=workload_text
    )


def _is_node_outage(run: FailedRun) -> bool:
    return run.has_pod_survived and run.cause is causes.NODE_LOST and run.exit is None


def build_failure(key: WorkloadKey, state: FailureState, attempts: Sequence[Attempt]) -> WorkloadFailure:
    attempt = select_attempt(attempts)
    first = find_first_run(attempt)
    return WorkloadFailure(
        key=key,
        state=state,
        first=first,
        since=attempts[0][0].time,
        followers=tuple(run for run in attempt if (run.id, run.time) != (first.id, first.time)),
        other_attempts=tuple(find_first_run(other) for other in attempts if other is not attempt),
        failure_count=len(attempts),
    )


def _convert_report(report: ControllerReport) -> FailedRun:
    """Returns the failure as far as `report` alone shows it."""
    text = f"{report.reason}: {report.message}"
    if "ProgressDeadlineExceeded" in text or "Initial scale was never achieved" in report.workload_text:
        return FailedRun(cause=causes.PROGRESS_DEADLINE_EXCEEDED, time=report.time)
    if _DEADLINE.search(text) or "active longer than specified deadline" in report.workload_text:
        return FailedRun(cause=causes.DEADLINE_EXCEEDED, time=report.time, deadline=report.deadline)
    if match := _POLICY_EXIT.search(text):
        termination = Termination("", "", int(match[3]), None, report.time)
        container_exit = ContainerExit(match[1], 0, termination, False, False, False, "")
        return FailedRun(
            cause=classify_exit_code(termination.exit_code), time=report.time, pod_name=match[2], exit=container_exit
        )
    # KubeRay ends the message of a RayJob with the last lines of the driver's log.
    if report.workload_text and (error := classify_text(report.workload_text)):
        return FailedRun(cause=causes.CAUSES.get_cause(error.cause), time=report.time, error=replace(error, excerpt=()))
    return FailedRun(cause=causes.UNKNOWN, time=report.time)
