"""Measures the duration of states. The timer is paused while a source is down."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from gpustall.core.clock import Clock


class Grace(NamedTuple):
    """The period for which a state must persist before its finding is confirmed and may alert."""

    period: float
    # The start time from the object, if any. It is preferred, because it survives a restart of gpustall.
    began: float | None = None
    # Identifies the state, to time it from its first observation. With `began` too, the longer duration applies.
    key: Hashable = None
    # True while the collector's own source for this state is down.
    paused: bool = False
    # For a state that is polled: when it was last read, on the monotonic clock. That must be after the period too.
    observed_at: float = math.inf
    # True for a state without an error that normally clears by itself, such as a pull in progress. It has no finding
    # during the period. An error that the cluster has stated has a suspected finding at once.
    can_clear: bool = False
    # For a state that can clear: True if it normally lasts about a second, so that a saved file is unlikely to show it
    # by chance. It is UNTIMED, and not PENDING, where the time at which the file was saved is unknown.
    is_brief: bool = False


class GraceState(IntEnum):
    """Ordered, so that `max` gives the state of a group."""

    # No finding.
    PENDING = auto()
    # A suspected finding, with no series, log line or history entry.
    SUSPECTED = auto()
    # A single run cannot time a state that has no `began`. The finding is suspected, and has its series.
    UNTIMED = auto()
    ELAPSED = auto()


@dataclass(slots=True)
class Observation:
    first_seen: float
    monotonic_start: float
    last_checked: float
    seconds: float = 0.0
    is_paused: bool = False


class Timer:
    """Tracks states across rounds. It evicts a state that a round does not check."""

    def __init__(self, clock: Clock, *, is_continuous: bool) -> None:
        self._clock = clock
        self.is_continuous = is_continuous
        self._now = clock.get_wall_time()
        self._is_stopped = self._is_time_inferred = False
        self._previous: dict[Hashable, Observation] = {}
        self._current: dict[Hashable, Observation] = {}

    def start_round(self, now: float, *, is_stopped: bool, is_time_inferred: bool = False) -> None:
        """Starts a round at wall time `now`. The engine calls it for each collector's timer."""
        self._now, self._is_stopped, self._is_time_inferred = now, is_stopped, is_time_inferred
        self._previous, self._current = self._current, {}

    def get_observations(self) -> Mapping[Hashable, Observation]:
        """Returns the states that the current round has checked, for `restore_observations`."""
        return self._current

    def restore_observations(self, observations: Mapping[Hashable, Observation]) -> None:
        """Lets the current round continue `observations` that were evicted. The time in between does not count."""
        for key, observation in observations.items():
            if self._previous.get(key) is not observation:
                observation.is_paused, self._previous[key] = True, observation

    def check(self, grace: Grace) -> GraceState:
        """Returns how far `grace` has run. The result is the same in every mode for a state that has `began`."""
        age = None if grace.began is None else self._now - grace.began
        seconds = self.track_duration(grace.key, paused=grace.paused)
        if age is not None and age >= grace.period:
            return GraceState.ELAPSED
        if self.is_continuous:
            if grace.key is not None:
                seconds = min(seconds, grace.observed_at - self._current[grace.key].monotonic_start)
            if seconds >= grace.period:
                return GraceState.ELAPSED
        elif age is None or (grace.can_clear and grace.is_brief and self._is_time_inferred):
            return GraceState.UNTIMED
        return GraceState.PENDING if grace.can_clear else GraceState.SUSPECTED

    def track_duration(self, key: Hashable, *, paused: bool = False) -> float:
        """Records that `key` is present, and returns the seconds for which it has been, excluding outages."""
        return 0.0 if key is None else self._observe(key, paused).seconds

    def track_first_seen(self, key: Hashable) -> float | None:
        """Returns when `key` was first present, tracking it if it is new. Returns None in a `doctor` run."""
        return (self._current.get(key) or self._observe(key, False)).first_seen if self.is_continuous else None

    def _observe(self, key: Hashable, paused: bool) -> Observation:
        monotonic_now, paused = self._clock.get_monotonic_time(), paused or self._is_stopped
        observation = self._current[key] = (
            self._current.get(key) or self._previous.get(key) or Observation(self._now, monotonic_now, monotonic_now)
        )
        if not paused and not observation.is_paused:
            observation.seconds += monotonic_now - observation.last_checked
        observation.last_checked, observation.is_paused = monotonic_now, paused
        return observation
