"""KEDA, Slinky's NodeSets, and the safety of scale-in."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards import provisioning
from tools.dashboards.health import NODESETS, SCALE_IN, SCALERS
from tools.dashboards.layout import build_dashboard
from tools.dashboards.panels import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PLAIN,
    RED,
    Panel,
    build_graph,
    build_stage_tile,
    build_tile,
)
from tools.dashboards.promql import compute_age, deduplicate_replicas, join_with_or, sum_metric, sum_query
from tools.dashboards.tables import Column, build_table

_STUCK_DRAINS = 'cause!~"drain_waiting|drain_planned"'
_SCALER = "namespace, kind, name"
_WORKLOAD = "namespace, workload_type, workload"
_YES_IS_BAD = {0: ("no", PLAIN), 1: ("yes", RED)}
_YES_OR_NO = {0: ("no", PLAIN), 1: ("yes", PLAIN)}


def _build_blocked_scalers_tile() -> Panel:
    return build_tile(
        "Scalers blocked",
        "ScaledObjects and ScaledJobs that cannot scale, even if KEDA reports them as Ready.",
        SCALERS.guard_fault_count(sum_metric("keda_blocked"), none_is_zero=True),
        nonzero_colour=RED,
    )


def _build_unsafe_workloads_tile() -> Panel:
    return build_tile(
        "Unsafe workloads",
        "Workloads that use deletion costs, and whose next scale-in may still remove busy pods first.",
        SCALE_IN.guard_fault_count(sum_metric("scale_in_workloads", 'verdict="unsafe"')),
        nonzero_colour=ORANGE,
    )


def _build_tiles() -> list[Panel]:
    return [
        build_stage_tile("autoscaler"),
        _build_blocked_scalers_tile(),
        build_tile(
            "Checks not run",
            "Checks of a scaler's target, query or HPA that gpustall could not run. Queries need "
            "--keda.prometheus-url. These are not problems, but can hide one.",
            SCALERS.guard_value(sum_metric("keda_unchecked"), none_is_zero=True),
        ),
        build_tile(
            "Stuck drains",
            "Slinky workers whose drain has lasted longer than --slinky.max-drain and needs action.",
            NODESETS.guard_fault_count(sum_metric("slinky_long_drains", _STUCK_DRAINS)),
            nonzero_colour=ORANGE,
        ),
        build_stage_tile("scale_in"),
        _build_unsafe_workloads_tile(),
    ]


def _build_scalers_table() -> Panel:
    backlog = f"{deduplicate_replicas('keda_partition_info')} * on (cluster, partition) group_left () " + sum_metric(
        "slurm_partition_unheld_pending_jobs", by="partition"
    )
    return build_table(
        "Scalers",
        "Blocked is gpustall's result, and Ready is KEDA's. Jobs waiting are in the partitions that the scaler serves.",
        _SCALER,
        Column("Blocked", deduplicate_replicas("keda_blocked"), value_mappings=_YES_IS_BAD),
        Column(
            "Ready in KEDA", deduplicate_replicas("keda_ready"), value_mappings={0: ("no", ORANGE), 1: ("yes", PLAIN)}
        ),
        Column("Paused", deduplicate_replicas("keda_paused"), value_mappings=_YES_OR_NO),
        Column("Jobs waiting", sum_query(backlog, _SCALER)),
        Column("Replicas", deduplicate_replicas("keda_target_replicas")),
        Column("Max replicas", deduplicate_replicas("keda_max_replicas")),
    )


def _build_problems_table() -> Panel:
    return build_table(
        "Scaler problems",
        "Each reason that a scaler cannot scale safely, and each check that could not run.",
        f"{_SCALER}, cause, check",
        Column(
            "Finding",
            join_with_or(deduplicate_replicas("keda_problem"), f"0 * {deduplicate_replicas('keda_unchecked')}"),
            value_mappings={0: ("not checked", PLAIN), 1: ("problem", ORANGE)},
        ),
    )


def _build_keda_graphs() -> list[Panel]:
    legend = "{{namespace}}/{{name}}"
    return [
        build_graph(
            "Trigger values",
            "What each trigger's query returns to gpustall. A gap means that it was not one number, or was not run.",
            {legend + " #{{trigger}}": deduplicate_replicas("keda_query_value")},
            unit="short",
        ),
        build_graph(
            "Desired replicas",
            "The desired replicas of each scaler's target.",
            {legend: deduplicate_replicas("keda_target_replicas")},
        ),
        build_graph(
            "Problems by cause",
            "Scalers that have each problem.",
            {"{{cause}}": sum_metric("keda_problem", by="cause")},
            stacked=True,
        ),
    ]


def _build_nodeset_panels() -> list[Panel]:
    legend = "{{namespace}}/{{nodeset}}"
    return [
        build_graph(
            "Workers",
            "Ready pods should follow the desired number. If they lag, check the later stages.",
            {
                f"{legend} desired": deduplicate_replicas("slinky_nodeset_desired_replicas"),
                f"{legend} ready": deduplicate_replicas("slinky_nodeset_ready_replicas"),
            },
        ),
        build_graph(
            "Workers in Slurm",
            "Each NodeSet's Slurm nodes by state, as its operator counts them.",
            {legend + " {{state}}": deduplicate_replicas("slinky_nodeset_slurm_nodes")},
            colours={"allocated": GREEN, "idle": BLUE, "down": RED},
            stacked=True,
        ),
        build_table(
            "Drains",
            "Workers that are draining or drained, with their Kubernetes nodes, longest first.",
            "namespace, nodeset, slurm_node, node",
            Column("Duration", compute_age(deduplicate_replicas("slinky_worker_drain_start_timestamp_seconds")), "s"),
        ),
    ]


def _build_costs_table() -> Panel:
    def build_column(title: str, name: str) -> Column:
        return Column(title, deduplicate_replicas(f"scale_in_{name}"))

    return build_table(
        "Deletion costs",
        "Workloads that use pod deletion costs. If all pods have the same cost, busy pods are not protected.",
        _WORKLOAD,
        build_column("Busy", "busy_pods"),
        build_column("Idle", "idle_pods"),
        build_column("With a cost", "pods_with_cost"),
        build_column("Without a cost", "pods_without_cost"),
        build_column("Distinct costs", "distinct_costs"),
    )


def _build_scale_in_panels() -> list[Panel]:
    return [
        build_table(
            "Exposed pods",
            "Pods that are or may be busy, and that no deletion cost protects.",
            f"{_WORKLOAD}, cause",
            Column("Pods", deduplicate_replicas("scale_in_exposed_pods")),
        ),
        build_graph(
            "Pods marked by PodProbeMarkers",
            "A PodProbeMarker that marks fewer pods than it selects may have a probe that does not run.",
            {
                "{{namespace}}/{{marker}} selected": deduplicate_replicas("scale_in_marker_selected_pods"),
                "{{namespace}}/{{marker}} marked": deduplicate_replicas("scale_in_marker_marked_pods"),
            },
        ),
    ]


def build_page() -> Dashboard:
    safety_graph = build_graph(
        "Workloads by verdict",
        "Workloads that use deletion costs. Unjudged means that it is not known which pods are busy.",
        {"{{verdict}}": sum_metric("scale_in_workloads", by="verdict")},
        colours={"safe": GREEN, "unsafe": ORANGE, "unjudged": GREY},
        stacked=True,
    )
    return build_dashboard(
        "autoscaling",
        "Whether workers and nodes are added when work waits, and whether scale-in keeps busy pods.",
        _build_tiles(),
        "KEDA",
        [_build_scalers_table(), _build_problems_table()],
        _build_keda_graphs(),
        "Slinky NodeSets",
        _build_nodeset_panels(),
        "Node autoscaler",
        provisioning.build_provisioning_panels(),
        "Scale-in",
        [_build_costs_table(), *_build_scale_in_panels(), safety_graph],
        filters=("namespace",),
    )
