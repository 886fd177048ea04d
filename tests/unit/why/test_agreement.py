"""`why`, `doctor` and `serve` agree on the same objects at the same time."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpustall.cli.cluster import list_configured_collectors
from gpustall.cli.single_run import InputSettings, diagnose_files
from gpustall.core.options import Settings
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.why.query import parse_query
from gpustall.why.readers import WORKLOAD_KINDS
from gpustall.why.result import build_why_result
from tests.support.builders import GPU, make_condition, make_node, make_running_state, make_unschedulable_status
from tests.support.doctor import get_findings
from tests.support.harness import CollectorHarness, group_by_kind
from tests.support.startup_builders import (
    IMAGE,
    NO_ROUTE,
    NOT_FOUND,
    NOW,
    format_time_ago,
    make_crashing_container,
    make_gpu_node,
    make_pod_event,
    make_waiting_container,
    make_workload_pod,
)
from tests.unit.why.builders import DAY, make_cluster, make_restarted_container

KINDS = (NODES, PODS, EVENTS)
# On both sides of the grace periods, in seconds.
AGES = (3, 20, 45, 90, 150, 270, 400, 720, 1000, 4000, 2 * DAY)
COMPARED_KEYS = ("id", "collector", "cause", "outlook", "suspected", "caused_by")
SELECTOR_MESSAGE = "0/{0} nodes are available: {0} node(s) didn't match Pod's node affinity/selector."
INSUFFICIENT_MESSAGE = "0/{0} nodes are available: {0} Insufficient nvidia.com/gpu."
# By pod state: the container's status for a pod of a given age, and the reason and message of its Event.
SCHEDULED_STATES = {
    "healthy": (lambda age: None, None),
    "recovered": (lambda age: make_restarted_container(age, restarts=3, duration=5), None),
    "restarted_after_long_run": (lambda age: make_restarted_container(age, restarts=3), None),
    "creating": (lambda age: make_waiting_container(), None),
    "pulling": (lambda age: make_waiting_container(), ("Pulling", f'Pulling image "{IMAGE}"')),
    "loading": (
        lambda age: {"state": make_running_state(format_time_ago(age))},
        ("Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503"),
    ),
    "image_not_found": (lambda age: make_waiting_container("ErrImagePull", NOT_FOUND), None),
    "registry_unreachable": (lambda age: make_waiting_container("ErrImagePull", NO_ROUTE), None),
    "missing_secret": (lambda age: make_waiting_container("CreateContainerConfigError", 'secret "s" not found'), None),
    "crashing": (lambda age: make_crashing_container(age=1, duration=1), None),
    "out_of_memory": (lambda age: make_crashing_container(137, "OOMKilled", restarts=1, age=1, duration=1), None),
}
PENDING_STATES = ("unseen_by_scheduler", "insufficient_gpu", "wrong_selector")


class PodCase(NamedTuple):
    state: str
    age: int
    workload: str
    node: str


POD_CASES = st.builds(
    PodCase,
    state=st.sampled_from([*SCHEDULED_STATES, *PENDING_STATES, "on_lost_node"]),
    age=st.sampled_from(AGES),
    workload=st.sampled_from(["train", "serve"]),
    node=st.sampled_from("ab"),
)


def make_pod_objects(name, case, lost_node_age, node_count):
    """Returns the pod of `case`, and its Event if it has one."""
    if case.state == "on_lost_node":
        pod = make_workload_pod(name, "lost", age=case.age + lost_node_age, gpus=1)
        pod["status"]["conditions"] = [make_condition("Ready", False, since=format_time_ago(lost_node_age))]
        return [pod]
    if case.state in PENDING_STATES:
        pod = make_workload_pod(name, None, age=case.age)
        message = SELECTOR_MESSAGE if case.state == "wrong_selector" else INSUFFICIENT_MESSAGE
        pod["spec"] |= {"nodeSelector": {"pool": "none"}} if case.state == "wrong_selector" else {}
        unschedulable = make_unschedulable_status(message.format(node_count), since=format_time_ago(case.age))
        return [pod | {"status": {"phase": "Pending"} if case.state == "unseen_by_scheduler" else unschedulable}]
    make_container, event = SCHEDULED_STATES[case.state]
    pod = make_workload_pod(name, case.node, make_container(case.age), age=case.age, gpus=1)
    if event is None:
        return [pod]
    type, event_age = ("Normal", case.age) if event[0] == "Pulling" else ("Warning", 1)
    return [pod, make_pod_event(name, *event, event_age, type, first=format_time_ago(case.age))]


def make_objects(cases, lost_node_age):
    lost_node = make_node(
        "lost",
        capacity={"cpu": 96, "pods": 110, GPU: 8},
        ready="Unknown",
        ready_since=format_time_ago(lost_node_age),
        created=format_time_ago(30 * DAY),
    )
    has_lost_node = any(case.state == "on_lost_node" for case in cases)
    pod_objects = (
        make_pod_objects(f"{case.workload}-{index}", case, lost_node_age, 2 + has_lost_node)
        for index, case in enumerate(cases)
    )
    # A Pending pod requests 8 GPUs, so it fits only on node `a`, and only if no generated pod is there.
    holder = make_workload_pod("holder-0", "b", age=DAY, gpus=2)
    nodes = [make_gpu_node("b"), *[lost_node] * has_lost_node]
    return make_cluster(*nodes, holder, *(item for items in pod_objects for item in items))


def get_serve_findings(objects, uptime):
    """Returns the findings of a continuous run that started at NOW, after `uptime` seconds without a change."""
    collector_types = list_configured_collectors(Settings(), has_kubernetes=True)
    harness = CollectorHarness(*collector_types, objects=group_by_kind(objects, KINDS), now=NOW)
    harness.diagnose()
    harness.clock.advance(uptime)
    return harness.get_findings()


def diagnose_saved_objects(objects, uptime):
    """Returns the findings of `doctor` and the input of `why`, for a file of `objects` at NOW plus `uptime`."""
    lists = [
        {"apiVersion": "v1", "kind": f"{kind.kind}List", "items": items}
        for kind, items in group_by_kind(objects, KINDS).items()
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cluster.json")
        path.write_text("\n".join(map(json.dumps, lists)))
        why_settings = Settings(InputSettings(at=NOW + uptime))
        why_input = diagnose_files(why_settings, [str(path)], lambda _: None, WORKLOAD_KINDS)
        return get_findings(path, "--at", format_time_ago(-uptime)), why_input


def select_compared_keys(findings):
    return {finding["id"]: {key: finding[key] for key in COMPARED_KEYS} for finding in findings}


def list_blocking_findings(pods, findings):
    """Returns the findings that name one of `pods` or its lost node, and their direct and indirect causes."""
    references = {f"Pod/ml/{pod['metadata']['name']}" for pod in pods}
    references |= {"Node//lost" for pod in pods if pod["spec"].get("nodeName") == "lost"}
    by_id = {finding["id"]: finding for finding in findings}
    blocking = [finding for finding in findings if not references.isdisjoint(finding["objects"])]
    for finding in blocking:
        if (cause := by_id.get(finding["caused_by"])) and cause not in blocking:
            blocking.append(cause)
    return blocking


def list_subjects(objects):
    """Returns the name of each pod and workload in the namespace `ml`, with its pods."""
    subjects = {}
    for pod in objects:
        if pod["kind"] == "Pod" and pod["metadata"]["namespace"] == "ml":
            subjects[f"pod/{pod['metadata']['name']}"] = [pod]
            subjects.setdefault(f"sts/{pod['metadata']['ownerReferences'][0]['name']}", []).append(pod)
    return subjects.items()


@settings(max_examples=150)
@given(st.lists(POD_CASES, min_size=1, max_size=5), st.sampled_from(AGES), st.sampled_from((0, 30, 500)))
# A workload's pod waits for GPUs that another of its pods holds without running.
@example([PodCase("insufficient_gpu", 20, "train", "b"), PodCase("creating", 720, "train", "a")], 3, 0)
def test_why_doctor_and_serve_agree(cases, lost_node_age, uptime):
    objects = make_objects(cases, lost_node_age)
    doctor_findings, why_input = diagnose_saved_objects(objects, uptime)
    expected = select_compared_keys(doctor_findings)
    assert select_compared_keys(get_serve_findings(objects, uptime)) == expected
    for name, pods in list_subjects(objects):
        result = build_why_result(parse_query(name), why_input).as_json()
        blocking = list_blocking_findings(pods, doctor_findings)
        chained = select_compared_keys(finding for chain in result["chains"] for finding in chain)
        assert chained.items() <= expected.items(), name
        is_stuck = any(finding["outlook"] == "stuck" for finding in blocking)
        assert (result["state"] == "stuck") == is_stuck, result["summary"]
        assert not blocking or result["state"] not in ("running", "done"), result["summary"]
