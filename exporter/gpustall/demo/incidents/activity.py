"""Work that runs and does not use its GPUs."""

import time
from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.gpu_usage import GIB, GpuUsage
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import SECONDS_PER_DAY, PodFactory, build_owner_reference
from gpustall.domain.gpu_activity import GpuState


class HungTrainingJob(Incident):
    title = "Hung job: one of four ranks stops, and the others spin in a collective"

    _NODES = tuple(f"llm-gpu-{number:02}" for number in range(1, 5))
    _STOPPED_RANK = 2
    _WORKERS = PodFactory(
        "llm",
        build_owner_reference("kubeflow.org/v1", "PyTorchJob", "distill"),
        gpus=8,
        labels={"training.kubeflow.org/job-name": "distill"},
    )

    def simulate_failure(self) -> Iterable[Object]:
        for rank, pod in enumerate(self._build_pods()):
            state = GpuState.STOPPED if rank == self._STOPPED_RANK else GpuState.SPINNING
            usage = GpuUsage(state, time.time() - AGE_SECONDS, 64 * GIB, was_active=True)
            yield self.cluster.set_gpu_usage(pod, usage)
        yield from self._build_nodes()

    def simulate_recovery(self) -> Iterable[Object]:
        yield from (self.cluster.set_gpu_usage(pod, None) for pod in self._build_pods())
        yield from self._build_nodes()

    def _build_nodes(self) -> Iterable[Object]:
        spec = {"taints": [{"key": "example.com/llm", "effect": "NoSchedule"}]}
        return [manifests.build_node(name, 8) | {"spec": spec} for name in self._NODES]

    def _build_pods(self) -> Iterable[Object]:
        for rank, node in enumerate(self._NODES):
            labels = {"training.kubeflow.org/replica-index": str(rank)}
            yield self._WORKERS.build_running_pod(f"worker-{rank}", node, labels=labels)


class IdleNotebook(Incident):
    title = "Idle notebook: it has held two GPUs and their memory for two days"

    _PODS = PodFactory(
        "research", build_owner_reference("apps/v1", "StatefulSet", "sandbox"), 2, {"notebook-name": "sandbox"}
    )

    def simulate_failure(self) -> Iterable[Object]:
        usage = GpuUsage(GpuState.STOPPED, time.time() - 2 * SECONDS_PER_DAY, 11 * GIB, was_active=True)
        return [self.cluster.set_gpu_usage(self._build_pod(), usage)]

    def simulate_recovery(self) -> Iterable[Object]:
        return [self.cluster.set_gpu_usage(self._build_pod(), None)]

    def _build_pod(self) -> Object:
        return self._PODS.build_running_pod(0, "gpu-05", age=3 * SECONDS_PER_DAY)
