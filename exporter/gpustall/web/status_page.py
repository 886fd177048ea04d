"""The status page."""

import base64
import hashlib
import re
from collections import Counter
from importlib.resources import files
from operator import attrgetter
from urllib.parse import urlencode

import jinja2
import markupsafe

from gpustall import __version__
from gpustall.core.clock import format_rfc3339
from gpustall.core.cooperative import Task
from gpustall.core.text import escape_unprintable, format_count, format_duration
from gpustall.domain.findings import Severity
from gpustall.engine.grouping import FindingTree, count_suspected, describe_suspicion, format_omitted_count
from gpustall.engine.health import group_by_source
from gpustall.engine.runner import Monitor
from gpustall.engine.stages import group_by_stage, list_stage_states
from gpustall.web.bodies import GzipBody
from gpustall.web.gpu_summary import build_loss_group, group_losses, list_shares
from gpustall.web.listing import DEFAULT_LIST_LIMIT, MAX_LISTED, add_effects, build_listing
from gpustall.web.selection import Selection

# A diagnosis takes seconds, so an older one means that gpustall is overloaded or stuck.
_STALE_SECONDS = 30
MAX_LOSS_ROWS = 100
_CODE_SPAN = re.compile(r"`([^`]+)`")


def _read_asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _build_csp_hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _build_link(base: dict[str, str] | None = None, /, **changes: str) -> str:
    """Returns the query string for `base` with `changes`. An empty value removes its parameter."""
    parameters = (base or {}) | changes
    return "?" + urlencode({name: value for name, value in parameters.items() if value}, errors="replace")


def _format_number(gpus: float) -> str:
    """Formats a GPU count, which can be fractional with MIG or time-slicing."""
    return "<0.01" if 1e-6 < gpus < 0.005 else f"{abs(gpus):,.2f}".rstrip("0").rstrip(".")


def _format_gpus(gpus: float) -> str:
    return f"{_format_number(gpus)} {'GPU' if _format_number(gpus) == '1' else 'GPUs'}"


def _format_code_spans(text: str) -> markupsafe.Markup:
    """Escapes `text`, and shows what it has between backticks as code."""
    return markupsafe.Markup(_CODE_SPAN.sub(r'<code class="inline">\1</code>', str(markupsafe.escape(text))))


_STYLE, _SCRIPT = _read_asset("status.css"), _read_asset("status.js")
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_build_csp_hash(_STYLE)}; script-src {_build_csp_hash(_SCRIPT)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'"
    ),
    "Cache-Control": "no-store",
}
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FunctionLoader(_read_asset),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(style=_STYLE, script=_SCRIPT, version=__version__, stale_seconds=_STALE_SECONDS)
_ENVIRONMENT.globals.update(
    link=_build_link, format_count=format_count, format_omitted_count=format_omitted_count, FindingTree=FindingTree
)
_ENVIRONMENT.globals.update(list_shares=list_shares, max_loss_rows=MAX_LOSS_ROWS)
_ENVIRONMENT.filters.update(
    suspicion=describe_suspicion,
    duration=format_duration,
    rfc3339=format_rfc3339,
    printable=escape_unprintable,
    number=_format_number,
    gpus=_format_gpus,
    total=lambda groups: sum(map(attrgetter("gpus"), groups)),
    code_spans=_format_code_spans,
)
# Compiled now, while the module is imported off the event loop.
_TEMPLATE, *_ = map(
    _ENVIRONMENT.get_template,
    ("status.html", "overview.html", "stages.html", "object.html", "finding.html", "gpus.html"),
)


def render_page(selection: Selection, monitor: Monitor, telemetry_path: str, notice: str) -> Task[GzipBody]:
    diagnosis, finding_filter, only_ended = (
        selection.diagnosis,
        selection.query.finding_filter,
        selection.query.requests_ended,
    )
    findings = selection.findings
    if finding_filter.id and findings:
        findings = add_effects(findings, finding_filter.id, diagnosis.findings)
    groups = (
        []
        if only_ended
        else build_listing(findings, MAX_LISTED if finding_filter.cause or finding_filter.id else DEFAULT_LIST_LIMIT)
    )
    yield

    stages = list_stage_states(diagnosis)
    yield

    view, listed_ids = selection.view, {row.entry.finding.id for _, rows in groups for row in rows if row.entry}
    listed_losses = [loss for loss in diagnosis.account.losses if loss.finding_id in listed_ids] if listed_ids else []
    sources = group_by_source(diagnosis.sources)
    severities = Counter(map(attrgetter("severity"), findings))
    # Info findings end frequently, so they sort last and cannot displace ended warnings from the page.
    ended = sorted(selection.ended, key=lambda ended_finding: ended_finding.finding.severity is Severity.INFO)
    parts = _TEMPLATE.generate(
        now=diagnosis.time,
        age=max(0, monitor.snapshot.clock.get_wall_time() - diagnosis.time),
        notice=notice,
        telemetry_path=telemetry_path,
        focus=finding_filter,
        filters=finding_filter.as_query() | ({"resolved": "true"} if only_ended else {}),
        bad_filters=selection.invalid_filters,
        only_ended=only_ended,
        account=diagnosis.account,
        lost=build_loss_group(selection.losses),
        lost_by_finding={group.key: group for group in group_losses(listed_losses, attrgetter("finding_id"))},
        view=view,
        node_states=view and diagnosis.account.find_node_states(view.machine),
        listed_ids=listed_ids,
        excluded_count=selection.excluded_count,
        stages=stages,
        matching=group_by_stage(selection.matches_in_all_stages)
        if finding_filter.as_query().keys() - {"stage"}
        else None,
        total=len(findings),
        severities=[(severity, severities[severity]) for severity in Severity if severities[severity]],
        suspected_count=count_suspected(findings),
        unknown_count=len(diagnosis.list_unknown_findings()),
        groups=groups,
        ended=ended[: MAX_LISTED if only_ended else DEFAULT_LIST_LIMIT],
        ended_total=len(ended),
        sources=sources,
        failing=[source for source, _ in sources if source.is_failing],
    )
    return (yield from GzipBody.compress_parts(part.encode(errors="replace") for part in parts))
