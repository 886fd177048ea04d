import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.scale_in import assessor
from gpustall.collectors.scale_in.markers import MARKERS
from gpustall.core.cache import BUDGET_SECONDS
from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import REPLICA_SETS
from tests.support.builders import make_object, make_owner_reference
from tests.support.scale_in_builders import (
    BUSY,
    BY_LABEL,
    CLONE_SET,
    IDLE,
    OLD_TIMESTAMP,
    RECENT_TIMESTAMP,
    REPLICA_SET,
    STATEFUL_SET,
    assign_names,
    create_scale_in_harness,
    get_problem_causes,
    make_idleness_marker,
    make_pod_with_cost,
)

WORKLOADS = "gpustall_scale_in_workloads"


def get_scale_in_series(harness):
    return {(s.name, *sorted(s.labels.items())): s.value for s in harness.scrape().samples if "_scale_in_" in s.name}


def make_unsafe_workloads(count):
    owners = [("apps/v1", "ReplicaSet", f"app{index}-5d4f") for index in range(count)]
    return [make_pod_with_cost(1, labels, owner=owner) for owner in owners for labels in (BUSY, IDLE)]


@pytest.fixture
def assessed_names(monkeypatch):
    """Returns a list that receives the name of each workload that is assessed."""
    names, assess = [], assessor.assess_workload
    monkeypatch.setattr(
        assessor, "assess_workload", lambda workload, *args: names.append(workload.name) or assess(workload, *args)
    )
    return names


def test_a_workload_that_uses_costs_has_its_counts_and_one_that_does_not_has_no_series():
    pods = [
        make_pod_with_cost(9, BUSY),
        make_pod_with_cost(9, BUSY),
        make_pod_with_cost(-1, IDLE),
        make_pod_with_cost(),
        make_pod_with_cost(None, BUSY, owner=CLONE_SET),
    ]
    scrape = create_scale_in_harness(pods, settings=BY_LABEL).scrape()
    names = ("pods_with_cost", "pods_without_cost", "distinct_costs", "busy_pods", "idle_pods")
    assert [scrape.get_value(f"gpustall_scale_in_{name}", workload_type="deployment") for name in names] == [
        3,
        1,
        2,
        2,
        1,
    ]
    assert "cloneset" not in scrape.text
    assert {s.labels["verdict"]: s.value for s in scrape.list_series(WORKLOADS)} == {
        "safe": 1,
        "unsafe": 0,
        "unjudged": 0,
    }


def test_only_the_workload_whose_pod_changed_is_assessed_again(assessed_names):
    pods = make_unsafe_workloads(5)
    harness = create_scale_in_harness(pods, settings=BY_LABEL)
    assert len(harness.get_findings()) == 5
    assessed_names.clear()
    harness.put(
        PODS,
        *assign_names([make_pod_with_cost(2, BUSY, owner=("apps/v1", "ReplicaSet", "app0-5d4f"))]),
        make_pod_with_cost(name="no-cost"),
    )
    assert len(harness.get_findings()) == 4
    assert assessed_names == ["app0"]


def test_changes_that_outlast_the_time_budget_show_as_a_backlog_and_are_worked_off(monkeypatch):
    harness, assess = create_scale_in_harness(make_unsafe_workloads(5), settings=BY_LABEL), assessor.assess_workload
    monkeypatch.setattr(
        assessor, "assess_workload", lambda *args: harness.clock.advance(BUDGET_SECONDS * 0.6) or assess(*args)
    )
    assert harness.scrape().get_value(WORKLOADS, verdict="unsafe") == 5
    harness.put(
        PODS,
        *assign_names(
            [make_pod_with_cost(2, BUSY, owner=("apps/v1", "ReplicaSet", f"app{index}-5d4f")) for index in range(5)]
        ),
    )
    assert [harness.scrape().get_value("gpustall_diagnosis_backlog") for _ in range(3)] == [3, 1, 0]


def test_workloads_that_come_and_go_leave_nothing_behind(assessed_names):
    harness = create_scale_in_harness([], settings=BY_LABEL)
    empty = get_scale_in_series(harness)
    for is_reported in (True, False):
        pods = assign_names(make_unsafe_workloads(3))
        harness.put(PODS, *pods)
        if is_reported:
            assert len(harness.get_findings()) == 3
        for item in pods:
            harness.delete(PODS, item)
        assert get_scale_in_series(harness) == empty
    assert len(assessed_names) == 3


def test_a_replica_set_that_arrives_late_names_the_workload_and_keeps_the_id():
    harness = create_scale_in_harness(
        [make_pod_with_cost(1, labels | {"pod-template-hash": "other"}) for labels in (BUSY, IDLE)], settings=BY_LABEL
    )
    harness.put(REPLICA_SETS)
    (before,) = harness.get_findings()
    assert before["workload"] == "frames-5d4f"
    owner = make_owner_reference("apps/v1", "Deployment", "adopter")
    harness.put(REPLICA_SETS, make_object(*REPLICA_SET, "render", owner=owner))
    assert [(finding["workload"], finding["id"]) for finding in harness.get_findings()] == [("adopter", before["id"])]


@pytest.mark.parametrize("namespaces", [(), ("render", "other")])
def test_series_go_while_their_pods_cannot_be_read_and_come_back(namespaces):
    harness = create_scale_in_harness(make_unsafe_workloads(1), settings=BY_LABEL, namespaces=namespaces)
    before = get_scale_in_series(harness)
    next(iter(harness.snapshot.get_store(PODS).sources.values())).record_failure(SourceState.UNREACHABLE, "staged")
    harness.clock.advance(301)
    assert get_problem_causes(harness) == set()
    assert "gpustall_scale_in_pods_with_cost" not in harness.scrape().names
    harness.put(PODS)
    assert get_scale_in_series(harness) == before


any_pod = st.builds(
    make_pod_with_cost,
    st.sampled_from([None, -10, 5, 100]),
    st.sampled_from([None, BUSY, IDLE]),
    owner=st.sampled_from([REPLICA_SET, ("apps/v1", "ReplicaSet", "frames-77c9"), STATEFUL_SET]),
    since=st.sampled_from([OLD_TIMESTAMP, RECENT_TIMESTAMP]),
    name=st.sampled_from([f"frames-{index}" for index in range(5)]),
)


@given(st.lists(any_pod | st.sampled_from(["delete", "marker", "wait"]), min_size=5, max_size=20))
def test_any_history_ends_in_the_report_of_a_fresh_start(events):
    harness, pods, markers = create_scale_in_harness([]), {}, []
    for event in events:
        if event == "wait":
            harness.clock.advance(100)
        elif event == "marker":
            markers = [] if markers else [make_idleness_marker()]
            harness.put(MARKERS, *markers) if markers else harness.delete(MARKERS, make_idleness_marker())
        elif event != "delete":
            item = pods[event["metadata"]["name"]] = assign_names([event])[0]
            harness.put(PODS, item)
        elif pods:
            harness.delete(PODS, pods.popitem()[1])
        harness.diagnose()
    fresh = create_scale_in_harness(list(reversed(pods.values())), *markers, now=harness.clock.now)
    assert get_scale_in_series(harness) == get_scale_in_series(fresh)
    assert [finding | {"since": None} for finding in harness.get_findings()] == [
        finding | {"since": None} for finding in fresh.get_findings()
    ]
