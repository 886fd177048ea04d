"""Slurm's 5,000-node recording, with all three name sets and each node's series."""

import asyncio
import time
from statistics import median, quantiles
from types import SimpleNamespace

import aiohttp
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measurement import (
    MB,
    SCRAPE_HEADERS,
    LatencyProbe,
    count_series,
    fetch_exposition,
    read_cpu_seconds,
    sum_series,
)
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.scenarios.exporter import wait_until_ready
from benchmarks.servers.static import StaticServer, make_fake_slurmctld, read_slurm_bodies
from tests.servers.gpustall import Gpustall
from tests.support.polling import wait_until

REFRESH_COUNT = 9
CLIENT_COUNT = 10
_LAST_ENDPOINT = "/metrics/jobs-users-accts"


def _make_exporter(slurm, *flags):
    names = (f"--slurm.names={name}" for name in ("native", "normalised", "legacy"))
    # Under the default cap, the families with several series a node would be truncated.
    return Gpustall(
        "serve", f"--slurm.url={slurm.url}", *names, "--slurm.per-node", "--metrics.max-series=100000", *flags
    )


def measure_refresh():
    """Fetch, parse, render and compress Slurm's 5,000-node recording: three name sets, per-node on"""
    bodies = [body.decode() for body in read_slurm_bodies("large").values()]
    own_samples, peer_samples = [], []
    with make_fake_slurmctld("large") as slurm, _make_exporter(slurm, "--slurm.interval=3s") as gpustall:
        wait_until_ready(gpustall)
        exposition = _scrape_next_refresh(gpustall, slurm, fetch_exposition(gpustall))
        for _ in range(REFRESH_COUNT):
            cpu, requests = read_cpu_seconds(gpustall), slurm.fetch_state()[_LAST_ENDPOINT]
            exposition = _scrape_next_refresh(gpustall, slurm, exposition)
            own_samples.append((read_cpu_seconds(gpustall) - cpu) / (slurm.fetch_state()[_LAST_ENDPOINT] - requests))
        with LatencyProbe(gpustall) as latency_probe:
            for _ in range(2):
                exposition = _scrape_next_refresh(gpustall, slurm, exposition)
        peer_samples = [_parse_and_render(bodies) for _ in range(REFRESH_COUNT)]
    assert_count("series past a cap", sum_series(exposition, "gpustall_series_overflow"), 0)
    own_ms, peer_ms = median(own_samples) * 1000, median(peer_samples) * 1000
    yield Result("CPU a refresh", own_ms, "ms", peer="prometheus-client", peer_value=peer_ms, ratio_limit=1 / 7)
    yield build_latency_result("two refreshes", latency_probe)
    input_series_count = sum(count_series(body.encode()) for body in bodies)
    output_series_count = count_series(exposition)
    yield f"gpustall renders {output_series_count:,} series; the peer only the {input_series_count:,} in the input"


def _scrape_next_refresh(gpustall, slurm, previous):
    def get_last_success_time(exposition):
        return sum_series(exposition, "gpustall_collector_last_success_timestamp_seconds", "jobs-users-accts")

    requests = slurm.fetch_state()[_LAST_ENDPOINT]
    wait_until(lambda: slurm.fetch_state()[_LAST_ENDPOINT] > requests, interval=0.3)
    time.sleep(0.2)
    return wait_until(
        lambda: (
            get_last_success_time(latest := fetch_exposition(gpustall)) > get_last_success_time(previous) and latest
        ),
        interval=1,
    )


def _parse_and_render(bodies):
    start_time = time.process_time()
    families = [family for body in bodies for family in text_string_to_metric_families(body)]
    generate_latest(SimpleNamespace(collect=lambda: families))
    return time.process_time() - start_time


def measure_concurrent_scrapes():
    """Scrapes at that size by 10 clients at once that do not decompress"""
    with make_fake_slurmctld("large") as slurm, _make_exporter(slurm) as gpustall:
        wait_until_ready(gpustall)
        body = gpustall.get("/metrics", headers=SCRAPE_HEADERS).assert_ok().body
        with StaticServer({"/metrics": body}) as static:
            own_samples, peer_samples = [], []
            # Alternate in short intervals, so that both have the same noise, and long enough to include a refresh.
            for _ in range(8):
                own_samples += asyncio.run(_measure_latencies(gpustall, seconds=2.5))
                peer_samples += asyncio.run(_measure_latencies(static, seconds=2.5))
    yield Result(
        "p99",
        _compute_p99(own_samples),
        "ms",
        peer="aiohttp, the same bytes ready-made",
        peer_value=_compute_p99(peer_samples),
        ratio_limit=2,
    )
    yield Result("slowest", max(own_samples), "ms", limit=250, peer="aiohttp", peer_value=max(peer_samples))
    yield f"{len(own_samples):,} and {len(peer_samples):,} scrapes of {len(body) / MB:.2f} MB"


async def _measure_latencies(server, seconds):
    milliseconds = []
    end = time.perf_counter() + seconds

    async def run_client(session):
        while (start_time := time.perf_counter()) < end:
            async with session.get(f"{server.url}/metrics") as response:
                await response.read()
            milliseconds.append((time.perf_counter() - start_time) * 1000)

    async with aiohttp.ClientSession(headers=SCRAPE_HEADERS, auto_decompress=False, raise_for_status=True) as session:
        await asyncio.gather(*(run_client(session) for _ in range(CLIENT_COUNT)))
    return milliseconds


def _compute_p99(values):
    return quantiles(values, n=100)[-1]
