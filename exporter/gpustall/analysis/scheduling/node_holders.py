"""The pods on each node, and the capacity that a node has once some of them have ended."""

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from gpustall.analysis.outlook import OWN_PODS, WAITING_GANG, Ending, Holder, Lifetime
from gpustall.analysis.pod_lifetimes import PodLifetimes, classify_pod
from gpustall.analysis.scheduling.bit_sliced_index import BitSlicedIndex, NodeMask, merge_masks
from gpustall.analysis.scheduling.node_table import ONE_POD, NodeTable
from gpustall.core.cooperative import Task
from gpustall.domain.hpas import HPAS, Hpa, get_scalable_target
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.ownership import get_owner_bucket, iter_owned_candidates
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import Amounts
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import REPLICA_SETS, ReplicaSet

NOT_RUNNING = Lifetime(Ending.NEVER, "not running")
# A query reads this many consecutive node indexes first, which usually is enough.
_FIRST_BATCH_SIZE = 64
_MAX_COLUMNS = 256


class Tier(IntEnum):
    """The holders that are assumed to have left. Each tier includes the previous ones."""

    CAN_END = auto()
    UNKNOWN = auto()
    # Pods that do no work: waiting gangs, and pods that cannot start.
    BLOCKED = auto()
    NEVER = auto()


TIERS = {Ending.CAN_END: Tier.CAN_END, Ending.UNKNOWN: Tier.UNKNOWN, Ending.NEVER: Tier.NEVER}
type Overrides = Mapping[ObjectKey, tuple[Pod, Lifetime]]


@dataclass(slots=True)
class _Column:
    amounts: BitSlicedIndex = field(default_factory=BitSlicedIndex)
    current_nodes: NodeMask = 0


def get_preemption_priority(spec: PodSpec) -> float:
    """Returns the priority below which a pod with `spec` evicts other pods."""
    return spec.priority if spec.can_preempt else -math.inf


def _get_node_name(pod: Pod | None) -> str:
    return pod.node if pod and not pod.is_finished else ""


def _get_signature(pod: Pod) -> object:
    """Returns the attributes that an outlook depends on. A rollout advances when a pod becomes ready."""
    return pod.spec.digest, pod.owner, pod.ready, classify_pod(pod)


