"""Explains one object that is known to have failed, however long ago. `why` calls it where no finding does."""

from collections.abc import Sequence
from dataclasses import replace

from gpustall.collectors.failure.attempts import group_attempts
from gpustall.collectors.failure.history import get_failed_gang_key
from gpustall.collectors.failure.outcomes import ControllerReport, explain_end, explain_job, find_failed_job
from gpustall.collectors.failure.problems import build_workload_problem
from gpustall.collectors.failure.slurm_jobs import build_job_problem, classify_job
from gpustall.collectors.failure.workload_objects import WorkloadObjects, build_workload_objects
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import JobFailure
from gpustall.domain.snapshot import Snapshot


def add_failed_peers(snapshot: Snapshot, objects: WorkloadObjects, pod: Pod) -> WorkloadObjects:
    """Returns `objects`, which are those of `pod` alone, with the ranks of its gang that failed in the same attempt."""
    pods, gang = snapshot.objects(PODS), get_failed_gang_key(pod)
    if pods is None or gang is None:
        return objects
    members = list(pods.grouped(get_failed_gang_key).get(gang, {}).values())
    for attempt in group_attempts(build_workload_objects(snapshot, objects.key, members, (), (), None).runs):
        if len(attempt) > 1 and any(run.pod_name == pod.name for run in attempt):
            return replace(objects, runs=attempt)
    return objects


def explain_workload(objects: WorkloadObjects, report: ControllerReport | None) -> Problem | None:
    """Returns why the workload failed, or None if nothing shows a failure. `report` is that of an operator."""
    if failed_job := find_failed_job(objects):
        return build_workload_problem(explain_job(objects, failed_job), 0)
    if not (objects.runs or report):
        return None
    failure = explain_end(objects, objects.runs, report)
    # An operator's report has no time.
    return replace(build_workload_problem(failure, 0), since=failure.first.time if failure.first.pod_name else None)


def explain_slurm_job(parts: Sequence[JobFailure]) -> Problem | None:
    """Returns why the first of `parts`, which are a job's tasks or components, failed."""
    if not parts:
        return None
    cause = classify_job(min(parts, key=lambda job: (job.end_time, job.job_id)))
    return build_job_problem([job for job in parts if classify_job(job) is cause])
