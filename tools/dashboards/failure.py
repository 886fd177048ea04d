"""Panels for work that started and then failed."""

from tools.dashboards.panels import ORANGE, Panel, build_graph
from tools.dashboards.promql import count_last_hour, deduplicate_replicas, sum_metric, sum_query
from tools.dashboards.tables import Column, build_table


def build_failure_panels() -> list[Panel]:
    return [
        build_table(
            "Workloads that failed recently or keep failing",
            "A row has a node only where the node is at fault.",
            "namespace, workload_type, workload, node, cause",
            Column("Workloads", deduplicate_replicas("failure_workloads")),
            Column("Idle GPUs", deduplicate_replicas("failure_idle_gpus")),
        )
    ]


def _sum_last_hour(name: str, label: str) -> str:
    return sum_query(count_last_hour(name, "failure_affected_workloads"), label)


def build_failure_graphs(label: str) -> list[Panel]:
    """Returns the graphs of failed pods and of their GPU time by `label`, which is cause or namespace."""
    legend = f"{{{{{label}}}}}"
    return [
        build_graph(
            f"Failed GPU pods in the last hour by {label}",
            "Each failed run counts, a rank under the first failed rank's cause. Slurm jobs have no namespace.",
            {legend: _sum_last_hour("failure_pods_total", label)},
            stacked=True,
        ),
        build_graph(
            f"GPU-hours of those runs by {label}",
            "A run's whole GPU time counts when it fails, whether or not a checkpoint saved a part of it.",
            {legend: f"{_sum_last_hour('failure_gpu_seconds_total', label)} / 3600"},
            unit="short",
            stacked=True,
        ),
    ]


def build_node_graphs() -> list[Panel]:
    return [
        build_graph(
            title,
            "Only nodes that are at fault are shown. A workload's own error counts for no node.",
            {"{{node}}": sum_metric(name, 'node!=""', by="node")},
            unit=unit,
            stacked=True,
            fault_colour=ORANGE,
        )
        for title, name, unit in (
            ("Failed workloads by faulty node", "failure_workloads", "none"),
            ("GPUs held idle by faulty node", "failure_idle_gpus", "short"),
        )
    ]
