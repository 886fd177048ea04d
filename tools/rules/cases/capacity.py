"""Cases for the alerts on lost and cordoned GPUs."""

from gpustall.collectors.capacity import metrics
from tools.rules.alerts.capacity import GPUS_CORDONED, GPUS_LOST
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_finding, make_series

_LABELS = {"node": "gpu-a-17", "severity": "warning"}


def _make_lost_gpu_series(gpus: float, cause: str) -> Series:
    return make_series(metrics.LOST_GPUS, gpus, node=_LABELS["node"], cause=cause)


def _make_incident_series(cause: str) -> list[Series]:
    series = [make_finding("capacity", cause, "aggregate")]
    for node in ("a", "b", "c"):
        series.append(make_series(metrics.LOST_GPUS, 8, node=node, cause=cause))
        series.append(make_finding("capacity", cause, node, node=node, caused_by="aggregate"))
    return series


def _make_cordon_series(severity: str) -> list[Series]:
    finding = make_finding("capacity", "node_cordoned", "cordon", **_LABELS | {"severity": severity})
    return [_make_lost_gpu_series(8, "node_cordoned"), finding]


_UNCORDON = "If the maintenance is over, remove the cordon."

FAULTS = (
    Fault(
        alert=GPUS_LOST,
        name="one unhealthy GPU",
        fault_series=[_make_lost_gpu_series(1, "gpus_unallocatable")],
        expected=[ExpectedAlert(_LABELS, "1 GPU is out of service on gpu-a-17.", "gpus_unallocatable")],
    ),
    Fault(
        alert=GPUS_LOST,
        name="a stopped device plugin, whose cause changes after five minutes",
        fault_series=[
            _make_lost_gpu_series(8, "gpus_unallocatable").limit_to_interval(0, 10),
            _make_lost_gpu_series(8, "gpus_not_advertised").limit_to_interval(10, 1000),
        ],
        expected=[ExpectedAlert(_LABELS, "8 GPUs are out of service on gpu-a-17.", "gpus_not_advertised")],
    ),
    Fault(
        alert=GPUS_LOST,
        name="one fault on three nodes",
        fault_series=_make_incident_series("node_not_ready"),
        expected=[
            ExpectedAlert(
                {"severity": "warning"},
                "GPUs are out of service on 3 nodes. They include a, b, c. They have lost 24 GPUs. "
                "Look for a change that they have in common.",
                "node_not_ready",
            )
        ],
    ),
    Fault(
        alert=GPUS_CORDONED,
        name="a cordon that nobody removed",
        fault_series=_make_cordon_series("warning"),
        expected=[
            ExpectedAlert(_LABELS, f"gpu-a-17 has been cordoned for over a day. This keeps 8 GPUs idle. {_UNCORDON}")
        ],
    ),
    Fault(
        alert=GPUS_CORDONED,
        name="three cordons that nobody removed",
        fault_series=_make_incident_series("node_cordoned"),
        expected=[
            ExpectedAlert(
                {"severity": "warning"}, f"3 nodes have been cordoned for over a day. They include a, b, c. {_UNCORDON}"
            )
        ],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(GPUS_LOST, "a node that is cordoned for maintenance", [_make_lost_gpu_series(8, "node_cordoned")]),
    NegativeCase(
        GPUS_LOST,
        "a reboot, after which the driver takes a few minutes",
        [
            _make_lost_gpu_series(8, "node_not_ready").limit_to_interval(5, 8),
            _make_lost_gpu_series(8, "gpus_not_advertised").limit_to_interval(8, 14),
        ],
    ),
    NegativeCase(GPUS_CORDONED, "a cordon of less than a day", _make_cordon_series("info")),
    NegativeCase(GPUS_LOST, "three cordoned nodes", _make_incident_series("node_cordoned")),
)
