"""Cases for the alerts on gpustall itself."""

from gpustall.collectors.admission import metrics as admission
from gpustall.collectors.nvml import metrics as nvml
from gpustall.collectors.volcano import metrics as volcano
from gpustall.engine import health
from tools.rules.alerts import self_monitoring
from tools.rules.cases.model import (
    ExpectedAlert,
    Fault,
    NegativeCase,
    Series,
    make_failing_source_series,
    make_series,
    to_seconds,
)
from tools.rules.cases.nodes import CORDONED, DRA_NODE, GPU_NODE, NODE, PAUSED

_WARNING = {"severity": "warning"}
_PODS = {"collector": "admission", "source": "pods"}
_ANOTHER_PROBE = make_series(health.SOURCE_STATE, collector="nvml", source="nvml", state="ok").on_probe("gpu-b-1")
_DOWN = ExpectedAlert(
    {"severity": "critical"},
    "Prometheus cannot scrape any replica of gpustall serve. Its other alerts cannot fire, and autoscalers "
    "that read its Slurm series get no value. Check its pods, their logs and the scrape target.",
)

_STALE = (
    "The source {} is up, but gpustall's data from it is stale, so alerts may be out of date. "
    "Check gpustall's CPU limit and its node's clock."
)


def _make_collector_down_alert(upstream: str, sources: str, states: str) -> ExpectedAlert:
    return ExpectedAlert(
        _WARNING | {"upstream": upstream},
        f"gpustall cannot read from {upstream}, so the alerts that depend on it cannot fire. "
        f"The failing sources are: {sources}. Their state is: {states}. The status page shows each error.",
    )


FAULTS = (
    Fault(
        alert=self_monitoring.DOWN,
        name="scrapes that fail",
        fault_series=[Series("up", 0)],
        expected=[_DOWN],
        survives_restart=False,
    ),
    Fault(
        alert=self_monitoring.DOWN,
        name="one cluster's exporter leaves service discovery",
        context=[Series("up", 1, {"cluster": "other"})],
        fault_series=[Series("up", lambda _: None)],
        expected=[_DOWN],
        survives_restart=False,
    ),
    Fault(
        alert=self_monitoring.COLLECTOR_DOWN,
        name="an API server that several collectors cannot reach",
        fault_series=[
            *make_failing_source_series("admission", "pods", "unreachable"),
            *make_failing_source_series("scheduling", "pods", "unreachable"),
            *make_failing_source_series("scheduling", "nodes", "throttled"),
        ],
        expected=[_make_collector_down_alert("kubernetes", "nodes, pods", "throttled, unreachable")],
    ),
    Fault(
        alert=self_monitoring.COLLECTOR_DOWN,
        name="a role that was written for 0.1.0, and an expired token for slurmrestd",
        fault_series=[
            *make_failing_source_series("creation", "events", "forbidden"),
            *make_failing_source_series("startup", "events", "forbidden"),
            *make_failing_source_series("creation", "resourcequotas", "forbidden"),
            *make_failing_source_series("kueue", "workloads.kueue.x-k8s.io", "forbidden"),
            *make_failing_source_series("slurm_queue", "pending-reasons", "unauthorized"),
        ],
        expected=[
            ExpectedAlert(
                _WARNING | {"upstream": "kubernetes", "reason": "forbidden"},
                "gpustall lacks RBAC permissions for events, resourcequotas, workloads.kueue.x-k8s.io, so some "
                "problems go unreported. Add them to its role, or turn off the collectors that need them.",
            ),
            _make_collector_down_alert("slurmrestd", "pending-reasons", "unauthorized"),
        ],
    ),
    Fault(
        alert=self_monitoring.DATA_STALE,
        name="a source that is up and has given nothing for an hour",
        fault_series=[make_series(health.LAST_SUCCESS, -3600, **_PODS)],
        healthy_series=[make_series(health.LAST_SUCCESS, to_seconds, **_PODS)],
        expected=[ExpectedAlert(_WARNING | {"source": "pods"}, _STALE.format("pods"))],
        survives_restart=False,
    ),
    Fault(
        alert=self_monitoring.DATA_STALE,
        name="a reader that is behind Volcano's log",
        fault_series=[make_series(volcano.SCHEDULER_STATE, state="reader_behind")],
        expected=[
            ExpectedAlert(
                _WARNING | {"source": "scheduler-log"},
                _STALE.format("scheduler-log"),
            )
        ],
        survives_restart=False,
    ),
    Fault(
        alert=self_monitoring.PROBE_MISSING,
        name="a DRA node that the probe does not run on",
        context=[*DRA_NODE, _ANOTHER_PROBE],
        fault_series=[],
        healthy_series=[make_series(nvml.INIT_SUCCESS, node=NODE).on_probe(NODE)],
        expected=[
            ExpectedAlert(
                {"node": NODE, "severity": "warning"},
                "gpu-a-17 has NVIDIA GPUs and no result from gpustall node, so its driver is not checked. "
                "Check that the probe's pod runs on the node and is scraped.",
            )
        ],
    ),
    Fault(
        alert=self_monitoring.PROBE_MISSING,
        name="a GPU node that the probe does not run on",
        context=[*GPU_NODE, _ANOTHER_PROBE],
        fault_series=[],
        healthy_series=[make_series(nvml.INIT_SUCCESS, node=NODE).on_probe(NODE)],
        expected=[
            ExpectedAlert(
                _WARNING | {"node": NODE},
                "gpu-a-17 has NVIDIA GPUs and no result from gpustall node, so its driver is not checked. "
                "The node has 8 GPU devices. Check that the probe's pod runs on the node and is scraped.",
            )
        ],
    ),
    Fault(
        alert=self_monitoring.SERIES_OVERFLOW,
        name="a family past its cap",
        fault_series=[make_series(health.SERIES_OVERFLOW, 250, metric="gpustall_unschedulable_pods")],
        expected=[
            ExpectedAlert(
                _WARNING | {"metric": "gpustall_unschedulable_pods"},
                "gpustall_unschedulable_pods has 250 series more than --metrics.max-series allows, so alerts can miss "
                "problems. Raise the limit, or clean up the objects behind the series.",
            )
        ],
    ),
)

