"""Cases for the alerts on stuck Slurm jobs and broken Slurm nodes."""

from gpustall.collectors.slurm_queue import metrics
from tools.rules.alerts.slurm_queue import JOBS_STUCK, NODE_BROKEN
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_finding, make_series

_PARTITION_LABELS = {"slurm_cluster": "slurm", "partition": "train"}
_NODE_FAULTS = ("instance_failed", "node_config_mismatch", "node_launch_failing", "slurmd_error", "unexpected_reboot")


def _make_pending_series(cause: str, outlook: str = "stuck", *, jobs: int = 3, gpus: int = 24) -> list[Series]:
    labels = _PARTITION_LABELS | {"cause": cause, "outlook": outlook}
    return [make_series(metrics.PENDING_JOBS, jobs, **labels), make_series(metrics.PENDING_GPUS, gpus, **labels)]


def _make_node_series(cause: str, partition: str = "train") -> Series:
    return make_series(metrics.UNAVAILABLE_NODES, slurm_cluster="slurm", partition=partition, cause=cause)


FAULTS = (
    Fault(
        alert=JOBS_STUCK,
        name="jobs that wait for drained nodes",
        context=_make_pending_series("partition_busy", "queued", jobs=0, gpus=0),
        fault_series=_make_pending_series("nodes_unavailable"),
        expected=[
            ExpectedAlert(
                _PARTITION_LABELS | {"cause": "nodes_unavailable", "severity": "warning"},
                "3 jobs cannot start in partition train of Slurm cluster slurm. The request is for 24 GPUs.",
            )
        ],
    ),
    Fault(
        alert=JOBS_STUCK,
        name="a job without GPUs that was held after its prolog failed",
        fault_series=_make_pending_series("held_after_failure", jobs=1, gpus=0),
        expected=[
            ExpectedAlert(
                _PARTITION_LABELS | {"cause": "held_after_failure", "severity": "warning"},
                "1 job cannot start in partition train of Slurm cluster slurm.",
            )
        ],
    ),
    Fault(
        alert=NODE_BROKEN,
        name="a node in two partitions that is drained for missing GPUs",
        fault_series=[_make_node_series("gpus_missing", partition) for partition in ("debug", "train")],
        expected=[
            ExpectedAlert(
                {"slurm_cluster": "slurm", "cause": "gpus_missing", "severity": "warning"},
                "At least 1 node is out of service in Slurm cluster slurm. The partitions concerned are: debug, train.",
            )
        ],
    ),
    Fault(
        alert=JOBS_STUCK,
        name="jobs whose budget is spent",
        fault_series=_make_pending_series("budget_exhausted", "unknown"),
        expected=[
            ExpectedAlert(
                _PARTITION_LABELS | {"cause": "budget_exhausted", "severity": "warning"},
                "3 jobs cannot start in partition train of Slurm cluster slurm. The request is for 24 GPUs.",
            )
        ],
    ),
    Fault(
        alert=NODE_BROKEN,
        name="nodes with faults of configuration, boot and launch",
        fault_series=[_make_node_series(cause) for cause in _NODE_FAULTS],
        expected=[
            ExpectedAlert(
                {"slurm_cluster": "slurm", "cause": cause, "severity": "warning"},
                "At least 1 node is out of service in Slurm cluster slurm. The partitions concerned are: train.",
            )
            for cause in _NODE_FAULTS
        ],
    ),
    Fault(
        alert=NODE_BROKEN,
        name="a node that a health check drained",
        fault_series=[_make_node_series("drained_by_admin"), make_finding("slurm_queue", "drained_by_admin", "node")],
        expected=[
            ExpectedAlert(
                {"slurm_cluster": "slurm", "cause": "drained_by_admin", "severity": "warning"},
                "At least 1 node is out of service in Slurm cluster slurm. The partitions concerned are: train.",
            )
        ],
    ),
)
NEGATIVE_CASES = (
    NegativeCase(
        NODE_BROKEN,
        "a node that an administrator drained for planned work",
        [
            _make_node_series("drained_by_admin"),
            make_finding("slurm_queue", "drained_by_admin", "node", severity="info", outlook="deliberate"),
        ],
    ),
    NegativeCase(JOBS_STUCK, "a busy partition", _make_pending_series("partition_busy", "queued", jobs=500)),
    NegativeCase(JOBS_STUCK, "holders without a time limit", _make_pending_series("partition_busy", "unknown")),
    NegativeCase(JOBS_STUCK, "a quota", _make_pending_series("quota_reached", "queued")),
    NegativeCase(
        JOBS_STUCK,
        "holds",
        [*_make_pending_series("held", "deliberate"), *_make_pending_series("partition_closed", "deliberate")],
    ),
    NegativeCase(
        JOBS_STUCK,
        "owners' mistakes",
        [*_make_pending_series("request_cannot_fit"), *_make_pending_series("dependency_never_satisfied")],
    ),
    NegativeCase(
        JOBS_STUCK,
        "workers that are scaled in and about to return",
        _make_pending_series("nodes_unavailable", "queued"),
    ),
    NegativeCase(
        JOBS_STUCK,
        "a scale-up of 20 minutes",
        [series.limit_to_interval(5, 25) for series in _make_pending_series("partition_too_small")],
    ),
    NegativeCase(
        NODE_BROKEN,
        "nodes that are out of service on purpose",
        [
            _make_node_series(cause)
            for cause in ("drained_by_admin", "drained_by_operator", "maintenance", "power_saving")
        ],
    ),
)
