"""Builds the simulated cluster's objects."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpustall.core.clock import format_rfc3339
from gpustall.demo.cluster_state import Object

GPU = "nvidia.com/gpu"
PRODUCT_LABEL = "nvidia.com/gpu.product"
PRODUCT = "NVIDIA-H100-80GB-HBM3"
SECONDS_PER_DAY = 86400


def format_past_time(seconds: float) -> str:
    return format_rfc3339(time.time() - seconds)


def build_condition(type: str, status: str = "True", age: float = 0, **extra_fields: str) -> Object:
    return {"type": type, "status": status, "lastTransitionTime": format_past_time(age), **extra_fields}


def build_manifest(
    kind: str, namespace: str, name: str, age: float = SECONDS_PER_DAY, owner: Object | None = None, **fields: Any
) -> Object:
    metadata: Object = {"name": name, "namespace": namespace, "creationTimestamp": format_past_time(age)}
    if owner:
        metadata["ownerReferences"] = [owner]
    for key in ("labels", "annotations"):
        metadata[key] = fields.pop(key, {})
    return {"kind": kind, "metadata": metadata, **fields}


def build_owner_reference(api_version: str, kind: str, name: str) -> Object:
    uid = str(uuid.uuid5(uuid.NAMESPACE_OID, kind + name))
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}


def build_node(name: str, gpus: int) -> Object:
    labels = {"kubernetes.io/hostname": name} | ({PRODUCT_LABEL: PRODUCT} if gpus else {})
    capacity = {"cpu": "96", "memory": "1024Gi", "pods": "110"} | ({GPU: str(gpus)} if gpus else {})
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [build_condition("Ready", age=9 * SECONDS_PER_DAY)],
    }
    return build_manifest("Node", "", name, 9 * SECONDS_PER_DAY, labels=labels, status=status)


@dataclass
class PodFactory:
    """Makes the pods of one owner."""

    namespace: str
    owner: Object
    gpus: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    spec: Object = field(default_factory=dict)

    def build_pod(self, suffix: object, node: str, status: Object, age: float, **metadata: Mapping[str, str]) -> Object:
        requests = {"cpu": "4", "memory": "32Gi"} | ({GPU: str(self.gpus)} if self.gpus else {})
        spec = {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": requests}}], **self.spec}
        return build_manifest(
            "Pod",
            self.namespace,
            f"{self.owner['name']}-{suffix}",
            age,
            self.owner,
            labels={**self.labels, **metadata.get("labels", {})},
            annotations={**self.annotations, **metadata.get("annotations", {})},
            spec=spec,
            status=status,
        )

    def build_running_pod(
        self,
        suffix: object,
        node: str,
        *conditions: Object,
        age: float = SECONDS_PER_DAY,
        **metadata: Mapping[str, str],
    ) -> Object:
        container = {
            "name": "main",
            "containerID": f"simulated://{suffix}",
            "state": {"running": {"startedAt": format_past_time(age)}},
        }
        status = {
            "phase": "Running",
            "startTime": format_past_time(age),
            "conditions": [build_condition("PodScheduled", age=age), build_condition("Ready", age=age), *conditions],
            "containerStatuses": [container],
        }
        return self.build_pod(suffix, node, status, age, **metadata)

    def build_pending_pod(self, suffix: object, message: str, age: float, reason: str = "Unschedulable") -> Object:
        unscheduled_condition = build_condition("PodScheduled", "False", age, reason=reason, message=message)
        return self.build_pod(suffix, "", {"phase": "Pending", "conditions": [unscheduled_condition]}, age)

    def build_rejected_pod(self, suffix: object, node: str, message: str, age: float = 0) -> Object:
        status = {
            "phase": "Failed",
            "reason": "UnexpectedAdmissionError",
            "message": message,
            "startTime": format_past_time(age),
        }
        return self.build_pod(suffix, node, status, age)


def create_deployment_factory(
    namespace: str, name: str, gpus: int = 0, revision: str = "7d9f6c5b8", **spec: Any
) -> PodFactory:
    labels = {"app": name, "pod-template-hash": revision}
    return PodFactory(
        namespace, build_owner_reference("apps/v1", "ReplicaSet", f"{name}-{revision}"), gpus, labels, spec=spec
    )


def create_daemon_set_factory(namespace: str, name: str) -> PodFactory:
    return PodFactory(namespace, build_owner_reference("apps/v1", "DaemonSet", name), labels={"app": name})


@dataclass(frozen=True)
class Gang:
    """A Volcano Job."""

    namespace: str
    name: str
    queue: str
    size: int

    @property
    def owner(self) -> Object:
        return build_owner_reference("batch.volcano.sh/v1alpha1", "Job", self.name)

    @property
    def group_name(self) -> str:
        return f"{self.name}-{self.owner['uid']}"

    def create_pod_factory(self, gpus: int, **spec: Any) -> PodFactory:
        annotations = {"scheduling.k8s.io/group-name": self.group_name}
        return PodFactory(self.namespace, self.owner, gpus, {}, annotations, {"schedulerName": "volcano", **spec})

    def build_pod_group(self, phase: str, age: float, running: int = 0) -> Object:
        conditions = [build_condition("Scheduled", age=age)]
        if phase != "Running":
            conditions = [build_condition("Unschedulable", reason="NotEnoughResources")]
        spec = {"minMember": self.size, "queue": self.queue}
        status = {"phase": phase, "running": running, "conditions": conditions}
        return build_manifest("PodGroup", self.namespace, self.group_name, age, self.owner, spec=spec, status=status)


def build_scaled_object(name: str, nodeset: str, trigger: Mapping[str, str], ready: Object, active: str) -> Object:
    target = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": nodeset}
    spec = {
        "scaleTargetRef": target,
        "maxReplicaCount": 8,
        "triggers": [{"type": "prometheus", "metadata": {"threshold": "4", **trigger}}],
    }
    conditions = [{"type": "Ready", **ready}, {"type": "Active", "status": active}]
    return build_manifest("ScaledObject", "slurm", name, spec=spec, status={"conditions": conditions})
