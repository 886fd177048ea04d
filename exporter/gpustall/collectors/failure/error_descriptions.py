"""Describes a process's error from its cause and its values, and never from the workload's text."""

from collections.abc import Mapping

from gpustall.core.text import format_duration
from gpustall.domain.process_errors import SIGNAL_NAMES, ErrorCause, FirstFailureBasis, ProcessError

_BY_CAUSE = {
    ErrorCause.GPU_OUT_OF_MEMORY: "ran out of GPU memory",
    ErrorCause.CUDA_KERNEL_ERROR: "failed in a CUDA kernel",
    ErrorCause.GPU_ARCHITECTURE_MISMATCH: "has no CUDA kernel for the GPU's architecture",
    ErrorCause.GPU_DRIVER_MISMATCH: "cannot use the node's NVIDIA driver",
    ErrorCause.GPU_NOT_VISIBLE: "found no usable GPU",
    ErrorCause.GPU_HARDWARE_ERROR: "got a GPU hardware error",
    ErrorCause.SHARED_MEMORY_TOO_SMALL: "ran out of shared memory in /dev/shm",
    ErrorCause.DISK_FULL: "could not write a file: no space left on the device",
    ErrorCause.NCCL_CONFIG_ERROR: "used NCCL in a way that it rejects",
    ErrorCause.NCCL_NETWORK_ERROR: "got a network error in NCCL",
    ErrorCause.COLLECTIVE_TIMEOUT: "timed out in a collective operation",
    ErrorCause.RENDEZVOUS_FAILED: "could not join the other ranks",
    ErrorCause.DOWNLOAD_FAILED: "could not download a model or a dataset",
    ErrorCause.NAN_LOSS: "stopped because its loss or gradients are not finite",
    ErrorCause.APPLICATION_ERROR: "raised an exception",
    ErrorCause.OUT_OF_MEMORY: "ran out of host memory",
    ErrorCause.KILLED_BY_SIGNAL: "was killed by a signal",
    ErrorCause.DEADLINE_EXCEEDED: "reached its time limit",
    ErrorCause.PREEMPTED: "was preempted",
    ErrorCause.NODE_LOST: "lost one of its nodes",
    ErrorCause.NONZERO_EXIT: "exited with an error",
}
_BY_DETAIL = {
    "ecc": "got an uncorrectable ECC error in GPU memory",
    "nvlink": "got an NVLink error",
    "gpu_lost": "lost its GPU, which no longer responds to the driver",
    "reset_required": "has a GPU that requires a reset",
    "nccl_shared_memory": "ran out of shared memory in /dev/shm, where NCCL creates its buffers",
    "dataloader_shared_memory": "ran out of shared memory in /dev/shm, where DataLoader workers put their batches",
    "kv_cache": "has too little GPU memory for the KV cache",
    "no_cache_memory": "has no GPU memory left for the KV cache after loading the model",
    "sglang_cache_memory": "has no GPU memory left for SGLang's KV cache after loading the model",
    "startup_memory": "found less free GPU memory at start-up than it is configured to use",
    "ray_memory_monitor": "had a worker killed by Ray's memory monitor, because the node was low on host memory",
    "slurm_oom_kill": "was killed for exceeding the job's memory limit",
    "gpu_too_old": "needs a newer GPU architecture",
    "driver_too_old": "needs a newer NVIDIA driver for its CUDA version",
    "driver_library_mismatch": "loaded a driver library whose version differs from the node's kernel driver",
    "forward_compatibility": "loaded CUDA's forward-compatibility libraries on a GPU that does not support them",
    "nvml_unknown_error": "has lost access to its GPUs (Failed to initialize NVML: Unknown Error)",
    "fabric_not_ready": "could not initialize CUDA, because the node's NVSwitch fabric is not ready",
    "device_busy": "found its GPU busy or unavailable",
    "invalid_ordinal": "tried to use more GPUs than it has",
    "no_driver": "found no NVIDIA driver",
    "stub_library": "loaded the CUDA toolkit's stub of libcuda instead of the driver's library",
    "mps_unreachable": "could not connect to the MPS server that shares its GPU",
    "peer_memory_access": "made an invalid access to another GPU's memory over NVLink, or got a hardware error",
    "gpu_hang": "was aborted because its GPU hung and the driver reset it",
    "multi_node_nvlink": "could not use multi-node NVLink, whose IMEX service or channel does not work",
    "nccl_version_mismatch": "runs another version of NCCL than one of the other ranks",
    "jvm_heap": "reached its JVM's heap limit",
    "cpu_build": "runs a build of PyTorch that has no CUDA support",
    "device_assert": "failed an assertion in a CUDA kernel",
    "illegal_access": "executed an illegal memory access or instruction in a CUDA kernel",
    "launch_configuration": "launched a CUDA kernel with an invalid configuration",
    "disk_quota": "could not write a file: the disk quota is exceeded",
    "checkpoint_write": "could not finish writing a checkpoint, as happens when the disk is full",
    "duplicate_gpu": "put two ranks on the same GPU, which NCCL rejects",
    "no_interface": "found no network interface for communication between ranks",
    "locked_memory": "could not register memory for InfiniBand",
    "network_plugin": "could not load the NCCL network plugin that it is configured to use",
    "nvlink_sharp": "could not set up NVLink SHARP multicast in NCCL",
    "peer_access": "used peer-to-peer access between GPUs that do not support it",
    "infiniband": "got an InfiniBand or RoCE error in NCCL",
    "infiniband_retries": "got no response from another rank over InfiniBand or RoCE",
    "peer_closed": "lost its connection to another rank",
    "peer_timeout": "was told that another rank had timed out in a collective operation",
    "watchdog_abort": "was aborted by NCCL's watchdog, after a collective operation failed or timed out",
    "watchdog_stuck": "was aborted because NCCL's watchdog thread stopped responding",
    "address_in_use": "could not listen on the rendezvous port, which is in use",
    "missing_variable": "lacks an environment variable that torch.distributed needs",
    "peers_missing": "timed out waiting for the other ranks to join",
    "store_unreachable": "could not connect to the rendezvous address",
    "access_denied": "was denied access to a model or a dataset",
    "not_found": "requested a model or a dataset that does not exist, or that its token cannot see",
    "rate_limited": "was rate-limited while downloading a model or a dataset",
    "loss_scale": "stopped because its gradients overflow even at the minimum loss scale",
    "slurm_cancelled": "was cancelled or requeued in Slurm",
    "invalid_arguments": "rejected its command-line arguments",
    "missing_script": "could not open its script",
    "nccl_unspecified": "got an NCCL error whose reason is not in the log",
    "cuda_unspecified": "got a CUDA error that gpustall does not recognize",
}
_PEER_EFFECTS = {
    ErrorCause.COLLECTIVE_TIMEOUT: "Another rank had failed or stalled",
    ErrorCause.NCCL_NETWORK_ERROR: "Another rank or the network had failed",
    ErrorCause.RENDEZVOUS_FAILED: "A rank had failed, had not started or could not be reached",
}
# For each cause, the clauses to append. One is left out unless the error has all of its values.
_CLAUSES = {
    ErrorCause.GPU_OUT_OF_MEMORY: (
        "a maximum length of {max_length} tokens",
        "{requested} requested",
        "{free} free",
        "{capacity} in total",
        "enough for {possible_length} tokens",
    ),
    ErrorCause.OUT_OF_MEMORY: ("{requested} requested",),
    ErrorCause.SHARED_MEMORY_TOO_SMALL: ("{requested} requested",),
    ErrorCause.GPU_ARCHITECTURE_MISMATCH: (
        "the GPU is {architecture}",
        "the GPU has compute capability {compute_capability}",
        "the build has {supported_architectures}",
    ),
    ErrorCause.GPU_DRIVER_MISMATCH: ("CUDA Error {cuda_error}", "the driver supports CUDA {driver_cuda_version}"),
    ErrorCause.GPU_NOT_VISIBLE: ("CUDA Error {cuda_error}",),
    ErrorCause.NCCL_NETWORK_ERROR: (
        "{socket_error}",
        "completion status {completion_status}",
        "vendor error {vendor_error}",
    ),
    ErrorCause.COLLECTIVE_TIMEOUT: ("{operation} number {sequence_number}", "after {timeout}"),
    ErrorCause.RENDEZVOUS_FAILED: ("port {port}", "{joined} of {world_size} ranks joined", "after {timeout}"),
    ErrorCause.DOWNLOAD_FAILED: ("HTTP {http_status}",),
    ErrorCause.NAN_LOSS: ("at step {step}",),
    ErrorCause.NONZERO_EXIT: ("exit code {exit_code}",),
}


