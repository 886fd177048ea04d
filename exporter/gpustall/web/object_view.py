"""The state and the GPUs of the one object that a page's search, workload or node names."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.analysis.gpus import count_gpus_by_shares, get_device_shares
from gpustall.core.options import SettingsError
from gpustall.doctor.inventory import SLURM_NODE, ObjectId
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.filters import FindingFilter
from gpustall.engine.gpu_account import GpuLoss
from gpustall.engine.runner import Monitor
from gpustall.web.why_service import parse_parameters
from gpustall.why.query import ObjectQuery
from gpustall.why.result import WhyResult
from gpustall.why.served import build_served_result
from gpustall.why.states import get_owning_job, list_pods
from gpustall.why.status import ObjectState


@dataclass(frozen=True)
class ObjectView:
    result: WhyResult
    # From `result`. It is built while the stores cannot change.
    document: Mapping[str, Any]
    losses: Sequence[GpuLoss] = ()
    # For a node: the name under which its GPUs are accounted for.
    machine: str = ""
    # For a workload: the GPUs of its pods that have a node, and of those that do not.
    held_gpus: float = 0
    requested_gpus: float = 0

    @property
    def finding_ids(self) -> set[str]:
        chained = (finding for chain in self.result.chains for finding in chain.findings)
        named_ids = {finding.id for finding in (*chained, *self.result.other_findings)}
        return named_ids | {loss.finding_id for loss in self.losses if loss.finding_id}


def build_object_view(finding_filter: FindingFilter, monitor: Monitor, diagnosis: Diagnosis) -> ObjectView | None:
    """Returns None if `finding_filter` has no valid name. Call it within `Monitor.freeze_snapshot`."""
    if (result := _find_result(finding_filter, monitor, diagnosis)) is None:
        return None
    subject, account, document = result.subject, diagnosis.account, result.as_json()
    if subject is None:
        return ObjectView(result, document)
    if subject.kind in (NODES.kind, SLURM_NODE):
        machine = account.slurm_hosts.get(subject.name, subject.name) if subject.kind == SLURM_NODE else subject.name
        return ObjectView(result, document, [loss for loss in account.losses if loss.node == machine], machine)
    pods = {pod.key: pod for pod in _list_own_pods(subject, result) if not pod.is_finished}
    node_names = {pod.node for pod in pods.values()}
    losses = [loss for loss in account.losses if loss.node in node_names and loss.holder and loss.holder.key in pods]
    shares = monitor.snapshot.get_derived(ClusterShares)
    return ObjectView(
        result,
        document,
        losses,
        held_gpus=sum(_count_held_gpus(monitor.snapshot, pod) for pod in pods.values() if pod.node),
        requested_gpus=sum(shares.count_pod_gpus(pod) for pod in pods.values() if not pod.node),
    )


def _find_result(finding_filter: FindingFilter, monitor: Monitor, diagnosis: Diagnosis) -> WhyResult | None:
    if not (name := finding_filter.object_name):
        return None
    if name == finding_filter.node != finding_filter.q:
        result = build_served_result(monitor, diagnosis, ObjectQuery(name, "node"))
        slurm_result = result.subject is None and build_served_result(
            monitor, diagnosis, ObjectQuery(name, "slurmnode")
        )
        return slurm_result if slurm_result and slurm_result.subject else result
    with contextlib.suppress(SettingsError):
        result = build_served_result(monitor, diagnosis, parse_parameters(name, finding_filter.namespace))
        if result.status.state is ObjectState.AMBIGUOUS and name != finding_filter.q:
            # An autoscaler often has the name of its workload.
            owners = [candidate for candidate in result.candidates if _list_own_pods(candidate, result)]
            if len(owners) == 1:
                query = ObjectQuery(owners[0].name, owners[0].kind.lower(), owners[0].group, owners[0].namespace)
                return build_served_result(monitor, diagnosis, query)
        return result
    return None


def _list_own_pods(subject: ObjectId, result: WhyResult) -> list[Pod]:
    inventory = result.doctor_result.inventory
    return list_pods(get_owning_job(subject, inventory), inventory)


def _count_held_gpus(snapshot: Snapshot, pod: Pod) -> float:
    nodes = snapshot.objects(NODES)
    node = nodes.get("", pod.node) if nodes else None
    gpus = count_gpus_by_shares(pod.spec.requests, get_device_shares(node) if node else {})
    return gpus + count_pod_dra_gpus(snapshot, pod)
