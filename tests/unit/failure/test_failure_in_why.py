"""`why` for failed work of any kind and age."""

import pytest

from tests.support.builders import make_condition, make_object_reference
from tests.support.startup_builders import make_gpu_node
from tests.unit.failure.builders import (
    CUDA_OOM,
    make_attempts,
    make_controller,
    make_ended_pod,
    make_job,
    make_pod_event,
    make_worker,
    query_objects,
)

MONTH = 30 * 86400
FAILED = {"conditions": [make_condition("Failed")]}


@pytest.mark.parametrize("age", [60, MONTH])
@pytest.mark.parametrize(
    ("name", "owners"),
    [
        ("pod/x-0", []),
        ("pytorchjob/x", [("PyTorchJob", {"status": FAILED})]),
        ("rayjob/x", [("RayJob", {"status": {"jobStatus": "FAILED"}}), ("RayCluster", {})]),
        ("trainjob/x", [("TrainJob", {"status": FAILED}), ("JobSet", {"status": FAILED}), ("Job", {"status": FAILED})]),
        ("cronjob/x", [("CronJob", {}), ("Job", {"status": FAILED})]),
        (
            "job.batch.volcano.sh/x",
            [("Job", {"api_version": "batch.volcano.sh/v1alpha1", "status": {"state": {"phase": "Failed"}}})],
        ),
    ],
)
def test_it_goes_down_to_the_container_that_failed(name, owners, age):
    objects = []
    for kind, fields in owners:
        objects.append(make_controller(kind, "x", owner=objects[-1] if objects else None, age=age + 100, **fields))
    pod = make_ended_pod(objects[-1] if objects else None, "x-0", 137, "OOMKilled", ended=age, memory="1Gi")
    result = query_objects(name, *objects, pod)
    assert (result["state"], result["exit_code"], result["root_cause"]["cause"]) == ("failed", 1, "out_of_memory")
    assert "Container main of pod ml/x-0 on node a was OOMKilled at its memory limit of 1Gi" in result["summary"]


def test_a_ray_job_without_pods_has_the_cause_in_its_message():
    status = {
        "jobStatus": "FAILED",
        "message": f"Job entrypoint command failed with exit code 1, last available logs:\n{CUDA_OOM}",
    }
    result = query_objects("rayjob/x", make_controller("RayJob", "x", status=status))
    assert result["root_cause"]["cause"] == "gpu_out_of_memory" and "entrypoint" not in result["summary"]


def test_a_member_of_a_group_has_its_own_failure():
    jobs = [make_job(f"sweep-{code}", "Failed") for code in range(1, 40)]
    pods = [make_ended_pod(job, f"pod-{code}", code) for code, job in enumerate(jobs, 1)]
    for code in (2, 9):
        assert f"exited with code {code} " in query_objects(f"job/sweep-{code}", *jobs, *pods)["summary"]


def test_the_pod_of_an_earlier_attempt_has_its_own_failure():
    job = make_job()
    pods = [make_ended_pod(job, "train-x", 139, ended=900), *make_attempts(job, 3)]
    assert query_objects("pod/train-x", job, *pods)["root_cause"]["cause"] == "killed_by_signal"


def test_a_job_in_its_back_off_is_waiting_because_of_its_failed_pod():
    result = query_objects("job/train", job := make_job(), *make_attempts(job, 1, 7))
    assert (result["state"], result["outlook"]) == ("waiting", "unknown") and "code 7" in result["summary"]


def test_a_job_that_keeps_failing_is_stuck_while_its_next_pod_runs():
    result = query_objects("job/train", job := make_job(), *make_attempts(job, 4), make_worker(job, "train-r", age=5))
    assert (result["state"], result["root_cause"]["cause"]) == ("stuck", "nonzero_exit")


def test_a_cron_job_that_runs_again_lists_its_previous_failure():
    cron_job = make_controller("CronJob", "x")
    failed, current = make_job("x-1", "Failed", owner=cron_job), make_job("x-2", owner=cron_job, age=30)
    result = query_objects(
        "cronjob/x", cron_job, failed, current, make_ended_pod(failed, "p"), make_worker(current, "q", age=30)
    )
    assert (result["state"], [finding["cause"] for finding in result["other_findings"]]) == (
        "running",
        ["nonzero_exit"],
    )


def test_a_job_set_that_runs_again_warns_of_its_restarts():
    job = make_job("x-w-0", owner=(job_set := make_controller("JobSet", "x")))
    pod = make_worker(job, "x-w-0-0", labels={"jobset.sigs.k8s.io/restart-attempt": "4"})
    assert query_objects("jobset/x", job_set, job, pod)["warnings"] == [
        "The JobSet has restarted 4 times after a failure."
    ]


def test_a_deleted_pod_is_not_found_and_its_event_says_why():
    event = make_pod_event("notebook", "Preempted", "", related=make_object_reference("Pod", "hotfix", "urgent"))
    result = query_objects("pod/notebook", event)
    assert result["state"] == "not_found" and "was preempted by pod urgent/hotfix 90s ago" in result["summary"]


@pytest.mark.parametrize(
    ("gpus", "taint", "is_warned"), [(0, "nvidia.com/gpu", True), (1, "nvidia.com/gpu", False), (0, "spot", False)]
)
def test_a_job_for_gpu_nodes_that_requests_no_gpu_has_a_warning(gpus, taint, is_warned):
    job = make_job()
    node = make_gpu_node("tainted") | {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}}
    result = query_objects("job/train", job, node, make_worker(job, "train-x", gpus=gpus, node="tainted"))
    assert (result["state"], "requests no GPU" in str(result["warnings"])) == ("running", is_warned)
