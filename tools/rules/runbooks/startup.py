"""Runbooks for pods that do not run."""

from gpustall.domain.findings import Step
from tools.rules.alerts.startup import NODE_FAILING_PODS, PODS_NOT_STARTING
from tools.rules.runbooks.model import Runbook
from tools.rules.runbooks.nodes import CHECK_DRIVER, UNCORDON

RUNBOOKS = (
    Runbook(
        alert=PODS_NOT_STARTING,
        meaning="Pods have a node, and cannot start, keep crashing or do not terminate. They hold GPUs, or belong to "
        "a NodeSet, a gang or a namespace in `startupNamespaces`. The alert has a `node` label where the node is to "
        "blame, and names the workload otherwise. An image pull, an init container or an unready pod that shows no "
        "error counts only after `slowStartSeconds`.",
        impact="The work does not run, and nothing else can use its GPUs. If one member of a gang is stuck, the GPUs "
        "of all members are idle.",
        diagnosis=[
            Step(
                "If the alert names a workload, get the pods, the error and the steps.",
                'gpustall doctor --namespace "$NAMESPACE"',
            ),
            Step("If it names a node, do the same for the node.", 'gpustall doctor --node "$NODE"'),
        ],
        mitigation=[
            Step(
                "If the alert names a workload, fix what the finding names, such as the image, Secret or volume. The "
                "kubelet retries at least every 5 minutes."
            ),
            Step("If it names a node, repair the node. Do not change the workload to avoid it."),
            Step(
                "Do not force-delete a Terminating pod unless its processes are known to have stopped. They would "
                "keep the GPUs and volumes that its replacement is given."
            ),
        ],
    ),
    Runbook(
        alert=NODE_FAILING_PODS,
        meaning="Two or more workloads, not counting DaemonSets, cannot start on one node, and the "
        "node is to blame. Examples are its NVIDIA driver, its CNI plugin and a full disk. If a broken driver also "
        "makes the node reject pods, GpustallNodeRejectingPods fires instead.",
        impact="The scheduler keeps placing pods on the node, where they hold GPUs or use up their Job's retries.",
        diagnosis=[
            Step("Get the error, the affected pods and the steps.", 'gpustall doctor --node "$NODE"'),
            Step(
                "Check the node's CNI, CSI and GPU pods.",
                'kubectl get pods --all-namespaces --field-selector "spec.nodeName=$NODE"',
            ),
            CHECK_DRIVER,
        ],
        mitigation=[
            Step("Follow the finding's steps, which depend on the error. Most fixes need no cordon and no drain."),
            Step("Only if new pods keep failing there and other nodes work, cordon it.", 'kubectl cordon "$NODE"'),
            UNCORDON,
        ],
    ),
)
