"""Counts the physical GPUs of requests that have no node yet, from how the cluster's nodes divide their GPUs."""

from collections.abc import Mapping

from gpustall.analysis.gpus import count_gpus_by_shares, is_placeholder, list_gpu_resources, parse_gpu_fraction
from gpustall.analysis.pools import NodePool, build_pod_pool
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import Pod
from gpustall.domain.resources import Amounts
from gpustall.domain.snapshot import Snapshot

# Each GPU resource of a node, with its physical GPUs per device.
type _NodeShares = tuple[tuple[str, float], ...]


def _get_node_shares(node: Node) -> _NodeShares | None:
    return tuple([(resource.name, resource.gpus_per_device) for resource in list_gpu_resources(node)]) or None


class ClusterShares:
    """Get it with `snapshot.get_derived(ClusterShares)`. It uses expired nodes too, since sharing rarely changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes = snapshot.get_store(NODES)
        # Requested here, the index is built during the first list.
        self._nodes.grouped(_get_node_shares)
        self._node_revision = -1
        self._divided_resources: frozenset[str] = frozenset()
        self._shares: dict[NodePool | None, Mapping[str, float]] = {}

    @property
    def revision(self) -> int:
        """A cache input, which changes whenever a count may. It stays 0 while no node divides a GPU."""
        self._refresh()
        return self._node_revision if self._divided_resources else 0

    def get_shares(self, pool: NodePool | None = None) -> Mapping[str, float]:
        """Returns the physical GPUs per device of each resource that a node divides, for `count_gpus_by_shares`."""
        self._refresh()
        if pool not in self._shares:
            self._shares[pool] = frozendict({name: self._find_share(name, pool) for name in self._divided_resources})
        return self._shares[pool]

    def count_gpus(self, requests: Amounts, pool: NodePool | None = None) -> float:
        """Returns the physical GPUs of `requests`, on the node of `pool` whose devices are the largest."""
        return count_gpus_by_shares(requests, self.get_shares(pool))

    def count_pod_gpus(self, pod: Pod) -> float:
        if is_placeholder(pod):
            # The member that it stands for is Pending too.
            return 0
        if pod.annotations and (fraction := parse_gpu_fraction(pod)):
            return fraction
        self._refresh()
        needs_pool = not self._divided_resources.isdisjoint(pod.spec.requests)
        return self.count_gpus(pod.spec.requests, build_pod_pool(pod.spec) if needs_pool else None)

    def _refresh(self) -> None:
        if self._node_revision != self._nodes.revision:
            self._node_revision, self._shares = self._nodes.revision, {}
            groups = self._nodes.grouped(_get_node_shares)
            self._divided_resources = frozenset(name for shares in groups for name, share in shares if share != 1)

    def _find_share(self, resource: str, pool: NodePool | None) -> float:
        """Returns the largest share of `resource` in `pool`, or 0 if none of its nodes offers the resource."""
        shares = (
            share
            for node_shares, nodes in self._nodes.grouped(_get_node_shares).items()
            if (share := dict(node_shares).get(resource))
            if pool is None or resource.endswith(".shared") or any(map(pool.has_node, nodes.values()))
        )
        return max(shares, default=0)
