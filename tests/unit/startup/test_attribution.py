"""Whether a failure is attributed to the node or the workload, and how many GPUs a stuck pod blocks."""

import pytest

from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS
from tests.support.builders import make_unschedulable_status
from tests.support.startup_builders import (
    NO_DRIVER,
    NO_ROUTE,
    NOT_FOUND,
    create_startup_harness,
    format_time_ago,
    list_cause_locations,
    make_crashing_container,
    make_start_error_container,
    make_waiting_container,
    make_workload_pod,
)

UNREACHABLE, MISSING = (
    make_waiting_container("ErrImagePull", NO_ROUTE),
    make_waiting_container("ErrImagePull", NOT_FOUND),
)
NO_CDI = make_waiting_container("CreateContainerError", "unresolvable CDI devices example.com/gpu=0")
VOLCANO = {"annotations": {"scheduling.k8s.io/group-name": "llm"}}


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        (
            [make_workload_pod("x-0", "a", UNREACHABLE), make_workload_pod("y-0", "a", UNREACHABLE)],
            [("registry_unreachable", "a")],
        ),
        ([make_workload_pod("x-0", "a", UNREACHABLE), make_workload_pod("x-1", "b")], [("registry_unreachable", "a")]),
        (
            [make_workload_pod("x-0", "a", UNREACHABLE), make_workload_pod("x-1", "b", age=86400)],
            [("registry_unreachable", "x")],
        ),
        ([make_workload_pod(f"x-{name}", name, UNREACHABLE) for name in "abc"], [("registry_unreachable", "x")]),
        (
            [make_workload_pod(f"{owner}-{name}", name, UNREACHABLE) for name in "ab" for owner in "xy"],
            [("registry_unreachable", "x"), ("registry_unreachable", "y")],
        ),
        ([make_workload_pod("x-0", "a", MISSING), make_workload_pod("x-1", "b")], [("image_not_found", "x")]),
        (
            [
                make_workload_pod("x-0", "a", make_crashing_container()),
                make_workload_pod("y-0", "a", make_crashing_container()),
            ],
            [("crash_loop", "x"), ("crash_loop", "y")],
        ),
        ([make_workload_pod("x-0", "a", make_start_error_container(NO_DRIVER))], [("gpu_runtime_failed", "a")]),
        ([make_workload_pod("x-0", "a", NO_CDI)], [("gpu_cdi_unresolvable", "a")]),
        ([make_workload_pod(f"x-{name}", name, NO_CDI) for name in "abc"], [("gpu_cdi_unresolvable", "x")]),
        (
            [
                make_workload_pod("x-0", "a", UNREACHABLE),
                make_workload_pod("x-1", "b", labels={"controller-revision-hash": "old"}),
            ],
            [("registry_unreachable", "x")],
        ),
    ],
    ids=[
        *("two workloads on one node", "starts elsewhere", "started elsewhere long ago", "fails everywhere"),
        *("a registry that is down for all", "a deleted image that another node has cached", "two crash loops"),
        *("no driver", "one node's CDI", "a device that no node has", "an older revision runs"),
    ],
)
def test_a_failure_is_attributed_to_the_node_or_the_workload(pods, expected):
    assert list_cause_locations(create_startup_harness(*pods)) == expected


def test_a_node_keeps_one_finding_as_workloads_come_and_lists_every_pod():
    harness = create_startup_harness(make_workload_pod("x-0", "a", make_start_error_container(NO_DRIVER), gpus=1))
    (before,) = harness.diagnose().findings
    harness.put(
        PODS,
        *(make_workload_pod(f"y-{number}", "a", make_start_error_container(NO_DRIVER), gpus=0) for number in range(30)),
    )
    (after,) = harness.diagnose().findings
    assert (after.id, before.severity, after.severity) == (before.id, "warning", "critical")
    assert sum(reference.startswith("Pod/") for reference in after.objects) == after.count == 31
    scrape = harness.scrape()
    assert scrape.get_value("gpustall_startup_node_failing_workloads", node="a") == 2
    assert scrape.get_value("gpustall_startup_stuck_pods", workload="y", node="a") == 30
    assert scrape.get_label_values("gpustall_startup_blocking_pods", "workload") == {"x"}


def make_gang(**metadata):
    return [
        make_workload_pod("llm-0", "a", MISSING, **metadata),
        *(make_workload_pod(f"llm-{name}", name, **metadata) for name in "bcd"),
    ]


