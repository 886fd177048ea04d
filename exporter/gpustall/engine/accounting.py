"""Assigns every GPU to one state, and attributes each lost or requested GPU to one cause."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from gpustall.analysis.capacity import Outage
from gpustall.analysis.gpus import count_gpus_by_shares, count_node_gpus, get_device_shares, get_gpu_pod_node
from gpustall.analysis.outage_tracker import OutageTracker
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.sources import SourceState
from gpustall.domain.dra import RESOURCE_CLAIMS, ResourceClaim
from gpustall.domain.dra_gpus import count_node_dra_gpus, count_pod_dra_gpus
from gpustall.domain.findings import Finding
from gpustall.domain.gpu_activity import GPU_ACTIVITY
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resource_slices import RESOURCE_SLICES, get_gpu_slice_node
from gpustall.domain.slurm_gpus import SLURM_COLLECTOR, SlurmGpus, SlurmNodeGpus
from gpustall.domain.snapshot import Snapshot
from gpustall.engine.gpu_account import GPU_STATES, CauseChain, GpuAccount
from gpustall.engine.gpu_states import MachineGpus, NodeLosses, SlurmLosses
from gpustall.engine.gpu_waiting import WaitingGpuCounter
from gpustall.engine.slurm_hosts import SlurmHosts, has_slinky_workers, infer_worker_gpus, locate_slurm_nodes

_SLURM_NODE_PREFIX = "SlurmNode//"
_NO_LOSSES = NodeLosses()
_UNBOUNDED_GPUS = 1e6


class _NodeUsage(NamedTuple):
    """A node's GPUs, and those that its pods hold."""

    owned: float
    allocated: float
    shares: Mapping[str, float]
    # Its Slinky workers that run no job, according to their conditions.
    idle_workers: Sequence[SlurmNodeGpus]


