import pytest

from gpustall.collectors.scale_in.markers import MARKERS
from gpustall.core.sources import SourceState
from gpustall.domain.pods import PODS
from tests.support.scale_in_builders import (
    BUSY,
    BY_LABEL,
    IDLE,
    RECENT_TIMESTAMP,
    assign_names,
    create_scale_in_harness,
    get_problem_causes,
    make_idleness_marker,
    make_marker_policy,
    make_pod_with_cost,
    make_probe_marker,
    make_worker_with_cost,
)

BROKEN = "gpustall_scale_in_marker_broken"
BY_CONDITION = make_probe_marker(make_marker_policy(-10), make_marker_policy(100), condition="Idle")


def get_busy_and_idle_counts(harness):
    scrape = harness.scrape()
    return scrape.get_value("gpustall_scale_in_busy_pods"), scrape.get_value("gpustall_scale_in_idle_pods")


def make_probed_pod(cost, succeeded):
    return make_pod_with_cost(cost, conditions={"Idle": succeeded})


@pytest.mark.parametrize(
    ("probe", "pods"),
    [
        (
            make_idleness_marker(),
            [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, BUSY), make_pod_with_cost(-10, IDLE)],
        ),
        (
            make_probe_marker(make_marker_policy(100, BUSY), make_marker_policy(-10, IDLE)),
            [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, BUSY), make_pod_with_cost(-10, IDLE)],
        ),
        (BY_CONDITION, [make_probed_pod(100, False), make_probed_pod(100, False), make_probed_pod(-10, True)]),
        (
            make_probe_marker(make_marker_policy(-10), make_marker_policy(100)),
            [make_pod_with_cost(100), make_pod_with_cost(100), make_pod_with_cost(-10)],
        ),
        (
            make_probe_marker(make_marker_policy(-10, IDLE)),
            [make_pod_with_cost(), make_pod_with_cost(), make_pod_with_cost(-10, IDLE)],
        ),
        (
            make_probe_marker(make_marker_policy(10)),
            [make_pod_with_cost(10), make_pod_with_cost(10), make_pod_with_cost()],
        ),
        (
            make_idleness_marker(condition="JustAdded"),
            [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, BUSY), make_pod_with_cost(-10, IDLE)],
        ),
    ],
)
def test_the_result_that_costs_more_is_the_busy_one(probe, pods):
    harness = create_scale_in_harness(pods, probe)
    assert get_busy_and_idle_counts(harness) == (2, 1)
    assert harness.get_findings() == []


def test_a_marker_without_costs_does_not_identify_busy_pods():
    harness = create_scale_in_harness(
        [make_pod_with_cost(1, BUSY), make_pod_with_cost(1, IDLE)],
        make_probe_marker(make_marker_policy(labels=IDLE), make_marker_policy(labels=BUSY)),
    )
    assert get_busy_and_idle_counts(harness) == (None, None)
    assert harness.get_findings() == []
    assert harness.scrape().get_value("gpustall_scale_in_marker_marked_pods") == 2


@pytest.mark.parametrize(
    ("cause", "probe", "pods"),
    [
        ("uniform_cost", make_idleness_marker(), [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, IDLE)]),
        (
            "uniform_cost",
            make_probe_marker(make_marker_policy(1, IDLE), make_marker_policy(1, BUSY)),
            [make_pod_with_cost(1, BUSY), make_pod_with_cost(1, IDLE)],
        ),
        ("inverted_cost", BY_CONDITION, [make_probed_pod(-10, False), make_probed_pod(100, True)]),
        (
            "missing_cost",
            make_probe_marker(make_marker_policy(5, IDLE), make_marker_policy(100, BUSY)),
            [make_pod_with_cost(), make_pod_with_cost(5, IDLE), make_pod_with_cost(100, BUSY)],
        ),
        (
            "cost_ignored",
            make_idleness_marker(),
            [make_worker_with_cost("Idle", annotations=make_marker_policy(c)["annotations"]) for c in (1, 2)],
        ),
    ],
)
def test_costs_that_disagree_with_the_probes_results_are_a_problem(cause, probe, pods):
    assert get_problem_causes(create_scale_in_harness(pods, probe)) == {cause}


def test_a_configured_label_shows_a_policy_that_is_the_wrong_way_round():
    reversed_policy = make_probe_marker(make_marker_policy(100, IDLE), make_marker_policy(-10, BUSY))
    pods = [make_pod_with_cost(-10, BUSY), make_pod_with_cost(100, IDLE)]
    assert get_problem_causes(create_scale_in_harness(pods, reversed_policy, settings=BY_LABEL)) == {"inverted_cost"}


@pytest.mark.parametrize(
    ("cause", "probe", "template"),
    [
        ("uniform_cost", make_idleness_marker(), make_pod_with_cost(100)),
        ("uniform_cost", BY_CONDITION, make_pod_with_cost(100)),
        ("uniform_cost", make_idleness_marker(condition="Idle"), make_pod_with_cost(100, BUSY)),
        ("uniform_cost", make_probe_marker(make_marker_policy(-10, IDLE)), make_pod_with_cost(100)),
        ("missing_cost", make_idleness_marker(), make_pod_with_cost()),
    ],
)
def test_a_marker_that_has_marked_nobody_is_the_cause_of_its_workloads_problem(cause, probe, template):
    harness = create_scale_in_harness([template] * 3, probe)
    findings = {finding["cause"]: finding for finding in harness.get_findings()}
    assert set(findings) == {cause, "probe_marked_none"}
    assert findings[cause]["caused_by"] == findings["probe_marked_none"]["id"]
    assert findings["probe_marked_none"]["objects"][0] == "PodProbeMarker/render/idleness"
    assert not findings["probe_marked_none"]["suspected"]
    assert get_problem_causes(harness) == {cause}
    assert harness.scrape().get_value(BROKEN, namespace="render", marker="idleness") == 1
    assert get_busy_and_idle_counts(harness) == (None, None)


