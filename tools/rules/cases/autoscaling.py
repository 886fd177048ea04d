"""Cases for the alerts on scalers and scale-in."""

from gpustall.collectors.keda import metrics as keda
from gpustall.collectors.scale_in import metrics as scale_in
from gpustall.collectors.scale_in.causes import MARKED_NONE
from gpustall.collectors.slurm_queue.metrics import DEMAND_GPUS, DEMAND_JOBS
from tools.rules.alerts.autoscaling import AUTOSCALER_AT_RISK, AUTOSCALER_BROKEN, SCALE_IN_PROBE_BROKEN, SCALE_IN_UNSAFE
from tools.rules.cases.model import (
    ExpectedAlert,
    Fault,
    NegativeCase,
    Series,
    Value,
    make_finding,
    make_series,
    make_slurm_series,
)

_AMBER = {"namespace": "slurm", "kind": "ScaledObject", "name": "amber"}
_FRAMES = {"namespace": "render", "workload": "frames", "workload_type": "deployment"}
_MARKER = {"namespace": "render", "marker": "idleness"}


def _make_problem_series(cause: str) -> Series:
    return make_series(keda.PROBLEM, **_AMBER, cause=cause)


def _make_partition_series(partition: str, jobs: Value, **labels: str) -> list[Series]:
    demand = make_slurm_series("partition_unheld_pending_jobs", jobs, partition=partition, **labels)
    return [make_series(keda.PARTITION_INFO, **_AMBER, partition=partition), demand]


def _make_expected_alerts(cause: str, waiting: str = "", gpus: str = "", **labels: str) -> list[ExpectedAlert]:
    labels |= {**_AMBER, "cause": cause}
    suffix = f"ScaledObject slurm/amber cannot scale.{gpus}"
    critical_alerts = [ExpectedAlert(labels | {"severity": "critical"}, f"{waiting}, and {suffix}")] if waiting else []
    return [ExpectedAlert(labels | {"severity": "warning"}, suffix), *critical_alerts]


FAULTS = (
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a broken scaler while jobs wait",
        context=_make_partition_series("train", 14),
        fault_series=[_make_problem_series("stale_discovery")],
        expected=_make_expected_alerts("stale_discovery", "14 jobs wait in partition train", partition="train"),
    ),
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a broken scaler that serves two partitions",
        context=[
            *_make_partition_series("train", 1),
            *_make_partition_series("debug", 0),
            *(make_series(DEMAND_GPUS, 8, slurm_cluster="slurm", partition=name) for name in ("train", "other")),
        ],
        fault_series=[_make_problem_series("query_empty")],
        expected=_make_expected_alerts(
            "query_empty",
            "1 job waits in partitions debug, train",
            " Slurm jobs need 8 GPUs from it.",
            partition="_several",
        ),
    ),
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a broken scaler whose queue empties for a moment",
        context=_make_partition_series("train", lambda minute: 0 if minute == 19 else 14),
        fault_series=[_make_problem_series("query_empty")],
        expected=_make_expected_alerts("query_empty", "14 jobs wait in partition train", partition="train"),
    ),
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a broken scaler whose queue comes and goes",
        context=_make_partition_series("train", lambda minute: minute // 3 % 2),
        fault_series=[_make_problem_series("query_empty")],
        expected=_make_expected_alerts("query_empty", partition="train"),
    ),
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a broken scaler that has nothing to do with Slurm",
        fault_series=[_make_problem_series("hpa_failing")],
        expected=_make_expected_alerts("hpa_failing"),
    ),
    *(
        Fault(
            alert=AUTOSCALER_BROKEN,
            name=f"{cause} while jobs wait",
            context=_make_partition_series("train", 14),
            fault_series=[_make_problem_series(cause)],
            expected=_make_expected_alerts(cause, "14 jobs wait in partition train", partition="train"),
        )
        for cause in ("operator_down", "competing_scalers", "credentials_missing", "stuck_paused")
    ),
    *(
        Fault(
            alert=AUTOSCALER_BROKEN,
            name=f"query_error, with {cause} that starts and ends one minute later",
            context=_make_partition_series("train", 14),
            # The fault lasts from minute 5 to minute 23.
            fault_series=[
                _make_problem_series("query_error"),
                make_finding("keda", "query_error", "query", **_AMBER),
                _make_problem_series(cause).limit_to_interval(6, 60),
                make_finding("keda", cause, "effect", **_AMBER, caused_by="query").limit_to_interval(6, 60),
            ],
            healthy_series=[_make_problem_series(cause).limit_to_interval(23, 24)],
            expected=_make_expected_alerts("query_error", "14 jobs wait in partition train", partition="train"),
        )
        for cause in ("fallback", "hpa_failing")
    ),
    Fault(
        alert=AUTOSCALER_BROKEN,
        name="a fallback, while another cause is too brief to fire",
        context=[*_make_partition_series("train", 14), _make_problem_series("query_error").limit_to_interval(8, 16)],
        fault_series=[_make_problem_series("fallback")],
        expected=_make_expected_alerts("fallback", "14 jobs wait in partition train", partition="train"),
    ),
    *(
        Fault(
            alert=AUTOSCALER_AT_RISK,
            name=f"a scaler with {cause}",
            context=_make_partition_series("train", 14),
            fault_series=[_make_problem_series(cause)],
            expected=[
                ExpectedAlert(
                    _AMBER | {"cause": cause, "severity": "warning"},
                    "The settings of ScaledObject slurm/amber put Slurm jobs at risk.",
                )
            ],
        )
        for cause in ("null_reads_as_zero", "paused_with_demand", "value_metric_type")
    ),
    Fault(
        alert=SCALE_IN_UNSAFE,
        name="busy and idle pods with one cost",
        fault_series=[
            make_series(scale_in.PROBLEM, **_FRAMES, cause="uniform_cost"),
            make_series(scale_in.EXPOSED, 2, **_FRAMES, cause="uniform_cost"),
        ],
        expected=[
            ExpectedAlert(
                _FRAMES | {"cause": "uniform_cost", "severity": "warning"},
                "The next scale-in of deployment render/frames may remove busy pods first. This puts 2 pods at risk.",
            )
        ],
    ),
    Fault(
        alert=SCALE_IN_PROBE_BROKEN,
        name="a marker that marks nothing",
        fault_series=[make_series(scale_in.MARKER_BROKEN, **_MARKER)],
        healthy_series=[make_series(scale_in.MARKER_BROKEN, 0, **_MARKER)],
        expected=[
            ExpectedAlert(
                _MARKER | {"severity": "warning"},
                f"PodProbeMarker render/idleness has marked none of the pods that it selects. {MARKED_NONE.remedy}",
            )
        ],
    ),
)

