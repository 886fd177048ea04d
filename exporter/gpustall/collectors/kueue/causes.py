"""Why Kueue does not admit a Workload."""

from gpustall.domain.findings import Causes

CAUSES = Causes("kueue")

QUOTA_IN_USE = CAUSES.add(
    "queue_quota_in_use",
    "The Workload fits its ClusterQueue's quota, and other Workloads are using that quota. Waiting helps if they end.",
    "Wait for other Workloads to finish. If they are services, scale one in or raise the quota.",
)
ROLLOUT_DEADLOCK = CAUSES.add(
    "rollout_deadlock",
    "A Deployment's new pod waits for quota that its old pods hold, and they stop only once it is ready.",
    "Set maxSurge to 0 and maxUnavailable to 1, or raise the quota by one pod.",
)
QUOTA_TOO_SMALL = CAUSES.add(
    "queue_quota_too_small",
    "The Workload asks for more than its ClusterQueue can ever give, including what the queue may borrow.",
    "Submit it with a smaller request or to a larger queue, or raise the quota if the cluster has the capacity.",
)
NO_MATCHING_FLAVOR = CAUSES.add(
    "no_matching_flavor",
    "The pods' node selector, affinity, tolerations or topology request rule out every ResourceFlavor of the queue.",
    "Compare the pod template with the flavors. Correct the template, or use a queue that has a suitable flavor.",
)
NOT_COVERED = CAUSES.add(
    "resource_not_covered",
    "The pods request a resource for which the ClusterQueue has no quota.",
    "Add the resource to the ClusterQueue's resourceGroups, or remove the request.",
)
TOPOLOGY_NO_FIT = CAUSES.add(
    "topology_no_fit",
    "No topology domain, such as a rack, has room for the pods. Waiting helps only if a domain is large enough.",
    "Compare the request with the size of the domains, and check for nodes that are out of service.",
)
NAMESPACE_NOT_ALLOWED = CAUSES.add(
    "namespace_not_allowed",
    "The ClusterQueue's namespaceSelector does not select the namespace. A missing selector selects none.",
    "Label the namespace or change the selector, if the namespace is meant to use this queue.",
)
LIMIT_RANGE = CAUSES.add(
    "limit_range",
    "The pods' requests are outside a LimitRange of the namespace, which Kueue checks before it reserves quota.",
    "Submit the job with requests inside the LimitRange, or change the LimitRange.",
)
INVALID = CAUSES.add(
    "workload_invalid",
    "Kueue refuses the pod template, for example because a request exceeds its limit.",
    "Correct what Kueue's message names, and submit the job again.",
)
QUEUE_MISSING = CAUSES.add(
    "queue_missing",
    "The Workload's LocalQueue, or the ClusterQueue that it points to, does not exist.",
    "Correct the kueue.x-k8s.io/queue-name label, or create the queue.",
)
QUEUE_STOPPED = CAUSES.add(
    "queue_stopped",
    "The LocalQueue or ClusterQueue has a stopPolicy. This is taken to be planned.",
    "Find out why the queue was stopped, and set its stopPolicy to None when that work is done.",
)
QUEUE_MISCONFIGURED = CAUSES.add(
    "queue_misconfigured",
    "The ClusterQueue is inactive because a ResourceFlavor, AdmissionCheck or Topology is missing or unusable.",
    "Fix what the ClusterQueue's Active condition names. One missing flavor stops the whole queue.",
)
BLOCKED_BY_HEAD = CAUSES.add(
    "blocked_by_queue_head",
    "The ClusterQueue is StrictFIFO, and the Workload at its head has not been admitted.",
    "See the finding for the head. If the head can never be admitted, fix or deactivate it.",
)
CHECK_PENDING = CAUSES.add(
    "admission_check_pending",
    "Quota is reserved, and an admission check, such as a ProvisioningRequest or MultiKueue, has not passed.",
    "Read the check's message, and check that its controller is running.",
)
GATED = CAUSES.add(
    "admission_gated",
    "Another controller holds the Workload with the kueue.x-k8s.io/admission-gated-by annotation.",
    "Check the controller that the annotation names.",
)
ADMISSION_ERROR = CAUSES.add(
    "admission_error",
    "Kueue's attempt to admit the Workload ended with an error, which it retries.",
    "Read the error in the Workload's conditions, and Kueue's log if the error repeats.",
)
WAITING_FOR_PODS_READY = CAUSES.add(
    "waiting_for_pods_ready",
    "Kueue admits nothing more until the pods of every admitted Workload are ready (waitForPodsReady.blockAdmission).",
    "Find the admitted Workload whose pods are not ready, and fix what holds them up.",
)
REQUEUE_BACKOFF = CAUSES.add(
    "requeue_backoff",
    "Kueue evicted the Workload, usually because its pods were not ready in time, and delays the next attempt.",
    "Find out why the pods did not become ready. Their Events outlast them by an hour.",
)
DEACTIVATED = CAUSES.add(
    "deactivated",
    "Kueue deactivated the Workload: an admission check rejected it, or it ran out of retries or execution time.",
    "Fix the reason, then set the Workload's spec.active to true. Delete the job if it is no longer needed.",
)
PODS_MISSING = CAUSES.add(
    "pod_group_not_replaced",
    "Kueue evicted a pod group, and admits it again only when its pods have been replaced. Nothing replaces bare pods.",
    "Delete the group's Workload, and submit the group again.",
)
NOT_CREATED = CAUSES.add(
    "workload_not_created",
    "A suspended Job with a queue label, or a pod that Kueue gates, has no Workload.",
    "Look for a missing WorkloadPriorityClass or an incomplete pod group, then read Kueue's log.",
)
CONTROLLER_DOWN = CAUSES.add(
    "queue_controller_down",
    "Kueue's controller is not working, so nothing is admitted and the Workloads' statuses are out of date.",
    "Check the kueue-controller-manager pods and their logs.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "Kueue gives no reason, or one that gpustall does not recognise. The finding quotes it.",
    "Describe the Workload and its ClusterQueue, and read Kueue's log.",
)

# Faults that are the same for every namespace.
CLUSTER_WIDE = (QUEUE_MISCONFIGURED, CONTROLLER_DOWN)
