"""`gpustall demo`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import click

from gpustall.cli.cluster import CLUSTER_GROUPS, DIAGNOSIS_GROUPS, build_collectors, list_configured_collectors
from gpustall.cli.server import run_exporter, run_until_stopped
from gpustall.cli.settings import SettingsCommand, apply_fallbacks, drop_sources
from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.collectors.nvml.collector import NvmlCollector
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.options import DURATION, Settings, declare_option
from gpustall.core.text import format_duration
from gpustall.demo.incidents import INCIDENTS
from gpustall.demo.incidents.keda import PROMETHEUS_IN_CLUSTER
from gpustall.demo.simulation import ServerUrls, Simulation
from gpustall.engine.readers import follow_sources
from gpustall.engine.runner import Monitor
from gpustall.kube.credentials import AnonymousCredentials, Credentials
from gpustall.web.server import Server
from gpustall.web.settings import SERVE_PORT, WebSettings

# Short enough that an incident and its recovery show within seconds.
_TIMING_SETTINGS = {
    "slurm.interval": "2s",
    "keda.interval": "2s",
    "keda.grace": "3s",
    "volcano.grace": "3s",
    "admission.sustain": "3s",
    "admission.window": "10s",
    "capacity.grace": "3s",
    "activity.interval": "2s",
}


@dataclass(frozen=True)
class DemoSettings:
    period: float = declare_option(
        "demo.period",
        DURATION,
        "The length of one cycle, in which the incidents recover and then return.",
        default="5m",
    )


def run_demo(settings: Settings) -> None:
    """Run the exporter on a simulated cluster with example incidents.

    It uses the real collectors, and needs no cluster, GPU or network.
    """
    run_until_stopped(_serve_simulation(settings))


async def _serve_simulation(settings: Settings) -> None:
    period = settings.get_group(DemoSettings).period
    simulation = Simulation(period)
    notice = (
        f"This cluster is simulated. Its {len(INCIDENTS)} incidents recover, then come back, every "
        f"{format_duration(period)}."
    )

    def print_urls(urls: Sequence[str]) -> None:
        click.echo("\n".join([notice, *(f"  {n}. {incident.title}" for n, incident in enumerate(INCIDENTS, 1))]))
        click.echo(f"Status page: {urls[0]}/\nMetrics:     {urls[0]}{web.telemetry_path}\nCtrl-C stops it.")

    async with simulation.serve(settings.get_group(ActivitySettings)) as addresses:
        settings, web = _build_simulation_settings(addresses, settings), settings.get_group(WebSettings)
        # The simulated probes run in this process, so that it also serves their series.
        types = list_configured_collectors(settings, has_kubernetes=True)
        snapshot, collectors = build_collectors([item for item in types if item.name != NvmlCollector.name], settings)
        probes = NvmlCollector(snapshot, Settings(NvmlSettings(interval=2)), simulation.cluster.create_probes())
        monitor = Monitor(snapshot, [*collectors, probes], settings)
        server = Server(monitor, web, SERVE_PORT, notice=notice)
        simulation_task = asyncio.create_task(simulation.run_incidents())
        try:
            sources = follow_sources(monitor, AnonymousCredentials(addresses.api_server), settings)
            await run_exporter(server, monitor, settings, sources, print_urls)
        finally:
            simulation_task.cancel()


@contextlib.asynccontextmanager
async def serve_all_incidents(settings: Settings) -> AsyncIterator[tuple[Settings, Credentials]]:
    """Yields the settings and credentials for the simulated cluster, paused with every incident active."""
    async with Simulation(DemoSettings().period).serve(settings.get_group(ActivitySettings)) as addresses:
        yield _build_simulation_settings(addresses, settings), AnonymousCredentials(addresses.api_server)


def _build_simulation_settings(addresses: ServerUrls, settings: Settings) -> Settings:
    """Returns `settings` with the simulation's `addresses` in place of any real source."""
    simulated = {
        "slurm.url": addresses.slurmctld,
        "slurm.rest-url": addresses.slurmrestd,
        "slurm.cluster": "simulated",
        "prometheus.url": addresses.prometheus,
        "keda.prometheus-address": PROMETHEUS_IN_CLUSTER,
    }
    fallbacks = {name: [value] for name, value in (_TIMING_SETTINGS | simulated).items()}
    return apply_fallbacks(drop_sources(settings, DIAGNOSIS_GROUPS), DIAGNOSIS_GROUPS, fallbacks, "the demo")


command = SettingsCommand("demo", run_demo, [DemoSettings, WebSettings, *CLUSTER_GROUPS])
