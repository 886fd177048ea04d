"""Helpers for reading a list page by page."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Coroutine, Sequence
from typing import Any

from gpustall.domain.objects import ObjectKey, Record


class UnlistedKeys:
    """The stored keys that a relist has not returned yet. Sorted lists take a third of the memory of dicts."""

    def __init__(self, names_by_namespace: dict[str, list[str]]) -> None:
        self._names_and_flags = {
            namespace: (sorted(names), bytearray([True]) * len(names))
            for namespace, names in names_by_namespace.items()
        }

    def discard_records(self, records: Sequence[Record]) -> None:
        for record in records:
            if entry := self._names_and_flags.get(record.namespace):
                names, is_unlisted = entry
                index = bisect.bisect_left(names, record.name)
                if index < len(names) and names[index] == record.name:
                    is_unlisted[index] = False

    def list_keys(self) -> list[ObjectKey]:
        return [
            (namespace, name)
            for namespace, (names, is_unlisted) in self._names_and_flags.items()
            for name in itertools.compress(names, is_unlisted)
        ]


@contextlib.asynccontextmanager
async def schedule_coroutine[T](coroutine: Coroutine[Any, Any, T], *, is_eager: bool) -> AsyncIterator[Awaitable[T]]:
    """Yields an awaitable for `coroutine`, which starts now if `is_eager`, and is cancelled when the block ends."""
    if not is_eager:
        with contextlib.closing(coroutine):
            yield coroutine
        return
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
