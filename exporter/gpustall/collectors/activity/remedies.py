"""The steps for idle and hung workloads. They inspect, and none of them stops a workload."""

from gpustall.analysis.gpu_activity import EXEMPTION_ANNOTATION, HeldGpu
from gpustall.analysis.gpus import AMD_GPU
from gpustall.collectors.activity.workloads import WorkloadKey, WorkType
from gpustall.core.text import command
from gpustall.domain.findings import Cause, Step

_SERVER_HINT = "Check that requests reach it. If it has too few, its owner can scale it down."


def _list_inspection_steps(key: WorkloadKey, gpu: HeldGpu) -> list[Step]:
    if (pod := gpu.pod) is None:
        job_id = key.workload.name
        return [Step("See the job's owner, and read the end of its StdOut.", command("scontrol show job {}", job_id))]
    tool = ["amd-smi", "process"] if AMD_GPU in pod.spec.requests else ["nvidia-smi"]
    return [
        Step("Read the end of its log.", command("kubectl -n {} logs {} --tail=100 --timestamps", *pod.key)),
        Step("List the processes on its GPUs.", command("kubectl -n {} exec {} -- {}", *pod.key, tool)),
    ]


def _list_exemption_steps(gpu: HeldGpu) -> list[Step]:
    if gpu.pod is None:
        return []
    return [
        Step(
            "If this is intended, exempt it. To cover future pods, put the annotation in the pod template.",
            command("kubectl -n {} annotate pod {} {}=true", *gpu.pod.key, EXEMPTION_ANNOTATION),
        )
    ]


def list_idle_steps(key: WorkloadKey, gpu: HeldGpu, cause: Cause, work_type: WorkType) -> list[Step]:
    is_loaded_server = work_type is WorkType.SERVER and not gpu.is_unused
    hint = _SERVER_HINT if is_loaded_server else cause.remedy
    return [*_list_inspection_steps(key, gpu), Step(hint), *_list_exemption_steps(gpu)]


def list_hang_steps(key: WorkloadKey, gpu: HeldGpu) -> list[Step]:
    return [
        *_list_inspection_steps(key, gpu),
        Step(f"On node {gpu.node}, dump the process's stack, for example with py-spy, and check the kernel log."),
        Step("If it makes no progress, its owner can restart it from a checkpoint. A restart destroys the evidence."),
        *_list_exemption_steps(gpu),
    ]
