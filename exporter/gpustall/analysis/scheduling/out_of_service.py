"""Checks whether a pod would fit on GPUs that are out of service, or that idle pods hold."""

import copy
from typing import NamedTuple

from gpustall.analysis.capacity import Outage, OutageReason
from gpustall.analysis.idle_pods import get_idle_state
from gpustall.analysis.outlook import sort_gpus_first
from gpustall.analysis.scheduling.bit_sliced_index import NodeMask
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import MAX_LISTED_NODES, Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.explanations import describe_need
from gpustall.analysis.scheduling.node_table import CapacityKind, NodeTable
from gpustall.analysis.scheduling.placement import Placement
from gpustall.analysis.scheduling.shortages import count_fitting_pods
from gpustall.analysis.scheduling.taint_index import RESERVED
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.nodes import NODES
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.pods import PODS
from gpustall.domain.resources import get_shortage_cause, is_gpu

# A queue is not attributed to impaired nodes in a pool where fewer than one node in this many is impaired.
_POOL_SIZE_PER_IMPAIRED_NODE = 4
_OUTAGE_DESCRIPTIONS = {
    OutageReason.NOT_ADVERTISED: "advertises no GPUs",
    OutageReason.NOT_READY: "is NotReady",
    OutageReason.CORDONED: "is cordoned",
    OutageReason.UNHEALTHY: "is marked unhealthy",
    OutageReason.UPGRADE: "is in a driver upgrade",
}


def describe_outage(outage: Outage) -> str:
    partial_outage = f"offers {outage.installed_gpus - outage.gpus:g} of its {outage.installed_gpus:g} GPUs"
    return f"{outage.node.name} {_OUTAGE_DESCRIPTIONS.get(outage.reason, partial_outage)}"


def list_outage_references(table: NodeTable, nodes: NodeMask) -> tuple[str, ...]:
    """Returns references to `nodes` that have an outage: up to MAX_LISTED_NODES of each kind.

    A cordon or a change in progress does not alert, so such nodes must not displace a faulty one.
    """
    cordoned, transient = (
        table.with_persistent_outage & ~table.with_fault,
        table.with_outage & ~table.with_persistent_outage,
    )
    return tuple(
        NODES.reference(node)
        for group in (table.with_fault, cordoned, transient)
        for node in table.list_first_nodes(nodes & group, MAX_LISTED_NODES)
    )


def adjust_for_suspected_nodes(
    diagnosis: SchedulingDiagnosis, table: NodeTable, nodes: NodeMask
) -> SchedulingDiagnosis:
    """Returns `diagnosis` of a pod that waits for `nodes`, as suspected if all of their faults still are."""
    if nodes & ~table.with_suspected_fault:
        return diagnosis
    return copy.replace(diagnosis, outlook=Outlook.UNKNOWN, is_cause_suspected=True)


