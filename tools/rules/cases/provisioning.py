"""Cases for the alert on nodes that are not coming."""

from gpustall.collectors.provisioning import metrics
from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.engine import health
from tools.rules.alerts.provisioning import NODES_NOT_COMING
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_finding, make_series

_WORKLOAD = {"namespace": "ml", "workload": "trainer", "workload_type": "job"}
_LABELS = _WORKLOAD | {"severity": "warning"}
_UNSCHEDULABLE = make_series(scheduling.UNSCHEDULABLE, 2, **_WORKLOAD, cause="insufficient_gpu")


def _make_pod_series(cause: str) -> Series:
    return make_series(metrics.PODS, 2, **_WORKLOAD, cause=cause)


FAULTS = (
    Fault(
        alert=NODES_NOT_COMING,
        name="launches that the cloud refuses",
        fault_series=[_make_pod_series("node_launch_failing")],
        context=[
            make_series(health.WAITING, 16, collector="provisioning", cause="node_launch_failing", namespace="ml")
        ],
        expected=[
            ExpectedAlert(
                _LABELS,
                "No node is coming for 2 pods of job ml/trainer. Pods in this namespace need 16 GPUs from new nodes.",
                "node_launch_failing",
            )
        ],
    ),
    Fault(
        alert=NODES_NOT_COMING,
        name="a pod that fits no node and no node type",
        fault_series=[
            _make_pod_series("no_node_type_fits"),
            _UNSCHEDULABLE,
            make_series(scheduling.STUCK, 2, **_UNSCHEDULABLE.labels),
        ],
        expected=[ExpectedAlert(_LABELS, "No node is coming for 2 pods of job ml/trainer.", "no_node_type_fits")],
    ),
    Fault(
        alert=NODES_NOT_COMING,
        name="a node that is overdue, for pods that could also queue",
        fault_series=[
            _make_pod_series("unknown"),
            _UNSCHEDULABLE,
            make_finding("provisioning", "unknown", "overdue", **_WORKLOAD, outlook="queued"),
        ],
        expected=[ExpectedAlert(_LABELS, "No node is coming for 2 pods of job ml/trainer.", "unknown")],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(NODES_NOT_COMING, "a GPU pool that scales from zero", [_make_pod_series("node_coming")]),
    NegativeCase(
        NODES_NOT_COMING, "a busy pool of fixed GPU nodes", [_make_pod_series("no_node_type_fits"), _UNSCHEDULABLE]
    ),
    NegativeCase(
        NODES_NOT_COMING,
        "a launch that succeeds in another zone",
        [_make_pod_series("node_launch_failing").limit_to_interval(5, 9)],
    ),
    *(
        NegativeCase(NODES_NOT_COMING, f"{name}, by {evidence.name}", [_make_pod_series(cause), evidence])
        for name, cause in (("a pool at its maximum size", "node_limit_reached"), ("a queued DRA pod", "unknown"))
        for evidence in (
            _UNSCHEDULABLE,
            make_finding("provisioning", cause, "queue", **_WORKLOAD, severity="info", outlook="queued"),
        )
    ),
)
