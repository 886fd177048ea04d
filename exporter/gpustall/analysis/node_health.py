"""Recognises the conditions and taints with which node agents report a fault."""

import functools
from collections.abc import Iterable

from gpustall.core.patterns import compile_lazily
from gpustall.domain.nodes import Node, Taint
from gpustall.domain.objects import Condition

_HARDWARE = compile_lazily(r"(?i)gpu|xid|nvidia|nvlink|nvswitch|accelerat|dcgm|iblink|infiniband|rdma|\Aecc")
# Kubernetes' own, and node-problem-detector's.
_UNHEALTHY_IF_TRUE = frozenset(
    {"MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "KernelDeadlock", "ReadonlyFilesystem"}
)
_HARD_FAULT_NAME = compile_lazily(r"IOError|HardwareError|XfsShutdown|FilesystemCorruption")
# These can be transient or harmless. On a cordoned node they are the likely reason for the cordon.
_POSSIBLE_FAULT_NAME = compile_lazily(r"(?<!No)(?:Error|Unhealthy|Problem|Corrupt|Failure)")
# NVSentinel's checks end in Watch, and are True when they have found something.
_FAULT_NAME = compile_lazily(
    r"(?i)error|missing|fail|fault|unhealthy|nothealthy|problem|flapping|inactive|degraded|lost|offline|watch\Z"
)
# The EKS node monitoring agent's.
_UNHEALTHY_IF_FALSE = frozenset({"ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"})
_HEALTH_NAME = compile_lazily(r"(?i)(?<!un)(?<!not)(?:ready|healthy)\Z|\ANo(?-i:[A-Z])")

_PRESSURE_TAINTS = frozenset(
    f"node.kubernetes.io/{name}"
    for name in ("memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable", "out-of-service")
)
# Whole words, so that a pool named "default" or "healthcare" is not taken for a fault.
_FAULT_WORD = compile_lazily(
    r"(?<![a-z])(?:gpu|node|hw)?(?:unhealthy|not-?healthy|xid|ecc|faulty?|failed|failure|errors?|broken|bad|degraded"
    r"|quarantined?|problem|remediation|repair)(?![a-z]|-?toleran)"
)
_HEALTH_CHECK_KEY = compile_lazily(r"nvsentinel|(?:gpu|node|device)-?health|health-?(?:check|status)")
# Karpenter sets it before it drains and reboots a node, and removes it once the node has booted.
REBOOT_TAINT = "karpenter.sh/rebooting"
_REMOVAL_TAINT = compile_lazily(
    r"ToBeDeletedByClusterAutoscaler|karpenter\.sh/disrupt(?:ed|ion)|aws-node-termination-handler/.*"
    r"|cloud\.google\.com/(?:impending-node-termination|maintenance-window-started)"
)


def is_rebooting(node: Node) -> bool:
    return any(taint.key == REBOOT_TAINT for taint in node.taints)


def is_removal_taint(key: str) -> bool:
    """Returns whether the taint `key` means that an autoscaler or the cloud is about to stop the node."""
    return bool(_REMOVAL_TAINT.fullmatch(key))


def list_pressure_types(node: Node) -> list[str]:
    """Returns the types of the node's active pressure conditions, such as DiskPressure."""
    return [
        condition.type
        for condition in node.conditions
        if condition.type.endswith("Pressure") and is_health_condition(condition)
    ]


def is_health_condition(condition: Condition) -> bool:
    """Returns whether `condition` reports a fault. Agents differ on whether True is healthy, so its type decides."""
    name, hardware_match = condition.type, _HARDWARE.search(condition.type)
    if name in _UNHEALTHY_IF_FALSE or (hardware_match and _HEALTH_NAME.search(name)):
        return condition.status == "False"
    is_fault = (
        name in _UNHEALTHY_IF_TRUE or bool(_HARD_FAULT_NAME.search(name)) or condition.reason.endswith("IsNotHealthy")
    )
    return condition.status == "True" and (is_fault or bool(hardware_match and _FAULT_NAME.search(name)))


@functools.lru_cache(maxsize=1024)
def is_health_taint(key: str, value: str = "") -> bool:
    """Returns whether the taint marks a fault, as opposed to reserving the node. It excludes NotReady and cordons."""
    name = key.rpartition("/")[2]
    return key in _PRESSURE_TAINTS or bool(
        _HEALTH_CHECK_KEY.search(key.lower()) or _FAULT_WORD.search(f"{name} {value}".lower())
    )


def list_health_conditions(node: Node) -> list[Condition]:
    return [
        condition
        for condition in node.conditions
        if is_health_condition(condition)
        or (node.is_cordoned and condition.status == "True" and _POSSIBLE_FAULT_NAME.search(condition.type))
    ]


def list_health_taints(node: Node) -> list[Taint]:
    return [
        taint for taint in node.taints if taint.effect != "PreferNoSchedule" and is_health_taint(taint.key, taint.value)
    ]


def is_quarantined(node: Node) -> bool:
    """Returns whether NVSentinel has cordoned `node`. The condition that caused it may have cleared since."""
    by_sentinel = any(label.endswith("/cordon-by") and value == "NVSentinel" for label, value in node.labels.items())
    return node.is_cordoned and (by_sentinel or "dgxc.nvidia.com/nvsentinel-state" in node.labels)


def is_gpu_related(conditions: Iterable[Condition], taints: Iterable[Taint]) -> bool:
    """Returns whether `conditions` and `taints` concern GPUs or their links, and not, for example, a full disk."""
    names = [*(condition.type for condition in conditions), *(f"{taint.key} {taint.value}" for taint in taints)]
    return not names or any(map(_HARDWARE.search, names))
