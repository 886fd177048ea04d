"""The parts that all five dashboards share: variables, links and the grid."""

import itertools
import math
from collections.abc import Iterator, Sequence

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.builders import stat, table
from grafana_foundation_sdk.models import dashboard, prometheus

from tools.dashboards.panels import DATASOURCE, Panel
from tools.dashboards.promql import SCOPE, apply_filter, list_metrics_with_label
from tools.rules.tunables import STATUS_URL

_GRID_WIDTH = 24
_PAGES = {
    "overview": "Overview",
    "slurm": "Slurm",
    "autoscaling": "Autoscaling and scale-in",
    "scheduling": "Scheduling and Volcano",
    "nodes": "GPU nodes and admission",
}

# A heading, panels to place side by side, or panels with their widths out of 24.
type LayoutRow = str | Sequence[Panel] | dict[Panel, int]


def _build_page_link(name: str) -> builders.DashboardLink:
    link = (
        builders.DashboardLink(_PAGES[name])
        .type(dashboard.DashboardLinkType.LINK)
        .url(f"/d/gpustall-{name}")
        .icon("dashboard")
        .include_vars(True)
        .keep_time(True)
    )
    # The SDK's only placement hides a link in a menu, and its types do not allow None.
    link.build().placement = None  # type: ignore[assignment]
    return link


def _build_variable(name: str, series: str, all_value: str = ".*") -> builders.QueryVariable:
    """Builds the variable for the label `name`. The default `all_value` also matches series without the label."""
    return (
        builders.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(dashboard.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(dashboard.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(all_value)
        .current(dashboard.VariableOption(selected=True, text="All", value="$__all"))
    )


def _get_max_panels_per_row(panel: Panel) -> int:
    """Returns how many panels of this type fit in a row before titles are truncated on a laptop screen."""
    return 1 if isinstance(panel, table.Panel) else 4 if isinstance(panel, stat.Panel) else 3


def _assign_widths(panels: Sequence[Panel]) -> Iterator[tuple[Panel, int]]:
    """Yields each panel with its width, so that the panels wrap into full rows of nearly equal length."""
    for max_per_row, group in itertools.groupby(panels, _get_max_panels_per_row):
        remaining_panels = list(group)
        for rows_left in range(math.ceil(len(remaining_panels) / max_per_row), 0, -1):
            count = math.ceil(len(remaining_panels) / rows_left)
            yield from ((panel, _GRID_WIDTH // count) for panel in remaining_panels[:count])
            remaining_panels = remaining_panels[count:]


def _add_filter(page: builders.Dashboard, label: str) -> None:
    # Tiles always describe the whole cluster, so that no selection can turn one green.
    targets = [
        target
        for panel in page.build().panels or ()
        if isinstance(panel, dashboard.Panel) and panel.type_val in ("table", "timeseries")
        for target in panel.targets or ()
        if isinstance(target, prometheus.Dataquery)
    ]
    for target in targets:
        target.expr = apply_filter(target.expr, label)
    names = "|".join(list_metrics_with_label(label, (target.expr for target in targets)))
    page.with_variable(_build_variable(label, f'{{__name__=~"{names}", {SCOPE}}}'))


def build_dashboard(name: str, description: str, *lines: LayoutRow, filters: Sequence[str]) -> dashboard.Dashboard:
    """Builds a dashboard.

    Each label in `filters` gets a variable, which applies to the tables and graphs that have that label.
    """
    default = dashboard.VariableOption(selected=True, text="default", value="default")
    page = (
        builders.Dashboard(f"gpustall / {_PAGES[name]}")
        .uid(f"gpustall-{name}")
        .description(description)
        .tags(["gpustall"])
        .readonly()
        .tooltip(dashboard.DashboardCursorSync.CROSSHAIR)
        .time("now-1h", "now")
        .refresh("30s")
        .links([_build_page_link(other) for other in _PAGES if other != name])
        .with_variable(
            builders.DatasourceVariable("datasource").label("Data source").type("prometheus").current(default)
        )
        .with_variable(_build_variable("cluster", "gpustall_build_info"))
        .with_variable(_build_variable("job", 'gpustall_build_info{cluster=~"$cluster"}', ".+"))
        .with_variable(_build_variable("instance", 'gpustall_build_info{cluster=~"$cluster", job=~"$job"}', ".+"))
    )
    for line in lines:
        if isinstance(line, str):
            page.with_row(builders.Row(line))
            continue
        for panel, width in line.items() if isinstance(line, dict) else _assign_widths(line):
            page.with_panel(panel.span(width))
    for label in filters:
        _add_filter(page, label)
    # A constant cannot be set from a URL, so a shared link cannot redirect the tables' links.
    page.with_variable(builders.ConstantVariable("status_page").label("Status page").value(STATUS_URL.default))
    built = page.build()
    for number, built_panel in enumerate(built.panels or (), 1):
        built_panel.id_val = number
    return built
