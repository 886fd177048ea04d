"""The controllers that scale in: the cost that each reads, and the order in which it removes pods."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpustall.collectors.scale_in.costs import KUBERNETES_KEY, SLINKY_KEY, CostKey
from gpustall.domain import nodesets
from gpustall.domain.objects import find_condition
from gpustall.domain.pods import Pod

_KUBERNETES_COST = CostKey(KUBERNETES_KEY)
_SLINKY_COST = CostKey(SLINKY_KEY)
_PHASE_ORDER = {"Unknown": 1, "Running": 2}
_NANOSECONDS = 1e9

# Takes the candidate pods, all pods of their Deployment if there is one, and the current timestamp.
type DeletionOrder = Callable[[Sequence[Pod], Sequence[Pod], float], list[Pod]]


def get_health_rank(pod: Pod) -> tuple[bool, int, bool]:
    """Returns the sort key that takes precedence over costs.

    Unassigned pods are deleted first, then pods that are not running, then pods that are not ready.
    """
    return bool(pod.node), _PHASE_ORDER.get(pod.phase, 0), pod.ready


def _get_recency_key(timestamp: float | None) -> float:
    return -math.inf if timestamp is None else -timestamp


def _parse_ordinal(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isascii() and suffix.isdigit() and len(suffix) < 10 else -1


def _compare_values(first: Any, second: Any) -> int:
    return int(first > second) - int(first < second)


def _compute_age_bucket(timestamp: float, now: float) -> int:
    """Returns the base-2 logarithm of the age in nanoseconds, which is how Kubernetes compares ages."""
    return int(math.log2((now - timestamp) * _NANOSECONDS)) if now > timestamp else -1


def compute_next_reorder_time(pods: Iterable[Pod], now: float) -> float:
    """Returns when a pod's age next changes bucket, which can reorder pods that have not changed."""
    timestamps = {timestamp for pod in pods for timestamp in (pod.ready_since, pod.created) if timestamp is not None}
    return min(
        (timestamp + 2.0 ** (_compute_age_bucket(timestamp, now) + 1) / _NANOSECONDS for timestamp in timestamps),
        default=math.inf,
    )


def _sort_replica_set_pods(pods: Sequence[Pod], related_pods: Sequence[Pod], now: float) -> list[Pod]:
    pod_counts_by_node = Counter(pod.node for pod in related_pods)
    primary_keys = {
        pod.name: (get_health_rank(pod), _KUBERNETES_COST.find_cost(pod) or 0, -pod_counts_by_node[pod.node])
        for pod in pods
    }

    def compare_ages(first: Pod, second: Pod, first_time: float | None, second_time: float | None) -> int:
        if first_time is None or second_time is None or first_time == second_time:
            return _compare_values(_get_recency_key(first_time), _get_recency_key(second_time))
        return _compare_values(
            (_compute_age_bucket(first_time, now), first.uid), (_compute_age_bucket(second_time, now), second.uid)
        )

    # A sort key cannot express this: equal times fall through to the next rule, while different times in one bucket are
    # compared by UID.
    def compare_pods(first: Pod, second: Pod) -> int:
        return (
            _compare_values(primary_keys[first.name], primary_keys[second.name])
            or compare_ages(first, second, first.ready_since, second.ready_since)
            or _compare_values(
                (second.restart_count, second.sidecar_restart_count), (first.restart_count, first.sidecar_restart_count)
            )
            or compare_ages(first, second, first.created, second.created)
        )

    return sorted(pods, key=functools.cmp_to_key(compare_pods))


def _is_available_to_kruise(pod: Pod) -> bool:
    updating = find_condition(pod.conditions, "InPlaceUpdateReady")
    in_service = pod.labels.get("lifecycle.apps.kruise.io/state", "") in ("", "Normal")
    return pod.ready and in_service and (updating is None or updating.status == "True")


def _sort_clone_set_pods(pods: Sequence[Pod], related_pods: Sequence[Pod], now: float) -> list[Pod]:
    def get_cost(pod: Pod) -> int:
        return _KUBERNETES_COST.find_cost(pod) or 0

    def get_recency(pod: Pod) -> tuple[float, int, float]:
        return _get_recency_key(pod.ready_since), -pod.restart_count, _get_recency_key(pod.created)

    # A pod's rank is the number of pods on its node that would be deleted after it.
    rank: dict[str, int] = {}
    remaining_pod_counts: defaultdict[str, int] = defaultdict(int)
    for pod in sorted(pods, key=lambda pod: (get_health_rank(pod), get_cost(pod), get_recency(pod)))[::-1]:
        rank[pod.name] = remaining_pod_counts[pod.node]
        remaining_pod_counts[pod.node] += bool(pod.node)

    def get_sort_key(pod: Pod) -> tuple[Any, ...]:
        assigned, phase, ready = get_health_rank(pod)
        is_retained = "apps.kruise.io/specified-delete" not in pod.labels
        return (
            is_retained,
            assigned,
            phase,
            _is_available_to_kruise(pod),
            ready,
            get_cost(pod),
            -rank[pod.name],
            get_recency(pod),
        )

    return sorted(pods, key=get_sort_key)