def is_hip_error(error: ProcessError) -> bool:
    return error.values.get("gpu_runtime") == "HIP"


def describe_error(error: ProcessError) -> str:
    """Returns a predicate without a period, such as "ran out of GPU memory (2.00 GiB requested, 1.10 GiB free)"."""
    values = format_values(error)
    predicate = _BY_DETAIL.get(error.values.get("detail", "")) or _BY_CAUSE[error.cause]
    if is_hip_error(error):
        predicate = predicate.replace("CUDA", "HIP").replace("NVIDIA", "AMD")
    if error.cause is ErrorCause.KILLED_BY_SIGNAL:
        signal = values.get("signal", "a signal")
        if error.values.get("detail") == "dataloader_worker":
            return f"had a DataLoader worker killed by {signal}"
        return f"was killed by {signal}" if "signal" in values else predicate
    if exception := values.get("exception"):
        if error.values.get("detail") == "worker_died":
            return f"raised {exception}, and the log has no error that explains it"
        return f"raised {exception}" if predicate == _BY_CAUSE[error.cause] else f"{predicate} ({exception})"
    clauses = list(filter(None, (fill_template(clause, values) for clause in _CLAUSES.get(error.cause, ()))))
    return f"{predicate} ({', '.join(clauses)})" if clauses else predicate


