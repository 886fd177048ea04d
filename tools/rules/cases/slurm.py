"""Cases for the alerts on Slurm."""

from gpustall.collectors.slinky import metrics as slinky
from gpustall.collectors.slurm.causes import CAUSES
from gpustall.collectors.slurm.metrics import PROBLEM
from gpustall.collectors.slurm_queue.metrics import DEMAND_GPUS, DEMAND_JOBS, UNAVAILABLE_NODES
from gpustall.engine import health
from tools.rules.alerts import slurm
from tools.rules.cases.model import (
    ExpectedAlert,
    Fault,
    NegativeCase,
    Series,
    make_failing_source_series,
    make_series,
    make_slurm_series,
)

_SLURM = {"slurm_cluster": "slurm"}
_WARNING = _SLURM | {"severity": "warning"}
_AMBER = {"namespace": "slurm", "nodeset": "amber"}
_WORKER = _AMBER | {"slurm_node": "amber-0"}
_NODESET = make_series(slinky.NODESET_INFO, **_AMBER)
_WORKER_DOWN = make_series(slinky.WORKER_STATE, **_WORKER, state="down")


def _make_failure_series(cause: str, state: str) -> list[Series]:
    return [make_series(PROBLEM, **_SLURM, cause=cause), *make_failing_source_series("slurm", "partitions", state)]


def _make_queue_series(*, jobs: int, idle: int, largest: int = 1, has_reasons: bool = True) -> list[Series]:
    levels = {"unheld_pending_jobs": jobs, "usable_idle_nodes_min": idle, "largest_unheld_pending_job_nodes": largest}
    series = [make_slurm_series(f"partition_{name}", value, partition="train") for name, value in levels.items()]
    return [*series, *([make_series(DEMAND_JOBS, jobs, **_SLURM, partition="train")] if has_reasons else [])]


def _make_twenty_nodes(*, down: int = 0, **flagged: int) -> list[Series]:
    flags = {"drained": 0, "maintenance": 0, "dynamic": 0} | flagged
    return [
        *(make_slurm_series("nodes", count, state=state) for state, count in (("down", down), ("idle", 20 - down))),
        *(make_slurm_series("nodes_flagged", count, flag=flag) for flag, count in flags.items()),
    ]


def _make_slinky_series(*, scaled_in: int, drained: int = 0, static_down: int = 0, **workers: int) -> list[Series]:
    """Returns the series for live `workers` by state, scaled-in workers' records, and down nodes outside Slinky."""
    states = workers | {"down": workers.get("down", 0) + scaled_in + static_down}
    flags = {"drained": scaled_in + drained, "maintenance": 0, "dynamic": scaled_in + sum(workers.values())}
    return [
        *(make_slurm_series("nodes", count, state=state) for state, count in states.items()),
        *(make_slurm_series("nodes_flagged", count, flag=flag) for flag, count in flags.items()),
        *(
            make_series(slinky.WORKER_STATE, **_AMBER, slurm_node=f"{state}-{number}", state=state)
            for state, count in workers.items()
            for number in range(count)
        ),
    ]


def _make_nodes_down_alert(nodes: int, cause_text: str = "") -> ExpectedAlert:
    text = f"{nodes} nodes are down in Slurm cluster slurm.{cause_text}"
    return ExpectedAlert(_WARNING, f"{text} {CAUSES.get_cause('nodes_down').remedy}")


def _make_nodes_drained_alert(nodes: int) -> ExpectedAlert:
    text = f"{nodes} nodes are drained in Slurm cluster slurm, not counting those in maintenance."
    return ExpectedAlert(_WARNING, f"{text} {CAUSES.get_cause('nodes_drained').remedy}")


