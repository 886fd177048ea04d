"""Cases for the alert on Kueue's Workloads."""

from gpustall.collectors.kueue import metrics
from tools.rules.alerts.kueue import WORKLOAD_STUCK
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_series


def _make_waiting_series(
    cause: str,
    count: int,
    gpus: int,
    *,
    outlook: str = "stuck",
    namespace: str = "ml",
    queue: str = "a100",
    job: str = "",
) -> list[Series]:
    labels = {"namespace": namespace, "cluster_queue": queue, "cause": cause}
    return [
        make_series(metrics.WAITING, count, **labels, outlook=outlook),
        make_series(metrics.WAITING_GPUS, gpus, **labels, outlook=outlook),
        *([make_series(metrics.STUCK_INFO, **labels, workload=job, workload_type="job")] if job else []),
    ]


FAULTS = (
    Fault(
        alert=WORKLOAD_STUCK,
        name="a head that never fits, with two namespaces behind it",
        fault_series=[
            *_make_waiting_series("queue_quota_too_small", 1, 64, job="pretrain"),
            *_make_waiting_series("blocked_by_queue_head", 30, 30),
            *_make_waiting_series("blocked_by_queue_head", 10, 80, namespace="vision"),
        ],
        expected=[
            ExpectedAlert(
                {"namespace": "ml", "cluster_queue": "a100", "cause": "queue_quota_too_small", "severity": "warning"},
                "1 Workload in ml cannot be admitted to ClusterQueue a100. This affects job/pretrain. "
                "The request is for 64 GPUs. The head of this StrictFIFO queue blocks 40 other Workloads. "
                "The blocked work requests 110 GPUs.",
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_STUCK,
        name="a mistyped queue name",
        fault_series=_make_waiting_series("queue_missing", 1, 0, queue="", job="etl"),
        expected=[
            ExpectedAlert(
                {"namespace": "ml", "cause": "queue_missing", "severity": "warning"},
                "1 Workload in ml cannot be admitted. This affects job/etl.",
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_STUCK,
        name="a missing flavor that stops a queue for two namespaces",
        fault_series=[
            *_make_waiting_series("queue_misconfigured", 2, 16, job="train"),
            *_make_waiting_series("queue_misconfigured", 1, 8, namespace="vision", job="detect"),
        ],
        expected=[
            ExpectedAlert(
                {"cluster_queue": "a100", "cause": "queue_misconfigured", "severity": "warning"},
                "3 Workloads cannot be admitted to ClusterQueue a100. This affects job/detect, job/train. "
                "The request is for 24 GPUs.",
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_STUCK,
        name="a controller that is down, with two queues",
        fault_series=[
            *_make_waiting_series("queue_controller_down", 2, 16),
            *_make_waiting_series("queue_controller_down", 1, 8, queue="h100"),
        ],
        expected=[
            ExpectedAlert(
                {"cause": "queue_controller_down", "severity": "warning"},
                "3 Workloads cannot be admitted. The request is for 24 GPUs.",
            )
        ],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(
        WORKLOAD_STUCK,
        "a full StrictFIFO queue",
        [
            *_make_waiting_series("queue_quota_in_use", 1, 8, outlook="queued"),
            *_make_waiting_series("blocked_by_queue_head", 500, 900, outlook="queued"),
        ],
    ),
    NegativeCase(
        WORKLOAD_STUCK,
        "a queue stopped for maintenance",
        _make_waiting_series("queue_stopped", 9, 72, outlook="deliberate"),
    ),
    NegativeCase(
        WORKLOAD_STUCK,
        "a ProvisioningRequest that takes hours",
        _make_waiting_series("admission_check_pending", 1, 8, outlook="unknown"),
    ),
    NegativeCase(
        WORKLOAD_STUCK,
        "a queue that is created a few minutes after its job",
        [series.limit_to_interval(5, 10) for series in _make_waiting_series("queue_missing", 1, 8, queue="")],
    ),
)
