"""The series that belong to no problem: demand, known zeros, and the count of unavailable nodes."""

from collections.abc import Iterable, Mapping, Sequence

from gpustall.collectors.slurm_queue import causes, metrics
from gpustall.collectors.slurm_queue.nodes import find_node_cause, group_nodes_by_partition, is_busy
from gpustall.collectors.slurm_queue.queue import Queue
from gpustall.collectors.slurm_queue.records import Partition, SlurmNode
from gpustall.collectors.slurm_queue.scaling import UnlistedJobs, count_desired_nodes, estimate_demand_nodes
from gpustall.collectors.slurm_queue.workers import Workers
from gpustall.core.metrics import Samples
from gpustall.core.text import escape_unprintable
from gpustall.domain.demand import PartitionDemand
from gpustall.domain.findings import Outlook


def build_queue_samples(queue: Queue, cluster: str) -> Samples:
    samples = Samples()
    for name in queue.partitions:
        labels = {"slurm_cluster": cluster, "partition": escape_unprintable(name)}
        for metric in (metrics.PENDING_JOBS, metrics.PENDING_GPUS):
            samples.set(metric, 0, **labels, cause=causes.PARTITION_BUSY.name, outlook=Outlook.QUEUED.value)
        if demand := queue.demand.get(name):
            samples.set(metrics.DEMAND_JOBS, demand.jobs, **labels)
            samples.set(metrics.DEMAND_GPUS, demand.gpus, **labels)
    return samples


def build_scaling_samples(queue: Queue, nodes: Iterable[SlurmNode], workers: Workers, cluster: str) -> Samples:
    samples, members = Samples(), group_nodes_by_partition(nodes)
    for name, demand in queue.demand.items():
        _set_scaling_samples(samples, cluster, name, members[name], workers, demand.nodes, demand.is_estimate)
    return samples


def build_estimated_samples(
    jobs: UnlistedJobs,
    counts: Mapping[str, PartitionDemand],
    partitions: Iterable[Partition],
    nodes: Iterable[SlurmNode],
    workers: Workers,
    cluster: str,
) -> Samples:
    samples, members = Samples(), group_nodes_by_partition(nodes)
    for partition in partitions:
        name = partition.name
        demand_nodes = estimate_demand_nodes(jobs, counts.get(name), members[name]) if partition.starts_jobs else 0
        _set_scaling_samples(samples, cluster, name, members[name], workers, demand_nodes, is_estimate=True)
    return samples


def _set_scaling_samples(
    samples: Samples,
    cluster: str,
    partition: str,
    nodes: Sequence[SlurmNode],
    workers: Workers,
    demand_nodes: int,
    is_estimate: bool,
) -> None:
    labels = {"slurm_cluster": cluster, "partition": escape_unprintable(partition)}
    samples.set(metrics.DEMAND_NODES, demand_nodes, **labels)
    samples.set(metrics.BUSY_NODES, sum(map(is_busy, nodes)), **labels)
    samples.set(metrics.DESIRED_NODES, count_desired_nodes(demand_nodes, nodes, workers), **labels)
    samples.set(metrics.DEMAND_ESTIMATED, int(is_estimate), **labels)


def build_node_samples(nodes: Iterable[SlurmNode], cluster: str) -> Samples:
    samples = Samples()
    for node in nodes:
        if cause := find_node_cause(node):
            for name in node.partitions or ("",):
                samples.add(
                    metrics.UNAVAILABLE_NODES,
                    slurm_cluster=cluster,
                    partition=escape_unprintable(name),
                    cause=cause.name,
                )
    return samples
