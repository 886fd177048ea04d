"""The initial list of a large cluster, up to the first complete scrape."""

import base64
import functools
import itertools
import json
import time
from statistics import median
from typing import NamedTuple

from benchmarks.inputs.clusters import BusyCluster, SweepCluster
from benchmarks.measurement import (
    MB,
    MIB,
    LatencyProbe,
    fetch_exposition,
    read_cpu_seconds,
    read_peak_bytes,
    sum_series,
)
from benchmarks.results import Result, assert_count, build_latency_result
from benchmarks.scenarios.exporter import TIMEOUT_SECONDS, make_full_exporter, wait_for_complete_scrape
from benchmarks.servers.kube_state_metrics import KubeStateMetrics
from benchmarks.servers.replay import ReplayServer
from benchmarks.servers.static import make_fake_slurmctld
from tests.servers import web
from tests.servers.gpustall import Gpustall
from tests.servers.kubernetes import Cluster
from tests.support.polling import wait_until

POD_COUNT, NODE_COUNT = 20_000, 1_000
ROUND_COUNT = 3
_GPUSTALL, _PEER, _BASELINE = "gpustall", "kube-state-metrics", "the baseline"
_ETCD_PREFIXES = {"nodes": "minions", **{plural: plural for plural in ("deployments", "replicasets", "events", "pods")}}
CRDS = (
    ("scheduling.volcano.sh/v1beta1", "PodGroup"),
    ("scheduling.volcano.sh/v1beta1", "Queue"),
    ("keda.sh/v1alpha1", "ScaledObject"),
    ("slinky.slurm.net/v1beta1", "NodeSet"),
)
_own_costs = []


class ResourceUsage(NamedTuple):
    cpu: float
    peak_mb: float


def measure_initial_sync(kube_state_metrics, baseline):
    """20,000 pods on 1,000 nodes from the real API server, all collectors on"""
    costs, latency_probe = _measure_sync_costs(kube_state_metrics, baseline)
    own_cost = costs[_GPUSTALL]
    _own_costs.append(own_cost)
    cpu, peak = costs.get(_PEER, (None, None))
    yield Result("CPU, start-up aside", own_cost.cpu, "s", peer=_PEER, peer_value=cpu, ratio_limit=0.65)
    yield Result("peak memory", own_cost.peak_mb, "MB", peer=_PEER, peer_value=peak, ratio_limit=0.15)
    if baseline:
        yield Result("CPU, start-up aside", own_cost.cpu, "s", peer=_BASELINE, peer_value=costs[_BASELINE].cpu)
        yield Result("peak memory", own_cost.peak_mb, "MB", peer=_BASELINE, peer_value=costs[_BASELINE].peak_mb)
    yield build_latency_result("sync and first reports", latency_probe)
    if not kube_state_metrics:
        yield f"these are gpustall's results alone: to compare, give the path of {_PEER} with --kube-state-metrics"


def measure_size_limit():
    """150,000 pods on 5,000 nodes from a replaying API server, then a relist"""
    sync_cost = _own_costs[0] if _own_costs else _measure_sync_costs(None, None)[0][_GPUSTALL]
    cluster = BusyCluster(150_000, 5_000)
    with make_fake_slurmctld("mixed") as slurm:
        with ReplayServer(BusyCluster(0, 0)) as api:
            start_up = _measure_gpustall(api, slurm, BusyCluster(0, 0)).cpu
        with ReplayServer(cluster) as api:
            per_pod = (_measure_gpustall(api, slurm, cluster).cpu - start_up) / cluster.pods * 1e6
            peer_value = sync_cost.cpu / POD_COUNT * 1e6
            yield Result(
                "CPU per pod", per_pod, "µs", peer="the scenario sync", peer_value=peer_value, ratio_limit=1.25
            )
            yield from _measure_relist(api, slurm, cluster)


def _measure_relist(api, slurm, cluster):
    """Yields the latency and memory of a sync and a relist, in a separate run because latency probes cost CPU."""
    with make_full_exporter(api, slurm) as gpustall:
        with LatencyProbe(gpustall) as latency_probe:
            wait_for_complete_scrape(gpustall, cluster)
        yield build_latency_result("sync and first reports", latency_probe)
        lists = api.fetch_state()["lists"]
        with LatencyProbe(gpustall) as latency_probe:
            api.force_relist()
            wait_until(
                lambda: fetch_exposition(gpustall) and api.fetch_state()["lists"] > lists, TIMEOUT_SECONDS, interval=1
            )
            time.sleep(1)
            wait_for_complete_scrape(gpustall, cluster)
        yield build_latency_result("relist", latency_probe)
        yield Result("peak memory, the relist included", read_peak_bytes(gpustall) / MB, "MB", limit=260)


