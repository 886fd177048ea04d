"""The steps that let the node autoscaler add a node."""

import re

from gpustall.analysis.gpus import count_pod_gpus
from gpustall.analysis.node_repair import build_claim_deletion_step
from gpustall.analysis.scale_ups import KARPENTER, ScaleUp, ScaleUpState
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.pods import Pod

_STATUS_STEP = Step(
    "Read the state, the size limits and the last error of each node group.",
    "kubectl -n kube-system describe configmap cluster-autoscaler-status",
)
_CLAIMS_STEP = Step("See how far each new node has got.", "kubectl get nodeclaims.karpenter.sh -o wide")
_LIMITS = (
    ("max total nodes", "cluster-autoscaler's --max-nodes-total"),
    ("max cluster", "the cluster-wide limit that the message names: --gpu-total, --cores-total or --memory-total"),
    ("max node group size", "the maximum size of the node group that fits the pod"),
)
# The first pattern that matches the cloud provider's error selects the fix.
_FIXES = (
    (r"(?i)IP space|FreeAddresses|SubnetIsFull", "The subnet has no free IP addresses. Add a subnet or an IP range."),
    (
        r"(?i)RequestLimitExceeded|Throttl|rate ?limit|TooManyRequests",
        "The cloud limits the rate of API calls. The autoscaler retries. If this lasts, find the busiest client.",
    ),
    (
        r"(?i)ReservationCapacity|reservation.{0,80}(?:not found|does not|exhausted|expired)",
        "The capacity reservation is used up or has ended. Enlarge or renew it, or allow other capacity.",
    ),
    (r"(?i)quota|LimitExceeded|CountExceeded", "The cloud account has reached a quota. Ask the provider to raise it."),
    (
        r"(?i)Unauthorized|AccessDenied|AuthorizationFailed|permission",
        "The cloud denies the request. Grant the missing permission to the autoscaler's cloud identity.",
    ),
    (r"(?i)node ?class", "The NodeClass is not ready. Its conditions say which image, subnet or role is missing."),
    (
        r"ResourceNotRegistered|DRADriver",
        "The node has started but offers no devices. Check the GPU driver and the device plugin on it.",
    ),
    (r"TaintsExist", "A taint from the node's start-up is still there. Check the agent that should remove it."),
    (
        r"(?i)NodeNotFound|NodeNotReady|failed to register",
        "The instance does not join the cluster. Read its console output, and check its role, network and CNI.",
    ),
    (
        r"(?i)insufficient ?\w* ?capacity|out of resources|POOL_EXHAUSTED|stockout|Allocation ?Fail|unavailable",
        "The cloud has no such instance available. Allow more zones or instance types, or reserve capacity.",
    ),
)


def build_provisioning_steps(scale_up: ScaleUp, pod: Pod) -> list[Step]:
    is_karpenter = scale_up.autoscaler == KARPENTER
    pools = command("kubectl describe nodepools.karpenter.sh {}", [scale_up.pool] if scale_up.pool else [])
    if scale_up.state is ScaleUpState.NODE_COMING:
        return [Step("Wait for the node.", _CLAIMS_STEP.command if is_karpenter else _STATUS_STEP.command)]
    if scale_up.state is ScaleUpState.LIMIT_REACHED:
        limit = (
            f"spec.limits of {f'NodePool {scale_up.pool}' if scale_up.pool else 'the NodePool'}"
            if is_karpenter
            else _find_limit_name(scale_up.message)
        )
        inspect = Step("Compare the NodePool's limits with what it uses.", pools) if is_karpenter else _STATUS_STEP
        return [inspect, Step(f"If more nodes are worth their cost, raise {limit}.")]
    if scale_up.has_no_offering:
        fix = "The instance types are sold out, or not sold there. Allow more zones, capacity types or instance types."
        return [Step("Read what the NodePools allow.", pools), Step(fix)]
    if scale_up.state is ScaleUpState.NO_TYPE_FITS and is_karpenter and scale_up.has_unfit_groups:
        return [
            *_build_node_type_steps(
                pod, Step("Read what the NodePools allow.", "kubectl describe nodepools.karpenter.sh")
            ),
            Step(f"NodePool {scale_up.pool} is at its limit. That matters only if one of its types fits the pod."),
        ]
    if scale_up.state is ScaleUpState.NO_TYPE_FITS:
        return _build_node_type_steps(pod, Step("Read what the NodePools allow.", pools) if is_karpenter else None)
    if scale_up.is_dra_ignored:
        return [Step("Add a node with these devices yourself, or from a node group that does not depend on Karpenter.")]
    return build_launch_steps(scale_up)


def _find_limit_name(message: str) -> str:
    """Returns the setting of cluster-autoscaler that its refusal `message` refers to."""
    return next((name for text, name in _LIMITS if text in message), "the limit that the autoscaler names")


def build_launch_steps(scale_up: ScaleUp) -> list[Step]:
    fix = next((text for pattern, text in _FIXES if re.search(pattern, scale_up.error)), "")
    return [
        _CLAIMS_STEP if scale_up.autoscaler == KARPENTER else _STATUS_STEP,
        Step(fix or f"Read the log of {scale_up.autoscaler} for the reason."),
        *([build_claim_deletion_step(scale_up.claim)] if scale_up.node else ()),
    ]


def _build_node_type_steps(pod: Pod, node_pools: Step | None) -> list[Step]:
    text = "Check the pod's requests, selector and tolerations for a mistake."
    steps = [Step(text, command("kubectl -n {} describe pod/{}", pod.namespace, pod.name))]
    if node_pools:
        return [*steps, node_pools, Step("If the pod is right, widen a NodePool's requirements or add a NodePool.")]
    attributes = "GPUs, labels and taints" if count_pod_gpus(pod) else "labels, taints and resources"
    text = (
        f"If a node group that fits has no nodes now, cluster-autoscaler may not know its {attributes}. Declare "
        f"them in the "
        "group's node-template tags or annotations. Otherwise, add a node group that fits."
    )
    return [*steps, Step(text)]
