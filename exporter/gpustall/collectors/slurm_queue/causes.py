"""Why a Slurm job is pending, and why a Slurm node takes no jobs."""

from gpustall.domain.findings import Causes, Outlook

CAUSES = Causes("slurm_queue")

PARTITION_BUSY = CAUSES.add(
    "partition_busy",
    "The partition's nodes are in use, or jobs with a higher priority are ahead.",
    "Wait, or add nodes.",
)
NOT_EVALUATED = CAUSES.add(
    "not_evaluated", "The scheduler has not yet looked at the job.", "Wait for the next scheduling cycle."
)
NODES_UNAVAILABLE = CAUSES.add(
    "nodes_unavailable",
    "The partition has enough nodes for the job, but too many of them are down, drained or scaled in.",
    "Fix and resume the nodes, or add nodes.",
)
PARTITION_TOO_SMALL = CAUSES.add(
    "partition_too_small",
    "The job needs more nodes, CPUs or GPUs than the whole partition has.",
    "Add nodes to the partition, or submit a smaller job.",
)
REQUIRED_NODE_UNAVAILABLE = CAUSES.add(
    "required_node_unavailable",
    "The job asks for a node by name, and that node is down, drained or reserved.",
    "Fix and resume the node. If any node will do, clear the job's ReqNodeList.",
)
REQUEST_CANNOT_FIT = CAUSES.add(
    "request_cannot_fit",
    "The job breaks a per-job limit, or asks for something that no node of the partition has.",
    "Change the job's time limit, node count, GRES or features, or move it to a partition that allows them.",
)
NOT_PERMITTED = CAUSES.add(
    "not_permitted",
    "The job's account, QOS or group does not exist or may not use the partition.",
    "Give the job an account, QOS or partition that its user may use.",
)
DEPENDENCY_NEVER_SATISFIED = CAUSES.add(
    "dependency_never_satisfied",
    "A job that this one depends on ended in a way that can never satisfy the dependency.",
    "Find out why that job failed. Then cancel this one, or clear its dependency.",
)
HELD_AFTER_FAILURE = CAUSES.add(
    "held_after_failure",
    "Slurm held the job because its launch failed, it was requeued too often, or its reservation was deleted.",
    "Fix what failed, then release the job with scontrol release.",
)
QUOTA_REACHED = CAUSES.add(
    "quota_reached",
    "A limit on the job's user, account or QOS is reached.",
    "Wait for their other jobs to end, or raise the limit with sacctmgr. A job that exceeds it alone never starts.",
)
BUDGET_EXHAUSTED = CAUSES.add(
    "budget_exhausted",
    "The job's account or QOS has too few minutes left of its GrpTRESMins or GrpWall. Jobs that end do not refill it.",
    "Raise the budget with sacctmgr, use another account, or lower the job's time limit. Otherwise the job waits "
    "until the usage is reset or has decayed.",
)
OTHER_RESOURCE = CAUSES.add(
    "other_resource",
    "The job waits for licenses, a burst buffer, MPI ports or IMEX channels.",
    "Wait for other jobs to release them. More nodes do not help.",
)
HELD = CAUSES.add(
    "held", "The job's owner or an administrator holds it.", "Whoever held it can release it with scontrol release."
)
DEFERRED = CAUSES.add(
    "deferred",
    "The job waits for another job, for its start time, or for its array's throttle.",
    "Wait. If the job that it depends on is stuck, fix that job.",
)
PARTITION_CLOSED = CAUSES.add(
    "partition_closed",
    "An administrator set the partition down or inactive.",
    "When the reason for closing it is gone, set the partition's state to up.",
)
RESERVATION = CAUSES.add(
    "reservation",
    "The job waits for its reservation to start, or would still run when a maintenance reservation starts.",
    "Wait, or lower the job's time limit so that it ends before the maintenance.",
)

