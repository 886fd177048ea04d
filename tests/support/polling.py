"""Polls for a condition, so that tests need no fixed delays."""

import asyncio
import time


def _try_check(check, deadline):
    try:
        result = check()
    except AssertionError:
        if time.monotonic() > deadline:
            raise
        return None
    assert result or time.monotonic() <= deadline, f"{getattr(check, '__qualname__', check)} still returns {result!r}"
    return result


def wait_until(check, timeout=60, interval=0.2):
    """Polls until `check` returns a truthy value without raising AssertionError, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (result := _try_check(check, deadline)):
        time.sleep(interval)
    return result


async def wait_until_async(check, timeout=30, interval=0.01):
    """Like `wait_until`, but does not block the event loop."""
    deadline = time.monotonic() + timeout
    while not (result := _try_check(check, deadline)):
        await asyncio.sleep(interval)
    return result
