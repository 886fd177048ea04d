"""Checks a pod's spec against the nodes, and uses the scheduler's message for what Node objects cannot show."""

import copy
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from gpustall.analysis.gpus import is_gpu_device
from gpustall.analysis.outlook import sort_gpus_first
from gpustall.analysis.scheduling import shortages
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask, merge_masks
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.clauses import EXCEEDS_POOL, SELECTOR_OR_AFFINITY, Clause, FilterStage
from gpustall.analysis.scheduling.control_plane import describe_closed_control_plane
from gpustall.analysis.scheduling.demands import ConflictDemand, Demand
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.explanations import describe_need
from gpustall.analysis.scheduling.label_mismatch import diagnose_label_mismatch
from gpustall.analysis.scheduling.message import SchedulerMessage
from gpustall.analysis.scheduling.message_diagnosis import (
    STAGES_AFTER_RESOURCES,
    UNRECOGNISED_DIAGNOSIS,
    build_unknown_diagnosis,
    diagnose_clause,
    diagnose_from_message,
    select_furthest_clause,
)
from gpustall.analysis.scheduling.node_table import CapacityKind, NodeTable
from gpustall.analysis.scheduling.out_of_service import LostCapacityChecker
from gpustall.analysis.scheduling.placement import Placement, compute_placement, list_label_keys
from gpustall.analysis.scheduling.rollouts import RolloutChecker
from gpustall.analysis.scheduling.tainted_nodes import diagnose_taint_blocker, select_taint_blocker
from gpustall.core.cache import Cache
from gpustall.core.text import format_count
from gpustall.domain.findings import Outlook
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.pods import Pod
from gpustall.domain.resources import is_gpu

_CONFLICT_CAUSES = (WaitCause.HOST_PORT, WaitCause.POD_ANTI_AFFINITY)
_USAGE_UNKNOWN_NOTE = "gpustall cannot see every pod, so it cannot tell full nodes from fragmented ones."
_RESERVED_CAPACITY_NOTE = "The room that is free may be reserved for other pods, or needed by the rest of the gang."
_HYPERNODES_NOTE = "gpustall does not read HyperNodes, so it cannot tell whether one is large enough when empty."
_STALE_MESSAGE_NOTE = "If the nodes or their pods have just changed, the scheduler will try the pod again."
_DROPPED_NODES_NOTE = (
    "A scheduler extender can drop nodes without giving a reason. HAMi does so with nodes that lack its label gpu=on, "
    "or that have fewer physical GPUs than the pod requests."
)


@dataclass(frozen=True)
class NodeCheckResult:
    placement: Placement
    # Set where no node would take the pod even if it were empty.
    blocker: SchedulingDiagnosis | None


