"""Cases for the alerts on scheduling and Volcano."""

from copy import replace

from gpustall.collectors.capacity import metrics as capacity
from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.collectors.volcano import metrics as volcano
from gpustall.engine import health
from tools.rules.alerts.scheduling import (
    GANG_STUCK,
    OWN_CYCLE_COUNT,
    VOLCANO_NO_CYCLES,
    VOLCANO_NOT_SCHEDULING,
    VOLCANO_QUEUES_BLOCKED,
    WORKLOAD_UNSCHEDULABLE,
)
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_series, to_seconds

_CONTROLLER = {"namespace": "slurm", "workload": "controller", "workload_type": "statefulset"}
_BY_AFFINITY = _CONTROLLER | {"scheduler": "default-scheduler", "cause": "node_affinity"}
_BARE = {"namespace": "ml", "scheduler": "volcano", "cause": "insufficient_gpu", "resource": "nvidia.com/gpu"}
_GANG = {"namespace": "ml", "workload": "llm", "workload_type": "job", "queue": "research"}
_WAITING = [make_series(volcano.WAITING, 40, queue="research"), make_series(volcano.WAITING, 3, queue="default")]
_UNHANDLED_PODS = make_series(scheduling.UNSCHEDULABLE, 8, namespace="ml", scheduler="volcano", cause="no_scheduler")


def _make_scheduler_series(state: str) -> list[Series]:
    return [make_series(volcano.SCHEDULER_STATE, state=state)]


def _make_not_scheduling_fault(name: str, state: str, *evidence: Series) -> Fault:
    description = (
        "Volcano completes no scheduling cycles, and 43 PodGroups are waiting. Volcano's jobs are waiting for 96 GPUs."
    )
    return Fault(
        alert=VOLCANO_NOT_SCHEDULING,
        name=name,
        context=_WAITING,
        fault_series=[
            *_make_scheduler_series(state),
            *evidence,
            make_series(health.WAITING, 96, collector="volcano", cause="not_enqueued"),
        ],
        healthy_series=_make_scheduler_series("cycling"),
        expected=[ExpectedAlert({"cause": state, "severity": "critical"}, description)],
    )


_CANNOT = "cannot be scheduled, and waiting will not help."
_SHORT = "The resource that is short is nvidia.com/gpu."
_REPAIR = (
    "The GPUs that the pods need are out of service. Return their node to service instead of changing the workload."
)


def _make_stuck_job_series(*nodes: str, workload: str = "train", **labels: str) -> list[Series]:
    job = {"namespace": "ml", "workload": workload, "workload_type": "job"}
    return [
        make_series(scheduling.STUCK, **job, **labels),
        *(make_series(scheduling.WANTED_NODE, **job, node=node) for node in nodes),
    ]


def _make_unschedulable_alert(
    text: str, explained_cause: str | None = None, workload: str = "train", **labels: str
) -> ExpectedAlert:
    job = {"namespace": "ml", "workload": workload, "workload_type": "job", "severity": "warning"}
    return ExpectedAlert(job | labels, f"1 pod of job ml/{workload} {_CANNOT} {text}", explained_cause)


_UNAVAILABLE_SHORTAGE = {"cause": "insufficient_gpu", "resource": "nvidia.com/gpu", "shortage": "unavailable"}
_HELD_SHORTAGE = _UNAVAILABLE_SHORTAGE | {"shortage": "held"}

