"""Writes a diagnosis as text that is easy to diff. Findings keep their order, and series are sorted."""

import hashlib
import json
import re
from collections import defaultdict

# The versions in it differ between machines.
_UNSTABLE = "gpustall_build_info"
_MAX_SERIES_LISTED = 40


def render_complete(document, metrics):
    comments = sorted(line for line in metrics.splitlines() if line.startswith("# ") and " gpustall_" in line[:17])
    series = [line for lines in _group_by_family(metrics).values() for line in lines]
    return "\n".join([json.dumps(document, indent=1), *comments, *series, ""])


def render_abridged(document, metrics):
    """Leaves out empty fields, `remedy` and healthy sources. Zeros and large families become digests."""
    lines = [line for finding in document["findings"] for line in _format_finding(finding)]
    for source in document["sources"]:
        if source["state"] not in ("ok", "not_configured", "starting"):
            lines.append(f"source {json.dumps(source)}")
    slurm = []
    for name, series in _group_by_family(metrics).items():
        if name.startswith("gpustall_slurm_") or not name.startswith("gpustall_"):
            slurm += series
        elif not name.startswith("gpustall_collector_"):
            lines += _format_family(name, series)
    return "\n".join([*lines, *([_format_digest("Slurm's families", slurm)] if slurm else []), ""])


def _format_finding(finding):
    lists = ("evidence", "steps")
    fields = {key: value for key, value in finding.items() if value and key not in ("id", "summary", "remedy", *lists)}
    yield f"{finding['id']}: {finding['summary']}"
    yield f"  {json.dumps(fields)}"
    yield from (f"  | {line}" for line in finding["evidence"])
    yield from (f"  > {step['text']}{step['command'] and '  $ '}{step['command']}" for step in finding["steps"])


def _group_by_family(metrics):
    families = defaultdict(list)
    for line in sorted(metrics.splitlines()):
        if line and not line.startswith(("#", _UNSTABLE)):
            families[re.match(r"[^{ ]+", line)[0]].append(line)
    return families


def _format_family(name, series):
    zeros = [line for line in series if _parse_value(line) == 0]
    others = [line for line in series if _parse_value(line) != 0]
    yield from others if len(others) <= _MAX_SERIES_LISTED else [_format_digest(name, others)]
    yield from zeros if len(zeros) <= 1 else [_format_digest(name, zeros)]


def _parse_value(line):
    return float(line.rpartition(" ")[2])


def _format_digest(title, series):
    digest = hashlib.sha256("\n".join(series).encode()).hexdigest()[:8]
    return f"{title}: {len(series)} series, sum {sum(map(_parse_value, series)):g}, digest {digest}"