@pytest.mark.parametrize(
    "pods",
    [
        [make_pod_with_cost(owner=None), make_pod_with_cost(owner=None)],
        [make_pod_with_cost(100)],
        [make_worker_with_cost("Mixed", 1), make_worker_with_cost("Mixed", 1)],
    ],
    ids=["bare pods", "one pod", "known to be all busy"],
)
def test_a_broken_marker_is_reported_alone_where_scale_in_has_no_choice_to_get_wrong(pods):
    assert [finding["cause"] for finding in create_scale_in_harness(pods, make_idleness_marker()).get_findings()] == [
        "probe_marked_none"
    ]


def test_a_marker_whose_result_may_be_to_write_nothing_is_only_doubted():
    harness = create_scale_in_harness(
        [make_pod_with_cost(), make_pod_with_cost()], make_probe_marker(make_marker_policy(-10, IDLE))
    )
    assert [(f["cause"], f["severity"], f["suspected"]) for f in harness.get_findings()] == [
        ("probe_marked_none", "info", True)
    ]
    assert not {BROKEN, "gpustall_scale_in_problem"} & harness.scrape().names


@pytest.mark.parametrize(
    ("probe", "pods"),
    [
        (make_idleness_marker(), [make_pod_with_cost(100, BUSY)] * 2),
        (make_idleness_marker(), [make_pod_with_cost(-10, IDLE)] * 2),
        (make_idleness_marker(), []),
        (make_idleness_marker(), [make_pod_with_cost(100, since=RECENT_TIMESTAMP)] * 2),
        (make_idleness_marker(created=RECENT_TIMESTAMP), [make_pod_with_cost(100)] * 2),
        (make_idleness_marker(delay=5 * 3600), [make_pod_with_cost(100)] * 2),
        (make_idleness_marker(), [make_pod_with_cost(100, phase="Pending", ready=False)] * 2),
        (make_idleness_marker(), [make_pod_with_cost(), make_pod_with_cost(-10, IDLE)]),
        (
            make_probe_marker(make_marker_policy(5, IDLE), make_marker_policy(100, BUSY)),
            [make_pod_with_cost(since=RECENT_TIMESTAMP), make_pod_with_cost(5, IDLE)],
        ),
        (
            make_probe_marker({"annotations": {"a": "1"}}, {"annotations": {"a": "2"}}),
            [make_pod_with_cost(100, annotations={"a": "1"})] * 2,
        ),
    ],
    ids=[
        "all busy",
        "all idle",
        "scaled to zero",
        "new pods",
        "new marker",
        "slow probe",
        "pending",
        "missed but safe",
        "one new pod",
        "unseen marks",
    ],
)
def test_a_marker_that_may_be_working_has_no_finding(probe, pods):
    harness = create_scale_in_harness(pods, probe)
    assert harness.get_findings() == []
    assert BROKEN not in harness.scrape().names


@pytest.mark.parametrize(
    ("operator", "values", "selected"),
    [("In", ["a", "b"], 3), ("In", ["a"], 1), ("NotIn", ["a"], 6), ("Exists", [], 3), ("DoesNotExist", [], 4)],
)
def test_selectors_select_as_kubernetes_does(operator, values, selected):
    pods = (
        [make_pod_with_cost(1, {"tier": tier}) for tier in "abb"]
        + [make_pod_with_cost(1)] * 4
        + [make_pod_with_cost(1, {"tier": "a"}, namespace="other")]
    )
    selector = {"matchExpressions": [{"key": "tier", "operator": operator, "values": values}]}
    scrape = create_scale_in_harness(pods, make_idleness_marker(selector=selector)).scrape()
    assert scrape.get_value("gpustall_scale_in_marker_selected_pods") == selected


def test_the_report_follows_the_marker_from_its_creation_to_its_first_mark():
    harness = create_scale_in_harness([make_pod_with_cost(100), make_pod_with_cost(100)])
    assert harness.get_findings() == []
    harness.put(MARKERS, make_idleness_marker(created=RECENT_TIMESTAMP))
    assert harness.get_findings() == []
    harness.clock.advance(150)
    assert get_problem_causes(harness) == {"uniform_cost"}
    harness.put(PODS, *assign_names([make_pod_with_cost(-10, IDLE)]))
    assert harness.get_findings() == []


def test_markers_that_cannot_be_read_give_no_healthy_status_and_count_again_on_their_return():
    harness = create_scale_in_harness([make_pod_with_cost(100), make_pod_with_cost(100)], make_idleness_marker())
    assert get_problem_causes(harness) == {"uniform_cost"}
    harness.fail(MARKERS, SourceState.FORBIDDEN)
    harness.clock.advance(301)
    assert {name for name in harness.scrape().names if "scale_in" in name} == {
        "gpustall_scale_in_pods_with_cost",
        "gpustall_scale_in_pods_without_cost",
        "gpustall_scale_in_distinct_costs",
    }
    harness.put(MARKERS)
    assert get_problem_causes(harness) == {"uniform_cost"}


def test_with_a_subset_of_pods_a_broken_marker_is_only_suspected():
    harness = create_scale_in_harness([make_pod_with_cost(100)], make_idleness_marker(), is_continuous=False)
    harness.snapshot.get_store(PODS).is_complete = False
    assert [finding["suspected"] for finding in harness.get_findings()] == [True]
