"""Failed Slurm jobs, without Kubernetes."""

import pytest

from gpustall.collectors.failure.collector import FailureCollector
from gpustall.core.options import Settings
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from tests.support.doctor import get_findings, get_why_result
from tests.support.slurm_queue_builders import (
    NOW,
    SlurmQueueHarness,
    make_document,
    make_job,
    make_number,
    make_slurm_node,
)


def make_ended_job(job_id, state, code=0, signal=0, *, reason="None", ended=60, **fields):
    exit_code = {"return_code": make_number(code), "signal": {"id": make_number(signal)}}
    times = {"start_time": NOW - ended - 600, "end_time": NOW - ended}
    allocation = {"nodes": "gpu-[1-2]", "tres_alloc_str": "cpu=8,mem=64G,node=2,gres/gpu=4"}
    return make_job(job_id, reason, state=state, exit_code=exit_code, **times | allocation | fields)


@pytest.mark.parametrize("ended", [60, 86400])
@pytest.mark.parametrize(
    ("state", "fields", "cause", "text"),
    [
        ("FAILED", {"code": 3}, "nonzero_exit", "on gpu-[1-2] exited with code 3 after 10m"),
        ("FAILED", {"signal": 11}, "killed_by_signal", "SIGSEGV"),
        ("FAILED", {"code": 137}, "killed_by_signal", "SIGKILL"),
        ("FAILED", {"signal": 53, "reason": "RaisedSignal"}, "unknown", "could not be launched"),
        ("OUT_OF_MEMORY", {"signal": 125}, "out_of_memory", "64G"),
        ("TIMEOUT", {"time_limit": 10, "signal": 15}, "deadline_exceeded", "time limit of 10 minutes"),
        ("NODE_FAIL", {"failed_node": "gpu-2"}, "node_lost", "node gpu-2 failed"),
        ("PREEMPTED", {"signal": 15}, "preempted", "was preempted"),
    ],
)
def test_why_gives_the_cause_at_any_age(state, fields, cause, text, ended):
    document = make_document("jobs", [make_ended_job(7, state, ended=ended, **fields)])
    result = get_why_result("slurm/7", "-", stdin=document)
    assert (result["state"], result["root_cause"]["cause"]) == ("failed", cause) and text in result["summary"]
    assert [finding["cause"] for finding in get_findings("-", stdin=document)] == [cause] * (ended == 60)


def test_a_cancelled_or_completed_job_is_no_failure():
    jobs = [make_ended_job(1, "CANCELLED", signal=15), make_ended_job(2, "COMPLETED")]
    assert get_findings("-", stdin=make_document("jobs", jobs)) == []


def test_an_array_has_one_finding_and_many_jobs_are_grouped():
    tasks = [make_ended_job(10 + index, "TIMEOUT", array_job_id=10, array_task_id=index) for index in range(30)]
    jobs = [make_ended_job(job_id, "FAILED", job_id - 99) for job_id in range(100, 140)]
    document = make_document("jobs", [*tasks, *jobs])
    assert [finding["count"] for finding in get_findings("-", stdin=document)] == [40, 30]
    assert "exited with code 2 " in get_why_result("slurm/101", "-", stdin=document)["summary"]
    assert "Slurm job 10_5 " in get_why_result("slurm/10_5", "-", stdin=document)["summary"]


def test_a_job_that_its_node_failed_is_the_effect_of_that_node():
    harness = SlurmQueueHarness(FailureCollector)
    job, node = make_ended_job(7, "NODE_FAIL", failed_node="gpu-2"), make_slurm_node("gpu-2", "DOWN", "Not responding")
    harness.load(make_document("jobs", [job]), make_document("nodes", [node]))
    findings = {finding["collector"]: finding for finding in harness.get_findings()}
    assert findings["failure"]["caused_by"] == findings["slurm_queue"]["id"]


def test_serve_counts_a_failure_once_and_lists_it_after_slurm_has_dropped_it():
    harness = SlurmQueueHarness(FailureCollector)
    for jobs in ([], [make_ended_job(7, "FAILED", 3)], [make_ended_job(7, "FAILED", 3)], []):
        harness.load(make_document("jobs", jobs))
        scrape = harness.scrape()
    assert [finding["objects"] for finding in harness.get_findings()] == [["SlurmJob//7"]]
    assert scrape.get_value("gpustall_failure_gpu_seconds_total", cause="nonzero_exit") == 4 * 600


def test_slurmrestd_alone_configures_the_collector():
    assert not FailureCollector.is_configured(Settings(), has_kubernetes=False)
    assert FailureCollector.is_configured(Settings(SlurmQueueSettings(url="http://slurm:6820")), has_kubernetes=False)
