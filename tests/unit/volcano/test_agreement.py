"""Collectors that diagnose the same state give the same result."""

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS
from tests.support.builders import GPU
from tests.support.harness import CollectorHarness
from tests.support.volcano_builders import (
    create_volcano_harness,
    make_gpu_node,
    make_member,
    make_pod_group,
    make_queue,
)

UNTRIED = "pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable"


def get_only_finding(collector, groups, pods, queues):
    harness = create_volcano_harness(*groups, pods=pods, queues=queues, collector=collector, is_continuous=False)
    (finding,) = harness.get_findings()
    return finding


@pytest.mark.parametrize("collector", [SchedulingCollector, VolcanoCollector])
@pytest.mark.parametrize(
    ("queues", "cause", "severity", "expected_text"),
    [
        ([make_queue(capability={GPU: 0})], "queue_quota", "warning", "capability of queue default is 0"),
        ([make_queue(capability={GPU: 1})], "queue_quota", "warning", "capability of queue default is 1"),
        ([make_queue(capability={GPU: 8}, allocated={GPU: 1})], "queue_quota", "info", "uses 1 of its 8"),
        (
            [make_queue(parent="lab", capability={GPU: 8}, allocated={GPU: 1}), make_queue("lab", capability={GPU: 4})],
            "queue_quota",
            "warning",
            "capability of queue lab is 4",
        ),
        ([make_queue(state="Closing", capability={GPU: 1})], "queue_unavailable", "warning", "queue default is closed"),
        (
            [make_queue(parent="lab"), make_queue("lab", state="Closed")],
            "queue_unavailable",
            "warning",
            "queue lab is closed",
        ),
        ([make_queue("other")], "queue_unavailable", "warning", "queue default does not exist"),
    ],
)
def test_what_a_queue_allows(collector, queues, cause, severity, expected_text):
    finding = get_only_finding(
        collector, [make_pod_group(minimum=1, resources={GPU: 8})], [make_member("train-0", message=UNTRIED)], queues
    )
    assert (finding["cause"], finding["severity"]) == (cause, severity)
    assert expected_text in finding["summary"]


@pytest.mark.parametrize("collector", [SchedulingCollector, VolcanoCollector])
def test_a_task_with_too_few_pods_is_named(collector):
    group, pods = make_pod_group(), [make_member(f"train-{n}", gpus=1, message=UNTRIED) for n in range(2)]
    group["spec"]["minTaskMember"] = {"worker": 1, "ps": 1}
    for pod in pods:
        pod["metadata"]["labels"] = {"volcano.sh/task-spec": "worker"}
    finding = get_only_finding(collector, [group], pods, [make_queue()])
    assert finding["severity"] == "warning"
    assert "task ps has 0 of the 1 pods" in finding["summary"]


def test_a_missing_podgroup_is_named():
    finding = get_only_finding(SchedulingCollector, [], [make_member("train-0", "absent")], [make_queue()])
    assert (finding["cause"], finding["severity"]) == ("podgroup_missing", "warning")
    assert "PodGroup absent, which does not exist" in finding["summary"]


@pytest.mark.parametrize(
    ("reason", "message", "rejected"),
    [
        ("NodeShutdown", "Pod was terminated in response to imminent node shutdown.", False),
        ("NodeShutdown", "Pod was rejected as the node is shutting down.", True),
        ("Evicted", "The node was low on resource: memory. Threshold quantity: 100Mi", False),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure].", True),
        ("Terminated", "", False),
        ("Preempting", "", False),
        ("NodeLost", "", False),
        ("DeadlineExceeded", "", False),
        ("UnexpectedAdmissionError", "Allocate failed due to no healthy devices present", True),
    ],
)
def test_what_a_rejection_is(reason, message, rejected):
    failed = make_member("train-1", node="b", phase="Failed", reason=reason)
    failed["status"]["message"] = message
    harness = CollectorHarness(VolcanoCollector, AdmissionCollector, is_continuous=False)
    harness.put(NODES, make_gpu_node("a"), make_gpu_node("b"))
    harness.put(POD_GROUPS, make_pod_group(phase="Running"))
    harness.put(PODS, make_member("train-0", node="a"), failed)
    reporting_collectors = {finding.cause.collector for finding in harness.diagnose().findings if "b" in finding.nodes}
    assert reporting_collectors == ({"volcano", "admission"} if rejected else set())


@pytest.mark.parametrize(
    ("resource", "gpus"), [(GPU, 2), ("gpu.intel.com/i915", 2), ("gpu.intel.com/tiles", 0), ("nvidia.com/gpumem", 0)]
)
def test_what_a_gpu_is(resource, gpus):
    holder, host = make_member("train-0", node="a"), make_gpu_node("a")
    holder["spec"]["containers"][0]["resources"]["requests"] = {resource: "2"}
    host["status"]["allocatable"] = host["status"]["capacity"] = {resource: "2"}
    harness = CollectorHarness(VolcanoCollector, AdmissionCollector, is_continuous=False)
    harness.put(NODES, host)
    harness.put(POD_GROUPS, make_pod_group(phase="Unknown"))
    harness.put(PODS, holder)
    scrape = harness.scrape()
    assert scrape.get_total("gpustall_volcano_partial_gang_gpus") == gpus
    assert (scrape.get_total("gpustall_node_allocatable_gpus") or 0) == gpus
