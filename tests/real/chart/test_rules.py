"""The rules as the chart renders them, on promtool."""

import json
import re

import yaml

from tests.programs.catalog import require_program
from tests.real.chart.helm import (
    CHART,
    ENABLED,
    filter_by_kind,
    get_single_object,
    make_collector_values,
    merge_rules,
    read_variant_values,
    render_chart,
)
from tests.servers.server import make_clean_environment, run_command
from tests.support.recordings import ROOT
from tools.rules import rendering

DEFAULTS = yaml.safe_load((CHART / "files/defaults.yaml").read_text())


def run_promtool(directory, *arguments):
    run_command([require_program("promtool"), *arguments], environment=make_clean_environment(directory))


def render_rules(values=None, release="gpustall", **rule_values):
    values = {"prometheusRule": {**ENABLED, **rule_values}, **(values or {})}
    return merge_rules(render_chart(values, release=release))


def list_alerts(spec):
    return [rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule]


def test_the_default_rules_are_valid_and_equal_the_plain_files(tmp_path):
    for key, name in (("prometheusRule", "gpustall.rules.yaml"), ("legacyRules", "legacy-slurm-names.rules.yaml")):
        rules = merge_rules(render_chart({key: ENABLED}))
        assert rules == yaml.safe_load((ROOT / "rules" / name).read_text())
        (tmp_path / name).write_text(yaml.safe_dump(rules))
    run_promtool(tmp_path, "check", "rules", *tmp_path.glob("*.yaml"))


def test_each_prometheus_rule_fits_in_the_annotation_of_a_client_side_apply():
    objects = filter_by_kind(render_chart({"prometheusRule": {**ENABLED, "labels": {"a": "b"}}}), "PrometheusRule")
    assert [item["metadata"]["name"] for item in objects] == ["gpustall", "gpustall-2"]
    for item in objects:
        assert item["metadata"]["labels"]["a"] == "b"
        # Go's encoder writes each of these characters as six.
        assert len(re.sub("[<>&]", "\\\\u0000", json.dumps(item, separators=(",", ":")))) < 256 * 1024


def test_every_setting_and_every_alerts_field_can_be_tuned():
    settings = {name: f"new{index}" for index, name in enumerate(DEFAULTS["settings"])}
    alerts = {
        alert: {field: f"{100 * row + column}s" for column, field in enumerate(fields, 1)}
        for row, (alert, fields) in enumerate(DEFAULTS["alerts"].items())
    }
    changes = settings | {f"{alert}.{field}": text for alert in alerts for field, text in alerts[alert].items()}
    objects = render_chart(
        {
            "prometheusRule": {**ENABLED, "settings": settings, "alerts": alerts},
            "legacyRules": ENABLED,
            "alertmanagerConfig": ENABLED,
        }
    )
    sources = (rendering.build_inhibit_rules(), rendering.build_rules(), rendering.build_legacy_rules())
    *rules, legacy_rules = filter_by_kind(objects, "PrometheusRule")
    rendered = [get_single_object(objects, "AlertmanagerConfig")["spec"], merge_rules(rules), legacy_rules["spec"]]
    assert rendered == [rendering.fill_template(source, changes) for source in sources]


def test_each_alert_can_be_switched_off_and_the_recording_rules_stay():
    default_rules = render_rules()
    without_one = render_rules(alerts={"GpustallAutoscalerBroken": {"enabled": False}})
    assert list_alerts(without_one) == [
        rule for rule in list_alerts(default_rules) if rule["alert"] != "GpustallAutoscalerBroken"
    ]
    without_any = render_rules(alerts={name: {"enabled": False} for name in DEFAULTS["alerts"]})
    assert without_any["groups"] == [group for group in default_rules["groups"] if "record" in group["rules"][0]]


def test_a_release_with_no_exporter_does_not_page_for_its_absence():
    probe_only = make_collector_values() | {"node": ENABLED}
    assert "GpustallDown" not in {rule["alert"] for rule in list_alerts(render_rules(probe_only))}
    external_exporter_rules = render_rules(probe_only, settings={"serveSelector": 'job="other"'})
    assert "GpustallDown" in {rule["alert"] for rule in list_alerts(external_exporter_rules)}


def test_a_tuned_alert_fires_on_the_releases_own_job_with_its_labels(tmp_path):
    spec = render_rules(
        release="east",
        alertLabels={"team": "platform"},
        alerts={"GpustallDown": {"for": "2m", "severity": "warning", "labels": {"route": "night"}}},
        settings={"rejections": 1000000, "downNodesRatio": 0.25, "criticalNamespaces": ["a", r"b\.c"]},
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    firing = 'count(ALERTS{alertname="GpustallDown", alertstate="firing", severity="warning", %s}) or vector(0)'
    checks = [
        {"expr": firing % 'team="platform", route="night"', "eval_time": time, "exp_samples": [{"value": count}]}
        for time, count in (("6m", 0), ("7m", 1))
    ]
    series = [{"series": 'up{job="east-gpustall", instance="a"}', "values": "1x4 0x5"}]
    test = {"rule_files": ["rules.yaml"], "tests": [{"input_series": series, "promql_expr_test": checks}]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    run_promtool(tmp_path, "test", "rules", tmp_path / "test.yaml")
    assert any(r"a|b\.c" in rule["expr"] for rule in list_alerts(spec))


def test_the_legacy_rules_are_allowed_where_the_names_are_not_served():
    spec = get_single_object(render_chart(read_variant_values("legacy-rules")), "PrometheusRule")["spec"]
    recorded = {rule["record"]: rule["expr"] for group in spec["groups"] for rule in group["rules"]}
    assert 'job="slurm-controller"' in recorded["slurm_partition_jobs_pending_total"]
