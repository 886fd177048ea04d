"""Makes full garbage collections infrequent and short, and runs them between other callbacks."""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Iterator

FULL_COLLECTION_INTERVAL = 30.0
_UNREACHABLE_THRESHOLD = 2**30


@contextlib.contextmanager
def schedule_full_collections(is_loaded: Callable[[], bool]) -> Iterator[None]:
    """Runs full collections on a timer. By default, Python runs about one a second while a large cluster is listed.

    The objects that exist once `is_loaded()` is true, mainly the stores, are frozen and never traversed. Reference
    counting still frees them, so only the few reference cycles that exist at that time are leaked.
    """
    loop, thresholds = asyncio.get_running_loop(), gc.get_threshold()
    timer: asyncio.TimerHandle

    def freeze_when_loaded() -> None:
        if is_loaded():
            # No full collection first: it would traverse every store, which is the pause that freezing avoids.
            gc.freeze()
            schedule(run_full_collection)
        else:
            schedule(freeze_when_loaded)

    def run_full_collection() -> None:
        gc.collect()
        schedule(run_full_collection)

    def schedule(callback: Callable[[], None]) -> None:
        nonlocal timer
        timer = loop.call_later(FULL_COLLECTION_INTERVAL, callback)

    gc.set_threshold(10_000, 2, _UNREACHABLE_THRESHOLD)
    timer = loop.call_later(FULL_COLLECTION_INTERVAL, freeze_when_loaded)
    try:
        yield
    finally:
        timer.cancel()
        gc.set_threshold(*thresholds)
        gc.unfreeze()
