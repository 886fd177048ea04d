"""What causes Kueue's findings, and what they cause."""

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.collectors.kueue.causes import CONTROLLER_DOWN, PODS_MISSING
from gpustall.collectors.kueue.liveness import is_webhook_failure
from gpustall.domain.findings import Outlook
from gpustall.domain.links import ANYWHERE, BLAMED, SAME_OBJECT, FindingMatcher, Join, Link, list_pod_references

_CONTROLLER_DOWN = FindingMatcher("kueue", (CONTROLLER_DOWN.name,))
_WAITING_WORKLOADS = FindingMatcher(
    "kueue",
    where=lambda finding: finding.cause is not CONTROLLER_DOWN and finding.effective_outlook is not Outlook.DELIBERATE,
)
_KUEUE_WEBHOOK_FAILURE = FindingMatcher(
    "creation", ("webhook_unavailable",), lambda finding: any(map(is_webhook_failure, finding.evidence))
)
_TERMINATING_PODS = FindingMatcher("startup", where=lambda finding: finding.cause.name.startswith("terminating_"))
# Unlike BLAMED, this does not join a blamed node to the unrelated pods that are stuck on it.
_WAITS_FOR_POD = Join(lambda finding: finding.blames, list_pod_references)

LINKS = (
    Link(FindingMatcher("scheduling", (WaitCause.SCHEDULING_GATE,)), FindingMatcher("kueue"), SAME_OBJECT),
    Link(FindingMatcher("kueue"), FindingMatcher("kueue"), BLAMED),
    Link(FindingMatcher("kueue"), FindingMatcher("capacity"), BLAMED),
    Link(FindingMatcher("kueue"), _TERMINATING_PODS, _WAITS_FOR_POD),
    # Kueue's finalizer keeps the pods of a group, and so its Workload, until they are replaced.
    Link(FindingMatcher("kueue", (PODS_MISSING.name,)), _TERMINATING_PODS, SAME_OBJECT),
    Link(_KUEUE_WEBHOOK_FAILURE, _CONTROLLER_DOWN, ANYWHERE),
    Link(_CONTROLLER_DOWN, FindingMatcher("scheduling"), BLAMED),
    Link(_CONTROLLER_DOWN, FindingMatcher("startup"), BLAMED),
    # No Workload is admitted, and no status is updated, while the controller is down.
    Link(_WAITING_WORKLOADS, _CONTROLLER_DOWN, ANYWHERE, priority=-1),
)
