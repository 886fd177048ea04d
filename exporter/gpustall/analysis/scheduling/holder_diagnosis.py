"""Decides the outlook of pods that wait for what other pods hold, by the rule in `analysis.outlook`."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gpustall.analysis.outlook import Ending, Lifetime, decide_outlook, sort_gpus_first
from gpustall.analysis.pod_lifetimes import classify_pod
from gpustall.analysis.scheduling import shortages
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.competitors import Competitors
from gpustall.analysis.scheduling.demands import ConflictDemand, Demand
from gpustall.analysis.scheduling.diagnosis_types import MAX_LISTED_NODES, Fix, SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.holder_evidence import HolderEvidence
from gpustall.analysis.scheduling.node_diagnosis import NodeChecker
from gpustall.analysis.scheduling.node_holders import TIERS, NodeHolders, Tier, get_preemption_priority
from gpustall.analysis.scheduling.out_of_service import LostCapacityChecker
from gpustall.analysis.scheduling.pod_diagnosis import parse_pod_message
from gpustall.analysis.scheduling.rollouts import list_replaced_pods
from gpustall.analysis.scheduling.waiting_gangs import WaitingBatch, WaitingGang
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.store import Store

_REPLACED = Lifetime(Ending.CAN_END)
_UNSEEN_HOLDERS_NOTE = "It is not known whether the pods that hold the nodes can end."
_ELASTIC_NOTE = "It would not get all of its pods, and it is not known how many the job needs."


@dataclass(frozen=True, kw_only=True)
class HolderDiagnoser:
    """Refines diagnoses against the cluster state of one round, after `resolve_gangs`."""

    checker: NodeChecker
    holders: NodeHolders
    pods: Store[Pod]
    competitors: Competitors
    evidence: HolderEvidence
    # The stuck gangs that have pods on nodes.
    stuck_gangs: Sequence[WaitingGang]

    def refine_diagnosis(self, key: Hashable, batch: WaitingBatch, gang: WaitingGang | None) -> SchedulingDiagnosis:
        """Returns the final diagnosis of `batch`. `key` is the one under which it is a competitor."""
        diagnosis, own_pods = batch.diagnosis, gang.bound_pods if gang else ()
        if demand := diagnosis.demand:
            with self.holders.assume_lifetime(own_pods):
                diagnosis = self._diagnose_demand(key, batch, demand, gang)
        if gang and gang.outlook is Outlook.STUCK and diagnosis.outlook is Outlook.STUCK and not diagnosis.can_clear:
            idle_pods = (pod for member in gang.deadlock or [gang] for pod in member.bound_pods)
            return copy.replace(diagnosis, idle_pods=tuple(idle_pods) if gang.is_minimum_known else ())
        return diagnosis

    def _diagnose_demand(
        self, key: Hashable, batch: WaitingBatch, demand: Demand, gang: WaitingGang | None
    ) -> SchedulingDiagnosis:
        pod, base = batch.pods[0], copy.replace(batch.diagnosis, demand=None)
        has_own_pods = bool(gang and gang.bound_pods)
        holder_lines = self.evidence.describe_holders(demand, base.resource, has_own_pods=has_own_pods)
        if isinstance(demand, ConflictDemand) and not holder_lines:
            return base
        pod_count = gang.count_required_pods(demand) if gang else demand.pod_count
        if gang and gang.deadlock:
            diagnosis = self._diagnose_deadlock(gang.deadlock, base)
        elif gang and gang.is_minimum_known and (blocker := self._find_size_blocker(pod, demand, pod_count, gang)):
            diagnosis = blocker
        else:
            diagnosis = self._diagnose_wait(
                key, pod, batch.equal_count, base, copy.replace(demand, pod_count=pod_count)
            )
            if gang and not gang.is_minimum_known and diagnosis.outlook is Outlook.STUCK:
                # Without bound pods, the job is stuck if not even the pods that it certainly needs would fit.
                diagnosis = self._diagnose_wait(key, pod, 1, base, demand)
                if has_own_pods or diagnosis.outlook is not Outlook.STUCK:
                    diagnosis = copy.replace(base, outlook=Outlook.UNKNOWN, evidence=(_ELASTIC_NOTE,))
        # A replaced diagnosis keeps the scheduler's message, which is the last evidence.
        evidence = dict.fromkeys((*(line for line in diagnosis.evidence if line not in base.evidence), *holder_lines))
        return copy.replace(
            diagnosis,
            evidence=(*evidence, *base.evidence),
            has_uncertain_holders=diagnosis.outlook is Outlook.UNKNOWN and base.outlook is Outlook.QUEUED,
            blocking_pod=base.blocking_pod,
            has_unrecognised_clause=base.has_unrecognised_clause,
        )

    def _find_size_blocker(
        self, pod: Pod, demand: Demand, pod_count: int, gang: WaitingGang
    ) -> SchedulingDiagnosis | None:
        """Returns a diagnosis if `pod_count` pods and their bound peers would not fit even on empty nodes."""
        peer_count = sum(
            peer.spec.requests == demand.spec.requests
            and bool(self.holders.table.select_by_name(peer.node) & demand.placement.eligible)
            for peer in gang.bound_pods
        )
        if type(demand) is not Demand or pod_count + peer_count == 1:
            return None
        return self.checker.find_persistent_blocker(demand.spec, parse_pod_message(pod), pod_count + peer_count)

    def _diagnose_wait(
        self, key: Hashable, pod: Pod, replica_count: int, base: SchedulingDiagnosis, demand: Demand
    ) -> SchedulingDiagnosis:
        holders, priority = self.holders, get_preemption_priority(demand.spec)
        replaced_pods = list_replaced_pods(self.pods, pod)
        # Replicas that do not end need capacity all at once, whereas a rollout replaces them one by one.
        ending = holders.lifetimes.classify(pod).ending
        is_persistent = ending is Ending.NEVER and replaced_pods is None
        # An autoscaler removes waiting replicas before those that have a node.
        replicas = self._list_bound_replicas(pod) if ending is Ending.UNKNOWN and replaced_pods is None else ()
        count = max(demand.pod_count, replica_count if is_persistent else 1)

        def fits_after(ending: Ending) -> bool:
            # Another waiting pod can evict holders that this one cannot.
            max_priority = priority if ending is Ending.CAN_END else self.competitors.get_max_priority(demand)
            return demand.count_slots(holders, TIERS[ending], max_priority, count) >= count

        with holders.assume_lifetime(replaced_pods or (), _REPLACED), holders.assume_lifetime(replicas):
            outlook = decide_outlook(fits_after)
        if outlook is Outlook.QUEUED and not self.checker.is_usage_known:
            return copy.replace(base, outlook=Outlook.UNKNOWN, evidence=(_UNSEEN_HOLDERS_NOTE,))
        if outlook is Outlook.QUEUED and (threats := self.competitors.list_threats(key, demand, count, holders)):
            names = format_list(self._list_names([threat.pod for threat in threats]))
            note = f"Waiting pods of {names} may take the capacity that becomes free, and keep it."
            return copy.replace(base, outlook=Outlook.UNKNOWN, evidence=(note,))
        if type(demand) is Demand:
            lost_capacity = LostCapacityChecker(holders.table, demand.spec, demand.placement, demand.pod_count)
            if adjusted := lost_capacity.adjust_shortage(base, outlook):
                return adjusted
        if outlook is Outlook.QUEUED:
            diagnosis = copy.replace(base, outlook=outlook) if isinstance(demand, ConflictDemand) else base
        elif outlook is Outlook.UNKNOWN:
            diagnosis = copy.replace(base, outlook=outlook)
        elif not replicas and demand.count_slots(holders, Tier.BLOCKED, priority, count) >= count:
            return self._diagnose_blocked(base, demand)
        else:
            diagnosis = self._diagnose_permanent(base, demand, count)
        if not self.checker.is_usage_known or (outlook is Outlook.STUCK and count > demand.pod_count):
            return diagnosis
        return self.evidence.add_relocation(diagnosis, pod, demand, demand.pod_count)

    def _list_bound_replicas(self, pod: Pod) -> list[Pod]:
        if pod.owner is None or classify_pod(pod).ending is not Ending.NEVER:
            return []
        candidates = iter_owned_candidates(self.pods, pod.namespace, pod.owner.kind, pod.owner.name)
        return [other for other in candidates if other.owner == pod.owner and other.node and other.deleted is None]

    def _diagnose_permanent(self, base: SchedulingDiagnosis, demand: Demand, pod_count: int) -> SchedulingDiagnosis:
        explanation, table = base.explanation, self.holders.table
        evidence: tuple[str, ...] = ()
        if type(demand) is Demand:
            # The resource that is short now may not be the one that stays short.
            requests, priority = {}, get_preemption_priority(demand.spec)
            for resource in sort_gpus_first(demand.placement.requests):
                requests[resource] = demand.placement.requests[resource]
                slot_count = self.holders.count_fitting_pods(
                    requests, demand.placement.eligible, Tier.UNKNOWN, priority, pod_count
                )
                if slot_count < pod_count:
                    break
            if demand.pod_count > 1 and (
                shortage := shortages.diagnose_shortage(table, demand.spec, demand.placement, demand.pod_count)
            ):
                explanation = shortage.explanation
            if resource != base.resource:
                evidence = self.evidence.describe_holders(demand, resource, has_own_pods=True)
            if slot_count and pod_count > demand.pod_count:
                explanation += f". Only {slot_count:,} of the {pod_count:,} pods can start as other work ends"
            else:
                explanation += f". Work that does not end leaves too little {resource}"
        elif not isinstance(demand, ConflictDemand):
            explanation += ". Work that does not end leaves too few"
        return copy.replace(
            base, outlook=Outlook.STUCK, explanation=explanation, evidence=evidence, is_held_indefinitely=True
        )

    def _diagnose_blocked(self, base: SchedulingDiagnosis, demand: Demand) -> SchedulingDiagnosis:
        """Diagnoses pods that would fit but for gangs that are stuck, or pods that are not running."""
        table, eligible = self.holders.table, demand.placement.eligible
        blockers = [
            gang.batches[0].pods[0]
            for gang in self.stuck_gangs
            # The waiting gang's own pods are in another tier.
            if gang.bound_nodes & eligible and self.holders.get_tier(gang.bound_pods[0]) is Tier.BLOCKED
        ]
        blockers.sort(key=lambda pod: pod.key)
        idle_names = table.list_first_names(eligible & table.with_idle_pods, MAX_LISTED_NODES)
        blockers = blockers or [pod for name in idle_names for pod in table.idle_pods[name]]
        if not blockers:
            return self._diagnose_permanent(base, demand, demand.pod_count)
        names = format_list(self._list_names(blockers), 3)
        return copy.replace(
            base,
            outlook=Outlook.STUCK,
            explanation=f"{base.explanation}. It waits for {names}, which cannot start",
            shortage=Shortage.HELD,
            depends_on=tuple(map(PODS.reference, blockers[:MAX_LISTED_NODES])),
            fix=Fix(pod=blockers[0].key),
        )

    def _diagnose_deadlock(self, gangs: Sequence[WaitingGang], base: SchedulingDiagnosis) -> SchedulingDiagnosis:
        states = [
            f"{self._list_names(gang.bound_pods)[0]} has {len(gang.bound_pods):,} of "
            f"{format_count(len(gang.bound_pods) + gang.missing_count, 'pod')} on nodes"
            for gang in sorted(gangs, key=lambda gang: gang.key)
        ]
        pod = gangs[0].batches[0].pods[0]
        return SchedulingDiagnosis(
            cause=WaitCause.GANG_DEADLOCK,
            outlook=Outlook.STUCK,
            explanation=f"{len(gangs)} gangs each hold nodes that another needs: {format_list(states)}",
            nodes=base.nodes,
            fix=Fix(pod=pod.key),
        )

    def _list_names(self, pods: Sequence[Pod]) -> list[str]:
        return sorted({self.holders.lifetimes.get_name(pod) for pod in pods})
