"""Hangs and idleness by the type of workload, and the series that must give no finding."""

import re

import pytest

from tests.real.activity.replayed import start_replay
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_running_state,
    make_terminated_state,
    make_unschedulable_status,
    make_waiting_state,
)
from tests.support.doctor import run_doctor, run_why
from tests.support.dra_builders import make_device_class, make_resource_claim, make_resource_slice
from tests.support.gpu_traces import TRAINING, Exporter, GpuReplay

IDLE, SPINNING, STOPPED, UNUSED = "notebook_idle", "hung_collective", "host_deadlock", "no_process"
COMPUTE = "cached_compute_260w"
NEW_EXPORTER = Exporter("dcgm-4.9", honors_labels=False, job="new")
WAS_TRAINING = (TRAINING, 100)
MIG_RESOURCE = "nvidia.com/mig-1g.18gb"

# By namespace: the pod's fields, its GPU's phases, and the expected causes.
SINGLE_POD_CASES = {
    "gap-in-idle": ({}, [(IDLE, 100), (None, 40), (IDLE, 34)], []),
    "gap-in-hang": ({}, [WAS_TRAINING, (SPINNING, 30), (None, 8), (SPINNING, 3)], []),
    "short-series": ({}, [(IDLE, 58)], []),
    "ended-series": ({}, [(IDLE, 100), (None, 4)], []),
    "short-hang": ({}, [WAS_TRAINING, (SPINNING, 9)], []),
    "recovered": ({}, [WAS_TRAINING, (SPINNING, 40), (TRAINING, 1)], []),
    "same-name-idle": ({"age": 20, "kind": "StatefulSet"}, [(IDLE, 100)], []),
    "same-name-active": ({"age": 20}, [WAS_TRAINING, (STOPPED, 20)], []),
    "loaded-weights": ({"age": 30}, [(UNUSED, 30), (TRAINING, 21), (STOPPED, 20)], []),
    "released-memory": ({}, [WAS_TRAINING, (UNUSED, 20)], []),
    "server-pause": ({"kind": "Deployment"}, [WAS_TRAINING, (IDLE, 20)], []),
    "server-polling": ({"kind": "Deployment"}, [WAS_TRAINING, (SPINNING, 20)], []),
    "server-idle": ({"kind": "Deployment"}, [WAS_TRAINING, (IDLE, 70)], ["gpu_idle"]),
    "ray-head": ({"kind": "RayCluster"}, [WAS_TRAINING, (IDLE, 20)], []),
    "ray-spin": ({"kind": "RayCluster"}, [WAS_TRAINING, (SPINNING, 20)], ["hang_suspected"]),
    "ray-serve": ({"kind": "RayCluster", "labels": {"ray.io/serve": "true"}}, [WAS_TRAINING, (SPINNING, 20)], []),
    "compute": ({"age": 30}, [(COMPUTE, 30)], []),
    "compute-after-upload": ({"age": 30}, [(UNUSED, 30), (TRAINING, 24), (COMPUTE, 23)], []),
    "compute-older-than-series": ({}, [(COMPUTE, 30)], []),
    "hang-older-than-series": ({}, [(SPINNING, 30)], ["hang_suspected"]),
    "tiny-model": ({}, [("tiny_inference", 100)], []),
    "tiny-tensor-model": ({}, [("tiny_tensor_inference", 100)], []),
    "notebook-pause": ({"labels": {"notebook-name": "a"}}, [WAS_TRAINING, (IDLE, 20)], []),
    "bare-pod-pause": ({"kind": None}, [WAS_TRAINING, (IDLE, 20)], []),
    "bare-pod-spin": ({"kind": None}, [WAS_TRAINING, (SPINNING, 20)], ["hang_suspected"]),
    "slinky-worker": ({"kind": "NodeSet"}, [(UNUSED, 100)], []),
    "exempt-idle": ({"annotations": {"gpustall/allow-idle": "true"}}, [(IDLE, 100)], []),
    "exempt-spin": ({"annotations": {"gpustall/allow-idle": "true"}}, [WAS_TRAINING, (SPINNING, 20)], []),
    "stopped-for-an-hour": ({}, [WAS_TRAINING, (STOPPED, 70)], ["hang_suspected"]),
}


