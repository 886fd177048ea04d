"""The cost of reading the activity of every GPU, to gpustall and to Prometheus."""

import json
import subprocess
import time

from benchmarks.inputs.clusters import GpuJobCluster
from benchmarks.measurement import MB, fetch_exposition, read_cpu_seconds, read_peak_bytes, sum_series
from benchmarks.results import Result, assert_count
from benchmarks.scenarios.exporter import TIMEOUT_SECONDS, assert_no_failed_source
from benchmarks.servers.replay import ReplayServer
from gpustall.collectors.activity.settings import ActivitySettings
from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.gpu_traces import DEFAULT_EXPORTER, TRAINING
from tests.support.polling import wait_until

GPU_COUNT, NODE_COUNT, IDLE_NODE_COUNT = 8000, 1000, 20
_ROUND_COUNT = 2
_SCRAPE_INTERVAL_SECONDS = 60
# The series cover the idle window, and continue past the end of the run.
_PAST_SECONDS, _FUTURE_SECONDS = 62 * 60, 20 * 60


def measure_gpu_activity():
    """`activity` on 8,000 one-GPU Jobs, 2% of them idle, with a sample a minute in the real Prometheus"""
    cluster, prometheus = GpuJobCluster(GPU_COUNT, NODE_COUNT), Prometheus()
    _backfill_series(prometheus, cluster)
    with prometheus, ReplayServer(cluster) as api:
        flags = f"--kubeconfig={api.kubeconfig}", f"--prometheus.url={prometheus.url}", "--prometheus.timeout=2m"
        start_cpu = read_cpu_seconds(prometheus)
        with Gpustall("serve", *flags, "--collector.disable-defaults", "--collector.activity") as gpustall:
            round_time = _wait_for_round(gpustall, 0)
            first_time, first_cpu = time.monotonic(), (read_cpu_seconds(gpustall), read_cpu_seconds(prometheus))
            for _ in range(_ROUND_COUNT):
                round_time = _wait_for_round(gpustall, round_time)
            # On a busy machine, rounds are further apart, which must not lower the result.
            seconds = min(time.monotonic() - first_time, _ROUND_COUNT * ActivitySettings().interval)
            exporter_cpu = read_cpu_seconds(gpustall) - first_cpu[0]
            query_cpu = read_cpu_seconds(prometheus) - first_cpu[1]
            exposition = fetch_exposition(gpustall)
            assert_no_failed_source(exposition)
            assert_count("measured GPUs", sum_series(exposition, "gpustall_activity_measured_gpus"), GPU_COUNT)
            idle_count = GPU_COUNT * IDLE_NODE_COUNT // NODE_COUNT
            assert_count("idle GPUs", sum_series(exposition, "gpustall_activity_idle_gpus"), idle_count)
            yield Result("gpustall's CPU, with a scrape every 5 s", exporter_cpu / seconds, "cores", limit=0.03)
            yield Result("gpustall's peak memory", read_peak_bytes(gpustall) / MB, "MB")
        yield Result("Prometheus's CPU for the first round, with history", first_cpu[1] - start_cpu, "s")
        yield Result("Prometheus's CPU for each later round", query_cpu / _ROUND_COUNT, "s")
        yield Result("Prometheus's peak memory", read_peak_bytes(prometheus) / MB, "MB")


def _wait_for_round(gpustall, previous_time):
    """Waits until a round after `previous_time` has been diagnosed, and returns its time."""

    def find_round_time():
        metric = "gpustall_collector_last_success_timestamp_seconds"
        timestamp = sum_series(fetch_exposition(gpustall), metric, 'source="gpu-metrics"')
        return timestamp > previous_time and timestamp

    return wait_until(find_round_time, TIMEOUT_SECONDS, interval=5)


def _backfill_series(prometheus, cluster):
    """Streams the samples to a file, because they would take over 1 GB in memory."""
    now, path = int(time.time()), prometheus.directory / "series.txt"
    timestamps = range(now - _PAST_SECONDS, now + _FUTURE_SECONDS, _SCRAPE_INTERVAL_SECONDS)
    working, idle = (DEFAULT_EXPORTER.convert_trace(trace) for trace in (TRAINING, "notebook_idle"))
    with path.open("w") as file:
        for number in range(GPU_COUNT):
            pod = json.loads(cluster.generate_pod(number))
            labels = DEFAULT_EXPORTER.build_labels(pod["spec"]["nodeName"], number // NODE_COUNT, pod)
            matchers = ",".join(f'{label}="{text}"' for label, text in labels.items())
            for name, values in (idle if number % NODE_COUNT < IDLE_NODE_COUNT else working).items():
                file.writelines(
                    f"{name}{{{matchers}}} {values[index % len(values)]} {timestamp}\n"
                    for index, timestamp in enumerate(timestamps)
                )
        file.write("# EOF\n")
    arguments = "tsdb", "create-blocks-from", "openmetrics", path, prometheus.directory / "data"
    subprocess.run([require_program("promtool"), *arguments], check=True, capture_output=True)
    path.unlink()
