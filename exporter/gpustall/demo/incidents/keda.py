"""An autoscaler that fails silently."""

from collections.abc import Iterable

from gpustall.demo.cluster import GPU_NODES
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import Incident
from gpustall.demo.manifests import build_scaled_object
from gpustall.demo.slurmctld import Partition

PROMETHEUS_IN_CLUSTER = "http://prometheus.monitoring.svc:9090"


class SilentAutoscaler(Incident):
    title = "Silent autoscaler: after a Slinky upgrade, one trigger's metric is gone and KEDA's discovery is stale"

    _READY = {"status": "True", "reason": "ScaledObjectReady"}
    _CHECK_FAILED = {
        "status": "False",
        "reason": "ScaledObjectCheckFailed",
        "message": "ScaledObject doesn't have correct scaleTargetRef specification",
    }

    def simulate_failure(self) -> Iterable[Object]:
        retired_trigger = {"query": 'slurm_partition_jobs_pending_total{partition="train"}'}
        yield from self.cluster.configure_slurm_partition("train", Partition(pending=16, held=2))
        yield from self.cluster.configure_slurm_partition("infer", Partition(2, running=1, drained=1), GPU_NODES[8:10])
        yield self._build_scaler("amber", "train", retired_trigger, self._READY, "False")
        yield self._build_scaler("basalt", "infer", self._build_safe_trigger("infer"), self._CHECK_FAILED, "Unknown")

    def simulate_recovery(self) -> Iterable[Object]:
        yield from self.cluster.configure_slurm_partition("train", Partition(4, running=4), GPU_NODES[10:14])
        yield from self.cluster.configure_slurm_partition("infer", Partition(2, running=1), GPU_NODES[8:10])
        for name, partition in (("amber", "train"), ("basalt", "infer")):
            yield self._build_scaler(name, partition, self._build_safe_trigger(partition), self._READY, "True")

    def _build_safe_trigger(self, partition: str) -> dict[str, str]:
        terms = (f'max(slurm_partition_jobs_{state}{{partition="{partition}"}})' for state in ("pending", "running"))
        return {"query": " + ".join(terms), "ignoreNullValues": "false"}

    def _build_scaler(self, name: str, partition: str, trigger: dict[str, str], ready: Object, active: str) -> Object:
        trigger = {"serverAddress": PROMETHEUS_IN_CLUSTER, **trigger}
        return build_scaled_object(name, f"slurm-worker-{partition}", trigger, ready, active)
