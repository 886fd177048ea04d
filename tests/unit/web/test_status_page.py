import html
import re

import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.core.cooperative import run_sync
from gpustall.core.sources import Source, SourceState
from gpustall.demo import manifests
from gpustall.domain.findings import Severity
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.slurm_cluster import NODE_STATES
from gpustall.engine.filters import FindingSearch
from gpustall.engine.stages import list_stage_states
from gpustall.web import status_page
from gpustall.web.selection import FindingQuery, select_findings
from gpustall.web.server import Server
from gpustall.web.settings import WebSettings
from tests.support.builders import GPU, make_node, make_pod
from tests.support.harness import CollectorHarness
from tests.support.hostile import HOSTILE_TEXT, make_hostile_pods
from tests.support.status_page import StubHarness, make_problem, render_page

NVML = "Pod was rejected: Allocate failed due to error calling nvml.Init: Unknown Error, which is unexpected"


def create_harness(pods, nodes=()):
    collectors = AdmissionCollector, SchedulingCollector, CapacityCollector
    objects = {kind: () for collector in collectors for kind in collector.kinds} | {PODS: pods, NODES: nodes}
    return CollectorHarness(*collectors, objects=objects, now=manifests.format_past_time(0))


def make_gpu_node(name, gpus=8):
    return make_node(name, capacity={GPU: gpus})


