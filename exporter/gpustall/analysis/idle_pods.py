"""Decides from its status whether a pod that has a node is stalled, since when, and whether an error is stated."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from gpustall.analysis.setup_events import has_setup_error
from gpustall.domain.containers import (
    CRASH_LOOP_MAX_RUN_SECONDS,
    CRASH_LOOP_MIN_RESTARTS,
    START_ERROR_REASONS,
    Container,
    Termination,
)
from gpustall.domain.events import Event, events_of
from gpustall.domain.pods import PODS, FailureDetails, Pod
from gpustall.domain.store import Store

# How long a pod in ContainerCreating with no error counts as running.
SLOW_START_SECONDS = 600.0
_MAX_BACK_OFF_SECONDS = 300
_CREATING_REASONS = ("", "ContainerCreating", "PodInitializing")
_BACK_OFF_REASON = "CrashLoopBackOff"


class StallKind(Enum):
    TERMINATING = auto()
    # No kubelet has written a status.
    UNACKNOWLEDGED = auto()
    # The kubelet cannot pull, configure, create or start a container.
    CONTAINER_ERROR = auto()
    # A container has exited and waits for its restart, or runs between the exits of a crash loop.
    CRASHING = auto()
    # The kubelet prepares volumes, the sandbox or an image. Only Events show whether that fails.
    CREATING = auto()
    # A container runs again after an early exit, and has too few restarts for a crash loop.
    RESTARTED = auto()
    # An init container runs, or a native sidecar has not passed its startup probe.
    INITIALIZING = auto()
    UNREADY = auto()


# In these stalls a container runs, and may be doing work.
_ACTIVE_KINDS = (StallKind.RESTARTED, StallKind.INITIALIZING, StallKind.UNREADY)


class HolderState(Enum):
    # It has been in ContainerCreating for SLOW_START_SECONDS with no error, as during the pull of a large image.
    SLOW = auto()
    # It has an error, and its grace period has not ended.
    SUSPECTED = auto()
    CONFIRMED = auto()


class Stall(NamedTuple):
    kind: StallKind
    # The status that kubectl shows, such as ImagePullBackOff.
    state: str
    start_time: float | None
    # Whether the pod's status states an error. A stall without one normally ends by itself.
    has_error: bool
    container: Container | None = None
    # When the pod counts as recovered if its status does not change.
    expiry_time: float = math.inf


def find_stall(pod: Pod, period: float, now: float) -> Stall | None:
    """Returns the stall of `pod` at `now`, or None. `period` is the minimum run that counts as a stable one."""
    return next(iter_stalls(pod, period, now), None)


def iter_stalls(pod: Pod, period: float, now: float) -> Iterator[Stall]:
    """Yields each stall of `pod`, from the likely cause to its symptoms. `find_stall` returns the first."""
    if (details := pod.failure_details) is None:
        return
    if pod.deleted is not None:
        # A deletion timestamp is the end of the pod's own grace period. The kubelet moves it back to the time of the
        # request once the containers have stopped.
        exit_times = [_get_exit_time(container) for container in details.containers] if pod.is_finished else []
        yield Stall(StallKind.TERMINATING, "Terminating", _find_latest_time(pod.deleted, *exit_times), False)
    elif not pod.has_kubelet_status:
        if pod.phase == "Pending":
            yield Stall(StallKind.UNACKNOWLEDGED, "Pending", pod.scheduled_at or pod.created, False)
    elif not pod.is_finished:
        yield from (stall for stall in _iter_container_stalls(pod, details, period) if stall.expiry_time > now)


def _iter_container_stalls(pod: Pod, details: FailureDetails, period: float) -> Iterator[Stall]:
    containers = details.containers
    unready_since = details.unready_condition.since if details.unready_condition else None
    # The current step began when the pod did, or when its last init container finished.
    step_start_time = _find_latest_time(
        pod.started or pod.scheduled_at or pod.created,
        *(_get_exit_time(container) for container in containers if container.is_init and container.has_completed),
    )
    # An old pod can begin to fail when its container or its node restarts.
    start_time = _find_latest_time(step_start_time, unready_since)
    is_any_running = any(container.state == "running" for container in containers)
    restart_stalls = []
    for container in containers:
        if reason := _get_error_reason(container):
            yield Stall(StallKind.CONTAINER_ERROR, reason, start_time, True, container)
        elif stall := _find_restart_stall(container, step_start_time, unready_since, period, is_any_running):
            restart_stalls.append(stall)
    yield from (stall for stall in restart_stalls if stall.kind is StallKind.CRASHING)

    initializing = next(filter(_is_initializing, containers), None)
    creating = next(filter(_is_creating, containers), None)
    if not (pod.ready or initializing) and (creating or pod.phase == "Pending"):
        state = creating.reason if creating and creating.reason else "Pending"
        yield Stall(StallKind.CREATING, state, start_time, False, creating)
        return
    yield from (stall for stall in restart_stalls if stall.kind is StallKind.RESTARTED)
    if initializing and not pod.ready:
        yield Stall(StallKind.INITIALIZING, "Init", initializing.running_since or step_start_time, False, initializing)
    elif details.unready_condition:
        yield Stall(StallKind.UNREADY, "NotReady", unready_since or step_start_time, False)


def _is_initializing(container: Container) -> bool:
    return container.is_init and container.state == "running" and not (container.is_sidecar and container.started)


def _is_creating(container: Container) -> bool:
    return container.state == "waiting" and container.reason in _CREATING_REASONS


def _get_error_reason(container: Container) -> str:
    """Returns the reason for which the kubelet cannot start `container`, or an empty string."""
    if container.reason not in (*_CREATING_REASONS, _BACK_OFF_REASON):
        return container.reason
    termination = container.termination
    if termination and termination.reason in START_ERROR_REASONS and container.state != "running":
        return container.reason or termination.reason
    return ""


def _find_restart_stall(
    container: Container,
    step_start_time: float | None,
    unready_since: float | None,
    period: float,
    is_any_running: bool,
) -> Stall | None:
    termination = container.termination
    is_backing_off = container.reason == _BACK_OFF_REASON or _has_failed(container, is_any_running)
    if termination is None:
        return Stall(StallKind.CRASHING, _BACK_OFF_REASON, step_start_time, True, container) if is_backing_off else None
    is_init_done = container.is_init and not container.is_sidecar and container.has_completed
    if is_init_done or termination.reason in START_ERROR_REASONS:
        return None
    is_short_run = termination.run_seconds <= CRASH_LOOP_MAX_RUN_SECONDS
    # A long run counts as a failed start only if the pod did not become Ready during it.
    is_early_exit = is_short_run or bool(unready_since and unready_since <= (termination.started_at or 0))
    exit_time = termination.finished_at or step_start_time
    restart_time = (container.running_since or exit_time or 0) if container.state == "running" else math.inf
    if is_early_exit and container.restart_count >= CRASH_LOOP_MIN_RESTARTS - (not is_short_run):
        start_time = _estimate_crash_loop_start(container, termination, step_start_time)
        expiry_time = restart_time + 2 * max(termination.run_seconds, period)
        return Stall(StallKind.CRASHING, _BACK_OFF_REASON, start_time, True, container, expiry_time)
    if is_backing_off:
        # After a long run the kubelet restarts a container at once.
        return Stall(StallKind.CRASHING, _BACK_OFF_REASON, exit_time, is_early_exit, container)
    if is_early_exit and container.state == "running":
        expiry_time = restart_time + termination.run_seconds + period
        return Stall(StallKind.RESTARTED, "Running", exit_time, termination.is_oom_kill, container, expiry_time)
    return None


def _has_failed(container: Container, is_any_running: bool) -> bool:
    """Returns whether `container` is `terminated` with an error, which it can remain throughout its back-off.

    Under restartPolicy: Never, one that exits by itself stays like that while the other containers finish their work.
    """
    if container.state != "terminated" or container.termination is None or container.has_completed:
        return False
    return container.is_init or container.restart_count > 0 or container.termination.is_oom_kill or not is_any_running


def _estimate_crash_loop_start(
    container: Container, termination: Termination, step_start_time: float | None
) -> float | None:
    """Returns the earliest possible start of a crash loop, given the restart count and the maximum back-off.

    The status does not record the start, and the pod may have been healthy for weeks.
    """
    max_duration = (container.restart_count + 1) * (termination.run_seconds + _MAX_BACK_OFF_SECONDS)
    return _find_latest_time(step_start_time, termination.finished_at and termination.finished_at - max_duration)


def _get_exit_time(container: Container) -> float | None:
    return container.termination.finished_at if container.termination and container.state == "terminated" else None


def _find_latest_time(*times: float | None) -> float | None:
    return max(filter(None, times), default=None)


def _find_idle_stall(pod: Pod, period: float, now: float) -> Stall | None:
    stall = None if pod.is_finished else find_stall(pod, period, now)
    return stall if stall and stall.kind not in _ACTIVE_KINDS else None


def get_idle_state(pod: Pod) -> str | None:
    """Returns kubectl's status for a pod that holds resources and does no work, or None.

    The result does not depend on the time, so it can key an index. It includes a crash loop that has since ended.
    """
    stall = _find_idle_stall(pod, 0, -math.inf) if pod.failure_details else None
    return stall.state if stall else None


def classify_holder(pod: Pod, events: Store[Event] | None, period: float, now: float) -> HolderState | None:
    """Returns how certain it is that `pod` holds its resources idle, or None if it counts as running."""
    if (stall := _find_idle_stall(pod, period, now)) is None:
        return None
    age, has_error = 0 if stall.start_time is None else now - stall.start_time, stall.has_error
    if stall.kind is StallKind.CREATING:
        has_error = has_setup_error(events_of(events, PODS.kind, *pod.key, pod.uid), now)
        if not has_error:
            return HolderState.SLOW if age >= max(period, SLOW_START_SECONDS) else None
    if stall.start_time is not None and age >= period * (2 if stall.kind is StallKind.TERMINATING else 1):
        return HolderState.CONFIRMED
    return HolderState.SUSPECTED if has_error else None
