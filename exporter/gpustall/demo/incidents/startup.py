"""A distributed job of which one member cannot start."""

from collections.abc import Iterable

from gpustall.demo import manifests
from gpustall.demo.cluster_state import Object
from gpustall.demo.gpu_usage import UNUSED
from gpustall.demo.incidents.base import AGE_SECONDS, Incident

_HOOK_ERROR = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: error running prestart "
    "hook #0: exit status 1, stdout: , stderr: nvidia-container-cli: initialization error: "
    "nvml error: driver not loaded"
)


class GangMemberCannotStart(Incident):
    title = "Idle gang: the NVIDIA hook fails on one node, and all four workers of a training job wait"

    _NODES = tuple(f"speech-gpu-{number:02}" for number in range(1, 5))
    _WORKERS = manifests.PodFactory(
        "speech",
        manifests.build_owner_reference("kubeflow.org/v1", "PyTorchJob", "asr"),
        gpus=8,
        labels={"training.kubeflow.org/job-name": "asr"},
    )

    def simulate_failure(self) -> Iterable[Object]:
        *others, last = self.simulate_recovery()
        last["status"]["conditions"][-1] = manifests.build_condition(
            "Ready", "False", AGE_SECONDS, reason="ContainersNotReady"
        )
        failure = {
            "reason": "StartError",
            "exitCode": 128,
            "message": _HOOK_ERROR,
            "finishedAt": manifests.format_past_time(60),
        }
        last["status"]["containerStatuses"][0] |= {
            "restartCount": 9,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": failure},
        }
        # The other workers wait at the rendezvous, before they open a GPU.
        for item in (*others, last):
            if item["kind"] == "Pod":
                self.cluster.set_gpu_usage(item, UNUSED)
        return [*others, last]

    def simulate_recovery(self) -> Iterable[Object]:
        for name in self._NODES:
            yield manifests.build_node(name, 8) | {
                "spec": {"taints": [{"key": "example.com/speech", "effect": "NoSchedule"}]}
            }
        for rank, name in enumerate(self._NODES):
            pod = self._WORKERS.build_running_pod(f"worker-{rank}", name, age=AGE_SECONDS)
            yield self.cluster.set_gpu_usage(pod, None)
