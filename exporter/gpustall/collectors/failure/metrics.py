"""The series of failed work."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()
_LABELS = ("namespace", "workload", "workload_type", "node", "cause")

WORKLOADS = METRICS.gauge(
    "gpustall_failure_workloads",
    "Workloads that failed recently or keep failing. node is set only where the node is at fault. workload is empty "
    "for bare pods, Slurm jobs and grouped failures.",
    *_LABELS,
    additive=True,
)
PERSISTENT_WORKLOADS = METRICS.gauge(
    "gpustall_failure_persistent_workloads",
    "GPU workloads that keep failing or being preempted, or whose failed rank leaves the others holding GPUs.",
    *_LABELS,
    additive=True,
)
IDLE_GPUS = METRICS.gauge(
    "gpustall_failure_idle_gpus",
    "Physical GPUs held by the other ranks of a failed rank, and by pods that keep restarting after long runs.",
    *_LABELS,
    additive=True,
)
AFFECTED_WORKLOADS = METRICS.gauge(
    "gpustall_failure_affected_workloads",
    "All workloads that failed recently or keep failing. 0 when there are none, and absent when none can be read.",
)
FAILED_PODS = METRICS.counter(
    "gpustall_failure_pods_total",
    "Failed runs of pods that held GPUs. Each failed run of a container that restarts in place counts.",
    "namespace",
    "cause",
)
GPU_SECONDS = METRICS.counter(
    "gpustall_failure_gpu_seconds_total",
    "The GPU time of those runs, whether or not a checkpoint saved a part of it.",
    "namespace",
    "cause",
)
