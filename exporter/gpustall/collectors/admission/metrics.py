"""The series of kubelet admission, and of the nodes that it concerns."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

REJECTIONS = METRICS.counter(
    "gpustall_admission_rejections_total",
    "Pods rejected by a kubelet, counted once for each pod UID. Pods found at start-up are not counted.",
    "node",
    "reason",
    "cause",
    "resource",
)
LAST_REJECTION = METRICS.gauge(
    "gpustall_admission_last_rejection_timestamp_seconds",
    "When the last rejection was seen. For pods found at start-up, when the kubelet rejected them.",
    "node",
    "cause",
)
FIRST_REJECTION = METRICS.gauge(
    "gpustall_admission_first_rejection_timestamp_seconds",
    "When the latest run of rejections began. A gap longer than --admission.window ends a run.",
    "node",
    "cause",
)
RECENT_REJECTIONS = METRICS.gauge(
    "gpustall_admission_recent_rejections",
    "Rejections within --admission.window, including a node's first and those found at start-up.",
    "node",
    "cause",
    additive=True,
)
STATE = METRICS.gauge(
    "gpustall_admission_state",
    "1, with the state of a node's rejections: rejecting (ongoing), burst, booting, quiet (none recently), "
    "recovered (similar pods were admitted since) or node_gone.",
    "node",
    "cause",
    "resource",
    "state",
)
REJECTED_PODS = METRICS.gauge(
    "gpustall_admission_rejected_pods",
    "Rejected pods that still exist.",
    "namespace",
    "workload",
    "workload_type",
    "node",
    "reason",
    "cause",
    additive=True,
)
STUCK_PODS = METRICS.gauge(
    "gpustall_admission_stuck_pods",
    "Pods that have been bound to a Ready node for --admission.stuck-after with no status from its kubelet.",
    "node",
    additive=True,
)
REJECTING_NODES = METRICS.gauge(
    "gpustall_admission_rejecting_nodes", "Nodes that keep rejecting pods. Absent unless all pods can be read."
)
STUCK_NODES = METRICS.gauge(
    "gpustall_admission_stuck_nodes", "Nodes with stuck pods. Absent unless all pods and nodes can be read."
)
ALLOCATABLE_GPUS = METRICS.gauge(
    "gpustall_node_allocatable_gpus",
    "A node's allocatable GPU devices. MIG slices and time-sliced replicas each count as one.",
    "node",
    "resource",
    additive=True,
)
CAPACITY_GPUS = METRICS.gauge(
    "gpustall_node_capacity_gpus",
    "A node's capacity in GPU devices, healthy or not. MIG slices and time-sliced replicas each count as one.",
    "node",
    "resource",
    additive=True,
)
DRA_DRIVER_INFO = METRICS.gauge(
    "gpustall_node_dra_driver_info", "1 for a node on which the GPU Operator is to run its DRA driver.", "node"
)
READY_SINCE = METRICS.gauge(
    "gpustall_node_ready_since_timestamp_seconds",
    "When a node with GPUs or rejections became Ready. Absent while it is not Ready.",
    "node",
)
CORDONED = METRICS.gauge("gpustall_node_cordoned", "1 for a cordoned node with GPUs or rejections.", "node")
