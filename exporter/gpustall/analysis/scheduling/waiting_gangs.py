"""Finds the gangs that hold nodes and cannot start, and those of them that block each other.

It is the banker's algorithm: a gang whose missing pods fit can start, and its pods then end like any others. But
kube-scheduler gives free nodes to waiting pods in any order, so a gang is queued only if every order starts it.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpustall.analysis.gpus import count_gpu_devices
from gpustall.analysis.outlook import MAY_START, WAITING_GANG
from gpustall.analysis.pod_lifetimes import RUNS_TO_COMPLETION
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.competitors import Competitors
from gpustall.analysis.scheduling.demands import Demand
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.node_holders import NodeHolders, Tier, get_preemption_priority
from gpustall.core.cooperative import Task
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod

# The gangs of a deadlock that are tried as the one to suspend.
_MAX_SUSPENSION_CANDIDATES = 8


class WaitingBatch(NamedTuple):
    """Waiting pods that have the same diagnosis."""

    # Sorted by key.
    pods: list[Pod]
    diagnosis: SchedulingDiagnosis
    is_node_coming: bool
    # The pods that have the spec of the diagnosis's demand. A PodGroup's members all have one diagnosis.
    equal_count: int


@dataclass(eq=False)
class WaitingGang:
    """A gang that has fewer pods on nodes than it needs."""

    key: ObjectKey
    bound_pods: Sequence[Pod]
    bound_nodes: NodeMask
    batches: Sequence[WaitingBatch]
    missing_count: int
    # False for an elastic job, which may be working with the pods that it has.
    is_minimum_known: bool
    # Whether its scheduler binds all of its pods or none.
    is_atomic: bool
    outlook: Outlook = Outlook.STUCK
    # The gangs that block each other, this one included. The first is the one to suspend.
    deadlock: Sequence[WaitingGang] = field(default=(), repr=False)

    def count_required_pods(self, demand: Demand) -> int:
        """Returns a lower bound on the pods at least as large as those of `demand` that must start on its nodes."""
        other_count = sum(
            len(batch.pods) - (batch.equal_count if _is_as_demanding(batch.diagnosis.demand, demand) else 0)
            for batch in self.batches
        )
        return max(demand.pod_count, self.missing_count - other_count)

    def can_start(self, holders: NodeHolders, tier: Tier, competitors: Competitors | None = None) -> bool:
        """Returns whether the missing pods fit without the holders in `tier`, and those that `competitors` preempt."""
        blocked_count = 0
        for pods, diagnosis, is_node_coming, _ in self.batches:
            if is_node_coming:
                continue
            if demand := diagnosis.demand:
                count = self.count_required_pods(demand)
                priority = competitors.get_max_priority(demand) if competitors else get_preemption_priority(demand.spec)
                if demand.count_slots(holders, tier, priority, count) < count:
                    return False
            elif diagnosis.outlook is not Outlook.QUEUED:
                is_stuck = diagnosis.outlook is Outlook.STUCK and not diagnosis.can_clear
                blocked_count += len(pods) if is_stuck or tier is Tier.CAN_END else 0
        return not blocked_count or sum(len(batch.pods) for batch in self.batches) - blocked_count >= self.missing_count

    def can_start_alone(self, holders: NodeHolders, tier: Tier) -> bool:
        """Like `can_start`, for a `tier` that includes the gang's own pods, which stay."""
        with holders.assume_lifetime(self.bound_pods):
            return self.can_start(holders, tier)

    def select_eligible_nodes(self) -> NodeMask:
        return merge_masks(demand.placement.eligible for batch in self.batches if (demand := batch.diagnosis.demand))

    def get_state(self) -> Hashable:
        """Returns the results that the diagnoses of its pods depend on, as a cache context."""
        counts = [len(batch.pods) for batch in self.batches]
        return self.outlook, self.missing_count, self.is_minimum_known, *counts, *(gang.key for gang in self.deadlock)


def _is_as_demanding(other: Demand | None, demand: Demand) -> bool:
    return (
        other is not None
        and type(other) is type(demand)
        and other.spec.constraints.resource_claims == demand.spec.constraints.resource_claims
        and not other.placement.eligible & ~demand.placement.eligible
        and all(other.placement.requests.get(name, 0) >= amount for name, amount in demand.placement.requests.items())
    )


