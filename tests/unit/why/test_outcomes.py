"""States that come from a controller's own status: failures, and jobs that run in another cluster."""

import pytest

from tests.support.builders import make_condition, make_pod_status
from tests.support.startup_builders import NOT_FOUND, format_time_ago, make_waiting_container
from tests.unit.why.builders import make_finished_pod, make_ml_object, make_owned_pod, query_cluster_file

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
DEADLINE_EXCEEDED = make_condition("Progressing", False, "ProgressDeadlineExceeded")


def make_conditions(*conditions):
    return {"conditions": list(conditions)}


def make_volcano_job(phase):
    spec, status = {"tasks": [{"replicas": 1}]}, {"state": {"phase": phase}, "running": 1}
    return make_ml_object("Job", "x", api_version="batch.volcano.sh/v1alpha1", spec=spec, status=status)


FAILED_STATUSES = [
    ("Job", make_conditions(make_condition("FailureTarget", True, "DeadlineExceeded"))),
    ("Job", make_conditions(make_condition("SuccessCriteriaMet"), make_condition("Failed"))),
    ("PyTorchJob", make_conditions(make_condition("Running"), make_condition("Failed"))),
    ("TrainJob", make_conditions(make_condition("Failed"))),
    ("JobSet", {"terminalState": "Failed"}),
    ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"}),
    ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}),
    ("RayJob", {"jobDeploymentStatus": "ValidationFailed"}),
    ("RayCluster", {"state": "failed"}),
    ("RayService", {"activeServiceStatus": {"applicationStatuses": {"llm": {"status": "DEPLOY_FAILED"}}}}),
    ("Workflow", {"phase": "Error"} | make_conditions(make_condition("Completed"))),
    ("Rollout", {"phase": "Degraded"} | make_conditions(make_condition("Completed"))),
    ("InferenceService", {"modelStatus": {"transitionStatus": "BlockedByFailedLoad"}}),
    ("InferenceService", make_conditions(make_condition("PredictorConfigurationReady", False, "RevisionFailed"))),
    ("SparkApplication", {"applicationState": {"state": "SUBMISSION_FAILED"}}),
    ("TaskRun", make_conditions(make_condition("Succeeded", False, "TaskRunTimeout"))),
]
NOT_READY_STATUSES = [
    ("Deployment", make_conditions(make_condition("ReplicaFailure", True, "FailedCreate"))),
    ("RayCluster", make_conditions(make_condition("ReplicaFailure", True, "FailedCreateWorkerPod"))),
    ("RayJob", {"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED"}),
    ("LeaderWorkerSet", make_conditions(make_condition("Available", False), make_condition("Progressing"))),
    ("InferenceService", make_conditions(make_condition("Ready", False, "RevisionMissing"))),
]


@pytest.mark.parametrize("make_pod", [make_owned_pod, make_finished_pod], ids=["ready", "succeeded"])
@pytest.mark.parametrize(
    ("owner", "state"),
    [
        *((make_ml_object(kind, "x", status=status), "failed") for kind, status in FAILED_STATUSES),
        *((make_ml_object(kind, "x", status=status), "waiting") for kind, status in NOT_READY_STATUSES),
        *((make_volcano_job(phase), "failed") for phase in ("Failed", "Aborting", "Aborted", "Terminating")),
    ],
)
def test_an_owner_that_reports_a_fault_is_neither_running_nor_done(owner, state, make_pod):
    flags = ["--collector.disable-defaults", *(["--collector.creation"] if "volcano" in owner["apiVersion"] else [])]
    result = query_cluster_file(f"{owner['kind']}/x", owner, make_pod(owner, "x-0"), flags=flags)
    assert (result["state"], result["exit_code"]) == (state, 1), result["summary"]


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        ("Rollout", {"phase": "Healthy"} | make_conditions(make_condition("Completed"))),
        ("LeaderWorkerSet", make_conditions(make_condition("Available"), make_condition("Progressing", False))),
        ("PyTorchJob", make_conditions(make_condition("Running"), make_condition("Failed", False))),
        ("InferenceService", make_conditions(make_condition("Ready"), make_condition("Stopped", False))),
        ("RayCluster", {"state": "ready"} | make_conditions(make_condition("RayClusterSuspended", False))),
        ("TaskRun", make_conditions(make_condition("Succeeded", "Unknown", "Running"))),
    ],
)
def test_a_healthy_owner_with_a_ready_pod_is_running(kind, status):
    owner = make_ml_object(kind, "x", status=status)
    assert query_cluster_file(f"{kind}/x", owner, make_owned_pod(owner, "x-0"))["state"] == "running"


