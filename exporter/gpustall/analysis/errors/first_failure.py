"""Finds the rank of a distributed job that failed first."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

from gpustall.domain.process_errors import ErrorCause, FirstFailureBasis, ProcessError

# Ranks that wait for the same collective report it within this time of one another.
MAX_TIMEOUT_SPREAD_SECONDS = 5


@dataclass(frozen=True, slots=True)
class FirstFailure[K]:
    key: K
    # If the rank stalled or was silent, this is the error of a rank that waited for it.
    error: ProcessError
    basis: FirstFailureBasis


def find_first_failure[K](errors: Mapping[K, ProcessError | None]) -> FirstFailure[K] | None:
    """Returns the first failure among the logs of one run, or None if none has an error.

    `errors` has None for a log that was read and has no error. Ties go to the earlier key.
    """
    logged_errors = {key: error for key, error in errors.items() if error}
    if not logged_errors:
        return None
    if own_errors := {key: error for key, error in logged_errors.items() if not error.is_secondary}:
        # A bare exit code says least, and the launcher of any rank can report one.
        specific = {key: error for key, error in own_errors.items() if error.cause is not ErrorCause.NONZERO_EXIT}
        candidates = specific or own_errors
        key = _find_earliest(candidates)
        times = [error.time for error in candidates.values()]
        is_ordered = len(times) == 1 or (None not in times and times.count(logged_errors[key].time) == 1)
        return FirstFailure(
            key, logged_errors[key], FirstFailureBasis.OWN_ERROR if is_ordered else FirstFailureBasis.UNORDERED
        )
    timeouts = {key: error for key, error in logged_errors.items() if error.values.get("detail") == "timeout"}
    if timeouts and len(stalled := _list_stalled(logged_errors, timeouts)) == 1:
        error = dataclasses.replace(timeouts[_find_earliest(timeouts)], rank=logged_errors[stalled[0]].rank)
        return FirstFailure(
            stalled[0], dataclasses.replace(error, host=logged_errors[stalled[0]].host), FirstFailureBasis.STALLED
        )
    informative = {key: error for key, error in logged_errors.items() if error.cause is not ErrorCause.KILLED_BY_SIGNAL}
    key = _find_earliest(timeouts or informative or logged_errors)
    if informative and len(signalled := [key for key in logged_errors if key not in informative]) == 1:
        # One rank was told to stop, as in an eviction, before the others lost it.
        signal_time, error_time = logged_errors[signalled[0]].time, logged_errors[_find_earliest(informative)].time
        if signal_time is not None and error_time is not None and signal_time <= error_time:
            return FirstFailure(signalled[0], logged_errors[signalled[0]], FirstFailureBasis.OWN_ERROR)
    if informative and len(silent := [key for key in errors if key not in logged_errors]) == 1:
        return FirstFailure(
            silent[0], dataclasses.replace(logged_errors[key], rank=None, host=""), FirstFailureBasis.SILENT
        )
    return FirstFailure(key, logged_errors[key], FirstFailureBasis.UNKNOWN)


def _find_earliest[K](errors: Mapping[K, ProcessError]) -> K:
    return min(errors, key=lambda key: errors[key].time or math.inf)


def _list_stalled[K](errors: Mapping[K, ProcessError], timeouts: Mapping[K, ProcessError]) -> list[K]:
    """Returns the ranks that had not entered the collective in which `timeouts` waited."""
    missing_ranks = {error.values.get("missing_rank") for error in timeouts.values()}
    if named := [key for key, error in errors.items() if str(error.rank) in missing_ranks]:
        return named
    first_timeout = timeouts[_find_earliest(timeouts)]
    sequence_number = int(first_timeout.values.get("sequence_number", 0))
    if behind := [key for key, error in errors.items() if _is_behind(error, sequence_number)]:
        return behind
    # A rank that resumes after the others gave up finds their connections closed.
    disconnected = [key for key, error in errors.items() if error.values.get("detail") == "peer_closed"]
    if first_timeout.time is None or any(errors[key].time is None for key in disconnected):
        return disconnected
    return [key for key in disconnected if (errors[key].time or 0) > first_timeout.time + MAX_TIMEOUT_SPREAD_SECONDS]


def _is_behind(error: ProcessError, sequence_number: int) -> bool:
    last_enqueued = error.values.get("last_enqueued")
    return last_enqueued is not None and int(last_enqueued) < sequence_number
