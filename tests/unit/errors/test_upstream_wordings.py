"""Messages in the form that each project's source gives them."""

import pytest

from gpustall.analysis.errors import classify_text
from gpustall.collectors.failure.error_descriptions import describe_error
from gpustall.collectors.failure.error_remedies import ErrorLocation, list_error_steps

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
CUDA = TRACEBACK + "torch.AcceleratorError: CUDA error: "
HIP = TRACEBACK + "RuntimeError: HIP error: "
XLA = TRACEBACK + "jax.errors.JaxRuntimeError: "
NCCL = "node-1:41:212 [3] init.cc:72 (initTransportsRank) NCCL WARN "
C10D = "[rank1]:[E105 10:00:00.120 ProcessGroupNCCL.cpp:1922] [PG 0 Rank 1] "
FAULT = "Memory access fault by GPU node-2 (Agent handle: 0x55d0) on address 0x7f10. Reason: {}.\nAborted (core dumped)"
HW_EXCEPTION = "HW Exception by GPU node-2 (Agent handle: 0x55d0) reason :{}\nAborted (core dumped)"
QUEUE = ":0:rocdevice.cpp  :2986: 29094 us: Callback: Queue 0x15 aborting with error : HSA_STATUS_ERROR_{}\nAborted"
ROCBLAS = "rocBLAS error: Cannot read /opt/rocm/lib/TensileLibrary.dat: No such file or directory for GPU arch : gfx90c"
JVM_FRAMES = "\tat org.example.Job$.main(Job.scala:12)\n" * 50

