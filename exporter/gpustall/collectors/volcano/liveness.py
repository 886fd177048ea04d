"""Decides whether the scheduler is cycling, hung, on standby or logging below level 3."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from gpustall.collectors.volcano.logs.sources import VolcanoLogs
from gpustall.collectors.volcano.logs.state import NO_PODS, LogState, ReadStatus, SchedulerState
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.snapshot import Snapshot


class LivenessState(StrEnum):
    CYCLING = "cycling"
    STARTING = "starting"
    STANDBY = "standby"
    READER_BEHIND = "reader_behind"
    PANIC = "scheduler_panic"
    STALLED = "scheduler_stalled"
    LEVEL_TOO_LOW = "log_level_too_low"
    SILENT = "log_silent"


class StallType(Enum):
    HANG = auto()
    LEASE = auto()
    NOT_RUNNING = auto()
    NO_PODS = auto()


@dataclass(frozen=True)
class Liveness:
    state: LivenessState
    explanation: str = ""
    evidence: tuple[str, ...] = ()
    stall: StallType = StallType.HANG


# Where replicas differ, the first of these states decides. A standby gives no information on the leader.
_PRECEDENCE = (LivenessState.STALLED, LivenessState.LEVEL_TOO_LOW, LivenessState.SILENT, LivenessState.STANDBY)


def diagnose_liveness(logs: VolcanoLogs, snapshot: Snapshot, settings: VolcanoSettings) -> Liveness | None:
    """Returns the scheduler's liveness, or None if the log does not determine it."""
    if snapshot.is_not_installed(POD_GROUPS) and logs.scheduler.source.is_idle:
        return None
    if (status := logs.get_read_status()) is not None:
        return _diagnose_live_log(logs.state, status, settings)
    return _diagnose_saved_log(logs.state, settings.stall_after) if logs.is_excerpt else None


def _diagnose_saved_log(state: LogState, stall_after: float) -> Liveness | None:
    """Returns the liveness that a saved log shows, or None. The log ends arbitrarily, so inactivity is ignored."""
    if state.panic and state.panic.at >= (state.last_cycle_at or 0):
        return Liveness(LivenessState.PANIC)
    schedulers = [scheduler for _, scheduler in sorted(state.schedulers.items())]
    if state.verbose and any(scheduler.cycle or scheduler.closed_at for scheduler in schedulers):
        return Liveness(LivenessState.CYCLING)
    for scheduler in schedulers:
        if scheduler.lease_error and "forbidden" in scheduler.lease_error.text:
            return _build_lease_failure(scheduler.lease_error.text)
    return next(filter(None, (_diagnose_log_level(scheduler, stall_after / 2) for scheduler in schedulers)), None)


def _diagnose_live_log(state: LogState, status: ReadStatus, settings: VolcanoSettings) -> Liveness:
    stall_after = settings.stall_after
    last_cycle = state.last_cycle_at or float("-inf")
    if status.at - status.complete_until >= stall_after:
        return Liveness(LivenessState.READER_BEHIND)
    schedulers = [scheduler for _, scheduler in sorted(state.schedulers.items())] or [SchedulerState()]
    level_diagnosis = next(
        filter(None, (_diagnose_log_level(scheduler, stall_after / 2) for scheduler in schedulers)), None
    )
    if state.panic and state.panic.at >= last_cycle:
        # Below level 3 no cycle will ever show the recovery.
        retention_seconds = stall_after if level_diagnosis and not status.stopped else settings.remember
        if status.at - state.panic.at < retention_seconds:
            return Liveness(LivenessState.PANIC)
    seconds_without_cycle = status.complete_until - max(last_cycle, state.expected_since or float("-inf"))
    if seconds_without_cycle < stall_after:
        if level_diagnosis and not any(
            scheduler.closed_at and scheduler.closed_at >= last_cycle for scheduler in schedulers
        ):
            return level_diagnosis
        return Liveness(LivenessState.STARTING if state.last_cycle_at is None else LivenessState.CYCLING)
    if status.stopped:
        return Liveness(
            LivenessState.STALLED,
            status.stopped,
            stall=StallType.NO_PODS if status.stopped == NO_PODS else StallType.NOT_RUNNING,
        )
    diagnoses = (_diagnose_inactive_replica(scheduler, status, stall_after) for scheduler in schedulers)
    return min(diagnoses, key=lambda diagnosis: _PRECEDENCE.index(diagnosis.state))


def _diagnose_inactive_replica(scheduler: SchedulerState, status: ReadStatus, stall_after: float) -> Liveness:
    """Returns the reason that one replica has finished no cycle for `stall_after` seconds."""
    if scheduler.lease_error and status.complete_until - scheduler.lease_error.at < stall_after:
        return _build_lease_failure(scheduler.lease_error.text)
    if scheduler.standby:
        return Liveness(LivenessState.STANDBY)
    if level_diagnosis := _diagnose_log_level(scheduler, stall_after / 2):
        return level_diagnosis
    evidence = (scheduler.last_error.text,) if scheduler.last_error else ()
    if scheduler.opened_at is not None:
        return Liveness(LivenessState.STALLED, "it began a cycle and has not finished it", evidence)
    if (
        scheduler.last_verbose_at is not None
        and scheduler.last_verbose_at - (scheduler.closed_at or 0) >= stall_after / 2
    ):
        return Liveness(LivenessState.STALLED, "it still writes level 3 log lines, but none from a cycle", evidence)
    if scheduler.level is not None and not scheduler.cycle:
        return Liveness(
            LivenessState.STALLED, f"it started with -v={scheduler.level} and has not begun a cycle", evidence
        )
    if scheduler.last_verbose_at is None and status.argument_level is not None and status.argument_level < 3:
        return Liveness(LivenessState.LEVEL_TOO_LOW, f"its pod's arguments have -v={status.argument_level}")
    # The level can be lowered at run time, and a log that stops between two cycles looks the same.
    return Liveness(LivenessState.SILENT, "either it hangs or its log level is below 3", evidence)


def _diagnose_log_level(scheduler: SchedulerState, margin: float) -> Liveness | None:
    if scheduler.level is not None and scheduler.level < 3 and scheduler.last_verbose_at is None:
        return Liveness(LivenessState.LEVEL_TOO_LOW, f"it started with -v={scheduler.level}")
    if scheduler.bind_retried_at is not None and scheduler.bind_retried_at - (scheduler.last_verbose_at or 0) > margin:
        return Liveness(LivenessState.LEVEL_TOO_LOW, "it retries bindings, but logs no cycles")
    return None


def _build_lease_failure(error: str) -> Liveness:
    return Liveness(LivenessState.STALLED, "it cannot acquire the leader lease", (error,), StallType.LEASE)
