"""The series of lost GPU capacity."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

LOST_GPUS = METRICS.gauge(
    "gpustall_capacity_lost_gpus",
    "Physical GPUs that a node owns and cannot offer. 1 if nothing says how many GPUs the node has.",
    "node",
    "cause",
    additive=True,
)
DEGRADED_NODES = METRICS.gauge(
    "gpustall_capacity_degraded_nodes",
    "Nodes with GPUs out of service, not counting planned work. Absent unless all nodes can be read.",
)
