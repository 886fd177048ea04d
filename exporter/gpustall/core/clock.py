"""Wall-clock time and monotonic time, which must not be mixed."""

import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from gpustall.core.text import format_duration

log = logging.getLogger(__name__)

# With a larger difference between the local clock and the API server's, the API server's is used.
MAX_SKEW_SECONDS = 10.0
# A Date header has whole seconds, so readings of the same clock differ by about this much.
_JITTER_SECONDS = 2.0
_END_OF_9999 = 253_402_300_799


class Clock(Protocol):
    def get_wall_time(self) -> float:
        """Returns Unix time, for timestamps and for comparison with the cluster's. It can step."""

    def get_monotonic_time(self) -> float:
        """Returns monotonic seconds, for measuring durations."""

    def observe_server_time(self, cluster_time: float) -> None:
        """Records the API server's current time."""


class SystemClock:
    """The local time, or the API server's if they differ by more than MAX_SKEW_SECONDS."""

    def __init__(self) -> None:
        self._cluster_origin: float | None = None
        self._was_skewed = False

    def get_wall_time(self) -> float:
        local_time = time.time()
        if self._cluster_origin is None:
            return local_time
        cluster_time = self._cluster_origin + time.monotonic()
        return local_time if abs(local_time - cluster_time) <= MAX_SKEW_SECONDS else cluster_time

    def get_monotonic_time(self) -> float:
        return time.monotonic()

    def observe_server_time(self, cluster_time: float) -> None:
        origin = cluster_time - time.monotonic()
        if self._cluster_origin is None or abs(origin - self._cluster_origin) > _JITTER_SECONDS:
            self._cluster_origin = origin
        skew = time.time() - cluster_time
        if abs(skew) > MAX_SKEW_SECONDS + _JITTER_SECONDS and not self._was_skewed:
            self._was_skewed, direction = True, "ahead of" if skew > 0 else "behind"
            log.warning(
                "this machine's clock is %s %s the API server's, which is used instead",
                format_duration(abs(skew)),
                direction,
            )
        elif abs(skew) < MAX_SKEW_SECONDS - _JITTER_SECONDS and self._was_skewed:
            self._was_skewed = False
            log.info("this machine's clock agrees with the API server's again")


@dataclass
class ManualClock:
    """A clock that is fixed at one time, such as when files were saved."""

    now: float
    elapsed: float = 0.0

    def get_wall_time(self) -> float:
        return self.now

    def get_monotonic_time(self) -> float:
        return self.elapsed

    def observe_server_time(self, cluster_time: float) -> None:
        pass

    def advance(self, seconds: float) -> None:
        self.now += seconds
        self.elapsed += seconds


class SteadyClock:
    """Unix time that does not step with the wall clock. Unless `is_continuous`, it is the wall clock itself."""

    def __init__(self, clock: Clock, *, is_continuous: bool) -> None:
        self._clock = clock
        self._is_continuous = is_continuous
        self._origin = clock.get_wall_time() - clock.get_monotonic_time()

    def get_time(self) -> float:
        return self._origin + self._clock.get_monotonic_time() if self._is_continuous else self._clock.get_wall_time()

    def get_wall_offset(self) -> int:
        """Returns how far the wall clock has stepped, in whole seconds so that converted timestamps are stable."""
        return round(self._clock.get_wall_time() - self.get_time())

    def to_wall_time(self, timestamp: float) -> float:
        return timestamp + self.get_wall_offset()


def format_rfc3339(timestamp: float) -> str:
    """Returns `timestamp` in UTC, clamped to 1970 to 9999: an object's time can overflow when its zone is applied."""
    return datetime.fromtimestamp(min(max(timestamp, 0), _END_OF_9999), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
