"""Follows a log file through rotation."""

import asyncio
import contextlib
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpustall.core.clock import Clock
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.logs.framing import is_line_start
from gpustall.logs.lines import CHUNK_BYTES, LogDecoder
from gpustall.logs.streams import Lines, LogSink, StreamProgress

TAIL_BYTES = 32 * 1024 * 1024
MAX_OPEN_FILES = 8
# During a rotation the path is briefly missing, which is not an outage.
MISSING_GRACE_SECONDS = 5.0
_FINGERPRINT_BYTES = 256
_READ_BYTES = 4 * CHUNK_BYTES
# Lines in no known framing are read one by one, and a whole chunk of short ones would block the event loop.
_MAX_LINES_PER_TIME_SLICE = 2500
# The line count is estimated from every nth byte. A prime stride does not align with the length of short lines.
_SAMPLE_STRIDE = 127


class _OpenFile:
    """One open file, which may have been renamed. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self.target = path.resolve()
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.status = os.fstat(self._descriptor)
        if not stat.S_ISREG(self.status.st_mode):
            self.close()
            raise SourceError(SourceState.ERROR, f"{path} is not a regular file")
        self.offset = 0
        # The bytes just before the offset. If they change, the file was truncated, even if it has grown back.
        self.fingerprint = b""

    def close(self) -> None:
        os.close(self._descriptor)

    def read_size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def seek(self, offset: int) -> None:
        length = min(offset, _FINGERPRINT_BYTES)
        self.offset, self.fingerprint = offset, os.pread(self._descriptor, length, offset - length)

    def read(self) -> bytes | None:
        """Returns the next bytes, or None if the file was truncated."""
        data = os.pread(self._descriptor, _READ_BYTES, self.offset)
        # Checked after the read, so that no truncation can come between the two unseen.
        length = len(self.fingerprint)
        if os.pread(self._descriptor, length, self.offset - length) != self.fingerprint:
            return None
        self.offset += len(data)
        self.fingerprint = (self.fingerprint + data[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
        return data


@dataclass
class _ReadResult:
    data: bytes = b""
    is_at_end: bool = False
    # What happened after the data.
    has_next_file: bool = False
    has_new_writer: bool = False
    gap_reason: str = ""


class _RotatedFiles:
    """The files that a path has named, oldest first. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self.error: Exception | None = None
        self._path = path
        self._files: deque[_OpenFile] = deque()
        self._gap_after: dict[_OpenFile, str] = {}

    def open(self, tail_bytes: int) -> bool:
        """Opens the file at `tail_bytes` before its end. Returns whether that offset is in the middle of a line."""
        file = _OpenFile(self._path)
        self._files.append(file)
        file.seek(max(0, file.status.st_size - tail_bytes))
        return file.fingerprint[-1:] not in (b"", b"\n")

    def close(self) -> None:
        while self._files:
            self._files.pop().close()

    def read_next(self) -> _ReadResult:
        self._open_new_file()
        if not self._files:
            return _ReadResult(is_at_end=True)
        file, *newer_files = self._files
        # A writer uses the old file until it reopens the path, so only data in a newer one proves it finished.
        unread_in_newer = sum(newer_file.read_size() for newer_file in newer_files)
        data = file.read()
        if data is None:
            return self._handle_truncation(file)
        if data or not (unread_in_newer or len(newer_files) > 1 or file in self._gap_after):
            return _ReadResult(data, is_at_end=file.offset >= file.read_size() and not unread_in_newer)
        self._files.popleft().close()
        return _ReadResult(
            has_next_file=True,
            has_new_writer=newer_files[0].target != file.target,
            gap_reason=self._gap_after.pop(file, ""),
        )

    def _open_new_file(self) -> None:
        self.error = None
        try:
            status = self._path.stat()
            if any(os.path.samestat(status, file.status) for file in self._files):
                return
            self._files.append(_OpenFile(self._path))
        except (OSError, RuntimeError, SourceError) as error:
            self.error = error
        if len(self._files) > MAX_OPEN_FILES:
            self._gap_after[self._files[0]] = "the file rotates faster than it can be read"
            self._files[1].close()
            del self._files[1]

    def _handle_truncation(self, file: _OpenFile) -> _ReadResult:
        """Continues in logrotate's copy, which has the unread lines except those written just before the truncation."""
        reason = "the file was truncated"
        offset, fingerprint = file.offset, file.fingerprint
        file.seek(0)
        if file not in self._gap_after:
            with contextlib.suppress(OSError, SourceError):
                copy = _OpenFile(file.target.with_name(file.target.name + ".1"))
                copy.offset, copy.fingerprint, copy.target = offset, fingerprint, file.target
                self._files.appendleft(copy)
                self._gap_after[copy] = reason
                return _ReadResult()
            return _ReadResult(gap_reason=reason)
        # This file was assumed to be the copy, but has other content.
        self._files.popleft().close()
        return _ReadResult(gap_reason=self._gap_after.pop(file))


