"""Tables: their headings, column widths and links."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from tools.dashboards.links import ALL, CELL_LINKS
from tools.dashboards.panels import (
    DATASOURCE,
    NO_DATA,
    PLAIN,
    ValueMappings,
    build_fixed_colour,
    build_target,
    build_value_map,
)
from tools.dashboards.promql import replace_label

_HEADINGS = {
    "slurm_cluster": "Slurm cluster",
    "slurm_node": "Slurm node",
    "workload_type": "Type",
    "affected": "Workload or partition",
    "cluster_queue": "ClusterQueue",
    "nodeset": "NodeSet",
    "gpu": "GPU",
}
# In pixels. The other label columns share the remaining width equally.
_WIDTHS = {
    "cluster": 130,
    "stage": 110,
    "severity": 115,
    "cause": 230,
    "node": 335,
    "workload_type": 110,
    "outlook": 110,
    "shortage": 115,
    "gpu": 80,
}
_MINIMUM_WIDTH = 115
_EMPTY_CELL = "-"


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: str = "none"
    value_mappings: ValueMappings = field(default_factory=dict[int, tuple[str, str]])
    decimals: int | None = None

    @property
    def width(self) -> int:
        """The width in pixels that fits the longest word and the sort arrow. Headings wrap between words."""
        words = [*self.title.split(), *(text for text, _ in self.value_mappings.values())]
        return max(90 if self.unit == "s" else 75, 40 + 8 * max(map(len, words)))


def build_table(
    title: str,
    description: str,
    labels: str,
    *columns: Column,
    value_mappings: Mapping[str, ValueMappings] | None = None,
    empty_text: str = NO_DATA,
) -> table.Panel:
    """Builds a table with a row for each combination of `labels`, which every column's query must have.

    Rows are sorted by severity or by the first column.
    """
    names = ["cluster", *labels.split(", ")]
    # Grafana numbers the value fields only when there are several queries.
    values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]] if len(columns) > 1 else ["Value"]
    headings = {name: _HEADINGS.get(name, name.capitalize()) for name in names}
    headings |= {value: column.title for value, column in zip(values, columns, strict=True)}
    # Prose goes last, where it can take the remaining width.
    order = sorted(headings, key=lambda name: name == "meaning")
    arrangement = {
        "excludeByName": {"Time": True},
        "indexByName": {name: position for position, name in enumerate(order)},
        "renameByName": headings,
    }
    optional = [name for name in ("namespace", "node") if name in names]
    queries = [column.query for column in columns]
    for name in optional:
        queries = [replace_label(query, name, ALL, name, "") for query in queries]
    sorted_by = [headings[name] for name in ("severity", values[0]) if name in headings]
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(
            [build_target(index, query).instant().format(PromQueryFormat.TABLE) for index, query in enumerate(queries)]
        )
        .with_transformation(DataTransformerConfig("merge", options={}))
        .with_transformation(DataTransformerConfig("organize", options=arrangement))
        .sort_by([options.TableSortByFieldState().display_name(name).desc(True) for name in sorted_by])
        .unit("none")
        # An empty table shows the default, and an empty cell shows the override.
        .no_value(empty_text)
        .override_by_regexp(
            ".*", [DynamicConfigValue("noValue", _EMPTY_CELL), DynamicConfigValue("custom.wrapHeaderText", True)]
        )
        .color_scheme(build_fixed_colour(PLAIN))
        # The inspector shows a mapped cell's raw value, and stops a long cell from expanding on hover.
        .inspect(False)
        .min_width(_MINIMUM_WIDTH)
        .height(7)
    )
    for name in names:
        properties = {
            "custom.filterable": True,
            "custom.width": _WIDTHS.get(name),
            **_build_mapping_properties((value_mappings or {}).get(name)),
        }
        if name in optional:
            properties["mappings"] = [build_value_map({ALL: (_EMPTY_CELL, "")})]
        if name in CELL_LINKS:
            properties["links"] = [CELL_LINKS[name]]
        _add_override(panel, headings[name], properties)
    for column in columns:
        properties = {"unit": column.unit, "decimals": column.decimals, "custom.width": column.width}
        _add_override(panel, column.title, properties | _build_mapping_properties(column.value_mappings))
    return panel


def _add_override(panel: table.Panel, heading: str, properties: Mapping[str, object]) -> None:
    panel.override_by_name(
        heading, [DynamicConfigValue(*entry) for entry in properties.items() if entry[1] is not None]
    )


def _build_mapping_properties(value_mappings: ValueMappings | None) -> dict[str, object]:
    return (
        {"mappings": [build_value_map(value_mappings)], "custom.cellOptions": {"type": "color-text"}}
        if value_mappings
        else {}
    )
