"""The DaemonSet's process."""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import MIB, LatencyProbe, fetch_exposition, read_resident_bytes, sum_series
from benchmarks.results import Result, build_latency_result
from tests.servers.gpustall import Gpustall
from tests.support.nvml import build_stub
from tests.support.polling import wait_until


@contextlib.contextmanager
def start_healthy_probe(*flags):
    with tempfile.TemporaryDirectory() as directory:
        library = build_stub(Path(directory))
        with Gpustall("node", "--node.name=gpu-0000", f"--nvml.library={library}", *flags) as probe:
            wait_until(lambda: sum_series(fetch_exposition(probe), "gpustall_nvml_init_success") == 1)
            yield probe


def measure_node_probe():
    """`gpustall node` on a stub NVML library, after ten probes and scrapes"""
    with start_healthy_probe("--nvml.interval=1s") as probe, LatencyProbe(probe) as latency_probe:
        for _ in range(10):
            time.sleep(1)
            fetch_exposition(probe)
        yield Result("resident memory", read_resident_bytes(probe) / MIB, "MiB", limit=50)
    yield build_latency_result("throughout", latency_probe)