def render_text(harness, **query):
    body = render_page(harness, **query).partition("</style>")[2].partition("<script>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


def get_stages(harness):
    return {stage.name: stage for stage in list_stage_states(harness.diagnose())}


async def get_json(harness, **query):
    async with TestClient(TestServer(Server(harness.monitor, WebSettings(), 0).create_application())) as client:
        response = await client.get("/api/v1/findings", params=query)
        assert response.status == 200
        return await response.json()


async def get_workloads(harness, **query):
    return sorted(finding["workload"] for finding in (await get_json(harness, **query))["findings"])


def test_a_stage_with_a_source_that_is_down_is_never_ok():
    harness = create_harness([])
    assert (get_stages(harness)["admission"].state, get_stages(harness)["slurm"].state) == ("ok", "off")
    harness.fail(PODS, SourceState.FORBIDDEN)
    assert get_stages(harness)["admission"].state == "unknown"
    assert "Nothing was found, but 1 source cannot be read" in render_text(
        harness
    ) and "staged by a test" in render_text(harness)


@pytest.mark.parametrize("harness", [create_harness([]), StubHarness()], ids=["with capacity", "without"])
def test_the_gpu_stage_states_that_it_does_not_see_the_nvml_probes(harness):
    stage = get_stages(harness)["driver"]
    assert stage.state == "partial" and "NVML probes need --prometheus.url" in stage.detail


def test_gpus_are_shown_by_state_and_root_cause_and_unknown_is_not_zero():
    template = manifests.create_deployment_factory("ml", "train", gpus=1)
    harness = create_harness(
        [template.build_rejected_pod(n, "gpu-1", NVML) for n in range(9)],
        [make_gpu_node("gpu-1"), make_gpu_node("gpu-2", 4)],
    )
    text = render_text(harness)
    assert "12 GPUs in the cluster 0 in use4 free0 blocked8 unavailable" in text
    assert "8 GPUs lost by root cause 8 nvml_init" in text and "critical 8 GPUs lost" in text
    harness.fail(NODES, SourceState.FORBIDDEN)
    assert "may be out of date" in render_text(harness)
    harness.clock.advance(3600)
    assert "GPU counts are unknown" in render_text(harness) and not re.search(
        r"\b0 (GPUs|free|in use)", render_text(harness)
    )


def test_the_number_of_rejections_states_what_it_counts():
    template = manifests.create_deployment_factory("ml", "train", gpus=1)
    pods = [template.build_rejected_pod(number, "gpu-1", NVML) for number in range(30)]
    harness = create_harness([], [make_gpu_node("gpu-1")])
    harness.put(PODS, *pods)
    assert "NVML. 30 rejected pods still exist." in harness.get_findings()[0]["summary"]
    for pod in pods[10:]:
        harness.delete(PODS, pod)
    assert harness.scrape().get_total("gpustall_admission_rejections_total") == 30
    assert "There were 30 rejections in the last" in harness.get_findings()[0]["summary"]
    assert " and 4 more" in render_text(harness)


def test_text_from_the_cluster_and_the_address_stays_text():
    harness = create_harness(make_hostile_pods())
    pages = [
        render_page(harness, **{name: HOSTILE_TEXT})
        for name in ("q", "id", "node", "namespace", "cause", "stage", "resolved")
    ]
    for page in (render_page(harness), *pages):
        assert "&lt;img src=x onerror" in page
        assert "<img" not in page and page.count("</script>") == 1
    assert "\x1b" not in render_page(harness)


def test_the_page_stays_small_with_12000_rejected_pods_and_can_be_filtered():
    template = manifests.create_deployment_factory("ml", "train", gpus=1)
    harness = create_harness(
        [template.build_rejected_pod(number, f"gpu-{number % 300}", NVML) for number in range(12000)]
    )
    assert len(render_page(harness)) < 80_000 and "and 290 more" in render_text(harness)
    aggregate, member = render_page(harness, node="gpu-7").split("<article")[1:]
    assert "300 nodes" in aggregate and set(re.findall(r"kubectl cordon ([\w-]+)", member)) == {"gpu-7"}


@pytest.fixture(scope="module")
def large_harness():
    """Has 10,000 findings of 60 causes: 1,000 roots, of which 100 have 15 effects with 5 effects each."""
    roots = [make_problem(f"root-{n}", n % 60) for n in range(1000)]
    middle = [make_problem(f"middle-{n}", n % 60, caused_by=roots[n % 100].id) for n in range(1500)]
    return StubHarness(
        *roots, *middle, *(make_problem(f"leaf-{n}", caused_by=middle[n % 1500].id) for n in range(7500))
    )


@pytest.mark.parametrize("query", [{}, {"namespace": "ml"}, {"q": "cannot run"}])
def test_with_10000_findings_those_listed_and_those_counted_add_up(large_harness, query):
    page = render_page(large_harness, **query)
    omitted_counts = re.findall(r'class="more[^>]*>and ([\d,]+) more(?:, with ([\d,]+) effect)?', page)
    counted = sum(int(number.replace(",", "") or 0) for numbers in omitted_counts for number in numbers)
    assert page.count("<article") + counted == 10_000 and "10,000 open findings" in page
    assert page.count("<article") <= 200 and page.count("<h3>") == 60 and len(page) < 300_000


def test_searching_and_rendering_yield_to_the_event_loop(large_harness):
    diagnosis, query = large_harness.diagnose(), FindingQuery.from_parameters({"q": "root"})
    selection = run_sync(select_findings(large_harness.monitor, diagnosis, query, FindingSearch()))
    for steps in (
        select_findings(large_harness.monitor, diagnosis, query, FindingSearch()),
        status_page.render_page(selection, large_harness.monitor, "/", ""),
    ):
        assert sum(1 for _ in steps) >= len(diagnosis.findings) / 128


def test_a_list_that_may_have_been_cut_does_not_claim_a_total():
    pods = [f"Pod/ml/p-{number}" for number in range(50)]
    harness = StubHarness(make_problem("a", objects=pods, count=700))
    assert "p-5 and 44 more" in render_text(harness)
    harness.set_problems()
    assert "p-5 and at least 14 more" in render_text(harness)


@pytest.mark.parametrize(
    ("q", "expected"),
    [
        ("TRAIN", ["train"]),
        ("pod/web-0", ["web"]),
        (" evidence  web ", ["web"]),
        ("gpu-7", ["train"]),
        ("train-99", ["train"]),
        ("cause_1", ["web"]),
        ("web train", []),
        ("hunter2", []),
    ],
)
async def test_a_search_finds_every_word_in_names_and_published_text(q, expected):
    objects = [f"Pod/ml/train-{number}" for number in range(100)]
    train = make_problem(
        "train", related_nodes=frozenset({"gpu-7"}), objects=objects, evidence=["http://me:hunter2@host"]
    )
    assert await get_workloads(StubHarness(train, make_problem("web", 1)), q=q) == expected


async def test_ended_findings_are_listed_filtered_and_linked():
    train, web = make_problem("train"), make_problem("web")
    harness = StubHarness(train, web, make_problem("open"))
    harness.set_problems(make_problem("open"))
    assert await get_workloads(harness) == await get_workloads(harness, resolved="false") == ["open"]
    assert await get_workloads(harness, resolved="true") == ["train", "web"]
    assert (
        await get_workloads(harness, resolved="true", q="web")
        == await get_workloads(harness, resolved="1", id=web.id)
        == ["web"]
    )
    (ended,) = (await get_json(harness, resolved="true", workload="train"))["findings"]
    assert (ended["status"], ended["ended"]) == ("resolved", "2026-01-05T12:00:02Z")
    harness.clock.advance(600)
    text = render_text(harness, id=train.id)
    assert "This finding has ended." in text and "resolved 10m ago was warning" in text
    assert "web" not in text and "kubectl" not in text
    assert "No finding has this id." in render_text(harness, id="nonsense")


def test_a_finding_whose_source_went_down_is_not_shown_as_resolved():
    harness = StubHarness(train := make_problem("train"))
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(3600)
    text = render_text(harness, id=train.id)
    assert "its state is unknown" in text and "resolved" not in text and "has ended" not in text


def test_queueing_that_ended_does_not_hide_an_incident():
    queued = [make_problem(f"queued-{number}", severity=Severity.INFO) for number in range(30)]
    harness = StubHarness(make_problem("incident"), *queued)
    harness.set_problems(*queued)
    harness.set_problems()
    assert "Workload incident" in render_text(harness) and "and 21 more" in render_text(harness)
    assert render_page(harness, resolved="true").count("<article") == 31


def test_a_link_to_a_finding_shows_its_cause_and_its_effects():
    root = make_problem("root")
    middle = make_problem("middle", caused_by=root.id)
    harness = StubHarness(
        root, middle, make_problem("leaf", caused_by=middle.id), make_problem("sibling", caused_by=root.id)
    )
    assert re.findall(r"Workload (\w+) cannot", render_text(harness, id=middle.id)) == ["root", "middle", "leaf"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"stage": "gpu"}, '"gpu" is not a stage. Valid values: slurm, autoscaler, creation, scheduler,'),
        ({"collector": "sched"}, '"sched" is not an enabled collector. Valid values: scheduling.'),
        ({"cause": "x"}, '"x" is not a cause of an enabled collector. Valid values: cause_0, cause_1,'),
        ({"namespace": "mll"}, 'No namespace named "mll" was seen.'),
        ({"node": "gpu-11"}, 'No node named "gpu-11" was seen.'),
    ],
)
async def test_a_filter_that_cannot_match_states_that(query, message):
    harness = StubHarness(make_problem("train"))
    assert message in render_text(harness, **query) and "No open finding matches" not in render_text(harness, **query)
    document = await get_json(harness, **query)
    assert document["findings"] == [] and document["warnings"][0].startswith(message)


@pytest.mark.parametrize(
    "query", [{"node": "gpu-1"}, {"node": "slurm-1"}, {"namespace": "web"}, {"namespace": "ml", "cause": "cause_1"}]
)
async def test_a_healthy_node_or_namespace_is_not_reported_as_unknown(query):
    harness = StubHarness(make_problem("train"))
    harness.put(NODES, make_gpu_node("gpu-1"))
    harness.snapshot.put(NODE_STATES, {"slurm-1": frozenset({"IDLE"})}, Source("slurm nodes", harness.clock, 60))
    harness.put(PODS, make_pod("p", "web"))
    assert "No open finding matches." in render_text(harness, **query)
    assert "warnings" not in await get_json(harness, **query)


def test_an_old_diagnosis_is_called_stale_without_javascript():
    harness = StubHarness()
    diagnosis = harness.diagnose()
    assert "Stale" not in render_text(harness, diagnosis=diagnosis)
    harness.clock.advance(300)
    assert "Stale: the diagnosis is not being updated. The data is 5m old." in render_text(harness, diagnosis=diagnosis)
