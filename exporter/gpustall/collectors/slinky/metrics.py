"""The Slinky collector's series."""

from gpustall.core.metrics import Metrics

_NODESET = ("namespace", "nodeset")
_WORKER = (*_NODESET, "slurm_node", "node")

METRICS = Metrics()
NODESET_INFO = METRICS.gauge(
    "gpustall_slinky_nodeset_info",
    "1 for each NodeSet, with its Slurm controller and the partition that it defines, if any.",
    *_NODESET,
    "controller",
    "partition",
)
DESIRED = METRICS.gauge(
    "gpustall_slinky_nodeset_desired_replicas",
    "Workers that a NodeSet should have: its spec's replicas, or its matching nodes in DaemonSet mode.",
    *_NODESET,
    additive=True,
)
REPLICAS = METRICS.gauge(
    "gpustall_slinky_nodeset_replicas", "Worker pods that a NodeSet has.", *_NODESET, additive=True
)
READY = METRICS.gauge(
    "gpustall_slinky_nodeset_ready_replicas", "A NodeSet's pods that are ready.", *_NODESET, additive=True
)
AVAILABLE = METRICS.gauge(
    "gpustall_slinky_nodeset_available_replicas",
    "A NodeSet's pods that have been ready for its minReadySeconds.",
    *_NODESET,
    additive=True,
)
UPDATED = METRICS.gauge(
    "gpustall_slinky_nodeset_updated_replicas",
    "A NodeSet's pods that have its current template.",
    *_NODESET,
    additive=True,
)
SLURM_NODES = METRICS.gauge(
    "gpustall_slinky_nodeset_slurm_nodes",
    "A NodeSet's Slurm nodes that are idle, allocated (mixed included) or down, as its operator counts them. "
    "Absent while it has ready pods and the operator counts none.",
    *_NODESET,
    "state",
    additive=True,
)
SLURM_NODES_FLAGGED = METRICS.gauge(
    "gpustall_slinky_nodeset_slurm_nodes_flagged",
    "A NodeSet's Slurm nodes that have the flag drain, whatever their state.",
    *_NODESET,
    "flag",
    additive=True,
)
WORKER_STATE = METRICS.gauge(
    "gpustall_slinky_worker_state",
    "1 for each worker's Slurm state, with its Kubernetes node. It is unreported where the operator has written none.",
    *_WORKER,
    "state",
    additive=True,
)
WORKER_FLAGGED = METRICS.gauge(
    "gpustall_slinky_worker_flagged",
    "1 for each Slurm flag on a worker (drain, completing, not_responding, ...), "
    "and terminating for a pod that is being deleted, which Slurm shows as down.",
    *_WORKER,
    "flag",
    additive=True,
)
DRAIN_START = METRICS.gauge(
    "gpustall_slinky_worker_drain_start_timestamp_seconds", "When a worker's current drain began.", *_WORKER
)
LONG_DRAINS = METRICS.gauge(
    "gpustall_slinky_long_drains",
    "Workers draining for longer than --slinky.max-drain. drain_waiting and drain_planned need no action.",
    *_NODESET,
    "cause",
    additive=True,
)
