import asyncio
import shlex

import pytest

from gpustall.core.cache import BUDGET_SECONDS, Cache
from gpustall.core.clock import ManualClock
from gpustall.core.cooperative import run_sync
from gpustall.core.sources import SourceState
from gpustall.core.text import command
from gpustall.domain.findings import Severity
from gpustall.domain.links import ANYWHERE, BLAMED, FindingMatcher, Link
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.source_recovery import MAX_WAIT_SECONDS
from gpustall.domain.timer import Grace
from gpustall.engine import runner
from tests.support.harness import parse_timestamp
from tests.support.scrape import Scrape
from tests.unit.engine.builders import COUNT, EFFECT, ROOT, create_harness, make_gpu_pod, make_problem

NOW = parse_timestamp("2026-01-05T12:00:00Z")


def get_findings_after(harness, seconds):
    harness.clock.advance(seconds)
    return harness.get_findings()


def test_a_problem_and_its_series_appear_together_once_its_grace_period_has_elapsed():
    harness = create_harness(make_problem(grace=Grace(60, can_clear=True), series=[COUNT.sample(3)]))
    assert (
        not harness.get_findings() and not get_findings_after(harness, 59) and COUNT.name not in harness.scrape().names
    )
    assert (
        get_findings_after(harness, 1)[0]["since"] == "2026-01-05T12:00:00Z"
        and harness.scrape().get_value(COUNT.name) == 3
    )


def test_a_state_that_was_interrupted_is_timed_from_the_start_again():
    harness = create_harness(pending_problem := make_problem(grace=Grace(60, can_clear=True)))
    harness.get_findings()
    harness.problems.clear()
    get_findings_after(harness, 50)
    harness.problems.append(pending_problem)
    assert not get_findings_after(harness, 1) and not get_findings_after(harness, 59) and get_findings_after(harness, 1)


def test_the_objects_own_time_is_preferred():
    assert create_harness(make_problem(grace=Grace(60, began=NOW - 60))).get_findings()
    assert not create_harness(make_problem(grace=Grace(60, began=NOW - 59, can_clear=True))).get_findings()


@pytest.mark.parametrize(
    ("grace", "suspected"),
    [
        (Grace(60), [True]),
        (Grace(60, began=NOW - 60), [False]),
        (Grace(60, began=NOW - 20), [True]),
        (Grace(60, began=NOW - 10, can_clear=True), []),
    ],
)
def test_a_doctor_run_suspects_what_it_cannot_wait_for(grace, suspected):
    assert [
        finding["suspected"]
        for finding in create_harness(make_problem(grace=grace), is_continuous=False).get_findings()
    ] == suspected


def test_an_outage_does_not_count_towards_a_grace_period():
    harness = create_harness(
        make_problem(grace=Grace(60, can_clear=True)), make_problem(EFFECT, grace=Grace(60, began=NOW, can_clear=True))
    )
    assert not harness.get_findings() and not get_findings_after(harness, 40)
    harness.fail(PODS, SourceState.UNREACHABLE)
    assert not get_findings_after(harness, 100) and not get_findings_after(harness, 100)
    harness.put(PODS)
    assert [finding["cause"] for finding in harness.get_findings()] == ["effect"]
    assert len(get_findings_after(harness, 19)) == 1 and len(get_findings_after(harness, 1)) == 2


def test_findings_about_a_kind_that_is_down_neither_start_nor_end():
    harness = create_harness(make_problem(objects=["Pod/ml/old"], subject="old"))
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.get_findings()
    harness.problems[:] = [
        make_problem(objects=["Pod/ml/new"], subject="new"),
        make_problem(objects=["Node//a"], node="a"),
    ]
    assert sorted(finding["objects"][0] for finding in get_findings_after(harness, 1)) == ["Node//a", "Pod/ml/old"]


@pytest.mark.parametrize("nodes_return", [True, False])
def test_after_an_outage_the_first_kind_to_return_waits_a_while_for_the_others(nodes_return):
    harness = create_harness(make_problem())
    for kind in (PODS, NODES):
        harness.fail(kind, SourceState.UNREACHABLE)
    assert not get_findings_after(harness, 400)
    harness.put(PODS)
    assert not harness.get_findings() and not get_findings_after(harness, MAX_WAIT_SECONDS - 1)
    harness.put(NODES) if nodes_return else harness.clock.advance(1)
    assert harness.get_findings()


