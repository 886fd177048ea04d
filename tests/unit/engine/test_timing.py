"""The timing policy: a stated error is suspected at once, and only a confirmed finding can alert."""

import logging

import pytest

from gpustall.collectors.base import ProblemCollector
from gpustall.core.metrics import Metrics
from gpustall.domain.findings import Causes, Severity
from gpustall.domain.links import BLAMED, FindingMatcher, Link
from gpustall.domain.problems import Problem
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from tests.support.harness import CollectorHarness

NOW = 1_800_000_000.0
CAUSES = Causes("timed")
METRICS = Metrics()
BROKEN = METRICS.gauge("gpustall_test_broken", "Broken objects.", "partition", additive=True)
for name in ("leaf", "middle", "root"):
    CAUSES.add(name, "A fault.", "Fix it.")
in_both_modes = pytest.mark.parametrize("is_continuous", [True, False])


class TimedCollector(ProblemCollector):
    name, summary, stage, metrics, causes = "timed", "", Stage.STARTUP, METRICS, CAUSES
    links = (Link(FindingMatcher("timed"), FindingMatcher("timed"), BLAMED),)
    problems = ()

    def diagnose(self, report, now):
        yield from self.problems


def make_problem(grace, cause="leaf", caused_by=""):
    return Problem(
        cause=next(declared for declared in CAUSES if declared.name == cause),
        severity=Severity.WARNING,
        summary="It is broken.",
        objects=[f"Pod/ml/{cause}"],
        blames=frozenset([f"Pod/ml/{caused_by}"]),
        grace=grace,
        series=[BROKEN.sample(partition="gpu")],
    )


def create_harness(*problems, is_continuous=True):
    harness = CollectorHarness(TimedCollector, now=NOW, is_continuous=is_continuous)
    harness.collectors[0].problems = problems
    return harness


def get_outputs(harness):
    """Returns `suspected` of each finding, and the totals of the three families that wait for confirmation."""
    scrape = harness.scrape()
    totals = [scrape.get_total(name) for name in (BROKEN.name, "gpustall_findings", "gpustall_finding_info")]
    return [finding["suspected"] for finding in harness.get_findings()], [total or 0 for total in totals]


@in_both_modes
def test_a_stated_error_is_suspected_at_once_and_has_series_after_its_period(is_continuous):
    harness = create_harness(make_problem(Grace(300, NOW - 5, can_clear=False)), is_continuous=is_continuous)
    assert get_outputs(harness) == ([True], [0, 0, 0])
    harness.clock.advance(295)
    assert get_outputs(harness) == ([False], [1, 1, 1])


@in_both_modes
def test_a_state_that_can_clear_has_no_finding_during_its_period(is_continuous):
    harness = create_harness(make_problem(Grace(300, NOW - 299, can_clear=True)), is_continuous=is_continuous)
    assert get_outputs(harness) == ([], [0, 0, 0])
    harness.clock.advance(1)
    assert get_outputs(harness) == ([False], [1, 1, 1])


@pytest.mark.parametrize("can_clear", [True, False])
def test_a_single_run_suspects_a_state_that_it_cannot_time(can_clear):
    harness = create_harness(make_problem(Grace(300, can_clear=can_clear)), is_continuous=False)
    assert get_outputs(harness) == ([True], [1, 1, 1])


def test_an_error_that_ends_during_its_period_is_neither_logged_nor_stored(caplog):
    caplog.set_level(logging.INFO)
    harness = create_harness(make_problem(Grace(300, can_clear=False)))
    assert get_outputs(harness)[0] == [True]
    harness.collectors[0].problems = ()
    assert list(harness.diagnose().ended_findings) == []
    assert not [message for message in caplog.messages if message.startswith("finding")]


def test_a_confirmed_finding_stays_confirmed_when_a_newer_object_has_the_same_fault():
    harness = create_harness(make_problem(Grace(300, NOW - 400, can_clear=False)))
    assert get_outputs(harness) == ([False], [1, 1, 1])
    harness.collectors[0].problems = [make_problem(Grace(300, NOW, can_clear=False))]
    assert get_outputs(harness) == ([False], [1, 1, 1])


def test_only_the_confirmed_problems_of_a_finding_have_series():
    harness = create_harness(make_problem(GraceState.ELAPSED), make_problem(GraceState.SUSPECTED))
    assert get_outputs(harness) == ([False], [1, 1, 1])


def test_finding_info_has_the_root_cause_and_skips_a_cause_that_is_only_suspected():
    root = make_problem(None, "root")
    middle = make_problem(GraceState.SUSPECTED, "middle", "root")
    scrape = create_harness(root, middle, make_problem(None, "leaf", "middle")).scrape()
    labels = {"root_collector": "timed", "root_cause": "root", "partition": "gpu", "outlook": "stuck"}
    assert scrape.get_total("gpustall_finding_info") == 2
    assert scrape.get_total("gpustall_finding_info", cause="leaf", caused_by=root.id, **labels) == 1
    assert scrape.get_total("gpustall_finding_info", cause="root", caused_by="", finding=root.id, **labels) == 1


@pytest.mark.parametrize(
    ("is_brief", "is_time_inferred", "expected"), [(True, True, [True]), (True, False, []), (False, True, [])]
)
def test_a_brief_state_is_suspected_in_files_whose_save_time_is_unknown(is_brief, is_time_inferred, expected):
    harness = create_harness(make_problem(Grace(60, NOW, can_clear=True, is_brief=is_brief)), is_continuous=False)
    harness.snapshot.is_time_inferred = is_time_inferred
    assert get_outputs(harness)[0] == expected
