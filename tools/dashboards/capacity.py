"""Panels for the GPUs that nodes own and do not offer."""

from tools.dashboards.health import CAPACITY
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table


def build_out_of_service_tile() -> Panel:
    return build_tile(
        "GPUs out of service",
        "Physical GPUs that nodes own and do not offer. Nodes that are only cordoned are not counted.",
        CAPACITY.guard_fault_count(sum_metric("capacity_lost_gpus", 'cause!="node_cordoned"'), none_is_zero=True),
        nonzero_colour=ORANGE,
    )


def build_lost_gpu_panels() -> list[Panel]:
    return [
        build_table(
            "Nodes with GPUs out of service",
            "GPUs that each node owns and does not offer. The cause node_cordoned is planned work.",
            "node, cause",
            Column("GPUs", deduplicate_replicas("capacity_lost_gpus")),
        ),
        build_graph(
            "GPUs out of service by cause",
            "A rise on many nodes at once usually follows a rollout of the driver or the device plugin.",
            {"{{cause}}": sum_metric("capacity_lost_gpus", by="cause")},
            stacked=True,
        ),
    ]