def describe_first_failure(subject: str, error: ProcessError, basis: FirstFailureBasis) -> str:
    """Returns the sentences about `subject`, such as "Rank 3", which failed first for the reason `basis`."""
    predicate, missing_rank = describe_error(error), error.values.get("missing_rank")
    if basis is FirstFailureBasis.STALLED or missing_rank == str(error.rank):
        return f"{subject} stalled. The ranks that waited for it {predicate}."
    if basis is FirstFailureBasis.SILENT:
        return f"{subject} logged no error, and probably stopped first: another rank {predicate}."
    if basis is FirstFailureBasis.UNORDERED:
        return f"{subject} {predicate}. Other ranks have errors too, and the logs do not show which came first."
    if missing_rank:
        return f"{subject} {predicate}, waiting for rank {missing_rank}."
    if error.is_secondary and error.cause in _PEER_EFFECTS:
        return f"{subject} {predicate}. {_PEER_EFFECTS[error.cause]}, and the logs that were read do not show which."
    return f"{subject} {predicate}."


def list_error_text(log_name: str, error: ProcessError, basis: FirstFailureBasis) -> list[str]:
    """Returns the lines for `Problem.workload_text`."""
    origin = "Another rank" if basis in (FirstFailureBasis.STALLED, FirstFailureBasis.SILENT) else log_name
    host = [f"The log gives its host as {error.host}."] if error.host else []
    return [*(f"{origin}: {line}" for line in error.excerpt), *host]


def format_values(error: ProcessError) -> dict[str, str]:
    """Returns the values of `error` in the form in which sentences show them."""
    values = dict(error.values)
    if signal := values.get("signal"):
        values["signal"] = SIGNAL_NAMES.get(int(signal), f"signal {signal}")
    if version := values.get("driver_cuda_version"):
        values["driver_cuda_version"] = f"{int(version) // 1000}.{int(version) % 1000 // 10}"
    if seconds := int(values.get("timeout_seconds", 0)) or int(values.get("timeout_ms", 0)) / 1000:
        values["timeout"] = format_duration(seconds)
    return values


def fill_template(template: str, values: Mapping[str, str]) -> str:
    """Returns `template` with `values`, or "" if it needs a value that is missing."""
    try:
        return template.format_map(values)
    except KeyError:
        return ""
