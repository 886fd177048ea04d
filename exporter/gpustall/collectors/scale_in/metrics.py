"""The scale-in collector's series."""

from gpustall.core.metrics import Metrics

_WORKLOAD = ("namespace", "workload", "workload_type")
_MARKER = ("namespace", "marker")

METRICS = Metrics()
PROBLEM = METRICS.gauge(
    "gpustall_scale_in_problem", "1 where the next scale-in may remove busy pods first.", *_WORKLOAD, "cause"
)
EXPOSED = METRICS.gauge(
    "gpustall_scale_in_exposed_pods",
    "Pods that are or may be busy, and that a scale-in can remove before idle ones.",
    *_WORKLOAD,
    "cause",
    additive=True,
)
WORKLOADS = METRICS.gauge(
    "gpustall_scale_in_workloads",
    "Workloads that use deletion costs: safe, unsafe, or unjudged if it is not known which pods are busy. "
    "Absent while pods or PodProbeMarkers cannot be read.",
    "verdict",
    additive=True,
)
WITH_COST = METRICS.gauge(
    "gpustall_scale_in_pods_with_cost",
    "A workload's pods that have a deletion cost that their controller reads. Only for workloads that use costs.",
    *_WORKLOAD,
    additive=True,
)
WITHOUT_COST = METRICS.gauge(
    "gpustall_scale_in_pods_without_cost",
    "A workload's pods that have no deletion cost that their controller reads. Only for workloads that use costs.",
    *_WORKLOAD,
    additive=True,
)
DISTINCT_COSTS = METRICS.gauge(
    "gpustall_scale_in_distinct_costs",
    "Different deletion costs written on a workload's pods; in a rollout, the most in one revision.",
    *_WORKLOAD,
)
BUSY = METRICS.gauge(
    "gpustall_scale_in_busy_pods",
    "A workload's pods known to be busy. Absent if it is not known which pods are busy.",
    *_WORKLOAD,
    additive=True,
)
IDLE = METRICS.gauge(
    "gpustall_scale_in_idle_pods",
    "A workload's pods known to be idle. Absent if it is not known which pods are busy.",
    *_WORKLOAD,
    additive=True,
)
MARKER_SELECTED = METRICS.gauge(
    "gpustall_scale_in_marker_selected_pods", "Running pods that a PodProbeMarker selects.", *_MARKER, additive=True
)
MARKER_MARKED = METRICS.gauge(
    "gpustall_scale_in_marker_marked_pods",
    "Running pods that show a PodProbeMarker's condition, labels or cost.",
    *_MARKER,
    additive=True,
)
MARKER_BROKEN = METRICS.gauge(
    "gpustall_scale_in_marker_broken",
    "1 where a PodProbeMarker has marked none of its pods, although their grace period has passed.",
    *_MARKER,
)
