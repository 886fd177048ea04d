"""Every generated file, by its path."""

from collections.abc import Mapping
from pathlib import Path

from tools.rules import pages, rendering
from tools.rules.rendering import HEADER, dump_yaml, fill_template

ROOT = Path(__file__).parents[2]


def render_plain_files(changes: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the text of the files that Prometheus and Alertmanager load, keyed by file name."""
    documents = {
        "gpustall.rules.yaml": fill_template(rendering.build_rules(), changes),
        "legacy-slurm-names.rules.yaml": fill_template(rendering.build_legacy_rules(), changes),
        "alertmanager-inhibition.yaml": rendering.build_plain_inhibit_rules(changes),
    }
    return {name: HEADER + dump_yaml(document) for name, document in documents.items()}


def _render_chart_files() -> dict[str, str]:
    return {
        "defaults.yaml": HEADER + rendering.render_defaults(),
        "rules.yaml": HEADER + dump_yaml(rendering.build_rules()),
        "legacy-rules.yaml": HEADER + dump_yaml(rendering.build_legacy_rules()),
        "inhibit-rules.yaml": HEADER + dump_yaml(rendering.build_inhibit_rules()),
    }


def render_repository_files() -> dict[str, str]:
    directories = {
        "rules": render_plain_files(),
        "deploy/helm/gpustall/files": _render_chart_files(),
        "docs": {"alerts.md": pages.append_tables((ROOT / "docs/alerts.md").read_text(encoding="utf-8"))},
        "docs/runbooks": pages.render_runbooks(),
    }
    return {f"{directory}/{name}": text for directory, files in directories.items() for name, text in files.items()}
