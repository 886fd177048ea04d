"""A PodGroup that waits for broken nodes blames those nodes, and none of another pool."""

import pytest

from gpustall.analysis.volcano_jobs import VOLCANO_JOBS
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.collectors.volcano.collector import VolcanoCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from tests.support.builders import (
    GPU,
    make_container_status,
    make_metadata,
    make_node,
    make_pod_status,
    make_pod_template,
    make_waiting_state,
)
from tests.support.harness import CollectorHarness
from tests.support.volcano_builders import OLD_TIMESTAMP, make_member, make_pod_group, make_queue

POOL = {"pool": "a100"}
NO_GPU = "0/3 nodes are unavailable: 1 Insufficient nvidia.com/gpu, 2 node(s) were unschedulable."
UNTRIED = "pod group is not ready, 2 Pending, 2 minAvailable; Pending: 2 Unschedulable"
JOB = {
    "metadata": make_metadata("train", "ml", uid="train"),
    "spec": {"tasks": [{"replicas": 2, "template": make_pod_template(limits={GPU: 8}, nodeSelector=POOL)}]},
}


def make_pool_node(name, fault="", pool="a100", since=OLD_TIMESTAMP):
    node = make_node(
        name,
        labels={"pool": pool, f"{GPU}.count": "8"},
        created="2026-01-01T00:00:00Z",
        capacity={"cpu": 32, "pods": 110, GPU: 0 if fault == "no GPUs" else 8},
        ready="False" if fault == "NotReady" else "True",
        ready_since=since,
    )
    taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}] if fault == "NotReady" else []
    return node | {"spec": {"unschedulable": fault == "cordoned", "taints": taints}}


def make_waiting_pods(message, *indexes):
    return [make_member(f"train-{index}", message=message, selector=POOL) for index in indexes]


def create_harness(phase, pods, fault, jobs=()):
    """Returns a harness in which node `b` has `fault`, and the only node of the pool `h100` is NotReady."""
    objects = {
        NODES: [make_pool_node("a"), make_pool_node("b", fault), make_pool_node("other", "NotReady", "h100")],
        QUEUES: [make_queue()],
        POD_GROUPS: [make_pod_group(phase=phase, resources={GPU: 16})],
        PODS: pods,
        VOLCANO_JOBS: jobs,
    }
    return CollectorHarness(VolcanoCollector, SchedulingCollector, CapacityCollector, objects=objects)


parametrize_groups = pytest.mark.parametrize(
    ("phase", "pods", "jobs", "cause"),
    [
        ("Pending", [], [JOB], "not_enqueued"),
        ("Pending", make_waiting_pods(UNTRIED, 0, 1), [], "not_enqueued"),
        ("Inqueue", make_waiting_pods(NO_GPU, 0, 1), [], "gang_stuck"),
        ("Unknown", [make_member("train-0", node="a"), *make_waiting_pods(NO_GPU, 1)], [], "partial_gang"),
    ],
)


@pytest.mark.parametrize("fault", ["NotReady", "cordoned", "no GPUs"])
@parametrize_groups
def test_a_group_blames_the_broken_node_of_its_pool_which_is_its_root_cause(phase, pods, jobs, cause, fault):
    harness = create_harness(phase, pods, fault, jobs)
    # A node does not show since when it has offered no GPUs.
    harness.diagnose()
    harness.clock.advance(600)
    findings = {finding.id: finding for finding in harness.diagnose().findings}
    (finding,) = [finding for finding in findings.values() if finding.cause.collector == "volcano"]
    assert (finding.cause.name, finding.effective_outlook, finding.blames) == (cause, "stuck", {"Node//b"})
    root = finding
    while root.caused_by:
        root = findings[root.caused_by]
    assert (root.cause.collector, root.node) == ("capacity", "b")


def test_a_group_that_only_another_pools_node_would_make_fit_is_too_large():
    harness = create_harness("Pending", [], "", [JOB])
    harness.delete(NODES, make_pool_node("b"))
    (finding,) = [finding for finding in harness.diagnose().findings if finding.cause.collector == "volcano"]
    assert (finding.effective_outlook, finding.blames, finding.caused_by) == ("stuck", set(), None)
    assert "the nodes in service have 8" in finding.summary


def test_a_node_that_is_being_removed_is_not_blamed():
    harness = create_harness("Pending", [], "", [JOB])
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    harness.put(NODES, make_pool_node("b") | {"spec": {"unschedulable": True, "taints": [taint]}})
    assert not [finding for finding in harness.diagnose().findings if finding.blames]


@parametrize_groups
def test_a_group_is_not_stuck_before_the_fault_of_its_node_is_confirmed(phase, pods, jobs, cause):
    harness = create_harness(phase, pods, "", jobs)
    harness.put(NODES, make_pool_node("b", "NotReady", since=harness.clock.get_wall_time()))
    harness.clock.advance(119)
    findings = [finding for finding in harness.get_findings() if finding["collector"] != "capacity"]
    assert {(finding["outlook"], finding["suspected"]) for finding in findings} == {("unknown", True)}
    harness.clock.advance(1)
    assert (cause, "stuck") in {(finding["cause"], finding["outlook"]) for finding in harness.get_findings()}


def test_a_group_behind_a_holder_that_pulls_its_image_is_not_stuck():
    holder = make_member("holder", "other", node="b")
    containers = [make_container_status(state=make_waiting_state())]
    holder["status"] = make_pod_status("Pending", started=OLD_TIMESTAMP, containers=containers)
    harness = create_harness("Inqueue", [holder, *make_waiting_pods(NO_GPU, 0, 1)], "")
    harness.clock.advance(1200)
    findings = [finding for finding in harness.get_findings() if finding["collector"] != "capacity"]
    assert {(finding["outlook"], finding["severity"]) for finding in findings} == {("unknown", "info")}
