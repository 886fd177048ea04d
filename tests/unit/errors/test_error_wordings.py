import pytest

from gpustall.analysis.errors import classify_text

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
NCCL = "node-1:41:212 [3] transport/net.cc:72 NCCL WARN "
SLURM = "slurmstepd: error: *** JOB 81 ON gpu-3 CANCELLED AT 2026-01-05T10:00:00 "

EXCEPTIONS = {
    "gpu_out_of_memory": [
        "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.90 GiB total capacity",
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB on device",
        "tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n\nDetected at node x\n"
        '  File "model.py", line 3, in call\nNode: conv\nOOM when allocating tensor with shape[8,64] on /device:GPU:0',
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
        "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:1, unhandled cuda error\n"
        "ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure 2 'out of memory'",
    ],
    "cuda_kernel_error": [
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "RuntimeError: CUDA error: misaligned address",
        "RuntimeError: cuda runtime error (710) : device-side assert triggered at THCGeneral.cpp:313",
        "jax.errors.JaxRuntimeError: INTERNAL: Failed to launch CUDA kernel: CUDA_ERROR_ILLEGAL_ADDRESS",
    ],
    "gpu_hardware_error": [
        "torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
        "pynvml.NVMLError_GpuIsLost: GPU is lost",
    ],
    "gpu_architecture_mismatch": [
        "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
        "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
    ],
    "gpu_driver_mismatch": [
        "RuntimeError: The NVIDIA driver on your system is too old (found version 12020).",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 804: forward compatibility was attempted on "
        "non supported HW",
    ],
    "gpu_not_visible": [
        "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
        "ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
    ],
    "shared_memory_too_small": [
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.",
        "RuntimeError: unable to write to file </torch_18_1>: No space left on device (28)",
    ],
    "disk_full": [
        "OSError: [Errno 28] No space left on device",
        "OSError: [Errno 122] Disk quota exceeded: '/home/a/model.bin'",
        "safetensors_rust.SafetensorError: Error while serializing: IoError(Os { code: 28, kind: StorageFull })",
    ],
    "nccl_config_error": [
        "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, internal error\nncclInternalError: Internal "
        "check failed.\nLast error:\nBootstrap : no socket interface found",
    ],
    "nccl_network_error": [
        "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled system error\nncclSystemError: System "
        "call failed.\nLast error:\nsocketStartConnect: Connect to 192.0.2.1<4> failed : No route to host",
    ],
    "rendezvous_failed": [
        "RuntimeError: Address already in use",
        "torch.distributed.DistNetworkError: The client socket has timed out after 60s while trying to connect",
    ],
    "download_failed": [
        "huggingface_hub.errors.RepositoryNotFoundError: 404 Client Error.",
        "OSError: You are trying to access a gated repo.",
        "botocore.exceptions.ClientError: An error occurred (403) when calling the HeadObject operation: Forbidden",
    ],
    "nan_loss": [
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.",
        "RuntimeError: Function 'MulBackward0' returned nan values in its 0th output.",
    ],
    "out_of_memory": [
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
        "RuntimeError: [enforce fail at alloc_cpu.cpp:75] DefaultCPUAllocator: can't allocate memory: you tried to",
        "MemoryError",
    ],
    "killed_by_signal": [
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.",
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGSEGV",
        "subprocess.CalledProcessError: Command '['python', 'train.py']' died with <Signals.SIGKILL: 9>.",
    ],
    # Each resembles a known error, and is not one.
    "application_error": [
        "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)",
        "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`",
        "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072",
        "OSError: [Errno 98] Address already in use",
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "psycopg2.OperationalError: connection to server failed: Connection timed out",
        "ValueError: cannot convert float NaN to integer",
        "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
        "grpc.RpcError: RESOURCE_EXHAUSTED: Received message larger than max",
        "KeyError: 'loss'",
        "ray.exceptions.ActorDiedError: The actor died.\n(1) The process is killed by SIGKILL by OOM killer",
    ],
}
MESSAGES = [
    (
        NCCL + "NET/IB : Got completion from peer 192.0.2.1<4> with error 12, opcode 0, vendor err 129",
        "nccl_network_error",
    ),
    (NCCL + "Call to ibv_reg_mr failed with error Cannot allocate memory", "nccl_config_error"),
    (NCCL + "Cuda failure 'out of memory'", "gpu_out_of_memory"),
    ("train.py: error: unrecognized arguments: --local-rank=0", "application_error"),
    ("RuntimeError: Connection reset by peer", "nccl_network_error"),
    ("MemoryError: std::bad_alloc: out_of_memory: CUDA error at: memory_resource.hpp", "gpu_out_of_memory"),
    ("pynvml.NVMLError_Unknown: Unknown Error", "gpu_not_visible"),
    ("  traceback : Signal 9 (SIGKILL) received by PID 12", "killed_by_signal"),
    ("Loss is nan, stopping training", "nan_loss"),
    ("Failed to initialize NVML: Driver/library version mismatch", "gpu_driver_mismatch"),
    (SLURM + "DUE TO TIME LIMIT ***", "deadline_exceeded"),
    (SLURM + "DUE TO PREEMPTION ***", "preempted"),
    (SLURM + "DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***", "node_lost"),
    (SLURM + "***", "killed_by_signal"),
    ("[2026-01-05T10:00:00.120] error: Detected 1 oom_kill event in StepId=81.0.", "out_of_memory"),
    ("srun: error: gpu-3: tasks 2-3: Exited with exit code 2", "nonzero_exit"),
    ("srun: error: gpu-3: task 2: Segmentation fault (core dumped)", "killed_by_signal"),
    ("run.sh: line 4:   812 Killed                  python train.py", "killed_by_signal"),
    (
        "[2026-01-05 10:00:00,120] [ERROR] [launch.py:325:sigkill_handler] ['a'] exits with return code = -9",
        "killed_by_signal",
    ),
    ("mpirun noticed that process rank 3 with PID 0 on node gpu-3 exited on signal 9 (Killed).", "killed_by_signal"),
    ("terminate called after throwing an instance of 'std::runtime_error'\n  what():  bad index", "application_error"),
]
HARMLESS_LINES = [
    "INFO 01-05 10:00:00 [gpu_runner.py:9] If you get CUDA out of memory, decrease gpu_memory_utilization",
    "node-1:41:41 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file",
    NCCL + "Failed to open libibverbs.so[.1]",
    "2026-01-05 10:00:00.120: W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'",
    "  check_for_nan_in_loss_and_grad .................. True",
    "iteration 5/ 100 | lm loss: 9.1E+00 | number of nan iterations: 0 |",
    "UserWarning: Not enough free disk space to download the file.",
    "[W105 10:00:00.120 socket.cpp:697] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98).",
    "Terminated by the end of the data set",
    "ErrorRate: 0.12",
    "",
]


