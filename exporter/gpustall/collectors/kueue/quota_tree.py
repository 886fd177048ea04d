"""Kueue's quota arithmetic for one resource of one flavor, over ClusterQueues and hierarchical Cohorts."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpustall.collectors.kueue.queues import ClusterQueue, Cohort, FlavorQuota

type FlavorResource = tuple[str, str]


class TreeNode(NamedTuple):
    kind: str
    name: str


class Limit(NamedTuple):
    """A bound on what one ClusterQueue can reserve: the borrowingLimit of `node`, or the quota of its subtree."""

    node: TreeNode
    is_borrowing_limit: bool
    # The most that the subtree of `node` may use, and what it uses. Neither includes quota that is not lent to it.
    maximum: int
    used: int
    # What the ClusterQueue can still reserve under this limit.
    available: int


class QuotaTree:
    """All ClusterQueues and their cohorts. A cohort without a Cohort object has no parent and no quota of its own."""

    def __init__(self, queues: Iterable[ClusterQueue], cohorts: Iterable[Cohort]) -> None:
        entries = [
            *((TreeNode("ClusterQueue", queue.name), queue.cohort, queue.quotas) for queue in queues),
            *((TreeNode("Cohort", cohort.name), cohort.parent, cohort.quotas) for cohort in cohorts),
        ]
        self._parents = {node: TreeNode("Cohort", parent) for node, parent, _ in entries if parent}
        self._quotas: dict[FlavorResource, dict[TreeNode, FlavorQuota]] = {}
        for node, _, quotas in entries:
            for quota in quotas:
                self._quotas.setdefault((quota.flavor, quota.resource), {})[node] = quota
        self._paths = {
            node: self._build_path(node) for node in (*(entry[0] for entry in entries), *self._parents.values())
        }
        self._deepest_first = sorted(self._paths, key=lambda node: -len(self._paths[node]))
        self._queues_by_node: dict[TreeNode, list[str]] = {}
        for node, path in self._paths.items():
            for ancestor in path if node.kind == "ClusterQueue" else ():
                self._queues_by_node.setdefault(ancestor, []).append(node.name)
        self._subtree_quotas: dict[FlavorResource, Mapping[TreeNode, int]] = {}

    def list_queues(self, node: TreeNode) -> list[str]:
        """Returns the names of the ClusterQueues at or below `node`."""
        return self._queues_by_node.get(node, [])

    def get_root(self, queue: str) -> TreeNode:
        return self._paths[TreeNode("ClusterQueue", queue)][-1]

    def get_quota(self, queue: str, key: FlavorResource) -> FlavorQuota | None:
        return self._quotas.get(key, {}).get(TreeNode("ClusterQueue", queue))

    def list_limits(self, queue: str, key: FlavorResource, usage_by_queue: Mapping[str, int]) -> list[Limit]:
        """Returns every limit of `queue`, from its own to the root's. It can reserve the least of their `available`."""
        used_by_node: dict[TreeNode, int] = {}
        for name, amount in usage_by_queue.items():
            for node in self._paths.get(TreeNode("ClusterQueue", name), ()):
                unused_unlent = max(0, self._get_unlent(node, key) - used_by_node.get(node, 0))
                used_by_node[node] = used_by_node.get(node, 0) + amount
                if (amount := amount - unused_unlent) <= 0:
                    break
        return list(self._iter_limits(self._paths[TreeNode("ClusterQueue", queue)], key, used_by_node))

    def _iter_limits(
        self, path: list[TreeNode], key: FlavorResource, used_by_node: Mapping[TreeNode, int]
    ) -> Iterator[Limit]:
        unused_unlent = 0
        for node in path:
            quota, used, is_root = self._quotas.get(key, {}).get(node), used_by_node.get(node, 0), node == path[-1]
            borrowing_limit = 0 if is_root else quota.borrowing_limit if quota else None
            if borrowing_limit is not None:
                maximum = self._get_subtree_quotas(key).get(node, 0) + borrowing_limit
                yield Limit(node, not is_root, maximum, used, unused_unlent + maximum - used)
            unused_unlent += max(0, self._get_unlent(node, key) - used)

    def _get_unlent(self, node: TreeNode, key: FlavorResource) -> int:
        """Returns the part of the subtree's quota that the lendingLimit of `node` withholds from its parent."""
        total = self._get_subtree_quotas(key).get(node, 0)
        return total - self._compute_lendable(node, key, total)

    def _compute_lendable(self, node: TreeNode, key: FlavorResource, total: int) -> int:
        quota = self._quotas.get(key, {}).get(node)
        return int(min(total, math.inf if quota is None or quota.lending_limit is None else quota.lending_limit))

    def _get_subtree_quotas(self, key: FlavorResource) -> Mapping[TreeNode, int]:
        if key not in self._subtree_quotas:
            totals = {node: quota.nominal for node, quota in self._quotas.get(key, {}).items()}
            for node in self._deepest_first:
                if node in totals and len(path := self._paths[node]) > 1:
                    totals[path[1]] = totals.get(path[1], 0) + self._compute_lendable(node, key, totals[node])
            self._subtree_quotas[key] = totals
        return self._subtree_quotas[key]

    def _build_path(self, node: TreeNode) -> list[TreeNode]:
        """Returns `node` and its ancestors. It stops at a cycle, for which Kueue deactivates the queues."""
        path = {node: None}
        while (parent := self._parents.get(node)) and parent not in path:
            path[parent], node = None, parent
        return list(path)
