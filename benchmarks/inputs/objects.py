"""Generates the objects other than workloads and their pods, as JSON."""

import json

from benchmarks.inputs.pods import (
    FIRST_TIMESTAMP,
    PULL_BACK_OFF,
    build_owner_reference,
    compute_digest,
    format_node_name,
    generate_uid,
)
from gpustall.core.clock import format_rfc3339

QUEUE_COUNT = 4
_CREATION_TIMESTAMP = format_rfc3339(FIRST_TIMESTAMP - 3600)
_IMAGE = '"registry.example.com/ml/%(app)s:1.4"'
_KUBELET_EVENTS = {
    "Pulled": ("Normal", f"Container image {_IMAGE} already present on machine"),
    "BackOff": ("Normal", PULL_BACK_OFF),
    "Failed": (
        "Warning",
        f"Failed to pull image {_IMAGE}: rpc error: code = NotFound desc = failed to pull and unpack image {_IMAGE}: "
        f"failed to resolve reference {_IMAGE}: registry.example.com/ml/%(app)s:1.4: not found",
    ),
}


def _encode_object(api_version, kind, name, namespace="", metadata=None, version=1, **parts):
    identity = {
        "name": name,
        "uid": generate_uid(name),
        "resourceVersion": str(version),
        "creationTimestamp": _CREATION_TIMESTAMP,
    }
    metadata = identity | ({"namespace": namespace} if namespace else {}) | (metadata or {})
    return json.dumps({"apiVersion": api_version, "kind": kind, "metadata": metadata, **parts}).encode()


def generate_node(index, gpus, extra_labels=None, version=1):
    name = format_node_name(index)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": f"zone-{index % 3}",
        "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
        "pool": "gpu",
        **(extra_labels or {}),
    }
    capacity = {"cpu": "192", "memory": "2Ti", "ephemeral-storage": "3Ti", "pods": "110", "nvidia.com/gpu": str(gpus)}
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": _CREATION_TIMESTAMP, "lastTransitionTime": _CREATION_TIMESTAMP}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": type, "status": state, **times} for type, state in states.items()],
        "images": [
            {"names": [f"registry.example.com/ml/image-{n}@sha256:{compute_digest(str(n))}"], "sizeBytes": 10**9}
            for n in range(20)
        ],
    }
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    return _encode_object("v1", "Node", name, "", {"labels": labels}, version, spec={"taints": taints}, status=status)


def generate_pod_event(number, workload, reason, *, node, count=1, timestamp=None, version=1):
    """Returns a kubelet's Event about the image of the pod `number`, as JSON."""
    type, message = _KUBELET_EVENTS[reason]
    name, last_timestamp = (
        f"{workload.owner_name}-{number:05d}",
        format_rfc3339(timestamp or FIRST_TIMESTAMP + number // 10),
    )
    involved_object = {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": workload.namespace,
        "name": name,
        "uid": generate_uid(str(number)),
    }
    return _encode_object(
        "v1",
        "Event",
        f"{name}.{compute_digest(name + reason)[:16]}",
        workload.namespace,
        version=version,
        involvedObject=involved_object | {"fieldPath": "spec.containers{main}"},
        type=type,
        reason=reason,
        message=message % {"app": workload.name},
        source={"component": "kubelet", "host": format_node_name(node)},
        count=count,
        firstTimestamp=last_timestamp if count == 1 else format_rfc3339(FIRST_TIMESTAMP + number // 10),
        lastTimestamp=last_timestamp,
        reportingComponent="kubelet",
        reportingInstance=format_node_name(node),
    )


def generate_pod_group(workload, size, phase, version=1):
    conditions = [{"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources"}]
    return _encode_object(
        "scheduling.volcano.sh/v1beta1",
        "PodGroup",
        workload.name,
        workload.namespace,
        {"ownerReferences": [workload.owner]},
        version,
        spec={"minMember": size, "queue": f"q{workload.index % QUEUE_COUNT}"},
        status={"phase": phase, **({"running": size} if phase == "Running" else {"conditions": conditions})},
    )


def generate_queue(index):
    return _encode_object(
        "scheduling.volcano.sh/v1beta1", "Queue", f"q{index}", spec={"weight": 1}, status={"state": "Open"}
    )


def generate_nodeset(replicas):
    spec = {"replicas": replicas, "partition": {"enabled": True}, "controllerRef": {"name": "slurm"}}
    status = {"replicas": replicas, "readyReplicas": replicas, "slurmAllocated": replicas}
    return _encode_object("slinky.slurm.net/v1beta1", "NodeSet", "slurm-worker-gpu", "slurm", spec=spec, status=status)


def generate_slurm_worker(index):
    owner = build_owner_reference(
        "slinky.slurm.net/v1beta1", "NodeSet", "slurm-worker-gpu", generate_uid("slurm-worker-gpu")
    )
    metadata = {"labels": {"nodeset.slinky.slurm.net/pod-hostname": f"gpu-{index}"}, "ownerReferences": [owner]}
    types = ("PodScheduled", "Ready", "SlurmNodeStateAllocated")
    conditions = [{"type": type, "status": "True", "lastTransitionTime": _CREATION_TIMESTAMP} for type in types]
    return _encode_object(
        "v1",
        "Pod",
        f"slurm-worker-gpu-{index}",
        "slurm",
        metadata,
        spec={"nodeName": format_node_name(index), "containers": [{"name": "slurmd"}]},
        status={"phase": "Running", "startTime": _CREATION_TIMESTAMP, "conditions": conditions},
    )


def generate_scaled_object(workload):
    trigger = {"serverAddress": "http://prometheus.invalid", "query": "sum(requests_waiting)", "threshold": "4"}
    return _encode_object(
        "keda.sh/v1alpha1",
        "ScaledObject",
        workload.name,
        workload.namespace,
        spec={"scaleTargetRef": {"name": workload.name}, "triggers": [{"type": "prometheus", "metadata": trigger}]},
        status={"conditions": [{"type": "Ready", "status": "True"}, {"type": "Active", "status": "True"}]},
    )
