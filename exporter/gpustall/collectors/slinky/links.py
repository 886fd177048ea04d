"""Links a worker's stuck drain to its broken Kubernetes node."""

from gpustall.analysis.capacity import OutageReason
from gpustall.collectors.slinky import causes
from gpustall.domain.links import BLAMED, FindingMatcher, Link

_STUCK_DRAINS = FindingMatcher("slinky", (causes.DRAIN_BLOCKED.name, causes.LEFT_DRAINED.name))
_BROKEN_NODES = FindingMatcher("capacity", where=lambda finding: finding.cause.name != OutageReason.CORDONED)

LINKS = (Link(_STUCK_DRAINS, _BROKEN_NODES, BLAMED),)
