"""Real schedulers' messages, compared with the cause that each case was built to produce."""

import csv
import json
from collections import defaultdict

import pytest

from gpustall.analysis.scheduling.waiting_pods import SchedulingDiagnoser
from gpustall.core.cooperative import run_sync
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from tests.support.harness import parse_timestamp
from tests.support.recordings import get_recording_path, list_recordings, read_recording
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    get_causes_by_pod,
    get_only_finding,
    make_pending_pod,
)

SCHEDULERS = list_recordings("kubernetes/recordings/scheduler-*.json")
parametrize_schedulers = pytest.mark.parametrize("path", SCHEDULERS, ids=lambda path: path.name)


def diagnose_case(case, nodes):
    harness = create_scheduling_harness(
        nodes, case["pod"], now=parse_timestamp(case["pod"]["metadata"]["creationTimestamp"]) + 300
    )
    return next(iter(get_causes_by_pod(harness).values()), "none")


def list_expected_causes(case):
    return case["cause"].split("+")


@parametrize_schedulers
def test_every_recorded_pod_gets_its_true_cause(path):
    recorded = json.loads(read_recording(path))
    actual = {case["case"]: diagnose_case(case, recorded["nodes"]) for case in recorded["cases"]}
    assert {
        c["case"]: actual[c["case"]] for c in recorded["cases"] if actual[c["case"]] not in list_expected_causes(c)
    } == {}


@parametrize_schedulers
@pytest.mark.parametrize("complete", [True, False], ids=["listed", "hand-picked"])
def test_a_whole_recording_at_once_gives_the_same_causes(path, complete):
    recorded = json.loads(read_recording(path))
    pods = [case["pod"] for case in recorded["cases"]]
    harness = create_scheduling_harness(
        recorded["nodes"],
        *pods,
        now=parse_timestamp(pods[-1]["metadata"]["creationTimestamp"]) + 300,
        is_continuous=False,
    )
    harness.snapshot.get_store(NODES).is_complete = harness.snapshot.get_store(PODS).is_complete = complete
    diagnoses = run_sync(harness.snapshot.get_derived(SchedulingDiagnoser).diagnose_pods(harness.clock.now))
    for case in recorded["cases"]:
        diagnosis = diagnoses.get((case["pod"]["metadata"]["namespace"], case["pod"]["metadata"]["name"]))
        assert (diagnosis.cause if diagnosis else "none") in list_expected_causes(case), case["case"]
    assert not any(diagnosis.has_unrecognised_clause for diagnosis in diagnoses.values())


@parametrize_schedulers
@pytest.mark.parametrize("node_count", [None, 3], ids=["no nodes", "some nodes"])
def test_without_all_nodes_no_recorded_pod_gets_a_wrong_cause(path, node_count):
    recorded = json.loads(read_recording(path))
    refused = [case for case in recorded["cases"] if case["pod"]["status"].get("conditions")]
    actual = [(case, diagnose_case(case, node_count and recorded["nodes"][:node_count])) for case in refused]
    assert {
        case["case"]: cause for case, cause in actual if cause not in (*list_expected_causes(case), "unknown")
    } == {}
    assert sum(cause == "unknown" for _, cause in actual) <= 7


def test_a_message_alone_gives_its_cause_where_it_can_tell_and_never_a_wrong_one():
    rows = csv.DictReader(
        read_recording(get_recording_path("kubernetes/messages.tsv")).decode().splitlines(), delimiter="\t"
    )
    causes, cases = defaultdict(set), defaultdict(set)
    for row in rows:
        if row["source_kind"] == "scheduler":
            causes[row["message"], row["reason"]] |= set(list_expected_causes(row))
            cases[row["message"], row["reason"]].add((row["case"], row["version"][:4]))
    # The text of these fits another cause as well, though no other recorded pod happens to have it.
    ambiguous = {
        ("daemonset-style-node-gone", "1.20"),
        ("too-many-pods", "1.24"),
        ("taint-with-selector", "1.24"),
        ("gpu-pod-lacks-toleration", "1.34"),
    }
    for (message, reason), expected_causes in causes.items():
        cause = get_only_finding(create_scheduling_harness(None, make_pending_pod("p", message, reason=reason)))[
            "cause"
        ]
        is_unambiguous = len(expected_causes) == 1 and not cases[message, reason] & ambiguous
        if expected_causes == {"preemption_in_progress"} and "terminating pod" not in message:
            # Only nominatedNodeName shows it. The text states the shortage, which is also true.
            expected_causes = {"insufficient_gpu"}
        assert cause in (expected_causes if is_unambiguous else expected_causes | {"unknown"}), message


