"""Finds the nodes that are out of service and without which a Workload's pods cannot fit."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpustall.analysis.pools import NodePool, is_schedulable, repair_node
from gpustall.collectors.kueue.diagnosis_types import QueueChain
from gpustall.collectors.kueue.queues import Topology
from gpustall.core.text import format_list
from gpustall.domain.kueue_flavors import Flavor
from gpustall.domain.kueue_workloads import PodSet, WorkloadStatus
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.resources import Amounts, is_gpu

_MAX_NODES_NAMED = 5


class BrokenNodes(NamedTuple):
    nodes: Sequence[Node]
    # The pods that the largest domain holds without them, when it is empty.
    pod_capacity: int = 0

    @property
    def names(self) -> str:
        return format_list((node.name for node in self.nodes), _MAX_NODES_NAMED)

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(map(NODES.reference, self.nodes))


def find_workload_broken_nodes(
    status: WorkloadStatus, route: QueueChain, nodes: Iterable[Node] | None
) -> BrokenNodes | None:
    """Returns the broken nodes of the first pod set that fits in no flavor without them, or None."""
    for pod_set in status.pod_sets if nodes is not None else ():
        domains = list_domains(pod_set, list_offered_flavors(pod_set, route), nodes or (), route.topologies)
        if broken_nodes := find_broken_nodes(pod_set, domains):
            return broken_nodes
    return None


def list_offered_flavors(pod_set: PodSet, route: QueueChain, excluded: Collection[str] = ()) -> list[Flavor]:
    """Returns the flavors, other than `excluded`, in which the queue has a quota for the GPUs of `pod_set`."""
    gpu_resources = [resource for resource, amount in pod_set.requests if amount and is_gpu(resource)]
    quotas = (
        [quota for resource in gpu_resources for quota in route.cluster.list_quotas(resource)] if route.cluster else []
    )
    offered = {quota.flavor for quota in quotas}
    return [
        flavor for flavor in route.flavors if flavor.name not in excluded and (flavor.name in offered or not offered)
    ]


def find_broken_nodes(pod_set: PodSet, domains: Sequence[list[Node]]) -> BrokenNodes | None:
    """Returns the broken nodes of the domain that has the fewest, among those that a repair would make large enough.

    Returns None if one of `domains` is large enough already, or if none would be.
    """
    pod_capacity = compute_max_pod_capacity(pod_set, domains)
    if pod_capacity >= pod_set.min_count:
        return None
    candidates = []
    for domain in domains:
        repaired_capacities = [compute_pod_capacity(pod_set, repair_node(node)) for node in domain]
        if sum(repaired_capacities) >= pod_set.min_count:
            pairs = zip(domain, repaired_capacities, strict=True)
            broken = (node for node, capacity in pairs if compute_pod_capacity(pod_set, node) < capacity)
            candidates.append(sorted(broken, key=lambda node: node.name))
    if not candidates:
        return None
    return BrokenNodes(min(candidates, key=lambda broken: (len(broken), broken[0].name)), pod_capacity)


def list_domains(
    pod_set: PodSet, flavors: Iterable[Flavor], nodes: Iterable[Node], topologies: Iterable[Topology]
) -> list[list[Node]]:
    """Groups the nodes that `pod_set` may use in each flavor by the topology level that it requires, if any."""
    (tolerations, node_terms), level = pod_set.constraints, pod_set.topology_level
    levels_by_topology = {topology.name: topology.levels for topology in topologies}
    domains: dict[tuple[str, ...], list[Node]] = {}
    for flavor in flavors:
        pool = NodePool(
            (*flavor.node_labels.items(), *pod_set.node_selector), (*tolerations, *flavor.tolerations), node_terms
        )
        # A domain is identified by its whole path: racks in two blocks can have one name.
        levels = levels_by_topology.get(flavor.topology, ())
        path = levels[: levels.index(level) + 1] if level in levels else (level,) if level else ()
        for node in filter(pool.has_node, nodes):
            if all(label in node.labels for label in path):
                domains.setdefault((flavor.name, *(node.labels[label] for label in path)), []).append(node)
    return list(domains.values())


def compute_max_pod_capacity(pod_set: PodSet, domains: Iterable[list[Node]]) -> int:
    """Returns how many pods of `pod_set` fit in the largest of `domains` when it is empty."""
    return max((sum(compute_pod_capacity(pod_set, node) for node in domain) for domain in domains), default=0)


def compute_pod_capacity(pod_set: PodSet, node: Node, used: Amounts = frozendict()) -> int:
    """Returns how many pods of `pod_set` fit on `node` beside the `used` amounts."""
    if not is_schedulable(node):
        return 0
    free = {resource: node.allocatable.get(resource, 0) - used.get(resource, 0) for resource, _ in pod_set.requests}
    return max(
        0, min((free[resource] // amount for resource, amount in pod_set.requests if amount), default=pod_set.count)
    )
