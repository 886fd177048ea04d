"""Waiting pods, and Volcano."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards import kueue
from tools.dashboards.creation import build_refusal_tiles, build_refused_pod_panels
from tools.dashboards.health import PODGROUPS, VOLCANO_LOG, WAITING_PODS
from tools.dashboards.layout import build_dashboard
from tools.dashboards.panels import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    OUTLOOKS,
    PURPLE,
    RED,
    YELLOW,
    Panel,
    build_graph,
    build_stage_tile,
    build_tile,
    build_timeline,
)
from tools.dashboards.promql import (
    aggregate_over_step,
    compute_age,
    deduplicate_replicas,
    join_with_or,
    select_series,
    sum_metric,
)
from tools.dashboards.tables import Column, build_table

_LEVEL_3 = "Needs the scheduler's log at level 3."
# Worst first.
_SCHEDULER_STATES = {
    "scheduler_panic": RED,
    "scheduler_stalled": RED,
    "log_silent": PURPLE,
    "log_level_too_low": PURPLE,
    "reader_behind": PURPLE,
    "starting": BLUE,
    "cycling": GREEN,
    "standby": GREY,
}


def _build_stuck_pods_tile() -> Panel:
    return build_tile(
        "Pods stuck",
        "Unscheduled pods that waiting will not help. Ordinary queueing, gates and preemption do not count.",
        WAITING_PODS.guard_fault_count(sum_metric("scheduling_waiting_pods", 'outlook="stuck"')),
        nonzero_colour=ORANGE,
    )


def _build_tiles() -> list[Panel]:
    last_cycle = f"min({deduplicate_replicas('volcano_last_session_timestamp_seconds')})"
    return [
        build_stage_tile("scheduler"),
        _build_stuck_pods_tile(),
        build_tile(
            "Pods queued",
            "Unscheduled pods that waiting can help, or whose outlook is unknown.",
            WAITING_PODS.guard_value(sum_metric("scheduling_waiting_pods", 'outlook!="stuck"')),
        ),
        build_tile(
            "PodGroups stuck",
            "Volcano PodGroups that will not start by waiting.",
            PODGROUPS.guard_fault_count(sum_metric("volcano_stuck_podgroups"), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs in partial gangs",
            "GPUs held by gangs that lack members, and so cannot use them.",
            PODGROUPS.guard_fault_count(sum_metric("volcano_partial_gang_gpus")),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "Last Volcano cycle",
            f"Time since a cycle finished, as of the last scrape. Up to a scrape interval is normal. {_LEVEL_3}",
            VOLCANO_LOG.guard_value(compute_age(last_cycle)),
            unit="s",
        ),
    ]


def _build_waiting_pods_table() -> Panel:
    waiting = deduplicate_replicas("unschedulable_pods")
    workload = "cluster, namespace, workload, workload_type"
    oldest = compute_age(deduplicate_replicas("unschedulable_oldest_timestamp_seconds"))
    return build_table(
        "Waiting pods",
        "Each pod counts once, under its main cause. Shortage is too_large (no node is big enough), fragmented, full, "
        "unavailable (GPUs are out of service) or held (by pods that are not running).",
        "namespace, workload_type, workload, scheduler, cause, resource, shortage",
        Column("Stuck", join_with_or(deduplicate_replicas("unschedulable_stuck_pods"), f"0 * {waiting}")),
        Column("Pods", waiting),
        Column("Oldest", f"0 * {waiting} + on ({workload}) group_left () {oldest}", "s"),
    )


def _build_pod_graphs() -> list[Panel]:
    return [
        build_graph(
            "Waiting pods by outlook",
            "Waiting helps queued pods, and does not help stuck ones. The status page quotes messages that "
            "gpustall does not recognise.",
            {
                "{{outlook}}": sum_metric("scheduling_waiting_pods", by="outlook"),
                "unrecognised message": f"sum by (cluster) "
                f"({deduplicate_replicas('scheduling_unfamiliar_message_pods')})",
            },
            colours=OUTLOOKS | {"message": YELLOW},
        ),
        build_graph(
            "Waiting pods by cause",
            "Each pod counts once, under its main cause.",
            {"{{cause}} {{shortage}}": sum_metric("unschedulable_pods", by="cause, shortage")},
            stacked=True,
        ),
    ]


def _build_gang_tables() -> list[Panel]:
    oldest = f"min by (cluster, queue) ({select_series('volcano_oldest_waiting_timestamp_seconds')})"
    return [
        build_table(
            "Stuck PodGroups",
            "Gangs that will not start by waiting, and any node that rejects their pods.",
            "namespace, workload_type, workload, queue, cause, node",
            Column("PodGroups", deduplicate_replicas("volcano_stuck_podgroups")),
        ),
        build_table(
            "Queues",
            "Waiting and running PodGroups in each Volcano queue.",
            "queue",
            Column("Waiting", sum_metric("volcano_waiting_podgroups", by="queue")),
            Column("Longest wait", compute_age(oldest), "s"),
            Column("Running", sum_metric("volcano_podgroups", 'phase="Running"', "queue")),
            Column("GPUs in partial gangs", sum_metric("volcano_partial_gang_gpus", by="queue")),
        ),
    ]


def _build_allocation_graphs() -> list[Panel]:
    discarded = sum_metric("volcano_allocations_total", 'result=~"discarded|failed"', "queue")
    return [
        build_graph(
            "Commits and discards",
            f"Log lines from every action and dry run. They differ between Volcano versions. {_LEVEL_3}",
            {"{{operation}}": deduplicate_replicas("volcano_statements_total")},
            colours={"commit": GREEN, "discard": YELLOW},
            unit="ops",
        ),
        build_graph(
            "Allocations",
            f"Results of the allocate action. An empty one is a commit that places nothing. {_LEVEL_3}",
            {"{{result}}": sum_metric("volcano_allocations_total", by="result")},
            colours={"committed": GREEN, "empty": GREY, "discarded": YELLOW, "failed": RED},
            unit="ops",
            stacked=True,
        ),
        build_graph(
            "Share rolled back",
            f"Allocations that were discarded or failed. A full, healthy cluster has a high share too. {_LEVEL_3}",
            {"{{queue}}": f"{discarded} / ({sum_metric('volcano_allocations_total', by='queue')} > 0)"},
            unit="percentunit",
            fault_colour=YELLOW,
        ).max(1),
    ]


def _build_placement_graphs() -> list[Panel]:
    return [
        build_graph(
            "Nodes ruled out",
            f"Why nodes were ruled out for a pod, including pods that fit elsewhere. {_LEVEL_3}",
            {"{{cause}}": deduplicate_replicas("volcano_predicate_failures_total")},
            unit="ops",
        ),
        build_graph(
            "Bindings and evictions",
            "Pods that were bound or evicted. Below log level 3, only binding errors are counted.",
            {
                "bind {{result}}": deduplicate_replicas("volcano_binds_total"),
                "evict: {{action}}": deduplicate_replicas("volcano_evictions_total"),
            },
            fault_colour=YELLOW,
            colours={"success": GREEN, "error": RED},
            unit="ops",
        ),
    ]


def _build_scheduler_state_timeline() -> Panel:
    def select_state(state: str) -> str:
        return f"group by (cluster) {aggregate_over_step('max', select_series('volcano_scheduler_state', state))}"

    states = list(enumerate(_SCHEDULER_STATES))
    return build_timeline(
        "Volcano scheduler state",
        "The worst state that the scheduler's log showed in each interval. A gap means that the log could not be read.",
        {
            "{{cluster}} scheduler": join_with_or(
                *(f"{index} * " + select_state(f'state="{state}"') for index, state in states)
            )
        },
        {index: (state, _SCHEDULER_STATES[state]) for index, state in states},
    )


def _build_component_panels() -> list[Panel]:
    return [
        _build_scheduler_state_timeline(),
        build_graph(
            "Cycle length and log lag",
            f"How long the last cycle took, and how far gpustall's reading is behind each log. {_LEVEL_3}",
            {
                "last cycle": deduplicate_replicas("volcano_last_session_duration_seconds"),
                "{{component}} log lag": deduplicate_replicas("volcano_log_lag_seconds"),
            },
            unit="s",
        ),
        build_graph(
            "Refused work",
            "Pods that the controller failed to create, jobs that it terminated, and requests that the webhook denied. "
            "Denials show only at the webhook's log level 5.",
            {
                "pod creation errors": deduplicate_replicas("volcano_pod_creation_errors_total"),
                "dropped jobs": deduplicate_replicas("volcano_dropped_jobs_total"),
                "denied: {{reason}}": deduplicate_replicas("volcano_webhook_denials_total"),
            },
            fault_colour=ORANGE,
            unit="ops",
        ),
        build_graph(
            "Panics and lost log lines",
            "Go panics, and times that log lines may have been lost, which makes the rates above too low.",
            {
                "{{component}} panics": deduplicate_replicas("volcano_panics_total"),
                "{{component}} gaps": deduplicate_replicas("volcano_log_gaps_total"),
            },
            fault_colour=PURPLE,
            colours={"panics": RED},
            unit="ops",
        ),
    ]


def build_page() -> Dashboard:
    return build_dashboard(
        "scheduling",
        "Why pods are not created, admitted by Kueue or scheduled, and what Volcano's logs show.",
        _build_tiles(),
        [_build_waiting_pods_table()],
        _build_pod_graphs(),
        "Pods that cannot be created",
        build_refusal_tiles(),
        build_refused_pod_panels(),
        "Kueue",
        kueue.build_tiles(),
        kueue.build_waiting_panels(),
        "Volcano gangs",
        _build_gang_tables(),
        _build_allocation_graphs(),
        _build_placement_graphs(),
        "Volcano components",
        _build_component_panels(),
        filters=("namespace",),
    )
