"""Alerts on pods that no scheduler will place, and on Volcano."""

from gpustall.collectors.capacity import metrics as capacity
from gpustall.collectors.scheduling import metrics as scheduling
from gpustall.collectors.scheduling.causes import CAUSES as SCHEDULING_CAUSES
from gpustall.collectors.volcano import causes
from gpustall.collectors.volcano import metrics as volcano
from gpustall.collectors.volcano.liveness import LivenessState
from gpustall.engine import health
from tools.rules.graph import NEEDS_ACTION, declare_findings
from tools.rules.model import Alert, Escalation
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
    build_query_pipeline,
    build_status_filter,
    format_amount,
    format_if_label,
    format_label,
    format_label_values,
    format_value_count,
    match_alert_labels,
    select_latest,
)
from tools.rules.tunables import CRITICAL_NAMESPACES, CRITICAL_WORKLOADS, RATE_WINDOW, VOLCANO_SCHEDULERS

_SCHEDULING_WARMED_UP = select_warmed_up_replicas("scheduling", "pods|nodes")
_VOLCANO_WARMED_UP = select_warmed_up_replicas("volcano", "pods|podgroups")
_STUCK_LABELS = (*WORKLOAD, "scheduler", "cause", "resource")
# The alert has the label `shortage` only where another collector reports the cause, for routes to match on.
_WITH_SHORTAGE = (*_STUCK_LABELS, "shortage")


def _select_stuck_pods(names: tuple[str, ...], matcher: str) -> str:
    return aggregate_by(
        "sum",
        names,
        fill_gaps(select_own_series(scheduling.STUCK, matcher), _WITH_SHORTAGE, liveness_series=_SCHEDULING_WARMED_UP),
    )


_NOT_READY = 'cause="node_not_ready"'
_WAITS_FOR_LOST_GPUS = join_lines(
    select_last_over_time(select_series(scheduling.WANTED_NODE)),
    f"and on {format_labels('node')} {select_last_over_time(select_series(capacity.LOST_GPUS, _NOT_READY))}",
)
_UNAVAILABLE = (
    f'label_replace({aggregate_by("group", WORKLOAD, _WAITS_FOR_LOST_GPUS)}, "shortage", "unavailable", "", "")'
)
# A pod that waits for a NotReady node has no shortage of its own. It gets one if the node has an alert for its GPUs.
_STUCK_PODS = wrap_in_parentheses(
    join_lines(
        _select_stuck_pods(_STUCK_LABELS, _NOT_READY),
        f"* on {format_labels(*WORKLOAD)} group_left (shortage) {_UNAVAILABLE}",
        "or ignoring (shortage) " + _select_stuck_pods(_STUCK_LABELS, 'shortage!~"unavailable|held"'),
        "or " + _select_stuck_pods(_WITH_SHORTAGE, 'shortage=~"unavailable|held"'),
    )
)
_ON_WORKLOAD = f"on {format_labels(*WORKLOAD)}"
_BLOCKED_BY_NODES = join_lines(
    select_last_over_time(select_series(scheduling.STUCK, 'cause=~"cordoned|node_not_ready"')),
    "or " + select_last_over_time(select_series(scheduling.STUCK, 'shortage="unavailable"')),
)
_AWAITED_NODES = aggregate_by(
    "group", (*WORKLOAD, "node"), select_last_over_time(select_series(scheduling.WANTED_NODE))
)
_SINGLE_AWAITED_NODE = join_lines(
    _AWAITED_NODES, f"and {_ON_WORKLOAD} {aggregate_by('count', WORKLOAD, _AWAITED_NODES)} == 1"
)
_BY_CAUSE = (*WORKLOAD, "cause")
# One series for each workload and cause. It has `node` if the pods wait for one node that is cordoned or broken.
_BLOCKING_NODE = join_lines(
    aggregate_by("group", _BY_CAUSE, _BLOCKED_BY_NODES),
    f"* {_ON_WORKLOAD} group_left (node) {wrap_in_parentheses(_SINGLE_AWAITED_NODE)}",
    "or ignoring (node) "
    + aggregate_by(
        "group", _BY_CAUSE, f"{scheduling.STUCK.name} or {select_last_over_time(select_series(scheduling.STUCK))}"
    ),
)
_WITH_NODE = wrap_in_parentheses(
    join_lines(_STUCK_PODS, f"* on {format_labels(*_BY_CAUSE)} group_left (node) {wrap_in_parentheses(_BLOCKING_NODE)}")
)
# PromQL cannot match on a computed label. So a listed workload loses the label, and then matches `vector(1)`.
_WORKLOAD_JOIN_ARGUMENTS = join_lines(
    aggregate_by("group", WORKLOAD, select_last_over_time(select_series(scheduling.STUCK))) + ",",
    '"place", "/", "namespace", "workload"',
)
_CRITICAL = join_lines(
    "label_replace"
    + wrap_in_parentheses(
        join_lines(
            f"label_join{wrap_in_parentheses(_WORKLOAD_JOIN_ARGUMENTS)},",
            f'"place", "", "place", `({CRITICAL_NAMESPACES})/.*|({CRITICAL_WORKLOADS})`',
        )
    ),
    "and on (place) vector(1)",
)
_IS_CRITICAL = f"on {format_labels(*WORKLOAD)} {wrap_in_parentheses(_CRITICAL)}"
_STUCK_GPUS = select_latest(
    health.WAITING, match_alert_labels("namespace"), 'collector=~"scheduling|volcano"', 'outlook="stuck"'
)
_NAMESPACE_GPUS = format_amount("Unschedulable work in this namespace requests {}.", _STUCK_GPUS)
_ALERT_AWAITED_NODES = select_latest(scheduling.WANTED_NODE, match_alert_labels(*WORKLOAD))
_UNSCHEDULABLE = (
    f"{format_value_count('pod', 'pods')}{OWNER_TEXT} cannot be scheduled, and waiting will not help."
    + format_if_label("resource", f" The resource that is short is {format_label('resource')}.")
    + format_if_label(
        "node",
        f" The workload waits for node {format_label('node')}.",
        format_label_values(_ALERT_AWAITED_NODES, "node", " The nodes concerned are: {}."),
    )
    + _NAMESPACE_GPUS
)
_SHORTAGES = {
    'eq $labels.shortage "unavailable"': "The GPUs that the pods need are out of service. "
    "Return their node to service instead of changing the workload.",
    'eq $labels.shortage "held"': "Pods that are not running hold what this workload needs. "
    "Fix those pods instead of changing the workload.",
    build_query_pipeline(
        select_latest(scheduling.STUCK, match_alert_labels(*_STUCK_LABELS), 'shortage="too_large"')
    ): "The request would not fit even if the eligible nodes were empty. Request less, or add larger or more nodes.",
}

