"""Groups a workload's failed runs into attempts, and finds the run that failed first."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.pod_runs import EXTERNAL_KILL_CODES
from gpustall.collectors.failure.records import FailedRun
from gpustall.domain.process_errors import FirstFailureBasis
lazy from gpustall.analysis.errors import find_first_failure

# Without a start time, failures that are closer than this belong to one attempt.
_SAME_ATTEMPT_SECONDS = 30
# How late the cluster can date a failure, compared with the exits that it causes in other ranks. The pods of an
# unreachable node are evicted after 5 minutes and 40 seconds.
_DETECTION_SECONDS = {
    **dict.fromkeys((causes.OUT_OF_MEMORY, causes.GPU_HARDWARE_ERROR, *causes.DISRUPTION_CAUSES), 30),
    causes.NODE_LOST: 420,
}
# NCCL's watchdog aborts the ranks that wait for a failed one.
_ABORT_EXIT_CODE = 134

type Attempt = Sequence[FailedRun]


def group_attempts(runs: Iterable[FailedRun]) -> list[Attempt]:
    """Returns `runs` by attempt, the earliest first. An attempt starts after the previous one's first failure."""
    attempts: list[list[FailedRun]] = []
    for run in sorted(runs, key=lambda run: (run.time, run.pod_name)):
        start_time = run.time - _SAME_ATTEMPT_SECONDS if run.start_time is None else run.start_time
        if attempts and (start_time < attempts[-1][0].time or run.time == attempts[-1][0].time):
            attempts[-1].append(run)
        else:
            attempts.append([run])
    return list(attempts)


def is_secondary(run: FailedRun) -> bool:
    """Returns whether `run` can have failed only because another rank did."""
    return run.error.is_secondary and run.basis is not FirstFailureBasis.STALLED if run.error else False


def find_first_run(attempt: Attempt) -> FailedRun:
    """Returns the run of `attempt` that failed first. The first pod to exit can be a victim."""
    has_errors = any(run.error for run in attempt)

    def get_rank(run: FailedRun) -> tuple[int, float, bool, str]:
        exit_code = run.exit.termination.exit_code if run.exit else None
        is_terminated = run.cause is causes.KILLED_BY_SIGNAL and exit_code == EXTERNAL_KILL_CODES[1]
        is_unexplained = run.cause is causes.UNKNOWN and run.has_started
        # Beside errors from logs, a bare exit code says less, and nothing if its own log was not read.
        is_bare_exit = has_errors and (
            run.cause is causes.NONZERO_EXIT or (run.error is None and exit_code == _ABORT_EXIT_CODE)
        )
        is_victim = is_secondary(run) or is_terminated or (is_bare_exit and not (run.is_log_read or run.error))
        tier = 3 if is_unexplained else 2 if is_victim else 1 if is_bare_exit else 0
        return tier, run.time - _DETECTION_SECONDS.get(run.cause, 0), run.cause is causes.NONZERO_EXIT, run.pod_name

    first = min(attempt, key=get_rank)
    runs = sorted((run for run in attempt if run.error), key=get_rank)
    if first.error is None or len(runs) == 1:
        return first
    failure = find_first_failure({index: run.error for index, run in enumerate(runs)})
    assert failure is not None
    cause = causes.CAUSES.get_cause(failure.error.cause)
    # Exit times order the runs whose errors have no time.
    basis = FirstFailureBasis.OWN_ERROR if failure.basis is FirstFailureBasis.UNORDERED else failure.basis
    return replace(runs[failure.key], cause=cause, error=failure.error, basis=basis)


def select_attempt(attempts: Sequence[Attempt]) -> Attempt:
    """Returns the latest attempt that shows its own cause.

    A rank that is replaced alone can fail again, only because its peers have since failed.
    """
    explained = (attempt for attempt in reversed(attempts[-2:]) if not is_secondary(find_first_run(attempt)))
    return next(explained, attempts[-1])
