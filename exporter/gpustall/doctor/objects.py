"""Gathers Kubernetes objects from files, so that the order of the files does not matter."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpustall.core.sources import Source
from gpustall.doctor.documents import Document, Item, Parts
from gpustall.doctor.node_clocks import NodeClocks
from gpustall.domain.custom_objects import CustomObject, WireCustom, convert_custom_object, is_custom_group
from gpustall.domain.objects import Kind, ObjectKey, Record, WireObject
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot


@dataclass
class _KindRecords:
    """One kind's records, each with its resource version, and where whole lists of it were seen."""

    records: dict[ObjectKey, tuple[int, Record]] = field(default_factory=dict)
    listed_namespaces: set[str] = field(default_factory=set)
    is_listed_cluster_wide: bool = False
    # An unreadable object still exists, so no list of its kind counts as complete.
    has_unreadable: bool = False
    versions: set[str] = field(default_factory=set)


class ObjectPool:
    def __init__(self, kinds: Iterable[Kind[Any]]) -> None:
        self._kinds = {(group, kind.kind): kind for kind in kinds for group in (kind.group, *kind.other_groups)}
        self._records_by_kind: dict[Kind[Any], _KindRecords] = defaultdict(_KindRecords)
        self.clocks = NodeClocks()
        self.object_count = 0
        # Custom resources that no collector reads. They can own pods.
        self.custom_objects: list[CustomObject] = []

    def add_parts(self, parts: Parts, on_error: Callable[[str], None]) -> int:
        """Adds a file's `parts` as they are read. Returns the number of objects and lists, of any kind."""
        count = 0
        list_records: dict[Kind[Any], list[Record]] = defaultdict(list)
        for part in _add_item_types(parts):
            value = part.value
            if isinstance(part, Document) and part.is_list:
                count += str(value.get("kind")).endswith("List")
                self._end_list(value, list_records)
                list_records.clear()
            elif isinstance(value, dict) and isinstance(value.get("metadata"), dict) and value.get("kind") != "Status":
                count += 1
                kind = self.find_kind(value.get("apiVersion"), value.get("kind"))
                if kind is None:
                    self._add_custom_object(value)
                elif (record := self._add_object(kind, value, on_error)) and isinstance(part, Item):
                    list_records[kind].append(record)
        return count

    def find_kind(self, api_version: object, name: object) -> Kind[Any] | None:
        """Returns the kind called `name` in the group of `api_version`, in any version, or None."""
        if api_version is None:
            return next((kind for kind in self._kinds.values() if kind.kind == name), None)
        return self._kinds.get((str(api_version).rpartition("/")[0], str(name)))

    def _add_object(self, kind: Kind[Any], value: dict[str, Any], on_error: Callable[[str], None]) -> Record | None:
        self.object_count += 1
        if api_version := value.get("apiVersion"):
            self._records_by_kind[kind].versions.add(str(api_version).rpartition("/")[2])
        if kind.is_namespaced and not value["metadata"].get("namespace"):
            value["metadata"]["namespace"] = "default"
        try:
            record: Record = kind.convert(_decode_wire(kind.wire_type, value))
        except (ValueError, RecursionError) as error:
            self._records_by_kind[kind].has_unreadable = True
            self.clocks.add_object(value, None)
            on_error(f"{kind.kind} {value['metadata'].get('name', '')} cannot be read: {error}")
            return None
        self.clocks.add_object(value, record)
        version_text = str(value["metadata"].get("resourceVersion"))
        version = (
            int(version_text) if version_text.isascii() and version_text.isdigit() and len(version_text) < 30 else 0
        )
        records = self._records_by_kind[kind].records
        previous = records.get(record.key)
        if not previous or (version, repr(record)) > (previous[0], repr(previous[1])):
            records[record.key] = version, record
        return record

    def _add_custom_object(self, value: dict[str, Any]) -> None:
        """Adds `value` if it is a custom resource. No diagnosis needs it, so decoding errors are ignored."""
        group = str(value.get("apiVersion")).rpartition("/")[0]
        if is_custom_group(group):
            with contextlib.suppress(ValueError, RecursionError):
                self.custom_objects.append(
                    convert_custom_object(str(value.get("kind")), group, _decode_wire(WireCustom, value))
                )

    def _end_list(self, header: Mapping[str, Any], items: Mapping[Kind[Any], Sequence[Record]]) -> None:
        """Records the list as complete, unless it is one page. An empty typed list shows that there are no objects."""
        if item_kind := self.find_kind(header.get("apiVersion"), str(header.get("kind")).removesuffix("List")):
            self._records_by_kind.setdefault(item_kind, _KindRecords())
        metadata = header.get("metadata")
        if not (isinstance(metadata, dict) and metadata.get("continue")):
            for kind, records in items.items():
                self._record_complete_list(kind, records)

    def _record_complete_list(self, kind: Kind[Any], records: Sequence[Record]) -> None:
        # A list with no running pod was most likely filtered by phase.
        if kind is PODS and not any(isinstance(pod, Pod) and pod.phase == "Running" for pod in records):
            return
        namespaces = {record.namespace for record in records}
        self._records_by_kind[kind].listed_namespaces |= namespaces
        # kubectl lists one namespace or all of them.
        self._records_by_kind[kind].is_listed_cluster_wide |= not kind.is_namespaced or len(namespaces) > 1

    def correct_node_clocks(self) -> Mapping[str, float]:
        """Corrects the timestamps from nodes whose clocks are wrong. Returns their offsets in seconds, by node name."""
        offsets = self.clocks.estimate_offsets()
        for kind_records in self._records_by_kind.values():
            for key, (version, record) in kind_records.records.items():
                kind_records.records[key] = version, self.clocks.correct_record(record)
        return offsets

    def find_pod_namespaces(self) -> set[str] | None:
        """Returns the namespaces of the pods, or None if pods were not read or come from the whole cluster."""
        pods = self._records_by_kind.get(PODS)
        return None if pods is None or pods.is_listed_cluster_wide else {namespace for namespace, _ in pods.records}

    def fill_snapshot(self, snapshot: Snapshot, saved_kinds: Collection[str]) -> None:
        """Stores the records in `snapshot`. `saved_kinds` are those that `--save` listed, whose lists are complete."""
        for kind, kind_records in self._records_by_kind.items():
            is_saved_list = kind.name in saved_kinds
            store = snapshot.get_store(kind)
            if not is_saved_list and not kind_records.is_listed_cluster_wide:
                store.is_complete = bool(kind_records.listed_namespaces)
                store.sources = {
                    namespace: Source(f"{kind.name}/{namespace}", snapshot.clock, snapshot.max_age)
                    for namespace in sorted(kind_records.listed_namespaces)
                } or store.sources
            store.is_complete &= not kind_records.has_unreadable
            for _, (_, record) in sorted(kind_records.records.items()):
                store.put(record, is_initial=True)
            version_errors = (kind.describe_unsupported_versions([name]) for name in sorted(kind_records.versions))
            version_error = next(filter(None, version_errors), "")
            for source in store.sources.values():
                if version_error:
                    source.record_incomplete(version_error)
                if not is_saved_list:
                    source.record_success()


