"""Panels for the node autoscaler."""

from tools.dashboards.panels import BLUE, Panel, build_graph
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table


def build_provisioning_panels() -> list[Panel]:
    return [
        build_table(
            "Pods waiting for a new node",
            "What cluster-autoscaler or Karpenter reports. The cause node_coming needs no action.",
            "namespace, workload_type, workload, cause",
            Column("Pods", deduplicate_replicas("provisioning_pods")),
        ),
        build_graph(
            "Pods waiting for a new node, by cause",
            "A lasting node_launch_failing usually means a cloud quota or a zone with no capacity.",
            {"{{cause}}": sum_metric("provisioning_pods", by="cause")},
            stacked=True,
            colours={"node_coming": BLUE},
        ),
    ]
