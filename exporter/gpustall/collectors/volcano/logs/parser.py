"""What the logs of all three components share: headers, severities, times and panics."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import ClassVar

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs import klog
from gpustall.collectors.volcano.logs.state import LogState
from gpustall.core.metrics import LabeledCounter, Metric
from gpustall.core.patterns import compile_lazily
from gpustall.logs.lines import count_newlines

type Match = re.Match[bytes]
type Counters = Mapping[Metric, LabeledCounter]

# Names and messages in patterns are bounded, which keeps matching linear and the stored state small.
NAME = rb"[\w./-]{1,320}+"

_SEVERITIES = {b"I": "info", b"W": "warning", b"E": "error", b"F": "fatal"}
_MAX_PREFIX = 512
_MAX_MESSAGE = 4096
_OBSERVED_PANIC = compile_lazily(rb'"?Observed a panic(?:" panic=|: )"?([^"]{0,300})')
_RUNTIME_PANIC = compile_lazily(rb"(?:^|[ \]])(?<!\t)(?:panic|fatal error): (.{0,300})")


def compile_line_pattern(
    messages: Mapping[str, bytes], by_file: bytes = b"(?!)", ignored_prefix: bytes = b"(?!)"
) -> re.Pattern[bytes]:
    """Finds the info lines with these messages or from these files, and every line that is not an info line.

    Nearly all lines are of no interest, and one search of a whole chunk skips them without running any Python.
    A match's last group names its handler. Matching from the line's start keeps quoted text from counting.
    Lines that start with `ignored_prefix` are skipped before any message is tried.
    """
    message_pattern = b"|".join(b"%s(?P<%s>)" % (pattern, name.encode()) for name, pattern in messages.items())
    info = rb"I[0-9].{19}+[0-9 \t\xc2\xa0]++(?:%s(?P<from_file>)|[^\]]{1,90}+\] (?:%s))" % (by_file, message_pattern)
    return compile_lazily(
        rb"\n(?!%s)(?:%s|(?!I[0-9])(?P<unusual>.{1,%d}))" % (ignored_prefix, info, _MAX_PREFIX + _MAX_MESSAGE)
    )


class LogParser:
    """Reads one stream. A subclass has an `_on_<name>` method for each message in its pattern."""

    component: ClassVar[str]
    pattern: ClassVar[re.Pattern[bytes]]

    def __init__(self, stream: str, state: LogState, now: float) -> None:
        self._stream = stream
        self._state = state
        self._counters: Counters = {}
        self._now = now
        self._end_time: float | None = None
        self._time_offset = 0.0
        self._severities: Counter[str] = Counter()
        self._is_panic_open = False

    @functools.cached_property
    def _handlers(self) -> dict[str | None, Callable[[Match], None]]:
        return {name: getattr(self, f"_on_{name}") for name in self.pattern.groupindex if hasattr(self, f"_on_{name}")}

    def feed(self, lines: bytes, counters: Counters, now: float, end: float | None) -> None:
        """Parses complete `lines`, the last of which was written at `end`. Without `end`, headers are read as UTC."""
        text = b"\n" + lines
        self._counters, self._now = counters, now
        header_time = self._find_last_header_time(text, len(text))
        self._time_offset = end - header_time if end is not None and header_time is not None else 0.0
        self._end_time = next((timestamp for timestamp in (end, header_time) if timestamp is not None), self._end_time)

        self._scan(text)

        total = count_newlines(lines) + (not lines.endswith(b"\n"))
        self._severities["info"] = total - self._severities.total()
        for severity, count in self._severities.items():
            self._increment_counter(metrics.LOG_LINES, count, component=self.component, severity=severity)
        self._severities.clear()
        if self._end_time is not None:
            self._state.ends_at = max(self._end_time, self._state.ends_at or self._end_time)
        self._finish_chunk()

    def on_gap(self, now: float) -> None:
        """Discards any state in progress, because lines are missing at this point."""
        self._is_panic_open = False

    def close(self) -> None:
        """Called when the stream's process has ended."""

    def _scan(self, text: bytes) -> None:
        handlers = self._handlers
        for match in self.pattern.finditer(text):
            handlers[match.lastgroup](match)

    def _finish_chunk(self) -> None:
        pass

    def _handle_problem_line(self, file: bytes, message: bytes, match: Match, *, is_error: bool) -> None:
        """Called for each line with a severity above info."""

    def _record_panic(self, message: str, timestamp: float) -> None:
        self._increment_counter(metrics.PANICS, component=self.component)

    def _increment_counter(self, metric: Metric, amount: float = 1, /, **labels: str) -> None:
        if counter := self._counters.get(metric):
            counter.add(amount, **labels)

    def _find_last_header_time(self, text: bytes, position: int) -> float | None:
        """Returns the time in the last header before `position`, or None if the previous 200 lines have none."""
        for _ in range(200):
            start = text.rfind(b"\n", 0, position)
            if start < 0:
                break
            if header := klog.HEADER.search(text, start, min(position, start + _MAX_PREFIX)):
                return klog.parse_header_time(header, self._now)
            position = start
        return None

    def _compute_line_time(self, match: Match) -> float:
        end = self._now if self._end_time is None else self._end_time
        header_time = self._find_last_header_time(match.string, match.end())
        return end if header_time is None else min(header_time + self._time_offset, end)

    def _on_unusual(self, match: Match) -> None:
        line = match["unusual"]
        header = None if line.startswith(b"\t") else klog.HEADER.search(line, 0, _MAX_PREFIX)
        if header is None:
            self._severities["none"] += 1
            self._handle_headerless_line(line, match)
        elif header[1] == b"I":
            # Something has put its own prefix before the header.
            self._scan(b"\n" + line[header.start() :])
        else:
            self._severities[_SEVERITIES[header[1]]] += 1
            message = line[header.end() :]
            if observed := _OBSERVED_PANIC.match(message):
                self._is_panic_open = True
                self._record_panic(klog.extract_error_message(observed[1]), self._compute_line_time(match))
            else:
                self._handle_problem_line(header[6], message, match, is_error=header[1] != b"W")

    def _handle_headerless_line(self, line: bytes, match: Match) -> None:
        if line[:1].isspace() or not (panic := _RUNTIME_PANIC.search(line, 0, _MAX_PREFIX)):
            return
        # Kubernetes' crash handler logs a panic and raises it again, so the runtime prints the same one.
        if not (self._is_panic_open and b"[recovered" in line):
            self._record_panic(klog.extract_error_message(panic[1]), self._compute_line_time(match))
        self._is_panic_open = False
