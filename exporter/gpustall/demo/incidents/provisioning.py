"""A node autoscaler whose launches the cloud refuses."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster import NODE_COUNT
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident

_POOL = {"karpenter.sh/nodepool": "burst"}
_ERROR = (
    "NodeClaim burst-x7k2p event: creating instance, insufficient capacity, with fleet error(s), VcpuLimitExceeded: "
    "You have requested more vCPU capacity than your current vCPU limit of 192 allows"
)


def _build_event(namespace: str, involved: Object, type: str, reason: str, message: str) -> Object:
    times: Object = {
        "firstTimestamp": manifests.format_past_time(AGE_SECONDS),
        "lastTimestamp": manifests.format_past_time(0),
    }
    fields: Object = {"type": type, "reason": reason, "message": message, "source": {"component": "karpenter"}}
    return manifests.build_manifest(
        "Event", namespace, f"{involved['name']}.1", AGE_SECONDS, involvedObject=involved, **fields, **times
    )


class NodeLaunchFails(Incident):
    title = "No node is coming: the cloud account's quota refuses every launch that Karpenter tries"

    _PODS = manifests.create_deployment_factory("burst", "upscaler", gpus=8, nodeSelector=_POOL)

    def simulate_failure(self) -> Iterable[Object]:
        message = f"0/{NODE_COUNT} nodes are available: {NODE_COUNT} node(s) didn't match Pod's node affinity/selector."
        yield (pod := self._PODS.build_pending_pod("b8m4t", message, AGE_SECONDS))
        involved = {"kind": "Pod", "namespace": "burst", "name": pod["metadata"]["name"]}
        yield _build_event("burst", involved, "Normal", "Nominated", "Pod should schedule on: nodeclaim/burst-x7k2p")
        yield _build_event(
            "default", {"kind": "NodeClaim", "name": "burst-x7k2p"}, "Warning", "InsufficientCapacityError", _ERROR
        )

    def simulate_recovery(self) -> Iterable[Object]:
        yield (node := manifests.build_node("burst-01", 8)) | {"metadata": node["metadata"] | {"labels": _POOL}}
        yield self._PODS.build_running_pod("b8m4t", "burst-01", age=0)
