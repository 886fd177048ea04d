"""Turns the cases into promtool's tests. Each fault is tested in several ways, with one sample per minute."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote_plus

from gpustall.collectors.registry import load_collector_types
from gpustall.collectors.volcano import metrics as volcano
from gpustall.engine import health
from tools.rules.alerts import ALERTS, self_monitoring
from tools.rules.cases import CASES
from tools.rules.cases.model import ExpectedAlert, Fault, NegativeCase, Series, make_series, to_seconds
from tools.rules.model import Alert, parse_minutes
from tools.rules.rendering import Document, build_links, get_defaults
from tools.rules.tunables import substitute_placeholders

CLUSTER = "lab"
# When a fault begins: late enough for the exporter to have warmed up.
FAULT_START_MINUTE = 5
_ALWAYS_SERVED = re.compile(r"up|process_.*|gpustall_build_info|gpustall_collector_.*")

# An exporter's series in a given minute. Later series replace earlier ones with the same labels.
type Script = Callable[[int], Iterable[Series]]
# Each series' samples, by minute.
type Table = dict[str, dict[int, float]]


def _join_expressions(alerts: Iterable[Alert]) -> str:
    return "".join(alert.expression + (alert.escalation.expression if alert.escalation else "") for alert in alerts)


def _find_liveness_sources() -> dict[str, str]:
    """Returns, for each collector that a rule passes to `select_warmed_up_replicas`, the first source that it names."""
    kinds = {kind.plural: kind.name for collector in load_collector_types() for kind in collector.kinds}
    matches = re.findall(r'collector=~"(\w+)", ?source=~"\(([\w-]+)', _join_expressions(ALERTS.values()))
    return {collector: kinds.get(source, source) for collector, source in matches}


_SOURCES = _find_liveness_sources()


def _make_healthy_exporter_series(*alerts: Alert) -> list[Series]:
    """Returns a healthy exporter's series.

    Only the collectors that `alerts` query are included, to keep the files short.
    """
    expression = _join_expressions(alerts)
    collectors = [name for name in _SOURCES if re.search(rf'["|]{name}["|]', expression)] or ["admission"]
    return [
        Series("up", 1),
        Series("process_start_time_seconds", 0),
        make_series(health.BUILD_INFO),
        *(make_series(health.COLLECTOR_UP, collector=name, source=_SOURCES[name]) for name in collectors),
    ]


def _format_selector(name: str, labels: Mapping[str, str]) -> str:
    return f"{name}{{{','.join(f'{label}={json.dumps(value)}' for label, value in labels.items())}}}"


def _format_scraped_selector(series: Series, replica: str) -> str:
    """Formats `series` with its target's labels. The series' own labels take precedence, as with `honorLabels`."""
    target = {"job": "gpustall-node", "node": series.probe} if series.probe else {"job": "gpustall"}
    pod = series.probe or replica
    return _format_selector(
        series.name, {"cluster": CLUSTER, "namespace": "monitoring", "instance": pod, **target, **series.labels}
    )


def _run_script(script: Script, end: int, replica: str = "a") -> Table:
    table: Table = {}
    for minute in range(end + 1):
        for selector, value in {
            _format_scraped_selector(series, replica): series.get_value(minute) for series in script(minute)
        }.items():
            if value is not None:
                table.setdefault(selector, {})[minute] = value
    return table


def format_values(samples: Mapping[int, float], steps_per_scrape: int = 1) -> str:
    """Formats `samples`, keyed by step, as promtool's `values`. `stale` marks the first scrape without the series."""
    stale = {step + steps_per_scrape for step in samples}
    tokens = (f"{samples[n]:.12g}" if n in samples else "stale" if n in stale else "_" for n in range(max(stale) + 1))
    return " ".join(tokens)


def _build_test(name: str, table: Table, **checks: Sequence[Document]) -> Document:
    inputs = [{"series": selector, "values": format_values(samples)} for selector, samples in table.items()]
    return {"name": name, "interval": "1m", "input_series": inputs, **checks}


