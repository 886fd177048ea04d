"""Slurm's queue, nodes and controller."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards import slurm_queue
from tools.dashboards.health import SLURM_JOBS, SLURM_NODES
from tools.dashboards.layout import build_dashboard
from tools.dashboards.panels import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    YELLOW,
    Panel,
    build_graph,
    build_stage_tile,
    build_tile,
)
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

_PARTITION = "slurm_cluster, partition"


def _build_waiting_jobs_tile() -> Panel:
    return build_tile(
        "Jobs waiting",
        "Pending jobs that are not held, including those that wait for a dependency, a time or a limit.",
        SLURM_JOBS.guard_value(sum_metric("slurm_unheld_pending_jobs")),
    )


def _build_tiles() -> list[Panel]:
    return [
        build_stage_tile("slurm"),
        _build_waiting_jobs_tile(),
        build_tile(
            "Jobs running",
            "Jobs in the state running.",
            SLURM_JOBS.guard_value(sum_metric("slurm_jobs", 'state="running"')),
        ),
        build_tile(
            "Jobs held",
            "Pending jobs that a user or an administrator holds. More nodes would not start them.",
            SLURM_JOBS.guard_value(sum_metric("slurm_jobs_flagged", 'flag="held"')),
        ),
        build_tile(
            "Nodes down",
            "Slurm nodes in the state down. Under Slinky, a worker that is being removed is down too.",
            SLURM_NODES.guard_fault_count(sum_metric("slurm_nodes", 'state="down"')),
            nonzero_colour=RED,
        ),
        build_tile(
            "Nodes in drain",
            "Slurm nodes that are drained or draining, and so take no new job.",
            SLURM_NODES.guard_fault_count(sum_metric("slurm_nodes_flagged", 'flag="drain"')),
            nonzero_colour=ORANGE,
        ),
    ]


def _build_partitions_table() -> Panel:
    def build_column(title: str, name: str, matchers: str = "") -> Column:
        return Column(title, sum_metric(f"slurm_partition_{name}", matchers, _PARTITION))

    return build_table(
        "Partitions",
        "If jobs wait and there are no nodes, check the autoscaler. If there are usable idle nodes, check "
        "limits, dependencies and job sizes. Usable idle is a lower bound. Partitions can share nodes and jobs.",
        _PARTITION,
        build_column("Waiting", "unheld_pending_jobs"),
        build_column("Held", "jobs_flagged", 'flag="held"'),
        build_column("Running", "jobs", 'state="running"'),
        build_column("Largest job (nodes)", "largest_unheld_pending_job_nodes"),
        build_column("Nodes", "nodes"),
        build_column("Usable idle", "usable_idle_nodes_min"),
        build_column("In drain", "nodes_flagged", 'flag="drain"'),
        build_column("Down", "nodes", 'state="down"'),
    )


def _build_ratio_query(numerator: str, denominator: str) -> str:
    return f"{deduplicate_replicas(f'slurm_{numerator}')} / ({deduplicate_replicas(f'slurm_{denominator}')} > 0)"


def _build_queue_graphs() -> list[Panel]:
    legend = "{{slurm_cluster}} {{partition}}"
    return [
        build_graph(
            "Waiting jobs",
            "Each partition's pending jobs that are not held.",
            {legend: deduplicate_replicas("slurm_partition_unheld_pending_jobs")},
        ),
        build_graph(
            "Running jobs",
            "Each partition's running jobs.",
            {legend: deduplicate_replicas("slurm_partition_jobs", 'state="running"')},
        ),
        build_graph(
            "Throughput",
            "Jobs per minute. Failed counts Slurm's own errors, not a script's exit code.",
            {
                "{{slurm_cluster}} " + event: f"60 * {deduplicate_replicas(f'slurm_jobs_{event}_total')}"
                for event in ("submitted", "started", "completed", "cancelled", "failed")
            },
            unit="opm",
            colours={"submitted": BLUE, "started": "light-blue", "completed": GREEN, "cancelled": GREY, "failed": RED},
        ),
    ]


def _build_node_graphs() -> list[Panel]:
    flags = 'flag=~"drained|draining|fail|not_responding|invalid_registration|maintenance"'
    return [
        build_graph(
            "Nodes by state",
            "Idle includes drained, failed and unresponsive nodes that run nothing.",
            {"{{slurm_cluster}} {{state}}": deduplicate_replicas("slurm_nodes")},
            colours={
                "allocated": GREEN,
                "mixed": "light-green",
                "idle": BLUE,
                "down": RED,
                "future": GREY,
                "unknown": PURPLE,
            },
            stacked=True,
        ),
        build_graph(
            "Nodes that accept no jobs",
            "Nodes with a flag that prevents new jobs. One node can have several.",
            {"{{slurm_cluster}} {{flag}}": deduplicate_replicas("slurm_nodes_flagged", flags)},
            fault_colour=ORANGE,
            colours={"fail|not_responding|invalid_registration": RED, "maintenance": GREY},
        ),
        build_graph(
            "Allocated share",
            "The share of resources that is allocated to jobs, used or not. GPUs need Slurm 26.05.",
            {
                "{{slurm_cluster}} GPUs": _build_ratio_query("gpus_allocated", "gpus"),
                "{{slurm_cluster}} CPUs": _build_ratio_query("cpus_allocated", "cpus_effective"),
                "{{slurm_cluster}} memory": _build_ratio_query("memory_allocated_bytes", "memory_effective_bytes"),
            },
            unit="percentunit",
        ).max(1),
    ]


def _build_controller_graphs() -> list[Panel]:
    def build_scheduler_queries(suffix: str) -> dict[str, str]:
        loops = {"main": "schedule", "backfill": "backfill"}
        return {
            "{{slurm_cluster}} " + name: deduplicate_replicas(f"slurm_{loop}_{suffix}") for name, loop in loops.items()
        }

    early = 'reason!="end_of_queue"'
    return [
        build_graph(
            "Cycle length",
            "How long each scheduler's last cycle took.",
            build_scheduler_queries("cycle_last_seconds"),
            unit="s",
        ),
        build_graph(
            "Cycles",
            "Finished cycles. Backfill does not run while no job waits.",
            build_scheduler_queries("cycles_total"),
            unit="ops",
        ),
        build_graph(
            "Cycles that ended early",
            "Cycles that ended before the end of the queue, so that later jobs were not considered.",
            {
                "main {{reason}}": sum_metric("slurm_schedule_exits_total", early, "reason"),
                "backfill {{reason}}": sum_metric("slurm_backfill_exits_total", early, "reason"),
            },
            fault_colour=YELLOW,
            unit="ops",
        ),
        build_graph(
            "Controller backlog",
            "Messages that wait for slurmdbd or for a retry to a node, and threads that are serving a request.",
            {
                "{{slurm_cluster}} slurmdbd queue": deduplicate_replicas("slurm_dbd_queue_length"),
                "{{slurm_cluster}} agent queue": deduplicate_replicas("slurm_agent_queue_length"),
                "{{slurm_cluster}} server threads": deduplicate_replicas("slurm_server_threads"),
            },
        ),
    ]


def build_page() -> Dashboard:
    return build_dashboard(
        "slurm",
        "Slurm's queue, nodes and controller.",
        _build_tiles(),
        [_build_partitions_table()],
        "Causes and demand",
        slurm_queue.build_tiles(),
        slurm_queue.build_cause_tables(),
        slurm_queue.build_history_graphs(),
        "Queue",
        _build_queue_graphs(),
        "Nodes",
        _build_node_graphs(),
        "Controller",
        _build_controller_graphs(),
        filters=("partition",),
    )
