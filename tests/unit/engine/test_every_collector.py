"""Checks the engine's invariants for every registered collector on the simulated cluster."""

import socket
import time
from pathlib import Path

import pytest

import gpustall.collectors
from gpustall.cli.cluster import COLLECTOR_TYPES, build_collectors
from gpustall.cli.demo import serve_all_incidents
from gpustall.collectors.base import ProblemCollector
from gpustall.collectors.registry import COLLECTOR_NAMES, load_collector_types
from gpustall.core.clock import ManualClock
from gpustall.core.cooperative import run_sync
from gpustall.core.metrics import Metrics
from gpustall.core.options import Settings
from gpustall.core.sources import SourceState
from gpustall.demo.incidents.base import AGE_SECONDS
from gpustall.domain.findings import Causes
from gpustall.domain.pods import PODS
from gpustall.engine.readers import read_sources_once
from gpustall.engine.runner import Monitor
from gpustall.kube.credentials import AnonymousCredentials
from tests.support.scrape import Scrape

PACKAGES = Path(gpustall.collectors.__file__).parent
ON_KUBERNETES = [collector_type for collector_type in COLLECTOR_TYPES if collector_type.kinds]
IDS_BY_NAME = {"ids": lambda collector_type: collector_type.name}


async def create_runner(types, *, age=0, is_continuous=True, credentials=None):
    """Returns a runner for `types` that has read the simulated cluster once, with a clock `age` seconds behind."""
    async with serve_all_incidents(Settings()) as (settings, simulated):
        clock = ManualClock(time.time() - age)
        monitor = Monitor(*build_collectors(types, settings, is_continuous=is_continuous, clock=clock), settings)
        await read_sources_once(monitor, credentials or simulated, settings)
    return monitor


def get_up_sources(monitor):
    return {source for collector in monitor.collectors for source in collector.list_sources() if source.up}


def get_finding_states(monitor):
    diagnosis = monitor.diagnose()
    assert not [source.detail for source in diagnosis.sources if source.source == "diagnosis"]
    return {(finding.id, finding.is_confirmed) for finding in diagnosis.findings}


