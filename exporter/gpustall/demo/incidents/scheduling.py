"""Pods that no node matches."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster import NODE_COUNT
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import PRODUCT, PRODUCT_LABEL


class UnmatchedNodeSelector(Incident):
    title = "Pending for ever: a selector names a GPU product that no node has"

    def simulate_failure(self) -> Iterable[Object]:
        pods = manifests.create_deployment_factory(
            "search", "reranker", 1, nodeSelector={PRODUCT_LABEL: "NVIDIA-H100-80GB"}
        )
        message = f"0/{NODE_COUNT} nodes are available: {NODE_COUNT} node(s) didn't match Pod's node affinity/selector."
        return [pods.build_pending_pod(suffix, message, AGE_SECONDS) for suffix in ("f2h6j", "n9v3c", "t7l5x")]

    def simulate_recovery(self) -> Iterable[Object]:
        pods = manifests.create_deployment_factory(
            "search", "reranker", 1, "58c4b7f9d", nodeSelector={PRODUCT_LABEL: PRODUCT}
        )
        return [pods.build_running_pod(suffix, "gpu-16", age=0) for suffix in ("g8s2k", "p4z6b", "r5w9m")]
