"""Runs the collectors over one snapshot."""

import asyncio
import contextlib
import functools
import logging
import platform
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from prometheus_client import ProcessCollector

from gpustall import __version__
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task, run_async, run_sync
from gpustall.core.exposition import Block, build_families_block, build_series_block
from gpustall.core.metrics import Labels, Metric, MetricsSettings, Samples
from gpustall.core.options import Settings
from gpustall.core.sources import Source, SourceState
from gpustall.domain.events import EVENTS, EventStore
from gpustall.domain.findings import Finding
from gpustall.domain.objects import Kind
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.engine import health
from gpustall.engine.correlator import Correlator, rank_findings
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.finding_series import FindingSeries
from gpustall.engine.gpu_account import GpuAccount
from gpustall.engine.history import EndedFinding, FindingHistory
from gpustall.engine.kubectl_target import KubectlTarget
from gpustall.engine.outages import OutageLog

log = logging.getLogger(__name__)

MAX_DIAGNOSIS_AGE = 1.0
# The delay between background diagnoses grows with their CPU time, from MAX_DIAGNOSIS_AGE up to this.
MAX_DIAGNOSIS_INTERVAL = 5.0
_DELAY_PER_CPU_SECOND = 12
_STARTUP_POLL_INTERVAL = 0.1

type _Rendered = dict[Metric, tuple[dict[Labels, float], Block]]


