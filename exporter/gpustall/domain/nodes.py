"""Nodes."""

import re
from collections.abc import Mapping
from datetime import datetime

import msgspec

from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireManager,
    WireMeta,
    WireObject,
    compact_mapping,
    convert_condition,
    extract_record_fields,
    intern_mapping,
    intern_value,
    to_timestamp,
)
from gpustall.domain.resources import Amounts, WireQuantities, parse_amounts

CORDON_TAINT = "node.kubernetes.io/unschedulable"
# HAMi and Volcano's vGPU plugin list a node's physical GPUs in these annotations.
_GPU_REGISTER_ANNOTATIONS = ("hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register")
_GPU_UUID = re.compile(r"GPU-[0-9a-f]{8}-[0-9a-f-]{27}")
_KUBELET_PRESSURE = frozenset({"MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"})


class WireTaint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None


class WireNodeSpec(Wire):
    unschedulable: bool = False
    taints: list[WireTaint] = []


class WireNodeStatus(Wire):
    capacity: WireQuantities = {}
    allocatable: WireQuantities = {}
    conditions: list[WireCondition] = []


class WireSpecFields(Wire):
    unschedulable: dict[str, object] | None = msgspec.field(default=None, name="f:unschedulable")


class WireNodeFields(Wire):
    spec: WireSpecFields | None = msgspec.field(default=None, name="f:spec")


class WireNodeManager(WireManager):
    fields_v1: WireNodeFields | None = None


class WireNodeMeta(WireMeta):
    managed_fields: list[WireNodeManager] = []  # type: ignore[assignment]


class WireNode(WireObject):
    metadata: WireNodeMeta
    spec: WireNodeSpec = msgspec.field(default_factory=WireNodeSpec)
    status: WireNodeStatus = msgspec.field(default_factory=WireNodeStatus)


class Taint(FrozenStruct, frozen=True):
    key: str
    value: str
    effect: str


class Node(Record, frozen=True):
    """A node. It omits heartbeat times, so that the record changes only when the node does."""

    labels: Mapping[str, str]
    is_cordoned: bool
    taints: tuple[Taint, ...]
    capacity: Amounts
    allocatable: Amounts
    ready: bool
    # When the Ready condition last changed, either way.
    ready_changed_at: float | None
    # Every condition but Kubernetes' own in their healthy states.
    conditions: tuple[Condition, ...] = ()
    # When each taint was added, by key. The API server records that only for some.
    tainted_at: tuple[tuple[str, float], ...] = ()
    # The physical GPUs that a sharing plugin has registered, or 0.
    shared_gpus: int = 0
    # None unless it is cordoned and the object dates that.
    cordoned_at: float | None = None


def _is_routine(condition: WireCondition) -> bool:
    if condition.type == "Ready":
        return condition.status == "True"
    return condition.type in _KUBELET_PRESSURE and condition.status != "True"


def _find_cordon_time(wire: WireNode) -> float | None:
    """Returns when the cordon's taint was added, or else the last write of the manager of `spec.unschedulable`."""
    if not wire.spec.unschedulable:
        return None
    taint_times = [taint.time_added for taint in wire.spec.taints if taint.key == CORDON_TAINT and taint.time_added]
    write_times = [
        manager.time
        for manager in wire.metadata.managed_fields
        if manager.time and (spec := manager.fields_v1 and manager.fields_v1.spec) and spec.unschedulable is not None
    ]
    return to_timestamp(min(taint_times or write_times, default=None))


def _convert_node(wire: WireNode) -> Node:
    ready = next((condition for condition in wire.status.conditions if condition.type == "Ready"), WireCondition())
    annotations = wire.metadata.annotations
    return Node(
        **extract_record_fields(wire.metadata),
        labels=compact_mapping({intern_value(key): intern_value(value) for key, value in wire.metadata.labels.items()}),
        is_cordoned=wire.spec.unschedulable,
        taints=intern_value(tuple(Taint(taint.key, taint.value, taint.effect) for taint in wire.spec.taints)),
        capacity=intern_mapping(parse_amounts(wire.status.capacity)),
        allocatable=intern_mapping(parse_amounts(wire.status.allocatable or wire.status.capacity)),
        ready=ready.status == "True",
        ready_changed_at=to_timestamp(ready.last_transition_time),
        conditions=tuple(
            convert_condition(condition) for condition in wire.status.conditions if not _is_routine(condition)
        ),
        tainted_at=tuple((taint.key, taint.time_added.timestamp()) for taint in wire.spec.taints if taint.time_added),
        shared_gpus=len(
            {gpu for key in _GPU_REGISTER_ANNOTATIONS for gpu in _GPU_UUID.findall(annotations.get(key, ""))}
        ),
        cordoned_at=_find_cordon_time(wire),
    )


NODES = Kind(kind="Node", group="", plural="nodes", wire_type=WireNode, convert=_convert_node, is_namespaced=False)
