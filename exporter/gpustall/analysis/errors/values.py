"""Extracts numbers and identifiers from an error message. No pattern here can capture free text."""

import re
from collections.abc import Mapping

from gpustall.domain.process_errors import ErrorCause

_COUNT = r"\d{1,12}"
_SIZE = r"\d{1,15}(?:\.\d{1,3})? ?(?:[KMGTP]i?B|[KMGT]|bytes|B)"
_OPERATIONS = (
    "ALLREDUCE|ALLREDUCE_COALESCED|BROADCAST|REDUCE|ALLGATHER|_ALLGATHER_BASE|ALLGATHER_COALESCED|GATHER|SCATTER"
    "|REDUCE_SCATTER|_REDUCE_SCATTER_BASE|ALLTOALL|ALLTOALL_BASE|SEND|RECV|BARRIER|COALESCED"
)
_SOCKET_ERRORS = (
    "Connection timed out|No route to host|Network is unreachable|Software caused connection abort"
    "|Connection refused|Connection reset by peer"
)
# Words in CamelCase, with a few acronyms and digits at most. A random token does not have this form.
EXCEPTION_TYPE = r"(?=\w{1,60}\b)_?(?:[A-Z]{1,6}+[a-z]{1,16}+\d{0,2}+){1,8}+|timeout|gaierror|error"

# The form of each value. `saved.py` validates against it too.
VALUE_PATTERNS: Mapping[str, str] = frozendict(
    exception=EXCEPTION_TYPE,
    signal=r"\d{1,2}",
    exit_code=r"\d{1,3}",
    requested=_SIZE,
    free=_SIZE,
    capacity=_SIZE,
    allocated=_SIZE,
    reserved=_SIZE,
    process_memory=_SIZE,
    gpu=r"\d{1,2}",
    max_length=_COUNT,
    possible_length=_COUNT,
    architecture=r"sm_\d{2,3}|gfx[\da-f]{3,4}",
    compute_capability=r"\d{1,2}\.\d",
    supported_architectures=r"sm_\d{2,3}a?(?: sm_\d{2,3}a?){0,20}",
    driver_cuda_version=r"\d{4,5}",
    cuda_error=r"\d{1,3}",
    port=r"\d{1,5}",
    joined=r"\d{1,6}",
    world_size=r"\d{1,6}",
    timeout_ms=_COUNT,
    timeout_seconds=_COUNT,
    operation=_OPERATIONS,
    sequence_number=_COUNT,
    last_enqueued=_COUNT,
    last_completed=_COUNT,
    missing_rank=r"\d{1,6}",
    socket_error=_SOCKET_ERRORS,
    completion_status=r"\d{1,2}",
    vendor_error=r"\d{1,3}",
    http_status=r"[45]\d\d",
    step=_COUNT,
    gpu_runtime="HIP",
)


def _compile_templates(*templates: str) -> tuple[re.Pattern[str], ...]:
    """Compiles each of `templates`, in which `<name>` captures the value `name`."""

    def expand_value(match: re.Match[str]) -> str:
        return rf"(?P<{match[1]}>{VALUE_PATTERNS[match[1]]})\b"

    return tuple(re.compile(re.sub(r"(?<!\?P)<(\w+)>", expand_value, template), re.ASCII) for template in templates)


