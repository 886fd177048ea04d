"""The real readers follow the simulated cluster while one endpoint fails for longer than its max-age."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from gpustall.cli.cluster import COLLECTOR_TYPES, DIAGNOSIS_GROUPS, build_collectors
from gpustall.cli.demo import serve_all_incidents
from gpustall.cli.settings import apply_fallbacks
from gpustall.core.options import Settings
from gpustall.demo import simulation
from gpustall.demo.loopback import serve_on_loopback
from gpustall.engine.readers import follow_sources
from gpustall.engine.runner import Monitor
from tests.support.polling import wait_until_async
from tests.support.scrape import Scrape

FLAGS = {"kube.max-age": ["2s"], "kube.timeout": ["6s"], "keda.max-age": ["2s"], "admission.window": ["1h"]}


@contextlib.asynccontextmanager
async def follow_simulation(monkeypatch, failing_paths):
    """Yields a monitor. The simulated servers answer 503 for `failing_paths`, which can be changed."""

    @web.middleware
    async def inject_failure(request, handler):
        return web.Response(status=503) if request.path in failing_paths else await handler(request)

    def serve_with_failures(app):
        app.middlewares.append(inject_failure)
        return serve_on_loopback(app)

    monkeypatch.setattr(simulation, "serve_on_loopback", serve_with_failures)
    flags = apply_fallbacks(Settings(), DIAGNOSIS_GROUPS, FLAGS, "the test")
    async with serve_all_incidents(flags) as (settings, credentials):
        monitor = Monitor(*build_collectors(COLLECTOR_TYPES, settings), settings)
        async with follow_sources(monitor, credentials, settings):
            yield monitor


def get_confirmed_ids(diagnosis):
    return {finding.id for finding in diagnosis.findings if finding.is_confirmed}


def get_zero_flags(diagnosis):
    samples = Scrape(diagnosis.render_exposition()).samples
    return {(s.name, *sorted(s.labels.items())): s.value == 0 for s in samples if "_collector_" not in s.name}


@pytest.mark.parametrize("path", ["/api/v1/pods", "/api/v1/query"])
async def test_a_long_outage_resolves_nothing(monkeypatch, path):
    failing_paths = set()
    async with follow_simulation(monkeypatch, failing_paths) as monitor:
        await wait_until_async(lambda: monitor.is_ready)
        for _ in range(16):
            await asyncio.sleep(0.5)
            baseline = monitor.diagnose()
        ended_ids = {ended.finding.id for ended in baseline.ended_findings}
        was_zero = get_zero_flags(baseline)

        def diagnose_and_check():
            diagnosis = monitor.diagnose()
            assert {ended.finding.id for ended in diagnosis.ended_findings if ended.is_resolved} <= ended_ids
            assert get_confirmed_ids(diagnosis) <= {finding.id for finding in baseline.findings}
            zeros = [key for key, is_zero in get_zero_flags(diagnosis).items() if is_zero]
            assert not [key for key in zeros if was_zero.get(key) is False]
            return diagnosis

        async def check_until(predicate):
            async with asyncio.timeout(60):
                while not predicate(diagnose_and_check()):
                    await asyncio.sleep(0.5)

        failing_paths.add(path)
        await check_until(lambda diagnosis: not get_confirmed_ids(diagnosis) >= get_confirmed_ids(baseline))
        for _ in range(8):
            await asyncio.sleep(0.5)
            diagnose_and_check()
        failing_paths.clear()
        await check_until(lambda diagnosis: get_confirmed_ids(diagnosis) >= get_confirmed_ids(baseline))
