"""Cooperative tasks: generators that yield during long computations, so that the event loop stays responsive."""

import asyncio
import contextlib
import time
from collections.abc import Generator

# Yields wherever it can be interrupted, and returns its result.
type Task[T] = Generator[None, None, T]

# An HTTP response takes several iterations of the event loop, and in each one every busy task gets a time slice.
TIME_SLICE_SECONDS = 0.005


def run_sync[T](task: Task[T]) -> T:
    try:
        while True:
            next(task)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def run_async[T](task: Task[T], slice_lock: asyncio.Lock | None = None) -> T:
    """`slice_lock` is held for each time slice, so that its other holders can suspend `task`."""
    try:
        while True:
            async with slice_lock or contextlib.nullcontext():
                slice_deadline = time.monotonic() + TIME_SLICE_SECONDS
                next(task)
                while time.monotonic() < slice_deadline:
                    next(task)
            await asyncio.sleep(0)
    except StopIteration as stop:
        result: T = stop.value
        return result
