"""Alerts on work that keeps failing, and on nodes that make work fail."""

from copy import replace

from gpustall.collectors.failure import causes
from gpustall.collectors.failure import metrics as failure
from gpustall.collectors.failure.node_faults import SUSPECT_CAUSES
from gpustall.core.metrics import OVERFLOW
from tools.rules.alerts import capacity, nodes
from tools.rules.graph import (
    NEEDS_ACTION,
    SUPPRESSED_ALERTS,
    declare_findings,
    exclude_unless_firing,
    group_findings,
    select_findings,
)
from tools.rules.model import Alert, AlertFindings, Substitution
from tools.rules.promql import (
    WORKLOAD,
    aggregate_by,
    build_cause_pattern,
    fill_gaps,
    format_labels,
    join_lines,
    select_own_series,
    select_warmed_up_replicas,
    wrap_in_parentheses,
)
from tools.rules.templates import (
    OWNER_TEXT,
    build_status_filter,
    format_amount,
    format_if_label,
    format_label,
    format_value_count,
    match_alert_labels,
    select_latest,
)

_WARMED_UP = select_warmed_up_replicas("failure", "pods")
_ON_A_NODE = f'node!~"|{OVERFLOW}"'
_NODE_AND_CAUSE = ("node", "cause")
_NODE_ALERT = 'alertname="GpustallNodeFailingWorkloads"'

_GPU_CAUSES = (causes.GPU_HARDWARE_ERROR, causes.GPU_NOT_VISIBLE, causes.GPU_DRIVER_MISMATCH)
IN_THE_GPU = build_cause_pattern(_GPU_CAUSES)
# These report a faulty GPU or driver, which is what a workload on the same node means by one of _GPU_CAUSES.
GPU_WARNINGS = (nodes.NVML_INIT_FAILING, nodes.GPU_UNHEALTHY, nodes.GPU_HARDWARE_FAULT, capacity.GPUS_LOST)
_GPU_ALERTS = (
    f'alertname=~"{"|".join(alert.name for alert in (*GPU_WARNINGS, nodes.NODE_REJECTING_PODS))}", '
    'node!="", cause!~"library_not_found|gpu_inaccessible"'
)
_GPU_FINDINGS = select_findings("failure", f'cause=~"{IN_THE_GPU}"', 'node!=""')
_REPORTED_GPU_FAULTS = join_lines(
    f'{failure.WORKLOADS.name}{{cause=~"{IN_THE_GPU}"}}',
    f'and on {format_labels("node")} ALERTS{{{_GPU_ALERTS}, alertstate="firing"}}',
)

_WORKLOAD_COUNTS = aggregate_by(
    "sum",
    _NODE_AND_CAUSE,
    fill_gaps(select_own_series(failure.WORKLOADS, _ON_A_NODE), failure.WORKLOADS.labels, liveness_series=_WARMED_UP),
)
NODE_FAILING_WORKLOADS = Alert(
    name="GpustallNodeFailingWorkloads",
    severity="critical",
    pending_for="5m",
    keep_firing_for="6m",
    labels=_NODE_AND_CAUSE,
    # Unlike other critical alerts, it does not start under a warning. That has already named the node's fault.
    expression=exclude_unless_firing(
        nodes.exclude_cordoned_nodes(f"{_WORKLOAD_COUNTS} >= 2"),
        wrap_in_parentheses(join_lines(_REPORTED_GPU_FAULTS, f"or {SUPPRESSED_ALERTS}{{{_NODE_ALERT}}}")),
        _NODE_AND_CAUSE,
        _NODE_ALERT,
    ),
    findings=replace(
        declare_findings("failure", _NODE_AND_CAUSE, 'node!=""', NEEDS_ACTION),
        substitution=Substitution(_GPU_FINDINGS, _GPU_ALERTS),
    ),
    summary="Several workloads fail on a node, and the node is at fault.",
    description=f"{format_value_count('workload', 'workloads')} failed because of node {format_label('node')}."
    + format_amount("This keeps {} idle.", select_latest(failure.IDLE_GPUS, match_alert_labels(*_NODE_AND_CAUSE)))
    + " Check the node, and cordon it if it is faulty. The workloads' error follows.",
    causes=[cause for cause in causes.CAUSES if cause in SUSPECT_CAUSES],
    dashboard="nodes",
    status_filter=build_status_filter("failure", "node"),
)

# The cause is no label: it can differ from one attempt to the next, and each change would restart `for`.
_LABELS = (*WORKLOAD, "node")
_JOB_NODE_AND_CAUSE = ("job", *_NODE_AND_CAUSE)
_NODE_FINDINGS = select_findings("failure", 'node!=""', 'namespace=""', NEEDS_ACTION)
# A node's finding names none of its workloads, so their labels come from their series.
_WORKLOAD_NODE_FINDINGS = join_lines(
    failure.PERSISTENT_WORKLOADS.name,
    f"* on {format_labels(*_JOB_NODE_AND_CAUSE)} group_left (finding)",
    f"topk by {format_labels(*_JOB_NODE_AND_CAUSE)} (1, {_NODE_FINDINGS})",
)
_REPORTED_BY_NODE = join_lines(
    f"{failure.PERSISTENT_WORKLOADS.name} and on {format_labels(*_NODE_AND_CAUSE)} ALERTS{{{_NODE_ALERT}}}",
    f"or {wrap_in_parentheses(_REPORTED_GPU_FAULTS)}",
)
WORKLOAD_FAILING = Alert(
    name="GpustallWorkloadFailing",
    severity="warning",
    # After the node alerts, and after the 10.5 minutes in which a Job uses up its default of 6 retries.
    pending_for="12m",
    keep_firing_for="3m",
    labels=_LABELS,
    expression=exclude_unless_firing(
        fill_gaps(select_own_series(failure.PERSISTENT_WORKLOADS), _LABELS, liveness_series=_WARMED_UP),
        wrap_in_parentheses(_REPORTED_BY_NODE),
        _LABELS,
        'alertname="GpustallWorkloadFailing"',
    ),
    findings=AlertFindings(
        _LABELS,
        [
            group_findings(select_findings("failure", 'namespace!=""', NEEDS_ACTION), _LABELS),
            group_findings(_WORKLOAD_NODE_FINDINGS, _LABELS),
        ],
    ),
    summary="A GPU workload keeps failing, or one of its ranks has failed and the others hold their GPUs.",
    description=f"Pods{OWNER_TEXT} have failed, and the work has not recovered."
    + format_if_label("node", f" Node {format_label('node')} may be at fault.")
    + format_amount("This keeps {} idle.", select_latest(failure.IDLE_GPUS, match_alert_labels(*_LABELS))),
    causes=causes.CAUSES,
    cause_query=f"topk(1, {select_latest(failure.PERSISTENT_WORKLOADS, match_alert_labels(*_LABELS))})",
    dashboard="nodes",
    status_filter=build_status_filter("failure", "namespace", "workload"),
)

ALERTS = (NODE_FAILING_WORKLOADS, WORKLOAD_FAILING)
