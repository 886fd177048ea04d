"""Why a pod that has a node does not run."""

from gpustall.domain.findings import Causes

CAUSES = Causes("startup")

IMAGE_NOT_FOUND = CAUSES.add(
    "image_not_found",
    "The image or its tag does not exist in the registry, or is not on the node under imagePullPolicy: Never.",
    "Correct the image reference, or push the image.",
)
IMAGE_WRONG_PLATFORM = CAUSES.add(
    "image_wrong_platform",
    "The image has no build for the node's CPU architecture or operating system.",
    "Build the image for that platform, or select nodes by kubernetes.io/arch.",
)
IMAGE_NAME_INVALID = CAUSES.add(
    "image_name_invalid",
    "The image reference is malformed, or is a short name that the runtime does not resolve.",
    "Use a full, lower-case reference of the form registry/repository:tag.",
)
IMAGE_UNAUTHORIZED = CAUSES.add(
    "image_unauthorized",
    "The registry rejects the pull because credentials are missing, expired or insufficient.",
    "Check the imagePullSecrets of the pod and its ServiceAccount, or the node's registry permissions.",
)
IMAGE_DENIED_OR_MISSING = CAUSES.add(
    "image_denied_or_missing",
    "The repository does not exist or is private. The registry gives the same answer for both.",
    "Check the spelling of the repository, then the pod's imagePullSecrets.",
)
IMAGE_RATE_LIMITED = CAUSES.add(
    "image_rate_limited",
    "The registry or the kubelet is limiting the rate of image pulls.",
    "Pull with credentials or through a mirror. The kubelet keeps retrying.",
)
REGISTRY_UNREACHABLE = CAUSES.add(
    "registry_unreachable",
    "The node cannot reach the registry because of a DNS, network, TLS or server error.",
    "Check the registry's host name and status, then the node's DNS, proxy and CA bundle.",
)
NODE_DISK_FULL = CAUSES.add(
    "node_disk_full",
    "The node has no disk space left for the pod's image or container.",
    "Free space on the container runtime's file system, or enlarge it.",
)
IMAGE_PULLING = CAUSES.add(
    "image_pulling",
    "An image pull is taking a long time, or is queued behind another pull on the node.",
    "Check that the pull is progressing. Pre-pull large images, or allow parallel pulls.",
)
SECRET_MISSING = CAUSES.add(
    "secret_missing",
    "A Secret that the pod uses, or a key in it, does not exist.",
    "Create the Secret or key in the pod's namespace, or correct the reference.",
)
CONFIGMAP_MISSING = CAUSES.add(
    "configmap_missing",
    "A ConfigMap that the pod uses, or a key in it, does not exist.",
    "Create the ConfigMap or key in the pod's namespace, or correct the reference.",
)
CONTAINER_CONFIG_INVALID = CAUSES.add(
    "container_config_invalid",
    "The kubelet cannot build the container's configuration, for example because runAsNonRoot forbids its user.",
    "Correct the setting that the kubelet's message names.",
)
VOLUME_ATTACH_FAILED = CAUSES.add(
    "volume_attach_failed",
    "A volume cannot be attached to the node.",
    "Read the VolumeAttachment's status and the log of the CSI driver's controller.",
)
VOLUME_IN_USE_ELSEWHERE = CAUSES.add(
    "volume_in_use_elsewhere",
    "A ReadWriteOnce volume is still attached to another node.",
    "Find the pod that uses the volume. Run both on one node, stop the other, or use a ReadWriteMany volume.",
)
VOLUME_MOUNT_FAILED = CAUSES.add(
    "volume_mount_failed",
    "A volume cannot be mounted on the node.",
    "Read the log of the CSI driver's pod on the node, and check the storage server or host path.",
)
POD_NETWORK_FAILED = CAUSES.add(
    "pod_network_failed",
    "The CNI plugin cannot set up the pod's network.",
    "Read the log of the CNI's pod on the node, and check for free IP addresses.",
)
RUNTIME_HANDLER_MISSING = CAUSES.add(
    "runtime_handler_missing",
    "The pod's RuntimeClass does not exist, or its handler is not configured in the node's container runtime.",
    "Check the RuntimeClass, and the pod that configures the runtime, such as the NVIDIA container toolkit.",
)
SANDBOX_FAILED = CAUSES.add(
    "sandbox_failed",
    "The container runtime cannot create the pod's sandbox.",
    "Read the container runtime's log on the node.",
)
SANDBOX_RESTARTED = CAUSES.add(
    "sandbox_restarted",
    "The pod's sandbox keeps being stopped from outside, which kills its containers. The application is not at fault.",
    "Check that the kubelet and the pod's runtime handler use the same cgroup driver, and read the runtime's log.",
)
DRA_PREPARE_FAILED = CAUSES.add(
    "dra_prepare_failed",
    "The DRA driver cannot prepare the pod's devices or is not registered, or the kubelet cannot read the claim.",
    "Read the log of the component that the error names: the DRA driver's kubelet plugin, or the kubelet.",
)
GPU_CDI_UNRESOLVABLE = CAUSES.add(
    "gpu_cdi_unresolvable",
    "The node has no CDI specification for the device that was allocated to the container.",
    "Check the node's CDI specifications, and the container toolkit and device plugin that write them.",
)
GPU_DRIVER_TOO_OLD = CAUSES.add(
    "gpu_driver_too_old",
    "The image requires a newer CUDA version than the node's NVIDIA driver supports.",
    "Upgrade the driver, or use an image that is built for an older CUDA version.",
)
GPU_RUNTIME_FAILED = CAUSES.add(
    "gpu_runtime_failed",
    "The GPU vendor's container runtime or its hook fails, often because the node's driver does not work.",
    "Check the node's driver. If it works, check the container toolkit and the OCI runtime that runs its hook.",
)
STALE_DEVICE_ALLOCATION = CAUSES.add(
    "stale_device_allocation",
    "The pod was allocated a device that the node no longer has, as after a GPU replacement or a MIG change.",
    "Check that the driver lists every GPU, then delete the pod. Only a new pod gets a new allocation.",
)
CONTAINER_START_FAILED = CAUSES.add(
    "container_start_failed",
    "The runtime cannot create or start the container, or its postStart hook fails.",
    "Read the runtime's message, and check the container's command, mounts and hooks.",
)
OUT_OF_MEMORY = CAUSES.add(
    "out_of_memory",
    "A container is OOM-killed, or its memory limit is too low for it to start. This is host memory, not GPU memory.",
    "Raise the container's memory limit, or reduce its memory use.",
)
PROBE_KILLS = CAUSES.add(
    "probe_kills",
    "The kubelet keeps restarting a container because its liveness or startup probe fails.",
    "Read the container's log. If it only starts slowly, give it a startup probe with enough time.",
)
CRASH_LOOP = CAUSES.add(
    "crash_loop",
    "A container keeps exiting and being restarted.",
    "Read the log of the container's previous run.",
)
INIT_FAILING = CAUSES.add(
    "init_failing",
    "An init container keeps failing, so the main containers never start.",
    "Read the log of the init container's previous run.",
)
INIT_RUNNING = CAUSES.add(
    "init_running",
    "An init container has run for a long time, or a native sidecar has not passed its startup probe.",
    "Read its log to see what it is waiting for. A long download may be intended.",
)
NOT_READY = CAUSES.add(
    "not_ready",
    "The pod runs, and its readiness probe keeps failing or it has not been Ready for a long time.",
    "Read the container's log, and check the readiness probe or readiness gate.",
)
EVICTED_REPEATEDLY = CAUSES.add(
    "evicted_repeatedly",
    "The kubelet evicts one replacement pod of a workload after another.",
    "Request the resource that the eviction message names, or use less of it.",
)
TERMINATING_FINALIZER = CAUSES.add(
    "terminating_finalizer",
    "A deleted pod's containers have stopped, and a finalizer keeps it from being removed.",
    "Check the controller that owns the finalizer. Remove the finalizer only if that controller will not.",
)
TERMINATING_CLEANUP_STUCK = CAUSES.add(
    "terminating_cleanup_stuck",
    "A deleted pod's containers have stopped, and the kubelet has not finished unmounting or releasing its resources.",
    "Search the kubelet's log for the pod's UID, and check the CSI or DRA driver on the node.",
)
TERMINATING_KILL_FAILED = CAUSES.add(
    "terminating_kill_failed",
    "The runtime cannot stop a deleted pod's containers or sandbox, so the pod keeps its GPUs.",
    "Look on the node for processes in uninterruptible sleep, and read the runtime's log. Do not force-delete first.",
)
TERMINATING_NODE_LOST = CAUSES.add(
    "terminating_node_lost",
    "A deleted pod is on a node that is down, so no kubelet confirms that it has stopped.",
    "Recover the node. Mark it out of service only after confirming that the machine is powered off.",
)
NODE_LOST = CAUSES.add(
    "node_lost",
    "The pod's node is NotReady or unreachable, and the pod has not been evicted.",
    "Check that the machine is up and that its kubelet is running.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "The pod has a node and does not run. Nothing says why, or the message is not recognised and is quoted.",
    "Describe the pod, and search the kubelet's log for its name.",
)

