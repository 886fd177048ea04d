"""The engine's rules for outages, on stub collectors. test_outages.py applies them to the real ones."""

import pytest

from gpustall.collectors.base import ProblemCollector
from gpustall.core.metrics import Metrics
from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Causes
from gpustall.domain.links import ANYWHERE, FindingMatcher, Link
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.source_recovery import SETTLING_SECONDS
from gpustall.domain.timer import Grace
from tests.support.harness import CollectorHarness
from tests.unit.engine.builders import CAUSES, EFFECT, make_gpu_node, make_gpu_pod, make_problem

OTHER_CAUSES = Causes("other")
OTHER = OTHER_CAUSES.add("other", "A meaning.", "A remedy.")
METRICS = Metrics()
FAULTS = METRICS.gauge("gpustall_staged_faults", "Problems.")
POD = ["Pod/ml/a"]


class EventCollector(ProblemCollector):
    """Yields `problems` while Events can be read, and otherwise `fallback_problems`."""

    name, summary, causes, metrics, kinds = "staged", "", CAUSES, METRICS, (PODS, NODES, EVENTS)
    problems = fallback_problems = ()

    def diagnose(self, report, now):
        problems = self.fallback_problems if self.snapshot.objects(EVENTS) is None else self.problems
        report.set(FAULTS, len(problems))
        yield from problems


class OtherCollector(ProblemCollector):
    """Has no declared source. Its findings are effects of EventCollector's."""

    name, summary, causes, metrics = "other", "", OTHER_CAUSES, ()
    links = (Link(FindingMatcher("other"), FindingMatcher("staged"), ANYWHERE),)
    problems = undeclared_kinds = ()

    def diagnose(self, report, now):
        for kind in self.undeclared_kinds:
            self.snapshot.objects(kind)
        yield from self.problems


class RecoveryHarness(CollectorHarness):
    def __init__(self, *problems, fallback=()):
        objects = {NODES: [make_gpu_node("n")], PODS: [make_gpu_pod("a", 2, "n")], EVENTS: []}
        super().__init__(EventCollector, OtherCollector, objects=objects)
        self.staged, self.other = self.collectors
        self.staged.problems, self.staged.fallback_problems = problems, fallback
        self.observe(0)

    def observe(self, seconds):
        """Advances the clock, and returns the ids of the open findings and the statuses of the ended ones."""
        self.clock.advance(seconds)
        self.diagnosis = self.diagnose()
        return [f.id for f in self.diagnosis.findings], [ended.status for ended in self.diagnosis.ended_findings]

    def expire_events(self):
        self.fail(EVENTS, SourceState.UNREACHABLE)
        self.observe(1)
        return self.observe(300)

    def restore_events(self):
        self.put(EVENTS)
        return self.observe(1)


@pytest.mark.parametrize("dependency", ["undeclared source", "cause", None])
def test_a_finding_depends_on_undeclared_sources_and_on_those_of_its_cause(dependency):
    harness = RecoveryHarness(*([make_problem()] if dependency == "cause" else []))
    harness.other.problems = [make_problem(OTHER)]
    harness.other.undeclared_kinds = [EVENTS] if dependency == "undeclared source" else []
    harness.observe(1)
    harness.expire_events()
    harness.other.problems = []
    assert harness.observe(1)[1][0] == ("unknown" if dependency else "resolved")
    harness.restore_events()
    assert harness.observe(SETTLING_SECONDS)[1] == ["resolved"]


def test_a_read_by_another_task_during_a_diagnosis_is_no_dependency():
    harness = RecoveryHarness()
    harness.other.problems = [None, None]
    for _ in harness.other.build_report(0):
        harness.snapshot.objects(EVENTS)
    assert harness.other.list_used_sources() == set()


def test_a_paused_source_resolves_nothing():
    harness = RecoveryHarness(make_problem())
    harness.fail(EVENTS, SourceState.PAUSED)
    assert harness.observe(1) == harness.observe(3600) == ([], ["unknown"])


