"""The pending work in Slurm, in the form that the autoscaling checks use."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpustall.domain.snapshot import Slot, Snapshot


@dataclass(frozen=True)
class PartitionDemand:
    # Where the jobs' reasons are known, only those that more nodes would start.
    unheld_pending_jobs: int
    running_jobs: int
    # The most nodes that one of those jobs is known to need. The true need can be higher.
    largest_job_nodes: int
    node_count: int


# From slurmctld's metrics, which count every pending job that is not held.
PARTITION_DEMAND: Slot[Mapping[str, PartitionDemand]] = Slot("partition demand")
# From the list of jobs.
QUEUE_DEMAND: Slot[Mapping[str, PartitionDemand]] = Slot("queue demand")


def get_partition_demand(snapshot: Snapshot) -> Mapping[str, PartitionDemand]:
    """Returns the demand by partition. QUEUE_DEMAND is more accurate, so it overrides PARTITION_DEMAND."""
    return {**(snapshot.get(PARTITION_DEMAND) or {}), **(snapshot.get(QUEUE_DEMAND) or {})}
