"""Links refused pods to the findings that they cause, and a stopped controller to its pod."""

from gpustall.domain.links import BLAMED, SAME_OBJECT, SAME_WORKLOAD, FindingMatcher, Link

_REFUSED = FindingMatcher("creation")
_CLAIM_REFUSED = FindingMatcher("creation", where=lambda finding: bool(finding.waiting_pods))
_FAILING_WEBHOOK = FindingMatcher("creation", ("webhook_unavailable",))
_STOPPED_CONTROLLER = FindingMatcher("creation", ("volcano_controller_down",))
_FOLLOWERS = FindingMatcher("creation", ("leader_not_scheduled",))

LINKS = (
    Link(_FOLLOWERS, FindingMatcher("scheduling"), BLAMED, priority=3),
    # Each webhook's finding blames its Service, which is the only object of the aggregate finding.
    Link(_FAILING_WEBHOOK, _FAILING_WEBHOOK, BLAMED, priority=1),
    *(Link(_STOPPED_CONTROLLER, FindingMatcher(name), BLAMED) for name in ("scheduling", "startup")),
    # The priority puts these before the links between Volcano's and the scheduler's own findings.
    Link(FindingMatcher("volcano", ("pod_creation_refused", "partial_gang")), _REFUSED, SAME_WORKLOAD, priority=2),
    Link(FindingMatcher("scheduling", ("gang_incomplete",)), _REFUSED, SAME_WORKLOAD, priority=2),
    Link(
        FindingMatcher("scheduling", ("dra", "volume_missing", "volume_unbound", "no_scheduler", "unknown")),
        _CLAIM_REFUSED,
        SAME_OBJECT,
        priority=2,
    ),
    # The low priority keeps a gang that has a blocker of its own linked to that blocker.
    Link(FindingMatcher("volcano", ("gang_stuck",)), _REFUSED, SAME_WORKLOAD, priority=-1),
    Link(FindingMatcher("keda", ("stuck_at_zero", "unknown")), _REFUSED, SAME_WORKLOAD, priority=1),
)
