"""Decodes a log's bytes, split at any offsets and in any common framing, into chunks of complete unframed lines."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import msgspec

from gpustall.core.text import escape_unprintable
from gpustall.logs.framing import (
    BARE_LINE,
    KLOG_START,
    KUBECTL_PREFIX,
    TIMESTAMP,
    LogFragment,
    Unframer,
    parse_kubectl_prefix,
    parse_unix_time,
)
from gpustall.logs.streams import Lines

MAX_LINE_BYTES = 1024 * 1024
MAX_STREAMS = 64
CHUNK_BYTES = 256 * 1024

# Runs of klog lines in one framing are handled whole. Any other line goes through the Unframer, to the same effect.
_END_OF_PLAIN_RUN = re.compile(rb"\n(?!%b)" % KLOG_START)
_TIMESTAMP_PREFIX = rb"%b (?:std(?:out|err) F |)" % TIMESTAMP
_TIMESTAMPED_RUN = re.compile(
    rb"(%b|)%b%b.*+\n(?:\1%b%b.*+\n)*" % (KUBECTL_PREFIX, *(_TIMESTAMP_PREFIX, KLOG_START) * 2)
)
_TIMESTAMP_IN_RUN = re.compile(rb"\n[^ ]*+ (?:std... F |)")
_PREFIXED_RUN = re.compile(rb"(%b)%b.*\n(?:\1%b.*\n)*" % (KUBECTL_PREFIX, KLOG_START, KLOG_START))
_DOCKER_RUN = re.compile(rb'(?:\{"log":"%b.*\\n","stream":"std(?:out|err)","time":"[^"\n]*"\}\n)+' % KLOG_START)


class _DockerRecord(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    stream: str
    time: str


_decode_docker = msgspec.json.Decoder(_DockerRecord).decode_lines


def count_newlines(data: bytes) -> int:
    """Returns the number of newlines in `data`, twice as fast as `bytes.count`, which does not use memchr."""
    return len(data) - len(data.replace(b"\n", b""))


class LineSplitter:
    """Splits bytes into complete lines. A line that is longer than `limit` is truncated."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._partial_line = bytearray()

    @property
    def has_partial_line(self) -> bool:
        return bool(self._partial_line)

    def feed(self, data: bytes) -> Iterator[bytes]:
        # No line that lies inside one slice can pass the limit.
        step = min(self._limit, CHUNK_BYTES)
        for start in range(0, len(data), step):
            part = data[start : start + step]
            first_end, last_end = part.find(b"\n"), part.rfind(b"\n")
            if first_end < 0:
                self._append_partial(part)
                continue
            self._append_partial(part[:first_end])
            complete_lines = self.pop_partial_line() + memoryview(part)[first_end : last_end + 1]
            self._append_partial(part[last_end + 1 :])
            # A container that has a terminal writes CRLF.
            yield complete_lines.replace(b"\r\n", b"\n") if b"\r" in complete_lines else complete_lines

    def pop_partial_line(self) -> bytes:
        line = bytes(self._partial_line)
        self._partial_line.clear()
        return line

    def _append_partial(self, part: bytes) -> None:
        self._partial_line += part[: self._limit - len(self._partial_line)]


@dataclass(slots=True)
class _Run:
    stream: str
    data: bytes
    first_timestamp: bytes = b""
    last_timestamp: bytes = b""


