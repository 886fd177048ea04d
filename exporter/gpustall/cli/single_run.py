"""Runs a single diagnosis of a cluster or of files, for `doctor` and `why`."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpustall.cli.cluster import (
    COLLECTOR_TYPES,
    DIAGNOSIS_GROUPS,
    build_collectors,
    list_configured_collectors,
    list_enabled_collectors,
)
from gpustall.cli.progress import ProgressCallback
from gpustall.cli.settings import apply_fallbacks, get_portable_values
from gpustall.collectors.activity.collector import ActivityCollector
from gpustall.collectors.base import ProblemCollector
from gpustall.collectors.registry import NODE_COLLECTORS
from gpustall.core.clock import ManualClock
from gpustall.core.options import BOOLEAN, Settings, SettingsError, ValueType, declare_option
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import SourceError, SourceState
from gpustall.doctor.files import FileLoader
from gpustall.doctor.inputs import find_inputs
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.doctor.save import Saver, read_manifest
from gpustall.domain.objects import Kind
from gpustall.engine.health import SourceStatus
from gpustall.engine.readers import follow_up_diagnosis, read_sources_once
from gpustall.engine.runner import Monitor
from gpustall.kube.client import KubeClient, build_api_path
from gpustall.kube.credentials import Credentials, find_credentials
from gpustall.kube.settings import KubeSettings
lazy from gpustall.cli.demo import serve_all_incidents

_NO_KUBERNETES = SourceStatus("kubernetes", "kubernetes", SourceState.NOT_CONFIGURED, "pass --kubeconfig to read it")


def _parse_timestamp(text: str) -> float:
    if text == "now":
        return time.time()
    with contextlib.suppress(ValueError, OverflowError):
        if (parsed_time := datetime.fromisoformat(text)).tzinfo:
            return parsed_time.timestamp()
    raise ValueError(f"{text!r} is neither `now` nor a time with a time zone, like 2026-01-05T10:00:00Z")


@dataclasses.dataclass(frozen=True)
class InputSettings:
    at: float | None = declare_option(
        "at",
        ValueType("TIME", _parse_timestamp),
        "When the files were saved, or `now`. The default is the latest time in them.",
    )
    demo: bool = declare_option("demo", BOOLEAN, "Read the simulated cluster, with all its incidents.", default="false")

    def check_paths(self, paths: Sequence[str]) -> None:
        if paths and self.demo:
            raise SettingsError("--demo cannot be used with files")
        if self.at is not None and not paths:
            raise SettingsError("--at can only be used with files")


def diagnose_files(
    settings: Settings, paths: Sequence[str], progress: ProgressCallback, extra_kinds: Sequence[Kind[Any]] = ()
) -> DoctorResult:
    inputs = find_inputs(paths)
    if not inputs:
        raise SettingsError(f"there are no files in {', '.join(paths)}")
    manifests = {source: manifest for source in inputs if (manifest := read_manifest(source))}
    if len(manifests) > 1:
        names = " and ".join(source.name for source in manifests)
        raise SettingsError(f"pass one saved directory at a time, not {names}")
    manifest = next(iter(manifests.values()), None)
    # A URL in a saved directory's manifest is never contacted.
    reads_history = settings.get_group(PrometheusSettings).url is not None
    if manifest:
        settings = apply_fallbacks(settings, DIAGNOSIS_GROUPS, manifest.settings, "the saved directory")
    clock = ManualClock(time.time())
    types = [
        collector_type
        for collector_type in list_enabled_collectors(settings)
        if not manifest
        or collector_type.name in manifest.collectors
        or (reads_history and collector_type is ActivityCollector)
    ]
    monitor = Monitor(*build_collectors(types, settings, is_continuous=False, clock=clock), settings, extra_kinds)
    files = [source for source in inputs if source not in manifests]
    loader = FileLoader(monitor, clock, manifest, reads_history=reads_history)
    result = loader.diagnose(files, settings.get_group(InputSettings).at, progress)
    return result.with_sources([*_list_unconfigured_sources(monitor), *_list_coverage_gaps(monitor)])


class LiveCluster(NamedTuple):
    settings: Settings
    # None if there is only Slurm or a log file to read.
    credentials: "Credentials | None"  # noqa: UP037 (a run on files must not import it)
    title: str

    def create_client(self) -> KubeClient:
        assert self.credentials is not None
        return KubeClient(self.credentials, self.settings.get_group(KubeSettings).timeout)

    def limit_to_namespace(self, namespace: str) -> LiveCluster:
        """Returns a copy that reads only `namespace`, unless --kube.namespace is set."""
        fallback = {"kube.namespace": [namespace]}
        return self._replace(settings=apply_fallbacks(self.settings, [KubeSettings], fallback, "the namespace"))

    async def forbids_listing_all_pods(self) -> bool:
        """Returns whether RBAC forbids a cluster-wide list of pods, which is needed to compute free node capacity."""
        if self.credentials is None or self.settings.get_group(KubeSettings).namespaces:
            return False
        async with self.create_client() as client:
            try:
                await client.get(build_api_path("v1", "pods"), {"limit": "1"})
            except SourceError as error:
                return error.state is SourceState.FORBIDDEN
        return False

    async def diagnose(
        self, progress: ProgressCallback, *, output_directory: Path | None = None, extra_kinds: Sequence[Kind[Any]] = ()
    ) -> DoctorResult:
        """Reads `extra_kinds` as well as the collectors' kinds, if there is a Kubernetes cluster."""
        settings, credentials = self.settings, self.credentials
        alternative_hint = "name saved files, or try --demo"
        types = list_configured_collectors(
            settings, has_kubernetes=credentials is not None, alternative_hint=alternative_hint
        )
        monitor = Monitor(
            *build_collectors(types, settings, is_continuous=False), settings, extra_kinds if credentials else ()
        )
        with Saver(output_directory) if output_directory else contextlib.nullcontext() as saver:
            read_task = asyncio.create_task(
                read_sources_once(monitor, credentials, settings, saver.write_object if saver else None)
            )
            while not read_task.done():
                sources = [source for source, _ in monitor.list_statuses()]
                pending_names = dict.fromkeys(source.name for source in sources if source.state is SourceState.STARTING)
                progress(f"Reading {', '.join(list(pending_names)[:3])}")
                await asyncio.wait([read_task], timeout=0.2)
            await read_task
            progress("Diagnosing")
            diagnosis = monitor.diagnose()
            if credentials:
                diagnosis = await follow_up_diagnosis(monitor, credentials, settings, diagnosis)
            if saver:
                saver.finish(monitor, diagnosis, get_portable_values(settings, DIAGNOSIS_GROUPS))
        unread = [] if credentials else [_NO_KUBERNETES]
        inventory = Inventory(monitor.snapshot, monitor.kinds)
        result = DoctorResult(diagnosis, self.title, inventory, kubectl_target=monitor.kubectl_target, monitor=monitor)
        return result.with_sources([*unread, *_list_unconfigured_sources(monitor), *_list_coverage_gaps(monitor)])


