"""Synthetic pods of 7 kB, shaped like a busy GPU cluster's. Each is a filled-in template, so millions are cheap."""

import functools
import hashlib
import json
from dataclasses import dataclass

from gpustall.core.clock import format_rfc3339

FIRST_TIMESTAMP = 1767607200
REJECTION_MESSAGE = (
    "Pod was rejected: Allocate failed due to device plugin GetPreferredAllocation rpc failed with err: "
    "rpc error: code = Unknown desc = error getting list of preferred allocation devices: unable to get "
    "device link information: error calling nvml.Init: Unknown Error, which is unexpected"
)
_INSUFFICIENT_GPU_MESSAGE = (
    "0/%(nodes)s nodes are available: %(nodes)s Insufficient nvidia.com/gpu. no new claims to deallocate, "
)
_NO_VICTIMS_MESSAGE = (
    "preemption: 0/%(nodes)s nodes are available: %(nodes)s No preemption victims found for incoming pod."
)
_GANG_PENDING_MESSAGE = "0/%(nodes)s nodes are unavailable: %(nodes)s Insufficient nvidia.com/gpu."
_MERGE_KEYS = {
    "containers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "conditions": "type",
    "ownerReferences": "uid",
    "ports": "containerPort",
    "podIPs": "ip",
}
_RESOURCES = {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "1"}
SELECTOR_LABELS = {"team": "vision"}
_MOUNTS = [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "config", "mountPath": "/etc/app"}]
# A sweep's Jobs each have their own requests, and the labels of the Job controller, Kueue and a pipeline tool.
_DISTINCT_RESOURCES = {"cpu": "%(cpu)sm", "memory": "%(memory)sMi"}
_SWEEP_LABELS = {
    **dict.fromkeys(("batch.kubernetes.io/controller-uid", "controller-uid"), "%(owner_uid)s"),
    **dict.fromkeys(("batch.kubernetes.io/job-name", "job-name", "app.kubernetes.io/instance"), "%(app)s"),
    "kueue.x-k8s.io/queue-name": "%(namespace)s",
    "kueue.x-k8s.io/podset": "main",
    "app.kubernetes.io/name": "trainer",
    "run-id": "%(setting)s",
    "user": "user-%(user)s",
    "project": "p%(project)s",
    "cost-center": "c%(cost_center)s",
}
PULL_BACK_OFF = 'Back-off pulling image "registry.example.com/ml/%(app)s:1.4"'
_IMAGE = "registry.example.com/ml/%(app)s:1.4"
_OWNERS = {
    "deployment": ("apps/v1", "ReplicaSet"),
    "job": ("batch/v1", "Job"),
    "sweep": ("batch/v1", "Job"),
    "picky": ("batch/v1", "Job"),
    "gang": ("batch.volcano.sh/v1alpha1", "Job"),
}


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def generate_uid(text):
    hex_digest = compute_digest(text)
    return "-".join((hex_digest[:8], hex_digest[8:12], hex_digest[12:16], hex_digest[16:20], hex_digest[20:32]))


def format_node_name(index):
    return f"gpu-{index:04d}"


@dataclass(frozen=True)
class Workload:
    """`type` is deployment, job or gang; or a Job with its own requests: sweep, or picky, which needs a node label."""

    type: str
    index: int

    @property
    def name(self):
        return f"sweep-{generate_uid(str(self.index))[:18]}" if self.type == "sweep" else f"{self.type}-{self.index}"

    @property
    def namespace(self):
        return f"team-{self.index % 50}"

    @property
    def revision(self):
        return compute_digest(self.name)[:10]

    @property
    def owner_name(self):
        return f"{self.name}-{self.revision}" if self.type == "deployment" else self.name

    @property
    def owner(self):
        api_version, kind = _OWNERS[self.type]
        return build_owner_reference(api_version, kind, self.owner_name, generate_uid(self.owner_name))


def build_owner_reference(api_version, kind, name, owner_uid):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": owner_uid}
    return reference | {"controller": True, "blockOwnerDeletion": True}


