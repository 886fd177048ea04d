"""Whether the node or the workload is at fault."""

import pytest

from tests.unit.failure.builders import (
    ECC_ERROR,
    NCCL_TIMEOUT,
    NO_GPU,
    FailureHarness,
    find_only_finding,
    list_commands,
    make_ended_pod,
    make_job,
    make_worker,
    query_objects,
)


def make_failed_job(name, message="", *, code=1, node="a", namespace="ml", gpus=8):
    job = make_job(name, "Failed", namespace=namespace, ended=300)
    return [job, make_ended_pod(job, f"{name}-x", code, "Error", message, node=node, ended=300, gpus=gpus)]


def make_retried_job(name, *, second_code=0, second_node="b"):
    """Returns a Job whose first pod failed on the node a."""
    job = make_job(name, "Failed" if second_code else "Complete")
    first = make_ended_pod(job, f"{name}-x", 139, ended=300)
    return [job, first, make_ended_pod(job, f"{name}-y", second_code, node=second_node)]


def make_successful_pod(namespace, node):
    return [make_ended_pod(None, "done", 0, namespace=namespace, node=node)]


def flatten_groups(groups):
    return [item for group in groups for item in group]


TEAMS = ("ml", "speech", "vision")
ONE_FAILURE_PER_TEAM = [make_failed_job("train", namespace=team) for team in TEAMS]


@pytest.mark.parametrize(
    ("groups", "cause", "count"),
    [
        pytest.param([make_failed_job(name, ECC_ERROR) for name in "xy"], "gpu_hardware_error", 2, id="ECC errors"),
        pytest.param([make_retried_job(name) for name in "xyz"], "killed_by_signal", 3, id="retries succeed elsewhere"),
        pytest.param(
            [make_failed_job("x", NO_GPU, namespace=team) for team in TEAMS[:2]], "gpu_not_visible", 2, id="no GPU"
        ),
        pytest.param(
            [*ONE_FAILURE_PER_TEAM, *(make_successful_pod(team, "b") for team in TEAMS)],
            "nonzero_exit",
            3,
            id="three teams' other pods succeed elsewhere",
        ),
    ],
)
def test_workloads_that_a_node_fails_are_one_finding_for_it(groups, cause, count):
    harness = FailureHarness(*flatten_groups(groups))
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["node"], finding["severity"], finding["count"]) == (cause, "a", "critical", count)
    assert harness.scrape().get_total("gpustall_failure_workloads", node="a", cause=cause) == count
    commands = list_commands(finding)
    assert commands.index("nvidia-smi") < commands.index("kubectl cordon a")


@pytest.mark.parametrize(
    "groups",
    [
        pytest.param([make_failed_job(name) for name in "vwxyz"], id="one user's bug, packed on one node"),
        pytest.param([*(make_failed_job(name) for name in "xyz"), make_successful_pod("ml", "b")], id="a sweep"),
        pytest.param([make_failed_job(name, NO_GPU) for name in "xyz"], id="one user hides the GPUs"),
        pytest.param([make_failed_job("x", NO_GPU, namespace=team, gpus=0) for team in TEAMS], id="no GPU requested"),
        pytest.param(ONE_FAILURE_PER_TEAM, id="nothing succeeds elsewhere"),
        pytest.param([make_retried_job(name, second_code=139) for name in "xyz"], id="they fail elsewhere too"),
        pytest.param([make_retried_job(name) for name in "xy"], id="only two"),
        pytest.param(
            [*(make_retried_job(name) for name in "xyz"), make_successful_pod("ml", "a")], id="the node works"
        ),
        pytest.param(
            [
                [job := make_job(outcome="Failed")],
                [make_ended_pod(job, f"train-{node}", 1, "Error", ECC_ERROR, node=node) for node in "abc"],
            ],
            id="one workload reports ECC errors everywhere",
        ),
    ],
)
def test_these_are_not_the_fault_of_the_node(groups):
    harness = FailureHarness(*flatten_groups(groups))
    assert {(finding["node"], finding["severity"]) for finding in harness.get_findings()} <= {("", "info")}
    assert "cordon " not in str([list_commands(finding) for finding in harness.get_findings()])


def test_a_hardware_error_in_one_rank_names_its_node_and_the_gpus_of_its_peers():
    job = make_job()
    failed = make_ended_pod(job, "train-1", 1, "Error", ECC_ERROR, ended=600, duration=300, node="b", rank=1)
    victim = make_ended_pod(job, "train-3", 134, "Error", NCCL_TIMEOUT, ended=500, duration=400, node="d", rank=3)
    peers = [make_worker(job, f"train-{rank}", age=900, node=node, rank=rank) for rank, node in ((0, "a"), (2, "c"))]
    finding = find_only_finding(job, failed, victim, *peers)
    assert (finding["cause"], finding["node"], finding["workload"]) == ("gpu_hardware_error", "b", "train")
    assert (finding["severity"], finding["gpus"], finding["objects"][0]) == ("warning", 16, "Pod/ml/train-1")
    result = query_objects("job/train", job, failed, victim, *peers)
    assert (result["state"], result["root_cause"]["id"]) == ("stuck", finding["id"])


def test_why_does_not_call_a_node_that_fails_workloads_running():
    result = query_objects("node/a", *make_failed_job("x", ECC_ERROR), *make_failed_job("y", ECC_ERROR))
    assert (result["state"], result["root_cause"]["cause"]) == ("stuck", "gpu_hardware_error")


def test_why_gives_a_jobs_own_failure_under_that_of_its_node():
    result = query_objects("job/y", *make_failed_job("x", ECC_ERROR), *make_failed_job("y", ECC_ERROR))
    ((effect, root),) = result["chains"]
    assert (effect["objects"][0], root["node"], root["count"]) == ("Pod/ml/y-x", "a", 2)
    assert result["state"] == "failed" and "ml/y-x" in result["summary"]
