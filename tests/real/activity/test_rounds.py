"""Stalls that last for days, the cost of successive rounds, and outages of Prometheus."""

import pytest
from yarl import URL

from gpustall.collectors.activity.collector import ActivityCollector
from gpustall.core.prometheus import PrometheusClient
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.supervisor import read_once_supervised
from tests.real.activity.replayed import start_replay
from tests.servers.prometheus import Prometheus
from tests.support.gpu_traces import TRAINING, Exporter, GpuReplay
from tests.support.harness import CollectorHarness, group_by_kind

HANG_MINUTES = 30 * 60
# Their names do not fit in one query.
IDLE_NODES = [f"ip-10-0-{index}-1.eu-central-1.compute.internal" for index in range(25)]
HANGS = {
    "spinning": ("hung_collective", True),
    "stopped": ("host_deadlock", True),
    "spinning-unprofiled": ("hung_collective", False),
    "stopped-unprofiled": ("host_deadlock", False),
}


@pytest.fixture(scope="module")
def replay():
    replay = GpuReplay()
    for node in IDLE_NODES:
        pod = replay.add_pod(node, "idle", replay.add_node(node), kind="StatefulSet", workload="notebook", age=300)
        replay.add_gpu(node, pod, ("notebook_idle", 300), exporter=Exporter(is_profiled=False, interval_seconds=60))
    for name, (trace, is_profiled) in HANGS.items():
        pod = replay.add_pod("a", name, replay.add_node(name), age=HANG_MINUTES + 20)
        exporter = Exporter(is_profiled=is_profiled, interval_seconds=60)
        replay.add_gpu(name, pod, (TRAINING, HANG_MINUTES + 20), (trace, HANG_MINUTES), exporter=exporter)
    replay.add_pod("a", "unmeasured", replay.add_node("unmeasured"), gpus=8)
    return replay


@pytest.fixture(scope="module")
def prometheus(start_shared, replay):
    server = Prometheus()
    replay.write(server)
    return start_shared(server)


class PollingHarness(CollectorHarness):
    """Records the queries, and fails those for which `is_failing` returns True."""

    def __init__(self, replay, prometheus, monkeypatch):
        objects = group_by_kind(replay.objects, ActivityCollector.kinds)
        super().__init__(
            ActivityCollector, objects=objects, now=replay.end, settings=[PrometheusSettings(prometheus.url)]
        )
        (self._poller,) = self.collectors[0].slot_reader.create_history_readers(replay.end)
        self.queries, self.is_failing, send_query = [], lambda expression: False, PrometheusClient.query

        async def record_query(client, expression, *, at):
            self.queries.append(expression)
            if self.is_failing(expression):
                raise SourceError(SourceState.UNREACHABLE, "staged by a test")
            return await send_query(client, expression, at=at)

        monkeypatch.setattr(PrometheusClient, "query", record_query)

    async def poll_causes(self, *, minutes_later=0):
        """Runs a round, and returns the causes by namespace."""
        self.queries.clear()
        self._poller.at += 60 * minutes_later
        await read_once_supervised(self._poller)
        return {finding["namespace"]: finding["cause"] for finding in self.get_findings()}

    def get_source(self):
        return self.collectors[0].slot_reader.sources[0]


@pytest.fixture
def harness(replay, prometheus, monkeypatch):
    return PollingHarness(replay, prometheus, monkeypatch)


async def test_a_hang_of_30_hours_is_still_a_hang_in_the_first_round(harness):
    assert await harness.poll_causes() == dict.fromkeys(HANGS, "hang_suspected") | {"idle": "gpu_idle"}
    assert all("for 30h." in f["summary"] for f in harness.get_findings() if f["cause"] == "hang_suspected")
    scrape = harness.scrape()
    assert scrape.get_value("gpustall_activity_idle_gpus", namespace="stopped", cause="hang_suspected") == 1
    assert scrape.get_value("gpustall_gpus", state="idle") == len(HANGS) + len(IDLE_NODES)
    assert scrape.get_value("gpustall_activity_measured_gpus") == len(HANGS) + len(IDLE_NODES)
    assert scrape.get_value("gpustall_activity_unmeasured_gpus", reason="no_metrics") == 8


async def test_the_queries_are_bounded_and_a_stalls_history_is_read_once(harness):
    query_counts = []
    for _ in range(5):
        await harness.poll_causes()
        query_counts.append(len(harness.queries))
        assert max(len(URL().with_query(query=query).raw_query_string) for query in harness.queries) < 7800
    assert query_counts[0] == 27
    assert query_counts[-1] == 11
    (idle,) = [finding for finding in harness.get_findings() if finding["namespace"] == "idle"]
    assert idle["summary"].endswith("holds 25 GPUs with no activity for at least 5h.")


async def test_a_server_that_refuses_long_ranges_still_gives_the_windows_results(harness):
    harness.is_failing = lambda expression: "[605400s" in expression
    causes = await harness.poll_causes()
    assert (causes["spinning"], causes["idle"]) == ("hang_suspected", "gpu_idle")
    assert harness.get_source().up
    assert "history of stalled GPUs is incomplete" in harness.get_source().last_error


def assert_nothing_is_idle_or_zero(harness):
    samples = harness.scrape().samples
    assert harness.get_findings() == []
    assert not [s for s in samples if s.name.startswith("gpustall_activity_") or s.labels.get("state") == "idle"]


async def test_with_prometheus_down_nothing_is_idle_and_nothing_is_zero(harness):
    harness.is_failing = lambda expression: True
    await harness.poll_causes()
    assert_nothing_is_idle_or_zero(harness)
    assert harness.scrape().get_value("gpustall_collector_up", collector="activity", source="gpu-metrics") == 0


@pytest.mark.parametrize("outage", ["prometheus", "exporters"])
async def test_an_outage_keeps_the_findings_for_max_age_and_resolves_none(harness, outage):
    causes = await harness.poll_causes()
    harness.is_failing = lambda expression: outage == "prometheus"
    assert await harness.poll_causes(minutes_later=3) == causes
    assert not harness.get_source().up
    harness.clock.advance(301)
    assert_nothing_is_idle_or_zero(harness)
    assert not [ended for ended in harness.diagnose().ended_findings if ended.is_resolved]


async def test_a_prometheus_that_never_had_gpu_series_is_no_failure_and_no_zero(harness):
    await harness.poll_causes(minutes_later=60)
    assert harness.get_source().state is SourceState.NOT_INSTALLED
    assert_nothing_is_idle_or_zero(harness)


def test_a_single_run_reads_the_history_of_every_job_that_stopped_hours_ago(start):
    replay, exporter = GpuReplay(), Exporter(interval_seconds=60)
    for node in IDLE_NODES:
        pod = replay.add_pod(node, "ml", replay.add_node(node), workload=node, age=260)
        replay.add_gpu(node, pod, (TRAINING, 260), ("host_deadlock", 240), exporter=exporter)
    assert start_replay(start, replay).list_causes() == ["hang_suspected"] * len(IDLE_NODES)