@pytest.mark.parametrize(
    ("kind", "failed_age", "state"), [("CronJob", 60, "failed"), ("CronJob", 900, "running"), ("JobSet", 900, "failed")]
)
def test_a_failed_job_fails_its_owner_unless_a_later_run_has_replaced_it(kind, failed_age, state):
    owner = make_ml_object(kind, "x")
    failed_status = make_conditions(make_condition("FailureTarget"))
    jobs = [
        make_ml_object("Job", "x-1", owner=owner, age=failed_age, status=failed_status),
        make_ml_object("Job", "x-2", owner=owner, age=300, status={"active": 1}),
    ]
    pods = [make_owned_pod(job, f"pod-{index}", gpus=1) for index, job in enumerate(jobs)]
    assert query_cluster_file(f"{kind}/x", owner, *jobs, *pods)["state"] == state


def test_a_finding_decides_the_state_of_a_deployment_that_is_past_its_deadline():
    deployment = make_ml_object("Deployment", "x", status={"replicas": 1} | make_conditions(DEADLINE_EXCEEDED))
    pod = make_owned_pod(deployment, "x-0", make_waiting_container("ErrImagePull", NOT_FOUND))
    result = query_cluster_file("deploy/x", deployment, pod)
    assert (result["state"], result["root_cause"]["cause"]) == ("stuck", "image_not_found")


@pytest.mark.parametrize(("container", "state"), [(None, "failed"), (make_waiting_container(), "waiting")])
def test_a_deployment_that_is_past_its_deadline_has_failed_unless_a_pod_is_starting(container, state):
    deployment = make_ml_object("Deployment", "x", status={"replicas": 1} | make_conditions(DEADLINE_EXCEEDED))
    result = query_cluster_file("deploy/x", deployment, make_owned_pod(deployment, "x-0", container, age=5))
    assert (result["state"], "ProgressDeadlineExceeded" in result["summary"]) == (state, True)


def make_dispatched_workload(owner, *conditions, **status):
    admitted = [make_condition(type, since=format_time_ago(3600)) for type in ("QuotaReserved", "Admitted")]
    return make_ml_object("Workload", "job-x", owner=owner, status=make_conditions(*admitted, *conditions) | status)


@pytest.mark.parametrize(
    ("kind", "status", "state"),
    [
        ("Job", {"active": 1, "ready": 1}, "running"),
        ("Job", {"active": 1}, "waiting"),
        ("Job", {"succeeded": 1} | make_conditions(make_condition("Complete")), "done"),
        ("Job", {"failed": 1} | make_conditions(make_condition("Failed")), "failed"),
        ("JobSet", {"replicatedJobsStatus": [{"name": "workers", "ready": 1}]}, "running"),
        ("JobSet", {"replicatedJobsStatus": [{"name": "workers", "ready": 0}]}, "waiting"),
        ("PyTorchJob", make_conditions(make_condition("Running")), "running"),
        ("RayJob", {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}, "running"),
        ("RayJob", {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED"}, "failed"),
    ],
)
@pytest.mark.parametrize("has_workload", [True, False])
def test_a_multikueue_job_has_the_state_of_its_status_and_no_finding(kind, status, state, has_workload):
    spec = {"runPolicy": {"managedBy": MULTIKUEUE}} if kind == "PyTorchJob" else {"managedBy": MULTIKUEUE}
    job = make_ml_object(kind, "x", spec=spec, status=status)
    workloads = [make_dispatched_workload(job, clusterName="worker-1")] * has_workload
    result = query_cluster_file(f"{kind}/x", job, *workloads)
    assert (result["state"], result["chains"], result["other_findings"]) == (state, [], []), result["summary"]
    assert ("worker-1" in result["summary"]) == (has_workload and state in ("running", "waiting"))


def test_the_worker_cluster_is_read_from_the_admission_check_without_a_cluster_name():
    job = make_ml_object("JobSet", "x")
    check = {"name": "multikueue", "state": "Ready", "message": 'The workload got reservation on "worker-2"'}
    workload = make_dispatched_workload(job, make_condition("PodsReady"), admissionChecks=[check])
    result = query_cluster_file("jobset/x", job, workload)
    assert (result["state"], "worker-2" in result["summary"]) == ("running", True)


def test_a_gated_pod_with_the_status_of_its_remote_copy_is_running():
    gated = make_condition("PodScheduled", False, "SchedulingGated", since=format_time_ago(900))
    pod = make_owned_pod(None, "x", node=None) | {"status": make_pod_status("Running", gated, make_condition("Ready"))}
    pod["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    result = query_cluster_file("pod/x", pod, make_dispatched_workload(pod, clusterName="worker-1"))
    assert (result["state"], result["other_findings"]) == ("running", []), result["summary"]


@pytest.mark.parametrize(("age", "is_suspected"), [(20, True), (3600, False)])
def test_an_error_in_its_grace_period_is_shown_and_marked_as_suspected(age, is_suspected):
    result = query_cluster_file(
        "pod/x", make_owned_pod(None, "x", make_waiting_container("ErrImagePull", NOT_FOUND), age=age)
    )
    assert (result["state"], result["root_cause"]["suspected"]) == ("stuck", is_suspected)
    assert ("Suspected: " in result["summary"]) == is_suspected
