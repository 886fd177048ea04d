"""Node sets by label, taint and capacity, updated incrementally so that a report iterates over no nodes or pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from itertools import batched, islice

from gpustall.analysis.capacity import Outage, OutageReason, build_repaired_node
from gpustall.analysis.gpus import is_gpu_device
from gpustall.analysis.node_health import list_health_conditions
from gpustall.analysis.scheduling import taints
from gpustall.analysis.scheduling.bit_sliced_index import (
    BitSlicedIndex,
    NodeMask,
    iter_set_bits,
    merge_masks,
    toggle_node,
)
from gpustall.analysis.scheduling.diagnosis_types import MAX_LISTED_NODES
from gpustall.analysis.scheduling.label_index import LabelIndex
from gpustall.analysis.scheduling.taint_index import TaintIndex
from gpustall.core.cooperative import Task
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import PODS, Pod, is_node_daemon
from gpustall.domain.resources import Amounts, is_gpu
from gpustall.domain.snapshot import Snapshot

ONE_POD = 1000
# Building a column again is cheaper than changing more of its nodes than this.
_MAX_COLUMN_CHANGES = 1000
# A mask of up to this many nodes is read node by node.
MAX_SPARSE_NODES = 16
_NAMES_PER_BLOCK = 64


class CapacityKind(IntEnum):
    ALLOCATABLE = auto()
    # ALLOCATABLE minus the requests of DaemonSet and static pods, which never leave.
    ATTAINABLE = auto()
    # ATTAINABLE minus the requests of idle pods.
    ATTAINABLE_WITH_IDLE_PODS = auto()
    # What would be attainable if the node's outage ended.
    REPAIRED = auto()
    FREE = auto()
    FREE_WITHOUT_IDLE_PODS = auto()
    # With the outage ended and the idle pods gone.
    FREE_IF_REPAIRED = auto()


_BASIC_KINDS = (CapacityKind.ALLOCATABLE, CapacityKind.ATTAINABLE, CapacityKind.FREE)
_FREE_KINDS = (CapacityKind.FREE, CapacityKind.FREE_WITHOUT_IDLE_PODS, CapacityKind.FREE_IF_REPAIRED)
_REPAIRED_KINDS = (CapacityKind.REPAIRED, CapacityKind.FREE_IF_REPAIRED)
_IDLE_POD_SIGNS = {
    CapacityKind.ATTAINABLE_WITH_IDLE_PODS: -1,
    CapacityKind.FREE_WITHOUT_IDLE_PODS: 1,
    CapacityKind.FREE_IF_REPAIRED: 1,
}
# A node whose number of GPUs is unknown may be large enough for any pod.
_UNKNOWN_SIZE = 64_000


def _get_repaired_allocatable(outage: Outage) -> Amounts:
    allocatable = build_repaired_node(outage).allocatable
    return (
        allocatable
        if outage.installed_gpus
        else {r: _UNKNOWN_SIZE if is_gpu_device(r) else n for r, n in allocatable.items()}
    )


def _get_outage_signature(outage: Outage | None) -> object:
    return outage and (outage.reason, outage.gpus, outage.installed_gpus, outage.is_transient)


def _get_allocation(pod: Pod) -> tuple[str, Amounts, bool] | None:
    """Returns the node, the requests and `is_node_daemon` of a pod that occupies a node, or None."""
    if not pod.node or pod.is_finished:
        return None
    return pod.node, pod.spec.requests, is_node_daemon(pod)


def _get_node_signature(node: Node) -> object:
    return (
        node.taints,
        node.is_cordoned,
        node.capacity,
        node.allocatable,
        [c.type for c in list_health_conditions(node)],
        not node.ready and [(c.status, c.reason) for c in node.conditions if c.type == "Ready"],
        taints.is_control_plane_node(node),
    )


class NodeTable:
    def __init__(self, snapshot: Snapshot) -> None:
        self.all_nodes: NodeMask = 0
        self.with_gpus: NodeMask = 0
        self.control_plane: NodeMask = 0
        self.taints = TaintIndex()
        self.by_resource: dict[str, NodeMask] = {}
        # As of the last `set_outages` and `set_idle_pods`. `with_persistent_outage` excludes transient outages.
        self.outages: Mapping[str, Outage] = {}
        self.with_outage: NodeMask = 0
        self.with_persistent_outage: NodeMask = 0
        # Those of `with_persistent_outage` that are not merely cordoned.
        self.with_fault: NodeMask = 0
        self.idle_pods: Mapping[str, Sequence[Pod]] = {}
        self.with_idle_pods: NodeMask = 0
        # The nodes with an idle pod that is past its grace period.
        self.with_confirmed_idle_pods: NodeMask = 0
        # The nodes with an idle pod that is not merely slow to start.
        self.with_failing_idle_pods: NodeMask = 0
        # As of the last `set_suspected_nodes`.
        self.with_suspected_fault: NodeMask = 0
        self._repaired: dict[str, Amounts] = {}
        self._repaired_resources: set[str] = set()
        self._outages_revision = 0
        self.peak_node_count = 0
        self.running_pod_count = 0
        # `revision` increases when a node changes in more than its labels, and `usage_revision` when its pods do.
        self.revision = 0
        self.usage_revision = 0
        self._nodes: list[Node | None] = []
        self._node_indexes: dict[str, int] = {}
        # The nodes in the order of their names, in blocks.
        self._name_blocks: list[tuple[NodeMask, tuple[int, ...]]] = []
        self._free_indexes: list[int] = []
        self.labels = LabelIndex(self._nodes)
        self._columns: dict[CapacityKind, dict[str, BitSlicedIndex]] = {kind: {} for kind in CapacityKind}
        # False throughout the first list, when nothing can be outdated.
        self._has_columns = False
        # By node: the requests of all pods, and those of the permanent pods.
        self._used: dict[str, defaultdict[str, int]] = {}
        self._used_permanently: dict[str, defaultdict[str, int]] = {}
        self._stale_indexes: dict[CapacityKind, set[int]] = {kind: set() for kind in CapacityKind}
        for node in snapshot.get_store(NODES):
            self._on_node_change(None, node, True)
        snapshot.get_store(NODES).subscribe(self._on_node_change)
        if not snapshot.namespaces:
            for pod in snapshot.get_store(PODS):
                self._on_pod_change(None, pod, True)
            snapshot.get_store(PODS).subscribe(self._on_pod_change)

    def has_resource(self, resource: str) -> bool:
        """Returns whether some node lists `resource`, or would if its device plugin ran."""
        return resource in self.by_resource or resource in self._repaired_resources

    def set_outages(self, outages: Mapping[str, Outage]) -> None:
        if outages == self.outages and self._outages_revision == self.revision:
            return
        for name in self.outages.keys() | outages.keys():
            outage = outages.get(name)
            self.revision += _get_outage_signature(outage) != _get_outage_signature(self.outages.get(name))
            if outage is None:
                del self._repaired[name]
            elif outage != self.outages.get(name):
                self._repaired[name] = _get_repaired_allocatable(outage)
            self._mark_stale(name, _REPAIRED_KINDS)
        self.outages, self._outages_revision = outages, self.revision
        self._repaired_resources = {resource for amounts in self._repaired.values() for resource in amounts}
        self.with_outage = merge_masks(map(self.select_by_name, outages))
        self.with_persistent_outage = merge_masks(
            self.select_by_name(name) for name, outage in outages.items() if not outage.is_transient
        )
        self.with_fault = self.with_persistent_outage & merge_masks(
            self.select_by_name(name) for name, outage in outages.items() if outage.reason is not OutageReason.CORDONED
        )

    def set_suspected_nodes(self, names: Iterable[str]) -> None:
        suspected = merge_masks(map(self.select_by_name, names))
        self.revision += suspected != self.with_suspected_fault
        self.with_suspected_fault = suspected

    def set_idle_pods(
        self, by_node: Mapping[str, Sequence[Pod]], failing_nodes: Iterable[str], confirmed_nodes: Iterable[str]
    ) -> None:
        masks = [merge_masks(map(self.select_by_name, names)) for names in (failing_nodes, confirmed_nodes)]
        self.usage_revision += masks != [self.with_failing_idle_pods, self.with_confirmed_idle_pods]
        self.with_failing_idle_pods, self.with_confirmed_idle_pods = masks
        for name in self.idle_pods.keys() | by_node.keys():
            if by_node.get(name) != self.idle_pods.get(name):
                self.usage_revision += 1
                self._mark_stale(name, _IDLE_POD_SIGNS)
        self.idle_pods, self.with_idle_pods = by_node, merge_masks(map(self.select_by_name, by_node))

    def build_column(self, by_name: Mapping[str, int]) -> BitSlicedIndex:
        return BitSlicedIndex([by_name.get(node.name, 0) if node else 0 for node in self._nodes])

    def select_by_name(self, name: str) -> NodeMask:
        return 1 << self._node_indexes[name] if name in self._node_indexes else 0

    def iter_nodes(self, nodes: NodeMask) -> Iterator[Node]:
        return (node for index in iter_set_bits(nodes) if (node := self._nodes[index]))

    def list_first_nodes(self, nodes: NodeMask, limit: int) -> list[Node]:
        """Returns the first `limit` of `nodes` by name, so that the result does not depend on arrival order."""
        if nodes.bit_count() <= MAX_SPARSE_NODES:
            return sorted(self.iter_nodes(nodes), key=lambda node: node.name)[:limit]
        if not self._name_blocks:
            ordered = [index for _, index in sorted(self._node_indexes.items())]
            blocks = batched(ordered, _NAMES_PER_BLOCK, strict=False)
            self._name_blocks = [(merge_masks(1 << index for index in block), block) for block in blocks]
        sorted_nodes = (
            node
            for mask, block in self._name_blocks
            if mask & nodes
            for index in block
            if nodes >> index & 1 and (node := self._nodes[index])
        )
        return list(islice(sorted_nodes, limit))

    def list_first_names(self, nodes: NodeMask, limit: int) -> list[str]:
        return [node.name for node in self.list_first_nodes(nodes, limit)]

    def list_names_if_few(self, nodes: NodeMask) -> tuple[str, ...]:
        return tuple(self.list_first_names(nodes, MAX_LISTED_NODES)) if nodes.bit_count() <= MAX_LISTED_NODES else ()

    def get_column(self, kind: CapacityKind, resource: str) -> BitSlicedIndex:
        if not self.has_resource(resource):
            return BitSlicedIndex()
        if self._stale_indexes[kind]:
            self._update_columns(kind)
        columns = self._columns[kind]
        if resource not in columns:
            self._has_columns = True
            columns[resource] = BitSlicedIndex([self.get_amount(node, kind, resource) for node in self._nodes])
        return columns[resource]

    def build_columns(self, resources: Iterable[str]) -> Task[None]:
        """Builds the missing columns, yielding after each.

        The first diagnosis would otherwise build a dozen at once.
        """
        for resource in self.by_resource.keys() & {"pods", *resources}:
            for kind in CapacityKind if self.with_outage or self.with_idle_pods else _BASIC_KINDS:
                if resource not in self._columns[kind] or self._stale_indexes[kind]:
                    self.get_column(kind, resource)
                    yield

    def select_fitting(self, kind: CapacityKind, requests: Amounts, nodes: NodeMask, pod_count: int = 1) -> NodeMask:
        for resource, amount in requests.items():
            nodes = nodes and self.get_column(kind, resource).select_at_least(amount * pod_count, nodes)
        return nodes

    def get_amount(self, node: Node | None, kind: CapacityKind, resource: str) -> int:
        if node is None:
            return 0
        allocatable = self._repaired.get(node.name, node.allocatable) if kind in _REPAIRED_KINDS else node.allocatable
        amount = allocatable.get(resource, 0)
        if kind is not CapacityKind.ALLOCATABLE:
            used = (self._used if kind in _FREE_KINDS else self._used_permanently).get(node.name)
            amount -= used.get(resource, 0) if used else 0
        if kind in _IDLE_POD_SIGNS:
            for pod in self.idle_pods.get(node.name, ()):
                amount += _IDLE_POD_SIGNS[kind] * (
                    ONE_POD if resource == "pods" else pod.spec.requests.get(resource, 0)
                )
        return max(0, amount)

    def _mark_stale(self, name: str, kinds: Iterable[CapacityKind]) -> None:
        if (index := self._node_indexes.get(name)) is not None:
            for kind in kinds:
                self._stale_indexes[kind].add(index)

    def _update_columns(self, kind: CapacityKind) -> None:
        columns, stale_indexes = self._columns[kind], self._stale_indexes[kind]
        for resource, column in list(columns.items()):
            if not self.has_resource(resource) or len(stale_indexes) > _MAX_COLUMN_CHANGES:
                del columns[resource]
                continue
            for index in stale_indexes:
                column.set(index, self.get_amount(self._nodes[index], kind, resource))
        stale_indexes.clear()

    def _on_node_change(self, old: Node | None, new: Node | None, is_initial: bool) -> None:
        if old is None or new is None:
            self._name_blocks = []
        elif _get_node_signature(old) == _get_node_signature(new):
            index = self._node_indexes[new.name]
            self._nodes[index] = new
            self.labels.replace_node(old, new, 1 << index)
            return
        self.revision += 1
        if old is not None:
            index = self._node_indexes.pop(old.name)
            self._toggle_node(old, index)
            self._nodes[index] = None
            self._free_indexes.append(index)
        if new is not None:
            if not self._free_indexes:
                self._free_indexes.append(len(self._nodes))
                self._nodes.append(None)
            index = self._node_indexes[new.name] = self._free_indexes.pop()
            self._nodes[index] = new
            self._toggle_node(new, index)
            self.peak_node_count = max(self.peak_node_count, len(self._node_indexes))
        self.labels.replace_node(old, new, 1 << index)

    def _toggle_node(self, node: Node, index: int) -> None:
        """Adds `node` to its sets, or removes it from them if present."""
        bit = 1 << index
        for stale_indexes in self._stale_indexes.values() if self._has_columns else ():
            stale_indexes.add(index)
        self.all_nodes ^= bit
        if any(amount and is_gpu(resource) for resource, amount in node.capacity.items()):
            self.with_gpus ^= bit
        if taints.is_control_plane_node(node):
            self.control_plane ^= bit
        self.taints.toggle(taints.list_blocking_taints(node), bit)
        for resource in node.allocatable:
            toggle_node(self.by_resource, resource, bit)

    def _on_pod_change(self, old: Pod | None, new: Pod | None, is_initial: bool) -> None:
        before = after = None
        if old is not None:
            self.running_pod_count -= old.phase == "Running"
            before = _get_allocation(old)
        if new is not None:
            self.running_pod_count += new.phase == "Running"
            after = _get_allocation(new)
        if before != after:
            self.usage_revision += 1
            if before:
                self._update_usage(*before, -1)
            if after:
                self._update_usage(*after, 1)

    def _update_usage(self, node: str, requests: Amounts, is_permanent: bool, sign: int) -> None:
        if self._has_columns:
            self._mark_stale(node, CapacityKind if is_permanent else _FREE_KINDS)
        for by_node in (self._used, self._used_permanently) if is_permanent else (self._used,):
            used = by_node.get(node) or by_node.setdefault(node, defaultdict(int))
            for resource, amount in requests.items():
                used[resource] += sign * amount
            used["pods"] += sign * ONE_POD
            if not used["pods"]:
                del by_node[node]
