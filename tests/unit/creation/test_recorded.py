"""Recordings of the real controllers, and clusters from public reports, give their expected causes."""

import functools
import json

import pytest

from gpustall.collectors.creation.collector import CreationCollector
from gpustall.collectors.creation.creation_errors import RefusalCause
from tests.support.agreement import get_findings_in_both_modes, group_by_api_kind
from tests.support.builders import make_event, make_object_reference
from tests.support.doctor import get_findings, list_causes
from tests.support.recordings import FIXTURES, get_recording_path, list_recordings, read_recording

EXPECTED_RESULTS = json.loads(read_recording(get_recording_path("queueing/answers.json")))
# Kueue applies the LimitRange itself, before any pod is tried.
NOT_A_REFUSAL = {"kueue-limit-range"}
CONTROLLERS = {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"}
# From the description of each scenario or report. No other has a refused pod.
FIELD_EXPECTED = {
    "resource-quota": [("quota_too_small", "train"), ("quota_too_small", "vllm")],
    "volcano-member-refused-by-quota": [("quota_exhausted", "bert")],
}


@functools.cache
def diagnose_scenario(scenario):
    return get_findings(
        f"--at={EXPECTED_RESULTS[scenario]['recorded_at']}", get_recording_path(f"queueing/recordings/{scenario}.json")
    )


def filter_creation_findings(findings):
    return [finding for finding in findings if finding["collector"] == "creation"]


@pytest.mark.parametrize("path", list_recordings("queueing/recordings/*.json"), ids=lambda path: path.name)
def test_a_recording_gives_its_cause_for_every_controller_or_nothing(path):
    scenario = path.name.partition(".json")[0]
    expected, findings = EXPECTED_RESULTS[scenario], diagnose_scenario(scenario)
    if expected["cause"] == "none":
        # A Workload that was preempted is queueing, which the `kueue` collector notes.
        assert [
            finding for finding in findings if (finding["collector"], finding["severity"]) != ("kueue", "info")
        ] == []
    elif expected["cause"] not in set(RefusalCause) or scenario in NOT_A_REFUSAL:
        assert filter_creation_findings(findings) == []
    else:
        assert {(finding["collector"], finding["cause"]) for finding in findings if not finding["caused_by"]} == {
            ("creation", expected["cause"])
        }
        refused = {
            f"{item['kind']}/{expected['namespace']}/{item['metadata']['name']}"
            for item in json.loads(read_recording(path))["items"]
            if item["kind"] in CONTROLLERS and not (item["kind"] == "ReplicaSet" and is_complete(item))
        }
        assert refused <= {
            reference for finding in filter_creation_findings(findings) for reference in finding["objects"]
        }


def is_complete(replica_set):
    return replica_set["status"]["replicas"] == replica_set["spec"]["replicas"]


@pytest.mark.parametrize(
    ("scenario", "outlook", "pods", "gpus", "expected_text"),
    [
        (
            "quota-all-kinds",
            "stuck",
            4,
            32,
            'needs 8 GPUs (requests.nvidia.com/gpu), and ResourceQuota "gpu-quota" allows only 4',
        ),
        ("quota-used-up", "stuck", 1, 1, "1 of its 3 pods"),
        ("quota-blocks-rollout", "stuck", 1, 1, "Its old pods use that quota"),
        ("quota-job-partial", "unknown", 3, 3, "allows 1, with 1 in use"),
        ("quota-pvc", "stuck", 1, 1, "limits persistentvolumeclaims to 0"),
        ("limit-range-default-conflict", "stuck", 1, 1, 'LimitRange "defaults" sets a default cpu limit of 500m'),
        ("dra-claim-over-quota", "stuck", 1, 2, "Each ResourceClaim needs 2 GPUs"),
        ("webhook-service-missing", "stuck", 1, 1, "mpod.gpu.example.com: its Service does not exist"),
        ("webhook-times-out", "stuck", 1, 1, "it does not answer in time"),
    ],
)
def test_a_finding_has_the_outlook_and_the_numbers(scenario, outlook, pods, gpus, expected_text):
    findings = filter_creation_findings(diagnose_scenario(scenario))
    assert {finding["outlook"] for finding in findings} == {outlook}
    assert (sum(finding["count"] for finding in findings), sum(finding["waiting_gpus"] for finding in findings)) == (
        pods,
        gpus,
    )
    assert all(expected_text in finding["summary"] for finding in findings)


def test_a_dead_webhook_is_one_finding():
    (finding,) = diagnose_scenario("webhook-down")
    assert "inject.mesh.example.com" in finding["summary"] and "2 workloads" in finding["summary"]


@pytest.mark.parametrize(
    "path",
    [*list_recordings("field/scenes/*/cluster.json"), *list_recordings("field/reports/*/input.json")],
    ids=lambda path: path.parent.name,
)
def test_a_field_report_gives_its_workloads_and_causes(path):
    assert sorted(
        (finding["cause"], finding["workload"]) for finding in filter_creation_findings(get_findings(path))
    ) == FIELD_EXPECTED.get(path.parent.name, [])


def test_a_gang_whose_member_is_refused_is_linked_to_the_quota():
    quota, *effects = get_findings(get_recording_path("field/reports/volcano-member-refused-by-quota/input.json"))
    assert (quota["cause"], quota["outlook"]) == ("quota_exhausted", "stuck")
    assert list_causes(effects) == ["scheduling/gang_incomplete", "volcano/gang_stuck"]
    assert {finding["caused_by"] for finding in effects} == {quota["id"]}
    # Two pods of 4 CPUs each.
    assert '{"requests.cpu":"8"}' in quota["remedy"]


@pytest.mark.parametrize(
    ("scenario", "cause", "gpus"),
    [("missing-queue", "queue_missing", 1), ("controller-dead", "volcano_controller_down", 2)],
)
def test_a_volcano_job_without_a_podgroup(scenario, cause, gpus):
    (finding,) = filter_creation_findings(get_findings(FIXTURES / "volcano-jobs" / scenario))
    assert (finding["cause"], finding["waiting_gpus"]) == (cause, gpus)


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ({"Deployment"}, {"deployment": "quota_too_small"}),
        ({"Deployment", "Event"}, dict.fromkeys(("deployment", "job", "statefulset", "daemonset"), "quota_too_small")),
        ({"Event"}, dict.fromkeys(("deployment", "job", "statefulset", "daemonset"), "quota_too_small")),
        (
            CONTROLLERS,
            {"deployment": "quota_too_small"} | dict.fromkeys(("job", "statefulset", "daemonset"), "unknown"),
        ),
    ],
)
def test_files_with_only_some_kinds_give_one_finding_for_each_workload(kinds, expected):
    items = json.loads(read_recording(get_recording_path("queueing/recordings/quota-all-kinds.json")))["items"]
    partial_list = {"kind": "List", "items": [item for item in items if item["kind"] in kinds]}
    findings = get_findings(
        f"--at={EXPECTED_RESULTS['quota-all-kinds']['recorded_at']}", "-", stdin=json.dumps(partial_list)
    )
    assert sorted((finding["workload_type"], finding["cause"], finding["count"]) for finding in findings) == sorted(
        (workload_type, cause, 1) for workload_type, cause in expected.items()
    )