# Slinky keeps a condemned pod first unless another's deadline is earlier by more than this.
_DEADLINE_HYSTERESIS_SECONDS = 300


def _get_deadline(pod: Pod) -> float:
    deadline = nodesets.get_worker_deadline(pod)
    return -math.inf if deadline is None else deadline


def _sort_nodeset_pods(pods: Sequence[Pod], related_pods: Sequence[Pod], now: float) -> list[Pod]:
    def get_sort_key(pod: Pod) -> tuple[Any, ...]:
        is_condemned = nodesets.is_condemned(pod)
        return (
            get_health_rank(pod),
            _SLINKY_COST.find_cost(pod) or 0,
            not nodesets.find_cordon_annotation(pod),
            _get_deadline(pod) - is_condemned * _DEADLINE_HYSTERESIS_SECONDS,
            not is_condemned,
            -_parse_ordinal(pod),
            _get_recency_key(pod.ready_since),
            _get_recency_key(pod.created),
        )

    return sorted(pods, key=get_sort_key)


def _sort_stateful_set_pods(pods: Sequence[Pod], related_pods: Sequence[Pod], now: float) -> list[Pod]:
    return sorted(pods, key=_parse_ordinal, reverse=True)


@dataclass(frozen=True)
class Controller:
    # None if the controller reads no cost.
    cost_key: CostKey | None
    # None if the controller's deletion order is unknown.
    order: DeletionOrder | None
    # The sort key among pods of equal cost. A pod with a higher value is deleted later.
    tie_break: Callable[[Pod], float] = lambda pod: 0.0
    # The label that separates one owner's revisions, if the controller scales each revision separately.
    revision_label: str = ""

    def sort_for_deletion(self, pods: Iterable[Pod], related_pods: Sequence[Pod], now: float) -> list[Pod]:
        """Returns `pods` in deletion order. Pods that the controller ranks equally are sorted by name."""
        by_name = sorted(pods, key=lambda pod: pod.name)
        return self.order(by_name, related_pods, now) if self.order else by_name


REPLICA_SET = Controller(_KUBERNETES_COST, _sort_replica_set_pods)
CLONE_SET = Controller(_KUBERNETES_COST, _sort_clone_set_pods, revision_label="controller-revision-hash")
NODESET = Controller(_SLINKY_COST, _sort_nodeset_pods, tie_break=_get_deadline)
STATEFUL_SET = Controller(None, _sort_stateful_set_pods)
UNKNOWN_CONTROLLER = Controller(_KUBERNETES_COST, None)

# None for owners that do not scale in. A cost on their pods is meant for a node autoscaler.
_BY_OWNER: dict[tuple[str, str], Controller | None] = {
    ("apps", "ReplicaSet"): REPLICA_SET,
    ("", "ReplicationController"): REPLICA_SET,
    ("apps.kruise.io", "CloneSet"): CLONE_SET,
    (nodesets.GROUP, "NodeSet"): NODESET,
    ("apps", "StatefulSet"): STATEFUL_SET,
    ("apps.kruise.io", "StatefulSet"): STATEFUL_SET,
    ("apps", "DaemonSet"): None,
    ("apps.kruise.io", "DaemonSet"): None,
    ("batch", "Job"): None,
    ("batch.volcano.sh", "Job"): None,
    ("", "Node"): None,
}


def find_controller(pod: Pod) -> Controller | None:
    if pod.owner is None or pod.labels.get(nodesets.KEY_PREFIX + "scaling-mode") == "DaemonSet":
        return None
    return _BY_OWNER.get((pod.owner.group, pod.owner.kind), UNKNOWN_CONTROLLER)


def split_revisions(pods: Iterable[Pod], controller: Controller) -> Iterator[list[Pod]]:
    """Splits a workload's pods into the groups within which costs are compared."""
    pods_by_revision: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        pods_by_revision[pod.owner.name if pod.owner else "", pod.labels.get(controller.revision_label, "")].append(pod)
    return (pods_by_revision[key] for key in sorted(pods_by_revision))
