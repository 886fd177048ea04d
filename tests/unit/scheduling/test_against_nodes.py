"""Checks a pod's spec against the Node objects."""

import pytest

from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU, make_node_affinity, make_taint
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_shortage,
    is_stuck,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

TAINTED = "node(s) had untolerated taint(s)"
NO_MATCH = "node(s) didn't match Pod's node affinity/selector"
TWO_GPU_NODES = [make_worker_node("g1", gpus=8), make_worker_node("g2", gpus=8)]


def make_gpu_pod(count):
    return make_pending_pod("p", format_unschedulable_message(2, f"2 Insufficient {GPU}"), requests={GPU: count})


def test_the_label_that_no_node_has_is_named_with_the_values_in_use():
    nodes = [make_worker_node("a", labels={"gpu": "h100", "zone": "1"}), make_worker_node("b", labels={"gpu": "a100"})]
    finding = get_only_finding(
        create_scheduling_harness(
            nodes,
            make_pending_pod(
                "p", format_unschedulable_message(2, f"2 {NO_MATCH}"), nodeSelector={"gpu": "H100", "zone": "1"}
            ),
        )
    )
    assert finding["summary"].endswith("no node has the label gpu=H100.")
    assert "Nodes have these values of gpu: a100, h100." in finding["evidence"]
    assert "to gpu=h100" in finding["remedy"]
    assert "kubectl label" not in finding["remedy"]


@pytest.mark.parametrize(("labels", "advised"), [({}, True), ({"pool": "inference"}, False)])
def test_a_label_is_only_ever_added_since_others_may_select_on_its_value(labels, advised):
    waiting = make_pending_pod("p", format_unschedulable_message(1, f"1 {NO_MATCH}"), nodeSelector={"pool": "training"})
    remedy = get_only_finding(create_scheduling_harness([make_worker_node("a", labels=labels)], waiting))["remedy"]
    assert ("kubectl label node/a pool=training" in remedy) == advised
    assert "--overwrite" not in remedy


def test_a_label_that_describes_the_node_is_never_advised():
    waiting = make_pending_pod(
        "p", format_unschedulable_message(1, f"1 {NO_MATCH}"), nodeSelector={"kubernetes.io/arch": "arm64"}
    )
    assert (
        "kubectl label" not in get_only_finding(create_scheduling_harness([make_worker_node("a")], waiting))["remedy"]
    )


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ([[("rank", "Gt", "4")]], True),
        ([[("rank", "Gt", "5")]], False),
        ([[("rank", "Lt", "x")]], False),
        ([[("other", "NotIn", "1")]], True),
        ([[("rank", "NotIn", "5")]], False),
        ([[("rank", "Exists"), ("other", "DoesNotExist")]], True),
        ([[("other", "Exists")], [("rank", "In", "1", "5")]], True),
        ([[]], False),
        ([], False),
    ],
)
def test_affinity_is_read_as_the_scheduler_reads_it(terms, matches):
    nodes = [make_worker_node("a", labels={"rank": "5"}, cordoned=True)]
    waiting = make_pending_pod(
        "p", format_unschedulable_message(1, "1 node(s) were unschedulable"), affinity=make_node_affinity(*terms)
    )
    assert get_only_finding(create_scheduling_harness(nodes, waiting))["cause"] == (
        "cordoned" if matches else "node_affinity"
    )


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "tier", "value": "3"}, True),
        ({"key": "tier", "value": "4"}, False),
        ({"key": "tier", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "tier", "operator": "Gt", "value": "2"}, True),
        ({"key": "tier", "operator": "Lt", "value": "2"}, False),
    ],
)
def test_tolerations_are_read_as_the_scheduler_reads_them(toleration, tolerates):
    nodes = [make_worker_node("a", taints=[make_taint("tier", "3"), make_taint("soft", effect="PreferNoSchedule")])]
    waiting = make_pending_pod(
        "p", format_unschedulable_message(1, "1 Insufficient cpu"), requests={"cpu": 99}, tolerations=[toleration]
    )
    assert get_only_finding(create_scheduling_harness(nodes, waiting))["cause"] == (
        "insufficient_cpu" if tolerates else "taint"
    )


def test_a_pod_whose_own_pool_is_cordoned_is_not_sent_to_other_pools():
    nodes = [
        make_worker_node("mine", cordoned=True),
        *(make_worker_node(f"theirs-{n}", taints=[make_taint("team", "b")]) for n in range(3)),
    ]
    harness = create_scheduling_harness(
        nodes, make_pending_pod("p", format_unschedulable_message(4, "1 node(s) were unschedulable", f"3 {TAINTED}"))
    )
    assert get_only_finding(harness)["cause"] == "cordoned"
    assert harness.scrape().get_label_values("gpustall_unschedulable_wanted_node_info", "node") == {"mine"}
    assert harness.diagnose().findings[0].related_nodes == {"mine"}


