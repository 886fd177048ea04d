"""Why a scaler cannot scale, or will not scale as intended."""

from gpustall.domain.findings import Causes

CAUSES = Causes("keda")

OPERATOR_DOWN = CAUSES.add(
    "operator_down",
    "The KEDA operator is not running, or has stopped evaluating scalers. Their status is frozen and can look healthy.",
    "Check the operator's pods and logs. If it is running, restart it.",
)
STALE_DISCOVERY = CAUSES.add(
    "stale_discovery",
    "The target and its scale subresource exist, but the KEDA operator still requests an API version that was removed.",
    "Restart the KEDA operator. Editing or recreating the ScaledObject does not help.",
)
TARGET_MISSING = CAUSES.add(
    "target_missing",
    "The object named in scaleTargetRef does not exist in the ScaledObject's namespace.",
    "Create the target, or correct scaleTargetRef.name.",
)
CRD_MISSING = CAUSES.add(
    "crd_missing",
    "The cluster does not serve the target's kind in that API group.",
    "Install the CRD, or correct scaleTargetRef.apiVersion and kind.",
)
VERSION_NOT_SERVED = CAUSES.add(
    "version_not_served",
    "The target's kind is served, but not in the API version named in scaleTargetRef.",
    "Set scaleTargetRef.apiVersion to the served version, then restart the KEDA operator.",
)
NO_SCALE_SUBRESOURCE = CAUSES.add(
    "no_scale_subresource",
    "The target's kind has no scale subresource, so no autoscaler can resize it.",
    "Add the scale subresource to its CRD, or scale a kind that has one.",
)
CLUSTER_SCOPED_TARGET = CAUSES.add(
    "cluster_scoped_target",
    "The target's kind is cluster-scoped, and KEDA scales only namespaced objects.",
    "Point scaleTargetRef at a namespaced object. Restarting the operator does not help.",
)
COMPETING_SCALERS = CAUSES.add(
    "competing_scalers",
    "Several ScaledObjects have the same target, so each overwrites the replica count that the others set.",
    "Move all the triggers into one ScaledObject, then delete the others.",
)
STUCK_AT_ZERO = CAUSES.add(
    "stuck_at_zero",
    "KEDA reports Ready and should have started replicas, but the target stays at 0.",
    "Restart the KEDA operator, whose discovery cache goes stale when a CRD drops a version. Then read its logs.",
)
STUCK_PAUSED = CAUSES.add(
    "stuck_paused",
    "KEDA still reports Paused=True although no annotation pauses the scaler.",
    "Add the autoscaling.keda.sh/paused annotation and remove it again, so that KEDA reconciles the scaler.",
)
QUERY_EMPTY = CAUSES.add(
    "query_empty",
    "A trigger's query returns no usable value. By default KEDA treats that as 0, stays Ready and scales in.",
    "Correct the metric name and labels, or restore the scrape that supplies the metric.",
)
QUERY_MULTIPLE_SERIES = CAUSES.add(
    "query_multiple_series",
    "A trigger's query returns several series, and KEDA accepts only one.",
    "Aggregate the query: use max() for copies of one value, and sum() for parts of a total.",
)
QUERY_ERROR = CAUSES.add(
    "query_error",
    "Prometheus rejects a trigger's query, or the result has a type that KEDA cannot read.",
    "Correct the query so that it returns an instant vector with one series.",
)
CREDENTIALS_MISSING = CAUSES.add(
    "credentials_missing",
    "A trigger needs credentials, and its TriggerAuthentication, Secret or Secret key is missing.",
    "Create the missing TriggerAuthentication or Secret, then restart the KEDA operator.",
)
TRIGGER_ERROR = CAUSES.add(
    "trigger_error",
    "KEDA reports that a trigger is failing, and gpustall's query checks do not explain why.",
    "Read the KEDAScalerFailed events, and check that the KEDA operator can reach the trigger's source.",
)
FALLBACK = CAUSES.add(
    "fallback",
    "A trigger keeps failing, so the replica count comes from spec.fallback instead of demand. Ready stays True.",
    "Fix the failing trigger. The KEDAScalerFailed events say why it fails.",
)
HPA_FAILING = CAUSES.add(
    "hpa_failing",
    "The scaler's HorizontalPodAutoscaler cannot be created, cannot read its metrics, or cannot resize the target.",
    "Read the HPA's conditions, and check the metrics API that they name.",
)
INVALID_SPEC = CAUSES.add(
    "invalid_spec",
    "KEDA rejects the replica counts, a trigger, the scalingModifiers or a pause annotation.",
    "Correct the field that the finding names.",
)
NULL_READS_AS_ZERO = CAUSES.add(
    "null_reads_as_zero",
    "A warning: if a trigger's Slurm metric disappears, KEDA treats the queue as empty and removes the workers.",
    'Set ignoreNullValues: "false" on the trigger, and remove `or vector(0)` from its query.',
)
JOB_EXCEEDS_MAX_REPLICAS = CAUSES.add(
    "job_exceeds_max_replicas",
    "A warning: a pending Slurm job needs more nodes than maxReplicaCount allows, so scaling will not start it.",
    "Raise maxReplicaCount, or ask the job's owner to cancel it or request fewer nodes.",
)
VALUE_METRIC_TYPE = CAUSES.add(
    "value_metric_type",
    "A warning: a trigger on pending Slurm jobs has metricType: Value, so the HPA adds no worker for a short queue.",
    "Use metricType: AverageValue with a query that counts both pending and running jobs.",
)
PAUSED_WITH_DEMAND = CAUSES.add(
    "paused_with_demand",
    "A warning: an annotation pauses scaling out while work is waiting.",
    "Find out why the scaler was paused. Remove the annotation if the pause is no longer needed.",
)
AT_MAX_REPLICAS = CAUSES.add(
    "at_max_replicas",
    "A warning that never alerts: demand calls for more replicas than maxReplicaCount allows.",
    "Wait for running work to finish, or raise maxReplicaCount if the cluster and the budget allow it.",
)
RETIRED_NAME = CAUSES.add(
    "retired_name",
    "A note with no problem series: a query that gpustall could not run uses a retired Slurm exporter's metric name.",
    "Check that the query still returns a value. If it does, leave it as it is.",
)
UNKNOWN = CAUSES.add(
    "unknown",
    "The scaler is not ready or does not follow demand, and neither its status nor a probe shows why.",
    "Read the scaler's events and the KEDA operator's logs.",
)

# With these causes, the scaler works as it is configured, so they never page.
NOT_BLOCKING = frozenset(
    {NULL_READS_AS_ZERO, JOB_EXCEEDS_MAX_REPLICAS, VALUE_METRIC_TYPE, PAUSED_WITH_DEMAND, AT_MAX_REPLICAS, RETIRED_NAME}
)
