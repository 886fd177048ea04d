"""Finds the few pods whose relocation would give a waiting pod a node now. The result is only a hint."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpustall.analysis.gang_members import find_gang_name
from gpustall.analysis.gpus import count_gpu_devices
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.demands import Demand
from gpustall.analysis.scheduling.node_holders import NodeHolders
from gpustall.analysis.scheduling.node_table import ONE_POD, CapacityKind, NodeTable
from gpustall.analysis.scheduling.shortages import count_fitting_pods
from gpustall.domain.nodes import Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod, is_node_daemon
from gpustall.domain.resources import is_gpu

MAX_CANDIDATE_NODES = 16
MAX_MOVED_PODS = 8


class _Cost(NamedTuple):
    """The disruption of moving pods, from the most to the least significant part."""

    busy_gpu_pod_count: int
    # Pods that no controller would recreate.
    bare_pod_count: int
    # A Job's pod loses its progress.
    job_pod_count: int
    pod_count: int
    busy_gpus: float


class RelocationPlanner(NamedTuple):
    holders: NodeHolders
    # The pods whose GPUs are measured as idle.
    idle_pod_keys: Collection[ObjectKey]

    def find_pods_to_move(self, demand: Demand, pod_count: int, resource: str) -> list[Pod]:
        """Returns pods without which `pod_count` pods of `demand` fit, or [] if it takes more than MAX_MOVED_PODS."""
        table, placement = self.holders.table, demand.placement
        free_count = count_fitting_pods(table, CapacityKind.FREE, placement.requests, placement.eligible, pod_count)
        if not 0 < (node_count := pod_count - free_count) <= MAX_MOVED_PODS:
            return []
        plans = [
            plan for node in _iter_candidate_nodes(table, demand, resource) if (plan := self._plan_node(demand, node))
        ]
        plans.sort(key=lambda plan: (self._compute_cost(plan), plan[0].node))
        moved_pods = [moved for plan in plans[:node_count] for moved in sorted(plan, key=lambda moved: moved.key)]
        return moved_pods if len(plans) >= node_count and len(moved_pods) <= MAX_MOVED_PODS else []

    def _plan_node(self, demand: Demand, node: Node) -> list[Pod]:
        """Returns the cheapest pods without which `node` fits one more pod, or [] if there are none."""
        requests, node_pods = demand.placement.requests, self.holders.get_pods(node.name)
        free = {
            name: node.allocatable.get(name, 0) - sum(_get_request(other, name) for other in node_pods)
            for name in requests
        }
        slot_count = max(0, min(free[name] // amount for name, amount in requests.items())) + 1
        missing = {name: lack for name, amount in requests.items() if (lack := amount * slot_count - free[name]) > 0}

        def is_enough(moved_pods: Sequence[Pod]) -> bool:
            return all(sum(_get_request(moved, name) for moved in moved_pods) >= lack for name, lack in missing.items())

        def get_share(other: Pod) -> float:
            return sum(min(1, _get_request(other, name) / lack) for name, lack in missing.items())

        plan: list[Pod] = []
        candidates = (
            other for other in node_pods if get_share(other) and not (is_node_daemon(other) or find_gang_name(other))
        )
        for other in sorted(
            candidates, key=lambda other: (self._compute_cost([other])[:3], -get_share(other), other.key)
        ):
            plan.append(other)
            if is_enough(plan):
                break
        else:
            return []
        # A later, more costly pod can make earlier ones unnecessary.
        for other in plan[-2::-1]:
            if is_enough(smaller_plan := [moved for moved in plan if moved is not other]):
                plan = smaller_plan
        return plan if len(plan) <= MAX_MOVED_PODS else []

    def _compute_cost(self, pods: Sequence[Pod]) -> _Cost:
        busy_gpus = [count_gpu_devices(pod.spec.requests) for pod in pods if pod.key not in self.idle_pod_keys]
        return _Cost(
            sum(map(bool, busy_gpus)),
            sum(pod.owner is None for pod in pods),
            sum(bool(pod.owner and pod.owner.kind.endswith("Job")) for pod in pods),
            len(pods),
            sum(busy_gpus),
        )


def select_nodes_with_free_gpus(table: NodeTable, demand: Demand) -> NodeMask:
    """Returns the eligible nodes that have the GPUs of `demand` free, or none if it requests no GPU."""
    gpu_requests = {name: amount for name, amount in demand.placement.requests.items() if is_gpu(name)}
    return table.select_fitting(CapacityKind.FREE, gpu_requests, demand.placement.eligible) if gpu_requests else 0


def _iter_candidate_nodes(table: NodeTable, demand: Demand, resource: str) -> Iterator[Node]:
    """Yields the MAX_CANDIDATE_NODES nodes with the most of `resource` free. Those with stranded GPUs come alone."""
    nodes = (not is_gpu(resource) and select_nodes_with_free_gpus(table, demand)) or demand.placement.eligible
    column, remaining_count = table.get_column(CapacityKind.FREE, resource), MAX_CANDIDATE_NODES
    while nodes and remaining_count > 0:
        emptiest = column.select_at_least(column.compute_max(nodes), nodes)
        yield from table.list_first_nodes(emptiest, remaining_count)
        nodes, remaining_count = nodes & ~emptiest, remaining_count - emptiest.bit_count()


def _get_request(pod: Pod, resource: str) -> int:
    return ONE_POD if resource == "pods" else pod.spec.requests.get(resource, 0)
