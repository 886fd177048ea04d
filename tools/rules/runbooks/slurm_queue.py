"""The runbooks for stuck Slurm jobs and broken Slurm nodes."""

from gpustall.domain.findings import Step
from tools.rules.alerts.slurm_queue import JOBS_STUCK, NODE_BROKEN
from tools.rules.runbooks.model import Runbook

_DIAGNOSE = "{ squeue --all --json; sinfo --all --json; } | gpustall doctor -"
_RESUME = 'scontrol update "nodename=$SLURM_NODE" state=resume'

RUNBOOKS = (
    Runbook(
        alert=JOBS_STUCK,
        meaning="Slurm jobs wait for nodes that are out of service or do not exist, have spent their budget, "
        "or were held after a failure. Jobs "
        "that queue, are held on purpose, or have a mistake that their owner must fix do not raise this alert.",
        impact="The jobs do not start, however long they wait.",
        diagnosis=[
            Step(
                "On a login node, list the jobs, the nodes that they wait for, and the commands that fix them.",
                _DIAGNOSE,
            ),
            Step("Read Slurm's reason for each node.", 'sinfo --list-reasons --partition "$PARTITION"'),
            Step("On Slinky, the status page follows the chain on to the worker's pod, its node or its scaler."),
        ],
        mitigation=[
            Step("Fix the finding at the top of the chain first. A node that is resumed while broken fails more jobs."),
            Step("Then resume the node.", _RESUME),
            Step("For `budget_exhausted`, raise the account's or the QOS's GrpTRESMins with `sacctmgr`."),
            Step("Release the jobs that Slurm held, with the `scontrol release` command in their finding."),
        ],
    ),
    Runbook(
        alert=NODE_BROKEN,
        meaning="Slurm has taken a node out of service because of a fault. One alert covers all of a cluster's nodes "
        "with that cause. A node that an administrator drained counts only if the reason names a fault. One that is "
        "in maintenance, rebooting or powered down does not count. It needs `--slurm.rest-url`.",
        impact="The node's GPUs are idle. Slurm does not resume a drained node by itself.",
        diagnosis=[
            Step(
                "On a login node, list the nodes, the jobs that wait for them, and the commands that fix them.",
                _DIAGNOSE,
            ),
            Step("Read Slurm's reason for each node.", "sinfo --list-reasons"),
        ],
        mitigation=[
            Step("Repair the node first. A node that is resumed while broken fails more jobs."),
            Step("Then resume it.", _RESUME),
        ],
    ),
)
