"""The causes of a worker's long drain."""

from gpustall.domain.findings import Causes

CAUSES = Causes("slinky")
DRAIN_BLOCKED = CAUSES.add(
    "drain_blocked",
    "A worker cannot finish draining, because its jobs have no time limit, have passed it, or are stuck completing.",
    "List the jobs on the node, then requeue or cancel them, or give them a time limit.",
)
LEFT_DRAINED = CAUSES.add(
    "left_drained",
    "A worker has finished draining but was neither removed nor resumed, so it holds its resources and runs nothing.",
    "Read Slurm's reason for the drain, fix that fault, and resume the node.",
)
DRAIN_WAITING = CAUSES.add(
    "drain_waiting",
    "A long drain is waiting for jobs that are within their time limits, or that have just ended.",
    "Wait for the jobs, or requeue them if the worker must go sooner.",
)
DRAIN_PLANNED = CAUSES.add(
    "drain_planned",
    "A worker stays drained because its Kubernetes node is cordoned or it is in a maintenance reservation.",
    "Uncordon the node, or end the reservation, when the maintenance is over.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "A worker has been in the drain state for a long time, and it is not known whether it runs jobs.",
    "Check the node's state and reason with scontrol.",
)
