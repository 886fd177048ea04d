"""Builds the problem of the logs from `why --log` that belong to no failed run: of running pods, or of no pod."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.error_descriptions import describe_error, describe_first_failure, list_error_text
from gpustall.collectors.failure.error_remedies import ErrorLocation, Platform, list_error_steps
from gpustall.collectors.failure.log_results import SuppliedJob, SuppliedLog
from gpustall.collectors.failure.records import LOG_SUBJECT
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Cause, Outlook, Severity
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.process_errors import ErrorCause, FirstFailureBasis, ProcessError
lazy from gpustall.analysis.errors import find_first_failure

LOG_FILE_KIND = "LogFile"
_SLURM_OUTPUT_NAME = re.compile(r"slurm-(\d{1,10}(?:_\d{1,10})?)\.(?:out|err)")
_MAX_LISTED_ERRORS = 3


def build_supplied_problem(job: SuppliedJob) -> Problem | None:
    """Returns the job's first failure, or None if no log has an error that the objects do not explain."""
    logs = job.logs
    first = find_first_failure({index: log.error for index, log in enumerate(logs)})
    if first is None or _is_effect(first.error, job.object_cause):
        return None
    log, error = logs[first.key], first.error
    followers = [other for other in logs if other.error and other is not log]
    pods = [other.pod for other in (log, *followers) if other.pod]
    references = [*map(_format_reference, (log, *followers)), job.reference]
    subject = _describe_process(log, error.rank)
    sentences = [describe_first_failure(subject, error, first.basis), "It is still running." * job.is_running]
    return Problem(
        cause=causes.CAUSES.get_cause(error.cause),
        severity=Severity.WARNING,
        outlook=Outlook.STUCK,
        summary=" ".join(filter(None, sentences)),
        namespace=log.pod.namespace if log.pod else "",
        subject=LOG_SUBJECT,
        count=1 + len(followers),
        objects=list(dict.fromkeys(filter(None, references))),
        evidence=list(_iter_evidence(followers, first.basis)),
        workload_text=list_error_text(log.name, error, first.basis),
        steps=list_error_steps(error, _build_location(job, log, error)),
        is_terminal=not job.is_running,
        related_nodes=frozenset(pod.node for pod in pods),
        idle_pods=pods,
    )


def _is_effect(error: ProcessError, object_cause: Cause | None) -> bool:
    """Returns whether `error` is what a process logs when the cluster stops it, or a peer, for `object_cause`."""
    if object_cause not in (causes.OUT_OF_MEMORY, causes.DEADLINE_EXCEEDED, *causes.DISRUPTION_CAUSES):
        return False
    if object_cause is causes.DEADLINE_EXCEEDED:
        # A job can hang after an error of its own, until its deadline.
        is_stop = error.cause in (ErrorCause.KILLED_BY_SIGNAL, ErrorCause.NONZERO_EXIT, ErrorCause.DEADLINE_EXCEEDED)
        return is_stop or (error.is_secondary and error.cause is not ErrorCause.COLLECTIVE_TIMEOUT)
    return error.cause is not ErrorCause.GPU_HARDWARE_ERROR


def _format_reference(log: SuppliedLog) -> str:
    return PODS.reference(log.pod) if log.pod else f"{LOG_FILE_KIND}//{log.file_name}"


def _describe_process(log: SuppliedLog, rank: int | None) -> str:
    if log.pod:
        pod = f"pod {log.pod.namespace}/{log.pod.name} on node {log.pod.node}"
        return f"The process in {pod}" if rank is None else f"Rank {rank} in {pod}"
    origin = log.name if log.name == log.file_name else f"pod {log.name}"
    return f"The process in {origin}" if rank is None else f"Rank {rank} in {origin}"


def _iter_evidence(followers: Sequence[SuppliedLog], basis: FirstFailureBasis) -> Iterator[str]:
    descriptions = [(describe_error(log.error), log.name) for log in followers if log.error]
    counts = Counter(description for description, _ in descriptions).most_common()
    adverb = "Later" if basis is FirstFailureBasis.OWN_ERROR else "Also"
    for description, _ in counts[:_MAX_LISTED_ERRORS]:
        names = [name for other, name in descriptions if other == description]
        yield f"{adverb}, {'each of ' * bool(names[1:])}{format_list(names, _MAX_LISTED_ERRORS)} {description}."
    if other_count := sum(count for _, count in counts[_MAX_LISTED_ERRORS:]):
        yield f"{format_count(other_count, 'other log')} had a different error."


def _build_location(job: SuppliedJob, log: SuppliedLog, error: ProcessError) -> ErrorLocation:
    if pod := log.pod:
        return ErrorLocation(platform=Platform.KUBERNETES, namespace=pod.namespace, pod=pod.name, node=pod.node)
    if job.reference:
        kind, namespace, name = job.reference.split("/", 2)
        if kind == "SlurmJob":
            return ErrorLocation(platform=Platform.SLURM, slurm_job=name)
        return ErrorLocation(platform=Platform.KUBERNETES, namespace=namespace)
    output_name = _SLURM_OUTPUT_NAME.match(log.file_name)
    if output_name or error.values.get("detail", "").startswith("slurm_"):
        return ErrorLocation(platform=Platform.SLURM, slurm_job=output_name[1] if output_name else "")
    return ErrorLocation(platform=Platform.UNKNOWN if log.name == log.file_name else Platform.KUBERNETES)