@pytest.mark.parametrize(
    ("metadata", "spec", "gpus"),
    [
        ({}, {}, 8),
        (VOLCANO, {}, 32),
        ({"annotations": {"scheduling.k8s.io/group-name": "podgroup-1234"}}, {}, 8),
        ({"labels": {"training.kubeflow.org/job-name": "llm"}}, {}, 32),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "llm"}}, {}, 32),
        ({}, {"workloadRef": {"name": "llm", "podGroup": "workers"}}, 32),
        *(
            ({"labels": {f"batch.kubernetes.io/job-{key}": "1" for key in ("name", "completion-index")}}, spec, gpus)
            for spec, gpus in (({}, 8), ({"subdomain": "llm"}, 32))
        ),
    ],
)
def test_a_gang_is_idle_as_a_whole(metadata, spec, gpus):
    harness = create_startup_harness(*(pod | {"spec": pod["spec"] | spec} for pod in make_gang(**metadata)))
    assert [finding["gpus"] for finding in harness.get_findings()] == [gpus]
    assert harness.scrape().get_value("gpustall_startup_idle_gpus") == gpus
    assert harness.scrape().get_value("gpustall_gpus", state="blocked") == gpus


@pytest.mark.parametrize(("minimum", "gpus"), [(4, 32), (3, 8)])
def test_a_pod_group_that_still_has_its_minimum_works_on(minimum, gpus):
    harness = create_startup_harness(*make_gang(**VOLCANO))
    harness.put(POD_GROUPS, {"metadata": {"name": "llm", "namespace": "ml"}, "spec": {"minMember": minimum}})
    assert [finding["gpus"] for finding in harness.get_findings()] == [gpus]


@pytest.mark.parametrize(
    ("policy", "gpus"), [({"basic": {}}, 8), ({"gang": {"minCount": 3}}, 8), ({"gang": {"minCount": 4}}, 32)]
)
def test_a_native_pod_group_is_blocked_only_below_the_minimum_of_its_gang_policy(policy, gpus):
    group_reference = {"schedulingGroup": {"podGroupName": "llm"}}
    harness = create_startup_harness(*(pod | {"spec": pod["spec"] | group_reference} for pod in make_gang()))
    harness.put(
        NATIVE_POD_GROUPS, {"metadata": {"name": "llm", "namespace": "ml"}, "spec": {"schedulingPolicy": policy}}
    )
    assert harness.scrape().get_value("gpustall_gpus", state="blocked") == gpus


def test_members_that_crash_while_they_wait_are_one_fault_with_one_alerting_series():
    others = [make_workload_pod(f"llm-{name}", name, make_crashing_container(), **VOLCANO) for name in "bcd"]
    harness = create_startup_harness(
        make_workload_pod("llm-0", "a", make_start_error_container(NO_DRIVER), **VOLCANO), *others
    )
    by_cause = {finding["cause"]: finding for finding in harness.get_findings()}
    assert by_cause["crash_loop"]["caused_by"] == by_cause["gpu_runtime_failed"]["id"]
    assert by_cause["gpu_runtime_failed"]["gpus"] == 32
    assert harness.scrape().get_label_values("gpustall_startup_blocking_pods", "cause") == {"gpu_runtime_failed"}
    assert harness.scrape().get_value("gpustall_startup_idle_gpus", node="a") == 32


def test_a_pod_that_waits_for_held_gpus_is_linked_to_their_holder():
    queued = make_workload_pod("next-0", "")
    message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    queued["status"] = make_unschedulable_status(message, since=format_time_ago(900))
    harness = create_startup_harness(
        make_workload_pod("x-0", "a", MISSING), queued, collectors=[SchedulingCollector], nodes="a"
    )
    by_collector = {finding["collector"]: finding for finding in harness.get_findings()}
    assert by_collector["scheduling"]["caused_by"] == by_collector["startup"]["id"]


def test_a_new_nodes_gpu_daemons_may_wait_for_the_toolkit():
    no_handler = make_start_error_container(
        "fork/exec /usr/local/nvidia/toolkit/nvidia-container-runtime: no such file"
    )
    daemons = [
        make_workload_pod(f"nvidia-{name}-a", "a", no_handler, kind="DaemonSet", gpus=0)
        for name in ("dcgm", "device-plugin")
    ]
    scrape = create_startup_harness(*daemons).scrape()
    assert scrape.get_total("gpustall_startup_stuck_pods") == 2
    assert not {"gpustall_startup_node_failing_workloads", "gpustall_startup_blocking_pods"} & scrape.names


def test_an_older_pod_shows_that_the_template_works_once_the_newest_are_deleted():
    newest = [make_workload_pod(f"x-{number}", "c", age=100) for number in (2, 3, 4)]
    harness = create_startup_harness(make_workload_pod("x-0", "a", UNREACHABLE), make_workload_pod("x-1", "b"), *newest)
    assert list_cause_locations(harness) == [("registry_unreachable", "a")]
    for pod in newest:
        harness.delete(PODS, pod)
    assert list_cause_locations(harness) == [("registry_unreachable", "a")]
    harness.delete(PODS, make_workload_pod("x-1", "b"))
    assert list_cause_locations(harness) == [("registry_unreachable", "x")]
    harness.put(PODS, make_workload_pod("x-5", "d", age=10))
    assert list_cause_locations(harness) == [("registry_unreachable", "a")]
