"""The warnings beside "running" and "done"."""

import json

import pytest

from gpustall.collectors.keda.collector import KedaCollector
from gpustall.collectors.keda.probe_results import QUERY_RESULTS, QueryOutcome, QueryResponse
from gpustall.collectors.keda.scalers import SCALED_OBJECTS
from gpustall.core.poller import PollResult
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.why.query import parse_query
from gpustall.why.result import build_why_result
from tests.support.builders import GPU, make_condition, make_running_state
from tests.support.doctor import run_why
from tests.support.harness import CollectorHarness
from tests.support.startup_builders import NOW, format_time_ago, make_gpu_node
from tests.unit.why.builders import (
    DAY,
    make_cluster,
    make_finished_pod,
    make_ml_object,
    make_owned_pod,
    make_preemption_event,
    make_restarted_container,
    make_scaled_object,
    query_cluster_file,
)

JOB = make_ml_object("Job", "train", status={"active": 1, "ready": 1})
JOB_POD = make_owned_pod(JOB, "train-sv2qp")
STATEFUL_SET = make_ml_object("StatefulSet", "train", status={"replicas": 1})
DEGRADED_NODE = make_gpu_node("a", allocatable={"cpu": 96, "pods": 110, GPU: 7})


def get_warnings(name, *objects, state="running", flags=()):
    result = query_cluster_file(name, *objects, flags=flags)
    assert (result["state"], result["exit_code"]) == (state, 0), result["summary"]
    return result["warnings"]


def test_a_healthy_job_has_no_warning():
    assert get_warnings("job/train", JOB, JOB_POD) == []


@pytest.mark.parametrize("name", ["sts/train", "pod/train-0"])
def test_a_recent_restart_has_the_reason_code_and_age_but_not_the_message(name):
    pod = make_owned_pod(STATEFUL_SET, "train-0", make_restarted_container(360))
    assert get_warnings(name, STATEFUL_SET, pod) == [
        "Container main of pod train-0 has restarted 14 times. It last exited with code 137 (OOMKilled) 6m ago."
    ]


def test_an_old_restart_has_no_warning():
    pod = make_owned_pod(None, "llm", make_restarted_container(3 * DAY), age=30 * DAY)
    assert get_warnings("pod/llm", pod) == []


def test_a_pod_that_has_been_ready_for_12_minutes_after_three_crashes_is_running():
    pod = make_owned_pod(None, "llm", make_restarted_container(720, restarts=3, duration=5), age=720)
    (warning,) = get_warnings("pod/llm", pod)
    assert "3 times" in warning


def test_many_restarted_pods_give_one_line_about_the_latest():
    pods = [make_owned_pod(JOB, f"train-{age}", make_restarted_container(age), gpus=1) for age in (500, 400, 600)]
    (warning,) = get_warnings("job/train", JOB, *pods)
    assert "pod train-400" in warning and "2 other pods" in warning


@pytest.mark.parametrize(
    ("name", "objects", "victim"),
    [
        ("job/train", [JOB, JOB_POD], "train-v5hbk"),
        ("job/train", [JOB, make_owned_pod(JOB, "train-3-sv2qp")], "train-3-v5hbk"),
        ("sts/train", [STATEFUL_SET, make_owned_pod(STATEFUL_SET, "train-0", age=200)], "train-0"),
        ("pod/train-0", [STATEFUL_SET, make_owned_pod(STATEFUL_SET, "train-0", age=200)], "train-0"),
    ],
)
def test_the_preemption_of_a_deleted_pod_is_attributed_by_its_name(name, objects, victim):
    warnings = get_warnings(name, *objects, make_preemption_event(victim))
    assert warnings == [f"Pod {victim} was preempted by the scheduler 5m ago."]


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(make_preemption_event("train-large-v5hbk"), id="another job"),
        pytest.param(make_preemption_event("train-again"), id="a name that is not generated"),
        pytest.param(make_preemption_event("train-v5hbk", age=7200), id="a previous job with this name"),
    ],
)
def test_another_pods_preemption_has_no_warning(event):
    job = make_ml_object("Job", "train", age=3600, status={"active": 1})
    assert get_warnings("job/train", job, JOB_POD, event) == []


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("PreemptionByScheduler", "preempted by the scheduler"), ("EvictionByEvictionAPI", "evicted by a drain")],
)
def test_a_disruption_target_condition_has_a_warning(reason, expected):
    condition = make_condition("DisruptionTarget", True, reason, since=format_time_ago(300))
    victim = make_finished_pod(JOB, "train-v5hbk", 143, "Error", conditions=[condition])
    assert expected in get_warnings("job/train", JOB, JOB_POD, victim)[0]


@pytest.mark.parametrize(
    ("stats", "age", "expected"),
    [
        ({"evictions": [{"reason": "Preempted", "count": 14}]}, 180, "(Preempted 14 times)"),
        (None, 180, "(Preempted)"),
        (None, 3 * DAY, None),
    ],
)
def test_a_recent_eviction_by_kueue_has_a_warning_after_the_readmission(stats, age, expected):
    evicted = make_condition("Evicted", False, "QuotaReserved", "Previously: Preempted to", since=format_time_ago(age))
    status = {"conditions": [make_condition("Admitted"), evicted], "schedulingStats": stats}
    workload = make_ml_object("Workload", "job-train", owner=JOB, status=status)
    line = f"Kueue evicted Workload job-train {expected}, and reserved its quota again 3m ago."
    assert get_warnings("job/train", JOB, JOB_POD, workload) == ([line] if expected else [])


