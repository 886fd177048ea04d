"""Recordings of a live Kueue 0.21.2 give the cause and the outlook of their `answer.json`."""

import json

import pytest

from gpustall.collectors.kueue.collector import KueueCollector
from tests.support.agreement import get_findings_in_both_modes, group_by_api_kind
from tests.support.doctor import get_findings, get_why_result, run_why
from tests.support.recordings import FIXTURES, FULL_SET_DIRECTORY, read_recording

SCENARIOS = {
    path.name: path
    for root in (FIXTURES, FULL_SET_DIRECTORY.parent / "findings")
    for path in sorted(root.glob("kueue/scenes/*"))
}
NEW_KINDS = ("Cohort", "Topology", "AdmissionCheck")
parametrize_scenarios = pytest.mark.parametrize("scenario", SCENARIOS)


def read_expected(scenario):
    return json.loads((SCENARIOS[scenario] / "answer.json").read_text())


def read_objects(scenario, excluded_kinds=()):
    items = json.loads(read_recording(SCENARIOS[scenario] / "input.json"))["items"]
    return [item for item in items if item["kind"] not in excluded_kinds]


def run_scenario(scenario, run=get_why_result, excluded_kinds=(), has_subject=True):
    expected, stdin = (
        read_expected(scenario),
        json.dumps({"kind": "List", "items": read_objects(scenario, excluded_kinds)}),
    )
    return run(*(expected["why"].split() if has_subject else ()), "-", "--at", expected["recorded_at"], stdin=stdin)


@pytest.mark.parametrize("excluded_kinds", [(), NEW_KINDS], ids=["all kinds", "saved by 0.2.0"])
@parametrize_scenarios
def test_a_scenario_gives_its_accepted_cause_and_outlook(scenario, excluded_kinds):
    expected, result = read_expected(scenario), run_scenario(scenario, excluded_kinds=excluded_kinds)
    if not expected["accepted"]:
        assert (result["state"], result["exit_code"]) == ("running", 0)
        return
    # The collector `failure` reports repeated preemption as the root of the accepted cause.
    finding = result["chains"][0][0] if scenario == "preempted-again-and-again" else result["root_cause"]
    assert finding["cause"] in expected["accepted"]
    assert result["outlook"] == expected["outlook"]


@parametrize_scenarios
def test_a_continuous_and_a_single_run_agree_on_a_scenario(scenario):
    objects = group_by_api_kind(read_objects(scenario), KueueCollector.kinds)
    # The evidence can differ: a single run gives no position if a queue counts more Workloads than were read.
    continuous, single = (
        [finding | {"evidence": None} for finding in findings]
        for findings in get_findings_in_both_modes([KueueCollector], objects, 400)
    )
    assert continuous == single


@pytest.mark.parametrize(
    ("scenario", "expected_text"),
    [
        ("admitted-to-flavor-without-nodes", "from ResourceFlavor nonode-a100"),
        ("block-admission-bystander", "until the pods of Job block-b/broken are ready"),
        ("block-admission-bystander", 'Failed to pull image "registry.example.com/typo:1"'),
        ("controller-scaled-to-zero-nothing-finishes", "scale deployment kueue-controller-manager --replicas=1"),
        ("default-local-queue-has-no-gpus", "queue-name label to a queue that suits it: gpu."),
        ("deployment-rollout-deadlock", '"maxUnavailable":1'),
        ("hierarchy-shared-pool-in-use", "cohort hpool is using 16 of the 16"),
        ("hierarchy-shared-pool-in-use", "held by Job hpool-b/other (16, for 2m)"),
        ("hierarchy-shared-pool-in-use", "number 1 of 4 in ClusterQueue hpool"),
        ("maximum-execution-time", "kueue.x-k8s.io/max-exec-time-seconds above 45"),
        ("mig-transformed-quota", "It needs 80Gi example.com/gpu-memory"),
        ("multikueue-worker-quota-too-small", "the queue in worker-1"),
        ("pod-group-preempted-pods-gone", "submit the group again"),
        ("provisioning-failed-backoff", "describe provisioningrequests"),
        ("topology-daemonset-overhead", "request at most 95500m cpu"),
        ("topology-nodes-tainted", "toleration for nvidia.com/gpu=present:NoSchedule"),
    ],
)
def test_the_output_names_what_the_objects_give(scenario, expected_text):
    assert expected_text in " ".join(run_scenario(scenario, run_why).stdout.split())


@pytest.mark.parametrize("excluded_kind", ["ReplicaSet", "Job"])
def test_either_symptom_shows_a_controller_that_is_scaled_to_zero(excluded_kind):
    findings = run_scenario(
        "controller-scaled-to-zero-nothing-finishes", get_findings, [excluded_kind], has_subject=False
    )
    assert [finding["cause"] for finding in findings if finding["collector"] == "kueue"] == ["queue_controller_down"]


def test_an_elastic_job_waits_for_the_added_gpus_only():
    findings = run_scenario("elastic-job-scale-up-too-large", get_findings, has_subject=False)
    roots = [(finding["cause"], finding["waiting_gpus"]) for finding in findings if not finding["caused_by"]]
    assert roots == [("queue_quota_too_small", 4)]


def test_mig_slices_are_counted_although_the_quota_is_in_memory():
    assert run_scenario("mig-transformed-quota")["root_cause"]["waiting_gpus"] > 0


def test_a_preempted_pod_group_does_not_wait_for_quota():
    findings = run_scenario("pod-group-preempted-pods-gone", get_findings, has_subject=False)
    assert [finding["cause"] for finding in findings if finding["collector"] == "kueue"] == ["pod_group_not_replaced"]


def test_a_recorded_healthy_cohort_has_only_queued_findings():
    findings = run_scenario("healthy-churn-partial-flavor-message", get_findings, has_subject=False)
    assert {(finding["severity"], finding["outlook"]) for finding in findings} == {("info", "queued")}
