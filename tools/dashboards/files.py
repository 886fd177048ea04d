"""Renders the dashboards as the JSON files that are committed."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from tools.dashboards import autoscaling, nodes, overview, scheduling, slurm

ROOT = Path(__file__).parents[2]
# Helm reads only files inside the chart, so dashboards/ is a symbolic link to this.
DIRECTORY = ROOT / "deploy/helm/gpustall/files/dashboards"


def generate_files() -> dict[Path, str]:
    pages = [module.build_page() for module in (overview, slurm, autoscaling, scheduling, nodes)]
    return {
        DIRECTORY / f"{page.uid}.json": json.dumps(page, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for page in pages
    }
