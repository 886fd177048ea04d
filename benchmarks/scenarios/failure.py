"""Failed work: log requests, the cost of classification, and many finished Jobs."""

import itertools
import json
import sys
import time

from benchmarks.inputs import failed_jobs
from benchmarks.inputs.clusters import AdversarialJobCluster, FailedJobCluster, FinishedJobsCluster
from benchmarks.measurement import MIB, LatencyProbe, fetch_exposition, read_cpu_seconds, read_peak_bytes, sum_series
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.servers.replay import ReplayServer
from gpustall.analysis.errors import classify_cooperatively, classify_text
from gpustall.collectors.failure.log_selection import MAX_LOGS_PER_WORKLOAD
from gpustall.logs.tails import MAX_TAIL_BYTES
from tests.servers.gpustall import Gpustall
from tests.servers.server import run_command
from tests.support.polling import wait_until

_RANK_COUNT = 512
_JOB_COUNT = 50_000


def measure_failed_job():
    """A failed Job of 512 pods: `why`, and `serve` where every log and termination message is slow to classify"""
    with ReplayServer(FailedJobCluster(_RANK_COUNT, 64)) as api:
        flags = ["-n", failed_jobs.NAMESPACE, f"--kubeconfig={api.kubeconfig}", "--output=json"]
        command = [sys.executable, "-m", "gpustall", "why", "job/llm", *flags]
        root = json.loads(run_command(command, environment=api.environment, check=False).stdout)["root_cause"]
        assert_count("the first rank", int(root["objects"][0].rpartition("-")[2]), failed_jobs.FAILED_RANK)
        yield Result("log requests of why", api.fetch_state()["logs"], "", limit=MAX_LOGS_PER_WORKLOAD)
    with (
        ReplayServer(AdversarialJobCluster(_RANK_COUNT, 64)) as api,
        Gpustall("serve", f"--kubeconfig={api.kubeconfig}", "--failure.read-logs") as gpustall,
    ):
        with LatencyProbe(gpustall) as latency_probe:
            _wait_for_failures(gpustall, 1)
            wait_until(lambda: api.fetch_state()["logs"] >= 10, 300, interval=1)
        yield build_latency_result("classifying messages and logs", latency_probe)


def measure_classification():
    """Classifying a log of 512 KiB, the most that is read of a container's, beside one of a quarter of that"""
    classify_text(failed_jobs.OUT_OF_MEMORY)  # Compiles the patterns.
    for name, line in failed_jobs.LOG_LINES.items():
        small, large = (
            _measure_steps(failed_jobs.generate_log(line, size)) for size in (MAX_TAIL_BYTES // 4, MAX_TAIL_BYTES)
        )
        rate, small_rate = sum(large) * MIB / MAX_TAIL_BYTES, 4 * sum(small) * MIB / MAX_TAIL_BYTES
        yield Result(name, rate, "s/MiB", peer="a quarter", peer_value=small_rate, ratio_limit=1.5)
        yield Result(f"{name}, longest step", max(large) * 1000, "ms of CPU", limit=250)


def measure_finished_jobs():
    """`serve` with 50,000 Jobs that have all failed within the hour, each with its own termination message"""
    with (
        ReplayServer(FinishedJobsCluster(_JOB_COUNT, 500)) as api,
        Gpustall("serve", f"--kubeconfig={api.kubeconfig}") as gpustall,
    ):
        with LatencyProbe(gpustall) as latency_probe:
            _wait_for_failures(gpustall, _JOB_COUNT)
        yield build_latency_result("sync and first report", latency_probe)
        yield Result("CPU", read_cpu_seconds(gpustall), "s")
        yield Result("peak memory", read_peak_bytes(gpustall) / MIB, "MiB")
        findings = gpustall.fetch_findings()["findings"]
        yield Result("findings", sum(finding["collector"] == "failure" for finding in findings), "", limit=10)


def _measure_steps(text):
    """Returns the CPU seconds of each step of classifying `text`. The event loop cannot run during a step."""
    times = [time.process_time(), *(time.process_time() for _ in classify_cooperatively(text)), time.process_time()]
    return [end - start for start, end in itertools.pairwise(times)]


def _wait_for_failures(gpustall, count):
    name = "gpustall_failure_affected_workloads"
    wait_until(lambda: sum_series(fetch_exposition(gpustall), name) == count, 300, interval=1)