def _decode_wire[W: WireObject](struct_type: type[W], value: dict[str, Any]) -> W:
    # Not strict, because files that went through another tool have numbers like 30.0 or "30".
    return msgspec.json.decode(msgspec.json.encode(value), type=struct_type, strict=False)


def _add_item_types(parts: Parts) -> Parts:
    """Yields `parts` with each item's kind filled in from its list, and with watch events unwrapped."""
    # Items that came before their list's kind. As text they take a fraction of the memory.
    untyped_items: list[str] = []
    for part in parts:
        value = part.value
        if isinstance(value, dict) and value.get("type") in ("ADDED", "MODIFIED") and "object" in value:
            yield Document(value["object"])
        elif isinstance(part, Item) and isinstance(value, dict) and "kind" not in value:
            if "kind" in part.header:
                yield Item(_get_item_type(part.header) | value)
            else:
                untyped_items.append(json.dumps(value, separators=(",", ":")))
        else:
            if isinstance(part, Document):
                yield from (Item(_get_item_type(value) | json.loads(item_text)) for item_text in untyped_items)
                untyped_items = []
            yield part


def _get_item_type(header: Mapping[str, Any]) -> dict[str, Any]:
    return {"apiVersion": header.get("apiVersion"), "kind": str(header.get("kind")).removesuffix("List")}
