"""Decides from a pod's reason and message whether its kubelet rejected it, and for what cause."""

import functools
import re
from typing import NamedTuple

from gpustall.core.patterns import compile_lazily
from gpustall.domain.pods import Pod
from gpustall.domain.resources import get_shortage_cause, is_gpu

# Of a longer message, the start and the end are read: the outermost error and the innermost.
MAX_MESSAGE_LENGTH = 4096
# The causes that a device plugin's shortage of GPUs explains.
NO_DEVICE_CAUSES = ("no_healthy_devices", "devices_unavailable", "device_plugin_unregistered", "insufficient_gpu")

# Up to 1.25 the prefix is just "Pod ", which also starts the messages of pods that ran.
_REJECTION_PREFIX = "Pod was rejected: "
_UNEXPECTED_REASON = "UnexpectedAdmissionError"
_SHORTAGE_PREFIX = "OutOf"
_CAUSE_BY_REASON = {
    "NodeAffinity": "node_affinity",
    "MatchNodeSelector": "node_affinity",
    "NodePorts": "host_port",
    "PodFitsHostPorts": "host_port",
    "TaintToleration": "taint",
    "TopologyAffinityError": "topology_affinity",
    "SMTAlignmentError": "cpu_manager",
    "OutOfDisk": "disk_full",
    "SysctlForbidden": "sysctl_forbidden",
    "AppArmor": "apparmor",
    "PodOSNotSupported": "os_mismatch",
    "PodOSSelectorNodeLabelDoesNotMatch": "os_mismatch",
    "SupplementalGroupsPolicyNotSupported": "unsupported_feature",
    "InitContainerRestartPolicyForbidden": "unsupported_feature",
    "PodLevelResourcesNotSupported": "unsupported_feature",
    "PodFeatureUnsupported": "unsupported_feature",
    "InvalidNodeInfo": "invalid_node_info",
    "VolumeAttachmentLimitExceeded": "volume_limit",
    "NodeName": "unknown",
    "UnknownReason": "unknown",
    "UnexpectedPredicateFailureType": "unknown",
}
# These reasons are also given to pods that ran, so the message decides.
_SHUTTING_DOWN = compile_lazily(r"rejected as the node is shutting down|not admitting any new pods")
_AMBIGUOUS_REASONS = {
    "Evicted": (compile_lazily(r"\A(?:Pod )?The node (?:had condition|was low on resource(?=: \[))"), "node_pressure"),
    "NodeShutdown": (_SHUTTING_DOWN, "node_shutdown"),
    "Shutdown": (_SHUTTING_DOWN, "node_shutdown"),
}

_REASON = compile_lazily(r"[\w./-]{1,320}", re.ASCII)
_NAMED_RESOURCE = compile_lazily(
    r"(?:unhealthy devices|unavailable for|unregistered device|Device Plugin|request for(?: resource)?) ['\"]?"
    r"([a-z0-9.-]{1,253}/[\w.-]{0,62}[A-Za-z0-9])|\(res: ([\w./-]{1,317}),"
)
_PLUGIN_ERROR = compile_lazily(r"rpc error|rpc failed|GetPreferredAllocation")

type _Rules = tuple[tuple[str, re.Pattern[str]], ...]


def _compile_rules(*rules: tuple[str, str]) -> _Rules:
    return tuple((cause, compile_lazily(pattern, re.IGNORECASE)) for cause, pattern in rules)


_DISK_FULL = ("disk_full", r"no space left on device|disk quota exceeded")
# The first match wins. A plugin's text is never read as the kubelet's own.
_PLUGIN_RULES = _compile_rules(
    ("gpu_lost", r"GPU[ _]is[ _]lost|fallen off the bus|GPU requires (?:reset|restart)|ERROR_RESET_REQUIRED"),
    (
        "nvml_init",
        r"nvml[. _]?init|init(?:iali[sz](?:e|ing))? nvml|load nvml|nvml(?::| was not)? (?:un)?initiali[sz]ed"
        r"|driver/library version mismatch|LIB_RM_VERSION_MISMATCH|driver[ _]not[ _]loaded",
    ),
    # After NVML has initialised, a GPU that is off the bus gives Unknown Error to a call that names it.
    (
        "gpu_lost",
        r"(?:device handle|handle by|nvml\.Device \d|(?:NVLink|P2PLink) for devices|construct linked device)"
        r".{0,200}(?:Unknown Error|ERROR_UNKNOWN|GPU[ _]not[ _]found)",
    ),
    _DISK_FULL,
)
_KUBELET_RULES = _compile_rules(
    _DISK_FULL,
    ("critical_pod_no_room", r"recover from admission failure: preemption"),
    ("no_healthy_devices", r"no healthy devices present|cannot allocate unhealthy devices"),
    ("devices_unavailable", r"requested number of devices unavailable"),
    ("device_plugin_unregistered", r"allocate unregistered device|unknown Device Plugin"),
    ("cpu_manager", r"not enough cpus available|failed to allocate cpus|SMT Alignment Error"),
    ("topology_affinity", r"\[memorymanager\].{0,80}(?:NUMA|preferred hint)|Topology locality"),
    (
        "device_plugin_error",
        r"Update plugin resources failed|no containers return in allocation response|has been stopped",
    ),
)
_PLUGIN_CAUSES = frozenset({"nvml_init", "gpu_lost", "device_plugin_error"})


