import msgspec
import pytest

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.collectors.volcano.logs.sources import LOGS
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU
from tests.support.harness import CollectorHarness, parse_timestamp
from tests.support.volcano_builders import (
    OLD_TIMESTAMP,
    FakeLogReader,
    create_volcano_harness,
    format_attempt,
    get_problem_counts,
    list_scenarios,
    load_saved_logs,
    make_member,
    make_pod_group,
    make_queue,
    put_recorded,
    read_volcano_recording,
)

NOW = "2026-01-05T12:00:00Z"
NO_GPU = "0/2 nodes are unavailable: 2 Insufficient nvidia.com/gpu."
NO_MATCH = "0/2 nodes are unavailable: 2 node(s) didn't match Pod's node affinity/selector."
BUSY_PODS = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
REJECTED = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}


def get_causes_by_workload(harness):
    return {
        (workload, finding.cause.name, finding.severity.value)
        for finding in harness.diagnose().findings
        for _, workload in finding.related_workloads
    }


@pytest.mark.parametrize("with_log", [False, True])
@pytest.mark.parametrize("scenario", [name for name in list_scenarios("podgroups.json") if "mixed" in name])
def test_each_recorded_group_gets_its_cause_and_running_ones_none(scenario, with_log):
    harness = load_saved_logs(*([read_volcano_recording(f"{scenario}/scheduler.log")] if with_log else []))
    put_recorded(harness, scenario)
    # In 1.7 only the log shows a refused binding.
    unseen = {("bind-refused", "bind_failed", "warning")} if scenario.startswith("v1.7") and not with_log else set()
    # gang-big fits once the running jobs end, so it only queues.
    assert get_causes_by_workload(harness) | unseen == {
        *((job, "gang_stuck", "warning") for job in ("gang-partial", "big-cpu", "big-mem", "wants-b200", "wants-h100")),
        ("bind-refused", "bind_failed", "warning"),
        ("never-enqueued", "not_enqueued", "warning"),
        ("sweep", "queue_quota", "info"),
    }


def test_recorded_groups_are_counted_by_queue_and_phase():
    harness = load_saved_logs()
    put_recorded(harness, "v1.15-mixed-v3")
    scrape = harness.scrape()
    research = {s.labels["phase"]: s.value for s in scrape.list_series("gpustall_volcano_podgroups", queue="research")}
    assert research == {"Pending": 1, "Inqueue": 2, "Running": 1, "Unknown": 0, "Completed": 0}
    assert scrape.get_value("gpustall_volcano_waiting_podgroups", queue="research") == 3
    oldest = scrape.get_value("gpustall_volcano_oldest_waiting_timestamp_seconds", queue="research")
    assert oldest == parse_timestamp("2026-12-25T09:05:20Z")
    (finding,) = [finding for finding in harness.get_findings() if finding["workload"] == "gang-partial"]
    assert "Pod/ml/gang-partial-worker-4" in finding["objects"]
    assert "gang-partial-5a50ba91" in finding["summary"] and "gang-partial-5a50ba91" not in scrape.text


def test_a_full_clusters_backlog_is_no_problem_whatever_the_log_discards():
    busy = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
    waiting = [make_member(f"train-{number}", message=NO_GPU) for number in range(2)]
    harness = create_volcano_harness(make_pod_group("busy", phase="Running"), make_pod_group(), pods=busy + waiting)
    log = FakeLogReader(harness)
    for _ in range(20):
        harness.clock.advance(10)
        log.write_cycle(*format_attempt("train", "Binding Task <ml/train-0> to node <a>", "Discarding operations ..."))
        assert get_problem_counts(harness) == {}
    assert harness.scrape().get_value("gpustall_volcano_waiting_podgroups", queue="default") == 1


