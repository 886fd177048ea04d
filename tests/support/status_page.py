"""Renders the status page, and provides a stub collector for it."""

import gzip

from gpustall.collectors.base import ProblemCollector
from gpustall.core.cooperative import run_sync
from gpustall.domain.findings import Causes, Severity, Step
from gpustall.domain.links import FindingMatcher, Join, Link
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.stages import Stage
from gpustall.engine.filters import FindingSearch
from gpustall.web import status_page
from gpustall.web.object_view import build_object_view
from gpustall.web.selection import FindingQuery, select_findings
from tests.support.harness import CollectorHarness

CAUSES = Causes("scheduling")
for number in range(60):
    CAUSES.add(f"cause_{number}", f"The meaning of cause {number}.", "The general remedy.")


class StubCollector(ProblemCollector):
    """Reports the problems that a test sets, while pods can be read."""

    name, summary, metrics, causes, kinds = "scheduling", "", (), CAUSES, (PODS, NODES)
    stage = Stage.SCHEDULER
    links = (
        Link(
            FindingMatcher("scheduling"),
            FindingMatcher("scheduling"),
            Join(lambda effect: effect.blames, lambda cause: [cause.id]),
        ),
    )
    problems = ()

    def diagnose(self, report, now):
        if self.snapshot.objects(PODS) is not None:
            yield from self.problems


def make_problem(name, cause=0, caused_by=None, **fields):
    """Returns a problem that becomes a finding, linked to the one whose id is `caused_by`."""
    defaults = {
        "severity": Severity.WARNING,
        "summary": f"Workload {name} cannot run.",
        "namespace": "ml",
        "workload": name,
        "objects": [f"Pod/ml/{name}-0"],
        "evidence": [f"The evidence for {name}."],
        "steps": [Step("Inspect it.", f"kubectl -n ml describe pod {name}-0")],
    }
    return Problem(cause=CAUSES[cause], blames=frozenset([caused_by] if caused_by else ()), **defaults | fields)


class StubHarness(CollectorHarness):
    def __init__(self, *problems):
        super().__init__(StubCollector)
        self.put(PODS)
        self.put(NODES)
        self.set_problems(*problems)

    def set_problems(self, *problems):
        self.collectors[0].problems = problems
        self.clock.advance(1)
        self.diagnose()


def render_page(harness, diagnosis=None, **query):
    diagnosis, query = diagnosis or harness.diagnose(), FindingQuery.from_parameters(query)
    view = build_object_view(query.finding_filter, harness.monitor, diagnosis)
    selection = run_sync(select_findings(harness.monitor, diagnosis, query, FindingSearch(), view))
    return gzip.decompress(
        run_sync(status_page.render_page(selection, harness.monitor, "/metrics", "")).compressed
    ).decode()
