"""Turns the source into YAML: with placeholders for the chart, and with values for everyone else."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from tools.rules.accounting import ACCOUNTING
from tools.rules.alerts import ALERTS, GROUPS
from tools.rules.graph import add_aggregate, build_graph_rules, exclude_suppressed
from tools.rules.inhibitions import INHIBITIONS
from tools.rules.model import Alert, Matcher, RecordingRule
from tools.rules.recording import LEGACY_NAMES, RATES
from tools.rules.templates import format_explanation, format_if_label
from tools.rules.tunables import (
    ACCOUNTING_INTERVAL,
    CLUSTER,
    DASHBOARD_URL,
    PLACEHOLDER,
    RUNBOOK_URL,
    SETTINGS,
    STATUS_URL,
    substitute_placeholders,
)

HEADER = "# `python -m tools.rules` writes this file from tools/rules/.\n"
GRAPH = build_graph_rules(ALERTS.values())
type Document = dict[str, Any]
_DASHBOARD_VARIABLES = {
    "overview": ("node", "namespace"),
    "nodes": ("node", "namespace"),
    "scheduling": ("namespace",),
    "autoscaling": ("namespace",),
    "slurm": ("partition",),
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Nothing is special in a block scalar, so a value can take a placeholder's place unquoted.
        style = "|" if "\n" in text or PLACEHOLDER.search(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)


def get_defaults() -> dict[str, str]:
    """Returns the default value of each placeholder."""
    fields = {f"{name}.{field}": value for name, alert in ALERTS.items() for field, value in alert.defaults.items()}
    return {setting.name: setting.default for setting in SETTINGS} | fields


def render_defaults() -> str:
    settings = "".join(f"  # {setting.help}\n  {setting.name}: {json.dumps(setting.default)}\n" for setting in SETTINGS)
    return f"settings:\n{settings}" + dump_yaml({"alerts": {name: alert.defaults for name, alert in ALERTS.items()}})


def fill_template(template: Document, changes: Mapping[str, str] | None = None) -> Document:
    """Substitutes the defaults and `changes` for the placeholders in `template`, as the chart does."""
    values, changes = get_defaults(), changes or {}
    if unknown := sorted(changes.keys() - values.keys()):
        raise ValueError(f"there is no tunable {', '.join(unknown)}; docs/alerts.md lists them")
    if invalid_names := sorted(name for name, value in changes.items() if not value.isprintable() or "`" in value):
        raise ValueError(f"{', '.join(invalid_names)} must be one line with no backquote")
    document: Document = yaml.safe_load(substitute_placeholders(dump_yaml(template), values | dict(changes)))
    return document


def _build_dashboard_url(alert: Alert) -> str:
    url = f"{DASHBOARD_URL}/d/gpustall-{alert.dashboard}?var-cluster={{{{ $labels.{CLUSTER} | urlquery }}}}"
    names = (name for name in _DASHBOARD_VARIABLES[alert.dashboard] if name in alert.labels)
    return url + "".join(format_if_label(name, f"&var-{name}={{{{ $labels.{name} | urlquery }}}}") for name in names)


def build_links(alert: Alert) -> dict[str, str]:
    query = "&".join(f"{name}={value}" for name, value in alert.status_filter.items())
    return {
        "runbook_url": f"{RUNBOOK_URL}/{alert.name}.md",
        "dashboard_url": _build_dashboard_url(alert),
        "status_url": f"{STATUS_URL}/?{query}".removesuffix("?"),
    }


def _build_alerting_rules(alert: Alert) -> list[Document]:
    cause = format_explanation(alert.causes, alert.cause_query, alert.special_cases)
    base_keep_field = "warningKeepFiringFor" if "warningKeepFiringFor" in alert.defaults else "keepFiringFor"
    variants = [(alert.expression, alert.description, "severity", base_keep_field)]
    if alert.escalation:
        variants.append(
            (alert.escalation.expression, alert.escalation.description, "escalatedSeverity", "keepFiringFor")
        )
    return [
        {
            "alert": alert.name,
            "expr": exclude_suppressed(alert, add_aggregate(alert, expression), alert.get_placeholder(severity)),
            "for": alert.get_placeholder("for"),
            "keep_firing_for": alert.get_placeholder(keep_field),
            "labels": {"severity": alert.get_placeholder(severity)},
            "annotations": {"summary": alert.summary, "description": description + cause, **build_links(alert)},
        }
        for expression, description, severity, keep_field in variants
    ]


def _build_recording_group(name: str, records: Iterable[RecordingRule]) -> Document:
    return {
        "name": f"gpustall-{name}",
        "rules": [
            {"record": record.name, "expr": record.expression}
            | ({"labels": dict(record.labels)} if record.labels else {})
            for record in records
        ],
    }


def build_rules() -> Document:
    alerting = [
        {"name": f"gpustall-{name}", "rules": [rule for alert in alerts for rule in _build_alerting_rules(alert)]}
        for name, alerts in GROUPS.items()
    ]
    # The rule multiplies by the interval, so the group cannot use Prometheus's default.
    accounting = {"interval": f"{ACCOUNTING_INTERVAL}s", **_build_recording_group("accounting", ACCOUNTING)}
    return {
        "groups": [
            _build_recording_group("graph", GRAPH),
            *alerting,
            _build_recording_group("rates", RATES),
            accounting,
        ]
    }


def build_legacy_rules() -> Document:
    return {"groups": [_build_recording_group("legacy-slurm-names", LEGACY_NAMES)]}


def _build_matchers(alerts: Sequence[Alert], extra_matchers: Sequence[Matcher]) -> list[Document]:
    name_matcher = Matcher("alertname", "=~" if len(alerts) > 1 else "=", "|".join(alert.name for alert in alerts))
    return [
        {"name": label, "matchType": operator, "value": value}
        for label, operator, value in (name_matcher, *extra_matchers)
    ]


def build_inhibit_rules() -> Document:
    """Returns the inhibition rules in the format of an AlertmanagerConfig, with one rule for each source alert.

    Alertmanager indexes one source alert for each rule and set of `equal` labels. If that one resolves, the rule
    inhibits nothing until Prometheus sends another source alert again.
    """
    return {
        "inhibitRules": [
            {
                "sourceMatch": _build_matchers([source], inhibition.source_matchers),
                "targetMatch": _build_matchers(inhibition.targets, inhibition.target_matchers),
                "equal": [str(CLUSTER), *inhibition.equal],
            }
            for inhibition in INHIBITIONS
            for source in inhibition.sources
        ]
    }


def build_plain_inhibit_rules(changes: Mapping[str, str] | None = None) -> Document:
    """Returns the inhibition rules in the format of Alertmanager's configuration file."""

    def format_matchers(matchers: Iterable[Document]) -> list[str]:
        return [f"{matcher['name']}{matcher['matchType']}{json.dumps(matcher['value'])}" for matcher in matchers]

    return {
        "inhibit_rules": [
            {
                "source_matchers": format_matchers(rule["sourceMatch"]),
                "target_matchers": format_matchers(rule["targetMatch"]),
                "equal": rule["equal"],
            }
            for rule in fill_template(build_inhibit_rules(), changes)["inhibitRules"]
        ]
    }
