"""A node that rejects every pod."""

import itertools
from collections import deque
from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster import SimulatedCluster
from gpustall.demo.cluster_state import Object
from gpustall.demo.gpu_usage import UNUSED
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import Gang


class NodeRejectsAllPods(Incident):
    title = "Black-hole node: NVML stops initialising on gpu-03, which rejects every pod and holds up a gang"

    _NODE = "gpu-03"
    _REJECTION = (
        "Pod was rejected: Allocate failed due to device plugin GetPreferredAllocation rpc failed with err: "
        "rpc error: code = Unknown desc = error getting list of preferred allocation devices: unable to get "
        "device link information: error calling nvml.Init: Unknown Error, which is unexpected"
    )
    _RETAINED_POD_COUNT = 240

    def __init__(self, cluster: SimulatedCluster) -> None:
        super().__init__(cluster)
        self._embedder = manifests.create_deployment_factory("search", "embedder", gpus=1)
        self._gang = Gang("vision", "detector", "vision", 2)
        self._rejected_pods: deque[Object] = deque()
        self._pod_numbers = itertools.count(4096)

    def simulate_failure(self) -> Iterable[Object]:
        self.cluster.broken_drivers.add(self._NODE)
        for age in range(self._RETAINED_POD_COUNT, 0, -1):
            self._reject_pod(age)
        workers = self._gang.create_pod_factory(gpus=8)
        yield self._gang.build_pod_group("Unknown", AGE_SECONDS, running=1)
        yield self.cluster.set_gpu_usage(workers.build_running_pod("worker-0", "gpu-04", age=AGE_SECONDS), UNUSED)
        yield workers.build_rejected_pod("worker-1", self._NODE, self._REJECTION, age=200)

    def simulate_recovery(self) -> Iterable[Object]:
        self.cluster.broken_drivers.discard(self._NODE)
        while self._rejected_pods:
            self.cluster.state.delete(self._rejected_pods.pop())
        yield self._embedder.build_running_pod(f"{next(self._pod_numbers):05x}", self._NODE, age=-1)
        yield self._gang.build_pod_group("Running", AGE_SECONDS, running=2)
        workers = self._gang.create_pod_factory(gpus=8)
        yield self.cluster.set_gpu_usage(workers.build_running_pod("worker-0", "gpu-04", age=AGE_SECONDS), None)
        yield workers.build_running_pod("worker-2", "gpu-15", age=0)

    def simulate_tick(self) -> None:
        for _ in range(8):
            self._reject_pod(0)
            self.cluster.state.delete(self._rejected_pods.popleft())

    def _reject_pod(self, age: float) -> None:
        pod = self._embedder.build_rejected_pod(f"{next(self._pod_numbers):05x}", self._NODE, self._REJECTION, age)
        self._rejected_pods.append(self.cluster.state.put(pod))
