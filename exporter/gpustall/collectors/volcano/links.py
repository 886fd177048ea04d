"""What causes Volcano's findings."""

from gpustall.analysis.gang_members import get_pod_group_name
from gpustall.domain.findings import Finding, Severity
from gpustall.domain.links import (
    ANYWHERE,
    BLAMED,
    SAME_OBJECT,
    SAME_WORKLOAD,
    SAME_WORKLOAD_AND_NODE,
    FindingMatcher,
    Link,
    needs_action,
)


def _is_persistent_blocker(finding: Finding) -> bool:
    return needs_action(finding) and finding.cause.name not in ("unknown", "gang_incomplete")


def _has_only_volcano_pods(finding: Finding) -> bool:
    pods = finding.waiting_pods
    return bool(pods) and all(pod.spec.scheduler == "volcano" or get_pod_group_name(pod) for pod in pods)


_STOPPED_SCHEDULERS = (
    FindingMatcher("volcano", ("scheduler_stalled",)),
    FindingMatcher("volcano", ("scheduler_panic",), lambda finding: finding.severity is Severity.CRITICAL),
)
_SILENT_SCHEDULER = FindingMatcher("volcano", ("log_silent",))
_INACTIVE_SCHEDULER = FindingMatcher("volcano", ("scheduler_stalled", "log_silent"))
_UNHANDLED_PODS = FindingMatcher("scheduling", ("no_scheduler",), _has_only_volcano_pods)
_UNPLACED_GANGS = FindingMatcher("volcano", ("gang_stuck", "partial_gang", "unknown"))
_QUEUE_CAUSES = ("queue_quota", "queue_unavailable")
_TOO_LARGE = FindingMatcher("volcano", ("not_enqueued", "cluster_overused"))

LINKS = (
    # Under the fault in the hierarchy, or the enqueued group that reserves what it needs.
    Link(FindingMatcher("volcano", ("not_enqueued", "gang_stuck")), FindingMatcher("volcano"), BLAMED, priority=1),
    Link(FindingMatcher("volcano", ("not_enqueued",)), FindingMatcher("volcano", ("enqueue_stalled",)), SAME_OBJECT),
    # Under the node or the pod that makes the group too large for the cluster.
    Link(_TOO_LARGE, FindingMatcher("capacity"), BLAMED),
    Link(_TOO_LARGE, FindingMatcher("scheduling", where=_is_persistent_blocker), BLAMED),
    # The pods' findings repeat what the group's finding says, without its remedy.
    Link(
        FindingMatcher("scheduling", (*_QUEUE_CAUSES, "unknown")),
        FindingMatcher("volcano", (*_QUEUE_CAUSES, "not_enqueued", "queue_not_leaf"), needs_action),
        SAME_WORKLOAD,
    ),
    Link(
        FindingMatcher("scheduling", (*_QUEUE_CAUSES, "unknown")),
        FindingMatcher("volcano", ("gang_stuck",), lambda finding: bool(finding.blames)),
        SAME_WORKLOAD,
    ),
    Link(
        FindingMatcher("volcano", ("gang_stuck", "partial_gang", "bind_failed")),
        FindingMatcher("scheduling", where=_is_persistent_blocker),
        SAME_WORKLOAD,
    ),
    Link(
        FindingMatcher("volcano", ("gang_stuck", "partial_gang")), FindingMatcher("admission"), SAME_WORKLOAD_AND_NODE
    ),
    Link(
        FindingMatcher("volcano", ("partial_gang",)),
        FindingMatcher("volcano", ("pod_creation_refused",)),
        SAME_WORKLOAD,
    ),
    *(Link(FindingMatcher("volcano", ("not_enqueued",)), scheduler, ANYWHERE) for scheduler in _STOPPED_SCHEDULERS),
    *(Link(_UNHANDLED_PODS, scheduler, ANYWHERE) for scheduler in (*_STOPPED_SCHEDULERS, _SILENT_SCHEDULER)),
    # The low priority keeps a gang that has a blocker of its own linked to that blocker.
    *(Link(_UNPLACED_GANGS, scheduler, ANYWHERE, priority=-2) for scheduler in _STOPPED_SCHEDULERS),
    Link(FindingMatcher("volcano", ("scheduler_stalled",)), FindingMatcher("volcano", ("scheduler_panic",)), ANYWHERE),
    # Under the scheduler's own pod, if that cannot run.
    *(Link(_INACTIVE_SCHEDULER, FindingMatcher(name), BLAMED, priority=-1) for name in ("scheduling", "startup")),
    Link(FindingMatcher("volcano", ("gang_stuck",)), FindingMatcher("capacity"), BLAMED, priority=-1),
)
