"""Checks all of a Workload's requests against every flavor and limit. Kueue's message stops at the first blocker."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.outlook import Ending, decide_outlook, rank_outlook, sort_gpus_first
from gpustall.analysis.scheduling.taints import is_tolerated
from gpustall.collectors.kueue.diagnosis_types import QueueChain
from gpustall.collectors.kueue.ledger import Claimant, QuotaLedger
from gpustall.collectors.kueue.message import Blocker, FlavorReason
from gpustall.collectors.kueue.queues import ClusterQueue
from gpustall.collectors.kueue.quota_tree import FlavorResource
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_flavors import Flavor
from gpustall.domain.kueue_workloads import PodSet, WorkloadStatus

# Above this number of ways to assign flavors to pod sets, each pod set is checked on its own.
MAX_ASSIGNMENTS = 256
_UNSUITED = (Blocker.TAINT, Blocker.AFFINITY, Blocker.FLAVOR_UNSUITED, Blocker.FLAVOR_MISSING)

type _Assignment = Mapping[FlavorResource, int]
type _Supply = Callable[[FlavorResource], float]


class Fit(NamedTuple):
    """The outlook of a Workload, and the request that determines it."""

    outlook: Outlook
    resource: str
    needed: int
    # The flavors that could serve it, the most hopeful first.
    flavors: tuple[str, ...]
    # Whether it exceeds what the queue can ever reserve, and whether it fits in what is unused now.
    is_over_limit: bool
    fits_now: bool
    # The most that the queue can reserve, if `is_over_limit`.
    maximum: int = 0


def compute_min_requests(status: WorkloadStatus, pod_set: PodSet) -> dict[str, int]:
    """Returns the quota that `pod_set` needs at its minimum pod count."""
    if (reported := dict(status.pod_set_requests).get(pod_set.name)) is None:
        return {resource: amount * pod_set.min_count for resource, amount in pod_set.requests if amount}
    return {resource: amount * pod_set.min_count // max(pod_set.count, 1) for resource, amount in reported if amount}


def list_uncovered_resources(status: WorkloadStatus, queue: ClusterQueue, ledger: QuotaLedger) -> list[str]:
    """Returns the requested resources for which `queue` has no quota, except those that Kueue is seen to ignore."""
    uncovered = {resource for resource, _ in status.requests} - {quota.resource for quota in queue.quotas} - {"pods"}
    return sort_gpus_first(uncovered - ledger.unchecked_resources) if uncovered else []


def is_flavor_suitable(flavor: Flavor, pod_set: PodSet) -> bool:
    """Returns whether `pod_set` may get `flavor`. As in Kueue, only the flavor's own label keys are compared."""
    (tolerations, node_terms), labels = pod_set.constraints, flavor.node_labels
    matches_affinity = not node_terms or any(
        all(item.matches(labels) for item in term if item.key in labels and item.operator not in ("Gt", "Lt"))
        for term in node_terms
    )
    return (
        matches_affinity
        and all(labels.get(key, value) == value for key, value in pod_set.node_selector)
        and all(is_tolerated(taint, (*tolerations, *flavor.tolerations)) for taint in flavor.taints)
        and bool(flavor.topology or not pod_set.topology_level)
    )


def assess_fit(
    status: WorkloadStatus,
    route: QueueChain,
    ledger: QuotaLedger,
    reasons: Mapping[str, Sequence[FlavorReason]],
    owner: str = "",
) -> Fit | None:
    """Returns the fit in the least hopeful resource group, or None if the queue or a suitable flavor is unknown.

    `reasons` are those of Kueue's message, by pod set. `owner` is as in `Claimant`.
    """
    if route.cluster is None or route.cluster_name not in ledger.queues:
        return None
    checker = _FitChecker(ledger, Claimant(route.cluster_name, status.priority, owner), reasons)
    groups = list(_iter_groups(status, route, route.cluster, reasons))
    if not all(groups):
        return None
    return min(
        map(checker.assess_group, groups),
        key=lambda fit: (rank_outlook(fit.outlook), not fit.is_over_limit, fit.fits_now),
        default=None,
    )