def test_the_only_large_node_being_down_is_not_a_request_too_large():
    nodes = [
        make_worker_node("small", gpus=4),
        make_worker_node("large", gpus=8, taints=[make_taint("node.kubernetes.io/not-ready")]),
    ]
    finding = get_only_finding(create_scheduling_harness(nodes, make_gpu_pod(8)))
    assert finding["cause"] == "node_not_ready"
    assert "tolerat" not in "".join(step["command"] for step in finding["steps"])


@pytest.mark.parametrize(
    ("requested", "used", "kind"), [(16, 0, "too_large"), (4, 6, "fragmented"), (4, 7, "full"), (1, 8, "full")]
)
def test_the_three_kinds_of_shortage_are_told_apart(requested, used, kind):
    others = [make_running_pod(f"on-{name}", name, {GPU: used}) for name in ("g1", "g2")]
    harness = create_scheduling_harness(TWO_GPU_NODES, make_gpu_pod(requested), *others)
    assert get_shortage(harness) == kind
    assert is_stuck(harness) == (kind == "too_large")
    assert get_only_finding(harness)["severity"] == ("warning" if kind == "too_large" else "info")


def test_capacity_that_daemon_sets_hold_never_comes_free():
    waiting = make_pending_pod(
        "p", format_unschedulable_message(1, "1 Insufficient cpu"), requests={"cpu": 8}, owner="StatefulSet/db"
    )
    harness = create_scheduling_harness(
        [make_worker_node("a")], waiting, make_running_pod("agent", "a", {"cpu": "200m"}, owner="DaemonSet/agent")
    )
    assert get_shortage(harness) == "too_large"
    assert '"cpu":"7800m"' in get_only_finding(harness)["remedy"]


@pytest.mark.parametrize("namespaces", [(), ("ml",)], ids=["all pods", "one namespace"])
def test_gpu_nodes_that_lack_cpu_outweigh_the_many_nodes_without_gpus(namespaces):
    nodes = [make_worker_node("g", gpus=8), *(make_worker_node(f"c{n}") for n in range(3))]
    message = format_unschedulable_message(4, "1 Insufficient cpu", f"3 Insufficient {GPU}")
    pods = make_pending_pod("p", message, requests={GPU: 1, "cpu": 4}), make_running_pod("hog", "g", {"cpu": 6})
    assert (
        get_only_finding(create_scheduling_harness(nodes, *pods, namespaces=namespaces))["cause"] == "insufficient_cpu"
    )


def test_a_taken_port_on_the_gpu_node_outweighs_nodes_without_gpus():
    message = format_unschedulable_message(
        2, f"1 Insufficient {GPU}", "1 node(s) didn't have free ports for the requested pod ports"
    )
    assert (
        get_only_finding(
            create_scheduling_harness(
                [make_worker_node("g", gpus=8), make_worker_node("c")],
                make_pending_pod("p", message, requests={GPU: 1}),
            )
        )["cause"]
        == "host_port"
    )


def test_anti_affinity_is_not_stuck_while_another_node_only_lacks_capacity():
    message = format_unschedulable_message(2, "1 Insufficient cpu", "1 node(s) didn't match pod anti-affinity rules")
    harness = create_scheduling_harness(
        [make_worker_node("a"), make_worker_node("b")],
        make_pending_pod("p", message, requests={"cpu": 4}),
        make_running_pod("hog", "b", {"cpu": 8}),
    )
    assert get_only_finding(harness)["cause"] == "pod_anti_affinity"
    assert not is_stuck(harness)


def test_a_resource_that_an_extender_hands_out_is_not_checked_against_nodes():
    waiting = make_pending_pod(
        "p", format_unschedulable_message(2, "2 NodeUnfitPod"), requests={GPU: 1, "nvidia.com/gpumem": 3000}
    )
    assert get_only_finding(create_scheduling_harness(TWO_GPU_NODES, waiting))["cause"] == "unknown"


def test_with_pods_out_of_view_a_shortage_is_neither_full_nor_fragmented():
    pods = make_gpu_pod(4), make_running_pod("a", "g1", {GPU: 8}), make_running_pod("b", "g2", {GPU: 8})
    from_files = create_scheduling_harness(TWO_GPU_NODES, *pods, is_continuous=False)
    from_files.snapshot.get_store(PODS).is_complete = False
    for harness in (create_scheduling_harness(TWO_GPU_NODES, *pods, namespaces=("ml",)), from_files):
        assert get_only_finding(harness)["cause"] == "insufficient_gpu"
        assert get_shortage(harness) == ""
        assert not is_stuck(harness)


