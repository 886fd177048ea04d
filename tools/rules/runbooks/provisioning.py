"""The runbook for nodes that are not coming."""

from gpustall.domain.findings import Step
from tools.rules.alerts.provisioning import NODES_NOT_COMING
from tools.rules.runbooks.model import Runbook

RUNBOOKS = (
    Runbook(
        alert=NODES_NOT_COMING,
        meaning="Pods are Pending, and cluster-autoscaler or Karpenter cannot add a node for them. A node that is "
        "still starting does not count, and neither do pods that only queue for an existing node, as in a pool at its "
        "maximum size. The description gives the current cause.",
        impact="The pods start only if an existing node fits them and other pods end.",
        diagnosis=[
            Step("Get the autoscaler's reason and the cloud's error.", 'gpustall doctor --namespace "$NAMESPACE"'),
            Step(
                "With cluster-autoscaler, read each node group's state.",
                "kubectl -n kube-system describe configmap cluster-autoscaler-status",
            ),
            Step(
                "With Karpenter, see how far each new node has progressed.",
                "kubectl get nodeclaims.karpenter.sh -o wide",
            ),
        ],
        mitigation=[
            Step("If launches fail, fix the cloud's error: raise the quota, or allow more zones or instance types."),
            Step("If a limit is reached and more nodes are worth their cost, raise it."),
            Step("If no node type fits, correct the pod's requests and selector, or add a node group that fits."),
        ],
    ),
)
