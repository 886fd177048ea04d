"""Infers when files were saved, and corrects the timestamps of the nodes whose clocks are wrong."""

import contextlib
import copy
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from gpustall.domain.events import Event
from gpustall.domain.nodes import Node
from gpustall.domain.objects import Condition, FrozenStruct, ObjectKey, Record
from gpustall.domain.pods import Pod

# A kubelet renews its node's heartbeat every 5 minutes, so the heartbeats of correct clocks differ by less than this.
_HEARTBEAT_TOLERANCE_SECONDS = 480
# For a kubelet's timestamp that is compared with the API server's timestamp of the same change.
_WRITE_TOLERANCE_SECONDS = 60
# A heartbeat this far after most others may come from a correct clock, but does not set the time of the diagnosis.
_SUSPECT_LEAD_SECONDS = 120

# Timestamps of past events. Deadlines and deletion timestamps can be in the future, so they are excluded.
_PAST_TIME_FIELDS = (
    *("lastTransitionTime", "lastHeartbeatTime", "lastUpdateTime", "lastProbeTime", "lastTimestamp", "eventTime"),
    *("deprecatedLastTimestamp", "lastObservedTime", "renewTime", "startTime", "lastActiveTime", "lastScaleTime"),
)
# The fields that a kubelet's clock sets, at any depth of a Pod, Node or Event record.
_KUBELET_TIME_FIELDS = frozenset(
    {"started", "ready_since", "running_since", "started_at", "finished_at"}
    | {"ready_changed_at", "since", "first_seen", "last_seen"}
)
_CONTROL_PLANE_CONDITIONS = ("PodScheduled", "DisruptionTarget")


class _Sample(NamedTuple):
    """The API server's time of a change, and by how many seconds the kubelet's time of it is later."""

    server_time: float
    offset: float


