"""PodGroups that wait although GPUs are free: scenarios from a live Volcano 1.15, and their variations."""

import json

import pytest

from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import QUEUES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_event, make_object_reference, make_time_sliced_node
from tests.support.doctor import get_findings
from tests.support.recordings import FIXTURES, read_recording
from tests.support.volcano_builders import (
    FakeLogReader,
    create_volcano_harness,
    get_problem_counts,
    load_saved_logs,
    make_gpu_node,
    make_member,
    make_pod_group,
    make_queue,
)

SCENARIOS = FIXTURES / "volcano/scenes"
NO_GPU = "0/2 nodes are unavailable: 2 Insufficient nvidia.com/gpu."
UNTRIED = "pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable"
QUEUE_TREE = (make_queue(), make_queue("org"), make_queue("team", parent="org"))


def diagnose_scenario(name, *patterns):
    (directory,) = SCENARIOS.glob(f"{name}-*")
    return get_findings(
        *(path for pattern in patterns for path in directory.glob(pattern)), "--at=2026-12-25T19:00:00Z"
    )


def create_harness(*groups, queues=QUEUE_TREE, **options):
    return create_volcano_harness(*groups, queues=queues, **options)


def make_pending_group(name="train", gpus=8, **options):
    return make_pod_group(name, phase="Pending", resources={GPU: gpus}, **options)


