"""Describes each Workload that reserves quota as a holder, with its owner's name and lifetime."""

import math
from typing import NamedTuple

from gpustall.analysis.kueue_preemptions import format_job_title
from gpustall.analysis.outlook import Ending, Holder, Lifetime
from gpustall.analysis.pod_lifetimes import PodLifetimes, classify_owner_kind
from gpustall.collectors.kueue.pending_workloads import PendingWorkloadResolver
from gpustall.domain.kueue_workloads import KueueWorkload, WorkloadPhase
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Job, WorkloadResolver

# A Job whose pods are still not ready this long after its admission may never run, and so never end.
_STARTUP_SECONDS = 1800.0
_NOT_READY = "pods not ready"


class Reservation(NamedTuple):
    workload: KueueWorkload
    holder: Holder
    # The pod from which its lifetime was derived, if any.
    pod: Pod | None = None
    # When `holder` changes although no object does.
    valid_until: float = math.inf


class ReservationResolver:
    """Create one for each report."""

    def __init__(self, snapshot: Snapshot, resolver: PendingWorkloadResolver, now: float) -> None:
        self._pods, self._resolver, self._now = snapshot.objects(PODS), resolver, now
        self._lifetimes, self._owners = PodLifetimes(snapshot), WorkloadResolver(snapshot)

    def find_owner(self, workload: KueueWorkload) -> Job | Pod | None:
        """Returns the record that determines the lifetime of `workload`: its Job, or one of its pods."""
        if (owner := workload.owner) is None or self._pods is None or owner.kind == "Job":
            return self._resolver.find_job(workload)
        if owner.kind == "Pod":
            return self._pods.get(workload.namespace, owner.name)
        if owner.kind not in ("StatefulSet", "LeaderWorkerSet"):
            return None
        # The StatefulSet of a LeaderWorkerSet's leaders has its name.
        pods = iter_owned_candidates(self._pods, workload.namespace, "StatefulSet", owner.name)
        return next((pod for pod in pods if pod.owner and pod.owner.name == owner.name and not pod.deleted), None)

    def resolve_reservation(self, workload: KueueWorkload) -> Reservation:
        status, owner, title = workload.status, self.find_owner(workload), format_job_title(workload)
        deadlines, has_ready_pods = [workload.deadline], not status.pods_not_ready
        if isinstance(owner, Pod):
            lifetime, top_owner = self._lifetimes.get_lifetime(owner), self._owners.resolve(owner)
            title = f"{top_owner.kind} {owner.namespace}/{top_owner.name}" if top_owner.name else title
            deadlines.append(lifetime.deadline)
            has_ready_pods = owner.ready or owner.is_finished
        else:
            # A pod that was not read can belong to any kind of controller.
            kind = workload.owner.kind if workload.owner else ""
            lifetime = classify_owner_kind("" if kind == "Pod" else kind)
            if owner and owner.started_at and owner.deadline_seconds:
                deadlines.append(owner.started_at + owner.deadline_seconds)
            if owner and not owner.outcome:
                has_ready_pods = bool(owner.ready_replicas or owner.succeeded) and has_ready_pods

        ending, reason, valid_until = lifetime.ending, lifetime.reason, math.inf
        deadline = min(filter(None, deadlines), default=None)
        if status.eviction:
            ending, reason = Ending.CAN_END, "being evicted"
        elif status.phase is WorkloadPhase.RESERVED:
            reason = reason or "not admitted yet"
        elif deadline or status.max_execution_seconds:
            ending, reason = Ending.CAN_END, "" if has_ready_pods else _NOT_READY
        elif ending is Ending.CAN_END and not has_ready_pods and not (owner and owner.deleted):
            reason, valid_until = _NOT_READY, (workload.since or self._now) + _STARTUP_SECONDS
            if valid_until <= self._now:
                ending, valid_until = Ending.UNKNOWN, math.inf
        holder = Holder(title, dict(status.requests), Lifetime(ending, reason, workload.since, deadline))
        return Reservation(workload, holder, owner if isinstance(owner, Pod) else None, valid_until)
