"""A job that died at its memory limit, and one whose failed rank leaves the others running."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.incidents.base import AGE_SECONDS, Incident


class JobOutOfMemory(Incident):
    title = "Failed job: the only worker of a fine-tuning job is OOM-killed"

    _WORKERS = manifests.PodFactory(
        "speech", manifests.build_owner_reference("kubeflow.org/v1", "PyTorchJob", "finetune"), gpus=8
    )

    def simulate_failure(self) -> Iterable[Object]:
        status = _build_failed_status("OOMKilled", 137)
        pod = self._WORKERS.build_pod("master-0", "speech-gpu-01", status, 2 * AGE_SECONDS)
        container = pod["spec"]["containers"][0]
        resources = container["resources"]
        container["resources"] = resources | {"limits": resources.get("limits", {}) | {"memory": "64Gi"}}
        return [pod]

    def simulate_recovery(self) -> Iterable[Object]:
        """Deletes the pod. `serve` remembers its failure."""
        return []


class RankOutOfGpuMemory(Incident):
    title = "Failed rank: one of three runs out of GPU memory, and the others keep their GPUs"

    _NODES = tuple(f"video-gpu-{number:02}" for number in range(1, 4))
    _FAILED_RANK = 1
    _RANKS = manifests.PodFactory(
        "video",
        manifests.build_owner_reference("kubeflow.org/v1", "PyTorchJob", "diffusion"),
        gpus=8,
        labels={"training.kubeflow.org/job-name": "diffusion"},
    )
    # With terminationMessagePolicy FallbackToLogsOnError, the kubelet copies the end of the log.
    _MESSAGE = (
        "[rank8]: Traceback (most recent call last):\n"
        '[rank8]:   File "/app/train.py", line 214, in <module>\n'
        "[rank8]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.00 GiB. GPU 0 has a total capacity "
        "of 79.19 GiB of which 3.06 GiB is free.\n"
    )

    def simulate_failure(self) -> Iterable[Object]:
        pods = list(self._build_pods())
        pods[self._FAILED_RANK]["status"] = _build_failed_status("Error", 1, self._MESSAGE)
        return [*pods, *self._build_nodes()]

    def simulate_recovery(self) -> Iterable[Object]:
        return [*self._build_pods(), *self._build_nodes()]

    def _build_nodes(self) -> Iterable[Object]:
        spec = {"taints": [{"key": "example.com/video", "effect": "NoSchedule"}]}
        return [manifests.build_node(name, 8) | {"spec": spec} for name in self._NODES]

    def _build_pods(self) -> Iterable[Object]:
        for rank, node in enumerate(self._NODES):
            yield self._RANKS.build_running_pod(f"worker-{rank}", node, age=2 * AGE_SECONDS)


def _build_failed_status(reason: str, exit_code: int, message: str = "") -> Object:
    start_time, end_time = manifests.format_past_time(2 * AGE_SECONDS), manifests.format_past_time(AGE_SECONDS)
    termination = {"reason": reason, "exitCode": exit_code, "startedAt": start_time, "finishedAt": end_time}
    return {
        "phase": "Failed",
        "startTime": start_time,
        "containerStatuses": [{"name": "main", "state": {"terminated": termination | {"message": message}}}],
    }
