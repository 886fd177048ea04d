"""Selects the error that ended a process from the errors in its log."""

import dataclasses
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto

from gpustall.analysis.errors.first_failure import find_first_failure
from gpustall.analysis.errors.lines import iter_lines
from gpustall.analysis.errors.recovery import list_final_events
from gpustall.analysis.errors.saved import parse_saved_error
from gpustall.analysis.errors.scanner import LogEvent, LogScan, Origin, Scanner
from gpustall.analysis.errors.signatures import DOWNLOAD_MARKER, Role
from gpustall.analysis.errors.values import extract_values, is_valid_value
from gpustall.analysis.errors.wordings import find_signature
from gpustall.core.cooperative import Task, run_sync
from gpustall.core.text import sanitize_text
from gpustall.domain.process_errors import ErrorCause, FirstFailureBasis, ProcessError

MAX_EXCERPT_LINES = 4
MAX_EXCERPT_LINE_CHARACTERS = 400

_SIGABRT, _SIGKILL = 6, 9
# A launcher or a controller sends these to the other ranks when one has failed.
_SHUTDOWN_SIGNALS = (1, 2, 15)
# A process that fails to initialize CUDA stays without a GPU, whatever progress it makes.
_INITIALIZATION_CAUSES = (ErrorCause.GPU_DRIVER_MISMATCH, ErrorCause.GPU_NOT_VISIBLE)
_INITIALIZATION_WORDS = ("CUDA initialization", "cuInit")


class _Priority(IntEnum):
    """Among the errors at the end of a log, the one with the lowest value explains the others."""

    UNCAUGHT = auto()
    KILLED = auto()
    LOGGED = auto()
    MESSAGE = auto()
    CRASHED = auto()
    SECONDARY = auto()
    UNSPECIFIC = auto()
    UNRECOGNIZED_LOGGED = auto()
    ABORTED = auto()
    WRAPPER = auto()
    EXITED = auto()


def classify_text(text: str, *, is_running: bool = False) -> ProcessError | None:
    """Returns the error that ended the process whose log tail or termination message is `text`, or None.

    With `is_running`, returns an error after which the process has done no work, or has had no GPU.
    """
    return run_sync(classify_cooperatively(text, is_running=is_running))


def classify_cooperatively(text: str, *, is_running: bool = False) -> Task[ProcessError | None]:
    """`classify_text` as a cooperative task."""
    if saved_error := parse_saved_error(text):
        return saved_error
    scan = yield from _scan_text(text)
    for event in scan.events:
        if event.signature is None and event.exit is None:
            event.signature = find_signature(
                "\n".join([*event.message, *[DOWNLOAD_MARKER] * event.is_in_download]), is_exception=True
            )
            yield
    events = [_resolve_chain(event) for event in scan.events if not event.is_chained]
    final_events = list_final_events(events, scan, is_running)
    selected = _select_event(final_events, events, is_running) or _find_initialization_failure(events, scan, is_running)
    if selected is None:
        return None
    error = _build_error(selected)
    if error.cause is ErrorCause.COLLECTIVE_TIMEOUT:
        return (yield from _attribute_timeout(error, final_events))
    return error


def has_reported_success(text: str) -> bool:
    """Returns whether the log `text` says that its work has finished, and shows no work after that."""
    scan = run_sync(_scan_text(text))
    return scan.success_index > scan.progress_index


def _scan_text(text: str) -> Task[LogScan]:
    scanner = Scanner()
    for line in iter_lines(text):
        scanner.add_line(line)
        yield
    return scanner.finish()


def _is_recognized(event: LogEvent) -> bool:
    return event.signature is not None and event.signature.cause is not ErrorCause.APPLICATION_ERROR


def _resolve_chain(outermost: LogEvent) -> LogEvent:
    """Returns `outermost` with the message of the exception in its chain that explains it."""
    chain = [outermost]
    while inner := chain[-1].inner:
        chain.append(inner)
    if len(chain) == 1:
        return outermost
    # An exception that was raised while another was handled has that one as its cause only if it says so.
    causes = chain[: next(index for index, event in enumerate(chain) if not event.is_inner_cause) + 1]
    candidates = (
        *(event for event in reversed(chain) if _is_recognized(event) and event.role is Role.PRIMARY),
        *(event for event in reversed(chain) if event.role in (Role.SECONDARY, Role.UNSPECIFIC)),
        *(event for event in (*reversed(causes), *chain) if event.role is not Role.WRAPPER),
        outermost,
    )
    root = candidates[0]
    return dataclasses.replace(
        outermost, message=root.message, exception_type=root.exception_type, signature=root.signature
    )


