"""The diagnosis of one PodGroup."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from gpustall.domain.findings import Cause, Step
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import Workload

# The reference that links a blocked group to a fault in the queue hierarchy.
HIERARCHY_REFERENCE = "Queue//root"
_JOB_UID = re.compile(r"-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


class GroupDiagnosis(NamedTuple):
    cause: Cause
    namespace: str
    # Empty where a log line names only a pod or a Job.
    group: str
    queue: str
    workload: Workload
    # A clause: "no node has the label disktype=ssd".
    explanation: str
    # False if the group is merely queued.
    is_stuck: bool = True
    # True where the evidence is indirect.
    is_suspected: bool = False
    since: float | None = None
    evidence: tuple[str, ...] = ()
    # The pod that blocks it.
    pod: str = ""
    resource: str = ""
    rejecting_nodes: frozenset[str] = frozenset()
    tried_nodes: frozenset[str] = frozenset()
    idle_pods: tuple[Pod, ...] = ()
    waiting_pods: tuple[Pod, ...] = ()
    # For a group that has no pods yet.
    requested_gpus: float = 0.0
    # The earliest time at which the state can have begun. With None, it is timed from its first observation.
    grace_start_time: float | None = None
    # Replaces --volcano.grace.
    grace_period: float | None = None
    # True for a state without an error, which has no finding during the grace period.
    can_clear: bool = False
    # True if the state may have begun long after `grace_start_time`, so that only observation confirms it.
    needs_observation: bool = False
    # True for an error that the next attempt often clears. Its outlook is unknown during the grace period.
    may_succeed_on_retry: bool = False
    # Since when its pods have waited for a reason that can clear. The outlook is unknown for --scheduling.grace.
    pod_wait_start_time: float | None = None
    grace_state: GraceState = GraceState.ELAPSED
    is_from_log: bool = False
    # True if the group is known to wait for other jobs. A partial gang that does so still needs action.
    is_queued: bool = False
    # True if it waits for holders that may not end.
    has_uncertain_holders: bool = False
    is_pending: bool = False
    # Set where it is Pending although it fits in the free capacity.
    fits: bool = False
    depends_on: frozenset[str] = frozenset()
    # Replaces the cause's general remedy.
    steps: tuple[Step, ...] = ()

    @property
    def key(self) -> ObjectKey:
        return self.namespace, self.group

    @property
    def timer_key(self) -> Hashable:
        """The grace timer's key. A rejected gang alternates between stuck and partial, so both share one key."""
        return (
            self.key,
            self.group or self.pod,
            "rejected" if self.rejecting_nodes else (self.cause.name, self.is_stuck),
        )


def build_job_workload(name: str) -> Workload:
    return Workload(name, "Job", "batch.volcano.sh")


def infer_workload(group: str) -> Workload:
    """Returns the Volcano Job whose PodGroup is `group` (NAME-UID), or an empty Workload for any other name."""
    stem = _JOB_UID.sub("", group)
    return Workload() if stem in (group, "podgroup") else build_job_workload(stem)