def test_the_refusal_in_volcanos_log_is_linked_to_the_quota():
    log = get_recording_path("volcano/recordings/v1.15-mixed-v2/controller-v2.log")
    line = next(line for line in read_recording(log).decode().splitlines() if "reason: 'FailedCreate' " in line)
    job = make_object_reference("Job", "over-quota", "capped", apiVersion="batch.volcano.sh/v1alpha1")
    event = make_event(job, "FailedCreate", line.partition("'FailedCreate' ")[2], last="2026-12-25T09:05:42Z")
    by_cause = {finding["cause"]: finding for finding in get_findings(log, "-", stdin=json.dumps(event))}
    assert "limits pods to 1, with 1 in use" in by_cause["quota_exhausted"]["summary"]
    assert by_cause["pod_creation_refused"]["caused_by"] == by_cause["quota_exhausted"]["id"]


@pytest.mark.parametrize("age", [5, 90, 400, 2000])
@pytest.mark.parametrize("path", list_recordings("queueing/recordings/*.json"), ids=lambda path: path.name)
def test_a_continuous_and_a_single_run_agree_on_a_recording(path, age):
    objects = group_by_api_kind(json.loads(read_recording(path))["items"], CreationCollector.kinds)
    continuous, single = get_findings_in_both_modes([CreationCollector], objects, age)
    assert continuous == single
