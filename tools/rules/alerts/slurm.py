"""Alerts on Slurm's controller, queue and nodes."""

from copy import replace

from gpustall.collectors.slinky import causes as drains
from gpustall.collectors.slinky import metrics as slinky
from gpustall.collectors.slurm import causes
from gpustall.collectors.slurm.metrics import PROBLEM
from gpustall.collectors.slurm_queue import causes as queue_causes
from gpustall.collectors.slurm_queue.metrics import DEMAND_GPUS, DEMAND_JOBS, UNAVAILABLE_NODES
from gpustall.domain.slurm_names.normalised import NORMALISED
from gpustall.engine import health
from tools.rules.alerts.slurm_queue import DOWN_FOR_FAULT, DRAINED_FOR_FAULT, select_node_findings
from tools.rules.graph import (
    declare_findings,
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
from tools.rules.tunables import BACKLOG_JOBS, DOWN_RATIO, DRAINED_RATIO, Setting

_SLURM = ("slurm_cluster",)
_PARTITION = (*_SLURM, "partition")
_FATAL = (causes.CONTROLLER_DOWN, causes.SCRAPE_CRASHES_CONTROLLER)
_FATAL_MATCHER = f'cause=~"{build_cause_pattern(_FATAL)}"'


def _select_problems(matcher: str, *superseding_series: str) -> str:
    """Selects the problems that match `matcher`. None is kept through a gap while `superseding_series` exist."""
    # Slurm's problems have no grace period, so any replica that reads Slurm would report one at once.
    liveness_series = (
        aggregate_by("min", ("job", "instance"), select_series(health.COLLECTOR_UP, 'collector="slurm"')) + " == 1"
    )
    liveness_series = "\nor ".join((liveness_series, *superseding_series))
    return fill_gaps(select_own_series(PROBLEM, matcher), (*_SLURM, "cause"), liveness_series=liveness_series)


def _select_slurm_gauge(name: str, names: tuple[str, ...], *matchers: str) -> str:
    return _select_current_or_last(select_own_series(NORMALISED[f"gpustall_slurm_{name}"], *matchers), names)


def _select_current_or_last(selector: str, names: tuple[str, ...]) -> str:
    """Selects the current value of `selector`, or its last value while the series is absent."""
    return wrap_in_parentheses(
        join_lines(
            aggregate_by("max", names, selector), "or " + aggregate_by("max", names, select_last_over_time(selector))
        )
    )


def _count_live_workers(state: str) -> str:
    """Counts the Slinky workers that match `state` and are not terminating. Absent while no NodeSet is visible."""
    terminating = select_series(slinky.WORKER_FLAGGED, 'flag="terminating"')
    worker = ("namespace", "slurm_node")
    live = join_lines(select_series(slinky.WORKER_STATE, state), f"unless on {format_labels(*worker)} {terminating}")
    none = f"0 * {aggregate_by('max', (), select_last_over_time(select_series(slinky.NODESET_INFO)))}"
    return wrap_in_parentheses(
        join_lines(
            aggregate_by("count", (), fill_gaps(live, worker, liveness_series=select_series(slinky.NODESET_INFO))),
            f"or {none}",
        )
    )


def _subtract_live_workers(nodes: str, state: str) -> str:
    return join_lines(nodes, f"- on {format_labels()} group_left () {_count_live_workers(state)}")


_DOWN = _select_slurm_gauge("nodes", _SLURM, 'state="down"')
_TOTAL = aggregate_by("sum", _SLURM, _select_slurm_gauge("nodes", (*_SLURM, "state"), 'state!="future"'))
# Slinky drains a worker that it scales in, sets it down, and keeps its record. Such a record is down, is dynamic and
# has no live worker, so there are at most as many as the smaller of these two counts.
_DOWN_WITHOUT_WORKER = _subtract_live_workers(_DOWN, 'state="down"')
_DYNAMIC_WITHOUT_WORKER = _subtract_live_workers(
    _select_slurm_gauge("nodes_flagged", _SLURM, 'flag="dynamic"'), 'state!="unreported"'
)
_BOUNDS = join_lines(
    _DOWN_WITHOUT_WORKER, f'or label_replace({wrap_in_parentheses(_DYNAMIC_WITHOUT_WORKER)}, "bound", "2", "", "")'
)
_SCALED_IN = f"clamp_min({aggregate_by('min', _SLURM, _BOUNDS)}, 0)"


def _select_above_ratio(nodes: str, ratio: Setting) -> str:
    """Selects `nodes` where it exceeds `ratio` of all nodes. Scaled-in workers are subtracted from both counts."""
    live_nodes, live_total = (
        wrap_in_parentheses(join_lines(query, f"- {_SCALED_IN}", f"or {query}")) for query in (nodes, _TOTAL)
    )
    return join_lines(live_nodes, f"> {ratio} * {live_total}")


_CLUSTER_TEXT = f"Slurm cluster {format_label('slurm_cluster')}"

CONTROLLER_DOWN = Alert(
    name="GpustallSlurmControllerDown",
    severity="critical",
    pending_for="3m",
    keep_firing_for="5m",
    labels=(*_SLURM, "cause"),
    expression=_select_problems(_FATAL_MATCHER),
    findings=declare_findings("slurm", (*_SLURM, "cause"), _FATAL_MATCHER),
    summary="slurmctld is down, or crashes when its metrics are read.",
    description=f"The controller of {_CLUSTER_TEXT} is failing, and autoscalers that use its metrics get no data.",
    causes=_FATAL,
    dashboard="slurm",
    status_filter=build_status_filter("slurm", "cause"),
)
METRICS_UNAVAILABLE = Alert(
    name="GpustallSlurmMetricsUnavailable",
    severity="warning",
    pending_for="5m",
    keep_firing_for="4m",
    labels=(*_SLURM, "cause"),
    # A controller that shuts down first drops connections, which is a problem of another cause for one refresh.
    expression=_select_problems(f'cause!~"{build_cause_pattern(_FATAL)}"', select_series(PROBLEM, _FATAL_MATCHER)),
    findings=declare_findings(
        "slurm", (*_SLURM, "cause"), f'cause!~"{build_cause_pattern(_FATAL)}"', 'slurm_cluster!=""'
    ),
    summary="slurmctld runs, but its metrics cannot be read.",
    description=f"Metrics of {_CLUSTER_TEXT} are missing, and autoscalers that use them get no data.",
    causes=(causes.METRICS_DISABLED, causes.UNAUTHORIZED, causes.SEVERAL_CLUSTERS, causes.UNKNOWN),
    dashboard="slurm",
    status_filter=build_status_filter("slurm", "cause"),
)

_IDLE = _select_slurm_gauge("partition_usable_idle_nodes_min", _PARTITION)
_LARGEST_JOB = _select_slurm_gauge("partition_largest_unheld_pending_job_nodes", _PARTITION)
# Only pending reasons tell the jobs that a node would start from those that wait for a dependency or a limit.
_BACKLOG = _select_current_or_last(select_own_series(DEMAND_JOBS), _PARTITION)
BACKLOG_WITH_IDLE_NODES = Alert(
    name="GpustallSlurmBacklogWithIdleNodes",
    severity="warning",
    pending_for="30m",
    labels=_PARTITION,
    # It is normal for Slurm to keep nodes idle while it reserves them for a large job.
    expression=join_lines(
        f"{_BACKLOG} >= {BACKLOG_JOBS}",
        f"and {_IDLE} >= clamp_min({_LARGEST_JOB}, 1)",
    ),
    findings=replace(
        declare_findings("slurm_queue", _PARTITION, f'cause=~"{build_cause_pattern(queue_causes.NEED_MORE_NODES)}"'),
        covers=False,
        is_fallback=True,
    ),
    summary="Jobs wait in a Slurm partition that has idle nodes.",
    description=f"{format_value_count('job waits', 'jobs wait')} in partition {format_label('partition')} of "
    f"{_CLUSTER_TEXT}, "
    "although enough nodes are idle for the largest job."
    + format_amount("The jobs request {}.", select_latest(DEMAND_GPUS, match_alert_labels(*_PARTITION)))
    + f" {causes.CAUSES.get_cause('jobs_beside_idle_nodes').remedy}",
    dashboard="slurm",
    status_filter=build_status_filter("slurm"),
)
_NODE_CAUSES = format_label_values(
    select_latest(UNAVAILABLE_NODES, match_alert_labels(*_SLURM)) + " > 0",
    "cause",
    " The causes for its unavailable nodes are: {}.",
)
NODES_DOWN = Alert(
    name="GpustallSlurmNodesDown",
    severity="warning",
    pending_for="15m",
    keep_firing_for="2m",
    labels=_SLURM,
    expression=_select_above_ratio(_DOWN, DOWN_RATIO),
    findings=AlertFindings(_SLURM, [select_node_findings([*DOWN_FOR_FAULT, queue_causes.DOWN_BY_ADMIN])]),
    summary="Many Slurm nodes are down.",
    description=f"{format_value_count('node is', 'nodes are')} down in {_CLUSTER_TEXT}.{_NODE_CAUSES} "
    + causes.CAUSES.get_cause("nodes_down").remedy,
    dashboard="slurm",
    status_filter=build_status_filter("slurm"),
)
_DRAINED = _select_slurm_gauge("nodes_flagged", _SLURM, 'flag="drained"')
_IN_MAINTENANCE = _select_slurm_gauge("nodes_flagged", _SLURM, 'flag="maintenance"')
_DRAIN_CAUSES = (*DRAINED_FOR_FAULT, queue_causes.DRAINED_BY_ADMIN, queue_causes.DRAINED_BY_OPERATOR)
NODES_DRAINED = Alert(
    name="GpustallSlurmNodesDrained",
    severity="warning",
    pending_for="2h",
    labels=_SLURM,
    expression=_select_above_ratio(wrap_in_parentheses(join_lines(_DRAINED, f"- {_IN_MAINTENANCE}")), DRAINED_RATIO),
    # Its `for` is so long that it would only delay the alert for the jobs that wait for these nodes.
    findings=AlertFindings(_SLURM, [select_node_findings(_DRAIN_CAUSES)], covers=False, is_fallback=True),
    summary="Many Slurm nodes are drained.",
    description=f"{format_value_count('node is', 'nodes are')} drained in {_CLUSTER_TEXT}, not counting those in "
    f"maintenance."
    f"{_NODE_CAUSES} {causes.CAUSES.get_cause('nodes_drained').remedy}",
    dashboard="slurm",
    status_filter=build_status_filter("slurm"),
)

_STUCK_DRAINS = f'cause=~"{drains.DRAIN_BLOCKED.name}|{drains.LEFT_DRAINED.name}"'
_DRAIN_LABELS = ("namespace", "nodeset", "cause")
DRAIN_STUCK = Alert(
    name="GpustallSlinkyDrainStuck",
    severity="warning",
    pending_for="15m",
    keep_firing_for="2m",
    labels=_DRAIN_LABELS,
    expression=wrap_in_parentheses(
        fill_gaps(
            select_own_series(slinky.LONG_DRAINS, _STUCK_DRAINS),
            _DRAIN_LABELS,
            liveness_series=select_warmed_up_replicas("slinky", "pods"),
        )
    )
    + " > 0",
    findings=declare_findings("slinky", _DRAIN_LABELS, _STUCK_DRAINS),
    summary="A Slinky worker's drain is not finishing.",
    description=f"The drain of {format_value_count('worker', 'workers')} of NodeSet "
    f"{format_label('namespace')}/{format_label('nodeset')} "
    "is not finishing."
    + format_amount(
        "Such workers keep {} idle in this namespace.",
        select_latest(health.LOST, match_alert_labels("namespace", "cause"), 'collector="slinky"'),
    ),
    causes=(drains.DRAIN_BLOCKED, drains.LEFT_DRAINED),
    dashboard="slurm",
    status_filter=build_status_filter("slinky", "namespace", "cause"),
)

ALERTS = (CONTROLLER_DOWN, METRICS_UNAVAILABLE, BACKLOG_WITH_IDLE_NODES, NODES_DOWN, NODES_DRAINED, DRAIN_STUCK)
