"""Answers from one pod or one namespace, where that gives the same state and warnings as a read of the cluster."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Sequence
from copy import replace

from gpustall.analysis.capacity import diagnose_outage
from gpustall.analysis.failure_sequences import MIN_CONSECUTIVE_FAILURES
from gpustall.analysis.gang_members import get_gang_key
from gpustall.analysis.instance_types import INSTANCE_TYPE_LABEL
from gpustall.analysis.outage_tracker import OutageTracker
from gpustall.core.clock import SystemClock
from gpustall.core.sources import SourceError, SourceState
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.domain.kueue_flavors import has_kueue_label
from gpustall.domain.nodes import NODES, Node, WireNode
from gpustall.domain.objects import Kind, Record, Wire
from gpustall.domain.pods import PODS, Pod, WirePod
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.diagnosis import Diagnosis
from gpustall.engine.runner import Monitor
from gpustall.kube.client import KubeClient, build_api_path
from gpustall.why.preemptions import may_replace_preempted_pod
from gpustall.why.query import ObjectQuery
from gpustall.why.result import WhyResult, build_why_result
from gpustall.why.states import list_pods
from gpustall.why.status import ObjectState
from gpustall.why.warnings import find_unrequested_resource, list_scalers, may_hold_gpus

_BUILT_IN_GROUPS = ("", "apps", "batch")
# Each node costs one list of pods. For a workload on more GPU nodes, the whole cluster is read instead.
_MAX_GPU_NODES = 16
_MAX_PEER_NODES = 50


class _WireList[T](Wire):
    items: list[T] | None = None


async def read_healthy_pod(client: KubeClient, query: ObjectQuery, title: str) -> WhyResult | None:
    """Returns the result from the pod that `query` names alone, or None if it is unreadable or not healthy."""
    path = build_api_path("v1", "namespaces", query.namespace, "pods", query.name)
    try:
        pod = PODS.convert(await client.get_as(WirePod, path))
    except SourceError, ValueError:
        return None
    snapshot = Snapshot(SystemClock(), namespaces=(query.namespace,), is_continuous=False)
    store = snapshot.get_store(PODS)
    store.put(pod)
    store.sources[query.namespace].record_success()
    diagnosis = Diagnosis(snapshot.clock.get_wall_time(), [], [], [], {})
    subject = f"only this pod{'' if pod.is_finished else ' and its node'} from {title}"
    why_result = build_why_result(query, DoctorResult(diagnosis, subject, Inventory(snapshot, [PODS])))
    return why_result if why_result.status.state.is_healthy else None


async def complete_pod_result(
    client: KubeClient, why_result: WhyResult, create_node_monitor: Callable[[], Monitor]
) -> WhyResult | None:
    """Returns `why_result`, which is from `read_healthy_pod`, with the warnings about the pod's node.

    Returns None if objects beyond that node could change the result.
    """
    assert why_result.subject is not None
    inventory, now = why_result.doctor_result.inventory, why_result.doctor_result.diagnosis.time
    (pod,) = list_pods(why_result.subject, inventory)
    if _may_have_finding(pod) or has_kueue_label(pod) or may_replace_preempted_pod(pod, now):
        return None
    if pod.is_finished:
        return why_result
    try:
        node = NODES.convert(await client.get_as(WireNode, build_api_path("v1", "nodes", pod.node)))
        # The GPUs that a DRA node should have are known only from its ResourceSlices.
        if not node.ready or pod.spec.constraints.resource_claims or find_unrequested_resource(pod, node):
            return None
        if not may_hold_gpus(pod):
            return why_result
        snapshot = Snapshot(SystemClock(), is_continuous=False)
        _fill_store(snapshot, NODES, [*await _read_peer_nodes(client, node), node])
        if _has_outage([node.name], snapshot, now):
            return None
        return await _add_rejections(client, why_result, [node], create_node_monitor())
    except SourceError, ValueError:
        return None


async def complete_namespace_result(
    client: KubeClient, why_result: WhyResult, create_node_monitor: Callable[[], Monitor]
) -> WhyResult | None:
    """Returns `why_result`, which is from a read of its subject's namespace, with the warnings about its GPU nodes.

    Returns None if objects beyond that namespace and those nodes could change the result.
    """
    subject, state, inventory = why_result.subject, why_result.status.state, why_result.doctor_result.inventory
    if not (subject and subject.namespace and subject.group in _BUILT_IN_GROUPS and state.is_healthy):
        return None
    pods = list_pods(subject, inventory)
    # A scaler's findings depend on KEDA's own pods.
    if list_scalers(subject, inventory) or any(map(_may_have_finding, pods)):
        return None
    if state is ObjectState.DONE and subject.kind not in ("Pod", "Job", "CronJob"):
        return None
    if not (node_names := sorted({pod.node for pod in pods if may_hold_gpus(pod)})):
        return why_result
    snapshot, now = inventory.snapshot, why_result.doctor_result.diagnosis.time
    if (store := snapshot.objects(NODES)) is None:
        return None
    if len(node_names) > _MAX_GPU_NODES or _has_outage(node_names, snapshot, now):
        return None
    nodes = [node for name in node_names if (node := store.get("", name))]
    try:
        return await _add_rejections(client, why_result, nodes, create_node_monitor())
    except SourceError, ValueError:
        return None


def _may_have_finding(pod: Pod) -> bool:
    """Returns whether a finding can name `pod` while it is ready: in a crash loop, in a gang, or as a Slurm worker."""
    is_slurm_worker = not pod.is_finished and pod.owner and pod.owner.kind == "NodeSet"
    is_remote = not pod.is_finished and not pod.node
    is_restarting = not pod.is_finished and any(exit.restart_count >= MIN_CONSECUTIVE_FAILURES for exit in pod.exits)
    return bool(pod.failure_details or is_restarting or get_gang_key(pod) or is_slurm_worker or is_remote)


def _has_outage(node_names: Sequence[str], snapshot: Snapshot, now: float) -> bool:
    """Returns whether one of the nodes lacks GPUs. Its finding then depends on GPU daemons in other namespaces."""
    nodes, outages = snapshot.get_store(NODES), snapshot.get_derived(OutageTracker).diagnose_nodes(now)
    return any(name in outages or ((node := nodes.get("", name)) and diagnose_outage(node, now)) for name in node_names)


def _fill_store[R: Record](snapshot: Snapshot, kind: Kind[R], records: Iterable[R]) -> None:
    store = snapshot.get_store(kind)
    store.is_complete = False
    store.put_all(records, is_initial=True)
    for source in store.sources.values():
        source.record_success()


async def _read_peer_nodes(client: KubeClient, node: Node) -> list[Node]:
    """Returns a sample of the nodes of `node`'s instance type, which show how many GPUs it should have."""
    if not (instance_type := node.labels.get(INSTANCE_TYPE_LABEL)):
        return []
    parameters = {"labelSelector": f"{INSTANCE_TYPE_LABEL}={instance_type}", "limit": str(_MAX_PEER_NODES)}
    node_list = await client.get_as(_WireList[WireNode], build_api_path("v1", "nodes"), parameters)
    return [NODES.convert(wire) for wire in node_list.items or ()]


