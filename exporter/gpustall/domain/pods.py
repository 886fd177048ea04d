"""Pods."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from gpustall.domain.containers import (
    START_ERROR_REASONS,
    Container,
    ContainerExit,
    WireContainerStatus,
    convert_containers,
    list_container_exits,
    may_be_unstable,
)
from gpustall.domain.objects import (
    Condition,
    FrozenStruct,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    find_controller,
    intern_mapping,
    intern_value,
    to_timestamp,
)
from gpustall.domain.pod_spec import PodSpec, WirePodSpec, convert_pod_spec
from gpustall.domain.workload_text import strip_workload_text

_KUBELET_CONDITIONS = frozenset({"Initialized", "ContainersReady", "PodReadyToStartContainers", "PodHasNetwork"})


class WirePodStatus(Wire):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[WireCondition] = []
    container_statuses: list[WireContainerStatus] = []
    init_container_statuses: list[WireContainerStatus] = []


class WirePod(WireObject):
    spec: WirePodSpec = msgspec.field(default_factory=WirePodSpec)
    status: WirePodStatus = msgspec.field(default_factory=WirePodStatus)


class FailureDetails(FrozenStruct, frozen=True):
    """Status details of a pod that has a node and may be stalled. Other pods have none, which saves memory."""

    # Init containers come first.
    containers: tuple[Container, ...]
    # The Ready condition, while it is not True.
    unready_condition: Condition | None
    finalizers: tuple[str, ...]
    has_resource_claims: bool
    service_account: str = ""
    # The names in imagePullSecrets.
    pull_secrets: tuple[str, ...] = ()


class SparseFields(FrozenStruct, frozen=True):
    """The fields that most pods leave at their defaults. Those pods share one instance, which saves 96 bytes each."""

    nominated_node: str = ""
    reason: str = ""
    message: str = ""
    # For a Failed pod, the kubelet's last write: the only trace of when it was rejected.
    failed_at: float | None = None
    # The highest restart count among its containers, and among its sidecars.
    restart_count: int = 0
    sidecar_restart_count: int = 0
    # Why a container has not started or restarted. Empty while the pod runs, or works through its init containers.
    waiting_reason: str = ""
    failure_details: FailureDetails | None = None
    # The gang that its spec puts it in. Other kinds of gang show in its labels and annotations.
    group: str = ""
    # The latest exit of each container that has failed or restarted, the earliest first.
    exits: tuple[ContainerExit, ...] = ()
    # The resource name of each allocated device that the kubelet reports as Unhealthy.
    unhealthy_devices: tuple[str, ...] = ()
    # PodScheduled while it is not True, and every condition other than Ready and _KUBELET_CONDITIONS.
    conditions: tuple[Condition, ...] = ()
    # Whether a kubelet has written any status.
    has_kubelet_status: bool = True


_DEFAULT_SPARSE_FIELDS = SparseFields()


class Pod(Record, frozen=True):
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: PodSpec
    node: str
    phase: str
    # When PodScheduled became True. A pod created with a nodeName has none until a kubelet takes it.
    scheduled_at: float | None
    started: float | None
    ready: bool
    ready_since: float | None
    sparse_fields: SparseFields

    @property
    def nominated_node(self) -> str:
        return self.sparse_fields.nominated_node

    @property
    def reason(self) -> str:
        return self.sparse_fields.reason

    @property
    def message(self) -> str:
        return self.sparse_fields.message

    @property
    def failed_at(self) -> float | None:
        return self.sparse_fields.failed_at

    @property
    def restart_count(self) -> int:
        return self.sparse_fields.restart_count

    @property
    def sidecar_restart_count(self) -> int:
        return self.sparse_fields.sidecar_restart_count

    @property
    def waiting_reason(self) -> str:
        return self.sparse_fields.waiting_reason

    @property
    def failure_details(self) -> FailureDetails | None:
        return self.sparse_fields.failure_details

    @property
    def group(self) -> str:
        return self.sparse_fields.group

    @property
    def exits(self) -> tuple[ContainerExit, ...]:
        return self.sparse_fields.exits

    @property
    def unhealthy_devices(self) -> tuple[str, ...]:
        return self.sparse_fields.unhealthy_devices

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.sparse_fields.conditions

    @property
    def has_kubelet_status(self) -> bool:
        return self.sparse_fields.has_kubelet_status

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


def is_node_daemon(pod: Pod) -> bool:
    """Returns whether `pod` belongs to a DaemonSet or is a static pod."""
    return pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node")


def _get_waiting_reason(status: WirePodStatus) -> str:
    containers = [*status.init_container_statuses, *status.container_statuses]
    reasons = [
        container.state.waiting.reason for container in containers if container.state and container.state.waiting
    ]
    # The containers that follow a running init container all report PodInitializing.
    informative = (
        reasons if len(reasons) == len(containers) else [reason for reason in reasons if reason != "PodInitializing"]
    )
    return intern_value(strip_workload_text(informative[0])) if informative else ""


def _build_failure_details(wire: WirePod, ready: bool, unready: WireCondition | None) -> FailureDetails | None:
    meta, status = wire.metadata, wire.status
    if not wire.spec.node_name:
        return None
    if meta.deletion_timestamp is None:
        statuses = status.container_statuses + status.init_container_statuses
        if status.phase == "Succeeded" or (ready and not any(map(may_be_unstable, statuses))):
            return None
        if status.phase == "Failed" and status.reason != "Evicted" and not any(map(_was_aborted, statuses)):
            return None
    return FailureDetails(
        containers=convert_containers(wire.spec, status.init_container_statuses, status.container_statuses),
        unready_condition=convert_condition(unready) if unready else None,
        finalizers=intern_value(meta.finalizers),
        has_resource_claims=bool(wire.spec.resource_claims),
        service_account=intern_value(wire.spec.service_account_name),
        pull_secrets=intern_value(tuple(secret.name for secret in wire.spec.image_pull_secrets or () if secret.name)),
    )


def _was_aborted(status: WireContainerStatus) -> bool:
    """Returns whether the container could not start or ran out of memory, as opposed to exiting by itself."""
    terminated = status.state.terminated if status.state else None
    return terminated is not None and terminated.reason in (*START_ERROR_REASONS, "OOMKilled")


def _get_gang_name(wire: WirePod) -> str:
    if group := wire.spec.scheduling_group or wire.spec.workload_ref:
        return intern_value(group.full_name)
    # An Indexed Job's pods are independent, unless they have DNS names by which to reach one another.
    labels = wire.metadata.labels
    if wire.spec.subdomain and "batch.kubernetes.io/job-completion-index" in labels:
        return intern_value(labels.get("batch.kubernetes.io/job-name", ""))
    return ""


def _get_max_restart_count(statuses: list[WireContainerStatus], names: tuple[str, ...] = ()) -> int:
    max_count = 0
    for status in statuses:
        if status.restart_count > max_count and (not names or status.name in names):
            max_count = status.restart_count
    return max_count


def _list_unhealthy_devices(statuses: list[WireContainerStatus]) -> tuple[str, ...]:
    names = [
        resource.name
        for status in statuses
        for resource in status.allocated_resources_status or ()
        for device in resource.resources or ()
        if device.health == "Unhealthy"
    ]
    return tuple(names)


def _convert_pod(wire: WirePod) -> Pod:
    meta, status = wire.metadata, wire.status
    spec = convert_pod_spec(wire.spec)
    has_kubelet_status = bool(status.start_time or status.container_statuses or status.init_container_statuses)
    ready, ready_since, scheduled_at, conditions = False, None, None, []
    unready = None
    for condition in status.conditions:
        if condition.type in _KUBELET_CONDITIONS:
            has_kubelet_status = True
        elif condition.type == "Ready":
            ready = condition.status == "True"
            ready_since = to_timestamp(condition.last_transition_time) if ready else None
            unready = None if ready else condition
        elif condition.type == "PodScheduled" and condition.status == "True":
            scheduled_at = to_timestamp(condition.last_transition_time)
        else:
            conditions.append(convert_condition(condition))
    failed_at = None
    if status.phase == "Failed":
        failed_at = to_timestamp(
            max((m.time for m in meta.managed_fields if m.manager == "kubelet" and m.time), default=None)
        )
    container_statuses = status.container_statuses + status.init_container_statuses
    # The arguments are positional, because keywords would take a third of this function's time.
    sparse_fields = SparseFields(
        status.nominated_node_name,
        status.reason and intern_value(status.reason),
        status.message and intern_value(status.message),
        failed_at,
        _get_max_restart_count(status.container_statuses),
        _get_max_restart_count(status.init_container_statuses, spec.sidecars) if spec.sidecars else 0,
        "" if ready else _get_waiting_reason(status),
        _build_failure_details(wire, ready, unready),
        _get_gang_name(wire),
        list_container_exits(wire.spec, container_statuses),
        _list_unhealthy_devices(container_statuses),
        tuple(conditions),
        has_kubelet_status,
    )
    return Pod(
        intern_value(meta.namespace),
        meta.name,
        meta.uid,
        to_timestamp(meta.creation_timestamp),
        to_timestamp(meta.deletion_timestamp),
        find_controller(meta.owner_references),
        intern_mapping(meta.labels),
        intern_mapping(meta.annotations),
        spec,
        intern_value(wire.spec.node_name),
        intern_value(status.phase),
        scheduled_at,
        to_timestamp(status.start_time),
        ready,
        ready_since,
        _DEFAULT_SPARSE_FIELDS if sparse_fields == _DEFAULT_SPARSE_FIELDS else sparse_fields,
    )


PODS = Kind(kind="Pod", group="", plural="pods", wire_type=WirePod, convert=_convert_pod)
