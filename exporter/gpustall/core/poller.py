"""Readers that poll a source: `Poller` repeats one read, and `KeyedPoller` many independent requests.

The node probe uses this module, so it imports no HTTP or Kubernetes code.
"""

import asyncio
import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from gpustall.core.backoff import MAX_RETRY_AFTER
from gpustall.core.clock import Clock
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.core.text import format_count, sanitize_text

# Enough that a few requests that hang do not block the others.
WORKER_COUNT = 4
_MAX_TICK_SECONDS = 0.5


class Poller(ABC):
    """A reader that repeats `read_once`. A SourceError from it fails all its sources until the next read.

    While `follow` runs, a source whose data is older than its `max_age` is down and unusable, whatever the reason.
    """

    def __init__(self, interval: float, *, max_duty_cycle: float = 1.0) -> None:
        """`max_duty_cycle` is the fraction of time to spend reading. Repeated slow reads lengthen the interval."""
        self.interval = interval
        self._max_duty_cycle = max_duty_cycle
        self._recent_durations = deque([0.0] * 3, maxlen=3)

    @property
    @abstractmethod
    def sources(self) -> Sequence[Source]: ...

    @abstractmethod
    async def read_once(self) -> None: ...

    def is_paused(self) -> bool:
        """Checked twice a second between reads. No read starts during a pause, and one starts as soon as it ends."""
        return False

    def compute_delay(self, duration: float) -> float:
        """Records that a read took `duration` seconds, and returns the delay before the next one.

        The delay is at least half the interval. `max_duty_cycle` applies to the shortest of the last three reads, so
        an outlier does not lengthen it, and only as far as the next read can end well within the sources' `max_age`.
        """
        self._recent_durations.append(duration)
        duty_cycle_delay = min(self._recent_durations) * (1 / self._max_duty_cycle - 1)
        max_delay = (min((source.max_age for source in self.sources), default=0) - duration) / 2
        return max(self.interval - duration, self.interval / 2, min(duty_cycle_delay, max_delay))

    async def follow(self) -> None:
        for source in self.sources:
            source.start_polling(self.interval)
        while True:
            start_time, retry_after = time.monotonic(), 0.0
            try:
                await self.read_once()
            except SourceError as error:
                retry_after = min(error.retry_after or 0, MAX_RETRY_AFTER)
                for source in self.sources:
                    source.record_failure(error.state, str(error))
            await self._wait(max(self.compute_delay(time.monotonic() - start_time), retry_after))

    async def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.is_paused():
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return
            await asyncio.sleep(min(remaining_seconds, _MAX_TICK_SECONDS))
        while self.is_paused():
            await asyncio.sleep(min(self.interval, _MAX_TICK_SECONDS))