FAULTS = (
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="jobs that need NotReady nodes, of which one has GPUs",
        fault_series=[
            *_make_stuck_job_series("gpu-1", cause="node_not_ready"),
            *_make_stuck_job_series("cpu-1", workload="etl", cause="node_not_ready"),
            make_series(capacity.LOST_GPUS, 8, node="gpu-1", cause="node_not_ready"),
        ],
        expected=[
            _make_unschedulable_alert(
                f"The workload waits for node gpu-1. {_REPAIR}",
                "",
                cause="node_not_ready",
                shortage="unavailable",
                node="gpu-1",
            ),
            _make_unschedulable_alert(
                "The workload waits for node cpu-1.", workload="etl", cause="node_not_ready", node="cpu-1"
            ),
        ],
    ),
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="a job that needs one cordoned node",
        fault_series=[
            *_make_stuck_job_series("gpu-1", cause="cordoned"),
            make_series(health.WAITING, 8, collector="scheduling", cause="cordoned", namespace="ml", outlook="stuck"),
            make_series(
                health.WAITING, 64, collector="scheduling", cause="insufficient_gpu", namespace="ml", outlook="queued"
            ),
        ],
        expected=[
            _make_unschedulable_alert(
                "The workload waits for node gpu-1. Unschedulable work in this namespace requests 8 GPUs.",
                cause="cordoned",
                node="gpu-1",
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="a job that could use either of two nodes with GPUs out of service",
        fault_series=_make_stuck_job_series("gpu-1", "gpu-2", **_UNAVAILABLE_SHORTAGE),
        expected=[
            _make_unschedulable_alert(
                f"{_SHORT} The nodes concerned are: gpu-1, gpu-2. {_REPAIR}", "", **_UNAVAILABLE_SHORTAGE
            )
        ],
    ),
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="a missing toleration and GPUs that stuck pods hold, for which no node is to blame",
        fault_series=[
            *_make_stuck_job_series("gpu-1", cause="taint"),
            *_make_stuck_job_series(workload="next", **_HELD_SHORTAGE),
        ],
        expected=[
            _make_unschedulable_alert("The nodes concerned are: gpu-1.", cause="taint"),
            _make_unschedulable_alert(
                f"{_SHORT} Pods that are not running hold what this workload needs. "
                "Fix those pods instead of changing the workload.",
                "",
                workload="next",
                **_HELD_SHORTAGE,
            ),
        ],
    ),
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="an affinity that no node has",
        fault_series=[make_series(scheduling.STUCK, **_BY_AFFINITY)],
        expected=[
            ExpectedAlert(_BY_AFFINITY | {"severity": "warning"}, f"1 pod of statefulset slurm/controller {_CANNOT}")
        ],
    ),
    Fault(
        alert=WORKLOAD_UNSCHEDULABLE,
        name="bare pods that ask for too many GPUs",
        fault_series=[
            make_series(scheduling.STUCK, 2, **_BARE, shortage="too_large"),
            make_series(scheduling.STUCK, 1, **_BARE),
        ],
        expected=[
            ExpectedAlert(
                _BARE | {"severity": "warning"},
                f"3 pods with no owner in ml {_CANNOT} {_SHORT} The request would not fit even if the eligible nodes "
                "were empty. Request less, or add larger or more nodes.",
                cause="",
            )
        ],
    ),
    Fault(
        alert=GANG_STUCK,
        name="a gang that is rolled back in every cycle",
        fault_series=[
            make_series(volcano.STUCK, **_GANG, cause="gang_stuck"),
            *_make_stuck_job_series(workload="llm", cause="node_selector"),
        ],
        expected=[
            ExpectedAlert(
                _GANG | {"cause": "gang_stuck", "severity": "warning"},
                "1 PodGroup of job ml/llm cannot start in queue research. "
                "Its pods are unschedulable with cause node_selector.",
            )
        ],
    ),
    Fault(
        alert=GANG_STUCK,
        name="a gang that a node leaves partial",
        fault_series=[
            make_series(volcano.STUCK, 2, **_GANG, cause="partial_gang", node="gpu-a-17"),
            make_series(health.LOST, 24, collector="volcano", cause="partial_gang", namespace="ml"),
        ],
        expected=[
            ExpectedAlert(
                _GANG | {"cause": "partial_gang", "node": "gpu-a-17", "severity": "warning"},
                "2 PodGroups of job ml/llm cannot start in queue research. "
                "Node gpu-a-17 rejects the pods. Partial gangs in this namespace keep 24 GPUs idle.",
            )
        ],
    ),
    *(
        Fault(
            alert=VOLCANO_QUEUES_BLOCKED,
            name=name,
            context=[*_make_scheduler_series("cycling"), *_WAITING],
            fault_series=[make_series(volcano.PROBLEM, 2, cause=cause, **queue)],
            expected=[
                ExpectedAlert(
                    {"cause": cause, "severity": "critical"},
                    "Volcano refuses jobs in all queues, and 43 PodGroups are waiting.",
                )
            ],
        )
        for name, cause, queue in (
            ("jobs in a queue that has children", "queue_not_leaf", {"queue": "org"}),
            ("nothing is enqueued although GPUs are free", "enqueue_stalled", {}),
        )
    ),
    _make_not_scheduling_fault("a scheduler that has panicked", "scheduler_panic"),
    _make_not_scheduling_fault("a silent log while pods get no answer", "log_silent", _UNHANDLED_PODS),
    replace(
        _make_not_scheduling_fault("a silent log while Volcano's own count stands still", "log_silent"),
        context=[*_WAITING, Series(OWN_CYCLE_COUNT, 500, {"job": "volcano"})],
    ),
    Fault(
        alert=VOLCANO_NO_CYCLES,
        name="a stalled scheduler with nothing to do",
        fault_series=_make_scheduler_series("scheduler_stalled"),
        healthy_series=_make_scheduler_series("cycling"),
        expected=[
            ExpectedAlert(
                {"cause": "scheduler_stalled", "severity": "warning"},
                "New Volcano jobs may not start.",
            )
        ],
    ),
)

