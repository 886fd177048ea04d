"""The number of workers that a partition needs, and an estimate of its demand while the jobs cannot be listed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.nodes import find_node_cause, is_busy, is_dynamic, is_scaled_in, is_usable
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.collectors.slurm_queue.workers import Workers
from gpustall.domain.demand import PartitionDemand

# A partition replaces at most as many workers as its jobs need, or this many if that is more. Without a limit, a fault
# that drains every new worker would grow the pool to its maximum.
MIN_REPLACEMENT_LIMIT = 3


class UnlistedJobs(NamedTuple):
    """What `jobs/state/` shows about a queue that is too large or too slow to list."""

    has_pending_jobs: bool
    is_over_limit: bool


def count_desired_nodes(demand_nodes: int, nodes: Sequence[SlurmNode], workers: Workers) -> int:
    """Returns the size of a pool that has `nodes` and lacks `demand_nodes`, with replacements for broken workers."""
    needed_count = demand_nodes + sum(map(is_busy, nodes))
    if not needed_count:
        return 0
    broken_count = sum(_needs_replacement(node) and not _is_removed(node, workers) for node in nodes)
    return needed_count + min(broken_count, max(MIN_REPLACEMENT_LIMIT, needed_count))


def estimate_demand_nodes(jobs: UnlistedJobs, counts: PartitionDemand | None, nodes: Iterable[SlurmNode]) -> int:
    """Returns a demand that grows only while every node in service is busy.

    `counts` are slurmctld's for the partition. They include jobs that wait for a dependency or a limit, so one step at
    most doubles the pool. Without them, the pending jobs could be any partition's, so one step is one node.
    """
    if not jobs.has_pending_jobs or (counts and not counts.unheld_pending_jobs):
        return 0
    idle_count = busy_count = 0
    for node in nodes:
        busy_count += is_busy(node)
        idle_count += is_usable(node) and not is_busy(node) and not _needs_replacement(node)
    if counts is None:
        return max(1, idle_count)
    step_count = 0 if idle_count else min(counts.unheld_pending_jobs, busy_count)
    return max(1, counts.largest_job_nodes, step_count)


def _needs_replacement(node: SlurmNode) -> bool:
    """Returns whether `node` runs no job, and cannot take every job that a new worker could."""
    if is_busy(node) or is_scaled_in(node):
        return False
    return "RESERVED" in node.state or find_node_cause(node) not in (None, causes.POWER_SAVING)


def _is_removed(node: SlurmNode, workers: Workers) -> bool:
    """Returns whether `node` is the record of a worker whose pod was deleted without notice to Slurm."""
    are_pods_known = bool(workers.pods or workers.nodesets)
    return are_pods_known and is_dynamic(node) and "NOT_RESPONDING" in node.state and node.name not in workers.pods