def collect_finding_states(monitor, seconds):
    seen = set()
    for _ in range(seconds // 10):
        monitor.snapshot.clock.advance(10)
        seen |= get_finding_states(monitor)
    return seen


def get_gauge_values(monitor):
    names = {metric.name for collector in monitor.collectors for metric in collector.metrics if metric.type == "gauge"}
    samples = Scrape(monitor.diagnose().render_exposition()).samples
    return {(s.name, *sorted(s.labels.items())): s.value for s in samples if s.name in names | {"gpustall_gpus"}}


@pytest.mark.parametrize("collector", load_collector_types(), **IDS_BY_NAME)
def test_a_collector_is_declared_like_the_others(collector):
    assert issubclass(collector, ProblemCollector) and collector.stage
    assert isinstance(collector.causes, Causes) and isinstance(collector.metrics, Metrics)
    assert "unknown" in {cause.name for cause in collector.causes}
    files = {path.name for path in (PACKAGES / collector.name).glob("*.py")}
    assert files >= {"collector.py", "causes.py", "metrics.py", "problems.py", "remedies.py"}


def test_every_package_is_registered_and_none_builds_findings_itself():
    assert {path.parent.name for path in PACKAGES.glob("*/collector.py")} == set(COLLECTOR_NAMES)
    assert not [path for path in PACKAGES.glob("*/**/*.py") if " Finding(" in path.read_text()]


def test_links_name_causes_that_exist():
    declared = {
        collector_type.name: {cause.name for cause in collector_type.causes}
        for collector_type in load_collector_types()
    }
    matches = [
        match
        for collector_type in load_collector_types()
        for link in collector_type.links
        for match in (link.effect, link.cause)
    ]
    assert matches and not [match for match in matches if not set(match.causes) <= declared.get(match.collector, set())]
    assert {match.collector for match in matches} <= declared.keys()


async def test_no_finding_starts_while_its_source_is_down():
    down, control = [await create_runner(COLLECTOR_TYPES, age=AGE_SECONDS - 1) for _ in range(2)]
    before = get_finding_states(down)
    for source in get_up_sources(down):
        source.record_failure(SourceState.UNREACHABLE, "staged")
    assert collect_finding_states(down, 290) <= before
    assert collect_finding_states(control, 290) - before, (
        "with the sources up, the same wait starts or confirms findings"
    )


@pytest.mark.parametrize("collector", ON_KUBERNETES, **IDS_BY_NAME)
async def test_gauges_keep_their_values_in_an_outage_and_then_go_absent(collector):
    monitor = await create_runner([collector])
    before = get_finding_states(monitor), get_gauge_values(monitor)
    for kind in collector.kinds:
        for source in monitor.snapshot.get_store(kind).sources.values():
            if source.up:
                source.record_failure(SourceState.UNREACHABLE, "staged")
    monitor.snapshot.clock.advance(20)
    assert (
        before[1] and before[1].keys() <= get_gauge_values(monitor).keys() and get_finding_states(monitor) == before[0]
    )
    for source in get_up_sources(monitor):
        source.record_failure(SourceState.UNREACHABLE, "staged")
    monitor.snapshot.clock.advance(3600)
    assert (get_finding_states(monitor), get_gauge_values(monitor)) == (set(), {})


async def test_an_api_server_that_is_down_makes_nothing_look_unconfigured_or_uninstalled():
    def get_idle_sources(monitor):
        return {(source.collector, source.source) for source in monitor.diagnose().sources if source.is_idle}

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable_credentials = AnonymousCredentials(f"http://127.0.0.1:{closed.getsockname()[1]}")
        down = await create_runner(ON_KUBERNETES, is_continuous=False, credentials=unreachable_credentials)
    assert get_idle_sources(down) <= get_idle_sources(await create_runner(ON_KUBERNETES, is_continuous=False))


@pytest.mark.parametrize("is_continuous", [True, False])
async def test_a_diagnosis_changes_no_source_and_can_be_repeated(is_continuous):
    monitor = await create_runner(COLLECTOR_TYPES, is_continuous=is_continuous)

    def capture_state():
        sources = [
            (s.state, s.detail, s.last_success) for collector in monitor.collectors for s in collector.list_sources()
        ]
        return sources, [collector.slot_reader.dump() for collector in monitor.collectors]

    before, first = capture_state(), monitor.diagnose()
    assert capture_state() == before
    assert monitor.diagnose().document == first.document


@pytest.mark.parametrize("collector", ON_KUBERNETES, **IDS_BY_NAME)
async def test_a_collector_declares_every_kind_that_it_reads(collector):
    monitor = await create_runner(COLLECTOR_TYPES, is_continuous=False)
    requested_kinds, objects = set(), monitor.snapshot.objects
    monitor.snapshot.objects = lambda kind: requested_kinds.add(kind) or objects(kind)
    (instance,) = [candidate for candidate in monitor.collectors if candidate.name == collector.name]
    run_sync(instance.build_report(monitor.snapshot.clock.get_wall_time()))
    assert requested_kinds and {kind.name for kind in requested_kinds - set(instance.kinds)} == set()


async def test_every_stage_on_kubernetes_has_an_incident_in_the_demo():
    findings = (await create_runner(COLLECTOR_TYPES, is_continuous=False)).diagnose().findings
    stages = {collector_type.name: collector_type.stage for collector_type in ON_KUBERNETES}
    assert {stages.get(finding.cause.collector) for finding in findings} >= set(stages.values())


@pytest.mark.parametrize("collector", ON_KUBERNETES, **IDS_BY_NAME)
async def test_a_listener_that_raises_costs_only_its_collector_until_the_object_changes(collector):
    class FaultyCollector(collector):
        def __init__(self, snapshot, settings):
            super().__init__(snapshot, settings)
            snapshot.get_store(PODS).subscribe(lambda old, new, initial: new and new.node == "gpu-02" and 1 / 0)

    monitor = await create_runner(
        [FaultyCollector if collector_type is collector else collector_type for collector_type in COLLECTOR_TYPES]
    )
    diagnosis, pods = monitor.diagnose(), monitor.snapshot.objects(PODS)
    assert [source.collector for source in diagnosis.sources if source.is_failing] == [collector.name]
    assert {finding.cause.collector for finding in diagnosis.findings} - {collector.name}
    assert diagnosis.account.states is None
    for pod in [pod for pod in pods if pod.node == "gpu-02"]:
        pods.delete(pod.key)
    assert not [source for source in monitor.diagnose().sources if source.is_failing]
