"""Alerts on GPUs that nodes own and do not offer."""

from copy import replace

from gpustall.analysis.capacity import OutageReason
from gpustall.collectors.capacity import metrics as capacity
from gpustall.collectors.capacity.causes import CAUSES
from tools.rules.alerts.nodes import NODE_REJECTING_PODS, XIDS_WITH_LOST_GPUS
from tools.rules.graph import (
    NEEDS_ACTION,
    declare_findings,
    group_findings,
    select_findings,
)
from tools.rules.model import Alert, AlertFindings
from tools.rules.promql import (
    aggregate_by,
    fill_gaps,
    select_own_series,
    select_warmed_up_replicas,
)
from tools.rules.templates import (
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

_UNPLANNED = f'cause!="{OutageReason.CORDONED}"'
_CORDONED = f'cause="{OutageReason.CORDONED}"'
_AGGREGATED_LOSSES = select_aggregated_findings("capacity", match_alert_labels(), _UNPLANNED)
_LOSSES = select_latest(capacity.LOST_GPUS, match_alert_labels(), _UNPLANNED)


GPUS_LOST = Alert(
    name="GpustallGpusLost",
    severity="warning",
    # After the NVML alerts, which inhibit it.
    pending_for="11m",
    keep_firing_for="2m",
    # The cause is not a label: one fault passes through several, and each change would be a new alert.
    labels=("node",),
    expression=fill_gaps(
        select_own_series(capacity.LOST_GPUS, _UNPLANNED),
        ("node",),
        liveness_series=select_warmed_up_replicas("capacity", "nodes"),
    ),
    findings=AlertFindings(
        ("node",),
        [group_findings(f"{select_findings('capacity', _UNPLANNED)}\nor {XIDS_WITH_LOST_GPUS}", ("node",))],
        has_aggregate=True,
        node_inhibitors=f'ALERTS{{alertname="{NODE_REJECTING_PODS.name}", alertstate="firing"}}',
    ),
    summary="A node's GPUs are out of service.",
    description=format_if_label(
        "node",
        f"{format_value_count('GPU is', 'GPUs are')} out of service on {format_label('node')}.",
        f"GPUs are out of service on {format_value_count('node', 'nodes')}."
        + format_node_names(_AGGREGATED_LOSSES)
        + format_amount("They have lost {}.", f"{_LOSSES} and on (node) {_AGGREGATED_LOSSES}")
        + " Look for a change that they have in common.",
    ),
    causes=[cause for cause in CAUSES if cause.name != OutageReason.CORDONED],
    cause_query=f"{select_latest(capacity.LOST_GPUS, match_alert_labels('node'), _UNPLANNED)} "
    f"or on () topk(1, count by (cause) ({_AGGREGATED_LOSSES}))",
    dashboard="nodes",
    status_filter=build_status_filter("capacity", "node"),
)

GPUS_CORDONED = Alert(
    name="GpustallGpusCordoned",
    severity="warning",
    # The finding is a warning only after a day.
    pending_for="15m",
    labels=("node",),
    expression=aggregate_by("group", ("node",), select_findings("capacity", _CORDONED, NEEDS_ACTION, 'node!=""')),
    findings=replace(declare_findings("capacity", ("node",), _CORDONED, NEEDS_ACTION), has_aggregate=True),
    summary="A cordon has kept a node's GPUs idle for a day.",
    description=format_if_label(
        "node",
        f"{format_label('node')} has been cordoned for over a day."
        + format_amount(
            "This keeps {} idle.", select_latest(capacity.LOST_GPUS, match_alert_labels("node"), _CORDONED)
        ),
        f"{format_value_count('node has', 'nodes have')} been cordoned for over a day."
        + format_node_names(select_aggregated_findings("capacity", match_alert_labels(), _CORDONED)),
    )
    + " If the maintenance is over, remove the cordon.",
    dashboard="nodes",
    status_filter=build_status_filter("capacity", "node"),
)

ALERTS = (GPUS_LOST, GPUS_CORDONED)
