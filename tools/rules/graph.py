"""The causal graph in PromQL: an alert is suppressed only under its own cause, and only if that cause alerts.

A finding is *covered* if one of its ancestors through `caused_by` has an active alert. An alert's label set is
*suppressed* if it has findings and all of them are covered. The topmost alerting finding of a tree is never covered, so
an alert cannot suppress itself, and two alerts cannot suppress each other.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from gpustall.core.metrics import OVERFLOW
from gpustall.engine import health
from tools.rules.model import Alert, AlertFindings, RecordingRule
from tools.rules.promql import (
    aggregate_by,
    fill_gaps,
    format_labels,
    join_lines,
    select_own_series,
    select_series,
    wrap_in_parentheses,
)
from tools.rules.tunables import PENDING_CAUSE_LIMIT, WARM_UP

FINDINGS = "finding:gpustall_finding_info:max"
AGGREGATED_FINDINGS = "finding:gpustall_aggregated_findings:max"
ALERT_FINDINGS = "alertname_finding:gpustall_alert_findings:group"
ACTIVE_ALERTS = "alertname:gpustall_active_alerts:group"
COVERED_FINDINGS = "finding:gpustall_covered_findings:min_distance"
SUPPRESSED_ALERTS = "alertname:gpustall_suppressed_alerts:group"

NEEDS_ACTION = 'severity!="info"'
AGGREGATE_MATCHERS = ('namespace=""', 'workload=""', 'node=""')
# Two releases in one cluster can report the same id for different Slurm clusters.
_IDENTITY = ("job", "finding")
_ON_FINDING = f"on {format_labels(*_IDENTITY)}"
# Replicas that disagree can form a cycle of `caused_by`, in which findings would otherwise stay covered forever.
_MAX_DISTANCE = 10
# By the severity that they cannot suppress, the matcher for the alerts that cover their effects.
_COVERING_SEVERITIES = {"": 'severity="critical"', "critical": 'severity!="info"'}


def select_findings(collector: str, *matchers: str) -> str:
    """Selects the confirmed findings of the collectors that match the regular expression `collector`."""
    return f"""{FINDINGS}{{{", ".join((f'collector=~"{collector}"', *matchers))}}}"""


def group_findings(findings: str, names: tuple[str, ...]) -> str:
    """Returns one series for each of `findings`, with only the labels `names` that its alert has too."""
    return aggregate_by("group", (*_IDENTITY, *names), findings)


def declare_findings(collector: str, names: tuple[str, ...], *matchers: str) -> AlertFindings:
    """Returns the declaration for an alert whose findings all have the labels `names` in common with it."""
    return AlertFindings(names, [group_findings(select_findings(collector, *matchers), names)])


def exclude_unless_firing(expression: str, excluded: str, names: tuple[str, ...], *alert_matchers: str) -> str:
    """Removes the label sets in `excluded` from `expression`, except those whose alert is already firing.

    Removing a firing alert would send a notification that it is resolved.
    """
    on = f"on {format_labels(*names)}"
    firing = f"""ALERTS{{{", ".join((*alert_matchers, 'alertstate="firing"'))}}}"""
    return join_lines(
        wrap_in_parentheses(expression), f"unless {on} " + wrap_in_parentheses(f"{excluded}\nunless {on} {firing}")
    )


def exclude_suppressed(alert: Alert, expression: str, severity: str) -> str:
    """Returns `expression`, a rule of `alert` with `severity`, without the label sets that a cause suppresses."""
    if not alert.findings:
        return expression
    name = f'alertname="{alert.name}"'
    suppressed = f'{SUPPRESSED_ALERTS}{{{name}, except_severity!="{severity}"}}'
    return exclude_unless_firing(expression, suppressed, alert.findings.labels, name, f'severity="{severity}"')


def add_aggregate(alert: Alert, expression: str) -> str:
    """Adds a label set without a location for each aggregate finding of which `expression` selects an effect.

    Its value is the number of effects that are findings of `alert`.
    """
    if not alert.findings or not alert.findings.has_aggregate:
        return expression
    names = ("cause",) if "cause" in alert.findings.labels else ()
    effects = f'{ALERT_FINDINGS}{{alertname="{alert.name}"}} and {_ON_FINDING} {AGGREGATED_FINDINGS}'
    selected_effects = join_lines(
        effects, f"and on {format_labels(*alert.findings.labels)} {wrap_in_parentheses(expression)}"
    )
    if alert.findings.node_inhibitors:
        selected_effects += f"\nunless on {format_labels('node')} {alert.findings.node_inhibitors}"
    return join_lines(
        wrap_in_parentheses(expression),
        "or " + aggregate_by("count", names, effects),
        f"and on {format_labels(*names)} {wrap_in_parentheses(selected_effects)}",
    )


def _copy_id_to_caused_by(expression: str) -> str:
    return "label_replace" + wrap_in_parentheses(f'{expression},\n"caused_by", "$1", "finding", "(.+)"')


def select_effects(findings: str, causes: str) -> str:
    """Selects those of `findings` that one of the findings `causes` causes directly."""
    return f"{findings} and on {format_labels('job', 'caused_by')} {_copy_id_to_caused_by(causes)}"


def select_causes(findings: str, effects: str) -> str:
    """Selects those of `findings` that cause one of the findings `effects` directly."""
    parents = aggregate_by("group", ("job", "caused_by"), effects)
    return f'{findings} and {_ON_FINDING} label_replace({parents}, "finding", "$1", "caused_by", "(.+)")'


def _match_alert_names(alerts: Iterable[Alert], operator: str = "=~") -> str:
    return f'alertname{operator}"{"|".join(alert.name for alert in alerts)}"'


def _select_alerting_findings(name_matcher: str, *alert_matchers: str) -> str:
    return join_lines(
        f"{ALERT_FINDINGS}{{{name_matcher}}}",
        f"and ignoring ({', '.join(_IDENTITY)}, alertstate, severity) {ACTIVE_ALERTS}{{{', '.join(alert_matchers)}}}",
    )


def _select_covered_findings(state: str, except_severity: str) -> str:
    return f'{COVERED_FINDINGS}{{alertstate="{state}", except_severity="{except_severity}"}}'


def _iter_finding_rules() -> Iterator[RecordingRule]:
    up = f"min_over_time({select_series(health.COLLECTOR_UP)}[{WARM_UP}])"
    warmed_up_collectors = join_lines(
        aggregate_by("min", ("job", "instance", "collector"), up) + " == 1",
        f"and on {format_labels('job', 'instance')}",
        f"process_start_time_seconds == process_start_time_seconds offset {WARM_UP}",
    )
    yield RecordingRule(
        FINDINGS,
        fill_gaps(
            select_own_series(health.FINDING_INFO, f'finding!="{OVERFLOW}"'),
            ("job", *(name for name in health.FINDING_INFO.labels if not name.startswith("root_"))),
            liveness_series=warmed_up_collectors,
            on=("job", "collector"),
        ),
        "`gpustall_finding_info`, merged across replicas and kept through a restart.",
    )
    aggregates = select_findings("admission|startup|capacity", *AGGREGATE_MATCHERS)
    yield RecordingRule(
        AGGREGATED_FINDINGS,
        join_lines(
            FINDINGS, f"and on {format_labels('job', 'collector', 'caused_by')} {_copy_id_to_caused_by(aggregates)}"
        ),
        "The findings that are part of one fault on many nodes or workloads.",
    )


def _iter_alert_rules(alerts: Sequence[Alert]) -> Iterator[RecordingRule]:
    alerts_by_labels: dict[tuple[str, ...], list[Alert]] = {}
    for alert in alerts:
        assert alert.findings
        alerts_by_labels.setdefault(alert.findings.labels, []).append(alert)
        yield RecordingRule(
            ALERT_FINDINGS,
            "\nor ".join(alert.findings.selectors),
            "The findings that each alert stands for.",
            {"alertname": alert.name},
        )
    yield RecordingRule(
        ACTIVE_ALERTS,
        "\nor ".join(
            aggregate_by(
                "group", ("alertname", "alertstate", "severity", *names), f"ALERTS{{{_match_alert_names(group)}}}"
            )
            for names, group in alerts_by_labels.items()
        ),
        "The pending and firing alerts, with only the labels that their findings have too.",
    )


def _iter_coverage_rules(alerts: Sequence[Alert]) -> Iterator[RecordingRule]:
    covering = _match_alert_names((alert for alert in alerts if alert.findings and not alert.findings.covers), "!~")
    alerts_by_selector: dict[str, list[Alert]] = {}
    for alert in alerts:
        if alert.findings and alert.findings.covering_findings:
            alerts_by_selector.setdefault(alert.findings.covering_findings, []).append(alert)
    edges = aggregate_by("group", (*_IDENTITY, "caused_by"), f'{FINDINGS}{{caused_by!=""}}')
    for state, except_severity in itertools.product(("firing", "pending"), _COVERING_SEVERITIES):
        # A cause that goes from pending to firing must not leave a gap, so `pending` includes `firing`.
        states = "firing" if state == "firing" else "pending|firing"
        # The rule reads its own previous result, so coverage passes through findings that have no alert.
        alert_matchers = f'alertstate=~"{states}"', _COVERING_SEVERITIES[except_severity]
        causes = join_lines(
            _select_alerting_findings(covering, *alert_matchers),
            *(
                f"or {_select_alerting_findings(_match_alert_names(group), *alert_matchers)}\n"
                f"and {_ON_FINDING} {selector}"
                for selector, group in alerts_by_selector.items()
            ),
            *(
                f"or {substitution.findings}\nand on {format_labels('node')} "
                f"{ACTIVE_ALERTS}{{{', '.join((substitution.alerts, *alert_matchers))}}}"
                for alert in alerts
                if alert.findings and (substitution := alert.findings.substitution)
            ),
            f"or {_select_covered_findings(state, except_severity)} + 1 <= {_MAX_DISTANCE}",
        )
        distances = aggregate_by("min", ("job", "caused_by"), _copy_id_to_caused_by(causes))
        yield RecordingRule(
            COVERED_FINDINGS,
            aggregate_by(
                "min", _IDENTITY, f"{edges}\n* on {format_labels('job', 'caused_by')} group_left () {distances}"
            ),
            "The findings whose cause alerts. The value is the number of links to that cause.",
            {"alertstate": state} | ({"except_severity": except_severity} if except_severity else {}),
        )


def _iter_suppression_rules(alerts: Sequence[Alert]) -> Iterator[RecordingRule]:
    fallbacks = [alert for alert in alerts if alert.findings and alert.findings.is_fallback]
    aggregation = f"group without ({', '.join(_IDENTITY)})"
    for except_severity, severity_matcher in _COVERING_SEVERITIES.items():
        recently_covered = join_lines(
            f"{ALERT_FINDINGS} and {_ON_FINDING} {_select_covered_findings('pending', except_severity)}",
            f"unless {ALERT_FINDINGS} offset {PENDING_CAUSE_LIMIT}",
        )
        reported = _select_alerting_findings(
            _match_alert_names(fallbacks, "!~"), 'alertstate="firing"', severity_matcher
        )
        reported_elsewhere = join_lines(
            f"{ALERT_FINDINGS}{{{_match_alert_names(fallbacks)}}}", f"and {_ON_FINDING} {wrap_in_parentheses(reported)}"
        )
        uncovered = join_lines(
            ALERT_FINDINGS,
            f"unless {_ON_FINDING} {_select_covered_findings('firing', except_severity)}",
            f"unless {wrap_in_parentheses(recently_covered)}",
            f"unless {wrap_in_parentheses(reported_elsewhere)}",
        )
        yield RecordingRule(
            SUPPRESSED_ALERTS,
            join_lines(f"{aggregation} ({ALERT_FINDINGS})", f"unless {aggregation} {wrap_in_parentheses(uncovered)}"),
            "The alerts that do not start, because all of their findings are covered. With `except_severity`, a rule "
            "of that severity still does.",
            {"except_severity": except_severity} if except_severity else {},
        )


def build_graph_rules(alerts: Iterable[Alert]) -> list[RecordingRule]:
    """Returns the recording rules for `alerts`, in the order in which they must be evaluated."""
    alerts = [alert for alert in alerts if alert.findings]
    return [
        *_iter_finding_rules(),
        *_iter_alert_rules(alerts),
        *_iter_coverage_rules(alerts),
        *_iter_suppression_rules(alerts),
    ]
