"""Checks the rules' source against its generated files and against the collectors' declarations."""

import json
import re

import pytest
import yaml
from click.testing import CliRunner

from gpustall.collectors.registry import load_collector_types
from gpustall.domain.slurm_names import NATIVE, SERVED_LEGACY
from gpustall.engine import health
from gpustall.engine.filters import FindingFilter
from tools.rules import graph, rendering
from tools.rules.__main__ import main
from tools.rules.alerts import ALERTS
from tools.rules.cases import CASES
from tools.rules.inhibitions import INHIBITIONS
from tools.rules.model import parse_minutes
from tools.rules.outputs import ROOT, render_repository_files
from tools.rules.pages import OTHER_VARIABLES
from tools.rules.runbooks import RUNBOOKS
from tools.rules.tunables import PLACEHOLDER, substitute_placeholders

COLLECTORS = load_collector_types()
DECLARED = {
    metric.name: metric for metric in (*health.METRICS, *(m for collector in COLLECTORS for m in collector.metrics))
}
CAUSES = {cause.name for collector in COLLECTORS for cause in collector.causes}
TARGET_LABELS = {"cluster", "job", "instance"}
ALERT_LABELS = {"alertname", "alertstate", *(label for alert in ALERTS.values() for label in alert.labels)}
RULES = [rule for group in rendering.fill_template(rendering.build_rules())["groups"] for rule in group["rules"]]
for_each_alert = pytest.mark.parametrize("alert", ALERTS.values(), ids=list(ALERTS))


def iter_selectors(rule):
    """Yields each metric in the rule's expression and templates, with its matchers."""
    text = " ".join([rule["expr"], *rule.get("annotations", {}).values()]).replace('\\"', '"')
    text = text.replace(graph.FINDINGS, health.FINDING_INFO.name)
    for name, matchers in re.findall(r"(?<![\w:])(gpustall_\w+)(?:\{(.*?)\})?", text):
        yield name, re.findall(r"(\w+)[=!~]+(%q|\"[^\"]*\"|`[^`]*`)", matchers)


def list_keep_firing_minutes(alert, matchers):
    """Returns the `keep_firing_for` of each rule of `alert` whose severity satisfies `matchers`."""
    severities = {
        substitute_placeholders(matcher.value, rendering.get_defaults())
        for matcher in matchers
        if (matcher.label, matcher.operator) == ("severity", "=")
    }
    return [
        parse_minutes(rule["keep_firing_for"])
        for rule in RULES
        if rule.get("alert") == alert.name and severities <= {rule["labels"]["severity"]}
    ]


def test_the_generated_files_are_current():
    files = render_repository_files()
    stale = [name for name, text in files.items() if not (ROOT / name).exists() or (ROOT / name).read_text() != text]
    assert not stale, "run `python -m tools.rules`"
    committed_paths = {
        str(path.relative_to(ROOT))
        for directory in ("rules", "docs/runbooks")
        for path in (ROOT / directory).rglob("*.*")
    }
    assert committed_paths <= files.keys()


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.get("alert") or rule["record"])
def test_every_metric_label_and_cause_in_a_rule_is_declared(rule):
    known_labels = TARGET_LABELS | set(re.findall(r'"(\w+)", "[^"]*", "\w*", ["`]', rule["expr"]))
    if "ALERTS" in rule["expr"] or ":gpustall_" in rule["expr"]:
        known_labels |= {*ALERT_LABELS, *health.FINDING_INFO.labels}
    for name, matchers in iter_selectors(rule):
        metric = DECLARED[name]
        known_labels |= set(metric.labels)
        for label, quoted in matchers:
            assert label in {*metric.labels, *TARGET_LABELS}, name
            if label == "cause" and quoted != "%q":
                assert set(quoted.strip('"').split("|")) <= CAUSES
    for names in re.findall(r"\b(?:by|on|group_left) \(([^)]*)\)", rule["expr"]):
        assert set(re.findall(r"\w+", names)) <= known_labels
    others = set(re.findall(r"(?<![\w:])([a-z]+_[a-z0-9_]+)(?=[{\[]| ==)", rule["expr"])) - DECLARED.keys()
    assert others <= {"process_start_time_seconds", "volcano_e2e_scheduling_latency_milliseconds_count"}


