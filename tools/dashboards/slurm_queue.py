"""Panels for why Slurm jobs wait, and for the demand that autoscalers act on."""

from tools.dashboards.health import SourceHealth
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

_REASONS = SourceHealth("slurm_queue", "pending-reasons")
_REST_URL_NOTE = " Needs --slurm.rest-url."


def build_tiles() -> list[Panel]:
    def select_stuck(unit: str) -> str:
        return _REASONS.guard_fault_count(sum_metric(f"slurm_pending_{unit}", 'outlook="stuck"'), none_is_zero=True)

    return [
        build_tile(
            "Jobs stuck",
            "Pending jobs that waiting will not start." + _REST_URL_NOTE,
            select_stuck("jobs"),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs for stuck jobs",
            "The GPUs that stuck jobs ask for." + _REST_URL_NOTE,
            select_stuck("gpus"),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "Jobs that need nodes",
            "Pending jobs that more nodes would start." + _REST_URL_NOTE,
            _REASONS.guard_value(sum_metric("slurm_partition_demand_jobs")),
        ),
    ]


def build_cause_tables() -> list[Panel]:
    return [
        build_table(
            "Why jobs wait",
            "Pending jobs and the GPUs that they ask for. Each array task counts." + _REST_URL_NOTE,
            "slurm_cluster, partition, cause, outlook",
            Column("Jobs", f"{deduplicate_replicas('slurm_pending_jobs')} > 0"),
            Column(
                "GPUs",
                f"{deduplicate_replicas('slurm_pending_gpus')} and {deduplicate_replicas('slurm_pending_jobs')} > 0",
            ),
        ),
        build_table(
            "Why nodes are unavailable",
            "A node counts in each of its partitions. Workers that were scaled in are drained_by_operator."
            + _REST_URL_NOTE,
            "slurm_cluster, partition, cause",
            Column("Nodes", deduplicate_replicas("slurm_unavailable_nodes")),
        ),
    ]


def build_history_graphs() -> list[Panel]:
    legend = "{{slurm_cluster}} {{partition}}"
    return [
        build_graph(
            "Pending GPUs by cause",
            "GPUs that pending jobs ask for." + _REST_URL_NOTE,
            {"{{cause}}": sum_metric("slurm_pending_gpus", by="cause")},
            stacked=True,
        ),
        build_graph(
            "Demand for nodes",
            "Nodes that pending jobs would fill, and nodes that run jobs. A gap means unknown, not zero."
            + _REST_URL_NOTE,
            {
                f"{legend} demand": deduplicate_replicas("slurm_partition_demand_nodes"),
                f"{legend} busy": deduplicate_replicas("slurm_partition_busy_nodes"),
            },
        ),
    ]