_FULL_CLUSTER = [
    *_make_scheduler_series("cycling"),
    *_WAITING,
    make_series(volcano.STATEMENTS, to_seconds, operation="discard"),
    make_series(volcano.STATEMENTS, 0, operation="commit"),
    make_series(volcano.PROBLEM, 40, queue="research", cause="queue_quota"),
    make_series(scheduling.UNSCHEDULABLE, 900, **_BARE, shortage="full"),
]
NEGATIVE_CASES = (
    NegativeCase(WORKLOAD_UNSCHEDULABLE, "a full cluster", _FULL_CLUSTER),
    NegativeCase(
        WORKLOAD_UNSCHEDULABLE,
        "a gate, and preemption",
        [
            make_series(scheduling.UNSCHEDULABLE, **_CONTROLLER, cause=cause)
            for cause in ("scheduling_gate", "preemption_in_progress")
        ],
    ),
    NegativeCase(
        WORKLOAD_UNSCHEDULABLE, "a rollout", [make_series(scheduling.STUCK, **_BY_AFFINITY).limit_to_interval(5, 12)]
    ),
    NegativeCase(GANG_STUCK, "a full cluster's discards", _FULL_CLUSTER),
    NegativeCase(VOLCANO_NOT_SCHEDULING, "a full cluster's discards", _FULL_CLUSTER),
    NegativeCase(
        VOLCANO_QUEUES_BLOCKED,
        "groups that wait for their queue",
        [*_WAITING, make_series(volcano.PROBLEM, 40, queue="research", cause="not_enqueued")],
    ),
    NegativeCase(VOLCANO_NOT_SCHEDULING, "a standby's log", [*_make_scheduler_series("standby"), *_WAITING]),
    NegativeCase(VOLCANO_NOT_SCHEDULING, "log level 2", [*_make_scheduler_series("log_level_too_low"), *_WAITING]),
    NegativeCase(
        VOLCANO_NOT_SCHEDULING,
        "a silent log while pods are answered",
        [*_make_scheduler_series("log_silent"), *_WAITING],
    ),
    NegativeCase(
        VOLCANO_NOT_SCHEDULING,
        "nothing waits",
        [*_make_scheduler_series("scheduler_stalled"), make_series(volcano.WAITING, 0, queue="default")],
    ),
    *(
        NegativeCase(
            alert,
            "a silent log while Volcano's own count rises",
            [
                *_make_scheduler_series("log_silent"),
                *_WAITING,
                _UNHANDLED_PODS,
                Series(OWN_CYCLE_COUNT, to_seconds, {"job": "volcano"}),
            ],
        )
        for alert in (VOLCANO_NOT_SCHEDULING, VOLCANO_NO_CYCLES)
    ),
    NegativeCase(VOLCANO_NO_CYCLES, "log level 2", _make_scheduler_series("log_level_too_low")),
)
