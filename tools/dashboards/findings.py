"""The overview's panels of findings: their causes, and the workloads and nodes that they affect."""

from gpustall.collectors.registry import load_collector_types
from tools.dashboards.links import get_stage_path
from tools.dashboards.panels import ORANGE, PLAIN, RED, Panel, ValueMappings, build_graph
from tools.dashboards.promql import (
    add_labels,
    deduplicate_replicas,
    join_labels,
    join_with_or,
    replace_label,
    select_series,
    sum_metric,
    sum_query,
)
from tools.dashboards.stages import STAGES
from tools.dashboards.tables import Column, build_table

# Tables sort by the raw value, so the severity label is replaced by its rank.
_SEVERITIES = {"0": ("Info", PLAIN), "1": ("Warning", ORANGE), "2": ("Critical", RED)}
_VALUE_MAPPINGS: dict[str, ValueMappings] = {
    "severity": _SEVERITIES,
    "stage": {get_stage_path(name): (stage.title, "") for name, stage in STAGES.items()},
}


def _select_affected(name: str, matchers: str = "", *, affected: str = "") -> str:
    """Selects the metric `name`, filtered by the namespace and node variables.

    A metric that lacks one of those labels is omitted while that variable has a value.
    """
    query = deduplicate_replicas(name, ", ".join(filter(None, (matchers, 'namespace=~"$namespace", node=~"$node"'))))
    return join_labels(query, "affected", affected) if affected else query


def _select_affected_workloads(name: str, matchers: str = "") -> str:
    return _select_affected(name, matchers, affected="workload")


_REJECTING, _NOT_QUEUED = 'state="rejecting"', 'outlook=~"stuck|unknown"'
_SAME_NODE, _SAME_QUEUE = "on (cluster, node, cause)", "on (cluster, namespace, cluster_queue, cause)"
# For each collector, the series that identify the affected objects. They name the workload if it is known.
AFFECTED_QUERIES = {
    "slurm": [_select_affected("slurm_problem", affected="slurm_cluster")],
    "slurm_queue": [
        _select_affected("slurm_pending_jobs", _NOT_QUEUED, affected="partition"),
        _select_affected("slurm_unavailable_nodes", affected="partition"),
    ],
    "keda": [_select_affected("keda_problem", affected="name")],
    "slinky": [_select_affected("slinky_long_drains", affected="nodeset")],
    "provisioning": [_select_affected_workloads("provisioning_pods")],
    "creation": [_select_affected_workloads("creation_refused_pods")],
    "kueue": [
        _select_affected_workloads("kueue_stuck_workload_info"),
        f"{_select_affected('kueue_waiting_workloads', _NOT_QUEUED)} unless {_SAME_QUEUE} "
        f"{select_series('kueue_stuck_workload_info')}",
    ],
    "scheduling": [_select_affected_workloads("unschedulable_stuck_pods")],
    "volcano": [_select_affected_workloads("volcano_stuck_podgroups")],
    "admission": [
        f"{_select_affected_workloads('admission_rejected_pods')} and {_SAME_NODE} "
        f"{select_series('admission_state', _REJECTING)}",
        f"{_select_affected('admission_state', _REJECTING)} unless {_SAME_NODE} "
        f"{select_series('admission_rejected_pods')}",
        add_labels(_select_affected("admission_stuck_pods"), cause="admission_stuck"),
    ],
    "startup": [_select_affected_workloads("startup_stuck_pods")],
    "failure": [_select_affected_workloads("failure_workloads")],
    "activity": [
        _select_affected_workloads("activity_idle_gpus"),
        add_labels(_select_affected("activity_leftover_gpus"), cause="leftover_process"),
        add_labels(_select_affected("activity_xid_gpus"), cause="gpu_xid_error"),
    ],
    "nvml": [_select_affected("nvml_problem")],
    "capacity": [_select_affected("capacity_lost_gpus")],
    "scale_in": [_select_affected_workloads("scale_in_exposed_pods")],
}


def _build_findings_query(severity: str = ".+") -> str:
    by, severity_matcher = "collector, cause, severity", f'severity=~"{severity}"'
    # Each node's probe is a separate exporter, and must not be mistaken for a replica.
    probe_findings = select_series("findings", f'collector="nvml", {severity_matcher}')
    faulty_nodes = f"count by (cluster, cause) ({deduplicate_replicas('nvml_problem')})"
    return join_with_or(
        sum_metric("findings", f'collector!="nvml", {severity_matcher}', by),
        f"group by (cluster, {by}) ({probe_findings}) * on (cluster, cause) group_left () {faulty_nodes}",
    )


def _add_stage_and_rank(query: str) -> str:
    for name, stage in STAGES.items():
        query = replace_label(query, "stage", get_stage_path(name), "collector", "|".join(stage.collectors))
    for rank, (text, _) in _SEVERITIES.items():
        query = replace_label(query, "severity", rank, "severity", text.lower())
    return query


def build_causes_table() -> Panel:
    by = "severity, stage, cause, meaning"
    meanings = {
        f"{cause.collector}/{cause.name}": (cause.meaning, "")
        for collector in load_collector_types()
        for cause in collector.causes
    }
    return build_table(
        "Why: causes",
        "Current findings in all namespaces and on all nodes, worst first. Click a cause for its evidence and fix.",
        by,
        Column(
            "Count",
            sum_query(join_labels(_add_stage_and_rank(_build_findings_query()), "meaning", "collector", "cause"), by),
        ),
        value_mappings=_VALUE_MAPPINGS | {"meaning": meanings},
        empty_text="No findings. A stage that is Unknown may still have problems.",
    ).height(9)


def build_affected_table() -> Panel:
    def select_findings(severity: str) -> str:
        matcher = f'severity="{severity}"'
        return f"group by (cluster, collector, cause, severity) ({select_series('findings', matcher)})"

    by = "namespace, affected, node, cause"
    parts = [
        sum_query(add_labels(join_with_or(*queries), collector=name), f"collector, {by}")
        for name, queries in AFFECTED_QUERIES.items()
    ]
    worst = f"{select_findings('critical')} or ignoring (severity) {select_findings('warning')}"
    rows = f"(({join_with_or(*parts)}) > 0)\n* on (cluster, collector, cause) group_left (severity) ({worst})"
    return build_table(
        "Where: workloads and nodes",
        "What the critical and warning causes affect. Severity is the worst for that cause. Count is the number of "
        "pods, jobs, PodGroups, nodes or GPUs, depending on the cause.",
        f"severity, stage, {by}",
        Column("Count", sum_query(_add_stage_and_rank(rows), f"severity, stage, {by}")),
        value_mappings=_VALUE_MAPPINGS,
        empty_text="Nothing in this selection is affected. A stage that is Unknown may still have problems.",
    ).height(9)


def build_history_graph() -> Panel:
    return build_graph(
        "Findings by cause",
        "Critical and warning findings. The Stages panel shows when data was missing.",
        {"{{collector}} {{cause}}": sum_query(_build_findings_query("critical|warning"), "collector, cause")},
        stacked=True,
    )
