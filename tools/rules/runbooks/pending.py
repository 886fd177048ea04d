"""The runbook for work that stays pending for an unknown reason."""

from gpustall.domain.findings import Step
from tools.rules.alerts.pending import WORK_STILL_PENDING
from tools.rules.runbooks.model import Runbook

RUNBOOKS = (
    Runbook(
        alert=WORK_STILL_PENDING,
        meaning="Work waits in Slurm, in Kueue, for its pods to be created, for a new node or for a scheduler, and its "
        "finding has had the outlook `unknown` throughout. Work that queues or is held on purpose does not count, and "
        "neither does work that another alert reports, or that waits for nodes or a quota that running work holds.",
        impact="The work may never start. A device selector with a typo, or an admission check whose controller is "
        "missing, looks like this.",
        diagnosis=[
            Step("Read the last message about the work.", 'gpustall doctor --namespace "$NAMESPACE"'),
            Step(
                "For a Slurm partition, read each job's reason on a login node.",
                'squeue --partition "$PARTITION" --states PENDING --format "%i %r"',
            ),
        ],
        mitigation=[
            Step("Compare what the message names, such as a selector, a class or a group, with what the cluster has."),
            Step("If the work waits for another controller, check that it runs, and read its log."),
            Step("If waits of this length are normal here, raise the alert's `for`."),
        ],
    ),
)
