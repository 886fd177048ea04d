"""Kubernetes Events, deduplicated to the latest one for each object, reason and topic.

An Event outlives its fault by an hour, and a repeated one can be minutes old. So use Events only to explain an object
whose status shows that it is stuck.

The API server has no watch cache for Events, so each list reads all of them from etcd. gpustall therefore uses one list
and one watch, with a field selector that excludes the frequent routine reasons. Such a watch gets no bookmarks. While
it is idle, gpustall reads a single key at each renewal to learn the current resource version, so that etcd's
compaction does not force another list.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from gpustall.core.redaction import redact_credentials
from gpustall.core.sources import Source
from gpustall.domain.event_eviction import is_evidence, select_evictions
from gpustall.domain.event_reasons import FREQUENT_REASONS, NORMAL_REASONS
from gpustall.domain.listeners import ListenerGuard
from gpustall.domain.objects import (
    FrozenStruct,
    Int64,
    Kind,
    ObjectKey,
    Record,
    Wire,
    WireObject,
    extract_record_fields,
    intern_value,
)
from gpustall.domain.store import ALL_NAMESPACES, Store
from gpustall.domain.workload_text import strip_event_workload_text

MAX_EVENTS = 30_000
MAX_MESSAGE_CHARACTERS = 2_000

# After an eviction of evidence, the Events are listed again once the store is only this full, or after this delay.
_RECOVERY_FILL_RATIO = 0.75
_RECOVERY_SECONDS = 1200
_MIN_SWEEP_SIZE = 100

# A volume is attached to another node. Kubernetes 1.36 changed the first wording to the second.
VOLUME_IN_USE_PREFIXES = ("Multi-Attach", "Waiting for detach for volume")
_COMBINED_PREFIX = "(combined from similar events): "
# The kubelet follows each failed pull with these, under the same reason as the Event that has the error.
_REDUNDANT_MESSAGES = frozenset({"Error: ErrImagePull", "Error: ImagePullBackOff"})
# Messages that share a reason with others and must not replace them.
_TOPIC = re.compile(
    "|".join(("(?:Liveness|Readiness|Startup) probe", "Unable to (?:attach or )?mount", *VOLUME_IN_USE_PREFIXES))
)
# These show that a pod is past a pull or an attachment that was reported earlier.
_OUTCOME_REASONS = frozenset({"Pulled", "Failed", "SuccessfulAttachVolume"})


def sanitize_message(text: str) -> str:
    """Returns `text` with credentials redacted, and truncated in the middle to MAX_MESSAGE_CHARACTERS."""
    text = redact_credentials(text)
    if len(text) <= MAX_MESSAGE_CHARACTERS:
        return text
    # A wrapped error has its root cause at the end.
    half = MAX_MESSAGE_CHARACTERS // 2
    return f"{text[: half - 5]} ... {text[-half:]}"


class WireObjectReference(Wire):
    api_version: str | None = None
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class WireEventSource(Wire):
    component: str = ""
    host: str = ""


class WireSeries(Wire):
    count: Int64 = 0
    last_observed_time: datetime | None = None


class WireEvent(WireObject):
    """The fields of core/v1, followed by their equivalents in events.k8s.io."""

    type: str = ""
    reason: str = ""
    event_time: datetime | None = None
    series: WireSeries | None = None
    related: WireObjectReference | None = None
    involved_object: WireObjectReference | None = None
    message: str = ""
    count: Int64 = 0
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    source: WireEventSource | None = None
    reporting_component: str = ""

    regarding: WireObjectReference | None = None
    note: str = ""
    deprecated_count: Int64 = 0
    deprecated_first_timestamp: datetime | None = None
    deprecated_last_timestamp: datetime | None = None
    deprecated_source: WireEventSource | None = None
    reporting_controller: str = ""

    def __post_init__(self) -> None:
        self.message, self.note = sanitize_message((self.message or self.note).removeprefix(_COMBINED_PREFIX)), ""


class InvolvedObject(FrozenStruct, frozen=True):
    """The subject of an Event. `namespace` is empty if it is cluster-scoped, and `uid` if the reporter set none."""

    group: str
    kind: str
    namespace: str
    name: str
    uid: str


class Event(Record, frozen=True):
    """An Event. `namespace`, `name` and `uid` identify the Event itself, not the involved object."""

    involved: InvolvedObject
    container: str
    is_warning: bool
    reason: str
    message: str
    # The reporting component, such as kubelet or karpenter, and its node.
    component: str
    host: str
    count: int
    # `first_seen` includes the Events that this one replaced.
    first_seen: float
    last_seen: float
    # Times are often whole seconds, so the resource version decides between equal ones.
    resource_version: int
    # A second object, such as the preemptor, as `Kind/namespace/name`.
    related: str = ""
    # The whole message, if it quotes text that a workload wrote. `message` then has only the rest, or is empty.
    workload_text: str = ""

    @property
    def sort_key(self) -> tuple[float, int, bool, str]:
        """A key that sorts Events from the earliest to the latest."""
        return self.last_seen, self.resource_version, self.reason != "Pulling", self.name


def convert_event(wire: WireEvent) -> Event:
    meta, involved = wire.metadata, wire.involved_object or wire.regarding or WireObjectReference()
    source = wire.source or wire.deprecated_source or WireEventSource()
    series = wire.series or WireSeries()
    timestamps = _list_timestamps(
        wire.event_time,
        wire.first_timestamp or wire.deprecated_first_timestamp,
        wire.last_timestamp or wire.deprecated_last_timestamp,
        series.last_observed_time,
    ) or _list_timestamps(meta.creation_timestamp)
    version, related = meta.resource_version, wire.related
    group = (involved.api_version or "").rpartition("/")[0]
    message = strip_event_workload_text(wire.message, wire.reason, group)
    return Event(
        **extract_record_fields(meta),
        involved=InvolvedObject(
            intern_value(group),
            intern_value(involved.kind),
            intern_value(involved.namespace),
            involved.name,
            # The kubelet gives a node's name as its UID.
            "" if involved.uid == involved.name else involved.uid,
        ),
        container=intern_value(involved.field_path.partition("{")[2].removesuffix("}")),
        is_warning=wire.type == "Warning",
        reason=intern_value(wire.reason),
        message=intern_value(message),
        component=intern_value(source.component or wire.reporting_component or wire.reporting_controller),
        host=intern_value(source.host),
        count=max(series.count, wire.count, wire.deprecated_count, 1),
        first_seen=min(timestamps, default=0.0),
        last_seen=max(timestamps, default=0.0),
        resource_version=int(version) if version.isdecimal() and len(version) < 30 else 0,
        related=f"{related.kind}/{related.namespace}/{related.name}" if related and related.name else "",
        workload_text="" if message == wire.message else intern_value(wire.message),
    )


def _list_timestamps(*times: datetime | None) -> list[float]:
    """Converts the `times` that are set. Go encodes an unset time as the year 1 or 1970."""
    return [time.timestamp() for time in times if time is not None and time.year > 1970]


def is_yunikorn_request_event(event: Event) -> bool:
    """Returns whether YuniKorn says why a pod's request does not fit, or that it fits again. It says each once."""
    return event.reason == "Informational" and event.message.startswith(("Request '", "Unschedulable request '"))