class GpuAccountant:
    def __init__(self, snapshot: Snapshot, *, reads_kubernetes: bool) -> None:
        self._snapshot = snapshot
        self._reads_kubernetes = reads_kubernetes
        self._outages = snapshot.get_derived(OutageTracker)
        self._waiting = WaitingGpuCounter(snapshot)
        self._usage: Cache[str, _NodeUsage] = Cache(snapshot.clock)
        self._has_claims = False
        # Whether Slurm's last node list had GPUs that no pod requests. None until it has been read.
        self._has_host_slurm_nodes: bool | None = None
        # Creating the index here fills it incrementally during the initial list, not in one blocking pass.
        snapshot.get_store(PODS).get_compact_index(get_gpu_pod_node)

    def build_account(
        self, findings: Sequence[Finding], parents: Mapping[str, str], slurm: SlurmGpus | None, now: float
    ) -> Task[GpuAccount]:
        """Builds the account. `findings` must be ranked: each GPU is attributed to the first one that reports it.

        `slurm` is None unless Slurm's nodes are configured as a source.
        """
        by_id = {finding.id: finding for finding in findings}
        chains = [_build_cause_chain(finding, by_id, parents) for finding in findings if _reports_gpus(finding)]
        yield
        account = GpuAccount()
        self._has_claims = any(True for _ in self._snapshot.objects(RESOURCE_CLAIMS) or ())
        has_activity = self._snapshot.get(GPU_ACTIVITY) is not None
        yield from self._waiting.add_waiting_gpus(account, chains)
        losses, slurm_losses = yield from self._collect_losses(chains, has_activity=has_activity)
        hosts = locate_slurm_nodes(self._snapshot, (slurm and slurm.nodes) or ())
        yield
        for slurm_node in hosts.external:
            machine = MachineGpus(account, slurm_node.name, slurm_node.total, slurm_node.allocated)
            # Findings from GPU metrics and from the NVML probe name the host.
            host_losses = losses.pop(slurm_node.name, _NO_LOSSES)
            for gpus, root in host_losses.unavailable:
                machine.remove_from_service(gpus, root)
            machine.apply_losses(host_losses, [slurm_node], slurm_losses, self._count_pod_gpus)
            machine.store_counts()
            yield
        yield from self._add_kubernetes_nodes(account, losses, hosts, slurm_losses, now)
        if not (slurm and slurm.nodes) and self._snapshot.objects(NODES) is None:
            # Only the GPU metrics show Slurm's GPUs, so nothing bounds their losses.
            for name, node_losses in (*slurm_losses.inactive.items(), *slurm_losses.unallocated.items()):
                for gpus, root in node_losses:
                    account.add_loss(root, name, "idle", gpus)
        if self._is_slurm_known(slurm, hosts) and self._is_kubernetes_known(slurm):
            account.states = {
                state: sum(map(itemgetter(index), account.by_node.values()), 0.0)
                for index, state in enumerate(GPU_STATES)
                if has_activity or state != "idle"
            }
        return account

    def _is_slurm_known(self, slurm: SlurmGpus | None, hosts: SlurmHosts) -> bool:
        """Returns False if Slurm's nodes are unreadable and may have GPUs that Kubernetes does not account for."""
        if slurm is None:
            return True
        if slurm.nodes is not None:
            hosted = (node for nodes in hosts.by_node.values() for node in nodes)
            self._has_host_slurm_nodes = bool(hosts.external) or any(node.worker is None for node in hosted)
            return True
        if self._has_host_slurm_nodes is not None:
            return not self._has_host_slurm_nodes
        return not slurm.is_expected or has_slinky_workers(self._snapshot)

    def _is_kubernetes_known(self, slurm: SlurmGpus | None) -> bool:
        """Returns whether every node and pod is known, or else Slurm's nodes are known and are the whole cluster."""
        snapshot = self._snapshot
        nodes, pods = snapshot.objects(NODES), snapshot.objects(PODS)
        if nodes and nodes.covers("") and pods and pods.covers(""):
            # Without them, DRA GPUs would be omitted or counted as free.
            slices, claims = snapshot.objects(RESOURCE_SLICES), snapshot.objects(RESOURCE_CLAIMS)
            return (slices is not None and claims is not None) or not self._outages.has_dra_nodes
        is_unconfigured = all(
            source.state is SourceState.NOT_CONFIGURED for source in snapshot.list_sources([NODES, PODS])
        )
        return slurm is not None and slurm.nodes is not None and (is_unconfigured or not self._reads_kubernetes)

    def _collect_losses(
        self, chains: Iterable[CauseChain], *, has_activity: bool
    ) -> Task[tuple[dict[str, NodeLosses], SlurmLosses]]:
        losses: defaultdict[str, NodeLosses] = defaultdict(NodeLosses)
        slurm_losses, pods = SlurmLosses(), self._snapshot.objects(PODS)
        for finding, root in ((chain[0], chain[-1]) for chain in chains):
            for name, gpus in finding.unavailable_gpus.items():
                losses[name].add_unavailable(finding.cause.collector, gpus, root)
            for pod in finding.idle_pods:
                if pod.node and not pod.is_finished:
                    losses[pod.node].blocked.setdefault(pod.key, (pod, root))
            for reference in finding.objects if _is_about_slurm_nodes(finding) else ():
                slurm_losses.unavailable.setdefault(reference.removeprefix(_SLURM_NODE_PREFIX), root)
            for reference, gpus in finding.inactive_gpus.items() if has_activity else ():
                kind, namespace, name = reference.split("/", 2)
                if kind == NODES.kind:
                    losses[name].inactive.append((None, gpus, root))
                elif reference.startswith(_SLURM_NODE_PREFIX):
                    is_about_node = reference in finding.objects[:1]
                    (slurm_losses.unallocated if is_about_node else slurm_losses.inactive)[name].append((gpus, root))
                elif pods and (holder := pods.get(namespace, name)) and not holder.is_finished:
                    losses[holder.node].inactive.append((holder, gpus, root))
            yield
        return losses, slurm_losses

    def _add_kubernetes_nodes(
        self,
        account: GpuAccount,
        losses: dict[str, NodeLosses],
        hosts: SlurmHosts,
        slurm_losses: SlurmLosses,
        now: float,
    ) -> Task[None]:
        nodes, pods = self._snapshot.objects(NODES), self._snapshot.objects(PODS)
        slices = self._snapshot.objects(RESOURCE_SLICES)
        pods_by_node = pods.get_compact_index(get_gpu_pod_node) if pods else {}
        slices_by_node = slices.grouped(get_gpu_slice_node) if slices else {}
        claims_by_node = yield from self._group_claims_by_node()
        outages = self._outages.diagnose_nodes(self._snapshot.get_outage_start([NODES]) or now)
        for node in nodes or ():
            gpu_pods, outage = list(pods_by_node.get(node.name, {}).values()), outages.get(node.name)
            if claims := claims_by_node.get(node.name):
                gpu_pods = list({pod.key: pod for pod in (*gpu_pods, *(pod for pod, _ in claims))}.values())
            node_slices = slices_by_node and [[*slices_by_node.get(name, {}).values()] for name in (node.name, "")]
            inputs = node, gpu_pods, claims, node_slices, outage and outage.devices
            usage = self._usage.get(node.name, inputs, functools.partial(self._compute_usage, node, gpu_pods, outage))
            node_losses, slurm_nodes = losses.pop(node.name, _NO_LOSSES), hosts.by_node.get(node.name, ())
            if outage or slurm_nodes or usage.idle_workers or node_losses is not _NO_LOSSES:
                machine = self._divide_node(account, node, usage, outage, node_losses, slurm_nodes, slurm_losses)
                machine.store_counts()
            elif usage.owned:
                in_use = min(usage.allocated, usage.owned)
                account.by_node[node.name] = in_use, usage.owned - in_use, 0, 0, 0
            yield
        self._usage.end_round()
        if not (nodes and nodes.covers("")):
            # Without its Node, nothing bounds what a pod holds. A pod on a deleted node holds nothing.
            for name in sorted(losses.keys() | hosts.by_node.keys()):
                slurm_nodes = [node for node in hosts.by_node.get(name, ()) if node.worker and pods]
                machine = MachineGpus(account, name, _UNBOUNDED_GPUS, _UNBOUNDED_GPUS)
                machine.apply_losses(losses.get(name, _NO_LOSSES), slurm_nodes, slurm_losses, self._count_pod_gpus)

    def _divide_node(
        self,
        account: GpuAccount,
        node: Node,
        usage: _NodeUsage,
        outage: Outage | None,
        losses: NodeLosses,
        slurm_nodes: Sequence[SlurmNodeGpus],
        slurm_losses: SlurmLosses,
    ) -> MachineGpus:
        on_host = [slurm_node for slurm_node in slurm_nodes if slurm_node.worker is None]
        owned = max(usage.owned, outage.installed_gpus if outage else 0, sum(item.total for item in on_host))
        # slurm-bridge runs each pod under a placeholder job, so both can list the same GPUs.
        machine = MachineGpus(account, node.name, owned, max(usage.allocated, sum(item.allocated for item in on_host)))
        if outage or losses.unavailable:
            machine.apply_outage(node, outage, losses.unavailable)
        listed_keys = {item.worker.key for item in slurm_nodes if item.worker}
        unlisted = [item for item in usage.idle_workers if item.worker and item.worker.key not in listed_keys]
        count_pod_gpus = functools.partial(self._count_pod_gpus, shares=usage.shares, outage=outage)
        machine.apply_losses(losses, [*slurm_nodes, *unlisted], slurm_losses, count_pod_gpus)
        return machine

    def _group_claims_by_node(self) -> Task[dict[str, list[tuple[Pod, ResourceClaim]]]]:
        claims_by_node: defaultdict[str, list[tuple[Pod, ResourceClaim]]] = defaultdict(list)
        pods = self._snapshot.objects(PODS)
        for claim in self._snapshot.objects(RESOURCE_CLAIMS) or ():
            for name in claim.consumers:
                if pods and (consumer := pods.get(claim.namespace, name)) and not consumer.is_finished:
                    claims_by_node[consumer.node].append((consumer, claim))
            yield
        return claims_by_node

    def _count_pod_gpus(
        self, pod: Pod, shares: Mapping[str, float] = frozendict(), outage: Outage | None = None
    ) -> float:
        """Returns the GPUs that `pod` holds, without the DRA devices that `outage` has put out of service."""
        gpus = count_gpus_by_shares(pod.spec.requests, shares)
        if not self._has_claims:
            return gpus
        usable_names = outage.devices.usable_names if outage and outage.devices and outage.devices.published else None
        return gpus + count_pod_dra_gpus(self._snapshot, pod, usable_names)

    def _compute_usage(self, node: Node, gpu_pods: Sequence[Pod], outage: Outage | None) -> _NodeUsage:
        # A device plugin and a DRA driver can offer the same GPUs.
        owned = max(count_node_gpus(node).installed, count_node_dra_gpus(self._snapshot, node.name))
        shares = get_device_shares(node)
        allocated = sum(self._count_pod_gpus(pod, shares, outage) for pod in gpu_pods)
        idle_workers = (infer_worker_gpus(pod, node) for pod in gpu_pods)
        return _NodeUsage(owned, allocated, shares, tuple(filter(None, idle_workers)))


def _is_about_slurm_nodes(finding: Finding) -> bool:
    """Returns whether `finding` says why Slurm nodes are out of service."""
    return finding.cause.collector == SLURM_COLLECTOR and finding.objects[0].startswith(_SLURM_NODE_PREFIX)


def _reports_gpus(finding: Finding) -> bool:
    is_loss = finding.idle_pods or finding.unavailable_gpus or finding.inactive_gpus
    return bool(is_loss or finding.waiting_pods or finding.requested_gpus) or _is_about_slurm_nodes(finding)


def _build_cause_chain(finding: Finding, by_id: Mapping[str, Finding], parents: Mapping[str, str]) -> CauseChain:
    chain = [finding]
    while (cause := by_id.get(parents.get(chain[-1].id, ""))) and len(chain) <= len(by_id):
        chain.append(cause)
    return chain
