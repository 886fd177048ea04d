"""Settings for reading Kubernetes."""

from dataclasses import dataclass

from gpustall.core.options import DURATION, NAMESPACE, TEXT, declare_option


@dataclass(frozen=True)
class KubeSettings:
    kubeconfig: str | None = declare_option(
        "kubeconfig",
        TEXT,
        "The kubeconfig file. The default is KUBECONFIG or ~/.kube/config, then the pod's service account.",
    )
    context: str | None = declare_option(
        "kube.context", TEXT, "The kubeconfig context to use. The default is the current context."
    )
    namespaces: tuple[str, ...] = declare_option(
        "kube.namespace", NAMESPACE, "Read only this namespace. The default is all namespaces.", repeated=True
    )
    max_age: float = declare_option(
        "kube.max-age",
        DURATION,
        "How long cached objects are still reported after the API server becomes unreadable.",
        default="5m",
    )
    timeout: float = declare_option(
        "kube.timeout",
        DURATION,
        "The timeout for one request. A watch that is silent for this long also counts as failed.",
        default="45s",
    )
    discovery_interval: float = declare_option(
        "kube.discovery-interval",
        DURATION,
        "How often to check whether a missing CRD has been installed.",
        default="15s",
    )
