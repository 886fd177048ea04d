"""Kueue's reason is reported at once, and a Workload that Kueue has not tried is not."""

import pytest

from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from tests.unit.kueue.builders import (
    NOW,
    create_harness,
    format_quota_in_use,
    format_quota_too_small,
    format_unassigned,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_gated_pod,
    make_job,
    make_local_queue,
    make_owner,
    make_workload,
    put_objects,
)

QUEUES = make_local_queue(), make_cluster_queue(used=4), make_admitted_workload("running", 4)
FULL, TOO_LARGE = format_unassigned(format_quota_in_use()), format_unassigned(format_quota_too_small())
PREEMPTED = make_dated_condition("Evicted", "True", "Preempted", "Preempted to accommodate a workload", since=NOW)
WAITING = "gpustall_kueue_waiting_workloads"
in_both_modes = pytest.mark.parametrize("is_continuous", [True, False])


def list_fields(harness, *keys):
    return [tuple(finding[key] for key in keys) for finding in harness.get_findings()]


@in_both_modes
@pytest.mark.parametrize(
    ("item", "cause", "outlook"),
    [
        (make_workload(message=TOO_LARGE, gpus=8, created=NOW), "queue_quota_too_small", "stuck"),
        (make_workload(message=FULL, created=NOW), "queue_quota_in_use", "queued"),
        (make_workload(conditions=[PREEMPTED]), "queue_quota_in_use", "queued"),
        (make_workload(spec={"queueName": "typo"}, created=NOW), "queue_missing", "stuck"),
    ],
)
def test_a_reason_is_suspected_at_once_and_has_series_after_the_grace(item, cause, outlook, is_continuous):
    harness = create_harness(item, *QUEUES, is_continuous=is_continuous)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == (cause, outlook, True)
    assert not harness.scrape().list_series(WAITING)
    harness.clock.advance(120)
    assert list_fields(harness, "id", "suspected") == [(finding["id"], False)]
    assert harness.scrape().get_total(WAITING) == 1


@in_both_modes
@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_work_that_kueue_has_not_tried_has_no_finding_during_the_grace(strategy, is_continuous):
    items = make_job("a", created=NOW), make_workload("b", created=NOW), make_workload("c", created=NOW)
    queues = make_local_queue(), make_cluster_queue(queueingStrategy=strategy)
    harness = create_harness(*items, *queues, is_continuous=is_continuous)
    assert harness.get_findings() == []
    harness.clock.advance(120)
    assert sorted(list_fields(harness, "workload")) == [("a",), ("b",), ("c",)]


def test_a_new_job_in_a_long_queue_is_found_but_displaces_no_finding_and_has_no_series():
    harness = create_harness(*(make_workload(f"old-{index}", FULL) for index in range(12)), *QUEUES)
    ids = sorted(list_fields(harness, "id"))
    put_objects(harness, make_workload("urgent", FULL, spec={"priority": 10}, created=NOW))
    assert sorted(list_fields(harness, "id")) == ids
    assert any("Job/ml/urgent" in finding.objects for finding in harness.diagnose().findings)
    assert harness.scrape().get_total(WAITING) == 12


@in_both_modes
def test_an_old_untried_workload_is_no_warning_just_after_kueue_admitted_another(is_continuous):
    admitted = make_admitted_workload("peer", conditions=[make_dated_condition("PodsReady", "False", since=NOW)])
    queues = make_local_queue(), make_cluster_queue(used=1)
    harness = create_harness(make_workload(), admitted, *queues, is_continuous=is_continuous)
    assert list_fields(harness, "cause", "severity") == [("unknown", "info")]
    harness.clock.advance(120)
    assert list_fields(harness, "cause", "severity") == [("unknown", "warning")]


@in_both_modes
def test_a_missing_queue_that_the_message_contradicts_is_suspected(is_continuous):
    harness = create_harness(make_workload(message=FULL), is_continuous=is_continuous)
    assert list_fields(harness, "cause", "suspected") == [("queue_missing", True)]


def test_a_finding_keeps_its_id_while_pods_cannot_be_read():
    pod = make_gated_pod("web-0")
    pod["metadata"]["ownerReferences"] = [make_owner("web", "StatefulSet", "apps/v1")]
    item = make_workload(message=TOO_LARGE, owner=make_owner("web-0", "Pod", "v1"))
    harness = create_harness(item, pod, *QUEUES)
    before = list_fields(harness, "workload", "id")
    harness.fail(PODS, SourceState.FORBIDDEN)
    for _ in range(2):
        harness.clock.advance(400)
        assert list_fields(harness, "workload", "id") == before and before[0][0] == "web"
