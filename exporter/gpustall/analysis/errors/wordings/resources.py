"""Errors about GPUs, memory and disks, from CUDA, ROCm, NVML, PyTorch, XLA, TensorFlow, vLLM and Ray."""

from gpustall.analysis.errors.signatures import Role, Signatures
from gpustall.domain.process_errors import ErrorCause

SIGNATURES = Signatures()
_add = SIGNATURES.add

# HIP has CUDA's error strings, and PyTorch, Triton, NCCL and RCCL put the runtime's name before them.
_RUNTIME = r"(?:cuda|hip(?<![a-z]hip))"
# A health check that passes says "no uncorrectable ECC error" or "uncorrectable ECC errors: 0".
_UNCORRECTABLE = r"uncorrectable(?<!no uncorrectable) {} error\b(?! count|[ :=]+0\b)"

_cause = ErrorCause.GPU_HARDWARE_ERROR
_add(
    _cause,
    "ecc",
    _UNCORRECTABLE.format("ecc"),
    "cuda_error_ecc_uncorrectable",
    "cudaerroreccuncorrectable",
    "hiperroreccnotcorrectable",
    r"(?:memory access fault|hw exception) by gpu node-.{0,160}reason ?: ?(?:[ds]ram )?ecc\b",
)
_add(
    _cause,
    "nvlink",
    _UNCORRECTABLE.format("nvlink"),
    "cuda_error_nvlink_uncorrectable",
    "cudaerrornvlinkuncorrectable",
)
_add(
    _cause,
    "gpu_lost",
    "gpu is lost",
    "fallen off the bus",
    r"unable to determine the device handle for gpu.{0,30}unknown error",
)
_add(_cause, "reset_required", r"\bgpu requires (?:reset|restart)\b", "nvmlerror_resetrequired")

_cause = ErrorCause.SHARED_MEMORY_TOO_SMALL
_add(
    _cause,
    "nccl_shared_memory",
    "failed to extend /dev/shm/",
    r"error while creating shared memory segment(?!.{0,200}(?:permission denied|read-only file|too many open files))",
    "posix_fallocate failed ?: no space left",
)
_add(
    _cause,
    "dataloader_shared_memory",
    r"unable to allocate shared memory\(shm\)",
    r"insufficient shared memory \(shm\)",
    "workers are out of shared memory",
    r"dataloader worker \(pid.{0,30}killed by signal: bus error",
    r"unable to (?:write to|resize) file </torch_",
)
_add(
    _cause,
    "shared_memory",
    r"no space left on device.{0,20}(?:/dev/shm|'/psm_)",
    r"(?:insufficient|not enough) (?:free )?space (?:in|on) /dev/shm",
    r"object store size.{0,40}exceeds /dev/shm size",
)

_cause = ErrorCause.GPU_OUT_OF_MEMORY
_add(
    _cause,
    "kv_cache",
    "kv cache is needed, which is larger than",
    "larger than the maximum number of tokens that can be stored in kv cache",
)
_add(_cause, "no_cache_memory", "no available memory for the cache blocks")
_add(_cause, "sglang_cache_memory", r"not enough memory\. please try to increase --mem-fr")
_add(_cause, "startup_memory", r"free memory on device.{0,60}on startup is less than")
_add(
    _cause,
    "allocation",
    r"(?:cuda|hip) out of memory",
    r"(?:cuda|hip)(?:malloc)?[ _](?:runtime |driver )?(?:error|failure|failed).{0,40}out of memory",
    r"\[(?:cuda|hip)\]:.{0,30}out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "hiperroroutofmemory",
    r"resource[_ ]exhausted:.{0,200}(?:out of memory(?! allocating \d+ bytes)|failed to allocate)",
    r"oom when allocating tensor(?![^\n]{0,200}device:cpu)",
    r"allocator \(gpu_\d{1,3}_bfc\) ran out of memory",
    "failed to cuda [cm]alloc",
    r"(?:torch|torch\.cuda|cupy\.cuda\.memory)\.outofmemoryerror",
    "no executable batch size found",
    "bad_alloc: (?:cuda error|out_of_memory)",
    r"to /job:\S{1,60}/device:gpu:\d.{0,100}dst tensor is not initialized",
)

