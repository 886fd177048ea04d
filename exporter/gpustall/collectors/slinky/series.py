"""The series of NodeSets and their workers."""

from gpustall.collectors.base import Report
from gpustall.collectors.slinky import metrics
from gpustall.collectors.slinky.drains import Worker
from gpustall.domain.nodesets import NodeSet
from gpustall.domain.objects import ObjectKey


def add_nodeset_series(report: Report, nodeset: NodeSet) -> None:
    labels = {"namespace": nodeset.namespace, "nodeset": nodeset.name}
    for partition in nodeset.partitions or ("",):
        report.set(metrics.NODESET_INFO, 1, **labels, controller=nodeset.controller, partition=partition)
    if nodeset.desired_replicas is not None:
        report.set(metrics.DESIRED, nodeset.desired_replicas, **labels)
    if (status := nodeset.status) is None:
        return
    report.set(metrics.REPLICAS, status.replicas, **labels)
    report.set(metrics.READY, status.ready, **labels)
    report.set(metrics.AVAILABLE, status.available, **labels)
    report.set(metrics.UPDATED, status.updated, **labels)
    by_state = {"idle": status.slurm_idle, "allocated": status.slurm_allocated, "down": status.slurm_down}
    # An operator with no connection to Slurm writes zeros.
    if any(by_state.values()) or status.slurm_drain or not status.ready:
        for state, count in by_state.items():
            report.set(metrics.SLURM_NODES, count, **labels, state=state)
        report.set(metrics.SLURM_NODES_FLAGGED, status.slurm_drain, **labels, flag="drain")


def add_worker_series(report: Report, nodeset: ObjectKey, worker: Worker) -> None:
    labels = {"namespace": nodeset[0], "nodeset": nodeset[1], "slurm_node": worker.slurm_node, "node": worker.pod.node}
    report.set(metrics.WORKER_STATE, 1, **labels, state=worker.slurm.state)
    for flag in sorted(worker.slurm.flags):
        report.set(metrics.WORKER_FLAGGED, 1, **labels, flag=flag)
    if worker.pod.deleted is not None:
        report.set(metrics.WORKER_FLAGGED, 1, **labels, flag="terminating")
    if worker.drain_start is not None:
        report.set(metrics.DRAIN_START, worker.drain_start, **labels)