def test_the_failed_pods_of_a_running_job_are_counted_from_its_status():
    job = JOB | {"status": {"active": 1, "failed": 3}}
    assert get_warnings("job/train", job, JOB_POD, make_finished_pod(JOB, "train-b", 1, "Error")) == [
        "3 of its pods have failed. The latest is train-b, which exited with code 1 (Error) 5m ago."
    ]


def test_a_done_job_warns_of_its_failed_pods_at_any_age():
    complete = make_condition("Complete", since=format_time_ago(5 * DAY))
    job = JOB | {"status": {"succeeded": 1, "failed": 1, "conditions": [complete]}}
    assert get_warnings("job/train", job, state="done") == ["1 of its pods has failed."]


@pytest.mark.parametrize(
    ("node", "flags", "expected"),
    [
        (DEGRADED_NODE, (), "finding gpus_unallocatable"),
        (DEGRADED_NODE, ["--collector.disable-defaults"], "Only 7 of the 8 GPUs"),
        (DEGRADED_NODE | {"spec": {"unschedulable": True}}, (), "Only 7 of the 8 GPUs"),
        (make_gpu_node("a", conditions=[make_condition("GpuXidError", since=format_time_ago(900))]), (), "GpuXidError"),
    ],
)
def test_an_unhealthy_gpu_on_the_jobs_node_has_a_warning(node, flags, expected):
    (warning,) = get_warnings("job/train", JOB, JOB_POD, node, flags=flags)
    assert "Pod train-sv2qp may be using an unhealthy GPU" in warning and expected in warning


def test_no_gpu_warning_for_a_cordon_another_node_or_a_pod_without_gpus():
    assert get_warnings("job/train", JOB, JOB_POD, make_gpu_node("a", unschedulable=True)) == []
    assert get_warnings("job/train", JOB, make_owned_pod(JOB, "p", node="b"), make_gpu_node("b"), DEGRADED_NODE) == []
    assert get_warnings("job/train", JOB, make_owned_pod(JOB, "p", gpus=0), DEGRADED_NODE) == []


@pytest.mark.parametrize(("health", "warning_count"), [("Unhealthy", 1), ("Healthy", 0), ("Unknown", 0)])
def test_the_kubelets_device_health_has_a_warning(health, warning_count):
    devices = [{"resourceID": "GPU-0", "health": "Healthy"}, {"resourceID": "GPU-1", "health": health}]
    container = {"ready": True, "state": make_running_state()}
    pod = make_owned_pod(JOB, "p", container | {"allocatedResourcesStatus": [{"name": GPU, "resources": devices}]})
    line = "The kubelet on a reports 1 device of pod p as unhealthy: nvidia.com/gpu."
    assert get_warnings("job/train", JOB, pod) == [line] * warning_count


@pytest.mark.parametrize(("name", "state"), [("deploy/llm", "done"), ("so/scaler", "running")])
def test_a_scaler_whose_query_was_not_checked_has_a_warning(name, state):
    deployment = make_ml_object("Deployment", "llm", spec={"replicas": 0})
    (warning,) = get_warnings(name, deployment, make_scaled_object("llm"), state=state)
    assert "ScaledObject scaler was not checked" in warning and "--keda.prometheus-url" in warning


def test_a_paused_scaler_has_a_warning_and_another_workloads_scaler_has_none():
    deployment = make_ml_object("Deployment", "llm", spec={"replicas": 0})
    paused = make_scaled_object("llm", annotations={"autoscaling.keda.sh/paused-replicas": "0"})
    assert "is paused" in get_warnings("deploy/llm", deployment, paused, state="done")[0]
    assert get_warnings("deploy/llm", deployment, make_scaled_object("other"), state="done") == []


def test_a_scaler_whose_query_has_a_result_has_no_warning():
    harness = CollectorHarness(KedaCollector, objects={SCALED_OBJECTS: [make_scaled_object("llm")]}, now=NOW)
    (scaler,) = harness.snapshot.objects(SCALED_OBJECTS)
    result = DoctorResult(harness.diagnose(), "", Inventory(harness.snapshot, [SCALED_OBJECTS]))
    assert build_why_result(parse_query("so/scaler"), result).warnings
    response = PollResult(QueryResponse(QueryOutcome.VALUE, 0))
    harness.snapshot.get_latest(QUERY_RESULTS).entries[scaler.triggers[0].query] = response
    assert not build_why_result(parse_query("so/scaler"), result).warnings


def test_a_scaler_that_a_finding_explains_has_no_warning():
    scaler = make_scaled_object("llm")
    del scaler["spec"]["triggers"][0]["metadata"]["serverAddress"]
    scaler["status"] = {"conditions": [make_condition("Ready", False, "ScaledObjectCheckFailed")]}
    result = query_cluster_file("so/scaler", scaler)
    assert (result["state"], result["warnings"]) == ("stuck", [])


def test_a_warning_is_printed_redacted_and_escaped():
    container = make_restarted_container(360)
    container["lastState"]["terminated"]["reason"] = "\x1b[2J https://user:hunter2@host token=hunter2"
    text = json.dumps(make_cluster(make_owned_pod(None, "llm", container)))
    output, json_output = (run_why("pod/llm", "-", "-o", format, stdin=text).stdout for format in ("text", "json"))
    assert f"\nWarning: {json.loads(json_output)['warnings'][0]}\n" in output
    assert "hunter2" not in output + json_output and "\x1b" not in output
