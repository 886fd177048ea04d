"""Fills the snapshot with the activity of GPUs, from Prometheus or from a saved file."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from copy import replace

from gpustall.collectors.activity import queries, saved
from gpustall.collectors.activity.history import HistoryReader
from gpustall.collectors.activity.queries import ReadingKey, WindowQueries
from gpustall.collectors.activity.results import QueryRunner
from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.collectors.activity.signals import MAX_SPINNING_WATTS
from gpustall.collectors.activity.xids import XID_LOOKBACK_SECONDS
from gpustall.collectors.base import SlotReader
from gpustall.core.poller import Poller
from gpustall.core.prometheus import PrometheusClient
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.core.supervisor import Reader
from gpustall.domain.gpu_activity import GPU_ACTIVITY, GpuActivity, GpuMeasurement, GpuReading, GpuState
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
lazy from gpustall.kube.client import KubeClient

SOURCE_NAME = "gpu-metrics"
_NO_SERIES = "Prometheus has no current series of dcgm-exporter or of AMD's device-metrics-exporter"
_MAX_DUTY_CYCLE = 0.25
_POD_LIST_POLL_SECONDS = 0.2


class ActivityReader(SlotReader):
    def __init__(self, snapshot: Snapshot, settings: ActivitySettings, prometheus: PrometheusSettings) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._prometheus = prometheus
        self._source = Source(SOURCE_NAME, snapshot.clock, settings.max_age)
        self.sources = (self._source,)

    def create_readers(self, kube: KubeClient | None) -> Sequence[Reader]:
        if self._prometheus.url is None:
            self._source.record_failure(SourceState.NOT_CONFIGURED, "it needs --prometheus.url")
            return ()
        return [ActivityPoller(self._snapshot, self._source, self._settings, self._prometheus)]

    def create_history_readers(self, at: float) -> Sequence[Reader]:
        if self._source.up:
            return ()
        return [ActivityPoller(self._snapshot, self._source, self._settings, self._prometheus, at)]

    def can_load(self, head: bytes) -> bool:
        return saved.is_saved_measurement(head)

    def load(self, chunks: Iterable[bytes]) -> None:
        self._snapshot.put(GPU_ACTIVITY, GpuActivity(saved.decode_measurement(chunks)), self._source)
        self._source.record_success()

    def find_latest_timestamp(self) -> float | None:
        activity = self._snapshot.get(GPU_ACTIVITY)
        return activity.measurement.time if activity else None

    def dump(self) -> Mapping[str, bytes]:
        activity = self._snapshot.get(GPU_ACTIVITY)
        return {saved.FILE_NAME: saved.encode_measurement(activity.measurement)} if activity else {}


class ActivityPoller(Poller):
    def __init__(
        self,
        snapshot: Snapshot,
        source: Source,
        settings: ActivitySettings,
        prometheus: PrometheusSettings,
        at: float | None = None,
    ) -> None:
        """`at` is the evaluation time. The default is Prometheus's current time, which clock skew cannot affect."""
        super().__init__(settings.interval, max_duty_cycle=_MAX_DUTY_CYCLE)
        self.at = at
        self._snapshot = snapshot
        self._source = source
        self._settings = settings
        self._prometheus = prometheus
        self._queries = queries.build_window_queries(settings.hang_after, settings.idle_after)
        self._xid_query = queries.build_xid_query(XID_LOOKBACK_SECONDS, queries.get_step(settings.hang_after))
        self._history = HistoryReader(source, settings.hang_after, self._find_pod, is_continuous=snapshot.is_continuous)

    @property
    def sources(self) -> Sequence[Source]:
        return (self._source,)

    async def follow(self) -> None:
        # History is read only for known pods, and without it a hang would count as idleness for one round.
        while any(source.state is SourceState.STARTING for source in self._snapshot.list_sources([PODS])):
            await asyncio.sleep(_POD_LIST_POLL_SECONDS)
        await super().follow()

    async def read_once(self) -> None:
        async with PrometheusClient(self._prometheus) as client:
            runner = QueryRunner(client, await _read_server_time(client) if self.at is None else self.at)
            readings = await self._read_windows(runner)
            xid_events = await runner.read_xid_events(self._xid_query)
            if not (readings or xid_events):
                # An exporter that has disappeared is an outage, which resolves no finding.
                has_had_series = self._source.last_success is not None
                raise SourceError(SourceState.ERROR if has_had_series else SourceState.NOT_INSTALLED, _NO_SERIES)
            await self._history.update(runner, readings)
        measurement = GpuMeasurement(
            time=runner.time,
            hang_window=self._settings.hang_after,
            idle_window=self._settings.idle_after,
            readings=[
                replace(reading, history=self._history.get_history(key)) if reading.state.is_stalled else reading
                for key, reading in readings.items()
            ],
            xid_events=list(dict.fromkeys([*xid_events, *self._history.list_xid_events()])),
        )
        self._snapshot.put(GPU_ACTIVITY, GpuActivity(measurement), self._source)
        self._source.record_success()

    async def _read_windows(self, runner: QueryRunner) -> dict[ReadingKey, GpuReading]:
        keys = await runner.read_values(self._queries.present)
        results: dict[str, dict[ReadingKey, float]] = {}
        for name in WindowQueries._fields[1:] if keys else ():
            results[name] = await runner.read_values(getattr(self._queries, name))
        readings = {}
        for index, key in enumerate(keys):
            values = {name: result[key] for name, result in results.items() if key in result}
            readings[key] = _build_reading(key, values, self._settings)
            if index % 1000 == 999:
                await asyncio.sleep(0)
        return readings

    def _find_pod(self, reading: GpuReading) -> Pod | None:
        return self._snapshot.get_store(PODS).get(reading.holder.namespace, reading.holder.pod)


async def _read_server_time(client: PrometheusClient) -> float:
    samples = await client.query(queries.SERVER_TIME_QUERY)
    if len(samples) != 1 or not math.isfinite(samples[0].value):
        raise SourceError(SourceState.INVALID_RESPONSE, "Prometheus did not return its time for vector(time())")
    return samples[0].value


def _build_reading(key: ReadingKey, values: Mapping[str, float], settings: ActivitySettings) -> GpuReading:
    """`values` has an entry for each of the WindowQueries that returned `key`."""
    if "spinning" in values and values.get("max_watts", 0) <= MAX_SPINNING_WATTS:
        state = GpuState.SPINNING
    elif "stopped" in values or ("idle" in values and settings.idle_after >= settings.hang_after):
        state = GpuState.STOPPED
    else:
        state = GpuState.WORKING if "busy" in values else GpuState.UNKNOWN
    return GpuReading(
        *key,
        state,
        is_idle="idle" in values,
        is_profiled="profiled" in values,
        memory_bytes=values.get("memory_bytes"),
        has_resident_memory="resident" in values,
        min_watts=values.get("min_watts"),
        max_watts=values.get("max_watts"),
    )
