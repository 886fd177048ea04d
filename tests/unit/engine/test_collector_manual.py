"""docs/writing-a-collector.md shows a public API, so its example must run and its names must exist."""

import functools
import importlib
import pkgutil
import re

from gpustall.domain.pods import PODS
from tests.support.harness import CollectorHarness
from tests.support.recordings import ROOT
from tests.unit.engine.builders import make_gpu_pod, make_problem

BEFORE_EXAMPLE, EXAMPLE, AFTER_EXAMPLE = re.split(r"```\w*\n", (ROOT / "docs/writing-a-collector.md").read_text())
# The modules of the names that the prose shows without one.
MODULES = ("collectors.base", "domain.events", "domain.links", "domain.snapshot", "domain.store", "domain.timer")
OTHER_NAMES = {"None", "now", "report", "doctor", "list", "watch", "gpustall_diagnosis_backlog"}


def create_example_harness():
    exec(EXAMPLE, names := {})
    return CollectorHarness(names["COLLECTOR"]), names


def test_the_example_is_confirmed_after_its_grace_period():
    harness, unready = create_example_harness()[0], make_gpu_pod("a", 2, "n1")
    unready["status"]["startTime"] = "2026-01-05T11:56:00Z"
    harness.put(PODS, unready)
    assert [finding["suspected"] for finding in harness.get_findings()] == [True]
    assert harness.scrape().get_value("example_unready_pods") is None
    harness.clock.advance(60)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["gpus"], finding["suspected"]) == ("never_ready", 2, False)
    assert finding["steps"][0]["command"] == "kubectl -n ml describe pod a"
    assert harness.scrape().get_value("example_unready_pods", namespace="ml") == 1


def can_resolve(name, scopes):
    for module_name in (name, f"gpustall.{name}"):
        try:
            return pkgutil.resolve_name(module_name) is not None
        except ImportError, AttributeError:
            pass
    for scope in scopes:
        try:
            functools.reduce(getattr, name.removeprefix("self.").removeprefix("Problem.").split("."), scope)
            return True
        except AttributeError:
            pass
    return False


def test_every_name_in_the_prose_exists():
    harness, example_names = create_example_harness()
    (collector,) = harness.collectors
    modules = [importlib.import_module(f"gpustall.{module}") for module in MODULES]
    scopes = [*modules, collector, collector.cache(), make_problem(), example_names["Grace"]]
    spans = re.findall(r"`([^`]+)`", BEFORE_EXAMPLE + AFTER_EXAMPLE)
    # A call's name and its keyword arguments. File names and commands do not match.
    calls = [match for span in spans if (match := re.fullmatch(r"([A-Za-z][\w.]*)(?<!\.py)([(=].*)?", span))]
    names = {match[1] for match in calls} | {name for match in calls for name in re.findall(r"(\w+)=", match[0])}
    assert {"events_of", "Store.covers", "core.text.command", "can_clear", "paused"} <= names
    assert not [name for name in sorted(names - OTHER_NAMES - example_names.keys()) if not can_resolve(name, scopes)]
