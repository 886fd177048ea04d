"""A queued Workload's position, its holders' ages and deadlines, and what `why` adds for one job."""

import json

import pytest

from gpustall.collectors.kueue import collector
from tests.support.doctor import get_why_result
from tests.unit.kueue.builders import (
    CREATED,
    NOW,
    create_harness,
    find_finding,
    format_quota_in_use,
    format_unassigned,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_job,
    make_local_queue,
    make_pod_set,
    make_workload,
)

FULL = format_unassigned(format_quota_in_use())
OLD_TIMESTAMP, NEW_TIMESTAMP = "2026-01-05T11:00:00Z", "2026-01-05T11:50:00Z"
HOLDER = make_admitted_workload("holder", 4)


def get_evidence_text(harness):
    return " ".join(find_finding(harness)["evidence"])


def test_the_position_follows_priority_and_then_the_queue_order_timestamp():
    timed_out = make_dated_condition("Evicted", "True", "PodsReadyTimeout", since=NEW_TIMESTAMP)
    harness = create_harness(
        make_workload(message=FULL),
        make_workload("urgent", FULL, created=NEW_TIMESTAMP, spec={"priority": 1}),
        make_workload("older", FULL, created=OLD_TIMESTAMP, namespace="vision"),
        make_workload(
            "requeued", FULL, created=OLD_TIMESTAMP, conditions=[timed_out, make_dated_condition("Requeued")]
        ),
        make_workload(
            "in-back-off", created=OLD_TIMESTAMP, conditions=[timed_out, make_dated_condition("Requeued", "False")]
        ),
        *(make_local_queue(), make_local_queue("vision"), make_cluster_queue(used=4), HOLDER),
    )
    assert "It is number 3 of 4 in ClusterQueue team" in get_evidence_text(harness)


@pytest.mark.parametrize(
    ("queue_fields", "namespaces", "has_position"),
    [
        ({"status": {"pendingWorkloads": 1}}, ("ml",), True),
        ({"status": {"pendingWorkloads": 2}}, ("ml",), False),
        ({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}, (), False),
    ],
)
def test_an_unknown_position_is_left_out(queue_fields, namespaces, has_position):
    objects = make_workload(message=FULL), make_local_queue(), make_cluster_queue(used=4, **queue_fields), HOLDER
    assert ("only Workload" in get_evidence_text(create_harness(*objects, namespaces=namespaces))) == has_position


def test_holders_across_the_cohort_have_their_age_and_deadline():
    job = make_job("timed", suspend=False, status={"startTime": CREATED, "ready": 2})
    job["spec"]["activeDeadlineSeconds"] = 1800
    limited = make_admitted_workload(
        "limited",
        6,
        queue="other",
        since=OLD_TIMESTAMP,
        spec={"maximumExecutionTimeSeconds": 6000},
        status={"accumulatedPastExecutionTimeSeconds": 600},
    )
    queues = (make_cluster_queue(name, cohortName="lab") for name in ("team", "other"))
    harness = create_harness(
        make_workload(message=FULL), make_local_queue(), *queues, job, make_admitted_workload("timed", 2), limited
    )
    expected = "Job ml/limited (6, for 60m, deadline in 30m), Job ml/timed (2, for 20m, deadline in 10m)."
    assert f"In the cohort, nvidia.com/gpu is held by {expected}" in get_evidence_text(harness)


def test_ages_change_a_finding_once_a_minute_and_never_rebuild_its_problem(monkeypatch):
    pending_workloads = [make_workload(f"job-{index}", FULL) for index in range(30)]
    holder = make_admitted_workload("holder", 4, since=NOW)
    harness = create_harness(*pending_workloads, make_local_queue(), make_cluster_queue(used=4), holder)
    findings = harness.diagnose().findings
    monkeypatch.setattr(collector, "build_admission_problem", lambda *_: pytest.fail("a problem was rebuilt"))
    harness.clock.advance(59)
    assert harness.diagnose().findings == findings
    harness.clock.advance(1)
    assert all("(4, for 60s)" in " ".join(finding.evidence) for finding in harness.diagnose().findings)


def test_partial_admission_states_the_minimum_request():
    pending_workload = make_workload(message=FULL, pod_sets=[make_pod_set(1, 8, minCount=2)])
    harness = create_harness(pending_workload, make_local_queue(), make_cluster_queue(used=4), HOLDER)
    assert "It needs at least 2 nvidia.com/gpu." in find_finding(harness)["summary"]


def get_why_summary(name, *objects):
    stdin = json.dumps({"kind": "List", "items": objects})
    return get_why_result(f"job/{name}", "-n", "ml", "-", "--at", NOW, stdin=stdin)["summary"]


def test_why_gives_the_position_of_a_job_that_shares_a_finding():
    pending_workloads = [make_workload(f"job-{index:02}", FULL) for index in range(30)]
    objects = *pending_workloads, make_job("job-24"), make_local_queue(), make_cluster_queue(used=4), HOLDER
    assert "This job is number 25 of 30 in ClusterQueue team" in get_why_summary("job-24", *objects)


@pytest.mark.parametrize(("namespace", "has_hint"), [("ml", True), ("vision", False)])
def test_why_names_the_queue_label_that_a_suspended_job_lacks(namespace, has_hint):
    summary = get_why_summary("train", make_job(queue=""), make_local_queue(namespace))
    assert ("no kueue.x-k8s.io/queue-name label" in summary and "namespace: gpus." in summary) == has_hint