class LogDecoder:
    """Decodes one log. Lines whose prefix names no writer belong to `stream`.

    The output does not depend on how the input is split into chunks.
    """

    def __init__(self, stream: str = "", limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._splitter = LineSplitter(limit)
        self._unframer = Unframer()
        self._names = {b"": stream}
        self._split_lines: dict[tuple[str, bytes], bytearray] = {}

    @property
    def has_partial_line(self) -> bool:
        return self._splitter.has_partial_line

    def feed(self, data: bytes) -> list[Lines]:
        return [
            lines
            for complete_lines in self._splitter.feed(data)
            for lines in _merge_runs(self._iter_runs(complete_lines))
        ]

    def finish(self) -> list[Lines]:
        """Returns the buffered remainder: a last line with no newline, or one that a runtime split and did not end."""
        lines = self.feed(b"\n") if self.has_partial_line else []
        return lines + _merge_runs([_Run(key[0], self._pop_joined_line(key)) for key in list(self._split_lines)])

    def _iter_runs(self, data: bytes) -> Iterator[_Run]:
        position = 0
        while position < len(data):
            run, end = (None, 0) if self._split_lines else self._match_run(data, position)
            if run:
                yield run
            else:
                end = end or data.index(b"\n", position) + 1
                for line in data[position : end - 1].split(b"\n"):
                    yield from self._join_fragment(self._unframer.unframe(line))
            position = end

    def _match_run(self, data: bytes, start: int) -> tuple[_Run | None, int]:
        """Returns the run at `start` and its end. If the run is None, unframe each line up to the end, or else one."""
        if BARE_LINE.match(data, start) and (run_end := _END_OF_PLAIN_RUN.search(data, start)):
            return _Run(self._get_stream_name(b""), data[start : run_end.end()]), run_end.end()
        if run := _TIMESTAMPED_RUN.match(data, start) or _PREFIXED_RUN.match(data, start):
            stream = self._get_stream_name(parse_kubectl_prefix(run[1]))
            text = b"\n" + run[0][:-1]
            if run[1]:
                text = text.replace(b"\n" + run[1], b"\n")
            if run.re is _PREFIXED_RUN:
                return _Run(stream, text[1:] + b"\n"), run.end()
            first, last = (text[index + 1 : text.index(b" ", index)] for index in (0, text.rindex(b"\n")))
            return _Run(stream, _TIMESTAMP_IN_RUN.sub(b"\n", text)[1:] + b"\n", first, last), run.end()
        if run := _DOCKER_RUN.match(data, start):
            try:
                records = _decode_docker(run[0])
            except ValueError, RecursionError:
                return None, run.end()
            text = "".join([record.log for record in records]).encode().replace(b"\r\n", b"\n")
            return _Run(
                self._get_stream_name(b""), text, records[0].time.encode(), records[-1].time.encode()
            ), run.end()
        return None, 0

    def _join_fragment(self, fragment: LogFragment) -> Iterator[_Run]:
        stream = self._get_stream_name(fragment.writer)
        key = (stream, b"stdout" if fragment.channel == b"stdout" else b"stderr")
        if not fragment.is_partial and key not in self._split_lines:
            yield _Run(stream, fragment.text + b"\n", fragment.timestamp, fragment.timestamp)
            return
        joined = self._split_lines.setdefault(key, bytearray())
        joined += fragment.text[: self._limit - len(joined)]
        if not fragment.is_partial:
            yield _Run(stream, self._pop_joined_line(key), fragment.timestamp, fragment.timestamp)

    def _pop_joined_line(self, key: tuple[str, bytes]) -> bytes:
        return bytes(self._split_lines.pop(key)) + b"\n"

    def _get_stream_name(self, writer: bytes) -> str:
        if writer not in self._names and len(self._names) < MAX_STREAMS:
            self._names[writer] = escape_unprintable(writer.decode(errors="replace"), 253)
        return self._names.get(writer, self._names[b""])


def _merge_runs(runs: Iterable[_Run]) -> list[Lines]:
    merged = []
    for stream, group in itertools.groupby(runs, attrgetter("stream")):
        adjacent_runs = list(group)
        timestamped_runs = [run for run in adjacent_runs if run.first_timestamp]
        times = (
            (parse_unix_time(timestamped_runs[0].first_timestamp), parse_unix_time(timestamped_runs[-1].last_timestamp))
            if timestamped_runs
            else ()
        )
        merged.append(Lines(stream, b"".join([run.data for run in adjacent_runs]), *times))
    return merged


def read_log(chunks: Iterable[bytes], stream: str = "") -> Iterator[Lines]:
    """Yields the lines of a saved log."""
    decoder = LogDecoder(stream)
    for chunk in chunks:
        yield from decoder.feed(chunk)
    yield from decoder.finish()
