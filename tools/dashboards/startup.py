"""Panels for pods that have a node and do not run."""

from tools.dashboards.health import SourceHealth
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

_STARTUP = SourceHealth("startup", "pods", "nodes|events")


def build_tiles() -> list[Panel]:
    return [
        build_tile(
            "Pods not running",
            "Pods that have a node and cannot start, keep crashing or do not terminate.",
            _STARTUP.guard_fault_count(sum_metric("startup_stuck_pods"), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs held idle",
            "Physical GPUs held by pods that are not running, and by the other members of their gangs.",
            _STARTUP.guard_fault_count(sum_metric("startup_idle_gpus"), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
    ]


def build_stuck_pod_panels() -> list[Panel]:
    return [
        build_table(
            "Pods that have a node and do not run",
            "A row has a node only where the node is to blame.",
            "namespace, workload_type, workload, node, cause",
            Column("Pods", deduplicate_replicas("startup_stuck_pods")),
            Column("Idle GPUs", deduplicate_replicas("startup_idle_gpus")),
        ),
        build_graph(
            "GPUs held idle by cause",
            "A rise across many workloads at once points to something shared, such as a registry or storage system.",
            {"{{cause}}": sum_metric("startup_idle_gpus", by="cause")},
            stacked=True,
        ),
    ]
