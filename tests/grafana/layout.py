"""Finds text that Grafana would truncate. The paddings are measured from screenshots of its panels and tables."""

# Roughly a 1440 and a 1920 pixel screen with Grafana's menu docked.
LAPTOP_WIDTH, DESKTOP_WIDTH = 1140, 1620
_PANEL_GAP = 8
# The panel's padding, its description icon and its menu.
_TITLE_PADDING = 92
_SCROLLBAR_WIDTH = 16
_CELL_PADDING = 13
_ICON_WIDTH = 20


def compute_panel_width(panel, screen_width):
    return (screen_width - _PANEL_GAP) * panel.model["gridPos"]["w"] // 24 - _PANEL_GAP


def fits_title(grafana, panel, screen_width):
    return grafana.measure_width(panel.model["title"], medium=True) + _TITLE_PADDING <= compute_panel_width(
        panel, screen_width
    )


def compute_column_widths(panel, columns, screen_width):
    """Returns widths in pixels. Columns with no fixed width share the remainder, down to their minimum width."""
    fixed_widths = [column["custom"].get("width") for column in columns]
    remaining_width = compute_panel_width(panel, screen_width) - _SCROLLBAR_WIDTH - sum(filter(None, fixed_widths))
    return [
        width or max(column["custom"]["minWidth"], remaining_width // fixed_widths.count(None))
        for width, column in zip(fixed_widths, columns, strict=True)
    ]


def has_horizontal_scrollbar(panel, columns, screen_width):
    return (
        sum(compute_column_widths(panel, columns, screen_width))
        > compute_panel_width(panel, screen_width) - _SCROLLBAR_WIDTH
    )


def iter_truncated_headings(panel, columns, screen_width):
    """Yields the truncated headings. If a heading wraps, each word must fit beside the filter and sort icons."""
    sorted_by = {sort_key["displayName"] for sort_key in panel.model["options"]["sortBy"]}
    for column, width in zip(columns, compute_column_widths(panel, columns, screen_width), strict=True):
        icon_count = bool(column["custom"].get("filterable")) + (column["heading"] in sorted_by)
        wraps = column["custom"].get("wrapHeaderText")
        if (max if wraps else sum)(column["wordWidths"]) + icon_count * _ICON_WIDTH + _CELL_PADDING > width:
            yield column["heading"]


def iter_truncated_cells(panel, columns, screen_width):
    for column, width in zip(columns, compute_column_widths(panel, columns, screen_width), strict=True):
        yield from {
            (column["heading"], cell["text"]) for cell in column["cells"] if cell["width"] + _CELL_PADDING > width
        }
