"""The Volcano collector's series."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()

_LEVEL_3 = "Absent when the scheduler's log level is below 3."

STATEMENTS = METRICS.counter(
    "gpustall_volcano_statements_total",
    f"Commit and discard lines in the scheduler's log, from all actions and dry runs. {_LEVEL_3}",
    "operation",
)
ALLOCATIONS = METRICS.counter(
    "gpustall_volcano_allocations_total",
    "Results of the allocate action, comparable across Volcano versions: committed, empty (a commit with no pods), "
    f"discarded, or failed (a topology attempt that ends without a commit). {_LEVEL_3}",
    "queue",
    "result",
)
SESSIONS = METRICS.counter("gpustall_volcano_sessions_total", f"Scheduling cycles started. {_LEVEL_3}")
SESSION_SECONDS = METRICS.counter(
    "gpustall_volcano_session_seconds_total", f"Time spent in completed scheduling cycles. {_LEVEL_3}"
)
LAST_SESSION = METRICS.gauge(
    "gpustall_volcano_last_session_timestamp_seconds", f"Unix time at which the last scheduling cycle ended. {_LEVEL_3}"
)
LAST_SESSION_DURATION = METRICS.gauge(
    "gpustall_volcano_last_session_duration_seconds", f"Duration of the last completed scheduling cycle. {_LEVEL_3}"
)
BINDS = METRICS.counter(
    "gpustall_volcano_binds_total",
    "Pod bindings sent to the API server, by result: success (absent below log level 3) or error.",
    "result",
)
EVICTIONS = METRICS.counter(
    "gpustall_volcano_evictions_total", f"Pods evicted, by the action that evicted them. {_LEVEL_3}", "action"
)
PREDICATE_FAILURES = METRICS.counter(
    "gpustall_volcano_predicate_failures_total",
    f"Times that a node was ruled out for a pod, including pods that fit on another node. {_LEVEL_3}",
    "cause",
)
QUEUE_OVERUSED = METRICS.counter(
    "gpustall_volcano_queue_overused_total",
    f"Times that allocate skipped a queue as overused, including queues with no pending pods. {_LEVEL_3}",
    "queue",
)
QUEUE_REFUSALS = METRICS.counter(
    "gpustall_volcano_queue_refusals_total",
    f"Times that allocate skipped a pod because its queue did not allow it. {_LEVEL_3}",
    "queue",
)
CLUSTER_REFUSALS = METRICS.counter(
    "gpustall_volcano_cluster_overused_total",
    "Times that a PodGroup was not enqueued because the cluster is overused. Requires log level 4. "
    "Absent until it first happens.",
)
POD_CREATION_ERRORS = METRICS.counter(
    "gpustall_volcano_pod_creation_errors_total", "Failed attempts by the Volcano controller to create a pod."
)
DROPPED_JOBS = METRICS.counter(
    "gpustall_volcano_dropped_jobs_total", "Volcano Jobs that the controller terminated after too many retries."
)
WEBHOOK_DENIALS = METRICS.counter(
    "gpustall_volcano_webhook_denials_total",
    "Requests that Volcano's admission webhook denied. Requires its log level to be 5, or 3 in Volcano 1.7.",
    "reason",
)
PANICS = METRICS.counter("gpustall_volcano_panics_total", "Go panics in a Volcano component's log.", "component")
LOG_LINES = METRICS.counter(
    "gpustall_volcano_log_lines_total",
    "Log lines read, by severity (none for a line without a header). Volcano logs some routine events as errors.",
    "component",
    "severity",
)
LOG_GAPS = METRICS.counter("gpustall_volcano_log_gaps_total", "Times that log lines may have been lost.", "component")
LOG_LAG = METRICS.gauge(
    "gpustall_volcano_log_lag_seconds", "How far gpustall lags behind the end of the log.", "component"
)

SCHEDULER_STATE = METRICS.gauge(
    "gpustall_volcano_scheduler_state",
    "1 for the scheduler's current state: cycling, starting, standby, reader_behind, scheduler_panic, "
    "scheduler_stalled, log_level_too_low or log_silent. Absent while the log cannot be read.",
    "state",
)
LAST_PROGRESS = METRICS.gauge(
    "gpustall_volcano_last_progress_timestamp_seconds",
    "Unix time at which a PodGroup last became Inqueue or Running. This works at any log level.",
)
POD_GROUP_COUNT = METRICS.gauge(
    "gpustall_volcano_podgroups", "PodGroups by queue and phase.", "queue", "phase", additive=True
)
WAITING = METRICS.gauge(
    "gpustall_volcano_waiting_podgroups",
    "PodGroups that are not enqueued or have unscheduled pods. 0 for an idle queue.",
    "queue",
    additive=True,
)
OLDEST_WAIT = METRICS.gauge(
    "gpustall_volcano_oldest_waiting_timestamp_seconds",
    "Unix time at which the queue's longest-waiting PodGroup began to wait.",
    "queue",
)
IDLE_GPUS = METRICS.gauge(
    "gpustall_volcano_partial_gang_gpus",
    "GPU devices held by PodGroups that have fewer than minMember pods on nodes.",
    "queue",
    additive=True,
)
PROBLEM = METRICS.gauge(
    "gpustall_volcano_problem",
    "PodGroups affected by each cause. A problem of the scheduler itself has the value 1 and no queue.",
    "queue",
    "cause",
    additive=True,
)
STUCK = METRICS.gauge(
    "gpustall_volcano_stuck_podgroups",
    "PodGroups that will not start by waiting, by workload. The node label is set if a node rejects their pods.",
    "namespace",
    "workload",
    "workload_type",
    "queue",
    "cause",
    "node",
    additive=True,
)

LEVEL_3_COUNTERS = (
    STATEMENTS,
    ALLOCATIONS,
    SESSIONS,
    SESSION_SECONDS,
    EVICTIONS,
    PREDICATE_FAILURES,
    QUEUE_OVERUSED,
    QUEUE_REFUSALS,
    CLUSTER_REFUSALS,
)
