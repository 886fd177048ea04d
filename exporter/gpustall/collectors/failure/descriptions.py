"""The sentences that say how a run failed. None has text that a workload wrote."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.attempts import is_secondary
from gpustall.collectors.failure.error_descriptions import describe_first_failure, list_error_text
from gpustall.collectors.failure.pod_runs import SIGNAL_NAMES
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadFailure, WorkloadKey
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import capitalize_first, format_count, format_duration, format_gpu_count, format_list
from gpustall.domain.process_errors import FirstFailureBasis

_MAX_LISTED_RUNS = 3


def format_workload(key: WorkloadKey) -> str:
    """Returns a phrase such as "Job ml/train"."""
    return f"{key.workload.kind or 'pod'} {key.namespace}/{key.workload.name or key.subject}"


def format_exit_code(exit_code: int) -> str:
    signal = SIGNAL_NAMES.get(exit_code - 128)
    return f"code {exit_code}{f' ({signal})' if signal else ''}"


def describe_action(run: FailedRun) -> str:
    """Returns the predicate that says what happened to the pod or the container of `run`."""
    termination = run.exit.termination if run.exit else None
    if not run.has_started:
        return "could not be started" if termination else "was rejected by its kubelet"
    if run.error and termination:
        return f"exited with {format_exit_code(termination.exit_code)}"
    match run.cause:
        case causes.OUT_OF_MEMORY if run.exit:
            limit = run.exit.memory_limit
            return (
                f"was OOMKilled {f'at its memory limit of {limit}' if limit else 'without a memory limit of its own'}"
            )
        case causes.EVICTED:
            return f"was evicted by the kubelet{run.actor and f' for lack of {run.actor}'}"
        case causes.PREEMPTED:
            return f"was preempted by {run.actor or 'the scheduler'}"
        case causes.NODE_DRAINED:
            return f"was evicted by {run.actor}" if run.actor else "was evicted by a drain, an autoscaler or a taint"
        case causes.NODE_LOST:
            return "was stopped by the loss or shutdown of its node"
        case causes.DEADLINE_EXCEEDED:
            limit = f" of {run.deadline} ({format_duration(run.deadline)})" if run.deadline else ""
            return f"was stopped at its activeDeadlineSeconds{limit}"
        case causes.PROGRESS_DEADLINE_EXCEEDED:
            return "did not become ready in time (ProgressDeadlineExceeded)"
        case causes.KILLED_BY_SIGNAL if termination:
            return f"was killed by {SIGNAL_NAMES[termination.exit_code - 128]} (exit code {termination.exit_code})"
        case causes.NONZERO_EXIT if termination:
            return f"exited with code {termination.exit_code}"
    if termination:
        return f"was lost by its kubelet ({termination.reason})"
    return "kept restarting a failed container" if run.has_pod_survived else "failed"


def describe_error(run: FailedRun) -> str:
    """Returns the sentence for the error that a log or a termination message gave, or an empty string."""
    if run.error is None or run.cause is causes.NONZERO_EXIT:
        return ""
    return describe_first_failure("It" if run.error.rank is None else f"Rank {run.error.rank}", run.error, run.basis)


def describe_run(run: FailedRun, namespace: str = "") -> str:
    """Returns a clause such as "container main of pod ml/train-0 on node gpu-1 exited with code 1 after 8s"."""
    container = f"{'init ' * run.exit.is_init}container {run.exit.container} of " if run.exit else ""
    location = f" on node {run.node}" if run.node else ""
    duration = f" after {format_duration(run.run_seconds)}" if run.run_seconds and run.has_started else ""
    return f"{container}pod {namespace and f'{namespace}/'}{run.pod_name}{location} {describe_action(run)}{duration}"


def summarize_failure(failure: WorkloadFailure) -> str:
    key, first, count = failure.key, failure.first, failure.failure_count
    workload = format_workload(key)
    if not first.pod_name:
        controller = failure.controller.replace("/", " ", 1) or workload
        if failure.state is FailureState.REPEATING:
            period, preemptor = format_duration(first.run_seconds or 0), first.actor and f", last for {first.actor}"
            return f"Kueue has preempted {controller} {count:,} times in {period}{preemptor}."
        if first.error:
            return f"{controller} has failed. {describe_error(first)}"
        if first.cause is causes.UNKNOWN:
            reason = failure.controller_message.partition(":")[0]
            return f"{controller} has failed{reason and f' with {reason}'}, and no pod or Event remains that says why."
        return f"{controller} {describe_action(first)}."
    sentences = [f"{capitalize_first(describe_run(first, key.namespace))}.", describe_error(first)]
    match failure.state:
        case FailureState.FAILED if key.workload.name:
            attempts = f", after {count:,} attempts" if count > 1 else ""
            controller = failure.controller.replace("/", " ", 1)
            sentences.append(f"That ended {controller}{attempts}." if controller else f"{workload} has no running pod.")
        case FailureState.RETRYING:
            sentences.append(f"{workload} has no replacement running yet.")
        case FailureState.REPEATING:
            is_preempted = all(run.cause is causes.PREEMPTED for run in (first, *failure.other_attempts))
            sentences.append(
                f"{workload} has {'been preempted' if is_preempted else 'failed'} {count:,} times in succession."
            )
        case FailureState.RESTARTING | FailureState.CRASHING if first.exit and first.exit.restart_count:
            sentences.append(f"It has restarted {format_count(first.exit.restart_count, 'time')}.")
        case FailureState.RANK_FAILED:
            peers, verb = (
                format_count(len(failure.idle_pods), "other rank"),
                "hold" if failure.idle_pods[1:] else "holds",
            )
            sentences.append(f"The {peers} of {workload} still {verb} {format_gpu_count(failure.idle_gpus)}.")
    return " ".join(filter(None, sentences))


def iter_evidence(failure: WorkloadFailure) -> Iterator[str]:
    first = failure.first
    if first.exit and first.exit.termination.finished_at:
        termination = first.exit.termination
        yield (
            f"Container {first.exit.container} ended at {format_rfc3339(first.time)} with exit "
            f"{format_exit_code(termination.exit_code)}{termination.reason and f' and reason {termination.reason}'}."
        )
    if first.exit and first.exit.termination.runtime_message:
        yield f"{first.exit.termination.reason}: {first.exit.termination.runtime_message}"
    if first.message:
        yield first.message
    if failure.followers:
        is_ordered = first.gang and not (is_secondary(first) or first.basis is FirstFailureBasis.STALLED)
        relation = "It failed first. Later" if is_ordered else "Also"
        yield f"{relation}, {_describe_runs(failure.followers)}."
        if len(names := [run.pod_name for run in failure.followers]) > 1:
            yield f"Those pods are {format_list(names, _MAX_LISTED_RUNS)}."
    if failure.other_attempts:
        noun = "Earlier" if failure.other_attempts[-1].time <= first.time else "In other attempts"
        yield f"{noun}, {_describe_runs(failure.other_attempts)}."
    if failure.idle_pods and failure.state is FailureState.RANK_FAILED:
        yield f"Still running: {format_list([pod.name for pod in failure.idle_pods], _MAX_LISTED_RUNS)}."
    if failure.controller_message:
        kind, _, name = failure.controller.split("/", 2)
        yield f"{kind} {name} reports {failure.controller_message}"
    if unread_run := next((run for run in (first, *failure.followers) if run.log_failure), None):
        yield f"The log of pod {unread_run.pod_name} was not read: {unread_run.log_failure.removesuffix('.')}."
    elif first.is_log_read and first.error is None:
        yield "The end of its log has no error that gpustall recognizes."
    if first.pod_name and first.pod is None:
        yield f"Pod {first.pod_name} has been deleted, and its log with it."


def _describe_runs(runs: Sequence[FailedRun]) -> str:
    if len(runs) == 1:
        return describe_run(runs[0]) + (f" ({runs[0].cause.name})" if runs[0].error else "")
    counts = Counter(describe_action(run) + (f" ({run.cause.name})" if run.error else "") for run in runs).most_common()
    clauses = [
        f"{format_count(count, 'pod')} {_to_plural(action) if count > 1 else action}"
        for action, count in counts[:_MAX_LISTED_RUNS]
    ]
    other_count = sum(count for _, count in counts[_MAX_LISTED_RUNS:])
    nodes = sorted({run.node for run in runs if run.node})
    location = f", on {format_list(nodes, _MAX_LISTED_RUNS)}" if nodes else ""
    return "; ".join(clauses + [f"{other_count:,} more failed otherwise"] * bool(other_count)) + location


def _to_plural(action: str) -> str:
    return action.replace("was ", "were ", 1).replace(" its ", " their ")


def list_workload_text(run: FailedRun) -> list[str]:
    """Returns the lines for `Problem.workload_text`."""
    if run.error and run.error.excerpt:
        return list_error_text(run.pod_name, replace(run.error, host=""), run.basis)
    message = " ".join(run.exit.termination.workload_text.split()) if run.exit else ""
    return [f"Termination message: {message}"] if message else []
