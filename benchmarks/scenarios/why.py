"""`gpustall why` for one pod, beside the kubectl command that people would otherwise start with."""

import json
import sys
import time
from statistics import median

from benchmarks.inputs.clusters import BusyCluster
from benchmarks.results import Result, assert_count
from benchmarks.scenarios.sync import CRDS, NODE_COUNT, POD_COUNT, ROUND_COUNT, populate_etcd
from tests.servers.kubernetes import Cluster
from tests.servers.server import run_command

# By pod state: the number of such a pod in `BusyCluster`, and the expected exit code.
_QUERIED_PODS = {"running": (1050, 0), "waiting": (1003, 1), "rejected": (1000, 1)}


def measure_why():
    """`why` for one pod among 20,000 on the real API server, all Kubernetes collectors on"""
    cluster = BusyCluster(POD_COUNT, NODE_COUNT)
    with Cluster() as api:
        for crd in CRDS:
            api.install_crd(*crd)
        populate_etcd(api, cluster)
        rounds = [
            [
                _measure_kubectl(api),
                *(_measure_why_command(api, cluster, *queried_pod) for queried_pod in _QUERIED_PODS.values()),
            ]
            for _ in range(ROUND_COUNT)
        ]
    kubectl, *why_seconds = map(median, zip(*rounds, strict=True))
    for state, seconds in zip(_QUERIED_PODS, why_seconds, strict=True):
        yield Result(f"a {state} pod", seconds, "s", peer="kubectl get pods -A", peer_value=kubectl, ratio_limit=1)


def _measure_kubectl(api):
    start_time = time.perf_counter()
    listed = api.run_kubectl("get", "pods", "-A", "--no-headers")
    seconds = time.perf_counter() - start_time
    assert_count("pods in kubectl's table", listed.stdout.count("\n"), POD_COUNT)
    return seconds


def _measure_why_command(api, cluster, number, exit_code):
    metadata = json.loads(cluster.generate_pod(number))["metadata"]
    flags = ["-n", metadata["namespace"], f"--kubeconfig={api.kubeconfig}", "--output=json"]
    command = [sys.executable, "-m", "gpustall", "why", f"pod/{metadata['name']}", *flags]
    start_time = time.perf_counter()
    result = run_command(command, environment=api.api_server.environment, check=False)
    seconds = time.perf_counter() - start_time
    assert_count("why's exit code", result.returncode, exit_code)
    assert_count("root causes", len(json.loads(result.stdout)["chains"]), exit_code)
    return seconds
