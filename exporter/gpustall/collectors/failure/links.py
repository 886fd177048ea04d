"""Links failures to the crash loops that they cause, and to the faults that cause them."""

from collections.abc import Hashable, Iterable

from gpustall.analysis.capacity import OutageReason
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.records import LOG_SUBJECT
from gpustall.domain.findings import Cause, Finding
from gpustall.domain.links import BLAMED, SAME_WORKLOAD, FindingMatcher, Join, Link, list_pod_references, needs_action


def _match_causes(*failure_causes: Cause) -> FindingMatcher:
    return FindingMatcher("failure", tuple(cause.name for cause in failure_causes))


def _list_explained_keys(finding: Finding) -> Iterable[Hashable]:
    """A supplied log explains a failure that has no cause of its own, a hang until a deadline, or the same cause."""
    is_vague = finding.cause in (causes.NONZERO_EXIT, causes.KILLED_BY_SIGNAL, causes.DEADLINE_EXCEEDED, causes.UNKNOWN)
    return [(reference, None if is_vague else finding.cause) for reference in finding.objects]


def _list_log_keys(finding: Finding) -> Iterable[Hashable]:
    return [(reference, cause) for reference in finding.objects for cause in (None, finding.cause)]


_SAME_POD = Join(list_pod_references, list_pod_references)
_SYMPTOMS = ("crash_loop", "init_failing", "not_ready")
_BLOCKED_START = FindingMatcher("startup", where=lambda finding: finding.cause.name not in _SYMPTOMS)
_PEER_ERRORS = FindingMatcher(
    "failure", _match_causes(*causes.PEER_CAUSES).causes, lambda finding: not finding.is_terminal
)
_STALLED_ROLLOUT = _match_causes(causes.PROGRESS_DEADLINE_EXCEEDED)
_GPU_FAULTS = (OutageReason.UNALLOCATABLE, OutageReason.MISSING, OutageReason.UNHEALTHY)

LINKS = (
    Link(FindingMatcher("startup", _SYMPTOMS), FindingMatcher("failure", where=needs_action), _SAME_POD),
    Link(
        FindingMatcher("failure", where=lambda finding: finding.subject != LOG_SUBJECT),
        FindingMatcher("failure", where=lambda finding: finding.subject == LOG_SUBJECT),
        Join(_list_explained_keys, _list_log_keys),
    ),
    # A rank cannot reach a peer that has not started.
    Link(_PEER_ERRORS, _BLOCKED_START, SAME_WORKLOAD, priority=1),
    Link(
        _match_causes(*causes.PEER_CAUSES),
        FindingMatcher("startup", ("node_lost", "terminating_node_lost")),
        SAME_WORKLOAD,
        priority=1,
    ),
    Link(_PEER_ERRORS, FindingMatcher("scheduling"), SAME_WORKLOAD, priority=1),
    Link(
        _match_causes(causes.OUT_OF_MEMORY, causes.EVICTED, causes.NODE_LOST),
        FindingMatcher("startup", ("out_of_memory", "evicted_repeatedly", "node_lost", "terminating_node_lost")),
        _SAME_POD,
    ),
    Link(_match_causes(causes.NODE_LOST), FindingMatcher("capacity", (OutageReason.NOT_READY,)), BLAMED, priority=-1),
    Link(
        _match_causes(causes.GPU_HARDWARE_ERROR, causes.GPU_NOT_VISIBLE),
        FindingMatcher("capacity", _GPU_FAULTS),
        BLAMED,
    ),
    Link(_match_causes(causes.NODE_LOST), FindingMatcher("slurm_queue"), BLAMED, priority=-1),
    *(Link(_STALLED_ROLLOUT, FindingMatcher(name), SAME_WORKLOAD) for name in ("startup", "admission", "creation")),
    # It queues again after each preemption.
    Link(
        FindingMatcher("kueue", ("queue_quota_in_use", "requeue_backoff"), lambda finding: finding.count == 1),
        FindingMatcher("failure", (causes.PREEMPTED.name,), needs_action),
        SAME_WORKLOAD,
    ),
)
