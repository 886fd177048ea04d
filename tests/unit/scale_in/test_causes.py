import pytest

from gpustall.collectors.scale_in.collector import ScaleInCollector
from gpustall.collectors.scale_in.settings import LABEL_RULE, ScaleInSettings
from gpustall.core.options import SettingsError
from tests.support.harness import CollectorHarness
from tests.support.scale_in_builders import (
    BUSY,
    BY_LABEL,
    CLONE_SET,
    COST,
    IDLE,
    RECENT_TIMESTAMP,
    SLINKY,
    STATEFUL_SET,
    create_scale_in_harness,
    get_problem_causes,
    make_pod_with_cost,
    make_worker_with_cost,
)

NEXT_REVISION = ("apps/v1", "ReplicaSet", "frames-77c9")
UNFAMILIAR = ("example.com/v1", "Fleet", "frames")
DAEMON_SET = ("apps/v1", "DaemonSet", "frames")
TOMORROW = "2026-01-06T00:00:00Z"
PER_NODE = {SLINKY + "scaling-mode": "DaemonSet"}

UNSAFE = {
    "one cost for busy and idle": ("uniform_cost", [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, IDLE)]),
    "one idle pod still at the busy cost": (
        "uniform_cost",
        [make_pod_with_cost(100, BUSY), make_pod_with_cost(-10, IDLE), make_pod_with_cost(100, IDLE)],
    ),
    "a CloneSet with one cost": (
        "uniform_cost",
        [make_pod_with_cost(1, BUSY, owner=CLONE_SET), make_pod_with_cost(1, IDLE, owner=CLONE_SET)],
    ),
    "a NodeSet with one cost and no deadline": (
        "uniform_cost",
        [make_worker_with_cost("Mixed", 1), make_worker_with_cost("Idle", 1)],
    ),
    "a busy pod without a cost": (
        "missing_cost",
        [make_pod_with_cost(None, BUSY), make_pod_with_cost(5, IDLE), make_pod_with_cost(100, BUSY)],
    ),
    "an idle pod without a cost": ("missing_cost", [make_pod_with_cost(-5, BUSY), make_pod_with_cost(None, IDLE)]),
    "neither of a pair with a cost": (
        "missing_cost",
        [make_pod_with_cost(None, BUSY), make_pod_with_cost(None, IDLE), make_pod_with_cost(100, BUSY)],
    ),
    "a cost that the operator cannot parse": (
        "missing_cost",
        [make_worker_with_cost("Mixed", "+100"), make_worker_with_cost("Idle", 5)],
    ),
    "busy below idle": (
        "inverted_cost",
        [make_pod_with_cost(-10, BUSY), make_pod_with_cost(100, IDLE), make_pod_with_cost(None, BUSY)],
    ),
    "a cost that outranks the deadline": (
        "inverted_cost",
        [make_worker_with_cost("Mixed", 1, deadline=TOMORROW), make_worker_with_cost("Idle", 2)],
    ),
    "Kubernetes' key on a NodeSet": (
        "cost_ignored",
        [make_worker_with_cost("Mixed", 100, key=COST), make_worker_with_cost("Idle", -10, key=COST)],
    ),
    "Slinky's key on a ReplicaSet": (
        "cost_ignored",
        [make_pod_with_cost(c, key=SLINKY + "pod-deletion-cost") for c in (1, 2)],
    ),
    "a misspelt key": (
        "cost_ignored",
        [make_pod_with_cost(c, key="controller.kubernetes.io/pod-delete-cost") for c in (1, 2)],
    ),
    "a label for an annotation": ("cost_ignored", [make_pod_with_cost(labels={COST: c}) for c in ("1", "2")]),
    "the wrong key beside a template's": (
        "cost_ignored",
        [make_worker_with_cost("Idle", 1, annotations={COST: c}) for c in "12"],
    ),
    "a StatefulSet": ("cost_ignored", [make_pod_with_cost(cost, owner=STATEFUL_SET) for cost in (-100, 0, 100)]),
    "an unfamiliar owner": (
        "unknown",
        [make_pod_with_cost(1, BUSY, owner=UNFAMILIAR), make_pod_with_cost(1, IDLE, owner=UNFAMILIAR)],
    ),
}

