"""Kueue's LocalQueues, ClusterQueues, Cohorts, Topologies and AdmissionChecks."""

from collections.abc import Callable
from typing import Any

import msgspec

from gpustall.domain.kueue_workloads import GROUP, VERSIONS
from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Int64,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    extract_record_fields,
)
from gpustall.domain.resources import parse_quantity

Quantity = str | int | float


class WireQuota(Wire):
    name: str = ""
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None
    # In a status.
    total: Quantity = 0


class WireFlavorQuotas(Wire):
    name: str = ""
    resources: list[WireQuota] = []


class WireResourceGroup(Wire):
    flavors: list[WireFlavorQuotas] = []


class WirePreemption(Wire):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"


class WireAdmissionScope(Wire):
    admission_mode: str = ""


class WireLevel(Wire):
    node_label: str = ""


class WireQueueSpec(Wire):
    stop_policy: str = ""
    # Of a LocalQueue.
    cluster_queue: str = ""
    # Of a ClusterQueue. v1beta2 renamed `cohort`.
    cohort: str = ""
    cohort_name: str = ""
    queueing_strategy: str = ""
    resource_groups: list[WireResourceGroup] = []
    preemption: WirePreemption = msgspec.field(default_factory=WirePreemption)
    admission_scope: WireAdmissionScope = msgspec.field(default_factory=WireAdmissionScope)
    # Of a Cohort. v1beta1 renamed `parent`.
    parent: str = ""
    parent_name: str = ""
    # Of a Topology.
    levels: list[WireLevel] = []
    # Of an AdmissionCheck.
    controller_name: str = ""


class WireQueueStatus(Wire):
    conditions: list[WireCondition] = []
    pending_workloads: Int64 | None = None
    reserving_workloads: Int64 = 0
    flavors_reservation: list[WireFlavorQuotas] = []
    flavors_usage: list[WireFlavorQuotas] = []


class WireQueue(WireObject):
    spec: WireQueueSpec = msgspec.field(default_factory=WireQueueSpec)
    status: WireQueueStatus = msgspec.field(default_factory=WireQueueStatus)


class FlavorQuota(FrozenStruct, frozen=True):
    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None
    lending_limit: int | None
    reserved: int


class LocalQueue(Record, frozen=True):
    cluster_queue: str
    # Empty unless it is stopped.
    stop_policy: str
    # Whether Kueue counts no Workload in it, waiting or admitted.
    is_empty: bool


class ClusterQueue(Record, frozen=True):
    cohort: str
    is_strict_fifo: bool
    stop_policy: str
    # Active=True, and Active=False. A queue that Kueue has not seen has neither.
    is_active: bool
    inactive_condition: Condition | None
    quotas: tuple[FlavorQuota, ...]
    pending_count: int
    # The preemption policies: Never, LowerPriority, LowerOrNewerEqualPriority or Any.
    preemption_policy: str
    reclaim_policy: str
    # Admission fair sharing orders its Workloads by their LocalQueues' past usage.
    is_ordered_by_usage: bool

    def list_quotas(self, resource: str) -> list[FlavorQuota]:
        return [quota for quota in self.quotas if quota.resource == resource]


class Cohort(Record, frozen=True):
    parent: str
    quotas: tuple[FlavorQuota, ...]


class Topology(Record, frozen=True):
    # Node labels, from the widest level to the narrowest.
    levels: tuple[str, ...]


class CheckDefinition(Record, frozen=True):
    """An AdmissionCheck object. `AdmissionCheck` is its state in one Workload."""

    controller: str
    inactive_condition: Condition | None


def _parse_limit(quantity: Quantity | None) -> int | None:
    return None if quantity is None else parse_quantity(str(quantity))


def _get_stop_policy(wire: WireQueue) -> str:
    return "" if wire.spec.stop_policy == "None" else wire.spec.stop_policy


def _convert_local_queue(wire: WireQueue) -> LocalQueue:
    return LocalQueue(
        **extract_record_fields(wire.metadata),
        cluster_queue=wire.spec.cluster_queue,
        stop_policy=_get_stop_policy(wire),
        is_empty=wire.status.pending_workloads == 0 and not wire.status.reserving_workloads,
    )


def _find_inactive_condition(wire: WireQueue) -> Condition | None:
    inactive = (item for item in wire.status.conditions if (item.type, item.status) == ("Active", "False"))
    return next(map(convert_condition, inactive), None)


def _convert_quotas(wire: WireQueue) -> tuple[FlavorQuota, ...]:
    usage = wire.status.flavors_reservation or wire.status.flavors_usage
    reserved = {(flavor.name, quota.name): quota.total for flavor in usage for quota in flavor.resources}
    return tuple(
        FlavorQuota(
            flavor.name,
            quota.name,
            parse_quantity(str(quota.nominal_quota)),
            _parse_limit(quota.borrowing_limit),
            _parse_limit(quota.lending_limit),
            parse_quantity(str(reserved.get((flavor.name, quota.name), 0))),
        )
        for group in wire.spec.resource_groups
        for flavor in group.flavors
        for quota in flavor.resources
    )


def _convert_cluster_queue(wire: WireQueue) -> ClusterQueue:
    spec, status = wire.spec, wire.status
    return ClusterQueue(
        **extract_record_fields(wire.metadata),
        cohort=spec.cohort_name or spec.cohort,
        is_strict_fifo=spec.queueing_strategy == "StrictFIFO",
        stop_policy=_get_stop_policy(wire),
        is_active=any((condition.type, condition.status) == ("Active", "True") for condition in status.conditions),
        inactive_condition=_find_inactive_condition(wire),
        quotas=_convert_quotas(wire),
        pending_count=status.pending_workloads or 0,
        preemption_policy=spec.preemption.within_cluster_queue,
        reclaim_policy=spec.preemption.reclaim_within_cohort,
        is_ordered_by_usage=spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing",
    )


def _convert_cohort(wire: WireQueue) -> Cohort:
    parent = wire.spec.parent_name or wire.spec.parent
    return Cohort(**extract_record_fields(wire.metadata), parent=parent, quotas=_convert_quotas(wire))


def _convert_topology(wire: WireQueue) -> Topology:
    return Topology(
        **extract_record_fields(wire.metadata), levels=tuple(level.node_label for level in wire.spec.levels)
    )


def _convert_check(wire: WireQueue) -> CheckDefinition:
    return CheckDefinition(
        **extract_record_fields(wire.metadata),
        controller=wire.spec.controller_name,
        inactive_condition=_find_inactive_condition(wire),
    )


def _declare_kind[R: Record](
    kind: str, plural: str, convert: Callable[[Any], R], versions: tuple[str, ...] = VERSIONS
) -> Kind[R]:
    return Kind(
        kind=kind,
        group=GROUP,
        plural=plural,
        versions=versions,
        is_custom=True,
        is_namespaced=kind == "LocalQueue",
        wire_type=WireQueue,
        convert=convert,
    )


LOCAL_QUEUES = _declare_kind("LocalQueue", "localqueues", _convert_local_queue)
CLUSTER_QUEUES = _declare_kind("ClusterQueue", "clusterqueues", _convert_cluster_queue)
COHORTS = _declare_kind("Cohort", "cohorts", _convert_cohort, (*VERSIONS, "v1alpha1"))
TOPOLOGIES = _declare_kind("Topology", "topologies", _convert_topology, (*VERSIONS, "v1alpha1"))
ADMISSION_CHECKS = _declare_kind("AdmissionCheck", "admissionchecks", _convert_check)