class RateLimiter:
    """Spaces requests evenly, with no bursts."""

    def __init__(self, per_second: float) -> None:
        self.min_interval = 1 / per_second
        self._next_request_time = 0.0

    @functools.cached_property
    def _lock(self) -> asyncio.Lock:
        """Created on first use, so that a run on files does not import asyncio."""
        return asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            while (delay := self._next_request_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            self._next_request_time = time.monotonic() + self.min_interval

    def pause(self, seconds: float) -> None:
        self._next_request_time = max(self._next_request_time, time.monotonic() + min(seconds, MAX_RETRY_AFTER))


class PollResult[A](msgspec.Struct, frozen=True):
    """The last successful response to one request, and why the latest attempt failed if it did.

    `doctor --save` writes the field names.
    """

    answer: A | None = None
    failure: str = ""
    # When the request for `answer` was sent, on the monotonic clock.
    asked_at: float = 0.0


class PollResults[Q: Hashable, A]:
    """A KeyedPoller's results by request, and the health of its source."""

    def __init__(self, source_name: str, clock: Clock) -> None:
        # Responses expire individually, so the source needs no max_age.
        self.source = Source(source_name, clock, 0)
        self.entries: dict[Q, PollResult[A]] = {}
        # Set while polling. The responses of a single run never expire.
        self.max_age = float("inf")
        self.clock = clock
        self._empty_result: PollResult[A] = PollResult()

    def get(self, request: Q) -> PollResult[A]:
        result = self.entries.get(request, self._empty_result)
        if result.answer is not None and self.clock.get_monotonic_time() - result.asked_at > self.max_age:
            return PollResult(failure=result.failure)
        return result


class PollSchedule(NamedTuple):
    interval: float
    per_second: float
    # How long a response is valid. It is extended to three polling rounds if those take longer.
    max_age: float
    # The timeout of `read_once`, and the flag that sets it.
    once_timeout: float
    once_timeout_flag: str


class RequestOptions[C](NamedTuple):
    """The context and priority of a request. When they change, the request is sent again immediately."""

    context: C
    # An urgent request goes to the front of the queue when it changes, and is repeated three times as often.
    is_urgent: bool = False


class _Attempt[C](NamedTuple):
    start_time: float
    options: RequestOptions[C]


class KeyedPoller[Q: Hashable, C, A](ABC):
    """A reader that sends many requests to one server within a rate limit, each on its own schedule.

    New urgent requests go first, and then whichever has been due for longest.
    """

    def __init__(self, results: PollResults[Q, A], schedule: PollSchedule) -> None:
        self.results = results
        self.limiter = RateLimiter(schedule.per_second)
        self._schedule = schedule
        self._tick = min(_MAX_TICK_SECONDS, schedule.interval / 3)
        self._requests: Mapping[Q, RequestOptions[C]] = {}
        self._attempts: dict[Q, _Attempt[C]] = {}
        self._failures: dict[Q, tuple[SourceState, str]] = {}
        self._queue: deque[Q] = deque()
        self._in_flight: set[Q] = set()

    @abstractmethod
    def list_requests(self) -> Mapping[Q, RequestOptions[C]]:
        """Returns the requests to poll, each with its context and priority. It is called twice a second."""

    @abstractmethod
    async def send_request(self, request: Q, context: C) -> A:
        """Returns the response, or raises SourceError. It must wait on `limiter` before each HTTP request."""

    @abstractmethod
    def get_idle_state(self) -> tuple[SourceState, str] | None:
        """Returns the source's state and detail while there are no requests, or None to leave them unchanged."""

    def is_unhealthy(self, response: A) -> bool:
        """Returns whether a request with this `response` is to be repeated three times as often."""
        return False

    def connect(self) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()

    @property
    def sources(self) -> Sequence[Source]:
        return (self.results.source,)

    async def read_once(self) -> None:
        self._rebuild_queue()
        with contextlib.suppress(TimeoutError):
            async with self.connect(), asyncio.timeout(self._schedule.once_timeout), asyncio.TaskGroup() as tasks:
                for _ in range(WORKER_COUNT):
                    tasks.create_task(self._drain_queue())
        if unsent_count := len(self._requests.keys() - self.results.entries.keys()):
            detail = f"{format_count(unsent_count, 'check')} of {len(self._requests):,} did not fit in "
            self.results.source.record_failure(SourceState.THROTTLED, detail + self._schedule.once_timeout_flag)

    async def follow(self) -> None:
        async with self.connect(), asyncio.TaskGroup() as tasks:
            for _ in range(WORKER_COUNT):
                tasks.create_task(self._run_worker())
            while True:
                self._rebuild_queue()
                round_seconds = max(self._schedule.interval, len(self._requests) * self.limiter.min_interval)
                self.results.max_age = max(self._schedule.max_age, 3 * round_seconds)
                await asyncio.sleep(self._tick)

    def _rebuild_queue(self) -> None:
        self._requests = self.list_requests()
        for by_request in (self.results.entries, self._attempts, self._failures):
            for request in by_request.keys() - self._requests.keys():
                del by_request[request]
        ranks = {request: self._rank_request(request, options) for request, options in self._requests.items()}
        now = self.results.clock.get_monotonic_time()
        due_requests = [
            request for request, (_, due_time) in ranks.items() if due_time <= now and request not in self._in_flight
        ]
        self._queue = deque(sorted(due_requests, key=ranks.__getitem__))
        if not self._requests and (idle_state := self.get_idle_state()):
            self.results.source.record_failure(*idle_state)

    def _rank_request(self, request: Q, options: RequestOptions[C]) -> tuple[bool, float]:
        """Returns the sort key of `request`: False if it is urgent and new or changed, and then its due time."""
        attempt = self._attempts.get(request)
        if attempt is None or attempt.options != options:
            return not options.is_urgent, attempt.start_time if attempt else float("-inf")
        response = self.results.get(request).answer
        is_frequent = options.is_urgent or (response is not None and self.is_unhealthy(response))
        return True, attempt.start_time + self._schedule.interval / (3 if is_frequent else 1)

    async def _run_worker(self) -> None:
        while True:
            await self._drain_queue()
            await asyncio.sleep(self._tick / 2)

    async def _drain_queue(self) -> None:
        while self._queue:
            request = self._queue.popleft()
            self._in_flight.add(request)
            try:
                await self._attempt_request(request, self._requests[request])
            finally:
                self._in_flight.discard(request)
            self._report_health()

    async def _attempt_request(self, request: Q, options: RequestOptions[C]) -> None:
        start_time = self.results.clock.get_monotonic_time()
        try:
            result = PollResult(await self.send_request(request, options.context), asked_at=start_time)
            self._failures.pop(request, None)
        except SourceError as error:
            if error.state is SourceState.THROTTLED or error.retry_after:
                self.limiter.pause(error.retry_after or 1)
            failure = sanitize_text(str(error), 500)
            self._failures[request] = error.state, failure
            # A failure, even a 401 or 403, says nothing about the response, so the last one is valid until it expires.
            previous_result = self.results.get(request)
            result = PollResult(previous_result.answer, failure, previous_result.asked_at)
        self.results.entries[request] = result
        self._attempts[request] = _Attempt(start_time, options)

    def _report_health(self) -> None:
        if not self._failures:
            self.results.source.record_success()
            return
        state, failure = min(self._failures.values())
        self.results.source.record_failure(
            state, f"{failure} ({len(self._failures):,} of {len(self._requests):,} unchecked)"
        )