_HELD_JOBS = make_slurm_series("partition_jobs_flagged", 14, partition="train", flag="held")
_NOT_READY = make_series(keda.READY, 0, **_AMBER)
NEGATIVE_CASES = (
    NegativeCase(
        AUTOSCALER_BROKEN,
        "only held jobs wait",
        [*_make_partition_series("train", 0), _HELD_JOBS, _make_problem_series("fallback")],
        "warning",
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "the jobs wait in another cluster's partition of that name",
        [*_make_partition_series("train", 14, cluster="other"), _make_problem_series("query_empty")],
        "warning",
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "unheld jobs wait, and more nodes would start none of them",
        [
            *_make_partition_series("train", 14),
            make_series(DEMAND_JOBS, 0, slurm_cluster="slurm", partition="train"),
            _make_problem_series("fallback"),
        ],
        "warning",
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "a paused scaler",
        [*_make_partition_series("train", 14), _NOT_READY, make_series(keda.PAUSED, **_AMBER)],
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "causes that do not block",
        [
            *_make_partition_series("train", 14),
            _make_problem_series("null_reads_as_zero"),
            _make_problem_series("job_exceeds_max_replicas"),
        ],
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "a rollout that breaks it twice, briefly",
        [
            *_make_partition_series("train", 14),
            make_series(keda.PROBLEM, lambda m: 1 if 5 <= m % 12 < 11 else None, **_AMBER, cause="fallback"),
        ],
    ),
    NegativeCase(
        AUTOSCALER_BROKEN,
        "a pause or a limit that someone chose",
        [
            *_make_partition_series("train", 14),
            *map(_make_problem_series, ("paused_with_demand", "at_max_replicas", "value_metric_type")),
        ],
    ),
    NegativeCase(
        AUTOSCALER_AT_RISK,
        "jobs queue at the maximum",
        [*_make_partition_series("train", 14), _make_problem_series("at_max_replicas")],
    ),
    NegativeCase(
        AUTOSCALER_AT_RISK, "a check that could not be made", [make_series(keda.UNCHECKED, **_AMBER, check="query")]
    ),
    NegativeCase(
        SCALE_IN_UNSAFE,
        "every pod is busy, at one cost",
        [make_series(scale_in.BUSY, 6, **_FRAMES), make_series(scale_in.DISTINCT_COSTS, 1, **_FRAMES)],
    ),
    NegativeCase(
        SCALE_IN_UNSAFE,
        "a rollout's new pods have no cost yet",
        [make_series(scale_in.PROBLEM, **_FRAMES, cause="missing_cost").limit_to_interval(5, 20)],
    ),
    NegativeCase(SCALE_IN_PROBE_BROKEN, "a marker that works", [make_series(scale_in.MARKER_BROKEN, 0, **_MARKER)]),
)
