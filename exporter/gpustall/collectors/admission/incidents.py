"""Decides which nodes' admission failures can be one fault, and describes such an incident."""

from gpustall.analysis.capacity import find_gpu_deficit, has_gpus
from gpustall.analysis.node_health import list_pressure_types
from gpustall.analysis.node_incidents import Incident, NodeFault, build_aggregate_problem
from gpustall.analysis.rejections import NO_DEVICE_CAUSES
from gpustall.collectors.admission import causes
from gpustall.core.text import format_list
from gpustall.domain.findings import Severity
from gpustall.domain.nodes import Node
from gpustall.domain.problems import Problem

# A fault shows only when a node is next assigned a pod, so the nodes of one incident start at different times.
_MAX_GAP_SECONDS = 1800.0


def find_node_fault(problem: Problem, node: Node | None) -> NodeFault | None:
    """Returns `problem` as a candidate for an incident, or None unless it blocks a node that is in service."""
    if problem.severity is not Severity.CRITICAL or not problem.node:
        return None
    if node and (node.is_cordoned or _is_explained_by_capacity(problem.cause.name, node)):
        return None
    return NodeFault(problem, None, problem.since, _MAX_GAP_SECONDS)


def _is_explained_by_capacity(cause: str, node: Node) -> bool:
    """Returns whether the capacity collector has the cause of these rejections, and so also has their aggregate."""
    if not has_gpus(node):
        return False
    if cause == "node_pressure":
        return bool(list_pressure_types(node))
    return cause in NO_DEVICE_CAUSES and find_gpu_deficit(node) is not None


def build_incident_problem(incident: Incident) -> Problem:
    cause, names = incident.faults[0].problem.cause.name, [fault.problem.node for fault in incident.faults]
    nodes = f"{len(names):,} nodes ({format_list(names, 3)})"
    if cause == "admission_stuck":
        return build_aggregate_problem(incident, f"{nodes} are Ready, but do not pick up the pods bound to them.")
    return build_aggregate_problem(incident, f"{nodes} keep rejecting pods. On each, {causes.CLAUSES[cause]}.")
