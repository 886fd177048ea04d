"""GET /api/v1/why."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time

import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpustall.cli.cluster import build_collectors, list_configured_collectors
from gpustall.cli.demo import serve_all_incidents
from gpustall.collectors.creation.collector import CreationCollector
from gpustall.collectors.failure.collector import FailureCollector
from gpustall.collectors.failure.history import FailureHistory
from gpustall.collectors.startup.collector import StartupCollector
from gpustall.core.options import Settings
from gpustall.core.sources import Source, SourceState
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.domain.pods import PODS
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES, JobState
from gpustall.domain.store import Store
from gpustall.engine.readers import read_sources_once
from gpustall.engine.runner import Monitor
from gpustall.web.server import Server
from gpustall.web.settings import WebSettings
from gpustall.web.why_service import WhyService
from gpustall.why import indexed_inventory
from gpustall.why.query import parse_query
from gpustall.why.readers import WORKLOAD_KINDS
from gpustall.why.result import build_why_result
from gpustall.why.served import build_served_result
from gpustall.why.terminal import print_result
from tests.support.builders import make_condition
from tests.support.harness import CollectorHarness, group_by_kind
from tests.support.startup_builders import NOW
from tests.unit.engine.test_private_text import CASES, PRIVATE
from tests.unit.why.builders import make_cluster, make_finished_pod, make_ml_object, make_owned_pod

JOB = make_ml_object("Job", "train")
PYTORCH_JOB = make_ml_object("PyTorchJob", "bert")


def create_harness(*objects, collector_types=(StartupCollector, FailureCollector), **options):
    kinds = {*WORKLOAD_KINDS, *(kind for collector_type in collector_types for kind in collector_type.kinds)}
    objects_by_kind = group_by_kind(make_cluster(*objects), kinds)
    return CollectorHarness(*collector_types, objects=objects_by_kind, now=NOW, **options)


@contextlib.asynccontextmanager
async def open_client(monitor):
    async with TestClient(TestServer(Server(monitor, WebSettings(), 0).create_application())) as client:
        yield client


async def get_why(harness, **parameters):
    harness.clock.advance(1)
    async with open_client(harness.monitor) as client:
        response = await client.get("/api/v1/why", params=parameters)
        assert ("Retry-After" in response.headers) is (response.status == 503)
        return response.status, await response.json()


async def test_every_object_of_the_demo_gets_the_result_of_a_full_inventory():
    async with serve_all_incidents(Settings()) as (settings, credentials):
        types = list_configured_collectors(settings, has_kubernetes=True)
        monitor = Monitor(*build_collectors(types, settings), settings)
        await read_sources_once(monitor, credentials, settings)
    diagnosis, snapshot = monitor.diagnose(), monitor.snapshot
    result = DoctorResult(diagnosis, "", Inventory(snapshot, monitor.kinds))
    references = [object_id.reference for object_id in result.inventory.records if "rejected" not in object_id.name]
    references = [*references[:: len(references) // 150 + 1], *(item.objects[0] for item in diagnosis.findings)]
    slurm_names = [*snapshot.get(JOB_STATES), *(f"slurmnode/{name}" for name in snapshot.get(NODE_STATES))]
    states = set()
    for name in {*references, *(reference.rpartition("/")[2] for reference in references), *slurm_names, "rerankr"}:
        served_result = build_served_result(monitor, diagnosis, parse_query(name))
        assert "_graph" not in vars(served_result.doctor_result.inventory), f"{name} walked every store"
        served = served_result.as_json()
        expected = build_why_result(parse_query(name), result).as_json()
        served["warnings"] = [line for line in served["warnings"] if "does not watch the kind" not in line]
        served["report"]["origin"] = expected["report"]["origin"]
        assert served == expected, name
        states.add(served["state"])
    assert states >= {"running", "waiting", "stuck", "not_found"}


async def test_a_running_job_a_failed_pod_and_a_typo_get_different_results(capsys):
    harness = create_harness(JOB, make_owned_pod(JOB, "train-a"), make_finished_pod(None, "x", 137, "OOMKilled"))
    status, running = await get_why(harness, name="job/train")
    assert (status, running["state"], running["object"]["namespace"], running["exit_code"]) == (200, "running", "ml", 0)
    status, failed = await get_why(harness, name="x", namespace="ml")
    assert (status, failed["state"], failed["root_cause"]["cause"]) == (200, "failed", "out_of_memory")
    status, absent = await get_why(harness, name="trian")
    assert (status, absent["state"], absent["candidates"][0]["name"]) == (404, "not_found", "train")
    print_result(failed)
    assert "Root cause: out_of_memory" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "name is required"),
        ({"name": "a/b/c/d"}, "KIND/NAME"),
        ({"name": "x" * 701}, "limit is 700"),
        ({"name": "x", "namespace": "M L"}, "namespace is invalid"),
        ({"name": "pod/a/x", "namespace": "b"}, "not in namespace b"),
    ],
)
async def test_an_invalid_parameter_gets_400(parameters, expected):
    status, document = await get_why(create_harness(), **parameters)
    assert status == 400 and expected in document["error"]


async def test_the_first_list_gets_503():
    status, document = await get_why(CollectorHarness(StartupCollector), name="pod/x")
    assert status == 503 and "still reading" in document["error"]


@pytest.mark.parametrize("fault", ["stale", "expired", "relisting", "incomplete"])
async def test_absence_from_a_list_that_is_not_current_is_unknown(fault):
    harness = create_harness(make_owned_pod(None, "x"))
    assert (await get_why(harness, name="pod/y"))[0] == 404
    (source,) = harness.snapshot.list_sources([PODS])
    source.is_listing = fault == "relisting"
    source.incomplete_detail = "an item was lost" * (fault == "incomplete")
    if fault in ("stale", "expired"):
        harness.fail(PODS, SourceState.UNREACHABLE)
        harness.clock.advance(3600 if fault == "expired" else 60)
    status, document = await get_why(harness, name="pod/y")
    assert (status, document["state"]) == (503, "unknown")
    _, document = await get_why(harness, name="pod/x")
    assert document["state"] == ("unknown" if fault == "expired" else "running")
    assert ("out of date" in str(document["warnings"])) is (fault == "stale")


async def test_an_unwatched_kind_is_known_only_from_its_pods():
    harness = create_harness(make_owned_pod(PYTORCH_JOB, "bert-worker-0"))
    _, document = await get_why(harness, name="bert")
    assert document["state"] == "running" and "does not watch the kind PyTorchJob" in document["warnings"][0]
    status, document = await get_why(harness, name="pytorchjob/berts")
    assert (status, document["state"], document["candidates"][0]["name"]) == (200, "unknown", "bert")


async def test_an_unwatched_namespace_is_unknown():
    harness = create_harness(namespaces=("ml",))
    assert (await get_why(harness, name="pod/x", namespace="ml"))[0] == 404
    status, document = await get_why(harness, name="pod/x", namespace="other")
    assert (status, document["state"]) == (200, "unknown") and "watches only ml" in document["summary"]


async def test_slurms_jobs_and_nodes():
    harness = create_harness()
    assert (await get_why(harness, name="7"))[1]["state"] == "unknown"
    source = Source("jobs", harness.clock, 300)
    source.record_success()
    harness.snapshot.put(JOB_STATES, {"7": JobState(7, "RUNNING", "gpu")}, source)
    harness.snapshot.put(NODE_STATES, {"n1": frozenset({"IDLE", "DRAIN"})}, source)
    assert [(await get_why(harness, name=name))[1]["state"] for name in ("7", "n1")] == ["running", "waiting"]
    assert (await get_why(harness, name="slurm/8"))[0] == 404
    source.record_failure(SourceState.UNREACHABLE, "refused")
    assert (await get_why(harness, name="slurm/8"))[0] == 503


@pytest.mark.parametrize("objects", [*CASES.values(), [make_finished_pod(None, "x", 1, "Error", exit_age=90000)]])
async def test_no_text_of_a_workload_is_served(objects):
    harness = create_harness(*objects)
    for item in (item for item in objects if item["kind"] != "Event"):
        status, document = await get_why(harness, name=f"{item['kind']}/{item['metadata']['name']}")
        assert status == 200
        assert PRIVATE not in json.dumps(document) and "text from the workload" not in json.dumps(document)


async def test_a_query_walks_no_store_and_subscribes_to_none(monkeypatch):
    pods = [make_owned_pod(JOB, f"train-{index}") for index in range(60)]
    harness = create_harness(JOB, *pods, collector_types=[StartupCollector])
    WhyService(harness.monitor)
    diagnosis, iterate_store = harness.diagnose(), Store.__iter__
    pod_store = harness.snapshot.get_store(PODS)
    monkeypatch.setattr(Store, "__iter__", lambda store: 1 / 0 if store is pod_store else iterate_store(store))
    states = [
        build_served_result(harness.monitor, diagnosis, parse_query(name)).status.state
        for name in ("train", "train-7", "node/a", "pod/trian-7")
    ]
    assert states == ["running", "running", "running", "not_found"]
    assert harness.snapshot.find_derived(FailureHistory) is None
    assert build_served_result(harness.monitor, diagnosis, parse_query("pod/trian-57")).candidates[0].name == "train-57"
    monkeypatch.setattr(indexed_inventory, "MAX_RELATED_OBJECTS", 59)
    assert build_served_result(harness.monitor, diagnosis, parse_query("train")).status.state == "unknown"


async def test_a_query_excludes_the_watches_and_does_not_block_the_event_loop():
    monitor, started, released = create_harness().monitor, threading.Event(), threading.Event()
    task = asyncio.create_task(WhyService(monitor).run_query(lambda *_: started.set() or released.wait(30)))
    await asyncio.to_thread(started.wait, 30)
    assert monitor.lock.locked()
    released.set()
    assert (await task)[0]


async def test_a_query_suspends_a_diagnosis_in_progress(monkeypatch):
    monitor, step_counts = create_harness().monitor, [0]
    first_diagnosis = await monitor.get_current_diagnosis()

    def diagnose_forever():
        while True:
            step_counts[0] += 1
            yield

    def count_steps_meanwhile(*_):
        count_before = step_counts[0]
        time.sleep(0.05)
        return step_counts[0] - count_before

    monkeypatch.setattr(monitor, "_build_diagnosis", diagnose_forever)
    loop_task = asyncio.create_task(monitor.run_diagnosis_loop())
    await asyncio.sleep(0)
    try:
        async with asyncio.timeout(30):
            assert await WhyService(monitor).run_query(count_steps_meanwhile) == (0, first_diagnosis)
        assert step_counts[0] and monitor.lock.locked()
    finally:
        loop_task.cancel()


def test_the_page_of_a_node_probe_loads_neither_why_nor_the_kubernetes_client():
    code = "import sys, gpustall.cli.node, gpustall.web.status_page; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "gpustall.web.selection" in modules and not {"gpustall.why", "gpustall.kube"} & set(modules)


@pytest.mark.parametrize("has_pod", [False, True])
@pytest.mark.parametrize("condition", ["Failed", "Degraded", "Restarting", "Suspended", "Succeeded", "Running"])
async def test_the_message_of_a_watched_operators_object_is_not_served(condition, has_pod):
    status = {"conditions": [make_condition(condition, reason="StatedReason", message=PRIVATE)]}
    job = make_ml_object("PyTorchJob", "bert", status=status)
    pods = [make_owned_pod(job, "bert-worker-0")] if has_pod else []
    harness = create_harness(job, *pods, collector_types=(CreationCollector, StartupCollector, FailureCollector))
    status_code, document = await get_why(harness, name="pytorchjob/bert")
    assert status_code == 200 and PRIVATE not in json.dumps(document)
    assert "StatedReason" in json.dumps(document) or condition not in ("Failed", "Restarting")
