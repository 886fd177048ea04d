"""Explains failed Slurm jobs from their state, exit code and failed node."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpustall.collectors.failure import causes, metrics
from gpustall.collectors.failure.pod_runs import SIGNAL_NAMES, classify_exit_code
from gpustall.collectors.failure.problems import GROUP_SUBJECT, MAX_FINDINGS_PER_NAMESPACE
from gpustall.core.text import command, format_count, format_duration
from gpustall.domain.findings import MAX_OBJECTS, Cause, Outlook, Severity, Step
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import (
    JobFailure,
    JobState,
    format_job_reference,
    format_node_reference,
    format_partition_reference,
)

# Slurm lists a job for only 5 minutes after it ends, so `serve` remembers this many, the latest.
MAX_REMEMBERED_JOBS = 10_000
_MAX_EXAMPLES = 3
_CAUSE_BY_STATE = {
    "OUT_OF_MEMORY": causes.OUT_OF_MEMORY,
    "TIMEOUT": causes.DEADLINE_EXCEEDED,
    "DEADLINE": causes.DEADLINE_EXCEEDED,
    "PREEMPTED": causes.PREEMPTED,
    "NODE_FAIL": causes.NODE_LOST,
    "BOOT_FAIL": causes.NODE_LOST,
}
_HINTS = {
    causes.OUT_OF_MEMORY: "Request more with --mem or --mem-per-gpu. MaxRSS is sampled, so it can miss the peak.",
    causes.DEADLINE_EXCEEDED: "If it was making progress, submit it again with a longer --time.",
    causes.PREEMPTED: "Submit it with --requeue and resume from checkpoints, or use a QOS that is not preempted.",
    causes.NODE_LOST: "Submit it again. With --requeue, Slurm does so itself after a node fails.",
}


class SlurmFailureHistory:
    """The failed jobs that Slurm lists or has listed, by id, in the order in which they were first seen."""

    def __init__(self) -> None:
        self.failures: dict[int, JobFailure] = {}
        self._states: Mapping[str, JobState] | None = None

    def update(self, states: Mapping[str, JobState], oldest_time: float) -> list[JobFailure]:
        """Adds the failures in `states`, and returns those that are new since a previous list."""
        new_failures = []
        if states is not self._states:
            for job in states.values():
                previous = self.failures.get(job.job_id)
                if job.failure is None:
                    # It was requeued.
                    self.failures.pop(job.job_id, None)
                elif job.failure.end_time >= oldest_time:
                    self.failures[job.job_id] = job.failure
                    if self._states is not None and (previous is None or previous.end_time != job.failure.end_time):
                        new_failures.append(job.failure)
            self._states = states
        excess_ids = itertools.islice(self.failures, max(len(self.failures) - MAX_REMEMBERED_JOBS, 0))
        for job_id in {*excess_ids, *(job.job_id for job in self.failures.values() if job.end_time < oldest_time)}:
            del self.failures[job_id]
        return new_failures


def classify_job(job: JobFailure) -> Cause:
    if cause := _CAUSE_BY_STATE.get(job.state):
        return cause
    # A launch that fails is recorded as signal 53, which no process received.
    if job.reason == "JobLaunchFailure" or job.signal == 53 or not (job.signal or job.exit_code):
        return causes.UNKNOWN
    return causes.KILLED_BY_SIGNAL if job.signal else classify_exit_code(job.exit_code)


def describe_job(job: JobFailure) -> str:
    cause = classify_job(job)
    match cause:
        case causes.OUT_OF_MEMORY:
            action = f"ran out of memory{job.memory and f' with an allocation of {job.memory}'}"
        case causes.DEADLINE_EXCEEDED if job.state == "DEADLINE":
            action = "could not finish by its --deadline"
        case causes.DEADLINE_EXCEEDED:
            action = f"reached its time limit{f' of {job.time_limit // 60:,} minutes' if job.time_limit else ''}"
        case causes.PREEMPTED:
            action = "was preempted"
        case causes.NODE_LOST:
            node = f"node {job.failed_node}" if job.failed_node else "a node"
            action = f"ended because {node} {'did not boot' if job.state == 'BOOT_FAIL' else 'failed'}"
        case causes.KILLED_BY_SIGNAL:
            signal = job.signal or job.exit_code - 128
            action = f"was killed by {SIGNAL_NAMES.get(signal, f'signal {signal}')}"
        case causes.NONZERO_EXIT:
            action = f"exited with code {job.exit_code}"
        case _:
            action = "could not be launched" if job.signal or job.reason == "JobLaunchFailure" else "failed"
    duration = f" after {format_duration(job.run_seconds)}" if job.run_seconds else ""
    return f"Slurm job {job.name}{job.nodes and f' on {job.nodes}'} {action}{duration}."


def build_job_problem(jobs: Sequence[JobFailure], subject: str = "") -> Problem:
    """Returns the problem of `jobs`, which have one cause. They are one job or array, unless `subject` is set."""
    jobs = sorted(jobs, key=lambda job: (-job.end_time, job.job_id) if subject else (job.end_time, job.job_id))
    first, cause = jobs[0], classify_job(jobs[0])
    if subject:
        summary = (
            f"{format_count(len(jobs), 'Slurm job')} in partition {first.partition} failed recently. {cause.meaning}"
        )
        evidence = [describe_job(job) for job in jobs[:_MAX_EXAMPLES]]
    else:
        summary = describe_job(first) + (f" So did {len(jobs) - 1:,} more of its parts." if jobs[1:] else "")
        reason = "" if first.reason in ("", "None") else f" ({first.reason})"
        evidence = [
            f"Slurm reports {first.state}{reason} in partition {first.partition}, with ExitCode "
            f"{first.exit_code}:{first.signal}."
        ]
    failed_nodes = frozenset(job.failed_node for job in jobs) - {""}
    return Problem(
        cause=cause,
        severity=Severity.INFO,
        outlook=Outlook.STUCK,
        summary=summary,
        since=first.end_time or None,
        resource=first.partition if subject else "",
        subject=subject or format_job_reference(first.parent_id),
        count=len(jobs),
        objects=[
            *([format_partition_reference(first.partition)] if subject else []),
            *(format_job_reference(job.job_id) for job in (jobs[:MAX_OBJECTS] if subject else jobs)),
        ],
        evidence=evidence,
        steps=list(_iter_steps(first, cause)),
        is_terminal=True,
        related_nodes=failed_nodes,
        blames=frozenset(map(format_node_reference, failed_nodes)),
        series=[
            metrics.WORKLOADS.sample(
                len({job.parent_id for job in jobs}),
                namespace="",
                workload="",
                workload_type="",
                node="",
                cause=cause.name,
            )
        ],
    )


def _iter_steps(job: JobFailure, cause: Cause) -> Iterator[Step]:
    if job.failed_node:
        yield Step("Read why the node is down.", command("scontrol show node {}", job.failed_node))
    yield Step(
        "List its steps, to see which failed and where. This needs Slurm's accounting.",
        command("sacct --jobs={} --format=JobID,State,ExitCode,Elapsed,MaxRSS,NodeList", job.name),
    )
    if hint := _HINTS.get(cause):
        yield Step(hint)
    elif cause is causes.UNKNOWN:
        yield Step("Read slurmd's log on its first node. A launch fails if the output file cannot be created.")
    else:
        yield Step(
            f"Read the end of its output, by default slurm-{job.name}.out, or pass that to `gpustall why --log`."
        )


def build_job_problems(jobs: Iterable[JobFailure]) -> list[Problem]:
    """Returns a problem for each job or array, or one for a partition's jobs if many have the same cause."""
    groups: defaultdict[tuple[str, str], defaultdict[int, list[JobFailure]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        groups[job.partition, classify_job(job).name][job.parent_id].append(job)
    problems = []
    for by_parent in groups.values():
        if len(by_parent) > MAX_FINDINGS_PER_NAMESPACE:
            problems.append(build_job_problem([job for parts in by_parent.values() for job in parts], GROUP_SUBJECT))
        else:
            problems += map(build_job_problem, by_parent.values())
    return problems
