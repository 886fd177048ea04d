"""How the status page, the JSON and `doctor`'s report show suspected findings and aggregates."""

import re

import pytest

from gpustall.core.sources import SourceState
from gpustall.doctor.inventory import Inventory
from gpustall.doctor.result import DoctorResult
from gpustall.doctor.terminal import TerminalReport
from gpustall.domain.pods import PODS
from gpustall.domain.timer import GraceState
from gpustall.engine.filters import FindingFilter
from gpustall.engine.stages import list_stage_states
from tests.support.startup_builders import create_startup_harness
from tests.support.status_page import StubHarness, make_problem, render_page
from tests.unit.startup.test_aggregates import make_driver_error_pods, make_pull_pod

SUSPECTED = make_problem("new", 1, grace=GraceState.SUSPECTED)


def get_page_text(harness, **query):
    return " ".join(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]+>", " ", render_page(harness, **query)).split())


def get_report(harness, capsys, **filters):
    finding_filter, diagnosis = FindingFilter(**filters), harness.diagnose()
    report = TerminalReport(DoctorResult(diagnosis, "a test", Inventory(harness.snapshot, [PODS])), finding_filter)
    report.print(finding_filter.filter_findings(diagnosis.findings))
    return capsys.readouterr().out


def get_scheduler_stage(harness):
    return next((s.state, s.detail) for s in list_stage_states(harness.diagnose()) if s.name == "scheduler")


def test_every_view_marks_a_suspected_finding(capsys):
    harness = StubHarness(make_problem("old"), SUSPECTED)
    assert [finding["suspected"] for finding in harness.get_findings()] == [False, True]
    assert get_scheduler_stage(harness) == ("warning", "2 findings, 1 suspected; volcano not checked")
    text = get_page_text(harness)
    assert "2 warning (1 suspected)" in text and text.count("warning, suspected") == text.count("not alert yet") == 1
    summary_line, _, _, _, *rows = get_report(harness, capsys).splitlines()
    assert summary_line.startswith("2 findings (2 warning; 1 suspected)")
    assert rows[0].endswith("  ml/old") and rows[1].endswith("  (suspected) ml/new")


def test_a_suspected_finding_alone_is_not_nothing_found(capsys):
    harness = StubHarness(SUSPECTED)
    assert "Nothing" not in get_page_text(harness) + get_report(harness, capsys)
    assert "<title>gpustall: 1 warning, suspected</title>" in render_page(harness)


def test_the_page_is_not_healthy_until_the_findings_from_before_an_outage_are_rechecked():
    harness = StubHarness(make_problem("train"))
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(301)
    harness.set_problems()
    harness.put(PODS)
    assert get_scheduler_stage(harness) == ("unknown", "1 finding not rechecked; volcano not checked")
    assert "1 finding from before an outage may still exist" in get_page_text(harness)


@pytest.mark.parametrize(
    ("pods", "location"),
    [
        (make_driver_error_pods("abc"), "3 nodes: a, b and 1 more"),
        ([make_pull_pod(f"{node}-0", node) for node in "abc"], "registry r.example.com"),
    ],
)
def test_an_aggregate_is_one_row_and_each_filter_finds_it_with_the_matching_effects(capsys, pods, location):
    harness = create_startup_harness(*pods)
    findings = harness.diagnose().findings
    (root,) = [finding for finding in findings if not finding.caused_by]
    (effect,) = [finding for finding in findings if finding.caused_by and "b" in finding.nodes]
    namespace, workload = min(effect.workloads)
    report = get_report(harness, capsys)
    assert re.search(rf"WHERE\n\w+ +24 +- +{root.cause.name} +{location}\n\n", report)
    assert (report.count("Which includes"), report.count(" Fix ")) == (3, 1)
    assert get_page_text(harness).count("Includes") == 3
    assert get_report(harness, capsys, node="b").count(" Fix ") == 2
    assert set(map(id, FindingFilter(node="b").filter_findings(findings))) == {id(root), id(effect)}
    for filters in ({"node": "b"}, {"namespace": namespace}, {"workload": workload}):
        for text in (get_page_text(harness, **filters), get_report(harness, capsys, **filters)):
            assert root.summary in text.replace("&#39;", "'") and effect.objects[0] in text
