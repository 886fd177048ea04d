"""Builds the objects of the namespace `ml` for the tests of `why`."""

import json

from tests.support.builders import (
    make_condition,
    make_event,
    make_object,
    make_object_reference,
    make_owner_reference,
    make_running_state,
)
from tests.support.doctor import get_why_result
from tests.support.startup_builders import format_time_ago, make_exit_state, make_gpu_node, make_workload_pod

DAY = 86400
API_VERSIONS = {
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("RayJob", "RayCluster", "RayService"), "ray.io/v1"),
    **dict.fromkeys(("Workflow", "Rollout"), "argoproj.io/v1alpha1"),
    "PyTorchJob": "kubeflow.org/v1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "InferenceService": "serving.kserve.io/v1beta1",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "TaskRun": "tekton.dev/v1",
    "ScaledObject": "keda.sh/v1alpha1",
    "Workload": "kueue.x-k8s.io/v1beta2",
}


def make_ml_object(kind, name, *, owner=None, age=DAY, api_version=None, **fields):
    """`owner` is an object from this function."""
    fields = {"spec": {}, "status": {}} | fields
    options = {"owner": owner and make_reference_to(owner), "created": format_time_ago(age)}
    return make_object(api_version or API_VERSIONS[kind], kind, name, "ml", **options, **fields)


def make_reference_to(owner):
    return make_owner_reference(owner["apiVersion"], owner["kind"], owner["metadata"]["name"], uid="")


def make_owned_pod(owner, name, container=None, *, node="a", conditions=(), **options):
    """Returns a pod of `owner`, which can be None. The other arguments are those of `make_workload_pod`."""
    references = [make_reference_to(owner)] if owner else []
    pod = make_workload_pod(name, node, container, ownerReferences=references, **options)
    pod["status"]["conditions"] += conditions
    return pod


def make_finished_pod(owner, name, exit_code=0, reason="Completed", *, exit_age=300, **options):
    container = {"state": make_exit_state(exit_code, reason, "text from the workload", exit_age)}
    return make_owned_pod(owner, name, container, phase="Failed" if exit_code else "Succeeded", **options)


def make_restarted_container(age, *, restarts=14, duration=3 * 3600):
    """Returns a ready container whose previous run, of `duration` seconds, ended `age` seconds ago."""
    last_state = make_exit_state(137, "OOMKilled", "text from the workload", age, duration)
    state = make_running_state(format_time_ago(age))
    return {"ready": True, "restartCount": restarts, "state": state, "lastState": last_state}


def make_preemption_event(pod_name, age=300):
    pod = make_object_reference("Pod", pod_name, "ml", uid="uid-of-the-deleted-pod")
    return make_event(pod, "Preempted", "Preempted by pod 170b on node a", type="Normal", last=format_time_ago(age))


def make_scaled_object(target, **metadata):
    trigger = {"serverAddress": "http://prometheus:9090", "query": "sum(queue_length)", "threshold": "1"}
    spec = {"scaleTargetRef": {"name": target}, "triggers": [{"type": "prometheus", "metadata": trigger}]}
    status = {"conditions": [make_condition("Ready"), make_condition("Active", False)]}
    return make_ml_object("ScaledObject", "scaler", spec=spec, status=status, **metadata)


def make_cluster(*objects):
    """Returns `objects`, with the healthy node `a` unless they have it, and a running pod in another namespace."""
    system_pod = make_owned_pod(None, "dns", gpus=0, age=30 * DAY)
    system_pod["metadata"]["namespace"] = "kube-system"
    has_node = any((item["kind"], item["metadata"]["name"]) == ("Node", "a") for item in objects)
    return [system_pod, *([] if has_node else [make_gpu_node("a")]), *objects]


def query_cluster_file(name, *objects, flags=()):
    """Returns the JSON of `why name` on a file of `make_cluster(*objects)`."""
    text = json.dumps({"kind": "List", "items": make_cluster(*objects)})
    return get_why_result(name, "-", f"--at={format_time_ago(0)}", *flags, stdin=text)
