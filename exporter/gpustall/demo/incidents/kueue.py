"""A StrictFIFO queue behind a job that can never fit."""

from collections.abc import Iterable

from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident
from gpustall.demo.manifests import GPU, build_condition, build_manifest, build_owner_reference

_NAMESPACE = "audio"
_QUOTA = 16


class BlockedKueueQueue(Incident):
    title = "Blocked queue: a 32-GPU job is at the head of a StrictFIFO Kueue queue whose quota is 16"

    def simulate_failure(self) -> Iterable[Object]:
        message = (
            f"couldn't assign flavors to pod set main: insufficient quota for {GPU} in flavor h100, previously "
            f"considered podsets requests (0) + current podset request (32) > maximum capacity ({_QUOTA})"
        )
        yield from _build_queues(pending_count=2)
        yield from _build_job(
            "codec-train",
            4,
            AGE_SECONDS,
            build_condition("QuotaReserved", "False", AGE_SECONDS, reason="Pending", message=message),
        )
        yield from _build_job("transcribe", 1, AGE_SECONDS - 60)

    def simulate_recovery(self) -> Iterable[Object]:
        return _build_queues(pending_count=0)


def _build_queues(pending_count: int) -> Iterable[Object]:
    group = {
        "coveredResources": [GPU],
        "flavors": [{"name": "h100", "resources": [{"name": GPU, "nominalQuota": _QUOTA}]}],
    }
    spec = {"queueingStrategy": "StrictFIFO", "namespaceSelector": {}, "resourceGroups": [group]}
    status = {
        "pendingWorkloads": pending_count,
        "conditions": [build_condition("Active", age=AGE_SECONDS, reason="Ready")],
    }
    yield build_manifest("ResourceFlavor", "", "h100")
    yield build_manifest("ClusterQueue", "", _NAMESPACE, spec=spec, status=status)
    yield build_manifest("LocalQueue", _NAMESPACE, "gpus", spec={"clusterQueue": _NAMESPACE}, status=status)


def _build_job(name: str, pod_count: int, age: float, *conditions: Object) -> Iterable[Object]:
    template = {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: "8"}}}]}}
    yield build_manifest(
        "Workload",
        _NAMESPACE,
        f"job-{name}-7c1e4",
        age,
        build_owner_reference("batch/v1", "Job", name),
        spec={"queueName": "gpus", "podSets": [{"name": "main", "count": pod_count, "template": template}]},
        status={"conditions": list(conditions)},
    )
    spec = {"suspend": True, "parallelism": pod_count, "template": template}
    yield build_manifest("Job", _NAMESPACE, name, age, labels={"kueue.x-k8s.io/queue-name": "gpus"}, spec=spec)