@dataclass(frozen=True, kw_only=True)
class NodeChecker:
    """Checks each template against the nodes once, and again when they change."""

    table: NodeTable
    cache: Cache[Hashable, NodeCheckResult]
    rollouts: RolloutChecker
    is_usage_known: bool
    # The nodes whose free capacity is reserved for a pod that is preempting others.
    nominated_nodes: NodeMask
    # The extended resources that a DeviceClass provides.
    dra_resources: Collection[str]

    @property
    def _empty_capacity_kind(self) -> CapacityKind:
        return CapacityKind.ATTAINABLE if self.is_usage_known else CapacityKind.ALLOCATABLE

    def check_spec(self, spec: PodSpec, message: SchedulerMessage) -> NodeCheckResult:
        resources, constraints = self._list_checked_resources(spec, message), spec.constraints
        key = (
            tuple(spec.requests.items()),
            tuple(spec.node_selector.items()),
            constraints.node_terms,
            constraints.tolerations,
            bool(constraints.resource_claims),
            resources,
        )

        def build_result() -> NodeCheckResult:
            placement = compute_placement(self.table, spec, resources)
            blocker = self._find_blocker(spec, placement)
            if blocker and (control_plane := placement.matching_control_plane & placement.large_enough):
                note = describe_closed_control_plane(self.table, spec, control_plane)
                blocker = copy.replace(blocker, evidence=(*blocker.evidence, note))
            return NodeCheckResult(placement, blocker)

        inputs = self.table.revision, self.table.labels.get_revision(list_label_keys(spec)), self.is_usage_known
        return self.cache.get(key, inputs, build_result)

    def _list_checked_resources(self, spec: PodSpec, message: SchedulerMessage) -> tuple[str, ...]:
        """Returns the resources to check against nodes.

        Extenders and DRA allocate resources that nodes do not list, so those count only if `message` names them.
        """
        insufficient_resources = {clause.resource for clause in message.list_clauses(FilterStage.RESOURCES)}
        # Without claims of its own, only a request that DRA serves gets a pod as far as the DRA filter.
        uses_dra = message.list_clauses(FilterStage.DEVICES) and not spec.constraints.resource_claims
        uses_dra = uses_dra and any(clause.cause is WaitCause.DRA for clause in message.clauses)
        return tuple(
            name
            for name in (*spec.requests, "pods")
            if not (uses_dra and "/" in name)
            and (name in insufficient_resources or (self.table.has_resource(name) and name not in self.dra_resources))
        )

    def _find_blocker(self, spec: PodSpec, placement: Placement) -> SchedulingDiagnosis | None:
        table = self.table
        if placement.eligible:
            return None
        if not table.all_nodes:
            return SchedulingDiagnosis(
                cause=WaitCause.NO_NODES, outlook=Outlook.STUCK, explanation="the cluster has no nodes"
            )
        if not placement.matching:
            return diagnose_label_mismatch(table, spec, placement)
        large_enough = placement.matching & placement.large_enough
        if not placement.usable:
            # A node that is down may list none of its GPUs.
            impaired = placement.matching & table.with_outage
            nodes = large_enough | table.select_fitting(CapacityKind.REPAIRED, placement.requests, impaired)
            taint_blocker = select_taint_blocker(table, spec, placement, nodes or placement.matching)
            return diagnose_taint_blocker(table, spec, placement, taint_blocker)
        with_all_resources = table.select_fitting(
            CapacityKind.ALLOCATABLE, dict.fromkeys(placement.requests, 1), placement.usable
        )
        if large_enough:
            taint_blocker = select_taint_blocker(table, spec, placement, large_enough)
            # If the untainted nodes have every resource and are only too small, do not suggest other teams' nodes.
            if taint_blocker.is_intended_for_pod or not with_all_resources:
                return diagnose_taint_blocker(table, spec, placement, taint_blocker)
        elif not with_all_resources and (without_gpus := self._select_tainted_without_gpus(placement)):
            taint_blocker = select_taint_blocker(table, spec, placement, without_gpus)
            if taint_blocker.cause != WaitCause.TAINT:
                return diagnose_taint_blocker(table, spec, placement, taint_blocker)
        return self._diagnose_too_large(spec, placement, placement.usable, self._empty_capacity_kind)

    def _diagnose_too_large(
        self, spec: PodSpec, placement: Placement, nodes: NodeMask, kind: CapacityKind
    ) -> SchedulingDiagnosis:
        """Diagnoses a pod that fits none of `nodes`.

        Nodes with an outage count as repaired, so that no remedy lowers a request to fit one.
        """
        if nodes & self.table.with_outage and not self.table.select_fitting(
            CapacityKind.REPAIRED, placement.requests, nodes
        ):
            kind = CapacityKind.REPAIRED
        return shortages.diagnose_too_large(self.table, spec, placement, nodes, kind)

    def _select_tainted_without_gpus(self, placement: Placement) -> NodeMask:
        """Returns the tainted nodes that list the requested GPUs with none allocatable, as during an outage."""
        table, tainted = self.table, placement.matching & ~placement.untainted & self.table.with_gpus
        return merge_masks(
            tainted
            & table.by_resource.get(resource, 0)
            & ~table.get_column(CapacityKind.ALLOCATABLE, resource).select_at_least(1, tainted)
            for resource in filter(is_gpu, placement.requests)
        )

    def find_persistent_blocker(
        self, spec: PodSpec, message: SchedulerMessage, pod_count: int = 1
    ) -> SchedulingDiagnosis | None:
        """Returns what would block `pod_count` pods with `spec` even if all running work ended, or None."""
        result = self.check_spec(spec, message)
        table, placement, blocker = self.table, result.placement, result.blocker
        if blocker and blocker.shortage is not Shortage.TOO_LARGE:
            return blocker
        if not blocker and not table.select_fitting(self._empty_capacity_kind, placement.requests, placement.eligible):
            blocker = self._diagnose_too_large(spec, placement, placement.eligible, self._empty_capacity_kind)
        # A pod that fits no node is reported as such, whatever the size of its gang.
        if lost_capacity := LostCapacityChecker(
            table, spec, placement, 1 if blocker else pod_count
        ).find_persistent_blocker():
            return lost_capacity
        if blocker or pod_count == 1:
            return blocker
        return shortages.diagnose_gang_too_large(table, spec, placement, self._empty_capacity_kind, pod_count)

    def find_shortage(self, spec: PodSpec, message: SchedulerMessage, pod_count: int = 1) -> SchedulingDiagnosis | None:
        return self._find_placement_shortage(spec, self.check_spec(spec, message).placement, pod_count)

    def _find_placement_shortage(
        self, spec: PodSpec, placement: Placement, pod_count: int
    ) -> SchedulingDiagnosis | None:
        diagnosis = shortages.diagnose_shortage(self.table, spec, placement, pod_count)
        if diagnosis is None:
            return None
        if not self.is_usage_known:
            # The pods that are known are enough to show what is short, but not how much is free.
            explanation = f"{describe_need(spec, diagnosis.resource, pod_count)}, and no eligible node has that free"
            diagnosis = copy.replace(
                diagnosis, explanation=explanation, shortage=Shortage.NONE, evidence=(_USAGE_UNKNOWN_NOTE,)
            )
        return copy.replace(diagnosis, demand=Demand(spec, placement, pod_count))

    def diagnose_topology_refusal(
        self, spec: PodSpec, message: SchedulerMessage, pod_count: int, diagnosis: SchedulingDiagnosis
    ) -> SchedulingDiagnosis:
        """Returns `diagnosis`, a NETWORK_TOPOLOGY one, with the outlook that the nodes' usage shows.

        Volcano compares a gang with the free resources of each HyperNode, so its message is the same for a busy one.
        """
        placement = self.check_spec(spec, message).placement
        if shortage := self._find_placement_shortage(spec, placement, pod_count):
            return shortage
        resource = sort_gpus_first(placement.requests)[0] if placement.requests else ""
        free, attainable = (
            self.table.get_column(kind, resource).compute_sum(placement.eligible)
            for kind in (CapacityKind.FREE, CapacityKind.ATTAINABLE)
        )
        if not self.is_usage_known or free < attainable:
            return copy.replace(diagnosis, evidence=(*diagnosis.evidence, _HYPERNODES_NOTE))
        note = f"No running work holds {resource} on the eligible nodes, so waiting frees nothing."
        return copy.replace(diagnosis, outlook=Outlook.STUCK, evidence=(*diagnosis.evidence, note))

    def diagnose_on_nodes(self, spec: PodSpec, placement: Placement, nodes: NodeMask) -> SchedulingDiagnosis | None:
        """Returns what keeps the pod off `nodes`, which must match its labels, or None."""
        narrowed = copy.replace(placement, matching_selector=nodes, matching_affinity=nodes)
        return self._find_blocker(spec, narrowed) or self._find_placement_shortage(spec, narrowed, 1)

    def diagnose_pod(
        self, pod: Pod, message: SchedulerMessage, pod_count: int = 1, *, is_in_gang: bool = False
    ) -> SchedulingDiagnosis:
        """Diagnoses a pod that the scheduler has tried on the nodes. `pod_count` such pods must start together."""
        spec = pod.spec
        if blocker := self.find_persistent_blocker(spec, message):
            return blocker
        placement = self.check_spec(spec, message).placement
        shortage = self._find_placement_shortage(spec, placement, pod_count)
        # A node that fails a later filter had enough free capacity when the scheduler ran.
        had_free_capacity = bool(message.list_clauses(*STAGES_AFTER_RESOURCES)) and not message.has_overlapping_clauses
        if shortage and message.list_clauses(FilterStage.PORTS) and not message.list_clauses(FilterStage.RESOURCES):
            # Ports are checked before resources, so a cluster that is full of such pods gives this message too.
            diagnosis = diagnose_clause(
                spec, select_furthest_clause(message.list_clauses(FilterStage.PORTS)), is_certain=False
            )
        elif shortage and not had_free_capacity:
            is_gpu_shortage = shortage.outlook is Outlook.QUEUED and is_gpu_device(shortage.resource)
            diagnosis = (
                is_gpu_shortage and self.rollouts.find_rollout_deadlock(pod, placement, shortage.resource)
            ) or shortage
        else:
            diagnosis = self._diagnose_from_clauses(spec, message, placement, is_in_gang=is_in_gang)
        if diagnosis.cause in _CONFLICT_CAUSES:
            diagnosis = copy.replace(diagnosis, demand=ConflictDemand(spec, placement, pod_count, pod=pod))
        nodes = () if diagnosis.nodes else self.table.list_names_if_few(placement.eligible)
        return copy.replace(diagnosis, nodes=nodes) if nodes else diagnosis

    def _diagnose_from_clauses(
        self, spec: PodSpec, message: SchedulerMessage, placement: Placement, *, is_in_gang: bool
    ) -> SchedulingDiagnosis:
        """Diagnoses a pod for which the Node objects show enough free capacity."""
        other_clauses = message.list_clauses(FilterStage.PORTS, *STAGES_AFTER_RESOURCES)
        covers_all = sum(clause.count for clause in other_clauses) >= placement.eligible.bit_count()
        if message.list_clauses(FilterStage.UNRECOGNISED) and not covers_all:
            return UNRECOGNISED_DIAGNOSIS
        shortage_clauses = message.list_clauses(FilterStage.RESOURCES)
        free_nodes = self.table.select_fitting(CapacityKind.FREE, placement.requests, placement.eligible)
        # A volume rules out nodes before filtering, and some releases do not count those.
        dropped_count = (
            0
            if spec.constraints.volume_claims and message.list_clauses(FilterStage.VOLUMES)
            else message.unexplained_node_count
        )
        refused_count = sum(c.count for c in other_clauses) + max(
            (self._rank_shortage_clause(c, placement)[0] for c in shortage_clauses), default=0
        )
        if dropped_count and free_nodes.bit_count() > refused_count and (self.is_usage_known or not shortage_clauses):
            scheduler_report = (
                f"the scheduler gives no reason for {dropped_count:,} of "
                f"{format_count(message.node_count or 0, 'node')}"
            )
            return self._diagnose_contradiction(scheduler_report, free_nodes, _DROPPED_NODES_NOTE)
        # If usage is known, some node has free capacity, so a port in use is what excludes the pod.
        if other_clauses and (
            covers_all or not shortage_clauses or self.is_usage_known or message.list_clauses(*STAGES_AFTER_RESOURCES)
        ):
            return diagnose_clause(
                spec, select_furthest_clause(other_clauses), is_certain=covers_all or not shortage_clauses
            )
        if shortage_clauses:
            return self._diagnose_unconfirmed_shortage(
                spec, shortage_clauses, placement, free_nodes, is_in_gang=is_in_gang
            )
        # A volume or the scheduler's profile can rule out nodes that the spec allows.
        narrowed = message.list_clauses(FilterStage.PREFILTER, FilterStage.NO_GPUS)
        if narrowed or any(clause.cause != SELECTOR_OR_AFFINITY for clause in message.list_clauses(FilterStage.LABELS)):
            return diagnose_from_message(spec, message)
        scheduler_report = "the scheduler reports that no node's labels and taints allow the pod"
        return self._diagnose_contradiction(scheduler_report, free_nodes or placement.eligible, _STALE_MESSAGE_NOTE)

    def _diagnose_unconfirmed_shortage(
        self,
        spec: PodSpec,
        shortage_clauses: list[Clause],
        placement: Placement,
        free_nodes: NodeMask,
        *,
        is_in_gang: bool,
    ) -> SchedulingDiagnosis:
        clause = max(shortage_clauses, key=lambda clause: self._rank_shortage_clause(clause, placement))
        # A list with no Running pod has been filtered, so it does not show usage.
        is_free = (
            self.is_usage_known
            and self.table.running_pod_count
            and not is_in_gang
            and free_nodes & ~self.nominated_nodes
        )
        if is_free or EXCEEDS_POOL.search(clause.text):
            scheduler_report = f"the scheduler reports too little {clause.resource or 'of a resource'}"
            return self._diagnose_contradiction(
                scheduler_report, free_nodes & ~self.nominated_nodes or placement.eligible, _STALE_MESSAGE_NOTE
            )
        note = _RESERVED_CAPACITY_NOTE if self.is_usage_known else _USAGE_UNKNOWN_NOTE
        diagnosis = diagnose_clause(spec, clause)
        return copy.replace(diagnosis, outlook=Outlook.QUEUED, evidence=(note,), demand=Demand(spec, placement))

    def _diagnose_contradiction(self, scheduler_report: str, nodes: NodeMask, note: str) -> SchedulingDiagnosis:
        names = self.table.list_first_names(nodes, 5)
        more = f" and {nodes.bit_count() - len(names):,} more" if nodes.bit_count() > len(names) else ""
        diagnosis = build_unknown_diagnosis(
            f"{scheduler_report}, but the Node objects show that the pod fits on {', '.join(names)}{more}"
        )
        return copy.replace(diagnosis, evidence=(note,), nodes=self.table.list_names_if_few(nodes))

    def _rank_shortage_clause(self, clause: Clause, placement: Placement) -> tuple[int, bool, bool]:
        """Returns a sort key that starts with the number of busy nodes in `clause`.

        That excludes nodes that are too small, which report a shortage whatever runs on them.
        """
        amount = placement.requests.get(clause.resource, 0)
        large_enough = self.table.get_column(CapacityKind.ALLOCATABLE, clause.resource).select_at_least(
            amount, placement.usable
        )
        busy_count = clause.count - (placement.usable & ~large_enough).bit_count()
        return busy_count, clause.cause == WaitCause.INSUFFICIENT_GPU, clause.resource != "pods"
