"""Why a kubelet rejects a pod."""

from gpustall.core.text import capitalize_first
from gpustall.domain.findings import Causes

CAUSES = Causes("admission")
# The clause that completes a finding's "NODE rejected N pods because ...".
CLAUSES: dict[str, str] = {}


def _declare_cause(name: str, clause: str, background: str, remedy: str) -> None:
    CAUSES.add(name, f"{capitalize_first(clause)}. {background}".rstrip(), remedy)
    CLAUSES[name] = clause


def _declare_shortage_cause(name: str, clause: str) -> None:
    _declare_cause(
        name,
        clause,
        "The pod bypassed the scheduler with nodeName, or a scheduler overcommitted the node.",
        "If the pod's template sets nodeName, use a nodeSelector instead, so that pods wait and do not fail. "
        "Otherwise, look for static pods or for two schedulers that share the node.",
    )


_declare_cause(
    "nvml_init",
    "the device plugin cannot initialise NVML",
    "The node stays Ready with its GPUs allocatable, so the scheduler keeps choosing it.",
    "Cordon the node and check its driver with nvidia-smi. If the driver works, restart the device plugin. "
    "If not, drain and reboot the node.",
)
_declare_cause(
    "gpu_lost",
    "a GPU does not answer the device plugin",
    "One such GPU can block every GPU pod on the node.",
    "Cordon the node, look for Xid errors in its kernel log, then drain and reboot it.",
)
_declare_cause(
    "no_healthy_devices",
    "the kubelet has no healthy device of the requested type",
    "All devices are unhealthy, the device plugin is down, or the node has just rebooted.",
    "Check that the device plugin runs on the node, and read its log for devices that it marked unhealthy.",
)
_declare_cause(
    "devices_unavailable",
    "the kubelet has fewer free, healthy devices than the pod requests",
    "The scheduler was bypassed or counts differently. Older kubelets also report this if no device is healthy.",
    "Compare the node's allocatable devices with those in use, and look for pods that set nodeName.",
)
_declare_cause(
    "device_plugin_error",
    "the device plugin failed to allocate a device",
    "Its error does not point to the driver or the hardware.",
    "Read the plugin's error. It may not allow the request, for example one for two time-sliced GPUs. "
    "A sharing plugin such as HAMi also needs its own scheduler to place the pod.",
)
_declare_cause(
    "device_plugin_unregistered",
    "no device plugin is registered for the resource",
    "This is normal for a short time after the kubelet starts.",
    "Check that the device plugin runs on the node. If it does and the rejections continue, restart it.",
)
_declare_cause(
    "topology_affinity",
    "the request does not fit the node's NUMA policy",
    "The scheduler sees only the node's totals, which may be split across sockets.",
    "Compare the pod's requests with one NUMA node's resources. Then use a NUMA-aware scheduler, reduce the requests, "
    "or relax the kubelet's topologyManagerPolicy.",
)
_declare_cause(
    "cpu_manager",
    "the CPU manager cannot give the pod exclusive CPUs",
    "Too few CPUs are free, or the request is not for whole cores.",
    "Request a multiple of the threads per core, and check the kubelet's reserved CPUs and cpuManagerPolicyOptions.",
)
_declare_cause(
    "disk_full",
    "the node has no disk space left to record an allocation",
    "",
    "Check the free space and inodes of the file system that holds /var/lib/kubelet, and find what fills it.",
)
_declare_cause(
    "node_pressure",
    "the node is under memory, disk or process pressure",
    "",
    "Find the pressure in the node's conditions, and fix it. Until then, pods that set nodeName or tolerate every "
    "taint keep being rejected.",
)
_declare_cause(
    "node_shutdown",
    "the node is shutting down",
    "",
    "No action is needed if the shutdown was planned. If it was cancelled and the node still rejects pods, "
    "restart its kubelet.",
)
_declare_cause(
    "node_affinity",
    "the node's labels do not match the pod's selector or affinity",
    "The pod sets nodeName, or a label was missing when the kubelet restarted.",
    "If the node has just rebooted or been preempted, just delete the Failed pod. "
    "Otherwise restore the node's label, or correct the pod's nodeName, nodeSelector or affinity.",
)
_declare_cause(
    "taint",
    "the node has a NoExecute taint that the pod does not tolerate",
    "",
    "Find out why the node is tainted. If it has a fault, fix the node. If the pod sets nodeName, use a "
    "nodeSelector instead.",
)
_declare_cause(
    "host_port",
    "a host port that the pod needs is in use",
    "",
    "Change the hostPort, or let the scheduler place the pod instead of setting nodeName.",
)
_declare_cause(
    "os_mismatch",
    "the pod is for another operating system",
    "",
    "Give the pod a kubernetes.io/os nodeSelector that agrees with its spec.os and its labels.",
)
_declare_cause(
    "sysctl_forbidden",
    "the pod sets a sysctl that the kubelet does not allow",
    "",
    "Remove the sysctl from the pod or, if it is safe on this node, add it to the kubelet's allowedUnsafeSysctls.",
)
_declare_cause(
    "apparmor",
    "the node cannot enforce the pod's AppArmor profile",
    "",
    "Enable AppArmor and load the profile on the node, or select nodes that have it.",
)
_declare_cause(
    "unsupported_feature",
    "the pod uses a feature that the node lacks",
    "",
    "Upgrade the kubelet or the runtime, enable the feature gate, or select nodes that have the feature.",
)
_declare_cause(
    "critical_pod_no_room",
    "a critical pod does not fit, and the kubelet could not preempt enough pods",
    "",
    "Lower the requests of the node's critical and static pods, or use a larger node.",
)
_declare_cause(
    "invalid_node_info",
    "the kubelet cannot read its own Node object",
    "",
    "Read the kubelet's log for errors in reaching the API server or registering the node.",
)
_declare_cause(
    "volume_limit",
    "the node has reached its limit of attached volumes",
    "",
    "Check the limit that the CSI driver reports in the node's CSINode, and detach leftover volumes.",
)
_declare_shortage_cause("insufficient_cpu", "the node does not have enough free CPU")
_declare_shortage_cause("insufficient_memory", "the node does not have enough free memory")
_declare_shortage_cause("insufficient_ephemeral_storage", "the node does not have enough free ephemeral storage")
_declare_shortage_cause("insufficient_hugepages", "the node does not have enough free huge pages")
_declare_shortage_cause("too_many_pods", "the node is at its maxPods limit")
_declare_cause(
    "insufficient_gpu",
    "the kubelet does not have enough free GPUs",
    "If the capacity is 0, no device plugin has registered the resource.",
    "Check that the device plugin runs on the node, and look for pods that set nodeName.",
)
_declare_cause(
    "insufficient_extended_resource",
    "the kubelet does not have enough of an extended resource",
    "",
    "Check the plugin that advertises the resource on the node, and look for pods that set nodeName.",
)
_declare_cause(
    "admission_stuck",
    "the kubelet of a Ready node does not pick up the pods bound to it",
    "A device plugin that never answers blocks admission for the whole node, CPU pods included.",
    "Cordon the node and read its kubelet's log. Restart its device plugin, and then the kubelet if pods still wait.",
)
_declare_cause(
    "unknown",
    "the kubelet gave a reason that gpustall does not recognise",
    "",
    "Read the kubelet's message in the evidence, and the kubelet's log.",
)

# One such rejection shows that the node will reject every pod that requests the device.
FATAL_DEVICE_CAUSES = frozenset({"nvml_init", "gpu_lost"})
# A device plugin is involved, so only a pod that gets the same resource shows a recovery.
DEVICE_CAUSES = FATAL_DEVICE_CAUSES | {
    "no_healthy_devices",
    "devices_unavailable",
    "device_plugin_error",
    "device_plugin_unregistered",
    "insufficient_gpu",
    "insufficient_extended_resource",
}
# Node faults that do not depend on the pod's requests.
NODE_CAUSES = frozenset({"disk_full", "node_pressure", "node_shutdown", "invalid_node_info"})
# A node reports these after a boot, until its plugins, labels and taints are restored.
BOOT_CAUSES = (DEVICE_CAUSES - FATAL_DEVICE_CAUSES) | {"node_affinity", "taint", "node_shutdown", "invalid_node_info"}
