"""Alerts on KEDA's scalers and on scale-in."""

from gpustall.collectors.keda import causes
from gpustall.collectors.keda import metrics as keda
from gpustall.collectors.scale_in import causes as scale_in_causes
from gpustall.collectors.scale_in import metrics as scale_in
from gpustall.collectors.slurm_queue.metrics import DEMAND_GPUS, DEMAND_JOBS
from gpustall.domain.slurm_names.normalised import NORMALISED
from tools.rules.alerts.slurm_queue import QUEUE_WARMED_UP
from tools.rules.graph import NEEDS_ACTION, declare_findings
from tools.rules.model import Alert, Escalation
from tools.rules.promql import (
    WORKLOAD,
    aggregate_by,
    fill_gaps,
    format_labels,
    join_lines,
    select_last_over_time,
    select_own_series,
    select_series,
    select_warmed_up_replicas,
    wrap_in_parentheses,
)
from tools.rules.templates import (
    build_status_filter,
    format_amount,
    format_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)

SCALER = ("namespace", "kind", "name")
SEVERAL_PARTITIONS = "_several"
_NOT_BLOCKING = "|".join(sorted(cause.name for cause in causes.NOT_BLOCKING))
# at_max_replicas is normal queueing, and retired_name has no series.
_AT_RISK_CAUSES = [
    cause for cause in causes.CAUSES if cause in causes.NOT_BLOCKING - {causes.AT_MAX_REPLICAS, causes.RETIRED_NAME}
]
_AT_RISK = "|".join(sorted(cause.name for cause in _AT_RISK_CAUSES))
_KEDA_WARMED_UP = select_warmed_up_replicas("keda", "scaledobjects|scaledjobs|scale-probes|trigger-queries")


def _select_problems(matcher: str) -> str:
    return fill_gaps(select_own_series(keda.PROBLEM, matcher), (*SCALER, "cause"), liveness_series=_KEDA_WARMED_UP)


_BLOCKED = _select_problems(f'cause!~"{_NOT_BLOCKING}"')
_SERVES = aggregate_by("group", (*SCALER, "partition"), select_last_over_time(select_own_series(keda.PARTITION_INFO)))
_SERVES_SEVERAL = aggregate_by("count", SCALER, _SERVES) + " > 1"
# One series per scaler, so that serving several partitions does not make several alerts.
_PARTITION = join_lines(
    f'label_replace({aggregate_by("group", SCALER, _SERVES_SEVERAL)}, "partition", "{SEVERAL_PARTITIONS}", "", "")',
    f"or on {format_labels(*SCALER)} {_SERVES}",
)
_BLOCKED_WITH_PARTITION = join_lines(
    wrap_in_parentheses(_BLOCKED),
    f"* on {format_labels(*SCALER)} group_left (partition) {wrap_in_parentheses(_PARTITION)}",
)
_UNHELD = select_series(NORMALISED["gpustall_slurm_partition_unheld_pending_jobs"])
# If pending reasons are available, count only the jobs that additional nodes would start.
_DEMAND = join_lines(
    fill_gaps(select_series(DEMAND_JOBS), ("partition",), liveness_series=QUEUE_WARMED_UP),
    "or " + fill_gaps(_UNHELD, ("partition",), liveness_series=select_warmed_up_replicas("slurm", "partitions")),
)
_WAITING = aggregate_by(
    "sum",
    SCALER,
    join_lines(_SERVES, f"* on {format_labels('partition')} group_left () {wrap_in_parentheses(_DEMAND)}"),
)
_SCALER_PARTITIONS = select_latest(keda.PARTITION_INFO, match_alert_labels(*SCALER))
_PARTITIONS = (
    f'{{{{ if eq $labels.partition "{SEVERAL_PARTITIONS}" }}}}partitions '
    f"{format_label_values(_SCALER_PARTITIONS, 'partition')}"
    f"{{{{ else }}}}partition {format_label('partition')}{{{{ end }}}}"
)
_GPUS = format_amount(
    "Slurm jobs need {} from it.",
    f"{select_latest(DEMAND_GPUS, match_alert_labels())} and on (partition) {_SCALER_PARTITIONS}",
)
_SCALER_TEXT = f"{format_label('kind')} {format_label('namespace')}/{format_label('name')}"
_STATUS_FILTER = build_status_filter("keda", "namespace", "cause") | {"workload": "{{ $labels.name | urlquery }}"}