# A library also fails to allocate in a context that an earlier error has broken.
_add(
    _cause,
    "allocation",
    r"(?:cublas|cudnn|cusolver|cusparse|hipblas)_status_alloc_failed",
    "cudnn_status_internal_error_device_allocation_failed",
    "hsa_status_error_out_of_resources",
    r"resourceexhaustederror: +graph execution error",
    role=Role.UNSPECIFIC,
)

_cause = ErrorCause.OUT_OF_MEMORY
_add(
    _cause,
    "ray_memory_monitor",
    r"killed due to the node running low on memory",
    r"ray\.exceptions\.outofmemoryerror",
    "rayoutofmemoryerror",
    r" [1-9]\d{0,5} workers \(tasks / actors\) killed due to memory pressure",
)
_add(
    _cause,
    "host_allocation",
    r"defaultcpuallocator: (?:can't allocate|not enough) memory",
    # XLA's CPU backend.
    r"resource[_ ]exhausted: out of memory allocating \d{1,20} bytes",
    r"\[errno 12\] cannot allocate memory",
    r"unable to mmap.{0,300}cannot allocate memory",
    r"^(?:[\w.]{1,60}\.)?_?(?:array)?memoryerror\b",
    r"std::bad_alloc(?!: (?:cuda|out_of_memory))",
    needs_exception=True,
)

_cause = ErrorCause.GPU_ARCHITECTURE_MISMATCH
_add(
    _cause,
    "no_kernel_image",
    "no kernel image is available",
    "cuda_error_no_binary_for_gpu",
    "cudaerrornokernelimagefordevice",
    _RUNTIME + ".{0,40}invalid device function",
    "hiperror(?:nobinaryforgpu|invaliddevicefunction)",
    r"rocblas error: cannot read .{0,300}for gpu arch",
    r"found gpu\d{1,2} .{0,80}which is of compute capability \(cc\)",
    "is not compatible with the current pytorch installation",
    "unsupported gpu architecture",
    "invalid value for --gpu-architecture",
    r"unknown cuda arch \([\d.+a-z]{1,10}\) or gpu not supported",
    r"value 'sm_\d{2,3}a?' is not defined for option 'gpu-name'",
    "cublas_status_arch_mismatch",
    "cudnn_status_(?:not_supported_)?arch_mismatch",
)
_add(
    _cause,
    "gpu_too_old",
    "only supports ampere gpus or newer",
    "only supported on gpus with compute capability",
    r"not supported for the current gpu\. minimum capability",
    "too old to be supported by the triton gpu compiler",
)

_cause = ErrorCause.GPU_DRIVER_MISMATCH
_add(
    _cause,
    "driver_too_old",
    "nvidia driver on your system is too old",
    r"driver version is insufficient for (?:cuda )?runtime version",
    "cudaerrorinsufficientdriver",
    "ptx was compiled with an unsupported toolchain",
    "cuda_error_(?:unsupported_ptx_version|call_requires_newer_driver)",
    "api call is not supported in the installed cuda driver",
    r"unsatisfied condition: cuda>=",
)
_add(
    _cause,
    "driver_library_mismatch",
    "unsupported display driver / cuda driver combination",
    "cuda_error_system_driver_mismatch",
    "driver/library version mismatch",
    "rm has detected an nvml/rm version mismatch",
    r"kernel version [\d.]{1,12} does not match dso version",
)
_add(
    _cause,
    "forward_compatibility",
    "forward compatibility was attempted on non supported hw",
    "cuda_error_compat_not_supported",
)

