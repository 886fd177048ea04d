"""The series of GPU activity."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

IDLE_GPUS = METRICS.gauge(
    "gpustall_activity_idle_gpus",
    "Allocated physical GPUs that do no work, including those of a hung job. A Slurm job's type is slurmjob.",
    "namespace",
    "workload",
    "workload_type",
    "cause",
    additive=True,
)
MEASURED_GPUS = METRICS.gauge(
    "gpustall_activity_measured_gpus",
    "Physical GPUs of running pods and Slurm jobs that have current metrics. Absent while Prometheus has none.",
)
UNMEASURED_GPUS = METRICS.gauge(
    "gpustall_activity_unmeasured_gpus",
    "Physical GPUs of running pods that cannot be checked, because they have no_metrics or are shared.",
    "reason",
)
LEFTOVER_GPUS = METRICS.gauge(
    "gpustall_activity_leftover_gpus",
    "GPUs and MIG instances with a process's memory that no pod or Slurm job holds.",
    "node",
    additive=True,
)
XID_GPUS = METRICS.gauge(
    "gpustall_activity_xid_gpus", "GPUs that have recently reported this hardware Xid.", "node", "xid", additive=True
)
