"""Queue order, owners, missing Workloads, a dead controller, series and scale."""

import msgspec
import pytest

from gpustall.collectors.kueue import collector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.core.sources import SourceState
from gpustall.domain.kueue_workloads import WORKLOADS
from gpustall.domain.nodes import NODES
from tests.support.builders import make_event, make_object_reference, make_pod, make_pod_status, make_time_sliced_node
from tests.support.doctor import get_findings
from tests.support.recordings import get_recording_path
from tests.unit.kueue.builders import (
    CREATED,
    KINDS,
    NOW,
    create_harness,
    format_quota_in_use,
    format_quota_too_small,
    format_unassigned,
    get_diagnoses,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_gated_pod,
    make_job,
    make_local_queue,
    make_owner,
    make_pod_set,
    make_workload,
    put_objects,
)

QUEUES = make_local_queue(), make_cluster_queue(used=4)
STRICT = make_local_queue(), make_cluster_queue(used=4, queueingStrategy="StrictFIFO")
FULL, TOO_LARGE = format_unassigned(format_quota_in_use()), format_unassigned(format_quota_too_small())
LATER = "2026-01-05T11:50:00Z"
QUEUED = "queue_quota_in_use", "queued"


def test_the_head_is_first_by_priority_and_blocks_other_namespaces():
    urgent = make_workload("urgent", TOO_LARGE, gpus=8, spec={"priority": 10}, created=LATER)
    harness = create_harness(
        make_workload("old", FULL),
        urgent,
        make_workload("guest", namespace="vision"),
        make_local_queue("vision"),
        *STRICT,
    )
    head, *behind = harness.get_findings()
    assert (head["workload"], head["waiting_gpus"]) == ("urgent", 10) and "blocks 2 Workloads" in head["summary"]
    assert {(finding["workload"], finding["outlook"], finding["caused_by"]) for finding in behind} == {
        ("old", "stuck", head["id"]),
        ("guest", "stuck", head["id"]),
    }
    put_objects(harness, urgent | {"spec": urgent["spec"] | {"active": False}})
    assert get_diagnoses(harness) == {"old": QUEUED, "guest": ("blocked_by_queue_head", "queued")}


def test_a_workload_from_a_namespace_that_is_not_allowed_blocks_nothing():
    outsider = make_workload("outsider", "workload namespace doesn't match ClusterQueue selector")
    assert (
        get_diagnoses(create_harness(outsider, make_workload("train", FULL, created=LATER), *STRICT))["train"] == QUEUED
    )


def test_one_that_never_fits_is_stuck_even_behind_a_head_that_only_waits():
    harness = create_harness(make_workload("head", FULL), make_workload("huge", gpus=8, created=LATER), *STRICT)
    assert get_diagnoses(harness) == {"head": QUEUED, "huge": ("queue_quota_too_small", "stuck")}


def test_a_head_in_a_namespace_that_is_not_watched():
    queue = make_cluster_queue(queueingStrategy="StrictFIFO", status={"pendingWorkloads": 2})
    harness = create_harness(make_workload(), make_local_queue(), queue, namespaces=("ml",))
    assert get_diagnoses(harness) == {"train": ("blocked_by_queue_head", "unknown")}


def test_an_inactive_queue_is_one_finding_for_every_namespace():
    inactive = make_cluster_queue(status={"conditions": [make_dated_condition("Active", "False", "TopologyNotFound")]})
    items = [make_workload(f"t{n}", namespace=namespace) for n in range(20) for namespace in ("ml", "vision")]
    harness = create_harness(*items, make_local_queue(), make_local_queue("vision"), inactive)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["count"], finding["waiting_gpus"]) == ("queue_misconfigured", 40, 40)
    labels = {"cluster_queue": "team", "cause": "queue_misconfigured", "outlook": "stuck"}
    assert harness.scrape().get_value("gpustall_kueue_waiting_workloads", namespace="vision", **labels) == 20


