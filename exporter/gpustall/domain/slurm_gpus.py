"""The GPUs of Slurm's nodes, as the accounting needs them."""

from collections.abc import Sequence
from typing import NamedTuple

from gpustall.domain.pods import Pod

# The collector that reports them.
SLURM_COLLECTOR = "slurm_queue"


class SlurmNodeGpus(NamedTuple):
    """One Slurm node. The counts are physical GPUs, and `allocated` and `unavailable` do not overlap."""

    name: str
    total: float
    allocated: float
    unavailable: float
    # The collector and cause to which `unavailable` is attributed if no finding names the node.
    cause: tuple[str, str]
    # True if the node registered itself, as every Slinky worker does.
    is_dynamic: bool = False
    # The pod in which its slurmd runs, if that is known.
    worker: Pod | None = None


class SlurmGpus(NamedTuple):
    # The nodes that have GPUs. None if Slurm's node list is unknown.
    nodes: Sequence[SlurmNodeGpus] | None
    # False while the node list is stale.
    is_current: bool = False
    # False if the node list is not configured, as with files that do not hold it.
    is_expected: bool = True
