"""A log sink that records its calls."""

import contextlib
from collections import defaultdict

from gpustall.logs.streams import LogSink
from tests.support.polling import wait_until_async

GAP = "gap"
ENDED = "ended"


class RecordingSink(LogSink):
    """`events[stream]` holds each line as bytes without its newline, and GAP and ENDED, in order."""

    def __init__(self):
        self.events = defaultdict(list)

    def on_lines(self, lines):
        assert lines.data.endswith(b"\n")
        self.events[lines.stream] += lines.data[:-1].split(b"\n")

    def on_gap(self, stream, reason):
        self.events[stream].append(GAP)

    def on_end(self, stream):
        self.events[stream].append(ENDED)

    async def wait_for_events(self, stream, *expected, timeout=30):
        """Waits until `stream` has as many events as `expected`, and asserts that they are equal."""
        with contextlib.suppress(AssertionError):
            await wait_until_async(lambda: len(self.events[stream]) >= len(expected), timeout)
        assert self.events[stream] == list(expected), self.events[stream][-20:]
