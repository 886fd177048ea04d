"""The runbooks' Markdown, and the tables in docs/alerts.md."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from gpustall.domain.findings import Step
from tools.rules.accounting import ACCOUNTING
from tools.rules.alerts import ALERTS
from tools.rules.inhibitions import INHIBITIONS
from tools.rules.model import Alert
from tools.rules.recording import RATES
from tools.rules.rendering import GRAPH, build_links, get_defaults
from tools.rules.runbooks import RUNBOOKS
from tools.rules.runbooks.model import Runbook
from tools.rules.tunables import SETTINGS, substitute_placeholders

MARKER = "<!-- `python -m tools.rules` writes everything below this line. -->\n"
# Variables in commands that are not the alert's labels.
OTHER_VARIABLES = {
    "SLURM_URL": "slurmctld's address",
    "PROMETHEUS_URL": "the address of the Prometheus that has the GPUs' metrics",
    "SLURM_NODE": "a Slurm node's name",
    "EXPORTER_NAMESPACE": "gpustall's namespace",
}


def _wrap_text(text: str, initial_indent: str = "", subsequent_indent: str = "") -> str:
    return textwrap.fill(
        text,
        120,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _format_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (columns, *rows))
    head, *body = lines
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def _format_code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_steps(steps: Sequence[Step]) -> str:
    def format_step(number: int, step: Step) -> str:
        command = f"\n\n   ```sh\n   {step.command}\n   ```" if step.command else ""
        return _wrap_text(step.text, f"{number}. ", "   ") + command

    return "\n\n".join(format_step(number, step) for number, step in enumerate(steps, 1))


def _format_severity(alert: Alert) -> str:
    escalation = alert.escalation
    return alert.severity + (f"; {escalation.severity} {escalation.when}" if escalation else "")


def _format_diagnosis_intro(runbook: Runbook) -> str:
    link = substitute_placeholders(build_links(runbook.alert)["status_url"], get_defaults())
    link = re.sub(r"{{ \$labels\.(\w+).*?}}", lambda name: f"${name[1].upper()}", link)
    commands = " ".join(step.command for step in (*runbook.diagnosis, *runbook.mitigation))
    variables = sorted(set(re.findall(r"\$([A-Z_]+)", f"{link} {commands}")))
    meanings = [f"`${name}` is {OTHER_VARIABLES.get(name, f'the label `{name.lower()}`')}" for name in variables]
    text = f"Open the alert's `status_url`, which is [the status page](../alerts.md#links) at `{link}`."
    return _wrap_text(text + (f" On this page, {', '.join(meanings)}." if meanings else ""))


def _render_runbook(runbook: Runbook) -> str:
    alert = runbook.alert
    causes = [(f"`{cause.name}`", cause.meaning, cause.remedy) for cause in alert.causes]
    parts = [
        f"# {alert.name}",
        MARKER.rstrip(),
        alert.summary,
        _format_table(
            ["Severity", "After", "Labels"],
            [(_format_severity(alert), alert.pending_for, _format_code_list(("cluster", *alert.labels)))],
        ),
        *("## Meaning", _wrap_text(runbook.meaning)),
        *("## Impact", _wrap_text(runbook.impact)),
        *("## Diagnosis", _format_diagnosis_intro(runbook), _format_steps(runbook.diagnosis)),
        *("## Mitigation", _format_steps(runbook.mitigation)),
        *(("## Causes", _format_table(["Cause", "Meaning", "Remedy"], causes)) if causes else ()),
    ]
    return "\n\n".join(parts) + "\n"


def render_runbooks() -> dict[str, str]:
    return {f"{name}.md": _render_runbook(runbook) for name, runbook in RUNBOOKS.items()}


def append_tables(page: str) -> str:
    """Returns `page`, the text of docs/alerts.md, with everything below `MARKER` regenerated."""

    def format_names(alerts: Iterable[Alert]) -> str:
        return ", ".join(alert.name.removeprefix("Gpustall") for alert in alerts)

    alerts = [
        (
            f"[{name}](runbooks/{name}.md)",
            _format_severity(alert),
            alert.pending_for,
            alert.keep_firing_for,
            alert.summary,
        )
        for name, alert in ALERTS.items()
    ]
    inhibitions = [
        (
            format_names(inhibition.sources),
            format_names(inhibition.targets),
            _format_code_list(inhibition.equal),
            inhibition.reason,
        )
        for inhibition in INHIBITIONS
    ]
    settings = [(f"`{setting.name}`", setting.default and f"`{setting.default}`", setting.help) for setting in SETTINGS]
    recorded_series = {f"`{rule.name}`": rule.help for rule in (*ACCOUNTING, *RATES, *GRAPH)}
    parts = [
        *("## Alert reference", _format_table(["Alert", "Severity", "`for`", "`keepFiringFor`", "Summary"], alerts)),
        *("## Inhibition rules", _format_table(["Source", "Targets", "Equal labels", "Reason"], inhibitions)),
        *("## Settings", _format_table(["Name", "Default", "Meaning"], settings)),
        *("## Recording rules", _format_table(["Series", "Meaning"], recorded_series.items())),
    ]
    return page.partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(parts) + "\n"
