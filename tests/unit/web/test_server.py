import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpustall.collectors.base import ProblemCollector
from gpustall.core.exposition import ExpositionFormat, build_series_block
from gpustall.core.metrics import MetricsSettings, declare_gauge
from gpustall.core.options import SettingsError
from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from gpustall.web.negotiation import accepts_gzip, choose_format
from gpustall.web.server import Server
from gpustall.web.settings import Address, WebSettings
from tests.support.harness import CollectorHarness
from tests.support.scrape import Scrape

COUNT = declare_gauge("gpustall_test_pods", "Pods.", "namespace", additive=True)
PROMETHEUS_3 = (
    "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,application/openmetrics-text;version=0.0.1;"
    "q=0.5,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,text/plain;version=0.0.4;q=0.3,*/*;q=0.2"
)


class CountingCollector(ProblemCollector):
    name, summary, metrics, causes, kinds, endpoints = "counting", "", (COUNT,), (), (PODS,), ("pods",)
    reports = 0

    def diagnose(self, report, now):
        self.reports += 1
        if (pods := self.snapshot.objects(PODS)) is not None:
            for pod in pods:
                report.add(COUNT, namespace=pod.namespace)
            report.endpoints["pods"] = build_series_block(COUNT, {("all",): 1})
        yield None


class CrashingCollector(CountingCollector):
    name, endpoints = "crashing", ()

    def diagnose(self, report, now):
        raise ZeroDivisionError


@pytest.fixture
def harness():
    return CollectorHarness(CrashingCollector, CountingCollector, settings=[MetricsSettings(max_series=2)])


@pytest.fixture
async def client(harness):
    async with TestClient(TestServer(Server(harness.monitor, WebSettings(), 0).create_application())) as client:
        yield client


def add_pods(harness, namespaces):
    harness.put(PODS, *({"metadata": {"name": "p", "namespace": namespace}} for namespace in namespaces))


async def scrape_metrics(harness, client):
    harness.clock.advance(1)
    return Scrape(await (await client.get("/metrics")).text())


@pytest.mark.parametrize(
    ("accept", "format"),
    [
        ("", ExpositionFormat.TEXT),
        (PROMETHEUS_3, ExpositionFormat.OPENMETRICS),
        ("application/openmetrics-text;q=0.1, text/plain;q=0.9", ExpositionFormat.TEXT),
        ("application/openmetrics-text;q=0", ExpositionFormat.TEXT),
        ("application/openmetrics-text;version=2.0.0", ExpositionFormat.TEXT),
        ("application/openmetrics-text;q=x;;=", ExpositionFormat.TEXT),
    ],
)
def test_the_format_follows_the_weights(accept, format):
    assert choose_format(accept) is format


def test_gzip_follows_the_weights():
    assert [accepts_gzip(value) for value in ("br, GZIP", "*", "", "gzip;q=0, *")] == [True, True, False, False]


async def test_a_scrape_is_negotiated(client):
    response = await client.get("/metrics", headers={"Accept": PROMETHEUS_3, "Accept-Encoding": "gzip"})
    assert (response.headers["Content-Type"], response.headers["Content-Encoding"]) == (
        ExpositionFormat.OPENMETRICS.value,
        "gzip",
    )
    assert (await response.text()).endswith("\n# EOF\n")


async def test_scrapes_within_a_second_share_one_report(harness, client):
    for _ in range(3):
        await client.get("/metrics")
    await scrape_metrics(harness, client)
    assert harness.collectors[1].reports == 2


async def test_a_failed_source_says_so_at_once_and_goes_absent_later(harness, client):
    add_pods(harness, "a")
    harness.fail(PODS, SourceState.FORBIDDEN)
    metrics = await scrape_metrics(harness, client)
    assert metrics.get_value("gpustall_collector_up", collector="counting") == 0
    assert metrics.get_value("gpustall_collector_source_state", collector="counting", state="forbidden") == 1
    assert metrics.get_value("gpustall_test_pods") == 1
    harness.clock.advance(300)
    assert (await scrape_metrics(harness, client)).get_value("gpustall_test_pods") is None
    assert [(await client.get(path)).status for path in ("/metrics/pods", "/-/healthy", "/-/ready")] == [503, 200, 200]


async def test_what_is_not_installed_is_neither_up_nor_down(harness, client):
    add_pods(harness, "a")
    harness.fail(PODS, SourceState.NOT_INSTALLED)
    names = {s.name for s in (await scrape_metrics(harness, client)).samples if s.labels.get("collector") == "counting"}
    assert names == {"gpustall_collector_source_state"}


async def test_a_collector_that_crashes_costs_only_itself(harness, client):
    add_pods(harness, "abcd")
    metrics = await scrape_metrics(harness, client)
    assert metrics.get_value("gpustall_collector_up", collector="crashing", source="diagnosis") == 0
    assert metrics.get_total("gpustall_test_pods") == 4
    assert metrics.get_value("gpustall_series_overflow", metric="gpustall_test_pods") == 2


async def test_readiness_waits_for_the_first_try(harness, client):
    assert [(await client.get(path)).status for path in ("/-/healthy", "/-/ready")] == [200, 503]
    add_pods(harness, "")
    assert (await client.get("/-/ready")).status == 200


async def test_a_port_in_use_is_named(harness, client):
    conflicting_settings = WebSettings(addresses=(Address("127.0.0.1", client.port),))
    with pytest.raises(SettingsError, match=f"127.0.0.1:{client.port}: address already in use"):
        async with Server(harness.monitor, conflicting_settings, 0).listen():
            pass


async def test_scrapes_past_the_limit_are_refused_while_health_still_answers(harness):
    server = Server(harness.monitor, WebSettings(max_requests=1), 0)
    async with TestClient(TestServer(server.create_application())) as client:
        async with harness.monitor.lock:
            scrapes = [asyncio.ensure_future(client.get("/metrics")) for _ in range(2)]
            (refused,), (waiting,) = await asyncio.wait(scrapes, return_when=asyncio.FIRST_COMPLETED)
            assert (refused.result().status, (await client.get("/-/healthy")).status) == (503, 200)
        assert (await waiting).status == 200