class Rejection(NamedTuple):
    reason: str
    cause: str
    resource: str


def find_rejection(pod: Pod) -> Rejection | None:
    if not pod.reason:
        return None
    # Older kubelets leave a pod Pending for ever where they cannot enforce its AppArmor profile.
    if pod.phase != "Failed" and (pod.phase, pod.reason) != ("Pending", "AppArmor"):
        return None
    rejection = classify_rejection(pod.reason, pod.message)
    if rejection and not rejection.resource and rejection.cause in _PLUGIN_CAUSES:
        return rejection._replace(resource=_infer_requested_device(pod, rejection.cause))
    return rejection


@functools.lru_cache(maxsize=1024)
def classify_rejection(reason: str, message: str) -> Rejection | None:
    """Returns the rejection, or None if the pod was admitted and failed later.

    `message` may come from the pod's status or from its Event.
    """
    if len(message) > MAX_MESSAGE_LENGTH:
        message = f"{message[: MAX_MESSAGE_LENGTH // 2]} {message[-MAX_MESSAGE_LENGTH // 2 :]}"
    text = " ".join(message.split())
    if reason == "Topology Affinity Error":
        # The spelling of the first kubelets that had a topology manager.
        reason = "TopologyAffinityError"
    elif not _REASON.fullmatch(reason):
        reason = "Other"
    if reason == _UNEXPECTED_REASON:
        cause = _classify_unexpected_error(text)
        resource_match = _NAMED_RESOURCE.search(text)
        return Rejection(
            reason,
            cause,
            "cpu" if cause == "cpu_manager" else (resource_match[1] or resource_match[2]) if resource_match else "",
        )
    if cause := _CAUSE_BY_REASON.get(reason, ""):
        return Rejection(reason, cause, "cpu" if cause == "cpu_manager" else "")
    if reason.startswith(_SHORTAGE_PREFIX) and _is_resource_name(resource := reason.removeprefix(_SHORTAGE_PREFIX)):
        return Rejection(reason, get_shortage_cause(resource), resource)
    if reason in _AMBIGUOUS_REASONS:
        pattern, cause = _AMBIGUOUS_REASONS[reason]
        if pattern.search(text.removeprefix(_REJECTION_PREFIX)):
            return Rejection(reason, cause, "")
    return Rejection(reason, "unknown", "") if text.startswith(_REJECTION_PREFIX) else None


def _is_resource_name(resource: str) -> bool:
    """Returns whether `resource` is a resource name.

    Those start in lower case, which distinguishes `OutOfmemory` from another program's `OutOfMemory`.
    """
    return resource[:1].islower() or "/" in resource


def _classify_unexpected_error(text: str) -> str:
    if _PLUGIN_ERROR.search(text):
        return _find_cause(_PLUGIN_RULES, text) or "device_plugin_error"
    # A report can quote a plugin's error without the call that carried it.
    return _find_cause(_KUBELET_RULES, text) or _find_cause(_PLUGIN_RULES, text) or "unknown"


def _find_cause(rules: _Rules, text: str) -> str | None:
    return next((cause for cause, pattern in rules if pattern.search(text)), None)


def _infer_requested_device(pod: Pod, cause: str) -> str:
    """Returns the device resource that `pod` requests, or "" if ambiguous. A plugin's error seldom names it."""
    devices = [resource for resource, amount in pod.spec.requests.items() if amount and "/" in resource]
    if cause != "device_plugin_error":
        devices = [resource for resource in devices if is_gpu(resource)] or devices
    # Sharing plugins add resources such as nvidia.com/gpumem, which only size the share of nvidia.com/gpu.
    if len(devices) > 1 and all(resource.startswith(min(devices)) for resource in devices):
        return min(devices)
    return devices[0] if len(devices) == 1 else ""