def _build_alert_check(
    minute: int, alert: Alert, expected: Sequence[ExpectedAlert], cluster: str = CLUSTER
) -> Document:
    def build_expected_alert(expected_alert: ExpectedAlert) -> Document:
        def fill_link(link: str) -> str:
            labels = {"cluster": cluster, **expected_alert.labels}
            link = re.sub(r"{{ if \$labels\.(\w+) }}(.*?){{ end }}", lambda m: m[2] if labels.get(m[1]) else "", link)
            return re.sub(r"{{ \$labels\.(\w+).*?}}", lambda name: quote_plus(labels.get(name[1], "")), link)

        description = expected_alert.description
        if name := expected_alert.labels.get("cause") if expected_alert.cause is None else expected_alert.cause:
            (cause,) = (cause for cause in alert.causes if cause.name == name)
            description += f" {cause.meaning} {cause.remedy}"
        urls = {
            name: fill_link(substitute_placeholders(link, get_defaults())) for name, link in build_links(alert).items()
        }
        return {
            "exp_labels": {"cluster": cluster, **expected_alert.labels} if cluster else dict(expected_alert.labels),
            "exp_annotations": {"summary": alert.summary, "description": description, **urls},
        }

    return {
        "eval_time": f"{minute}m",
        "alertname": alert.name,
        "exp_alerts": [build_expected_alert(expected_alert) for expected_alert in expected],
    }


def _build_value_check(minute: int, expression: str, value: float | None, labels: str = "{}") -> Document:
    samples = [] if value is None else [{"labels": labels, "value": value}]
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


def _build_never_fired_check(alert: Alert, end: int, allowed_severity: str = "") -> Document:
    firing = f'ALERTS{{alertname="{alert.name}", alertstate="firing", severity!="{allowed_severity}"}}'
    return _build_value_check(end, f"count_over_time({firing}[{end}m])", None)


def _build_fault_script(fault: Fault, fix_minute: int) -> Script:
    def generate_series(minute: int) -> list[Series]:
        state = fault.fault_series if FAULT_START_MINUTE <= minute < fix_minute else fault.healthy_series
        return [*_make_healthy_exporter_series(fault.alert), *fault.context, *state]

    return generate_series


def build_fire_and_resolve_test(fault: Fault) -> Document:
    alert, firing_minute = fault.alert, FAULT_START_MINUTE + parse_minutes(fault.alert.pending_for)
    fix_minute = firing_minute + 8
    resolved = fix_minute + parse_minutes(alert.keep_firing_for)
    checks = [
        _build_alert_check(firing_minute - 1, alert, []),
        _build_alert_check(firing_minute, alert, fault.expected),
        _build_alert_check(fix_minute - 1, alert, fault.expected),
        _build_alert_check(resolved, alert, []),
    ]
    continuity_query = f'min(count_over_time(ALERTS{{alertname="{alert.name}", alertstate="firing"}}[7m30s]))'
    return _build_test(
        f"{alert.name} fires on {fault.name}, stays, and resolves after the fix",
        _run_script(_build_fault_script(fault, fix_minute), resolved),
        alert_rule_test=checks,
        promql_expr_test=[_build_value_check(fix_minute - 1, continuity_query, 8)],
    )


def _build_transient_fault_test(fault: Fault) -> Document:
    fix_minute = FAULT_START_MINUTE + parse_minutes(fault.alert.pending_for)
    return _build_test(
        f"{fault.alert.name} is quiet on {fault.name}, if that ends just in time",
        _run_script(_build_fault_script(fault, fix_minute), fix_minute + 6),
        promql_expr_test=[_build_never_fired_check(fault.alert, fix_minute + 6)],
    )


def _add_restarts(script: Script, restart_minutes: Sequence[int]) -> Script:
    def generate_series(minute: int) -> list[Series]:
        restart_minute = max((restart for restart in restart_minutes if restart <= minute), default=None)
        exported_series = [*script(minute), Series("process_start_time_seconds", to_seconds(restart_minute or 0))]
        if restart_minute is None or minute >= restart_minute + 3:
            return exported_series
        # The exporter is down for a minute, and then its collectors wait for their grace periods.
        if minute == restart_minute:
            return [Series("up", 0)]
        return [series for series in exported_series if _ALWAYS_SERVED.fullmatch(series.name)]

    return generate_series


def _build_restart_test(fault: Fault) -> Document:
    """Builds a test that restarts both replicas at once, while the alert is pending and again while it fires."""
    alert, firing_minute = fault.alert, FAULT_START_MINUTE + parse_minutes(fault.alert.pending_for)
    restarts = (FAULT_START_MINUTE + 1, firing_minute + 4)
    end = restarts[-1] + 8
    generate_series = _add_restarts(_build_fault_script(fault, end + 1), restarts)
    severities = "|".join(expected_alert.labels["severity"] for expected_alert in fault.expected)
    active_since_query = f'ALERTS_FOR_STATE{{alertname="{alert.name}", severity=~"{severities}"}}'
    return _build_test(
        f"{alert.name} is the same on {fault.name} with two replicas, through their restarts",
        _run_script(generate_series, end, "a") | _run_script(generate_series, end, "b"),
        alert_rule_test=[_build_alert_check(end, alert, fault.expected)],
        promql_expr_test=[
            _build_value_check(end, f"min({active_since_query})", to_seconds(FAULT_START_MINUTE)),
            _build_value_check(end, f"max({active_since_query})", to_seconds(FAULT_START_MINUTE)),
        ],
    )


