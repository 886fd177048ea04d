"""Kubelet admission, and the GPU driver."""

from collections.abc import Mapping

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards import activity, capacity, failure, startup
from tools.dashboards.health import ADMISSION, PROBES, UNKNOWN, UNPROBED_NODES
from tools.dashboards.layout import build_dashboard
from tools.dashboards.panels import (
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    Panel,
    build_graph,
    build_stage_tile,
    build_tile,
)
from tools.dashboards.promql import (
    compute_age,
    deduplicate_replicas,
    join_with_or,
    select_series,
    select_top_nodes,
    sum_metric,
)
from tools.dashboards.tables import Column, build_table

_NODE_METRICS = ("node_capacity_gpus", "node_dra_driver_info", "nvml_healthy")
_NVML = {0: ("works", GREEN), 1: ("no result", PURPLE), 2: ("fails", RED)}


def _build_rejecting_nodes_tile() -> Panel:
    rejecting = select_series("admission_state", 'state="rejecting"')
    return build_tile(
        "Nodes rejecting pods",
        "Nodes whose kubelet keeps rejecting pods. Old Failed pods and a single burst do not count.",
        ADMISSION.guard_fault_count(f"count(group by (cluster, node) ({rejecting}))", none_is_zero=True),
        nonzero_colour=RED,
    )


def _build_faulty_drivers_tile() -> Panel:
    faulty = f"count({deduplicate_replicas('nvml_healthy')} == 0)"
    return build_tile(
        "Nodes failing NVML",
        "Nodes where a fresh process cannot use NVML, or where a GPU has a fault. While some nodes have no result, "
        "this is a lower bound, and 0 is shown as Unknown.",
        PROBES.guard_fault_count(faulty, none_is_zero=True),
        nonzero_colour=ORANGE,
    )


def _build_tiles() -> list[Panel]:
    return [
        build_stage_tile("admission"),
        _build_rejecting_nodes_tile(),
        build_tile(
            "Unacknowledged pods",
            "Pods bound to a Ready node for longer than --admission.stuck-after, with no status from its kubelet.",
            ADMISSION.guard_fault_count(sum_metric("admission_stuck_pods"), none_is_zero=True),
            nonzero_colour=RED,
        ),
        build_tile(
            "Rejected pods remaining",
            "Rejected pods that still exist. They can be old, so this alone is not a fault.",
            ADMISSION.guard_value(sum_metric("admission_rejected_pods"), none_is_zero=True),
        ),
    ]


def _build_rejection_tables() -> list[Panel]:
    rows = f"0 * group by (cluster, node, cause, state) ({select_series('admission_state')})"

    def build_column(title: str, query: str, unit: str = "none") -> Column:
        return Column(title, f"{rows} + on (cluster, node, cause) group_left () {query}", unit)

    return [
        build_table(
            "Nodes with rejections",
            "Only the state rejecting needs action. Recent is the number of rejections within --admission.window.",
            "node, cause, state",
            build_column("Recent", sum_metric("admission_recent_rejections", by="node, cause")),
            build_column(
                "Since first", compute_age(deduplicate_replicas("admission_first_rejection_timestamp_seconds")), "s"
            ),
            build_column(
                "Since last", compute_age(deduplicate_replicas("admission_last_rejection_timestamp_seconds")), "s"
            ),
            value_mappings={"state": {"rejecting": ("rejecting", RED)}},
        ),
        build_table(
            "Rejected pods",
            "Rejected pods that still exist, by owner. The reason comes from the kubelet, and the cause from gpustall.",
            "namespace, workload_type, workload, node, reason, cause",
            Column("Pods", deduplicate_replicas("admission_rejected_pods")),
        ),
    ]


def _build_rejection_graphs() -> list[Panel]:
    most_rejections = f"max_over_time({select_series('admission_recent_rejections')}[$__range] @ end())"
    return [
        build_graph(
            "Rejections by node",
            "The 10 nodes with the highest peak of rejections in the time range.",
            {"{{node}}": select_top_nodes(10, sum_metric("admission_rejections_total", by="node"), most_rejections)},
            fault_colour=RED,
            unit="ops",
        ),
        build_graph(
            "Rejections by cause",
            "The same cause on many nodes at once usually follows a rollout of the driver or the device plugin.",
            {"{{cause}} {{resource}}": sum_metric("admission_rejections_total", by="cause, resource")},
            unit="ops",
            stacked=True,
            fault_colour=RED,
        ),
    ]


