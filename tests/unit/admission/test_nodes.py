"""Stuck pods, and the series of GPU nodes."""

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.admission_builders import (
    DAY,
    NOW,
    create_admission_harness,
    make_bound_pod,
    make_gpu_node,
    make_rejected_pod,
    make_running_pod,
)
from tests.support.builders import GPU, make_condition
from tests.support.harness import CollectorHarness

STUCK = "gpustall_admission_stuck_pods"
STUCK_NODES = "gpustall_admission_stuck_nodes"


def test_a_pod_is_stuck_after_two_minutes_and_until_it_is_picked_up():
    harness = create_admission_harness()
    harness.put(PODS, make_bound_pod("a"), make_bound_pod("b", limits={}))
    harness.clock.advance(119)
    assert harness.scrape().get_value(STUCK_NODES) == 0

    harness.clock.advance(1)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["severity"], finding["count"]) == ("admission_stuck", "critical", 2)
    assert harness.scrape().get_value(STUCK, node="gpu-1") == 2

    harness.put(PODS, make_running_pod("a"), make_running_pod("b"))
    assert not harness.get_findings()


def test_the_wait_counts_from_the_binding_and_not_from_the_creation():
    queued = make_bound_pod("a", timestamp=NOW - DAY)
    queued["status"]["conditions"] = [make_condition("PodScheduled", since=NOW)]
    assert not create_admission_harness(queued).get_findings()


@pytest.mark.parametrize(
    "nodes", [[], [make_gpu_node(ready=False)], [make_gpu_node(since=NOW - 60)]], ids=["gone", "down", "just back"]
)
def test_a_pod_is_not_stuck_unless_its_node_has_been_ready_all_along(nodes):
    assert not create_admission_harness(make_bound_pod("a", timestamp=NOW - DAY), nodes=nodes).get_findings()


def test_nothing_is_reported_about_stuck_pods_while_the_nodes_are_unknown():
    harness = CollectorHarness(AdmissionCollector, now=NOW)
    harness.put(PODS, make_bound_pod("a", timestamp=NOW - DAY))
    assert not harness.get_findings()
    assert not harness.scrape().names & {STUCK, STUCK_NODES}


def test_a_pod_does_not_become_stuck_while_the_watch_is_down():
    harness = create_admission_harness(make_bound_pod("a"))
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(200)
    assert not harness.get_findings()


def test_a_new_pod_is_watched_briefly_however_old_the_clocks_make_it():
    harness = create_admission_harness()
    harness.diagnose()
    harness.clock.advance(1)
    harness.put(PODS, make_bound_pod("a", timestamp=NOW - 3600))
    assert not harness.get_findings()
    harness.clock.advance(5)
    assert harness.get_findings()


def test_a_stuck_pod_does_not_page_where_the_node_admits_others():
    (finding,) = create_admission_harness(
        make_bound_pod("a", timestamp=NOW - DAY), make_running_pod("b")
    ).get_findings()
    assert finding["severity"] == "warning"


def test_gpu_nodes_show_what_they_advertise_and_other_nodes_cost_no_series():
    capacity = {GPU: "8", f"{GPU}mem": "81920", "nvidia.com/mig-1g.5gb": "0"}
    nodes = [
        make_gpu_node(capacity=capacity, allocatable={GPU: "7"}, unschedulable=True),
        make_gpu_node("gpu-2", ready=False, capacity={GPU: "0"}),
        make_gpu_node("cpu-1", capacity={"cpu": "4"}),
    ]
    harness = create_admission_harness(nodes=nodes)
    scrape = harness.scrape()
    assert scrape.get_value("gpustall_node_allocatable_gpus", node="gpu-1") == 7
    assert scrape.get_value("gpustall_node_capacity_gpus", node="gpu-1", resource=GPU) == 8
    assert scrape.get_value("gpustall_node_allocatable_gpus", node="gpu-2") == 0
    assert scrape.get_value("gpustall_node_ready_since_timestamp_seconds") == NOW - DAY
    assert scrape.get_label_values("gpustall_node_cordoned", "node") == {"gpu-1"}
    assert "cpu-1" not in scrape.text

    harness.put(NODES, make_gpu_node())
    assert harness.scrape().get_value("gpustall_node_allocatable_gpus", node="gpu-1") == 8


def test_a_node_without_gpus_gets_its_series_with_its_first_rejection():
    harness = create_admission_harness(nodes=[make_gpu_node("cpu-1", capacity={"cpu": "4"})])
    assert "cpu-1" not in harness.scrape().text
    harness.put(PODS, make_rejected_pod("a", node="cpu-1"))
    assert harness.scrape().get_value("gpustall_node_ready_since_timestamp_seconds", node="cpu-1") == NOW - DAY
