import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpustall.core.sources import SourceState
from gpustall.domain.dra import RESOURCE_CLAIMS
from gpustall.domain.findings import Outlook, Severity
from gpustall.domain.links import BLAMED, FindingMatcher, Link
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.resource_slices import RESOURCE_SLICES
from tests.support.builders import make_node
from tests.support.dra_builders import make_resource_claim, make_resource_slice
from tests.support.gpu_breakdowns import check_breakdowns
from tests.unit.engine.builders import (
    EFFECT,
    ROOT,
    add_gpu_metrics,
    create_harness,
    get_gpu_states,
    list_pod_records,
    make_gpu_node,
    make_gpu_pod,
    make_problem,
)

GPUS, LOST, WAITING = "gpustall_gpus", "gpustall_lost_gpus", "gpustall_waiting_gpus"
SECONDS = "gpustall_lost_gpu_seconds_total"
LINKS = [Link(FindingMatcher("staged", ("effect",)), FindingMatcher("staged", ("root",)), BLAMED)]


def test_a_healthy_cluster_has_gpus_in_use_and_free_and_none_lost():
    pods = [make_gpu_pod("a", 3, "n1"), make_gpu_pod("done", 4, "n1", phase="Succeeded"), make_gpu_pod("waits", 8)]
    harness = create_harness(nodes=[make_gpu_node("n1"), make_gpu_node("n2")], pods=pods)
    assert get_gpu_states(harness) == {"in_use": 3, "free": 13, "blocked": 0, "unavailable": 0}
    assert not harness.scrape().names & {LOST, SECONDS}


@pytest.mark.parametrize(
    ("faulty_node", "cause", "in_use", "unavailable"),
    [
        (make_gpu_node("n1", unschedulable=True), "node_cordoned", 6, 2),
        (make_gpu_node("n1", ready=False), "node_not_ready", 0, 8),
        (make_gpu_node("n1", healthy=5), "gpus_unallocatable", 5, 3),
    ],
)
def test_gpus_out_of_service_are_never_free_even_without_a_finding(faulty_node, cause, in_use, unavailable):
    harness = create_harness(nodes=[faulty_node], pods=[make_gpu_pod("a", 6, "n1")])
    assert get_gpu_states(harness) == {"in_use": in_use, "free": 0, "blocked": 0, "unavailable": unavailable}
    assert harness.scrape().get_value(LOST, collector="capacity", cause=cause) == unavailable


def test_time_sliced_replicas_count_as_parts_of_a_physical_gpu():
    shared = make_gpu_node("n1", 8, labels={"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"})
    harness = create_harness(nodes=[shared], pods=[make_gpu_pod("a", 1, "n1"), make_gpu_pod("b", 2, "n1")])
    harness.problems.append(make_problem(idle_pods=list_pod_records(harness, "b")))
    assert get_gpu_states(harness) == {"in_use": 0.25, "free": 1.25, "blocked": 0.5, "unavailable": 0}


