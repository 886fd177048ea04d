"""What `serve` remembers and counts, and what it records in the history."""

import pytest

from gpustall.collectors.failure import history, problems
from gpustall.collectors.failure.assessment import WorkloadAssessor
from gpustall.collectors.failure.history import FailureHistory
from tests.support.startup_builders import make_crashing_container, make_restarted_container
from tests.unit.failure.builders import (
    CUDA_OOM,
    FailureHarness,
    add_disruption,
    list_commands,
    make_attempts,
    make_controller,
    make_ended_pod,
    make_job,
    make_worker,
    mark_deleted,
    patch_container,
)

JOB, FAILED_JOB = make_job(), make_job(outcome="Failed", ended=0)


def list_history(harness):
    return sorted((ended.finding.cause.name, ended.status) for ended in harness.diagnose().ended_findings)


def test_a_job_that_is_deleted_as_soon_as_it_fails_is_listed_and_then_failed_in_the_history():
    harness = FailureHarness(JOB)
    pod = make_ended_pod(JOB, "train-x", 1, "Error", f"reading patients.csv\n{CUDA_OOM}")
    harness.apply(pod, FAILED_JOB, mark_deleted(pod))
    harness.remove(FAILED_JOB, pod)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["objects"][0]) == ("gpu_out_of_memory", "Pod/ml/train-x")
    assert not [command for command in list_commands(finding) if "train-x" in command]
    assert "patients" not in repr(harness.snapshot.get_derived(FailureHistory).memories)
    harness.clock.advance(3600)
    assert (harness.get_findings(), list_history(harness)) == ([], [("gpu_out_of_memory", "failed")])


def test_a_crash_loop_that_ends_its_job_is_failed_and_keeps_its_cause_after_the_pod_is_deleted():
    pod = patch_container(make_worker(JOB, "train-x", age=3000), make_crashing_container(137, "OOMKilled"))
    harness = FailureHarness(JOB, pod)
    assert harness.list_summaries() == ["startup/out_of_memory warning"]
    harness.apply(FAILED_JOB, mark_deleted(pod))
    harness.remove(pod)
    assert harness.list_summaries() == ["failure/out_of_memory info"]
    assert list_history(harness) == [("out_of_memory", "failed")]


def test_a_failing_job_that_its_user_deletes_is_resolved():
    pods = make_attempts(JOB, 3)
    harness = FailureHarness(JOB, *pods)
    assert harness.list_summaries() == ["failure/nonzero_exit warning"]
    harness.remove(JOB, *pods)
    assert (harness.get_findings(), list_history(harness)) == ([], [("nonzero_exit", "resolved")])


def test_preemptions_count_although_each_pod_is_deleted():
    harness = FailureHarness(JOB)
    for index in range(3):
        pod = make_worker(JOB, f"train-{index}", age=-100 * index)
        harness.apply(pod)
        harness.advance_to(age := -100 * index - 90)
        harness.apply(victim := mark_deleted(add_disruption(pod, "PreemptionByScheduler", age=age), age))
        harness.remove(victim)
        assert harness.list_summaries() == [f"failure/preempted {'warning' if index == 2 else 'info'}"]
    scrape, labels = harness.scrape(), {"namespace": "ml", "cause": "preempted"}
    assert scrape.get_value("gpustall_failure_pods_total", **labels) == 3
    assert scrape.get_value("gpustall_failure_gpu_seconds_total", **labels) == 3 * 8 * 90


def test_a_job_set_that_recreates_its_jobs_keeps_failing():
    job_set, labels = make_controller("JobSet", "llm"), {"jobset.sigs.k8s.io/jobset-name": "llm"}
    harness = FailureHarness()
    for index in range(3):
        harness.advance_to(age := -100 * index - 90)
        job = make_job("llm-w-0", "Failed", owner=job_set, uid=f"job-{index}", age=age + 90, ended=age)
        pod = make_ended_pod(job, f"llm-w-0-{index}", ended=age, duration=80, labels=labels)
        harness.apply(job, pod)
        harness.remove(job, pod)
    harness.apply(make_job("llm-w-0", owner=job_set, uid="job-3", age=-290))
    (finding,) = harness.get_findings()
    assert finding["severity"] == "warning" and "JobSet ml/llm has failed 3 times" in finding["summary"]


def test_a_leader_worker_set_that_recreates_its_group_keeps_failing():
    owner, labels = make_controller("StatefulSet", "llm"), {"leaderworkerset.sigs.k8s.io/name": "llm"}
    harness = FailureHarness()
    for index in range(3):
        pod = make_worker(owner, "llm-0", age=-100 * index, labels=labels)
        harness.advance_to(age := -100 * index - 90)
        restarted = patch_container(pod, make_restarted_container(1, restarts=1, age=age, duration=80))
        harness.apply(pod, restarted, mark_deleted(restarted, age))
        harness.remove(pod)
    harness.apply(make_worker(owner, "llm-0", age=-290, labels=labels))
    (finding,) = harness.get_findings()
    assert (finding["workload_type"], finding["severity"]) == ("leaderworkerset", "warning")


