"""The controller manager's log."""

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs.klog import decode_text, extract_error_message
from gpustall.collectors.volcano.logs.parser import NAME, LogParser, Match, compile_line_pattern
from gpustall.collectors.volcano.logs.state import LoggedFailure, insert_bounded
from gpustall.core.patterns import compile_lazily

_CREATION_ERROR = compile_lazily(rb"Failed to create pod %s for Job (%s), err (.*)" % (NAME, NAME))
_DROPPED = compile_lazily(rb"Dropping job ?<(%s)> out of the queue" % NAME)


class ControllerParser(LogParser):
    component = "controller"
    pattern = compile_line_pattern({"job_failed": rb"Failed to handle Job <(?P<job>%s)>: failed to create" % NAME})

    def _handle_problem_line(self, file: bytes, message: bytes, match: Match, *, is_error: bool) -> None:
        failures = self._state.creation_failures
        if refused := _CREATION_ERROR.match(message):
            self._increment_counter(metrics.POD_CREATION_ERRORS)
            # This line has no namespace. The Job's next line has.
            key, timestamp = "/" + decode_text(refused[1]), self._compute_line_time(match)
            failure = failures.get(key) or LoggedFailure(first_at=timestamp)
            failure.count += 1
            failure.last_at, failure.error = timestamp, extract_error_message(refused[2])
            insert_bounded(failures, key, failure)
        elif dropped := _DROPPED.match(message):
            self._increment_counter(metrics.DROPPED_JOBS)
            if job_failure := self._assign_failure(decode_text(dropped[1])):
                job_failure.dropped = True

    def _on_job_failed(self, match: Match) -> None:
        self._assign_failure(decode_text(match["job"]))

    def _assign_failure(self, job: str) -> LoggedFailure | None:
        """Moves the latest errors to the Job's namespace/name."""
        failures = self._state.creation_failures
        if latest := failures.pop("/" + job.rpartition("/")[2], None):
            # After a drop, the name belongs to a Job that was submitted again.
            if (previous := failures.get(job)) and not previous.dropped:
                latest.first_at = previous.first_at
                latest.count += previous.count
            insert_bounded(failures, job, latest)
        return failures.get(job)
