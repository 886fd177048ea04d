"""The series of work that Kueue has not admitted."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

_LABELS = ("namespace", "cluster_queue", "cause")

WAITING = METRICS.gauge(
    "gpustall_kueue_waiting_workloads",
    "Workloads that Kueue has not admitted after --kueue.grace. cluster_queue is empty without a LocalQueue.",
    *_LABELS,
    "outlook",
    additive=True,
)
WAITING_GPUS = METRICS.gauge(
    "gpustall_kueue_waiting_gpus", "GPUs that those Workloads ask for.", *_LABELS, "outlook", additive=True
)
STUCK_INFO = METRICS.gauge(
    "gpustall_kueue_stuck_workload_info",
    "Names the owners of the first few Workloads that can never be admitted. Always 1.",
    *_LABELS,
    "workload",
    "workload_type",
)
UNADMITTED = METRICS.gauge(
    "gpustall_kueue_unadmitted_workloads",
    "Workloads of any age that are not admitted, not finished and not on hold. Absent if they cannot be read.",
)
