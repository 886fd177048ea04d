"""The victims of a failed rank, ranks that were killed after their error, and jobs that fail after retries."""

import math

import pytest

from gpustall.collectors.failure import log_results
from gpustall.core.sources import Source
from gpustall.domain.gpu_activity import GPU_ACTIVITY, Device, GpuActivity, GpuMeasurement, GpuReading, GpuState, Holder
from tests.support.builders import make_object_reference
from tests.support.doctor import run_doctor
from tests.support.startup_builders import NOW
from tests.unit.errors.test_log_reading import OUT_OF_MEMORY, VICTIM, LogApi, make_status_response
from tests.unit.failure.builders import (
    CUDA_OOM,
    ECC_ERROR,
    NCCL_TIMEOUT,
    FailureHarness,
    make_attempts,
    make_controller,
    make_ended_pod,
    make_job,
    make_pod_event,
    make_worker,
    query_objects,
)

JOB, FAILED_JOB = make_job(), make_job(outcome="Failed")
STEPS = "".join(f"step {step} loss 0.5\n" for step in range(20))


@pytest.mark.parametrize("age", [0, 86400])
@pytest.mark.parametrize("name", ["job/train", "pod/train-0", "pod/train-1", "pod/train-2"])
def test_every_pod_leads_to_the_first_rank_and_the_victims_are_named(name, age):
    job = make_job(outcome="Failed", ended=age + 50, age=age + 7200)
    pods = [
        make_ended_pod(job, f"train-{rank}", message=message, ended=age + ended, duration=600, rank=rank, node=node)
        for rank, (message, ended, node) in enumerate(
            [(NCCL_TIMEOUT, 70, "a"), (CUDA_OOM, 60, "b"), (NCCL_TIMEOUT, 65, "c")]
        )
    ]
    root = query_objects(name, job, *pods)["root_cause"]
    assert (root["cause"], root["objects"][0]) == ("gpu_out_of_memory", "Pod/ml/train-1")
    assert "Those pods are train-0, train-2." in root["evidence"]


@pytest.mark.parametrize("name", ["job/train", "pod/train-1"])
def test_a_rank_with_an_ecc_error_leaves_the_others_stuck(name):
    pods = [make_worker(JOB, f"train-{rank}", rank=rank, node=node, age=900) for rank, node in ((0, "a"), (2, "c"))]
    failed_pod = make_ended_pod(JOB, "train-1", message=ECC_ERROR, ended=300, duration=600, rank=1, node="b")
    result = query_objects(name, JOB, failed_pod, *pods)
    root = result["root_cause"]
    assert (result["exit_code"], root["cause"], root["node"]) == (1, "gpu_hardware_error", "b")
    assert "still hold 16 GPUs" in root["summary"]


def test_a_job_that_was_oom_killed_in_every_retry_has_that_cause():
    result = query_objects("job/train", FAILED_JOB, *make_attempts(FAILED_JOB, 4, 137, "OOMKilled", memory="64Mi"))
    assert (result["state"], result["root_cause"]["cause"]) == ("failed", "out_of_memory")
    assert "64Mi" in result["root_cause"]["summary"] and "4 attempts" in result["root_cause"]["summary"]


def test_a_job_that_a_preemption_ended_has_the_preemptor_and_no_log_command():
    event = make_pod_event(
        "train-x7k2p",
        "Preempted",
        "Preempted by pod uid-hotfix-600 on node a",
        age=65,
        related=make_object_reference("Pod", "hotfix", "ml"),
    )
    result = query_objects("job/train", FAILED_JOB, event, make_worker(None, "hotfix"))
    root = result["root_cause"]
    assert (result["state"], root["cause"]) == ("failed", "preempted") and "pod ml/hotfix" in root["summary"]
    assert not any(" logs " in step["command"] for step in root["steps"] if step["command"])


