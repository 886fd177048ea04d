"""The alert on work that keeps waiting although gpustall cannot tell whether waiting will help."""

from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.core.metrics import OVERFLOW
from gpustall.engine import health
from tools.rules.alerts.scheduling import SCHEDULER_CAUSES
from tools.rules.graph import group_findings, select_findings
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
from tools.rules.templates import format_if_label, format_label, format_label_values, match_alert_labels

# Neither the collector nor the cause is a label: work can pass through several, and each would restart `for`.
_LABELS = (*WORKLOAD, "slurm_cluster", "partition")
_UNKNOWN = 'outlook="unknown"'


def _select_unexplained_work(*matchers: str) -> str:
    """Selects the findings about pending work, and not those about a Slurm node or the Volcano scheduler."""
    return " or ".join(
        [
            select_findings("provisioning|creation|kueue|scheduling", _UNKNOWN, *matchers),
            select_findings("volcano", _UNKNOWN, f'cause!~"{build_cause_pattern(SCHEDULER_CAUSES)}"', *matchers),
            select_findings("slurm_queue", _UNKNOWN, 'partition!=""', *matchers),
        ]
    )


# Work behind running work only queues, even if that may not end. If it becomes stuck, another alert fires.
_BUSY_NODES = select_last_over_time(select_series(scheduling.UNSCHEDULABLE, 'shortage=~"full|fragmented"'))
_BUSY_QUOTAS = select_findings("creation|volcano", 'cause=~"quota_exhausted|queue_quota"', 'severity="info"')
_FINDINGS = wrap_in_parentheses(
    join_lines(
        wrap_in_parentheses(_select_unexplained_work()),
        f"unless on {format_labels(*WORKLOAD, 'cause')} {wrap_in_parentheses(f'{_BUSY_NODES} or {_BUSY_QUOTAS}')}",
    )
)
# Workloads whose findings exceed --metrics.max-series. Only their namespace's waiting GPUs give the outlook.
_WARMED_UP = select_warmed_up_replicas("scheduling", "pods|nodes")
_UNSCHEDULABLE_PODS = select_own_series(
    scheduling.UNSCHEDULABLE, f'workload!="{OVERFLOW}"', 'shortage!~"full|fragmented"'
)
_WAITING_GPUS = select_last_over_time(select_series(health.WAITING, 'collector="scheduling"', _UNKNOWN))
_UNLISTED_WORKLOADS = join_lines(
    wrap_in_parentheses(fill_gaps(_UNSCHEDULABLE_PODS, (*WORKLOAD, "cause"), liveness_series=_WARMED_UP)),
    f"and on {format_labels('namespace', 'cause')} {_WAITING_GPUS}",
    f"unless on {format_labels(*WORKLOAD)} {select_findings('scheduling')}",
)
_CAUSES = f'label_join({_select_unexplained_work(match_alert_labels(*_LABELS))}, "reason", "/", "collector", "cause")'
_SUBJECT = format_if_label(
    "partition",
    f"Work in partition {format_label('partition')} of Slurm cluster {format_label('slurm_cluster')}",
    format_if_label(
        "workload",
        f"The {format_label('workload_type')} {format_label('namespace')}/{format_label('workload')}",
        format_if_label("namespace", f"Work in {format_label('namespace')}", "Work in several namespaces"),
    ),
)

WORK_STILL_PENDING = Alert(
    name="GpustallWorkStillPending",
    severity="warning",
    pending_for="1h",
    labels=_LABELS,
    expression=aggregate_by("group", _LABELS, join_lines(_FINDINGS, f"or {wrap_in_parentheses(_UNLISTED_WORKLOADS)}")),
    findings=AlertFindings(_LABELS, [group_findings(_FINDINGS, _LABELS)], is_fallback=True),
    summary="Work stays pending, and nothing shows that waiting will help.",
    description=f"{_SUBJECT} is still pending, and nothing shows that waiting will help."
    + format_label_values(_CAUSES, "reason", " The findings are: {}.")
    + " The status page quotes the last message about it.",
    dashboard="scheduling",
    status_filter={name: f"{{{{ $labels.{name} | urlquery }}}}" for name in ("namespace", "workload")},
)

ALERTS = (WORK_STILL_PENDING,)
