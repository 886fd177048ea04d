"""Slurm jobs that wait for a drained worker."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import Incident
from gpustall.demo.slurmctld import Partition


class SlurmJobsWaitForALostGpu(Incident):
    title = "Stuck Slurm jobs: they need both nodes of a partition, and Slurm drained one that lost a GPU"

    _NODES = ("slurm-gpu-01", "slurm-gpu-02")
    _REASON = "gres/gpu count reported lower than configured (7 < 8)"

    def simulate_failure(self) -> Iterable[Object]:
        return self._build_objects(
            Partition(2, pending=3, drained=1, drain_reason=self._REASON, job_nodes=2), healthy_gpus=7
        )

    def simulate_recovery(self) -> Iterable[Object]:
        return self._build_objects(Partition(2, running=2), healthy_gpus=8)

    def _build_objects(self, partition: Partition, healthy_gpus: int) -> Iterable[Object]:
        nodes = [manifests.build_node(name, 8) for name in self._NODES]
        for node in nodes:
            node["spec"] = {"taints": [{"key": "example.com/slurm", "effect": "NoSchedule"}]}
        status = nodes[-1]["status"]
        status["allocatable"] = status["capacity"] | {manifests.GPU: str(healthy_gpus)}
        yield from nodes
        yield from self.cluster.configure_slurm_partition("pretrain", partition, self._NODES)
