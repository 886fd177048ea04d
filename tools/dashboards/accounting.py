"""Panels for the GPU accounting: GPUs by state, lost GPUs and waiting GPUs."""

from tools.dashboards.health import NOT_READ, SourceHealth, match_collectors_except
from tools.dashboards.panels import (
    BLUE,
    GREEN,
    ORANGE,
    OUTLOOKS,
    RED,
    YELLOW,
    Panel,
    build_graph,
    build_split_tile,
    build_tile,
)
from tools.dashboards.promql import build_constant, deduplicate_replicas, join_with_or, select_series, sum_metric
from tools.dashboards.tables import Column, build_table

_ATTRIBUTION_LABELS = "collector, cause, namespace"
# Slurm has a source called nodes too.
_STATES = SourceHealth(
    match_collectors_except("slurm") + "|accounting", "pods|node-reasons", "nodes|resourceslices|resourceclaims"
)
# Any of these sources can be the one that reveals a lost or waiting GPU.
_LOSSES = SourceHealth(match_collectors_except("nvml") + "|accounting")
_STEP_SECONDS = 30


def _build_lost_hours_query() -> str:
    """Returns a query for lost GPU-hours, which integrates the rate of the replicas that are counting at each step.

    The largest increase() of any replica would miss part of the time whenever a pod is replaced, and their sum would
    count replicas twice. `and` ends a replica's last rate when its series goes stale.
    """
    counter = select_series("lost_gpu_seconds_total")
    gpus = f"avg by (cluster, {_ATTRIBUTION_LABELS}) (irate({counter}[5m]) > 0 and {counter})"
    return f"sum_over_time(({gpus})[$__range:{_STEP_SECONDS}s]) * {_STEP_SECONDS} / 3600"


def _build_idle_query() -> str:
    """Returns a query for the idle GPUs. It is NOT_READ if no source fails and the state is absent."""
    return _LOSSES.guard_fault_count(
        join_with_or(
            sum_metric("gpus", 'state="idle"'),
            build_constant(NOT_READ, select_series("gpus")),
        )
    )


def build_tiles() -> dict[Panel, int]:
    def select_state(state: str) -> str:
        return sum_metric("gpus", f'state="{state}"')

    states_tile = build_split_tile(
        "GPUs by state",
        "Each physical GPU of Kubernetes and Slurm is in one state. Idle GPUs are held and unused, which only "
        "GPU metrics show. Blocked ones are held by work that is not running, and unavailable ones are out of service. "
        "gpustall must be able to read all nodes and pods.",
        {
            "In use": (_STATES.guard_value(select_state("in_use")), None),
            "Free": (_STATES.guard_value(select_state("free")), None),
            "Idle": (_build_idle_query(), ORANGE),
            "Blocked": (_LOSSES.guard_fault_count(select_state("blocked")), ORANGE),
            "Unavailable": (_LOSSES.guard_fault_count(select_state("unavailable")), ORANGE),
        },
    )
    hours_tile = build_tile(
        "GPU-hours lost",
        "Idle, blocked and unavailable GPUs over the selected time range. Time in which a source or every exporter was "
        "down is not counted.",
        # A loss that has begun and is not yet counted is unknown, not zero.
        join_with_or(
            f"sum({_build_lost_hours_query()})",
            _LOSSES.guard_value(sum_metric("gpus", 'state=~"idle|blocked|unavailable"') + " == 0"),
        ),
        nonzero_colour=ORANGE,
    ).decimals(1)

    def select_waiting(matchers: str) -> str:
        return _LOSSES.guard_fault_count(sum_metric("waiting_gpus", matchers), none_is_zero=True)

    waiting_tile = build_split_tile(
        "Waiting GPUs",
        "GPUs that waiting work asks for. Stuck work will not start until something is fixed. The rest is queued, "
        "held on purpose, or of unknown outlook.",
        {"Stuck": (select_waiting('outlook="stuck"'), ORANGE), "Other": (select_waiting('outlook!="stuck"'), None)},
    )
    return {states_tile.height(4): 12, hours_tile.height(4): 6, waiting_tile.height(4): 6}


def build_lost_gpus_table() -> Panel:
    # A loss that has ended is 0 only where the accounting is still working.
    ended = f"0 * {_build_lost_hours_query()} and on (cluster) {select_series('gpus')}"
    return build_table(
        "Lost GPUs by root cause and namespace",
        "Each lost GPU is charged once. Unavailable GPUs have no namespace. GPU-hours cover the selected time range.",
        _ATTRIBUTION_LABELS,
        Column("GPUs now", join_with_or(deduplicate_replicas("lost_gpus"), ended)),
        Column("GPU-hours", _build_lost_hours_query(), decimals=1),
        empty_text="No lost GPUs in this selection, unless a tile above is Unknown.",
    )


def build_waiting_gpus_table() -> Panel:
    return build_table(
        "Waiting GPUs by cause and namespace",
        "GPUs that waiting work asks for, each counted once. Slurm jobs have no namespace.",
        f"{_ATTRIBUTION_LABELS}, outlook",
        Column("GPUs", deduplicate_replicas("waiting_gpus")),
        value_mappings={"outlook": {"stuck": ("stuck", OUTLOOKS["stuck"])}},
        empty_text="No waiting GPUs in this selection, unless the Waiting GPUs tile is Unknown.",
    )


def build_history_graphs() -> list[Panel]:
    return [
        build_graph(
            "GPU states",
            "The states add up to the GPUs of all Kubernetes and Slurm nodes. A gap means that they were unknown.",
            {"{{state}}": deduplicate_replicas("gpus")},
            unit="short",
            stacked=True,
            colours={"in_use": GREEN, "free": BLUE, "idle": YELLOW, "blocked": ORANGE, "unavailable": RED},
        ),
        build_graph(
            "Lost GPUs by root cause",
            "Idle, blocked and unavailable GPUs.",
            {"{{collector}} {{cause}}": sum_metric("lost_gpus", by="collector, cause")},
            unit="short",
            stacked=True,
        ),
    ]
