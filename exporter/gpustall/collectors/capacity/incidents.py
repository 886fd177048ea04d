"""Decides which outages can be one fault, and describes such an incident."""

from collections import Counter
from collections.abc import Hashable, Mapping

from gpustall.analysis.capacity import UPGRADE_STATE_LABEL, Outage, OutageReason, has_mig_error
from gpustall.analysis.node_health import list_health_conditions, list_health_taints
from gpustall.analysis.node_incidents import Incident, NodeFault, build_aggregate_problem
from gpustall.collectors.capacity.daemons import DaemonStatus
from gpustall.collectors.capacity.timing import may_be_plugin_restart
from gpustall.core.text import format_list
from gpustall.domain.findings import Severity
from gpustall.domain.objects import find_condition
from gpustall.domain.problems import Problem

# The longest time between the failures of two nodes in one incident: in general, and where a rollout explains them.
_MAX_GAP_SECONDS = 300.0
_MAX_ROLLOUT_GAP_SECONDS = 6 * 3600.0
_ZONE_LABEL = "topology.kubernetes.io/zone"
_PREDICATES = {
    OutageReason.UNALLOCATABLE: "have GPUs that are not allocatable",
    OutageReason.NOT_ADVERTISED: "advertise none of their GPUs",
    OutageReason.MISSING: "advertise fewer GPUs than they should have",
    OutageReason.NOT_READY: "are NotReady",
    OutageReason.CORDONED: "have been left cordoned with idle GPUs",
    OutageReason.UNHEALTHY: "report the same fault",
    OutageReason.UPGRADE: "have not completed a driver upgrade",
    OutageReason.MIG_CHANGE: "have not completed a MIG change",
}


def find_node_fault(
    problem: Problem, outage: Outage, daemons: DaemonStatus, start_time: float | None
) -> NodeFault | None:
    """Returns `problem` as a candidate for an incident, or None if nothing can relate it to other nodes."""
    if problem.severity is Severity.INFO:
        return None
    if rollout := _find_rollout_signature(outage, daemons):
        return NodeFault(problem, rollout, start_time, _MAX_ROLLOUT_GAP_SECONDS)
    # Undated hardware faults are independent. Nodes on which no device plugin registers are not.
    if start_time is None and not may_be_plugin_restart(outage, daemons):
        return None
    return NodeFault(problem, _get_symptom(outage), start_time, _MAX_GAP_SECONDS)


def _find_rollout_signature(outage: Outage, daemons: DaemonStatus) -> Hashable:
    if outage.reason is OutageReason.UPGRADE:
        return UPGRADE_STATE_LABEL, outage.node.labels.get(UPGRADE_STATE_LABEL)
    if outage.reason is OutageReason.MIG_CHANGE:
        return "mig"
    if not outage.offers_no_devices:
        return None
    if daemons.failing:
        pod = daemons.failing.pod
        return pod.namespace, pod.owner, daemons.failing.exit_code
    return "mig" if has_mig_error(outage.node) else None


def _get_symptom(outage: Outage) -> str:
    """Returns the condition or taint that distinguishes two faults with one reason, or "" if there is none."""
    node = outage.node
    if outage.reason is OutageReason.NOT_READY and (ready := find_condition(node.conditions, "Ready")):
        return f"Ready={ready.status}"
    if outage.reason is OutageReason.UNHEALTHY:
        conditions = (f"{condition.type}={condition.status}" for condition in list_health_conditions(node))
        return min(conditions, default="") or min((taint.key for taint in list_health_taints(node)), default="")
    return ""


def build_incident_problem(incident: Incident, outages: Mapping[str, Outage]) -> Problem:
    """Builds the aggregate problem. `outages` has each node of `incident`, by name."""
    problems = [fault.problem for fault in incident.faults]
    members = [outages[problem.node] for problem in problems]
    zones = {outage.node.labels.get(_ZONE_LABEL, "") for outage in members}
    zone = f" in zone {min(zones)}" if len(zones) == 1 and all(zones) else ""
    symptoms = [symptom for symptom, _ in Counter(map(_get_symptom, members)).most_common() if symptom]
    summary = f"{len(members):,} GPU nodes{zone} {_PREDICATES[members[0].reason]}"
    summary += f" ({format_list(symptoms, 2)})" if symptoms else ""
    summary += f": {format_list((problem.node for problem in problems), 3)}."
    blames = frozenset().union(*(problem.blames for problem in problems))
    # A failing pod on a few of the nodes does not explain the others.
    is_explained = 2 * sum(bool(problem.blames) for problem in problems) > len(problems)
    return build_aggregate_problem(incident, summary, blames=blames if is_explained else frozenset())