_cause = ErrorCause.GPU_NOT_VISIBLE
_add(_cause, "nvml_unknown_error", "failed to initialize nvml: unknown error", "nvmlerror_unknown: unknown error")
_add(_cause, "fabric_not_ready", "system not yet initialized", "cuda_error_system_not_ready")
_add(_cause, "stub_library", "cuda driver is a stub library", "cuda_error_stub_library")
_add(_cause, "mps_unreachable", "mps client failed to connect to the mps", "mps server is not ready to accept")
_add(
    _cause,
    "device_busy",
    r"cuda-capable devices?(?:\(s\))? (?:is/are|are) busy or unavailable",
    "cuda_error_device_unavailable",
)
_add(
    _cause,
    "invalid_ordinal",
    "invalid device ordinal",
    r"dp adjusted local rank [1-9]\d{0,5} is out of bounds(?! for 0 devices)",
    r"valueerror: no slot '\d{1,3}' specified on host",
    r"device >= 0 && device < num_gpus",
    r"number of required gpus exceeds the total number of available gpus",
    r"world size \(\d{1,5}\) is larger than the number of available gpus",
    r"you requested gpu: .{0,200}\s{0,3}but your machine only has",
)
_add(
    _cause,
    "no_driver",
    "found no nvidia driver",
    "couldn't communicate with the nvidia driver",
    "failed to initialize nvml: driver not loaded",
    r"error while loading shared libraries: lib(?:cuda|nvidia-ml)\.so",
)
_add(
    _cause,
    "no_driver",
    r"lib(?:cuda|nvidia-ml)\.so(?:\.1)?: cannot open shared object file",
    r"libcuda\.so cannot found",
    "nvml shared library not found",
    "nvmlerror_drivernotloaded",
    needs_exception=True,
)
_add(
    _cause,
    "no_device",
    "no (?:cuda|hip) gpus are available",
    "no (?:cuda|rocm)-capable device is detected",
    "cuda_error_no_device",
    "hiperrornodevice",
    r"dp adjusted local rank \d{1,6} is out of bounds",
    "only supported with gpus, no gpus found",
    "no supported gpu backend found",
    "no visible gpu devices",
    "no supported devices found for platform (?:cuda|rocm)",
    "cuda unknown error - this may be due to an incorrectly set up environment",
    "cuda driver initialization failed",
    r"failed call to cuinit",
)
_add(
    _cause,
    "no_device",
    r"on a cuda device but torch\.cuda\.is_available\(\) is false",
    "failed to infer device type",
    r"error: cuda (?:is )?(?:not available|unavailable)",
    "torch is not able to use gpu",
    r"0 active drivers \(\[\]\)",
    "no platforms that are instances of gpu are present",
    "no gpu resources available",
    "unable to initialize backend 'cuda'",
    needs_exception=True,
)
_add(_cause, "cpu_build", "torch not compiled with cuda enabled")

_cause = ErrorCause.CUDA_KERNEL_ERROR
# A workload causes these too, by an invalid access, a rank that exits or a kernel that never returns.
_add(_cause, "peer_memory_access", "invalid access of peer gpu memory over nvlink", "cuda_error_contained")
_add(_cause, "gpu_hang", r"hw exception by gpu node-.{0,80}gpu hang")
_add(
    _cause,
    "device_assert",
    "device-side assert triggered",
    "cuda_error_assert",
    r": device-side assertion `.{0,400}' failed",
    r"block: \[[\d,]{5,24}\], thread: \[[\d,]{5,24}\] assertion",
)
_add(
    _cause,
    "illegal_access",
    "an illegal memory access was encountered",
    "an illegal instruction was encountered",
    r"cuda_error_(?:illegal_address|illegal_instruction|misaligned_address|hardware_stack_error|invalid_pc)",
    _RUNTIME + ".{0,40}(?:misaligned address|hardware stack error|invalid program counter)",
    "hiperrorillegaladdress",
    "memory access fault by gpu node-",
    "hsa_status_error_(?:memory_fault|memory_aperture_violation|illegal_instruction)",
    "operation not supported on global/shared address space",
)
_add(
    _cause,
    "launch_failure",
    "unspecified launch failure",
    "cuda_error_launch_(?:failed|timeout)",
    "hsa_status_error_exception",
    "the launch timed out and was terminated",
)
_add(
    _cause,
    "launch_configuration",
    _RUNTIME + ".{0,40}invalid configuration argument",
    "cuda_error_launch_out_of_resources",
    "too many resources requested for launch",
)

_cause = ErrorCause.DISK_FULL
_add(_cause, "disk_quota", "disk quota exceeded")
_add(
    _cause,
    "no_space",
    r"(?<!inotify_add_watch: )no space left on device",
    "kind: storagefull",
    r"ray\.exceptions\.outofdiskerror",
    r"not enough (?:free )?disk space",
)
_add(
    _cause,
    "checkpoint_write",
    r"inline_container\.cc:\d{1,5}\] \. (?:unexpected pos \d|pytorchstreamwriter failed writing)",
    r"pytorchstreamwriter failed writing file.{0,100}file write failed",
)
