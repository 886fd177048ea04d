"""Runs the readers, so that an exception in one fails only its own sources."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Protocol

from gpustall.core.backoff import Backoff
from gpustall.core.sources import Source, SourceError, SourceState

log = logging.getLogger(__name__)


class Reader(Protocol):
    """Does all the I/O for its sources, and records their data and their state."""

    @property
    def sources(self) -> Sequence[Source]: ...

    async def read_once(self) -> None:
        """Reads the current state and returns."""

    async def follow(self) -> None:
        """Keeps reading until it is cancelled."""


async def read_once_supervised(reader: Reader) -> None:
    try:
        await reader.read_once()
    except Exception as error:
        _record_error(reader, error)


@contextlib.asynccontextmanager
async def run_readers(readers: Iterable[Reader]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(_follow_with_retries(reader)) for reader in readers]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _follow_with_retries(reader: Reader) -> None:
    backoff = Backoff()
    while True:
        try:
            await reader.follow()
            raise RuntimeError("the reader stopped")
        except Exception as error:
            _record_error(reader, error)
            await backoff.wait(error.retry_after if isinstance(error, SourceError) else None)


def _record_error(reader: Reader, error: Exception) -> None:
    if isinstance(error, SourceError):
        state, detail = error.state, str(error)
    else:
        state, detail = SourceState.ERROR, f"internal error in gpustall: {type(error).__name__}: {error}"
        if any(source.state is not state for source in reader.sources):
            log.error("%s failed", type(reader).__name__, exc_info=error)
    for source in reader.sources:
        source.record_failure(state, detail)
