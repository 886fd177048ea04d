"""A node that has lost a GPU."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident


class LostGpu(Incident):
    title = "Lost GPUs: a GPU on gpu-14 falls off the bus, and a health check taints the node"

    _NODE = "gpu-14"

    def simulate_failure(self) -> Iterable[Object]:
        node = manifests.build_node(self._NODE, 8)
        report = "Xid 79 on GPU 4 (PCI 0000:c4:00.0): GPU has fallen off the bus"
        node["spec"] = {"taints": [{"key": "nvidia.com/gpu-unhealthy", "value": "xid-79", "effect": "NoSchedule"}]}
        node["status"]["allocatable"] = node["status"]["capacity"] | {manifests.GPU: "7"}
        node["status"]["conditions"].append(manifests.build_condition("XIDErrors", age=AGE_SECONDS, message=report))
        return [node]

    def simulate_recovery(self) -> Iterable[Object]:
        return [manifests.build_node(self._NODE, 8)]
