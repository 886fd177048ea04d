"""Writes the parts of the Helm chart that follow from the version and the collectors: `python -m tools.chart`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from gpustall import __version__
from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.collectors.base import Permission, ProblemCollector

CHART = Path(__file__).parents[1] / "deploy/helm/gpustall"
type Collectors = Sequence[type[ProblemCollector]]

_HEADER = "# `python -m tools.chart` writes this file: each collector's RBAC rules, by scope.\n"
_VERSIONS = re.compile(r"(?m)^(# `make generate` writes both versions\.\n)version: .*\nappVersion: .*\n")
_SWITCHES_IN_VALUES = re.compile(r"(?m)^(  # `make generate` writes the rest of this section\.\n)(?:  .*\n)*")
_SWITCHES_IN_SCHEMA = re.compile(r'(?m)^(        "disableDefaults": \{"type": "boolean"\},\n)(?:        .*\n)*')


def _build_rbac_rules(collector: type[ProblemCollector]) -> dict[str, list[dict[str, list[str]]]]:
    watches = [Permission(kind.group, kind.plural, ("list", "watch"), kind.is_namespaced) for kind in collector.kinds]
    rules: dict[str, list[dict[str, list[str]]]] = {}
    for permission in sorted({*watches, *collector.permissions}):
        rule = {"apiGroups": [permission.group], "resources": [permission.resource], "verbs": list(permission.verbs)}
        rules.setdefault("namespaced" if permission.namespaced else "cluster", []).append(rule)
    return rules


def _replace_section(path: Path, section: re.Pattern[str], lines: str) -> str:
    text, match_count = section.subn(lambda match: match[1] + lines, path.read_text(encoding="utf-8"))
    if match_count != 1:
        raise ValueError(f"{path} must have one generated section matching {section.pattern!r}, but has {match_count}")
    return text


def generate_files(collectors: Collectors = COLLECTOR_TYPES) -> dict[str, str]:
    """Returns each generated file's text, keyed by its path in the chart."""
    rules = {collector.name: _build_rbac_rules(collector) for collector in collectors}
    values = "".join(f"  # {collector.summary}\n  {collector.name}: null\n" for collector in collectors)
    schema = ",\n".join(
        f'        {json.dumps(collector.name)}: {{"type": ["boolean", "null"]}}' for collector in collectors
    )
    versions = f'version: {__version__}\nappVersion: "{__version__}"\n'
    return {
        "Chart.yaml": _replace_section(CHART / "Chart.yaml", _VERSIONS, versions),
        "files/collectors.yaml": _HEADER + yaml.safe_dump(rules, sort_keys=False),
        "values.yaml": _replace_section(CHART / "values.yaml", _SWITCHES_IN_VALUES, values),
        "values.schema.json": _replace_section(CHART / "values.schema.json", _SWITCHES_IN_SCHEMA, schema + "\n"),
    }


if __name__ == "__main__":
    for name, content in generate_files().items():
        (CHART / name).write_text(content, encoding="utf-8")
