"""What causes the scheduling findings."""

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.domain.findings import Finding
from gpustall.domain.links import BLAMED, SAME_WORKLOAD, FindingMatcher, Link, needs_action

_INCOMPLETE_GANG = FindingMatcher("scheduling", (WaitCause.GANG_INCOMPLETE,))


def _has_idle_pods(finding: Finding) -> bool:
    return bool(finding.idle_pods)


LINKS = (
    # The startup collector declares the link to a pod that holds the GPUs.
    Link(FindingMatcher("scheduling"), FindingMatcher("capacity"), BLAMED, priority=1),
    # Under the stuck gang that holds the nodes.
    Link(FindingMatcher("scheduling"), FindingMatcher("scheduling", where=_has_idle_pods), BLAMED),
    Link(_INCOMPLETE_GANG, FindingMatcher("admission", where=needs_action), SAME_WORKLOAD),
    Link(_INCOMPLETE_GANG, FindingMatcher("volcano", ("pod_creation_refused",)), SAME_WORKLOAD),
)
