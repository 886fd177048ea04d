"""Computes the delays between retries."""

import asyncio
import random

MAX_RETRY_AFTER = 300.0


class Backoff:
    """Exponential backoff, with jitter so that replicas do not retry at the same time."""

    def __init__(self, initial_delay: float = 0.5, max_delay: float = 15.0) -> None:
        self._initial_delay = min(initial_delay, max_delay)
        self._max_delay = max_delay
        self._upper_bound = self._initial_delay

    def reset(self) -> None:
        self._upper_bound = self._initial_delay

    def compute_next_delay(self, retry_after: float | None = None) -> float:
        delay = self._upper_bound * random.uniform(0.5, 1.0)
        self._upper_bound = min(self._upper_bound * 2, self._max_delay)
        if retry_after is not None:
            delay = max(delay, min(retry_after, MAX_RETRY_AFTER) * random.uniform(1.0, 1.2))
        return delay

    async def wait(self, retry_after: float | None = None) -> None:
        await asyncio.sleep(self.compute_next_delay(retry_after))
