"""A live `why` that stops early gives the state and warnings of a full read."""

import asyncio
import json
import re
import time
from datetime import datetime

import pytest
from aiohttp import web

from gpustall.collectors.keda.scalers import SCALER_KINDS
from gpustall.demo.api_server import ApiServer
from gpustall.demo.cluster_state import ClusterState, Resource
from gpustall.demo.loopback import serve_on_loopback
from gpustall.domain.events import EVENTS
from gpustall.domain.kueue_workloads import WORKLOADS
from gpustall.why.readers import WORKLOAD_KINDS
from tests.support.builders import GPU, format_timestamp, make_rejected_status
from tests.support.doctor import get_why_result
from tests.support.kubeconfig import write_kubeconfig
from tests.support.startup_builders import NOW, format_time_ago, make_gpu_node
from tests.unit.why.builders import (
    make_cluster,
    make_finished_pod,
    make_ml_object,
    make_owned_pod,
    make_preemption_event,
    make_restarted_container,
    make_scaled_object,
)

JOB = make_ml_object("Job", "x", status={"active": 1})
POD = make_owned_pod(JOB, "x-sv2qp", gpus=1)
STATEFUL_SET = make_ml_object("StatefulSet", "x", status={"replicas": 1})
DEPLOYMENT = make_ml_object("Deployment", "x", spec={"replicas": 1}, status={"replicas": 1})
DEGRADED_NODE = make_gpu_node("a", allocatable={"cpu": 96, "pods": 110, GPU: 7})
INSTANCE_TYPE = {"node.kubernetes.io/instance-type": "p5.48xlarge"}
SMALLER_THAN_PEERS = [make_gpu_node(name, gpus=7 if name == "a" else 8, labels=INSTANCE_TYPE) for name in "abc"]
EQUAL_PEERS = [make_gpu_node(name, labels=INSTANCE_TYPE) for name in "abc"]
RESTARTING_NEIGHBOUR = make_owned_pod(None, "neighbour", make_restarted_container(5))
NVML_ERROR = "Allocate failed due to rpc error: nvml: failed to initialize NVML: Unknown Error, which is unexpected"


def make_rejected_neighbour(index):
    pod = make_owned_pod(None, f"rejected-{index}", gpus=1, age=30 + 10 * index)
    pod["metadata"]["namespace"] = "other"
    return pod | {"status": make_rejected_status(NVML_ERROR, started=format_time_ago(30 + 10 * index))}


REJECTED_NEIGHBOURS = [make_rejected_neighbour(index) for index in range(6)]


def shift_to_present(objects):
    """Returns `objects` with each timestamp moved by the time from NOW to the present."""
    offset = time.time() - NOW
    return json.loads(
        re.sub(
            r"\d{4}-\d\d-\d\dT[\d:]{8}Z",
            lambda match: format_timestamp(datetime.fromisoformat(match[0]).timestamp() + offset),
            json.dumps(objects),
        )
    )


async def query_live_cluster(name, objects, directory):
    """Returns the JSON of `why name` on a simulated API server that has `objects`, and the paths that it requested."""
    state, paths = ClusterState(), []
    for kind in (*WORKLOAD_KINDS, *SCALER_KINDS, WORKLOADS, EVENTS):
        api_version = kind.format_api_version(kind.versions[0])
        state.install(Resource(api_version, kind.kind, kind.plural, kind.is_namespaced, kind.kind == "Deployment"))
    for item in objects:
        state.put(item)

    @web.middleware
    async def record_path(request, handler):
        paths.append(request.path)
        return await handler(request)

    application = ApiServer(state).create_application()
    application.middlewares.append(record_path)
    async with serve_on_loopback(application) as url:
        kubeconfig = write_kubeconfig(directory, {}, url)
        return await asyncio.to_thread(get_why_result, name, "-n", "ml", "--kubeconfig", kubeconfig), paths


def get_read_scope(paths):
    return "cluster" if "/api/v1/events" in paths else "namespace" if "/api/v1/namespaces/ml/events" in paths else "pod"


@pytest.mark.parametrize(
    ("name", "objects", "state", "warning_count", "scope"),
    [
        ("pod/x-sv2qp", [JOB, POD], "running", 0, "pod"),
        ("pod/p", [make_finished_pod(None, "p")], "done", 0, "pod"),
        ("pod/p", [make_owned_pod(None, "p", make_restarted_container(400, restarts=2))], "running", 1, "pod"),
        ("pod/p", [make_owned_pod(None, "p", gpus=0), DEGRADED_NODE], "running", 0, "pod"),
        ("pod/x-sv2qp", [JOB, POD, make_gpu_node("a", "Unknown")], "stuck", 0, "cluster"),
        ("pod/x-sv2qp", [JOB, POD, DEGRADED_NODE], "running", 1, "cluster"),
        ("pod/x-sv2qp", [JOB, POD, *SMALLER_THAN_PEERS], "running", 1, "cluster"),
        ("pod/x-sv2qp", [JOB, POD, *REJECTED_NEIGHBOURS], "running", 1, "pod"),
        ("pod/x-sv2qp", [JOB, POD, *EQUAL_PEERS], "running", 0, "pod"),
        ("pod/x-sv2qp", [JOB, POD, RESTARTING_NEIGHBOUR], "running", 0, "pod"),
        (
            "pod/x-0",
            [STATEFUL_SET, make_owned_pod(STATEFUL_SET, "x-0", age=200), make_preemption_event("x-0")],
            "running",
            1,
            "namespace",
        ),
        ("job/x", [JOB, POD], "running", 0, "namespace"),
        ("job/x", [JOB, POD, make_preemption_event("x-v5hbk")], "running", 1, "namespace"),
        ("job/x", [JOB, POD, DEGRADED_NODE], "running", 1, "cluster"),
        ("job/x", [JOB, POD, *REJECTED_NEIGHBOURS], "running", 1, "namespace"),
        ("job/x", [JOB, POD, RESTARTING_NEIGHBOUR], "running", 0, "namespace"),
        ("deploy/x", [DEPLOYMENT, make_owned_pod(DEPLOYMENT, "p"), make_scaled_object("x")], "running", 1, "cluster"),
    ],
)
def test_a_live_query_has_the_state_and_warnings_of_a_full_read(name, objects, state, warning_count, scope, tmp_path):
    objects = shift_to_present(make_cluster(*objects))
    result, paths = asyncio.run(query_live_cluster(name, objects, tmp_path))
    text = json.dumps({"kind": "List", "items": objects})
    expected = get_why_result(name, "-", "--at", result["time"], stdin=text)
    assert (result["state"], result["warnings"]) == (expected["state"], expected["warnings"])
    assert (result["state"], len(result["warnings"]), get_read_scope(paths)) == (state, warning_count, scope)