class Monitor:
    def __init__(
        self,
        snapshot: Snapshot,
        collectors: Sequence[ProblemCollector],
        settings: Settings,
        extra_kinds: Sequence[Kind[Any]] = (),
    ) -> None:
        """`extra_kinds` are read for `why`, whether or not a collector declares them."""
        self.snapshot = snapshot
        self.collectors = collectors
        self.kinds = list(
            dict.fromkeys([*(kind for collector in collectors for kind in collector.kinds), *extra_kinds])
        )
        self._extra_kinds = extra_kinds
        if PODS in self.kinds and EVENTS in self.kinds:
            cast("EventStore", snapshot.get_store(EVENTS)).pods = snapshot.get_store(PODS)
        self._max_series = settings.get_group(MetricsSettings).max_series
        self._collector_health = {collector.name: Source("diagnosis", snapshot.clock, 0) for collector in collectors}
        self._rendered: _Rendered = {}
        self._correlator_health = Source("diagnosis", snapshot.clock, 0)
        snapshot.listener_guard.owner = None
        self._correlator = Correlator(snapshot, collectors, self._max_series)
        self._finding_series = FindingSeries(snapshot.clock)
        self._outages = OutageLog(snapshot.clock)
        self._history = FindingHistory(snapshot.clock, self._outages)
        self._is_ready = False
        self.kubectl_target = KubectlTarget()
        self._rewritten_findings: Cache[str, Finding] = Cache(snapshot.clock)
        self._is_background_loop_running = False
        self._is_diagnosing = False
        self._latest_diagnosis: Diagnosis | None = None
        self._latest_diagnosis_time = float("-inf")
        self._process_collector: ProcessCollector | None = None

    @functools.cached_property
    def lock(self) -> asyncio.Lock:
        # Held for a diagnosis, and by a watch while it writes, so that all collectors see the same objects.
        # It is created on first use, so that a run on files does not import asyncio.
        return asyncio.Lock()

    @functools.cached_property
    def _slice_lock(self) -> asyncio.Lock:
        return asyncio.Lock()

    def list_statuses(self) -> list[tuple[Source, health.SourceStatus]]:
        """Returns each source with its status, once for each collector that reads it."""
        statuses = [entry for collector in self.collectors for entry in health.list_source_statuses(collector)]
        return [*statuses, *self._list_extra_statuses()]

    def _list_extra_statuses(self) -> list[tuple[Source, health.SourceStatus]]:
        sources = self.snapshot.list_sources(self._extra_kinds)
        return [
            (source, health.SourceStatus.from_source("why", source, is_collector_specific=False)) for source in sources
        ]

    def include_process_metrics(self) -> None:
        self._process_collector = ProcessCollector(registry=None)

    @property
    def is_ready(self) -> bool:
        """Whether every source has been tried once. A failed source does not delay readiness."""
        # Readiness never reverts: a source that is added later must not remove the pod from its Service.
        self._is_ready = self._is_ready or (not self._is_background_loop_running and self._has_tried_every_source())
        return self._is_ready

    def _has_tried_every_source(self) -> bool:
        return self._find_starting_source() is None

    def _find_starting_source(self) -> Source | None:
        sources = (source for collector in self.collectors for source in collector.list_sources())
        return next((source for source in sources if source.state is SourceState.STARTING), None)

    async def get_current_diagnosis(self) -> Diagnosis:
        """Returns the latest background diagnosis. Without `run_diagnosis_loop`, it is at most a second old."""
        if self._is_background_loop_running and self._latest_diagnosis is not None:
            return self._latest_diagnosis
        async with self.lock:
            if (
                self._latest_diagnosis is None
                or self.snapshot.clock.get_monotonic_time() - self._latest_diagnosis_time >= MAX_DIAGNOSIS_AGE
            ):
                return await self._refresh_diagnosis()
            return self._latest_diagnosis

    @contextlib.asynccontextmanager
    async def freeze_snapshot(self) -> AsyncIterator[Diagnosis]:
        """Yields the latest diagnosis, and keeps watches and diagnoses from running meanwhile.

        A diagnosis in progress is suspended, since waiting for it can take seconds.
        """
        diagnosis = await self.get_current_diagnosis()
        async with self._slice_lock:
            if self._is_diagnosing:
                yield diagnosis
                return
        async with self.lock:
            yield self._latest_diagnosis or diagnosis

    async def run_diagnosis_loop(self) -> None:
        """Diagnoses periodically, so that scrapes neither wait for a diagnosis nor determine its freshness."""
        self._is_background_loop_running = True
        try:
            while True:
                async with self.lock:
                    # Ready only once a diagnosis has seen the sources, so that the first scrape is complete.
                    has_tried, start_cpu_time = self._is_ready or self._has_tried_every_source(), time.thread_time()
                    await self._refresh_diagnosis()
                    self._is_ready, cpu_seconds = has_tried, time.thread_time() - start_cpu_time
                if self._is_ready:
                    await asyncio.sleep(
                        min(max(cpu_seconds * _DELAY_PER_CPU_SECOND, MAX_DIAGNOSIS_AGE), MAX_DIAGNOSIS_INTERVAL)
                    )
                else:
                    await self._wait_for_starting_sources()
        finally:
            self._is_background_loop_running = False

    async def _wait_for_starting_sources(self) -> None:
        """Waits until every source has been tried, or for MAX_DIAGNOSIS_INTERVAL seconds.

        Diagnosing incomplete lists more often would only delay start-up.
        """
        starting_source = None
        for _ in range(round(MAX_DIAGNOSIS_INTERVAL / _STARTUP_POLL_INTERVAL)):
            await asyncio.sleep(_STARTUP_POLL_INTERVAL)
            if starting_source is None or starting_source.state is not SourceState.STARTING:
                starting_source = self._find_starting_source()
            if starting_source is None:
                return

    async def _refresh_diagnosis(self) -> Diagnosis:
        self._is_diagnosing = True
        try:
            self._latest_diagnosis = await run_async(self._build_diagnosis(), self._slice_lock)
        finally:
            self._is_diagnosing = False
        self._latest_diagnosis_time = self.snapshot.clock.get_monotonic_time()
        for collector in self.collectors:
            collector.slot_reader.observe_findings(self._latest_diagnosis.findings)
        return self._latest_diagnosis

    def diagnose(self) -> Diagnosis:
        return run_sync(self._build_diagnosis())

    def _build_diagnosis(self) -> Task[Diagnosis]:
        now = self.snapshot.clock.get_wall_time()
        results = []
        for collector in self.collectors:
            results.append((yield from self._run_collector(collector, now)))
            yield
        return (yield from self._merge_reports(now, results))

    def _run_collector(self, collector: ProblemCollector, now: float) -> Task[tuple[Report, list[health.SourceStatus]]]:
        """Returns the report and the source statuses of `collector`.

        If the collector raises an exception, only its own series are lost, and it is reported as a source that is down.
        """
        health_source = self._collector_health[collector.name]
        try:
            self.snapshot.listener_guard.owner = collector.name
            self.snapshot.listener_guard.raise_listener_error()
            report = yield from collector.build_report(now)
            health_source.record_success()
        except Exception as error:
            _record_internal_error(health_source, f"the {collector.name} collector", error)
            report = Report()
            report.is_withheld = True
        statuses = [status for _, status in health.list_source_statuses(collector)]
        if not health_source.up:
            statuses.append(health.SourceStatus.from_source(collector.name, health_source, is_collector_specific=True))
        return report, statuses

    def _merge_reports(
        self, now: float, results: Sequence[tuple[Report, list[health.SourceStatus]]]
    ) -> Task[Diagnosis]:
        reports = [report for report, _ in results]
        sources = [status for _, statuses in results for status in statuses]
        sources += [status for _, status in self._list_extra_statuses()]
        unranked_findings = [finding for report in reports for finding in report.findings]
        failed_collectors = [
            collector.name for collector, report in zip(self.collectors, reports, strict=True) if report.is_withheld
        ]
        try:
            findings, account, gpu_series = yield from self._correlator.correlate(
                unranked_findings,
                now,
                failed_collectors,
                [pod for report in reports for pod in report.unknown_pods],
                next((report.slurm_gpus for report in reports if report.slurm_gpus), None),
            )
            self._correlator_health.record_success()
        except Exception as error:
            _record_internal_error(self._correlator_health, "linking and GPU accounting", error)
            findings, account, gpu_series = (yield from rank_findings(unranked_findings)), GpuAccount(), Samples()
            sources.append(
                health.SourceStatus.from_source("accounting", self._correlator_health, is_collector_specific=True)
            )
        findings = yield from self.kubectl_target.rewrite_findings(findings, self._rewritten_findings)
        ended = (
            (yield from self._update_history(findings, reports, failed_collectors, now))
            if self.snapshot.is_continuous
            else []
        )

        yield
        health_samples = Samples()
        health_samples.set(health.BUILD_INFO, 1, version=__version__, python_version=platform.python_version())
        health.add_source_health(health_samples, sources)
        for collector, (report, statuses) in zip(self.collectors, results, strict=True):
            if not report.is_withheld and any(status.is_usable for status in statuses):
                health_samples.set(health.BACKLOG, report.backlog, collector=collector.name)
        yield from self._finding_series.add_samples(health_samples, findings)

        rendered: _Rendered = {}
        for report in reports:
            overflow = yield from self._render_samples(report, self._max_series, rendered)
            for name, excess in (report.overflow | overflow).items():
                health_samples.set(health.SERIES_OVERFLOW, excess, metric=name)
        for name, excess in (yield from self._render_samples(gpu_series, self._max_series, rendered)).items():
            health_samples.set(health.SERIES_OVERFLOW, excess, metric=name)
        # A low series limit must not drop the series that report the overflow.
        yield from self._render_samples(health_samples, max(self._max_series, MetricsSettings().max_series), rendered)
        self._rendered = rendered

        blocks = [*(block for report in reports for block in report.blocks), *(block for _, block in rendered.values())]
        if self._process_collector:
            blocks.append(build_families_block(self._process_collector.collect))
        endpoints = {name: block for report in reports for name, block in report.endpoints.items()}
        return Diagnosis(now, findings, sources, blocks, endpoints, account, ended)

    def _update_history(
        self, findings: Sequence[Finding], reports: Sequence[Report], failed_collectors: Sequence[str], now: float
    ) -> Task[list[EndedFinding]]:
        own_sources = [source for collector in self.collectors for source in collector.slot_reader.sources]
        self._outages.start_round(
            [*own_sources, *self.snapshot.list_sources(self.kinds)],
            {collector.name: collector.list_used_sources() for collector in self.collectors},
            failed_collectors,
        )
        node_predicates = {
            collector.name: report.is_node_unchecked for collector, report in zip(self.collectors, reports, strict=True)
        }
        return self._history.update(findings, now, node_predicates)

    def _render_samples(self, samples: Samples, limit: int, rendered: _Rendered) -> Task[dict[str, int]]:
        """Adds each family's block to `rendered`, reusing unchanged blocks. Returns the overflow by family name."""
        overflow = {}
        previous_series = {metric: series for metric, (series, _) in self._rendered.items()}
        for metric, series, excess in samples.iter_capped_families(limit, previous_series):
            previous = self._rendered.get(metric)
            rendered[metric] = (
                previous if previous and previous[0] == series else (series, build_series_block(metric, series))
            )
            if excess:
                overflow[metric.name] = excess
            yield
        return overflow


def _record_internal_error(health_source: Source, component: str, error: Exception) -> None:
    if health_source.state is not SourceState.ERROR:
        log.error("%s failed", component, exc_info=error)
    health_source.record_failure(SourceState.ERROR, f"internal error in gpustall: {type(error).__name__}: {error}")