def test_a_subset_of_nodes_prove_no_node_missing():
    harness = create_scheduling_harness(
        [make_worker_node("a")], make_pending_pod("p", nodeName="b"), is_continuous=False
    )
    harness.snapshot.get_store(NODES).is_complete = False
    assert harness.get_findings() == []


def test_the_cause_follows_the_nodes_though_the_message_stays():
    pool = {"pool": "x"}
    harness = create_scheduling_harness(
        [make_worker_node("a"), make_worker_node("b")],
        make_pending_pod("p", format_unschedulable_message(2, f"2 {NO_MATCH}"), nodeSelector=pool),
    )
    assert get_only_finding(harness)["cause"] == "node_selector"
    harness.put(NODES, make_worker_node("a", labels=pool, taints=[make_taint("team")]))
    assert get_only_finding(harness)["cause"] == "taint"
    harness.put(NODES, make_worker_node("a", labels=pool))
    assert not is_stuck(harness)
    harness.delete(NODES, make_worker_node("a"))
    assert is_stuck(harness)
    harness.fail(NODES, SourceState.FORBIDDEN)
    harness.clock.advance(3600)
    assert "message alone" in get_only_finding(harness)["evidence"][0]


def test_the_kind_of_shortage_follows_the_pods_and_the_finding_keeps_its_id():
    leaving = make_running_pod("c", "g2", {GPU: 3})
    harness = create_scheduling_harness(
        TWO_GPU_NODES,
        make_gpu_pod(4),
        make_running_pod("a", "g1", {GPU: 6}),
        make_running_pod("b", "g2", {GPU: 5}),
        leaving,
    )
    before = get_only_finding(harness)["id"]
    assert get_shortage(harness) == "full"
    harness.put(PODS, leaving | {"status": {"phase": "Succeeded"}})
    assert get_shortage(harness) == "fragmented"
    assert get_only_finding(harness)["id"] == before


def test_a_gpu_node_that_is_down_and_offers_none_is_the_cause():
    down = make_worker_node("g", gpus=8, taints=[make_taint("node.kubernetes.io/not-ready")])
    down["status"]["allocatable"] = down["status"]["capacity"] | {GPU: "0"}
    assert (
        get_only_finding(create_scheduling_harness([down, make_worker_node("c")], make_gpu_pod(1)))["cause"]
        == "node_not_ready"
    )
    down["spec"]["taints"] = []
    finding = get_only_finding(create_scheduling_harness([down, make_worker_node("c")], make_gpu_pod(1)))
    assert finding["cause"] == "insufficient_gpu"
    assert "g offers 0 of its 8 GPUs" in finding["summary"]


@pytest.mark.parametrize(("used", "stuck"), [(8, False), (0, True)])
def test_a_taken_port_on_full_nodes_is_not_stuck(used, stuck):
    message = format_unschedulable_message(1, "1 node(s) didn't have free ports for the requested pod ports")
    harness = create_scheduling_harness(
        [make_worker_node("g", gpus=8)],
        make_pending_pod("p", message, requests={GPU: 8}),
        make_running_pod("job", "g", {GPU: used}),
    )
    assert get_only_finding(harness)["cause"] == "host_port"
    assert is_stuck(harness) == stuck


def test_among_many_nodes_the_remedy_names_the_first_that_suits_the_pod():
    nodes = [make_worker_node(f"n{n:03}", cordoned=n < 7) for n in reversed(range(100))]
    harness = create_scheduling_harness(
        nodes, make_pending_pod("p", format_unschedulable_message(100, f"93 {NO_MATCH}"), nodeSelector={"pool": "x"})
    )
    assert "node/n007" in get_only_finding(harness)["remedy"]
    harness.delete(NODES, make_worker_node("n007"))
    assert "node/n008" in get_only_finding(harness)["remedy"]


def test_a_subset_of_pods_can_show_the_resource_that_volcano_does_not_name():
    waiting = make_pending_pod(
        "p", "all nodes are unavailable: 1 node(s) resource fit failed.", requests={GPU: 1, "cpu": 4}
    )
    harness = create_scheduling_harness(
        [make_worker_node("g", gpus=8)], waiting, make_running_pod("hog", "g", {"cpu": 6}), is_continuous=False
    )
    harness.snapshot.get_store(PODS).is_complete = False
    assert (get_only_finding(harness)["cause"], get_shortage(harness)) == ("insufficient_cpu", "")