async def _read_node_pods(client: KubeClient, node: Node) -> list[Pod]:
    parameters = {"fieldSelector": f"spec.nodeName={node.name}"}
    pod_list = await client.get_as(_WireList[WirePod], build_api_path("v1", "pods"), parameters)
    return [PODS.convert(wire) for wire in pod_list.items or () if wire.spec.node_name == node.name]


async def _add_rejections(
    client: KubeClient, why_result: WhyResult, nodes: Sequence[Node], monitor: Monitor
) -> WhyResult | None:
    """Returns `why_result` with the findings of `monitor` about the pods on `nodes`, in every namespace."""
    pod_lists = await asyncio.gather(*(_read_node_pods(client, node) for node in nodes))
    _fill_store(monitor.snapshot, NODES, nodes)
    _fill_store(monitor.snapshot, PODS, itertools.chain.from_iterable(pod_lists))
    diagnosis, result = monitor.diagnose(), why_result.doctor_result
    if any(status.state is SourceState.ERROR for status in diagnosis.sources):
        return None
    node_findings = {finding.id: finding for finding in diagnosis.findings}
    other_findings = [finding for finding in result.diagnosis.findings if finding.id not in node_findings]
    findings = [*node_findings.values(), *other_findings]
    result = replace(result, diagnosis=replace(result.diagnosis, findings=findings))
    completed = build_why_result(why_result.query, result)
    return completed if completed.status.state.is_healthy else None