GPUS_MISSING = CAUSES.add(
    "gpus_missing",
    "slurmd found fewer GPUs than slurm.conf gives the node, so Slurm drained it.",
    "Restore the GPUs or correct the node's Gres, and restart slurmd.",
)
KILL_TASK_FAILED = CAUSES.add(
    "kill_task_failed",
    "Slurm drained the node because a job's process could not be killed.",
    "Look for a hung file system or GPU driver. Reboot the node if the process remains.",
)
PROLOG_EPILOG_FAILED = CAUSES.add(
    "prolog_epilog_failed",
    "Slurm drained the node because its prolog or epilog script failed.",
    "Find the error of the Prolog or Epilog script in slurmd's log, and fix it.",
)
NODE_CONFIG_MISMATCH = CAUSES.add(
    "node_config_mismatch",
    "The node's memory, CPUs, disk, GRES or features differ from its configuration, so Slurm rejects its registration.",
    "Compare `slurmd -C` and `slurmd -G` on the node with slurm.conf and gres.conf. Repair the node or correct the "
    "configuration, and restart slurmctld and slurmd.",
)
UNEXPECTED_REBOOT = CAUSES.add(
    "unexpected_reboot",
    "The node rebooted without Slurm's request, so Slurm keeps it down.",
    "Find out why it rebooted, from `journalctl --boot=-1` and its BMC's log. Use scontrol reboot for planned ones.",
)
SLURMD_ERROR = CAUSES.add(
    "slurmd_error",
    "Slurm drained the node because slurmd could not start or clean up a job, as with a full spool directory.",
    "Find the error in slurmd's log, and fix it.",
)
NODE_LAUNCH_FAILING = CAUSES.add(
    "node_launch_failing",
    "The cloud refused to launch the node's instance, for lack of capacity, quota or permission, or another error.",
    "Read the cloud's error in the node's reason and in ResumeProgram's log. Fix it, or use another instance type or "
    "zone.",
)
INSTANCE_FAILED = CAUSES.add(
    "instance_failed",
    "The node's cloud instance was preempted or deleted, failed a health check, or never joined Slurm.",
    "Read the instance's events in the cloud's console, and replace the instance.",
)
NODE_DEGRADED = CAUSES.add(
    "node_degraded",
    "Some of the node's GPUs, CPUs or memory are drained. It still runs the jobs that fit the rest.",
    "Fix what the reason names, and resume the drained resources.",
)
RESUME_TIMEOUT = CAUSES.add(
    "resume_timeout",
    "A node that was powered up or rebooted did not register within ResumeTimeout.",
    "Find out from ResumeProgram's log why the node did not boot, and fix that.",
)
NOT_RESPONDING = CAUSES.add(
    "not_responding",
    "slurmd on the node does not answer slurmctld, or has never registered.",
    "Check that the node is up, that slurmd runs, and that slurmctld can reach it.",
)
DRAINED_BY_OPERATOR = CAUSES.add(
    "drained_by_operator",
    "Slinky's operator drained the node, for a scale-in, an update or a cordoned Kubernetes node.",
    "Do not resume it by hand. The operator does so when the worker is needed and its Kubernetes node is uncordoned.",
)
DRAINED_BY_ADMIN = CAUSES.add(
    "drained_by_admin",
    "An administrator or a health check drained the node.",
    "Fix what the reason names, and resume the node.",
)
DOWN_BY_ADMIN = CAUSES.add(
    "down_by_admin",
    "An administrator or a health check set the node down.",
    "Fix what the reason names, and resume the node.",
)
MAINTENANCE = CAUSES.add(
    "maintenance", "The node is in a maintenance reservation.", "No action is needed until the reservation ends."
)
REBOOTING = CAUSES.add(
    "rebooting", "A reboot of the node was requested.", "No action is needed. It reboots when its jobs have ended."
)
POWER_SAVING = CAUSES.add(
    "power_saving",
    "The node is powered down or powering up.",
    "No action is needed. Slurm powers it up when a job needs it.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "Slurm gives a job or a node a reason that gpustall does not know, or has given a job none for 5 minutes.",
    "Read Slurm's reason in the evidence, and search slurmctld's log for the job or the node.",
)

OUTLOOKS = {
    **dict.fromkeys((PARTITION_BUSY, NOT_EVALUATED, QUOTA_REACHED, OTHER_RESOURCE), Outlook.QUEUED),
    **dict.fromkeys((HELD, DEFERRED, PARTITION_CLOSED, RESERVATION), Outlook.DELIBERATE),
    **dict.fromkeys((DRAINED_BY_OPERATOR, MAINTENANCE, REBOOTING, POWER_SAVING), Outlook.DELIBERATE),
    UNKNOWN: Outlook.UNKNOWN,
}
NEED_MORE_NODES = (PARTITION_BUSY, NOT_EVALUATED, NODES_UNAVAILABLE, PARTITION_TOO_SMALL)
# The other causes of stuck jobs are for the job's owner to fix.
NEED_OPERATOR_ACTION = (
    NODES_UNAVAILABLE,
    PARTITION_TOO_SMALL,
    REQUIRED_NODE_UNAVAILABLE,
    HELD_AFTER_FAILURE,
    BUDGET_EXHAUSTED,
)
