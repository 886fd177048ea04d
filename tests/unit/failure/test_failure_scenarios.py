"""Recorded clusters and rebuilt public reports. The expectations are model-labelled, from each answer.json."""

import json

import pytest

from tests.support.doctor import get_findings, get_why_result, list_causes
from tests.support.recordings import FIXTURES, read_recording

DIRECTORY = FIXTURES / "failures"
# The state, the root cause, and what the summary or the root cause must mention.
EXPECTED = {
    "job-evicted-by-consolidation": ("failed", "node_drained", ["Karpenter", "Underutilized", "do-not-disrupt"]),
    "job-evicted-ephemeral-storage": ("failed", "evicted", ["train-jff6f", "evict-1", "ephemeral-storage"]),
    "job-failed-exit-code": ("failed", "nonzero_exit", ["train-sp8xb", "gpu-01", "code 1 after 8s", "3 attempts"]),
    "job-failed-on-lost-gpu": ("failed", "gpu_lost", ["gpu-1"]),
    "job-oom-killed": ("failed", "out_of_memory", ["Container main", "OOMKilled", "limit of 64Mi", "gpu-01", "137"]),
    "job-pending-after-preemption": ("waiting", "insufficient_gpu", ["preempted by pod urgent/hotfix 4m ago"]),
    "job-restarted-after-preemption": ("running", None, ["preempted by pod again/hotfix"]),
    "job-retrying-exit-code": ("stuck", "nonzero_exit", ["7 times in succession", "logs retrying-wr4nf -c main"]),
    "jobset-deadline-exceeded": (
        "failed",
        "deadline_exceeded",
        ["eval-suite-slice-0", "activeDeadlineSeconds of 10800"],
    ),
    "kserve-deadline-before-node": ("failed", "progress_deadline_exceeded", ["granite-predictor-00001"]),
    "kueue-preemptor-shown-as-uid": ("waiting", "queue_quota_in_use", ["preempted it 15m ago for Job team-b/urgent"]),
    "lws-shm-fills-up": ("stuck", "crash_loop", ["wide-decode-0"]),
    "preempted-again-and-again": ("stuck", "preempted", ["14 times", "Job starve/eval-29992742"]),
    "restart-loop-31-minute-runs": ("stuck", "collective_timeout", ["after 31m", "14 times", "--previous"]),
    "slurm-job-failed": ("failed", "nonzero_exit", ["code 3", "gpu-0"]),
}
# Where `doctor` differs from `why`. No collector reads Knative's revisions.
DOCTOR_ROOTS = {
    "job-pending-after-preemption": ["failure/preempted", "failure/preempted", "scheduling/insufficient_gpu"],
    "job-restarted-after-preemption": [],
    "kserve-deadline-before-node": [],
}


def read_scenario(name, at=None):
    """Returns the arguments that name the subject, those that read the input from stdin, and the input."""
    expected = json.loads((DIRECTORY / name / "answer.json").read_text())
    at = at or expected.get("at")
    return (
        expected["why"].split(),
        ["-", *([f"--at={at}"] if at else [])],
        read_recording(DIRECTORY / name / "input.json"),
    )


def test_every_scenario_has_an_expectation():
    assert {path.name for path in DIRECTORY.iterdir()} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_why_gives_the_true_cause_with_its_numbers(name):
    subject, inputs, text = read_scenario(name)
    result, (state, cause, mentions) = get_why_result(*subject, *inputs, stdin=text), EXPECTED[name]
    assert (result["state"], [chain[-1]["cause"] for chain in result["chains"]]) == (state, [cause] if cause else [])
    output = json.dumps([result["summary"], result["warnings"], result["root_cause"]])
    assert [mention for mention in mentions if mention not in output] == []
    assert "logs job/" not in output


@pytest.mark.parametrize("name", EXPECTED)
def test_doctor_has_one_root_cause_for_each_fault(name):
    _, inputs, text = read_scenario(name)
    roots = list_causes(finding for finding in get_findings(*inputs, stdin=text) if not finding["caused_by"])
    if name in DOCTOR_ROOTS:
        assert roots == DOCTOR_ROOTS[name]
    else:
        assert [root.partition("/")[2] for root in roots] == [EXPECTED[name][1]]


@pytest.mark.parametrize("name", [name for name, (state, *_) in EXPECTED.items() if state == "failed"])
def test_a_year_later_why_still_explains_a_failure_that_doctor_no_longer_lists(name):
    subject, inputs, text = read_scenario(name, "2028-02-01T00:00:00Z")
    result = get_why_result(*subject, *inputs, stdin=text)
    assert (result["state"], result["root_cause"]["cause"]) == EXPECTED[name][:2]
    assert "failure" not in {finding["collector"] for finding in get_findings(*inputs, stdin=text)}
