"""The overview: what is lost, where work is stuck and why, and whether gpustall's data is complete."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from gpustall.core.sources import IDLE_STATES
from tools.dashboards import accounting, findings
from tools.dashboards.health import PROBES, STAGE_HEALTH, UNKNOWN, SourceHealth, match_collectors_except
from tools.dashboards.layout import build_dashboard
from tools.dashboards.panels import (
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Panel,
    build_graph,
    build_stage_tile,
    build_tile,
    build_timeline,
)
from tools.dashboards.promql import add_labels, build_constant, compute_age, join_with_or, select_series, sum_metric
from tools.dashboards.stages import STAGES
from tools.dashboards.tables import Column, build_table

# Two rows, so that the stages stay on the first screen.
_STAGE_WIDTHS = (5, 5, 5, 5, 4, 6, 6, 6, 6)
_IDLE = "|".join(sorted(IDLE_STATES))
_FAILING = select_series("collector_source_state", f'state!~"ok|{_IDLE}"')
_EXPORTERS = SourceHealth(match_collectors_except("nvml")), PROBES


def _build_missing_data_table() -> Panel:
    """Builds a table with a row for each condition that makes a stage Unknown."""
    unreachable = join_with_or(*(exporter.select_unreachable_exporters() for exporter in _EXPORTERS))
    missing_jobs = join_with_or(*(exporter.select_missing_jobs() for exporter in _EXPORTERS))
    reasons = {
        "Source fails": f"group by (cluster, job, instance, source, state) ({_FAILING})",
        "Scrape fails": f"group by (cluster, job, instance) ({unreachable})",
        "Job has no exporter": f"group by (cluster, job) ({missing_jobs})",
        "No NVML result": add_labels(
            f"count by (cluster) (group by (cluster, node) {PROBES.missing_data_query})", source="nvml"
        ),
        "No exporter found": f"(vector(1) unless on () ({select_series('build_info')}) unless on () ({missing_jobs}))",
    }
    return build_table(
        "Why a stage is Unknown",
        "Sources that an exporter cannot read, exporters that Prometheus cannot scrape, jobs whose exporters have "
        "disappeared, and the number of GPU nodes with no NVML result. The GPU nodes dashboard lists those nodes.",
        "problem, job, instance, source, state",
        Column("Count", join_with_or(*(add_labels(query, problem=text) for text, query in reasons.items()))),
        value_mappings={"problem": {text: (text, PURPLE) for text in reasons}},
        empty_text="Every exporter is scraped and can read its sources.",
    ).height(5)


def _build_sources_table() -> Panel:
    states = {
        2: _FAILING,
        1: select_series("collector_source_state", 'state="ok"'),
        0: select_series("collector_source_state", f'state=~"{_IDLE}"'),
    }
    by = "collector, source, state"
    return build_table(
        "Sources",
        "Everything that gpustall reads, failing sources first. A source has two rows if replicas disagree.",
        by,
        Column(
            "Status",
            join_with_or(*(f"{rank} * group by (cluster, {by}) ({series})" for rank, series in states.items())),
            value_mappings={0: ("Not read", GREY), 1: ("Read", GREEN), 2: ("Failing", PURPLE)},
        ),
        empty_text="No exporter is scraped.",
    )


def _build_exporter_tiles() -> list[Panel]:
    down = (
        f"count(group by (cluster, job, instance) "
        f"({join_with_or(*(exporter.select_unreachable_exporters() for exporter in _EXPORTERS))}))"
    )
    return [
        build_tile(
            "Exporters scraped",
            "Replicas and node probes that Prometheus scrapes.",
            join_with_or(f"count({select_series('build_info')})", f"vector({UNKNOWN})"),
        ),
        build_tile(
            "Exporters down",
            "Replicas and node probes that Prometheus used to scrape and now cannot.",
            join_with_or(down, build_constant(0, select_series("build_info")), f"vector({UNKNOWN})"),
            nonzero_colour=PURPLE,
        ),
        build_tile(
            "Series over the limit",
            "Series that were merged or dropped because of --metrics.max-series. Above 0, tables are incomplete.",
            SourceHealth(".+", retention="1h").guard_fault_count(sum_metric("series_overflow"), none_is_zero=True),
            nonzero_colour=ORANGE,
        ),
    ]


def _build_exporter_graphs() -> list[Panel]:
    return [
        build_graph(
            "Age of data",
            "Time since each collector's oldest source was read, in the replica that is furthest behind.",
            {
                "{{collector}}": compute_age(
                    f"min by (cluster, collector) ({select_series('collector_last_success_timestamp_seconds')})"
                )
            },
            unit="s",
        ),
        build_graph(
            "Skipped items",
            "Objects and log lines that could not be parsed. No other panel counts them.",
            {"{{collector}}": sum_metric("collector_skipped_items_total", by="collector")},
            unit="cps",
            fault_colour=ORANGE,
        ),
    ]


def build_page() -> Dashboard:
    stages = build_timeline(
        "Stages",
        "Each stage's worst state in each interval. The stage that changed first is often the cause of the others.",
        {stage.title: STAGE_HEALTH[name].build_state_query(per_step=True) for name, stage in STAGES.items()},
    )
    return build_dashboard(
        "overview",
        "How many GPUs are lost, at which stage work is stuck, and why.",
        accounting.build_tiles(),
        [accounting.build_lost_gpus_table()],
        {build_stage_tile(stage, linked=True): width for stage, width in zip(STAGES, _STAGE_WIDTHS, strict=True)},
        [
            findings.build_causes_table(),
            findings.build_affected_table(),
            _build_missing_data_table(),
            accounting.build_waiting_gpus_table(),
        ],
        "History",
        [stages, findings.build_history_graph()],
        accounting.build_history_graphs(),
        "Exporters and sources",
        _build_exporter_tiles(),
        [_build_sources_table(), *_build_exporter_graphs()],
        filters=("namespace", "node"),
    )
