"""Checks whether a Deployment's new pod waits for its own previous revision."""

from collections.abc import Iterable

from gpustall.analysis.gpus import get_gpu_pod_node
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.explanations import describe_need
from gpustall.analysis.scheduling.node_table import CapacityKind, NodeTable
from gpustall.analysis.scheduling.placement import Placement
from gpustall.core.text import format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store
from gpustall.domain.workloads import infer_workload


def get_deployment_key(pod: Pod) -> ObjectKey | None:
    workload = pod.owner and infer_workload(pod, pod.owner)
    return (pod.namespace, workload.name) if workload and workload.kind == "Deployment" else None


def list_replaced_pods(pods: Store[Pod], pod: Pod) -> list[Pod] | None:
    """Returns the old pods that the rollout of `pod` is about to stop, or None if `pod` is not part of a rollout."""
    if (deployment := get_deployment_key(pod)) is None:
        return None
    siblings = [
        other
        for other in iter_owned_candidates(pods, pod.namespace, "Deployment", deployment[1])
        if other.node and not other.is_finished and get_deployment_key(other) == deployment
    ]
    if not (old_pods := [other for other in siblings if other.owner != pod.owner]):
        return None
    return old_pods if any(other.owner == pod.owner and not other.ready for other in siblings) else []


class RolloutChecker:
    def __init__(self, table: NodeTable, pods: Store[Pod]) -> None:
        self._table = table
        self._by_node = pods.get_compact_index(get_gpu_pod_node)

    def find_rollout_deadlock(self, pod: Pod, placement: Placement, resource: str) -> SchedulingDiagnosis | None:
        """Returns a diagnosis if a Deployment's own pods leave no capacity for `pod`, even if all other work ended.

        A Deployment that may stop an old pod first does so at once, so its strategy need not be read.
        """
        if (deployment := get_deployment_key(pod)) is None:
            return None
        old_pods: list[Pod] = []
        for node in self._table.iter_nodes(placement.eligible):
            deployment_pods = [
                other for other in self._get_node_pods(node.name) if get_deployment_key(other) == deployment
            ]
            is_progressing = any(
                other.deleted is not None or (other.owner == pod.owner and not other.ready) for other in deployment_pods
            )
            remaining = self._table.get_amount(node, CapacityKind.ATTAINABLE, resource)
            remaining -= sum(other.spec.requests.get(resource, 0) for other in deployment_pods)
            if is_progressing or remaining >= placement.requests[resource]:
                return None
            old_pods += [
                other
                for other in deployment_pods
                if other.owner != pod.owner and (other.created or 0) <= (pod.created or 0)
            ]
        if not old_pods:
            return None
        return SchedulingDiagnosis(
            cause=WaitCause.ROLLOUT_DEADLOCK,
            outlook=Outlook.STUCK,
            explanation=f"{describe_need(pod.spec, resource)}, and the Deployment's previous revision holds the "
            f"only ones. "
            "The rolling update does not stop an old pod until a new one is ready",
            resource=resource,
            evidence=(
                f"Pods of the previous revision: {format_list(sorted(f'{p.name} on {p.node}' for p in old_pods))}.",
            ),
        )

    def _get_node_pods(self, node: str) -> Iterable[Pod]:
        return self._by_node.get(node, {}).values()
