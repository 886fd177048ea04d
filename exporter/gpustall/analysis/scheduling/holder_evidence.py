"""Names the holders of what a pod waits for, and the pods whose relocation would start it."""

import copy
from collections.abc import Hashable, Sequence

from gpustall.analysis.gpus import is_gpu_device
from gpustall.analysis.idle_holders import IdleHolder, describe_idle_holders
from gpustall.analysis.outlook import format_holders, sort_gpus_first
from gpustall.analysis.scheduling.demands import SAMPLED_NODES, ConflictDemand, Demand, DeviceDemand
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis, Shortage
from gpustall.analysis.scheduling.explanations import describe_amount
from gpustall.analysis.scheduling.node_holders import NodeHolders, get_preemption_priority
from gpustall.analysis.scheduling.node_table import CapacityKind
from gpustall.analysis.scheduling.relocation import RelocationPlanner, select_nodes_with_free_gpus
from gpustall.domain.findings import Outlook
from gpustall.domain.pods import Pod
from gpustall.domain.resources import is_gpu


class HolderEvidence:
    """Caches its results, so create one for each report."""

    def __init__(self, holders: NodeHolders, idle_holders: Sequence[IdleHolder], now: float) -> None:
        self._holders, self._idle_holders, self._now = holders, idle_holders, now
        self._planner = RelocationPlanner(holders, {holder.pod.key for holder in idle_holders})
        self._lines: dict[Hashable, tuple[str, ...]] = {}
        self._plans: dict[Hashable, list[Pod]] = {}

    def describe_holders(self, demand: Demand, resource: str, *, has_own_pods: bool) -> tuple[str, ...]:
        """Returns evidence with the amount, age and deadline of each holder of `resource`."""
        if has_own_pods or type(demand) is not Demand:
            return self._format_holders(demand, resource) + self._describe_idle_holders(demand, resource)
        eligible = demand.placement.eligible
        # Templates that each exclude a few nodes of their own mostly share the sample.
        sample = self._holders.table.list_first_names(eligible, SAMPLED_NODES)
        sample_key = resource, get_preemption_priority(demand.spec), eligible.bit_count(), *sample
        if sample_key not in self._lines:
            self._lines[sample_key] = self._format_holders(demand, resource)
        if (resource, eligible) not in self._lines:
            self._lines[resource, eligible] = self._describe_idle_holders(demand, resource)
        return self._lines[sample_key] + self._lines[resource, eligible]

    def _format_holders(self, demand: Demand, resource: str) -> tuple[str, ...]:
        if not (text := format_holders(demand.list_holders(self._holders, resource), resource, self._now)):
            return ()
        if isinstance(demand, ConflictDemand):
            return (f"The conflicting pods belong to {text}.",)
        if isinstance(demand, DeviceDemand):
            return (f"The devices are held by {text}.",)
        count = demand.placement.eligible.bit_count()
        scope_text = "the" if count <= SAMPLED_NODES else f"the first {SAMPLED_NODES} of {count:,}"
        return (f"On {scope_text} eligible nodes, {resource} is held by {text}.",)

    def _describe_idle_holders(self, demand: Demand, resource: str) -> tuple[str, ...]:
        if isinstance(demand, DeviceDemand):
            return describe_idle_holders(
                holder
                for holder in self._idle_holders
                if self._holders.table.select_by_name(holder.pod.node) & demand.nodes & demand.placement.eligible
                if demand.is_holder(holder.pod)
            )
        return describe_idle_holders(
            holder
            for holder in (self._idle_holders if is_gpu_device(resource) else ())
            if resource in holder.pod.spec.requests
            and self._holders.table.select_by_name(holder.pod.node) & demand.placement.eligible
        )

    def add_relocation(
        self, diagnosis: SchedulingDiagnosis, pod: Pod, demand: Demand, pod_count: int
    ) -> SchedulingDiagnosis:
        """Returns `diagnosis` with the pods to move, if GPUs are fragmented, stranded or held indefinitely."""
        requests, resource, table = demand.placement.requests, diagnosis.resource, self._holders.table
        if type(demand) is not Demand or not any(map(is_gpu, requests)):
            return diagnosis
        if stranded_nodes := 0 if is_gpu(resource) else select_nodes_with_free_gpus(table, demand):
            gpu = sort_gpus_first(requests)[0]
            amount = describe_amount(gpu, table.get_column(CapacityKind.FREE, gpu).compute_sum(stranded_nodes))
            note = f"Stranded: {amount}, free on nodes that have too little {resource} left for the pod."
            diagnosis = copy.replace(diagnosis, evidence=(note, *diagnosis.evidence))
        elif diagnosis.shortage is not Shortage.FRAGMENTED and diagnosis.outlook is not Outlook.STUCK:
            return diagnosis
        constraints = pod.spec.constraints
        if constraints.pod_rules or constraints.host_ports or constraints.resource_claims:
            return diagnosis
        key = *requests.items(), demand.placement.eligible, pod_count, resource
        if key not in self._plans:
            self._plans[key] = self._planner.find_pods_to_move(demand, pod_count, resource)
        pods = self._plans[key]
        if not pods or any(
            pod.owner and (other.namespace, other.owner) == (pod.namespace, pod.owner) for other in pods
        ):
            return diagnosis
        return copy.replace(diagnosis, fix=copy.replace(diagnosis.fix, pods_to_move=tuple(pods)))
