"""Why a node does not offer its GPUs."""

from gpustall.analysis.capacity import OutageReason
from gpustall.domain.findings import Causes

CAUSES = Causes("capacity")

CAUSES.add(
    OutageReason.UNALLOCATABLE.value,
    "Some of the node's GPUs are not allocatable. They are marked unhealthy or tainted, or the plugin has stopped.",
    "Read the device plugin's log and look for Xid errors. Restart the plugin only once the GPUs are known to work.",
)
CAUSES.add(
    OutageReason.NOT_ADVERTISED.value,
    "The node has GPUs and advertises none, because no device plugin or DRA driver has registered them.",
    "Check the node's driver, container toolkit and device plugin pods, and that their DaemonSets tolerate its taints.",
)
CAUSES.add(
    OutageReason.MISSING.value,
    "The node advertises fewer GPUs than its labels say, than it had earlier, or than others of its instance type.",
    "Compare the GPUs that the driver lists, and look for Xid errors. A GPU that is off the bus needs a reboot.",
)
CAUSES.add(
    OutageReason.NOT_READY.value,
    "A GPU node is NotReady or unreachable.",
    "Read the node's Ready condition, then check that the machine is up and its kubelet is running.",
)
CAUSES.add(
    OutageReason.CORDONED.value,
    "A GPU node is cordoned, and no health agent reports a fault on it. This is taken to be planned work.",
    "Find out who cordoned the node, and uncordon it when their work is done.",
)
CAUSES.add(
    OutageReason.UNHEALTHY.value,
    "A node condition or taint reports a fault on a GPU node.",
    "Investigate and repair the node. Do not tolerate or remove the taint while the fault lasts.",
)
CAUSES.add(
    OutageReason.UPGRADE.value,
    "The GPU Operator's driver upgrade has failed on the node, or has stayed at one step for too long.",
    "Read the logs of the node's driver pod and of the GPU Operator, and fix what they report.",
)
CAUSES.add(
    OutageReason.MIG_CHANGE.value,
    "The MIG manager has stopped the node's device plugin for a change of layout, and has not finished the change.",
    "Read the MIG manager's log, fix what it reports, and restart its pod. It does not retry by itself.",
)
CAUSES.add(
    "unknown",
    "Reserved for lost GPUs that have none of the other causes. Every state of a Node currently has one.",
    "Describe the node, and read the device plugin's log.",
)
