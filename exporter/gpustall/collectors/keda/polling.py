"""Times how long KEDA has left an active scaler's `status.lastActiveTime` unchanged."""

from collections.abc import Hashable

from gpustall.collectors.keda.scalers import SCALER_KINDS, Scaler
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.timer import Grace, GraceState, Timer


def compute_poll_timeout(scaler: Scaler, grace: float) -> float:
    return grace + 2 * scaler.polling_interval


def _get_poll_key(scaler: Scaler) -> Hashable:
    """Returns a key that changes when KEDA polls `scaler`, and when it starts or stops updating lastActiveTime."""
    is_updated = scaler.reports_healthy and scaler.has_condition("Active") and not scaler.is_paused
    return scaler.reference, scaler.uid, scaler.last_active_time, is_updated


class PollTracker:
    """Uses the timestamp only for a scaler's first status, and times each later status from its arrival.

    Clock skew, a pause that has just ended, and an API outage, in which KEDA cannot write, then do not count.
    """

    def __init__(self, snapshot: Snapshot, timer: Timer, grace: float) -> None:
        self._timer = timer
        self._grace = grace
        # The age of each scaler's status when it was first checked, by reference.
        self._initial_ages: dict[str, float] = {}
        for kind in SCALER_KINDS:
            snapshot.get_store(kind).subscribe(self._on_scaler_change)

    def is_overdue(self, scaler: Scaler, now: float, *, is_read_time_known: bool) -> bool:
        """Returns whether KEDA has missed its polls. Without `is_read_time_known`, the status may be an old copy."""
        if scaler.last_active_time is None or not scaler.has_condition("Active"):
            return False
        age = max(0.0, now - scaler.last_active_time) if is_read_time_known else 0.0
        seconds = self._initial_ages.setdefault(scaler.reference, age) + self._timer.track_duration(
            _get_poll_key(scaler)
        )
        grace = Grace(compute_poll_timeout(scaler, self._grace), now - seconds, can_clear=True)
        return self._timer.check(grace) is GraceState.ELAPSED

    def _on_scaler_change(self, old: Scaler | None, new: Scaler | None, is_initial: bool) -> None:
        if old is not None and new is None:
            self._initial_ages.pop(old.reference, None)
        elif old is not None and new is not None and _get_poll_key(old) != _get_poll_key(new):
            self._initial_ages[new.reference] = 0.0