def test_a_gang_is_stuck_on_the_member_that_no_node_matches():
    fits = "Pod ml/train-0 can possibly be assigned to a, once minAvailable is satisfied"
    pods = [make_member("train-0", message=fits), make_member("train-1", message=NO_MATCH, selector={"model": "b200"})]
    harness = create_volcano_harness(make_pod_group(), pods=pods)
    (finding,) = harness.get_findings()
    assert finding["objects"] == ["PodGroup/ml/train", "Pod/ml/train-1"]
    assert "model=b200" in finding["summary"]
    assert harness.scrape().get_value("gpustall_volcano_stuck_podgroups", workload="train", cause="gang_stuck") == 1
    harness.put(PODS, make_member("train-0", node="a"), make_member("train-1", node="b"))
    assert get_problem_counts(harness) == {}


def test_a_log_alone_needs_the_rollbacks_to_last_and_clears_them_when_they_end():
    log = FakeLogReader(CollectorHarness(VolcanoCollector))
    rollback = format_attempt("train", "Binding Task <ml/train-0> to node <a>", "Discarding operations ...")
    for seconds in range(-10, 80, 10):
        # The grace period starts with the second rollback in a row.
        log.write_cycle(*rollback)
        assert get_problem_counts(log.harness) == ({("default", "gang_stuck"): 1} if seconds >= 60 else {})
        log.harness.clock.advance(10)
    assert log.harness.diagnose().findings[0].related_nodes == {"a"}
    log.write_cycle()
    assert get_problem_counts(log.harness) == {}


def test_groups_alone_are_suspected_only_where_their_condition_rules_out_every_node():
    def make_unschedulable_group(name, reason, phase="Inqueue"):
        message = f"1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending. Origin reason is p: {reason}"
        return make_pod_group(
            name, phase=phase, conditions=[{"type": "Unschedulable", "status": "True", "message": message}]
        )

    harness = load_saved_logs(now=NOW)
    harness.put(
        POD_GROUPS,
        make_unschedulable_group("full", NO_GPU),
        make_unschedulable_group("lost", NO_MATCH),
        make_unschedulable_group("ran", NO_MATCH, "Running"),
    )
    assert [(f["cause"], f["workload"], f["suspected"]) for f in harness.get_findings()] == [
        ("gang_stuck", "lost", True)
    ]


def test_a_partial_gang_shows_the_gpus_that_it_holds():
    pods = [make_member("train-0", node="a"), make_member("train-1", node="b"), make_member("train-2", message=NO_GPU)]
    harness = create_volcano_harness(make_pod_group(minimum=3, phase="Unknown", running=2), pods=pods)
    assert get_problem_counts(harness) == {("default", "partial_gang"): 1}
    assert harness.scrape().get_value("gpustall_volcano_partial_gang_gpus", queue="default") == 16
    assert "Pod/ml/train-2" in harness.get_findings()[0]["objects"]


def test_a_gang_in_the_middle_of_binding_or_finishing_is_not_partial():
    harness = create_volcano_harness(
        make_pod_group(), pods=[make_member("train-0", node="a", created=NOW), make_member("train-1", created=NOW)]
    )
    assert get_problem_counts(harness) == {}
    harness.put(PODS, make_member("train-1", node="b", phase="Succeeded"))
    harness.clock.advance(600)
    assert get_problem_counts(harness) == {}
    assert harness.scrape().get_value("gpustall_volcano_partial_gang_gpus", queue="default") == 0


def test_a_gang_whose_pods_a_node_keeps_rejecting_names_that_node():
    harness = create_volcano_harness(make_pod_group(minimum=1))
    for number in range(9):
        pod = make_member(f"train-{number}", node="b", created=NOW, **REJECTED)
        harness.put(PODS, pod)
        harness.delete(PODS, pod)
        harness.clock.advance(10)
        findings = harness.diagnose().findings
    assert [(finding.cause.name, finding.related_nodes) for finding in findings] == [("gang_stuck", {"b"})]
    assert harness.scrape().get_value("gpustall_volcano_stuck_podgroups", node="b") == 1
    harness.clock.advance(70)
    assert get_problem_counts(harness) == {}


