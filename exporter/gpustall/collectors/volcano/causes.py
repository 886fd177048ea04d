"""Why Volcano does not start work."""

from gpustall.domain.findings import Causes

CAUSES = Causes("volcano")

GANG_STUCK = CAUSES.add(
    "gang_stuck",
    "Volcano cannot place enough of a PodGroup's pods at once, and waiting will not help.",
    "Fix the reason that the blocking pod cannot be scheduled.",
)
PARTIAL_GANG = CAUSES.add(
    "partial_gang",
    "Some of a PodGroup's pods have nodes, but fewer than minMember, so the job cannot make progress.",
    "Fix the reason that the other pods are not running. Restarting the job frees its GPUs, but loses unsaved work.",
)
NOT_ENQUEUED = CAUSES.add(
    "not_enqueued",
    "Volcano has not enqueued a PodGroup, so it tries no node, and a Volcano Job has no pods yet.",
    "Compare the PodGroup's minResources with its queue and the cluster. Its events may give Volcano's reason.",
)
QUEUE_QUOTA = CAUSES.add(
    "queue_quota",
    "The queue's capability or fair share does not allow the PodGroup's pods.",
    "If the job requests more than the queue can ever use, request less or raise the queue's limit. Otherwise wait.",
)
QUEUE_UNAVAILABLE = CAUSES.add(
    "queue_unavailable",
    "A PodGroup was enqueued, and its queue has since been closed or deleted.",
    "Open or create the queue, or submit the job to another queue.",
)
QUEUE_NOT_LEAF = CAUSES.add(
    "queue_not_leaf",
    "A PodGroup is in a queue that has child queues. With hierarchical queues, this stops scheduling in every queue.",
    "Delete that job, and submit it again to a queue that has no children.",
)
QUEUE_HIERARCHY_INVALID = CAUSES.add(
    "queue_hierarchy_invalid",
    "The capacity plugin rejects the queue hierarchy, which stops scheduling in every queue.",
    "Correct the queue that the error names. Its parent must exist, and its limits must fit within the parent's.",
)
ENQUEUE_STALLED = CAUSES.add(
    "enqueue_stalled",
    "Volcano enqueues nothing, although PodGroups in several queues or namespaces fit in the free capacity.",
    "Read the errors in the scheduler's log, and check the plugins in its configuration.",
)
CLUSTER_OVERUSED = CAUSES.add(
    "cluster_overused",
    "The overcommit plugin does not enqueue a PodGroup, because the cluster has less left than its minResources.",
    "Wait for other jobs to finish, add nodes, or request less.",
)
BIND_FAILED = CAUSES.add(
    "bind_failed",
    "Volcano finds a node for a pod, but binding the pod or its volumes fails.",
    "Fix what the error names, which is often an admission policy, a webhook or a volume.",
)
POD_CREATION_REFUSED = CAUSES.add(
    "pod_creation_refused",
    "The API server refuses to create a Volcano Job's pods. After too many retries the controller terminates the Job.",
    "Fix what the error names, which is often a ResourceQuota. If the Job was terminated, submit it again.",
)
SCHEDULER_PANIC = CAUSES.add(
    "scheduler_panic",
    "The Volcano scheduler crashed with a Go panic.",
    "Read the stack trace in the previous container's log, and check whether a later Volcano release fixes it.",
)
SCHEDULER_STALLED = CAUSES.add(
    "scheduler_stalled",
    "The Volcano scheduler completes no scheduling cycles. It hangs, cannot become the leader, or is not running.",
    "Read the end of its log and check the leader lease. If it hangs, restart it.",
)
LOG_LEVEL_TOO_LOW = CAUSES.add(
    "log_level_too_low",
    "The scheduler's log level is below 3, so gpustall cannot count cycles, commits or discards.",
    "Set custom.scheduler_log_level to 3 in Volcano's Helm values, or -v=3 in the scheduler's arguments.",
)
LOG_SILENT = CAUSES.add(
    "log_silent",
    "The scheduler's log shows no cycles. Either the scheduler hangs or its log level is below 3.",
    "If volcano_e2e_scheduling_latency_milliseconds_count is increasing, set -v=3. If not, restart the scheduler.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "Volcano rolls a PodGroup back in every cycle, and gpustall cannot tell whether waiting will help.",
    "For an exact cause, give gpustall the cluster's pods and nodes as well.",
)

# Each of these stops every queue, while the scheduler goes on cycling.
BLOCK_ALL_QUEUES = (QUEUE_NOT_LEAF, QUEUE_HIERARCHY_INVALID, ENQUEUE_STALLED)
