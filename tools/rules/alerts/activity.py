"""Alerts on running work that does not use its GPUs."""

from gpustall.collectors.activity import causes
from gpustall.collectors.activity import metrics as activity
from gpustall.collectors.activity.reader import SOURCE_NAME
from tools.rules.graph import declare_findings, exclude_unless_firing, select_findings
from tools.rules.model import Alert
from tools.rules.promql import (
    WORKLOAD,
    aggregate_by,
    build_cause_pattern,
    fill_gaps,
    format_labels,
    select_own_series,
    select_warmed_up_replicas,
    wrap_in_parentheses,
)
from tools.rules.templates import (
    OWNER_TEXT,
    build_status_filter,
    format_if_label,
    format_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)

ACTIVITY_WARMED_UP = select_warmed_up_replicas("activity", f"{SOURCE_NAME}|pods")
_IDLE_CAUSES = (causes.GPU_UNUSED, causes.GPU_IDLE, causes.GPUS_PARTLY_IDLE)
_IDLE = f'cause=~"{build_cause_pattern(_IDLE_CAUSES)}"'
_HUNG = f'cause="{causes.HANG_SUSPECTED.name}"'
_HOLDER_TEXT = format_if_label("namespace", OWNER_TEXT, f" of Slurm job {format_label('workload')}")

# A single process that has stopped has the outlook `unknown` until the idle window ends: it may be in a CPU phase.
_UNCERTAIN_HANGS = (
    f"{select_findings('activity', _HUNG, 'outlook="unknown"')}\n"
    f"unless on {format_labels(*WORKLOAD)} {select_findings('activity', _HUNG, 'outlook!="unknown"')}"
)
JOB_HUNG = Alert(
    name="GpustallJobHung",
    severity="warning",
    # The series exists only after --activity.hang-after.
    pending_for="2m",
    keep_firing_for="3m",
    labels=(*WORKLOAD, "cause"),
    expression=exclude_unless_firing(
        fill_gaps(
            select_own_series(activity.IDLE_GPUS, _HUNG), (*WORKLOAD, "cause"), liveness_series=ACTIVITY_WARMED_UP
        ),
        wrap_in_parentheses(_UNCERTAIN_HANGS),
        WORKLOAD,
        'alertname="GpustallJobHung"',
    ),
    findings=declare_findings("activity", (*WORKLOAD, "cause"), _HUNG),
    summary="A job appears to hang, and still holds its GPUs.",
    description=f"A hang is suspected on {format_value_count('GPU', 'GPUs')}{_HOLDER_TEXT}."
    + format_label_values(
        select_findings("activity", match_alert_labels(*WORKLOAD), _HUNG, 'node!=""'),
        "node",
        " The rank that differs is on {}.",
    ),
    causes=(causes.HANG_SUSPECTED,),
    dashboard="nodes",
    status_filter=build_status_filter("activity", "namespace", "workload", "cause"),
)

GPUS_IDLE = Alert(
    name="GpustallGpusIdle",
    severity="info",
    # After --activity.idle-after.
    pending_for="2h",
    keep_firing_for="5m",
    # The cause is not a label: it changes when a process exits or a GPU is first used.
    labels=WORKLOAD,
    expression=fill_gaps(
        aggregate_by("sum", ("job", "instance", *WORKLOAD), select_own_series(activity.IDLE_GPUS, _IDLE)),
        WORKLOAD,
        liveness_series=ACTIVITY_WARMED_UP,
    ),
    findings=declare_findings("activity", WORKLOAD, _IDLE),
    summary="A workload has held GPUs for hours without using them.",
    description=f"{format_value_count('GPU', 'GPUs')}{_HOLDER_TEXT} did no work for hours.",
    causes=_IDLE_CAUSES,
    cause_query=f"topk(1, {select_latest(activity.IDLE_GPUS, match_alert_labels(*WORKLOAD), _IDLE)})",
    dashboard="nodes",
    status_filter=build_status_filter("activity", "namespace", "workload"),
)

ALERTS = (JOB_HUNG, GPUS_IDLE)
