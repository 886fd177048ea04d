"""Links idle and hung work to its causes."""

from collections.abc import Hashable, Iterable

from gpustall.analysis.capacity import OutageReason
from gpustall.analysis.node_incidents import is_single_node
from gpustall.collectors.activity import causes
from gpustall.collectors.activity.xids import XID_LOOKBACK_SECONDS
from gpustall.domain.findings import Finding, Severity
from gpustall.domain.links import BLAMED, SAME_NODE, SAME_WORKLOAD, FindingMatcher, Join, Link, needs_action
from gpustall.domain.pods import PODS

_HANG = FindingMatcher("activity", (causes.HANG_SUSPECTED.name,))
_XID = FindingMatcher("activity", (causes.GPU_XID_ERROR.name,))
_POD_FINDING = FindingMatcher("activity", where=lambda finding: bool(finding.namespace))
# The effect is about a pod or a Slurm job that held the GPU when the Xid occurred.
_HELD_THE_GPU = Join(lambda finding: finding.objects, lambda finding: finding.explains)
# The cause is a failed rank, and the effect is about the ranks that it left running.
_LEFT_RUNNING = Join(lambda finding: finding.objects, lambda finding: map(PODS.reference, finding.idle_pods))
_ONGOING_FAILURE = FindingMatcher("failure", where=lambda finding: needs_action(finding) and not finding.is_terminal)
# A probe that cannot reach a GPU may not know its UUID.
_UNIDENTIFIED_GPU_FAULT = FindingMatcher(
    "nvml",
    ("gpu_lost", "nvml_init", "no_gpus"),
    lambda finding: is_single_node(finding) and finding.severity is Severity.CRITICAL and not finding.explains,
)
_FATAL_XID = _XID._replace(where=lambda finding: finding.severity is Severity.CRITICAL)
_LOST_CAPACITY = FindingMatcher("capacity", (OutageReason.UNALLOCATABLE, OutageReason.UNHEALTHY), is_single_node)
# A node can report the loss this many minutes before the Xid reaches Prometheus.
_XID_DELAY_MINUTES = 5


def _list_minutes_after_xid(finding: Finding) -> Iterable[Hashable]:
    minute = int((finding.since or 0) // 60)
    minutes = range(minute - _XID_DELAY_MINUTES, minute + XID_LOOKBACK_SECONDS // 60 + _XID_DELAY_MINUTES)
    return [(finding.node, key) for key in (None, *minutes)]


# A loss that is known to be older than the Xid has another cause.
_FOLLOWS_XID = Join(
    lambda finding: [(finding.node, finding.since and int(finding.since // 60))], _list_minutes_after_xid
)

LINKS = (
    # The probe's finding is the root, because it lasts until the repair.
    Link(_XID, FindingMatcher("nvml", where=is_single_node), BLAMED),
    Link(_FATAL_XID, _UNIDENTIFIED_GPU_FAULT, SAME_NODE, priority=-1),
    # Below the link to the probe's finding.
    Link(_LOST_CAPACITY, _FATAL_XID, _FOLLOWS_XID, priority=-4),
    Link(FindingMatcher("failure"), _XID, _HELD_THE_GPU, priority=2),
    Link(_POD_FINDING, FindingMatcher("failure"), _LEFT_RUNNING, priority=1),
    Link(_HANG, _ONGOING_FAILURE, SAME_WORKLOAD),
    Link(_HANG, _XID, BLAMED, priority=2),
    # The ranks that run wait for one that does not.
    Link(_POD_FINDING, FindingMatcher("startup"), BLAMED),
    Link(_POD_FINDING, FindingMatcher("scheduling"), BLAMED),
)
