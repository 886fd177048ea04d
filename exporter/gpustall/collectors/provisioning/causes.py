"""Whether a node is coming for a Pending pod, and why not."""

from gpustall.analysis.scale_ups import ScaleUpState
from gpustall.domain.findings import Causes

CAUSES = Causes("provisioning")
CAUSES.add(
    ScaleUpState.NODE_COMING.value,
    "The node autoscaler is adding a node for the pod.",
    "Wait for the node.",
)
CAUSES.add(
    ScaleUpState.LIMIT_REACHED.value,
    "The node autoscaler has reached a limit on the size of a node group, a NodePool or the cluster.",
    "Raise the limit if the cost is acceptable, or wait for running pods to end.",
)
CAUSES.add(
    ScaleUpState.LAUNCH_FAILING.value,
    "The node autoscaler asks for a node, but the launch fails or the node does not become ready.",
    "Fix the error that the cloud or the node reports.",
)
CAUSES.add(
    ScaleUpState.NO_TYPE_FITS.value,
    "None of the node types that the autoscaler can launch fits the pod.",
    "Correct the pod's requests, selector or tolerations, or add a node group or NodePool that fits them.",
)
CAUSES.add(
    ScaleUpState.UNKNOWN.value,
    "A promised node has not arrived, or the node autoscaler ignores the pod or gives an unrecognised reason.",
    "Read the node autoscaler's status and log.",
)
