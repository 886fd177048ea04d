"""The records of one kind, with incrementally updated indexes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from gpustall.core.sources import Source
from gpustall.domain.listeners import ListenerGuard
from gpustall.domain.objects import ObjectKey, Record

# A record before and after a change. Either can be None.
type _Change[R: Record] = tuple[R | None, R | None]

ALL_NAMESPACES = ""


class Store[R: Record]:
    """Records by namespace and name. A namespace's records are hidden while its source is unusable."""

    def __init__(self, sources: Mapping[str, Source], listener_guard: ListenerGuard | None = None) -> None:
        # By namespace, or one under ALL_NAMESPACES.
        self.sources = sources
        # Incremented on every visible change, so that results for unchanged records can be cached.
        self.revision = 0
        # False for files with selected objects, where an object's absence is inconclusive.
        self.is_complete = True
        # By namespace and then name: a key of both would take another 70 bytes for each record.
        self._records: dict[str, dict[str, R]] = {}
        self._hidden_namespaces: frozenset[str] = frozenset()
        self._indexes: dict[Callable[[R], Any], dict[Any, dict[Any, R]]] = {}
        self._multi_indexes: dict[Callable[[R], Iterable[Any]], dict[Any, dict[ObjectKey, R]]] = {}
        self._compact_key_functions: set[Callable[[R], Any]] = set()
        self._guard = listener_guard or ListenerGuard()
        self._listeners: list[Callable[[R | None, R | None, bool], None]] = []

    def __iter__(self) -> Iterator[R]:
        return chain.from_iterable(
            by_name.values() for name, by_name in self._records.items() if name not in self._hidden_namespaces
        )

    def can_recover(self, source: Source) -> bool:
        """Returns whether a new list could restore the records that this store has dropped from `source`."""
        return False

    def get(self, namespace: str, name: str) -> R | None:
        return None if namespace in self._hidden_namespaces else self._get_stored(namespace, name)

    def list_namespaces(self) -> list[str]:
        """Returns the namespaces that have a visible record. That of cluster-scoped records is the empty string."""
        return [namespace for namespace in self._records if namespace not in self._hidden_namespaces]

    def has_namespace(self, namespace: str) -> bool:
        return namespace in self._records and namespace not in self._hidden_namespaces

    def iter_namespace(self, namespace: str) -> Iterator[R]:
        return iter(self._records[namespace].values() if self.has_namespace(namespace) else ())

    def iter_named(self, names: Mapping[str, object]) -> Iterator[R]:
        """Yields the records, of any namespace, whose name is a key of `names`. It needs no index."""
        for namespace in self.list_namespaces():
            by_name = self._records[namespace]
            yield from (by_name[name] for name in by_name.keys() & names.keys())

    def covers(self, namespace: str) -> bool:
        """Returns whether an object of `namespace` that is absent from the store is known not to exist."""
        source = self.sources.get(namespace) or self.sources.get(ALL_NAMESPACES)
        return self.is_complete and source is not None and source.is_usable

    def grouped[G: Hashable](self, group_of: Callable[[R], G | None]) -> Mapping[G, Mapping[ObjectKey, R]]:
        """Returns the records grouped by `group_of`, without those that it maps to None.

        The index is built once and then updated incrementally, so pass the same pure function each time.
        """
        if group_of not in self._indexes:
            index: dict[G, dict[Any, R]] = {}
            for record in self:
                if (group := group_of(record)) is not None:
                    members = index.setdefault(group, {})
                    is_by_name = group_of in self._compact_key_functions and record.name not in members
                    members[record.name if is_by_name else record.key] = record
            self._indexes[group_of] = index
        return self._indexes[group_of]

    def get_compact_index[G: Hashable](self, key_function: Callable[[R], G | None]) -> Mapping[G, Mapping[Any, R]]:
        """Returns the records grouped by `key_function`, for an index that covers most pods.

        It uses less memory than `grouped`, and the inner keys are unspecified.
        """
        self._compact_key_functions.add(key_function)
        return self.grouped(key_function)

    def get_multi_index[G: Hashable](self, list_keys: Callable[[R], Iterable[G]]) -> Mapping[G, Mapping[ObjectKey, R]]:
        """Like `grouped`, for records that belong to any number of groups. `list_keys` must not raise."""
        if list_keys not in self._multi_indexes:
            self._multi_indexes[list_keys] = {}
            self._update_multi_index(list_keys, ((None, record) for record in self))
        return self._multi_indexes[list_keys]

    def subscribe(self, listener: Callable[[R | None, R | None, bool], None]) -> None:
        """Calls `listener(old, new, is_initial)` on each change.

        `is_initial` is True for the first list's records. After a relist, `old` and `new` can be different objects with
        the same name: compare their UIDs.
        """
        self._listeners.append(self._guard.wrap_listener(listener))

    def put(self, record: R, *, is_initial: bool = False) -> None:
        self._publish_changes(self._store_records([record]), is_initial)

    def put_all(self, records: Iterable[R], *, is_initial: bool = False) -> None:
        """Stores `records`, and then calls the listeners. It is much faster than repeated calls of `put`."""
        self._publish_changes(self._store_records(records), is_initial)

    def delete(self, key: ObjectKey) -> None:
        namespace, name = key
        if (old := self._records.get(namespace, {}).pop(name, None)) is not None:
            if not self._records[namespace]:
                del self._records[namespace]
            self._publish_changes([(old, None)], False)

    def get_names_by_namespace(self, scope: str) -> dict[str, list[str]]:
        """Returns the names stored for `scope` (a namespace or ALL_NAMESPACES) by namespace, hidden ones included."""
        return {name: list(by_name) for name, by_name in self._records.items() if scope in (name, ALL_NAMESPACES)}

    def refresh_visibility(self) -> bool:
        """Hides the namespaces whose source is unusable, and returns whether any source is usable."""
        if len(self.sources) == 1 and ALL_NAMESPACES in self.sources:
            return self.sources[ALL_NAMESPACES].is_usable
        unusable = frozenset(scope for scope, source in self.sources.items() if not source.is_usable)
        if (hidden := unusable - {ALL_NAMESPACES}) != self._hidden_namespaces:
            self._hidden_namespaces = hidden
            self._indexes.clear()
            self._multi_indexes.clear()
            self.revision += 1
        return len(unusable) < len(self.sources)

    def _get_stored(self, namespace: str, name: str) -> R | None:
        by_name = self._records.get(namespace)
        return by_name.get(name) if by_name else None

    def _store_records(self, records: Iterable[R]) -> list[_Change[R]]:
        changes: list[_Change[R]] = []
        for record in records:
            by_name = self._records.get(record.namespace) or self._records.setdefault(record.namespace, {})
            old = by_name.get(record.name)
            if old is None or old != record:
                by_name[record.name] = record
                changes.append((old, record))
        return changes

    def _update_multi_index(self, list_keys: Callable[[R], Iterable[Any]], changes: Iterable[_Change[R]]) -> None:
        index = self._multi_indexes[list_keys]
        for old, new in changes:
            if old is not None:
                for group in set(list_keys(old)):
                    del index[group][old.key]
                    if not index[group]:
                        del index[group]
            if new is not None:
                for group in list_keys(new):
                    index.setdefault(group, {})[new.key] = new

    def _publish_changes(self, changes: list[_Change[R]], is_initial: bool) -> None:
        visible = changes
        if self._hidden_namespaces:
            visible = [
                change
                for change in changes
                if not any(record and record.namespace in self._hidden_namespaces for record in change)
            ]
        self.revision += len(visible)
        for key_function, index in self._indexes.items() if visible else ():
            try:
                for old, new in visible:
                    if old is not None and (group := key_function(old)) is not None:
                        members = index[group]
                        del members[old.name if members.get(old.name) is old else old.key]
                        if not members:
                            del index[group]
                    if new is not None and (group := key_function(new)) is not None:
                        members = index.get(group) or index.setdefault(group, {})
                        # Another namespace can have a record of the same name in this group.
                        members[
                            new.name
                            if key_function in self._compact_key_functions and new.name not in members
                            else new.key
                        ] = new
            except Exception:
                # The collector that next requests the index rebuilds it, and so receives the error itself.
                self._indexes = {
                    other: other_index for other, other_index in self._indexes.items() if other is not key_function
                }
        for list_keys in self._multi_indexes:
            self._update_multi_index(list_keys, visible)
        for listener in self._listeners:
            for old, new in changes:
                listener(old, new, is_initial)
