"""Distinguishes a topology that is busy from one that is too small. Kueue's message is the same for both."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from gpustall.analysis.outlook import Ending, Holder, decide_outlook, sort_gpus_first
from gpustall.analysis.pod_lifetimes import PodLifetimes
from gpustall.analysis.scheduling.taints import is_fault_taint
from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.broken_nodes import (
    compute_max_pod_capacity,
    compute_pod_capacity,
    find_broken_nodes,
    list_domains,
    list_offered_flavors,
)
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.message import FlavorReason
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_flavors import has_kueue_label
from gpustall.domain.kueue_workloads import PodSet, WorkloadStatus
from gpustall.domain.nodes import NODES, Node, Taint
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import format_amount
from gpustall.domain.snapshot import Snapshot

_TAINT = re.compile(r'taint "(([^"=:]{1,320})(?:=([^":]{0,63}))?:(\w{1,20}))": \d')
_EXCLUDED = re.compile(r"(?:nodeSelector|affinity|taint \"[^\"]{0,400}\"): (\d{1,9})")
# These depend on other pods or on the Workload's own placement, so they can end.
_CONDITIONAL_EXCLUSION = re.compile(
    r"\b(?:topologyDomain|draNoFit|schedulerLibraryNoFit): \d|topology spreading excluded"
)
_TOTAL = re.compile(r"Total nodes: (\d{1,9})")
_RESIZE_STEP = Step("Submit the job again with fewer pods or a wider topology level, or add nodes to a domain.")


def get_running_pod_node(pod: Pod) -> str | None:
    """Returns the node of an unfinished pod, or None. For `Store.get_compact_index`."""
    return pod.node if pod.node and not pod.is_finished else None


class TopologyDiagnoser:
    """Create one for each report. It indexes the pods by node only once a Workload waits for a topology."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._lifetimes = snapshot, PodLifetimes(snapshot)
        self._holders_by_node: dict[tuple[str, bool], list[Holder]] = {}

    def diagnose_placement(
        self,
        reason: FlavorReason,
        status: WorkloadStatus,
        pod_set: PodSet | None,
        route: QueueChain,
        refused_flavors: Collection[str],
    ) -> KueueDiagnosis:
        """Diagnoses `reason`. `refused_flavors` are those that Kueue has ruled out, whatever their nodes' state."""
        quoted_message, nodes = f"Kueue reports: {reason.text}.", self._snapshot.objects(NODES)
        offered_flavors = list_offered_flavors(pod_set, route, refused_flavors) if pod_set else []
        flavors = [flavor for flavor in offered_flavors if flavor.topology and reason.detail in ("", flavor.topology)]
        domains = list_domains(pod_set, flavors, nodes, route.topologies) if pod_set and nodes is not None else []
        broken_nodes = find_broken_nodes(pod_set, domains) if pod_set else None
        repair_text = (
            f" It would fit with the GPUs that are out of service on {broken_nodes.names}." if broken_nodes else ""
        )
        depends_on = broken_nodes.references if broken_nodes else ()
        unknown = KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.UNKNOWN, "", needs_attention=True)
        stuck = KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.STUCK, "")

        if reason.text.startswith("topology spreading"):
            explanation = "A domain opens when the placement of the other Workloads of its group changes."
            return unknown._replace(explanation=f"{quoted_message} {explanation}")
        # Kueue leaves NotReady and cordoned nodes out of the topology, and so out of these counts.
        excluded, total = sum(map(int, _EXCLUDED.findall(reason.text))), _TOTAL.search(reason.text)
        if not reason.detail or (total and excluded >= int(total[1])):
            explanation = f"No node is eligible for its topology request. {quoted_message}{repair_text}"
            steps = () if broken_nodes else _build_eligibility_steps(reason, [flavor.name for flavor in flavors])
            return stuck._replace(explanation=explanation, depends_on=depends_on, steps=steps)
        if pod_set is None or nodes is None or not flavors:
            explanation = "Without the Nodes and ResourceFlavors, gpustall cannot tell whether waiting will help."
            return unknown._replace(explanation=f"{quoted_message} {explanation}")

        level, pods = pod_set.topology_level, format_count(pod_set.min_count, "pod")
        needs = f"It needs {pods} in one {level} domain" if level else f"It needs {pods}"
        needs += f" of topology {reason.detail}. The schedulable nodes{' of the largest domain' * bool(level)} hold"
        if broken_nodes:
            return unknown._replace(
                explanation=f"{needs} {broken_nodes.pod_capacity:,}.{repair_text}", depends_on=depends_on
            )
        if (pod_capacity := compute_max_pod_capacity(pod_set, domains)) < pod_set.min_count:
            steps = (*_build_toleration_steps(reason, [flavor.name for flavor in flavors]), _RESIZE_STEP)
            return stuck._replace(explanation=f"{needs} {pod_capacity:,}, even when empty.", steps=steps)
        domains = [domain for domain in domains if compute_max_pod_capacity(pod_set, [domain]) >= pod_set.min_count]
        diagnosis = self._diagnose_holders(status, pod_set, route, domains, f"{needs} {pod_capacity:,} when empty")
        # Slices, other pod sets and the pods' own placement can exclude capacity that was counted here.
        if diagnosis.outlook is Outlook.QUEUED and (
            "slice(s)" in reason.text or _CONDITIONAL_EXCLUSION.search(reason.text)
        ):
            return unknown._replace(explanation=f"{needs} {pod_capacity:,} when empty. {quoted_message}")
        return diagnosis

    def _diagnose_holders(
        self, status: WorkloadStatus, pod_set: PodSet, route: QueueChain, domains: Sequence[list[Node]], prefix: str
    ) -> KueueDiagnosis:
        """Diagnoses `pod_set`, which fits in each of `domains` when that is empty, from the pods that run there."""
        queue = route.cluster
        can_preempt = bool(queue and (queue.preemption_policy, queue.reclaim_policy) != ("Never", "Never"))

        def count_pods(domain: list[Node], ending: Ending | None) -> int:
            return sum(
                compute_pod_capacity(pod_set, node, self._sum_usage(node, can_preempt, ending)) for node in domain
            )

        outlook = decide_outlook(
            lambda ending: any(count_pods(domain, ending) >= pod_set.min_count for domain in domains)
        )
        if outlook is not Outlook.QUEUED:
            ending = Ending.UNKNOWN if outlook is Outlook.STUCK else Ending.CAN_END
            domain = max(domains, key=lambda candidate: count_pods(candidate, ending))
            kind = "do not end" if outlook is Outlook.STUCK else "are not known to end"
            explanation = f"{prefix}, but {count_pods(domain, ending):,} beside the pods that {kind}."
            blocker, steps = self._describe_blocker(pod_set, domain, can_preempt, ending)
            return KueueDiagnosis(causes.TOPOLOGY_NO_FIT, outlook, f"{explanation} {blocker}", steps=steps)
        # Kueue can reserve a domain before its pods exist, so an idle one needs Kueue's reason as evidence too.
        is_idle = self._snapshot.objects(PODS) is not None and not (
            queue and any(item.reserved for item in queue.quotas)
        )
        if (
            status.reason == "TopologyPlacementFailed"
            and is_idle
            and all(count_pods(domain, None) == count_pods(domain, Ending.CAN_END) for domain in domains)
        ):
            explanation = (
                f"{prefix} by that label alone. No pod that can end is in the way, and Kueue finds no placement."
            )
            step = Step(
                "Check whether domains with different parents share a name.",
                "kubectl get topologies.kueue.x-k8s.io -o yaml",
            )
            return KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.STUCK, explanation, steps=(step, _RESIZE_STEP))
        return KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.QUEUED, f"{prefix}, and other pods are using them.")

    def _describe_blocker(
        self, pod_set: PodSet, domain: list[Node], can_preempt: bool, ending: Ending
    ) -> tuple[str, tuple[Step, ...]]:
        """Returns a sentence and the steps for the first resource in `domain` that the pods beyond `ending` exhaust."""
        requests = dict(pod_set.requests)
        for node in domain:
            used, capacity = self._sum_usage(node, can_preempt, ending), compute_pod_capacity(pod_set, node)
            for resource in sort_gpus_first(requests):
                if (
                    capacity
                    and (free := node.allocatable.get(resource, 0) - used[resource]) < requests[resource] * capacity
                ):
                    holders = self._list_holders(node, can_preempt)
                    names = format_list(
                        sorted(
                            {
                                item.name
                                for item in holders
                                if item.lifetime.ending > ending and item.amounts.get(resource)
                            }
                        )
                    )
                    used_text = f"{format_amount(resource, used[resource])} {resource}"
                    steps = [Step(f"Free the {resource} that {names} holds, or add nodes to a domain.")]
                    if free >= capacity:
                        limit = f"{format_amount(resource, free // capacity)} {resource}"
                        steps.insert(0, Step(f"If its pods can run with less, request at most {limit} for each."))
                    return f"On {node.name}, {used_text} is held by {names}.", tuple(steps)
        return "", ()

    def _sum_usage(self, node: Node, can_preempt: bool, ending: Ending | None) -> Counter[str]:
        """Returns what the pods on `node` use after those up to `ending` have ended, or now if it is None."""
        used: Counter[str] = Counter()
        for holder in self._list_holders(node, can_preempt):
            if ending is None or holder.lifetime.ending > ending:
                used.update(holder.amounts)
        return used

    def _list_holders(self, node: Node, can_preempt: bool) -> list[Holder]:
        if (node.name, can_preempt) not in self._holders_by_node:
            store = self._snapshot.objects(PODS)
            pods = store.get_compact_index(get_running_pod_node).get(node.name, {}).values() if store else ()
            self._holders_by_node[node.name, can_preempt] = [self._build_holder(pod, can_preempt) for pod in pods]
        return self._holders_by_node[node.name, can_preempt]

    def _build_holder(self, pod: Pod, can_preempt: bool) -> Holder:
        if (lifetime := self._lifetimes.classify(pod)).ending is Ending.CAN_END:
            return Holder(pod.name, pod.spec.requests, lifetime)
        holder = self._lifetimes.build_holder(pod)
        if can_preempt and holder.lifetime.ending is Ending.NEVER and has_kueue_label(pod):
            return holder._replace(lifetime=holder.lifetime._replace(ending=Ending.UNKNOWN))
        return holder


def _format_flavors(flavors: Sequence[str]) -> str:
    return f"ResourceFlavor {format_list(flavors)}" if flavors else "the ResourceFlavor"


def _build_toleration_steps(reason: FlavorReason, flavors: Sequence[str]) -> tuple[Step, ...]:
    """Returns a step for the taints that `reason` names. None tolerates a taint that marks a fault."""
    taints = [
        text
        for text, key, value, effect in _TAINT.findall(reason.text)
        if not is_fault_taint(Taint(key, value, effect))
    ]
    owner = _format_flavors(flavors)
    text = (
        f"If it is meant for those nodes, add a toleration for {format_list(taints)} to its pod template, "
        f"or to spec.tolerations of {owner}."
    )
    return (Step(text),) if taints else ()


def _build_eligibility_steps(reason: FlavorReason, flavors: Sequence[str]) -> tuple[Step, ...]:
    owner = _format_flavors(flavors)
    text = f"Compare the nodes' labels and taints with its pod template, with {owner} and with the Topology's levels."
    return _build_toleration_steps(reason, flavors) or (Step(text, "kubectl get nodes --show-labels"),)
