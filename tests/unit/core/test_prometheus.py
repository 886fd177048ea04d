"""The shared Prometheus client and its settings."""

import math
from pathlib import Path

import pytest
from aiohttp import web

from gpustall.collectors.keda.settings import KedaSettings
from gpustall.core import prometheus
from gpustall.core.options import SettingsError
from gpustall.core.prometheus import PrometheusClient, Sample
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.sources import SourceError, SourceState
from gpustall.demo.loopback import serve_on_loopback
from tests.support.keda_harness import PARSE_ERROR, FakePrometheus, make_vector

SHARED = PrometheusSettings("https://shared:9090", Path("token"), Path("ca.pem"))


async def run_query(response, *, at=None, **settings):
    server = FakePrometheus()
    server.default = response
    async with (
        serve_on_loopback(server.create_application()) as url,
        PrometheusClient(PrometheusSettings(f"{url}/prefix", **settings)) as client,
    ):
        return await client.query("up", at=at), server.requests[0]


def add_warning(response, warning):
    return response[0], response[1] | {"warnings": [warning]}


async def test_a_query_returns_samples_and_sends_the_token_and_the_time(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    samples, request = await run_query(make_vector(2.5, "NaN"), at=1767614400, token_file=tmp_path / "token")
    assert samples[0] == Sample({"job": "copy-0"}, 2.5)
    assert math.isnan(samples[1].value)
    assert (request.path, dict(request.query)) == ("/prefix/api/v1/query", {"query": "up", "time": "1767614400.000"})
    assert request.headers["Authorization"] == "Bearer secret"


async def test_a_query_without_a_time_uses_the_servers_clock_and_accepts_promql_annotations():
    samples, request = await run_query(add_warning(make_vector(1), "PromQL warning: encountered a mix"))
    assert len(samples) == 1
    assert "time" not in request.query


@pytest.mark.parametrize(
    ("response", "state", "message"),
    [
        (PARSE_ERROR, SourceState.ERROR, "unclosed left parenthesis"),
        ((401, {}), SourceState.UNAUTHORIZED, "credentials"),
        ((503, {"status": "error", "error": "timeout"}), SourceState.UNREACHABLE, "503"),
        (lambda: web.Response(text="<html>"), SourceState.INVALID_RESPONSE, "not a query result"),
        (make_vector("many"), SourceState.INVALID_RESPONSE, "not a query result"),
        ((200, {"status": "success", "data": {"resultType": "matrix"}}), SourceState.INVALID_RESPONSE, "query result"),
        (add_warning(make_vector(1), "store eu-1 is down"), SourceState.INVALID_RESPONSE, "incomplete: store eu-1"),
    ],
)
async def test_anything_but_a_complete_vector_is_a_source_error(response, state, message):
    with pytest.raises(SourceError, match=f"Prometheus at http.*{message}") as raised:
        await run_query(response)
    assert raised.value.state is state


async def test_a_response_over_the_limit_is_a_source_error(monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_RESPONSE_BYTES", 100)
    with pytest.raises(SourceError, match="larger than the limit"):
        await run_query(make_vector(1, 2, 3))


@pytest.mark.parametrize(
    "values",
    [{"token_file": Path("t")}, {"url": "http://host?x=1"}, {"url": "http://user:pw@host", "token_file": Path("t")}],
)
def test_conflicting_settings_are_refused(values):
    with pytest.raises(SettingsError, match=r"--prometheus\.url"):
        PrometheusSettings(**values)


def test_keda_uses_the_shared_server_and_its_credentials_by_default():
    server = KedaSettings().find_query_server(SHARED)
    assert (server.url, server.token.path, server.ca_file) == (SHARED.url, SHARED.token_file, SHARED.ca_file)


def test_keda_never_sends_the_shared_credentials_to_another_server():
    assert KedaSettings(prometheus_url="https://other").find_query_server(SHARED) == ("https://other", None, None)
