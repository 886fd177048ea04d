"""Panels for running work that does not use its GPUs."""

from tools.dashboards.health import SourceHealth
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

_ACTIVITY = SourceHealth("activity", "gpu-metrics", "pods|nodes")
_HUNG = 'cause="hang_suspected"'


def build_tiles() -> list[Panel]:
    return [
        build_tile(
            "Hung jobs",
            "Jobs whose GPUs all spin with no memory activity, or have all stopped. A hang is only ever suspected.",
            _ACTIVITY.guard_fault_count(
                f"count({deduplicate_replicas('activity_idle_gpus', _HUNG)})", none_is_zero=True
            ),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs allocated and idle",
            "Physical GPUs that running work holds and does not use, including those of hung jobs.",
            _ACTIVITY.guard_fault_count(sum_metric("activity_idle_gpus"), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "GPUs without metrics",
            "GPUs of running pods that cannot be checked, because they have no metrics or are time-sliced.",
            _ACTIVITY.guard_value(sum_metric("activity_unmeasured_gpus")),
        ),
    ]


def build_activity_panels() -> list[Panel]:
    return [
        build_table(
            "Idle and hung workloads",
            "Allocated GPUs that do no work. It needs --prometheus.url and a GPU exporter.",
            "namespace, workload_type, workload, cause",
            Column("Idle GPUs", deduplicate_replicas("activity_idle_gpus")),
        )
    ]


def build_activity_graphs() -> list[Panel]:
    return [
        build_graph(
            f"Idle GPUs by {label}",
            description,
            {f"{{{{{label}}}}}": sum_metric("activity_idle_gpus", by=label)},
            unit="short",
            stacked=True,
        )
        for label, description in (
            ("cause", "A GPU counts from the end of the idle window or the hang window, not from its last work."),
            ("namespace", "Slurm jobs have no namespace."),
        )
    ]
