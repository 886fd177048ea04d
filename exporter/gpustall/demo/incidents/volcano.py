"""A gang that is rolled back in every cycle."""

from collections.abc import Iterable

from gpustall.demo.cluster import NODE_COUNT, AllocationAttempt
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import GPU, Gang


class StuckGang(Incident):
    title = "Stuck gang: one member asks for more GPUs than any node has, so Volcano rolls back every cycle"

    _GANG = Gang("research", "pretrain", "research", 3)
    _NODES = ("gpu-06", "gpu-07", "gpu-08")

    def simulate_failure(self) -> Iterable[Object]:
        gang, shortage = self._GANG, f"Insufficient {GPU}"
        self.cluster.stuck_attempts[gang.name] = AllocationAttempt(gang, self._NODES[:2], shortage)
        yield gang.build_pod_group("Inqueue", AGE_SECONDS)
        for index, node in enumerate(self._NODES[:2]):
            pod = f"{gang.namespace}/{gang.name}-worker-{index}"
            message = f"Pod {pod} can possibly be assigned to {node}, once minAvailable is satisfied"
            yield gang.create_pod_factory(gpus=8).build_pending_pod(
                f"worker-{index}", message, AGE_SECONDS, reason="Schedulable"
            )
        message = f"0/{NODE_COUNT} nodes are unavailable: {NODE_COUNT} {shortage}."
        yield gang.create_pod_factory(gpus=12).build_pending_pod("worker-2", message, AGE_SECONDS)

    def simulate_recovery(self) -> Iterable[Object]:
        self.cluster.stuck_attempts.pop(self._GANG.name, None)
        yield self._GANG.build_pod_group("Running", AGE_SECONDS, running=3)
        for index, node in enumerate(self._NODES):
            yield self._GANG.create_pod_factory(gpus=8).build_running_pod(f"worker-{index}", node, age=0)
