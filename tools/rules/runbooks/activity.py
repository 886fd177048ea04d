"""The runbooks for hung jobs and idle GPUs."""

from gpustall.analysis.gpu_activity import EXEMPTION_ANNOTATION
from gpustall.domain.findings import Step
from tools.rules.alerts.activity import GPUS_IDLE, JOB_HUNG
from tools.rules.runbooks.model import Runbook

_DOCTOR = 'gpustall doctor --prometheus.url "$PROMETHEUS_URL"'
_EXEMPT = Step(f'If this is intended, add the annotation `{EXEMPTION_ANNOTATION}: "true"` to the pod template.')

RUNBOOKS = (
    Runbook(
        alert=JOB_HUNG,
        meaning="All GPUs of a job have spun with no memory activity, or stopped, for `--activity.hang-after`. This is "
        "[a suspicion](../collectors/activity.md#how-it-decides): a long kernel or a long phase on the CPU looks the "
        "same. A single stopped process alerts only after `--activity.idle-after`. For a Slurm job, `workload` is "
        "its id, and there is no `namespace`.",
        impact="The job holds its GPUs and makes no progress, until a timeout or its owner ends it.",
        diagnosis=[
            Step("Get the rank that differs from its peers, its node, and any error in the ranks' logs.", _DOCTOR),
            Step("Check in the job's log or its checkpoints whether it still makes progress."),
            Step("On that rank's node, dump the process's stack, for example with py-spy, and read the kernel log."),
        ],
        mitigation=[
            Step("Once the stacks and logs are saved, the job's owner can restart it from its last checkpoint."),
            Step("If jobs hang on one node repeatedly, take it out of service and check its GPUs and its network."),
            Step("Set a timeout for collectives, so that the next hang ends the job with an error."),
            _EXEMPT,
        ],
    ),
    Runbook(
        alert=GPUS_IDLE,
        meaning="GPUs that a running workload holds have done nothing for `--activity.idle-after`, and then for this "
        "alert's `for`. Any work on a GPU restarts its time. [Route it](../tasks/route-alerts-to-a-team.md) to the "
        "team that owns the namespace. For a Slurm job, `workload` is its id, and there is no `namespace`.",
        impact="No other work can use the GPUs. They count as lost GPU-hours.",
        diagnosis=[
            Step("See which GPUs are idle, for how long, and how much memory their processes hold.", _DOCTOR),
            Step("Ask the owner whether the workload is still needed. A server may be waiting for requests."),
        ],
        mitigation=[
            Step("The owner can save the work and stop the workload. Stopping it loses what it holds in memory."),
            Step("If it uses only some of its GPUs, start a process for each one, or request fewer."),
            _EXEMPT,
        ],
    ),
)
