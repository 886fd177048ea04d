"""The cache for diagnoses, which recomputes only what has changed."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from gpustall.core.clock import Clock
from gpustall.core.cooperative import Task

# The time that one `refresh` spends on outdated values. Those that remain are its backlog.
BUDGET_SECONDS = 0.1


@dataclass(slots=True)
class _Entry[V]:
    value: V
    inputs: object
    context: object = None
    valid_until: float = math.inf


def _return_none(key: object) -> None:
    return None


def cache_last_result[T, V](function: Callable[[T], V]) -> Callable[[T], V]:
    """Caches the last result of a pure `function`, by its argument's identity. lru_cache cannot hash a record."""
    last: tuple[T, V] | None = None

    @functools.wraps(function)
    def call(argument: T) -> V:
        nonlocal last
        if (cached := last) is None or cached[0] is not argument:
            cached = last = argument, function(argument)
        return cached[1]

    return call


class Cache[K: Hashable, V]:
    """Values by key. Use `get` for single values that must be current, or `refresh` for many, but not both."""

    def __init__(self, clock: Clock) -> None:
        # Values that the last `refresh` left out of date.
        self.backlog = 0
        # Incremented when `refresh` adds, drops or changes a value.
        self.revision = 0
        self._clock = clock
        # Least recently built first.
        self._entries: dict[K, _Entry[V]] = {}
        self._requested_keys: set[K] = set()

    def get(self, key: K, inputs: object, build: Callable[[], V]) -> V:
        """Returns the value for `key`, and calls `build` if `inputs` differ from those of the previous call."""
        self._requested_keys.add(key)
        entry = self._entries.get(key)
        if entry is None or entry.inputs != inputs:
            entry = self._entries[key] = _Entry(build(), inputs)
        return entry.value

    def get_cooperatively(self, key: K, inputs: object, build: Callable[[], Task[V]]) -> Task[V]:
        """Like `get`, for a `build` that takes long enough to have to yield."""
        self._requested_keys.add(key)
        entry = self._entries.get(key)
        if entry is None or entry.inputs != inputs:
            entry = self._entries[key] = _Entry((yield from build()), inputs)
        return entry.value

    def peek(self, key: K) -> V | None:
        """Returns the cached value or None, for a store listener that updates it in place."""
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def evict(self, key: K) -> None:
        """Removes the value for `key`, so that `get` builds it again. Store listeners call it."""
        self._entries.pop(key, None)

    def invalidate(self, key: K) -> None:
        """Marks `key` as outdated, so that `refresh` builds it again within its budget. Store listeners call it."""
        if entry := self._entries.get(key):
            entry.valid_until = -math.inf

    def refresh(
        self,
        keys: Iterable[K],
        build: Callable[[K], V],
        *,
        inputs: Callable[[K], object] = _return_none,
        context: Callable[[K], object] = _return_none,
        valid_until: Callable[[V], float] | None = None,
        now: float = 0.0,
    ) -> Task[dict[K, V]]:
        """Returns a value for each of `keys`.

        A value that is new, or whose `inputs` changed, is always built. One whose `context` changed, that was
        invalidated, or that is past `valid_until` at `now`, is built within BUDGET_SECONDS, oldest first.
        """

        def rebuild(key: K, new_inputs: object) -> None:
            value, old_entry = build(key), self._entries.get(key)
            expiry = valid_until(value) if valid_until else math.inf
            if old_entry is not None and old_entry.value == value:
                # Whatever was derived from the old value can then be recognised by identity.
                value = old_entry.value
            else:
                self.revision += 1
            self._entries.pop(key, None)
            self._entries[key] = _Entry(value, new_inputs, context(key), expiry)

        requested_keys, outdated_keys = list(keys), set()
        self._requested_keys = set(requested_keys)
        self._evict_unused()
        for batch in itertools.batched(requested_keys, 256, strict=False):
            for key in batch:
                entry, new_inputs = self._entries.get(key), inputs(key)
                if entry is None or entry.inputs != new_inputs:
                    rebuild(key, new_inputs)
                    yield
                elif entry.valid_until <= now or entry.context != context(key):
                    outdated_keys.add(key)
            yield

        self.backlog, spent_seconds = len(outdated_keys), 0.0
        for key in [key for key in self._entries if key in outdated_keys] if outdated_keys else ():
            if spent_seconds >= BUDGET_SECONDS:
                break
            start_time = self._clock.get_monotonic_time()
            rebuild(key, self._entries[key].inputs)
            spent_seconds += self._clock.get_monotonic_time() - start_time
            self.backlog -= 1
            yield
        return {key: self._entries[key].value for key in requested_keys}

    def end_round(self) -> None:
        """Evicts the values not requested since the last call. The engine calls it for a collector's caches."""
        self._evict_unused()
        self._requested_keys = set()

    def _evict_unused(self) -> None:
        # A set made from the dictionary itself, not from its keys, hashes nothing again.
        for key in set(self._entries) - self._requested_keys:
            del self._entries[key]
            self.revision += 1
        self.backlog = min(self.backlog, len(self._entries))
