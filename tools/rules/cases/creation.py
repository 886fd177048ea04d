"""Cases for the alert on refused pods."""

from gpustall.collectors.creation import metrics
from tools.rules.alerts.creation import POD_CREATION_REFUSED
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_series

_TRAIN = {"namespace": "ml", "workload": "train", "workload_type": "job"}
_CHAT = {"namespace": "search", "workload": "chat", "workload_type": "deployment"}


def _make_refusal_series(
    workload: dict[str, str], cause: str, pods: int, gpus: int, blocker: str = "", outlook: str = "stuck"
) -> list[Series]:
    return [
        make_series(metrics.REFUSED_PODS, pods, **workload, cause=cause),
        make_series(metrics.REFUSED_GPUS, gpus, **workload, cause=cause, blocker=blocker, outlook=outlook),
    ]


def _make_expected_alerts(workload: dict[str, str], cause: str, description: str) -> list[ExpectedAlert]:
    return [ExpectedAlert(workload | {"cause": cause, "severity": "warning"}, description)]


FAULTS = (
    Fault(
        alert=POD_CREATION_REFUSED,
        name="a quota that is too small",
        fault_series=_make_refusal_series(_TRAIN, "quota_too_small", 2, 16, "gpu-quota"),
        expected=_make_expected_alerts(
            _TRAIN,
            "quota_too_small",
            "2 pods of job ml/train cannot be created. The missing pods request 16 GPUs. The error names gpu-quota.",
        ),
    ),
    Fault(
        alert=POD_CREATION_REFUSED,
        name="a rollout whose old pods use the quota",
        fault_series=_make_refusal_series(_CHAT, "quota_exhausted", 1, 4, "gpu-quota"),
        expected=[
            ExpectedAlert(
                _CHAT | {"cause": "quota_exhausted", "severity": "warning"},
                "1 pod of deployment search/chat cannot be created. The missing pods request 4 GPUs. The error names "
                "gpu-quota. The workload's own pods or volumes use up the namespace's ResourceQuota. "
                "Raise the quota or run fewer pods.",
                cause="",
            )
        ],
    ),
    Fault(
        alert=POD_CREATION_REFUSED,
        name="one dead webhook that blocks two namespaces",
        fault_series=[
            *_make_refusal_series(_TRAIN, "webhook_unavailable", 2, 16, "mpod.kb.io"),
            *_make_refusal_series(_CHAT, "webhook_unavailable", 3, 12, "mpod.kb.io"),
        ],
        expected=_make_expected_alerts(
            {"webhook": "kueue"},
            "webhook_unavailable",
            "5 pods cannot be created. The missing pods request 28 GPUs. The error names mpod.kb.io.",
        ),
    ),
    Fault(
        alert=POD_CREATION_REFUSED,
        name="a dead webhook that is not Kueue's",
        fault_series=_make_refusal_series(_TRAIN, "webhook_unavailable", 2, 0, "inject.example.com"),
        expected=_make_expected_alerts(
            {}, "webhook_unavailable", "2 pods cannot be created. The error names inject.example.com."
        ),
    ),
    Fault(
        alert=POD_CREATION_REFUSED,
        name="an unfamiliar error, for pods without GPUs",
        fault_series=_make_refusal_series(_CHAT, "unknown", 1, 0, outlook="unknown"),
        expected=_make_expected_alerts(
            _CHAT,
            "unknown",
            "1 pod of deployment search/chat cannot be created.",
        ),
    ),
)

NEGATIVE_CASES = (
    NegativeCase(
        POD_CREATION_REFUSED,
        "a quota that other workloads use",
        _make_refusal_series(_TRAIN, "quota_exhausted", 2, 16, "gpu-quota", "queued"),
    ),
    NegativeCase(
        POD_CREATION_REFUSED,
        "a Job that runs fewer pods at once than it could",
        _make_refusal_series(_TRAIN, "quota_exhausted", 3, 3, "gpu-quota", "unknown"),
    ),
    NegativeCase(
        POD_CREATION_REFUSED,
        "a webhook that is away for a few minutes",
        [
            series.limit_to_interval(5, 9)
            for series in _make_refusal_series(_CHAT, "webhook_unavailable", 3, 12, "mpod.kb.io")
        ],
    ),
)
