"""The steps for a failed image pull. None of them takes a node out of service."""

from gpustall.analysis.node_repair import NodeRepair
from gpustall.collectors.startup import causes
from gpustall.collectors.startup.attribution import StuckPod
from gpustall.collectors.startup.pull_messages import get_registry_host
from gpustall.collectors.startup.steps import (
    build_describe_step,
    build_edit_step,
)
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Step
from gpustall.domain.pods import Pod

_REGISTRY_CHECKS = {
    "dns": "Check the spelling of the registry's host name, then the node's DNS servers.",
    "tls": "Renew the registry's certificate if it is invalid. Otherwise add its CA to the container runtime's trust.",
    "server": "Check the registry's status. The kubelet retries at least every 5 minutes.",
    "stalled": "If the pull works by hand, raise the runtime's pull timeout. If not, check the network and the disk.",
    "network": "Check that the registry is up, then the node's route, firewall and proxy settings.",
}
# By a suffix of the registry's host: the access that lets a node pull without a Secret.
_NODE_GRANTS = {
    (".amazonaws.com",): "the node's IAM role the policy AmazonEC2ContainerRegistryPullOnly",
    (".pkg.dev", "gcr.io"): "the node's service account the role roles/artifactregistry.reader",
    (".azurecr.io",): "the kubelet's identity the role AcrPull",
}


def build_registry_steps(example: StuckPod) -> list[Step]:
    """Returns the steps for a registry that fails many workloads, of which `example` is one pod."""
    error = example.failure.error
    lookup = command("crane manifest {}", error.name)
    lookup_step = Step(
        "Look up an image from a machine outside the cluster, to see whether the registry works.", lookup
    )
    if error.cause is causes.IMAGE_RATE_LIMITED:
        return [Step("The kubelets retry. To avoid the limit, pull with credentials or from a mirror.")]
    node_step = _build_pull_step(example, NodeRepair(example.pod.node))
    return [lookup_step, node_step, Step(_REGISTRY_CHECKS[error.variant])]


def _build_pull_step(stuck: StuckPod, repair: NodeRepair) -> Step:
    pull = command("crictl pull {}", stuck.failure.error.name)
    return Step(f"On node {repair.node}, try the pull. This does not use the pod's imagePullSecrets.", pull)


