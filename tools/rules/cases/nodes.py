"""Cases for the alerts on admission and the driver."""

from gpustall.collectors.activity import metrics as activity
from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.admission.causes import CAUSES
from gpustall.collectors.capacity import metrics as capacity
from gpustall.collectors.nvml import metrics as nvml
from gpustall.engine import health
from tools.rules.alerts import nodes
from tools.rules.cases.model import (
    ExpectedAlert,
    Fault,
    NegativeCase,
    Series,
    Value,
    make_finding,
    make_series,
    to_seconds,
)

NODE = "gpu-a-17"
GPU = "nvidia.com/gpu"
GPU_NODE = [
    make_series(admission.CAPACITY_GPUS, 8, node=NODE, resource=GPU),
    make_series(admission.ALLOCATABLE_GPUS, 8, node=NODE, resource=GPU),
    make_series(admission.READY_SINCE, 0, node=NODE),
]
CORDONED = make_series(admission.CORDONED, node=NODE)
PAUSED = make_series(health.SOURCE_STATE, collector="nvml", source="nvml", state="paused").on_probe(NODE)
DRA_NODE = [make_series(admission.DRA_DRIVER_INFO, node=NODE), make_series(admission.READY_SINCE, 0, node=NODE)]
_HARDWARE_FAULTS = (
    ("reset_required", "node_reboot"),
    ("memory_failure", "row_remap_failed"),
    ("power_fault", "insufficient_power"),
)
_HEALTHY = [make_series(nvml.HEALTHY, node=NODE).on_probe(NODE)]


def _make_xid_series(code: int, **finding_labels: str) -> list[Series]:
    finding = make_finding("activity", "gpu_xid_error", "xid", node=NODE, **finding_labels)
    return [make_series(activity.XID_GPUS, node=NODE, xid=str(code)), finding]


def make_rejection_series(
    state: str = "rejecting", *, node: str = NODE, cause: str = "nvml_init", recent: int = 212, last: Value = to_seconds
) -> list[Series]:
    return [
        make_series(admission.STATE, node=node, cause=cause, resource=GPU, state=state),
        make_series(admission.RECENT_REJECTIONS, recent, node=node, cause=cause),
        make_series(admission.LAST_REJECTION, last, node=node, cause=cause),
    ]


def _make_rejecting_nodes(count: int, cause: str = "nvml_init") -> list[Series]:
    return [series for index in range(count) for series in make_rejection_series(node=f"gpu-{index}", cause=cause)]


def _make_probe_failure_series(cause: str, status: str) -> list[Series]:
    probe_series = (
        make_series(nvml.HEALTHY, 0, node=NODE),
        make_series(nvml.PROBLEM, node=NODE, cause=cause, status=status),
    )
    return [series.on_probe(NODE) for series in probe_series]


