"""Tiles, timelines and graphs."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.builders import prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common, dashboard

from tools.dashboards.health import CRITICAL, NOT_READ, OK, STAGE_HEALTH, UNKNOWN, WARNING
from tools.dashboards.links import build_page_link
from tools.dashboards.promql import select_peaks
from tools.dashboards.stages import STAGES

type Panel = stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel
# The display text and colour of each value.
type ValueMappings = Mapping[int, tuple[str, str]] | Mapping[str, tuple[str, str]]

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
GREEN, BLUE, YELLOW, ORANGE, RED, PURPLE = "green", "blue", "yellow", "orange", "red", "purple"
GREY, PLAIN = "#6e7079", "text"
OUTLOOKS = {"stuck": ORANGE, "queued": BLUE, "deliberate": GREY, "unknown": PURPLE}
NO_DATA = "Nothing to show. This means no problems only if the stage is OK."
_UNAVAILABLE = {UNKNOWN: ("Unknown", PURPLE), NOT_READ: ("Not read", GREY)}
_STATES = {OK: ("OK", GREEN), WARNING: ("Warning", ORANGE), CRITICAL: ("Critical", RED), **_UNAVAILABLE}
# With MIG or time-slicing, a count of GPUs can be a fraction.
_ABOVE_ZERO = 0.0001


def build_target(index: int, query: str) -> prometheus.Dataquery:
    target = prometheus.Dataquery().datasource(DATASOURCE).ref_id(ascii_uppercase[index]).expr(query)
    # This makes a rate's window at least 4 minutes, whatever scrape interval the data source is configured with.
    return target.interval("1m") if "$__rate_interval" in query else target


def build_value_map(value_mappings: ValueMappings) -> dashboard.ValueMap:
    return dashboard.ValueMap(
        {
            str(value): dashboard.ValueMappingResult(text, colour or None)
            for value, (text, colour) in value_mappings.items()
        }
    )


def build_fixed_colour(colour: str) -> builders.FieldColor:
    return builders.FieldColor().mode(dashboard.FieldColorModeId.FIXED).fixed_color(colour)


def _build_thresholds(nonzero_colour: str | None) -> builders.ThresholdsConfig:
    # Grafana gives a missing value the lowest step's colour.
    steps: list[tuple[float | None, str]] = [(None, PURPLE)]
    steps += [(0, GREEN), (_ABOVE_ZERO, nonzero_colour)] if nonzero_colour else [(0, PLAIN)]
    thresholds = [dashboard.Threshold(value, colour) for value, colour in steps]
    return builders.ThresholdsConfig().mode(dashboard.ThresholdsMode.ABSOLUTE).steps(thresholds)


def build_tile(
    title: str, description: str, query: str, *, unit: str = "none", nonzero_colour: str | None = None
) -> stat.Panel:
    """Builds a tile for a query from `SourceHealth.guard_value` or `SourceHealth.guard_fault_count`.

    With `nonzero_colour`, the tile is green at 0 and has that colour above 0.
    """
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        # A range query would keep showing the last value after its series has ended.
        .with_target(build_target(0, query).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["last"]))
        .unit(unit)
        .mappings([build_value_map(_UNAVAILABLE)])
        .no_value("Unknown")
        .color_scheme(builders.FieldColor().mode(dashboard.FieldColorModeId.THRESHOLDS))
        .thresholds(_build_thresholds(nonzero_colour))
        .color_mode(common.BigValueColorMode.VALUE)
        .graph_mode(common.BigValueGraphMode.NONE)
        .text_mode(common.BigValueTextMode.VALUE)
        .height(3)
    )


def build_split_tile(title: str, description: str, values: Mapping[str, tuple[str, str | None]]) -> stat.Panel:
    """Builds a tile with several values side by side. `values` maps each name to its query and `nonzero_colour`."""
    panel = (
        build_tile(title, description, "")
        .targets(
            [
                build_target(index, query).instant().legend_format(name)
                for index, (name, (query, _)) in enumerate(values.items())
            ]
        )
        .text_mode(common.BigValueTextMode.VALUE_AND_NAME)
        .orientation(common.VizOrientation.VERTICAL)
    )
    for name, (_, nonzero_colour) in values.items():
        panel.override_by_name(
            name, [dashboard.DynamicConfigValue("thresholds", _build_thresholds(nonzero_colour).build())]
        )
    return panel


def build_stage_tile(name: str, *, linked: bool = False) -> stat.Panel:
    stage = STAGES[name]
    description = (
        f"{stage.description} Unknown means that data is missing, and the overview says why. "
        "Not read means that it is not installed, or that no selected exporter reads it."
    )
    panel = (
        build_tile(stage.title, description, STAGE_HEALTH[name].build_state_query())
        .mappings([build_value_map(_STATES)])
        .color_mode(common.BigValueColorMode.BACKGROUND)
    )
    # A link on the field makes the whole tile clickable.
    links = [dashboard.DynamicConfigValue("links", [build_page_link(stage.page)])]
    return panel.override_by_query("A", links) if linked else panel


def build_timeline(
    title: str, description: str, rows: Mapping[str, str], value_mappings: ValueMappings = _STATES
) -> statetimeline.Panel:
    return (
        statetimeline.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(
            [build_target(index, query).range().legend_format(name) for index, (name, query) in enumerate(rows.items())]
        )
        .unit("none")
        .mappings([build_value_map(value_mappings)])
        .color_scheme(build_fixed_colour(PURPLE))
        .merge_values(True)
        .show_value(common.VisibilityMode.AUTO)
        .row_height(0.8)
        .fill_opacity(80)
        .legend(options.VizLegendOptions().show_legend(False))
        .max_data_points(240)
        .height(8)
    )


def build_graph(
    title: str,
    description: str,
    lines: Mapping[str, str],
    *,
    unit: str = "none",
    stacked: bool = False,
    fault_colour: str | None = None,
    colours: Mapping[str, str] | None = None,
) -> timeseries.Panel:
    """Builds a graph. `lines` maps a legend to its query. `unit` is `none` for integers and `short` for decimals.

    Grafana's palette colours lines by position, starting with green. With `fault_colour`, the graph uses shades of
    that colour, and shows each step's peak so that short faults stay visible. A legend with a cause implies orange.
    `colours` fixes the colour of the lines whose legend ends with a regular expression.
    """
    if fault_colour is None and any("{{cause}}" in name for name in lines):
        fault_colour = ORANGE
    palette = builders.FieldColor().mode(dashboard.FieldColorModeId.PALETTE_CLASSIC)
    legend = (
        options.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
        .calcs(["last"])
    )
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(
            [
                build_target(index, select_peaks(query) if fault_colour else query)
                .range()
                .legend_format("{{cluster}} " + name)
                for index, (name, query) in enumerate(lines.items())
            ]
        )
        .unit(unit)
        .min(0)
        .no_value(NO_DATA)
        .color_scheme(
            build_fixed_colour(fault_colour).mode(dashboard.FieldColorModeId.SHADES) if fault_colour else palette
        )
        .span_nulls(False)
        .show_points(common.VisibilityMode.NEVER)
        .fill_opacity(35 if stacked else 8)
        .stacking(options.StackingConfig().mode(common.StackingMode.NORMAL if stacked else common.StackingMode.NONE))
        .legend(legend)
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING))
        .height(8)
    )
    if unit == "none":
        panel.decimals(0)
    # Without a soft maximum, a graph of zeros gets an axis from 0 to 100.
    panel.axis_soft_max(1 if unit in ("none", "short") else 0.1)
    for suffix, colour in (colours or {}).items():
        panel.override_by_regexp(
            f"(.* )?({suffix})", [dashboard.DynamicConfigValue("color", build_fixed_colour(colour).build())]
        )
    return panel