AUTOSCALER_BROKEN = Alert(
    name="GpustallAutoscalerBroken",
    severity="warning",
    pending_for="10m",
    keep_firing_for="3m",
    labels=(*SCALER, "cause", "partition"),
    expression=join_lines(_BLOCKED_WITH_PARTITION, f"or on {format_labels(*SCALER)} {wrap_in_parentheses(_BLOCKED)}"),
    findings=declare_findings("keda", (*SCALER, "cause"), f'cause!~"{_NOT_BLOCKING}"'),
    summary="An autoscaler cannot scale.",
    description=f"{_SCALER_TEXT} cannot scale.{_GPUS}",
    causes=[cause for cause in causes.CAUSES if cause not in causes.NOT_BLOCKING],
    dashboard="autoscaling",
    status_filter=_STATUS_FILTER,
    escalation=Escalation(
        expression=join_lines(
            _BLOCKED_WITH_PARTITION,
            f"* on {format_labels(*SCALER)} group_left () {wrap_in_parentheses(_WAITING + ' > 0')}",
        ),
        description=f"{format_value_count('job waits', 'jobs wait')} in {_PARTITIONS}, and {_SCALER_TEXT} cannot "
        f"scale.{_GPUS}",
        when="while Slurm jobs wait for its nodes",
        warning_keep_firing_for="2m",
    ),
)
AUTOSCALER_AT_RISK = Alert(
    name="GpustallAutoscalerAtRisk",
    severity="warning",
    pending_for="1h",
    labels=(*SCALER, "cause"),
    expression=_select_problems(f'cause=~"{_AT_RISK}"'),
    findings=declare_findings("keda", (*SCALER, "cause"), f'cause=~"{_AT_RISK}"', NEEDS_ACTION),
    summary="An autoscaler's settings put Slurm jobs at risk.",
    description=f"The settings of {_SCALER_TEXT} put Slurm jobs at risk.{_GPUS}",
    causes=_AT_RISK_CAUSES,
    dashboard="autoscaling",
    status_filter=_STATUS_FILTER,
)

_SCALE_IN_WARMED_UP = select_warmed_up_replicas("scale_in", "pods|podprobemarkers")
SCALE_IN_UNSAFE = Alert(
    name="GpustallScaleInUnsafe",
    severity="warning",
    pending_for="30m",
    keep_firing_for="3m",
    labels=(*WORKLOAD, "cause"),
    expression=fill_gaps(
        select_own_series(scale_in.PROBLEM), (*WORKLOAD, "cause"), liveness_series=_SCALE_IN_WARMED_UP
    ),
    findings=declare_findings("scale_in", (*WORKLOAD, "cause"), f'cause!="{scale_in_causes.MARKED_NONE.name}"'),
    summary="The next scale-in may remove busy pods first.",
    description=f"The next scale-in of {format_label('workload_type')} "
    f"{format_label('namespace')}/{format_label('workload')} "
    "may remove busy pods first."
    + format_amount(
        "This puts {} at risk.", select_latest(scale_in.EXPOSED, match_alert_labels(*WORKLOAD, "cause")), "pod"
    ),
    causes=[cause for cause in scale_in_causes.CAUSES if cause is not scale_in_causes.MARKED_NONE],
    dashboard="autoscaling",
    status_filter=build_status_filter("scale_in", "namespace", "workload", "cause"),
)
SCALE_IN_PROBE_BROKEN = Alert(
    name="GpustallScaleInProbeBroken",
    severity="warning",
    pending_for="45m",
    labels=("namespace", "marker"),
    expression=wrap_in_parentheses(
        fill_gaps(
            select_own_series(scale_in.MARKER_BROKEN), ("namespace", "marker"), liveness_series=_SCALE_IN_WARMED_UP
        )
    )
    + " == 1",
    findings=declare_findings("scale_in", ("namespace",), f'cause="{scale_in_causes.MARKED_NONE.name}"', NEEDS_ACTION),
    summary="A PodProbeMarker marks none of its pods.",
    description=f"PodProbeMarker {format_label('namespace')}/{format_label('marker')} has marked none of the pods "
    f"that it selects. " + scale_in_causes.MARKED_NONE.remedy,
    dashboard="autoscaling",
    status_filter=build_status_filter("scale_in", "namespace"),
)

ALERTS = (AUTOSCALER_BROKEN, AUTOSCALER_AT_RISK, SCALE_IN_UNSAFE, SCALE_IN_PROBE_BROKEN)
