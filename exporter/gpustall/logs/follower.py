"""Reads one pod's log, across connections and container restarts."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass
from enum import Enum, auto

import aiohttp

from gpustall.core.backoff import Backoff
from gpustall.core.clock import Clock
from gpustall.core.sources import SourceError, SourceState
from gpustall.kube.client import ApiError, KubeClient
from gpustall.logs.cursor import MIN_FILE_SECONDS, Cursor, Replay, has_timestamped_line
from gpustall.logs.framing import is_line_start
from gpustall.logs.lines import CHUNK_BYTES, LineSplitter
from gpustall.logs.replicas import Replica
from gpustall.logs.requests import ContainerName, LogNotFoundError, request_log
from gpustall.logs.streams import Lines, LogSink, StreamProgress

TAIL_LINES = 100_000
PREVIOUS_TAIL_LINES = 2_000
TAIL_BYTES = 64 * 1024 * 1024
# Enough to count the lines that share the last one's timestamp.
ANCHOR_LINES = 1_000
BATCH_SECONDS = 0.025


@dataclass
class FollowerContext:
    """The dependencies that the followers of one component share."""

    client: KubeClient
    namespace: str
    sink: LogSink
    clock: Clock
    resume_interval: float
    on_health_change: Callable[[], None]


class _MissedAnchorAction(Enum):
    """The action to take when a response has new lines but not the anchor."""

    STOP = auto()
    GAP = auto()
    NEW_CONTAINER = auto()


class Follower:
    """Detects restarts from the log itself, because the pod's status lags behind what the kubelet serves."""

    def __init__(self, context: FollowerContext, replica: Replica, *, from_start: bool) -> None:
        self.replica = replica
        self.error: SourceError | None = None
        self.has_read = False
        # Set when the pod is no longer listed. `follow` then returns after its current request.
        self.is_deleted = False
        self._context = context
        self._cursor = Cursor()
        self._is_positioned = from_start
        # At this restart count, the previous container ended before reading began.
        self._initial_restart_count: int | None = None
        self._has_writer = False
        self._is_drained = False
        self._was_empty = False
        self._missing_since: float | None = None
        # How many responses have shown that the log can be read.
        self._success_count = 0
        self._delivery_count = 0
        self._lag = 0.0
        self._last_line_at = self._confirmed_at = context.clock.get_monotonic_time()

    def get_progress(self) -> StreamProgress:
        outage_seconds = (
            self._context.clock.get_monotonic_time() - max(self._confirmed_at, self._last_line_at) if self.error else 0
        )
        idle_seconds = max(0.0, self._confirmed_at - self._last_line_at)
        return StreamProgress(self.replica.name, self._lag + outage_seconds, idle_seconds, self._cursor.time)

    async def read_tail(self) -> None:
        limit = {"limitBytes": str(TAIL_BYTES)}
        # For a container that is not running, the kubelet serves the one that died last.
        if self.replica.restarts and self.replica.running:
            await self._read_previous({"tailLines": str(PREVIOUS_TAIL_LINES), **limit})
            self._report_end()
        self._cursor, self._was_empty = Cursor(), True
        try:
            await self._read({"tailLines": str(TAIL_LINES), **limit}, _MissedAnchorAction.GAP)
        except LogNotFoundError as error:
            self._record_missing_log(error, grace=0)
        self._lag = 0.0

    async def follow(self) -> None:
        backoff = Backoff(initial_delay=0.2, max_delay=min(self._context.resume_interval, 5.0))
        while not self.is_deleted:
            start_time, success_count = self._context.clock.get_monotonic_time(), self._success_count
            retry_after = None
            try:
                await self._follow_and_confirm()
            except LogNotFoundError as reason:
                self._record_missing_log(reason, grace=2 * self._context.resume_interval)
            except SourceError as error:
                retry_after = error.retry_after
                # One dropped connection is routine. It is an outage if the next request fails too.
                if self._success_count == success_count or isinstance(error, ApiError):
                    self._set_error(error)
            if self._success_count != success_count and self._context.clock.get_monotonic_time() - start_time > 1:
                backoff.reset()
            await backoff.wait(retry_after)
        if self.has_read and not self._is_drained:
            self._report_gap("the pod was removed before the end of its log was read")
        self._report_end()

    async def _follow_and_confirm(self) -> None:
        if not self._is_positioned:
            await self._seek_to_end()
        # Only a complete response shows that a log has no anchor, where timestamps cannot.
        if not self._cursor.repeat_count or self._cursor.has_stepped_back:
            await self._resume(follow=False)
        delivery_count = self._delivery_count
        await self._resume(follow=True)
        was_idle = delivery_count == self._delivery_count
        if was_idle and self._is_drained and not self.replica.running:
            self._report_end()
        if self.is_deleted:
            return
        if was_idle:
            await self._check_clock()
        # An idle connection is indistinguishable from a stalled one, so a complete response must confirm it.
        await self._resume(follow=False)

    async def _check_clock(self) -> None:
        """Reports a gap if the node's clock stepped back. `sinceTime` then hides new lines, as if the log were idle."""
        last_time, anchor_time = (await self._read_end_cursor(1)).time, self._cursor.time
        if last_time and anchor_time and last_time < int(anchor_time):
            await self._seek_to_end()
            self._report_gap("the node's clock stepped back")

    async def _read_end_cursor(self, line_count: int) -> Cursor:
        cursor = Cursor()
        replay = Replay(cursor, self.replica.name)
        async with aclosing(self._iter_chunks({"tailLines": str(line_count)})) as chunks:
            async for chunk in chunks:
                for _ in replay.extract_new_lines(chunk):
                    replay.advance_cursor()
        return cursor

    async def _seek_to_end(self) -> None:
        self._cursor = await self._read_end_cursor(ANCHOR_LINES)
        self._is_positioned, self._was_empty = True, True
        self._has_writer = self.replica.running
        self._initial_restart_count = self.replica.restarts or None
        self._last_line_at = self._confirmed_at = self._context.clock.get_monotonic_time()
        self._record_success()

    async def _resume(self, *, follow: bool) -> None:
        params = {"follow": "true"} if follow else {}
        if self._cursor.repeat_count:
            replay = await self._read(params, _MissedAnchorAction.STOP)
            if replay.has_reached_anchor or (follow and not replay.has_missed_anchor):
                return
        elif self.replica.restarts > (self._initial_restart_count or 0) + 1:
            self._initial_restart_count = self.replica.restarts - 1
            self._report_gap("the container restarted more than once before its log could be read")
        is_previous_log_old = not self._cursor.repeat_count and self.replica.restarts == self._initial_restart_count
        restarted = not is_previous_log_old and await self._read_previous({})
        if restarted:
            self._report_end()
        self._cursor.max_timestamp = self._cursor.timestamp
        await self._read(params, _MissedAnchorAction.NEW_CONTAINER if restarted else _MissedAnchorAction.GAP)

    async def _read_previous(self, params: Mapping[str, str]) -> bool:
        """Delivers the rest of the previous container's log. Returns whether the cursor is now at its end."""
        previous_timestamp = self._cursor.timestamp
        try:
            replay = await self._read({"previous": "true", **params}, _MissedAnchorAction.GAP)
        except LogNotFoundError:
            return False
        return replay.has_reached_anchor or self._cursor.timestamp != previous_timestamp

    async def _read(self, params: Mapping[str, str], on_missed_anchor: _MissedAnchorAction) -> Replay:
        start_time = self._context.clock.get_monotonic_time()
        replay = Replay(self._cursor, self.replica.name)
        is_current_container = "previous" not in params
        previous_lines: Lines | None = None
        async with aclosing(self._iter_chunks({**self._cursor.build_since_params(), **params})) as chunks:
            async for chunk in chunks:
                parts = replay.extract_new_lines(chunk)
                if replay.has_missed_anchor and on_missed_anchor is _MissedAnchorAction.STOP:
                    return replay
                if parts and previous_lines is None:
                    if replay.has_missed_anchor and on_missed_anchor is _MissedAnchorAction.GAP:
                        self._report_gap("the log was rotated or removed while it could not be read")
                    elif is_current_container and not replay.has_reached_anchor:
                        self._check_start(parts[0])
                for lines in parts:
                    if previous_lines and "follow" in params and self._has_time_jump(previous_lines, lines, start_time):
                        return replay
                    replay.advance_cursor()
                    self._deliver(lines)
                    previous_lines = lines
                if is_current_container and (parts or replay.has_reached_anchor):
                    self._record_success()
        if (
            is_current_container
            and "follow" not in params
            and (replay.has_reached_anchor or on_missed_anchor is not _MissedAnchorAction.STOP)
        ):
            self._confirmed_at, self._lag, self._was_empty = start_time, 0.0, not replay.has_lines
            self._record_success()
        return replay

    def _has_time_jump(self, before: Lines, after: Lines, connected_at: float) -> bool:
        """Returns whether the timestamps from `before` to `after` jump far enough for a file to have been skipped.

        A kubelet that is two rotations behind skips the file between them, and sends the newest one twice. The log's
        time then advances more than the local time, whatever the offset between the two clocks. A new request reads
        that file once, and the missing anchor shows the gap.
        """
        now = self._context.clock.get_monotonic_time()
        jump_seconds = (after.first_time or 0) - (before.last_time or 0) - (now - self._last_line_at)
        return min(jump_seconds, now - connected_at) >= MIN_FILE_SECONDS

    def _check_start(self, first: Lines) -> None:
        """Reports a gap if `first` is long after the container's start. A container's first lines have no anchor."""
        started_at, previous_time = self.replica.started_at, self._cursor.time
        # A start before the previous container's last line is that container's: the status is out of date.
        if self._was_empty or not started_at or not first.first_time or started_at < int(previous_time or 0):
            return
        if first.first_time - started_at > MIN_FILE_SECONDS:
            self._report_gap("the start of the container's log was rotated away before it could be read")

    async def _iter_chunks(self, params: Mapping[str, str]) -> AsyncGenerator[bytes]:
        """Yields the complete lines of one response. A followed response ends after `resume_interval` with no data."""
        splitter, follow = LineSplitter(), "follow" in params
        head, has_timestamps = b"", False
        async with self._request(params) as response:
            self._is_drained &= not follow
            while True:
                try:
                    async with asyncio.timeout(self._context.resume_interval if follow else None):
                        data = await response.content.read(CHUNK_BYTES)
                except TimeoutError:
                    if follow:
                        return
                    raise
                if not data:
                    break
                head += data[: 200 - len(head)]
                for complete_lines in splitter.feed(data):
                    has_timestamps = has_timestamps or has_timestamped_line(complete_lines)
                    yield complete_lines
                # The kubelet sends each line by itself, and they are far cheaper to process in batches.
                # A backlog is read without waiting, but must still not block the event loop.
                caught_up = follow and len(data) < CHUNK_BYTES // 2
                await asyncio.sleep(min(BATCH_SECONDS, self._context.resume_interval / 10) if caught_up else 0)
        # The kubelet has sent its 200 by the time it finds that it cannot read the log.
        if head and not has_timestamps and not is_line_start(head):
            raise LogNotFoundError(head.decode(errors="replace").strip())
        self._is_drained |= follow

    def _request(self, params: Mapping[str, str]) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        context = self._context
        container = ContainerName(context.namespace, self.replica.name, self.replica.container)
        return request_log(context.client, container, params, max(context.client.timeout, 2 * context.resume_interval))

    def _deliver(self, lines: Lines) -> None:
        clock = self._context.clock
        self._last_line_at = clock.get_monotonic_time()
        self._delivery_count += 1
        self._lag = max(0.0, clock.get_wall_time() - lines.last_time) if lines.last_time else 0.0
        self._has_writer, self._is_drained, self._was_empty = True, False, False
        self._context.sink.on_lines(lines)

    def _report_gap(self, reason: str) -> None:
        self._context.sink.on_gap(self.replica.name, reason)

    def _report_end(self) -> None:
        if self._has_writer:
            self._has_writer = False
            self._context.sink.on_end(self.replica.name)

    def _record_success(self) -> None:
        self._success_count += 1
        self._missing_since, self.has_read = None, True
        self._set_error(None)

    def _record_missing_log(self, reason: LogNotFoundError, grace: float) -> None:
        """Fails the source once a running container has had no log for `grace` seconds: its status can be stale."""
        now = self._context.clock.get_monotonic_time()
        if self._missing_since is None:
            self._missing_since = now
        if self.replica.running and now - self._missing_since >= grace:
            detail = f"the log of pod {self.replica.name} cannot be read: {reason}"
            self._set_error(SourceError(SourceState.INVALID_RESPONSE, detail))
        elif not self.replica.running:
            self._missing_since = None
            self._set_error(None)

    def _set_error(self, error: SourceError | None) -> None:
        self.error = error
        self._context.on_health_change()
