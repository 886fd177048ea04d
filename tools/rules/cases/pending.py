"""Cases for the alert on work that stays pending."""

from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.engine import health
from tools.rules.alerts.pending import WORK_STILL_PENDING
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, make_finding, make_series

_JOB = {"namespace": "ml", "workload": "train", "workload_type": "job"}
_PARTITION = {"slurm_cluster": "slurm", "partition": "gpu"}
_UNKNOWN = {"outlook": "unknown", "severity": "info"}
_UNSCHEDULABLE_JOB = [
    make_series(scheduling.UNSCHEDULABLE, cause="dra", **_JOB),
    make_series(health.WAITING, collector="scheduling", cause="dra", namespace="ml", outlook="unknown"),
]


def _make_expected_alert(labels: dict[str, str], subject: str, reason: str) -> ExpectedAlert:
    return ExpectedAlert(
        labels | {"severity": "warning"},
        f"{subject} is still pending, and nothing shows that waiting will help. The findings are: {reason}. "
        "The status page quotes the last message about it.",
    )


FAULTS = (
    Fault(
        alert=WORK_STILL_PENDING,
        name="a job that waits for an admission check, and then for a device that no selector matches",
        fault_series=[
            make_finding("kueue", "admission_check_pending", "check", **_JOB, **_UNKNOWN).limit_to_interval(0, 30),
            make_finding("scheduling", "dra", "selector", **_JOB, **_UNKNOWN).limit_to_interval(30, 1000),
        ],
        expected=[_make_expected_alert(_JOB, "The job ml/train", "scheduling/dra")],
    ),
    Fault(
        alert=WORK_STILL_PENDING,
        name="Slurm jobs with an unfamiliar reason",
        fault_series=[make_finding("slurm_queue", "unknown", "jobs", **_PARTITION, **_UNKNOWN)],
        expected=[
            _make_expected_alert(_PARTITION, "Work in partition gpu of Slurm cluster slurm", "slurm_queue/unknown")
        ],
    ),
    Fault(
        alert=WORK_STILL_PENDING,
        name="a job whose finding exceeds the series limit",
        fault_series=_UNSCHEDULABLE_JOB,
        expected=[
            ExpectedAlert(
                _JOB | {"severity": "warning"},
                "The job ml/train is still pending, and nothing shows that waiting will help. "
                "The status page quotes the last message about it.",
            )
        ],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(
        WORK_STILL_PENDING,
        "work that waits for running work whose ending is unknown",
        [
            make_series(scheduling.UNSCHEDULABLE, cause="insufficient_gpu", shortage="full", **_JOB),
            make_finding("scheduling", "insufficient_gpu", "job", **_JOB, **_UNKNOWN),
            make_finding("creation", "quota_exhausted", "quota", **_JOB, **_UNKNOWN),
            make_finding("volcano", "queue_quota", "queue", namespace="ml", **_UNKNOWN),
        ],
    ),
    NegativeCase(
        WORK_STILL_PENDING,
        "a job that queues in a namespace where other work has the outlook unknown",
        [*_UNSCHEDULABLE_JOB, make_finding("scheduling", "dra", "job", **_JOB, outlook="queued", severity="info")],
    ),
    NegativeCase(
        WORK_STILL_PENDING,
        "work that queues, is held, or is known to be stuck",
        [
            make_finding("scheduling", "dra", outlook, **_JOB, outlook=outlook)
            for outlook in ("queued", "deliberate", "stuck")
        ],
    ),
    NegativeCase(
        WORK_STILL_PENDING,
        "findings that are not about pending work",
        [
            make_finding("startup", "not_ready", "model", **_JOB, **_UNKNOWN),
            make_finding("admission", "taint", "rejection", **_JOB, **_UNKNOWN),
            make_finding("volcano", "log_level_too_low", "log", **_UNKNOWN),
            make_finding("slurm_queue", "unknown", "node", **_UNKNOWN),
        ],
    ),
)
