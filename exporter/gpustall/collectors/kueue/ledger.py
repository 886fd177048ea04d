"""The quota that each ClusterQueue can get: now, once the holders that can end have ended, and at most."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.outlook import Ending
from gpustall.collectors.kueue.diagnosis_types import is_complete
from gpustall.collectors.kueue.queues import CLUSTER_QUEUES, COHORTS
from gpustall.collectors.kueue.quota_tree import FlavorResource, Limit, QuotaTree
from gpustall.collectors.kueue.reservations import Reservation
from gpustall.domain.snapshot import Snapshot


class Claimant(NamedTuple):
    """The properties of a waiting Workload that decide which holders leave for it."""

    queue: str
    priority: int
    # The title of its owner, if that holds quota too. Such a holder does not leave for it.
    owner: str = ""


class _Usage(NamedTuple):
    queue: str
    ending: Ending
    # None if it is unknown.
    priority: int | None = None
    # Empty for a holder that can end.
    owner: str = ""


def has_all_workloads(snapshot: Snapshot) -> bool:
    """Returns whether every Workload is known to be in `snapshot`. A single run can be given a filtered file."""
    return snapshot.is_continuous and not snapshot.namespaces


def has_all_cohorts(snapshot: Snapshot) -> bool:
    return is_complete(snapshot, COHORTS, "") or snapshot.is_not_installed(COHORTS)


class QuotaLedger:
    """An immutable view of all quotas and reservations, which memoises its results."""

    def __init__(self, snapshot: Snapshot, reservations: Iterable[Reservation]) -> None:
        self.queues = {queue.name: queue for queue in snapshot.objects(CLUSTER_QUEUES) or ()}
        self.tree = QuotaTree(self.queues.values(), snapshot.objects(COHORTS) or ())
        self.has_all_cohorts = has_all_cohorts(snapshot)
        self.reservations_by_queue: dict[str, list[Reservation]] = {}
        # The reservations that may not be released, by the title of their owner.
        self.persistent_reservations: dict[str, list[Reservation]] = {}
        self._usage: dict[FlavorResource, Counter[_Usage]] = {}
        for reservation in reservations:
            self._add_reservation(reservation)
        # A ClusterQueue's status lags behind its Workloads, so it predicts an outlook only if some may be missing.
        if not has_all_workloads(snapshot):
            self._add_unseen_usage()
        self._limits: dict[tuple[object, ...], Sequence[Limit]] = {}

    def list_amounts(self, reservation: Reservation) -> Sequence[tuple[str, str, int]]:
        """Returns each reserved (flavor, resource, amount). The default flavor is the queue's first."""
        status = reservation.workload.status
        if status.reservations or (queue := self.queues.get(status.cluster_queue)) is None:
            return status.reservations
        return [
            (quota.flavor, resource, amount)
            for resource, amount in status.requests
            for quota in queue.list_quotas(resource)[:1]
        ]

    @functools.cached_property
    def unchecked_resources(self) -> frozenset[str]:
        """The resources that Kueue has admitted without a quota, as its configuration can allow."""
        return frozenset(
            resource
            for name, reservations in self.reservations_by_queue.items()
            if (queue := self.queues.get(name))
            for resource in {
                resource
                for pod_sets in {
                    id(item.workload.status): item.workload.status.pod_sets for item in reservations
                }.values()
                for pod_set in pod_sets
                for resource, amount in pod_set.requests
                if amount
            }
            if not queue.list_quotas(resource)
        )

    def get_maximum(self, queue: str, key: FlavorResource) -> float:
        """Returns the most that `queue` can reserve when nothing else is admitted, or infinity if that is unknown."""
        return self._bound_available(queue, self._get_limits(queue, key, "empty", dict))

    def find_binding_limit(self, queue: str, key: FlavorResource) -> Limit:
        """Returns the limit that leaves `queue` the least now."""

        def sum_usage() -> Counter[str]:
            reported = {name: quota.reserved for name in self.queues if (quota := self.tree.get_quota(name, key))}
            return _sum_by_queue(self._usage.get(key, Counter()).items()) | Counter(reported)

        return min(reversed(self._get_limits(queue, key, "now", sum_usage)), key=lambda limit: limit.available)

    def get_available(self, claimant: Claimant, key: FlavorResource, ending: Ending) -> float:
        """Returns what `claimant` can reserve once the holders up to `ending`, and those that it preempts, have left.

        Where Cohorts were not read, it is a lower bound for CAN_END and an upper bound for UNKNOWN.
        """
        queue = self.queues[claimant.queue]
        can_preempt = (queue.preemption_policy, queue.reclaim_policy) != ("Never", "Never")
        scenario = ending, claimant.priority if can_preempt else None, claimant.owner
        limits = self._get_limits(queue.name, key, scenario, lambda: self._sum_remaining_usage(claimant, key, ending))
        if ending is Ending.UNKNOWN:
            return self._bound_available(queue.name, limits)
        available = min(limit.available for limit in limits)
        if queue.reclaim_policy == "Never" or (quota := self.tree.get_quota(queue.name, key)) is None:
            return available
        # Kueue reclaims lent quota for a Workload that stays within the nominal quota.
        reclaimed = self._get_limits(
            queue.name, key, (*scenario, "reclaim"), lambda: self._sum_remaining_usage(claimant, key, ending, True)
        )
        own_usage = sum(amount for usage, amount in self._iter_remaining(claimant, key, ending, queue.name))
        return max(available, min(quota.nominal - own_usage, *(limit.available for limit in reclaimed)))

    def list_cohort_endings(self, claimant: Claimant, key: FlavorResource) -> set[Ending]:
        """Returns the endings of the holders of `key` in every cohort, since unread Cohorts can join any of them."""
        return {
            Ending.NEVER if usage.owner and usage.owner == claimant.owner else usage.ending
            for usage in self._usage.get(key, ())
            if (queue := self.queues.get(usage.queue)) and queue.cohort
        }

    def _bound_available(self, queue: str, limits: Sequence[Limit]) -> float:
        is_exact = self.has_all_cohorts or not self.queues[queue].cohort
        return min((limit.available for limit in limits if is_exact or limit.node.kind != "Cohort"), default=math.inf)

    def _get_limits(
        self, queue: str, key: FlavorResource, scenario: object, sum_usage: Callable[[], Mapping[str, int]]
    ) -> Sequence[Limit]:
        if (queue, key, scenario) not in self._limits:
            self._limits[queue, key, scenario] = self.tree.list_limits(queue, key, sum_usage())
        return self._limits[queue, key, scenario]

    def _iter_remaining(
        self, claimant: Claimant, key: FlavorResource, ending: Ending, only_queue: str = ""
    ) -> Iterator[tuple[_Usage, int]]:
        policy = self.queues[claimant.queue].preemption_policy
        for usage, amount in self._usage.get(key, Counter()).items():
            is_own = bool(usage.owner) and usage.owner == claimant.owner
            is_preempted = usage.queue == claimant.queue and _can_preempt(policy, claimant, usage, ending)
            if only_queue in ("", usage.queue) and (is_own or (usage.ending > ending and not is_preempted)):
                yield usage, amount

    def _sum_remaining_usage(
        self, claimant: Claimant, key: FlavorResource, ending: Ending, reclaims: bool = False
    ) -> Counter[str]:
        remaining = list(self._iter_remaining(claimant, key, ending))
        totals, policy = _sum_by_queue(remaining), self.queues[claimant.queue].reclaim_policy
        # With fair sharing or borrowWithinCohort, a Workload that borrows can preempt too.
        if reclaims or ending is Ending.UNKNOWN:
            for usage, amount in remaining:
                quota = self.tree.get_quota(usage.queue, key)
                if quota and usage.queue != claimant.queue and _can_preempt(policy, claimant, usage, ending):
                    borrowed = max(0, totals[usage.queue] - quota.nominal)
                    # A victim is evicted whole, which can free more than its queue has borrowed.
                    totals[usage.queue] -= amount if borrowed and ending is Ending.UNKNOWN else min(amount, borrowed)
        return totals

    def _add_reservation(self, reservation: Reservation) -> None:
        status, holder = reservation.workload.status, reservation.holder
        self.reservations_by_queue.setdefault(status.cluster_queue, []).append(reservation)
        usage = _Usage(status.cluster_queue, Ending.CAN_END)
        if holder.lifetime.ending is not Ending.CAN_END:
            usage = _Usage(status.cluster_queue, holder.lifetime.ending, status.priority, holder.name)
            self.persistent_reservations.setdefault(holder.name, []).append(reservation)
        for flavor, resource, amount in self.list_amounts(reservation):
            if (flavor, resource) not in self._usage:
                self._usage[flavor, resource] = Counter()
            self._usage[flavor, resource][usage] += amount

    def _add_unseen_usage(self) -> None:
        seen = {key: _sum_by_queue(usage.items()) for key, usage in self._usage.items()}
        for queue in self.queues.values():
            for quota in queue.quotas:
                key = quota.flavor, quota.resource
                if (unseen := quota.reserved - seen.get(key, Counter())[queue.name]) > 0:
                    self._usage.setdefault(key, Counter())[_Usage(queue.name, Ending.UNKNOWN)] = unseen


def _sum_by_queue(amounts: Iterable[tuple[_Usage, int]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for usage, amount in amounts:
        totals[usage.queue] += amount
    return totals


def _can_preempt(policy: str, claimant: Claimant, usage: _Usage, ending: Ending) -> bool:
    """Returns whether `policy` lets `claimant` preempt `usage`. With Ending.UNKNOWN, whether it possibly does."""
    if policy in ("Never", "Any") or usage.priority is None:
        return policy == "Any"
    may_be_newer = policy == "LowerOrNewerEqualPriority" and ending is Ending.UNKNOWN
    return usage.priority < claimant.priority + may_be_newer
