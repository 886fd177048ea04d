"""Cases for the alerts on hung jobs and idle GPUs."""

from gpustall.collectors.activity import metrics
from tools.rules.alerts.activity import GPUS_IDLE, JOB_HUNG
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_finding, make_series
from tools.rules.cases.nodes import NODE

_JOB = {"namespace": "ml", "workload": "train", "workload_type": "job"}
_SLURM_JOB = {"workload": "4711", "workload_type": "slurmjob"}
_HANG_LABELS = {"cause": "hang_suspected", "severity": "warning"}


def _make_idle_series(gpus: float, cause: str, workload: dict[str, str] = _JOB) -> Series:
    return make_series(metrics.IDLE_GPUS, gpus, **{"namespace": ""} | workload, cause=cause)


def _make_hang_series(gpus: float, **finding_labels: str) -> list[Series]:
    finding = make_finding("activity", "hang_suspected", "hang", **_JOB, **finding_labels)
    return [_make_idle_series(gpus, "hang_suspected"), finding]


FAULTS = (
    Fault(
        alert=JOB_HUNG,
        name="four ranks of which one differs",
        fault_series=_make_hang_series(4, node=NODE),
        expected=[
            ExpectedAlert(
                _JOB | _HANG_LABELS,
                f"A hang is suspected on 4 GPUs of job ml/train. The rank that differs is on {NODE}.",
            )
        ],
    ),
    Fault(
        alert=JOB_HUNG,
        name="a Slurm job",
        fault_series=[_make_idle_series(16, "hang_suspected", _SLURM_JOB)],
        expected=[ExpectedAlert(_SLURM_JOB | _HANG_LABELS, "A hang is suspected on 16 GPUs of Slurm job 4711.")],
    ),
    Fault(
        alert=GPUS_IDLE,
        name="a workload whose process exits while it is idle",
        fault_series=[
            _make_idle_series(2, "gpu_idle").limit_to_interval(0, 60),
            _make_idle_series(2, "gpu_unused").limit_to_interval(60, 1000),
        ],
        expected=[
            ExpectedAlert(_JOB | {"severity": "info"}, "2 GPUs of job ml/train did no work for hours.", "gpu_unused")
        ],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(JOB_HUNG, "an idle notebook", [_make_idle_series(1, "gpu_idle")]),
    NegativeCase(JOB_HUNG, "one process that may be in a phase on the CPU", _make_hang_series(1, outlook="unknown")),
    NegativeCase(GPUS_IDLE, "a hung job", _make_hang_series(4)),
    NegativeCase(
        GPUS_IDLE, "a notebook that is used again", [_make_idle_series(1, "gpu_idle").limit_to_interval(5, 90)]
    ),
)
