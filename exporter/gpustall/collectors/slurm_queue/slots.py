"""The slots for the last job, node and partition lists, from slurmrestd or from files."""

from typing import Any, NamedTuple

from gpustall.collectors.slurm_queue.decoding import Listing
from gpustall.collectors.slurm_queue.queue import Queue, build_queue
from gpustall.collectors.slurm_queue.quota_records import Quotas
from gpustall.collectors.slurm_queue.records import Partition, SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.scaling import UnlistedJobs
from gpustall.core.sources import Source, SourceError
from gpustall.domain.demand import QUEUE_DEMAND, PartitionDemand
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES
from gpustall.domain.snapshot import Slot, Snapshot


class Route(NamedTuple):
    """One of slurmrestd's three lists, with its record type, slot and source."""

    name: str
    record: type
    slot: Slot[Listing[Any]]
    source_name: str


JOBS = Route("jobs", SlurmJob, Slot("slurm jobs"), "pending-reasons")
NODES = Route("nodes", SlurmNode, Slot("slurm nodes"), "node-reasons")
PARTITIONS = Route("partitions", Partition, Slot("slurm partitions"), "partition-limits")
ROUTES = (JOBS, NODES, PARTITIONS)
QUEUE: Slot[Queue] = Slot("slurm queue")
QUOTAS: Slot[Quotas | None] = Slot("slurm quotas")
UNLISTED_JOBS: Slot[UnlistedJobs | None] = Slot("slurm unlisted jobs")

type Outcomes = dict[Route, Listing[Any] | SourceError]


def diagnose_queue(outcomes: Outcomes, snapshot: Snapshot) -> Queue | None:
    """Returns the diagnosed queue, or None if `outcomes` has no job list.

    A missing node or partition list is replaced by the last usable one in `snapshot`.
    """
    jobs, nodes, partitions = (
        outcome if isinstance(outcome := outcomes.get(route), Listing) else None for route in ROUTES
    )
    if jobs is None:
        return None
    return build_queue(
        jobs,
        nodes or snapshot.get(NODES.slot),
        partitions or snapshot.get(PARTITIONS.slot),
        snapshot.get_latest(QUOTAS),
    )


class RouteRecorder:
    """Owns the three sources, and writes each outcome to its source and its slots."""

    def __init__(self, snapshot: Snapshot, max_age: float) -> None:
        self.snapshot = snapshot
        self.sources = {route: Source(route.source_name, snapshot.clock, max_age) for route in ROUTES}

    def record_outcomes(self, outcomes: Outcomes, queue: Queue | None) -> None:
        for route, outcome in outcomes.items():
            source = self.sources[route]
            if isinstance(outcome, SourceError):
                source.record_failure(outcome.state, str(outcome))
                continue
            self.snapshot.put(route.slot, outcome, source)
            source.record_success()
            for reason in outcome.skipped:
                source.record_skipped_item(reason)
            if route is NODES:
                self.snapshot.put(NODE_STATES, {node.name: node.state for node in outcome.items}, source)
        if queue:
            demand = {
                name: PartitionDemand(
                    pool_demand.jobs, pool_demand.running_jobs, pool_demand.largest_job_nodes, pool_demand.size
                )
                for name, pool_demand in queue.demand.items()
            }
            self.snapshot.put(QUEUE, queue, self.sources[JOBS])
            self.snapshot.put(QUEUE_DEMAND, demand, self.sources[JOBS])
            self.snapshot.put(JOB_STATES, queue.states, self.sources[JOBS])
