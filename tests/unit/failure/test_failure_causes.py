"""How one failure is read from a pod's status, from Events, or from its controller."""

import pytest

from tests.support.builders import make_container, make_container_status, make_object_reference, make_rejected_status
from tests.support.startup_builders import make_exit_state
from tests.unit.failure.builders import (
    CUDA_OOM,
    NCCL_TIMEOUT,
    FailureHarness,
    add_disruption,
    find_only_finding,
    list_commands,
    make_ended_pod,
    make_job,
    make_pod_event,
    make_worker,
    mark_deleted,
    patch_status,
)

JOB = make_job(outcome="Failed")
KILLED = make_ended_pod(JOB, "train-x", 137)
PREEMPTOR = make_object_reference("Pod", "hotfix", "urgent")


@pytest.mark.parametrize(
    ("pod", "cause", "text"),
    [
        (
            make_ended_pod(JOB, "train-x", 3),
            "nonzero_exit",
            "Container main of pod ml/train-x on node a exited with code 3",
        ),
        (make_ended_pod(JOB, "train-x", 255), "nonzero_exit", "exited with code 255 after 20s"),
        (make_ended_pod(JOB, "train-x", 139), "killed_by_signal", "SIGSEGV (exit code 139)"),
        (make_ended_pod(JOB, "train-x", 137, "OOMKilled", memory="2Gi"), "out_of_memory", "memory limit of 2Gi"),
        (make_ended_pod(JOB, "train-x", 137, "OOMKilled"), "out_of_memory", "without a memory limit"),
        (make_ended_pod(JOB, "train-x", 1, "Error", CUDA_OOM), "gpu_out_of_memory", "code 1"),
        # The process had recovered from the error in its text.
        (make_ended_pod(JOB, "train-x", 137, "OOMKilled", CUDA_OOM), "out_of_memory", "OOMKilled"),
        (make_ended_pod(JOB, "train-x", 255, "Unknown"), "node_lost", "loss or shutdown of its node"),
        (make_ended_pod(JOB, "train-x", 137, "ContainerStatusUnknown"), "unknown", "lost by its kubelet"),
        (patch_status(KILLED, reason="Evicted", message="The node was low on resource: memory. "), "evicted", "memory"),
        (patch_status(KILLED, reason="Terminated", message="imminent node shutdown"), "node_lost", "node a"),
        (patch_status(KILLED, reason="Preempting"), "preempted", "by the kubelet"),
        (
            patch_status(make_ended_pod(JOB, "train-x", 137, activeDeadlineSeconds=600), reason="DeadlineExceeded"),
            "deadline_exceeded",
            "activeDeadlineSeconds of 600",
        ),
        (add_disruption(KILLED, "PreemptionByScheduler"), "preempted", "by the scheduler"),
        (add_disruption(KILLED, "EvictionByEvictionAPI"), "node_drained", "by a drain"),
        (add_disruption(KILLED, "DeletionByPodGC"), "node_lost", "node a"),
        (add_disruption(KILLED, "DeletionByTaintManager"), "node_drained", "taint"),
        (
            add_disruption(make_ended_pod(JOB, "train-x", 137, node="gone"), "DeletionByTaintManager"),
            "node_lost",
            "gone",
        ),
        # It had failed by itself before the drain.
        (add_disruption(make_ended_pod(JOB, "train-x", 2), "EvictionByEvictionAPI", age=30), "nonzero_exit", "code 2"),
    ],
)
def test_a_pods_status_gives_the_cause(pod, cause, text):
    finding = find_only_finding(JOB, pod)
    assert (finding["cause"], finding["severity"], finding["objects"][0]) == (cause, "info", "Pod/ml/train-x")
    assert text in finding["summary"]


@pytest.mark.parametrize(
    ("event", "cause", "text"),
    [
        (
            ("Preempted", "Preempted by pod 17 on node b", {"related": PREEMPTOR}),
            "preempted",
            "b was preempted by pod urgent/hotfix",
        ),
        (("Preempted", "Preempted by urgent/hotfix on node b", {}), "preempted", "by pod urgent/hotfix"),
        (("Evict", "Pod is evicted, because of preempt", {"type": "Warning"}), "preempted", "was preempted"),
        (("Evicted", "The node was low on resource: memory.", {"type": "Warning"}), "evicted", "for lack of memory"),
        (
            ("ScaleDown", "deleting pod for node scale down", {"component": "cluster-autoscaler"}),
            "node_drained",
            "by cluster-autoscaler",
        ),
        (("TaintManagerEviction", "Marking for deletion Pod ml/train-v5hbk", {}), "node_lost", "train-v5hbk"),
        (("BackOff", "Back-off restarting failed container main", {"type": "Warning"}), "unknown", "kept restarting"),
    ],
)
def test_an_event_explains_a_deleted_pod_and_no_command_names_the_pod(event, cause, text):
    reason, message, fields = event
    finding = find_only_finding(JOB, make_pod_event("train-v5hbk", reason, message, **fields))
    assert finding["cause"] == cause and text in finding["summary"]
    assert list_commands(finding) == []


