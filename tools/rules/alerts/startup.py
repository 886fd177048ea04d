"""Alerts on pods that have a node and do not run."""

from gpustall.collectors.startup import causes
from gpustall.collectors.startup import metrics as startup
from tools.rules.graph import AGGREGATE_MATCHERS, group_findings, select_findings
from tools.rules.model import Alert, AlertFindings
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
    format_label,
    format_node_names,
    format_value_count,
    match_alert_labels,
    select_aggregated_findings,
    select_latest,
)
from tools.rules.tunables import SLOW_START, STARTUP_NAMESPACES

_LABELS = (*WORKLOAD, "node", "cause")
_WARMED_UP = select_warmed_up_replicas("startup", "pods")
_ON_A_NODE = 'node!=""'


def _select_stuck_pods(matcher: str) -> str:
    listed = select_own_series(startup.STUCK_PODS, matcher, f"namespace=~`{STARTUP_NAMESPACES}`")
    blocking = select_own_series(startup.BLOCKING_PODS, matcher)
    return join_lines(
        fill_gaps(listed, _LABELS, liveness_series=_WARMED_UP),
        "or " + fill_gaps(blocking, _LABELS, liveness_series=_WARMED_UP),
    )


_SLOW_SINCE = select_last_over_time(
    select_series(startup.STUCK_SINCE, f'cause=~"{build_cause_pattern(causes.SLOW_START_CAUSES)}"')
)
_STUCK_BY_WORKLOAD = join_lines(
    wrap_in_parentheses(_select_stuck_pods('node=""')),
    f"unless on {format_labels(*_LABELS)} (time() - {_SLOW_SINCE} < {SLOW_START})",
)
# If a node is the cause, there is one alert for the node, however many workloads it affects.
_STUCK_BY_NODE = aggregate_by("sum", ("node", "cause"), _select_stuck_pods(_ON_A_NODE))
_NODE_FINDINGS = group_findings(select_findings("startup", _ON_A_NODE), ("node", "cause"))
_AGGREGATED_NODES = (
    f"group by (node) ({select_aggregated_findings('startup', match_alert_labels('cause'), _ON_A_NODE)})"
)
_AGGREGATED_WORKLOADS = (
    f"group by ({', '.join(WORKLOAD)}) "
    f"({select_aggregated_findings('startup', match_alert_labels('cause'), 'node=""')})"
)


def _format_idle_gpus(*names: str) -> str:
    return format_amount("This keeps {} idle.", select_latest(startup.IDLE_GPUS, match_alert_labels(*names)))


_POD_COUNT = format_value_count("pod", "pods")
_STUCK_TEXT = "{{ if eq $value 1.0 }}is{{ else }}are{{ end }} stuck."
PODS_NOT_STARTING = Alert(
    name="GpustallPodsNotStarting",
    severity="warning",
    # After the node alerts, which inhibit it.
    pending_for="12m",
    keep_firing_for="2m",
    labels=_LABELS,
    expression=join_lines(wrap_in_parentheses(_STUCK_BY_WORKLOAD), f"or {wrap_in_parentheses(_STUCK_BY_NODE)}"),
    findings=AlertFindings(
        _LABELS, [group_findings(select_findings("startup", 'node=""'), _LABELS), _NODE_FINDINGS], has_aggregate=True
    ),
    summary="Pods have a node and are not running.",
    description=format_if_label(
        "node",
        f"{_POD_COUNT} on node {format_label('node')} {_STUCK_TEXT}" + _format_idle_gpus("node", "cause"),
        format_if_label(
            "namespace",
            f"{_POD_COUNT}{OWNER_TEXT} {_STUCK_TEXT}" + _format_idle_gpus(*_LABELS),
            "One fault keeps many pods from running."
            + format_amount("It affects {}.", _AGGREGATED_WORKLOADS, "workload")
            + format_amount("It affects {}.", _AGGREGATED_NODES, "node")
            + _format_idle_gpus("cause"),
        ),
    ),
    causes=causes.CAUSES,
    dashboard="nodes",
    status_filter=build_status_filter("startup", "namespace", "workload", "node"),
)


_FAILING_WORKLOADS = select_last_over_time(select_series(startup.FAILING_WORKLOADS))
_FIRING = 'alertname="GpustallNodeFailingPods", alertstate="firing"'
# Once firing, the alert stays active until the last workload recovers, which would otherwise raise a warning.
_FAILING_NODES = join_lines(
    f"{_FAILING_WORKLOADS} > 1",
    f"or ALERTS{{{_FIRING}}}",
    f'or {_FAILING_WORKLOADS} and on {format_labels("cause")} ALERTS{{{_FIRING}, node=""}}',
)
NODE_FAILING_PODS = Alert(
    name="GpustallNodeFailingPods",
    severity="critical",
    pending_for="5m",
    keep_firing_for="4m",
    labels=("node", "cause"),
    expression=join_lines(
        wrap_in_parentheses(
            fill_gaps(select_own_series(startup.FAILING_WORKLOADS), ("node", "cause"), liveness_series=_WARMED_UP)
        )
        + " > 0",
        f"and on {format_labels('node', 'cause')} {wrap_in_parentheses(_FAILING_NODES)}",
    ),
    findings=AlertFindings(
        ("node", "cause"),
        [_NODE_FINDINGS, group_findings(select_findings("startup", *AGGREGATE_MATCHERS), ("cause",))],
        has_aggregate=True,
    ),
    summary="Several workloads cannot start on a node.",
    description=format_if_label(
        "node",
        f"{format_value_count('workload', 'workloads')} cannot start on node {format_label('node')}."
        + _format_idle_gpus("node", "cause")
        + " Fix the node. The workloads need no change.",
        f"Workloads cannot start on {format_value_count('node', 'nodes')}."
        + format_node_names(_AGGREGATED_NODES)
        + _format_idle_gpus("cause")
        + " Look for a change that the nodes have in common.",
    ),
    causes=causes.NODE_CAUSES,
    dashboard="nodes",
    status_filter=build_status_filter("startup", "node"),
)

ALERTS = (PODS_NOT_STARTING, NODE_FAILING_PODS)
