"""Builds the smallest cluster in which a message or a node's state would appear."""

import json

from tests.support.builders import (
    GPU,
    make_condition,
    make_object,
    make_owner_reference,
    make_pod_template,
    make_taint,
    make_unschedulable_status,
)
from tests.support.doctor import get_findings
from tests.support.slurm_queue_builders import NOW, make_document, make_number
from tests.support.slurm_queue_builders import make_slurm_node as make_slurm_node_record
from tests.support.startup_builders import (
    IMAGE,
    format_time_ago,
    make_gpu_node,
    make_pod_event,
    make_start_error_container,
    make_waiting_container,
    make_workload_pod,
)

NO_GPUS = f"0/4 nodes are available: 4 Insufficient {GPU}."


def _make_event(reason, text, component="kubelet", **target):
    """`target` overrides fields of the involved object."""
    result = make_pod_event("train-0", reason, text, component=component, first=format_time_ago(1800))
    result["involvedObject"] |= target
    return result


def _make_bound_pod(container):
    return make_workload_pod("train-0", "a", container, age=1800)


def make_unschedulable_pod(text, scheduler="default-scheduler"):
    result = _make_bound_pod(None)
    result["spec"] |= {"nodeName": "", "schedulerName": scheduler}
    return result | {"status": make_unschedulable_status(text, since=format_time_ago(1800))}


def _make_job(**spec):
    spec = {"parallelism": 1, "template": make_pod_template(limits={GPU: 8}), **spec}
    return make_object("batch/v1", "Job", "train", "ml", uid="train", created=format_time_ago(1800), spec=spec)


def _make_kueue_objects(text):
    job = _make_job(suspend=True)
    workload = make_object(
        "kueue.x-k8s.io/v1beta1",
        "Workload",
        "job-train-1",
        "ml",
        uid="w",
        created=format_time_ago(1800),
        owner=make_owner_reference("batch/v1", "Job", "train", uid="train"),
        spec={"queueName": "team", "podSets": [{"name": "main", "count": 1, "template": job["spec"]["template"]}]},
        status={"conditions": [make_condition("QuotaReserved", False, "Pending", text, since=format_time_ago(1800))]},
    )
    return [job, workload]


def _make_workload_objects(case):
    text, running_pods = case["text"], [make_workload_pod(f"other-{name}", name) for name in "abcd"]
    match case["form"]:
        case "pull":
            failed = _make_event("Failed", f'Failed to pull image "{IMAGE}": {text}', fieldPath="spec.containers{main}")
            return [
                _make_bound_pod(make_waiting_container("ImagePullBackOff", f'Back-off pulling image "{IMAGE}"')),
                failed,
            ]
        case "start":
            return [_make_bound_pod(make_start_error_container(text))]
        case "create":
            return [_make_bound_pod(make_waiting_container("CreateContainerError", text))]
        case "FailedCreate":
            target = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "train"}
            return [_make_job(), running_pods[0], _make_event("FailedCreate", text, "job-controller", **target)]
        case "kueue":
            return _make_kueue_objects(text)
        case "NotTriggerScaleUp" | "FailedScaleUp":
            return [
                *running_pods,
                make_unschedulable_pod(NO_GPUS),
                _make_event(case["form"], text, "cluster-autoscaler"),
            ]
        case "karpenter":
            return [*running_pods, make_unschedulable_pod(NO_GPUS), _make_event("FailedScheduling", text, "karpenter")]
        case "full":
            job_pods = [make_workload_pod(f"other-{name}", name, kind="Job") for name in "abcd"]
            return [*job_pods, make_unschedulable_pod(text, case["scheduler"])]
        case "free":
            return [make_unschedulable_pod(text, case["scheduler"])]
        case "condition" | "taint" | "no_gpus":
            return running_pods[1:]
        case reason:
            return [_make_bound_pod(make_waiting_container()), _make_event(reason, text)]


def _make_nodes(case):
    key, _, value = case["text"].partition("=")
    match case["form"]:
        case "condition":
            condition = make_condition(key, value, since=format_time_ago(1800))
            first = make_gpu_node("a", conditions=[condition], unschedulable=case.get("cordoned", False))
        case "taint":
            first = make_gpu_node("a", taints=[make_taint(key, added=format_time_ago(1800))])
        case "no_gpus":
            first = make_gpu_node("a", gpus=0, labels={key: value})
        case _:
            first = make_gpu_node("a")
    return [first, *map(make_gpu_node, "bcd")]


def diagnose_case(case):
    if case["form"] == "drain":
        nodes = [make_slurm_node_record("gpu-0", "IDLE+DRAIN", case["text"], reason_changed_at=make_number(NOW - 1800))]
        content = make_document("nodes", nodes)
    else:
        content = json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": [*_make_nodes(case), *_make_workload_objects(case)]}
        )
    return get_findings("-", f"--at={format_time_ago(0)}", stdin=content)