@pytest.mark.parametrize(("text", "cause"), [(text, cause) for cause, texts in EXCEPTIONS.items() for text in texts])
@pytest.mark.parametrize("traceback", [TRACEBACK, ""], ids=["traceback", "bare"])
def test_exception_gives_its_cause(traceback, text, cause):
    assert classify_text(traceback + text).cause == cause


@pytest.mark.parametrize(("text", "cause"), MESSAGES)
def test_message_gives_its_cause(text, cause):
    assert classify_text(f"step 10 loss 2.5\n{text}\n").cause == cause


@pytest.mark.parametrize("text", HARMLESS_LINES)
def test_harmless_line_is_no_error(text):
    assert classify_text(text) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "ValueError: Free memory on device (10.5/79.2 GiB) on startup is less than desired GPU memory utilization "
            "(0.9, 71.28 GiB).",
            {"free": "10.5 GiB", "capacity": "79.2 GiB", "requested": "71.28 GiB"},
        ),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 1; 15.90 GiB total capacity; 14.00 GiB "
            "already allocated; 3.75 MiB free; 15.00 GiB reserved in total by PyTorch)",
            {"requested": "20.00 MiB", "gpu": "1", "capacity": "15.90 GiB", "free": "3.75 MiB"},
        ),
        (MESSAGES[0][0], {"completion_status": "12", "vendor_error": "129"}),
        (TRACEBACK + "torch._dynamo.exc.Unsupported: call_function", {"exception": "Unsupported"}),
    ],
)
def test_values_are_the_numbers_of_the_message(text, expected):
    assert classify_text(text).values.items() >= expected.items()
