"""Removes the framing that a container runtime, kubectl or a log collector adds to a line."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

# These run on every line, and [0-9] is matched faster than \d. A header's start shows that a line has no prefix.
KLOG_START = rb"[IWEF][0-9]{4}+ [0-9][0-9]:"
KLOG_HEADER = KLOG_START + rb"[0-9][0-9]:[0-9][0-9]\.[0-9]{6}+ "
TIMESTAMP = (
    rb"[0-9]{4}+-[0-9][0-9]-[0-9][0-9]T[0-9][0-9]:[0-9][0-9]:[0-9][0-9](?:[.,][0-9]{1,9}+|)"
    rb"(?:Z|[+-][0-9][0-9]:?+[0-9][0-9])"
)
KUBECTL_PREFIX = rb"\[pod/[^\s/\]]{1,253}/[^\s\]]{1,253}\] "
MAX_PREFIX_BYTES = 1024
MAX_PREFIX_PATTERNS = 64

BARE_LINE = re.compile(KLOG_START)
_KLOG_AFTER_PREFIX = re.compile(rb"[ \t|:\]]" + KLOG_HEADER)
_TIMESTAMP = re.compile(TIMESTAMP)
_RUNTIME = re.compile(rb"(%b)?(?:(%b)(?: (?:(stdout|stderr) ([FP])(?: |$))?|$))?" % (KUBECTL_PREFIX, TIMESTAMP))
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}m")
_CALENDAR = rb"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
# Parts of a prefix that change from line to line: times, dates and process ids.
_VARIABLE_PART = re.compile(rb"%b|(?<![\w.-])\d[\d:.,/TZ+-]*(?![\w-])" % _CALENDAR)
_GENERATED_POD_NAME = re.compile(rb"(?<![\w.-])[a-z0-9][a-z0-9.-]*-[a-z0-9]{5,10}-[a-z0-9]{5}(?![a-z0-9.-])")

_TEXT_KEYS = ("log", "message", "MESSAGE", "textPayload", "line", "msg", "body", "_msg")
_TIME_KEYS = ("time", "timestamp", "@timestamp", "ts", "_time")
_POD_PATHS = (
    ("kubernetes", "pod_name"),
    ("kubernetes", "pod", "name"),
    ("resource", "labels", "pod_name"),
    ("labels", "pod"),
    ("podName",),
    ("pod_name",),
    ("pod",),
)


@dataclass(slots=True)
class LogFragment:
    """A line, or part of one, without its newline."""

    text: bytes
    writer: bytes = b""
    timestamp: bytes = b""
    # A runtime splits long lines, and the fragments of stdout and stderr can interleave.
    channel: bytes = b""
    is_partial: bool = False


def parse_unix_time(timestamp: bytes) -> float | None:
    try:
        parsed = datetime.fromisoformat(timestamp.decode())
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None


def parse_kubectl_prefix(prefix: bytes | None) -> bytes:
    return prefix.split(b"/")[1] if prefix else b""


def is_line_start(data: bytes) -> bool:
    return bool(BARE_LINE.match(data) or _TIMESTAMP.match(data) or data.startswith((b'{"', b"[pod/")))


class Unframer:
    """Detects each line's framing from its content. A line that matches no framing is returned unchanged."""

    def __init__(self) -> None:
        # Collectors' prefixes seen in front of a klog header, so that a stack trace's lines lose them too.
        self._prefix_patterns: dict[bytes, tuple[re.Pattern[bytes], bytes]] = {}

    def unframe(self, line: bytes) -> LogFragment:
        fragment = _parse_runtime_line(line)
        if fragment.channel or BARE_LINE.match(fragment.text):
            return fragment
        if fragment.text.startswith(b"{"):
            inner = _parse_json_line(fragment.text)
        else:
            inner = self._strip_collector_prefix(_COLOUR.sub(b"", fragment.text))
        if inner is None:
            return fragment
        inner.writer = inner.writer or fragment.writer
        inner.timestamp = inner.timestamp or fragment.timestamp
        return inner

    def _strip_collector_prefix(self, line: bytes) -> LogFragment | None:
        for pattern, writer in self._prefix_patterns.values():
            if match := pattern.match(line, 0, MAX_PREFIX_BYTES):
                return _strip_prefix(line, match.end(), writer)
        header = _KLOG_AFTER_PREFIX.search(line, 0, MAX_PREFIX_BYTES)
        # klog indents the lines of a quoted value, which may be another program's log.
        if header is None or line[:1].isspace() or BARE_LINE.match(line):
            return None
        prefix = line[: header.start() + 1]
        fixed_parts = _VARIABLE_PART.split(prefix)
        pod_name = _GENERATED_POD_NAME.search(prefix)
        writer = pod_name[0] if pod_name else b" ".join(b" ".join(fixed_parts).split()).strip(b"|:[] ")
        # A prefix of nothing but a time would also match the start of other collectors' prefixes.
        if len(self._prefix_patterns) < MAX_PREFIX_PATTERNS and writer:
            self._prefix_patterns[prefix] = _compile_prefix_pattern(fixed_parts), writer
        return _strip_prefix(line, len(prefix), writer)


def _compile_prefix_pattern(fixed_parts: list[bytes]) -> re.Pattern[bytes]:
    # syslog pads the day of the month with a space.
    variable_part = rb" ?(?:%b|\d[\d:.,/TZ+-]*+)" % _CALENDAR
    parts = [re.escape(re.sub(rb"  $", b" ", part)) for part in fixed_parts[:-1]]
    return re.compile(variable_part.join([*parts, re.escape(fixed_parts[-1])]))


def _strip_prefix(line: bytes, length: int, writer: bytes) -> LogFragment:
    timestamp = _TIMESTAMP.search(line, 0, length)
    return LogFragment(line[length:], writer, timestamp[0] if timestamp else b"")


def _parse_runtime_line(line: bytes) -> LogFragment:
    frame = _RUNTIME.match(line)
    assert frame, "every part is optional"
    prefix, timestamp, channel, flag = frame.groups(b"")
    return LogFragment(line[frame.end() :], parse_kubectl_prefix(prefix), timestamp, channel, flag == b"P")


def _parse_json_line(line: bytes) -> LogFragment | None:
    try:
        record = msgspec.json.decode(line.decode(errors="replace"))
    except ValueError, RecursionError:
        return None
    key = next((key for key in _TEXT_KEYS if isinstance(record.get(key), str)), None)
    if key is None:
        return None
    text = record[key].encode()
    # A collector that does not parse the runtime's format ships it inside the record.
    fragment = _parse_runtime_line(text.removesuffix(b"\n").removesuffix(b"\r"))
    fragment.writer = fragment.writer or _find_first_text(record, _POD_PATHS)
    fragment.timestamp = fragment.timestamp or _find_first_text(record, tuple((key,) for key in _TIME_KEYS))
    # Docker marks a split line by the missing newline. Collectors drop it from every line, and add other keys.
    if record.keys() - {"attrs"} == {"log", "stream", "time"}:
        fragment.channel = _find_first_text(record, (("stream",),))
        fragment.is_partial = not text.endswith(b"\n") and len(text) >= 16000
    return fragment


def _find_first_text(record: Any, paths: tuple[tuple[str, ...], ...]) -> bytes:
    for path in paths:
        value = record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value[:253].encode()
    return b""
