"""Reads the committed dashboards as Grafana would, with none of the generator's code."""

import json
from typing import NamedTuple

from tests.support.recordings import ROOT

PAGES = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "dashboards").glob("*.json"))}


class Panel(NamedTuple):
    page: str
    model: dict

    @property
    def name(self):
        return f"{self.page.removeprefix('gpustall-')}: {self.model['title']}"

    @property
    def targets(self):
        return self.model["targets"]

    @property
    def defaults(self):
        return self.model["fieldConfig"]["defaults"]


PANELS = [Panel(uid, model) for uid, page in PAGES.items() for model in page["panels"] if model["type"] != "row"]
TILES = [panel for panel in PANELS if panel.model["type"] == "stat"]
TABLES = [panel for panel in PANELS if panel.model["type"] == "table"]
GRAPHS = [panel for panel in PANELS if panel.model["type"] == "timeseries"]
QUERIES = [(panel, target) for panel in PANELS for target in panel.targets]


def get_panel(name):
    (panel,) = [panel for panel in PANELS if panel.name == name]
    return panel
