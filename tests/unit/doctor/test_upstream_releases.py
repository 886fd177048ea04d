"""Whole diagnoses of objects as current releases of Kubernetes and Karpenter write them."""

import json

import pytest

from tests.support.builders import (
    GPU,
    format_timestamp,
    make_condition,
    make_container_status,
    make_event,
    make_node,
    make_object,
    make_object_reference,
    make_pod,
    make_pod_status,
    make_taint,
    make_unschedulable_status,
    make_waiting_state,
)
from tests.support.doctor import get_findings, get_why_result, run_doctor
from tests.support.scrape import Scrape

NOW = 1_800_000_000
ARGUMENTS = ("-", "--at", format_timestamp(NOW))
RUNNING = make_pod_status("Running", make_condition("Ready", since=NOW - 3000), started=NOW - 3000)
SYSTEM_POD = make_pod("dns", "kube-system", node="n1", status=RUNNING)


def make_input(*objects, taints=()):
    node = make_node("n1", capacity={"cpu": "96", "pods": "110", GPU: "8"})
    node["spec"] = {"taints": list(taints)}
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": [node, SYSTEM_POD, *objects]})


def make_starting_pod(name, reason="ContainerCreating", **fields):
    containers = [make_container_status(state=make_waiting_state(reason))]
    status = make_pod_status("Pending", started=NOW - 3000, containers=containers)
    return make_pod(name, "ml", node="n1", limits={GPU: 2}, status=status, **fields)


def count_gpus(text, state):
    return Scrape(run_doctor(*ARGUMENTS, "-o", "metrics", stdin=text).stdout_bytes).get_value(
        "gpustall_gpus", state=state
    )


@pytest.mark.parametrize("prefix", ["Multi-Attach error for", "Waiting for detach for"])
@pytest.mark.parametrize("age", [600, 2700])
def test_a_volume_that_is_attached_elsewhere(prefix, age):
    message = f'{prefix} volume "pvc-1" Volume is already used by pod(s) old'
    event = make_event(make_object_reference("Pod", "train", "ml"), "FailedAttachVolume", message, last=NOW - age)
    findings = get_findings(*ARGUMENTS, stdin=make_input(make_starting_pod("train"), event))
    assert [finding["cause"] for finding in findings] == ["volume_in_use_elsewhere"]


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
@pytest.mark.parametrize(
    ("policy", "blocked_gpus"), [({"basic": {}}, 2), ({"gang": {"minCount": 3}}, 2), ({"gang": {"minCount": 4}}, 8)]
)
def test_a_stuck_pod_blocks_its_pod_group_only_below_min_count(version, policy, blocked_gpus):
    group = make_object(f"scheduling.k8s.io/{version}", "PodGroup", "sweep", "ml", spec={"schedulingPolicy": policy})
    membership = {"schedulingGroup": {"podGroupName": "sweep"}}
    pods = [make_pod(f"sweep-{n}", "ml", node="n1", limits={GPU: 2}, status=RUNNING, **membership) for n in range(3)]
    text = make_input(group, make_starting_pod("sweep-3", "InvalidImageName", **membership), *pods)
    assert (count_gpus(text, "blocked"), count_gpus(text, "in_use")) == (blocked_gpus, 8 - blocked_gpus)


def test_a_node_that_karpenter_reboots_is_a_change_in_progress():
    status = make_unschedulable_status("0/1 nodes are available: 1 node(s) had untolerated taint(s).", since=NOW - 180)
    pod = make_pod("train", "ml", limits={GPU: 8}, status=status)
    text = make_input(pod, taints=[make_taint("karpenter.sh/rebooting")])
    (finding,) = get_findings(*ARGUMENTS, stdin=text)
    assert "being rebooted by Karpenter" in finding["summary"]
    assert finding["outlook"] == "unknown"
    assert [step["command"] for step in finding["steps"]] == ["kubectl describe nodeclaims.karpenter.sh"]
    assert count_gpus(text, "free") == 0


def test_a_name_alone_does_not_match_a_service_account_or_a_class():
    others = [
        make_object("v1", "ServiceAccount", "dns", "kube-system"),
        make_object("node.k8s.io/v1", "RuntimeClass", "dns"),
    ]
    assert get_why_result("dns", *ARGUMENTS, stdin=make_input(*others))["state"] == "running"
    assert get_why_result("dns", *ARGUMENTS, stdin=json.dumps(others[0]))["object"] is None
