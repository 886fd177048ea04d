"""Decides when an outage is a finding, and whether waiting can help."""

from gpustall.analysis.capacity import (
    NEW_NODE_SECONDS,
    UPGRADE_STATE_LABEL,
    Outage,
    OutageReason,
    has_mig_error,
    has_registered_gpus,
)
from gpustall.analysis.node_health import is_gpu_related, list_health_conditions, list_health_taints
from gpustall.analysis.node_repair import DaemonRole
from gpustall.collectors.capacity.daemons import DaemonStatus
from gpustall.collectors.capacity.settings import CapacitySettings
from gpustall.domain.findings import Outlook
from gpustall.domain.timer import Grace, GraceState, Timer


class OutageTiming:
    """Checks outages against `timer`, for one round."""

    def __init__(self, timer: Timer, settings: CapacitySettings) -> None:
        self._timer = timer
        self._settings = settings
        self._first_round_time = timer.track_first_seen("start")

    def check_grace(self, outage: Outage, daemons: DaemonStatus) -> GraceState:
        if outage.is_maintenance:
            return self._check_maintenance_grace(outage, daemons)
        if outage.reason is OutageReason.CORDONED:
            return GraceState.ELAPSED
        grace = Grace(
            self._settings.grace,
            _find_fault_start(outage, daemons),
            _get_fault_key(outage),
            can_clear=may_be_plugin_restart(outage, daemons),
            # A device plugin that is ready registers within seconds.
            is_brief=daemons.failing is None,
        )
        return self._timer.check(grace)

    def find_start_time(self, outage: Outage, daemons: DaemonStatus) -> float | None:
        """Returns when `outage` began, from the objects or else from its first observation, or None if unknown."""
        if outage.is_maintenance or outage.reason is OutageReason.CORDONED:
            return outage.start_time
        start_time = outage.start_time or self._find_observed_start(_get_fault_key(outage))
        return start_time or _find_fault_start(outage, daemons)

    def is_cordon_overdue(self, outage: Outage, *, paused: bool) -> bool:
        """Returns whether the cordon has lasted `--capacity.cordon-warn-after`. Call it only while GPUs are idle."""
        key = "cordon", outage.node.name, outage.node.uid
        grace = Grace(self._settings.cordon_warn_after, outage.start_time, key, paused=paused, can_clear=True)
        return self._timer.check(grace) is GraceState.ELAPSED

    def _find_observed_start(self, key: tuple[str | None, ...]) -> float | None:
        """Returns when the state `key` appeared, or None if it was already present in the first round."""
        first_seen = self._timer.track_first_seen(key)
        return None if first_seen == self._first_round_time else first_seen

    def _check_maintenance_grace(self, outage: Outage, daemons: DaemonStatus) -> GraceState:
        step, timeout = outage.node.labels.get(UPGRADE_STATE_LABEL), self._settings.stuck_after
        # This step lasts for as long as the node's jobs do.
        if step == "wait-for-jobs-required":
            return GraceState.PENDING
        key = "maintenance", outage.node.name, outage.node.uid, step
        driver = daemons.failing if daemons.failing and daemons.failing.role is DaemonRole.DRIVER else None
        if outage.node.deleted is not None:
            return self._timer.check(Grace(timeout, outage.node.deleted, key, can_clear=True))
        if outage.reason is OutageReason.MIG_CHANGE and not driver:
            # Nothing dates the change, so a single run can only suspect it.
            return self._timer.check(Grace(timeout, key=key, can_clear=True))
        if driver and driver.pod.created is not None:
            has_failed = driver.has_error and outage.reason is OutageReason.UPGRADE
            start_time = max(driver.pod.created, outage.start_time or 0)
            return self._timer.check(Grace(timeout, start_time, key, can_clear=not has_failed))
        # The Node does not say when a step began, and a long wait for jobs may have come before it. So a step whose
        # start was not observed is suspected, and only if the whole change has exceeded the timeout.
        may_be_overdue = (
            self._find_observed_start(key) is None
            and self._timer.check(Grace(timeout, outage.start_time, can_clear=True)) is GraceState.ELAPSED
        )
        state = self._timer.check(Grace(timeout, key=key, can_clear=not may_be_overdue))
        return state if may_be_overdue or state is GraceState.ELAPSED else GraceState.PENDING


def _get_fault_key(outage: Outage) -> tuple[str, str]:
    # The key leaves out the reason: a stopped plugin's GPUs are first unallocatable, and then not advertised.
    return outage.node.name, outage.node.uid


def _find_fault_start(outage: Outage, daemons: DaemonStatus) -> float | None:
    """Returns the start of `outage`. A Node does not date the loss of its device plugin, but its daemon pods can."""
    if not outage.offers_no_devices or not (daemons.failing or outage.is_restarting) or daemons.changed_at is None:
        return outage.start_time
    if outage.node.created is None or has_registered_gpus(outage.node):
        return daemons.changed_at
    return max(daemons.changed_at, outage.node.created + NEW_NODE_SECONDS)


def may_be_plugin_restart(outage: Outage, daemons: DaemonStatus) -> bool:
    """Returns whether the node offers no GPU and nothing states an error, as while its device plugin restarts."""
    if not outage.offers_no_devices or has_mig_error(outage.node):
        return False
    if daemons.failing:
        return not daemons.failing.has_error
    # Capacity that a running plugin keeps unallocatable is unhealthy.
    return outage.is_restarting or not (outage.reason is OutageReason.UNALLOCATABLE and daemons.has_plugin)


def get_outlook(outage: Outage, daemons: DaemonStatus, state: GraceState) -> Outlook:
    node, is_confirmed = outage.node, state is GraceState.ELAPSED
    if outage.reason is OutageReason.CORDONED:
        return Outlook.DELIBERATE
    if outage.reason is OutageReason.MIG_CHANGE:
        # The MIG manager does not retry.
        is_stuck = is_confirmed or not outage.is_transient
    elif outage.is_transient:
        is_stuck = is_confirmed and daemons.failing is not None and daemons.failing.has_error
    elif outage.reason is OutageReason.NOT_READY:
        is_stuck = is_confirmed
    elif outage.reason is OutageReason.UNHEALTHY:
        is_stuck = is_confirmed or is_gpu_related(list_health_conditions(node), list_health_taints(node))
    elif not outage.offers_no_devices or has_mig_error(node):
        # A device plugin never marks a GPU healthy again, and the GPU Operator does not retry a failed upgrade.
        is_stuck = True
    elif daemons.failing:
        is_stuck = daemons.failing.has_error and state is not GraceState.SUSPECTED
    else:
        is_stuck = is_confirmed or daemons.has_plugin is False or not may_be_plugin_restart(outage, daemons)
    return Outlook.STUCK if is_stuck else Outlook.UNKNOWN
