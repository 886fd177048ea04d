"""Serves the simulated cluster on loopback, and starts and ends its incidents."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.incidents import INCIDENTS
from gpustall.demo.incidents.base import Incident
from gpustall.demo.loopback import serve_on_loopback
from gpustall.demo.prometheus import SimulatedPrometheus
from gpustall.demo.slurmrestd import Slurmrestd

log = logging.getLogger(__name__)

# Fractions of the period. All incidents start active, recover one by one, and later fail again in the same order.
_RECOVERY_PHASE, _FAILURE_PHASE, _PHASE_STEP = 0.3, 0.8, 0.2 / len(INCIDENTS)
_CYCLES_BEFORE_START = 12


class ServerUrls(NamedTuple):
    api_server: str
    slurmctld: str
    slurmrestd: str
    prometheus: str


class Simulation:
    def __init__(self, period: float) -> None:
        self.cluster = SimulatedCluster()
        self._period = period
        self._incidents: list[Incident] = [incident(self.cluster) for incident in INCIDENTS]
        self._active_incidents = set(self._incidents)
        for incident in self._incidents:
            self.cluster.apply_scenario(incident.title, incident.simulate_failure())
        for _ in range(_CYCLES_BEFORE_START):
            self.cluster.run_volcano_cycle()

    @contextlib.asynccontextmanager
    async def serve(self, activity_settings: ActivitySettings) -> AsyncIterator[ServerUrls]:
        async with (
            serve_on_loopback(ApiServer(self.cluster.state).create_application()) as api_server,
            serve_on_loopback(self.cluster.slurm.create_application()) as slurmctld,
            serve_on_loopback(Slurmrestd(self.cluster.slurm).create_application()) as slurmrestd,
            serve_on_loopback(SimulatedPrometheus(self.cluster, activity_settings).create_application()) as prometheus,
        ):
            yield ServerUrls(api_server, slurmctld, slurmrestd, prometheus)

    async def run_incidents(self) -> None:
        start_time = time.monotonic()
        while True:
            await asyncio.sleep(1)
            phase = (time.monotonic() - start_time) / self._period % 1
            for index, incident in enumerate(self._incidents):
                self._set_incident_state(
                    incident, is_active=not _RECOVERY_PHASE <= phase - index * _PHASE_STEP < _FAILURE_PHASE
                )
            for incident in self._active_incidents:
                incident.simulate_tick()
            self.cluster.run_volcano_cycle()

    def _set_incident_state(self, incident: Incident, *, is_active: bool) -> None:
        if is_active != (incident in self._active_incidents):
            self._active_incidents ^= {incident}
            log.info("simulated incident %s. %s", "begins" if is_active else "ends", incident.title)
            self.cluster.apply_scenario(
                incident.title, incident.simulate_failure() if is_active else incident.simulate_recovery()
            )