FAULTS = (
    Fault(
        alert=slurm.CONTROLLER_DOWN,
        name="a dead controller",
        fault_series=_make_failure_series("controller_down", "unreachable"),
        expected=[
            ExpectedAlert(
                _SLURM | {"cause": "controller_down", "severity": "critical"},
                "The controller of Slurm cluster slurm is failing, and autoscalers that use its metrics get no data.",
            )
        ],
    ),
    Fault(
        alert=slurm.METRICS_UNAVAILABLE,
        name="metrics that are turned off",
        fault_series=_make_failure_series("metrics_disabled", "disabled"),
        expected=[
            ExpectedAlert(
                _WARNING | {"cause": "metrics_disabled"},
                "Metrics of Slurm cluster slurm are missing, and autoscalers that use them get no data.",
            )
        ],
    ),
    Fault(
        alert=slurm.BACKLOG_WITH_IDLE_NODES,
        name="jobs that wait beside idle nodes",
        context=[make_series(DEMAND_GPUS, 28, **_SLURM, partition="train")],
        fault_series=_make_queue_series(jobs=14, idle=3, largest=2),
        healthy_series=_make_queue_series(jobs=14, idle=0, largest=2),
        expected=[
            ExpectedAlert(
                _WARNING | {"partition": "train"},
                "14 jobs wait in partition train of Slurm cluster slurm, "
                "although enough nodes are idle for the largest job. The jobs request 28 GPUs. "
                + CAUSES.get_cause("jobs_beside_idle_nodes").remedy,
            )
        ],
    ),
    Fault(
        alert=slurm.NODES_DOWN,
        name="three nodes of twenty down",
        fault_series=[*_make_twenty_nodes(down=3), make_series(UNAVAILABLE_NODES, 3, **_SLURM, cause="not_responding")],
        healthy_series=_make_twenty_nodes(),
        expected=[_make_nodes_down_alert(3, " The causes for its unavailable nodes are: not_responding.")],
    ),
    Fault(
        alert=slurm.NODES_DOWN,
        name="Slinky workers that are down and not leaving",
        context=[_NODESET],
        fault_series=_make_slinky_series(scaled_in=30, idle=3, down=2),
        healthy_series=_make_slinky_series(scaled_in=30, idle=5),
        expected=[_make_nodes_down_alert(2)],
    ),
    Fault(
        alert=slurm.NODES_DOWN,
        name="nodes outside Kubernetes that are down beside Slinky's workers",
        context=[_NODESET],
        fault_series=_make_slinky_series(scaled_in=30, idle=5, static_down=3),
        healthy_series=_make_slinky_series(scaled_in=30, idle=5),
        expected=[_make_nodes_down_alert(3)],
    ),
    Fault(
        alert=slurm.NODES_DRAINED,
        name="live Slinky workers that are drained",
        context=[_NODESET],
        fault_series=_make_slinky_series(scaled_in=30, idle=5, drained=2),
        healthy_series=_make_slinky_series(scaled_in=30, idle=5),
        expected=[_make_nodes_drained_alert(2)],
    ),
    Fault(
        alert=slurm.NODES_DRAINED,
        name="drained nodes that were forgotten",
        fault_series=_make_twenty_nodes(drained=5, maintenance=1),
        healthy_series=_make_twenty_nodes(),
        expected=[_make_nodes_drained_alert(4)],
    ),
    Fault(
        alert=slurm.DRAIN_STUCK,
        name="a drain that a job with no time limit blocks",
        fault_series=[make_series(slinky.LONG_DRAINS, 2, **_AMBER, cause="drain_blocked")],
        expected=[
            ExpectedAlert(
                _AMBER | {"cause": "drain_blocked", "severity": "warning"},
                "The drain of 2 workers of NodeSet slurm/amber is not finishing.",
            )
        ],
    ),
    Fault(
        alert=slurm.DRAIN_STUCK,
        name="a worker that was left drained",
        fault_series=[
            make_series(slinky.LONG_DRAINS, 1, **_AMBER, cause="left_drained"),
            make_series(health.LOST, 8, collector="slinky", cause="left_drained", namespace="slurm"),
        ],
        expected=[
            ExpectedAlert(
                _AMBER | {"cause": "left_drained", "severity": "warning"},
                "The drain of 1 worker of NodeSet slurm/amber is not finishing. "
                "Such workers keep 8 GPUs idle in this namespace.",
            )
        ],
    ),
)

