"""The types that a log reader passes to its consumer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpustall.core.sources import Source
from gpustall.core.supervisor import Reader


@dataclass(frozen=True, slots=True)
class Lines:
    """Whole lines of one stream, as the program wrote them. Each ends with a newline; any bytes may occur."""

    stream: str
    data: bytes
    # Unix times from the framing, where it has any.
    first_time: float | None = None
    last_time: float | None = None


class LogSink(Protocol):
    """Called on the event loop, in each stream's own order."""

    def on_lines(self, lines: Lines) -> None: ...

    def on_gap(self, stream: str, reason: str) -> None:
        """Called where lines may be missing, so the next lines do not continue the previous ones."""

    def on_end(self, stream: str) -> None:
        """Called when the writer has exited. Later lines in `stream` come from a new process."""


@dataclass(frozen=True, slots=True)
class StreamProgress:
    """The lag and the idle time of one stream."""

    stream: str
    # Seconds that the reader is behind the writer. It grows while the stream cannot be read.
    lag: float = 0.0
    # Seconds in which the log is proven to have had no line. Neither an outage nor a backlog adds to it.
    idle_seconds: float = 0.0
    # The latest line's Unix time, where the framing has one.
    last_time: float | None = None


class LogReader(Reader, Protocol):
    source: Source

    def get_progress(self) -> Sequence[StreamProgress]: ...
