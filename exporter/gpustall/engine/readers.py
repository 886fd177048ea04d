"""Connects collectors to their sources, for a single run or continuously."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from gpustall.core.options import Settings
from gpustall.core.sources import SourceState
from gpustall.core.supervisor import Reader, read_once_supervised, run_readers
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.kubectl_target import KubectlTarget
from gpustall.engine.runner import Monitor
from gpustall.kube.client import KubeClient
from gpustall.kube.credentials import Credentials
from gpustall.kube.settings import KubeSettings
from gpustall.kube.watch import ObjectCallback, Watch


@contextlib.asynccontextmanager
async def follow_sources(monitor: Monitor, credentials: Credentials | None, settings: Settings) -> AsyncIterator[None]:
    if credentials:
        # An exporter's findings are read on other machines, and its own kubeconfig is usually read-only.
        monitor.kubectl_target = KubectlTarget(context=credentials.explicit_context)
    async with (
        _create_client(monitor, credentials, settings) as kube,
        run_readers([*_create_watches(monitor, kube, settings), *_create_collector_readers(monitor, kube)]),
    ):
        yield


async def read_sources_once(
    monitor: Monitor, credentials: Credentials | None, settings: Settings, tap: ObjectCallback | None = None
) -> None:
    if credentials:
        monitor.kubectl_target = KubectlTarget(credentials.explicit_kubeconfig, credentials.explicit_context)
    async with _create_client(monitor, credentials, settings) as kube:
        # Reads the objects first, because they determine the requests of the other readers.
        await asyncio.gather(*map(read_once_supervised, _create_watches(monitor, kube, settings, tap)))
        await asyncio.gather(*map(read_once_supervised, _create_collector_readers(monitor, kube)))


async def follow_up_diagnosis(
    monitor: Monitor, credentials: Credentials, settings: Settings, diagnosis: Diagnosis
) -> Diagnosis:
    """Returns `diagnosis`, or a new one if its findings lead a collector to read more."""
    async with KubeClient(credentials, settings.get_group(KubeSettings).timeout) as kube:
        readers = [
            reader
            for collector in monitor.collectors
            for reader in collector.slot_reader.create_follow_up_readers(kube, diagnosis.findings)
        ]
        await asyncio.gather(*map(read_once_supervised, readers))
    return monitor.diagnose() if readers else diagnosis


async def read_history_once(monitor: Monitor, at: float) -> None:
    """Reads what the configured Prometheus had at the Unix time `at`."""
    readers = [
        reader for collector in monitor.collectors for reader in collector.slot_reader.create_history_readers(at)
    ]
    await asyncio.gather(*map(read_once_supervised, readers))


def _create_client(
    monitor: Monitor, credentials: Credentials | None, settings: Settings
) -> contextlib.AbstractAsyncContextManager[KubeClient | None]:
    if credentials is None:
        return contextlib.nullcontext()
    return KubeClient(credentials, settings.get_group(KubeSettings).timeout, monitor.snapshot.clock)


def _create_watches(
    monitor: Monitor, kube: KubeClient | None, settings: Settings, tap: ObjectCallback | None = None
) -> list[Reader]:
    interval = settings.get_group(KubeSettings).discovery_interval
    watches: list[Reader] = []
    for kind in monitor.kinds:
        store = monitor.snapshot.get_store(kind)
        for scope, source in store.sources.items():
            if kube is None:
                source.record_failure(SourceState.NOT_CONFIGURED, "there are no Kubernetes credentials")
            else:
                watches.append(
                    Watch(kube, kind, store, scope, discovery_interval=interval, on_listed=tap, lock=monitor.lock)
                )
    return watches


def _create_collector_readers(monitor: Monitor, kube: KubeClient | None) -> list[Reader]:
    return [reader for collector in monitor.collectors for reader in collector.slot_reader.create_readers(kube)]