WORKLOAD_UNSCHEDULABLE = Alert(
    name="GpustallWorkloadUnschedulable",
    severity="warning",
    pending_for="15m",
    labels=(*_WITH_SHORTAGE, "node"),
    expression=join_lines(_WITH_NODE, f"unless {_IS_CRITICAL}"),
    findings=declare_findings("scheduling", _BY_CAUSE, 'outlook="stuck"'),
    summary="A workload's pods cannot be scheduled, and waiting will not help.",
    description=_UNSCHEDULABLE,
    causes=[cause for cause in SCHEDULING_CAUSES if cause.name not in ("scheduling_gate", "preemption_in_progress")],
    special_cases=_SHORTAGES,
    dashboard="scheduling",
    status_filter=build_status_filter("scheduling", "namespace", "workload", "cause"),
    escalation=Escalation(join_lines(_WITH_NODE, f"and {_IS_CRITICAL}"), _UNSCHEDULABLE, "for listed workloads"),
)

_GANG_LABELS = (*WORKLOAD, "queue", "cause", "node")
_STOP_CAUSES = (causes.SCHEDULER_PANIC, causes.SCHEDULER_STALLED, causes.LOG_SILENT)
SCHEDULER_CAUSES = (*_STOP_CAUSES, causes.QUEUE_HIERARCHY_INVALID, causes.ENQUEUE_STALLED, causes.LOG_LEVEL_TOO_LOW)
_POD_CAUSES = format_label_values(
    select_latest(scheduling.STUCK, match_alert_labels(*WORKLOAD)),
    "cause",
    " Its pods are unschedulable with cause {}.",
)
_IDLE_GPUS = select_latest(health.LOST, match_alert_labels("namespace", "cause"), 'collector="volcano"')
GANG_STUCK = Alert(
    name="GpustallVolcanoGangStuck",
    severity="warning",
    pending_for="10m",
    keep_firing_for="2m",
    labels=_GANG_LABELS,
    # A listed workload gets a critical GpustallWorkloadUnschedulable instead.
    expression=join_lines(
        wrap_in_parentheses(
            fill_gaps(select_own_series(volcano.STUCK), _GANG_LABELS, liveness_series=_VOLCANO_WARMED_UP)
        ),
        f"unless {_IS_CRITICAL}",
    ),
    findings=declare_findings("volcano", _BY_CAUSE, NEEDS_ACTION, 'namespace!=""'),
    summary="A Volcano PodGroup cannot start, and waiting will not help.",
    description=f"{format_value_count('PodGroup', 'PodGroups')}{OWNER_TEXT} cannot start in queue "
    f"{format_label('queue')}."
    + format_if_label("node", f" Node {format_label('node')} rejects the pods.")
    + _POD_CAUSES
    + _NAMESPACE_GPUS
    + format_amount("Partial gangs in this namespace keep {} idle.", _IDLE_GPUS),
    causes=[cause for cause in causes.CAUSES if cause not in SCHEDULER_CAUSES],
    dashboard="scheduling",
    status_filter=build_status_filter("volcano", "namespace", "workload", "cause"),
)


def _select_scheduler_states(*states: LivenessState) -> str:
    state_series = fill_gaps(
        select_own_series(volcano.SCHEDULER_STATE, f'state=~"{"|".join(states)}"'),
        ("state",),
        liveness_series=select_series(
            volcano.SCHEDULER_STATE, f'state=~"{LivenessState.CYCLING}|{LivenessState.LEVEL_TOO_LOW}"'
        ),
    )
    return aggregate_by(
        "group", ("cause",), f'label_replace({wrap_in_parentheses(state_series)}, "cause", "$1", "state", "(.+)")'
    )