def _get_priority(event: LogEvent) -> _Priority | None:
    if exit := event.exit:
        if exit.cause is ErrorCause.NONZERO_EXIT:
            return _Priority.EXITED
        if exit.signal in _SHUTDOWN_SIGNALS or exit.detail == "slurm_cancelled":
            return _Priority.SECONDARY
        if exit.signal == _SIGABRT:
            return _Priority.ABORTED
        return _Priority.KILLED if exit.signal in (_SIGKILL, None) else _Priority.CRASHED
    if event.origin is Origin.WARNING or (event.is_retried and event.origin is not Origin.UNCAUGHT):
        return None
    if event.role is not Role.PRIMARY:
        return _Priority[event.role.name]
    if event.origin is Origin.UNCAUGHT:
        return _Priority.UNRECOGNIZED_LOGGED if event.is_retried else _Priority.UNCAUGHT
    if not _is_recognized(event):
        return _Priority.UNRECOGNIZED_LOGGED
    if event.origin is Origin.MESSAGE:
        return _Priority.MESSAGE
    # vLLM's workers log the exception that ends them.
    return _Priority.UNCAUGHT if event.line.has_vllm_header else _Priority.LOGGED


def _select_event(final_events: list[LogEvent], events: Sequence[LogEvent], is_running: bool) -> LogEvent | None:
    ranked = [(priority, event) for event in _iter_until_shutdown(final_events) if (priority := _get_priority(event))]
    if not ranked:
        return None
    priority, selected = min(ranked, key=lambda item: item[0])
    if priority in (_Priority.LOGGED, _Priority.UNRECOGNIZED_LOGGED):
        selected = next(event for other, event in reversed(ranked) if other is priority)
    if slurm_event := _find_slurm_explanation(selected, priority, final_events):
        return slurm_event
    if priority is _Priority.UNRECOGNIZED_LOGGED and is_running:
        return None  # A server logs the exception of a request, and waits for the next.
    return _refine_event(selected, final_events, events)


def _iter_until_shutdown(events: Sequence[LogEvent]) -> Iterator[LogEvent]:
    """Yields `events` without the signals that follow a failure, and without the effects of a shutdown."""
    has_failed = is_shutting_down = False
    for event in events:
        exit, priority = event.exit, _get_priority(event)
        is_shutdown = exit is not None and priority is _Priority.SECONDARY
        is_effect = not _is_slurm_reason(event) and (exit is not None or not _is_recognized(event))
        if not ((has_failed and is_shutdown) or (is_shutting_down and is_effect)):
            yield event
        # srun lists its tasks in any order, so a task that it terminated can come before the one that failed.
        is_shutting_down |= is_shutdown and exit is not None and exit.task is None and not has_failed
        is_survivable = priority is _Priority.UNRECOGNIZED_LOGGED and not event.line.has_vllm_header
        has_failed |= priority is not None and not is_survivable


def _find_slurm_explanation(selected: LogEvent, priority: _Priority, events: Sequence[LogEvent]) -> LogEvent | None:
    """Returns Slurm's reason for ending the job, unless the job had failed by itself before."""
    event = next((event for event in events if _is_slurm_reason(event)), None)
    if event is None or event.exit is None:
        return None
    if event.index < selected.index:
        return event
    cause = selected.signature.cause if selected.signature else None
    if event.exit.cause is ErrorCause.DEADLINE_EXCEEDED:
        # A job whose rank has failed can hang until its time limit.
        previous_errors = (other for other in events if other.index < event.index and _is_recognized(other))
        if selected is event:
            return next((other for other in previous_errors if _get_priority(other)), event)
        return None if priority is _Priority.UNCAUGHT or selected.exit else event
    # Slurm reports an OOM kill only when the step ends, after the errors that it has caused.
    is_effect = cause in (ErrorCause.KILLED_BY_SIGNAL, ErrorCause.SHARED_MEMORY_TOO_SMALL)
    return None if priority is _Priority.UNCAUGHT and not is_effect else event


def _is_slurm_reason(event: LogEvent) -> bool:
    return event.exit is not None and event.exit.detail not in ("", "slurm_cancelled")