def test_the_legacy_rules_record_every_served_name_from_native_ones():
    (group,) = rendering.fill_template(rendering.build_legacy_rules())["groups"]
    assert [rule["record"] for rule in group["rules"]] == list(SERVED_LEGACY)
    assert {name for rule in group["rules"] for name in re.findall(r"slurm_\w+", rule["expr"])} <= NATIVE.keys()


@for_each_alert
def test_an_alerts_text_and_links_use_only_its_own_labels(alert):
    for rule in (rule for rule in RULES if rule.get("alert") == alert.name):
        assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= {"cluster", *alert.labels}
        assert "{{" not in rule["annotations"]["summary"]
        assert (ROOT / rule["annotations"]["runbook_url"]).is_file()
    assert FindingFilter.from_query(alert.status_filter).as_query() == alert.status_filter


@for_each_alert
def test_an_alert_is_joined_with_its_findings_by_labels_that_both_have(alert):
    if alert.findings:
        assert set(alert.findings.labels) <= set(alert.labels) & set(health.FINDING_INFO.labels)
    else:
        assert alert.name.removeprefix("Gpustall") in {"Down", "CollectorDown", "DataStale", "SeriesOverflow"}


@for_each_alert
def test_an_alert_has_a_fault_a_negative_case_and_a_runbook(alert):
    expected = [e for faults, _ in CASES.values() for fault in faults if fault.alert is alert for e in fault.expected]
    assert {label for expected_alert in expected for label in expected_alert.labels} == {*alert.labels, "severity"}
    assert [case for _, negative_cases in CASES.values() for case in negative_cases if case.alert is alert]

    runbook = RUNBOOKS[alert.name]
    commands = " ".join(step.command for step in (*runbook.diagnosis, *runbook.mitigation))
    assert "gpustall doctor" in commands
    assert set(re.findall(r"\$(\w+)", commands)) <= {*map(str.upper, alert.labels), *OTHER_VARIABLES}


@for_each_alert
def test_an_alert_with_a_cause_says_what_it_means_and_what_to_do(alert):
    assert bool(alert.causes) == ("cause" in alert.labels or bool(alert.cause_query))
    for rule in (rule for rule in RULES if rule.get("alert") == alert.name):
        text = rule["annotations"]["description"]
        assert "{{ $labels.cause }}" not in text
        for cause in alert.causes:
            assert f'eq $cause "{cause.name}" }}}} {cause.meaning} {cause.remedy}{{{{' in text


def test_every_cause_is_explained_by_an_alert_or_is_known_to_raise_none():
    explained = {cause for alert in ALERTS.values() for cause in alert.causes}
    unexplained = {
        collector.name: names
        for collector in COLLECTORS
        if (names := {cause.name for cause in collector.causes if cause not in explained})
    }
    # Only the causes in NEED_OPERATOR_ACTION are selected, so a new one raises no alert.
    del unexplained["slurm_queue"]
    assert unexplained == {
        # Their alerts have no `cause` label, and give the remedy directly.
        "slurm": {"nodes_down", "nodes_drained", "jobs_beside_idle_nodes"},
        "admission": {"admission_stuck"},
        "scale_in": {"probe_marked_none"},
        # These raise no alert.
        "keda": {"at_max_replicas", "retired_name"},
        "slinky": {"drain_waiting", "drain_planned", "unknown"},
        "provisioning": {"node_coming"},
        "kueue": {"queue_stopped", "blocked_by_queue_head"},
        "scheduling": {"scheduling_gate", "preemption_in_progress"},
        "volcano": {"log_level_too_low"},
        "activity": {"leftover_process", "unknown"},
        "capacity": {"node_cordoned"},
    }


@for_each_alert
def test_a_dashboard_link_sets_the_cluster_and_only_variables_that_the_dashboard_has(alert):
    dashboard = next(
        page
        for path in (ROOT / "dashboards").glob("*.json")
        if (page := json.loads(path.read_text()))["uid"] == f"gpustall-{alert.dashboard}"
    )
    linked = set(re.findall(r"var-(\w+)=", rendering.build_links(alert)["dashboard_url"]))
    assert linked == {"cluster", *alert.labels} & {variable["name"] for variable in dashboard["templating"]["list"]}