def _build_negative_test(case: NegativeCase) -> Document:
    end = FAULT_START_MINUTE + parse_minutes(case.alert.pending_for) + 15
    generate_series = _build_constant_script([*_make_healthy_exporter_series(case.alert), *case.series])
    return _build_test(
        f"{case.alert.name} {'does not page' if case.allowed_severity else 'is quiet'}: {case.name}",
        _run_script(generate_series, end),
        promql_expr_test=[_build_never_fired_check(case.alert, end, case.allowed_severity)],
    )


def _build_constant_script(series: Sequence[Series]) -> Script:
    return lambda minute: [item for item in series if item.get_value(minute) is not None]


def build_incident_test(
    replicas: Mapping[str, Sequence[Series]],
    end: int,
    expected: Iterable[Mapping[str, str]],
    restart_minutes: Sequence[int] = (),
) -> Document:
    """Builds a test that exactly the `expected` label sets fire, at any time up to the minute `end`.

    `replicas` has the series of each exporter, by instance. Alerts are compared by the labels that any of `expected`
    has, and by their number.
    """
    healthy_series = _make_healthy_exporter_series(*ALERTS.values())
    table: Table = {}
    for replica, series in replicas.items():
        script = _add_restarts(_build_constant_script([*healthy_series, *series]), restart_minutes)
        table |= _run_script(script, end, replica)
    label_sets = [dict(sorted(labels.items())) for labels in expected]
    names = ", ".join(sorted({"alertname", *(name for labels in label_sets for name in labels)}))
    counts = Counter(_format_selector("", labels) for labels in label_sets)
    check = {
        "expr": f'count by ({names}) (count_over_time(ALERTS{{alertstate="firing"}}[{end}m]))',
        "eval_time": f"{end}m",
        "exp_samples": [{"labels": labels, "value": count} for labels, count in counts.items()],
    }
    return _build_test("An incident", table, promql_expr_test=[check])


def _iter_tests(faults: Iterable[Fault], negative_cases: Iterable[NegativeCase]) -> Iterator[Document]:
    for fault in faults:
        yield build_fire_and_resolve_test(fault)
        yield _build_transient_fault_test(fault)
        if fault.survives_restart:
            yield _build_restart_test(fault)
    yield from map(_build_negative_test, negative_cases)


def _build_never_scraped_test() -> Document:
    (down,) = {
        fault.expected[0].description for fault in CASES["self_monitoring"][0] if fault.alert is self_monitoring.DOWN
    }
    check = _build_alert_check(5, self_monitoring.DOWN, [ExpectedAlert({"severity": "critical"}, down)], cluster="")
    return _build_test("GpustallDown fires where gpustall was never scraped", {}, alert_rule_test=[check])


def _build_rates_test() -> Document:
    """Builds a test with one commit and three discards per second for ten minutes, followed by no activity."""

    def generate_series(minute: int) -> list[Series]:
        seconds = to_seconds(min(minute, 10))
        return [
            make_series(volcano.STATEMENTS, seconds, operation="commit"),
            make_series(volcano.STATEMENTS, 3 * seconds, operation="discard"),
        ]

    def build_rule_check(minute: int, name: str, value: float | None) -> Document:
        name = f"cluster:gpustall_volcano_{name}"
        return _build_value_check(minute, name, value, _format_selector(name, {"cluster": CLUSTER}))

    checks = [
        *(build_rule_check(10, name, value) for name, value in (("commits:rate", 1), ("discards:rate", 3))),
        *(build_rule_check(minute, "discards:ratio", value) for minute, value in ((10, 0.75), (20, None))),
    ]
    table = _run_script(generate_series, 20, "a") | _run_script(generate_series, 20, "b")
    return _build_test(
        "Two replicas do not double Volcano's rates, and an idle one has no ratio", table, promql_expr_test=checks
    )


def build_promtool_tests() -> dict[str, list[Document]]:
    """Returns the `tests` of a promtool test file for each rule group."""
    tests = {area: list(_iter_tests(*cases)) for area, cases in CASES.items()}
    tests["self_monitoring"].append(_build_never_scraped_test())
    tests["rates"] = [_build_rates_test()]
    return tests
