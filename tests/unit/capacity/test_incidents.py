"""One fault on many nodes is one root cause, and unrelated faults are not."""

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.startup.collector import StartupCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import CORDON_TAINT, NODES
from gpustall.domain.pods import PODS
from tests.support.admission_builders import (
    DAY,
    NOW,
    NVML_REJECTION,
    UNHEALTHY_REJECTION,
    make_bound_pod,
    make_rejected_pod,
)
from tests.support.builders import make_condition, make_taint
from tests.support.capacity_builders import (
    EIGHT_GPU_LABELS,
    LOST,
    UPGRADE,
    create_harness,
    make_daemon_pod,
    make_gpu_node,
)

HOUR = 3600
PLUGIN = "nvidia-device-plugin-daemonset"
in_both_modes = pytest.mark.parametrize("is_continuous", [True, False])


def make_down_nodes(*ages, prefix="n", **options):
    return [
        make_gpu_node(name=f"{prefix}{index}", ready="Unknown", age=30 * DAY, ready_age=age, **options)
        for index, age in enumerate(ages)
    ]


def list_roots(harness):
    return [finding for finding in harness.get_findings() if not finding["caused_by"]]


def get_root_nodes(harness):
    """Returns the sorted nodes of each root cause, joined by spaces."""
    return sorted(" ".join(sorted(finding.nodes)) for finding in harness.diagnose().findings if not finding.caused_by)


@in_both_modes
def test_a_zone_outage_is_one_root_that_has_all_the_lost_gpus(is_continuous):
    labels = EIGHT_GPU_LABELS | {"topology.kubernetes.io/zone": "b"}
    harness = create_harness(*make_down_nodes(600, 590, 580, 500, labels=labels), is_continuous=is_continuous)
    root, *effects = harness.get_findings()
    assert root["summary"] == "4 GPU nodes in zone b are NotReady (Ready=Unknown): n0, n1, n2 and 1 more."
    assert (root["node"], root["gpus"], root["suspected"], root["outlook"]) == ("", 32, False, "stuck")
    assert [(effect["caused_by"], effect["gpus"]) for effect in effects] == [(root["id"], 0)] * 4
    scrape = harness.scrape()
    assert scrape.get_total(LOST) == scrape.get_total("gpustall_lost_gpus") == 32
    assert scrape.get_value("gpustall_gpus", state="unavailable") == 32
    assert scrape.get_total("gpustall_finding_info", caused_by=root["id"]) == 4


def make_upgrade_failures(*ages):
    labels = EIGHT_GPU_LABELS | {UPGRADE: "upgrade-failed"}
    return make_cordoned_nodes(*ages, labels=labels)


def make_cordoned_nodes(*ages, **options):
    return [
        make_gpu_node(
            name=f"n{index}", unschedulable=True, taints=[make_taint(CORDON_TAINT, added=NOW - age)], **options
        )
        for index, age in enumerate(ages)
    ]


def make_unhealthy_nodes(*types):
    return [
        make_gpu_node(name=f"n{index}", conditions=[make_condition(type, since=NOW - 600)])
        for index, type in enumerate(types)
    ]


SEPARATE, TOGETHER = ["n0", "n1", "n2"], ["n0 n1 n2"]
GROUPINGS = {
    "two nodes": (make_down_nodes(600, 600), ["n0", "n1"]),
    "days apart": (make_down_nodes(3 * DAY, DAY, 600), SEPARATE),
    "a later fault": (make_down_nodes(HOUR, HOUR, HOUR, 600), ["n0 n1 n2", "n3"]),
    "two incidents": (make_down_nodes(DAY, DAY, DAY, 600, 600, 600), ["n0 n1 n2", "n3 n4 n5"]),
    "one condition": (make_unhealthy_nodes(*["DiskPressure"] * 3), TOGETHER),
    "different conditions": (make_unhealthy_nodes("DiskPressure", "XidCriticalError", "KernelDeadlock"), SEPARATE),
    "a slow rollout": (make_upgrade_failures(5 * HOUR, 3 * HOUR, HOUR), TOGETHER),
    "upgrades days apart": (make_upgrade_failures(9 * DAY, 5 * DAY, HOUR), SEPARATE),
    "undated hardware faults": ([make_gpu_node(8, 7, name=name) for name in SEPARATE], SEPARATE),
    "no plugin": ([make_gpu_node(0, name=name) for name in SEPARATE], TOGETHER),
    "planned work": (make_cordoned_nodes(600, 600, 600), SEPARATE),
    "forgotten cordons": (make_cordoned_nodes(2 * DAY, 2 * DAY, 2 * DAY), TOGETHER),
}


