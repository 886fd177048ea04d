"""The status page for one name, and the tracing of lost GPUs."""

import re
from copy import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpustall.core.cooperative import run_sync
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import build_finding
from gpustall.engine import filters
from gpustall.engine.filters import FindingFilter, FindingSearch
from tests.support.gpu_breakdowns import check_breakdowns, find_section, read_lost_gpus
from tests.support.startup_builders import make_gpu_node
from tests.support.status_page import StubHarness, make_problem, render_page
from tests.unit.web.test_status_page import get_json, render_text
from tests.unit.web.test_why_route import JOB, create_harness, open_client
from tests.unit.why.builders import make_finished_pod, make_ml_object, make_owned_pod


def create_gang_harness(node_count=4):
    """Has a Job with one GPU on each node, all blocked by a finding that names only the first node."""
    harness = StubHarness()
    harness.put(NODES, *(make_gpu_node(f"n{index}") for index in range(node_count)))
    harness.put(PODS, *(make_owned_pod(JOB, f"rank{index}", node=f"n{index}", gpus=1) for index in range(node_count)))
    pods = list(harness.snapshot.objects(PODS))
    harness.set_problems(make_problem("", namespace="", node="n0", objects=["Node//n0"], idle_pods=pods))
    return harness


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train", ["is running", "It holds 2 GPUs."]),
        ("Pod/ml/train-a", ["train-a", "is running"]),
        ("trian", ["No such object", "Nearest names: job/train in namespace ml"]),
        ("eval", ["out_of_memory", "kubectl"]),
        ("a", ["node/a", "It has 8 GPUs.", "2 in use"]),
    ],
)
def test_a_search_for_a_name_gives_its_state(name, expected):
    failed_job = make_ml_object("Job", "eval", status={"conditions": [{"type": "Failed", "status": "True"}]})
    failed_pod = make_finished_pod(failed_job, "eval-a", 137, "OOMKilled", exit_age=200_000)
    harness = create_harness(JOB, make_owned_pod(JOB, "train-a", gpus=2), failed_job, failed_pod)
    result_text = render_text(harness, q=name).partition("open finding")[0]
    assert [text for text in expected if text not in result_text] == [] and "text from the workload" not in result_text


async def test_the_server_answers_a_search_and_tolerates_an_invalid_name():
    async with open_client(create_harness(JOB, make_owned_pod(JOB, "train-a")).monitor) as client:
        for query, has_object in (("q=train", True), ("q=a/b/c/d", False), ("q=train&namespace=M L", False)):
            response = await client.get(f"/?{query}")
            assert response.status == 200 and ('id="object"' in await response.text()) is has_object


def test_a_search_for_text_is_not_called_a_missing_object():
    assert not find_section(render_page(StubHarness(make_problem("train")), q="evidence"), "object")


def test_a_name_is_not_called_missing_while_its_list_is_down():
    harness = create_harness()
    harness.fail(PODS, SourceState.UNREACHABLE)
    text = render_text(harness, q="train")
    assert "pods could not be listed" in text and "No such object" not in text


@pytest.mark.parametrize(
    ("query", "lost_gpus"),
    [({"q": "rank2"}, 1), ({"q": "n2"}, 1), ({"node": "n2"}, 1), ({"namespace": "ml"}, 4), ({"workload": "train"}, 4)],
)
def test_a_finding_is_listed_wherever_it_loses_gpus(query, lost_gpus):
    page = render_page(create_gang_harness(), **query)
    assert page.count("<article") == 1 and read_lost_gpus(page) == lost_gpus


async def test_the_json_has_the_time_the_totals_and_the_findings_that_lose_gpus_on_a_node():
    harness = create_gang_harness()
    document = await get_json(harness, node="n2")
    assert len(document["findings"]) == 1 and document["time"] == "2026-01-05T12:00:02Z"
    assert document["gpus"] == {
        "total": 32,
        "in_use": 0,
        "free": 28,
        "blocked": 4,
        "unavailable": 0,
        "lost": 4,
        "waiting": 0,
    }
    diagnosis = harness.diagnose()
    assert FindingFilter(node="n2").filter_findings(diagnosis.findings, diagnosis.account.losses)
    harness.fail(NODES, SourceState.FORBIDDEN)
    harness.clock.advance(3600)
    assert (await get_json(harness))["gpus"] is None


def test_truncated_breakdowns_add_up():
    harness = create_gang_harness(105)
    pods = list(harness.snapshot.objects(PODS))
    harness.set_problems(
        *(make_problem(f"w{index}", index, idle_pods=[pods[index]]) for index in range(1, 9)),
        make_problem("w", idle_pods=[pods[0], *pods[9:]]),
    )
    check_breakdowns(harness)
    assert "3 other causes" in render_text(harness) and "5 further nodes" in render_text(harness, namespace="ml")


def test_a_loss_through_effects_is_explained():
    harness = create_gang_harness()
    root = make_problem("root", unavailable_gpus={"n0": 1})
    harness.set_problems(
        root, make_problem("effect", caused_by=root.id, idle_pods=list(harness.snapshot.objects(PODS)))
    )
    assert "5 GPUs lost (4 blocked, 1 unavailable): 1 itself, and 4 through its effects" in render_text(harness)


def test_a_search_counts_the_matches_outside_the_other_filters():
    harness = StubHarness(make_problem("train"), make_problem("train", 1, namespace="other", objects=["Pod/other/x"]))
    assert "1 more finding matches outside the other filters" in render_text(harness, q="train", namespace="ml")
    assert "outside" not in render_text(harness, q="train")


def test_a_finding_that_ended_in_failure_says_so_and_links_to_its_json():
    harness = StubHarness(failed := make_problem("train", is_terminal=True))
    harness.set_problems()
    assert re.search(r"ended with the failure of the work.* failed \d+s ago", render_text(harness, id=failed.id))
    assert f'href="api/v1/findings?id={failed.id}&amp;resolved=true">JSON' in render_page(harness, id=failed.id)


def test_references_backticks_and_the_search_are_not_shown_raw():
    harness = StubHarness(make_problem("train", objects=["Node//n0"], evidence=["Run `ls <b>` there."]))
    page = render_page(harness, q="train")
    assert '<a href="?q=Node%2Fn0">Node/n0</a>' in page and '<code class="inline">ls &lt;b&gt;</code>' in page
    assert "(search &#34;train&#34;)</title>" in page


FINDINGS = [build_finding(make_problem(name), is_continuous=True) for name in ("ab", "bc", "cd", "de")]


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["ml/ab", "bc-0", "cd-0 ml"]), st.lists(st.integers(0, 3), unique=True), st.booleans()
        )
    )
)
def test_a_remembered_search_equals_a_new_one(steps):
    search = FindingSearch()
    for text, indexes, is_changed in steps:
        findings = [replace(FINDINGS[index], summary="bc-0") if is_changed else FINDINGS[index] for index in indexes]
        assert run_sync(search.list_text_matches(text, findings)) == list(
            FindingFilter(q=text).filter_findings(findings)
        )


def test_a_repeated_search_tests_only_changed_findings_and_old_searches_are_evicted():
    search, tested, changed = FindingSearch(), [], replace(FINDINGS[0], summary="Other.")
    for findings in (FINDINGS, [*FINDINGS[1:], changed]):
        run_sync(search.list_matches("key", tested.append, findings))
    assert tested[4:] == [changed]
    for search_key in (*range(filters.MAX_REMEMBERED_SEARCHES), "key"):
        tested.clear()
        run_sync(search.list_matches(search_key, tested.append, [*FINDINGS[1:], changed]))
    assert len(tested) == 4
