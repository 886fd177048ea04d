"""Picks the Event that explains a stuck pod. Each function takes the pod's Events, the latest first."""

import re
from collections.abc import Sequence

from gpustall.analysis.setup_events import STALE_SECONDS, iter_blocking_events, parse_quoted_name
from gpustall.collectors.startup import causes, messages, pull_messages
from gpustall.collectors.startup.errors import Attribution, StartupErrorInfo
from gpustall.collectors.startup.pod_failure import quote_message
from gpustall.domain.containers import Container, Termination
from gpustall.domain.events import VOLUME_IN_USE_PREFIXES, Event

# The kubelet waits for a container to stop for this long by default.
_KILL_SECONDS = 30
_MIN_SANDBOX_CHANGES = 2
# The back-off and the Event rate limit are 5 minutes each. An older Event is from an earlier fault.
_SANDBOX_EVENT_LAG_SECONDS = 600

# These follow from another failure, and do not name it.
_GENERIC_MESSAGE = re.compile(
    r"^Unable to (?:attach or )?mount volumes.*(?:timed out|timeout|deadline)|\" not registered$"
)


def quote_event(event: Event | None, title: str = "Event") -> tuple[str, ...]:
    return quote_message(f"{title} {event.reason}", event.message) if event else ()


def quote_workload_text(event: Event | None) -> tuple[str, ...]:
    """Returns the line for `Problem.workload_text`, if `event` has the output of a probe or a hook."""
    return quote_message(f"Output in Event {event.reason}", event.workload_text) if event else ()


def explain_missing_event(events: Sequence[Event] | None) -> tuple[str, ...]:
    if events is None:
        return ("Events were not read. gpustall needs RBAC permission to list and watch them, or a file with them.",)
    return ("The Event that had the error has expired, or is not in the input.",)


def find_latest_event(events: Sequence[Event], reason: str) -> Event | None:
    return next((event for event in events if event.reason == reason), None)


def find_pull_failure(events: Sequence[Event], image: str) -> Event | None:
    """Returns the latest failed pull of `image`. The name is compared, because a pod's image is mutable."""
    pulls = (event for event in events if event.reason == "Failed" and event.message.startswith("Failed to pull image"))
    return next((event for event in pulls if not image or f'"{image}"' in event.message), None)


def find_probe_event(events: Sequence[Event], container: Container, probe: str) -> Event | None:
    probe_events = (
        event for event in events if event.reason == "Unhealthy" and event.container in ("", container.name)
    )
    return next((event for event in probe_events if event.message.startswith(probe)), None)


def find_current_probe_failure(events: Sequence[Event], container: Container, probe: str) -> Event | None:
    """Returns the failure of `probe` during the current run of `container`, or None."""
    event = find_probe_event(events, container, probe)
    return event if event and event.last_seen >= (container.running_since or 0) else None


def find_kill_cause(
    events: Sequence[Event], container: Container, exit: Termination
) -> tuple[StartupErrorInfo, Event] | None:
    """Returns the error and the Event of the hook or probe that made the kubelet stop `container`, or None."""
    recent = [event for event in events if event.last_seen >= (exit.finished_at or 0) - STALE_SECONDS]
    hook = find_latest_event(recent, "FailedPostStartHook")
    if hook and hook.container in ("", container.name):
        return messages.classify_start_error(hook.reason), hook
    # A startup probe also fails while a container starts normally, or crashes by itself.
    has_exhausted_budget = container.startup_timeout and exit.run_seconds >= container.startup_timeout - _KILL_SECONDS
    for probe in ("Liveness", "Startup") if has_exhausted_budget else ("Liveness",):
        if event := find_probe_event(recent, container, probe):
            clause = f"the kubelet keeps killing container {{container}}, because its {probe.lower()} probe fails"
            return StartupErrorInfo(causes.PROBE_KILLS, Attribution.NEVER, clause, probe.lower()), event
    return None


def find_sandbox_restart(events: Sequence[Event], container: Container, exit: Termination) -> Event | None:
    """Returns the SandboxChanged Event if it accounts for most exits of `container`. A reboot also causes one."""
    event = find_latest_event(events, "SandboxChanged")
    if event is None or event.last_seen < (exit.finished_at or 0) - _SANDBOX_EVENT_LAG_SECONDS:
        return None
    # The count starts again when the Event expires, so that of an old pod can be far below its restarts.
    return event if event.count >= max(_MIN_SANDBOX_CHANGES, min(container.restart_count // 2, 10)) else None


def find_blocker(events: Sequence[Event], now: float) -> tuple[StartupErrorInfo, Event, float] | None:
    """Returns the error that keeps a pod in ContainerCreating, its Event and its expiry time, or None."""
    fallback = None
    for event, expiry_time in iter_blocking_events(events, now):
        if event.reason == "Pulling":
            clause, image = "image {name} is still being pulled", parse_quoted_name(event)
            return StartupErrorInfo(causes.IMAGE_PULLING, Attribution.NEVER, clause, name=image), event, expiry_time
        if event.message.startswith(VOLUME_IN_USE_PREFIXES):
            return messages.classify_setup_error("FailedAttachVolume", event.message), event, expiry_time
        error = _classify_event(event)
        if error.cause is not causes.UNKNOWN and not _GENERIC_MESSAGE.search(event.message):
            return error, event, expiry_time
        fallback = fallback or (error, event, expiry_time)
    return fallback


def _classify_event(event: Event) -> StartupErrorInfo:
    if event.reason in messages.SETUP_EVENTS:
        return messages.classify_setup_error(event.reason, event.message)
    if event.message.startswith("Failed to pull image"):
        return pull_messages.classify_pull_error("", event.message, "")
    clause = "the containers are not created, and the latest Warning is {name}"
    return StartupErrorInfo(causes.UNKNOWN, Attribution.NEVER, clause, name=event.reason)
