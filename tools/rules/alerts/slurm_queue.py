"""Alerts on the Slurm jobs and nodes that need the cluster's operator."""

from collections.abc import Iterable

from gpustall.collectors.slurm_queue import causes, metrics
from gpustall.domain.findings import Cause
from tools.rules.graph import (
    NEEDS_ACTION,
    declare_findings,
    group_findings,
    select_findings,
)
from tools.rules.model import Alert, AlertFindings
from tools.rules.promql import (
    aggregate_by,
    build_cause_pattern,
    fill_gaps,
    format_labels,
    join_lines,
    select_last_over_time,
    select_own_series,
    select_series,
    select_warmed_up_replicas,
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

_LABELS = ("slurm_cluster", "partition", "cause")
# With these causes, `unknown` is a spent budget on which jobs still run, or nodes that are slow to reboot.
_STUCK = 'outlook=~"stuck|unknown"'
_OPERATOR_CAUSES = f'cause=~"{build_cause_pattern(causes.NEED_OPERATOR_ACTION)}"'

QUEUE_WARMED_UP = select_warmed_up_replicas("slurm_queue", "pending-reasons")
JOBS_STUCK = Alert(
    name="GpustallSlurmJobsStuck",
    severity="warning",
    # Longer than a scale-up takes.
    pending_for="30m",
    labels=_LABELS,
    expression=fill_gaps(
        select_own_series(metrics.PENDING_JOBS, _STUCK, _OPERATOR_CAUSES), _LABELS, liveness_series=QUEUE_WARMED_UP
    ),
    findings=declare_findings("slurm_queue", _LABELS, _STUCK, _OPERATOR_CAUSES),
    summary="Slurm jobs cannot start until an operator acts.",
    description=f"{format_value_count('job', 'jobs')} cannot start in partition {format_label('partition')} of "
    f"Slurm cluster "
    f"{format_label('slurm_cluster')}."
    + format_amount(
        "The request is for {}.", select_latest(metrics.PENDING_GPUS, match_alert_labels(*_LABELS), _STUCK)
    ),
    causes=causes.NEED_OPERATOR_ACTION,
    dashboard="slurm",
    status_filter=build_status_filter("slurm_queue", "cause"),
)


def select_node_findings(node_causes: Iterable[Cause], *names: str, matchers: Iterable[str] = ()) -> str:
    """Selects the findings about Slurm nodes for `node_causes`, with the labels `slurm_cluster` and `names`.

    They have no location, so `slurm_cluster` comes from the count of unavailable nodes of the same job.
    """
    findings = select_findings("slurm_queue", f'cause=~"{build_cause_pattern(node_causes)}"', 'partition=""', *matchers)
    clusters = aggregate_by(
        "group", ("job", "slurm_cluster"), select_last_over_time(select_series(metrics.UNAVAILABLE_NODES))
    )
    return join_lines(
        group_findings(findings, names),
        f"* on {format_labels('job')} group_left (slurm_cluster) topk by {format_labels('job')} (1, {clusters})",
    )


DRAINED_FOR_FAULT = (
    causes.GPUS_MISSING,
    causes.KILL_TASK_FAILED,
    causes.PROLOG_EPILOG_FAILED,
    causes.NODE_CONFIG_MISMATCH,
    causes.SLURMD_ERROR,
    causes.UNKNOWN,
)
DOWN_FOR_FAULT = (
    causes.RESUME_TIMEOUT,
    causes.NOT_RESPONDING,
    causes.UNEXPECTED_REBOOT,
    causes.NODE_LAUNCH_FAILING,
    causes.INSTANCE_FAILED,
)
_FAULTS = (*DRAINED_FOR_FAULT, *DOWN_FOR_FAULT)
_NODE_LABELS = ("slurm_cluster", "cause")
# A health check drains a node as an administrator does. The finding is a warning if the reason names a fault.
_ADMIN_CAUSES = (causes.DRAINED_BY_ADMIN, causes.DOWN_BY_ADMIN, causes.NODE_DEGRADED)
_FAILED_HEALTH_CHECKS = select_node_findings(_ADMIN_CAUSES, "cause", matchers=[NEEDS_ACTION])
NODE_BROKEN = Alert(
    name="GpustallSlurmNodeBroken",
    severity="warning",
    pending_for="1h",
    labels=_NODE_LABELS,
    # A node counts in each of its partitions, so the largest count is a lower bound.
    expression=fill_gaps(
        select_own_series(metrics.UNAVAILABLE_NODES, f'cause=~"{build_cause_pattern(_FAULTS)}"'),
        _NODE_LABELS,
        liveness_series=QUEUE_WARMED_UP,
    )
    + f"\nor {aggregate_by('count', _NODE_LABELS, _FAILED_HEALTH_CHECKS)}",
    findings=AlertFindings(_NODE_LABELS, [select_node_findings(_FAULTS, "cause"), _FAILED_HEALTH_CHECKS]),
    summary="A Slurm node is drained or down because of a fault.",
    description=f"At least {format_value_count('node is', 'nodes are')} out of service in Slurm cluster "
    f"{format_label('slurm_cluster')}."
    + format_label_values(
        select_latest(metrics.UNAVAILABLE_NODES, match_alert_labels(*_NODE_LABELS), 'partition!=""'),
        "partition",
        " The partitions concerned are: {}.",
    ),
    causes=(*_FAULTS, *_ADMIN_CAUSES),
    dashboard="slurm",
    status_filter=build_status_filter("slurm_queue", "cause"),
)

ALERTS = (JOBS_STUCK, NODE_BROKEN)
