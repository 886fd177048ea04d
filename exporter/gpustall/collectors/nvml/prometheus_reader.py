"""Reads the probes' results from Prometheus, or from a saved directory."""

from collections.abc import Iterable, Mapping, Sequence

from gpustall.analysis.gpus import is_nvidia_node
from gpustall.collectors.base import SlotReader
from gpustall.collectors.nvml import published_results
from gpustall.collectors.nvml.published_results import FailuresByNode, SeriesLabels
from gpustall.core.http import MIB
from gpustall.core.poller import Poller
from gpustall.core.prometheus import MAX_RESPONSE_BYTES, PrometheusClient
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import Source, SourceState
from gpustall.core.text import format_count, format_list
from gpustall.domain.nodes import NODES
from gpustall.domain.snapshot import Slot, Snapshot
lazy from gpustall.kube.client import KubeClient

FAILURES: Slot[FailuresByNode] = Slot("nvml probe results")
POLL_INTERVAL_SECONDS = 30
_MAX_NAMED_NODES = 5


class ResultReader(SlotReader):
    """Has two sources: `probes` is the query, and `coverage` is up while every Ready NVIDIA node has a result."""

    def __init__(self, settings: PrometheusSettings, snapshot: Snapshot) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._series: list[SeriesLabels] | None = None
        self.query_source = Source("probes", snapshot.clock, published_results.MAX_SAMPLE_AGE_SECONDS)
        self._coverage_source = Source("coverage", snapshot.clock, 0, title="nvml coverage")

    @property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return (self.query_source, self._coverage_source) if self.query_source.up else (self.query_source,)

    def create_readers(self, kube: KubeClient | None) -> Sequence[Poller]:
        if self._settings.url is None:
            self.query_source.record_failure(SourceState.NOT_CONFIGURED, "it needs --prometheus.url")
            return ()
        return [ResultPoller(self, self._settings)]

    def store_series(self, series: list[SeriesLabels]) -> None:
        self._series = series
        failures = published_results.parse_series(series)
        nodes = self._snapshot.objects(NODES)
        if not any(nodes is None or nodes.get("", name) for name in failures):
            detail = "Prometheus has no current result of `gpustall node` for any node"
            self.query_source.record_failure(SourceState.NOT_CONFIGURED, detail)
            return
        self._snapshot.put(FAILURES, failures, self.query_source)
        self.query_source.record_success()
        if nodes is None:
            detail = "the nodes are not read, so a node without a probe is not noticed"
            self._coverage_source.record_failure(SourceState.NOT_CONFIGURED, detail)
        elif names := sorted(
            node.name for node in nodes if node.name not in failures and node.ready and is_nvidia_node(node)
        ):
            detail = (
                f"no current result from {format_count(len(names), 'node')}: {format_list(names, _MAX_NAMED_NODES)}"
            )
            self._coverage_source.record_failure(SourceState.NOT_CONFIGURED, detail)
        else:
            self._coverage_source.record_success()

    def can_load(self, head: bytes) -> bool:
        return head.lstrip().startswith(b"{") and published_results.MARKER in head

    def load(self, chunks: Iterable[bytes]) -> None:
        body = bytearray()
        try:
            for chunk in chunks:
                body.extend(chunk)
                if len(body) > MAX_RESPONSE_BYTES:
                    raise ValueError(f"the file is larger than the limit of {MAX_RESPONSE_BYTES // MIB} MiB")
            self._series = published_results.decode_series(bytes(body))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the saved NVML results cannot be read: {error}") from None

    def finish_loading(self) -> None:
        if self._series is not None:
            self.store_series(self._series)

    def dump(self) -> Mapping[str, bytes]:
        if self._series is None:
            return {}
        # A shared Prometheus also has the nodes of other clusters.
        nodes = self._snapshot.objects(NODES)
        series = [labels for labels in self._series if nodes is None or nodes.get("", labels.get("node", ""))]
        return {published_results.FILE_NAME: published_results.encode_series(series)}


class ResultPoller(Poller):
    def __init__(self, reader: ResultReader, settings: PrometheusSettings) -> None:
        super().__init__(POLL_INTERVAL_SECONDS)
        self._reader = reader
        self._settings = settings

    @property
    def sources(self) -> Sequence[Source]:
        return (self._reader.query_source,)

    async def read_once(self) -> None:
        async with PrometheusClient(self._settings) as client:
            samples = await client.query(published_results.QUERY)
        self._reader.store_series([sample.labels for sample in samples])
