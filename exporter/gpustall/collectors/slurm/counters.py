"""Converts the scheduler's statistics, which Slurm resets and wraps, to monotonic counters."""

from gpustall.collectors.slurm.parsing import MetricsBody
from gpustall.domain.slurm_names.normalised import MAPPINGS

_COUNTER_FAMILIES = tuple(mapping.expression for mapping in MAPPINGS if mapping.metric.type == "counter")
_RESET_TIME = "slurm_last_proc_req_start"
_EXEMPT_FROM_DAILY_RESET = "slurm_backfilled_jobs"
_WRAP = 2**32


class SchedulerCounters:
    """Monotonic totals that start at Slurm's values. Increments between the last read and a reset are lost."""

    def __init__(self) -> None:
        self.totals: dict[str, int] = {}
        self._previous_values: dict[str, int] = {}
        self._reset_time: int | None = None

    def update(self, body: MetricsBody) -> None:
        reset_time = body.find_value(_RESET_TIME)
        # The reset time is 0 just after slurmctld starts, and its first change is not a reset.
        was_reset = bool(self._reset_time) and reset_time != self._reset_time
        for name in _COUNTER_FAMILIES:
            if (value := body.find_value(name)) is not None:
                increase = _compute_increase(
                    self._previous_values.get(name, 0), value, was_reset=was_reset and name != _EXEMPT_FROM_DAILY_RESET
                )
                self.totals[name] = self.totals.get(name, 0) + increase
                self._previous_values[name] = value
        self._reset_time = reset_time


def _compute_increase(previous: int, value: int, *, was_reset: bool) -> int:
    if was_reset:
        return value
    if value >= previous:
        return value - previous
    return value + _WRAP - previous if _WRAP // 2 < previous < _WRAP else value
