"""Chooses the few logs of a failed workload that are most likely to have its first error."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.attempts import group_attempts
from gpustall.collectors.failure.pod_runs import is_killed_externally
from gpustall.collectors.failure.records import FailedRun

# Of the latest attempt: the first pods to exit, the last (a stalled rank exits last), and those with a rare exit code.
_FIRST_COUNT, _LAST_COUNT, _RARE_COUNT = 8, 2, 2
# A rank that is replaced alone can fail only because its peers have, so the previous attempt is read too.
_PREVIOUS_ATTEMPT_COUNT = 4
MAX_LOGS_PER_WORKLOAD = _FIRST_COUNT + _LAST_COUNT + _RARE_COUNT + _PREVIOUS_ATTEMPT_COUNT


def may_log_explain(run: FailedRun) -> bool:
    """Returns whether the process of `run` ended by itself, so that its log can have the cause."""
    return _has_process_exit(run) and not is_killed_externally(run)


def _has_process_exit(run: FailedRun) -> bool:
    if not (run.pod and run.exit and run.has_started):
        return False
    return run.error is not None or run.cause in (causes.NONZERO_EXIT, causes.KILLED_BY_SIGNAL)


def select_runs(runs: Sequence[FailedRun]) -> list[FailedRun]:
    """Returns at most MAX_LOGS_PER_WORKLOAD of one workload's `runs`, the most promising first."""
    *previous_attempts, attempt = group_attempts(filter(may_log_explain, runs)) or [[]]
    code_counts = Counter(map(_get_exit_code, attempt))
    rare_runs = [run for run in attempt if code_counts[_get_exit_code(run)] < max(code_counts.values())]
    rare_runs.sort(key=lambda run: code_counts[_get_exit_code(run)])
    selected = [
        *attempt[:1],
        *rare_runs[:_RARE_COUNT],
        *attempt[1:_FIRST_COUNT],
        *attempt[-_LAST_COUNT:],
        *(previous_attempts[-1][:_PREVIOUS_ATTEMPT_COUNT] if previous_attempts else ()),
    ]
    # A rank can log a fatal error and then hang until it is killed.
    killed_runs = [run for run in runs if run.gpus and is_killed_externally(run) and _has_process_exit(run)]
    selected += group_attempts(killed_runs)[-1] if killed_runs else ()
    return list({run.pod_name: run for run in selected}.values())[:MAX_LOGS_PER_WORKLOAD]


def interleave_runs(runs_by_workload: Iterable[Sequence[FailedRun]]) -> list[FailedRun]:
    """Returns the first run of each workload, then the second of each, and so on."""
    return [run for runs in itertools.zip_longest(*runs_by_workload) for run in runs if run]


def _get_exit_code(run: FailedRun) -> int:
    return run.exit.termination.exit_code if run.exit else 0
