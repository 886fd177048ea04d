"""Prevents gpustall's requests from crashing slurmctld repeatedly."""

from gpustall.collectors.slurm import causes
from gpustall.collectors.slurm.responses import EndpointFailure
from gpustall.core.clock import Clock, format_rfc3339
from gpustall.core.sources import SourceState
from gpustall.domain.slurm_names.native import JOBS, PARTITIONS, USERS

JOB_ENDPOINTS = (JOBS, PARTITIONS, USERS)


class CrashGuard:
    """Pauses requests to `JOB_ENDPOINTS` after a second crash, since a single crash can be a coincidence."""

    def __init__(self, clock: Clock, pause_seconds: float) -> None:
        self._clock = clock
        self._pause_seconds = pause_seconds
        self._last_crash_time = float("-inf")
        self._paused_until = float("-inf")
        self._reason: EndpointFailure | None = None

    @property
    def pause_reason(self) -> EndpointFailure | None:
        return self._reason if self._clock.get_monotonic_time() < self._paused_until else None

    def record_crash(self, endpoint: str) -> None:
        now = self._clock.get_monotonic_time()
        # The window is twice the pause, so that the first crash after a pause starts another pause.
        if now - self._last_crash_time < 2 * self._pause_seconds:
            self._paused_until = now + self._pause_seconds
            detail = (
                f"slurmctld crashed twice during a request, last on /metrics/{endpoint}. The job metrics "
                f"are not requested until {format_rfc3339(self._clock.get_wall_time() + self._pause_seconds)}, or "
                f"until gpustall restarts"
            )
            self._reason = EndpointFailure(causes.SCRAPE_CRASHES_CONTROLLER, SourceState.ERROR, detail)
        self._last_crash_time = now
