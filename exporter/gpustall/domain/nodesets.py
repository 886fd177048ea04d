"""Slinky's NodeSets, and the Slurm state that its operator copies onto their pods."""

from datetime import datetime

import msgspec

from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Int64,
    Kind,
    ObjectKey,
    Record,
    Wire,
    WireObject,
    extract_record_fields,
)
from gpustall.domain.pods import Pod

GROUP = "slinky.slurm.net"
KEY_PREFIX = "nodeset.slinky.slurm.net/"

_CONDITION_PREFIX = "SlurmNodeState"
# Slurm's base states are mutually exclusive. A pod that has two during an update gets the first, the busier.
_STATES = {name: name.lower() for name in ("Allocated", "Mixed", "Down", "Error", "Idle", "Future", "Unknown")}
_FLAGS = {
    "Completing": "completing",
    "Drain": "drain",
    "Fail": "fail",
    "Invalid": "invalid",
    "InvalidReg": "invalid_reg",
    "Maintenance": "maintenance",
    "NotResponding": "not_responding",
    "Undrain": "undrain",
}
# The state of a pod on which the operator has written none, as opposed to Slurm's own `unknown`.
UNREPORTED = "unreported"
# From Slinky 1.3, users set the first, and the operator derives the second. Earlier releases have only the second.
_CORDON_ANNOTATIONS = (KEY_PREFIX + "pod-cordon-requested", KEY_PREFIX + "pod-cordon")
_TRUE_VALUES = ("1", "t", "T", "true", "True", "TRUE")


class WireControllerReference(Wire):
    name: str = ""


class WirePartition(Wire):
    enabled: bool = False


class WireWorkerSpec(Wire):
    hostname: str = ""


class WireWorkerTemplate(Wire):
    spec: WireWorkerSpec = msgspec.field(default_factory=WireWorkerSpec)


class WireScaleStrategy(Wire):
    mode: str | None = None


class WireNodeSetSpec(Wire):
    replicas: Int64 | None = None
    scale_strategy: WireScaleStrategy | None = None
    # Releases before 1.3 have this instead of scaleStrategy.mode.
    scaling_mode: str | None = None
    controller_ref: WireControllerReference = msgspec.field(default_factory=WireControllerReference)
    # Releases before 0.4 have this instead of controllerRef.
    cluster_name: str = ""
    partition: WirePartition = msgspec.field(default_factory=WirePartition)
    template: WireWorkerTemplate = msgspec.field(default_factory=WireWorkerTemplate)


class WireNodeSetStatus(Wire):
    desired: Int64 = 0
    replicas: Int64 = 0
    updated_replicas: Int64 = 0
    ready_replicas: Int64 = 0
    available_replicas: Int64 = 0
    slurm_idle: Int64 = 0
    slurm_allocated: Int64 = 0
    slurm_down: Int64 = 0
    slurm_drain: Int64 = 0


class WireNodeSet(WireObject):
    spec: WireNodeSetSpec = msgspec.field(default_factory=WireNodeSetSpec)
    status: WireNodeSetStatus | None = None


class NodeSetStatus(FrozenStruct, frozen=True):
    """The operator's counts. It omits zeros. `slurm_allocated` includes mixed, and `slurm_drain` is a flag."""

    replicas: int
    updated: int
    ready: int
    available: int
    slurm_idle: int
    slurm_allocated: int
    slurm_down: int
    slurm_drain: int


class NodeSet(Record, frozen=True):
    controller: str
    # The partitions that the NodeSet itself defines. slurm.conf can put its nodes in others too.
    partitions: tuple[str, ...]
    # The prefix to which a worker's host name appends its ordinal. Empty if workers use their pods' names.
    hostname_prefix: str
    # In DaemonSet mode there is a pod for each matching node, and replicas are not read.
    is_daemon_set: bool
    desired_replicas: int | None
    # None until the operator has written one.
    status: NodeSetStatus | None


