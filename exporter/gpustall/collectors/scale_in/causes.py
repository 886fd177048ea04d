"""Why a scale-in may remove busy pods first."""

from gpustall.domain.findings import Causes

CAUSES = Causes("scale_in")
UNIFORM_COST = CAUSES.add(
    "uniform_cost",
    "Busy and idle pods have the same deletion cost, so a scale-in can remove busy pods first.",
    "Fix the probe or controller that should lower the cost of idle pods. A cost in the template hides a failure.",
)
MISSING_COST = CAUSES.add(
    "missing_cost",
    "Some pods have no deletion cost. It counts as 0, so a scale-in can remove a busy pod before an idle one.",
    "Fix the probe or controller that should write the cost. Give idle pods a negative cost, so that they go first.",
)
INVERTED_COST = CAUSES.add(
    "inverted_cost",
    "Busy pods have a lower deletion cost than idle ones, and the lowest cost is removed first.",
    "Give idle pods the lower cost, and check that costs are updated when a pod takes or ends work.",
)
COST_IGNORED = CAUSES.add(
    "cost_ignored",
    "The pods' deletion costs are under a key that their controller does not read, or it reads no cost at all.",
    "Write the annotation that the controller reads. A StatefulSet reads none: use a Deployment or a CloneSet.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "Busy pods have no higher deletion cost than idle ones, and the controller's deletion order is not known.",
    "Find out how the controller picks pods to remove, and give idle pods the lower cost if it reads one.",
)
MARKED_NONE = CAUSES.add(
    "probe_marked_none",
    "A PodProbeMarker has marked none of the pods that it selects.",
    "Check the probe's container name and command, and that kruise-daemon runs on the pods' nodes.",
)