NEGATIVE_CASES = (
    NegativeCase(self_monitoring.DOWN, "one replica of two is down", [Series("up", 0, {"instance": "other"})]),
    NegativeCase(self_monitoring.DOWN, "a probe is down", [Series("up", 0).on_probe(NODE)]),
    NegativeCase(self_monitoring.DOWN, "an upgrade", [Series("up", 0).limit_to_interval(5, 8)]),
    NegativeCase(
        self_monitoring.COLLECTOR_DOWN,
        "sources that nobody expects to be read",
        [
            make_series(health.SOURCE_STATE, collector="keda", source=source, state=state)
            for source, state in (("scaledjobs.keda.sh", "not_installed"), ("trigger-queries", "not_configured"))
        ],
    ),
    NegativeCase(
        self_monitoring.DATA_STALE,
        "a source that is down, which has its own alert",
        [
            make_series(health.LAST_SUCCESS, -3600, **_PODS),
            *make_failing_source_series("admission", "pods", "unreachable"),
        ],
    ),
    NegativeCase(self_monitoring.PROBE_MISSING, "a cluster without the probe", GPU_NODE),
    NegativeCase(
        self_monitoring.PROBE_MISSING,
        "an exporter that looks for the results of probes in a cluster without them",
        [*GPU_NODE, make_series(health.SOURCE_STATE, collector="nvml", source="probes", state="not_configured")],
    ),
    NegativeCase(self_monitoring.PROBE_MISSING, "a cordoned DRA node", [*DRA_NODE, CORDONED, _ANOTHER_PROBE]),
    NegativeCase(self_monitoring.PROBE_MISSING, "a paused probe", [*GPU_NODE, PAUSED]),
    NegativeCase(self_monitoring.PROBE_MISSING, "a cordoned node", [*GPU_NODE, CORDONED, _ANOTHER_PROBE]),
    NegativeCase(self_monitoring.PROBE_MISSING, "a node that is not Ready", [*GPU_NODE[:2], _ANOTHER_PROBE]),
    NegativeCase(
        self_monitoring.PROBE_MISSING,
        "another vendor's GPUs",
        [make_series(admission.CAPACITY_GPUS, 8, node=NODE, resource="amd.com/gpu"), GPU_NODE[2], _ANOTHER_PROBE],
    ),
    NegativeCase(
        self_monitoring.SERIES_OVERFLOW,
        "a passing peak",
        [make_series(health.SERIES_OVERFLOW, 250, metric="gpustall_unschedulable_pods").limit_to_interval(5, 15)],
    ),
)