@pytest.mark.parametrize("reason", [None, "EvictionByEvictionAPI"], ids=["rollouts", "a rolling upgrade of the nodes"])
def test_a_services_pods_that_are_replaced_one_by_one_are_no_failure(reason):
    owner, harness = make_controller("StatefulSet", "web"), FailureHarness()
    for index in range(4):
        harness.apply(make_worker(owner, "web-0", age=-100 * index))
        harness.advance_to(age := -100 * index - 90)
        stopped = mark_deleted(make_ended_pod(owner, "web-0", 143, ended=age, duration=90), age)
        harness.apply(add_disruption(stopped, reason, age=age) if reason else stopped)
        harness.remove(stopped)
        assert harness.get_findings() == []
    assert harness.scrape().get_value("gpustall_failure_pods_total", cause="node_drained") == (4 if reason else None)
    assert harness.scrape().get_value("gpustall_failure_pods_total", cause="killed_by_signal") is None


def test_a_failed_run_counts_once_and_one_from_before_the_start_does_not():
    harness = FailureHarness(JOB, make_ended_pod(JOB, "train-old"))
    pod = make_ended_pod(JOB, "train-x", duration=100, gpus=2)
    harness.apply(pod, pod | {"metadata": pod["metadata"] | {"labels": {"seen": "true"}}}, mark_deleted(pod))
    harness.apply(make_ended_pod(JOB, "train-cpu", gpus=0))
    scrape = harness.scrape()
    assert (
        scrape.get_total("gpustall_failure_pods_total"),
        scrape.get_total("gpustall_failure_gpu_seconds_total"),
    ) == (1, 200)


def make_failed_jobs(count, namespace_count=1, ended=60):
    jobs = [
        make_job(f"sweep-{index}", "Failed", namespace=f"team-{index % namespace_count}", ended=ended)
        for index in range(count)
    ]
    pods = [
        make_ended_pod(job, f"sweep-{index}-x", ended=ended, node="abcd"[index % 4]) for index, job in enumerate(jobs)
    ]
    return [*jobs, *pods]


@pytest.mark.parametrize(("namespace_count", "expected"), [(1, 1), (4, 4), (300, problems.MAX_FINDINGS_PER_CAUSE)])
def test_many_failed_jobs_are_grouped_and_do_not_hide_one_that_keeps_failing(namespace_count, expected):
    harness = FailureHarness(*make_failed_jobs(600, namespace_count), JOB, *make_attempts(JOB, 3))
    first, *others = harness.get_findings()
    assert (first["workload"], first["severity"]) == ("train", "warning")
    assert len(others) <= expected and sum(finding["count"] for finding in others) == 600
    assert harness.scrape().get_total("gpustall_failure_workloads") == 601


def test_finished_jobs_beyond_the_limit_are_counted_and_not_examined(monkeypatch):
    monkeypatch.setattr(history, "MAX_FINISHED_PER_NAMESPACE", 50)
    harness = FailureHarness(*make_failed_jobs(200), FAILED_JOB, make_ended_pod(JOB, "train-x", 139, ended=3000))
    counts = {(finding["namespace"], finding["cause"]): finding["count"] for finding in harness.get_findings()}
    assert counts == {("team-0", "nonzero_exit"): 50, ("team-0", "unknown"): 150, ("ml", "killed_by_signal"): 1}
    assert harness.scrape().get_value("gpustall_failure_affected_workloads") == 201


def test_old_failures_are_never_examined_and_recent_ones_only_once(monkeypatch):
    calls, diagnose = [], WorkloadAssessor.diagnose
    monkeypatch.setattr(WorkloadAssessor, "diagnose", lambda self: calls.append(1) or diagnose(self))
    harness = FailureHarness(*make_failed_jobs(100, ended=7200), FAILED_JOB, make_ended_pod(JOB, "train-x"))
    for _ in range(3):
        harness.clock.advance(100)
        assert len(harness.get_findings()) == 1
    assert len(calls) == 1


def test_the_memory_is_bounded_and_empties(monkeypatch):
    monkeypatch.setattr(history, "MAX_REMEMBERED_RUNS", 100)
    harness, objects = FailureHarness(JOB), [*make_attempts(JOB, 200, interval=1), *make_failed_jobs(300)]
    tracker = harness.snapshot.get_derived(FailureHistory)
    for item in objects:
        harness.apply(item)
        harness.remove(item)
        assert sum(len(memory.runs) for memory in tracker.memories.values()) <= 100
    assert 0 < len(tracker.memories) <= 100
    harness.clock.advance(5 * 3600)
    assert (harness.get_findings(), tracker.workloads, tracker.memories) == ([], {}, {})
