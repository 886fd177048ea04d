"""What a taint means, and whether a pod tolerates it."""

import re
from collections.abc import Iterable

from gpustall.analysis.node_health import REBOOT_TAINT, is_health_taint, is_removal_taint
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.domain.constraints import Toleration
from gpustall.domain.nodes import Node, Taint

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")

_UNHEALTHY = re.compile(
    r"node\.kubernetes\.io/(unreachable|(memory|disk|pid)-pressure|network-unavailable|out-of-service)"
    r"|node\.cloudprovider\.kubernetes\.io/(uninitialized|shutdown)|karpenter\.sh/unregistered|.*[/-]not-ready"
)
# The keys of both the labels and the taints. RKE uses the last two.
CONTROL_PLANE_KEYS = frozenset(
    f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "controlplane", "etcd")
)
# The older form, whose value is the role.
ROLE_LABEL = "kubernetes.io/role"


def classify_taint(taint: Taint) -> WaitCause:
    """Returns the cause for `taint`. One that mirrors a node's state gets that state, and must not be tolerated."""
    if taint.key in (CORDON.key, REBOOT_TAINT) or is_removal_taint(taint.key):
        return WaitCause.CORDONED
    return WaitCause.NODE_NOT_READY if _UNHEALTHY.fullmatch(taint.key) else WaitCause.TAINT


def is_fault_taint(taint: Taint) -> bool:
    return is_health_taint(taint.key, taint.value)


def reserves_node(taint: Taint) -> bool:
    """Returns whether `taint` reserves the node for certain pods, as opposed to reporting its state."""
    return classify_taint(taint) is WaitCause.TAINT and not is_fault_taint(taint)


def is_control_plane(taint: Taint) -> bool:
    return taint.key in CONTROL_PLANE_KEYS


def is_control_plane_node(node: Node) -> bool:
    """Returns whether `node` has a control plane taint, or a control plane role and not the worker role too."""
    labels = node.labels
    has_role = labels.get(ROLE_LABEL) in ("master", "control-plane") or any(key in labels for key in CONTROL_PLANE_KEYS)
    return (has_role and "node-role.kubernetes.io/worker" not in labels) or any(map(is_control_plane, node.taints))


def format_taint(taint: Taint) -> str:
    """Returns `taint` in kubectl's notation. A taint from the scheduler's message has no effect."""
    return taint.key + (f"={taint.value}" if taint.value else "") + (f":{taint.effect}" if taint.effect else "")


def list_blocking_taints(node: Node) -> list[Taint]:
    """Returns the node's NoSchedule and NoExecute taints, sorted.

    A cordon counts as its taint, which may not have been added yet.
    """
    hard = {taint for taint in node.taints if taint.effect in ("NoSchedule", "NoExecute")}
    return sorted(hard | {CORDON} if node.is_cordoned else hard, key=format_taint)


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(_tolerates_taint(toleration, taint) for toleration in tolerations)


def _tolerates_taint(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        if not (is_integer(taint.value) and is_integer(toleration.value)):
            return False
        difference = int(taint.value) - int(toleration.value)
        return difference > 0 if toleration.operator == "Gt" else difference < 0
    return toleration.operator == "Exists" or toleration.value == taint.value


def is_integer(text: str) -> bool:
    """Returns whether `text` is an integer, as the operators Gt and Lt require."""
    return bool(re.fullmatch(r"[+-]?[0-9]{1,19}", text))
