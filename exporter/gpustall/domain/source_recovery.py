"""Carries a collector's timers and gauges through an outage, and delays its diagnosis while sources recover."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from gpustall.core.clock import Clock
from gpustall.core.metrics import Labels, Metric, Samples
from gpustall.core.sources import Source, SourceState
from gpustall.domain.timer import Observation, Timer

# Covers a watch's back-off and one full request. After that, the recovered kinds are diagnosed without the others.
MAX_WAIT_SECONDS = 90.0
# The time that a finding has to reappear after its source has returned. It covers the polls that follow a list.
SETTLING_SECONDS = 120.0


def select_expired_sources(sources: Iterable[Source]) -> frozenset[Source]:
    """Returns the `sources` that have been read, and have since been down for longer than their max-age."""
    return frozenset(
        source for source in sources if source.last_success is not None and not source.is_usable and not source.is_idle
    )


def _is_revoked(source: Source) -> bool:
    """Returns whether the outage of `source` began with a 403 and still is one.

    An API server that has just started returns 403 until it has read its roles, so a later 403 is inconclusive.
    """
    return source.state is source.initial_failure_state is SourceState.FORBIDDEN


class SourceRecovery:
    """Detects that sources which failed together are recovering. Diagnosing only some would give wrong causes."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failed_at: dict[Source, float] = {}
        self._pending_sources: set[Source] = set()
        self._deadline = 0.0

    def is_in_progress(self, sources: Sequence[Source]) -> bool:
        """Returns whether some `sources` have just recovered, while others from the same outage are still unusable."""
        down = {s: s.failed_at for s in sources if s.failed_at and not s.is_idle and not _is_revoked(s)}
        if recovered_failure_times := [failed_at for source, failed_at in self._failed_at.items() if source.up]:
            self._pending_sources = {
                source
                for source, failed_at in down.items()
                if abs(failed_at - min(recovered_failure_times)) <= MAX_WAIT_SECONDS
            }
            self._deadline = self._clock.get_monotonic_time() + MAX_WAIT_SECONDS
        self._failed_at = down
        return self._clock.get_monotonic_time() < self._deadline and any(
            s in down and not s.is_usable for s in self._pending_sources
        )


class TimerCheckpoint:
    """Restores the states that a timer evicted during an outage or a crash, so that no grace period restarts."""

    def __init__(self, timer: Timer, clock: Clock) -> None:
        self._timer = timer
        self._clock = clock
        self._expired_sources: frozenset[Source] = frozenset()
        self._last_complete_round: Mapping[Hashable, Observation] = {}
        self._is_round_complete = True
        self._before_outage: Mapping[Hashable, Observation] = {}
        self._restore_until = float("-inf")

    def start_round(self, expired_sources: frozenset[Source]) -> None:
        """Call it after `Timer.start_round`."""
        now = self._clock.get_monotonic_time()
        if not self._is_round_complete:
            self._timer.restore_observations(self._last_complete_round)
        if self._expired_sources - expired_sources:
            self._restore_until = now + SETTLING_SECONDS
        elif not self._expired_sources and now >= self._restore_until:
            self._before_outage = {}
        if expired_sources - self._expired_sources:
            self._before_outage = {**self._last_complete_round, **self._before_outage}
        # Nothing is restored earlier: a source may never return, and a state can end and recur meanwhile.
        if now < self._restore_until:
            self._timer.restore_observations(self._before_outage)
        self._expired_sources, self._is_round_complete = expired_sources, False

    def end_round(self) -> None:
        self._last_complete_round, self._is_round_complete = self._timer.get_observations(), True


class FalseZeroFilter:
    """Removes the gauge series that fell to 0 when a source expired, until they rise or the sources return."""

    def __init__(self) -> None:
        self._expired_sources: frozenset[Source] = frozenset()
        self._previous = Samples()
        self._unknown_series: set[tuple[Metric, Labels]] = set()

    def remove_false_zeros(self, samples: Samples, expired_sources: frozenset[Source]) -> None:
        if not expired_sources:
            self._unknown_series = set()
        elif expired_sources != self._expired_sources:
            self._unknown_series.update(self._previous.iter_gauges(is_zero=False))
        self._unknown_series = {
            (metric, key) for metric, key in self._unknown_series if not samples.get_family(metric).get(key)
        }
        samples.remove_series(self._unknown_series)
        self._expired_sources, self._previous = expired_sources, samples