class NodeHolders:
    """Classifies a node's pods on first use, and again after they change. Call `start_round` before any query."""

    def __init__(self, snapshot: Snapshot, table: NodeTable) -> None:
        self.table = table
        # Increases when a pod's node, requests or lifetime may have changed. Overrides do not change it.
        self.revision = 0
        self.lifetimes = PodLifetimes(snapshot)
        self._snapshot = snapshot
        # A list takes a fifth of the memory of a store's index.
        self._pods_by_node: dict[str, list[Pod]] = {}
        # By node, the requests of the pods above Tier.CAN_END, by their tier and priority.
        self._usage: dict[str, dict[tuple[Tier, int], Counter[str]]] = {}
        self._columns: dict[tuple[Tier, float, str], _Column] = {}
        self._outdated_nodes: set[str] = set()
        self._changed_workloads: set[tuple[str, str, str]] = set()
        self._overrides: dict[ObjectKey, tuple[Pod, Lifetime]] = {}
        self._readable_kinds: list[bool] = []
        for pod in snapshot.get_store(PODS):
            self._on_pod_change(None, pod, True)
        snapshot.get_store(PODS).get_compact_index(get_owner_bucket)
        snapshot.get_store(PODS).subscribe(self._on_pod_change)
        snapshot.get_store(NODES).subscribe(self._on_node_change)
        snapshot.get_store(HPAS).subscribe(self._on_hpa_change)
        snapshot.get_store(REPLICA_SETS).subscribe(self._on_replica_set_change)

    def start_round(self) -> None:
        self.lifetimes = PodLifetimes(self._snapshot)
        readable_kinds = [self._snapshot.objects(HPAS) is None, self._snapshot.objects(REPLICA_SETS) is None]
        # A LeaderWorkerSet's pods have several owners.
        has_unindexed_change = any(kind == "LeaderWorkerSet" for _, kind, _ in self._changed_workloads)
        if readable_kinds != self._readable_kinds or has_unindexed_change or len(self._columns) > _MAX_COLUMNS:
            self.revision += 1
            self._readable_kinds, self._usage, self._columns = readable_kinds, {}, {}
        for workload in self._changed_workloads:
            for pod in iter_owned_candidates(self._snapshot.get_store(PODS), *workload):
                self._invalidate_node(pod.node)
        self._changed_workloads.clear()

    def classify_nodes(self, nodes: NodeMask) -> Task[None]:
        """Classifies the pods on `nodes` in steps, which a query would do in one."""
        for node in self.table.iter_nodes(nodes):
            if node.name not in self._usage:
                self._get_usage(node.name)
                yield

    def get_pods(self, node: str) -> Sequence[Pod]:
        return self._pods_by_node.get(node, ())

    def set_overrides(self, overrides: Overrides) -> None:
        """Replaces all lifetimes that do not follow from a pod's owners."""
        for key in self._overrides.keys() | overrides.keys():
            if (old := self._overrides.get(key)) != (new := overrides.get(key)):
                self._invalidate_node((old or new or overrides[key])[0].node)
        self._overrides = dict(overrides)

    def override_pods(self, pods: Iterable[Pod], lifetime: Lifetime | None) -> None:
        """Sets the lifetime of `pods`. With None, it follows from their owners again."""
        for pod in pods:
            self._invalidate_node(pod.node)
            if lifetime:
                self._overrides[pod.key] = pod, lifetime
            else:
                self._overrides.pop(pod.key, None)

    def copy_overrides(self) -> Overrides:
        return dict(self._overrides)

    @contextlib.contextmanager
    def assume_lifetime(self, pods: Collection[Pod], lifetime: Lifetime = OWN_PODS) -> Iterator[None]:
        previous = {pod.key: self._overrides[pod.key] for pod in pods if pod.key in self._overrides}
        self.override_pods(pods, lifetime)
        try:
            yield
        finally:
            self.override_pods(pods, None)
            self._overrides.update(previous)

    def get_tier(self, pod: Pod, priority: float = -math.inf) -> Tier:
        """Returns the tier in which `pod` leaves, for a pod that preempts those below `priority`."""
        if pod.spec.priority < priority:
            return Tier.CAN_END
        if self._overrides and (override := self._overrides.get(pod.key)):
            return Tier.BLOCKED if override[1] in (WAITING_GANG, NOT_RUNNING) else TIERS[override[1].ending]
        return TIERS[self.lifetimes.classify(pod).ending]

    def build_holder(self, pod: Pod, pending_spec: PodSpec) -> Holder:
        holder = self.lifetimes.build_holder(pod, pending_spec)
        if override := self._overrides.get(pod.key):
            lifetime = holder.lifetime._replace(ending=override[1].ending, reason=override[1].reason)
            return holder._replace(lifetime=lifetime)
        return holder

    def select_fitting(
        self, requests: Amounts, nodes: NodeMask, tier: Tier, priority: float, pod_count: int = 1
    ) -> NodeMask:
        """Returns the `nodes` with capacity for `pod_count` times `requests` once the pods in `tier` have left."""
        for resource, amount in requests.items():
            nodes = nodes and self._get_column(tier, priority, resource, nodes).select_at_least(
                amount * pod_count, nodes
            )
        return nodes

    def count_fitting_pods(self, requests: Amounts, nodes: NodeMask, tier: Tier, priority: float, limit: int) -> int:
        """Returns how many pods fit, as in `select_fitting`. It stops counting once it reaches `limit`."""
        first_batch = nodes & (((nodes & -nodes) << _FIRST_BATCH_SIZE) - 1)
        total = 0
        for batch in (first_batch, nodes ^ first_batch):
            pods_per_node = 0
            while total < limit and batch:
                pods_per_node += 1
                batch = self.select_fitting(requests, batch, tier, priority, pods_per_node)
                total += batch.bit_count()
        return total

    def sum_capacity(self, resource: str, tier: Tier) -> int:
        """Returns the amount of `resource` on all nodes once the pods in `tier` have left."""
        nodes = self.table.by_resource.get(resource, 0)
        return self._get_column(tier, -math.inf, resource, nodes).compute_sum(nodes)

    def _get_column(self, tier: Tier, priority: float, resource: str, nodes: NodeMask) -> BitSlicedIndex:
        """Returns the capacity by node. Only the values for `nodes` are current."""
        if self._outdated_nodes:
            outdated = merge_masks(map(self.table.select_by_name, self._outdated_nodes))
            self._outdated_nodes.clear()
            for column in self._columns.values():
                column.current_nodes &= ~outdated
        key = tier, priority, resource
        column = self._columns.get(key) or self._columns.setdefault(key, _Column())
        for node in self.table.iter_nodes(nodes & ~column.current_nodes):
            used = sum(
                amounts[resource]
                for (holder_tier, holder_priority), amounts in self._get_usage(node.name).items()
                if holder_tier > tier and holder_priority >= priority
            )
            index = self.table.select_by_name(node.name).bit_length() - 1
            column.amounts.set(index, max(0, node.allocatable.get(resource, 0) - used))
        column.current_nodes |= nodes
        return column.amounts

    def _get_usage(self, node: str) -> Mapping[tuple[Tier, int], Counter[str]]:
        if node not in self._usage:
            usage = self._usage[node] = {}
            for pod in self.get_pods(node):
                if (tier := self.get_tier(pod)) is not Tier.CAN_END:
                    key = tier, pod.spec.priority
                    amounts = usage.get(key) or usage.setdefault(key, Counter())
                    amounts["pods"] += ONE_POD
                    for resource, amount in pod.spec.requests.items():
                        amounts[resource] += amount
        return self._usage[node]

    def _invalidate_node(self, node: str) -> None:
        if self._usage.pop(node, None) is not None:
            self._outdated_nodes.add(node)

    def _on_pod_change(self, old: Pod | None, new: Pod | None, is_initial: bool) -> None:
        old_node, new_node = _get_node_name(old), _get_node_name(new)
        if old and old_node:
            pods = self._pods_by_node[old_node]
            pods.remove(old)
            if not pods:
                del self._pods_by_node[old_node]
        if new and new_node:
            (self._pods_by_node.get(new_node) or self._pods_by_node.setdefault(new_node, [])).append(new)
        if old_node != new_node or (old and new and new_node and _get_signature(old) != _get_signature(new)):
            self.revision += 1
            if self._usage:
                self._invalidate_node(old_node)
                self._invalidate_node(new_node)

    def _on_node_change(self, old: Node | None, new: Node | None, is_initial: bool) -> None:
        if new and self._columns and (old is None or old.allocatable != new.allocatable):
            # A new node can have the index of a deleted one.
            self._outdated_nodes.add(new.name)
        elif old and new is None:
            self._usage.pop(old.name, None)
            self._outdated_nodes.discard(old.name)

    def _on_hpa_change(self, old: Hpa | None, new: Hpa | None, is_initial: bool) -> None:
        targets = {get_scalable_target(hpa) if hpa else None for hpa in (old, new)}
        if len(targets) > 1:
            for target in filter(None, targets):
                self._record_workload_change(*target)

    def _on_replica_set_change(self, old: ReplicaSet | None, new: ReplicaSet | None, is_initial: bool) -> None:
        states = {item and (item.desired_replicas, item.current_replicas, item.revision) for item in (old, new)}
        if len(states) > 1 and (replica_set := new or old):
            self._record_workload_change(replica_set.namespace, REPLICA_SETS.kind, replica_set.name)

    def _record_workload_change(self, namespace: str, kind: str, name: str) -> None:
        self.revision += 1
        if self._usage:
            self._changed_workloads.add((namespace, kind, name))