# These can be normal for a large image or model, so waiting may help.
SLOW_START_CAUSES = (IMAGE_PULLING, INIT_RUNNING, NOT_READY)
RESTART_CAUSES = (CRASH_LOOP, PROBE_KILLS, INIT_FAILING, OUT_OF_MEMORY, SANDBOX_RESTARTED)
TERMINATING_CAUSES = (TERMINATING_FINALIZER, TERMINATING_CLEANUP_STUCK, TERMINATING_KILL_FAILED, TERMINATING_NODE_LOST)
# How a process behaves when something that it needs, such as another member of its gang, is missing.
SYMPTOM_CAUSES = (CRASH_LOOP, PROBE_KILLS, INIT_FAILING, INIT_RUNNING, NOT_READY)
# The causes that can be attributed to a running node on which workloads do not start.
NODE_CAUSES = (
    *(IMAGE_NOT_FOUND, IMAGE_UNAUTHORIZED, IMAGE_RATE_LIMITED, REGISTRY_UNREACHABLE, NODE_DISK_FULL),
    *(VOLUME_ATTACH_FAILED, VOLUME_MOUNT_FAILED, POD_NETWORK_FAILED, RUNTIME_HANDLER_MISSING, SANDBOX_FAILED),
    *(DRA_PREPARE_FAILED, GPU_CDI_UNRESOLVABLE, GPU_DRIVER_TOO_OLD, GPU_RUNTIME_FAILED),
    *(SANDBOX_RESTARTED, STALE_DEVICE_ALLOCATION, CONTAINER_START_FAILED, UNKNOWN),
)