@pytest.mark.parametrize(
    ("rank", "exit_code", "log", "expected"),
    [
        (0, 137, OUT_OF_MEMORY, "gpu_out_of_memory"),
        (0, 143, OUT_OF_MEMORY, "gpu_out_of_memory"),
        (0, 137, OUT_OF_MEMORY + STEPS, "killed_by_signal"),
        (0, 137, VICTIM, "killed_by_signal"),
        (None, 137, ECC_ERROR, "gpu_hardware_error"),
        # A server can survive this error, and wait for its next request.
        (None, 137, OUT_OF_MEMORY, "killed_by_signal"),
    ],
    ids=["SIGKILL", "SIGTERM", "recovered", "victim", "sticky error", "survivable error"],
)
async def test_a_killed_container_has_the_error_after_which_it_did_no_work(tmp_path, rank, exit_code, log, expected):
    api = LogApi([FAILED_JOB, make_ended_pod(FAILED_JOB, "train-0", exit_code, rank=rank)], lambda pod: log)
    assert (await api.run_why(tmp_path, "job/train"))["root_cause"]["cause"] == expected


async def test_a_forbidden_log_does_not_change_the_exit_code_of_the_named_collector(tmp_path):
    api = LogApi([FAILED_JOB, make_ended_pod(FAILED_JOB, "train-0")], lambda pod: make_status_response(403, "no"))
    report = await api.run(tmp_path, run_doctor, "--collector.failure", "--fail-on=warning")
    assert api.queries and report.exit_code == 0, report.output


def test_each_step_of_a_diagnosis_classifies_at_most_one_termination_message(monkeypatch):
    messages = []
    monkeypatch.setattr(log_results, "classify_cooperatively", lambda message: messages.append(message) or ())
    pods = [make_ended_pod(FAILED_JOB, f"train-{rank}", message=f"rank {rank}", rank=rank) for rank in range(300)]
    harness = FailureHarness(FAILED_JOB, *pods)
    counts = [len(messages) for _ in harness.monitor._build_diagnosis()]
    assert counts[-1] == len(pods) and set(counts) >= set(range(1, len(pods)))


@pytest.mark.parametrize(
    ("replica_type", "state", "hang_window", "idle_gpus"),
    [
        ("worker", GpuState.WORKING, 600, None),
        ("worker", GpuState.SPINNING, 600, 8),
        # The work may be from before the failure.
        ("worker", GpuState.WORKING, 1200, 8),
        ("master", GpuState.WORKING, 600, 8),
    ],
)
def test_an_elastic_job_holds_no_idle_gpus_once_they_are_measured_working(replica_type, state, hang_window, idle_gpus):
    job = make_controller("PyTorchJob", "train")
    labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": replica_type}
    failed_pod = make_ended_pod(job, "train-1", ended=900, duration=600, labels=labels)
    harness = FailureHarness(failed_pod, make_worker(job, "train-0", age=1500, labels=labels))
    reading = GpuReading(Device("a", "0"), Holder("ml", "train-0"), state)
    source = Source("gpu-metrics", harness.clock, math.inf)
    source.record_success()
    harness.snapshot.put(GPU_ACTIVITY, GpuActivity(GpuMeasurement(NOW, hang_window, 3600, [reading])), source)
    assert harness.scrape().get_value("gpustall_failure_idle_gpus", workload="train") == idle_gpus


def test_the_victims_gpu_time_counts_under_the_cause_of_the_first_rank():
    harness = FailureHarness(JOB, *(make_worker(JOB, f"train-{rank}", rank=rank, age=660) for rank in range(3)))
    harness.diagnose()
    for rank, (message, ended) in enumerate([(CUDA_OOM, 60), (NCCL_TIMEOUT, 30), ("", 0)]):
        harness.apply(
            make_ended_pod(JOB, f"train-{rank}", message=message, ended=ended, duration=660 - ended, rank=rank)
        )
        scrape = harness.scrape()
    assert scrape.get_value("gpustall_failure_pods_total", cause="gpu_out_of_memory") == 3
    assert scrape.get_value("gpustall_failure_gpu_seconds_total", cause="gpu_out_of_memory") == 8 * (600 + 630 + 660)
