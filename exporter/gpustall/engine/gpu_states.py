"""Divides the GPUs of one machine among the states."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpustall.analysis.capacity import Outage, get_max_unavailable_gpus
from gpustall.domain.findings import Finding
from gpustall.domain.nodes import Node
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import Pod
from gpustall.domain.slurm_gpus import SlurmNodeGpus
from gpustall.engine.gpu_account import GpuAccount


@dataclass
class NodeLosses:
    """The losses that findings report on one Kubernetes node, each with the root cause to which it is attributed."""

    unavailable: list[tuple[float, Finding]] = field(default_factory=list)
    blocked: dict[ObjectKey, tuple[Pod, Finding]] = field(default_factory=dict)
    # The pod is None for GPUs that no pod holds.
    inactive: list[tuple[Pod | None, float, Finding]] = field(default_factory=list)
    _unavailable_by_collector: dict[str, float] = field(default_factory=dict)

    def add_unavailable(self, collector: str, gpus: float, root: Finding) -> None:
        """Adds the part of `gpus` that no other collector has reported, since each sees the same failed GPUs."""
        totals = self._unavailable_by_collector
        previous_count = max(totals.values(), default=0)
        totals[collector] = totals.get(collector, 0) + gpus
        self.unavailable.append((max(totals.values()) - previous_count, root))


@dataclass
class SlurmLosses:
    """The root causes that findings report for Slurm nodes, by node name."""

    unavailable: dict[str, Finding] = field(default_factory=dict)
    inactive: defaultdict[str, list[tuple[float, Finding]]] = field(default_factory=lambda: defaultdict(list))
    # Like `inactive`, for GPUs that no job holds.
    unallocated: defaultdict[str, list[tuple[float, Finding]]] = field(default_factory=lambda: defaultdict(list))


class MachineGpus:
    """The GPUs of one machine. They start as in use or free, and each method moves some to other states.

    Call the methods in the order of their definitions, which is the precedence of the states.
    """

    def __init__(self, account: GpuAccount, name: str, owned: float, allocated: float) -> None:
        self._account = account
        self._name = name
        self._owned = owned
        self._allocated = allocated
        self.in_use = min(allocated, owned)
        self.free = owned - self.in_use
        self.idle = self.blocked = self.unavailable = 0.0
        # The GPUs that may still become idle, for the pods that no longer have all theirs in use.
        self._in_use_by_pod: dict[ObjectKey, float] = {}

    def apply_outage(self, node: Node, outage: Outage | None, reports: Sequence[tuple[float, Finding]]) -> None:
        limit = get_max_unavailable_gpus(node, self._owned, self._allocated, outage)
        for gpus, root in reports:
            self.unavailable += self._account.add_loss(
                root, self._name, "unavailable", min(gpus, limit - self.unavailable)
            )
        # An outage that is not reported as a finding, for example during its grace period, still loses its GPUs.
        if outage:
            unreported_gpus = min(outage.gpus, limit) - self.unavailable
            cause = "capacity", outage.reason.value
            self.unavailable += self._account.add_loss(cause, self._name, "unavailable", unreported_gpus)
        self.in_use = min(self.in_use, self._owned - self.unavailable)
        self.free = self._owned - self.unavailable - self.in_use

    def block_pod(self, pod: Pod, gpus: float, root: Finding) -> None:
        gpus = self._account.add_loss(root, self._name, "blocked", min(gpus, self.in_use), pod)
        self.in_use -= gpus
        self.blocked += gpus
        self._in_use_by_pod[pod.key] = 0

    def apply_worker(self, pod: Pod, gpus: float, slurm_node: SlurmNodeGpus, root: Finding | None) -> None:
        """Releases those of the `gpus` of the worker `pod` that no Slurm job holds."""
        scale, allocated_gpus = gpus / slurm_node.total, min(gpus, self.in_use)
        self._in_use_by_pod[pod.key] = min(slurm_node.allocated * scale, allocated_gpus)
        released = allocated_gpus - self._in_use_by_pod[pod.key]
        self.in_use -= released
        self.free += released
        self.remove_from_service(min(slurm_node.unavailable * scale, released), root or slurm_node.cause, pod)

    def remove_from_service(self, gpus: float, root: Finding | tuple[str, str], holder: Pod | None = None) -> None:
        """Makes up to `gpus` free GPUs unavailable."""
        gpus = self._account.add_loss(root, self._name, "unavailable", min(gpus, self.free), holder)
        self.free -= gpus
        self.unavailable += gpus

    def mark_pod_idle(self, pod: Pod, held_gpus: float, gpus: float, root: Finding) -> None:
        limit = self._in_use_by_pod.get(pod.key, held_gpus)
        self._in_use_by_pod[pod.key] = limit - self.mark_allocated_idle(min(gpus, limit), root, pod)

    def mark_allocated_idle(self, gpus: float, root: Finding, holder: Pod | None = None) -> float:
        gpus = self._account.add_loss(root, self._name, "idle", min(gpus, self.in_use), holder)
        self.in_use -= gpus
        self.idle += gpus
        return gpus

    def mark_free_idle(self, gpus: float, root: Finding) -> None:
        gpus = self._account.add_loss(root, self._name, "idle", min(gpus, self.free))
        self.free -= gpus
        self.idle += gpus

    def apply_losses(
        self,
        losses: NodeLosses,
        slurm_nodes: Sequence[SlurmNodeGpus],
        slurm_losses: SlurmLosses,
        count_pod_gpus: Callable[[Pod], float],
    ) -> None:
        """Applies everything but the outage. `slurm_nodes` run on the machine, either in a pod or on the host."""
        drained_workers = {node.worker.key for node in slurm_nodes if node.worker and is_drained_worker(node)}
        blocked = {key: entry for key, entry in losses.blocked.items() if key not in drained_workers}
        for pod, root in blocked.values():
            self.block_pod(pod, count_pod_gpus(pod), root)
        for node in slurm_nodes:
            self._account.slurm_hosts[node.name] = self._name
            node_root = slurm_losses.unavailable.get(node.name)
            if node.worker is None:
                self.remove_from_service(node.unavailable, node_root or node.cause)
            elif node.worker.key not in blocked:
                _, node_root = losses.blocked.get(node.worker.key, (None, node_root))
                self.apply_worker(node.worker, count_pod_gpus(node.worker), node, node_root)
        for holder, gpus, root in losses.inactive:
            if holder:
                self.mark_pod_idle(holder, count_pod_gpus(holder), gpus, root)
            else:
                self.mark_free_idle(gpus, root)
        for node in slurm_nodes:
            for gpus, root in slurm_losses.unallocated.get(node.name, ()):
                self.mark_free_idle(gpus, root)
            remaining = node.allocated
            for gpus, root in slurm_losses.inactive.get(node.name, ()):
                if node.worker:
                    self.mark_pod_idle(node.worker, 0, gpus, root)
                else:
                    remaining -= self.mark_allocated_idle(min(gpus, remaining), root)

    def store_counts(self) -> None:
        if self._owned:
            self._account.by_node[self._name] = self.in_use, self.free, self.idle, self.blocked, self.unavailable


def is_drained_worker(node: SlurmNodeGpus) -> bool:
    """Returns whether the worker's pod runs and Slurm keeps its GPUs out of service, so that it is not blocked."""
    return bool(node.unavailable and node.worker and node.worker.ready)