@contextlib.asynccontextmanager
async def open_cluster(settings: Settings) -> AsyncIterator[LiveCluster]:
    if settings.get_group(InputSettings).demo:
        async with serve_all_incidents(settings) as (simulated, credentials):
            yield LiveCluster(simulated, credentials, "a simulated cluster")
    else:
        cluster_credentials = find_credentials(settings.get_group(KubeSettings))
        yield LiveCluster(
            settings,
            cluster_credentials,
            cluster_credentials.cluster_description if cluster_credentials else "the cluster",
        )


def _list_coverage_gaps(monitor: Monitor) -> list[SourceStatus]:
    return [
        SourceStatus(collector.name, f"{collector.name} coverage", SourceState.NOT_CONFIGURED, collector.coverage_gap)
        for collector in monitor.collectors
        if collector.coverage_gap
    ]


def _list_unconfigured_sources(monitor: Monitor) -> list[SourceStatus]:
    """Returns a status for each collector that did not run and needs more than Kubernetes credentials."""
    return [
        SourceStatus(
            collector_type.name,
            collector_type.source_name or collector_type.name,
            SourceState.NOT_CONFIGURED,
            f"it needs {collector_type.needs}",
            is_collector_specific=collector_type.name in NODE_COLLECTORS,
        )
        for collector_type in COLLECTOR_TYPES
        if collector_type.needs != ProblemCollector.needs
        and not any(isinstance(collector, collector_type) for collector in monitor.collectors)
    ]