NEGATIVE_CASES = {
    "never opted in": [make_pod_with_cost(None, BUSY), make_pod_with_cost(None, IDLE)],
    "idle below busy": [make_pod_with_cost(100, BUSY), make_pod_with_cost(-10, IDLE)],
    "all busy": [make_pod_with_cost(100, BUSY), make_pod_with_cost(100, BUSY), make_pod_with_cost(None, BUSY)],
    "all idle": [make_pod_with_cost(100, IDLE), make_pod_with_cost(100, IDLE)],
    "busyness unknown": [
        make_pod_with_cost(100),
        make_pod_with_cost(100),
        make_pod_with_cost(None),
        make_pod_with_cost(5, IDLE),
    ],
    "a missing cost above the idle one": [make_pod_with_cost(None, BUSY), make_pod_with_cost(-10, IDLE)],
    "a missing cost below the busy one": [make_pod_with_cost(10, BUSY), make_pod_with_cost(None, IDLE)],
    "a new pod without its cost": [make_pod_with_cost(None, BUSY, since=RECENT_TIMESTAMP), make_pod_with_cost(5, IDLE)],
    "a terminating pod": [
        make_pod_with_cost(-10, BUSY, deletionTimestamp=RECENT_TIMESTAMP),
        make_pod_with_cost(5, IDLE),
    ],
    "a finished pod": [
        make_pod_with_cost(100, BUSY, ready=False, phase="Failed"),
        make_pod_with_cost(100, IDLE, ready=False, phase="Failed"),
    ],
    "an idle pod that goes first as it is not ready": [
        make_pod_with_cost(100, BUSY),
        make_pod_with_cost(100, IDLE, ready=False),
    ],
    "a rollout": [
        make_pod_with_cost(2, BUSY),
        make_pod_with_cost(1, IDLE),
        make_pod_with_cost(20, BUSY, owner=NEXT_REVISION),
        make_pod_with_cost(10, IDLE, owner=NEXT_REVISION),
    ],
    "a CloneSet's rollout": [
        make_pod_with_cost(1, BUSY | {"controller-revision-hash": "a"}, owner=CLONE_SET),
        make_pod_with_cost(5, IDLE | {"controller-revision-hash": "b"}, owner=CLONE_SET),
    ],
    "a NodeSet without costs": [
        make_worker_with_cost("Allocated", deadline=TOMORROW),
        make_worker_with_cost("Mixed"),
        make_worker_with_cost("Idle"),
    ],
    "a NodeSet whose deadlines break the tie": [
        make_worker_with_cost("Allocated", 1, deadline=TOMORROW),
        make_worker_with_cost("Idle", 1),
    ],
    "a NodeSet with both keys": [
        make_worker_with_cost(s, c, annotations={COST: c}) for s, c in (("Mixed", "9"), ("Idle", "1"))
    ],
    "a NodeSet with a pod on each node": [
        make_worker_with_cost("Mixed", 1, labels=PER_NODE),
        make_worker_with_cost("Idle", 2, labels=PER_NODE),
    ],
    "one ignored cost on pods that are all busy": [make_pod_with_cost(1, BUSY, owner=STATEFUL_SET)] * 2,
    "a DaemonSet": [make_pod_with_cost(1, BUSY, owner=DAEMON_SET), make_pod_with_cost(2, IDLE, owner=DAEMON_SET)],
    "bare pods": [make_pod_with_cost(1, BUSY, owner=None), make_pod_with_cost(2, IDLE, owner=None)],
    "an unfamiliar owner with fitting costs": [
        make_pod_with_cost(2, BUSY, owner=UNFAMILIAR),
        make_pod_with_cost(1, IDLE, owner=UNFAMILIAR),
    ],
    "a note about costs": [
        make_pod_with_cost(None, labels, annotations={"x.io/manages-deletion-cost": "true"}) for labels in (BUSY, IDLE)
    ],
}


@pytest.mark.parametrize(("cause", "pods"), UNSAFE.values(), ids=UNSAFE)
def test_an_unsafe_workload_has_one_cause(cause, pods):
    harness = create_scale_in_harness(pods, settings=BY_LABEL)
    assert get_problem_causes(harness) == {cause}
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["workload"], finding["severity"]) == (cause, "frames", "warning")
    assert finding["count"] == harness.scrape().get_value("gpustall_scale_in_exposed_pods") > 0


@pytest.mark.parametrize("pods", NEGATIVE_CASES.values(), ids=NEGATIVE_CASES)
def test_a_negative_case_has_no_finding(pods):
    harness = create_scale_in_harness(pods, settings=BY_LABEL)
    assert harness.get_findings() == []
    assert get_problem_causes(harness) == set()
    assert harness.scrape().get_value("gpustall_scale_in_workloads", verdict="unsafe") == 0


