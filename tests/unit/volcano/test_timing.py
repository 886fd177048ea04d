"""A PodGroup's error is reported at once, and a group that is only young is not."""

import json

import pytest

from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from tests.support.agreement import get_findings_in_both_modes
from tests.support.builders import GPU
from tests.support.harness import CollectorHarness
from tests.support.recordings import list_recordings, read_recording
from tests.support.volcano_builders import (
    FakeLogReader,
    create_volcano_harness,
    get_problem_counts,
    make_member,
    make_pod_group,
    make_queue,
)

NOW = "2026-01-05T12:00:00Z"
NO_MATCH = "0/2 nodes are unavailable: 2 node(s) didn't match Pod's node affinity/selector."
NO_GPU = "0/2 nodes are unavailable: 2 Insufficient nvidia.com/gpu."
BUSY_PODS = [make_member(f"busy-{name}", "busy", node=name) for name in "ab"]
UNMATCHED_POD = make_member("train-1", message=NO_MATCH, selector={"model": "b200"}, created=NOW)
UNSCHEDULABLE = {"type": "Unschedulable", "status": "True", "message": "pod group is not ready, 2 minAvailable"}
in_both_modes = pytest.mark.parametrize("is_continuous", [True, False])


def make_new_group(gpus=8, phase="Pending", **options):
    return make_pod_group(phase=phase, resources={GPU: gpus}, created=NOW, **options)


def list_fields(harness, *keys):
    return [tuple(finding[key] for key in keys) for finding in harness.get_findings()]


@in_both_modes
@pytest.mark.parametrize(
    ("group", "options", "cause", "outlook"),
    [
        (make_new_group(phase="Inqueue", minimum=1), {"pods": [UNMATCHED_POD]}, "gang_stuck", "stuck"),
        (
            make_new_group(phase="Unknown"),
            {"pods": [make_member("train-0", node="a", created=NOW), UNMATCHED_POD]},
            "partial_gang",
            "stuck",
        ),
        (make_new_group(conditions=[UNSCHEDULABLE]), {"namespaces": ("ml",)}, "not_enqueued", "unknown"),
        (make_new_group(64), {}, "not_enqueued", "stuck"),
        (make_new_group(), {"queues": [make_queue(state="Closed")]}, "not_enqueued", "stuck"),
        (make_new_group(), {"pods": BUSY_PODS}, "not_enqueued", "queued"),
    ],
)
def test_a_reason_is_suspected_at_once_and_has_series_after_the_grace(group, options, cause, outlook, is_continuous):
    harness = create_volcano_harness(group, is_continuous=is_continuous, **options)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == (cause, outlook, True)
    assert get_problem_counts(harness) == {}
    assert harness.scrape().get_total("gpustall_volcano_partial_gang_gpus") == 0
    harness.clock.advance(60)
    assert list_fields(harness, "id", "suspected") == [(finding["id"], False)]
    assert get_problem_counts(harness) == {("default", cause): 1}


@in_both_modes
@pytest.mark.parametrize(
    ("group", "pods"),
    [
        (make_new_group(), []),
        (make_new_group(phase="Inqueue"), [make_member("train-0", message="pod group is not ready", created=NOW)]),
        (
            make_new_group(phase="Inqueue"),
            [make_member("train-0", node="a", created=NOW), make_member("train-1", message=NO_GPU, created=NOW)],
        ),
    ],
    ids=["not enqueued yet", "pods being created", "binding"],
)
def test_a_young_group_without_an_error_has_no_finding(group, pods, is_continuous):
    assert create_volcano_harness(group, pods=pods, is_continuous=is_continuous).get_findings() == []


def test_a_new_group_joins_its_queues_finding_without_its_series():
    old = make_pod_group("old", phase="Pending", resources={GPU: 8})
    harness = create_volcano_harness(old, make_new_group(), pods=BUSY_PODS)
    assert list_fields(harness, "count", "suspected") == [(2, False)]
    assert get_problem_counts(harness) == {("default", "not_enqueued"): 1}


@pytest.mark.parametrize(
    ("component", "messages", "cause"),
    [
        ("scheduler", ["Failed to bind pod <ml/train-0> to node a : conflict"], "bind_failed"),
        (
            "controller",
            ["Failed to create pod train-1 for Job train, err conflict", "Failed to handle Job <ml/train>: failed"],
            "pod_creation_refused",
        ),
    ],
)
def test_a_logged_failure_that_is_not_repeated_is_never_confirmed(component, messages, cause):
    log = FakeLogReader(CollectorHarness(VolcanoCollector), component)
    log.write_messages(*messages, severity="E")
    for seconds, expected in ((0, [(cause, "unknown", True)]), (100, [(cause, "unknown", True)]), (30, [])):
        log.harness.clock.advance(seconds)
        log.write_cycle()
        assert list_fields(log.harness, "cause", "outlook", "suspected") == expected
        assert get_problem_counts(log.harness) == {}


def test_a_binding_that_a_policy_denies_is_stuck_while_it_is_suspected():
    log = FakeLogReader(CollectorHarness(VolcanoCollector))
    error = "ValidatingAdmissionPolicy 'freeze' with binding 'freeze' denied request: namespace is frozen"
    log.write_messages(f"Failed to bind pod <ml/train-0> to node a : {error}", severity="E")
    assert list_fields(log.harness, "cause", "outlook", "suspected") == [("bind_failed", "stuck", True)]


def test_a_finding_keeps_its_id_while_pods_cannot_be_read():
    message = f"1/1 tasks in gang unschedulable: pod group is not ready. Origin reason is train-0: {NO_MATCH}"
    group = make_pod_group(minimum=1, conditions=[{"type": "Unschedulable", "status": "True", "message": message}])
    del group["metadata"]["ownerReferences"]
    harness = create_volcano_harness(group, pods=[make_member("train-0", gpus=12, message=NO_GPU)])
    before = list_fields(harness, "id", "workload", "resource")
    harness.fail(PODS, SourceState.FORBIDDEN)
    for _ in range(2):
        harness.clock.advance(400)
        assert list_fields(harness, "id", "workload", "resource") == before and before[0][1:] == ("train", GPU)


@pytest.mark.parametrize("age", [5, 45, 600])
@pytest.mark.parametrize("path", list_recordings("volcano/*/*/podgroups.json"), ids=lambda path: path.parent.name)
def test_a_continuous_and_a_single_run_agree_on_a_recording(path, age):
    files = {file.name.partition(".")[0]: file for file in path.parent.glob("*.json*")}
    kinds = [kind for kind in VolcanoCollector.kinds if kind.plural in files]
    objects = {kind: json.loads(read_recording(files[kind.plural]))["items"] for kind in kinds}
    continuous, single = get_findings_in_both_modes([VolcanoCollector], objects, age)
    assert continuous == single


@in_both_modes
@pytest.mark.parametrize("bound_pods", [[], [make_member("train-0", node="a", created=NOW)]], ids=["stuck", "partial"])
def test_a_reason_that_can_clear_is_unknown_for_the_scheduling_grace_period(bound_pods, is_continuous):
    pod = make_member("train-1", message="failed filter with extender at URL gpu, code 503", created=NOW)
    group = make_new_group(phase="Inqueue", minimum=1 + len(bound_pods))
    harness = create_volcano_harness(group, pods=[*bound_pods, pod], is_continuous=is_continuous)
    for seconds, outlook in ((0, "unknown"), (119, "unknown"), (1, "stuck")):
        harness.clock.advance(seconds)
        assert list_fields(harness, "outlook") == [(outlook,)]
