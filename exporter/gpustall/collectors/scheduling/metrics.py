"""Metrics of the scheduling collector."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

_WORKLOAD = ("namespace", "workload", "workload_type")
_WORKLOAD_AND_CAUSE = (*_WORKLOAD, "scheduler", "cause", "resource", "shortage")

UNSCHEDULABLE = METRICS.gauge(
    "gpustall_unschedulable_pods",
    "Pods that have no node, by their main cause. shortage is too_large, fragmented, full, unavailable or held, and "
    "is empty if the cause is not a shortage or its kind is unknown.",
    *_WORKLOAD_AND_CAUSE,
    additive=True,
)
STUCK = METRICS.gauge(
    "gpustall_unschedulable_stuck_pods",
    "The pods in gpustall_unschedulable_pods that will not be scheduled until something is changed or fixed. "
    "They are counted once their finding is confirmed.",
    *_WORKLOAD_AND_CAUSE,
    additive=True,
)
OLDEST = METRICS.gauge(
    "gpustall_unschedulable_oldest_timestamp_seconds",
    "Creation time of the workload's oldest unscheduled pod.",
    *_WORKLOAD,
)
WANTED_NODE = METRICS.gauge(
    "gpustall_unschedulable_wanted_node_info",
    "1 for each node that a workload's stuck pods are waiting for. Absent if there are more than 8 such nodes.",
    *_WORKLOAD,
    "node",
)
WAITING = METRICS.gauge(
    "gpustall_scheduling_waiting_pods",
    "Pods that have no node, by outlook: stuck (waiting will not help), queued (it can) or unknown. Absent if pods "
    "cannot be read.",
    "outlook",
    additive=True,
)
UNFAMILIAR = METRICS.gauge(
    "gpustall_scheduling_unfamiliar_message_pods",
    "Unscheduled pods whose scheduler message has a reason that gpustall does not recognise.",
    additive=True,
)