def resolve_gangs(gangs: Mapping[ObjectKey, WaitingGang], holders: NodeHolders, competitors: Competitors) -> Task[None]:
    """Sets `outlook` to UNKNOWN for the gangs that can start in some order, and `deadlock` for those that have one.

    It overrides the lifetimes of all their bound pods. Of `competitors`, it reads only the preemptors.
    """
    remaining, previous_count = [gangs[key] for key in sorted(gangs) if gangs[key].bound_pods], None
    for gang in remaining:
        holders.override_pods(gang.bound_pods, WAITING_GANG)
    while len(remaining) != previous_count:
        candidates, remaining, previous_count = remaining, [], len(remaining)
        for gang in candidates:
            if not gang.is_minimum_known or gang.can_start(holders, Tier.UNKNOWN, competitors):
                gang.outlook = Outlook.UNKNOWN
                holders.override_pods(gang.bound_pods, None)
                holders.override_pods(
                    [pod for pod in gang.bound_pods if holders.get_tier(pod) is Tier.CAN_END], MAY_START
                )
            else:
                remaining.append(gang)
            yield
    for gang in gangs.values():
        # The outlook of a gang without bound pods matters only if it can take nodes one by one.
        if not gang.bound_pods and not gang.is_atomic:
            gang.outlook = Outlook.UNKNOWN if gang.can_start(holders, Tier.UNKNOWN, competitors) else Outlook.STUCK
            yield
    yield from _find_deadlocks(remaining, holders)


def release_safe_gangs(gangs: Iterable[WaitingGang], holders: NodeHolders, competitors: Competitors) -> Task[bool]:
    """Sets `outlook` to QUEUED for the gangs that start in any order, and returns whether there were new ones."""
    safe_gangs = []
    for gang in gangs:
        if gang.outlook is Outlook.UNKNOWN and gang.can_start(holders, Tier.CAN_END):
            demands = [
                demand for batch in gang.batches if (demand := batch.diagnosis.demand) and not batch.is_node_coming
            ]
            if not any(competitors.list_threats(gang.key, d, gang.count_required_pods(d), holders) for d in demands):
                safe_gangs.append(gang)
            yield
    for gang in safe_gangs:
        gang.outlook = Outlook.QUEUED
        holders.override_pods(gang.bound_pods, None)
    return bool(safe_gangs)


def _find_deadlocks(stuck_gangs: Sequence[WaitingGang], holders: NodeHolders) -> Task[None]:
    if len(stuck_gangs) < 2:
        return
    candidates: list[WaitingGang] = []
    causes: list[WaitingGang] = []
    for gang in stuck_gangs:
        (candidates if gang.can_start_alone(holders, Tier.BLOCKED) else causes).append(gang)
        yield
    # A gang that would start once those with a fault of their own have left is their effect, and in no deadlock.
    overrides = holders.copy_overrides()
    while causes:
        holders.override_pods((pod for gang in causes for pod in gang.bound_pods), RUNS_TO_COMPLETION)
        causes = [gang for gang in candidates if gang.can_start(holders, Tier.UNKNOWN)]
        candidates = [gang for gang in candidates if gang not in causes]
        yield
    for members in _group_by_shared_nodes(candidates):
        if len(members) > 1:
            members.sort(key=_get_suspension_cost)
            victim = next(
                (gang for gang in members[:_MAX_SUSPENSION_CANDIDATES] if _would_unblock(gang, members, holders)),
                members[0],
            )
            deadlock = [victim, *(gang for gang in members if gang is not victim)]
            for gang in members:
                gang.deadlock = deadlock
        yield
    holders.set_overrides(overrides)


def _group_by_shared_nodes(gangs: Iterable[WaitingGang]) -> list[list[WaitingGang]]:
    groups: list[tuple[NodeMask, list[WaitingGang]]] = []
    for gang in gangs:
        nodes = gang.select_eligible_nodes() | gang.bound_nodes
        overlapping = [group for group in groups if group[0] & nodes]
        groups = [group for group in groups if not group[0] & nodes]
        members = [*(member for _, others in overlapping for member in others), gang]
        groups.append((nodes | merge_masks(mask for mask, _ in overlapping), members))
    return [members for _, members in groups]


def _get_suspension_cost(gang: WaitingGang) -> tuple[int, float, float, ObjectKey]:
    """Returns a sort key: the lowest priority first, then the fewest GPUs held, then the newest."""
    pods = gang.bound_pods
    gpus = sum(count_gpu_devices(pod.spec.requests) for pod in pods)
    return pods[0].spec.priority, gpus, -min(pod.created or 0 for pod in pods), gang.key


def _would_unblock(victim: WaitingGang, members: Sequence[WaitingGang], holders: NodeHolders) -> bool:
    with holders.assume_lifetime(victim.bound_pods, RUNS_TO_COMPLETION):
        return any(gang.can_start(holders, Tier.CAN_END) for gang in members if gang is not victim)