_SCALED_IN = [
    *_make_twenty_nodes(down=12, drained=12, dynamic=20),
    *(_NODESET, _WORKER_DOWN),
    *(make_series(slinky.WORKER_FLAGGED, **_WORKER, flag=flag) for flag in ("drain", "terminating")),
]
NEGATIVE_CASES = (
    NegativeCase(
        slurm.CONTROLLER_DOWN,
        "a backup takes over",
        [series.limit_to_interval(5, 7) for series in _make_failure_series("controller_down", "unreachable")],
    ),
    NegativeCase(slurm.CONTROLLER_DOWN, "an expired token", _make_failure_series("unauthorized", "unauthorized")),
    NegativeCase(
        slurm.METRICS_UNAVAILABLE, "a dead controller", _make_failure_series("controller_down", "unreachable")
    ),
    NegativeCase(
        slurm.METRICS_UNAVAILABLE,
        "a controller that closes connections while it shuts down",
        [
            make_series(PROBLEM, **_SLURM, cause="metrics_disabled").limit_to_interval(5, 7),
            make_series(PROBLEM, lambda minute: 1 if minute >= 7 else None, **_SLURM, cause="controller_down"),
            *make_failing_source_series("slurm", "partitions", "unreachable"),
        ],
    ),
    NegativeCase(
        slurm.BACKLOG_WITH_IDLE_NODES,
        "held jobs",
        [
            *_make_queue_series(jobs=0, idle=3),
            make_slurm_series("partition_jobs", 50, partition="train", state="pending"),
        ],
    ),
    NegativeCase(
        slurm.BACKLOG_WITH_IDLE_NODES,
        "52 unheld jobs, of which more nodes would start 2",
        [*_make_queue_series(jobs=52, idle=3), make_series(DEMAND_JOBS, 2, **_SLURM, partition="train")],
    ),
    NegativeCase(slurm.BACKLOG_WITH_IDLE_NODES, "a full partition", _make_queue_series(jobs=500, idle=0, largest=0)),
    NegativeCase(
        slurm.BACKLOG_WITH_IDLE_NODES,
        "nodes are gathered for a large job",
        _make_queue_series(jobs=50, idle=7, largest=8),
    ),
    NegativeCase(slurm.NODES_DOWN, "two nodes of twenty", _make_twenty_nodes(down=2)),
    NegativeCase(slurm.NODES_DOWN, "Slinky has scaled in", _SCALED_IN),
    NegativeCase(slurm.NODES_DRAINED, "Slinky has scaled in", _SCALED_IN),
    NegativeCase(
        slurm.NODES_DOWN,
        "30 workers were scaled in, and one of 12 live ones is down",
        [_NODESET, *_make_slinky_series(scaled_in=30, allocated=11, down=1)],
    ),
    NegativeCase(
        slurm.NODES_DRAINED,
        "30 workers were scaled in, and a live one drains while its job runs",
        [
            *(_NODESET, *_make_slinky_series(scaled_in=30, allocated=3)),
            make_series(slinky.WORKER_FLAGGED, **_AMBER, slurm_node="allocated-0", flag="drain"),
        ],
    ),
    NegativeCase(slurm.NODES_DOWN, "Slinky has scaled to zero", [_NODESET, *_make_slinky_series(scaled_in=30)]),
    NegativeCase(slurm.NODES_DRAINED, "a maintenance reservation", _make_twenty_nodes(drained=10, maintenance=10)),
    NegativeCase(
        slurm.DRAIN_STUCK,
        "a planned drain, and one whose jobs are within their limits",
        [make_series(slinky.LONG_DRAINS, **_AMBER, cause=cause) for cause in ("drain_planned", "drain_waiting")],
    ),
    NegativeCase(
        slurm.BACKLOG_WITH_IDLE_NODES,
        "jobs whose reasons are not read, which may wait for a dependency",
        _make_queue_series(jobs=14, idle=3, has_reasons=False),
    ),
)
