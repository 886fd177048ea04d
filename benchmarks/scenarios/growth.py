"""How many series there are, and whether they and memory stop growing."""

import re
import time

import yaml

from benchmarks.inputs.clusters import REPLICAS, ChurnCluster, HealthyCluster
from benchmarks.inputs.harness import create_harness
from benchmarks.measurement import MB, LatencyProbe, count_series, fetch_exposition, read_resident_bytes, sum_series
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.scenarios.exporter import TIMEOUT_SECONDS, make_full_exporter, wait_until_ready
from benchmarks.scenarios.node import start_healthy_probe
from benchmarks.servers.replay import ReplayServer
from benchmarks.servers.static import make_fake_slurmctld
from tests.support.polling import wait_until
from tools.manifests import CHART

NODE_COUNT = 500
SERIES_BUDGET = 10_000
SHORT_LIVED_PODS = 1_000_000
_STAGE_COUNT = 10


def measure_series_count():
    """Series beside Slurm's own, for 500 nodes with a Slurm worker each, and Deployments with costs and KEDA"""
    series_by_deployment_count = {deployments: _count_exporter_series(deployments) for deployments in (100, 500)}
    for deployments, series in series_by_deployment_count.items():
        yield Result(f"`gpustall serve`, {deployments} Deployments", series, "series", limit=SERIES_BUDGET)
    with start_healthy_probe() as probe:
        exposition = fetch_exposition(probe)
    served_count, retained_count = count_series(exposition), _count_retained_series(exposition)
    total_count = series_by_deployment_count[100] + NODE_COUNT * retained_count
    yield Result("100 Deployments, and the chart's probe on every node", total_count, "series", limit=SERIES_BUDGET)
    yield f"each probe serves {served_count} series, and the chart's PodMonitor keeps {retained_count}"


def _count_retained_series(exposition):
    [drop] = yaml.safe_load((CHART / "values.yaml").read_text())["podMonitor"]["metricRelabelings"]
    names = re.findall(r"^\w+", exposition.decode(), re.MULTILINE)
    return sum(not re.fullmatch(drop["regex"], name) for name in names)


def _count_exporter_series(deployments):
    diagnosis = create_harness(HealthyCluster(deployments * REPLICAS, NODE_COUNT)).diagnose()
    assert_count("findings", len(diagnosis.findings), 0)
    exposition = diagnosis.render_exposition()
    assert_count("workloads diagnosed", sum_series(exposition, "gpustall_scale_in_workloads"), deployments)
    return count_series(exposition)


def measure_churn():
    """A million short-lived pods, each of a new workload: rejected, waiting, in a gang, or with a deletion cost"""
    cluster = ChurnCluster(2_000, NODE_COUNT)
    memory, series = [], []
    with (
        ReplayServer(cluster) as api,
        make_fake_slurmctld("mixed") as slurm,
        make_full_exporter(api, slurm) as gpustall,
    ):
        wait_until_ready(gpustall)
        with LatencyProbe(gpustall) as latency_probe:
            for stage in range(1, _STAGE_COUNT + 1):
                series.append(
                    count_series(_scrape_after(api, gpustall, cluster, SHORT_LIVED_PODS * stage // _STAGE_COUNT))
                )
                memory.append(read_resident_bytes(gpustall) / MB)
    yield build_latency_result("throughout", latency_probe)
    for description, unit, values in (("memory", "MB", memory), ("series", "series", series)):
        early, late = max(values[: _STAGE_COUNT // 2]), max(values[_STAGE_COUNT // 2 :])
        yield Result(
            f"most {description} in the second half", late, unit, peer="the first", peer_value=early, ratio_limit=1.05
        )
        yield f"{description} after each tenth: {' '.join(f'{value:,.0f}' for value in values)}"


def _scrape_after(api, gpustall, cluster, steps):
    def has_counted_all():
        return sum_series(
            fetch_exposition(gpustall), "gpustall_admission_rejections_total"
        ) == cluster.count_rejections(steps)

    api.release_steps(until=steps)
    wait_until(has_counted_all, TIMEOUT_SECONDS, interval=2)
    time.sleep(1)
    return fetch_exposition(gpustall)