_TIMEOUTS = (r"Timeout\(ms\)=<timeout_ms>", r"(?:waiting|after) (?P<timeout_ms>\d{1,12}) ?ms")
_PATTERNS = {
    ErrorCause.GPU_OUT_OF_MEMORY: _compile_templates(
        r"(?:[Tt]ried|trying|Failed) to allocate (?:request for )?<requested>",
        r"CUDA [cm]alloc (?:async )?<requested>",
        r"GPU <gpu>(?: has a total|;)",
        r"total capaci?ty of <capacity> of which <free> is free",
        r"<capacity> total capacity; <allocated> already allocated; <free> free",
        r"this process has <process_memory> memory in use",
        r"<allocated> is allocated by PyTorch",
        r"<reserved> is reserved by PyTorch but unallocated",
        r"max seq len \(<max_length>\)",
        r"\b<requested> KV cache is needed",
        r"available KV cache memory \(<free>\)",
        r"(?:maximum model length is |stored in KV cache \()<possible_length>",
    ),
    ErrorCause.SHARED_MEMORY_TOO_SMALL: _compile_templates(r"to <requested>, error"),
    ErrorCause.OUT_OF_MEMORY: _compile_templates(r"(?:(?:tried|Unable) to allocate|memory allocating) <requested>"),
    ErrorCause.GPU_ARCHITECTURE_MISMATCH: _compile_templates(
        r"(?:with CUDA capability|for GPU arch ?:) <architecture>",
        r"supports CUDA capabilities <supported_architectures>",
        r"(?:(?:has|of) compute capability(?: \(CC\))?|of (?:CUDA|cuda) [Cc]apability) <compute_capability>",
    ),
    ErrorCause.GPU_DRIVER_MISMATCH: _compile_templates(r"found version <driver_cuda_version>", r"Error <cuda_error>:"),
    ErrorCause.GPU_NOT_VISIBLE: _compile_templates(r"Error <cuda_error>:"),
    ErrorCause.NCCL_NETWORK_ERROR: _compile_templates(
        "<socket_error>",
        r"with (?:error |status=(?:\w{1,30}\()?)<completion_status>",
        r"vendor[ _]err[ =]<vendor_error>",
    ),
    ErrorCause.COLLECTIVE_TIMEOUT: _compile_templates(
        *_TIMEOUTS,
        "OpType=<operation>",
        "SeqNum=<sequence_number>",
        r"[Ll]ast enqueued (?:NCCL )?work: <last_enqueued>, last completed (?:NCCL )?work: <last_completed>",
        r"Ranks? <missing_rank> failed to pass monitoredBarrier",
        r"[Tt]imed out task names:\s/job:jax_worker/replica:0/task:<missing_rank>(?!\s/job)",
    ),
    ErrorCause.RENDEZVOUS_FAILED: _compile_templates(
        *_TIMEOUTS,
        r"after (?P<timeout_seconds>\d{1,12}) ?s",
        r"<joined>/<world_size> clients joined",
        r"world_size=<world_size>, (?:worker_count|num_workers_joined)=<joined>",
        r"(?:port: |\]:|connect to \([\w.:-]{1,253}, )<port>",
    ),
    ErrorCause.DOWNLOAD_FAILED: _compile_templates(r"\b<http_status> (?:Client|Server) Error"),
    ErrorCause.NAN_LOSS: _compile_templates(r"\b(?:step|iteration)[ =:]{1,2}<step>"),
}
_GPU_CAUSES = (
    *(ErrorCause.GPU_HARDWARE_ERROR, ErrorCause.GPU_OUT_OF_MEMORY, ErrorCause.CUDA_KERNEL_ERROR),
    *(ErrorCause.GPU_ARCHITECTURE_MISMATCH, ErrorCause.GPU_DRIVER_MISMATCH, ErrorCause.GPU_NOT_VISIBLE),
)
# Not a path that contains "rocm" or "hip", and not JAX's note about a backend that it has only tried.
_HIP_MESSAGE = re.compile(
    r"\bHIP(?: (?:error|failure|out of|GPUs)|\]|BLAS_STATUS)|hipError|ROCm-capable|platform ROCM|rocBLAS error"
    r"|miopenStatus|HSA_STATUS_ERROR|by GPU node-|: Device-side assertion `"
)
_STARTUP_MEMORY = re.compile(
    r"\((\d{1,4}\.?\d{0,3})/(\d{1,4}\.?\d{0,3}) GiB\) on startup.{0,80}, (\d{1,4}\.?\d{0,3}) GiB\)", re.ASCII
)


def extract_values(cause: ErrorCause, message: str) -> dict[str, str]:
    """Returns the values that `message` states about an error with `cause`. The first match of each value wins."""
    values: dict[str, str] = {}
    for pattern in _PATTERNS.get(cause, ()):
        if match := pattern.search(message):
            values = match.groupdict() | values
    if cause is ErrorCause.GPU_OUT_OF_MEMORY and (match := _STARTUP_MEMORY.search(message)):
        values |= {
            name: f"{size} GiB" for name, size in zip(("free", "capacity", "requested"), match.groups(), strict=True)
        }
    if cause in (*_GPU_CAUSES, ErrorCause.APPLICATION_ERROR) and _HIP_MESSAGE.search(message):
        values["gpu_runtime"] = "HIP"
    return {name: value for name, value in values.items() if is_valid_value(name, value)}


def is_valid_value(name: str, value: str) -> bool:
    return name in VALUE_PATTERNS and re.fullmatch(VALUE_PATTERNS[name], value, re.ASCII) is not None
