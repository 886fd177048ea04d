"""Finds the control plane nodes that are closed to a pod by design, so that no diagnosis proposes to open one."""

import re
from collections.abc import Iterable

from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.taint_index import RESERVED, LayeredMasks, get_key_group
from gpustall.core.text import format_list
from gpustall.domain.constraints import Requirement, SelectorTerm
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import is_gpu

# These describe the machine, so a pod that requires one does not thereby target the control plane.
_MACHINE_LABEL = re.compile(r"(?:beta\.)?kubernetes\.io/(?:os|arch)|(?:topology|node)\.kubernetes\.io/.*")


def select_closed_control_plane(
    table: NodeTable, spec: PodSpec, terms: Iterable[SelectorTerm], untolerated: LayeredMasks
) -> NodeMask:
    """Returns the cordoned or reserved control plane nodes that the pod does not target.

    `terms` are its nodeSelector and its affinity terms. A pod targets the nodes that have a label with an accepted
    value, if no worker has one. In a cluster with no workers, the result is empty.
    """
    if not (nodes := table.control_plane) or nodes == table.all_nodes:
        return 0
    nodes &= merge_masks(
        table.taints.select_by_group(group, untolerated) for group in (RESERVED, get_key_group(taints.CORDON.key))
    )
    for term in terms if nodes else ():
        by_key: dict[str, NodeMask] = {}
        for requirement in (requirement for requirement in term if not _MACHINE_LABEL.fullmatch(requirement.key)):
            with_key = table.labels.select_matching(Requirement(requirement.key, "Exists", ()))
            by_key[requirement.key] = by_key.get(requirement.key, with_key) & table.labels.select_matching(requirement)
        nodes &= ~merge_masks(selected for selected in by_key.values() if not selected & ~table.control_plane)
    # A node that has the requested devices is meant for such pods, whatever its role.
    for resource in spec.requests:
        nodes &= ~table.by_resource.get(resource, 0) if "/" in resource else nodes
        nodes &= ~table.with_outage if is_gpu(resource) else nodes
    return nodes


def describe_closed_control_plane(table: NodeTable, spec: PodSpec, nodes: NodeMask) -> str:
    """Returns a line of evidence about `nodes`, which match the pod's labels."""
    (first,) = table.list_first_nodes(nodes, 1)
    states = [
        "cordoned" if taint == taints.CORDON else f"tainted {taints.format_taint(taint)}"
        for taint in taints.list_blocking_taints(first)
        if not taints.is_tolerated(taint, spec.constraints.tolerations)
    ]
    more = f" and {nodes.bit_count() - 1:,} more" if nodes.bit_count() > 1 else ""
    return f"The control plane is not meant for this pod: {first.name} ({format_list(states)}){more}."
