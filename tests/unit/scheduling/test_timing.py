"""When a finding exists, and when it is confirmed."""

import pytest

from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_event,
    make_object_reference,
    make_pod_status,
    make_taint,
    make_waiting_state,
)
from tests.support.scheduling_builders import (
    CREATED,
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_shortage,
    is_stuck,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NOW = "2026-01-05T12:00:00Z"
MONTH_AGO = "2025-12-05T12:00:00Z"
NO_GPUS = format_unschedulable_message(1, f"1 Insufficient {GPU}")
parametrize_modes = pytest.mark.parametrize("is_continuous", [True, False])


def make_holder(reason, since, node="g"):
    """Returns a pod that was scheduled a month ago, and whose container has been waiting since `since`."""
    status = make_pod_status(
        "Running",
        make_condition("PodScheduled", since=MONTH_AGO),
        make_condition("Ready", False, since=since),
        started=MONTH_AGO,
        containers=[make_container_status(state=make_waiting_state(reason))],
    )
    return make_pending_pod(f"on-{node}", requests={GPU: 8}, node=node, created=MONTH_AGO) | {"status": status}


def create_held_harness(*holders, **options):
    nodes = [make_worker_node(holder["spec"]["nodeName"], gpus=8) for holder in holders]
    return create_scheduling_harness(nodes, *holders, make_pending_pod("p", NO_GPUS, requests={GPU: 8}), **options)


def get_state(harness):
    finding = get_only_finding(harness)
    return finding["outlook"], finding["suspected"], is_stuck(harness)


@parametrize_modes
def test_a_refusal_is_suspected_at_once_and_its_stuck_series_waits(is_continuous):
    pod = make_pending_pod("p", NO_GPUS, requests={GPU: 16})
    nodes = [make_worker_node("g", gpus=8)]
    harness = create_scheduling_harness(nodes, pod, now=CREATED, is_continuous=is_continuous)
    harness.clock.advance(119)
    assert get_state(harness) == ("stuck", True, False)
    assert harness.scrape().get_total("gpustall_unschedulable_pods") == 1
    assert harness.scrape().get_total("gpustall_scheduling_waiting_pods") == 1
    assert not harness.scrape().list_series("gpustall_unschedulable_wanted_node_info")
    harness.clock.advance(1)
    assert get_state(harness) == ("stuck", False, True)
    assert harness.scrape().list_series("gpustall_unschedulable_wanted_node_info")


def test_a_workload_whose_pods_are_replaced_is_confirmed():
    def make_attempt(name, created):
        return make_pending_pod(name, NO_GPUS, requests={GPU: 16}, owner="StatefulSet/s", created=created)

    first = make_attempt("s-0", CREATED)
    harness = create_scheduling_harness([make_worker_node("g", gpus=8)], first, now=CREATED)
    assert get_state(harness) == ("stuck", True, False)
    harness.clock.advance(120)
    harness.delete(PODS, first)
    harness.put(PODS, make_attempt("s-1", "2026-01-05T11:02:00Z"))
    assert get_state(harness) == ("stuck", False, True)


@parametrize_modes
def test_a_silent_scheduler_is_suspected_after_15_seconds_and_is_not_yet_stuck(is_continuous):
    nodes = [make_worker_node("a")]
    harness = create_scheduling_harness(nodes, make_pending_pod("p"), now=CREATED, is_continuous=is_continuous)
    harness.clock.advance(14)
    assert harness.get_findings() == []
    harness.clock.advance(1)
    first = get_only_finding(harness)
    assert (first["cause"], *get_state(harness)) == ("no_scheduler", "unknown", True, False)
    assert not harness.scrape().list_series("gpustall_unschedulable_pods")
    harness.clock.advance(105)
    assert (get_only_finding(harness)["id"], *get_state(harness)) == (first["id"], "stuck", False, True)


@parametrize_modes
def test_a_pod_that_an_active_scheduler_has_not_tried_has_no_finding_during_the_grace_period(is_continuous):
    pods = [make_pending_pod("p"), make_holder("ContainerCreating", CREATED)]
    pods[1]["status"]["conditions"][0] = make_condition("PodScheduled", since=CREATED)
    harness = create_scheduling_harness(
        [make_worker_node("g", gpus=8)], *pods, now=CREATED, is_continuous=is_continuous
    )
    harness.clock.advance(119)
    assert harness.get_findings() == []
    harness.clock.advance(1)
    assert get_state(harness) == ("unknown", False, False)


@parametrize_modes
def test_an_old_holder_that_has_just_entered_container_creating_is_ordinary_queueing(is_continuous):
    harness = create_held_harness(make_holder("ContainerCreating", NOW), is_continuous=is_continuous)
    harness.clock.advance(5)
    assert (get_shortage(harness), *get_state(harness)) == ("full", "queued", False, False)


@parametrize_modes
def test_held_is_not_confirmed_before_the_holders_error(is_continuous):
    harness = create_held_harness(make_holder("ErrImagePull", NOW), is_continuous=is_continuous)
    harness.clock.advance(119)
    first = get_only_finding(harness)
    assert (get_shortage(harness), *get_state(harness)) == ("held", "unknown", True, False)
    harness.clock.advance(1)
    assert (get_only_finding(harness)["id"], *get_state(harness)) == (first["id"], "stuck", False, True)


def test_a_new_holder_does_not_delay_what_the_confirmed_ones_show():
    harness = create_held_harness(make_holder("ErrImagePull", NOW, "a"), make_holder("ErrImagePull", CREATED, "b"))
    assert get_state(harness) == ("stuck", False, True)
    assert harness.diagnose().findings[0].blames == {"Pod/ml/on-b"}


def put_holder_event(harness, reason, event_type, time=NOW):
    event = make_event(make_object_reference("Pod", "on-g", "ml"), reason, "message", type=event_type, last=time)
    event["metadata"]["name"] = reason.lower()
    harness.put(EVENTS, event)


@parametrize_modes
@pytest.mark.parametrize("has_events", [True, False])
def test_a_pod_behind_a_slow_holder_without_an_error_is_never_stuck(has_events, is_continuous):
    harness = create_held_harness(make_holder("ContainerCreating", NOW), is_continuous=is_continuous)
    if has_events:
        put_holder_event(harness, "FailedMount", "Warning", "2026-01-05T11:59:00Z")
        put_holder_event(harness, "Pulling", "Normal")
    harness.clock.advance(599)
    first = get_only_finding(harness)
    assert first["outlook"] == "queued"
    for seconds in (1, 1800):
        harness.clock.advance(seconds)
        (finding,) = harness.diagnose().findings
        assert (finding.id, finding.severity, finding.blames) == (first["id"], "info", {"Pod/ml/on-g"})
        assert get_state(harness) == ("unknown", False, False)


def test_a_pod_behind_a_holder_with_a_warning_event_is_stuck_after_the_grace_period():
    harness = create_held_harness(make_holder("ContainerCreating", NOW))
    put_holder_event(harness, "FailedMount", "Warning")
    assert get_state(harness) == ("unknown", True, False)
    harness.clock.advance(120)
    assert get_state(harness) == ("stuck", False, True)


def test_a_terminating_holder_gets_twice_the_grace_period_as_its_own_finding_does():
    holder = make_running_pod("old", "g", {GPU: 8})
    holder["metadata"]["deletionTimestamp"] = NOW
    harness = create_held_harness(holder)
    harness.clock.advance(239)
    assert get_state(harness) == ("queued", False, False)
    harness.clock.advance(1)
    assert get_state(harness) == ("stuck", False, True)


def make_failed_node(name, fault="not-ready", since=NOW, taints=()):
    node = make_worker_node(name, gpus=8, taints=[make_taint(f"node.kubernetes.io/{fault}"), *taints])
    is_ready = fault == "disk-pressure"
    node["status"]["conditions"] = [
        make_condition("Ready", is_ready, since=since),
        make_condition("DiskPressure", is_ready, since=since),
    ]
    return node


@parametrize_modes
@pytest.mark.parametrize("fault", ["not-ready", "disk-pressure"])
@pytest.mark.parametrize("has_busy_node", [False, True])
def test_an_old_pod_is_not_stuck_before_the_fault_of_its_nodes_is_confirmed(has_busy_node, fault, is_continuous):
    nodes, pods = [make_failed_node("a", fault)], [make_pending_pod("p", NO_GPUS, requests={GPU: 8})]
    if has_busy_node:
        nodes.append(make_worker_node("busy", gpus=8))
        pods.append(make_running_pod("web", "busy", {GPU: 8}, owner="StatefulSet/web"))
    harness = create_scheduling_harness(nodes, *pods, is_continuous=is_continuous)
    harness.clock.advance(119)
    first = get_only_finding(harness)
    assert get_state(harness) == ("unknown", True, False)
    harness.clock.advance(1)
    assert (get_only_finding(harness)["id"], *get_state(harness)) == (first["id"], "stuck", False, True)


def test_a_new_node_fault_does_not_delay_what_a_confirmed_one_shows():
    pod = make_pending_pod("p", NO_GPUS, requests={GPU: 8})
    harness = create_scheduling_harness([make_failed_node("a", since=CREATED), make_failed_node("b")], pod)
    assert get_state(harness) == ("stuck", False, True)
    harness.delete(NODES, make_failed_node("a"))
    assert get_only_finding(harness)["outlook"] == "unknown"


def test_a_pod_that_also_lacks_a_toleration_is_stuck_whether_or_not_its_node_recovers():
    node = make_failed_node("a", taints=[make_taint("team", "red")])
    harness = create_scheduling_harness([node], make_pending_pod("p", NO_GPUS, requests={GPU: 8}))
    assert get_state(harness) == ("stuck", False, True)
