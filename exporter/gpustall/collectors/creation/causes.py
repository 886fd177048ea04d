"""Why a controller has not created its pods."""

from gpustall.collectors.creation.creation_errors import RefusalCause
from gpustall.domain.findings import Causes

CAUSES = Causes("creation")

QUOTA_TOO_SMALL = CAUSES.add(
    RefusalCause.QUOTA_TOO_SMALL.value,
    "One pod, or an object that it needs, requests more than a ResourceQuota's whole limit, or no quota covers it.",
    "Raise the quota or request less. Waiting does not help.",
)
QUOTA_EXHAUSTED = CAUSES.add(
    RefusalCause.QUOTA_EXHAUSTED.value,
    "A pod fits in a ResourceQuota, but too much of the quota is in use.",
    "Wait if other workloads use the quota. If the workload's own pods use it, raise the quota or run fewer pods.",
)
QUOTA_REQUIRES_LIMITS = CAUSES.add(
    RefusalCause.QUOTA_REQUIRES_LIMITS.value,
    "A ResourceQuota on CPU or memory requires a request or limit that a container does not set.",
    "Set the request or limit on every container, including init containers, or add a LimitRange with defaults.",
)
LIMIT_RANGE = CAUSES.add(
    RefusalCause.LIMIT_RANGE.value,
    "A request or limit is outside the range that the namespace's LimitRange allows.",
    "Change the workload's resources, or the LimitRange.",
)
POD_INVALID = CAUSES.add(
    RefusalCause.POD_INVALID.value,
    "The pod fails validation. A common reason is a LimitRange whose default limit is below the pod's request.",
    "Correct the field that the error names.",
)
POD_SECURITY = CAUSES.add(
    RefusalCause.POD_SECURITY.value,
    "Pod Security admission, OpenShift's SecurityContextConstraints or a PodSecurityPolicy rejects the pod.",
    "Remove the privileges that the error lists, or run the workload in a namespace that allows them.",
)
SERVICE_ACCOUNT_MISSING = CAUSES.add(
    RefusalCause.SERVICE_ACCOUNT_MISSING.value,
    "The pod's ServiceAccount does not exist in its namespace.",
    "Create the ServiceAccount, or correct serviceAccountName.",
)
PRIORITY_CLASS_MISSING = CAUSES.add(
    RefusalCause.PRIORITY_CLASS_MISSING.value,
    "The pod's PriorityClass does not exist.",
    "Correct priorityClassName, or install the PriorityClass.",
)
RUNTIME_CLASS_MISSING = CAUSES.add(
    RefusalCause.RUNTIME_CLASS_MISSING.value,
    "The pod's RuntimeClass does not exist.",
    "Correct runtimeClassName, or install the RuntimeClass.",
)
POLICY_DENIED = CAUSES.add(
    RefusalCause.POLICY_DENIED.value,
    "An admission webhook, such as Kyverno or Gatekeeper, or an admission policy denies the pod.",
    "Change the workload as the policy's message says, or ask the policy's owner for an exception.",
)
WEBHOOK_UNAVAILABLE = CAUSES.add(
    RefusalCause.WEBHOOK_UNAVAILABLE.value,
    "The API server cannot call an admission webhook whose failurePolicy is Fail, so it refuses every matching pod.",
    "Restore the webhook's server. If it was uninstalled, delete the webhook configuration that it left behind.",
)
QUEUE_MISSING = CAUSES.add(
    "queue_missing",
    "A Volcano Job names a queue that does not exist, so it gets no PodGroup and no pods.",
    "Create the queue or correct spec.queue, then submit the Job again.",
)
VOLCANO_CONTROLLER_DOWN = CAUSES.add(
    "volcano_controller_down",
    "Volcano's controller manager does not process new Jobs, so they get no status, PodGroup or pods.",
    "Check the volcano-controllers pod and its log.",
)
CHILDREN_NOT_CREATED = CAUSES.add(
    "children_not_created",
    "An operator's object, such as a TrainJob or a RayCluster, is not suspended and has no child objects.",
    "Check that the operator runs, and search its log for the object's name.",
)
LEADER_NOT_SCHEDULED = CAUSES.add(
    RefusalCause.LEADER_NOT_SCHEDULED.value,
    "With exclusive placement, JobSet's webhook refuses a Job's other pods until its first pod has a node.",
    "Find out why the Job's first pod is Pending. The pod template needs no change for this refusal.",
)
UNKNOWN = CAUSES.add(
    RefusalCause.UNKNOWN.value,
    "A controller lacks pods, and its error is not recognised or no Event gives one.",
    "Read the controller's Events and conditions.",
)

# One fault of these blocks workloads in any namespace, and is one finding.
CLUSTER_WIDE = (WEBHOOK_UNAVAILABLE, VOLCANO_CONTROLLER_DOWN)