def _split_chunks(data: bytes, size: int) -> Iterator[bytes]:
    for start in range(0, len(data), size):
        part = data[start : start + size]
        if part[::_SAMPLE_STRIDE].count(b"\n") * _SAMPLE_STRIDE > _MAX_LINES_PER_TIME_SLICE:
            yield from _split_chunks(part, size // 4)
        else:
            yield part


class LogFile:
    """Reads new lines from `path`. Its stream has the file's name, unless the lines' prefixes name pods."""

    def __init__(self, path: Path, source: Source, sink: LogSink, clock: Clock, *, poll_interval: float = 0.25) -> None:
        self.source = source
        self._path = path
        self._sink = sink
        self._clock = clock
        self._poll_interval = poll_interval
        self._decoder = LogDecoder(path.name)
        self._streams = {path.name}
        self._drop_to_newline = False
        self._in_new_file = False
        self._last_time: float | None = None
        self._last_data_at: float | None = None
        self._caught_up_at = 0.0
        self._is_caught_up = True

    @property
    def sources(self) -> Sequence[Source]:
        return (self.source,)

    def get_progress(self) -> Sequence[StreamProgress]:
        if self._last_data_at is None:
            return ()
        lag = 0.0 if self._is_caught_up else self._clock.get_monotonic_time() - self._caught_up_at
        return (
            StreamProgress(self._path.name, lag, max(0.0, self._caught_up_at - self._last_data_at), self._last_time),
        )

    async def read_once(self) -> None:
        with contextlib.closing(_RotatedFiles(self._path)) as files:
            try:
                await self._open(files, TAIL_BYTES)
                # Bounded, because the writer may be as fast as the reader.
                for _ in range(0, 2 * TAIL_BYTES, _READ_BYTES):
                    if await self._read_next(files):
                        break
            except OSError as error:
                raise self._to_source_error(error) from None
        self._deliver(self._decoder.finish())
        self.source.record_success()

    async def follow(self) -> None:
        with contextlib.closing(_RotatedFiles(self._path)) as files:
            try:
                if self._last_data_at is not None:
                    self._report_gap("reading was interrupted")
                # A file that appears later is read from its start.
                with contextlib.suppress(FileNotFoundError):
                    await self._open(files, 0)
                await self._poll(files)
            except OSError as error:
                raise self._to_source_error(error) from None
            finally:
                self._is_caught_up = False

    async def _open(self, files: _RotatedFiles, tail_bytes: int) -> None:
        self._drop_to_newline = await asyncio.to_thread(files.open, tail_bytes)
        self._last_data_at = self._caught_up_at = self._clock.get_monotonic_time()

    async def _poll(self, files: _RotatedFiles) -> None:
        last_seen_time = float("-inf")
        while True:
            at_end = await self._read_next(files)
            if files.error is None:
                last_seen_time = self._clock.get_monotonic_time()
                self.source.record_success()
            elif self._clock.get_monotonic_time() - last_seen_time > MISSING_GRACE_SECONDS:
                error = self._to_source_error(files.error)
                self.source.record_failure(error.state, str(error))
            if at_end:
                await asyncio.sleep(self._poll_interval)

    async def _read_next(self, files: _RotatedFiles) -> bool:
        start_time = self._clock.get_monotonic_time()
        result = await asyncio.to_thread(files.read_next)
        self._is_caught_up = result.is_at_end and files.error is None
        if self._is_caught_up:
            self._caught_up_at = start_time
        if result.data or (self._is_caught_up and self._last_data_at is None):
            if self._last_data_at is None:
                self._caught_up_at = start_time
            self._last_data_at = start_time
        for part in _split_chunks(result.data, CHUNK_BYTES):
            self._feed(part)
            await asyncio.sleep(0)
        if result.gap_reason:
            self._report_gap(result.gap_reason)
        if result.has_new_writer:
            self._deliver(self._decoder.finish())
            for stream in sorted(self._streams):
                self._sink.on_end(stream)
        self._in_new_file |= result.has_next_file
        return result.is_at_end

    def _feed(self, data: bytes) -> None:
        # A writer that does not append leaves a hole of zeros where the file was truncated.
        data = data.lstrip(b"\0")
        # Rotation can split a line. If the writer exited in the middle of one instead, a new line starts here.
        if self._in_new_file and is_line_start(data) and (self._decoder.has_partial_line or self._drop_to_newline):
            data = b"\n" + data
        self._in_new_file = False
        if self._drop_to_newline:
            _, newline, data = data.partition(b"\n")
            self._drop_to_newline = not newline
        self._deliver(self._decoder.feed(data))

    def _deliver(self, chunks: Iterable[Lines]) -> None:
        for lines in chunks:
            self._streams.add(lines.stream)
            self._last_time = lines.last_time or self._last_time
            self._sink.on_lines(lines)

    def _report_gap(self, reason: str) -> None:
        # The rest of a line that was being written is lost, and its start could be misparsed.
        self._decoder.finish()
        self._drop_to_newline = False
        for stream in sorted(self._streams):
            self._sink.on_gap(stream, reason)

    def _to_source_error(self, error: Exception) -> SourceError:
        if isinstance(error, SourceError):
            return error
        state = SourceState.FORBIDDEN if isinstance(error, PermissionError) else SourceState.UNREACHABLE
        reason = getattr(error, "strerror", None) or str(error)
        return SourceError(state, f"cannot read {self._path}: {reason.lower()}")