def add_gang(replay, namespace, *traces):
    for index, trace in enumerate(traces):
        node = replay.add_node(f"{namespace}-{index}")
        pod = replay.add_rank(index, namespace, node)
        if trace:
            replay.add_gpu(node, pod, WAS_TRAINING, (trace, 20))


def add_exporter_cases(replay):
    pod = replay.add_pod("a", "duplicate", replay.add_node("duplicate"))
    for exporter in (Exporter(), Exporter(job="second", honors_labels=False), NEW_EXPORTER):
        replay.add_gpu("duplicate", pod, (IDLE, 100), exporter=exporter)
    # An upgrade in place renames the metrics and leaves the labels.
    pod = replay.add_pod("a", "upgrade", replay.add_node("upgrade"))
    replay.add_gpu("upgrade", pod, WAS_TRAINING, (SPINNING, 20), until=5)
    replay.add_gpu("upgrade", pod, (SPINNING, 4.5), exporter=Exporter("dcgm-4.9"), Hostname="upgrade")
    node = replay.add_node("next-pod")
    replay.add_gpu(node, make_pod("earlier", "next-pod"), WAS_TRAINING, (IDLE, 90), until=20)
    replay.add_gpu(node, replay.add_pod("later", "next-pod", node, age=20), (IDLE, 19.5))
    node = replay.add_node("time-sliced", count=32, labels={f"{GPU}.count": "8", f"{GPU}.replicas": "4"})
    replay.add_gpu(node, replay.add_pod("a", "time-sliced", node), (IDLE, 100))
    node = replay.add_node("mig", MIG_RESOURCE, 7, labels={f"{GPU}.count": "1"})
    for instance, trace in enumerate((IDLE, "input_bound_training")):
        pod = replay.add_pod(f"a{instance}", "mig", node, workload=trace, resource=MIG_RESOURCE)
        replay.add_gpu(node, pod, (trace, 100), GPU_I_ID=instance)
    pod = replay.add_pod("a", "mig-unprofiled", node, resource=MIG_RESOURCE)
    replay.add_gpu(node, pod, (TRAINING, 100), exporter=Exporter(is_profiled=False), GPU_I_ID=2)
    pod = replay.add_pod("a", "other-node", replay.add_node("other-node"))
    replay.add_gpu(replay.add_node("same-pod-name"), pod, (IDLE, 100))


def add_cases_without_previous_work(replay):
    for namespace, trace in (("compute-gang", COMPUTE), ("first-collective", SPINNING)):
        for index in range(2):
            node = replay.add_node(f"{namespace}-{index}")
            replay.add_gpu(node, replay.add_rank(index, namespace, node, age=30), (trace, 30))
    node = replay.add_node("independent-kernels")
    for index in range(2):
        pod = replay.add_pod(f"a{index}", node, node, age=30)
        replay.add_gpu(node, pod, ("long_low_occupancy_kernel", 30), index=index)
    replay.add_gpu("slurm-compute", None, (COMPUTE, 30), hpc_job="41")
    for namespace, trace, model in (
        ("compute-t4", "cached_compute_65w", "Tesla T4"),
        ("compute-a100", COMPUTE, "NVIDIA A100-SXM4-80GB"),
        ("hang-a100", SPINNING, "NVIDIA A100-SXM4-80GB"),
    ):
        pod = replay.add_pod("a", namespace, replay.add_node(namespace))
        replay.add_gpu(namespace, pod, WAS_TRAINING, (trace, 20), modelName=model)


