"""Builds pods that fail to start, and a harness for the startup collector."""

from gpustall.collectors.startup.collector import StartupCollector
from gpustall.core.clock import format_rfc3339
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import (
    GPU,
    make_condition,
    make_container,
    make_container_status,
    make_event,
    make_node,
    make_object_reference,
    make_owner_reference,
    make_pod,
    make_pod_status,
    make_running_state,
    make_terminated_state,
    make_waiting_state,
)
from tests.support.harness import CollectorHarness, parse_timestamp

NOW = parse_timestamp("2026-01-05T12:00:00Z")
IMAGE = "r.example.com/ml/train:1"
NOT_FOUND = f'failed to resolve reference "{IMAGE}": {IMAGE}: not found'
NO_ROUTE = f'failed to resolve reference "{IMAGE}": failed to do request: dial tcp 10.0.0.1:443: no route to host'
NO_DRIVER = "nvidia-container-cli: initialization error: nvml error: driver not loaded"


def format_time_ago(seconds):
    return format_rfc3339(NOW - seconds)


def make_gpu_node(name, ready=True, *, gpus=8, **options):
    """With `gpus=0`, the node has no GPU resource."""
    capacity = {"cpu": 96, "pods": 110} | ({GPU: gpus} if gpus else {})
    return make_node(
        name,
        capacity=capacity,
        ready=ready,
        ready_since=format_time_ago(3000),
        created=format_time_ago(90000),
        **options,
    )


def make_workload_pod(name, node, container=None, *, age=900, gpus=8, kind="StatefulSet", phase=None, **metadata):
    """Returns a pod whose owner's name is `name` up to the last dash.

    `container` has fields of the container's status. By default the container is running and ready.
    """
    created = format_time_ago(age)
    fields = container or {"ready": True, "state": make_running_state(created)}
    has_run = "running" in fields["state"] or "lastState" in fields
    status = make_pod_status(
        phase or ("Running" if has_run else "Pending"),
        make_condition("Ready", fields.get("ready", False), since=created),
        started=created,
        containers=[make_container_status(image=IMAGE, **fields)],
    )
    return make_pod(
        name,
        "ml",
        uid=name,
        created=created,
        owner=make_owner_reference("apps/v1", kind, name.rpartition("-")[0], uid=""),
        metadata=metadata,
        node=node,
        containers=[make_container(image=IMAGE, limits={GPU: gpus} if gpus else {})],
        status=status,
    )


def make_waiting_container(reason="ContainerCreating", message=""):
    return {"state": make_waiting_state(reason, message)}


def make_exit_state(code=1, reason="Error", message="", age=60, duration=20):
    """Returns the state of a container that ran for `duration` seconds, and exited `age` seconds before NOW."""
    return make_terminated_state(
        code, reason, message, started=format_time_ago(age + duration), finished=format_time_ago(age)
    )


def make_crashing_container(*args, restarts=6, **options):
    return make_waiting_container("CrashLoopBackOff") | {
        "restartCount": restarts,
        "lastState": make_exit_state(*args, **options),
    }


def make_restarted_container(*args, restarts, age, duration, ready=True):
    """Returns a container that has run for `age` seconds, after a previous run of `duration` seconds."""
    return {
        "ready": ready,
        "restartCount": restarts,
        "state": make_running_state(format_time_ago(age)),
        "lastState": make_exit_state(*args, age=age + 1, duration=duration),
    }


def make_start_error_container(message):
    return make_crashing_container(128, "StartError", message)


def make_pod_event(pod_name, reason, message, age=30, type="Warning", uid=None, **options):
    involved_object = make_object_reference("Pod", pod_name, "ml", uid=uid or pod_name)
    return make_event(involved_object, reason, message, type=type, last=format_time_ago(age), **options)


def create_startup_harness(*pods, events=(), collectors=(), nodes="abcd"):
    """`nodes` are the nodes' names. With `events=None`, Events cannot be read."""
    objects = {NODES: map(make_gpu_node, nodes), PODS: pods, EVENTS: events}
    return CollectorHarness(StartupCollector, *collectors, objects=objects, now=NOW)


def list_cause_locations(harness):
    """Returns each finding's cause, with its node or else its workload."""
    return sorted((finding["cause"], finding["node"] or finding["workload"]) for finding in harness.get_findings())
