"""Builds failed pods and their controllers in the namespace `ml`. Every time is in seconds before NOW."""

import json

from gpustall.collectors.failure.collector import FailureCollector
from gpustall.collectors.startup.collector import StartupCollector
from tests.support.builders import (
    GPU,
    make_condition,
    make_container,
    make_container_status,
    make_event,
    make_object,
    make_object_reference,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_running_state,
)
from tests.support.doctor import get_why_result
from tests.support.harness import CollectorHarness
from tests.support.startup_builders import NOW, format_time_ago, make_exit_state, make_gpu_node
from tests.unit.why.builders import API_VERSIONS

ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
NO_GPU = "RuntimeError: No CUDA GPUs are available"
NCCL_TIMEOUT = (
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, OpType=ALLREDUCE) ran for 1800000 milliseconds "
    "before timing out."
)
NODES = [make_gpu_node(name) for name in "abcd"]


def make_controller(kind, name, *, owner=None, age=7200, namespace="ml", uid=None, api_version=None, **fields):
    options = {"owner": owner and make_reference(owner), "created": format_time_ago(age), "uid": uid or f"uid-{name}"}
    fields = {"spec": {}, "status": {}} | fields
    return make_object(api_version or API_VERSIONS[kind], kind, name, namespace, **options, **fields)


def make_reference(owner):
    metadata = owner["metadata"]
    return make_owner_reference(owner["apiVersion"], owner["kind"], metadata["name"], metadata["uid"])


def make_job(name="train", outcome=None, reason="BackoffLimitExceeded", message="", *, ended=60, **options):
    """`outcome` is Failed, Complete or None."""
    conditions = [make_condition(outcome, True, reason, message, since=format_time_ago(ended))] if outcome else []
    return make_controller("Job", name, status={"conditions": conditions}, **options)


def make_worker(owner, name, *, node="a", age=600, gpus=8, labels=None, rank=None, memory=None, namespace=None, **spec):
    """Returns a Ready pod. With `rank`, it is a member of an Indexed Job that is a gang."""
    created = format_time_ago(age)
    if rank is not None:
        job_name = owner["metadata"]["name"]
        labels = {"batch.kubernetes.io/job-completion-index": str(rank), "batch.kubernetes.io/job-name": job_name}
        spec["subdomain"] = job_name
    limits = ({GPU: gpus} if gpus else {}) | ({"memory": memory} if memory else {})
    container = make_container_status(ready=True, state=make_running_state(created))
    return make_pod(
        name,
        namespace or (owner["metadata"]["namespace"] if owner else "ml"),
        uid=f"uid-{name}-{age}",
        created=created,
        labels=labels,
        owner=owner and make_reference(owner),
        node=node,
        containers=[make_container(limits=limits)],
        status=make_pod_status(
            "Running", make_condition("Ready", since=created), started=created, containers=[container]
        ),
        **spec,
    )


def make_ended_pod(owner, name, code=1, reason="Error", message="", *, ended=60, duration=20, **options):
    """Returns a pod that has Failed, or Succeeded if `code` is 0."""
    pod = make_worker(owner, name, age=ended + duration, **options)
    container = make_container_status(state=make_exit_state(code, reason, message, ended, duration))
    status = {"phase": "Failed" if code else "Succeeded", "conditions": [], "containerStatuses": [container]}
    return pod | {"status": pod["status"] | status}


def patch_status(pod, **fields):
    return pod | {"status": pod["status"] | fields}


def patch_container(pod, container):
    """`container` has fields of the container's status, as tests.support.startup_builders returns them."""
    ready = make_condition("Ready", container.get("ready", False), since=format_time_ago(60))
    return patch_status(pod, conditions=[ready], containerStatuses=[make_container_status(**container)])


def add_disruption(pod, reason, message="", age=90):
    return patch_status(
        pod, conditions=[make_condition("DisruptionTarget", True, reason, message, since=format_time_ago(age))]
    )


def mark_deleted(pod, age=0):
    return pod | {"metadata": pod["metadata"] | {"deletionTimestamp": format_time_ago(age)}}


def make_attempts(owner, count, *args, interval=120, ended=60, **options):
    """Returns `count` pods that failed one after another, the earliest first."""
    name = owner["metadata"]["name"]
    return [
        make_ended_pod(owner, f"{name}-{index}", *args, ended=ended + interval * (count - 1 - index), **options)
        for index in range(count)
    ]


def make_pod_event(name, reason, message, *, age=90, type="Normal", uid="", **fields):
    pod = make_object_reference("Pod", name, "ml", uid=uid or f"uid-{name}")
    return make_event(pod, reason, message, type=type, last=format_time_ago(age), **fields)


def _find_kind(item):
    group = item["apiVersion"].rpartition("/")[0]
    return next((kind for kind in FailureCollector.kinds if (kind.group, kind.kind) == (group, item["kind"])), None)


class FailureHarness(CollectorHarness):
    """Runs `failure` beside `startup`, with the nodes a to d and every kind listed."""

    def __init__(self, *objects, collectors=(), **options):
        objects_by_kind = {kind: [] for kind in (*FailureCollector.kinds, *StartupCollector.kinds)}
        for item in (*NODES, *objects):
            objects_by_kind.get(_find_kind(item), []).append(item)
        super().__init__(StartupCollector, FailureCollector, *collectors, objects=objects_by_kind, now=NOW, **options)

    def apply(self, *objects):
        for item in objects:
            self.put(_find_kind(item), item)

    def remove(self, *objects):
        for item in objects:
            self.delete(_find_kind(item), item)

    def advance_to(self, age):
        """Sets the clock to `age` seconds before NOW, which is negative for a later time."""
        self.clock.advance(NOW - age - self.clock.get_wall_time())

    def list_summaries(self):
        """Returns the collector, the cause and the severity of each finding."""
        return sorted(
            f"{finding['collector']}/{finding['cause']} {finding['severity']}" for finding in self.get_findings()
        )


def find_only_finding(*objects):
    (finding,) = FailureHarness(*objects, is_continuous=False).get_findings()
    return finding


def query_objects(name, *objects):
    """Returns the JSON of `why name` for a file of `objects` and the nodes."""
    system_pod = make_worker(None, "dns", gpus=0, namespace="kube-system")
    text = json.dumps({"kind": "List", "items": [*NODES, system_pod, *objects]})
    return get_why_result(name, "-n", "ml", "-", f"--at={format_time_ago(0)}", stdin=text)


def list_commands(finding):
    return [step["command"] for step in finding["steps"] if step["command"]]