def _iter_groups(
    status: WorkloadStatus, route: QueueChain, queue: ClusterQueue, reasons: Mapping[str, Sequence[FlavorReason]]
) -> Iterator[list[_Assignment]]:
    """Yields, for each resource group, the alternative ways in which the pod sets can use its flavors."""
    flavors_by_resource: dict[str, list[str]] = {}
    for quota in queue.quotas:
        flavors_by_resource.setdefault(quota.resource, []).append(quota.flavor)
    options_by_group: dict[tuple[str, ...], list[list[_Assignment]]] = {}
    for pod_set in status.pod_sets:
        requests = compute_min_requests(status, pod_set) | {"pods": pod_set.min_count * 1000}
        unsuited = {reason.flavor for reason in reasons.get(pod_set.name, ()) if reason.blocker in _UNSUITED}
        unsuited.update(flavor.name for flavor in route.flavors if not is_flavor_suitable(flavor, pod_set))
        resources_by_group: dict[tuple[str, ...], list[str]] = {}
        for resource in sort_gpus_first(requests):
            if requests[resource] and resource in flavors_by_resource:
                resources_by_group.setdefault(tuple(flavors_by_resource[resource]), []).append(resource)
        for flavors, resources in resources_by_group.items():
            options_by_group.setdefault(flavors, []).append(
                [
                    {(flavor, resource): requests[resource] for resource in resources}
                    for flavor in flavors
                    if flavor not in unsuited
                ]
            )
    for options in options_by_group.values():
        if len(options) == 1 or math.prod(map(len, options)) > MAX_ASSIGNMENTS:
            yield from options
        else:
            yield [sum(map(Counter, choice), Counter()) for choice in itertools.product(*options)]


class _FitChecker:
    def __init__(self, ledger: QuotaLedger, claimant: Claimant, reasons: Mapping[str, Sequence[FlavorReason]]) -> None:
        self._ledger, self._claimant = ledger, claimant
        all_reasons = [reason for pod_set_reasons in reasons.values() for reason in pod_set_reasons]
        self._maximums = {
            (item.flavor, item.resource): item.maximum for item in all_reasons if item.maximum is not None
        }
        # What Kueue has stated stands in for Cohorts that were not read.
        is_inexact = not ledger.has_all_cohorts and bool(ledger.queues[claimant.queue].cohort)
        self._busy_keys = {
            (item.flavor, item.resource) for item in all_reasons if is_inexact and item.blocker is Blocker.IN_USE
        }

    def assess_group(self, assignments: Sequence[_Assignment]) -> Fit:
        fits = sorted(
            map(self._assess_assignment, assignments),
            key=lambda fit: (-rank_outlook(fit.outlook), fit.is_over_limit, -fit.maximum, not fit.fits_now),
        )
        best = fits[0]
        equal_fits = (fit for fit in fits if fit._replace(flavors=best.flavors) == best)
        return best._replace(flavors=tuple(dict.fromkeys(fit.flavors[0] for fit in equal_fits)))

    def _assess_assignment(self, assignment: _Assignment) -> Fit:
        def find_shortage(get_supply: _Supply) -> FlavorResource | None:
            return next((key for key, amount in assignment.items() if amount > get_supply(key)), None)

        endings = (Ending.UNKNOWN, Ending.CAN_END)
        shortages = {ending: find_shortage(functools.partial(self._get_available, ending=ending)) for ending in endings}
        over_limit = find_shortage(self._get_maximum)
        in_use = find_shortage(lambda key: self._ledger.find_binding_limit(self._claimant.queue, key).available)
        outlook = Outlook.STUCK if over_limit else decide_outlook(lambda ending: shortages[ending] is None)
        key = next(filter(None, (over_limit, *shortages.values(), in_use, *assignment)))
        fits_now = outlook is Outlook.QUEUED and in_use is None
        maximum = int(self._get_maximum(key)) if over_limit else 0
        return Fit(outlook, key[1], assignment[key], (key[0],), over_limit is not None, fits_now, maximum)

    def _get_maximum(self, key: FlavorResource) -> float:
        return min(self._ledger.get_maximum(self._claimant.queue, key), self._maximums.get(key, math.inf))

    def _get_available(self, key: FlavorResource, ending: Ending) -> float:
        available = self._ledger.get_available(self._claimant, key, ending)
        if key not in self._busy_keys:
            return available
        # Kueue's message shows that the request fits in the empty cohort, and does not fit now.
        endings, queue = (
            self._ledger.list_cohort_endings(self._claimant, key),
            self._ledger.queues[self._claimant.queue],
        )
        if endings <= {Ending.CAN_END}:
            return math.inf
        can_preempt = (queue.preemption_policy, queue.reclaim_policy) != ("Never", "Never")
        return 0 if endings == {Ending.NEVER} and not can_preempt else available
