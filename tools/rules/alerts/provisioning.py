"""The alert on pods for which the node autoscaler cannot get a node."""

from gpustall.analysis.scale_ups import ScaleUpState
from gpustall.collectors.provisioning import metrics as provisioning
from gpustall.collectors.provisioning.causes import CAUSES
from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.engine import health
from tools.rules.graph import NEEDS_ACTION, declare_findings, select_findings
from tools.rules.model import Alert
from tools.rules.promql import (
    WORKLOAD,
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
    OWNER_TEXT,
    build_status_filter,
    format_amount,
    format_value_count,
    match_alert_labels,
    select_latest,
)

_WARMED_UP = select_warmed_up_replicas("provisioning", "pods|events")
_ON_WORKLOAD = f"on {format_labels(*WORKLOAD)}"
_NOT_COMING = f'cause!="{ScaleUpState.NODE_COMING}"'
# The finding says whether the pods only queue. If it exceeds the series limit, the scheduler's series decide.
_QUEUEING = join_lines(
    select_last_over_time(select_series(scheduling.UNSCHEDULABLE)),
    f"unless {_ON_WORKLOAD} {select_last_over_time(select_series(scheduling.STUCK))}",
    f"unless {_ON_WORKLOAD} "
    + select_last_over_time(select_series(provisioning.PODS, f'cause="{ScaleUpState.LAUNCH_FAILING}"')),
    "or " + select_findings("provisioning", _NOT_COMING, 'severity="info"'),
)
_EXPRESSION = join_lines(
    wrap_in_parentheses(
        fill_gaps(select_own_series(provisioning.PODS, _NOT_COMING), WORKLOAD, liveness_series=_WARMED_UP)
    ),
    f"unless {_ON_WORKLOAD} "
    + wrap_in_parentheses(
        join_lines(
            wrap_in_parentheses(_QUEUEING), f"unless {_ON_WORKLOAD} {select_findings('provisioning', NEEDS_ACTION)}"
        )
    ),
)
_GPUS = select_latest(health.WAITING, match_alert_labels("namespace"), 'collector="provisioning"', _NOT_COMING)

NODES_NOT_COMING = Alert(
    name="GpustallNodesNotComing",
    severity="warning",
    pending_for="7m",
    keep_firing_for="3m",
    # The cause is not a label: an autoscaler that retries passes through several.
    labels=WORKLOAD,
    expression=_EXPRESSION,
    findings=declare_findings("provisioning", WORKLOAD, NEEDS_ACTION),
    summary="Pods are Pending, and the node autoscaler cannot get a node for them.",
    description=f"No node is coming for {format_value_count('pod', 'pods')}{OWNER_TEXT}."
    + format_amount("Pods in this namespace need {} from new nodes.", _GPUS),
    causes=[cause for cause in CAUSES if cause.name != ScaleUpState.NODE_COMING],
    cause_query=select_latest(provisioning.PODS, match_alert_labels(*WORKLOAD), _NOT_COMING),
    dashboard="autoscaling",
    status_filter=build_status_filter("provisioning", "namespace", "workload"),
)

ALERTS = (NODES_NOT_COMING,)