@pytest.mark.parametrize(
    ("job_name", "spec", "pod_name", "cause"),
    [
        ("train", {"completionMode": "Indexed"}, "train-12-v5hbk", "preempted"),
        ("train", {}, "train-12-v5hbk", "unknown"),
        ("train", {}, "train-large-v5hbk", "unknown"),
        ("t" * 63, {}, "t" * 58 + "v5hbk", "preempted"),
        ("t" * 60, {"completionMode": "Indexed"}, "t" * 54 + "-12-v5hbk", "preempted"),
    ],
)
def test_an_event_belongs_to_a_job_by_the_name_of_its_pod(job_name, spec, pod_name, cause):
    job, event = make_job(job_name, "Failed", spec=spec), make_pod_event(pod_name, "Preempted", "")
    assert find_only_finding(job, event)["cause"] == cause


@pytest.mark.parametrize(
    ("job", "age", "expected"), [(JOB, 200, ["node_lost"]), (JOB, 3000, ["unknown"]), (make_job(), 200, [])]
)
def test_a_node_that_became_not_ready_explains_only_a_job_that_failed_soon_after(job, age, expected):
    event = make_pod_event("train-v5hbk", "NodeNotReady", "Node is not ready", type="Warning", age=age)
    assert [finding["cause"] for finding in FailureHarness(job, event).get_findings()] == expected


def test_an_event_of_a_previous_job_with_the_same_name_is_ignored():
    job = make_job(outcome="Failed", age=80)
    assert find_only_finding(job, make_pod_event("train-v5hbk", "Preempted", ""))["cause"] == "unknown"


def test_an_event_names_the_preemptor_of_a_pod_that_still_exists():
    pod = add_disruption(KILLED, "PreemptionByScheduler")
    event = make_pod_event("train-x", "Preempted", "", uid=pod["metadata"]["uid"], related=PREEMPTOR)
    assert "preempted by pod urgent/hotfix" in find_only_finding(JOB, pod, event)["summary"]


def test_a_pod_failure_policy_gives_the_exit_code_of_a_deleted_pod():
    message = "Container main for pod ml/train-x failed with exit code 42 matching FailJob rule at index 0"
    finding = find_only_finding(make_job("train", "Failed", "PodFailurePolicy", message))
    assert finding["cause"] == "nonzero_exit" and "pod ml/train-x exited with code 42" in finding["summary"]


def test_a_deadline_is_the_cause_and_an_earlier_exit_is_evidence():
    job = make_job("train", "Failed", "DeadlineExceeded", spec={"activeDeadlineSeconds": 3600})
    finding = find_only_finding(job, make_ended_pod(job, "train-x", 2, ended=900))
    assert finding["cause"] == "deadline_exceeded" and "exited with code 2" in finding["evidence"][0]


def test_the_container_that_failed_first_is_named_and_not_the_sidecar_that_was_then_stopped():
    pod = make_ended_pod(JOB, "train-x", 2, initContainers=[make_container("proxy", restartPolicy="Always")])
    sidecar = make_container_status("proxy", state=make_exit_state(143, age=60))
    finding = find_only_finding(JOB, patch_status(pod, initContainerStatuses=[sidecar]))
    assert list_commands(finding) == ["kubectl -n ml logs train-x -c main --tail=100"]


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (make_ended_pod(JOB, "train-1", 3, ended=200, duration=500, rank=1), "nonzero_exit"),
        # The first pod to exit is a victim.
        (make_ended_pod(JOB, "train-1", 1, "Error", CUDA_OOM, ended=70, duration=500, rank=1), "gpu_out_of_memory"),
        (
            add_disruption(make_ended_pod(JOB, "train-1", 137, duration=500, rank=1), "DeletionByPodGC", age=60),
            "node_lost",
        ),
    ],
)
def test_the_rank_that_failed_first_gives_the_cause(first, cause):
    victims = [
        make_ended_pod(JOB, f"train-{rank}", 134, "Error", NCCL_TIMEOUT, ended=120, duration=450, rank=rank)
        for rank in (0, 2)
    ]
    finding = find_only_finding(JOB, first, *victims)
    assert (finding["cause"], finding["objects"][0], finding["count"]) == (cause, "Pod/ml/train-1", 3)


@pytest.mark.parametrize(
    "pod",
    [
        pytest.param(mark_deleted(make_ended_pod(None, "notebook", 137)), id="deleted by its user"),
        pytest.param(add_disruption(make_worker(None, "notebook"), "EvictionByEvictionAPI"), id="a stale condition"),
        pytest.param(make_ended_pod(None, "notebook", 0, "Completed"), id="succeeded"),
        pytest.param(make_ended_pod(None, "notebook", ended=3700), id="older than the window"),
        pytest.param(
            make_worker(None, "notebook") | {"status": make_rejected_status("Pod was rejected: Allocate failed")},
            id="rejected by its kubelet",
        ),
    ],
)
def test_these_have_no_finding(pod):
    assert FailureHarness(pod).get_findings() == []


def test_only_a_single_run_quotes_the_termination_message():
    pod = make_ended_pod(JOB, "train-x", 1, "Error", "cannot open patients.csv")
    assert "patients.csv" in str(find_only_finding(JOB, pod))
    (finding,) = FailureHarness(JOB, pod).get_findings()
    assert "patients.csv" not in str(finding)
