"""Cases for the alerts on pods that do not run."""

from gpustall.collectors.startup import causes, metrics
from tools.rules.alerts.startup import NODE_FAILING_PODS, PODS_NOT_STARTING
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_finding, make_series, to_seconds

_NODE = "gpu-a-17"
_LLM = {"namespace": "ml", "workload": "llm", "workload_type": "job"}
_CHAT = {"namespace": "web", "workload": "chat", "workload_type": "deployment"}
_HOOK = causes.GPU_RUNTIME_FAILED


def _make_stuck_pod_series(pods: int, gpus: int, **labels: str) -> list[Series]:
    idle = [make_series(metrics.IDLE_GPUS, gpus, **labels)] if gpus else []
    return [make_series(metrics.STUCK_PODS, pods, **labels), make_series(metrics.BLOCKING_PODS, pods, **labels), *idle]


def _make_failing_workload_series(workloads: int) -> Series:
    return make_series(metrics.FAILING_WORKLOADS, workloads, node=_NODE, cause=_HOOK.name)


def _make_node_fault_series(cause: str) -> list[Series]:
    return [
        *_make_stuck_pod_series(1, 32, **_LLM, node=_NODE, cause=cause),
        *_make_stuck_pod_series(2, 2, **_CHAT, node=_NODE, cause=cause),
    ]


def _make_dead_registry_series(*, gpus: int) -> list[Series]:
    cause = causes.REGISTRY_UNREACHABLE.name
    series = [make_finding("startup", cause, "aggregate")]
    for name in ("a", "b", "c"):
        workload = _LLM | {"workload": name}
        series.append(make_finding("startup", cause, name, **workload, caused_by="aggregate"))
        if gpus and name != "c":
            series += _make_stuck_pod_series(2, gpus, **workload, cause=cause)
        else:
            series.append(make_series(metrics.STUCK_PODS, 2, **workload, cause=cause))
    return series


def make_driver_rollout_series() -> list[Series]:
    series = [make_finding("startup", _HOOK.name, "aggregate", severity="critical")]
    for node in ("a", "b", "c"):
        series += [
            make_finding("startup", _HOOK.name, node, node=node, severity="critical", caused_by="aggregate"),
            make_series(metrics.FAILING_WORKLOADS, 2, node=node, cause=_HOOK.name),
            *_make_stuck_pod_series(1, 8, **_LLM, node=node, cause=_HOOK.name),
        ]
    return series


FAULTS = (
    Fault(
        alert=PODS_NOT_STARTING,
        name="an image that does not exist",
        fault_series=_make_stuck_pod_series(4, 32, **_LLM, cause="image_not_found"),
        expected=[
            ExpectedAlert(
                {**_LLM, "cause": "image_not_found", "severity": "warning"},
                "4 pods of job ml/llm are stuck. This keeps 32 GPUs idle.",
            )
        ],
    ),
    Fault(
        alert=PODS_NOT_STARTING,
        name="a node that cannot stop the pods of two workloads",
        fault_series=_make_node_fault_series("terminating_kill_failed"),
        expected=[
            ExpectedAlert(
                {"node": _NODE, "cause": "terminating_kill_failed", "severity": "warning"},
                f"3 pods on node {_NODE} are stuck. This keeps 34 GPUs idle.",
            )
        ],
    ),
    Fault(
        alert=PODS_NOT_STARTING,
        name="a pull that began an hour earlier, for a pod with no GPUs",
        fault_series=[
            *_make_stuck_pod_series(1, 0, namespace="ml", cause="image_pulling"),
            make_series(metrics.STUCK_SINCE, to_seconds(-60), namespace="ml", cause="image_pulling"),
        ],
        expected=[
            ExpectedAlert(
                {"namespace": "ml", "cause": "image_pulling", "severity": "warning"},
                "1 pod with no owner in ml is stuck.",
            )
        ],
    ),
    Fault(
        alert=NODE_FAILING_PODS,
        name="an NVIDIA hook that fails for two workloads",
        fault_series=[_make_failing_workload_series(2), *_make_node_fault_series(_HOOK.name)],
        expected=[
            ExpectedAlert(
                {"node": _NODE, "cause": _HOOK.name, "severity": "critical"},
                f"2 workloads cannot start on node {_NODE}. This keeps 34 GPUs idle. "
                "Fix the node. The workloads need no change.",
            )
        ],
    ),
    Fault(
        alert=PODS_NOT_STARTING,
        name="a dead registry under three workloads, of which two hold GPUs",
        fault_series=_make_dead_registry_series(gpus=8),
        expected=[
            ExpectedAlert(
                {"cause": "registry_unreachable", "severity": "warning"},
                "One fault keeps many pods from running. It affects 3 workloads. This keeps 16 GPUs idle.",
            )
        ],
    ),
    Fault(
        alert=NODE_FAILING_PODS,
        name="a bad driver on three nodes",
        fault_series=make_driver_rollout_series(),
        expected=[
            ExpectedAlert(
                {"cause": _HOOK.name, "severity": "critical"},
                "Workloads cannot start on 3 nodes. They include a, b, c. This keeps 24 GPUs idle. "
                "Look for a change that the nodes have in common.",
            )
        ],
    ),
)

_SLOW_PULL = [
    *_make_stuck_pod_series(1, 8, **_LLM, cause="image_pulling"),
    make_series(metrics.STUCK_SINCE, to_seconds(0), **_LLM, cause="image_pulling"),
]

NEGATIVE_CASES = (
    NegativeCase(
        PODS_NOT_STARTING, "a pull that takes 35 minutes", [series.limit_to_interval(10, 35) for series in _SLOW_PULL]
    ),
    NegativeCase(
        PODS_NOT_STARTING,
        "a crash loop that holds no GPU, outside the listed namespaces",
        [make_series(metrics.STUCK_PODS, 3, **_CHAT, cause="crash_loop")],
    ),
    NegativeCase(
        PODS_NOT_STARTING,
        "a Secret that is created ten minutes late",
        [series.limit_to_interval(5, 13) for series in _make_stuck_pod_series(1, 8, **_LLM, cause="secret_missing")],
    ),
    NegativeCase(NODE_FAILING_PODS, "one workload that fails on the node", [_make_failing_workload_series(1)]),
    NegativeCase(
        NODE_FAILING_PODS,
        "a driver that loads a few minutes after a reboot",
        [_make_failing_workload_series(3).limit_to_interval(5, 9)],
    ),
    NegativeCase(
        PODS_NOT_STARTING, "a dead registry under workloads that hold no GPU", _make_dead_registry_series(gpus=0)
    ),
)
