"""The series of the GPU accounting."""

from collections.abc import Collection

from gpustall.core.clock import Clock
from gpustall.core.metrics import LabeledCounter, Samples
from gpustall.engine.gpu_account import GpuAccount, GpuAttribution
from gpustall.engine.health import GPUS, LOST, LOST_SECONDS, WAITING

# A longer gap between two diagnoses means that the process was suspended, and nothing is known about it.
_MAX_INTERVAL_SECONDS = 60.0
_RETENTION_SECONDS = 86400.0


def round_gpus(gpus: float) -> float:
    """Rounds `gpus`, a sum of fractions, to four decimals. Returns an int if the result is a whole number."""
    gpus = round(gpus, 4)
    return int(gpus) if gpus == int(gpus) else gpus


class GpuSeries:
    def __init__(self, clock: Clock, max_series: int, *, is_continuous: bool) -> None:
        self._clock = clock
        self._is_continuous = is_continuous
        self._lost_seconds = LabeledCounter(LOST_SECONDS, max_series, clock, _RETENTION_SECONDS)
        self._previous_lost_gpus: dict[GpuAttribution, float] = {}
        self._last_update_time = clock.get_monotonic_time()

    def build_samples(self, account: GpuAccount, *, is_current: bool, stopped_collectors: Collection[str]) -> Samples:
        """Returns the series for `account`.

        `is_current` is False while the node or pod source is down. `stopped_collectors` names the collectors whose
        timer has stopped.
        """
        samples = Samples()
        for state, gpus in (account.states or {}).items():
            samples.set(GPUS, round_gpus(gpus), state=state)
        for attribution, gpus in account.lost.items():
            samples.set(LOST, round_gpus(gpus), **attribution._asdict())
        for (attribution, outlook), gpus in account.waiting.items():
            samples.set(WAITING, round_gpus(gpus), **attribution._asdict(), outlook=outlook)
        if self._is_continuous:
            self._accumulate_lost_seconds(
                {
                    attribution: gpus
                    for attribution, gpus in account.lost.items()
                    if attribution.collector not in stopped_collectors
                },
                is_current,
                stopped_collectors,
            )
            samples.add_counter(self._lost_seconds)
        return samples

    def _accumulate_lost_seconds(
        self, lost_gpus: dict[GpuAttribution, float], is_current: bool, stopped_collectors: Collection[str]
    ) -> None:
        now = self._clock.get_monotonic_time()
        if is_current:
            for attribution, gpus in self._previous_lost_gpus.items():
                if attribution.collector not in stopped_collectors:
                    self._lost_seconds.add(
                        gpus * min(now - self._last_update_time, _MAX_INTERVAL_SECONDS), **attribution._asdict()
                    )
            for attribution in lost_gpus.keys() - self._previous_lost_gpus.keys():
                self._lost_seconds.add(0, **attribution._asdict())
        self._previous_lost_gpus, self._last_update_time = lost_gpus if is_current else {}, now
