"""Selects the Events that show what keeps a pod in ContainerCreating."""

import math
import re
from collections.abc import Iterator, Sequence

from gpustall.domain.events import VOLUME_IN_USE_PREFIXES, Event

# The kubelet repeats a Warning while its fault lasts, but writes only one for a pod every 5 minutes, of any reason.
STALE_SECONDS = 1800
_UNRELATED_REASONS = frozenset(
    {"FailedScheduling", "FailedToRetrieveImagePullSecret", "DNSConfigForming", "MissingClusterDNS", "NodeNotReady"}
    | {"Unhealthy", "BackOff", "ProbeWarning", "FailedBinding", "FailedResourceClaimCreation"}
)
_QUOTED_NAME = re.compile(r'"([^"\s]+)"')


def parse_quoted_name(event: Event) -> str:
    """Returns the image or volume that `event` names, or an empty string."""
    return match[1] if (match := _QUOTED_NAME.search(event.message)) else ""


def iter_blocking_events(events: Sequence[Event], now: float) -> Iterator[tuple[Event, float]]:
    """Yields each current Warning or pull in progress with its expiry time. `events` are sorted latest first."""
    expiry_time = next((event.last_seen for event in events if event.is_warning), 0) + STALE_SECONDS
    attached_volumes: set[str] = set()
    for event in events:
        if event.reason == "Pulling":
            yield event, math.inf
        if event.reason in ("Pulling", "Pulled"):
            # Volumes, devices and the sandbox come before the pull, so any earlier failure is over.
            return
        is_attached = event.reason == "FailedAttachVolume" and parse_quoted_name(event) in attached_volumes
        if event.reason == "SuccessfulAttachVolume":
            attached_volumes.add(parse_quoted_name(event))
        elif not event.is_warning or event.reason in _UNRELATED_REASONS or is_attached:
            continue
        elif event.message.startswith(VOLUME_IN_USE_PREFIXES):
            # This Event is not repeated, so it does not expire.
            yield event, math.inf
        elif expiry_time > now:
            yield event, expiry_time


def has_setup_error(events: Sequence[Event], now: float) -> bool:
    """Returns whether `events` have a current Warning that is later than any pull."""
    return any(event.is_warning for event, _ in iter_blocking_events(events, now))
