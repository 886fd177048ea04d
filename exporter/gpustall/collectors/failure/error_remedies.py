"""The steps that fix a process's error, on Kubernetes, in Slurm, or for a log of unknown origin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from gpustall.collectors.failure.error_descriptions import fill_template, format_values, is_hip_error
from gpustall.collectors.failure.error_hints import HINTS_BY_CAUSE, HINTS_BY_DETAIL, ROCM_COMMANDS, ROCM_TERMS
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.process_errors import ErrorCause, ProcessError

_UNIT_EXPONENTS = {"K": 1, "M": 2, "G": 3, "T": 4, "P": 5}
_SIZE = re.compile(r"([\d.]+) ?([KMGTP]?)")
# Other processes that hold less than this fraction of the GPU's memory are not worth looking for.
_MIN_FOREIGN_FRACTION = 0.1


class Platform(Enum):
    KUBERNETES = auto()
    SLURM = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, kw_only=True, slots=True)
class ErrorLocation:
    """Where the process ran. A command is suggested only if its arguments are known."""

    platform: Platform = Platform.UNKNOWN
    namespace: str = ""
    # Empty if the pod no longer exists.
    pod: str = ""
    node: str = ""
    slurm_job: str = ""


def list_error_steps(error: ProcessError, location: ErrorLocation) -> list[Step]:
    """Returns the steps for `error`, inspection first. Reading the log is not among them."""
    steps = _list_cause_steps(error, location)
    return [_convert_step_to_rocm(step) for step in steps] if is_hip_error(error) else steps


def _convert_step_to_rocm(step: Step) -> Step:
    text = step.text
    for cuda_term, rocm_term in ROCM_TERMS.items():
        text = text.replace(cuda_term, rocm_term)
    return Step(text, ROCM_COMMANDS.get(step.command, step.command))


def _list_cause_steps(error: ProcessError, location: ErrorLocation) -> list[Step]:
    detail, values = error.values.get("detail", ""), format_values(error)
    templates = HINTS_BY_DETAIL.get(detail) or HINTS_BY_CAUSE.get(error.cause, ())
    hint_steps = [Step(text) for template in templates if (text := fill_template(template, values))]
    match error.cause:
        case ErrorCause.GPU_OUT_OF_MEMORY if detail == "allocation":
            return list(_iter_allocation_steps(error, hint_steps))
        case ErrorCause.SHARED_MEMORY_TOO_SMALL:
            return [*_iter_shared_memory_steps(location), *hint_steps]
        case ErrorCause.GPU_HARDWARE_ERROR:
            return list(_iter_hardware_steps(location))
        case ErrorCause.GPU_NOT_VISIBLE if detail in ("no_device", "no_driver", ""):
            return list(_iter_visibility_steps(location))
        case ErrorCause.GPU_ARCHITECTURE_MISMATCH | ErrorCause.GPU_DRIVER_MISMATCH:
            return [_build_gpu_query(location), *hint_steps]
        case ErrorCause.DISK_FULL:
            return [_build_disk_step(location), *hint_steps]
        case ErrorCause.OUT_OF_MEMORY:
            return [*_iter_host_memory_steps(location), *hint_steps]
        case ErrorCause.KILLED_BY_SIGNAL:
            return list(_iter_signal_steps(values.get("signal", ""), detail, location))
        case ErrorCause.DEADLINE_EXCEEDED | ErrorCause.PREEMPTED | ErrorCause.NODE_LOST if location.slurm_job:
            return [_build_accounting_step("Check the job's state, run time and nodes.", location), *hint_steps]
    return hint_steps


def _parse_size(text: str | None) -> float | None:
    match = _SIZE.match(text or "")
    return float(match[1]) * 1024 ** _UNIT_EXPONENTS.get(match[2], 0) if match else None


def _iter_allocation_steps(error: ProcessError, hint_steps: list[Step]) -> Iterator[Step]:
    values = error.values
    names = ("requested", "free", "capacity", "process_memory", "reserved")
    requested, free, capacity, process_memory, reserved = (_parse_size(values.get(name)) for name in names)
    if requested and capacity and requested > capacity:
        yield Step(
            f"One allocation of {values['requested']} exceeds the GPU's {values['capacity']}, so freeing memory will "
            "not help. Check the shape of the tensor on the traceback's last lines, and its batch size or length."
        )
        return
    if requested and capacity and process_memory and free is not None:
        foreign_memory = capacity - free - process_memory
        if foreign_memory > capacity * _MIN_FOREIGN_FRACTION and free + foreign_memory >= requested:
            yield Step(
                f"Other processes held {foreign_memory / 2**30:.1f} GiB of this GPU. Find them on the node, and check "
                "that each rank selects its own GPU.",
                "nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv",
            )
    if requested and reserved and capacity and reserved > max(requested, capacity * 0.05):
        yield Step(
            f"PyTorch had {values['reserved']} reserved but unallocated, which suggests fragmentation. Set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    yield from hint_steps


def _iter_shared_memory_steps(location: ErrorLocation) -> Iterator[Step]:
    if location.platform is not Platform.SLURM:
        subject = "Mount" if location.platform is Platform.KUBERNETES else "On Kubernetes, mount"
        yield Step(
            f"{subject} a memory-backed volume at /dev/shm, which has only 64 MiB by default: "
            "`emptyDir: {medium: Memory, sizeLimit: 16Gi}`. It counts toward the container's memory limit."
        )
        yield Step(
            "If the pod has such a volume, raise its sizeLimit. The volume keeps its files across container "
            "restarts, so a full one needs a new pod."
        )
    if location.platform is not Platform.KUBERNETES:
        yield Step(
            "On a host, check the size of /dev/shm and what earlier jobs left in it. Docker needs --shm-size.",
            "df -h /dev/shm",
        )


def _iter_hardware_steps(location: ErrorLocation) -> Iterator[Step]:
    node = f"node {location.node}" if location.node else "the node"
    yield Step(f"On {node}, check the GPUs' error counters and remapped rows.", "nvidia-smi -q -d ECC,ROW_REMAPPER")
    yield Step("Look for Xid errors in its kernel log.", "journalctl -k --grep Xid")
    text = "If they confirm the fault, keep new work off the node until the GPU is reset or replaced."
    if location.node and location.platform is Platform.KUBERNETES:
        yield Step(text, command("kubectl cordon {}", location.node))
    elif location.node and location.platform is Platform.SLURM:
        yield Step(text, command("scontrol update NodeName={} State=DRAIN Reason=gpu-error", location.node))
    else:
        yield Step(text)
    yield Step("Restart the job from its last checkpoint on another node.")


def _iter_visibility_steps(location: ErrorLocation) -> Iterator[Step]:
    if location.platform is not Platform.SLURM:
        subject = "Check" if location.platform is Platform.KUBERNETES else "On Kubernetes, check"
        yield Step(
            f"{subject} that the container requests a GPU, and that the pod sets runtimeClassName if NVIDIA's "
            "runtime is not the node's default.",
            command("kubectl -n {} get pod {} -o yaml", location.namespace, location.pod) if location.pod else "",
        )
    if location.platform is not Platform.KUBERNETES:
        yield Step("In Slurm, check that the job and its step request GPUs, with --gpus or --gres=gpu.")
    yield Step("Check that CUDA_VISIBLE_DEVICES and NVIDIA_VISIBLE_DEVICES are not empty or overridden.")
    yield Step("If other work on the same node finds no GPU either, check the driver there.", "nvidia-smi")


def _build_gpu_query(location: ErrorLocation) -> Step:
    node = f"node {location.node}" if location.node else "the node"
    return Step(
        f"On {node}, read the GPU's model, compute capability and driver version.",
        "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv",
    )


def _build_disk_step(location: ErrorLocation) -> Step:
    text = "Find the path in the traceback, and check the free space, the inodes and the quota of its volume."
    if location.platform is Platform.KUBERNETES and location.namespace:
        return Step(text, command("kubectl -n {} get pvc", location.namespace))
    return Step(text, "df -h")


def _build_accounting_step(text: str, location: ErrorLocation) -> Step:
    if not location.slurm_job:
        return Step(text)
    return Step(
        text,
        command("sacct -j {} -o JobID,State,ExitCode,Elapsed,Timelimit,ReqMem,MaxRSS,NodeList", location.slurm_job),
    )


def _iter_host_memory_steps(location: ErrorLocation) -> Iterator[Step]:
    if location.platform is Platform.SLURM:
        yield _build_accounting_step("Compare the job's peak memory with its request, and raise --mem.", location)
    elif location.platform is Platform.KUBERNETES:
        yield Step("Raise the container's memory request and limit.")
    else:
        yield Step("Give the job more host memory: the container's memory limit, or --mem in Slurm.")


def _iter_signal_steps(signal: str, detail: str, location: ErrorLocation) -> Iterator[Step]:
    if signal == "SIGKILL":
        yield Step(
            "The usual sender of SIGKILL is the kernel's OOM killer. Check the node's kernel log, and raise the "
            "memory limit if it names this process.",
            "journalctl -k --grep 'Killed process'",
        )
    elif signal in ("SIGTERM", "SIGINT", "SIGHUP") or detail == "slurm_cancelled":
        text = "Something outside the process stopped it: a user, a scheduler, or a launcher after another rank failed."
        if location.platform is Platform.KUBERNETES and location.pod:
            selector = f"involvedObject.name={location.pod}"
            yield Step(text, command("kubectl -n {} get events --field-selector {}", location.namespace, selector))
        else:
            yield _build_accounting_step(text, location)
    else:
        if signal == "SIGBUS":
            yield Step("Check whether /dev/shm is full, and whether a memory-mapped file was truncated or lost.")
        yield Step("The process crashed in native code. Rerun it with PYTHONFAULTHANDLER=1 to get its Python stack.")
