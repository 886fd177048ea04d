"""A finding is resolved only by sources that are up, and keeps its id through an outage."""

import time

import pytest

from gpustall.cli.cluster import COLLECTOR_TYPES, build_collectors
from gpustall.cli.demo import serve_all_incidents
from gpustall.collectors.nvml.collector import NvmlCollector
from gpustall.core.clock import ManualClock
from gpustall.core.options import Settings
from gpustall.core.sources import SourceState
from gpustall.demo.simulation import Simulation
from gpustall.domain.source_recovery import SETTLING_SECONDS
from gpustall.engine.readers import read_sources_once
from gpustall.engine.runner import Monitor

# Longer than every max-age.
OUTAGE_STEPS = (1, 400, 400)
RECOVERY_STEPS = (1, SETTLING_SECONDS, 1)
# By design, the slurm collector reports these symptoms in place of slurm_queue's findings while slurmrestd is down.
FALLBACK_PREFIXES = ("slurm-nodes_", "slurm-jobs_beside_idle_nodes-")


class OutageHarness:
    """Every collector on the simulated cluster, with a baseline in which all grace periods have elapsed."""

    async def start(self):
        async with serve_all_incidents(Settings()) as (settings, credentials):
            self.clock = ManualClock(time.time())
            types = [collector_type for collector_type in COLLECTOR_TYPES if collector_type.name != NvmlCollector.name]
            snapshot, collectors = build_collectors(types, settings, clock=self.clock)
            probes = NvmlCollector(snapshot, Settings(), Simulation(300).cluster.create_probes())
            self.monitor = Monitor(snapshot, [*collectors, probes], settings)
            await read_sources_once(self.monitor, credentials, settings)
        collectors = self.monitor.collectors
        self.sources = {
            source: collector for collector in collectors for source in collector.list_sources() if source.up
        }
        for _ in range(3):
            self.clock.advance(1800)
            self.baseline = self.monitor.diagnose()
        self.finding_ids = {finding.id for finding in self.baseline.findings}
        self.ended_ids = {ended.finding.id for ended in self.baseline.ended_findings}
        self.nonzero_gauges = {key for key, value in self.get_gauges(self.baseline).items() if value}
        return self

    def get_gauges(self, diagnosis):
        metrics = [metric for collector in self.monitor.collectors for metric in collector.metrics]
        names = {metric.name for metric in metrics if metric.type == "gauge"} | {"gpustall_gpus"}
        lines = (line.rpartition(" ") for line in diagnosis.render_exposition().decode().splitlines())
        return {series: float(value) for series, _, value in lines if series.partition("{")[0] in names}

    def fail_sources(self, *sources):
        for source in sources:
            source.record_success()
            source.record_failure(SourceState.UNREACHABLE, "staged")

    def check_steps(self, steps):
        """Advances the clock by each of `steps`, checks each diagnosis, and returns the last."""
        for seconds in steps:
            self.clock.advance(seconds)
            diagnosis = self.monitor.diagnose()
            down = sorted({source.title for source in diagnosis.sources if source.is_failing})
            resolved_ids = {ended.finding.id for ended in diagnosis.ended_findings if ended.is_resolved}
            assert not resolved_ids - self.ended_ids, down
            new_ids = {finding.id for finding in diagnosis.findings} - self.finding_ids
            assert not [id for id in new_ids if not id.startswith(FALLBACK_PREFIXES)], down
            gauges = self.get_gauges(diagnosis)
            assert not [key for key in self.nonzero_gauges if gauges.get(key) == 0], down
        return diagnosis

    def check_recovery(self):
        diagnosis = self.check_steps(RECOVERY_STEPS)
        assert describe_findings(diagnosis) == describe_findings(self.baseline)
        assert not [ended.finding.id for ended in diagnosis.ended_findings if ended.is_provisional]


def describe_findings(diagnosis):
    return {finding.id: (finding.is_confirmed, finding.caused_by, finding.gpus) for finding in diagnosis.findings}


@pytest.fixture
async def harness():
    return await OutageHarness().start()


@pytest.mark.parametrize("name", [collector.name for collector in COLLECTOR_TYPES])
async def test_no_outage_of_one_source_resolves_a_finding_changes_its_id_or_zeroes_a_gauge(harness, name):
    # A source that several collectors share is tested with the last of them.
    for source in [source for source, collector in harness.sources.items() if collector.name == name]:
        harness.fail_sources(source)
        harness.check_steps(OUTAGE_STEPS)
        source.record_success()
        harness.check_recovery()


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("interval", [2, 100])
async def test_sources_that_return_one_by_one_resolve_nothing(harness, order, interval):
    harness.fail_sources(*harness.sources)
    harness.check_steps(OUTAGE_STEPS)
    for source in order(harness.sources):
        source.record_success()
        harness.check_steps([interval])
    harness.check_recovery()


async def test_a_collector_that_crashes_resolves_nothing(harness, monkeypatch):
    for collector in harness.monitor.collectors:
        with monkeypatch.context() as patch:
            patch.setattr(collector, "diagnose", lambda report, now: (1 / 0 for _ in range(1)))
            harness.check_steps(OUTAGE_STEPS)
        harness.check_recovery()