class NodeClocks:
    """Collects the timestamps in objects by the clock that wrote them: one node's, or the control plane's."""

    def __init__(self) -> None:
        self._control_plane_time = -math.inf
        # The latest timestamp and sample, by node name or by the key of the pod that an Event without a host names.
        self._latest_times: dict[str | ObjectKey, float] = {}
        self._samples: dict[str | ObjectKey, _Sample] = {}
        self._pod_nodes: dict[ObjectKey, str] = {}
        # Only those of Ready nodes, since the others can be of any age.
        self._heartbeats: dict[str, float] = {}
        self._offsets: dict[str, float] = {}
        self._ignored_nodes: set[str] = set()
        self._corrected_time = math.inf

    @property
    def latest_time(self) -> float | None:
        """The latest timestamp, without those of the wrong clocks that `estimate_offsets` has found."""
        node_times = (
            time for key, time in self._latest_times.items() if self._get_node(key) not in self._ignored_nodes
        )
        latest_time = max([self._control_plane_time, *node_times])
        return latest_time if math.isfinite(latest_time) else None

    def add_object(self, item: Mapping[str, Any], record: Record | None) -> None:
        """Adds the timestamps of `item`. `record` is its converted form, or None if it is unreadable."""
        metadata, status = item["metadata"], item.get("status")
        update_time = _find_latest_time(_list_mappings(metadata, "managedFields"), ("time",))
        server_time = max(update_time, _find_latest_time([metadata], ("creationTimestamp",)))
        conditions = _list_mappings(status, "conditions")
        other_parts = [item, item.get("spec"), status, item.get("series")]
        if (writer := _get_writer(record)) is None or record is None:
            own_time = _find_latest_time([*other_parts, *conditions]) if record else -math.inf
            self._control_plane_time = max(self._control_plane_time, server_time, own_time)
            return
        own_conditions = [
            entry for entry in conditions if _is_kubelet_condition(entry.get("type"), entry.get("status"))
        ]
        other_time = _find_latest_time(entry for entry in conditions if entry not in own_conditions)
        self._control_plane_time = max(self._control_plane_time, server_time, other_time)
        node_time = _find_latest_time([*other_parts, *own_conditions])
        self._latest_times[writer] = max(node_time, self._latest_times.get(writer, -math.inf))
        sample = _find_sample(record)
        if isinstance(record, Pod):
            self._pod_nodes[record.key] = record.node
            if sample and sample.offset < 0 and record.phase != "Pending" and node_time >= sample.server_time:
                # The clock may have been set right since the pod started.
                sample = None
        elif isinstance(record, Node) and record.ready:
            ready_conditions = (entry for entry in conditions if entry.get("type") == "Ready")
            if math.isfinite(heartbeat := _find_latest_time(ready_conditions, ("lastHeartbeatTime",))):
                self._heartbeats[record.name] = heartbeat
                sample = _Sample(update_time, heartbeat - update_time) if -math.inf < update_time < heartbeat else None
        if sample:
            self._samples[writer] = max(sample, self._samples.get(writer, sample))

    def estimate_offsets(self) -> Mapping[str, float]:
        """Returns by how many seconds each wrong clock is ahead, by node name. Call it after the last `add_object`."""
        latest_times = self._merge_by_node(self._latest_times)
        sample_offsets = {node: sample.offset for node, sample in self._merge_by_node(self._samples).items()}
        # A kubelet cannot act before the API server, but it can be late, so only the first proves a wrong clock.
        self._offsets = {node: offset for node, offset in sample_offsets.items() if offset < -_WRITE_TOLERANCE_SECONDS}
        late_nodes = {node for node, offset in sample_offsets.items() if offset > _WRITE_TOLERANCE_SECONDS}
        if 2 * len(late_nodes) < len(latest_times):
            other_times = (time for node, time in latest_times.items() if node not in late_nodes)
            limit = max([self._control_plane_time, *other_times]) + _WRITE_TOLERANCE_SECONDS
            self._offsets |= {node: sample_offsets[node] for node in late_nodes if latest_times[node] > limit}
        self._offsets = self._estimate_heartbeat_offsets(latest_times) | self._offsets
        self._ignored_nodes = {*self._offsets, *self._list_leading_nodes()}
        self._corrected_time = self.latest_time or math.inf
        return self._offsets

    def _list_leading_nodes(self) -> list[str]:
        heartbeats = sorted(time for node, time in self._heartbeats.items() if node not in self._offsets)
        if len(heartbeats) < 3:
            return []
        upper_quartile = heartbeats[3 * (len(heartbeats) - 1) // 4]
        limit = max(self._control_plane_time, upper_quartile) + _SUSPECT_LEAD_SECONDS
        return [node for node, time in self._heartbeats.items() if time > limit]

    def _estimate_heartbeat_offsets(self, latest_times: Mapping[str, float]) -> dict[str, float]:
        """Returns the offsets of the nodes whose timestamps disagree with the median heartbeat, if that is current."""
        heartbeats = sorted(time for node, time in self._heartbeats.items() if node not in self._offsets)
        current = [time for time in heartbeats if time >= self._control_plane_time - _HEARTBEAT_TOLERANCE_SECONDS]
        if not current or 2 * len(current) < len(heartbeats):
            return {}
        reference = max(self._control_plane_time, statistics.median_low(current))
        lower_limit, upper_limit = reference - _HEARTBEAT_TOLERANCE_SECONDS, reference + _HEARTBEAT_TOLERANCE_SECONDS
        offsets = {node: time - reference for node, time in self._heartbeats.items() if time < lower_limit}
        offsets = {node: offset for node, offset in offsets.items() if latest_times[node] < lower_limit}
        if 3 * len(offsets) > len(heartbeats):
            # So many old heartbeats more likely come from virtual nodes, or from files saved at different times.
            offsets = {}
        return offsets | {node: time - reference for node, time in latest_times.items() if time > upper_limit}

    def correct_record[R: Record](self, record: R) -> R:
        """Returns `record` without the offset of its node's clock. Call it after `estimate_offsets`."""
        if (writer := _get_writer(record)) is None:
            return record
        sample, offset = _find_sample(record), self._offsets.get(self._get_node(writer))
        if offset is None and isinstance(record, Event) and sample and sample.offset < -_WRITE_TOLERANCE_SECONDS:
            offset = sample.offset
        if offset is None:
            return record
        # A clock can go wrong at any time, so only a record that shows the offset is shifted as a whole.
        is_whole = sample is not None and sample.offset / offset > 0.5
        shift = sample.offset if sample and is_whole and abs(sample.offset) < 2 * abs(offset) else offset
        is_repeated = isinstance(record, Event) and record.count > 1 and record.last_seen > record.first_seen

        def correct_time(name: str, time: float) -> float:
            if offset < 0 and time - shift > self._corrected_time + _HEARTBEAT_TOLERANCE_SECONDS:
                # It was written after the clock had been set right.
                return time
            is_wrong = is_whole or time > self._corrected_time or (offset < 0 and is_repeated and name == "last_seen")
            return min(time - shift, self._corrected_time) if is_wrong else time

        corrected: R = _map_times(record, correct_time)
        return corrected

    def _get_node(self, writer: str | ObjectKey) -> str:
        return writer if isinstance(writer, str) else self._pod_nodes.get(writer, "")

    def _merge_by_node[T: (float, _Sample)](self, values: Mapping[str | ObjectKey, T]) -> dict[str, T]:
        merged: dict[str, T] = {}
        for writer, value in values.items():
            if node := self._get_node(writer):
                merged[node] = max(value, merged.get(node, value))
        return merged


def _get_writer(record: Record | None) -> str | ObjectKey | None:
    """Returns the node whose clock dates `record`, or the key of a pod on that node, or None for the control plane."""
    if isinstance(record, Node):
        return record.name
    if isinstance(record, Pod):
        return record.node or None
    if not isinstance(record, Event):
        return None
    involved = record.involved
    if record.host or record.component != "kubelet":
        return record.host or None
    if involved.kind == "Pod":
        return involved.namespace, involved.name
    return involved.name if involved.kind == "Node" else None


def _is_kubelet_condition(type: object, status: object) -> bool:
    """Returns whether a node writes a condition. The node controller sets the status Unknown."""
    return type not in _CONTROL_PLANE_CONDITIONS and status != "Unknown"


def _find_sample(record: Record) -> _Sample | None:
    # A static pod starts before its mirror is created.
    if isinstance(record, Pod) and record.started and not (record.owner and record.owner.kind == "Node"):
        if record.created and record.started < record.created:
            return _Sample(record.created, record.started - max(record.created, record.scheduled_at or 0))
        if record.scheduled_at:
            return _Sample(record.scheduled_at, max(record.started - record.scheduled_at, 0))
    if isinstance(record, Event) and record.created and record.first_seen:
        # An Event that has expired is created again with its original firstTimestamp.
        event_time = record.last_seen if record.last_seen < record.created else max(record.first_seen, record.created)
        return _Sample(record.created, event_time - record.created)
    return None


def _map_times(value: Any, correct_time: Callable[[str, float], float]) -> Any:
    """Returns a copy of `value` in which `correct_time` has replaced each of _KUBELET_TIME_FIELDS."""
    if type(value) is tuple:
        return tuple(_map_times(entry, correct_time) for entry in value)
    if not isinstance(value, FrozenStruct):
        return value
    if isinstance(value, Condition) and not _is_kubelet_condition(value.type, value.status):
        return value
    changes = {
        name: correct_time(name, field)
        if name in _KUBELET_TIME_FIELDS and isinstance(field, float) and field > 0
        else _map_times(field, correct_time)
        for name in value.__struct_fields__
        for field in [getattr(value, name)]
    }
    return copy.replace(value, **changes)


def _list_mappings(parent: object, name: str) -> list[dict[str, Any]]:
    entries = parent.get(name) if isinstance(parent, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _find_latest_time(parts: Iterable[object], names: tuple[str, ...] = _PAST_TIME_FIELDS) -> float:
    """Returns the latest timestamp in the fields `names` of `parts`, or -inf if there is none."""
    texts = (part.get(name) for part in parts if isinstance(part, dict) for name in names)
    return max(_iter_timestamps({text for text in texts if isinstance(text, str)}), default=-math.inf)


def _iter_timestamps(texts: Iterable[str]) -> Iterator[float]:
    for text in texts:
        with contextlib.suppress(ValueError, OverflowError):
            if (timestamp := datetime.fromisoformat(text)).tzinfo and 2000 < timestamp.year < 9000:
                yield timestamp.timestamp()
