"""A PodGroup with its pods."""

from collections.abc import Iterable
from typing import NamedTuple

from gpustall.analysis.gang_members import get_pod_group_name
from gpustall.analysis.pools import NodePool
from gpustall.analysis.rejections import find_rejection
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.domain.findings import Cause
from gpustall.domain.objects import ObjectKey, find_condition
from gpustall.domain.podgroups import PodGroup
from gpustall.domain.pods import Pod
from gpustall.domain.workloads import Workload


def get_queue_and_phase(group: PodGroup) -> tuple[str, str]:
    return group.queue, group.phase


def get_owner_workload(group: PodGroup) -> Workload:
    owner = group.owner
    return Workload(owner.name, owner.kind, owner.group) if owner and owner.kind != "Pod" else Workload()


def get_gang_key(pod: Pod) -> ObjectKey | None:
    return (pod.namespace, gang) if (gang := get_pod_group_name(pod)) else None


def get_waiting_gang_key(pod: Pod) -> ObjectKey | None:
    return get_gang_key(pod) if not pod.node and not pod.is_finished and pod.deleted is None else None


def get_rejected_gang_key(pod: Pod) -> ObjectKey | None:
    return get_gang_key(pod) if pod.node and find_rejection(pod) else None


class Gang:
    """A PodGroup's pod counts, excluding terminating pods. Without `has_pod_data`, its status is also used."""

    def __init__(
        self,
        group: PodGroup,
        pods: Iterable[Pod],
        workload: Workload,
        *,
        has_pod_data: bool,
        recently_rejecting_nodes: frozenset[str],
        job_pools: tuple[NodePool, ...],
        min_gpus: float,
    ) -> None:
        self.group = group
        self.workload = workload
        self.has_pod_data = has_pod_data
        # The GPU pools of its Volcano Job, which has no pods until it is enqueued. Empty if they are unknown.
        self.job_pools = job_pools
        # The physical GPUs in its minResources.
        self.min_gpus = min_gpus
        # Whether a rejection has just been seen, as opposed to a Failed pod that may be old.
        self.has_recent_rejection = bool(recently_rejecting_nodes)
        self.rejecting_nodes = recently_rejecting_nodes
        self.waiting_pods: list[Pod] = []
        self.bound_pods: list[Pod] = []
        self.failed_count = self.running_count = self.succeeded_count = 0
        for pod in sorted(pods, key=lambda pod: pod.name):
            if get_rejected_gang_key(pod):
                self.rejecting_nodes |= {pod.node}
            if pod.is_finished:
                self.succeeded_count += pod.phase == "Succeeded"
                self.failed_count += pod.phase == "Failed"
            elif pod.deleted is None:
                (self.bound_pods if pod.node else self.waiting_pods).append(pod)
                self.running_count += pod.phase == "Running"
        self.succeeded_count = max(self.succeeded_count, group.succeeded)
        self.bound_count = len(self.bound_pods)
        if not has_pod_data:
            self.bound_count, self.running_count = (
                max(self.bound_count, group.running),
                max(self.running_count, group.running),
            )
        # How many more pods need a node.
        self.missing_count = group.min_member - self.bound_count - self.succeeded_count

    @property
    def log_name(self) -> str:
        return f"{self.group.namespace}/{self.group.name}"

    @property
    def is_finished(self) -> bool:
        return self.group.deleted is not None or (self.group.phase == "Completed" and not self.waiting_pods)

    @property
    def is_waiting(self) -> bool:
        """False for a group whose pods have finished or were deleted."""
        if self.is_finished or self.waiting_pods:
            return not self.is_finished
        if self.group.phase == "Pending":
            return not (self.failed_count or self.succeeded_count or self.bound_count)
        return not self.has_pod_data and self.group.phase in ("Inqueue", "Unknown")

    @property
    def since(self) -> float | None:
        """When its present wait began. A group that has run waits only since its waiting pods were created."""
        group = self.group
        if not (self.bound_count or find_condition(group.conditions, "Scheduled")):
            return group.created
        return min((pod.created for pod in self.waiting_pods if pod.created is not None), default=group.created)

    def build_diagnosis(self, cause: Cause, explanation: str) -> GroupDiagnosis:
        group, since = self.group, self.since
        diagnosis = GroupDiagnosis(cause, group.namespace, group.name, group.queue, self.workload, explanation)
        gpus = 0 if self.waiting_pods or self.bound_count else self.min_gpus
        return diagnosis._replace(
            since=since,
            grace_start_time=since,
            waiting_pods=tuple(self.waiting_pods),
            requested_gpus=gpus,
            is_pending=group.phase == "Pending",
        )


class DiagnosedGang(NamedTuple):
    gang: Gang
    is_waiting: bool
    since: float | None
    diagnosis: GroupDiagnosis | None
