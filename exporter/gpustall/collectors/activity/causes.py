"""Why GPUs that are in service do no work."""

from gpustall.domain.findings import Causes

CAUSES = Causes("activity")

GPU_UNUSED = CAUSES.add(
    "gpu_unused",
    "A running workload holds GPUs that have no memory in use and have done nothing for the idle window.",
    "Check that its process finds the GPUs. If it needs none, ask its owner to remove the request.",
)
GPU_IDLE = CAUSES.add(
    "gpu_idle",
    "A running workload has memory on its GPUs, and they have done nothing for the idle window.",
    "Ask its owner whether it is still needed. Stopping it loses whatever it holds in memory.",
)
GPUS_PARTLY_IDLE = CAUSES.add(
    "gpus_partly_idle",
    "A workload uses some of its GPUs, and the others have done nothing for the idle window.",
    "Check that it starts a process for each GPU, or request fewer.",
)
HANG_SUSPECTED = CAUSES.add(
    "hang_suspected",
    "A job was active, and all its GPUs have spun with no memory activity, or stopped, for the hang window.",
    "Read the log and take a stack dump of the rank that differs, before anyone restarts the job.",
)
LEFTOVER_PROCESS = CAUSES.add(
    "leftover_process",
    "A process has memory on a GPU that no pod or Slurm job holds. The next job on that GPU can run out of memory.",
    "List the GPU's processes on the node, and find their owner.",
)
GPU_XID_ERROR = CAUSES.add(
    "gpu_xid_error",
    "The driver has reported a new Xid that indicates a fault of the GPU, its firmware or its links.",
    "Read the Xid in the node's kernel log, and take the action that NVIDIA gives for it.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "GPUs have been fully busy with no memory activity for the idle window, and nothing else indicates a hang.",
    "Check in the workload's log that it makes progress. A long kernel or a polling server looks the same.",
)

# Work that has one of these findings still runs.
NOT_BLOCKING = (GPU_UNUSED, GPU_IDLE, GPUS_PARTLY_IDLE, LEFTOVER_PROCESS, UNKNOWN)
