"""The KEDA collector's metrics. `kind` is ScaledObject or ScaledJob."""

from gpustall.core.metrics import Metrics

METRICS = Metrics()
_SCALER_LABELS = ("namespace", "kind", "name")

SCALERS = METRICS.gauge("gpustall_keda_scalers", "Number of ScaledObjects and ScaledJobs.", "kind", additive=True)
READY = METRICS.gauge(
    "gpustall_keda_ready",
    "1 if KEDA reports Ready=True, otherwise 0. A Ready scaler can still be broken.",
    *_SCALER_LABELS,
)
CONDITION = METRICS.gauge(
    "gpustall_keda_condition",
    "1 for each condition in the scaler's status (Ready, Active, Fallback, Paused, HPAActive).",
    *_SCALER_LABELS,
    "condition",
    "status",
    "reason",
)
PAUSED = METRICS.gauge("gpustall_keda_paused", "1 if an annotation pauses all scaling, otherwise 0.", *_SCALER_LABELS)
PROBLEM = METRICS.gauge(
    "gpustall_keda_problem",
    "1 for each problem that gpustall found with the scaler. Some causes are only warnings: see gpustall_keda_blocked.",
    *_SCALER_LABELS,
    "cause",
)
BLOCKED = METRICS.gauge(
    "gpustall_keda_blocked",
    "1 if the scaler has a problem that stops it from scaling, and 0 if the checks that could run found none.",
    *_SCALER_LABELS,
)
UNCHECKED = METRICS.gauge(
    "gpustall_keda_unchecked",
    "1 for each check (target, query, hpa) that gpustall could not run. This is not a problem with the scaler.",
    *_SCALER_LABELS,
    "check",
)
PARTITION_INFO = METRICS.gauge(
    "gpustall_keda_partition_info", "1 for each Slurm partition that the scaler serves.", *_SCALER_LABELS, "partition"
)
TARGET_INFO = METRICS.gauge(
    "gpustall_keda_target_info",
    "1 for the workload that the scaler scales.",
    *_SCALER_LABELS,
    "workload",
    "workload_type",
)
TARGET_REPLICAS = METRICS.gauge(
    "gpustall_keda_target_replicas", "Desired replicas of the target, from its scale subresource.", *_SCALER_LABELS
)
MAX_REPLICAS = METRICS.gauge(
    "gpustall_keda_max_replicas", "The scaler's maxReplicaCount, or KEDA's default.", *_SCALER_LABELS
)
QUERY_VALUE = METRICS.gauge(
    "gpustall_keda_query_value",
    "Latest result of a trigger's query, as run by gpustall. Absent unless it was one number. Triggers count from 0.",
    *_SCALER_LABELS,
    "trigger",
)
