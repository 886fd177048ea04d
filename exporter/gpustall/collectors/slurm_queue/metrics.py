"""The series of the Slurm queue."""

from gpustall.core.metrics import Metrics

_PARTITION = ("slurm_cluster", "partition")
_ABSENT = " Absent when unknown."

METRICS = Metrics()
PENDING_JOBS = METRICS.gauge(
    "gpustall_slurm_pending_jobs",
    "Pending jobs, by why they wait. Each array task counts, and a job in several partitions counts in one.",
    *(*_PARTITION, "cause", "outlook"),
    additive=True,
)
PENDING_GPUS = METRICS.gauge(
    "gpustall_slurm_pending_gpus",
    "GPUs that pending jobs ask for, by why the jobs wait.",
    *(*_PARTITION, "cause", "outlook"),
    additive=True,
)
DEMAND_JOBS = METRICS.gauge(
    "gpustall_slurm_partition_demand_jobs",
    "Pending jobs that more nodes would start, within their arrays' throttles and their known limits." + _ABSENT,
    *_PARTITION,
)
DEMAND_NODES = METRICS.gauge(
    "gpustall_slurm_partition_demand_nodes",
    "Nodes that those jobs would fill, and at least as many as the largest needs." + _ABSENT,
    *_PARTITION,
)
DEMAND_GPUS = METRICS.gauge(
    "gpustall_slurm_partition_demand_gpus",
    "GPUs that the jobs that more nodes would start ask for." + _ABSENT,
    *_PARTITION,
)
BUSY_NODES = METRICS.gauge(
    "gpustall_slurm_partition_busy_nodes",
    "Nodes that run jobs." + _ABSENT,
    *_PARTITION,
)
DESIRED_NODES = METRICS.gauge(
    "gpustall_slurm_partition_desired_nodes",
    "The size to scale a pool to: busy nodes, the demand, and replacements for idle nodes that are out of service."
    + _ABSENT,
    *_PARTITION,
)
DEMAND_ESTIMATED = METRICS.gauge(
    "gpustall_slurm_partition_demand_estimated",
    "1 if the demand for nodes and GPUs is only the next step of growth, because the jobs or their limits are unknown.",
    *_PARTITION,
)
UNAVAILABLE_NODES = METRICS.gauge(
    "gpustall_slurm_unavailable_nodes",
    "Nodes that cannot start a job now, or are degraded, by why. A node counts in each of its partitions.",
    *(*_PARTITION, "cause"),
    additive=True,
)
