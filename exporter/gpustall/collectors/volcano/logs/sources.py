"""Everything that has been read from Volcano's three logs."""

import re
from collections.abc import Callable, Sequence

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs.controller import ControllerParser
from gpustall.collectors.volcano.logs.scheduler import SchedulerParser
from gpustall.collectors.volcano.logs.sink import ComponentSink
from gpustall.collectors.volcano.logs.state import NO_PODS, LogState, ReadStatus
from gpustall.collectors.volcano.logs.webhook import WebhookParser
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.core.clock import SteadyClock
from gpustall.core.metrics import LabeledCounter, Metric
from gpustall.domain.snapshot import Slot, Snapshot
from gpustall.logs.pod_logs import PodLogs
from gpustall.logs.replicas import Replica
from gpustall.logs.streams import LogReader

_LEVEL_ARGUMENT = re.compile(r"(?:^| )--?v[= ](\d{1,3})\b")
# The series of deleted queues must not accumulate.
_QUEUE_RETENTION_SECONDS = 86400.0


class VolcanoLogs:
    """The parsed state and counters. All times come from `clock`, which does not step with the wall clock."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: VolcanoSettings,
        create_counter: Callable[[Metric, float | None], LabeledCounter],
    ) -> None:
        self.state = LogState()
        self.clock = SteadyClock(snapshot.clock, is_continuous=snapshot.is_continuous)
        self.counters = {
            metric: create_counter(metric, _QUEUE_RETENTION_SECONDS if "queue" in metric.labels else None)
            for metric in metrics.METRICS
            if metric.type == "counter"
        }
        self.scheduler, self.controller, self.webhook = self.sinks = [
            ComponentSink(parser_type, snapshot, self.state, self.counters, self.clock.get_time)
            for parser_type in (SchedulerParser, ControllerParser, WebhookParser)
        ]
        self._is_continuous = snapshot.is_continuous
        self._retention_seconds = settings.remember

    @property
    def is_excerpt(self) -> bool:
        """Whether the scheduler's log is one that a user saved, which ends at an arbitrary line."""
        return not self._is_continuous and self.get_read_status() is None

    def get_retention_start_time(self) -> float:
        """Returns the time before which logged events are no longer reported, or -inf for a log that a user saved."""
        if (status := self.get_read_status()) is not None:
            return status.at - self._retention_seconds
        return self.clock.get_time() - self._retention_seconds if self._is_continuous else float("-inf")

    def get_read_status(self) -> ReadStatus | None:
        """Returns how far the scheduler's log has been read, or None if its source is down or a user saved it."""
        reader, source = self.scheduler.reader, self.scheduler.source
        if reader is None:
            return self.state.reading
        now = self.clock.get_time() if self._is_continuous else source.last_success or self.clock.get_time()
        replicas = reader.replicas if isinstance(reader, PodLogs) else None
        if replicas is not None and not replicas and source.is_idle:
            # Pods that were never there may just be in another namespace.
            return None if self.state.expected_since is None else ReadStatus(now, now, stopped=NO_PODS)
        if source.up and self._is_continuous:
            return ReadStatus(now, self._compute_watermark(reader, now), *_summarise_replicas(replicas))
        return (
            ReadStatus(now, now, *_summarise_replicas(replicas))
            if source.up and (replicas or self.scheduler.has_times)
            else None
        )

    def _compute_watermark(self, reader: LogReader, now: float) -> float:
        progress = reader.get_progress()
        if isinstance(reader, PodLogs):
            in_service = {replica.name for replica in reader.replicas or () if replica.in_service}
            progress = [stream for stream in progress if stream.stream in in_service] or progress
        return min((self.scheduler.compute_watermark(stream) for stream in progress), default=now)


def _summarise_replicas(replicas: Sequence[Replica] | None) -> tuple[str, int | None]:
    """Returns the reason that no replica is running, or "", and the highest -v level in their arguments."""
    if not replicas:
        return "", None
    running = [replica for replica in replicas if replica.running]
    if not running:
        reasons = sorted({replica.reason for replica in replicas if replica.reason})
        return f"no container is running ({', '.join(reasons) or 'no reason given'})", None
    levels = [int(matches[-1]) for replica in running if (matches := _LEVEL_ARGUMENT.findall(" ".join(replica.args)))]
    return "", max(levels) if len(levels) == len(running) else None


LOGS = Slot[VolcanoLogs]("volcano-logs")
