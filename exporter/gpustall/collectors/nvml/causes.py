"""What can be wrong with a node's driver or GPUs."""

from gpustall.domain.findings import Causes

CAUSES = Causes("nvml")

NVML_INIT = CAUSES.add(
    "nvml_init",
    "A new process cannot initialise NVML: the call fails, hangs or crashes.",
    "Check the driver with nvidia-smi. If it works, restart the probe's pod. If not, drain and reboot the node.",
)
LIBRARY_NOT_FOUND = CAUSES.add(
    "library_not_found",
    "The probe cannot load the driver's libnvidia-ml.so.1. No driver is installed, or the probe's container has no "
    "library or only CUDA's stub.",
    "Check that the driver is installed, and that the probe has the NVIDIA RuntimeClass or a mounted driver root.",
)
NO_GPUS = CAUSES.add(
    "no_gpus",
    "NVML initialises but finds no GPU.",
    "Check the driver with nvidia-smi. If it lists GPUs, give the probe's container access to all of them.",
)
GPU_LOST = CAUSES.add(
    "gpu_lost",
    "A GPU does not answer, or is on the PCI bus and unknown to NVML, for example because it has fallen off the bus. "
    "NVIDIA's device plugin may then reject every GPU pod.",
    "Look for Xid errors in the kernel log, then drain and reboot the node.",
)
RESET_REQUIRED = CAUSES.add(
    "reset_required",
    "The driver asks for a recovery action, such as a GPU reset or a reboot, or a memory repair waits for a reset.",
    "Read the recovery action with nvidia-smi -q. Let the node's work finish or drain it, and then take that action.",
)
MEMORY_FAILURE = CAUSES.add(
    "memory_failure",
    "A GPU cannot repair its memory, has reached NVIDIA's limit for replacement, or has new uncorrectable ECC errors.",
    "Read the memory errors with nvidia-smi -q. Reset the GPU after new errors, and replace it if a repair has failed.",
)
POWER_FAULT = CAUSES.add(
    "power_fault",
    "A GPU's power cables are not attached properly, or the power supply slows it with its power brake signal.",
    "Read the BMC's event log, and have the node's power supplies and GPU power cables checked.",
)
GPU_INACCESSIBLE = CAUSES.add(
    "gpu_inaccessible",
    "The probe's container cannot open a GPU device. The GPU itself may be healthy.",
    "Give the probe's container access to all GPUs, or restart it if it had access before.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "NVML initialises, but listing or querying the GPUs fails with an error that gpustall does not recognise.",
    "Check the driver with nvidia-smi, and read its messages in the kernel log.",
)