def test_gpus_that_dra_provides_count_like_any_others():
    holder = make_gpu_pod("a", 0, "n1")
    holder["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "mine"}]
    harness = create_harness(nodes=[make_node("n1", capacity={})], pods=[holder])
    harness.put(RESOURCE_SLICES, make_resource_slice("n1", 4))
    assert not get_gpu_states(harness), "without the claims, GPUs in use would pass for free ones"
    harness.put(RESOURCE_CLAIMS, make_resource_claim("mine", 3, node="n1", consumers=["a"]))
    assert get_gpu_states(harness) == {"in_use": 3, "free": 1, "blocked": 0, "unavailable": 0}
    harness.problems.append(make_problem(idle_pods=list_pod_records(harness, "a")))
    assert get_gpu_states(harness)["blocked"] == harness.get_findings()[0]["gpus"] == 3


def test_an_effects_gpus_are_attributed_to_its_root_cause_and_to_the_pods_namespace():
    harness = create_harness(
        nodes=[make_gpu_node("n1"), make_gpu_node("n2")],
        pods=[make_gpu_pod("a", 4, "n2"), make_gpu_pod("w", 8)],
        links=LINKS,
    )
    gpu_fields = {"idle_pods": list_pod_records(harness, "a"), "waiting_pods": list_pod_records(harness, "w")}
    harness.problems += [
        make_problem(node="n1", unavailable_gpus={"n1": 8}),
        make_problem(EFFECT, blames=frozenset({"Node//n1"}), **gpu_fields),
    ]
    assert [(f["cause"], f["gpus"], f["waiting_gpus"]) for f in harness.get_findings()] == [
        ("root", 12, 8),
        ("effect", 0, 8),
    ]
    lost = {(s.labels["cause"], s.labels["namespace"]): s.value for s in harness.scrape().list_series(LOST)}
    assert lost == {("root", ""): 8, ("root", "ml"): 4}


def test_inactive_gpus_are_idle_and_lost_unless_they_are_blocked():
    pods = [make_gpu_pod("partly", 8, "n1"), make_gpu_pod("stalled", 2, "n2"), make_gpu_pod("small", 1, "n2")]
    harness = create_harness(nodes=[make_gpu_node("n1"), make_gpu_node("n2")], pods=pods)
    add_gpu_metrics(harness)
    harness.problems += [
        make_problem(EFFECT, inactive_gpus={"Pod/ml/partly": 3, "Pod/ml/stalled": 2, "Pod/ml/small": 4}),
        make_problem(EFFECT, inactive_gpus={"Pod/ml/partly": 4, "Node//n2": 1, "Pod/ml/deleted": 1}),
        make_problem(idle_pods=list_pod_records(harness, "stalled")),
    ]
    assert get_gpu_states(harness) == {"in_use": 1, "free": 4, "idle": 9, "blocked": 2, "unavailable": 0}
    lost = {(s.labels["cause"], s.labels["namespace"]): s.value for s in harness.scrape().list_series(LOST)}
    assert lost == {("effect", "ml"): 8, ("effect", ""): 1, ("root", "ml"): 2}
    harness.clock.advance(10)
    assert harness.scrape().get_value(SECONDS, cause="effect", namespace="ml") == 80


def test_the_idle_state_is_absent_unless_gpu_metrics_are_readable():
    harness = create_harness(nodes=[make_gpu_node("n1")], pods=[make_gpu_pod("a", 8, "n1")])
    assert "idle" not in get_gpu_states(harness)
    source = add_gpu_metrics(harness)
    assert get_gpu_states(harness)["idle"] == 0
    harness.problems.append(make_problem(inactive_gpus={"Pod/ml/a": 8}))
    source.record_failure(SourceState.UNREACHABLE, "connection refused")
    harness.clock.advance(301)
    assert get_gpu_states(harness) == {"in_use": 8, "free": 0, "blocked": 0, "unavailable": 0}


def test_waiting_gpus_are_counted_once_whoever_names_them():
    harness = create_harness(pods=[make_gpu_pod("a", 2), make_gpu_pod("b", 4)])
    harness.problems += [
        make_problem(waiting_pods=list_pod_records(harness, "a", "b")),
        make_problem(
            EFFECT,
            waiting_pods=list_pod_records(harness, "b"),
            requested_gpus={"Job/lab/j": 16},
            outlook=Outlook.QUEUED,
        ),
    ]
    scrape = harness.scrape()
    assert scrape.get_total(WAITING) == 22 and scrape.get_value(WAITING, namespace="lab", outlook="queued") == 16


def test_within_a_severity_the_most_gpus_come_first():
    harness = create_harness(nodes=[make_gpu_node("n1")], pods=[make_gpu_pod("a", 1, "n1"), make_gpu_pod("b", 4, "n1")])
    harness.problems += [
        make_problem(workload=name, count=9 - len(name), idle_pods=list_pod_records(harness, name)) for name in "ab"
    ]
    harness.problems.append(make_problem(workload="c", severity=Severity.CRITICAL))
    assert [finding["workload"] for finding in harness.get_findings()] == ["c", "b", "a"]


def test_the_states_are_absent_unless_every_pod_and_node_is_known():
    assert not get_gpu_states(create_harness(nodes=[make_gpu_node("n1")], namespaces=("ml",)))
    for kind in (PODS, NODES):
        harness = create_harness(nodes=[make_gpu_node("n1")])
        harness.fail(kind, SourceState.FORBIDDEN)
        harness.clock.advance(301)
        assert not get_gpu_states(harness)


def test_gpu_seconds_accumulate_only_while_the_sources_are_up():
    harness = create_harness(make_problem(unavailable_gpus={"n1": 4}), nodes=[make_gpu_node("n1")])

    def get_seconds_after(step):
        harness.clock.advance(step)
        return harness.scrape().get_value(SECONDS, cause="root")

    assert [get_seconds_after(0), get_seconds_after(10)] == [0, 40]
    harness.fail(NODES, SourceState.UNREACHABLE)
    assert [get_seconds_after(30), get_seconds_after(30)] == [40, 40]
    harness.put(NODES)
    assert [get_seconds_after(5), get_seconds_after(5)] == [40, 60]


NAMES = st.sampled_from(["n0", "n1", "n2", "gone"])
HOLDERS = NAMES.map("Node//{}".format) | st.integers(0, 7).map("Pod/ml/{}".format)
any_node = st.fixed_dictionaries({"healthy": st.integers(0, 8), "unschedulable": st.booleans(), "ready": st.booleans()})
any_claim = st.tuples(st.sampled_from([ROOT, EFFECT]), NAMES, st.integers(0, 10), st.sets(st.integers(0, 7)))


ANY_CLUSTER = (
    st.lists(any_node, min_size=3, max_size=3),
    st.lists(st.tuples(st.integers(0, 8), NAMES), max_size=8),
    st.lists(any_claim, max_size=6),
    st.lists(st.dictionaries(HOLDERS, st.integers(0, 10)), max_size=3),
)


def create_cluster_harness(nodes, pods, claims, inactive_gpus):
    harness = create_harness(
        nodes=[make_gpu_node(f"n{index}", **state) for index, state in enumerate(nodes)],
        pods=[make_gpu_pod(str(index), gpus, name) for index, (gpus, name) in enumerate(pods)],
        links=LINKS,
    )
    for index, (cause, name, gpus, idle) in enumerate(claims):
        gpu_fields = {"unavailable_gpus": {name: gpus}, "idle_pods": list_pod_records(harness, *map(str, idle))}
        harness.problems.append(
            make_problem(cause, subject=str(index), node=name, blames=frozenset({"Node//n0"}), **gpu_fields)
        )
    add_gpu_metrics(harness)
    harness.problems += [make_problem(EFFECT, subject=str(len(gpus)), inactive_gpus=gpus) for gpus in inactive_gpus]
    return harness


@settings(max_examples=25)
@given(*ANY_CLUSTER)
def test_every_breakdown_on_the_page_adds_up(nodes, pods, claims, inactive_gpus):
    check_breakdowns(create_cluster_harness(nodes, pods, claims, inactive_gpus))


@settings(max_examples=150)
@given(*ANY_CLUSTER)
def test_the_states_sum_to_the_total_and_no_gpu_is_attributed_twice(nodes, pods, claims, inactive_gpus):
    harness = create_cluster_harness(nodes, pods, claims, inactive_gpus)
    gpu_states, scrape = get_gpu_states(harness), harness.scrape()
    assert sum(gpu_states.values()) == 24 and min(gpu_states.values()) >= 0
    assert (scrape.get_total(LOST) or 0) == gpu_states["idle"] + gpu_states["blocked"] + gpu_states["unavailable"]
    assert sum(finding["gpus"] for finding in harness.get_findings()) == (
        scrape.get_total(LOST, collector="staged") or 0
    )
    assert gpu_states["blocked"] <= sum(
        pods[index][0] for index in range(len(pods)) if any(index in c[3] for c in claims)
    )
