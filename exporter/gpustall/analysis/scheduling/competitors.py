"""Waiting pods that can take freed capacity before another pod does, and then keep it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.demands import Demand
from gpustall.analysis.scheduling.node_holders import NodeHolders, Tier, get_preemption_priority
from gpustall.analysis.scheduling.node_table import CapacityKind
from gpustall.domain.pods import Pod
from gpustall.domain.resources import Amounts

MAX_COMPETITORS = 64


class Competitor(NamedTuple):
    # Its gang or its diagnosis unit, so that it does not compete with itself.
    key: Hashable
    pod: Pod
    requests: Amounts
    # The pods that would stay on a node indefinitely.
    pod_count: int


@dataclass
class Competitors:
    _by_nodes: dict[NodeMask, list[Competitor]] = field(default_factory=dict)
    # By priority, the nodes on which a waiting pod can preempt others.
    _preempted_nodes: dict[float, NodeMask] = field(default_factory=dict)

    def add(self, key: Hashable, pod: Pod, demand: Demand, persistent_count: int, holders: NodeHolders) -> None:
        """Records waiting pods like `pod`, of which up to `persistent_count` would not leave their nodes."""
        priority, requests = get_preemption_priority(demand.spec), demand.placement.requests
        nodes = holders.select_fitting(requests, demand.placement.eligible, Tier.CAN_END, priority)
        if nodes and priority > 0:
            self._preempted_nodes[priority] = self._preempted_nodes.get(priority, 0) | nodes
        if nodes and persistent_count > 0:
            self._by_nodes.setdefault(nodes, []).append(Competitor(key, pod, requests, persistent_count))

    def get_max_priority(self, demand: Demand) -> float:
        """Returns the highest priority of a pod that can preempt on the nodes of `demand`."""
        priorities = (
            priority for priority, nodes in self._preempted_nodes.items() if nodes & demand.placement.eligible
        )
        return max([get_preemption_priority(demand.spec), *priorities])

    def list_threats(self, key: Hashable, demand: Demand, pod_count: int, holders: NodeHolders) -> list[Competitor]:
        """Returns the competitors of `demand` if together they can leave less than `pod_count` pods need, or []."""
        if not self._by_nodes:
            return []
        requests, priority = demand.placement.requests, get_preemption_priority(demand.spec)
        fitting = holders.select_fitting(requests, demand.placement.eligible, Tier.CAN_END, priority)
        overlapping = (
            competitor
            for nodes, competitors in self._by_nodes.items()
            if nodes & fitting
            for competitor in competitors
            if competitor.key != key and competitor.pod.spec.priority >= priority
        )
        threats = list(islice(overlapping, MAX_COMPETITORS))
        # Each of their pods takes part of one node.
        untouched_count = fitting.bit_count() - sum(threat.pod_count for threat in threats)
        if not threats or (untouched_count >= pod_count and type(demand) is Demand):
            return []
        max_pods_per_node = min(
            holders.table.get_column(CapacityKind.ALLOCATABLE, name).compute_max(fitting) // amount
            for name, amount in requests.items()
        )
        for threat in threats:
            displaced_count = max([math.ceil(threat.requests.get(name, 0) / n) for name, n in requests.items()])
            pod_count += min(displaced_count, max_pods_per_node) * threat.pod_count
        return threats if demand.count_slots(holders, Tier.CAN_END, priority, pod_count) < pod_count else []