_WAITING_GROUPS = aggregate_by(
    "sum", (), fill_gaps(select_series(volcano.WAITING), ("queue",), liveness_series=_VOLCANO_WARMED_UP)
)
_UNHANDLED_PODS = fill_gaps(
    select_series(scheduling.UNSCHEDULABLE, 'cause="no_scheduler"', f"scheduler=~`{VOLCANO_SCHEDULERS}`"),
    (),
    liveness_series=_SCHEDULING_WARMED_UP,
)
# Volcano's own count of cycles, where Prometheus scrapes it. It rises at any log level.
OWN_CYCLE_COUNT = "volcano_e2e_scheduling_latency_milliseconds_count"
_OWN_CYCLES = aggregate_by("sum", (), f"increase({OWN_CYCLE_COUNT}[{RATE_WINDOW}])")
_SILENT = wrap_in_parentheses(
    join_lines(
        _select_scheduler_states(LivenessState.SILENT),
        f"unless on {format_labels()} {wrap_in_parentheses(_OWN_CYCLES + ' > 0')}",
    )
)
# A low log level also makes the log silent. A constant cycle count or unhandled pods confirm a stop.
_STOP_EVIDENCE = join_lines(_OWN_CYCLES + " == 0", "or " + _UNHANDLED_PODS)
_STOPPED = join_lines(
    _select_scheduler_states(LivenessState.STALLED, LivenessState.PANIC),
    "or " + wrap_in_parentheses(join_lines(_SILENT, f"and on {format_labels()} {wrap_in_parentheses(_STOP_EVIDENCE)}")),
)

_VOLCANO_GPUS = format_amount(
    "Volcano's jobs are waiting for {}.", select_latest(health.WAITING, match_alert_labels(), 'collector="volcano"')
)
_GROUPS_WAIT = f"{format_value_count('PodGroup is', 'PodGroups are')} waiting.{_VOLCANO_GPUS}"

_STOP_FINDINGS = declare_findings("volcano", ("cause",), f'cause=~"{build_cause_pattern(_STOP_CAUSES)}"')

VOLCANO_NOT_SCHEDULING = Alert(
    name="GpustallVolcanoNotScheduling",
    severity="critical",
    pending_for="5m",
    keep_firing_for="3m",
    labels=("cause",),
    expression=join_lines(
        wrap_in_parentheses(_STOPPED),
        f"* on {format_labels()} group_left () {wrap_in_parentheses(_WAITING_GROUPS + ' > 0')}",
    ),
    findings=_STOP_FINDINGS,
    summary="The Volcano scheduler completes no cycles while PodGroups are waiting.",
    description=f"Volcano completes no scheduling cycles, and {_GROUPS_WAIT}",
    causes=_STOP_CAUSES,
    dashboard="scheduling",
    status_filter=build_status_filter("volcano", "cause"),
)
VOLCANO_NO_CYCLES = Alert(
    name="GpustallVolcanoNoCycles",
    severity="warning",
    pending_for="15m",
    labels=("cause",),
    expression=join_lines(_select_scheduler_states(LivenessState.STALLED, LivenessState.PANIC), "or " + _SILENT),
    findings=_STOP_FINDINGS,
    summary="The Volcano scheduler's log shows no scheduling cycles.",
    description=f"New Volcano jobs may not start.{_VOLCANO_GPUS}",
    causes=_STOP_CAUSES,
    dashboard="scheduling",
    status_filter=build_status_filter("volcano", "cause"),
)

_BLOCKING_CAUSES = f'cause=~"{build_cause_pattern(causes.BLOCK_ALL_QUEUES)}"'
_BLOCKS_ALL_QUEUES = select_own_series(volcano.PROBLEM, _BLOCKING_CAUSES)
VOLCANO_QUEUES_BLOCKED = Alert(
    name="GpustallVolcanoQueuesBlocked",
    severity="critical",
    pending_for="5m",
    keep_firing_for="3m",
    labels=("cause",),
    expression=join_lines(
        aggregate_by(
            "group", ("cause",), fill_gaps(_BLOCKS_ALL_QUEUES, ("cause",), liveness_series=_VOLCANO_WARMED_UP)
        ),
        f"* on {format_labels()} group_left () {wrap_in_parentheses(_WAITING_GROUPS + ' > 0')}",
    ),
    findings=declare_findings("volcano", ("cause",), _BLOCKING_CAUSES),
    summary="The Volcano scheduler is running, but refuses jobs in all queues.",
    description=f"Volcano refuses jobs in all queues, and {_GROUPS_WAIT}",
    causes=causes.BLOCK_ALL_QUEUES,
    dashboard="scheduling",
    status_filter=build_status_filter("volcano", "cause"),
)

ALERTS = (VOLCANO_NOT_SCHEDULING, VOLCANO_QUEUES_BLOCKED, VOLCANO_NO_CYCLES, GANG_STUCK, WORKLOAD_UNSCHEDULABLE)
