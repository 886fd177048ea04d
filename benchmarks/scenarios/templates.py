"""The cost of diagnosing many pending pods that all have distinct templates."""

import asyncio
import gc
import time
from typing import NamedTuple

from benchmarks.inputs.clusters import NodeSelectorCluster
from benchmarks.inputs.harness import KUBERNETES_COLLECTORS
from benchmarks.measurement import MIB, LatencyProbe, fetch_exposition, read_cpu_seconds, read_peak_bytes, sum_series
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.scenarios.exporter import TIMEOUT_SECONDS, make_full_exporter, wait_for_complete_scrape
from benchmarks.servers.replay import ReplayServer
from benchmarks.servers.static import make_fake_slurmctld
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_node_affinity, make_taint
from tests.support.harness import CollectorHarness
from tests.support.polling import wait_until
from tests.support.scheduling_builders import (
    format_unschedulable_message,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NODE_COUNT = 5_000
TEMPLATES_PER_NODE = 2
_HOST = "kubernetes.io/hostname"

# For each variant: the taints of the nth node, and the constraints of the nth pod.
CONSTRAINT_VARIANTS = {
    "own requests": (lambda n: [], lambda n: {}),
    "pinned to deleted hosts": (lambda n: [], lambda n: {"nodeSelector": {_HOST: f"gone-{n}"}}),
    "own label keys": (lambda n: [], lambda n: {"nodeSelector": {f"example.com/dataset-{n}": "cached"}}),
    "20 excluded hosts each": (
        lambda n: [],
        lambda n: {"affinity": make_node_affinity([(_HOST, "NotIn", *(f"gpu-{n // 2 + k:04}" for k in range(20)))])},
    ),
    "a distinct taint on every fifth node": (lambda n: [] if n % 5 else [make_taint("ticket", str(n))], lambda n: {}),
    "a distinct taint on every node, and own tolerations": (
        lambda n: [make_taint(f"ticket-{n}")],
        lambda n: {"tolerations": [{"key": f"closed-ticket-{n}", "operator": "Exists"}]},
    ),
}


class _Cost(NamedTuple):
    cpu: float
    longest_pause: float


def measure_distinct_templates():
    """10,000 distinct waiting templates on 5,000 full nodes"""
    for variant, (taints, constraints) in CONSTRAINT_VARIANTS.items():
        small_cost, full_cost = (
            _measure_diagnosis(_create_harness(size, taints, constraints), size)
            for size in (NODE_COUNT // 10, NODE_COUNT)
        )
        peer = "a tenth of both sizes"
        yield Result(
            f"first diagnosis, {variant}", full_cost.cpu, "CPU s", peer=peer, peer_value=small_cost.cpu, ratio_limit=15
        )
        yield Result("its longest pause of the event loop", full_cost.longest_pause * 1000, "ms", limit=250)


def measure_label_change():
    """5,000 nodes get the label that 10,000 distinct templates wait for"""
    cluster = NodeSelectorCluster(NODE_COUNT * TEMPLATES_PER_NODE, NODE_COUNT)

    def have_all_cause(cause):
        return sum_series(fetch_exposition(gpustall), "gpustall_findings", f'cause="{cause}"') == cluster.waiting

    with (
        make_fake_slurmctld("mixed") as slurm,
        ReplayServer(cluster) as api,
        make_full_exporter(api, slurm) as gpustall,
    ):
        with LatencyProbe(gpustall) as latency_probe:
            wait_for_complete_scrape(gpustall, cluster)
            wait_until(lambda: have_all_cause("node_selector"), TIMEOUT_SECONDS, interval=1)
            start_time, cpu = time.monotonic(), read_cpu_seconds(gpustall)
            api.release_steps(until=cluster.nodes)
            wait_until(lambda: have_all_cause("insufficient_gpu"), TIMEOUT_SECONDS, interval=0.25)
            yield Result(
                "from the first label to the last correct diagnosis", time.monotonic() - start_time, "s", limit=15
            )
            yield Result("CPU in that time", read_cpu_seconds(gpustall) - cpu, "s")
            time.sleep(6)
        yield build_latency_result("throughout", latency_probe)
        yield Result("peak memory", read_peak_bytes(gpustall) / MIB, "MiB")


def _generate_node(number, **options):
    return make_worker_node(f"gpu-{number:04}", gpus=8, cpu=192, **options)


def _create_harness(size, taints, constraints):
    message = format_unschedulable_message(size, f"{size} Insufficient {GPU}")
    running_pods = (make_running_pod(f"resident-{n}", f"gpu-{n:04}", {GPU: 8}) for n in range(size))
    waiting = (
        make_pending_pod(
            f"p{n}", message, requests={"cpu": f"{1000 + n}m", GPU: 1}, owner=f"StatefulSet/s{n}", **constraints(n)
        )
        for n in range(size * TEMPLATES_PER_NODE)
    )
    harness = CollectorHarness(*KUBERNETES_COLLECTORS)
    harness.put(NODES, *(_generate_node(n, taints=taints(n)) for n in range(size)))
    harness.put(PODS, *running_pods, *waiting)
    return harness


def _measure_diagnosis(harness, size):
    """Returns the cost of one diagnosis without garbage collection: `serve` runs full collections on a timer."""
    gc.collect()
    gc.disable()
    try:
        findings, cost = asyncio.run(_run_timed_diagnosis(harness))
    finally:
        gc.enable()
    assert_count("findings", len(findings), size * TEMPLATES_PER_NODE)
    return cost


async def _run_timed_diagnosis(harness):
    started, longest = time.process_time(), 0.0
    diagnosis = asyncio.create_task(harness.monitor.get_current_diagnosis())
    while not diagnosis.done():
        slice_start_time = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - slice_start_time)
    return diagnosis.result().findings, _Cost(time.process_time() - started, longest)
