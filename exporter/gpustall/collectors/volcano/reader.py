"""Reads Volcano's logs from its pods, from files that are being written, or from saved ones."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gpustall.collectors.base import SlotReader
from gpustall.collectors.volcano import saved
from gpustall.collectors.volcano.logs.sink import ComponentSink
from gpustall.collectors.volcano.logs.sources import LOGS, VolcanoLogs
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.core.metrics import LabeledCounter, Metric
from gpustall.core.sources import SourceState
from gpustall.domain.snapshot import Snapshot
from gpustall.kube.client import KubeClient
from gpustall.logs.files import LogFile
from gpustall.logs.pod_logs import PodLogs
from gpustall.logs.streams import LogReader

# The Helm chart's pod label, and how its container's name ends.
_POD_SELECTORS = {
    "scheduler": ("app=volcano-scheduler", "scheduler"),
    "controller": ("app=volcano-controller", "controllers"),
    "webhook": ("app=volcano-admission", "admission"),
}


class LogsReader(SlotReader):
    def __init__(
        self,
        snapshot: Snapshot,
        settings: VolcanoSettings,
        create_counter: Callable[[Metric, float | None], LabeledCounter],
    ) -> None:
        self._clock = snapshot.clock
        self._settings = settings
        self._logs = VolcanoLogs(snapshot, settings, create_counter)
        self.sources = [sink.source for sink in self._logs.sinks]
        snapshot.put(LOGS, self._logs, self._logs.scheduler.source)

    def create_readers(self, kube: KubeClient | None) -> list[LogReader]:
        settings, sinks = self._settings, self._logs.sinks
        files = (settings.log_file, settings.controller_log_file, settings.webhook_log_file)
        for sink, file in zip(sinks, files, strict=True):
            sink.reader = self._create_reader(sink, file, kube)
            if sink.reader:
                sink.source.state, sink.source.detail = SourceState.STARTING, ""
        return [sink.reader for sink in sinks if sink.reader]

    def _create_reader(self, sink: ComponentSink, file: Path | None, kube: KubeClient | None) -> LogReader | None:
        if file is not None:
            sink.source.is_file = True
            return LogFile(file, sink.source, sink, self._clock)
        if kube is None:
            return None
        selector, container = _POD_SELECTORS[sink.component]
        # Inactivity is confirmed at these intervals, so they must be shorter than `stall_after`.
        max_interval = max(0.5, self._settings.stall_after / 4)
        return PodLogs(
            kube,
            sink.source,
            sink,
            self._clock,
            namespace=self._settings.namespace,
            selector=selector,
            container_hints=(container, "volcano"),
            list_interval=min(10.0, max_interval),
            resume_interval=min(15.0, max_interval),
        )

    def can_load(self, head: bytes) -> bool:
        return saved.is_log_or_digest(head)

    def load(self, chunks: Iterable[bytes]) -> None:
        saved.load_logs(self._logs, chunks)

    def find_latest_timestamp(self) -> float | None:
        return self._logs.state.ends_at

    def dump(self) -> Mapping[str, bytes]:
        return saved.dump_digest(self._logs)
