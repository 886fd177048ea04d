"""The rules of Grafana's dashboard-linter 0.2 for Prometheus dashboards. The real Prometheus parses the queries."""

import re

import pytest

from tests.support.dashboard_pages import PAGES, PANELS, QUERIES

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
# Those of the linter's units that the dashboards use.
UNITS = {"none", "short", "s", "percentunit", "ops", "opm", "cps"}


@pytest.fixture(params=PAGES)
def variables(request):
    return {variable["name"]: variable for variable in PAGES[request.param]["templating"]["list"]}


def test_there_is_one_data_source_variable(variables):
    sources = [
        (name, variable["label"], variable["query"])
        for name, variable in variables.items()
        if variable["type"] == "datasource"
    ]
    assert sources == [("datasource", "Data source", "prometheus")]
    # Without this, Grafana takes the first Prometheus data source and not the default one.
    assert variables["datasource"]["current"]["value"] == "default"


@pytest.mark.parametrize(("name", "all_value"), [("job", ".+"), ("instance", ".+"), ("cluster", ".*")])
def test_a_label_variable_selects_many_and_follows_the_time_range(variables, name, all_value):
    variable = variables[name]
    assert (variable["type"], variable["label"], variable["datasource"]) == ("query", name.title(), DATASOURCE)
    assert (variable["multi"], variable["includeAll"], variable["allValue"]) == (True, True, all_value)
    assert variable["refresh"] == 2
    assert re.fullmatch(rf"label_values\(gpustall_build_info(\{{.+\}})?, {name}\)", variable["query"])


def test_dashboards_are_not_editable():
    assert {page["editable"] for page in PAGES.values()} == {False}


def test_every_panel_has_a_title_a_description_a_unit_and_queries_on_the_data_source():
    for panel in PANELS:
        assert panel.model["title"] and panel.model["description"] and panel.targets, panel.name
        assert all(model["datasource"] == DATASOURCE for model in (panel.model, *panel.targets)), panel.name
        assert len({target["refId"] for target in panel.targets}) == len(panel.targets), panel.name
        overrides = [override for entry in panel.model["fieldConfig"]["overrides"] for override in entry["properties"]]
        assert {
            panel.defaults["unit"],
            *(override["value"] for override in overrides if override["id"] == "unit"),
        } <= UNITS


def test_every_selector_matches_job_instance_and_cluster():
    for panel, target in QUERIES:
        matcher_lists = re.findall(r"\b(?:gpustall_\w+|up)\b(\{[^}]*\})?", target["expr"])
        assert matcher_lists, panel.name
        for name in ("job", "instance", "cluster"):
            assert all(f'{name}=~"${name}"' in matchers for matchers in matcher_lists), panel.name


def test_counters_and_only_counters_are_rates_over_the_rate_interval():
    for panel, target in QUERIES:
        # GPU-hours are integrated in fixed steps, so that they do not depend on the panel's width.
        query = re.sub(r"irate\((gpustall_lost_gpu_seconds_total\{[^}]*\})\[5m\]\) > 0 and \1", "", target["expr"])
        rates = re.findall(r"\brate\(\w+_total\{[^}]*\}\[\$__rate_interval\]\)", query)
        # Failures are rare, and a rate would miss the value with which their series appears.
        if "_total{" in query and query.count("_total{") == query.count("gpustall_failure_") - 1:
            assert " offset 1m >= 0 or " in query, panel.name
            continue
        assert len(rates) == query.count("_total{") == query.count("rate("), panel.name
