"""Outlooks that follow from the holders of nodes, gangs that block each other, and the pods to move."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.provisioning.collector import ProvisioningCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.domain.events import EVENTS
from gpustall.domain.hpas import HPAS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import JOBS
from tests.support.builders import GPU, make_container, make_event, make_object, make_object_reference
from tests.support.harness import CollectorHarness
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_outlook,
    is_stuck,
    join_commands,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

NO_GPUS = format_unschedulable_message(1, f"1 Insufficient {GPU}")
INDEX_LABEL, JOB_LABEL = "batch.kubernetes.io/job-completion-index", "batch.kubernetes.io/job-name"
KUBEFLOW = "training.kubeflow.org"


def make_nodes(names, **options):
    return [make_worker_node(name, gpus=8, **options) for name in names]


def make_waiting_pod(name="p", gpus=8, cpu=None, **options):
    return make_pending_pod(name, NO_GPUS, requests={GPU: gpus} | ({"cpu": cpu} if cpu else {}), **options)


def make_service_pod(node, gpus=8, name="web", **options):
    return make_running_pod(f"{name}-{node}", node, {GPU: gpus}, owner=f"StatefulSet/{name}", **options)


def make_gang(name, nodes, waiting_count, *, kind="Job", **options):
    """Returns a pod on each of `nodes`, and waiting pods. By default, they form an Indexed Job with a subdomain."""
    options = options or {"labels": {INDEX_LABEL: "0", JOB_LABEL: name}, "subdomain": name}
    return [
        *(make_running_pod(f"{name}-{node}", node, {GPU: 8}, owner=f"{kind}/{name}", **options) for node in nodes),
        *(make_waiting_pod(f"{name}-{index}", owner=f"{kind}/{name}", **options) for index in range(waiting_count)),
    ]


def get_outlooks(harness):
    return {finding["workload"]: finding["outlook"] for finding in harness.get_findings()}


def make_hpa(replicas):
    spec = {"scaleTargetRef": {"kind": "StatefulSet", "name": "web"}}
    return make_object(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", "ml", spec=spec, status={"currentReplicas": replicas}
    )


def test_outlook_follows_the_holders_as_they_change():
    harness = create_scheduling_harness(make_nodes("ab"), *map(make_service_pod, "ab"), make_waiting_pod())
    harness.put(HPAS)
    assert (get_outlook(harness), is_stuck(harness)) == ("stuck", True)
    harness.put(HPAS, make_hpa(2))
    assert (get_outlook(harness), get_only_finding(harness)["severity"]) == ("unknown", "info")
    harness.put(HPAS, make_hpa(1))
    assert get_outlook(harness) == "stuck"
    harness.put(PODS, make_service_pod("b", metadata={"deletionTimestamp": "2026-01-05T12:00:30Z"}))
    assert (get_outlook(harness), is_stuck(harness)) == ("queued", False)


def test_every_resource_is_checked():
    holders = [make_running_pod("job", "a", {GPU: 8}), make_running_pod("db", "a", {"cpu": 6}, owner="StatefulSet/db")]
    finding = get_only_finding(create_scheduling_harness(make_nodes("a"), *holders, make_waiting_pod(cpu=4)))
    assert finding["outlook"] == "stuck"
    assert finding["summary"].endswith("Work that does not end leaves too little cpu.")
    assert "cpu is held by statefulset ml/db (6" in finding["evidence"][0]


@pytest.mark.parametrize(("policy", "expected"), [(None, "queued"), ("Never", "stuck")])
def test_a_service_of_lower_priority_can_be_preempted_once_a_job_has_ended(policy, expected):
    holders = [make_service_pod("a", 4), make_running_pod("job", "a", {GPU: 4}, priority=10)]
    pod = make_waiting_pod(priority=10, preemptionPolicy=policy)
    assert get_outlook(create_scheduling_harness(make_nodes("a"), *holders, pod)) == expected


def test_a_node_that_is_coming_ends_a_deadlock():
    pods = [*make_gang("x", "ab", 1), *make_gang("y", "cd", 1)]
    harness = create_scheduling_harness(make_nodes("abcd"), *pods)
    target = make_object_reference("Pod", "x-0", "ml")
    harness.put(EVENTS, make_event(target, "TriggeredScaleUp", "pod triggered scale-up", first="2026-01-05T11:59:00Z"))
    assert get_outlooks(harness) == {"x": "queued", "y": "queued"}


def test_a_pool_at_its_maximum_size_is_the_cause_if_services_hold_it():
    message = "pod didn't trigger scale-up: 1 max node group size reached, 1 Insufficient nvidia.com/gpu"
    event = make_event(
        make_object_reference("Pod", "p", "ml"), "NotTriggerScaleUp", message, first="2026-01-05T11:50:00Z"
    )
    objects = {NODES: make_nodes("a"), PODS: [make_service_pod("a"), make_waiting_pod()], EVENTS: [event]}
    findings = CollectorHarness(SchedulingCollector, ProvisioningCollector, objects=objects).get_findings()
    assert [(f["cause"], f["outlook"]) for f in findings if not f["caused_by"]] == [("node_limit_reached", "stuck")]


def test_a_tenant_cannot_see_the_holders_but_can_see_that_a_gang_is_too_large():
    pods = [*make_gang("x", "ab", 1), make_waiting_pod(owner="Job/other", nodeSelector={"kubernetes.io/hostname": "c"})]
    nodes = [*make_nodes("c"), *make_nodes("ab", labels={"pool": "x"})]
    for pod in pods[:3]:
        pod["spec"]["nodeSelector"] = {"pool": "x"}
    harness = create_scheduling_harness(nodes, *pods, namespaces=("ml",))
    assert get_outlooks(harness) == {"x": "stuck", "other": "unknown"}


def test_a_service_needs_all_of_its_replicas_and_competes_with_a_job():
    replicas = [make_waiting_pod(f"web-{index}", owner="StatefulSet/web") for index in range(2)]
    holder, job = make_running_pod("job", "a", {GPU: 8}), make_waiting_pod(owner="Job/train")
    harness = create_scheduling_harness(make_nodes("a"), holder, job, *replicas)
    assert get_outlooks(harness) == {"web": "stuck", "train": "unknown"}
    assert "Only 1 of the 2 pods can start" in harness.get_findings()[0]["summary"]


@pytest.mark.parametrize(("gang_count", "expected"), [(2, "queued"), (3, "unknown")])
def test_a_backlog_is_queued_unless_its_gangs_can_deadlock(gang_count, expected):
    gangs = [pod for index in range(gang_count) for pod in make_gang(f"g{index}", "", 2)]
    jobs = [make_waiting_pod(f"j{index}", owner=f"Job/j{index}") for index in range(20)]
    harness = create_scheduling_harness(make_nodes("abc"), *make_gang("x", "abc", 0), *gangs, *jobs)
    assert {(finding["outlook"], finding["severity"]) for finding in harness.get_findings()} == {(expected, "info")}


def test_partial_gangs_that_can_still_deadlock_are_not_queued():
    pods = [*make_gang("x", "a", 1), *make_gang("y", "b", 2), make_running_pod("job", "c", {GPU: 8})]
    assert get_outlooks(create_scheduling_harness(make_nodes("abc"), *pods)) == {"x": "unknown", "y": "unknown"}


GANG_OPTIONS = {
    "Indexed Job": {},
    "JobSet": {"labels": {"jobset.sigs.k8s.io/jobset-name": "x"}},
    "MPIJob": {"kind": "MPIJob", "labels": {f"{KUBEFLOW}/job-name": "x"}},
    "LeaderWorkerSet": {"kind": "StatefulSet", "labels": {"leaderworkerset.sigs.k8s.io/group-key": "x"}},
    "RayCluster": {"kind": "RayCluster", "labels": {"ray.io/cluster": "x"}},
}


@pytest.mark.parametrize("options", GANG_OPTIONS.values(), ids=GANG_OPTIONS)
def test_a_gang_that_is_larger_than_its_pool_loses_its_gpus(options):
    finding = get_only_finding(create_scheduling_harness(make_nodes("ab"), *make_gang("x", "ab", 1, **options)))
    assert (finding["outlook"], finding["gpus"]) == ("stuck", 16)
    assert "the gang needs 3 pods" in finding["summary"]
    assert "delete" not in finding["remedy"]


@pytest.mark.parametrize(("replica_type", "expected"), [("master", ("stuck", 16)), ("worker", ("unknown", 0))])
def test_a_pytorch_job_without_a_master_may_be_elastic(replica_type, expected):
    labels = {f"{KUBEFLOW}/job-name": "x", f"{KUBEFLOW}/replica-type": "worker"}
    pods = make_gang("x", "ab", 1, kind="PyTorchJob", labels=labels)
    pods[0]["metadata"]["labels"] = labels | {f"{KUBEFLOW}/replica-type": replica_type}
    finding = get_only_finding(create_scheduling_harness(make_nodes("ab"), *pods))
    assert (finding["outlook"], finding["gpus"]) == expected


def test_a_ray_worker_that_was_added_later_is_not_required():
    pods = make_gang("x", "ab", 1, **GANG_OPTIONS["RayCluster"])
    pods[-1]["metadata"]["creationTimestamp"] = "2026-01-05T11:30:00Z"
    finding = get_only_finding(create_scheduling_harness(make_nodes("ab"), *pods))
    assert (finding["outlook"], finding["gpus"]) == ("unknown", 0)


@pytest.mark.parametrize("has_subdomain", [False, True])
def test_independent_pods_of_a_job_queue_behind_each_other(has_subdomain):
    pods = make_gang("x", "ab", 1) if has_subdomain else make_gang("x", "ab", 1, labels={INDEX_LABEL: "0"})
    harness = create_scheduling_harness(make_nodes("ab"), *pods)
    harness.put(JOBS, make_object("batch/v1", "Job", "x", "ml", status={"succeeded": int(has_subdomain)}))
    assert get_outlook(harness) == "queued"


def test_a_deadlock_is_one_finding_with_one_alerting_series_and_has_effects():
    pods = [*make_gang("x", "abc", 1), *make_gang("y", "de", 1), make_waiting_pod(owner="Job/small")]
    harness = create_scheduling_harness(make_nodes("abcde"), *pods)
    deadlock, effect = harness.get_findings()
    assert (deadlock["cause"], deadlock["workload"], deadlock["gpus"], deadlock["count"]) == (
        "gang_deadlock",
        "y",
        40,
        2,
    )
    assert "suspend job ml/y" in deadlock["remedy"]
    assert (effect["workload"], effect["outlook"], effect["caused_by"]) == ("small", "stuck", deadlock["id"])
    series = harness.scrape().list_series("gpustall_unschedulable_stuck_pods")
    assert [sample.labels["workload"] for sample in series if sample.labels["cause"] == "gang_deadlock"] == ["y"]


def test_gangs_are_not_deadlocked_if_one_can_start_when_a_job_ends():
    pods = [*make_gang("x", "ab", 1), *make_gang("y", "cd", 1), make_running_pod("job", "e", {GPU: 8})]
    assert get_outlooks(create_scheduling_harness(make_nodes("abcde"), *pods)) == {"x": "queued", "y": "queued"}


def test_a_gang_behind_one_that_is_too_large_is_its_effect():
    harness = create_scheduling_harness(make_nodes("abc"), *make_gang("x", "ab", 2), *make_gang("y", "c", 1))
    root, effect = harness.get_findings()
    assert (root["workload"], root["cause"], root["gpus"]) == ("x", "insufficient_gpu", 24)
    assert (effect["workload"], effect["caused_by"]) == ("y", root["id"])


PORT = {"containers": [make_container(ports=[{"containerPort": 80, "hostPort": 80}])]}
_TERM = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
ANTI_AFFINITY = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TERM]}}}


@pytest.mark.parametrize(("owner", "expected"), [("Job/x", "queued"), ("StatefulSet/x", "stuck")])
@pytest.mark.parametrize(
    ("options", "clause"),
    [
        (PORT, "didn't have free ports for the requested pod ports"),
        (ANTI_AFFINITY, "didn't match pod anti-affinity rules"),
    ],
)
def test_a_conflict_lasts_as_long_as_its_holder(options, clause, owner, expected):
    holder = make_running_pod("holder", "a", None, owner=owner, labels={"app": "x"}, **options)
    pod = make_pending_pod("p", format_unschedulable_message(1, f"1 node(s) {clause}"), **options)
    finding = get_only_finding(create_scheduling_harness(make_nodes("a"), holder, pod))
    assert finding["outlook"] == expected
    assert finding["evidence"][0].startswith(f"The conflicting pods belong to {owner.lower().replace('/', ' ml/')}")


def test_relocation_prefers_pods_without_gpus_that_a_controller_recreates():
    holders = [
        make_running_pod("gpu", "a", {GPU: 1}, owner="Job/gpu"),
        make_running_pod("bare", "b", {"cpu": 6}),
        make_running_pod("big", "c", {"cpu": 5}, owner="Job/big"),
        make_running_pod("tiny", "c", {"cpu": 1}, owner="Job/tiny"),
        make_running_pod("agent", "c", {"cpu": 2}, owner="DaemonSet/agent"),
    ]
    finding = get_only_finding(create_scheduling_harness(make_nodes("abc"), *holders, make_waiting_pod(cpu=4)))
    assert "To start it now, move ml/big off c." in finding["remedy"]
    assert join_commands(finding).split()[:2] == ["kubectl", "get"]


def test_relocation_for_fragmentation_names_the_fewest_pods():
    holders = [
        make_running_pod(name, name[0], {GPU: 2}, owner=f"Job/{name}") for name in ("a1", "a2", "b1", "c1", "c2")
    ]
    finding = get_only_finding(create_scheduling_harness(make_nodes("abc"), *holders, make_waiting_pod()))
    assert "move ml/b1 off b." in finding["remedy"]


_NODES = st.sampled_from("abc")
_PODS = st.builds(
    lambda name, node, gpus, kind: make_running_pod(name, node, {GPU: gpus}, owner=f"{kind}/web"),
    st.sampled_from(["h1", "h2", "h3"]),
    _NODES,
    st.sampled_from([4, 8]),
    st.sampled_from(["Job", "StatefulSet"]),
)
_CHANGES = st.tuples(
    st.sampled_from(["put", "put", "delete"]),
    st.one_of(
        st.tuples(st.just(PODS), _PODS | _NODES.map(lambda node: make_gang("x", node, 0)[0])),
        st.tuples(st.just(NODES), st.builds(make_worker_node, _NODES, gpus=st.sampled_from([4, 8]))),
        st.tuples(st.just(HPAS), st.builds(make_hpa, st.integers(1, 2))),
    ),
)


@given(st.lists(_CHANGES, max_size=10))
def test_outlooks_that_followed_each_change_equal_those_of_a_fresh_start(changes):
    waiting = [make_waiting_pod(owner="Job/train"), *make_gang("x", "", 1), *make_gang("y", "c", 1)]
    followed, fresh = harnesses = [create_scheduling_harness(make_nodes("abc"), *waiting) for _ in range(2)]
    for method, (kind, item) in changes:
        followed.get_findings()
        for harness in harnesses:
            getattr(harness, method)(kind, item)
    assert followed.get_findings() == fresh.get_findings()
