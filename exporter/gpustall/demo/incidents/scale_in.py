"""A scale-in that would remove busy pods."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import Incident
from gpustall.demo.manifests import build_manifest


class ScaleInKillsBusyPods(Incident):
    title = "Unsafe scale-in: busy and idle pods cost the same to delete"

    _COST = "controller.kubernetes.io/pod-deletion-cost"
    _IDLE = "example.com/idle"

    def simulate_failure(self) -> Iterable[Object]:
        return self._build_objects(idle_cost="100")

    def simulate_recovery(self) -> Iterable[Object]:
        return self._build_objects(idle_cost="-10")

    def _build_objects(self, idle_cost: str) -> Iterable[Object]:
        policy = [
            {"state": "Succeeded", "labels": {self._IDLE: "true"}, "annotations": {self._COST: "-10"}},
            {"state": "Failed", "labels": {self._IDLE: "false"}, "annotations": {self._COST: "100"}},
        ]
        probes = [{"name": "idle", "containerName": "main", "markerPolicy": policy}]
        spec = {"selector": {"matchLabels": {"app": "frames"}}, "probes": probes}
        yield build_manifest("PodProbeMarker", "render", "frames-idle", spec=spec)
        pods = manifests.create_deployment_factory("render", "frames", gpus=1)
        for index, suffix in enumerate(("c6j4d", "h2n8f", "k9b5s", "q3x7g", "v4m2l", "z8t6p")):
            is_idle = index < 2
            metadata = {
                "labels": {self._IDLE: str(is_idle).lower()},
                "annotations": {self._COST: idle_cost if is_idle else "100"},
            }
            yield pods.build_running_pod(suffix, "gpu-05", age=86400 / 3**index + 600, **metadata)