def test_a_new_pod_counts_once_its_grace_is_over_though_nothing_changed():
    harness = create_scale_in_harness(NEGATIVE_CASES["a new pod without its cost"], settings=BY_LABEL)
    assert get_problem_causes(harness) == set()
    harness.clock.advance(120)
    assert get_problem_causes(harness) == {"missing_cost"}


def test_the_finding_states_what_goes_first_and_why():
    (finding,) = create_scale_in_harness(
        [make_pod_with_cost(5, IDLE), make_pod_with_cost(None, BUSY), make_pod_with_cost(9, BUSY)], settings=BY_LABEL
    ).get_findings()
    assert finding["summary"].startswith("Deployment render/frames: a scale-in can remove 1 busy pod before")
    assert finding["objects"] == ["Pod/render/frames-1", "Pod/render/frames-0", "Pod/render/frames-2"]
    assert finding["evidence"][1:3] == ["1. frames-1: busy, no cost (counts as 0)", "2. frames-0: idle, cost 5"]


def test_an_ignored_cost_names_the_key_to_use():
    (finding,) = create_scale_in_harness(UNSAFE["Kubernetes' key on a NodeSet"][1]).get_findings()
    assert f"Write the cost to the annotation {SLINKY}pod-deletion-cost." in finding["remedy"]


def test_two_unsafe_revisions_are_one_finding():
    pods = [make_pod_with_cost(1, labels, owner=NEXT_REVISION) for labels in (BUSY, BUSY, IDLE)] + [
        make_pod_with_cost(1, BUSY),
        make_pod_with_cost(1, IDLE),
    ]
    harness = create_scale_in_harness(pods, settings=BY_LABEL)
    (finding,) = harness.get_findings()
    assert "ReplicaSet frames-77c9" in finding["evidence"][0]
    assert harness.scrape().get_value("gpustall_scale_in_exposed_pods") == 3


@pytest.mark.parametrize(
    ("field", "texts", "busy", "idle"),
    [
        ("busy_labels", ["state=work"], {"labels": {"state": "work"}}, {"labels": {"state": "rest"}}),
        ("idle_labels", ["state=rest"], {"labels": {"state": "work"}}, {"labels": {"state": "rest"}}),
        ("busy_labels", ["s=load", "s=work"], {"labels": {"s": "work"}}, {"labels": {"s": "rest"}}),
        ("busy_labels", ["example.com/job"], {"labels": {"example.com/job": "7"}}, {}),
        ("idle_labels", ["resting"], {}, {"labels": {"resting": ""}}),
        ("busy_conditions", ["Work"], {"conditions": {"Work": True}}, {"conditions": {"Work": False}}),
        ("idle_conditions", ["Rest"], {"conditions": {"Rest": False}}, {"conditions": {"Rest": True}}),
    ],
)
def test_settings_define_what_is_busy(field, texts, busy, idle):
    settings = ScaleInSettings(**{field: tuple(map(LABEL_RULE.parse, texts) if "labels" in field else texts)})
    assert get_problem_causes(
        create_scale_in_harness([make_pod_with_cost(1, **busy), make_pod_with_cost(2, **idle)], settings=settings)
    ) == {"inverted_cost"}
    assert (
        get_problem_causes(
            create_scale_in_harness([make_pod_with_cost(2, **busy), make_pod_with_cost(1, **idle)], settings=settings)
        )
        == set()
    )


def test_with_a_value_for_busy_and_one_for_idle_a_third_is_neither():
    settings = ScaleInSettings(busy_labels=(LABEL_RULE.parse("s=work"),), idle_labels=(LABEL_RULE.parse("s=rest"),))
    scrape = create_scale_in_harness(
        [make_pod_with_cost(1, {"s": value}) for value in ("work", "starting")], settings=settings
    ).scrape()
    assert (scrape.get_value("gpustall_scale_in_busy_pods"), scrape.get_value("gpustall_scale_in_idle_pods")) == (1, 0)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="not a label"):
        LABEL_RULE.parse("busy in (a, b)")
    with pytest.raises(SettingsError, match="Work as meaning both"):
        CollectorHarness(
            ScaleInCollector, settings=[ScaleInSettings(busy_conditions=("Work",), idle_conditions=("Work",))]
        )