ROCM_MESSAGES = {
    "gpu_hardware_error/ecc": [
        FAULT.format("DRAM ECC failure"),
        FAULT.format("SRAM ECC failure"),
        HW_EXCEPTION.format("ECC"),
        HIP + "uncorrectable ECC error encountered",
        HIP + "hipErrorECCNotCorrectable",
    ],
    "cuda_kernel_error/illegal_access": [
        FAULT.format("Page not present or supervisor privilege"),
        FAULT.format("Unknown"),
        QUEUE.format("MEMORY_APERTURE_VIOLATION: The agent attempted to access memory beyond the largest legal"),
        HIP + "an illegal memory access was encountered",
        HIP + "hipErrorIllegalAddress",
    ],
    "cuda_kernel_error/gpu_hang": [HW_EXCEPTION.format("GPU Hang")],
    "cuda_kernel_error/device_assert": ["Loss.hip:250: void nll(): Device-side assertion `t >= 0' failed.\nAborted"],
    "cuda_kernel_error/launch_failure": [
        QUEUE.format("EXCEPTION: An HSAIL operation resulted in a hardware exception. code: 0x1016")
    ],
    "cuda_kernel_error/launch_configuration": [HIP + "invalid configuration argument"],
    "gpu_architecture_mismatch/no_kernel_image": [
        HIP + "invalid device function",
        NCCL + "HIP failure 'invalid device function' at enqueue.cc:60",
        '"hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"\nAborted (core dumped)',
        ROCBLAS + "\nAborted (core dumped)",
    ],
    "gpu_out_of_memory/allocation": [
        HIP + "hipErrorOutOfMemory",
        NCCL + "HIP failure 'out of memory' at alloc.h:60",
        TRACEBACK + "RuntimeError: Triton Error [HIP]:  Code: 2, Messsage: out of memory",
        CUDA + "HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`",
        QUEUE.format("OUT_OF_RESOURCES: The runtime failed to allocate the necessary resources."),
    ],
    "gpu_driver_mismatch/driver_too_old": [HIP + "driver version is insufficient for runtime version"],
    "gpu_not_visible/no_device": [
        TRACEBACK + "RuntimeError: No HIP GPUs are available",
        HIP + "no ROCm-capable device is detected",
        HIP + "hipErrorNoDevice",
        XLA + "INTERNAL: no supported devices found for platform ROCM",
    ],
    "gpu_not_visible/invalid_ordinal": [HIP + "invalid device ordinal"],
    "application_error/cuda_unspecified": [HIP + "invalid argument", "RuntimeError: miopenStatusUnknownError"],
}
OTHER_MESSAGES = {
    "gpu_hardware_error/gpu_lost": ["Unable to determine the device handle for GPU6: 0000:C1:00.0: Unknown Error"],
    "gpu_hardware_error/reset_required": [TRACEBACK + "pynvml.NVMLError: GPU requires restart"],
    "cuda_kernel_error/peer_memory_access": [
        CUDA + "Invalid access of peer GPU memory over nvlink or a hardware error",
        XLA + "INTERNAL: CUDA_ERROR_CONTAINED",
    ],
    "cuda_kernel_error/illegal_access": [
        CUDA + "hardware stack error",
        CUDA + "invalid program counter",
        XLA + "INTERNAL: CUDA_ERROR_INVALID_PC",
    ],
    "cuda_kernel_error/launch_failure": [XLA + "INTERNAL: CUDA_ERROR_LAUNCH_TIMEOUT"],
    "cuda_kernel_error/launch_configuration": [XLA + "INTERNAL: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"],
    "gpu_architecture_mismatch/no_kernel_image": [
        NCCL + "Cuda failure 'invalid device function'",
        TRACEBACK + "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
    ],
    "gpu_driver_mismatch/driver_too_old": [XLA + "INTERNAL: CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER"],
    "gpu_not_visible/stub_library": [CUDA + "CUDA driver is a stub library", XLA + "CUDA_ERROR_STUB_LIBRARY"],
    "gpu_not_visible/mps_unreachable": [
        CUDA + "MPS client failed to connect to the MPS control daemon or the MPS server",
        CUDA + "MPS server is not ready to accept new MPS client requests",
    ],
    "gpu_not_visible/device_busy": [XLA + "INTERNAL: CUDA_ERROR_DEVICE_UNAVAILABLE"],
    "gpu_not_visible/invalid_ordinal": [
        TRACEBACK + "AssertionError: DP adjusted local rank 4 is out of bounds for 4 devices.",
        TRACEBACK + "ValueError: No slot '4' specified on host 'localhost'",
    ],
    "gpu_not_visible/no_device": [
        TRACEBACK + "AssertionError: DP adjusted local rank 0 is out of bounds for 0 devices."
    ],
    "gpu_out_of_memory/allocation": [
        NCCL + "Failed to CUDA malloc 6291456 bytes",
        TRACEBACK + "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
    "gpu_out_of_memory/sglang_cache_memory": [
        TRACEBACK + "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."
    ],
    "gpu_out_of_memory/startup_memory": [
        "ValueError: Free memory on device cuda:0 (9.5/79.2 GiB) on startup is less than the engine's budget"
    ],
    "out_of_memory/host_allocation": [XLA + "RESOURCE_EXHAUSTED: Out of memory allocating 85898814480 bytes."],
    "disk_full/no_space": [TRACEBACK + "ray.exceptions.OutOfDiskError: Local disk is full"],
    "node_lost/ray_node_died": [
        TRACEBACK + "ray.exceptions.ObjectLostError: Failed to retrieve object 00ff.\n\n"
        "All copies of 00ff have been lost due to node failure."
    ],
    "nccl_config_error/duplicate_gpu": [NCCL + "Multiple Ranks are using the same GPU/Partition."],
    "nccl_config_error/network_plugin": [NCCL + "Failed to initialize any NET plugin"],
    "nccl_config_error/multi_node_nvlink": [NCCL + "MNNVL (cliqueSize 8) is available but not working on this system."],
    "nccl_config_error/nccl_version_mismatch": [NCCL + "Mismatched NCCL version detected : rank 1 version 22707"],
    "nccl_config_error/nvlink_sharp": [
        "node-1:41:212 [3] transport/nvls.cc:158 (nvlsGroupCreate) NCCL WARN Cuda failure 1 'invalid argument'"
    ],
    "nccl_network_error/infiniband": [NCCL + "NET/IB/GIN: Got completion from peer 192.0.2.1<4> with status=4"],
    "nccl_network_error/socket": [NCCL + "socketStartConnect: exceeded timeouts (3)"],
    "nccl_network_error/peer_closed": [
        # NCCL counts only refused connections as retries.
        NCCL + "socketStartConnect: exceeded retries (20000)",
        "F0105 10:00:00.120 client.h:80] Terminating process because the coordinator detected missing heartbeats.",
    ],
    "collective_timeout/peer_timeout": [C10D + "Received a global timeout from another rank and will start to dump"],
    "collective_timeout/watchdog_stuck": [C10D + "Heartbeat monitor timed out! Process will be terminated"],
    "collective_timeout/timeout": [
        TRACEBACK + "torch.distributed.DistBackendError: NCCL timeout in: NCCLUtils.cpp:180",
        f"F0105 10:00:00.120 rendezvous.cc:127] Termination timeout for `all gather {list(range(64))}` of 40 seconds "
        "exceeded.",
    ],
    "rendezvous_failed/peers_missing": [XLA + "DEADLINE_EXCEEDED: Connect() timed out after 300s"],
    "killed_by_signal/": ["ERROR Worker proc VllmWorker-0 died unexpectedly (exit code: -9), shutting down executor."],
    "application_error/nccl_unspecified": [XLA + "INTERNAL: RCCL operation ncclGroupEnd() failed: internal error"],
    "application_error/worker_died": [
        TRACEBACK + "RuntimeError: Worker failed with error ''weight'', please check the stack trace above",
        TRACEBACK + "RuntimeError: Executor failed.",
        TRACEBACK + "ray.exceptions.LocalRayletDiedError: The task's local raylet died.",
        TRACEBACK + "ray.exceptions.OwnerDiedError: Failed to retrieve object 00ff.",
        TRACEBACK + "KeyError: Caught KeyError in DataLoader worker process 0.",
    ],
    "download_failed/not_found": [
        TRACEBACK + "FileNotFoundError: Dataset 'a/b' doesn't exist on the Hub or cannot be accessed."
    ],
}


def list_cases(messages):
    return [(text, expected) for expected, texts in messages.items() for text in texts]


@pytest.mark.parametrize(("text", "expected"), list_cases(ROCM_MESSAGES) + list_cases(OTHER_MESSAGES))
def test_message_gives_its_cause_and_detail(text, expected):
    error = classify_text(f"step 10 loss 2.5\n{text}\n")
    assert f"{error.cause}/{error.values.get('detail', '')}" == expected


@pytest.mark.parametrize("text", [text for text, _ in list_cases(ROCM_MESSAGES)])
def test_rocm_error_names_no_nvidia_tool(text):
    error = classify_text(text)
    steps = list_error_steps(error, ErrorLocation())
    output = " ".join([describe_error(error), *(f"{step.text} {step.command}" for step in steps)]).lower()
    assert not [term for term in ("cuda", "nvidia", "xid", "compute-sanitizer") if term in output]


@pytest.mark.parametrize(
    "text",
    [
        "Health check: no uncorrectable ECC error on any GPU",
        "GPU 0 uncorrectable ECC errors: 0",
        "GPU 0 uncorrectable NVLink error count: 0",
        "Unable to determine the device handle for GPU0: 0000:C1:00.0: Insufficient Permissions",
        "follower heartbeat monitor timed out, switching state to candidate",
        NCCL + "Error while creating shared memory segment /dev/shm/nccl-a (size 8), error: Permission denied (13)",
        "ERROR lookup failed: KeyError('uncorrectable ECC error encountered')",
    ],
)
def test_similar_line_has_no_cause(text):
    assert classify_text(text) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ROCBLAS, {"architecture": "gfx90c"}),
        (NCCL + "Failed to CUDA malloc 6291456 bytes", {"requested": "6291456 bytes"}),
        (XLA + "RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes.", {"requested": "4096 bytes"}),
        (
            "cuda/__init__.py:374: UserWarning: Found GPU0 NVIDIA B200 which is of compute capability (CC) 10.0.\n"
            f"{CUDA}no kernel image is available for execution on the device",
            {"compute_capability": "10.0"},
        ),
        (
            XLA + "DEADLINE_EXCEEDED: Barrier timed out. Id: save::0.\nThe first task at the barrier: 0. "
            "Some timed out task names:\n/job:jax_worker/replica:0/task:3",
            {"missing_rank": "3"},
        ),
    ],
)
def test_message_gives_its_values(text, expected):
    assert classify_text(text).values.items() >= expected.items()


