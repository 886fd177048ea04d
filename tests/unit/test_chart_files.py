"""The chart follows the collectors' declarations."""

import yaml

from tools import chart


def test_the_generated_parts_are_current():
    assert {name: (chart.CHART / name).read_text() for name in chart.generate_files()} == chart.generate_files()


def test_no_collector_declares_a_write_or_a_secret():
    declared = yaml.safe_load(chart.generate_files()["files/collectors.yaml"])
    rules = [rule for scopes in declared.values() for scope in scopes.values() for rule in scope]
    assert {verb for rule in rules for verb in rule["verbs"]} <= {"get", "list", "watch"}
    assert not {name for rule in rules for name in rule["resources"]} & {"*", "secrets", "pods/exec", "nodes/proxy"}