FAULTS = (
    Fault(
        alert=nodes.GPU_HARDWARE_FAULT,
        name="an Xid that nothing else reports",
        fault_series=_make_xid_series(79),
        expected=[
            ExpectedAlert(
                {"node": NODE, "cause": "gpu_xid_error", "severity": "warning"},
                f"A GPU on {NODE} reports a hardware fault. The driver has reported Xid 79.",
            )
        ],
    ),
    Fault(
        alert=nodes.NODE_REJECTING_PODS,
        name="a black-hole node",
        context=GPU_NODE,
        fault_series=make_rejection_series(),
        healthy_series=make_rejection_series("recovered"),
        expected=[
            ExpectedAlert(
                {"node": NODE, "cause": "nvml_init", "resource": GPU, "severity": "critical"},
                "gpu-a-17 keeps rejecting pods, and has rejected 212 pods recently. It still advertises 8 GPU devices.",
            )
        ],
    ),
    Fault(
        alert=nodes.MANY_NODES_REJECTING_PODS,
        name="five rejecting nodes",
        context=[
            *GPU_NODE,
            make_series(admission.CAPACITY_GPUS, 4, node="gpu-0", resource=GPU),
            make_series(admission.CAPACITY_GPUS, 8, node="healthy", resource=GPU),
        ],
        fault_series=[*_make_rejecting_nodes(4), *make_rejection_series(cause="gpu_lost")],
        expected=[
            ExpectedAlert(
                {"severity": "critical"},
                "5 nodes keep rejecting pods. They include gpu-0, gpu-1, gpu-2, gpu-3, gpu-a-17. They have 12 GPU "
                "devices. Look for a change that they have in common. The most frequent cause follows.",
                "nvml_init",
            )
        ],
    ),
    Fault(
        alert=nodes.NODE_ADMISSION_STUCK,
        name="a device plugin that hangs",
        fault_series=[make_series(admission.STUCK_PODS, 3, node=NODE)],
        expected=[
            ExpectedAlert(
                {"node": NODE, "severity": "critical"},
                "gpu-a-17 is Ready, but its kubelet has not picked up 3 pods bound to it. The usual cause is a "
                f"device plugin that does not answer. {CAUSES.get_cause('admission_stuck').remedy}",
            )
        ],
    ),
    Fault(
        alert=nodes.NVML_INIT_FAILING,
        name="a driver that does not initialise",
        context=GPU_NODE,
        fault_series=_make_probe_failure_series("nvml_init", "version_mismatch"),
        healthy_series=_HEALTHY,
        expected=[
            ExpectedAlert(
                {"node": NODE, "cause": "nvml_init", "severity": "warning"},
                "NVML does not work on gpu-a-17. NVML's status is version_mismatch. The node has 8 GPU devices.",
            )
        ],
    ),
    Fault(
        alert=nodes.GPU_UNHEALTHY,
        name="a GPU that has fallen off the bus",
        fault_series=_make_probe_failure_series("gpu_lost", "gpu_is_lost"),
        healthy_series=_HEALTHY,
        expected=[
            ExpectedAlert(
                {"node": NODE, "cause": "gpu_lost", "severity": "warning"},
                "The NVML probe cannot open every GPU on gpu-a-17. NVML's status is gpu_is_lost.",
            )
        ],
    ),
    *(
        Fault(
            alert=nodes.GPU_HARDWARE_FAULT,
            name=f"a GPU with the status {status}",
            fault_series=[
                *_make_probe_failure_series(cause, status),
                make_series(nvml.DEVICE_ERROR, node=NODE, status=status, pci_bus_id="0000:1b:00.0").on_probe(NODE),
                # `gpustall serve` reports the same finding.
                make_finding("nvml", cause, "fault", node=NODE),
            ],
            healthy_series=_HEALTHY,
            expected=[
                ExpectedAlert(
                    {"node": NODE, "cause": cause, "severity": "warning"},
                    f"A GPU on gpu-a-17 reports a hardware fault. NVML's status is {status}. The node's faulty GPUs "
                    "are at 0000:1b:00.0.",
                )
            ],
        )
        for cause, status in _HARDWARE_FAULTS
    ),
    Fault(
        alert=nodes.NODE_ADMISSION_STUCK,
        name="three kubelets that pick up no pods",
        fault_series=[
            make_finding("admission", "admission_stuck", "aggregate"),
            *(make_series(admission.STUCK_PODS, 2, node=node) for node in "abc"),
            *(make_finding("admission", "admission_stuck", node, node=node, caused_by="aggregate") for node in "abc"),
        ],
        expected=[
            ExpectedAlert(
                {"severity": "critical"},
                "The kubelets of 3 Ready nodes have not picked up the pods bound to them. They include a, b, c. "
                "The usual cause is a device plugin that does not answer. "
                + CAUSES.get_cause("admission_stuck").remedy,
            )
        ],
    ),
)