def _convert_nodeset(wire: WireNodeSet) -> NodeSet:
    spec, status = wire.spec, wire.status
    hostname = spec.template.spec.hostname
    is_daemon_set = ((spec.scale_strategy and spec.scale_strategy.mode) or spec.scaling_mode) == "DaemonSet"
    return NodeSet(
        **extract_record_fields(wire.metadata),
        controller=spec.controller_ref.name or spec.cluster_name,
        partitions=(hostname.strip("-") or wire.metadata.name,) if spec.partition.enabled else (),
        hostname_prefix=hostname,
        is_daemon_set=is_daemon_set,
        desired_replicas=(status.desired if status else None) if is_daemon_set else spec.replicas,
        status=_convert_status(status) if status else None,
    )


def _convert_status(wire: WireNodeSetStatus) -> NodeSetStatus:
    return NodeSetStatus(
        replicas=wire.replicas,
        updated=wire.updated_replicas,
        ready=wire.ready_replicas,
        available=wire.available_replicas,
        slurm_idle=wire.slurm_idle,
        slurm_allocated=wire.slurm_allocated,
        slurm_down=wire.slurm_down,
        slurm_drain=wire.slurm_drain,
    )


NODESETS = Kind(
    kind="NodeSet",
    group=GROUP,
    plural="nodesets",
    wire_type=WireNodeSet,
    convert=_convert_nodeset,
    versions=("v1beta1", "v1alpha1"),
    is_custom=True,
)


class WorkerState(FrozenStruct, frozen=True):
    state: str
    flags: frozenset[str]
    # The Drain condition, whose message is Slurm's reason, unless the node is being undrained.
    drain: Condition | None
    # When it last gained a state or a flag.
    changed_at: float | None

    @property
    def is_busy(self) -> bool | None:
        """Whether the node has jobs, or None if its state does not determine that."""
        if self.state in ("allocated", "mixed") or "completing" in self.flags:
            return True
        return False if self.state in ("idle", "down") else None


def get_worker_state(pod: Pod) -> WorkerState:
    true_conditions = {
        condition.type.removeprefix(_CONDITION_PREFIX): condition
        for condition in pod.conditions
        if condition.status == "True" and condition.type.startswith(_CONDITION_PREFIX)
    }
    return WorkerState(
        state=next((state for name, state in _STATES.items() if name in true_conditions), UNREPORTED),
        flags=frozenset(flag for name, flag in _FLAGS.items() if name in true_conditions),
        drain=None if "Undrain" in true_conditions else true_conditions.get("Drain"),
        changed_at=max((condition.since for condition in true_conditions.values() if condition.since), default=None),
    )


def get_nodeset_key(pod: Pod) -> ObjectKey | None:
    """Returns the key of the NodeSet that owns `pod`, or None if it has finished. For `Store.grouped`."""
    owner = pod.owner
    if owner is None or owner.kind != "NodeSet" or owner.group != GROUP or pod.is_finished:
        return None
    return pod.namespace, owner.name


def get_slurm_node_name(pod: Pod, nodeset: NodeSet | None) -> str:
    """Returns the Slurm node name of `pod`.

    Releases before 1.0 set no host name label, so the operator's naming rule is the fallback.
    """
    if hostname := pod.labels.get(KEY_PREFIX + "pod-hostname"):
        return hostname
    if nodeset is not None and nodeset.hostname_prefix:
        return nodeset.hostname_prefix + pod.name.rpartition("-")[2]
    return pod.name


def get_worker_deadline(pod: Pod) -> float | None:
    """Returns when the worker's running jobs reach their time limits, or None if no job is running."""
    return _parse_time_annotation(pod, "pod-deadline")


def _parse_time_annotation(pod: Pod, name: str) -> float | None:
    try:
        time = datetime.fromisoformat(pod.annotations[KEY_PREFIX + name])
    except KeyError, ValueError:
        return None
    return time.timestamp() if time.tzinfo else None


def find_cordon_annotation(pod: Pod) -> str | None:
    """Returns the annotation that makes the operator keep the worker drained, or None."""
    return next((key for key in _CORDON_ANNOTATIONS if pod.annotations.get(key) in _TRUE_VALUES), None)


def is_condemned(pod: Pod) -> bool:
    """Returns whether the operator has chosen `pod` for a scale-in or an update, and keeps it drained."""
    is_flagged = pod.annotations.get(KEY_PREFIX + "pod-condemned") in _TRUE_VALUES
    return is_flagged or _parse_time_annotation(pod, "pod-condemned") is not None
