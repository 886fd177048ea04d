"""Decides whether a revision's costs protect its busy pods."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpustall.collectors.scale_in import causes
from gpustall.collectors.scale_in.controllers import UNKNOWN_CONTROLLER, Controller, get_health_rank
from gpustall.collectors.scale_in.costs import CostKey
from gpustall.collectors.scale_in.pod_attributes import PodAttributes
from gpustall.domain.findings import Cause

# If several causes apply, the first one here is reported, because it is the most specific.
_PRECEDENCE = (causes.INVERTED_COST, causes.MISSING_COST, causes.UNIFORM_COST)


class DeletionRisk(NamedTuple):
    cause: Cause
    # The pods that are or may be busy, and that no cost protects.
    exposed_pods: Sequence[PodAttributes]
    ignored_key: CostKey | None = None


def find_deletion_risk(
    pod_attributes: Sequence[PodAttributes], controller: Controller, keys: Collection[CostKey]
) -> DeletionRisk | None:
    """Returns the revision's deletion risk, if any. `keys` are all the keys under which its pods have a cost."""
    if controller is UNKNOWN_CONTROLLER:
        misordered = _find_misordered_pods(pod_attributes, controller) if controller.cost_key in keys else None
        return DeletionRisk(causes.UNKNOWN, misordered.exposed_pods) if misordered else None
    ignored = _find_ignored_costs(pod_attributes, sorted(key for key in keys if key != controller.cost_key))
    if ignored or controller.cost_key is None:
        return ignored
    return (
        _find_misordered_pods(pod_attributes, controller)
        or _find_unprobed_pods(pod_attributes)
        or _find_uniform_probe_cost(pod_attributes)
    )


def _find_ignored_costs(pod_attributes: Sequence[PodAttributes], unread_keys: Sequence[CostKey]) -> DeletionRisk | None:
    """Returns a risk if costs under `unread_keys` would order the pods, or are meant to.

    That applies only if the costs that the controller reads are all equal.
    """
    if not unread_keys or len({attributes.cost or 0 for attributes in pod_attributes}) > 1:
        return None
    is_mixed = {True, False} <= {attributes.is_busy for attributes in pod_attributes}
    has_read_cost = any(attributes.cost is not None for attributes in pod_attributes)
    for key in unread_keys:
        costs = [key.find_cost(attributes.pod) for attributes in pod_attributes]
        stable_costs = {
            cost or 0
            for cost, attributes in zip(costs, pod_attributes, strict=True)
            if cost is not None or (attributes.pod.ready and not attributes.is_new)
        }
        if len(stable_costs) > 1 or (is_mixed and not has_read_cost):
            min_cost = min(stable_costs, default=0)
            higher_cost_pods = [
                attributes for cost, attributes in zip(costs, pod_attributes, strict=True) if (cost or 0) > min_cost
            ]
            return DeletionRisk(
                causes.COST_IGNORED,
                [attributes for attributes in pod_attributes if attributes.is_busy] or higher_cost_pods,
                key,
            )
    return None


def _find_misordered_pods(pod_attributes: Sequence[PodAttributes], controller: Controller) -> DeletionRisk | None:
    """Returns a risk if a busy or unprobed pod would be deleted no later than an idle pod."""
    idle_costs = [attributes.cost or 0 for attributes in pod_attributes if attributes.is_busy is False]
    non_idle_costs = [attributes.cost or 0 for attributes in pod_attributes if attributes.is_busy is not False]
    if not idle_costs or not non_idle_costs or min(non_idle_costs) > max(idle_costs):
        return None
    peers: defaultdict[object, list[PodAttributes]] = defaultdict(list)
    for attributes in pod_attributes:
        if not attributes.is_new:
            peers[get_health_rank(attributes.pod)].append(attributes)
    exposures = [exposure for group in peers.values() for exposure in _iter_exposed_pods(group, controller)]
    if not exposures:
        return None
    return DeletionRisk(
        min((cause for _, cause in exposures), key=_PRECEDENCE.index), [attributes for attributes, _ in exposures]
    )


def _iter_exposed_pods(peers: Sequence[PodAttributes], controller: Controller) -> Iterator[tuple[PodAttributes, Cause]]:
    def get_protection(attributes: PodAttributes) -> tuple[int, float]:
        return attributes.cost or 0, controller.tie_break(attributes.pod)

    idle = [attributes for attributes in peers if attributes.is_busy is False]
    if not idle:
        return
    max_idle_protection = max(map(get_protection, idle))
    max_idle_cost = max((attributes.cost for attributes in idle if attributes.cost is not None), default=None)
    for attributes in peers:
        is_unprobed = attributes.is_busy is None and attributes.is_probed is False
        if not (attributes.is_busy or is_unprobed) or get_protection(attributes) > max_idle_protection:
            continue
        if is_unprobed or attributes.cost is None or max_idle_cost is None or attributes.cost > max_idle_cost:
            yield attributes, causes.MISSING_COST
        else:
            yield attributes, causes.INVERTED_COST if attributes.cost < max_idle_cost else causes.UNIFORM_COST


def _find_unprobed_pods(pod_attributes: Sequence[PodAttributes]) -> DeletionRisk | None:
    """Returns a risk if a probe should set the costs but has marked no pod.

    Busy pods are then neither identified nor protected.
    """
    if any(attributes.is_probed for attributes in pod_attributes):
        return None
    overdue = [attributes for attributes in pod_attributes if attributes.is_probed is False and not attributes.is_new]
    exposed = [attributes for attributes in overdue if attributes.is_busy is None]
    if len(overdue) < 2 or not exposed:
        return None
    costs = {attributes.cost for attributes in overdue}
    if None in costs:
        return DeletionRisk(causes.MISSING_COST, exposed)
    return DeletionRisk(causes.UNIFORM_COST, exposed) if len(costs) == 1 else None


def _find_uniform_probe_cost(pod_attributes: Sequence[PodAttributes]) -> DeletionRisk | None:
    """Returns a risk if both probe results give the same cost, which is wrong whichever result means busy."""
    probed = [
        attributes
        for attributes in pod_attributes
        if attributes.unranked_result is not None and attributes.is_busy is None
    ]
    has_both_results = len({attributes.unranked_result for attributes in probed}) == 2
    is_uniform = len({attributes.cost or 0 for attributes in probed}) == 1
    return DeletionRisk(causes.UNIFORM_COST, probed) if has_both_results and is_uniform else None
