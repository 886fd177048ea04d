"""Panels for work that Kueue has not admitted."""

from tools.dashboards.health import SourceHealth
from tools.dashboards.panels import ORANGE, Panel, build_graph, build_tile
from tools.dashboards.promql import deduplicate_replicas, sum_metric
from tools.dashboards.tables import Column, build_table

KUEUE = SourceHealth("kueue", "workloads.kueue.x-k8s.io", "(local|cluster)queues.kueue.x-k8s.io")


def build_tiles() -> list[Panel]:
    return [
        build_tile(
            "Stuck Workloads",
            "Workloads that Kueue cannot admit until something changes, and any that they block under StrictFIFO.",
            KUEUE.guard_fault_count(sum_metric("kueue_waiting_workloads", 'outlook="stuck"'), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
        build_tile(
            "Unadmitted Workloads",
            "All Workloads that wait for admission. Most are ordinary queueing.",
            KUEUE.guard_value(sum_metric("kueue_unadmitted_workloads")),
        ),
        build_tile(
            "GPUs waiting in Kueue",
            "GPUs that Workloads ask for, once they have waited for longer than the grace period.",
            KUEUE.guard_value(sum_metric("kueue_waiting_gpus"), none_is_zero=True),
        ),
    ]


def build_waiting_panels() -> list[Panel]:
    return [
        build_table(
            "Workloads that Kueue has not admitted",
            "The outlook queued is ordinary waiting. The outlook stuck needs a change to the job or the queue.",
            "namespace, cluster_queue, cause, outlook",
            Column("Workloads", deduplicate_replicas("kueue_waiting_workloads")),
            Column("GPUs", deduplicate_replicas("kueue_waiting_gpus")),
        ),
        build_graph(
            "Waiting Workloads by cause",
            "A steady rise of blocked_by_queue_head means that the head of a StrictFIFO queue is not moving.",
            {"{{cause}}": sum_metric("kueue_waiting_workloads", by="cause")},
            stacked=True,
        ),
    ]
