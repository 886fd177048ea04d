"""The alert on pods that the API server refuses to create."""

from gpustall.collectors.creation import causes
from gpustall.collectors.creation import metrics as creation
from tools.rules.graph import NEEDS_ACTION, declare_findings
from tools.rules.model import Alert
from tools.rules.promql import (
    WORKLOAD,
    aggregate_by,
    build_cause_pattern,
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
    format_if_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)

_LABELS = (*WORKLOAD, "cause")
_WARMED_UP = select_warmed_up_replicas("creation", "events|pods|replicasets")
_CLUSTER_WIDE = build_cause_pattern(causes.CLUSTER_WIDE)
_EXHAUSTED = causes.QUOTA_EXHAUSTED.name


def _select_refused_pods(matcher: str) -> str:
    return wrap_in_parentheses(
        fill_gaps(select_own_series(creation.REFUSED_PODS, matcher), _LABELS, liveness_series=_WARMED_UP)
    )


_QUOTA_USED_BY_OWN_PODS = fill_gaps(
    select_own_series(creation.REFUSED_GPUS, 'outlook="stuck"'), _LABELS, liveness_series=_WARMED_UP
)
_KUEUE_WEBHOOK = select_series(creation.REFUSED_GPUS, 'blocker=~"[mv](pod|job|deployment|statefulset)[.]kb[.]io"')
_CLUSTER_WIDE_REFUSALS = aggregate_by("sum", ("cause",), _select_refused_pods(f'cause=~"{_CLUSTER_WIDE}"'))
# The label `webhook` tells a route that the fault is Kueue's.
_KUEUE_WEBHOOK_CAUSES = (
    f"label_replace({aggregate_by('group', ('cause',), select_last_over_time(_KUEUE_WEBHOOK))}, "
    f'"webhook", "kueue", "", "")'
)
_EXPRESSION = join_lines(
    _select_refused_pods(f'cause!~"{_EXHAUSTED}|{_CLUSTER_WIDE}"'),
    "or "
    + wrap_in_parentheses(
        join_lines(
            _select_refused_pods(f'cause="{_EXHAUSTED}"'),
            f"and on {format_labels(*_LABELS)} {wrap_in_parentheses(_QUOTA_USED_BY_OWN_PODS)}",
        )
    ),
    "or "
    + wrap_in_parentheses(
        join_lines(
            _CLUSTER_WIDE_REFUSALS,
            f"* on {format_labels('cause')} group_left (webhook) {_KUEUE_WEBHOOK_CAUSES}",
            f"or ignoring (webhook) {_CLUSTER_WIDE_REFUSALS}",
        )
    ),
)


def _format_details(*names: str) -> str:
    gpus = format_amount(
        "The missing pods request {}.", select_latest(creation.REFUSED_GPUS, match_alert_labels(*names))
    )
    return gpus + format_label_values(
        select_latest(creation.REFUSED_GPUS, match_alert_labels(*names), 'blocker!=""'),
        "blocker",
        " The error names {}.",
    )


POD_CREATION_REFUSED = Alert(
    name="GpustallPodCreationRefused",
    severity="warning",
    pending_for="5m",
    keep_firing_for="3m",
    labels=(*_LABELS, "webhook"),
    expression=_EXPRESSION,
    findings=declare_findings("creation", _LABELS, NEEDS_ACTION),
    summary="A controller's pods are refused, and waiting will not help.",
    description=f"{format_value_count('pod', 'pods')}{OWNER_TEXT} cannot be created."
    + format_if_label("namespace", _format_details(*_LABELS), _format_details("cause")),
    causes=causes.CAUSES,
    special_cases={
        f'eq $cause "{_EXHAUSTED}"': "The workload's own pods or volumes use up the namespace's ResourceQuota. "
        "Raise the quota or run fewer pods."
    },
    dashboard="scheduling",
    status_filter=build_status_filter("creation", "namespace", "workload", "cause"),
)

ALERTS = (POD_CREATION_REFUSED,)