def _refine_event(selected: LogEvent, final_events: Sequence[LogEvent], events: Sequence[LogEvent]) -> LogEvent:
    """Returns the warning that has the reason for `selected`, or adds its numbers to the message."""
    if (signature := selected.signature) is None:
        return selected
    warnings = [event for event in events if event.origin is Origin.WARNING and _is_recognized(event)]
    for warning in warnings:
        assert warning.signature
        if signature.cause is warning.signature.cause is ErrorCause.GPU_ARCHITECTURE_MISMATCH:
            return dataclasses.replace(selected, message=[selected.message[0], *warning.message])
        is_unexplained = signature.detail in ("no_device", "cuda_unspecified", "nccl_unspecified")
        if is_unexplained and _is_initialization_failure(warning) and warning.signature.detail != "no_device":
            return warning
    if signature.detail == "checkpoint_write":
        disk_errors = (event for event in final_events if event.signature and event.signature.cause is signature.cause)
        return next(disk_errors, selected)
    return selected


def _is_initialization_failure(event: LogEvent) -> bool:
    return (
        event.signature is not None
        and event.signature.cause in _INITIALIZATION_CAUSES
        and any(word in event.message[0] for word in _INITIALIZATION_WORDS)
    )


def _find_initialization_failure(events: Sequence[LogEvent], scan: LogScan, is_running: bool) -> LogEvent | None:
    """Returns the warning of a process that could not initialize CUDA, and so runs on the CPU or has stopped."""
    start_index = scan.success_index if is_running else max(scan.success_index, scan.progress_index)
    return next((event for event in events if event.index > start_index and _is_initialization_failure(event)), None)


def _build_error(event: LogEvent) -> ProcessError:
    message, line = "\n".join(event.message), event.line
    rank, host = line.rank, line.host
    if exit := event.exit:
        cause, detail, host = exit.cause, exit.detail, exit.host or host
        values = {name: str(value) for name in ("signal", "exit_code") if (value := getattr(exit, name))}
        is_secondary = _get_priority(event) is _Priority.SECONDARY
    else:
        cause, detail = (
            (event.signature.cause, event.signature.detail) if event.signature else (ErrorCause.APPLICATION_ERROR, "")
        )
        values = extract_values(cause, message)
        is_secondary = event.role in (Role.SECONDARY, Role.WRAPPER) or detail in ("nccl_unspecified", "watchdog_abort")
        if cause is ErrorCause.APPLICATION_ERROR and is_valid_value("exception", event.exception_type):
            values["exception"] = event.exception_type
        if detail == "dataloader_worker" and "signal: Killed" in message:
            values["signal"] = str(_SIGKILL)
    root_cause = event.root_cause or {}
    root_rank = root_cause.get("rank", "")
    if root_rank.isdecimal() and len(root_rank) <= 6 and rank in (None, int(root_rank)):
        rank, host = int(root_rank), host or root_cause.get("host", "")
    elif rank is None:
        rank = exit.task if exit and exit.task is not None else line.task
    return ProcessError(
        cause=cause,
        values=frozendict(values | {"detail": detail} if detail else values),
        rank=rank,
        time=line.time,
        is_secondary=is_secondary,
        excerpt=_build_excerpt(event),
        host="" if host == "localhost" else host,
    )


def _build_excerpt(event: LogEvent) -> tuple[str, ...]:
    """Returns the first line of the event's message, and those later lines that have a known wording."""
    first_line, *other_lines = event.message
    lines = [first_line, *(line for line in other_lines if find_signature(line, is_exception=False))]
    return tuple(sanitize_text(line, MAX_EXCERPT_LINE_CHARACTERS) for line in lines[:MAX_EXCERPT_LINES])


def _attribute_timeout(error: ProcessError, events: Sequence[LogEvent]) -> Task[ProcessError]:
    """Returns `error` with the rank that the others waited for, if several ranks share the log and it shows that."""
    errors_by_rank: dict[int, ProcessError] = {}
    has_ranks = any(event.line.rank is not None for event in events)
    for event in events:
        rank = event.line.rank if has_ranks else event.line.task
        if rank is not None and rank not in errors_by_rank and event.signature and event.role is Role.SECONDARY:
            errors_by_rank[rank] = _build_error(event)
            yield
    first = find_first_failure(errors_by_rank) if len(errors_by_rank) > 1 else None
    if first is None or first.basis is not FirstFailureBasis.STALLED:
        return error
    return dataclasses.replace(first.error, values=frozendict({**first.error.values, "missing_rank": str(first.key)}))
