"""Decides which nodes are in the pool of work that has no pods yet, and what a repair would add to them."""

from typing import NamedTuple

from gpustall.analysis.capacity import build_repaired_node, diagnose_outage
from gpustall.analysis.node_health import is_removal_taint, list_health_taints
from gpustall.analysis.scheduling.taints import is_integer, is_tolerated, list_blocking_taints, reserves_node
from gpustall.domain.constraints import NODE_NAME_KEY, Requirement, SelectorTerm, Toleration
from gpustall.domain.nodes import Node
from gpustall.domain.pod_spec import PodSpec


class NodePool(NamedTuple):
    """The nodes that a pod template may use, whatever their health."""

    labels: tuple[tuple[str, str], ...]
    tolerations: tuple[Toleration, ...]
    # Required node affinity, or None.
    node_terms: tuple[SelectorTerm, ...] | None

    def has_node(self, node: Node) -> bool:
        if any(node.labels.get(key) != value for key, value in self.labels):
            return False
        if self.node_terms is not None and not any(_matches_term(term, node) for term in self.node_terms):
            return False
        reserving_taints = filter(reserves_node, list_blocking_taints(node))
        return all(is_tolerated(taint, self.tolerations) for taint in reserving_taints)


def build_pod_pool(spec: PodSpec) -> NodePool:
    return NodePool(tuple(spec.node_selector.items()), spec.constraints.tolerations, spec.constraints.node_terms)


def is_schedulable(node: Node) -> bool:
    return node.ready and not node.is_cordoned and not list_health_taints(node)


def repair_node(node: Node) -> Node:
    """Returns `node` as it would be back in service. A node that is being removed is returned unchanged."""
    if node.deleted is not None or any(is_removal_taint(taint.key) for taint in node.taints):
        return node
    # The second call covers a node that advertises no GPUs, and keeps its resources as they are.
    outage = diagnose_outage(node, 0) or diagnose_outage(node, 0, expected_gpus=1, uses_dra=True)
    return build_repaired_node(outage) if outage else node


def _matches_term(term: SelectorTerm, node: Node) -> bool:
    return bool(term) and all(_matches_requirement(requirement, node) for requirement in term)


def _matches_requirement(requirement: Requirement, node: Node) -> bool:
    if requirement.key == NODE_NAME_KEY:
        return requirement.matches({NODE_NAME_KEY: node.name})
    if requirement.operator not in ("Gt", "Lt"):
        return requirement.matches(node.labels)
    value, bound = node.labels.get(requirement.key, ""), next(iter(requirement.values), "")
    if not (is_integer(value) and is_integer(bound)):
        return False
    return int(value) > int(bound) if requirement.operator == "Gt" else int(value) < int(bound)