def measure_one_pod_jobs():
    """150,000 one-pod Jobs on 5,000 nodes, each with its own labels and requests"""
    cluster = SweepCluster(150_000, 5_000)
    with (
        make_fake_slurmctld("mixed") as slurm,
        ReplayServer(cluster) as api,
        make_full_exporter(api, slurm) as gpustall,
    ):
        with LatencyProbe(gpustall) as latency_probe:
            wait_for_complete_scrape(gpustall, cluster)
            time.sleep(6)
            fetch_exposition(gpustall)
        yield build_latency_result("sync and first reports", latency_probe)
        yield Result("CPU", read_cpu_seconds(gpustall), "s")
        yield Result("peak memory", read_peak_bytes(gpustall) / MIB, "MiB", limit=380)


def _measure_sync_costs(kube_state_metrics, baseline):
    """Returns the median usage by program, and gpustall's `LatencyProbe`.

    The start-up CPU time, measured on the empty cluster, is subtracted.
    """
    with Cluster() as api, make_fake_slurmctld("mixed") as slurm:
        for crd in CRDS:
            api.install_crd(*crd)
        programs = {_GPUSTALL: functools.partial(_measure_gpustall, api, slurm)}
        if kube_state_metrics:
            programs[_PEER] = functools.partial(_measure_peer, api, kube_state_metrics)
        if baseline:
            programs[_BASELINE] = functools.partial(_measure_baseline, api, slurm, baseline)
        empty = _measure_interleaved(programs, BusyCluster(0, 0))
        populate_etcd(api, BusyCluster(POD_COUNT, NODE_COUNT))
        full = _measure_interleaved(programs, BusyCluster(POD_COUNT, NODE_COUNT))
        with make_full_exporter(api, slurm) as gpustall, LatencyProbe(gpustall) as latency_probe:
            wait_for_complete_scrape(gpustall, BusyCluster(POD_COUNT, NODE_COUNT))
    return {name: ResourceUsage(cost.cpu - empty[name].cpu, cost.peak_mb) for name, cost in full.items()}, latency_probe


def _measure_interleaved(programs, cluster):
    rounds = [[program(cluster) for program in programs.values()] for _ in range(ROUND_COUNT)]
    medians = (ResourceUsage(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True))
    return dict(zip(programs, medians, strict=True))


def _measure_gpustall(api, slurm, cluster):
    with make_full_exporter(api, slurm) as gpustall:
        wait_for_complete_scrape(gpustall, cluster)
        return _read_usage(gpustall)


def _measure_baseline(api, slurm, executable, cluster):
    flags = f"--kubeconfig={api.kubeconfig}", f"--slurm.url={slurm.url}"
    with Gpustall("serve", *flags, executable=executable) as gpustall:
        wait_for_complete_scrape(gpustall, cluster)
        return _read_usage(gpustall)


def _measure_peer(api, executable, cluster):
    with KubeStateMetrics(executable, api.kubeconfig) as peer:
        assert_count(f"pods in {_PEER}", sum_series(fetch_exposition(peer), "kube_pod_info"), cluster.pods)
        return _read_usage(peer)


def _read_usage(server):
    """Returns the CPU time so far, and the peak memory after two more scrapes."""
    cpu = read_cpu_seconds(server)
    for _ in range(2):
        fetch_exposition(server)
    return ResourceUsage(cpu, read_peak_bytes(server) / MB)


def populate_etcd(api, cluster):
    """Writes the objects of `cluster` directly to etcd. Creating them through the API would take minutes."""
    listings = cluster.build_listings()
    for plural, prefix in _ETCD_PREFIXES.items():
        puts = [_build_etcd_put(prefix, item) for item in listings[plural]]
        for batch in itertools.batched(puts, 100, strict=False):
            body = json.dumps({"success": batch})
            web.send_request(f"{api.etcd.url}/v3/kv/txn", method="POST", body=body).assert_ok()

    def count_cached_pods():
        page = api.call("GET", "/api/v1/pods", limit=1)
        return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

    wait_until(lambda: count_cached_pods() == cluster.pods, TIMEOUT_SECONDS, interval=1)


def _build_etcd_put(prefix, item):
    metadata = json.loads(item)["metadata"]
    key = "/".join(filter(None, ("/registry", prefix, metadata.get("namespace"), metadata["name"])))
    return {"requestPut": {"key": base64.b64encode(key.encode()).decode(), "value": base64.b64encode(item).decode()}}
