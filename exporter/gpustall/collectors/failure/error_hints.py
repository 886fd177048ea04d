"""The steps that are the same on every platform. A step is left out unless the error has all of its values."""

from collections.abc import Mapping

from gpustall.domain.process_errors import ErrorCause

_FIND_FIRST_ERROR = "Read the logs of the other ranks, and fix the first error of the one that failed before this one."
_NCCL_DEBUG = "Rerun with NCCL_DEBUG=INFO, and read the first line that has NCCL WARN."
_KV_CACHE_MEMORY = "For more memory, raise --gpu-memory-utilization or --tensor-parallel-size, or quantize the model."
_CHECK_FABRIC = "Check the RDMA ports and their error counters on both nodes, and NCCL_IB_HCA and NCCL_IB_GID_INDEX."
_CHECK_NETWORK = (
    "Check that the nodes reach each other on all TCP ports, through firewalls and NetworkPolicies, and that "
    "NCCL_SOCKET_IFNAME names the interface that connects them."
)
_RESTART_WAITING_RANKS = "Ranks that still run will not recover. Restart the job from its last checkpoint."

HINTS_BY_CAUSE: Mapping[ErrorCause, tuple[str, ...]] = {
    ErrorCause.GPU_OUT_OF_MEMORY: (
        "Lower the batch size or the sequence length, use activation checkpointing, or shard the model over more GPUs.",
    ),
    ErrorCause.CUDA_KERNEL_ERROR: (
        "Rerun with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the kernel, or under compute-sanitizer.",
        "If the same code fails on one node only, look for Xid errors in that node's kernel log.",
    ),
    ErrorCause.GPU_ARCHITECTURE_MISMATCH: (
        "Use an image whose PyTorch and CUDA extensions are built for that compute capability, or add it to "
        "TORCH_CUDA_ARCH_LIST and rebuild them.",
    ),
    ErrorCause.GPU_DRIVER_MISMATCH: (
        "Use an image whose CUDA version the driver supports, or run on nodes with a newer driver.",
    ),
    ErrorCause.DISK_FULL: (
        "Enlarge the volume, keep fewer checkpoints, or move caches such as HF_HOME to a larger one.",
    ),
    ErrorCause.NCCL_CONFIG_ERROR: (_NCCL_DEBUG,),
    ErrorCause.NCCL_NETWORK_ERROR: (_CHECK_NETWORK, _RESTART_WAITING_RANKS),
    ErrorCause.COLLECTIVE_TIMEOUT: (
        "Find what the rank that did not enter the collective was doing: a failure, slow data loading, a checkpoint, "
        "or a branch that skips the collective.",
        "If the logs do not show the rank, rerun with TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and "
        "TORCH_NCCL_DUMP_ON_TIMEOUT=1.",
        "Raise the timeout of {timeout} only if one rank is meant to work alone for that long.",
    ),
    ErrorCause.RENDEZVOUS_FAILED: (
        "Check that every rank started within the timeout, and read the logs of those that did not join.",
        "Check that all ranks have the same rendezvous address, port and world size, and can reach that address.",
    ),
    ErrorCause.DOWNLOAD_FAILED: (
        "Check DNS, the proxy and the egress rules toward the model's host, and HF_ENDPOINT and HF_HUB_OFFLINE.",
        "To run without network access, download the files to a volume beforehand.",
    ),
    ErrorCause.NAN_LOSS: (
        "Check the batches around the failed step for invalid values.",
        "Resume from an earlier checkpoint with a lower learning rate or gradient clipping, and prefer bf16 to fp16.",
    ),
    ErrorCause.APPLICATION_ERROR: ("Fix the exception at the end of the log. Its traceback shows the line.",),
    ErrorCause.OUT_OF_MEMORY: ("To use less memory, lower the number of data loader workers and their prefetching.",),
    ErrorCause.DEADLINE_EXCEEDED: ("Raise --time, or save checkpoints and resume in another job.",),
    ErrorCause.PREEMPTED: ("Resume from a checkpoint with --requeue, or use a QOS or partition without preemption.",),
    ErrorCause.NODE_LOST: ("Find out why the node stopped, and restart the job from its last checkpoint.",),
    ErrorCause.NONZERO_EXIT: ("The process logged no error that gpustall recognizes. Read the lines before its exit.",),
}

