"""Renders the dashboards: sends their queries to Prometheus, and passes the responses to render.mjs."""

import json
import subprocess
import time
from pathlib import Path

from tests.programs.catalog import require_program
from tests.support.dashboard_pages import PAGES, get_panel

_VARIABLES = {variable["name"]: variable for page in PAGES.values() for variable in page["templating"]["list"]}
_ALL_VALUES = {name: variable["allValue"] for name, variable in _VARIABLES.items() if variable["type"] == "query"}


class Grafana:
    """A Node.js process that runs render.mjs until it is closed."""

    def __init__(self):
        command = [require_program("grafana-node"), Path(__file__).with_name("render.mjs")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, command, argument):
        print(json.dumps([command, argument]), file=self._process.stdin, flush=True)
        response = json.loads(self._process.stdout.readline())
        if "error" in response:
            raise RuntimeError(response["error"])
        return response["result"]

    def measure_width(self, text, medium=False):
        """Returns the width of `text` in pixels, in Grafana's font. Titles and headings use the `medium` weight."""
        return self.call("width", {"text": text, "medium": medium})

    def close(self):
        self._process.communicate()


class DashboardView:
    """The dashboards for one time range and one selection of variables.

    `selection` maps a variable to a value or a list of values; the others are All. `span` and `step` are in seconds.
    """

    def __init__(self, grafana, prometheus, *, end=None, span=60, step=2, scrape=2, status_page="", **selection):
        self._grafana, self._prometheus = grafana, prometheus
        self._end, self._span, self._step, self._scrape = end, span, step, scrape
        self._selection = {name: [value] if isinstance(value, str) else value for name, value in selection.items()}
        self._escaped = {name: grafana.call("escape", values) for name, values in self._selection.items()}
        self._constants = {"status_page": status_page or _VARIABLES["status_page"]["query"]}

    def interpolate(self, query, min_interval=None):
        # A query's own minimum interval overrides the data source's scrape interval.
        scrape = int(min_interval.removesuffix("m")) * 60 if min_interval else self._scrape
        durations = {"rate_interval": max(self._step + scrape, 4 * scrape), "interval": self._step, "range": self._span}
        values = _ALL_VALUES | self._escaped | {f"__{name}": f"{seconds}s" for name, seconds in durations.items()}
        for name, value in values.items():
            query = query.replace(f"${name}", value)
        return query

    def query_result(self, target, now, *, instant=False):
        query, end = self.interpolate(target["expr"], target.get("interval")), self._end or now
        if instant or target["instant"]:
            return self._prometheus.call_api("query", query=query, time=end)["result"]
        response = self._prometheus.call_api(
            "query_range", query=query, start=end - self._span, end=end, step=self._step
        )
        return response["result"]

    def query_series(self, target):
        """Returns the values of the query `target` at the end of the time range, by label set."""
        result = self.query_result(target, time.time(), instant=True)
        return {frozenset(series["metric"].items()): float(series["value"][1]) for series in result}

    def render(self, panel, results=None):
        panel = get_panel(panel) if isinstance(panel, str) else panel
        # A table's queries merge only if they ran for the same timestamp.
        now = time.time()
        request = {
            "panel": panel.model,
            "results": results or [self.query_result(target, now) for target in panel.targets],
            "variables": {"datasource": ["chosen"]} | {name: ["$__all"] for name in _ALL_VALUES} | self._selection,
            "constants": self._constants,
        }
        return self._grafana.call("render", request)

    def render_values(self, panel):
        """Returns the values of a stat panel as (text, colour) pairs."""
        return [(value["text"], value["colour"]) for value in self.render(panel)]

    def render_tile(self, panel):
        (value,) = self.render_values(panel)
        return value

    def render_rows(self, panel, *headings, cell_field="text"):
        """Returns a table's rows in display order, with the `cell_field` of each cell under `headings`."""
        columns = {column["heading"]: [cell[cell_field] for cell in column["cells"]] for column in self.render(panel)}
        if not any(columns.values()):
            return []
        assert set(headings) <= columns.keys()
        return list(zip(*(columns[heading] for heading in headings), strict=True))

    def render_lines(self, panel):
        """Returns the points of each line of a graph, by legend."""
        lines = self.render(panel)
        assert len({line["name"] for line in lines}) == len(lines), "two lines have the same legend"
        return {line["name"]: line["points"] for line in lines}
