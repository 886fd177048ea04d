"""Pods with no condition, gates and preemption."""

from gpustall.collectors.scheduling.settings import SchedulingSettings
from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from tests.support.builders import make_condition, make_pod_status
from tests.support.scheduling_builders import (
    CREATED,
    create_scheduling_harness,
    format_unschedulable_message,
    get_causes_by_pod,
    get_only_finding,
    is_stuck,
    make_pending_pod,
    make_worker_node,
)

NODES = [make_worker_node("a")]
CLAIMS = [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]


def make_scheduled_pod(name, timestamp, **spec):
    status = make_pod_status("Running", make_condition("PodScheduled", since=timestamp))
    return make_pending_pod(name, node="a", **spec) | {"status": status}


def test_a_misspelt_scheduler_is_stuck_while_suspected():
    harness = create_scheduling_harness(NODES, make_pending_pod("p", schedulerName="volcanoo"), now=CREATED)
    harness.clock.advance(15)
    finding = get_only_finding(harness)
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == ("no_scheduler", "stuck", True)
    assert "volcanoo" in finding["summary"]


def test_the_grace_is_a_setting():
    harness = create_scheduling_harness(
        NODES, make_pending_pod("p"), now=CREATED, settings=[SchedulingSettings(grace=2)]
    )
    harness.clock.advance(2)
    assert get_only_finding(harness)["cause"] == "no_scheduler"


def test_only_work_done_since_the_pod_came_is_a_sign_of_its_scheduler():
    harness = create_scheduling_harness(NODES, make_pending_pod("p"), make_scheduled_pod("old", "2026-01-05T10:00:00Z"))
    assert get_only_finding(harness)["cause"] == "no_scheduler"
    harness.put(PODS, make_scheduled_pod("of-another", "2026-01-05T11:30:00Z", schedulerName="volcano"))
    assert get_only_finding(harness)["cause"] == "no_scheduler"
    harness.put(PODS, make_scheduled_pod("new", "2026-01-05T11:30:00Z"))
    assert get_only_finding(harness)["cause"] == "unknown"


def test_a_missing_claim_is_named_unless_the_scheduler_ignores_every_pod():
    harness = create_scheduling_harness(NODES, make_pending_pod("claims", resourceClaims=CLAIMS))
    assert "resourceclaimtemplate/one-gpu" in get_only_finding(harness)["summary"]
    harness.put(PODS, make_pending_pod("plain"))
    assert get_causes_by_pod(harness) == {"claims": "no_scheduler", "plain": "no_scheduler"}


def test_slow_provisioning_is_not_taken_for_a_missing_scheduler():
    waiting = make_pending_pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    assert get_only_finding(create_scheduling_harness(NODES, waiting))["cause"] == "unknown"


def test_a_gate_is_named_and_is_never_stuck():
    harness = create_scheduling_harness(
        NODES,
        make_pending_pod("p", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}], nodeSelector={"no": "such"}),
    )
    assert "kueue.x-k8s.io/admission" in get_only_finding(harness)["summary"]
    assert not is_stuck(harness)


def test_preemption_is_never_stuck():
    waiting = make_pending_pod("p", format_unschedulable_message(1, "1 Insufficient cpu"))
    waiting["status"]["nominatedNodeName"] = "a"
    harness = create_scheduling_harness(NODES, waiting)
    assert get_only_finding(harness)["cause"] == "preemption_in_progress"
    assert not is_stuck(harness)


def test_a_pod_that_is_being_deleted_waits_for_nothing():
    waiting = make_pending_pod("p", format_unschedulable_message(1, "1 Insufficient cpu"))
    waiting["metadata"]["deletionTimestamp"] = CREATED
    assert create_scheduling_harness(NODES, waiting).get_findings() == []


def test_no_pod_becomes_overdue_while_pods_cannot_be_read():
    harness = create_scheduling_harness(NODES, make_pending_pod("p"), now=CREATED)
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(200)
    assert harness.get_findings() == []
    harness.put(PODS)
    assert get_only_finding(harness)["cause"] == "no_scheduler"