def test_a_single_run_links_a_partial_gang_to_the_rejecting_node():
    pods = [make_member("train-0", node="a"), make_member("train-1", node="b", **REJECTED)]
    (finding,) = (
        create_volcano_harness(make_pod_group(phase="Unknown"), pods=pods, is_continuous=False).diagnose().findings
    )
    assert (finding.cause.name, finding.related_nodes, finding.suspected) == ("partial_gang", {"b"}, True)


def test_an_old_rejected_pod_that_was_replaced_implicates_no_node():
    busy = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
    pods = [make_member("old", node="b", **REJECTED), make_member("new", message=NO_GPU), *busy]
    assert (
        create_volcano_harness(
            make_pod_group(minimum=1), make_pod_group("busy", phase="Running"), pods=pods, is_continuous=False
        ).get_findings()
        == []
    )


@pytest.mark.parametrize(
    ("gpus", "queues", "cause", "severity", "expected_text"),
    [
        (8, [make_queue()], "not_enqueued", "info", "the cluster has 0 left"),
        (64, [make_queue()], "not_enqueued", "warning", "all nodes together have 16"),
        (8, [make_queue("other")], "not_enqueued", "warning", "does not exist"),
        (8, [make_queue(state="Closed")], "not_enqueued", "warning", "is closed"),
        (8, [make_queue(capability={GPU: 4})], "queue_quota", "warning", "capability of queue default is 4"),
        (8, [make_queue(capability={GPU: 8}, allocated={GPU: 2})], "queue_quota", "info", "uses 2 of its 8"),
        (
            8,
            [make_queue(parent="team"), make_queue("team", capability={GPU: 4})],
            "queue_quota",
            "warning",
            "queue team is 4",
        ),
    ],
)
def test_a_group_that_is_not_enqueued_states_whether_waiting_helps(gpus, queues, cause, severity, expected_text):
    harness = create_volcano_harness(
        make_pod_group(phase="Pending", resources={GPU: gpus}), queues=queues, pods=BUSY_PODS
    )
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["severity"], finding["since"]) == (cause, severity, OLD_TIMESTAMP)
    assert expected_text in finding["summary"]
    assert ("gpustall_volcano_stuck_podgroups" in harness.scrape().names) == (severity == "warning")


def test_the_log_can_tell_that_the_cluster_is_overused():
    log = FakeLogReader(create_volcano_harness(make_pod_group(phase="Pending", resources={GPU: 8}), pods=BUSY_PODS))
    log.write_cycle("Resource in cluster is overused, reject job <ml/train> to be inqueue")
    assert get_problem_counts(log.harness) == {("default", "cluster_overused"): 1}


def test_groups_that_their_pods_have_left_behind_do_not_wait():
    finished = make_member("done-0", "done", node="a", phase="Succeeded")
    harness = create_volcano_harness(
        make_pod_group("empty", minimum=1), make_pod_group("done", minimum=1, phase="Pending"), pods=[finished]
    )
    assert (harness.get_findings(), harness.scrape().get_total("gpustall_volcano_waiting_podgroups")) == ([], 0)


def test_one_refused_binding_passes_and_a_persistent_one_is_reported():
    log = FakeLogReader(create_volcano_harness(make_pod_group(minimum=1), pods=[make_member("train-0", created=NOW)]))
    for seconds in range(0, 150, 10):
        log.write_cycle()
        log.write_messages("Failed to bind pod <ml/train-0> to node a : namespace is frozen", severity="E")
        assert seconds > 50 or get_problem_counts(log.harness) == {}
        log.harness.clock.advance(10)
        log.harness.diagnose()
    assert [(f["cause"], f["evidence"]) for f in log.harness.get_findings()] == [
        ("bind_failed", ["namespace is frozen"])
    ]
    log.harness.put(PODS, make_member("train-0", node="a"))
    assert get_problem_counts(log.harness) == {}