def is_relevant(event: Event) -> bool:
    has_relevant_reason = event.reason in NORMAL_REASONS or (event.is_warning and event.reason not in FREQUENT_REASONS)
    # The scheduler's notice about a deleted pod has the reason FailedScheduling, and would replace the actual error.
    is_redundant = event.message in _REDUNDANT_MESSAGES or event.message.startswith("skip schedule deleting pod")
    return (has_relevant_reason or is_yunikorn_request_event(event)) and bool(event.involved.name) and not is_redundant


def _get_deduplication_key(event: Event) -> Hashable:
    """Returns a key for which the store retains only the latest Event."""
    topic = _TOPIC.match(event.message)
    return event.involved, event.container, event.reason, event.is_warning, event.component, topic and topic[0]


def _is_written_once(event: Event) -> bool:
    return (
        event.reason == "Pulling"
        or event.message.startswith(VOLUME_IN_USE_PREFIXES)
        or is_yunikorn_request_event(event)
    )


class EventStore(Store[Event]):
    def __init__(self, sources: Mapping[str, Source], listeners: ListenerGuard | None = None) -> None:
        super().__init__(sources, listeners)
        # By `_get_involved_key`, so a list can include the Events of a previous object with the same name.
        self._by_object: dict[tuple[str, str, str], list[Event]] = {}
        self._count = 0
        # The pods, if they are read. An Event that has expired is retained only while its pod exists.
        self.pods: Store[Any] | None = None
        self._expired_keys: set[ObjectKey] = set()
        self._sweep_size = _MIN_SWEEP_SIZE
        # Creating the index here fills it incrementally during the initial list, not in one blocking pass.
        self.get_compact_index(_get_reason)

    def can_recover(self, source: Source) -> bool:
        return bool(source.incomplete_detail) and (
            self._count <= MAX_EVENTS * _RECOVERY_FILL_RATIO or source.seconds_since_incomplete >= _RECOVERY_SECONDS
        )

    def list_object_events(self, kind: str, namespace: str, name: str) -> list[Event]:
        events = self._by_object.get((kind, namespace, name), ())
        return [event for event in events if event.namespace not in self._hidden_namespaces]

    def put(self, record: Event, *, is_initial: bool = False) -> None:
        if not is_relevant(record):
            return
        deduplication_key = _get_deduplication_key(record)
        if (same_name := self._get_stored(*record.key)) and _get_deduplication_key(same_name) != deduplication_key:
            self._drop(same_name)
        duplicate = next(
            (event for event in self._list_related(record) if _get_deduplication_key(event) == deduplication_key),
            None,
        )
        if duplicate is not None:
            latest = record if duplicate.key == record.key or record.sort_key > duplicate.sort_key else duplicate
            record = msgspec.structs.replace(latest, first_seen=min(duplicate.first_seen, record.first_seen))
            if duplicate.key == record.key:
                self._by_object[_get_involved_key(duplicate)].remove(duplicate)
            else:
                self._drop(duplicate)
        self._by_object.setdefault(_get_involved_key(record), []).append(record)
        self._count += self._get_stored(*record.key) is None
        super().put(record, is_initial=is_initial)
        if self._count > MAX_EVENTS:
            self._evict_events()

    def put_all(self, records: Iterable[Event], *, is_initial: bool = False) -> None:
        for record in records:
            self.put(record, is_initial=is_initial)

    def delete(self, key: ObjectKey) -> None:
        """Deletes an Event. One that is written only once stays until it has an outcome or its pod is deleted."""
        if (event := self._get_stored(*key)) is None:
            return
        if (
            not _is_written_once(event)
            or self._is_pod_deleted(event)
            or any(_is_outcome(other, operation=event) for other in self._list_related(event))
        ):
            self._drop_with_operations(event)
            return
        self._expired_keys.add(key)
        if len(self._expired_keys) >= self._sweep_size:
            self._drop_expired_orphans()

    def _is_pod_deleted(self, event: Event) -> bool:
        involved = event.involved
        if self.pods is None or not self.pods.covers(involved.namespace):
            return False
        pod = self.pods.get(involved.namespace, involved.name)
        return pod is None or bool(pod.uid and involved.uid and pod.uid != involved.uid)

    def _drop_expired_orphans(self) -> None:
        """Drops the expired Events whose pods were deleted later. It runs again when the rest have doubled."""
        for key in list(self._expired_keys):
            if (event := self._get_stored(*key)) and self._is_pod_deleted(event):
                self._drop(event)
        self._sweep_size = max(2 * len(self._expired_keys), _MIN_SWEEP_SIZE)

    def _drop_with_operations(self, event: Event) -> None:
        """Drops `event`, and the operations whose outcome it is, which would otherwise seem to be in progress."""
        for other in self._list_related(event):
            if other.key == event.key or (_is_written_once(other) and _is_outcome(event, operation=other)):
                self._drop(other)

    def _list_related(self, event: Event) -> list[Event]:
        """Returns the stored Events that have the same involved object as `event`, including its UID."""
        return [
            other for other in self._by_object.get(_get_involved_key(event), ()) if other.involved == event.involved
        ]

    def _drop(self, event: Event) -> None:
        key = _get_involved_key(event)
        self._by_object[key].remove(event)
        if not self._by_object[key]:
            del self._by_object[key]
        self._count -= 1
        self._expired_keys.discard(event.key)
        super().delete(event.key)

    def _evict_events(self) -> None:
        """Evicts up to 5% of MAX_EVENTS at once, so that sorting is rare."""
        stored_events = [event for events in self._by_object.values() for event in events]
        for event in select_evictions(stored_events, MAX_EVENTS // 20):
            if self._get_stored(*event.key) is None:
                continue
            self._drop_with_operations(event)
            source = self.sources.get(event.namespace) or self.sources.get(ALL_NAMESPACES)
            if source and (event.is_warning or is_evidence(event)):
                detail = f"more than the limit of {MAX_EVENTS:,} Events are relevant, so some {event.reason} Events"
                source.record_skipped_item(f"{detail} are dropped")
                if is_evidence(event):
                    source.record_incomplete(f"{detail} are dropped, and findings may be missing")


def _is_outcome(event: Event, *, operation: Event) -> bool:
    return (
        event.reason in _OUTCOME_REASONS
        and event.sort_key > operation.sort_key
        and operation.container in ("", event.container)
    )


EVENTS: Kind[Event] = Kind(
    kind="Event",
    group="",
    plural="events",
    wire_type=WireEvent,
    convert=convert_event,
    other_groups=("events.k8s.io",),
    field_selector=",".join(f"reason!={reason}" for reason in sorted(FREQUENT_REASONS - NORMAL_REASONS)),
    has_watch_cache=False,
    should_save=is_relevant,
    store_type=EventStore,
)


def _get_involved_key(event: Event) -> tuple[str, str, str]:
    return event.involved.kind, event.involved.namespace, event.involved.name


def _get_reason(event: Event) -> str:
    return event.reason


def _sort_latest_first(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.sort_key, reverse=True)


def events_of(events: Store[Event] | None, kind: str, namespace: str, name: str, uid: str = "") -> list[Event]:
    """Returns an object's Events, latest first. A `uid` excludes those of a previous object with the same name."""
    if events is None:
        return []
    assert isinstance(events, EventStore)
    matches = events.list_object_events(kind, namespace, name)
    return _sort_latest_first(event for event in matches if not uid or event.involved.uid in ("", uid))


def events_with_reason(events: Store[Event] | None, *reasons: str) -> list[Event]:
    """Returns the Events of all objects that have one of `reasons`, latest first."""
    by_reason = events.get_compact_index(_get_reason) if events is not None else {}
    return _sort_latest_first(event for reason in reasons for event in by_reason.get(reason, {}).values())