def generate_pod(number, workload, state, *, node=0, nodes=0, cost=None, timestamp=None, version=1, brief=False):
    """Returns a pod as JSON. With `brief`, it has only the fields that gpustall reads.

    `state` is new, waiting, bound, unpullable, running or rejected.
    """
    values = {
        **_build_workload_values(workload),
        "number": f"{number:05d}",
        "uid": generate_uid(str(number)),
        "version": version,
        "node": format_node_name(node),
        "nodes": nodes,
        "cost": cost,
        "ip": f"10.{64 + (number >> 16 & 127)}.{number >> 8 & 255}.{number & 255}",
        "moment": _format_timestamp(int(timestamp or FIRST_TIMESTAMP + number // 10)),
    }
    return (_build_pod_template(workload.type, state, cost is not None, brief) % values).encode()


def generate_controller(kind, workload, replicas):
    """Returns the workload's Deployment, ReplicaSet or Job as JSON, with all `replicas` created."""
    name = workload.name if kind == "Deployment" else workload.owner_name
    values = {
        "name": name,
        "uid": generate_uid(name),
        "app_uid": generate_uid(workload.name),
        "moment": _format_timestamp(FIRST_TIMESTAMP),
    }
    return (
        _build_controller_template(kind, workload.type, replicas) % (_build_workload_values(workload) | values)
    ).encode()


_format_timestamp = functools.lru_cache(maxsize=16)(format_rfc3339)


@functools.lru_cache(maxsize=4096)
def _build_workload_values(workload):
    checksum = compute_digest(f"config of {workload.name}")
    return {
        "app": workload.name,
        "namespace": workload.namespace,
        "revision": workload.revision,
        "owner": workload.owner_name,
        "owner_uid": generate_uid(workload.owner_name),
        "checksum": checksum,
        "setting": checksum[:19],
        "cpu": 1000 + workload.index % 5000,
        "memory": 4096 + workload.index % 7001,
        "user": workload.index % 500,
        "project": workload.index % 200,
        "cost_center": workload.index % 20,
    }


@functools.cache
def _build_pod_template(workload_type, state, has_cost, brief):
    metadata = _build_metadata(workload_type, has_cost)
    spec = _build_spec(workload_type, brief)
    controller_fields = _build_managed_fields({"metadata": metadata, "spec": spec})
    if state not in ("new", "waiting"):
        spec["nodeName"] = "%(node)s"
    status = _build_status(workload_type, state, brief) | {"qosClass": "Guaranteed"}
    metadata |= {
        "name": "%(owner)s-%(number)s",
        "namespace": "%(namespace)s",
        "uid": "%(uid)s",
        "resourceVersion": "%(version)s",
        "creationTimestamp": "%(moment)s",
    }
    if not brief:
        entry = {"operation": "Update", "apiVersion": "v1", "time": "%(moment)s", "fieldsType": "FieldsV1"}
        metadata["managedFields"] = [
            {"manager": "kube-controller-manager", **entry, "fieldsV1": controller_fields},
            {
                "manager": "kubelet",
                **entry,
                "subresource": "status",
                "fieldsV1": _build_managed_fields({"status": status}),
            },
        ]
    manifest = {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": spec, "status": status}
    return json.dumps(manifest, separators=(",", ":"))


@functools.cache
def _build_controller_template(kind, workload_type, replicas):
    pod_metadata = _build_metadata(workload_type, has_cost=False)
    labels = pod_metadata["labels"]
    template = {"metadata": {"labels": labels, "annotations": pod_metadata["annotations"]}}
    spec = {
        "selector": {"matchLabels": labels},
        "template": template | {"spec": _build_spec(workload_type, brief=False)},
    }
    metadata = {"labels": labels}
    if kind == "Job":
        spec |= {"parallelism": replicas, "completions": replicas, "backoffLimit": 6, "suspend": False}
        status = {"active": replicas, "ready": replicas, "startTime": "%(moment)s", "uncountedTerminatedPods": {}}
    else:
        metadata["annotations"] = {"deployment.kubernetes.io/revision": "1"}
        spec["replicas"] = replicas
        status = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    if kind == "ReplicaSet":
        metadata["ownerReferences"] = [build_owner_reference("apps/v1", "Deployment", "%(app)s", "%(app_uid)s")]
    if kind == "Deployment":
        reasons = {"Available": "MinimumReplicasAvailable", "Progressing": "NewReplicaSetAvailable"}
        status["conditions"] = [_build_condition(type, reason=reason) for type, reason in reasons.items()]
    version = "batch/v1" if kind == "Job" else "apps/v1"
    entry = {"operation": "Update", "apiVersion": version, "time": "%(moment)s", "fieldsType": "FieldsV1"}
    metadata["managedFields"] = [
        {"manager": "kubectl", **entry, "fieldsV1": _build_managed_fields({"metadata": metadata, "spec": spec})},
        {
            "manager": "controller",
            **entry,
            "subresource": "status",
            "fieldsV1": _build_managed_fields({"status": status}),
        },
    ]
    metadata |= {"name": "%(name)s", "namespace": "%(namespace)s", "uid": "%(uid)s", "generation": 1}
    metadata |= {"resourceVersion": "1", "creationTimestamp": "%(moment)s"}
    manifest = {"kind": kind, "apiVersion": version, "metadata": metadata, "spec": spec, "status": status}
    return json.dumps(manifest, separators=(",", ":"))


def _build_metadata(workload_type, has_cost):
    labels = _SWEEP_LABELS if workload_type == "sweep" else {"app": "%(app)s", "team": "%(namespace)s"}
    annotations = {"prometheus.io/scrape": "true", "checksum/config": "%(checksum)s"}
    if workload_type == "deployment":
        labels["pod-template-hash"] = "%(revision)s"
    if workload_type == "gang":
        annotations["scheduling.k8s.io/group-name"] = "%(app)s"
    if has_cost:
        annotations["controller.kubernetes.io/pod-deletion-cost"] = "%(cost)s"
    owner = build_owner_reference(*_OWNERS[workload_type], "%(owner)s", "%(owner_uid)s")
    return {"generateName": "%(owner)s-", "labels": labels, "annotations": annotations, "ownerReferences": [owner]}


def _build_spec(workload_type, brief):
    by_type = {"sweep": _DISTINCT_RESOURCES, "picky": _RESOURCES | _DISTINCT_RESOURCES}
    container = {
        "name": "main",
        "resources": dict.fromkeys(("requests", "limits"), by_type.get(workload_type, _RESOURCES)),
    }
    spec = {
        "containers": [container],
        "nodeSelector": SELECTOR_LABELS if workload_type == "picky" else {"pool": "gpu"},
        "schedulerName": "volcano" if workload_type == "gang" else "default-scheduler",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    if brief:
        return spec
    probe = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
    container |= {
        "image": _IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "args": ["--model", "/models/%(app)s", "--port", "8000"],
        "env": [{"name": f"SETTING_{n}", "value": f"%(setting)s{n}"} for n in range(10)],
        "ports": [{"name": "http", "containerPort": 8000, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000, "scheme": "HTTP"}, **probe},
        "volumeMounts": _MOUNTS,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    spec["tolerations"] += [
        {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for taint in ("not-ready", "unreachable")
    ]
    return spec | {
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            {"name": "config", "configMap": {"name": "%(app)s", "defaultMode": 420}},
        ],
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "priority": 0,
        "terminationGracePeriodSeconds": 30,
        "enableServiceLinks": True,
        "securityContext": {},
    }


def _build_status(workload_type, state, brief):
    if state == "new":
        return {"phase": "Pending"}
    if state == "bound":
        return {"phase": "Pending", "conditions": [_build_condition("PodScheduled")]}
    if state == "waiting":
        message = _GANG_PENDING_MESSAGE if workload_type == "gang" else _INSUFFICIENT_GPU_MESSAGE + _NO_VICTIMS_MESSAGE
        condition = _build_condition("PodScheduled", "False", reason="Unschedulable", message=message)
        return {"phase": "Pending", "conditions": [condition]}
    if state == "rejected":
        return {
            "phase": "Failed",
            "reason": "UnexpectedAdmissionError",
            "message": REJECTION_MESSAGE,
            "startTime": "%(moment)s",
        }
    if state == "unpullable":
        waiting = {"reason": "ImagePullBackOff", "message": PULL_BACK_OFF}
        container = {"name": "main", "ready": False, "restartCount": 0, "image": _IMAGE, "state": {"waiting": waiting}}
        conditions = [
            _build_condition(condition_type)
            for condition_type in ("PodReadyToStartContainers", "Initialized", "PodScheduled")
        ]
        conditions += [
            _build_condition(condition_type, "False", reason="ContainersNotReady")
            for condition_type in ("Ready", "ContainersReady")
        ]
        return {
            "phase": "Pending",
            "startTime": "%(moment)s",
            "conditions": conditions,
            "containerStatuses": [container],
        }
    status = {"phase": "Running", "startTime": "%(moment)s"}
    if brief:
        return status | {"conditions": [_build_condition("Ready"), _build_condition("PodScheduled")]}
    container = {
        "name": "main",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "image": _IMAGE,
        "imageID": _IMAGE + "@sha256:%(checksum)s",
        "containerID": "containerd://%(uid)s%(setting)s%(revision)s",
        "state": {"running": {"startedAt": "%(moment)s"}},
        "lastState": {},
        "volumeMounts": _MOUNTS,
        "allocatedResources": _RESOURCES,
        "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
    }
    types = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return status | {
        "hostIP": "10.0.0.1",
        "podIP": "%(ip)s",
        "podIPs": [{"ip": "%(ip)s"}],
        "conditions": [_build_condition(condition_type) for condition_type in types],
        "containerStatuses": [container],
    }


def _build_condition(type, status="True", **fields):
    return {"type": type, "status": status, "lastProbeTime": None, "lastTransitionTime": "%(moment)s", **fields}


def _build_managed_fields(value, name=""):
    """Returns the managedFields tree that claims every field of `value`."""
    if isinstance(value, dict):
        return {f"f:{key}": _build_managed_fields(child, key) for key, child in value.items()}
    if isinstance(value, list) and (key := _MERGE_KEYS.get(name)):
        names = ("k:" + json.dumps({key: child[key]}, separators=(",", ":")) for child in value)
        return {name: {".": {}, **_build_managed_fields(child)} for name, child in zip(names, value, strict=True)}
    return {}
