"""Pod changes, Events and log lines at the same time, on a cluster at the size limit."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.inputs.clusters import StormCluster
from benchmarks.inputs.volcano_log import generate_log
from benchmarks.measurement import (
    MB,
    LatencyProbe,
    count_series,
    fetch_exposition,
    read_cpu_seconds,
    read_peak_bytes,
    sum_series,
)
from benchmarks.results import Result, build_latency_result
from benchmarks.scenarios.exporter import assert_no_failed_source, make_full_exporter, wait_for_complete_scrape
from benchmarks.scenarios.volcano import compute_count_error
from benchmarks.servers.replay import ReplayServer
from benchmarks.servers.static import make_fake_slurmctld
from gpustall.engine.runner import MAX_DIAGNOSIS_INTERVAL

DURATION_SECONDS = 60
# Maps the seconds between scrapes to the CPU limit in cores.
CPU_LIMIT_BY_INTERVAL = {5: 0.5, 1: None}
EVENTS_PER_SECOND = 500
LINES_PER_SECOND = 20_000
_WRITES_PER_SECOND = 20
_RUNTIME_PREFIX = b"2026-01-05T10:00:00.000000000Z stderr F "


def measure_storm():
    """500 pod changes, 200 Events and 20,000 log lines a second; 22,000 of 150,000 pods wait, fail or cannot start"""
    cluster, steps, chunks = StormCluster(150_000, 5_000), DURATION_SECONDS * EVENTS_PER_SECOND, _generate_log_chunks()
    with ReplayServer(cluster) as api, make_fake_slurmctld("large") as slurm, ThreadPoolExecutor() as writer:
        log_file = api.directory / "scheduler.log"
        log_file.touch()
        with make_full_exporter(api, slurm, f"--volcano.log-file={log_file}") as gpustall:
            with LatencyProbe(gpustall) as latency_probe:
                wait_for_complete_scrape(gpustall, cluster)
            yield build_latency_result("sync and first reports", latency_probe)

            with LatencyProbe(gpustall) as latency_probe:
                api.release_steps(until=steps, per_second=EVENTS_PER_SECOND)
                write_future = writer.submit(_write_at_fixed_rate, log_file, chunks)
                cores = {
                    scrape_interval: _measure_cpu_cores(gpustall, scrape_interval)
                    for scrape_interval in CPU_LIMIT_BY_INTERVAL
                }
                write_future.result()
            for scrape_interval, used in cores.items():
                yield Result(
                    f"CPU, {scrape_interval} s between scrapes",
                    used,
                    "cores",
                    limit=CPU_LIMIT_BY_INTERVAL[scrape_interval],
                )
            yield build_latency_result("in the storm", latency_probe)

            # What the next diagnosis has not counted is lost, or too late to help.
            time.sleep(2 * MAX_DIAGNOSIS_INTERVAL)
            exposition = fetch_exposition(gpustall)
            assert_no_failed_source(exposition)
            with LatencyProbe(gpustall) as latency_probe:
                for path in ("/api/v1/findings", "/"):
                    gpustall.get(path, headers={"Accept-Encoding": "gzip"}).assert_ok()
            yield build_latency_result("serving the findings and the status page", latency_probe)
            peak = read_peak_bytes(gpustall)
    rejections_lost = abs(
        sum_series(exposition, "gpustall_admission_rejections_total") - cluster.count_rejections(steps)
    )
    waiting_lost = abs(sum_series(exposition, "gpustall_unschedulable_pods") - cluster.waiting)
    unpullable_lost = abs(sum_series(exposition, "gpustall_startup_stuck_pods", "image_not_found") - cluster.unpullable)
    lost = rejections_lost + waiting_lost + unpullable_lost + compute_count_error(exposition, b"".join(chunks))
    yield Result("counts lost", lost, "", limit=0)
    yield Result("peak memory", peak / MB, "MB")
    yield f"{count_series(exposition):,} series and {sum_series(exposition, 'gpustall_findings'):,.0f} findings"


def _measure_cpu_cores(gpustall, scrape_interval):
    cpu, start_time = read_cpu_seconds(gpustall), time.monotonic()
    while time.monotonic() + scrape_interval < start_time + DURATION_SECONDS / len(CPU_LIMIT_BY_INTERVAL) - 1:
        time.sleep(scrape_interval)
        fetch_exposition(gpustall)
    return (read_cpu_seconds(gpustall) - cpu) / (time.monotonic() - start_time)


def _generate_log_chunks():
    """Returns the chunks to write: complete scheduling cycles, in a container runtime's log format."""
    lines_per_cycle = generate_log(cycles=1).count(b"\n")
    log = generate_log(cycles=round(DURATION_SECONDS * LINES_PER_SECOND / lines_per_cycle))
    lines = [_RUNTIME_PREFIX + line for line in log.splitlines(keepends=True)]
    return [b"".join(batch) for batch in itertools.batched(lines, LINES_PER_SECOND // _WRITES_PER_SECOND, strict=False)]


def _write_at_fixed_rate(path, chunks):
    start_time = time.monotonic()
    with path.open("ab", buffering=0) as file:
        for count, chunk in enumerate(chunks, 1):
            file.write(chunk)
            time.sleep(max(0, start_time + count / _WRITES_PER_SECOND - time.monotonic()))