# For an error of HIP, each of these terms in a step's text is replaced with ROCm's equivalent.
ROCM_TERMS: Mapping[str, str] = {
    "CUDA_LAUNCH_BLOCKING=1": "AMD_SERIALIZE_KERNEL=3",
    "compute-sanitizer": "rocgdb",
    "TORCH_CUDA_ARCH_LIST": "PYTORCH_ROCM_ARCH",
    "CUDA_VISIBLE_DEVICES and NVIDIA_VISIBLE_DEVICES": "HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
    "the pod sets runtimeClassName if NVIDIA's runtime is not the node's default": "its user may open /dev/kfd",
    "CUDA extensions": "HIP extensions",
    "CUDA version": "ROCm version",
    "compute capability": "gfx architecture",
    "error counters and remapped rows": "error counters",
    "Xid": "amdgpu",
}
ROCM_COMMANDS: Mapping[str, str] = {
    "nvidia-smi": "amd-smi list",
    "nvidia-smi -q -d ECC,ROW_REMAPPER": "amd-smi metric --ecc",
    "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv": "amd-smi static --asic --driver",
    "nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv": "amd-smi process",
    "journalctl -k --grep Xid": "journalctl -k --grep amdgpu",
}

HINTS_BY_DETAIL: Mapping[str, tuple[str, ...]] = {
    "kv_cache": ("Set --max-model-len to {possible_length} or less.", _KV_CACHE_MEMORY),
    "no_cache_memory": (_KV_CACHE_MEMORY,),
    "sglang_cache_memory": ("Raise --mem-fraction-static or --tp-size, or quantize the model.",),
    "startup_memory": (
        "Check whether another process uses the GPU. If it is meant to, lower --gpu-memory-utilization to fit in the "
        "free memory.",
    ),
    "dataloader_shared_memory": ("To use less shared memory, lower the DataLoader's num_workers and prefetch_factor.",),
    "gpu_too_old": ("Run on newer GPUs, or turn off the feature that needs them, such as bfloat16 or FlashAttention.",),
    "driver_library_mismatch": (
        "If that works on the node, the image has its own libcuda. Remove it, or take /usr/local/cuda/compat out of "
        "LD_LIBRARY_PATH and the linker's configuration.",
        "If it fails on the node too, the driver was upgraded while loaded. Drain the node, and then reboot it.",
    ),
    "forward_compatibility": (
        "Remove the cuda-compat package from the image and use a CUDA version that the driver supports. If the "
        "driver was just upgraded, the node needs a reboot instead.",
    ),
    "nvml_unknown_error": (
        "Check that nvidia-smi works on the node. If it does, a systemd reload or a cgroup update has removed the "
        "container's device access, and only a new container regains it.",
        "To prevent it, inject GPUs through CDI, or create the /dev/char links with `nvidia-ctk system "
        "create-dev-char-symlinks --create-all`.",
    ),
    "fabric_not_ready": ("Check that nvidia-fabricmanager runs on the node, in the same version as the driver.",),
    "device_busy": ("Check the GPU's compute mode and its processes with nvidia-smi on the node.",),
    "invalid_ordinal": (
        "Start no more processes per node than the GPUs requested (--nproc-per-node, --tensor-parallel-size), and "
        "select the GPU by LOCAL_RANK, not by RANK.",
    ),
    "stub_library": (
        "Remove the toolkit's stubs directory from LD_LIBRARY_PATH and the linker's configuration, and check that the "
        "job requests a GPU.",
    ),
    "mps_unreachable": (
        "Check that nvidia-cuda-mps-control runs on the node, and that the job can use its CUDA_MPS_PIPE_DIRECTORY.",
    ),
    "peer_memory_access": (
        "Check first whether another rank had exited, which invalidates its GPU's memory.",
        "Look for Xid and SXid errors in the node's kernel log. If other workloads fail there too, suspect the node.",
    ),
    "gpu_hang": (
        "Look for amdgpu resets in the node's kernel log. If other workloads fail there too, suspect the node.",
        "If the same code hangs on other nodes, rerun it with AMD_SERIALIZE_KERNEL=3 to find the kernel.",
    ),
    "multi_node_nvlink": (
        "Check the IMEX service with `nvidia-imex-ctl -N`, and that the job has a device in "
        "/dev/nvidia-caps-imex-channels. Until it works, NCCL_MNNVL_ENABLE=0 uses the network between nodes.",
    ),
    "nccl_version_mismatch": ("Run every rank from the same image digest or environment.",),
    "jvm_heap": ("Raise the heap limit (-Xmx, or -XX:MaxRAMPercentage), and keep it below the job's memory limit.",),
    "cpu_build": ("Install a CUDA build of PyTorch.",),
    "device_assert": (
        "Check for an index out of range, such as a token id beyond the embedding or a label beyond the classes.",
        "Rerun with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the operation.",
    ),
    "launch_configuration": ("Check for an empty or very large tensor, with CUDA_LAUNCH_BLOCKING=1 to find the call.",),
    "duplicate_gpu": (
        "Give each rank its own GPU: call torch.cuda.set_device with LOCAL_RANK before the first collective, and "
        "start no more processes per node than it has GPUs.",
    ),
    "no_interface": ("Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that exists where the job runs.",),
    "locked_memory": (
        "Raise the limit on locked memory (`ulimit -l`). A container also needs the IPC_LOCK capability.",
    ),
    "network_plugin": ("Install the plugin that NCCL_NET names and give the job its devices, or unset NCCL_NET.",),
    "nvlink_sharp": ("Check nvidia-fabricmanager on the node. Until it works, NCCL_NVLS_ENABLE=0 avoids multicast.",),
    "peer_access": ("Check the GPUs' topology with `nvidia-smi topo -m`. NCCL_P2P_DISABLE=1 avoids peer access.",),
    "infiniband": (_CHECK_FABRIC, _RESTART_WAITING_RANKS),
    "infiniband_retries": ("Check first whether the peer in the message had exited.", _CHECK_FABRIC),
    "peer_closed": (_FIND_FIRST_ERROR, "If no rank failed first: " + _CHECK_NETWORK[0].lower() + _CHECK_NETWORK[1:]),
    "watchdog_stuck": ("Look for a CUDA call that hangs or a thread that holds the GIL, with `py-spy dump --native`.",),
    "address_in_use": (
        "Choose another MASTER_PORT, one for each job that shares the node's network, or end the earlier run that "
        "still listens on it.",
    ),
    "missing_variable": ("Start it with torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.",),
    "access_denied": (
        "Give the job credentials that may read the files: for Hugging Face, an HF_TOKEN of an account that has "
        "accepted the model's terms.",
    ),
    "not_found": ("Check the name and the revision. A private repository also needs an HF_TOKEN that can read it.",),
    "rate_limited": ("Download the files once to a shared volume, and authenticate with HF_TOKEN.",),
    "nccl_unspecified": (_NCCL_DEBUG,),
    "cuda_unspecified": ("Rerun with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the call that fails.",),
    "worker_died": ("Look for the first error earlier in the log, or in the log of the worker that ended.",),
    "communicator_aborted": (_FIND_FIRST_ERROR,),
    "invalid_arguments": ("Correct the argument that the message names.",),
    "missing_script": ("Check the script's path, the working directory, and that its volume is mounted.",),
    "missing_module": ("Install the module that the exception names, or correct PYTHONPATH.",),
    "missing_file": ("Check the path that the exception names, and that its volume is mounted.",),
    "permission_denied": (
        "Check the owner and the mode of the path that the exception names, against the job's user.",
    ),
}
