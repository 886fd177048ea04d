"""Decides whether pods have failed often enough, one after another, to call it a sequence."""

from collections.abc import Iterable

# Each pod of a sequence starts after the previous one failed.
MIN_CONSECUTIVE_FAILURES = 3
# How long an evicted or OOM-killed pod counts towards a sequence.
FAILURE_HISTORY_SECONDS = 7200
# A sequence expires this long after its last pod failed.
SEQUENCE_EXPIRY_SECONDS = 1800


def is_current_sequence(runs: Iterable[tuple[float, float]], now: float) -> bool:
    """Returns whether `runs`, each a pod's start time and failure time, form a sequence that has not expired."""
    failure_count, last_failure_time = 0, 0.0
    for start_time, failure_time in sorted(runs, key=lambda run: run[1]):
        if start_time >= last_failure_time and now - failure_time < FAILURE_HISTORY_SECONDS:
            failure_count, last_failure_time = failure_count + 1, failure_time
    return failure_count >= MIN_CONSECUTIVE_FAILURES and now - last_failure_time < SEQUENCE_EXPIRY_SECONDS
