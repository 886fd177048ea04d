"""The series of refused pods."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()
_LABELS = ("namespace", "workload", "workload_type", "cause")

REFUSED_PODS = METRICS.gauge(
    "gpustall_creation_refused_pods",
    "Pods that a controller wants and may not create. 1 for an operator's workload whose size is not known.",
    *_LABELS,
    additive=True,
)
REFUSED_GPUS = METRICS.gauge(
    "gpustall_creation_refused_gpus",
    "GPUs that the refused pods request, or 0. The blocker is the quota, webhook, policy or missing object.",
    *_LABELS,
    "blocker",
    "outlook",
    additive=True,
)
REFUSED_WORKLOADS = METRICS.gauge(
    "gpustall_creation_refused_workloads",
    "Workloads whose pods are refused, by whether waiting can help. Absent unless Events can be read.",
    "outlook",
)
