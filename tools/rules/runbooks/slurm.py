"""Runbooks for Slurm. Its commands run on a login node, or in the controller's pod."""

from gpustall.domain.findings import Step
from tools.rules.alerts import slurm
from tools.rules.runbooks.model import Runbook

_READ_SLURM = Step(
    "Check how slurmctld responds. `$SLURM_URL` is the exporter's `--slurm.url`.",
    'gpustall doctor --slurm.url "$SLURM_URL"',
)
_REASONS = Step("On a login node, list the nodes with Slurm's reason.", "sinfo --list-reasons")
_WORKERS = Step("On Slinky, see whether the workers' pods are stuck or rejected.", "gpustall doctor")
_RESUME = Step(
    "Fix the fault that the reason names, then resume the node. Leave a node that Slinky scaled in as it is.",
    'scontrol update "nodename=$SLURM_NODE" state=resume',
)
_SCALED_IN = "Workers that Slinky has scaled in are not counted, as long as gpustall can read the NodeSets."

RUNBOOKS = (
    Runbook(
        alert=slurm.CONTROLLER_DOWN,
        meaning="No slurmctld is in control at any `--slurm.url` address, or slurmctld crashes when it is scraped.",
        impact="Jobs cannot be submitted or started. Slurm's series become absent, and a KEDA trigger without "
        '`ignoreNullValues: "false"` then scales its workers to zero.',
        diagnosis=[
            _READ_SLURM,
            Step(
                "On a login node, ping the controllers. If one is up, check the network from gpustall.", "scontrol ping"
            ),
            Step("On Slinky, see whether the controller's pod is unschedulable or rejected.", "gpustall doctor"),
        ],
        mitigation=[
            Step("Apply the remedy for the alert's cause, listed below."),
            Step("Pause the scalers that would treat missing data as 0."),
        ],
    ),
    Runbook(
        alert=slurm.METRICS_UNAVAILABLE,
        meaning="slurmctld is running, but gpustall cannot read its metrics.",
        impact="Jobs run, but Slurm's series become absent. Autoscalers that use them stop or scale in, and "
        "GpustallAutoscalerBroken cannot page, since it cannot see jobs waiting.",
        diagnosis=[
            _READ_SLURM,
            Step(
                "On a login node, check the settings.", "scontrol show config | grep -E 'Metrics|PrivateData|HttpAuth'"
            ),
        ],
        mitigation=[Step("Apply the remedy for the alert's cause, listed below.")],
    ),
    Runbook(
        alert=slurm.BACKLOG_WITH_IDLE_NODES,
        meaning="Many jobs wait in a partition that has enough usable idle nodes for the largest one. It needs "
        "`--slurm.rest-url`, since jobs that wait for a dependency or a start time do not count.",
        impact="Nodes are idle while users wait.",
        diagnosis=[
            Step(
                "On a login node, count the jobs by Slurm's reason.",
                'squeue --partition "$PARTITION" --states PENDING --noheader --format %r | sort | uniq -c',
            ),
            Step("Check the partition's state and limits.", 'scontrol show partition "$PARTITION"'),
            _READ_SLURM,
        ],
        mitigation=[
            Step(
                "If the partition is down, find out who closed it. When their work is done, open it.",
                'scontrol update "partitionname=$PARTITION" state=up',
            ),
            Step("Raise the limit that the reason names, or have the jobs ask for what the idle nodes have."),
            Step("If a backlog of this size is normal here, raise `backlogJobs`."),
        ],
    ),
    Runbook(
        alert=slurm.NODES_DOWN,
        meaning=f"More than `downNodesRatio` of Slurm's nodes are down. {_SCALED_IN}",
        impact="The cluster has less capacity, and jobs that ran on those nodes have failed or were requeued.",
        diagnosis=[_REASONS, _WORKERS],
        mitigation=[Step("Start slurmd on the nodes that do not respond."), _RESUME],
    ),
    Runbook(
        alert=slurm.NODES_DRAINED,
        meaning="More than `drainedNodesRatio` of Slurm's nodes are drained, not counting those in a maintenance "
        f"reservation. {_SCALED_IN}",
        impact="Those nodes run nothing until someone resumes them.",
        diagnosis=[_REASONS, _WORKERS],
        mitigation=[_RESUME],
    ),
    Runbook(
        alert=slurm.DRAIN_STUCK,
        meaning="A Slinky worker's drain has lasted longer than `--slinky.max-drain`, and will not finish by itself.",
        impact="A scale-in or a rolling update of the NodeSet is blocked, and the worker keeps its GPUs.",
        diagnosis=[
            Step("Find the workers.", 'gpustall doctor --namespace "$NAMESPACE" --workload "$NODESET"'),
            Step(
                "List a worker's jobs and their time left.", "squeue --nodelist \"$SLURM_NODE\" --format '%i %u %T %L'"
            ),
            _REASONS,
        ],
        mitigation=[
            Step("Ask the jobs' owners to checkpoint them. Requeuing or cancelling a job loses its unsaved work."),
            _RESUME,
        ],
    ),
)