def test_refused_pod_creation_is_reported_once_and_ends_when_a_pod_is_made():
    harness = create_volcano_harness(
        make_pod_group(), pods=[make_member("train-0", message="pod group is not ready, 1 Pending, 2 minAvailable")]
    )
    log = FakeLogReader(harness, "controller")
    for _ in range(2):
        log.write_messages("Failed to create pod train-1 for Job train, err exceeded quota: team", severity="E")
        log.write_messages("Failed to handle Job <ml/train>: failed to create 1 pods of 1")
    assert [(f["cause"], f["suspected"]) for f in harness.get_findings()] == [("pod_creation_refused", True)]
    harness.clock.advance(60)
    assert get_problem_counts(harness) == {("default", "pod_creation_refused"): 1}
    harness.put(PODS, make_member("train-1", created="2026-01-05T12:01:00Z"))
    assert ("default", "pod_creation_refused") not in get_problem_counts(harness)


def test_a_changed_group_is_diagnosed_again_and_so_are_all_groups_of_a_changed_queue():
    harness = create_volcano_harness(
        *(make_pod_group(f"job-{number}", phase="Pending", resources={GPU: 8}) for number in range(7)), pods=BUSY_PODS
    )
    assert get_problem_counts(harness) == {("default", "not_enqueued"): 7}
    harness.put(POD_GROUPS, make_pod_group("job-3", phase="Inqueue"))
    assert get_problem_counts(harness) == {("default", "not_enqueued"): 6}
    harness.put(QUEUES, make_queue(capability={GPU: 4}))
    assert get_problem_counts(harness) == {("default", "queue_quota"): 6}


@pytest.mark.parametrize("state", [SourceState.NOT_INSTALLED, SourceState.FORBIDDEN])
def test_unknown_podgroups_give_no_series(state):
    harness = create_volcano_harness(make_pod_group(phase="Pending"))
    harness.fail(POD_GROUPS, state)
    harness.clock.advance(400)
    assert not [name for name in harness.scrape().names if name.startswith("gpustall_volcano")]


def test_no_finding_starts_while_the_api_server_is_down():
    pods = [make_member("train-0", node="a", phase="Pending", created=NOW), make_member("train-1", created=NOW)]
    harness = create_volcano_harness(
        make_pod_group(created=NOW), make_pod_group("new", phase="Pending", created=NOW), pods=pods
    )
    assert harness.get_findings() == []
    for kind in (PODS, NODES, POD_GROUPS, QUEUES):
        harness.fail(kind, SourceState.UNREACHABLE)
    for _ in range(4):
        harness.clock.advance(50)
        assert harness.get_findings() == []


@pytest.mark.parametrize(("seconds_before", "expected"), [(30, set()), (90, {"gang_stuck", "bind_failed"})])
def test_no_finding_starts_or_ends_while_the_log_is_down(seconds_before, expected):
    log = FakeLogReader(CollectorHarness(VolcanoCollector))
    for _ in range(seconds_before // 10):
        log.harness.clock.advance(10)
        log.write_cycle(*format_attempt("train", "Binding Task <ml/train-0> to node <a>", "Discarding operations ..."))
        log.write_messages("Failed to bind pod <ml/other-0> to node a : namespace is frozen", severity="E")
        log.harness.diagnose()
    log.sink.source.record_failure(SourceState.UNREACHABLE, "staged")
    for _ in range(4):
        log.harness.clock.advance(50)
        assert {cause for _, cause in get_problem_counts(log.harness)} == expected


def test_a_diagnosis_does_not_change_what_was_read():
    log = FakeLogReader(create_volcano_harness(make_pod_group(phase="Pending")))
    log.write_cycle()
    state = log.harness.snapshot.get_latest(LOGS).state
    before = msgspec.json.encode(state)
    log.harness.clock.advance(100)
    assert log.harness.get_findings()
    assert msgspec.json.encode(state) == before


def test_a_queues_name_never_becomes_a_flag():
    (finding,) = create_volcano_harness(make_pod_group(phase="Pending", queue="--kubeconfig=/tmp/other")).get_findings()
    assert not [step for step in finding["steps"] if "--kubeconfig" in step["command"]]
