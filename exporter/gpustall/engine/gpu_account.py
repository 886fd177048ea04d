"""The result of the GPU accounting."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gpustall.domain.findings import Finding
from gpustall.domain.pods import Pod

GPU_STATES = ("in_use", "free", "idle", "blocked", "unavailable")

# A finding, followed by its causes up to the root cause.
type CauseChain = list[Finding]


class GpuAttribution(NamedTuple):
    collector: str
    cause: str
    namespace: str


class GpuLoss(NamedTuple):
    """GPUs of one machine that are lost to one root cause."""

    collector: str
    cause: str
    # Empty if the cause has no finding.
    finding_id: str
    # A Kubernetes node, or a Slurm node outside Kubernetes.
    node: str
    state: str
    # The pod that holds them, if any.
    holder: Pod | None
    # That of `holder`, except for unavailable GPUs.
    namespace: str
    gpus: float


@dataclass
class GpuAccount:
    """Counts of physical GPUs. They can be fractional with MIG or time-slicing."""

    # None unless every node and every pod is known.
    states: dict[str, float] | None = None
    lost: defaultdict[GpuAttribution, float] = field(default_factory=lambda: defaultdict(float))
    # By attribution and outlook.
    waiting: defaultdict[tuple[GpuAttribution, str], float] = field(default_factory=lambda: defaultdict(float))
    lost_by_finding: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    waiting_by_finding: dict[str, float] = field(default_factory=dict)
    # The parts of `lost`.
    losses: list[GpuLoss] = field(default_factory=list)
    # The counts of each machine that has GPUs, in the order of GPU_STATES.
    by_node: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # The machine of each Slurm node.
    slurm_hosts: dict[str, str] = field(default_factory=dict)

    def find_node_states(self, node: str) -> dict[str, float] | None:
        """Returns the part of `states` that is on `node`, or None if it is unknown or has no GPUs."""
        if self.states is None or node not in self.by_node:
            return None
        return {state: gpus for state, gpus in zip(GPU_STATES, self.by_node[node], strict=True) if state in self.states}

    def add_loss(
        self, root: Finding | tuple[str, str], node: str, state: str, gpus: float, holder: Pod | None = None
    ) -> float:
        """Attributes `gpus` to `root`, a finding or else a collector and a cause. Returns the count that it added."""
        # Sums of fractions leave a floating-point remainder, which must not create a series.
        if gpus < 1e-5:
            return 0
        finding_id, namespace = "", holder.namespace if holder and state != "unavailable" else ""
        if isinstance(root, Finding):
            self.lost_by_finding[root.id] += gpus
            finding_id, root = root.id, (root.cause.collector, root.cause.name)
        self.losses.append(GpuLoss(*root, finding_id, node, state, holder, namespace, gpus))
        self.lost[GpuAttribution(*root, namespace)] += gpus
        return gpus
