"""One component's log, from wherever it is read."""

from collections.abc import Callable

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs.parser import Counters, LogParser
from gpustall.collectors.volcano.logs.state import LogState
from gpustall.core.sources import Source, SourceState
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.snapshot import Snapshot
from gpustall.logs.streams import Lines, LogReader, StreamProgress


class LogSource(Source):
    def __init__(self, name: str, snapshot: Snapshot, on_first_success: Callable[[], None]) -> None:
        super().__init__(name, snapshot.clock, snapshot.max_age)
        self._snapshot = snapshot
        self._on_first_success = on_first_success
        self.is_file = False
        self.state, self.detail = SourceState.NOT_CONFIGURED, "no file or cluster was given"

    def record_success(self, detail: str = "") -> None:
        if self.last_success is None:
            self._on_first_success()
        super().record_success(detail)

    def record_failure(self, state: SourceState, detail: str) -> None:
        # Without Volcano there is no namespace in which to grant the permission.
        if state is SourceState.FORBIDDEN and not self.is_file and self._snapshot.is_not_installed(POD_GROUPS):
            state, detail = SourceState.NOT_INSTALLED, "the cluster has no PodGroups"
        super().record_failure(state, detail)


class ComponentSink:
    """Receives one component's lines from a log reader, and passes each stream to its own parser."""

    def __init__(
        self,
        parser_type: type[LogParser],
        snapshot: Snapshot,
        state: LogState,
        counters: Counters,
        now: Callable[[], float],
    ) -> None:
        self.component = parser_type.component
        self.source = LogSource(f"{self.component}-log", snapshot, self._expect_cycles)
        self.reader: LogReader | None = None
        # Whether any lines have come, and whether their framing gave times.
        self.has_lines = False
        self.has_times = False
        self._parser_type = parser_type
        self._is_continuous = snapshot.is_continuous
        self._state = state
        self._counters = counters
        self._now = now
        self._parsers: dict[str, LogParser] = {}
        self._last_line_at: dict[str, float] = {}

    def _expect_cycles(self) -> None:
        if self._is_continuous and self.component == "scheduler" and self._state.expected_since is None:
            self._state.expected_since = self._now()

    def on_lines(self, lines: Lines) -> None:
        now = self._now()
        self.has_lines, self._last_line_at[lines.stream] = True, now
        self.has_times |= lines.last_time is not None
        if lines.stream not in self._parsers:
            self._parsers[lines.stream] = self._parser_type(lines.stream, self._state, now)
        # A followed line is dated by its arrival, so that a node's wrong clock cannot make the scheduler look stalled.
        end = now if self._is_continuous else lines.last_time
        self._parsers[lines.stream].feed(lines.data, self._counters, now, end)

    def on_gap(self, stream: str, reason: str) -> None:
        self._counters[metrics.LOG_GAPS].add(component=self.component)
        if parser := self._parsers.get(stream):
            parser.on_gap(self._now())

    def on_end(self, stream: str) -> None:
        self._last_line_at.pop(stream, None)
        if parser := self._parsers.pop(stream, None):
            parser.close()

    def compute_watermark(self, progress: StreamProgress) -> float:
        """Returns the time up to which the stream has been read. Inactivity counts only if the reader confirmed it."""
        now = self._now()
        return min(now - progress.lag, self._last_line_at.get(progress.stream, now) + progress.idle_seconds)
