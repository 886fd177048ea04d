"""An inventory that looks objects up in the stores' indexes, so that one query does not walk the cluster."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpustall.doctor.inventory import Inventory, ObjectId, get_inferred_owner_id, get_owner_id
from gpustall.domain.objects import Kind, Record
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot

MAX_RELATED_OBJECTS = 20_000
# Of each kind, for the nearest names.
MAX_COMPARED_NAMES = 5000
_SHORTLIST_LENGTH = 40
_MAX_TRIGRAMS = 16


class TooManyObjectsError(Exception):
    """A query concerns more than MAX_RELATED_OBJECTS objects."""


class IndexedInventory(Inventory):
    """It serves one query, during which the stores must not change."""

    def __init__(self, snapshot: Snapshot, kinds: Sequence[Kind[Any]]) -> None:
        super().__init__(snapshot, kinds)
        self._stores = {
            (kind.kind, kind.group): store
            for kind in self.kinds
            if (store := snapshot.objects(kind)) is not None and store.list_namespaces()
        }
        self._children: dict[ObjectId, list[ObjectId]] = {}
        self._child_count = 0

    def get_record(self, object_id: ObjectId) -> Record | None:
        store = self._stores.get((object_id.kind, object_id.group))
        return self._drop_private_text(store.get(object_id.namespace, object_id.name)) if store else None

    def find_owner(self, child: ObjectId) -> ObjectId | None:
        if record := self.get_record(child):
            return get_owner_id(record)
        records = map(self.get_record, self.list_children(child))
        return next((get_inferred_owner_id(record) for record in records if isinstance(record, Pod)), None)

    def list_children(self, parent: ObjectId) -> Sequence[ObjectId]:
        if parent not in self._children:
            edges = self._iter_edges(parent.namespace, parent.kind, parent.name)
            children = (child for child, owner in edges if owner == parent and child != parent)
            self._children[parent] = list(dict.fromkeys(itertools.islice(children, MAX_RELATED_OBJECTS + 1)))
            self._child_count += len(self._children[parent])
            if self._child_count > MAX_RELATED_OBJECTS:
                raise TooManyObjectsError
        return self._children[parent]

    def list_named_objects(self, name: str, namespace: str = "") -> list[ObjectId]:
        if namespace:
            namespaces: Iterable[str] = ("", namespace)
        else:
            namespaces = {item for store in self._stores.values() for item in store.list_namespaces()}
        matches: set[ObjectId] = set()
        for scope in namespaces:
            matches.update(ObjectId(*key, scope, name) for key, store in self._stores.items() if store.get(scope, name))
            for owner_kind in ("", "ReplicaSet"):
                matches.update(owner for _, owner in self._iter_edges(scope, owner_kind, name) if owner.name == name)
        return sorted(matches)

    def list_suggestion_candidates(self, name: str, namespace: str) -> list[ObjectId]:
        candidates = self.list_named_objects(name)
        for key, store in self._stores.items():
            scopes = sorted(store.list_namespaces(), key=lambda scope: scope != namespace)
            all_records = itertools.chain.from_iterable(map(store.iter_namespace, scopes))
            records = list(itertools.islice(all_records, MAX_COMPARED_NAMES))
            names = set(self.shortlist_names(name, (record.name for record in records)))
            candidates += (ObjectId(*key, *record.key) for record in records if record.name in names)
            # An owner that is not watched has no record of its own.
            by_owner_name = {record.owner.name: record for record in records if record.owner}
            for owner_name in self.shortlist_names(name, by_owner_name):
                candidates += self.list_ancestors(ObjectId(*key, *by_owner_name[owner_name].key))
        return list(dict.fromkeys(candidates))

    def shortlist_names(self, name: str, names: Iterable[str]) -> Sequence[str]:
        name, candidates = name.lower(), list(dict.fromkeys(itertools.islice(names, MAX_COMPARED_NAMES)))
        if len(candidates) <= _SHORTLIST_LENGTH:
            return candidates
        trigrams = [name[index : index + 3] for index in range(0, len(name) - 2, len(name) // _MAX_TRIGRAMS + 1)]
        # One typo leaves the start or the end of a name intact.
        prefix, suffix = name[:2], name[-2:]
        return heapq.nlargest(
            _SHORTLIST_LENGTH,
            (candidate for candidate in candidates if candidate.startswith(prefix) or candidate.endswith(suffix)),
            key=lambda candidate: (sum(map(candidate.__contains__, trigrams)), -abs(len(candidate) - len(name))),
        )

    def has_listed(self, kind: Kind[Any], namespace: str = "") -> bool:
        """Also returns False while the store may lag behind the cluster: its source is down, or is listed again."""
        store = self.snapshot.get_store(kind)
        sources = [source for scope, source in store.sources.items() if not namespace or scope in ("", namespace)]
        is_lagging = any(source.is_stale or source.is_listing or source.incomplete_detail for source in sources)
        return not is_lagging and super().has_listed(kind, namespace)

    def _iter_edges(self, namespace: str, owner_kind: str, owner_name: str) -> Iterator[tuple[ObjectId, ObjectId]]:
        """Yields the (child, owner) pairs of an owner, and some of owners with a similar name."""
        for key, store in self._stores.items():
            if not store.has_namespace(namespace):
                continue
            for record in iter_owned_candidates(store, namespace, owner_kind, owner_name):
                if owner := get_owner_id(record):
                    yield ObjectId(*key, namespace, record.name), owner
                    if isinstance(record, Pod) and self.get_record(owner) is None:
                        yield owner, get_inferred_owner_id(record) or owner
