"""Which nodes a pod's spec allows, filter by filter."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.control_plane import select_closed_control_plane
from gpustall.analysis.scheduling.node_table import ONE_POD, CapacityKind, NodeTable
from gpustall.analysis.scheduling.taint_index import LayeredMasks
from gpustall.domain.constraints import Requirement, SelectorTerm
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.resources import Amounts


@dataclass(frozen=True)
class Placement:
    # The requests that are checked against nodes, including the pod's own slot.
    requests: Amounts
    # Both exclude the control plane nodes that are closed to the pod.
    matching_selector: NodeMask
    matching_affinity: NodeMask
    # The nodes that they exclude for that reason, and those of them that match both.
    closed_control_plane: NodeMask
    matching_control_plane: NodeMask
    untolerated: LayeredMasks
    # Those with no untolerated taint, and those that are large enough, whatever their labels.
    untainted: NodeMask
    large_enough: NodeMask

    @property
    def matching(self) -> NodeMask:
        return self.matching_selector & self.matching_affinity

    @property
    def usable(self) -> NodeMask:
        return self.matching & self.untainted

    @property
    def eligible(self) -> NodeMask:
        """The nodes that would take the pod if they were empty."""
        return self.usable & self.large_enough


def get_scheduling_signature(spec: PodSpec) -> Hashable:
    """Returns a value that is equal for specs with the same requests and the same eligible nodes."""
    constraints = spec.constraints
    return *spec.requests.items(), *spec.node_selector.items(), constraints.node_terms, constraints.tolerations


def build_selector_term(spec: PodSpec) -> SelectorTerm:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(spec.node_selector.items()))


def list_label_keys(spec: PodSpec) -> list[str]:
    """Returns the keys of the node labels that `spec` selects on."""
    return [
        *spec.node_selector,
        *(requirement.key for term in spec.constraints.node_terms or () for requirement in term),
    ]


def select_matching_all(table: NodeTable, requirements: Iterable[Requirement]) -> NodeMask:
    nodes = table.all_nodes
    for requirement in requirements:
        nodes &= table.labels.select_matching(requirement)
    return nodes


def compute_placement(table: NodeTable, spec: PodSpec, resources: Iterable[str]) -> Placement:
    """Returns the nodes that pass each filter for `spec`. It checks only the requests for `resources`."""
    requests = {name: ONE_POD if name == "pods" else spec.requests[name] for name in sorted(resources)}
    terms, tolerations = spec.constraints.node_terms, spec.constraints.tolerations
    untolerated = table.taints.select_untolerated(tolerations)
    selector = build_selector_term(spec)
    matching_selector = select_matching_all(table, selector)
    # An empty term matches no node.
    matching_affinity = (
        table.all_nodes if terms is None else merge_masks(select_matching_all(table, term) for term in terms if term)
    )
    closed = select_closed_control_plane(table, spec, [selector, *(terms or ())], untolerated)
    return Placement(
        requests=requests,
        matching_selector=matching_selector & ~closed,
        matching_affinity=matching_affinity & ~closed,
        closed_control_plane=closed,
        matching_control_plane=matching_selector & matching_affinity & closed,
        untolerated=untolerated,
        untainted=table.all_nodes & ~merge_masks(untolerated),
        large_enough=table.select_fitting(CapacityKind.ALLOCATABLE, requests, table.all_nodes),
    )
