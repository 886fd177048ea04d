"""The objects and logs of the simulated cluster, with the recent history that watches replay."""

import asyncio
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gpustall.core.clock import format_rfc3339

type Object = dict[str, Any]

_MAX_HISTORY_LENGTH = 5000


@dataclass
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    scalable: bool = False
    objects: dict[tuple[str, str], Object] = field(default_factory=dict)


class Change(NamedTuple):
    version: int
    resource: Resource
    type: str
    item: Object


class LogLine(NamedTuple):
    number: int
    pod: tuple[str, str]
    time: datetime
    text: str


class ClusterState:
    def __init__(self) -> None:
        self.resources: dict[str, Resource] = {}
        self.version = 1
        # Changes up to this version are discarded, so a watch from an older version has expired.
        self.compacted_version = 0
        self.changes: deque[Change] = deque()
        self.log_lines: deque[LogLine] = deque(maxlen=_MAX_HISTORY_LENGTH)
        self._changed_event = asyncio.Event()

    def install(self, resource: Resource) -> None:
        """Registers `resource`. If its kind is already registered, in any version, the objects are retained."""
        if previous := self.resources.get(resource.kind):
            resource.objects = {
                key: item | {"apiVersion": resource.api_version} for key, item in previous.objects.items()
            }
        self.resources[resource.kind] = resource
        self._notify_watchers()

    def uninstall(self, kind: str) -> None:
        del self.resources[kind]
        self._notify_watchers()

    def put(self, item: Object) -> Object:
        """Creates or replaces an object, filling in what the API server would."""
        resource = self.resources[item["kind"]]
        previous = resource.objects.get(_get_key(item))
        defaults = (
            previous["metadata"]
            if previous
            else {"uid": str(uuid.uuid4()), "creationTimestamp": format_rfc3339(time.time())}
        )
        metadata = {key: defaults[key] for key in ("uid", "creationTimestamp")} | item["metadata"]
        stored = self._record_change(resource, "MODIFIED" if previous else "ADDED", item | {"metadata": metadata})
        resource.objects[_get_key(item)] = stored
        return stored

    def get(self, kind: str, namespace: str, name: str) -> Object:
        return self.resources[kind].objects[namespace, name]

    def delete(self, item: Object) -> None:
        resource = self.resources[item["kind"]]
        if stored := resource.objects.pop(_get_key(item), None):
            self._record_change(resource, "DELETED", stored)

    def compact(self) -> None:
        self.changes.clear()
        self.compacted_version = self.version

    def append_log_line(self, namespace: str, pod: str, text: str) -> None:
        number = self.log_lines[-1].number + 1 if self.log_lines else 1
        self.log_lines.append(LogLine(number, (namespace, pod), datetime.now(UTC), text))
        self._notify_watchers()

    def get_changed_event(self) -> asyncio.Event:
        """Returns an event that is set on the next change. Call it before reading the state, to miss no change."""
        return self._changed_event

    def _record_change(self, resource: Resource, type: str, item: Object) -> Object:
        self.version += 1
        metadata = item["metadata"] | {"resourceVersion": str(self.version)}
        stored = item | {"apiVersion": resource.api_version, "metadata": metadata}
        self.changes.append(Change(self.version, resource, type, stored))
        if len(self.changes) > _MAX_HISTORY_LENGTH:
            self.compacted_version = self.changes.popleft().version
        self._notify_watchers()
        return stored

    def _notify_watchers(self) -> None:
        self._changed_event.set()
        self._changed_event = asyncio.Event()


def _get_key(item: Object) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]