_OLD_PODS = make_series(admission.REJECTED_PODS, 12000, namespace="ml", node=NODE, cause="nvml_init")
NEGATIVE_CASES = (
    NegativeCase(nodes.GPU_HARDWARE_FAULT, "an Xid that needs no action", _make_xid_series(63, severity="info")),
    NegativeCase(nodes.GPU_HARDWARE_FAULT, "an Xid on a cordoned node", [*GPU_NODE, CORDONED, *_make_xid_series(79)]),
    NegativeCase(
        nodes.GPU_HARDWARE_FAULT,
        "an Xid of a GPU that the probe reports as lost",
        [*_make_xid_series(79, caused_by="probe"), make_finding("nvml", "gpu_lost", "probe", node=NODE)],
    ),
    NegativeCase(
        nodes.GPU_HARDWARE_FAULT,
        "an Xid after which the node does not offer the GPU",
        [
            *_make_xid_series(79),
            make_series(capacity.LOST_GPUS, node=NODE, cause="gpus_unallocatable"),
            make_finding("capacity", "gpus_unallocatable", "loss", node=NODE, caused_by="xid"),
        ],
    ),
    NegativeCase(
        nodes.NODE_REJECTING_PODS, "old Failed pods", [*make_rejection_series("quiet", recent=0, last=0), _OLD_PODS]
    ),
    NegativeCase(
        nodes.NODE_REJECTING_PODS,
        "one burst after a reboot, which stays in the window",
        [
            series.limit_to_interval(5, 12)
            for series in make_rejection_series(recent=40, last=lambda minute: to_seconds(min(minute, 6)))
        ],
    ),
    NegativeCase(
        nodes.NODE_REJECTING_PODS, "a node that boots", make_rejection_series("booting", cause="no_healthy_devices")
    ),
    NegativeCase(nodes.NODE_REJECTING_PODS, "four rejections", make_rejection_series(recent=4)),
    NegativeCase(
        nodes.NODE_REJECTING_PODS, "planned work on a cordoned node", [*GPU_NODE, CORDONED, *make_rejection_series()]
    ),
    NegativeCase(
        nodes.MANY_NODES_REJECTING_PODS,
        "four nodes, with two causes each",
        [*_make_rejecting_nodes(4), *_make_rejecting_nodes(4, "gpu_lost")],
    ),
    NegativeCase(
        nodes.NODE_ADMISSION_STUCK, "a cordoned node", [CORDONED, make_series(admission.STUCK_PODS, 3, node=NODE)]
    ),
    NegativeCase(
        nodes.NVML_INIT_FAILING,
        "a driver upgrade on a cordoned node",
        [*GPU_NODE, CORDONED, *_make_probe_failure_series("nvml_init", "driver_not_loaded")],
    ),
    NegativeCase(
        nodes.NVML_INIT_FAILING,
        "a probe that is paused once the driver is unloaded",
        [
            *(
                series.limit_to_interval(0, 8)
                for series in _make_probe_failure_series("nvml_init", "driver_not_loaded")
            ),
            PAUSED.limit_to_interval(8, 60),
        ],
    ),
    NegativeCase(
        nodes.GPU_UNHEALTHY, "NVML does not initialise at all", _make_probe_failure_series("nvml_init", "timeout")
    ),
    NegativeCase(
        nodes.GPU_UNHEALTHY, "a fault with its own alert", _make_probe_failure_series("reset_required", "node_reboot")
    ),
    NegativeCase(nodes.GPU_HARDWARE_FAULT, "a lost GPU", _make_probe_failure_series("gpu_lost", "gpu_lost")),
    NegativeCase(
        nodes.GPU_HARDWARE_FAULT,
        "a power brake that is released after two probes",
        [
            *(series.limit_to_interval(5, 7) for series in _make_probe_failure_series("power_fault", "power_brake")),
            _HEALTHY[0].limit_to_interval(8, 60),
        ],
    ),
    NegativeCase(
        nodes.GPU_HARDWARE_FAULT,
        "a DRA node that is cordoned for its reset",
        [*DRA_NODE, CORDONED, *_make_probe_failure_series("reset_required", "row_remap_pending")],
    ),
)
