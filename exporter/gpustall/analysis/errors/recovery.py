"""Separates the errors at the end of a log from those that the process, or its restarted successor, survived."""

from collections.abc import Sequence

from gpustall.analysis.errors.scanner import LogEvent, LogScan, Origin
from gpustall.analysis.errors.signatures import Role

# Python flushes its buffered standard output at exit, so this much progress can follow a fatal traceback.
MAX_BUFFERED_CHARACTERS = 16384
MAX_FLUSH_SECONDS = 30


def list_final_events(events: Sequence[LogEvent], scan: LogScan, is_running: bool) -> list[LogEvent]:
    """Returns those of `events` after which the log shows no more work."""
    later_events = [event for event in events if event.index > scan.progress_index]
    failed_writers = {
        event.line.writer for event in later_events if event.origin is Origin.UNCAUGHT and event.role is Role.PRIMARY
    }
    has_later_failure = any(event.origin is Origin.EXIT or event.role is Role.SECONDARY for event in later_events)
    final_events: list[LogEvent] = []
    for event in events:
        if event.origin not in (Origin.UNCAUGHT, Origin.EXIT):
            if event.index > max(scan.progress_index, scan.success_index, scan.output_index):
                final_events.append(event)
        elif event.index > scan.progress_index:
            # A batch script can print "training finished" after a command that failed, so that alone shows nothing.
            final_events.append(event)
        elif event.origin is Origin.EXIT and _is_restart(event, scan):
            final_events.clear()
        elif not (
            is_running or event.line.writer in failed_writers or _has_worked_since(event, scan, has_later_failure)
        ):
            final_events.append(event)
    return final_events


def _is_restart(event: LogEvent, scan: LogScan) -> bool:
    """Returns True if the progress after the exit `event` is from a new process, and not from another node's."""
    assert event.exit and scan.progress_line
    is_from_launcher = "local_rank" in event.message[0] or event.message[0].startswith(("exitcode", "traceback"))
    return is_from_launcher and event.line.task == scan.progress_line.task and scan.progress_index - event.index > 20


def _has_worked_since(event: LogEvent, scan: LogScan, has_later_failure: bool) -> bool:
    """Returns False if the progress after `event` can be buffered output, or another rank's last steps."""
    assert scan.progress_line
    start_time, end_time = event.line.time, scan.progress_line.time
    if event.is_retried or scan.progress_offset - event.offset > MAX_BUFFERED_CHARACTERS:
        return True
    if start_time is not None and end_time is not None and end_time - start_time > MAX_FLUSH_SECONDS:
        return True
    # A logger flushes each line, so its lines are in order.
    is_unbuffered = bool(scan.progress_line.level) and scan.progress_line.writer == event.line.writer
    return not has_later_failure and (is_unbuffered or scan.success_index > event.index)
