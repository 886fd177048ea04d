"""Cases for the alerts on failed work."""

from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.failure import metrics
from tools.rules.alerts.failure import NODE_FAILING_WORKLOADS, WORKLOAD_FAILING
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_series

_NODE = "gpu-a-17"
_LLM = {"namespace": "ml", "workload": "llm", "workload_type": "job"}
_CHAT = {"namespace": "web", "workload": "chat", "workload_type": "deployment"}
_HARDWARE = {"node": _NODE, "cause": "gpu_hardware_error"}


def make_persistent_series(idle_gpus: int = 0, **labels: str) -> list[Series]:
    idle = [make_series(metrics.IDLE_GPUS, idle_gpus, **labels)] if idle_gpus else []
    return [make_series(metrics.WORKLOADS, **labels), make_series(metrics.PERSISTENT_WORKLOADS, **labels), *idle]


_FAULTY_NODE = [*make_persistent_series(16, **_LLM, **_HARDWARE), make_series(metrics.WORKLOADS, **_CHAT, **_HARDWARE)]

FAULTS = (
    Fault(
        alert=WORKLOAD_FAILING,
        name="a failed rank whose peers keep their GPUs",
        fault_series=make_persistent_series(16, **_LLM, cause="gpu_out_of_memory"),
        expected=[
            ExpectedAlert(
                {**_LLM, "severity": "warning"},
                "Pods of job ml/llm have failed, and the work has not recovered. This keeps 16 GPUs idle.",
                "gpu_out_of_memory",
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_FAILING,
        name="one workload that keeps reporting a hardware error",
        fault_series=make_persistent_series(**_LLM, **_HARDWARE),
        expected=[
            ExpectedAlert(
                {**_LLM, "node": _NODE, "severity": "warning"},
                f"Pods of job ml/llm have failed, and the work has not recovered. Node {_NODE} may be at fault.",
                "gpu_hardware_error",
            )
        ],
    ),
    Fault(
        alert=NODE_FAILING_WORKLOADS,
        name="two workloads with a hardware error on one node",
        fault_series=_FAULTY_NODE,
        expected=[
            ExpectedAlert(
                {**_HARDWARE, "severity": "critical"},
                f"2 workloads failed because of node {_NODE}. This keeps 16 GPUs idle. "
                "Check the node, and cordon it if it is faulty. The workloads' error follows.",
            )
        ],
    ),
)

_FAILED_SWEEP = [make_series(metrics.WORKLOADS, 500, namespace="ml", cause="application_error")]

NEGATIVE_CASES = (
    NegativeCase(WORKLOAD_FAILING, "one failed Job", [make_series(metrics.WORKLOADS, **_LLM, cause="out_of_memory")]),
    NegativeCase(WORKLOAD_FAILING, "a sweep whose Jobs each fail once", _FAILED_SWEEP),
    NegativeCase(
        WORKLOAD_FAILING,
        "a Job that uses up its retries in ten minutes",
        [series.limit_to_interval(5, 15) for series in make_persistent_series(**_LLM, cause="nonzero_exit")],
    ),
    NegativeCase(WORKLOAD_FAILING, "a workload on a node that has its own alert", _FAULTY_NODE),
    NegativeCase(NODE_FAILING_WORKLOADS, "one user's bug in many Jobs", _FAILED_SWEEP),
    NegativeCase(
        NODE_FAILING_WORKLOADS, "one workload with a hardware error", make_persistent_series(**_LLM, **_HARDWARE)
    ),
    NegativeCase(
        NODE_FAILING_WORKLOADS, "a cordoned node", [*_FAULTY_NODE, make_series(admission.CORDONED, node=_NODE)]
    ),
)