@pytest.mark.parametrize("traceback", [TRACEBACK, ""], ids=["traceback", "bare"])
@pytest.mark.parametrize(
    "data", ["CUDA out of memory", "GPU is lost", "loss is nan", "exits with return code = -9", "ChildFailedError"]
)
@pytest.mark.parametrize(
    "template",
    [
        "KeyError: '{}'",
        "NameError: name '{}' is not defined",
        "AttributeError: 'Config' object has no attribute '{}'",
        "SyntaxError: invalid syntax near {}",
        "FileNotFoundError: [Errno 2] No such file or directory: '/data/{}.txt'",
        "PermissionError: [Errno 13] Permission denied: '/data/{}.txt'",
        "ModuleNotFoundError: No module named '{}'",
        "ValueError: could not convert string to float: '{}'",
    ],
)
def test_quoted_data_does_not_change_the_error(traceback, template, data):
    error, expected = (classify_text(traceback + template.format(text)) for text in (data, "label"))
    assert (error.cause, error.values) == ("application_error", expected.values)


def test_error_after_a_logged_key_error_gives_its_cause():
    assert classify_text("KeyError: 'label'\n" + FAULT.format("Unknown")).cause == "cuda_kernel_error"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"main" java.lang.IllegalStateException: boom', "raised IllegalStateException"),
        ('"main" java.lang.NullPointerException', "raised NullPointerException"),
        ('"main" org.example.Job$InputException: boom', "raised InputException"),
        ('"pool-1-thread-2" java.io.IOException: boom', "raised IOException"),
        ('"main" java.lang.OutOfMemoryError: Java heap space', "reached its JVM's heap limit (OutOfMemoryError)"),
        ('"main" java.lang.OutOfMemoryError: Metaspace', "raised OutOfMemoryError"),
    ],
)
def test_jvm_exception_is_an_application_error(text, expected):
    error = classify_text(f"Exception in thread {text}\n{JVM_FRAMES}")
    assert (error.cause, describe_error(error)) == ("application_error", expected)


def test_jvm_exception_has_the_cause_of_its_chain():
    text = (
        f'Exception in thread "main" java.lang.RuntimeException: save failed\n{JVM_FRAMES}'
        f"Caused by: java.io.IOException: No space left on device\n{JVM_FRAMES}\t... 3 more\n"
    )
    assert classify_text(text).cause == "disk_full"


def test_jvm_that_works_after_the_exception_of_a_thread_has_no_error():
    text = f'Exception in thread "pool-1" java.io.IOException: boom\n{JVM_FRAMES}step 11 loss 2.4\n'
    assert classify_text(text) is None
