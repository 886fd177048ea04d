"""What a waiting pod needs that other pods hold: node resources, DRA devices, or a node without conflicting pods."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpustall.analysis.outlook import Holder
from gpustall.analysis.pod_lifetimes import UNTIL_DELETED, classify_pod
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.device_supply import DeviceSupply
from gpustall.analysis.scheduling.node_holders import NodeHolders, Tier
from gpustall.analysis.scheduling.node_table import ONE_POD, CapacityKind
from gpustall.analysis.scheduling.out_of_service import LostCapacityChecker
from gpustall.analysis.scheduling.placement import Placement
from gpustall.analysis.scheduling.shortages import count_fitting_pods
from gpustall.domain.constraints import PodRuleType, Requirement
from gpustall.domain.dra import ResourceClaim
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store

# Naming the holders of a whole large pool for each of thousands of templates would cost too much.
SAMPLED_NODES = 32
# Conflicts and devices are checked node by node, on at most this many.
MAX_CHECKED_NODES = 256


@dataclass(frozen=True)
class Demand:
    """The requests of `pod_count` pods that must start together."""

    spec: PodSpec
    placement: Placement
    pod_count: int = 1

    def count_slots(self, holders: NodeHolders, tier: Tier, priority: float, limit: int) -> int:
        """Returns how many pods fit once the holders in `tier` have left. It may stop counting at `limit`."""
        table, placement = holders.table, self.placement
        count = holders.count_fitting_pods(placement.requests, placement.eligible, tier, priority, limit)
        if count < limit and tier is not Tier.CAN_END and table.with_outage:
            returning = LostCapacityChecker(table, self.spec, placement, limit).select_returning_nodes()
            count += count_fitting_pods(table, CapacityKind.REPAIRED, placement.requests, returning, limit)
        return count

    def iter_holders(self, holders: NodeHolders, resource: str) -> Iterator[tuple[Pod, int]]:
        """Yields the pods on the first SAMPLED_NODES eligible nodes, each with the amount that it holds."""
        for name in holders.table.list_first_names(self.placement.eligible, SAMPLED_NODES):
            for pod in holders.get_pods(name):
                if amount := ONE_POD if resource == "pods" else pod.spec.requests.get(resource):
                    yield pod, amount

    def list_holders(self, holders: NodeHolders, resource: str) -> list[Holder]:
        return [
            holders.build_holder(pod, self.spec)._replace(amounts={resource: amount})
            for pod, amount in self.iter_holders(holders, resource)
        ]


@dataclass(frozen=True, kw_only=True)
class ConflictDemand(Demand):
    """A node without a pod that has one of the host ports of `pod`, or that its anti-affinity selects."""

    pod: Pod

    def count_slots(self, holders: NodeHolders, tier: Tier, priority: float, limit: int) -> int:
        table, eligible = holders.table, self.placement.eligible
        checked = merge_masks(map(table.select_by_name, table.list_first_names(eligible, MAX_CHECKED_NODES)))
        excluded = merge_masks(
            nodes
            for pod, nodes in self._iter_conflicts(holders, checked)
            # A pod that always restarts and claims a port or a node is a server.
            if holders.get_tier(pod, priority) > tier or classify_pod(pod) is UNTIL_DELETED
        )
        # The nodes that were not checked may have no conflict.
        nodes = (checked if tier is Tier.CAN_END else eligible) & ~excluded
        if self.spec.constraints.host_ports or any(self._iter_topology_keys(self.pod)):
            return holders.select_fitting(self.placement.requests, nodes, tier, priority).bit_count()
        return holders.count_fitting_pods(self.placement.requests, nodes, tier, priority, limit)

    def iter_holders(self, holders: NodeHolders, resource: str) -> Iterator[tuple[Pod, int]]:
        table = holders.table
        nodes = merge_masks(map(table.select_by_name, table.list_first_names(self.placement.eligible, SAMPLED_NODES)))
        return iter({pod.key: (pod, ONE_POD) for pod, _ in self._iter_conflicts(holders, nodes)}.values())

    def _iter_topology_keys(self, other: Pod) -> Iterator[str]:
        for rule in self.spec.constraints.pod_rules if other.namespace == self.pod.namespace else ():
            if rule.type is PodRuleType.POD_ANTI_AFFINITY and all(r.matches(other.labels) for r in rule.requirements):
                yield rule.topology_key

    def _iter_conflicts(self, holders: NodeHolders, nodes: NodeMask) -> Iterator[tuple[Pod, NodeMask]]:
        """Yields each conflicting pod on `nodes`, with the nodes that it excludes."""
        table, ports = holders.table, set(self.spec.constraints.host_ports)
        for node in table.iter_nodes(nodes):
            for other in holders.get_pods(node.name):
                if not ports.isdisjoint(other.spec.constraints.host_ports):
                    yield other, table.select_by_name(node.name)
                for key in self._iter_topology_keys(other):
                    if key in node.labels:
                        yield other, table.labels.select_matching(Requirement(key, "In", (node.labels[key],)))


@dataclass(frozen=True, kw_only=True)
class DeviceDemand(Demand):
    """`device_count` DRA devices on one of `nodes`. With a count of 0, it needs all devices of the node."""

    supply: DeviceSupply
    driver: str
    device_count: int
    nodes: NodeMask
    pods: Store[Pod]

    def count_slots(self, holders: NodeHolders, tier: Tier, priority: float, limit: int) -> int:
        table, supply = holders.table, self.supply
        if supply.unattached_count:
            return self._count_node_slots(holders, "", supply.unattached_count, tier) * limit
        names = table.list_first_names(self.nodes & self.placement.eligible, MAX_CHECKED_NODES)
        count = 0
        for name in names:
            node = table.select_by_name(name)
            if slot_count := self._count_node_slots(holders, name, supply.usable.compute_max(node), tier):
                fitting_count = holders.count_fitting_pods(self.placement.requests, node, tier, priority, slot_count)
                if (count := count + fitting_count) >= limit:
                    break
        # The nodes that were not checked may have capacity.
        return limit if len(names) == MAX_CHECKED_NODES and tier is not Tier.CAN_END else count

    def iter_holders(self, holders: NodeHolders, resource: str) -> Iterator[tuple[Pod, int]]:
        names = ("", *holders.table.list_first_names(self.nodes, SAMPLED_NODES))
        for claim in {claim.key: claim for name in names for claim in self.supply.holders.get(name, ())}.values():
            if consumer := next(self._iter_consumers(claim), None):
                yield consumer, self._count_devices(claim) * ONE_POD

    def is_holder(self, pod: Pod) -> bool:
        claims = self.supply.holders.get(pod.node, ())
        return any(claim.namespace == pod.namespace and pod.name in claim.consumers for claim in claims)

    def _count_node_slots(self, holders: NodeHolders, name: str, usable_count: int, tier: Tier) -> int:
        # kube-scheduler does not preempt for DRA devices.
        held_count = sum(
            self._count_devices(claim)
            for claim in self.supply.holders.get(name, ())
            if any(holders.get_tier(pod) > tier for pod in self._iter_consumers(claim))
        )
        if not self.device_count:
            return int(not held_count)
        if self.supply.has_shareable and tier is not Tier.CAN_END:
            return usable_count
        return max(0, usable_count - held_count) // self.device_count

    def _count_devices(self, claim: ResourceClaim) -> int:
        return sum(device.driver == self.driver for device in claim.allocated or ())

    def _iter_consumers(self, claim: ResourceClaim) -> Iterator[Pod]:
        pods = (self.pods.get(claim.namespace, name) for name in claim.consumers)
        return (pod for pod in pods if pod and not pod.is_finished)
