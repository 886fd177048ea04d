"""Links an unschedulable pod to the provisioning finding for the same pod."""

from gpustall.analysis.scale_ups import ScaleUpState
from gpustall.domain.findings import Finding
from gpustall.domain.links import BLAMED, SAME_OBJECT, FindingMatcher, Link, needs_action

_REFUSED = FindingMatcher("provisioning", (ScaleUpState.NO_TYPE_FITS, ScaleUpState.LIMIT_REACHED), needs_action)


def _explains_wait(finding: Finding) -> bool:
    """Returns False for an unrecognised refusal of a pod that only queues."""
    return needs_action(finding) or finding.cause.name != ScaleUpState.UNKNOWN


LINKS = (
    # The node has joined, and is the one that offers no GPUs or is NotReady.
    Link(FindingMatcher("provisioning"), FindingMatcher("capacity"), BLAMED, priority=1),
    Link(FindingMatcher("scheduling"), FindingMatcher("provisioning", where=_explains_wait), SAME_OBJECT),
    # This applies only if the pod's finding has another cause, such as a broken node, since it would close a cycle.
    Link(_REFUSED, FindingMatcher("scheduling"), SAME_OBJECT, priority=-2),
)
