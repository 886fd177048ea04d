"""Distinguishes a request that can never fit from one that waits for free capacity."""

from gpustall.analysis.gpus import count_node_gpus, get_gpu_resource_name
from gpustall.analysis.outlook import sort_gpus_first
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import (
    GANG_SUBJECT,
    MAX_LISTED_NODES,
    Fix,
    SchedulingDiagnosis,
    Shortage,
)
from gpustall.analysis.scheduling.explanations import describe_need, describe_request
from gpustall.analysis.scheduling.node_table import CapacityKind, NodeTable
from gpustall.analysis.scheduling.placement import Placement
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.nodes import NODES
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import Amounts, format_amount, get_shortage_cause, is_gpu


def count_fitting_pods(table: NodeTable, kind: CapacityKind, requests: Amounts, nodes: NodeMask, limit: int) -> int:
    """Returns how many pods with `requests` fit on `nodes`. It stops counting once it reaches `limit`."""
    total = pods_per_node = 0
    while total < limit and nodes:
        pods_per_node += 1
        nodes = table.select_fitting(kind, requests, nodes, pods_per_node)
        total += nodes.bit_count()
    return total


def diagnose_too_large(
    table: NodeTable, spec: PodSpec, placement: Placement, nodes: NodeMask, kind: CapacityKind
) -> SchedulingDiagnosis:
    """Diagnoses a pod that fits none of `nodes`."""
    max_amounts = []
    for resource in sort_gpus_first(placement.requests):
        column, amount = table.get_column(kind, resource), placement.requests[resource]
        if fitting := column.select_at_least(amount, nodes):
            nodes = fitting
        else:
            largest = column.compute_max(nodes)
            max_amounts.append((resource, largest))
            nodes = column.select_at_least(largest, nodes)
    resource, largest = max_amounts[0]
    evidence = [
        f"The pod also needs {describe_request(spec, name)}, and only {format_amount(name, max_amount)} fits."
        for name, max_amount in max_amounts[1:]
    ]
    if largest:
        is_reduced = largest < table.get_column(CapacityKind.ALLOCATABLE, resource).compute_max(nodes)
        explanation = (
            f"{describe_need(spec, resource)}, and the largest eligible node has {format_amount(resource, largest)}"
        )
        explanation += " left after its DaemonSet pods" if is_reduced else ""
    else:
        explanation = f"no eligible node advertises {resource}" if resource != "pods" else "the nodes' maxPods is 0"
        # A device plugin that has lost its devices leaves the resource listed, at zero.
        nodes = placement.usable & table.by_resource.get(resource, 0)
        if nodes and "/" in resource:
            evidence.append(
                f"{resource} is listed with none allocatable on {format_list(table.list_first_names(nodes, 5))}."
            )
        elif "/" in resource and 0 < placement.usable.bit_count() <= MAX_LISTED_NODES:
            names = format_list(table.list_names_if_few(placement.usable))
            evidence.append(f"The pod's selector and tolerations allow {names}, where no device plugin has listed it.")
    depends_on = _list_silent_plugin_nodes(table, placement, resource) if is_gpu(resource) and not largest else ()
    if tainted_count := (placement.matching & placement.large_enough & ~placement.untainted).bit_count():
        evidence.append(
            f"{format_count(tainted_count, 'node is', 'nodes are')} large enough, but tainted, cordoned or NotReady."
        )
    return SchedulingDiagnosis(
        cause=WaitCause(get_shortage_cause(resource)),
        outlook=Outlook.STUCK,
        explanation=explanation,
        resource=resource,
        shortage=Shortage.TOO_LARGE,
        evidence=tuple(evidence),
        nodes=table.list_names_if_few(nodes),
        depends_on=depends_on,
        fix=Fix(
            node="".join(table.list_first_names(nodes, 1)) if "/" in resource and not largest else "",
            requests=tuple(max_amounts),
        ),
    )


def _list_silent_plugin_nodes(table: NodeTable, placement: Placement, resource: str) -> tuple[str, ...]:
    """Returns references to the usable nodes that may offer `resource` once their device plugin works.

    A node that offers some of its GPUs, or has another vendor's, would not.
    """
    vendor = resource.partition("/")[0]
    return tuple(
        NODES.reference(node)
        for node in table.list_first_nodes(placement.usable & table.with_outage, MAX_LISTED_NODES)
        if not count_node_gpus(node).allocatable and get_gpu_resource_name(node).partition("/")[0] == vendor
    )


def find_limiting_resource(
    table: NodeTable, kind: CapacityKind, requests: Amounts, nodes: NodeMask, pod_count: int
) -> str:
    """Returns the first resource, scarcest first, with which fewer than `pod_count` pods fit."""
    partial_requests = {}
    for resource in sort_gpus_first(requests):
        partial_requests[resource] = requests[resource]
        if count_fitting_pods(table, kind, partial_requests, nodes, pod_count) < pod_count:
            break
    return resource


def diagnose_gang_too_large(
    table: NodeTable, spec: PodSpec, placement: Placement, kind: CapacityKind, pod_count: int
) -> SchedulingDiagnosis | None:
    """Returns a diagnosis if `pod_count` pods with `spec` would not fit even if all other work ended, or None."""
    fitting_count = count_fitting_pods(table, kind, placement.requests, placement.eligible, pod_count)
    if fitting_count >= pod_count:
        return None
    resource = find_limiting_resource(table, kind, placement.requests, placement.eligible, pod_count)
    return SchedulingDiagnosis(
        cause=WaitCause(get_shortage_cause(resource)),
        outlook=Outlook.STUCK,
        explanation=f"{describe_need(spec, resource, pod_count)}, and the eligible nodes can hold only "
        f"{fitting_count:,}, even when empty",
        resource=resource,
        shortage=Shortage.TOO_LARGE,
        nodes=table.list_names_if_few(placement.eligible),
        subject=GANG_SUBJECT,
    )


def diagnose_shortage(
    table: NodeTable, spec: PodSpec, placement: Placement, pod_count: int
) -> SchedulingDiagnosis | None:
    """Returns a diagnosis if the nodes now lack the free capacity for `pod_count` pods with `spec`, or None."""
    requests, eligible = placement.requests, placement.eligible
    if count_fitting_pods(table, CapacityKind.FREE, requests, eligible, pod_count) >= pod_count:
        return None
    resource = find_limiting_resource(table, CapacityKind.FREE, requests, eligible, pod_count)
    other_requests = {name: amount for name, amount in requests.items() if name != resource}
    # Free capacity on nodes that are too small for this one resource is fragmentation too.
    nodes = table.select_fitting(CapacityKind.ALLOCATABLE, other_requests, placement.usable)
    column = table.get_column(CapacityKind.FREE, resource)
    free = column.compute_sum(nodes)
    is_enough = free >= requests[resource] * pod_count
    if free:
        amount, max_free = format_amount(resource, free), format_amount(resource, column.compute_max(nodes))
        state = f"{amount} {'are' if amount.isdigit() and amount != '1' else 'is'} free, at most {max_free} on any node"
    else:
        state = "The eligible nodes have none free"
    return SchedulingDiagnosis(
        cause=WaitCause(get_shortage_cause(resource)),
        outlook=Outlook.QUEUED,
        explanation=f"{describe_need(spec, resource, pod_count)}"
        f"{' on one node' if pod_count == 1 and free else ''}. {state}",
        resource=resource,
        shortage=Shortage.FRAGMENTED if is_enough else Shortage.FULL,
        nodes=table.list_names_if_few(eligible),
    )