@pytest.mark.parametrize(
    ("kind", "api"),
    [("JobSet", "jobset.x-k8s.io/v1alpha2"), ("RayJob", "ray.io/v1"), ("PyTorchJob", "kubeflow.org/v1")],
)
def test_another_operators_job_is_named_and_its_own_jobs_need_no_workload(kind, api):
    owner = make_owner("llm", kind, api)
    item = make_workload(
        message=FULL, owner=owner, pod_sets=[make_pod_set(1, name="head"), make_pod_set(1, 2, "workers")]
    )
    (finding,) = create_harness(item, make_job("llm-workers-0", owner=owner), *QUEUES).get_findings()
    assert (finding["workload"], finding["workload_type"], finding["waiting_gpus"]) == ("llm", kind.lower(), 3)
    assert finding["objects"] == [f"{kind}/ml/llm", "Workload/ml/job-train"]


def test_a_cron_jobs_runs_are_one_finding():
    runs = [make_job(name, owner=make_owner("nightly", "CronJob")) for name in ("nightly-1", "nightly-2")]
    (finding,) = create_harness(
        *runs, make_workload("nightly-1", FULL), make_workload("nightly-2", FULL), *QUEUES
    ).get_findings()
    assert (finding["workload"], finding["count"]) == ("nightly", 2) and "Job/ml/nightly-2" in finding["objects"]


@pytest.mark.parametrize("group", ["", "job-train"])
def test_gated_pods_are_linked_to_their_workload_and_counted_once(group):
    pods = [make_gated_pod(f"rank-{n}", group) for n in range(2 if group else 1)]
    item = make_workload(message=TOO_LARGE, owner=make_owner("rank-0", "Pod", "v1", controller=not group))
    harness = create_harness(item, *pods, *QUEUES, collectors=[SchedulingCollector])
    cause, effect = harness.get_findings()
    assert (cause["cause"], effect["caused_by"]) == ("queue_quota_too_small", cause["id"])
    assert [sample.value for sample in harness.scrape().samples if sample.name == "gpustall_waiting_gpus"] == [
        len(pods)
    ]


def test_a_job_has_no_workload_only_after_the_grace_and_never_when_suspended_by_hand():
    harness = create_harness(
        make_job(created=NOW), make_job("paused", queue=""), make_job("running", suspend=False), *QUEUES
    )
    assert get_diagnoses(harness) == {}
    harness.clock.advance(121)
    assert get_diagnoses(harness) == {"train": ("workload_not_created", "stuck")}
    put_objects(harness, make_workload(message="Job is on hold", reason="OnHold"))
    assert get_diagnoses(harness) == {}


@pytest.mark.parametrize("state", [SourceState.FORBIDDEN, SourceState.NOT_INSTALLED])
def test_without_workloads_there_are_no_series(state):
    harness = create_harness(
        make_job("paused", queue=""), *([make_job()] if state is SourceState.FORBIDDEN else []), unread=["Workload"]
    )
    harness.fail(WORKLOADS, state)
    assert harness.get_findings() == [] and not [
        sample for sample in harness.scrape().samples if "kueue" in sample.name
    ]


def test_a_queue_is_not_reported_as_missing_while_queues_cannot_be_read():
    harness = create_harness(*QUEUES)
    harness.fail(KINDS["LocalQueue"], SourceState.UNREACHABLE)
    put_objects(harness, make_workload(message=FULL, namespace="new"))
    assert get_diagnoses(harness) == {"train": ("queue_quota_in_use", "unknown")}


def make_finished_job(finish_time):
    return make_job(
        "holder", suspend=False, status={"conditions": [make_dated_condition("Complete", since=finish_time)]}
    )


def test_quota_that_outlives_its_job_shows_a_dead_controller_until_kueue_writes_again():
    harness = create_harness(
        make_finished_job(NOW), make_admitted_workload("holder", 4), make_workload(message=FULL), *QUEUES
    )
    assert get_diagnoses(harness) == {"train": QUEUED}
    harness.clock.advance(61)
    assert get_diagnoses(harness) == {"train": ("queue_controller_down", "stuck")}
    put_objects(
        harness,
        make_admitted_workload("other", conditions=[make_dated_condition("PodsReady", since="2026-01-05T12:01:00Z")]),
    )
    assert get_diagnoses(harness) == {"train": QUEUED}


