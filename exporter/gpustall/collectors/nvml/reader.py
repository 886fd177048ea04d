"""Probes each node at an interval, unless it is paused."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpustall.collectors.base import SlotReader
from gpustall.collectors.nvml.result import Probe, ProbeResult
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.poller import Poller
from gpustall.core.sources import Source, SourceState
from gpustall.domain.snapshot import Slot, Snapshot
lazy from gpustall.kube.client import KubeClient


class TimedResult(NamedTuple):
    result: ProbeResult
    duration: float


class ProbePoller(Poller):
    """Runs one node's probe. The source is up if the probe ran, even if the result is a driver failure."""

    def __init__(self, name: str, probe: Probe, settings: NvmlSettings, snapshot: Snapshot) -> None:
        super().__init__(settings.interval)
        self.slot: Slot[TimedResult] = Slot(name)
        self._source = Source(name, snapshot.clock, max_age=2 * (settings.interval + settings.timeout))
        self._probe = probe
        self._pause_file = settings.pause_file
        self._snapshot = snapshot

    @property
    def sources(self) -> Sequence[Source]:
        return (self._source,)

    async def read_once(self) -> None:
        if self.is_paused():
            return
        start_time = self._snapshot.clock.get_monotonic_time()
        result = await self._probe()
        # Discards the result if a pause began during the probe, because driver maintenance may have affected it.
        if not self.is_paused():
            self._snapshot.put(
                self.slot, TimedResult(result, self._snapshot.clock.get_monotonic_time() - start_time), self._source
            )
            self._source.record_success()

    def compute_delay(self, duration: float) -> float:
        return self.interval

    def is_paused(self) -> bool:
        if paused := os.path.lexists(self._pause_file):
            self._source.record_failure(SourceState.PAUSED, f"{self._pause_file} exists; remove it to resume probing")
        return paused


class NvmlReader(SlotReader):
    def __init__(self, probes: Mapping[str, Probe], settings: NvmlSettings, snapshot: Snapshot) -> None:
        self.pollers = {
            node: ProbePoller("nvml" if len(probes) == 1 else f"nvml/{node}", probe, settings, snapshot)
            for node, probe in probes.items()
        }
        self.sources = [source for poller in self.pollers.values() for source in poller.sources]

    def create_readers(self, kube: KubeClient | None) -> Sequence[Poller]:
        return list(self.pollers.values())