def get_findings_after(harness, seconds=70, on_tick=None):
    for _ in range(seconds // 10 + 1):
        if on_tick:
            on_tick()
        findings = harness.get_findings()
        harness.clock.advance(10)
    return {finding["workload"] or finding["cause"]: finding for finding in findings}


def write_cycle_with_errors(log, *errors, file="capacity.go"):
    log.write_messages("Open Session 1")
    log.write_messages(*errors, severity="E", file=file)
    log.write_messages("Close Session 1")


@pytest.mark.parametrize(
    "files", [("*.json.gz", "*.log.gz"), ("*.json.gz",), ("podgroups*", "*.log.gz"), ("*.log.gz",)]
)
def test_the_job_that_stops_every_queue_is_named_and_the_others_are_linked_to_it(files):
    root, *others = diagnose_scenario("v26", *files)
    assert (root["cause"], root["severity"]) == ("queue_not_leaf", "critical")
    # The recorded log is shorter than the grace period.
    assert (root["namespace"], root["workload"], root["suspected"]) == ("v23-non-leaf-queue", "j", True)
    assert ("Before you go on, confirm" in root["remedy"]) == (files == ("*.json.gz",))
    assert "org2" in root["summary"] and "Job/v23-non-leaf-queue/j" in root["objects"]
    assert root["steps"][-1]["command"] == "kubectl -n v23-non-leaf-queue delete jobs.batch.volcano.sh j"
    assert {(finding["caused_by"], finding["outlook"]) for finding in others} == {(root["id"], "stuck")}
    if files != ("*.log.gz",):
        groups = json.loads(read_recording(next(SCENARIOS.glob("v26*/podgroups*"))))["items"]
        assert len(others) == len(groups) - 1
        assert root["waiting_gpus"] == sum(int(group["spec"]["minResources"][GPU]) for group in groups)


@pytest.mark.parametrize("files", [("*.gz",), ("*.json.gz",), ("podgroups*", "scheduler*"), ("scheduler*",)])
def test_a_queue_that_was_closed_after_enqueue_has_not_used_its_share(files):
    findings = [finding for finding in diagnose_scenario("v15", *files) if finding["namespace"] == "v15-closed-inqueue"]
    (root,) = [finding for finding in findings if not finding["caused_by"]]
    assert {(finding["cause"], finding["severity"]) for finding in findings} == {("queue_unavailable", "warning")}
    assert root["steps"][-1]["command"] == "vcctl queue operate --action open --name closing2"


@pytest.mark.parametrize(("groups", "cause"), [("none", "unknown"), ("v26*/podgroups*", "podgroup_missing")])
def test_the_podgroup_that_pods_name_is_missing_only_where_podgroups_were_read(groups, cause):
    files = [*SCENARIOS.glob("v17*/*.json.gz"), *SCENARIOS.glob(groups)]
    findings = get_findings(*files, "--at=2026-12-25T19:00:00Z", "--namespace=v17-podgroup-missing")
    assert [(finding["cause"], "PodGroup absent" in finding["summary"]) for finding in findings] == [(cause, True)]


def test_the_job_that_stops_every_queue_is_shown_to_the_owner_of_another_namespace():
    findings = get_findings(*SCENARIOS.glob("v26*/*.gz"), "--at=2026-12-25T19:00:00Z", "--namespace=v24-preempt")
    blocked = [finding for finding in findings if finding["namespace"] == "v24-preempt"]
    assert [(finding["severity"], "v23-non-leaf-queue/j-" in finding["summary"]) for finding in blocked] == [
        ("warning", True)
    ] * 2


def test_jobs_in_a_parent_queue_stay_named_whichever_one_a_cycle_logs_and_until_they_are_deleted():
    running = make_pod_group("old", phase="Running", queue="org")
    inqueue = make_pod_group("enqueued", minimum=1)
    pods = [make_member("enqueued-0", "enqueued", message=UNTRIED)]
    harness = create_harness(make_pending_group("new", queue="org"), running, make_pending_group(), inqueue, pods=pods)
    log = FakeLogReader(harness)
    findings = get_findings_after(
        harness, on_tick=lambda: write_cycle_with_errors(log, "The Queue <org> of Job <ml/new> is not leaf queue")
    )
    assert {name: finding["cause"] for name, finding in findings.items()} == {
        "new": "queue_not_leaf",
        "old": "queue_not_leaf",
        "train": "not_enqueued",
        "enqueued": "gang_stuck",
    }
    assert "delete" not in findings["old"]["remedy"] and "(team)" in findings["new"]["remedy"]
    assert harness.scrape().get_total("gpustall_volcano_stuck_podgroups") == 4
    assert (
        load_saved_logs(*harness.collectors[0].slot_reader.dump().values()).get_findings()[0]["cause"]
        == "queue_not_leaf"
    )
    log.write_cycle()
    assert "queue_not_leaf" not in {finding["cause"] for finding in harness.get_findings()}
    assert ("", "enqueue_stalled") not in get_problem_counts(harness)


def test_a_job_in_a_parent_queue_is_no_fault_without_hierarchical_queues():
    harness = create_harness(make_pending_group(queue="org"), make_pod_group("old", phase="Running", queue="org"))
    assert {
        finding["cause"] for finding in get_findings_after(harness, on_tick=FakeLogReader(harness).write_cycle).values()
    } == {"not_enqueued"}


@pytest.mark.parametrize(
    "error",
    [
        "Failed to update Queue <team> attributes, error: the queue team has invalid parent queue gone",
        "Failed to check queue's hierarchical structure, error: queue <org> deserved resources are less than the sum",
    ],
)
def test_an_invalid_hierarchy_is_quoted(error):
    harness = create_harness(make_pending_group())
    log = FakeLogReader(harness)
    findings = get_findings_after(harness, on_tick=lambda: write_cycle_with_errors(log, error))
    assert findings["queue_hierarchy_invalid"]["evidence"] == [error]
    assert findings["train"]["caused_by"] == findings["queue_hierarchy_invalid"]["id"]


def test_groups_that_fit_and_are_not_enqueued_are_stuck_whatever_the_reason():
    harness = create_harness(make_pending_group(), make_pending_group("other", queue="team"))
    log = FakeLogReader(harness)

    def write_failing_cycle():
        log.write_messages(
            "pod a has no annotation volcano.sh/devices-to-allocate", severity="E", file="device_info.go"
        )
        log.write_messages(
            f"Failed to update job <ml/job-{harness.clock.get_wall_time():.0f}>: conflict",
            severity="E",
            file="job_updater.go",
        )
        write_cycle_with_errors(log, "some new plugin is unhappy", file="new.go")

    assert all(finding["suspected"] for finding in get_findings_after(harness, 40, write_failing_cycle).values())
    assert get_problem_counts(harness) == {}
    findings = get_findings_after(harness, 30, write_failing_cycle)
    root = findings.pop("enqueue_stalled")
    assert (root["severity"], root["count"], root["suspected"]) == ("critical", 2, False)
    assert root["evidence"] == ["Volcano logs this error repeatedly: some new plugin is unhappy"]
    assert [(finding["severity"], finding["caused_by"]) for finding in findings.values()] == [
        ("warning", root["id"])
    ] * 2


@pytest.mark.parametrize(("event_time", "is_recent"), [("11:58", True), ("11:30", False)])
def test_a_recent_event_gives_the_reason_and_no_stall_is_reported(event_time, is_recent):
    message = "resource quota insufficient, requested: nvidia.com/gpu=8, used: nvidia.com/gpu=0, limited: 4"
    harness = create_harness(make_pending_group(), make_pending_group("other", queue="team"))
    for name in ("train", "other"):
        group = make_object_reference("PodGroup", name, "ml")
        harness.put(
            EVENTS, make_event(group, "Unschedulable", message, type="Normal", last=f"2026-01-05T{event_time}:00Z")
        )
    findings = get_findings_after(harness)
    assert ("enqueue_stalled" not in findings, "describe resourcequota" in findings["train"]["remedy"]) == (
        is_recent,
    ) * 2
    assert findings["train"]["evidence"] == ([f"Volcano's reason: {message}"] if is_recent else [])


def test_a_group_that_has_long_queued_is_not_stuck_as_soon_as_gpus_come_free():
    busy = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
    harness = create_harness(make_pending_group(), make_pod_group("busy", phase="Running"), pods=busy)
    (queued,) = get_findings_after(harness, 300).values()
    assert (queued["severity"], queued["outlook"], queued["waiting_gpus"]) == ("info", "queued", 8)
    assert "the cluster has 0 left" in queued["summary"]
    harness.put(PODS, make_member("busy-a", "busy", node="a", phase="Succeeded"))
    assert [finding["id"] for finding in get_findings_after(harness, 40).values()] == [queued["id"]]
    assert get_findings_after(harness, 30)["train"]["outlook"] == "stuck"


@pytest.mark.parametrize(
    "free_capacity",
    [
        lambda harness: harness.delete(PODS, make_member("busy-a")),
        lambda harness: harness.put(NODES, make_gpu_node("c")),
    ],
    ids=["pod deleted", "node added"],
)
def test_a_backlog_keeps_its_finding_while_new_capacity_waits_for_the_next_cycle(free_capacity):
    busy = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
    harness = create_harness(make_pending_group(), make_pending_group("other"), pods=busy)
    (queued,) = harness.get_findings()
    free_capacity(harness)
    assert [(finding["id"], finding["suspected"]) for finding in harness.get_findings()] == [(queued["id"], False)]


@pytest.mark.parametrize(("has_queues", "outlook"), [(True, "queued"), (False, "unknown")])
def test_an_event_shows_ordinary_queueing_only_where_the_limits_were_checked(has_queues, outlook):
    harness = create_harness(make_pending_group(), namespaces=("ml",))
    if not has_queues:
        harness.fail(QUEUES, SourceState.NOT_CONFIGURED)
    group, message = make_object_reference("PodGroup", "train", "ml"), "queue resource quota insufficient"
    harness.put(EVENTS, make_event(group, "Unschedulable", message, type="Normal", last="2026-01-05T11:58:00Z"))
    assert [(finding["severity"], finding["outlook"]) for finding in harness.get_findings()] == [("info", outlook)]


def test_free_capacity_is_not_assumed_from_cordoned_nodes_or_from_some_namespaces():
    harness = create_harness(make_pending_group(), pods=[make_member("busy-0", "busy", node="a")])
    harness.put(NODES, make_gpu_node("b") | {"spec": {"unschedulable": True}})
    for candidate in (harness, create_harness(make_pending_group(), namespaces=("ml",))):
        assert [finding["severity"] for finding in get_findings_after(candidate).values()] == ["info"]


def test_no_group_becomes_stuck_while_the_api_server_is_down():
    harness = create_harness(make_pending_group(), make_pending_group("other", queue="team"))
    before = get_findings_after(harness, 20)
    harness.fail(PODS, SourceState.UNREACHABLE)
    assert get_findings_after(harness, 200) == before


@pytest.mark.parametrize("options", [{}, {"is_continuous": False}, {"namespaces": ("ml",)}])
@pytest.mark.parametrize("same_queue", [True, False])
def test_a_group_is_linked_to_the_enqueued_one_that_reserves_its_gpus_and_cannot_start(same_queue, options):
    big = make_pod_group("big", minimum=1, resources={GPU: 12}, queue="default" if same_queue else "team")
    harness = create_harness(
        big, make_pending_group(), pods=[make_member("big-0", "big", gpus=12, message=NO_GPU)], **options
    )
    findings = get_findings_after(harness)
    assert (findings["big"]["cause"], findings["train"]["caused_by"]) == ("gang_stuck", findings["big"]["id"])
    assert "PodGroup ml/big, which is enqueued but does not start, reserves 12" in findings["train"]["summary"]


def test_a_group_behind_one_that_is_only_queued_is_queued():
    pods = [
        make_member("busy-0", "busy", node="a"),
        *(make_member(f"next-{n}", "next", message=NO_GPU) for n in range(2)),
    ]
    harness = create_harness(
        make_pod_group("busy", phase="Running"),
        make_pod_group("next", resources={GPU: 16}),
        make_pending_group(),
        pods=pods,
    )
    assert [(finding["outlook"], finding["caused_by"]) for finding in get_findings_after(harness).values()] == [
        ("queued", None)
    ]


def test_gpus_that_are_guaranteed_to_another_queue_are_not_free():
    other = make_queue("other")
    other["spec"]["guarantee"] = {"resource": {GPU: 12}}
    findings = get_findings_after(create_harness(make_pending_group(), queues=[make_queue(), other]))["train"]
    assert findings["cause"] == "queue_quota" and "guarantees leave 4" in findings["summary"]


@pytest.mark.parametrize(
    "queues", [[make_queue(capability={GPU: 4})], [make_queue(state="Closed")], [make_queue("other")]]
)
def test_no_remedy_advises_waiting_where_waiting_cannot_end(queues):
    (finding,) = create_harness(make_pending_group(), queues=queues).get_findings()
    assert finding["outlook"] == "stuck" and "wait" not in finding["remedy"].lower()


def test_the_owner_of_a_job_that_a_node_rejects_is_not_told_to_change_it():
    rejected = make_member("train-1", node="b", phase="Failed", reason="OutOfcpu")
    (finding,) = create_harness(
        make_pod_group(phase="Unknown"), pods=[make_member("train-0", node="a"), rejected], is_continuous=False
    ).get_findings()
    assert [step["command"] for step in finding["steps"]] == ["kubectl describe node b", "gpustall doctor --node b"]


def test_a_scheduler_that_lacks_a_permission_is_not_restarted():
    (finding,) = load_saved_logs(
        b"E1225 09:00:00.000000       1 leaderelection.go:1] error retrieving resource lock: forbidden\n"
    ).get_findings()
    assert "RBAC" in finding["remedy"] and "delete" not in finding["remedy"]


def test_a_pending_group_waits_for_the_physical_gpus_behind_time_sliced_replicas():
    harness = create_harness(make_pending_group())
    harness.put(NODES, *(make_time_sliced_node(name) for name in "ab"))
    assert get_findings_after(harness, 900)["train"]["waiting_gpus"] == 2
