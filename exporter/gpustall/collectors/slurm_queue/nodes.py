"""Whether a Slurm node can take jobs, and why not."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.node_reasons import OPERATOR_PREFIX, list_reason_rules
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.domain.findings import Cause

_OUT_OF_SERVICE = frozenset({"DOWN", "DRAIN", "FAIL", "INVALID_REG", "FUTURE"})
_POWER_SAVING = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_REBOOTING = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})
_SCALED_IN = re.compile(rf"{OPERATOR_PREFIX}.*(?:Pod is terminating|scale-in|was condemned)")
# Health checks drain a node with the same command as an administrator, so only the reason distinguishes them.
_FAULT_REASON = re.compile(
    r"\b(?:NHC|HC|DCGM|ECC|Xid[0-9]*|health.?check|unhealthy|fail(?:s|ed|ing|ures?)?|errors?|\w{1,20}_problem)\b",
    re.IGNORECASE,
)


def group_nodes_by_partition(nodes: Iterable[SlurmNode]) -> defaultdict[str, list[SlurmNode]]:
    members = defaultdict(list)
    for node in nodes:
        for name in node.partitions:
            members[name].append(node)
    return members


def is_usable(node: SlurmNode) -> bool:
    """Returns whether `node` can start jobs. A powered-down node can, because Slurm powers it up for a job."""
    is_unresponsive = "NOT_RESPONDING" in node.state and "POWERING_UP" not in node.state
    return not is_unresponsive and not node.state & _OUT_OF_SERVICE


def is_busy(node: SlurmNode) -> bool:
    return bool(node.state & {"ALLOCATED", "MIXED", "COMPLETING"})


def is_reserved(node: SlurmNode) -> bool:
    return bool(node.state & {"RESERVED", "MAINTENANCE"})


def is_scaled_in(node: SlurmNode) -> bool:
    """Returns whether `node` is the record that Slinky retains for a worker that it has removed."""
    return not is_usable(node) and bool(_SCALED_IN.match(node.reason))


def is_dynamic(node: SlurmNode) -> bool:
    """Returns whether `node` registered itself, as every Slinky worker does."""
    return "DYNAMIC_NORM" in node.state


def is_stopped_by_admin(node: SlurmNode, cause: Cause) -> bool:
    """Returns whether `node` was drained or set down with a reason that names no fault."""
    if cause is causes.NODE_DEGRADED and not node.drained_tres:
        return False
    is_set_by_command = cause in (causes.DRAINED_BY_ADMIN, causes.DOWN_BY_ADMIN, causes.NODE_DEGRADED)
    return is_set_by_command and not _FAULT_REASON.search(get_node_reason(node)[:300])


def get_node_reason(node: SlurmNode) -> str:
    """Returns Slurm's reason for `node`. A node that is only DEGRADED has one for each drained resource instead."""
    return node.reason or "; ".join(dict.fromkeys(tres.reason for tres in node.drained_tres or () if tres.reason))


def find_node_cause(node: SlurmNode) -> Cause | None:
    """Returns why `node` accepts no jobs or only smaller ones, or None if it is healthy or is in the FUTURE state."""
    state, usable = node.state, is_usable(node)
    if "FUTURE" in state:
        return None
    rules = () if usable else list_reason_rules(node.reason)
    if rules and rules[0].cause:
        return rules[0].cause
    if state & _REBOOTING:
        return causes.REBOOTING
    if "MAINTENANCE" in state:
        return causes.MAINTENANCE
    if usable and "DEGRADED" in state:
        return causes.NODE_DEGRADED
    if usable:
        return causes.POWER_SAVING if state & _POWER_SAVING else None
    if "INVALID_REG" in state:
        return causes.NODE_CONFIG_MISMATCH
    if "NOT_RESPONDING" in state and not (node.reason and state & _OUT_OF_SERVICE):
        return causes.NOT_RESPONDING
    return causes.DOWN_BY_ADMIN if "DOWN" in state else causes.DRAINED_BY_ADMIN