@pytest.mark.parametrize("inhibition", INHIBITIONS, ids=lambda inhibition: inhibition.reason)
def test_an_alert_fires_before_those_that_it_inhibits_and_outlasts_them(inhibition):
    for source in inhibition.sources:
        for target in (target for target in inhibition.targets if target is not source):
            assert parse_minutes(source.pending_for) < parse_minutes(target.pending_for), target.name
            source_minutes = list_keep_firing_minutes(source, inhibition.source_matchers)
            assert min(source_minutes) > max(list_keep_firing_minutes(target, inhibition.target_matchers)), target.name


@pytest.mark.parametrize(
    "inhibition",
    [inhibition for inhibition in INHIBITIONS if any(alert in inhibition.targets for alert in inhibition.sources)],
    ids=lambda inhibition: inhibition.reason,
)
def test_an_alert_inhibits_itself_only_by_escalation_and_outlasts_its_warning(inhibition):
    """Alertmanager can send an inhibited alert that resolves in the same evaluation as its inhibitor."""
    for alert in inhibition.sources:
        (escalated_minutes,) = list_keep_firing_minutes(alert, inhibition.source_matchers)
        (warning_minutes,) = list_keep_firing_minutes(alert, inhibition.target_matchers)
        assert escalated_minutes > warning_minutes


@pytest.mark.parametrize("inhibition", INHIBITIONS, ids=lambda inhibition: inhibition.reason)
def test_an_inhibition_names_only_labels_and_causes_that_its_alerts_have(inhibition):
    for alerts, matchers in (
        (inhibition.sources, inhibition.source_matchers),
        (inhibition.targets, inhibition.target_matchers),
    ):
        for alert in alerts:
            required = {
                *inhibition.equal,
                *(matcher.label for matcher in matchers if matcher.operator in ("=", "=~") and matcher.value),
            }
            assert required <= {*alert.labels, "severity"}, alert.name
        assert {name for matcher in matchers if matcher.label == "cause" for name in matcher.value.split("|")} <= CAUSES


def test_the_charts_placeholders_are_exactly_its_defaults():
    directory = ROOT / "deploy/helm/gpustall/files"
    written = yaml.safe_load((directory / "defaults.yaml").read_text())
    fields = {
        f"{name}.{field}": value
        for name, alert_defaults in written["alerts"].items()
        for field, value in alert_defaults.items()
    }
    assert written["settings"] | fields == rendering.get_defaults()
    text = "".join((directory / name).read_text() for name in ("rules.yaml", "legacy-rules.yaml", "inhibit-rules.yaml"))
    assert set(PLACEHOLDER.findall(text)) == rendering.get_defaults().keys()


def test_another_cluster_label_replaces_the_default_everywhere():
    for template in (rendering.build_rules(), rendering.build_inhibit_rules()):
        text = str(rendering.fill_template(template, {"clusterLabel": "site"}))
        assert "site" in text
        assert not re.findall(r"(?:[({']|labels\.)cluster[,)='\s]", text)


def test_a_value_needs_no_quoting_for_yaml(tmp_path):
    selector = r"""job=~'a: #b\\.c', team="x" """.strip()
    result = CliRunner().invoke(main, ["--output", str(tmp_path), "--set", f"serveSelector={selector}"])
    assert result.exit_code == 0
    groups = yaml.safe_load((tmp_path / "gpustall.rules.yaml").read_text())["groups"]
    assert any(f"up{{{selector}}}" in rule["expr"] for group in groups for rule in group["rules"])


@pytest.mark.parametrize(
    ("assignment", "expected_error"),
    [("brigde=1m", "no tunable brigde"), ("bridge", "NAME=VALUE"), ("criticalNamespaces=a`b", "backquote")],
)
def test_a_bad_setting_is_refused_and_nothing_is_written(tmp_path, assignment, expected_error):
    result = CliRunner().invoke(main, ["--output", str(tmp_path), "--set", assignment])
    assert result.exit_code == 2
    assert expected_error in result.output
    assert not list(tmp_path.iterdir())