def build_image_steps(stuck: StuckPod, repair: NodeRepair, *, is_node_fault: bool) -> list[Step]:
    """Returns the steps for a pull error, and none for other errors."""
    pod, error = stuck.pod, stuck.failure.error
    tags = Step(
        "Look up the image, from a machine with access to the registry.", command("crane manifest {}", error.name)
    )
    match error.cause:
        case _ if error.variant == "pull_secret":
            expected = _format_pull_secrets(pod) or "the Secret that the Event names"
            return [
                Step("List the Secrets.", command("kubectl get secrets --namespace={}", pod.namespace)),
                Step(f"Create the missing Secret, and the kubelet retries. The pod expects {expected}."),
            ]
        case causes.REGISTRY_UNREACHABLE:
            return [_build_pull_step(stuck, repair), Step(_REGISTRY_CHECKS[error.variant])]
        case causes.IMAGE_NOT_FOUND if is_node_fault:
            return [Step("Load the image onto the node, as it is on the others.")]
        case causes.IMAGE_NOT_FOUND if error.variant == "never":
            return [build_edit_step(stuck, "Load the image onto the nodes, or set imagePullPolicy to IfNotPresent.")]
        case causes.IMAGE_NOT_FOUND if stuck.role:
            return [tags, Step("Set a version that is published for the node's OS, in the operator or chart values.")]
        case causes.IMAGE_NOT_FOUND:
            return [tags, build_edit_step(stuck, "Push the image, or correct its name or tag.")]
        case causes.IMAGE_NAME_INVALID:
            return [build_edit_step(stuck, "Use a lower-case reference of the form registry/repository:tag.")]
        case causes.IMAGE_WRONG_PLATFORM:
            arch = command("kubectl get node {} --label-columns=kubernetes.io/arch,kubernetes.io/os", pod.node)
            fix = "Use an image that is built for it, or select other nodes by kubernetes.io/arch."
            return [Step("Get the node's platform.", arch), build_edit_step(stuck, fix)]
        case causes.IMAGE_DENIED_OR_MISSING if error.variant == "mirror":
            return [
                tags,
                build_edit_step(stuck, "If the image does not exist, correct its name or tag."),
                Step("If it does, check the mirror's access rules and the credentials for it."),
            ]
        case causes.IMAGE_DENIED_OR_MISSING:
            return [
                tags,
                build_edit_step(stuck, "If the repository does not exist, correct its name."),
                _build_credential_step(stuck),
            ]
        case causes.IMAGE_UNAUTHORIZED if error.variant == "layer":
            return _build_layer_steps(stuck)
        case causes.IMAGE_UNAUTHORIZED if error.variant == "licence":
            account = _format_pull_secrets(pod) or "the pull credentials"
            return [Step(f"On the registry's site, accept the licence or subscribe, with the account of {account}.")]
        case causes.IMAGE_UNAUTHORIZED if is_node_fault:
            compare = "Compare the node's registry credentials, cloud role and mirrors with those of a working node."
            # Another node can have the image in its cache.
            return [_build_pull_step(stuck, repair), Step(compare), _build_credential_step(stuck)]
        case causes.IMAGE_UNAUTHORIZED:
            return [_build_credential_step(stuck)]
        case causes.IMAGE_RATE_LIMITED if error.variant == "kubelet":
            return [Step("The kubelet retries. If this recurs, raise registryPullQPS and registryBurst.")]
        case causes.IMAGE_RATE_LIMITED:
            return [_build_rate_limit_step(stuck)]
        case causes.IMAGE_PULLING:
            progress = command("ctr --namespace=k8s.io content active")
            return [
                Step(f"On node {pod.node}, run this twice to see whether the download grows (containerd).", progress),
                Step("If it grows, wait. If not, check the registry and the node's network and disk."),
            ]
    return []


def _format_pull_secrets(pod: Pod) -> str:
    """Returns the pod's imagePullSecrets, as in "Secret ml/ngc", or "" if it has none."""
    names = pod.failure_details.pull_secrets if pod.failure_details else ()
    return f"Secret {format_list(f'{pod.namespace}/{name}' for name in names)}" if names else ""


def _build_credential_step(stuck: StuckPod) -> Step:
    pod, registry = stuck.pod, get_registry_host(stuck.failure.error.name)
    if secrets := _format_pull_secrets(pod):
        return Step(
            f"Check that {secrets} has an entry for {registry} whose account may read the repository. "
            "Renew it if it has expired."
        )
    grant = next((text for suffixes, text in _NODE_GRANTS.items() if registry.endswith(suffixes)), "")
    fix = f"Grant {grant}, or add one." if grant else f"Create one for {registry}, and add it to the workload."
    return Step(f"The pod has no imagePullSecret. {fix}")


def _build_layer_steps(stuck: StuckPod) -> list[Step]:
    secrets = _format_pull_secrets(stuck.pod)
    accepted = f"The registry accepted {secrets}, so do not replace it. " if secrets else ""
    return [
        build_describe_step(stuck.pod, f"{accepted}See how long the pull ran, from the Pulling Event to the failure."),
        Step(
            "If it ran for minutes, its token expired during the download. The kubelet retries, and may reuse the "
            "complete layers. If that fails too, copy the image to a nearer registry or mirror, or pre-pull it."
        ),
        Step(
            "If it failed at once, allow the download of layers: check the account's permissions, and any proxy or "
            "endpoint policy in front of the registry's storage."
        ),
    ]


def _build_rate_limit_step(stuck: StuckPod) -> Step:
    registry = get_registry_host(stuck.failure.error.name)
    if secrets := _format_pull_secrets(stuck.pod):
        fix = f"check that {secrets} has an entry for it. Then raise that account's limit, or pull from a mirror"
    else:
        fix = "add an imagePullSecret, or pull from a mirror. Anonymous pulls from one address share a limit"
    return Step(f"The kubelet retries. To avoid the limit of {registry}, {fix}.")