@pytest.mark.parametrize(("first", "waits"), [(SourceState.UNREACHABLE, True), (SourceState.FORBIDDEN, False)])
def test_a_403_from_an_api_server_that_is_starting_is_waited_out_and_a_revoked_permission_is_not(first, waits):
    harness = create_harness(make_problem())
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.fail(NODES, first)
    assert not get_findings_after(harness, 400)
    harness.fail(NODES, SourceState.FORBIDDEN)
    harness.put(PODS)
    assert bool(harness.get_findings()) is not waits
    assert get_findings_after(harness, MAX_WAIT_SECONDS)


def test_problems_with_one_id_are_one_finding():
    worse = make_problem(severity=Severity.CRITICAL, summary="Worse.", count=2, objects=["Pod/ml/b"], since=NOW - 5)
    (finding,) = create_harness(make_problem(objects=["Pod/ml/a"], since=NOW - 60), worse).get_findings()
    assert (finding["summary"], finding["count"], finding["since"]) == ("Worse.", 3, "2026-01-05T11:59:00Z")
    assert finding["objects"] == ["Pod/ml/b", "Pod/ml/a"]


def test_an_effect_is_linked_to_what_it_depends_on_and_links_never_form_a_cycle():
    root, effect = FindingMatcher("staged", ("root",)), FindingMatcher("staged", ("effect",))
    links = [Link(root, effect, ANYWHERE), Link(effect, root, BLAMED, priority=1)]
    harness = create_harness(make_problem(node="a"), make_problem(EFFECT, blames=frozenset({"Node//a"})), links=links)
    by_cause = {finding.cause: finding for finding in harness.diagnose().findings}
    assert (by_cause[ROOT].caused_by, by_cause[EFFECT].caused_by) == (None, by_cause[ROOT].id)


def test_an_index_that_raises_does_not_fail_the_store():
    harness = create_harness()
    store = harness.snapshot.get_store(PODS)
    store.grouped(faulty := lambda record: 1 / 0)
    by_name = store.grouped(lambda record: record.name)
    harness.put(PODS, make_gpu_pod("a", 1))
    assert list(by_name) == ["a"]
    with pytest.raises(ZeroDivisionError):
        store.grouped(faulty)


def test_the_cache_always_builds_changed_inputs_and_spends_its_budget_on_the_oldest_of_the_rest():
    clock, built = ManualClock(0), []
    cache = Cache(clock)

    def refresh(keys, context, changed=""):
        def build(key):
            clock.advance(2 * BUDGET_SECONDS)
            built.append(key)
            return context

        built.clear()
        return run_sync(cache.refresh(keys, build, inputs=lambda key: key in changed, context=lambda key: context))

    assert refresh("abc", 1) == {"a": 1, "b": 1, "c": 1} and cache.backlog == 0
    assert refresh("abc", 2, changed="c") == {"a": 2, "b": 1, "c": 2} and cache.backlog == 1
    assert refresh("abc", 3, changed="c") == {"a": 2, "b": 3, "c": 2} and cache.backlog == 2
    assert refresh("b", 3) == {"b": 3} and not built and cache.backlog == 0


async def test_the_diagnosis_runs_without_a_request_and_a_scrape_does_not_wait_for_one(monkeypatch):
    monkeypatch.setattr(runner, "MAX_DIAGNOSIS_AGE", 0.01)
    harness = create_harness()
    running = asyncio.create_task(harness.monitor.run_diagnosis_loop())
    await harness.monitor.get_current_diagnosis()
    harness.problems.append(make_problem(series=[COUNT.sample()]))
    while not (await harness.monitor.get_current_diagnosis()).findings:
        await asyncio.sleep(0.01)
    async with harness.monitor.lock:
        assert Scrape((await harness.monitor.get_current_diagnosis()).render_exposition()).get_value(COUNT.name) == 1
    running.cancel()


def test_a_value_stays_one_argument_and_never_becomes_a_flag():
    built = command("kubectl -n {} get pod {} --field-selector=spec.nodeName={}", "a b", ["x;y", "$(z)"], "-n")
    assert shlex.split(built) == [
        "kubectl",
        "-n",
        "a b",
        "get",
        "pod",
        "x;y",
        "$(z)",
        "--field-selector=spec.nodeName=-n",
    ]
    assert command("kubectl get queue {}", "--kubeconfig=/tmp/other") == ""
    assert command("kubectl get pod {}", ["a", "-A"]) == command("kubectl get {}/{}", "--as=x", "y") == ""