def add_dra_pool(replay):
    """Adds a node whose two GPUs an idle pod has claimed, and a pod that waits for one."""
    node = replay.add_node("dra", count=0, labels={"pool": "dra"})
    api = {"apiVersion": "resource.k8s.io/v1"}
    replay.objects += [
        api | {"kind": "DeviceClass"} | make_device_class(),
        api | {"kind": "ResourceSlice"} | make_resource_slice(node, 2),
        api | {"kind": "ResourceClaim"} | make_resource_claim("held", 2, node=node, consumers=["holder"]),
        api | {"kind": "ResourceClaim"} | make_resource_claim("queued", 1),
    ]
    pod = replay.add_pod("holder", "ml", node, gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimName": "held"}])
    for index in range(2):
        replay.add_gpu(node, pod, (IDLE, 90), index=index)
    status = make_unschedulable_status("0/1 nodes are available: 1 cannot allocate all claims.", since=replay.end - 900)
    fields = {"nodeSelector": {"pool": "dra"}, "resourceClaims": [{"name": "gpu", "resourceClaimName": "queued"}]}
    replay.objects.append(make_pod("queued", "ml", created=replay.end - 900, status=status, **fields))


def add_restarted_pod(replay):
    started, restarted = replay.end - 6000, replay.end - 1200
    container = make_container_status(
        ready=True,
        restartCount=1,
        state=make_running_state(restarted),
        lastState=make_terminated_state(0, started=started, finished=restarted),
    )
    status = make_pod_status("Running", make_condition("Ready"), started=started, containers=[container])
    pod = replay.add_pod("a", "restarted", replay.add_node("restarted"), status=status)
    replay.add_gpu("restarted", pod, WAS_TRAINING, (STOPPED, 20))


def add_incomplete_gang(replay):
    node = replay.add_node("incomplete")
    replay.add_gpu(node, replay.add_rank(0, "incomplete", node), (UNUSED, 100))
    container = make_container_status(state=make_waiting_state("ImagePullBackOff", "manifest unknown"))
    status = make_pod_status("Pending", started=replay.end - 6000, containers=[container])
    replay.add_rank(1, "incomplete", node, status=status)


def add_full_pool(replay):
    node = replay.add_node("pool", labels={"pool": "full"})
    notebook = replay.add_pod("notebook-0", "nlp", node, kind="StatefulSet", workload="notebook", gpus=2)
    partly_idle = replay.add_pod("a", "partly-idle", node, gpus=4)
    working = replay.add_pod("a", "working", node, gpus=2)
    holders = (
        [(notebook, IDLE)] * 2 + [(partly_idle, TRAINING)] + [(partly_idle, UNUSED)] * 3 + [(working, TRAINING)] * 2
    )
    for index, (pod, trace) in enumerate(holders):
        replay.add_gpu(node, pod, *[WAS_TRAINING][: pod is notebook], (trace, 90), index=index)
    status = make_unschedulable_status(
        "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.", since=replay.end - 900
    )
    owner = make_owner_reference("batch/v1", "Job", "queued")
    fields = {"created": replay.end - 900, "limits": {GPU: 2}, "nodeSelector": {"pool": "full"}}
    replay.objects.append(make_pod("queued-0", "speech", owner=owner, status=status, **fields))


@pytest.fixture(scope="module")
def replayed(start_shared):
    replay = GpuReplay()
    for namespace, (fields, phases, _) in SINGLE_POD_CASES.items():
        pod = replay.add_pod("train-0", namespace, replay.add_node(namespace), **fields)
        replay.add_gpu(namespace, pod, *phases)
    add_gang(replay, "one-stopped", SPINNING, SPINNING, STOPPED, SPINNING)
    add_gang(replay, "one-exited", SPINNING, UNUSED)
    add_gang(replay, "all-spinning", SPINNING, SPINNING)
    add_gang(replay, "one-working", TRAINING, SPINNING, STOPPED)
    add_gang(replay, "one-unmeasured", STOPPED, None)
    for add_case in (add_exporter_cases, add_restarted_pod, add_incomplete_gang, add_full_pool):
        add_case(replay)
    add_cases_without_previous_work(replay)
    add_dra_pool(replay)
    return start_replay(start_shared, replay)


@pytest.mark.parametrize("namespace", SINGLE_POD_CASES)
def test_one_pod(replayed, namespace):
    assert replayed.list_causes(namespace=namespace) == SINGLE_POD_CASES[namespace][2]


@pytest.mark.parametrize(
    "namespace",
    [
        "one-working",
        "one-unmeasured",
        "next-pod",
        "restarted",
        "time-sliced",
        "mig-unprofiled",
        "other-node",
        "working",
        "compute-gang",
        "compute-t4",
        "compute-a100",
        "independent-kernels",
    ],
)
def test_no_claim_is_made_without_proof(replayed, namespace):
    assert replayed.list_causes(namespace=namespace) == []


@pytest.mark.parametrize(("namespace", "index", "gpus"), [("one-stopped", 2, 4), ("one-exited", 1, 2)])
def test_a_hang_names_the_rank_that_differs_and_its_node(replayed, namespace, index, gpus):
    (finding,) = replayed.select_findings(namespace=namespace)
    assert (finding["cause"], finding["gpus"], finding["node"]) == ("hang_suspected", gpus, f"{namespace}-{index}")
    assert f"pod train-{index} (index {index}) on node {namespace}-{index}" in finding["summary"]
    assert finding["objects"][0] == f"Pod/{namespace}/train-{index}"
    assert f"logs train-{index}" in finding["steps"][0]["command"]


def test_a_hang_in_which_no_rank_differs_names_no_node(replayed):
    (finding,) = replayed.select_findings(namespace="all-spinning")
    assert (finding["cause"], finding["node"], finding["count"]) == ("hang_suspected", "", 2)


@pytest.mark.parametrize(
    ("namespace", "cause", "gpus"),
    [
        ("duplicate", "gpu_idle", 1),
        ("upgrade", "hang_suspected", 1),
        ("mig", "gpu_idle", pytest.approx(1 / 7, abs=1e-4)),
        ("partly-idle", "gpus_partly_idle", 3),
        ("nlp", "gpu_idle", 2),
        ("ml", "gpu_idle", 2),
        ("first-collective", "hang_suspected", 2),
        ("hang-a100", "hang_suspected", 1),
    ],
)
def test_each_gpu_is_counted_once(replayed, namespace, cause, gpus):
    assert [(f["cause"], f["gpus"]) for f in replayed.select_findings(namespace=namespace)] == [(cause, gpus)]


def test_a_slurm_job_that_computes_within_its_caches_is_not_hung(replayed):
    assert replayed.list_causes(workload="41") == []


def test_a_pod_that_queues_for_dra_devices_is_told_which_holders_are_idle(replayed):
    (finding,) = replayed.select_findings(collector="scheduling", namespace="ml")
    assert "Holders whose GPUs are idle: job ml/train (2 GPUs for at least 90m)." in finding["evidence"]


def test_doctor_says_how_many_allocated_gpus_it_could_not_check(replayed):
    text = " ".join(run_doctor(*replayed.arguments).stdout.split()).partition("Not checked")[2]
    assert re.search(r"\b[1-9][0-9.]* of the allocated GPUs cannot be checked", text), text


def test_an_idle_server_is_only_suspected(replayed):
    assert [finding["suspected"] for finding in replayed.select_findings(namespace="server-idle")] == [True]


def test_ranks_that_wait_for_a_pod_that_cannot_start_are_its_effect(replayed):
    (cause,) = replayed.select_findings(collector="startup", namespace="incomplete")
    assert [finding["caused_by"] for finding in replayed.select_findings(namespace="incomplete")] == [cause["id"]]


def test_no_remedy_stops_a_workload(replayed):
    commands = [step["command"] for finding in replayed.select_findings() for step in finding["steps"]]
    assert {command.split()[3] for command in commands if command} == {"logs", "exec", "annotate"}


def test_a_queued_job_is_told_which_holders_are_idle(replayed):
    (finding,) = replayed.select_findings(collector="scheduling", namespace="speech")
    assert (
        "Holders whose GPUs are idle: job partly-idle/train (3 GPUs for at least 90m), "
        "statefulset nlp/notebook (2 GPUs for at least 90m)."
    ) in finding["evidence"]


@pytest.mark.parametrize(
    ("name", "namespace", "state", "text"),
    [
        ("job/train", "working", "working", "In the last 10m, its 2 GPUs did work."),
        ("job/train", "partly-idle", "partly_working", "1 of its 4 GPUs did work; 3 did nothing."),
        ("statefulset/notebook", "nlp", "not_working", "its 2 GPUs did nothing."),
        ("pod/a", "time-sliced", "not_checked", "belong to no single holder"),
        ("pod/train-1", "one-unmeasured", "not_checked", "no series"),
    ],
)
def test_why_says_whether_a_running_workloads_gpus_work(replayed, name, namespace, state, text):
    result = replayed.get_why_result(name, namespace)
    assert (result["state"], result["exit_code"], result["gpu_activity"]["state"]) == ("running", 0, state)
    assert text in result["gpu_activity"]["summary"]


def test_why_calls_a_hung_job_stuck_and_without_prometheus_says_that_it_did_not_check(replayed):
    result = replayed.get_why_result("job/train", "one-stopped")
    assert (result["state"], result["exit_code"], result["root_cause"]["cause"]) == ("stuck", 1, "hang_suspected")
    output = run_why("job/train", "-n", "one-stopped", *replayed.arguments[:2]).stdout
    assert "Whether its GPUs are working was not checked: it needs --prometheus.url." in " ".join(output.split())