@in_both_modes
@pytest.mark.parametrize("case", GROUPINGS)
def test_faults_are_grouped_by_start_time_and_explanation(case, is_continuous):
    nodes, expected = GROUPINGS[case]
    harness = create_harness(*nodes, is_continuous=is_continuous)
    harness.diagnose()
    harness.clock.advance(120)
    assert get_root_nodes(harness) == expected


def test_undated_faults_are_grouped_by_when_they_were_first_observed():
    harness = create_harness(*(make_gpu_node(name=f"n{index}") for index in range(4)))
    for index, seconds in enumerate((60, 60, 60, HOUR)):
        harness.diagnose()
        harness.clock.advance(seconds)
        harness.put(NODES, make_gpu_node(8, 7, name=f"n{index}"))
    assert get_root_nodes(harness) == ["n0 n1 n2", "n3"]


def test_an_aggregate_is_confirmed_once_three_of_its_nodes_are():
    harness = create_harness(*make_down_nodes(200, 150, 60))
    assert [root["suspected"] for root in list_roots(harness)] == [True]
    assert harness.scrape().get_label_values("gpustall_finding_info", "node") == {"n0", "n1"}
    harness.clock.advance(60)
    assert [root["suspected"] for root in list_roots(harness)] == [False]


def test_an_aggregate_keeps_its_id_while_nodes_and_other_incidents_recover():
    old_nodes, new_nodes = make_down_nodes(DAY, DAY, DAY, prefix="old"), make_down_nodes(900, 700, 500, 300, 200)
    harness = create_harness(*old_nodes, *new_nodes)
    (expected_id,) = (root["id"] for root in list_roots(harness) if root["count"] == 5)
    harness.put(NODES, *(make_gpu_node(name=name) for name in ("old0", "old1", "old2", "n0", "n2")))
    assert [(root["id"], root["count"]) for root in list_roots(harness)] == [(expected_id, 3)]


def make_plugin_rollout():
    nodes = [make_gpu_node(0, name=name) for name in SEPARATE]
    pods = [
        make_daemon_pod(PLUGIN, node=name, age=(index + 1) * HOUR, waiting_reason="InvalidImageName")
        for index, name in enumerate(SEPARATE)
    ]
    return nodes, pods


@in_both_modes
def test_a_failing_daemon_set_is_the_only_root(is_continuous):
    nodes, pods = make_plugin_rollout()
    collectors = CapacityCollector, StartupCollector
    (root,) = list_roots(create_harness(*nodes, pods=pods, collectors=collectors, is_continuous=is_continuous))
    assert (root["collector"], root["gpus"]) == ("startup", 24)


def test_an_aggregate_keeps_its_id_while_pods_cannot_be_read():
    nodes, pods = make_plugin_rollout()
    harness = create_harness(*nodes, pods=pods)
    (root,) = list_roots(harness)
    harness.fail(PODS, SourceState.UNREACHABLE)
    for _ in range(3):
        harness.clock.advance(400)
        assert [finding["id"] for finding in list_roots(harness)] == [root["id"]]


def create_rejection_harness(rejection, nodes, **options):
    pods = [
        make_rejected_pod(f"{name}-{index}", rejection, node=name, timestamp=NOW - 20 * index)
        for name in SEPARATE
        for index in range(6)
    ]
    return create_harness(*nodes, pods=pods, collectors=(AdmissionCollector, CapacityCollector), **options)


@in_both_modes
def test_nodes_that_reject_pods_for_one_cause_are_one_root(is_continuous):
    nodes = [make_gpu_node(name=name) for name in SEPARATE]
    (root,) = list_roots(create_rejection_harness(NVML_REJECTION, nodes, is_continuous=is_continuous))
    assert (root["cause"], root["severity"], root["node"], root["gpus"]) == ("nvml_init", "critical", "", 24)
    assert root["summary"].startswith("3 nodes (n0, n1, n2) keep rejecting pods.")


@pytest.mark.parametrize(("gpus", "expected"), [((0,), TOGETHER), ((8, 7), SEPARATE)])
def test_rejections_that_lost_gpus_explain_add_no_root(gpus, expected):
    nodes = [make_gpu_node(*gpus, name=name) for name in SEPARATE]
    harness = create_rejection_harness(UNHEALTHY_REJECTION, nodes, is_continuous=False)
    assert get_root_nodes(harness) == expected
    assert {root["collector"] for root in list_roots(harness)} == {"capacity"}


def test_nodes_that_stopped_picking_up_pods_together_are_one_root():
    ages = {"n0": 600, "n1": 900, "n2": 1500, "n3": 20 * HOUR}
    pods = [make_bound_pod(name, node=name, timestamp=NOW - age) for name, age in ages.items()]
    harness = create_harness(*(make_gpu_node(name=name) for name in ages), pods=pods, collectors=(AdmissionCollector,))
    assert get_root_nodes(harness) == ["n0 n1 n2", "n3"]
