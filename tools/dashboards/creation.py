"""Panels for the pods that controllers cannot create."""

from tools.dashboards.health import SourceHealth
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_stage_tile, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

REFUSALS = SourceHealth("creation", "events", "pods|replicasets|jobs|statefulsets|daemonsets")
_GROUP_LABELS = "namespace, workload_type, workload, cause"


def build_refusal_tiles() -> list[Panel]:
    return [
        build_stage_tile("creation"),
        build_tile(
            "Workloads refused",
            "Workloads whose pods the API server refuses. Waiting for other work to release a quota is left out.",
            REFUSALS.guard_fault_count(sum_metric("creation_refused_workloads", 'outlook!="queued"')),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs of refused pods",
            "GPUs that the pods would request if they could be created.",
            REFUSALS.guard_value(sum_metric("creation_refused_gpus"), none_is_zero=True),
        ),
    ]


def build_refused_pod_panels() -> list[Panel]:
    return [
        build_table(
            "Refused pods",
            "Pods that a controller wants and the API server refuses, with the GPUs that they request.",
            _GROUP_LABELS,
            Column("Pods", deduplicate_replicas("creation_refused_pods")),
            Column("GPUs", sum_metric("creation_refused_gpus", by=_GROUP_LABELS)),
        ),
        build_graph(
            "Refused pods by cause",
            "A rise across many workloads at once usually means that an admission webhook is down.",
            {"{{cause}}": sum_metric("creation_refused_pods", by="cause")},
            stacked=True,
        ),
    ]
