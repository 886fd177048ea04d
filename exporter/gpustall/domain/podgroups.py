"""Volcano's PodGroups and Queues."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from gpustall.domain.objects import (
    Condition,
    Kind,
    Record,
    Wire,
    WireCondition,
    WireObject,
    convert_condition,
    extract_record_fields,
    intern_value,
)
from gpustall.domain.pods import Pod
from gpustall.domain.resources import Amounts, WireQuantities, parse_amounts

API_GROUP = "scheduling.volcano.sh"
PHASES = ("Pending", "Inqueue", "Running", "Unknown", "Completed")
_TASK_NAME_KEY = "volcano.sh/task-spec"


class WirePodGroupSpec(Wire):
    min_member: int = 0
    min_resources: WireQuantities = {}
    queue: str = ""
    min_task_member: dict[str, int] = {}


class WirePodGroupStatus(Wire):
    phase: str = ""
    conditions: list[WireCondition] = []
    running: int = 0
    succeeded: int = 0


class WirePodGroup(WireObject):
    spec: WirePodGroupSpec = msgspec.field(default_factory=WirePodGroupSpec)
    status: WirePodGroupStatus = msgspec.field(default_factory=WirePodGroupStatus)


class PodGroup(Record, frozen=True):
    queue: str
    min_member: int
    # By the names that nodes and queues use, without the aliases that are there for ResourceQuotas.
    min_resources: Amounts
    # How many pods of each task it needs.
    min_task_member: Mapping[str, int]
    phase: str
    running: int
    succeeded: int
    # Volcano never clears one, so they mean nothing without the phase.
    conditions: tuple[Condition, ...]


def _convert_pod_group(wire: WirePodGroup) -> PodGroup:
    spec, status = wire.spec, wire.status
    return PodGroup(
        **extract_record_fields(wire.metadata),
        queue=intern_value(spec.queue or "default"),
        min_member=spec.min_member,
        min_resources={
            intern_value(resource): amount
            for resource, amount in parse_amounts(spec.min_resources).items()
            if not resource.startswith(("requests.", "limits.", "count/"))
        },
        min_task_member=spec.min_task_member,
        phase=intern_value(status.phase or "Pending"),
        running=status.running,
        succeeded=status.succeeded,
        conditions=tuple(map(convert_condition, status.conditions)),
    )


def explain_incomplete_task(group: PodGroup, members: Iterable[Pod]) -> str | None:
    """Describes a task with fewer pods than minTaskMember, which makes Volcano skip `group`, or returns None."""
    # Volcano ignores the tasks' minimums where they add up to more than the group's.
    if sum(group.min_task_member.values()) > group.min_member:
        return None
    pod_counts = Counter(
        pod.annotations.get(_TASK_NAME_KEY) or pod.labels.get(_TASK_NAME_KEY)
        for pod in members
        if pod.phase != "Failed" and pod.deleted is None
    )
    for task, minimum in sorted(group.min_task_member.items()):
        if pod_counts[task] < minimum:
            return f"its task {task} has {pod_counts[task]:,} of the {minimum:,} pods that minTaskMember requires"
    return None


class WireGuarantee(Wire):
    resource: WireQuantities = {}


class WireQueueSpec(Wire):
    capability: WireQuantities = {}
    guarantee: WireGuarantee | None = None
    parent: str = ""


class WireQueueStatus(Wire):
    state: str = ""
    allocated: WireQuantities = {}


class WireQueue(WireObject):
    spec: WireQueueSpec = msgspec.field(default_factory=WireQueueSpec)
    status: WireQueueStatus = msgspec.field(default_factory=WireQueueStatus)


class Queue(Record, frozen=True):
    parent: str
    # Open, Closing, Closed or Unknown; empty until the controller has seen it.
    state: str
    # A resource that is not named has no limit.
    capability: Amounts
    # Kept free for it, even while it has no jobs.
    guarantee: Amounts
    allocated: Amounts


def _convert_queue(wire: WireQueue) -> Queue:
    return Queue(
        **extract_record_fields(wire.metadata),
        parent=wire.spec.parent,
        state=wire.status.state,
        capability=parse_amounts(wire.spec.capability),
        guarantee=parse_amounts(wire.spec.guarantee.resource if wire.spec.guarantee else {}),
        allocated=parse_amounts(wire.status.allocated),
    )


POD_GROUPS = Kind(
    kind="PodGroup",
    group=API_GROUP,
    plural="podgroups",
    wire_type=WirePodGroup,
    convert=_convert_pod_group,
    versions=("v1beta1",),
    is_custom=True,
)
QUEUES = Kind(
    kind="Queue",
    group=API_GROUP,
    plural="queues",
    wire_type=WireQueue,
    convert=_convert_queue,
    versions=("v1beta1",),
    is_namespaced=False,
    is_custom=True,
)
