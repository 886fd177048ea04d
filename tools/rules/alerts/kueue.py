"""The alert on Workloads that Kueue can never admit."""

from gpustall.collectors.kueue import causes, metrics
from gpustall.core.metrics import Metric
from tools.rules.graph import group_findings, select_findings
from tools.rules.model import Alert, AlertFindings
from tools.rules.promql import (
    aggregate_by,
    build_cause_pattern,
    fill_gaps,
    join_lines,
    select_own_series,
    select_series,
    select_warmed_up_replicas,
)
from tools.rules.templates import (
    build_status_filter,
    format_amount,
    format_if_label,
    format_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)

_STUCK = 'outlook="stuck"'
_LABELS = ("namespace", "cluster_queue", "cause")
_MISCONFIGURED = f'cause="{causes.QUEUE_MISCONFIGURED.name}"'
_DOWN = f'cause="{causes.CONTROLLER_DOWN.name}"'
_BLOCKED = f'cause="{causes.BLOCKED_BY_HEAD.name}"'
# Workloads blocked by a queue's head belong to the head's alert, and a cluster-wide fault is one alert.
_NAMESPACED_CAUSES = f'cause!~"{build_cause_pattern([causes.BLOCKED_BY_HEAD], causes.CLUSTER_WIDE)}"'


def _select_stuck_workloads(matcher: str) -> str:
    return fill_gaps(
        select_own_series(metrics.WAITING, _STUCK, matcher),
        _LABELS,
        liveness_series=select_warmed_up_replicas("kueue", "workloads"),
    )


def _select_alert_series(metric: Metric, *matchers: str) -> str:
    scopes = (
        [match_alert_labels(*_LABELS)],
        [match_alert_labels("cluster_queue", "cause"), _MISCONFIGURED],
        [match_alert_labels("cause"), _DOWN],
    )
    selectors = " or ".join(select_series(metric, *scope, *matchers) for scope in scopes)
    return f"max by ({', '.join(metric.labels)}) ({selectors})"


def _select_blocked_workloads(metric: Metric) -> str:
    return select_latest(metric, match_alert_labels("cluster_queue"), _STUCK, _BLOCKED)


_OWNERS = f'label_join(topk(5, {_select_alert_series(metrics.STUCK_INFO)}), "owner", "/", "workload_type", "workload")'
_DESCRIPTION = "".join(
    [
        format_value_count("Workload", "Workloads"),
        format_if_label("namespace", f" in {format_label('namespace')}"),
        " cannot be admitted",
        format_if_label("cluster_queue", f" to ClusterQueue {format_label('cluster_queue')}"),
        ".",
        format_label_values(_OWNERS, "owner", " This affects {}."),
        format_amount("The request is for {}.", _select_alert_series(metrics.WAITING_GPUS, _STUCK)),
        format_amount(
            "The head of this StrictFIFO queue blocks {}.", _select_blocked_workloads(metrics.WAITING), "other Workload"
        ),
        format_amount("The blocked work requests {}.", _select_blocked_workloads(metrics.WAITING_GPUS)),
    ]
)
_NOT_ALERTED = ("queue_stopped", "blocked_by_queue_head")

WORKLOAD_STUCK = Alert(
    name="GpustallKueueWorkloadStuck",
    severity="warning",
    pending_for="12m",
    keep_firing_for="2m",
    labels=_LABELS,
    expression=join_lines(
        _select_stuck_workloads(_NAMESPACED_CAUSES),
        "or " + aggregate_by("sum", ("cluster_queue", "cause"), _select_stuck_workloads(_MISCONFIGURED)),
        "or " + aggregate_by("sum", ("cause",), _select_stuck_workloads(_DOWN)),
    ),
    findings=AlertFindings(
        _LABELS,
        [
            group_findings(select_findings("kueue", _STUCK, _NAMESPACED_CAUSES), _LABELS),
            group_findings(select_findings("kueue", _STUCK, _MISCONFIGURED), ("cluster_queue", "cause")),
            group_findings(select_findings("kueue", _STUCK, _DOWN), ("cause",)),
        ],
    ),
    summary="Kueue cannot admit a Workload, and waiting will not help.",
    description=_DESCRIPTION,
    causes=[cause for cause in causes.CAUSES if cause.name not in _NOT_ALERTED],
    dashboard="scheduling",
    status_filter=build_status_filter("kueue", "namespace"),
)

ALERTS = (WORKLOAD_STUCK,)
