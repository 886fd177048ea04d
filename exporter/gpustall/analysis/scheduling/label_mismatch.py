"""Diagnoses a pod whose selector and affinity match no node."""

from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.placement import Placement, build_selector_term
from gpustall.core.text import format_list
from gpustall.domain.constraints import NODE_NAME_KEY, Requirement, SelectorTerm
from gpustall.domain.findings import Outlook
from gpustall.domain.pod_spec import PodSpec

_SYSTEM_DOMAINS = ("kubernetes.io", "nvidia.com", "cloud.google.com", "amazonaws.com", "azure.com", "karpenter.sh")


def diagnose_label_mismatch(table: NodeTable, spec: PodSpec, placement: Placement) -> SchedulingDiagnosis:
    selector = build_selector_term(spec)
    cause = WaitCause.NODE_AFFINITY if placement.matching_selector else WaitCause.NODE_SELECTOR
    terms = [term for term in spec.constraints.node_terms or () if term]
    if cause == WaitCause.NODE_AFFINITY and not terms:
        return SchedulingDiagnosis(
            cause=cause, outlook=Outlook.STUCK, explanation="the pod's node affinity has only empty terms"
        )

    candidates = placement.untainted & placement.large_enough
    workers = table.all_nodes & ~placement.closed_control_plane
    # The part that is not at fault goes first, so that the nearest nodes are those that meet it.
    combined_terms = [selector + term if cause == WaitCause.NODE_AFFINITY else term + selector for term in terms] or [
        selector
    ]
    attempts = [
        (combined_term, *_select_nearest_nodes(table, combined_term, candidates or workers))
        for combined_term in combined_terms
    ]
    combined_term, nearest, unmet = min(attempts, key=lambda attempt: len(attempt[2]))

    failing_term = selector if cause == WaitCause.NODE_SELECTOR else combined_term
    absent = [requirement for requirement in failing_term if not table.labels.select_matching(requirement) & workers]
    is_met_by_control_plane = placement.matching_control_plane or any(map(table.labels.select_matching, absent))
    noun = "worker node" if is_met_by_control_plane else "node"
    if absent and absent[0].key == NODE_NAME_KEY and absent[0].operator == "In":
        explanation = f"the pod's node affinity names node {format_list(absent[0].values)}, which does not exist"
    elif absent:
        verb = "has the label" if all(requirement.operator in ("In", "Exists") for requirement in absent) else "matches"
        explanation = f"no {noun} {verb} {format_list(map(str, absent))}"
    else:
        explanation = f"no single {noun} matches all of {format_list(map(str, failing_term))}"

    keys = tuple(dict.fromkeys(requirement.key for requirement in absent or unmet if requirement.key != NODE_NAME_KEY))
    (node,) = table.list_first_nodes(nearest, 1)
    # Changing or removing a label would take the node from the workloads that select it by that label.
    labels = ["" if requirement.key in node.labels else _format_new_label(requirement) for requirement in unmet]
    # Two requirements on one key would undo each other.
    can_label = (
        candidates
        and all(labels)
        and all(sum(r.key == requirement.key for r in combined_term) == 1 for requirement in unmet)
    )
    fix = Fix(node=node.name, labels=tuple(labels), keys=keys) if can_label else Fix(keys=keys)
    corrected_selector = [
        (requirement.key, _find_case_variant(table, requirement))
        for requirement in absent
        if cause is WaitCause.NODE_SELECTOR
    ]
    if corrected_selector and all(value for _, value in corrected_selector):
        fix = Fix(keys=keys, selector=tuple(corrected_selector))
    return SchedulingDiagnosis(
        cause=cause,
        outlook=Outlook.STUCK,
        explanation=explanation,
        evidence=tuple(_describe_label_values(table, key) for key in keys[:5]),
        subject=",".join(str(requirement) for requirement in failing_term if requirement.key != NODE_NAME_KEY),
        fix=fix,
    )


def _select_nearest_nodes(
    table: NodeTable, requirements: SelectorTerm, nodes: NodeMask
) -> tuple[NodeMask, list[Requirement]]:
    """Returns the subset of `nodes` that is closest to `requirements`, and the requirements that it fails."""
    unmet = []
    for requirement in requirements:
        if matching := nodes & table.labels.select_matching(requirement):
            nodes = matching
        else:
            unmet.append(requirement)
    for requirement in unmet:
        # A node without the label can be given it.
        nodes = nodes & table.labels.select_matching(Requirement(requirement.key, "DoesNotExist", ())) or nodes
    return nodes, unmet


def is_system_label(key: str) -> bool:
    """Returns whether the label `key` describes the machine, so that an operator must not set it."""
    domain = key.rpartition("/")[0]
    return key == NODE_NAME_KEY or (domain.endswith(_SYSTEM_DOMAINS) and not domain.startswith("node-role."))


def _format_new_label(requirement: Requirement) -> str:
    if is_system_label(requirement.key):
        return ""
    if requirement.operator == "Exists":
        return f"{requirement.key}=true"
    return f"{requirement.key}={requirement.values[0]}" if requirement.operator == "In" and requirement.values else ""


def _find_case_variant(table: NodeTable, requirement: Requirement) -> str:
    """Returns a value in use that differs only in case, or "". Any other difference may mean other hardware."""
    (values, _), expected = table.labels.get_values(requirement.key), requirement.values[0]
    return next((value for value in values if value != expected and value.lower() == expected.lower()), "")


def _describe_label_values(table: NodeTable, key: str) -> str:
    values, count = table.labels.get_values(key)
    if not count:
        return f"No node has the label {key}."
    more = f" and {count - len(values):,} more" if count > len(values) else ""
    return f"Nodes have these values of {key}: {', '.join(values)}{more}."