def test_a_finding_that_returns_as_suspected_is_not_resolved():
    harness = RecoveryHarness(make_problem())
    harness.expire_events()
    harness.staged.problems = []
    harness.restore_events()
    harness.staged.problems = [problem := make_problem(grace=Grace(600, can_clear=False))]
    assert harness.observe(1) == harness.observe(2 * SETTLING_SECONDS) == ([problem.id], ["unknown"])
    assert harness.observe(600) == ([problem.id], [])


def test_a_grace_period_does_not_restart_after_an_outage():
    problem = make_problem(grace=Grace(600, can_clear=True))
    harness = RecoveryHarness(problem)
    assert harness.observe(600) == ([problem.id], [])
    since = harness.diagnosis.findings[0].since
    assert harness.expire_events() == ([], ["unknown"])
    assert harness.restore_events() == ([problem.id], []) and harness.diagnosis.findings[0].since == since


def test_a_substitute_with_the_same_cause_takes_the_id_of_the_original():
    original = make_problem(subject="precise", objects=POD)
    harness = RecoveryHarness(original, fallback=[make_problem(objects=POD, evidence=["less detail"])])
    assert harness.expire_events() == harness.observe(3600) == ([original.id], [])
    assert harness.diagnosis.findings[0].evidence == ["less detail"]
    assert harness.restore_events() == ([original.id], [])


def test_a_substitute_with_another_cause_keeps_the_original_open_as_suspected():
    original = make_problem(objects=POD)
    harness = RecoveryHarness(original, fallback=[make_problem(EFFECT, objects=POD)])
    assert harness.expire_events() == harness.observe(3600) == ([original.id], [])
    (finding,) = harness.diagnosis.findings
    assert finding.suspected and finding.is_confirmed
    assert len(finding.evidence) == 1 and "before events became unreadable" in finding.evidence[0]
    assert harness.restore_events() == ([original.id], []) and not harness.diagnosis.findings[0].evidence


def test_an_outage_hides_no_fault_on_other_objects_and_no_later_cause():
    original, wider = make_problem(subject="precise", objects=POD), make_problem(objects=[*POD, "Pod/ml/b"])
    assert RecoveryHarness(original, fallback=[wider]).expire_events() == ([wider.id], ["unknown"])

    harness = RecoveryHarness(original, fallback=[make_problem(objects=POD)])
    harness.expire_events()
    harness.staged.fallback_problems = [later := make_problem(EFFECT, objects=POD)]
    assert harness.observe(1) == ([later.id], ["unknown"])


def test_a_finding_from_incomplete_data_is_not_resolved_by_the_return_of_the_source():
    harness = RecoveryHarness(fallback=[make_problem()])
    harness.expire_events()
    assert harness.restore_events() == harness.observe(3600) == ([], ["unknown"])


def test_a_gauge_that_falls_to_zero_with_a_source_is_absent_until_the_source_returns():
    harness = RecoveryHarness(make_problem())
    harness.expire_events()
    assert harness.scrape().get_value(FAULTS.name) is harness.scrape().get_value(FAULTS.name) is None
    harness.staged.problems = []
    harness.restore_events()
    assert harness.scrape().get_value(FAULTS.name) == 0


def test_a_gauge_that_falls_to_zero_later_in_an_outage_is_reported():
    harness = RecoveryHarness(make_problem(), fallback=[make_problem()])
    harness.expire_events()
    harness.staged.fallback_problems = []
    assert harness.scrape().get_value(FAULTS.name) == 0


def test_gpus_that_were_blocked_before_an_outage_do_not_count_as_in_use():
    harness = RecoveryHarness()
    harness.staged.problems = [make_problem(idle_pods=list(harness.snapshot.objects(PODS)))]
    assert harness.scrape().get_value("gpustall_gpus", state="blocked") == 2
    harness.expire_events()
    assert harness.scrape().get_total("gpustall_gpus") is None
    harness.delete(PODS, make_gpu_pod("a", 2, "n"))
    assert harness.scrape().get_value("gpustall_gpus", state="free") == 8
