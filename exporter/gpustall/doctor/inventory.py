"""The objects that have been read, by name and by owner."""

import difflib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gpustall.domain.custom_objects import CustomObject
from gpustall.domain.events import EVENTS
from gpustall.domain.objects import Kind, Record
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Workload, infer_workload

MAX_SUGGESTIONS = 5
SLURM_JOB, SLURM_NODE = "SlurmJob", "SlurmNode"
_SLURM_PREFIXES = {SLURM_JOB: "slurm", SLURM_NODE: "slurmnode"}


class ObjectId(NamedTuple):
    kind: str
    group: str
    namespace: str
    name: str

    @property
    def reference(self) -> str:
        """The form in which findings list it."""
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def kubectl_name(self) -> str:
        if prefix := _SLURM_PREFIXES.get(self.kind):
            return f"{prefix}/{self.name}"
        return Workload(self.name, self.kind, self.group).kubectl_name

    def __str__(self) -> str:
        return self.kubectl_name + (f" in namespace {self.namespace}" if self.namespace else "")


class _OwnerGraph(NamedTuple):
    # An owner that was not read is known from its children, and has no record.
    records: dict[ObjectId, Record | None]
    owners: dict[ObjectId, ObjectId]
    children: dict[ObjectId, list[ObjectId]]


class Inventory:
    def __init__(
        self,
        snapshot: Snapshot,
        kinds: Sequence[Kind[Any]],
        custom_objects: Sequence[CustomObject] = (),
        *,
        from_files: bool = False,
    ) -> None:
        self.snapshot = snapshot
        self.kinds = [kind for kind in kinds if kind is not EVENTS and not kind.metadata_only]
        self.from_files = from_files
        self._custom_objects = custom_objects

    @property
    def records(self) -> dict[ObjectId, Record | None]:
        """Every object. It walks all stores, so only a single run may use it."""
        return self._graph.records

    def get_record(self, object_id: ObjectId) -> Record | None:
        return self.records.get(object_id)

    def find_owner(self, child: ObjectId) -> ObjectId | None:
        return self._graph.owners.get(child)

    def list_named_objects(self, name: str, namespace: str = "") -> list[ObjectId]:
        """Returns the objects named `name` that are cluster-scoped or in `namespace`. An empty one means any."""
        matches = (object_id for object_id in self.records if object_id.name == name)
        return [object_id for object_id in matches if not namespace or object_id.namespace in ("", namespace)]

    def list_suggestion_candidates(self, name: str, namespace: str) -> list[ObjectId]:
        """Returns the objects among which to look for names near `name`. Those in `namespace` take precedence."""
        return list(self.records)

    def shortlist_names(self, name: str, names: Iterable[str]) -> Sequence[str]:
        """Returns those of `names` that are worth comparing with `name`."""
        return list(names)

    def list_children(self, parent: ObjectId) -> Sequence[ObjectId]:
        return self._graph.children.get(parent, ())

    def list_descendants(self, parent: ObjectId) -> list[ObjectId]:
        subtree, seen = [parent], {parent}
        for object_id in subtree:
            new_children = [child for child in self.list_children(object_id) if child not in seen]
            seen.update(new_children)
            subtree += new_children
        return subtree[1:]

    def list_ancestors(self, child: ObjectId) -> list[ObjectId]:
        """Returns the owners of `child`, nearest first."""
        chain = [child]
        while (owner := self.find_owner(chain[-1])) and owner not in chain:
            chain.append(owner)
        return chain[1:]

    def has_listed(self, kind: Kind[Any], namespace: str = "") -> bool:
        """Returns whether `kind` was listed, so that an object that is not in `records` does not exist."""
        store = self.snapshot.objects(kind)
        if store is None:
            return self.snapshot.is_not_installed(kind)
        return self.from_files or store.covers(namespace if kind.is_namespaced else "")

    def _drop_private_text(self, record: Record | None) -> Record | None:
        """Returns `record`, in the exporter without the text that a workload may have written."""
        if isinstance(record, CustomObject) and self.snapshot.is_continuous:
            return record.drop_workload_text()
        return record

    @functools.cached_property
    def _graph(self) -> _OwnerGraph:
        records = {object_id: self._drop_private_text(record) for object_id, record in self._iter_records()}
        graph = _OwnerGraph(records, {}, defaultdict(list))

        def link(child: ObjectId, owner: ObjectId) -> None:
            if child != owner and graph.owners.setdefault(child, owner) is owner:
                graph.records.setdefault(owner, None)
                graph.children[owner].append(child)

        for object_id, record in list(graph.records.items()):
            if record and (owner := get_owner_id(record)):
                link(object_id, owner)
                if isinstance(record, Pod) and graph.records.get(owner) is None:
                    link(owner, get_inferred_owner_id(record) or owner)
        return graph

    def _iter_records(self) -> Iterator[tuple[ObjectId, Record]]:
        for custom_object in self._custom_objects:
            yield ObjectId(custom_object.kind, custom_object.group, *custom_object.key), custom_object
        for kind in self.kinds:
            for record in self.snapshot.objects(kind) or ():
                yield ObjectId(kind.kind, kind.group, *record.key), record


def get_owner_id(record: Record) -> ObjectId | None:
    # A static pod's owner is its node.
    if record.owner is None or record.owner.kind == "Node":
        return None
    return ObjectId(record.owner.kind, record.owner.group, record.namespace, record.owner.name)


def get_inferred_owner_id(pod: Pod) -> ObjectId | None:
    """Returns the top-level owner that the name of the controller of `pod` implies, or else that controller."""
    workload = pod.owner and infer_workload(pod, pod.owner)
    return ObjectId(workload.kind, workload.group, pod.namespace, workload.name) if workload else None


def suggest_names(name: str, names: Iterable[str]) -> list[str]:
    """Returns the `names` that resemble `name`, and then those that start with it, as a workload's pods do."""
    name, candidates = name[:253].lower(), sorted(set(names))
    similar = difflib.get_close_matches(name, candidates, MAX_SUGGESTIONS, cutoff=0.75)
    prefix_matches = [candidate for candidate in candidates if candidate.startswith(name)]
    return list(dict.fromkeys([*similar, *prefix_matches]))[:MAX_SUGGESTIONS]
