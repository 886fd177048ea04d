"""Pods that wait for GPUs which are out of service, held by idle pods, or held by their own rollout."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_owner_reference,
    make_pod_status,
    make_running_state,
    make_taint,
    make_terminated_state,
    make_waiting_state,
)
from tests.support.harness import CollectorHarness
from tests.support.scheduling_builders import (
    CREATED,
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_outlook,
    get_shortage,
    is_stuck,
    join_commands,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)


def make_degraded_node(name, gpus, *, capacity=8, **options):
    node = make_worker_node(name, gpus=capacity, **options)
    node["status"]["allocatable"] = node["status"]["capacity"] | {GPU: str(gpus)}
    return node


def make_not_ready_node(name):
    node = make_worker_node(name, gpus=8, taints=[make_taint("node.kubernetes.io/unreachable")])
    node["status"]["conditions"] = [make_condition("Ready", "Unknown")]
    return node


OUTAGES = {
    "one GPU unhealthy": lambda name: make_degraded_node(name, 7),
    "plugin gone": lambda name: make_degraded_node(name, 0, capacity=0, labels={f"{GPU}.count": "8"}),
    "not ready": make_not_ready_node,
    "cordoned": lambda name: make_worker_node(name, gpus=8, cordoned=True),
    "health taint": lambda name: make_worker_node(
        name, gpus=8, taints=[make_taint("nvidia.com/gpu-unhealthy", "xid-79")]
    ),
}
parametrize_outages = pytest.mark.parametrize("make_broken_node", OUTAGES.values(), ids=OUTAGES)


def make_gpu_pod(gpus, name="p", **options):
    return make_pending_pod(
        name, format_unschedulable_message(1, f"1 Insufficient {GPU}"), requests={GPU: gpus}, **options
    )


def make_busy_pool(size, owner=None):
    names = [f"busy-{n:02}" for n in range(size)]
    return [make_worker_node(name, gpus=8) for name in names], [
        make_running_pod(f"on-{name}", name, {GPU: 8}, owner=owner) for name in names
    ]


def make_stuck_pod(gpus, node_name, reason, name="holder", *, init_state=None):
    """Returns a pod whose container waits for `reason`. `init_state` is the state of its init container."""
    status = make_pod_status(
        "Pending",
        containers=[make_container_status(state=make_waiting_state(reason))],
        initContainerStatuses=init_state and [make_container_status("init", state=init_state)],
    )
    return make_pending_pod(name, requests={GPU: gpus}, node=node_name) | {"status": status}


@parametrize_outages
@pytest.mark.parametrize("can_end", [False, True])
def test_a_pool_that_is_mostly_broken_is_not_full_and_the_node_is_the_cause(make_broken_node, can_end):
    nodes, running_pods = make_busy_pool(1, owner=None if can_end else "StatefulSet/web")
    objects = {
        NODES: [*nodes, make_broken_node("bad-0"), make_broken_node("bad-1")],
        PODS: [*running_pods, make_gpu_pod(8, owner="StatefulSet/train")],
    }
    harness = CollectorHarness(SchedulingCollector, CapacityCollector, objects=objects, is_continuous=False)
    findings = {finding["id"]: finding for finding in harness.get_findings()}
    (finding,) = (finding for finding in findings.values() if finding["collector"] == "scheduling")
    assert (get_shortage(harness), is_stuck(harness)) == ("unavailable", not can_end)
    assert ("Waiting helps, and repairing these nodes would start it now" in finding["summary"]) is can_end
    assert findings[finding["caused_by"]]["node"].startswith("bad-")
    assert "patch" not in join_commands(finding)
    awaited_nodes = harness.scrape().get_label_values("gpustall_unschedulable_wanted_node_info", "node")
    assert awaited_nodes == (set() if can_end else {"bad-0", "bad-1"})


@parametrize_outages
def test_one_bad_node_in_a_large_busy_pool_leaves_the_queue_queueing(make_broken_node):
    nodes, running_pods = make_busy_pool(19)
    harness = create_scheduling_harness(
        [*nodes, make_broken_node("bad")], *running_pods, *(make_gpu_pod(8, f"p{n}") for n in range(10))
    )
    assert (get_shortage(harness), is_stuck(harness)) == ("full", False)
    finding = get_only_finding(harness)
    assert "1 node of 20" in finding["evidence"][0]
    assert "out of service: bad" in finding["summary"]
    assert finding["summary"].endswith("Waiting helps, and repairing these nodes would start it now.")
    assert join_commands(finding).split() == ["kubectl", "describe", "node", "bad"]


def test_two_nodes_that_lack_a_gpu_in_a_large_pool_are_not_fragmentation():
    nodes, running_pods = make_busy_pool(10)
    broken_nodes = [make_degraded_node(f"bad-{index}", 7) for index in range(2)]
    harness = create_scheduling_harness(nodes + broken_nodes, *running_pods, make_gpu_pod(8))
    assert (get_shortage(harness), get_outlook(harness)) == ("unavailable", "queued")
    assert "bin-pack" not in get_only_finding(harness)["remedy"]


def test_one_bad_node_in_a_large_pool_of_services_is_the_cause():
    nodes, running_pods = make_busy_pool(19, owner="StatefulSet/web")
    harness = create_scheduling_harness([*nodes, make_degraded_node("bad", 7)], *running_pods, make_gpu_pod(8))
    assert (get_shortage(harness), is_stuck(harness)) == ("unavailable", True)


def test_a_broken_node_that_the_pod_could_not_use_anyway_is_not_the_cause():
    nodes, running_pods = make_busy_pool(1)
    reserved = make_degraded_node("theirs", 7, taints=[make_taint("team", "b")])
    assert (
        get_shortage(
            create_scheduling_harness(
                [*nodes, reserved, make_degraded_node("small", 3, capacity=4)], *running_pods, make_gpu_pod(8)
            )
        )
        == "full"
    )


def test_a_request_is_never_lowered_to_fit_a_broken_node():
    harness = create_scheduling_harness([make_degraded_node("g", 7)], make_gpu_pod(8, owner="StatefulSet/train"))
    assert "patch" not in join_commands(get_only_finding(harness))
    harness.put(PODS, make_gpu_pod(16, owner="StatefulSet/train"))
    assert get_shortage(harness) == "too_large"
    assert f'"{GPU}":"8"' in join_commands(get_only_finding(harness))


def test_the_diagnosis_follows_the_repair():
    harness = create_scheduling_harness(
        [make_degraded_node("g", 7)], make_running_pod("job", "g", {GPU: 1}), make_gpu_pod(8)
    )
    assert get_shortage(harness) == "unavailable"
    harness.put(NODES, make_worker_node("g", gpus=8))
    assert (get_shortage(harness), is_stuck(harness)) == ("full", False)


def test_a_gang_that_needs_a_broken_node_is_not_too_large():
    members = [make_gpu_pod(8, f"w{n}", gang="job") for n in range(2)]
    members[0]["status"]["conditions"][0]["message"] = "Pod ml/w0 can possibly be assigned to good"
    harness = create_scheduling_harness([make_worker_node("good", gpus=8), make_degraded_node("bad", 7)], *members)
    assert get_shortage(harness) == "unavailable"


def test_a_node_that_has_just_joined_is_not_a_fault_until_it_has_had_time():
    joining = make_worker_node("new", labels={f"{GPU}.present": "true"})
    joining["metadata"]["creationTimestamp"] = CREATED
    harness = create_scheduling_harness([joining], make_gpu_pod(8), now=CREATED)
    assert not is_stuck(harness)
    harness.clock.advance(3600)
    assert get_shortage(harness) == "unavailable"


@pytest.mark.parametrize("state", ["health taint", "health condition", "upgrade"])
def test_a_faulty_node_is_never_opened_to_the_pod(state):
    faulty = OUTAGES["health taint" if state == "health taint" else "cordoned"]("g")
    if state == "health condition":
        faulty["status"]["conditions"].append(make_condition("GpuMemWatch", message="XID 31"))
    if state == "upgrade":
        faulty["metadata"]["labels"]["nvidia.com/gpu-driver-upgrade-state"] = "drain-required"
    finding = get_only_finding(create_scheduling_harness([faulty], make_gpu_pod(1, owner="StatefulSet/serve")))
    assert join_commands(finding).split() == ["kubectl", "describe", "node", "g"]


def test_a_health_taint_in_a_message_alone_is_not_to_be_tolerated():
    waiting = make_pending_pod(
        "p", format_unschedulable_message(1, "1 node(s) had untolerated taint {nvidia.com/gpu-unhealthy: xid-79}")
    )
    assert "patch" not in join_commands(get_only_finding(create_scheduling_harness(None, waiting)))


def test_the_taint_that_keeps_other_pods_off_gpu_nodes_is_tolerated_and_not_removed():
    finding = get_only_finding(
        create_scheduling_harness([make_worker_node("g", gpus=8, taints=[make_taint(GPU, "present")])], make_gpu_pod(1))
    )
    assert "tolerations" in join_commands(finding)
    assert "kubectl taint" not in join_commands(finding)


@pytest.mark.parametrize(
    ("reason", "grace_seconds", "early_shortage"),
    [
        ("ImagePullBackOff", 120, "held"),
        ("CreateContainerConfigError", 120, "held"),
    ],
)
def test_gpus_are_held_once_their_pod_has_failed_to_start_for_long_enough(reason, grace_seconds, early_shortage):
    harness = create_scheduling_harness(
        [make_worker_node("g", gpus=8)], make_stuck_pod(8, "g", reason), make_gpu_pod(1), now=CREATED
    )
    harness.clock.advance(grace_seconds - 1)
    assert (get_shortage(harness), is_stuck(harness)) == (early_shortage, False)
    harness.clock.advance(1)
    assert (get_shortage(harness), is_stuck(harness)) == ("held", True)
    assert f"ml/holder ({reason})" in get_only_finding(harness)["summary"]
    assert harness.diagnose().findings[0].blames == {"Pod/ml/holder"}
    assert "delete" not in join_commands(get_only_finding(harness))
    harness.put(PODS, make_running_pod("holder", "g", {GPU: 8}))
    assert get_shortage(harness) == "full"


def list_linked_nodes(nodes, *pods):
    (finding,) = create_scheduling_harness(nodes, *pods).diagnose().findings
    return sorted(reference.removeprefix("Node//") for reference in finding.blames)


@parametrize_outages
def test_only_the_broken_nodes_of_the_pods_pool_are_blamed(make_broken_node):
    nodes = [make_broken_node(name) for name in ("a-0", "a-1", "b-0")]
    for node in nodes:
        node["metadata"]["labels"]["pool"] = node["metadata"]["name"][0]
    assert list_linked_nodes(nodes, make_gpu_pod(8, nodeSelector={"pool": "a"})) == ["a-0", "a-1"]


@parametrize_outages
def test_a_broken_node_that_is_reserved_for_another_team_is_not_blamed(make_broken_node):
    node = make_broken_node("g")
    node["spec"]["taints"] = [*node["spec"].get("taints", ()), make_taint("team", "red")]
    assert list_linked_nodes([node], make_gpu_pod(8)) == []


@parametrize_outages
@pytest.mark.parametrize("requests", [{GPU: 16}, {"amd.com/gpu": 1}])
def test_a_broken_node_whose_repair_would_not_help_is_not_blamed(make_broken_node, requests):
    message = format_unschedulable_message(1, f"1 Insufficient {next(iter(requests))}")
    assert list_linked_nodes([make_broken_node("g")], make_pending_pod("p", message, requests=requests)) == []


def test_cordoned_nodes_do_not_displace_a_faulty_one_among_the_blamed():
    nodes = [*(make_worker_node(f"a-{n}", gpus=8, cordoned=True) for n in range(9)), make_degraded_node("z", 7)]
    busy_nodes, running_pods = make_busy_pool(1)
    assert "z" in list_linked_nodes(nodes + busy_nodes, make_gpu_pod(8), *running_pods)


def test_a_crash_loop_holds_its_gpus_between_exits_too_until_it_recovers():
    crash = make_terminated_state(started="2026-01-05T11:55:00Z", finished="2026-01-05T11:55:05Z")
    state = {"state": make_running_state("2026-01-05T11:59:58Z"), "lastState": crash}
    looping = make_running_pod("holder", "g", {GPU: 8})
    looping["status"]["containerStatuses"] = [make_container_status(ready=True, restartCount=9, **state)]
    looping["status"]["conditions"] = [make_condition("Ready")]
    harness = create_scheduling_harness([make_worker_node("g", gpus=8)], looping, make_gpu_pod(8))
    assert get_shortage(harness) == "held"
    harness.clock.advance(240)
    assert get_shortage(harness) == "full"


def test_an_init_container_at_work_holds_nothing_idle():
    downloading = make_stuck_pod(8, "g", "PodInitializing", init_state={"running": {}})
    assert (
        get_shortage(create_scheduling_harness([make_worker_node("g", gpus=8)], downloading, make_gpu_pod(1))) == "full"
    )


@pytest.mark.parametrize(("deleted", "kind"), [("2026-01-05T11:45:00Z", "held"), ("2026-01-05T13:00:00Z", "full")])
def test_a_terminating_pod_is_idle_only_past_its_grace_period(deleted, kind):
    leaving = make_running_pod("old", "g", {GPU: 2})
    leaving["metadata"]["deletionTimestamp"] = deleted
    assert (
        get_shortage(
            create_scheduling_harness(
                [make_worker_node("g", gpus=8)], leaving, make_running_pod("job", "g", {GPU: 6}), make_gpu_pod(8)
            )
        )
        == kind
    )


def test_one_idle_pod_in_a_large_busy_pool_leaves_the_queue_queueing():
    nodes, running_pods = make_busy_pool(19)
    harness = create_scheduling_harness(
        [*nodes, make_worker_node("g", gpus=8)],
        *running_pods,
        make_stuck_pod(8, "g", "ImagePullBackOff"),
        make_gpu_pod(8),
    )
    assert (get_shortage(harness), is_stuck(harness)) == ("full", False)


def test_full_names_the_workloads_that_hold_the_gpus_and_fragmented_gives_the_numbers():
    nodes = [make_worker_node("g1", gpus=8), make_worker_node("g2", gpus=8)]
    running_pods = [make_running_pod(f"a-{n}", f"g{n}", {GPU: 2}, owner="Job/a") for n in (1, 2)]
    harness = create_scheduling_harness(nodes, *running_pods, make_gpu_pod(8))
    assert get_only_finding(harness)["summary"].endswith(
        "needs 8 GPUs on one node. 12 are free, at most 6 on any node."
    )
    harness.put(PODS, make_running_pod("b", "g1", {GPU: 6}))
    assert get_shortage(harness) == "full"
    assert get_only_finding(harness)["evidence"][0].endswith("held by pod ml/b (6, for 60m), job ml/a (4, for 60m).")


def set_revision(pod, revision, *, deployment="llm", ready=True):
    owner = make_owner_reference("apps/v1", "ReplicaSet", f"{deployment}-{revision}", uid="")
    pod["metadata"] |= {"ownerReferences": [owner], "labels": {"pod-template-hash": revision}}
    if pod["spec"].get("nodeName") and ready:
        pod["status"]["conditions"] = [make_condition("Ready")]
    return pod


def test_a_rollout_is_deadlocked_only_for_the_deployment_whose_old_pod_holds_the_gpus():
    old, new = set_revision(make_running_pod("old", "g", {GPU: 2}), "a"), set_revision(make_gpu_pod(2, "new"), "b")
    other = set_revision(make_gpu_pod(2, "other"), "b", deployment="other")
    findings = create_scheduling_harness([make_worker_node("g", gpus=2)], old, new, other).get_findings()
    assert {finding["workload"]: (finding["cause"], finding["outlook"]) for finding in findings} == {
        "llm": ("rollout_deadlock", "stuck"),
        "other": ("insufficient_gpu", "stuck"),
    }


@pytest.mark.parametrize("case", ["old pod is stopping", "new pod is starting", "another job will end", "scale-up"])
def test_a_rollout_that_can_move_on_is_not_deadlocked(case):
    nodes = [make_worker_node("g", gpus=2), make_worker_node("h", gpus=2)]
    first = set_revision(make_running_pod("first", "g", {GPU: 2}), "b" if case == "scale-up" else "a")
    second = set_revision(
        make_running_pod("second", "h", {GPU: 2}),
        "a" if case == "old pod is stopping" else "b",
        ready=case == "scale-up",
    )
    if case == "old pod is stopping":
        second["metadata"]["deletionTimestamp"] = "2026-01-05T12:00:30Z"
    if case == "another job will end":
        second = make_running_pod("job", "h", {GPU: 2})
    new_pod = set_revision(make_gpu_pod(2, "new"), "b")
    finding = get_only_finding(create_scheduling_harness(nodes, first, second, new_pod))
    assert (finding["cause"], finding["outlook"]) == ("insufficient_gpu", "stuck" if case == "scale-up" else "queued")


STATES = {
    **OUTAGES,
    "healthy": lambda name: make_worker_node(name, gpus=8),
    "no GPUs": make_worker_node,
    "changing MIG layout": lambda name: make_degraded_node(name, 4, labels={"nvidia.com/mig.config.state": "pending"}),
}
NAMES = st.sampled_from("abc")
CHANGES = st.one_of(
    st.tuples(
        st.just(NODES), st.builds(lambda state, name: STATES[state](name), st.sampled_from(sorted(STATES)), NAMES)
    ),
    st.tuples(
        st.just(PODS),
        st.builds(
            lambda gpus, node_name: make_running_pod(node_name, node_name, {GPU: gpus}), st.integers(0, 8), NAMES
        ),
    ),
    st.tuples(
        st.just(PODS),
        st.builds(
            lambda gpus, node_name: make_stuck_pod(gpus, node_name, "ErrImagePull", node_name), st.integers(1, 8), NAMES
        ),
    ),
)


@given(st.lists(CHANGES, max_size=8), st.sampled_from([1, 4, 8, 9]), st.integers(1, 3))
def test_diagnoses_that_followed_each_change_equal_those_of_a_fresh_start(changes, gpus, size):
    not_ready = f"pod group is not ready, {size} Pending, {size} minAvailable"
    waiting = [
        make_gpu_pod(gpus),
        *(make_pending_pod(f"w{n}", not_ready, requests={GPU: gpus}, gang="job") for n in range(size)),
    ]
    followed, fresh = (
        create_scheduling_harness([make_worker_node(name, gpus=8) for name in "abc"], *waiting) for _ in range(2)
    )
    for kind, changed in changes:
        followed.get_findings()
        for harness in (followed, fresh):
            harness.put(kind, changed)
    assert followed.get_findings() == fresh.get_findings()
    assert sum(finding["count"] for finding in fresh.get_findings()) == len(waiting)
