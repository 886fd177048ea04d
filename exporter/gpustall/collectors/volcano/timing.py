"""Applies the grace period to each PodGroup. Many groups can share one problem, so the engine cannot time them."""

from collections.abc import Iterable
from typing import NamedTuple

from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.log_diagnosis import LogDiagnoser
from gpustall.domain.timer import Grace, GraceState, Timer


class GroupTiming(NamedTuple):
    """Create one for each report."""

    timer: Timer
    log: LogDiagnoser
    period: float
    now: float
    scheduling_period: float
    # References to the nodes whose faults are still suspected.
    suspected_nodes: frozenset[str]

    def apply_grace(self, diagnosis: GroupDiagnosis) -> GroupDiagnosis | None:
        """Returns `diagnosis` with its grace state, or None if that is PENDING."""
        period = self.period if diagnosis.grace_period is None else diagnosis.grace_period
        # The time for which the hierarchy blocked a group does not count as a fault of its enqueue.
        is_blocked = diagnosis.fits and bool(self.log.hierarchy_errors)
        start_time, key = diagnosis.grace_start_time, (diagnosis.timer_key, is_blocked)
        if diagnosis.is_from_log and start_time is not None:
            start_time = self._align_log_time(start_time)
        paused = diagnosis.is_from_log and self.log.is_down
        # A new group is normally enqueued in the next cycle.
        is_brief = diagnosis.is_pending and not diagnosis.is_stuck
        grace = Grace(period, start_time, key, can_clear=diagnosis.can_clear, is_brief=is_brief, paused=paused)
        state = self.timer.check(grace)
        if state is GraceState.PENDING:
            return None
        may_succeed = diagnosis.may_succeed_on_retry and state is not GraceState.ELAPSED
        if diagnosis.pod_wait_start_time is not None:
            pod_grace = Grace(self.scheduling_period, diagnosis.pod_wait_start_time, can_clear=False)
            may_succeed |= self.timer.check(pod_grace) is not GraceState.ELAPSED
        if diagnosis.depends_on and diagnosis.depends_on <= self.suspected_nodes:
            state, may_succeed = GraceState.SUSPECTED, True
        if diagnosis.needs_observation:
            state = min(state, self.timer.check(Grace(period, key=key, can_clear=False, paused=paused)))
        if state is diagnosis.grace_state and may_succeed == diagnosis.may_succeed_on_retry:
            return diagnosis
        return diagnosis._replace(grace_state=state, may_succeed_on_retry=may_succeed)

    def apply_grace_to_all(self, diagnoses: Iterable[GroupDiagnosis]) -> list[GroupDiagnosis]:
        return list(filter(None, map(self.apply_grace, diagnoses)))

    def check_hierarchy_errors(self) -> GraceState | None:
        """Returns the grace state of the errors that reject the whole queue hierarchy, or None if there are none."""
        if not (start_times := [error.first_at for error in self.log.hierarchy_errors if not error.group]):
            return None
        start_time = self._align_log_time(self.log.to_wall_time(min(start_times)))
        return self.timer.check(Grace(self.period, start_time, "hierarchy", can_clear=False, paused=self.log.is_down))

    def _align_log_time(self, timestamp: float) -> float:
        """Returns a start time whose age is the time from `timestamp` to the end of the log.

        A log that is down or was saved earlier does not show that a state has persisted since.
        """
        return self.now - (self.log.end_time - timestamp)
