"""Cases where the objects contradict the scheduler's message, or show a cause that it omits."""

import pytest

from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS
from gpustall.domain.volume_claims import VOLUME_CLAIMS
from tests.support.builders import GPU, make_condition
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_outlook,
    get_shortage,
    is_stuck,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NO_MATCH = "node(s) didn't match Pod's node affinity/selector"
NOT_READY = "pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable"


@pytest.mark.parametrize("nodes_known", [True, False])
def test_counts_that_fall_short_of_the_total_give_no_cause(nodes_known):
    nodes = [make_worker_node("g", gpus=8, labels={"pool": "gpu"}), make_worker_node("c")]
    waiting = make_pending_pod(
        "p", format_unschedulable_message(2, f"1 {NO_MATCH}"), requests={GPU: 1}, nodeSelector={"pool": "gpu"}
    )
    finding = get_only_finding(create_scheduling_harness(nodes if nodes_known else None, waiting))
    assert (finding["cause"], finding["severity"]) == ("unknown", "warning")
    assert finding["summary"].endswith("fits on g.") == nodes_known


def test_a_shortage_despite_free_capacity_is_unknown_unless_the_capacity_is_reserved():
    full = format_unschedulable_message(1, f"1 Insufficient {GPU}")
    harness = create_scheduling_harness(
        [make_worker_node("g", gpus=8)],
        make_running_pod("agent", "g", {"cpu": 1}),
        make_pending_pod("p", full, requests={GPU: 8}),
    )
    assert get_only_finding(harness)["cause"] == "unknown"
    assert get_only_finding(harness)["summary"].endswith("fits on g.")
    urgent = make_pending_pod("urgent", full, requests={GPU: 8}, owner="StatefulSet/urgent")
    urgent["status"]["nominatedNodeName"] = "g"
    harness.put(PODS, urgent)
    assert {finding["outlook"] for finding in harness.get_findings()} == {"queued"}


def test_a_selector_that_now_matches_is_not_reported_to_match_nothing():
    waiting = make_pending_pod("p", format_unschedulable_message(1, f"1 {NO_MATCH}"), nodeSelector={"pool": "x"})
    assert (
        get_only_finding(create_scheduling_harness([make_worker_node("a", labels={"pool": "x"})], waiting))["cause"]
        == "unknown"
    )


@pytest.mark.parametrize(
    ("scheduler_name", "expected"),
    [
        ("vocalno", "volcano"),
        ("Volcano", "volcano"),
        ("volcano-scheduler", "volcano"),
        ("default-schedular", "default-scheduler"),
        ("kube-scheduler", "default-scheduler"),
        ("in-huose", "in-house"),
        ("gpu-scheduler", None),
        ("volcano", None),
    ],
)
def test_a_misspelt_scheduler_is_matched_to_a_real_one(scheduler_name, expected):
    placed = make_running_pod("placed", "a", {}, schedulerName="in-house")
    placed["status"]["conditions"] = [make_condition("PodScheduled", since="2026-01-05T11:30:00Z")]
    finding = get_only_finding(
        create_scheduling_harness(
            [make_worker_node("a")], placed, make_pending_pod("p", schedulerName=scheduler_name, owner="StatefulSet/db")
        )
    )
    assert finding["cause"] == "no_scheduler"
    assert (f'"schedulerName":"{expected}"' in finding["remedy"]) if expected else ("patch" not in finding["remedy"])


def test_a_claim_that_volcano_does_not_mention_is_named_while_it_is_missing():
    volumes = [{"persistentVolumeClaim": {"claimName": name}} for name in ("models", "dataset")]
    harness = create_scheduling_harness(
        [make_worker_node("a")], make_pending_pod("p", NOT_READY, gang="job", schedulerName="volcano", volumes=volumes)
    )
    harness.put(POD_GROUPS, {"metadata": {"name": "job", "namespace": "ml"}, "spec": {"minMember": 1}})
    assert get_only_finding(harness)["cause"] == "unknown"
    assert "models, dataset could not be checked" in get_only_finding(harness)["evidence"][0]
    harness.put(VOLUME_CLAIMS, {"metadata": {"name": "models", "namespace": "ml"}})
    assert get_only_finding(harness)["summary"].endswith("PersistentVolumeClaim dataset does not exist.")
    assert is_stuck(harness)
    harness.put(VOLUME_CLAIMS, {"metadata": {"name": "dataset", "namespace": "ml"}})
    assert get_only_finding(harness)["cause"] == "unknown"


FULL = format_unschedulable_message(4, f"4 Insufficient {GPU}")
WITH_PLACEMENTS = (
    "pod group is unschedulable, 0/1 placements are available, first placement status: minCount (4) cannot be "
    "satisfied: 3 scheduled, 0 remaining, pod group preemption: No preemption victims found for incoming preemptor"
)


@pytest.mark.parametrize(("nodes", "kind"), [(4, "full"), (3, "too_large")])
@pytest.mark.parametrize(
    "messages",
    [
        ["pod group is unschedulable"] * 3 + [FULL],
        ["minCount (4) cannot be satisfied: 3 scheduled, 0 remaining"] * 3 + [FULL],
        [WITH_PLACEMENTS] * 4,
    ],
)
def test_one_of_kubernetes_own_gangs_is_one_finding(messages, nodes, kind):
    gang = {"requests": {GPU: 8}, "schedulingGroup": {"podGroupName": "train"}, "owner": "StatefulSet/train"}
    members = [make_pending_pod(f"train-{n}", message, **gang) for n, message in enumerate(messages)]
    cluster = [make_worker_node(f"n{n}", gpus=8 if n < nodes else 0) for n in range(4)]
    harness = create_scheduling_harness(cluster, make_running_pod("other", "n0", {GPU: 8}), *members)
    assert (get_only_finding(harness)["count"], get_shortage(harness)) == (4, kind)
    assert harness.scrape().get_value("gpustall_scheduling_unfamiliar_message_pods") == 0


def test_an_extender_that_does_not_respond_will_not_be_waited_out():
    harness = create_scheduling_harness(
        [make_worker_node("a")], make_pending_pod("p", 'Post "http://127.0.0.1:32766/gpushare-scheduler/filter": EOF')
    )
    assert get_outlook(harness) == "stuck"


@pytest.mark.parametrize(
    ("tail", "is_quoted"),
    [
        (" preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.", False),
        (" no new claims to deallocate, preemption: 0/1 nodes are available: 1 Preemption is not helpful.", False),
        (" preemption: not eligible due to a terminating pod on the nominated node.", True),
    ],
)
def test_the_message_is_quoted_once_without_its_boilerplate(tail, is_quoted):
    message = format_unschedulable_message(1, "1 Insufficient cpu")
    quoted = [
        line
        for line in get_only_finding(create_scheduling_harness(None, make_pending_pod("p", message + tail)))["evidence"]
        if message in line
    ]
    assert quoted == [f"default-scheduler says: {message}{tail if is_quoted else ''}"]
