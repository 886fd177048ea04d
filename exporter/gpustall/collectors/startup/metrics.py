"""The series of pods that have a node and do not run."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()
_LABELS = ("namespace", "workload", "workload_type", "node", "cause")

STUCK_PODS = METRICS.gauge(
    "gpustall_startup_stuck_pods",
    "Pods that have a node and do not run, or do not terminate. node is set only where the node is to blame.",
    *_LABELS,
    additive=True,
)
BLOCKING_PODS = METRICS.gauge(
    "gpustall_startup_blocking_pods",
    "The stuck pods that hold GPUs or belong to a NodeSet or a gang, except those that only wait for another of them.",
    *_LABELS,
    additive=True,
)
IDLE_GPUS = METRICS.gauge(
    "gpustall_startup_idle_gpus",
    "Physical GPUs held by stuck pods and by the other members of their gangs.",
    *_LABELS,
    additive=True,
)
STUCK_SINCE = METRICS.gauge(
    "gpustall_startup_stuck_since_timestamp_seconds",
    "When the oldest of the stuck pods began to wait, as a Unix time.",
    *_LABELS,
)
FAILING_WORKLOADS = METRICS.gauge(
    "gpustall_startup_node_failing_workloads",
    "Workloads, other than DaemonSets, whose pods cannot start on a running node for a cause that is the node's.",
    "node",
    "cause",
    additive=True,
)
AFFECTED_PODS = METRICS.gauge(
    "gpustall_startup_affected_pods",
    "All stuck pods. 0 when there are none, and absent when pods cannot be read.",
)
