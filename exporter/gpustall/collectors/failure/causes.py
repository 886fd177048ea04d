"""The causes of failed work."""

from gpustall.domain.findings import Causes

CAUSES = Causes("failure")

OUT_OF_MEMORY = CAUSES.add(
    "out_of_memory",
    "The kernel killed a process at its memory limit. This is host memory, not GPU memory.",
    "Raise the memory limit, or reduce what the process keeps in memory.",
)
EVICTED = CAUSES.add(
    "evicted",
    "The kubelet evicted the pod: the node ran low on memory or disk, or the pod exceeded a storage limit.",
    "Request what the pod uses of the resource in the message.",
)
PREEMPTED = CAUSES.add(
    "preempted",
    "A scheduler or Kueue stopped the work to make room for other work.",
    "Raise its priority, or let it resume from checkpoints.",
)
NODE_DRAINED = CAUSES.add(
    "node_drained",
    "A drain, an autoscaler or a NoExecute taint removed the pod from its node.",
    "Protect the pod with a PodDisruptionBudget or the autoscaler's annotation.",
)
NODE_LOST = CAUSES.add(
    "node_lost",
    "The node shut down, restarted, was reclaimed or was deleted while the work ran.",
    "Let the work resume from checkpoints, or run it on nodes that are not reclaimed.",
)
DEADLINE_EXCEEDED = CAUSES.add(
    "deadline_exceeded",
    "The work was stopped at its activeDeadlineSeconds or its Slurm time limit.",
    "Raise the limit, unless the work had hung.",
)
PROGRESS_DEADLINE_EXCEEDED = CAUSES.add(
    "progress_deadline_exceeded",
    "A rollout or a Knative revision did not become ready within its progress deadline.",
    "Raise the deadline above the time that a node, the image and the model need.",
)
KILLED_BY_SIGNAL = CAUSES.add(
    "killed_by_signal",
    "A signal ended the process, and no object says who sent it.",
    "Read the end of the log, and the node's kernel log.",
)
NONZERO_EXIT = CAUSES.add(
    "nonzero_exit",
    "The process exited with an error code, and no text that was read says why.",
    "Read the end of the log.",
)
GPU_OUT_OF_MEMORY = CAUSES.add(
    "gpu_out_of_memory",
    "The process ran out of GPU memory.",
    "Reduce the batch size or the sequence length, or use more or larger GPUs.",
)
CUDA_KERNEL_ERROR = CAUSES.add(
    "cuda_kernel_error",
    "A CUDA kernel failed an assertion or accessed invalid memory.",
    "Run it again with CUDA_LAUNCH_BLOCKING=1 to find the call.",
)
GPU_ARCHITECTURE_MISMATCH = CAUSES.add(
    "gpu_architecture_mismatch",
    "The image has no kernels for the GPU's architecture.",
    "Use a build for that architecture, or select other GPUs.",
)
GPU_DRIVER_MISMATCH = CAUSES.add(
    "gpu_driver_mismatch",
    "The image's CUDA libraries do not work with the node's driver.",
    "Use an image whose CUDA version the driver supports, or update the driver.",
)
GPU_NOT_VISIBLE = CAUSES.add(
    "gpu_not_visible",
    "The process found no GPU.",
    "Check the GPU request, the runtime class and CUDA_VISIBLE_DEVICES.",
)
GPU_HARDWARE_ERROR = CAUSES.add(
    "gpu_hardware_error",
    "The process reported a hardware fault, such as an uncorrectable ECC or NVLink error.",
    "Look for an Xid in the node's kernel log, and take the node out of service if there is one.",
)
SHARED_MEMORY_TOO_SMALL = CAUSES.add(
    "shared_memory_too_small",
    "The process filled /dev/shm.",
    "Mount a large enough emptyDir with medium Memory at /dev/shm.",
)
DISK_FULL = CAUSES.add(
    "disk_full",
    "The process could not write, because a file system or a quota is full.",
    "Free space on that volume, or enlarge it.",
)
NCCL_CONFIG_ERROR = CAUSES.add(
    "nccl_config_error",
    "NCCL rejected its configuration, such as an interface that does not exist or two ranks on one GPU.",
    "Correct the NCCL variable or the ranks' devices.",
)
NCCL_NETWORK_ERROR = CAUSES.add(
    "nccl_network_error",
    "A connection between ranks failed.",
    "Check whether the peer failed first, and then the network between the nodes.",
)
COLLECTIVE_TIMEOUT = CAUSES.add(
    "collective_timeout",
    "A collective operation timed out, because a rank did not join it.",
    "Find the rank that did not join, and read its log.",
)
RENDEZVOUS_FAILED = CAUSES.add(
    "rendezvous_failed",
    "The ranks did not find one another at the start.",
    "Check that every rank started, and the rendezvous address and port.",
)
DOWNLOAD_FAILED = CAUSES.add(
    "download_failed",
    "A model or a data set could not be downloaded.",
    "Check its name, the credentials and the network.",
)
NAN_LOSS = CAUSES.add(
    "nan_loss",
    "Training stopped at a loss or a gradient that is not finite.",
    "Resume from an earlier checkpoint, and check the learning rate, the precision and the data.",
)
APPLICATION_ERROR = CAUSES.add(
    "application_error",
    "The process ended with an exception that has no more specific cause.",
    "Read the traceback in the log.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "The work has failed, and the objects that remain do not say why.",
    "Look for its logs in your log store.",
)

# The causes that only a log or a termination message gives.
TEXT_CAUSES = (
    *(GPU_OUT_OF_MEMORY, CUDA_KERNEL_ERROR, GPU_ARCHITECTURE_MISMATCH, GPU_DRIVER_MISMATCH, GPU_NOT_VISIBLE),
    *(GPU_HARDWARE_ERROR, SHARED_MEMORY_TOO_SMALL, DISK_FULL, NCCL_CONFIG_ERROR, NCCL_NETWORK_ERROR),
    *(COLLECTIVE_TIMEOUT, RENDEZVOUS_FAILED, DOWNLOAD_FAILED, NAN_LOSS, APPLICATION_ERROR),
)
# The cluster stopped the work, and the process did nothing wrong.
DISRUPTION_CAUSES = (EVICTED, PREEMPTED, NODE_DRAINED, NODE_LOST)
# What a rank reports when another rank has failed or has not started.
PEER_CAUSES = (NCCL_NETWORK_ERROR, COLLECTIVE_TIMEOUT, RENDEZVOUS_FAILED)