FIELD_CAUSES = {
    "3 node(s) didn't match node selector, 6 Insufficient": "insufficient_gpu",
    "1 Insufficient nvidia.com/gpu, 1 node(s) were unschedulable": "insufficient_gpu",
    "1 Insufficient nvidia.com/gpu. preemption": "insufficient_gpu",
    "10 node(s) didn't match node selector, 4 Insufficient cpu": "node_selector",
    "node.kubernetes.io/unreachable": "node_not_ready",
    "can possibly be assigned": "gang_incomplete",
    "Origin reason is pretrain-worker-1": "insufficient_cpu",
    "1 Pending, 1 minAvailable; Pending: 1 Unschedulable": "unknown",
    "queue resource quota insufficient": "queue_quota",
    "0/0 tasks in gang": "gang_incomplete",
    "didn't have enough resources: GPUs": "insufficient_gpu",
    "cannot find enough sibling pods": "gang_incomplete",
    "optimistic rejection in PostFilter": "gang_incomplete",
    "scratch-claim": "volume_missing",
}


@pytest.mark.parametrize(("expected_text", "cause"), FIELD_CAUSES.items())
def test_a_message_from_a_public_report_gives_its_cause_and_stays_as_evidence(expected_text, cause):
    cases = map(json.loads, read_recording(get_recording_path("field/cases.jsonl")).splitlines())
    case_input = next(
        c["input"] for c in cases if c["kind"] == "unschedulable" and expected_text in c["input"]["message"]
    )
    finding = get_only_finding(
        create_scheduling_harness(
            None, make_pending_pod("p", case_input["message"], schedulerName=case_input["scheduler"])
        )
    )
    assert finding["cause"] == cause
    assert (
        f"{case_input['scheduler']} says: {case_input['message'].partition(' preemption: ')[0]}" in finding["evidence"]
    )


VOLCANO_CAUSES = {
    "bind-refused": "bind_failed",
    "gang-big": "insufficient_gpu",
    "gang-partial": "insufficient_cpu",
    "big-cpu": "insufficient_cpu",
    "big-mem": "insufficient_memory",
    "sweep": "queue_quota",
    "wants-b200": "node_selector",
    "wants-h100": "taint",
    "hopeless": "insufficient_gpu",
}


def read_items(path):
    return json.loads(read_recording(path))["items"]


def diagnose_volcano_jobs(path, *, pods_alone=False):
    """Returns the set of diagnoses for each job. All the scenarios ran on the same nodes and queues."""
    pods = read_items(path)
    harness = create_scheduling_harness(
        None, *pods, now=max(parse_timestamp(pod["metadata"]["creationTimestamp"]) for pod in pods) + 300
    )
    if not pods_alone:
        harness.put(NODES, *read_items(get_recording_path("volcano/recordings/v1.15-mixed-v3/nodes.json")))
        harness.put(POD_GROUPS, *read_items(path.with_name("podgroups.json")))
        if "mixed" in path.parent.name:
            harness.put(QUEUES, *read_items(get_recording_path("volcano/recordings/v1.15-mixed-v3/queues.json")))
    assert harness.get_findings()
    by_job = defaultdict(set)
    for (_, name), diagnosis in run_sync(
        harness.snapshot.get_derived(SchedulingDiagnoser).diagnose_pods(harness.clock.now)
    ).items():
        by_job[name.partition("-worker-")[0]].add(diagnosis)
    return by_job


parametrize_volcano_recordings = pytest.mark.parametrize(
    "path", list_recordings("volcano/recordings/*/pods.json"), ids=lambda path: path.parent.name
)


@parametrize_volcano_recordings
def test_each_volcano_job_gets_one_true_cause(path):
    for job, (diagnosis,) in diagnose_volcano_jobs(path).items():
        assert diagnosis.cause == VOLCANO_CAUSES[job], job
        # Three pods of gang-big fit once other work ends; five of gang-partial and six of hopeless never do.
        assert diagnosis.outlook == ("queued" if job in ("gang-big", "sweep") else "stuck"), job
        assert not diagnosis.has_unrecognised_clause
        if job == "gang-partial":
            assert diagnosis.blocking_pod[1] == "gang-partial-worker-4"


@parametrize_volcano_recordings
def test_volcano_pods_alone_give_no_wrong_cause(path):
    for job, (diagnosis,) in diagnose_volcano_jobs(path, pods_alone=True).items():
        assert diagnosis.cause in (VOLCANO_CAUSES[job], "unknown"), job
