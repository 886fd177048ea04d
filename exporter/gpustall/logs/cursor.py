"""Tracks a position in a pod's log, so that a new request can resume exactly there.

`sinceTime` drops fractions of a second, so a resumed log starts with lines that were already delivered. The last
of them is the anchor. A response that contains the anchor proves that no line was lost.
"""

import itertools
import re
from collections import deque
from collections.abc import Sequence

from gpustall.core.clock import format_rfc3339
from gpustall.logs.framing import TIMESTAMP, parse_unix_time
from gpustall.logs.streams import Lines

# The kubelet looks for logs to rotate every 10 seconds, so one file covers at least about this long.
MIN_FILE_SECONDS = 8.0

_TIMESTAMPED_LINE = re.compile(rb"^(%b) (.*\n)" % TIMESTAMP, re.MULTILINE)


def has_timestamped_line(complete_lines: bytes) -> bool:
    return _TIMESTAMPED_LINE.search(complete_lines) is not None


class Cursor:
    def __init__(self) -> None:
        self.timestamp = b""
        # Several lines can share a timestamp, so the anchor is the last of this many.
        self.repeat_count = 0
        # Not always the anchor's: stdout and stderr interleave, and clocks step.
        self.max_timestamp = b""

    @property
    def time(self) -> float | None:
        return parse_unix_time(self.timestamp)

    @property
    def has_stepped_back(self) -> bool:
        """Whether the node's clock stepped back, so that an early timestamp no longer implies a delivered line."""
        return _get_sort_key(self.max_timestamp)[0] - _get_sort_key(self.timestamp)[0] > 1

    def build_since_params(self) -> dict[str, str]:
        return {} if self.time is None else {"sinceTime": format_rfc3339(self.time)}

    def advance(self, timestamps: Sequence[bytes]) -> None:
        last = timestamps[-1]
        self.repeat_count = timestamps.count(last) + (self.repeat_count if last == self.timestamp else 0)
        self.timestamp = last
        self.max_timestamp = max(self.max_timestamp, max(timestamps), key=_get_sort_key)


class Replay:
    """Filters out the lines of one response that precede the cursor."""

    def __init__(self, cursor: Cursor, stream: str) -> None:
        self.has_lines = False
        self.has_reached_anchor = False
        # A line that was never delivered came before the anchor: the log was rotated, or is another container's.
        self.has_missed_anchor = False
        self._cursor = cursor
        self._stream = stream
        self._repeats_to_skip = cursor.repeat_count
        self._timestamps: deque[Sequence[bytes]] = deque()

    def extract_new_lines(self, complete_lines: bytes) -> list[Lines]:
        """Returns the undelivered lines, split at each timestamp jump that is long enough to hide a rotated file.

        Text with no timestamp comes from the kubelet or a proxy, and is dropped.
        """
        matches = _TIMESTAMPED_LINE.findall(complete_lines)
        self.has_lines |= bool(matches)
        if self._repeats_to_skip:
            matches = matches[self._count_delivered(matches) :]
        if not matches:
            return []
        timestamps, texts = zip(*matches, strict=True)
        bounds = list(itertools.pairwise([0, *_find_time_jumps(timestamps), len(timestamps)]))
        self._timestamps = deque(timestamps[start:end] for start, end in bounds)
        return [
            Lines(
                self._stream,
                b"".join(texts[start:end]),
                parse_unix_time(timestamps[start]),
                parse_unix_time(timestamps[end - 1]),
            )
            for start, end in bounds
        ]

    def advance_cursor(self) -> None:
        """Moves the cursor past the next of the parts that `extract_new_lines` last returned."""
        self._cursor.advance(self._timestamps.popleft())

    def _count_delivered(self, matches: list[tuple[bytes, bytes]]) -> int:
        newest = _get_sort_key(self._cursor.max_timestamp)
        for index, (timestamp, _) in enumerate(matches):
            if timestamp == self._cursor.timestamp:
                self._repeats_to_skip -= 1
                if not self._repeats_to_skip:
                    self.has_reached_anchor = True
                    return index + 1
            elif _get_sort_key(timestamp) > newest:
                self._repeats_to_skip, self.has_missed_anchor = 0, True
                return index
        return len(matches)


def _find_time_jumps(timestamps: Sequence[bytes]) -> list[int]:
    if _get_sort_key(timestamps[-1])[0] - _get_sort_key(timestamps[0])[0] < MIN_FILE_SECONDS:
        return []
    pairs = enumerate(itertools.pairwise(_get_sort_key(timestamp)[0] for timestamp in timestamps), 1)
    return [index for index, (before, after) in pairs if after - before >= MIN_FILE_SECONDS]


def _get_sort_key(timestamp: bytes) -> tuple[float, bytes]:
    """Returns the Unix time, which orders across time zones, and the text, which orders the nanoseconds."""
    return parse_unix_time(timestamp) or 0.0, timestamp