def test_a_controller_with_no_ready_pod_is_one_finding_and_spares_what_is_stuck_anyway():
    def make_controller_pod(name, ready):
        labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
        status = make_pod_status("Running", make_dated_condition("Ready", ready, since=NOW))
        return make_pod(name, "kueue-system", node="n", labels=labels, created=CREATED, status=status)

    waiting = make_workload("a", FULL), make_job("b"), make_workload("huge", TOO_LARGE, gpus=8)
    harness = create_harness(make_controller_pod("one", "False"), *waiting, *QUEUES)
    assert get_diagnoses(harness)["a"] == QUEUED
    harness.clock.advance(61)
    assert get_diagnoses(harness) == {
        "": ("queue_controller_down", "stuck"),
        "huge": ("queue_quota_too_small", "stuck"),
    }
    put_objects(harness, make_controller_pod("two", "True"))
    assert get_diagnoses(harness)["a"] == QUEUED


@pytest.mark.parametrize(("first", "cause"), [(LATER, "queue_controller_down"), (NOW, "queue_quota_in_use")])
def test_a_webhook_that_keeps_failing_shows_a_dead_controller(first, cause):
    message = 'failed calling webhook "mpod.kb.io": Post "https://kueue-webhook-service.kueue-system.svc:443/mutate"'
    event = make_event(make_object_reference("Job", "x", "ml"), "FailedCreate", message, first=first, last=NOW)
    assert get_diagnoses(create_harness(event, make_workload(message=FULL), *QUEUES))["train"][0] == cause


def test_what_is_saved_of_a_workload_has_no_secret():
    item = make_workload(
        message=FULL, metadata={"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}
    )
    template = item["spec"]["podSets"][0]["template"]
    template["metadata"] = {"annotations": {"token": "hunter2"}}
    template["spec"]["containers"][0] |= {"args": ["hunter2"], "env": [{"name": "TOKEN", "value": "hunter2"}]}
    saved = msgspec.json.encode(msgspec.convert(item, WORKLOADS.wire_type))
    assert b"hunter2" not in saved
    assert WORKLOADS.convert(msgspec.json.decode(saved, type=WORKLOADS.wire_type)).status.requests == (
        ("nvidia.com/gpu", 1000),
    )


def test_a_long_queue_is_a_few_findings_and_a_change_redoes_only_its_own(monkeypatch):
    waiting = [make_workload(f"sweep-{n:05}", FULL if n % 2 else "") for n in range(10_000)]
    done = [make_admitted_workload(f"done-{n}", conditions=[make_dated_condition("Finished")]) for n in range(1000)]
    harness = create_harness(*waiting, *done, *QUEUES)
    findings = harness.diagnose().findings
    assert sorted(finding.count for finding in findings) == [1] * 10 + [9990]
    assert any("Job/ml/sweep-09999" in finding.objects for finding in findings)
    assert harness.scrape().get_value("gpustall_kueue_unadmitted_workloads") == 10_000

    calls = []
    for name in ("build_admission_problem", "diagnose_workload"):
        original = getattr(collector, name)
        monkeypatch.setattr(
            collector, name, lambda *args, name=name, original=original: calls.append(name) or original(*args)
        )
    harness.delete(WORKLOADS, waiting[5000])
    assert sum(finding.count for finding in harness.diagnose().findings) == 9999
    assert calls == ["build_admission_problem"]


def test_pods_that_a_dead_kueue_refuses_are_linked_to_it():
    paths = [
        get_recording_path(f"queueing/recordings/kueue-{name}.json")
        for name in ("controller-down", "down-blocks-all-pods")
    ]
    by_cause = {finding["cause"]: finding for finding in get_findings("--at=2026-12-25T18:33:14Z", *paths)}
    assert by_cause["webhook_unavailable"]["caused_by"] == by_cause["queue_controller_down"]["id"]


def test_a_workload_waits_for_the_physical_gpus_behind_time_sliced_replicas():
    harness = create_harness(make_workload("train", FULL, gpus=2), *STRICT)
    assert harness.scrape().get_total("gpustall_waiting_gpus") == 2
    harness.put(NODES, make_time_sliced_node())
    assert harness.scrape().get_total("gpustall_waiting_gpus") == 0.5