def _build_gpu_nodes_table() -> Panel:
    capacity_gpus = sum_metric("node_capacity_gpus", by="node")
    every_node = f"group by (cluster, node) ({join_with_or(*map(select_series, _NODE_METRICS))})"
    zero = f"0 * {capacity_gpus}"

    def build_column(title: str, *queries: str, value_mappings: Mapping[int, tuple[str, str]] | None = None) -> Column:
        # If one query has no rows, Grafana merges the others in quadratic time.
        query = join_with_or(*queries, f"{UNKNOWN} * {every_node}")
        return Column(title, query, value_mappings={UNKNOWN: ("-", ""), **(value_mappings or {})})

    ready = f"group by (cluster, node) ({select_series('node_ready_since_timestamp_seconds')})"
    return build_table(
        "GPU nodes",
        "A node that fails NVML and still advertises its GPUs attracts pods and rejects them. Advertised and "
        "Capacity count slices if GPUs are shared. NVML has no result where `gpustall node` does not run.",
        "node",
        build_column(
            "NVML",
            f"2 * (1 - {deduplicate_replicas('nvml_healthy')})",
            f"group by (cluster, node) {UNPROBED_NODES}",
            value_mappings=_NVML,
        ),
        build_column("GPUs in NVML", deduplicate_replicas("nvml_devices")),
        build_column("Advertised", sum_metric("node_allocatable_gpus", by="node")),
        build_column("Capacity", capacity_gpus),
        build_column("Ready", ready, zero, value_mappings={0: ("no", ORANGE), 1: ("yes", "")}),
        build_column(
            "Cordoned", deduplicate_replicas("node_cordoned"), zero, value_mappings={0: ("no", ""), 1: ("yes", ORANGE)}
        ),
        build_column(
            "Unacknowledged pods",
            sum_metric("admission_stuck_pods", by="node"),
            f"{zero} and on (cluster) {select_series('admission_stuck_nodes')}",
        ),
    ).height(10)


def _build_driver_fault_panels() -> list[Panel]:
    return [
        build_table(
            "NVML failures",
            "Why each node's probe fails, and each fault of a GPU, such as a pending reset or failing memory, with its "
            "NVML index and PCI address.",
            "node, cause, gpu, pci_bus_id, status",
            Column(
                "Scope",
                join_with_or(deduplicate_replicas("nvml_problem"), f"0 * {deduplicate_replicas('nvml_device_error')}"),
                value_mappings={0: ("one GPU", ORANGE), 1: ("node", RED)},
            ),
        ),
        build_graph(
            "Nodes by NVML result",
            "The nodes on which the last probe found no fault, and those with each cause.",
            {
                "healthy": f"count({deduplicate_replicas('nvml_healthy')} == 1)",
                "{{cause}}": sum_metric("nvml_problem", by="cause"),
            },
            fault_colour=RED,
            colours={"healthy": GREEN},
            stacked=True,
        ),
    ]


def _build_fleet_graphs() -> list[Panel]:
    slowest = f"max_over_time({select_series('nvml_probe_duration_seconds')}[$__range] @ end())"
    return [
        build_graph(
            "GPUs advertised",
            "Nodes advertise fewer than their capacity when the device plugin marks GPUs as unhealthy.",
            {
                "{{resource}} advertised": sum_metric("node_allocatable_gpus", by="resource"),
                "{{resource}} capacity": sum_metric("node_capacity_gpus", by="resource"),
            },
        ),
        build_graph(
            "Nodes by driver version",
            "Shows whether failures follow a driver rollout. A node where NVML does not start has no version.",
            {"{{version}}": sum_metric("nvml_driver_info", by="version")},
            stacked=True,
        ),
        build_graph(
            "Slowest probes",
            "The 5 nodes with the slowest probes in the time range. A probe that reaches --nvml.timeout fails.",
            {"{{node}}": select_top_nodes(5, deduplicate_replicas("nvml_probe_duration_seconds"), slowest)},
            unit="s",
        ),
    ]


def build_page() -> Dashboard:
    return build_dashboard(
        "nodes",
        "Nodes that reject pods, pods that do not start, and whether the GPU driver works on each node.",
        _build_tiles(),
        [build_stage_tile("driver"), capacity.build_out_of_service_tile(), _build_faulty_drivers_tile()],
        "Admission",
        _build_rejection_tables(),
        _build_rejection_graphs(),
        "Start-up",
        [build_stage_tile("startup"), *startup.build_tiles()],
        startup.build_stuck_pod_panels(),
        "Running",
        [build_stage_tile("runtime"), *activity.build_tiles()],
        failure.build_failure_panels(),
        failure.build_failure_graphs("cause"),
        failure.build_failure_graphs("namespace"),
        failure.build_node_graphs(),
        activity.build_activity_panels(),
        activity.build_activity_graphs(),
        "GPUs",
        capacity.build_lost_gpu_panels(),
        [_build_gpu_nodes_table(), *_build_driver_fault_panels()],
        _build_fleet_graphs(),
        filters=("node", "namespace"),
    )