class LostCapacityChecker(NamedTuple):
    """Checks `pod_count` pods of one template against the GPUs that are out of service or held by idle pods."""

    table: NodeTable
    spec: PodSpec
    placement: Placement
    pod_count: int

    @property
    def _is_applicable(self) -> bool:
        return bool(self.table.with_outage or self.table.with_idle_pods) and any(map(is_gpu, self.placement.requests))

    def find_persistent_blocker(self) -> SchedulingDiagnosis | None:
        """Returns a diagnosis if the pods would still wait once all running work ended, but fit on the lost GPUs."""
        table, eligible = self.table, self.placement.eligible
        if not self._is_applicable or self._can_fit(CapacityKind.ATTAINABLE_WITH_IDLE_PODS, eligible):
            return None
        if self._can_fit(CapacityKind.ATTAINABLE, eligible):
            return self._diagnose_held(eligible & table.with_idle_pods)
        faulty, with_transient = (
            self._select_eligible_if_repaired(table.with_persistent_outage),
            self._select_eligible_if_repaired(table.with_outage),
        )
        if faulty & table.with_persistent_outage and self._can_fit(CapacityKind.REPAIRED, faulty):
            return self._diagnose_unavailable(faulty & table.with_persistent_outage)
        if self._can_fit(CapacityKind.REPAIRED, with_transient):
            diagnosis = self._diagnose_unavailable(with_transient & table.with_outage)
            note = "That is expected while a node joins the cluster, or its driver or MIG layout is being changed."
            return copy.replace(
                diagnosis, outlook=Outlook.UNKNOWN, shortage=Shortage.NONE, evidence=(note,), is_cause_suspected=False
            )
        return None

    def select_returning_nodes(self) -> NodeMask:
        """Returns the nodes that would be eligible after an outage that is transient, or still only suspected."""
        table = self.table
        returning = table.with_outage & (~table.with_persistent_outage | table.with_suspected_fault)
        return self._select_eligible_if_repaired(returning) & returning & ~self.placement.eligible

    def adjust_shortage(self, shortage: SchedulingDiagnosis, outlook: Outlook) -> SchedulingDiagnosis | None:
        """Returns a replacement for `shortage` if the pods would fit on lost GPUs now, or None.

        `outlook` is that of waiting for the nodes that are in service.
        """
        if not self._is_applicable:
            return None
        table, eligible, pool = (
            self.table,
            self.placement.eligible,
            self._select_eligible_if_repaired(self.table.with_persistent_outage),
        )
        is_held = self._can_fit(CapacityKind.FREE_WITHOUT_IDLE_PODS, eligible)
        kind = CapacityKind.FREE_WITHOUT_IDLE_PODS if is_held else CapacityKind.FREE_IF_REPAIRED
        lost = (
            eligible & table.with_idle_pods if is_held else pool & (table.with_persistent_outage | table.with_idle_pods)
        )
        affected = table.select_fitting(kind, self.placement.requests, lost)
        if not (is_held or self._can_fit(kind, pool)) or not affected:
            return None
        diagnosis = (
            self._diagnose_unavailable(affected & table.with_persistent_outage)
            if affected & table.with_persistent_outage and not is_held
            else None
        )
        diagnosis = diagnosis or self._diagnose_held(affected)
        if outlook is not Outlook.QUEUED:
            return diagnosis if outlook is Outlook.STUCK else copy.replace(diagnosis, outlook=outlook)
        remedy = "repairing these nodes" if diagnosis.shortage is Shortage.UNAVAILABLE else "fixing these pods"
        explanation = f"{diagnosis.explanation}. Waiting helps, and {remedy} would start it now"
        diagnosis = copy.replace(diagnosis, outlook=outlook, explanation=explanation, is_cause_suspected=False)
        # Every impaired node counts towards the share, whether or not it would have free capacity now.
        impaired = affected | pool & table.with_persistent_outage
        is_large_share = impaired.bit_count() * _POOL_SIZE_PER_IMPAIRED_NODE >= pool.bit_count()
        if is_large_share or shortage.shortage is Shortage.FRAGMENTED:
            return diagnosis
        note = f"{format_count(impaired.bit_count(), 'node')} of {pool.bit_count():,} cannot be used in full."
        return copy.replace(diagnosis, shortage=Shortage.FULL, evidence=(note,), depends_on=(), nodes=shortage.nodes)

    def _can_fit(self, kind: CapacityKind, nodes: NodeMask) -> bool:
        return count_fitting_pods(self.table, kind, self.placement.requests, nodes, self.pod_count) >= self.pod_count

    def _select_eligible_if_repaired(self, repaired: NodeMask) -> NodeMask:
        """Returns the nodes that would be eligible if the `repaired` nodes were back in service."""
        table, placement = self.table, self.placement
        reopened = repaired & placement.matching & ~table.taints.select_by_group(RESERVED, placement.untolerated)
        return placement.eligible | table.select_fitting(CapacityKind.REPAIRED, placement.requests, reopened)

    def _build_diagnosis(
        self, shortage: Shortage, nodes: NodeMask, reason: str, depends_on: tuple[str, ...], fix: Fix
    ) -> SchedulingDiagnosis:
        resource = sort_gpus_first(self.placement.requests)[0]
        return SchedulingDiagnosis(
            cause=WaitCause(get_shortage_cause(resource)),
            outlook=Outlook.STUCK,
            explanation=f"{describe_need(self.spec, resource, self.pod_count)}, and {reason}",
            resource=resource,
            shortage=shortage,
            nodes=self.table.list_names_if_few(nodes),
            depends_on=depends_on,
            fix=fix,
        )

    def _diagnose_unavailable(self, nodes: NodeMask) -> SchedulingDiagnosis:
        names = self.table.list_first_names(nodes, 3)
        states = ", ".join(describe_outage(self.table.outages[name]) for name in names)
        if more := nodes.bit_count() - len(names):
            states += f", and {format_count(more, 'more node is', 'more nodes are')} affected"
        reason = f"would fit on GPUs that are out of service: {states}"
        diagnosis = self._build_diagnosis(
            Shortage.UNAVAILABLE, nodes, reason, list_outage_references(self.table, nodes), Fix(node=names[0])
        )
        return adjust_for_suspected_nodes(diagnosis, self.table, nodes)

    def _diagnose_held(self, nodes: NodeMask) -> SchedulingDiagnosis:
        table = self.table
        confirmed = nodes & table.with_confirmed_idle_pods
        # The confirmed holders alone must block enough nodes, so that new holders neither hasten nor delay an alert.
        required_count = max(self.pod_count, self.placement.eligible.bit_count() / _POOL_SIZE_PER_IMPAIRED_NODE)
        required_count = min(required_count, nodes.bit_count())
        is_confirmed = confirmed.bit_count() >= required_count
        is_failing = (nodes & table.with_failing_idle_pods).bit_count() >= required_count
        names = table.list_first_names(confirmed if is_confirmed else nodes, MAX_LISTED_NODES)
        pods = [pod for name in names for pod in table.idle_pods[name]]
        holders = format_list((f"{pod.namespace}/{pod.name} ({get_idle_state(pod)})" for pod in pods), 3)
        reason = f"would fit on GPUs that are held by pods that are not running: {holders}"
        depends_on, fix = tuple(map(PODS.reference, pods)), Fix(node=pods[0].node, pod=pods[0].key)
        diagnosis = self._build_diagnosis(Shortage.HELD, nodes, reason, depends_on, fix)
        if is_confirmed:
            return diagnosis
        return copy.replace(diagnosis, outlook=Outlook.UNKNOWN, is_cause_suspected=is_failing)
