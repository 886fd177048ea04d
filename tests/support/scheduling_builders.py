"""Builds nodes, pending pods and a harness for the scheduling collector, and queries its output."""

from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import (
    DEFAULT_NODE_RESOURCES,
    GPU,
    make_node,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_unschedulable_status,
)
from tests.support.harness import CollectorHarness

CREATED = "2026-01-05T11:00:00Z"


def make_worker_node(name, *, labels=None, taints=(), cordoned=False, gpus=0, cpu=8):
    """Returns a node with a hostname label. With `gpus=0`, it has no GPU resource."""
    capacity = {**DEFAULT_NODE_RESOURCES, "cpu": cpu, **({GPU: gpus} if gpus else {})}
    labels = {"kubernetes.io/hostname": name, **(labels or {})}
    return make_node(name, labels=labels, capacity=capacity, taints=taints, unschedulable=cordoned)


def make_pending_pod(name, message=None, *, reason="Unschedulable", owner=None, gang=None, created=CREATED, **spec):
    """Returns a Pending pod, which without `message` has no PodScheduled condition. `owner` is `Kind/name`."""
    if message is None:
        status = make_pod_status("Pending")
    else:
        status = make_unschedulable_status(message, reason=reason, since=created)
    return make_pod(
        name,
        "ml",
        uid=name,
        created=created,
        owner=owner and make_owner_reference("apps/v1", *owner.split("/"), uid=""),
        annotations=gang and {"scheduling.k8s.io/group-name": gang},
        status=status,
        **spec,
    )


def make_running_pod(name, node_name, requests, **options):
    return make_pending_pod(name, requests=requests, node=node_name, **options) | {"status": make_pod_status("Running")}


def format_unschedulable_message(node_count, *clauses):
    return f"0/{node_count} nodes are available: {', '.join(clauses)}."


def create_scheduling_harness(nodes, *pods, **options):
    """With `nodes=None`, Node objects cannot be read."""
    return CollectorHarness(SchedulingCollector, objects={NODES: nodes, PODS: pods}, **options)


def get_only_finding(harness):
    (finding,) = harness.get_findings()
    return finding


def get_causes_by_pod(harness):
    return {name.split("/")[-1]: finding["cause"] for finding in harness.get_findings() for name in finding["objects"]}


def is_stuck(harness):
    return bool(harness.scrape().get_total("gpustall_unschedulable_stuck_pods"))


def get_shortage(harness):
    (shortage,) = harness.scrape().get_label_values("gpustall_unschedulable_pods", "shortage")
    return shortage


def get_outlook(harness):
    return get_only_finding(harness)["outlook"]


def join_commands(finding):
    return " ".join(step["command"] for step in finding["steps"])
