"""The runbooks for lost and cordoned GPUs."""

from gpustall.domain.findings import Step
from tools.rules.alerts.capacity import GPUS_CORDONED, GPUS_LOST
from tools.rules.runbooks.model import Runbook
from tools.rules.runbooks.nodes import CHECK_DRIVER, DRAIN, KERNEL_LOG, UNCORDON

RUNBOOKS = (
    Runbook(
        alert=GPUS_LOST,
        meaning="A node owns GPUs that it does not offer. A new node, a driver upgrade in progress, and a cordoned "
        "node on which no agent reports a fault do not count. The description gives the current "
        "cause. Without the label `node`, the alert stands for one fault on three or more nodes.",
        impact="The GPUs are idle. If only one is lost, the node still cannot run a job that needs all of its GPUs.",
        diagnosis=[
            Step("Get the cause, any failing driver or plugin pod, and the steps.", 'gpustall doctor --node "$NODE"'),
            Step("Compare capacity with allocatable, and read the conditions.", 'kubectl describe node "$NODE"'),
            KERNEL_LOG,
            CHECK_DRIVER,
        ],
        mitigation=[
            Step("If the node's driver, container toolkit or device plugin pod is failing, fix that first."),
            Step(
                "If the driver lists every GPU and there is no hardware error, restart the device plugin. Do not "
                "restart it otherwise: it would offer the faulty GPU again."
            ),
            DRAIN,
            UNCORDON,
        ],
    ),
    Runbook(
        alert=GPUS_CORDONED,
        meaning="A node has been cordoned for longer than `--capacity.cordon-warn-after`, a day by default, and has "
        "GPUs that no pod holds. Without the label `node`, the alert stands for three or more nodes.",
        impact="The GPUs are idle, and no new pod can use them.",
        diagnosis=[
            Step("See since when the node is cordoned, and what waits for it.", 'gpustall doctor --node "$NODE"'),
            Step("Read its annotations and taints for who cordoned it, and why.", 'kubectl describe node "$NODE"'),
        ],
        mitigation=[
            Step("If the node still waits for a repair, silence its alerts until then."),
            UNCORDON,
        ],
    ),
)
