"""All data that has been read, from live sources or from saved files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gpustall.core.clock import Clock
from gpustall.core.cooperative import Task
from gpustall.core.sources import Source, SourceState
from gpustall.domain.listeners import ListenerGuard
from gpustall.domain.objects import Kind, Record
from gpustall.domain.store import ALL_NAMESPACES, Store


@dataclass(frozen=True, eq=False)
class Slot[T]:
    """A typed key for data that a reader provides, other than Kubernetes objects."""

    name: str


type Dependency = Store[Any] | Slot[Any]


class Snapshot:
    """The stores and slots. Getters return None for unknown data: never read, not installed, or expired."""

    def __init__(
        self, clock: Clock, *, namespaces: tuple[str, ...] = (), max_age: float = 300.0, is_continuous: bool = True
    ) -> None:
        self.clock = clock
        self.namespaces = namespaces
        # False for a single run, in which a state that requires history can only be suspected.
        self.is_continuous = is_continuous
        # True if the clock is set to the latest timestamp in the input files, so that every age is a lower bound.
        self.is_time_inferred = False
        self.max_age = max_age
        self.listener_guard = ListenerGuard()
        self._stores: dict[Kind[Any], Store[Any]] = {}
        self._slots: dict[Slot[Any], tuple[Any, Source]] = {}
        self._derived: dict[Callable[[Snapshot], Any], Any] = {}
        self._dependencies: set[Dependency] | None = None

    def objects[R: Record](self, kind: Kind[R]) -> Store[R] | None:
        store = self._stores.get(kind)
        if store is not None and self._dependencies is not None:
            self._dependencies.add(store)
        return store if store is not None and store.refresh_visibility() else None

    def is_not_installed(self, kind: Kind[Any]) -> bool:
        """Returns whether the cluster is known not to have `kind`, as opposed to being unreadable."""
        return all(source.state is SourceState.NOT_INSTALLED for source in self.get_store(kind).sources.values())

    def get_store[R: Record](self, kind: Kind[R]) -> Store[R]:
        """Returns the store of `kind` in any state, to fill it or to subscribe. A diagnosis uses `objects`."""
        if kind not in self._stores:
            scopes = self.namespaces if kind.is_namespaced and self.namespaces else (ALL_NAMESPACES,)
            names = {scope: f"{kind.name}/{scope}" if scope else kind.name for scope in scopes}
            sources = {scope: Source(name, self.clock, self.max_age) for scope, name in names.items()}
            self._stores[kind] = (kind.store_type or Store)(sources, self.listener_guard)
        return self._stores[kind]

    def list_sources(self, kinds: Iterable[Kind[Any]]) -> list[Source]:
        """Returns the sources of `kinds`: one for each kind and watched namespace."""
        return [source for kind in kinds for source in self.get_store(kind).sources.values()]

    def get[T](self, slot: Slot[T]) -> T | None:
        value, source = self._read_slot(slot)
        return value if source is not None and source.is_usable else None

    def get_detail[T](self, slot: Slot[T]) -> T | None:
        """Like `get`, for data that only adds detail. A finding can resolve while its source is down."""
        value, source = self._slots.get(slot, (None, None))
        return value if source is not None and source.is_usable else None

    def get_latest[T](self, slot: Slot[T]) -> T | None:
        """Returns the value of `slot` even if its source is unusable, as for a slot that holds the failure's reason."""
        value: T | None = self._read_slot(slot)[0]
        return value

    def _read_slot(self, slot: Slot[Any]) -> tuple[Any, Source | None]:
        if self._dependencies is not None:
            self._dependencies.add(slot)
        return self._slots.get(slot, (None, None))

    def record_dependencies[T](self, task: Task[T], dependencies: set[Dependency]) -> Task[T]:
        """Runs `task`, and adds what it reads to `dependencies`. What others read while it is suspended is excluded."""
        while True:
            self._dependencies = dependencies
            try:
                next(task)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                self._dependencies = None
            yield

    def list_dependency_sources(self, dependencies: Iterable[Dependency]) -> list[Source]:
        sources: list[Source] = []
        for dependency in dependencies:
            if isinstance(dependency, Store):
                sources += dependency.sources.values()
            elif dependency in self._slots:
                sources.append(self._slots[dependency][1])
        return sources

    def put[T](self, slot: Slot[T], value: T, source: Source) -> None:
        self._slots[slot] = value, source

    def get_outage_start(self, kinds: Iterable[Kind[Any]]) -> float | None:
        """Returns when the first of `kinds` went down, for as long as its stale objects are still reported.

        A diagnosis uses it as the current time, so that nothing becomes overdue on objects that may have changed.
        """
        sources = (source for kind in kinds for source in self.get_store(kind).sources.values())
        return min((source.failed_at for source in sources if source.is_stale and source.failed_at), default=None)

    def find_derived[T](self, build: Callable[[Snapshot], T]) -> T | None:
        """Returns the result of `get_derived` if a collector has built it. It subscribes to no store."""
        instance: T | None = self._derived.get(build)
        return instance

    def get_derived[T](self, build: Callable[[Snapshot], T]) -> T:
        """Returns the memoised `build(self)`: an analysis, with its cache, that several collectors share."""
        with self.listener_guard.use_shared_owner(build):
            if build not in self._derived:
                self._derived[build] = build(self)
        instance: T = self._derived[build]
        return instance
