"""One fault under many workloads or on many nodes is one root cause, and unrelated faults stay apart."""

import pytest

from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import GPU
from tests.support.startup_builders import (
    NO_DRIVER,
    create_startup_harness,
    make_crashing_container,
    make_gpu_node,
    make_pod_event,
    make_start_error_container,
    make_waiting_container,
    make_workload_pod,
)

SERVER_ERROR = "unexpected status from HEAD request: 503 Service Unavailable"


def make_pull_pod(name, node, error=SERVER_ERROR, registry="r.example.com", **options):
    message = f'failed to pull and unpack image "{registry}/ml/{name.partition("-")[0]}:1": {error}'
    return make_workload_pod(name, node, make_waiting_container("ErrImagePull", message), **options)


def make_driver_error_pods(nodes, message=NO_DRIVER):
    return [make_workload_pod(f"{node}-0", node, make_start_error_container(message)) for node in nodes]


def list_roots(harness):
    return [finding for finding in harness.get_findings() if not finding["caused_by"]]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (SERVER_ERROR, "registry_unreachable"),
        ("dial tcp 10.0.0.1:443: i/o timeout", "registry_unreachable"),
        ("dial tcp: lookup r.example.com: no such host", "registry_unreachable"),
        ("x509: certificate has expired or is not yet valid", "registry_unreachable"),
        ("429 Too Many Requests", "image_rate_limited"),
    ],
)
@pytest.mark.parametrize("nodes", ["abcd", "aabb", "aaab"])
def test_a_dead_registry_is_one_root_that_names_it(error, cause, nodes):
    harness = create_startup_harness(
        *(make_pull_pod(f"w{index}-0", node, error, gpus=2) for index, node in enumerate(nodes))
    )
    (root,) = list_roots(harness)
    assert (root["cause"], root["namespace"], root["workload"], root["node"]) == (cause, "", "", "")
    assert root["summary"].startswith("Registry r.example.com ") and (root["count"], root["gpus"]) == (4, 8)
    assert "cordon" not in root["remedy"] and "kubectl edit" not in root["remedy"]
    scrape = harness.scrape()
    assert scrape.get_label_values("gpustall_startup_blocking_pods", "workload") == {"w0", "w1", "w2", "w3"}
    assert "gpustall_startup_node_failing_workloads" not in scrape.names


@pytest.mark.parametrize("peer_age", [1380, 900, 10], ids=["before the outage", "with them", "from a cached image"])
def test_a_pod_that_runs_does_not_make_a_registry_outage_a_fault_of_many_nodes(peer_age):
    pods = [make_pull_pod(f"{name}-{node}", node) for name in "xy" for node in "abc"]
    peers = [make_workload_pod(f"{name}-d", "d", age=peer_age) for name in "xy"]
    roots = list_roots(create_startup_harness(*pods, *peers))
    assert sorted((root["workload"], root["node"]) for root in roots) == [("x", ""), ("y", "")]


def test_one_node_that_cannot_pull_stays_a_node_fault_during_another_registrys_outage():
    outage = [make_pull_pod(f"{node}-0", node) for node in "bcd"]
    isolated = [make_pull_pod(f"{name}-0", "a", registry=f"{name}.example.com") for name in "xyz"]
    assert sorted(root["node"] for root in list_roots(create_startup_harness(*outage, *isolated))) == ["", "a"]


def test_two_registries_are_two_roots():
    hosts = ("one.example.com", "two.example.com:5000")
    pods = [make_pull_pod(f"{host[:3]}{node}-0", node, registry=host) for host in hosts for node in "abc"]
    assert sorted(root["summary"].split()[1] for root in list_roots(create_startup_harness(*pods))) == list(hosts)


@pytest.mark.parametrize("error", ["manifest unknown", "401 Unauthorized", "pull QPS exceeded"])
def test_errors_that_are_not_the_registrys_stay_separate(error):
    harness = create_startup_harness(*(make_pull_pod(f"{node}-0", node, error) for node in "abc"))
    assert sorted(root["workload"] for root in list_roots(harness)) == ["a", "b", "c"]


def test_an_aggregate_is_confirmed_with_its_members_and_keeps_its_id():
    harness = create_startup_harness(*(make_pull_pod(f"{node}-0", node, age=30) for node in "bcd"))
    (suspected,) = list_roots(harness)
    assert (suspected["suspected"], suspected["outlook"]) == (True, "unknown")
    assert "gpustall_finding_info" not in harness.scrape().names
    harness.clock.advance(90)
    harness.put(PODS, make_pull_pod("a-0", "a", age=0))
    (confirmed,) = list_roots(harness)
    assert (confirmed["id"], confirmed["suspected"], confirmed["outlook"]) == (suspected["id"], False, "stuck")


@pytest.mark.parametrize(("nodes", "expected"), [("ab", ["a", "b"]), ("abc", [""])])
def test_one_error_on_three_nodes_is_one_root(nodes, expected):
    harness = create_startup_harness(*make_driver_error_pods(nodes))
    assert sorted(root["node"] for root in list_roots(harness)) == expected
    assert sum(root["gpus"] for root in list_roots(harness)) == 8 * len(nodes)
    assert harness.scrape().get_label_values("gpustall_startup_stuck_pods", "node") == set(nodes)


def test_a_different_error_with_the_same_cause_stays_a_root():
    mismatch = make_driver_error_pods("d", "nvidia-container-cli: nvml error: driver/library version mismatch")
    roots = list_roots(create_startup_harness(*make_driver_error_pods("abc"), *mismatch))
    assert sorted(root["node"] for root in roots) == ["", "d"]


@pytest.mark.parametrize(
    ("errors", "root_count"), [(["ttrpc: closed"] * 3, 1), (["ttrpc: closed", "invalid sysctl", "no seccomp"], 3)]
)
def test_unrecognised_errors_are_grouped_only_if_their_text_is_equal(errors, root_count):
    pods = [make_workload_pod(f"{node}-0", node, make_waiting_container()) for node in "abc"]
    peers = [make_workload_pod(f"{node}-1", "d") for node in "abc"]
    events = [
        make_pod_event(f"{node}-0", "FailedCreatePodSandBox", f'failed to start sandbox "{node * 64}": {error}')
        for node, error in zip("abc", errors, strict=True)
    ]
    assert len(list_roots(create_startup_harness(*pods, *peers, events=events))) == root_count


@pytest.mark.parametrize("nodes", ["a", "abc"])
@pytest.mark.parametrize("has_driver_pods", [True, False])
def test_a_driver_rollout_is_one_root_with_the_gpus_that_it_removes(nodes, has_driver_pods):
    drivers = [
        make_workload_pod(
            f"nvidia-driver-daemonset-{node}",
            node,
            make_crashing_container() if node in nodes else None,
            kind="DaemonSet",
            gpus=0,
        )
        for node in "abcd"
        if has_driver_pods
    ]
    harness = create_startup_harness(*make_driver_error_pods(nodes), *drivers, collectors=[CapacityCollector])
    for name in nodes:
        node = make_gpu_node(name)
        node["status"]["allocatable"] = node["status"]["allocatable"] | {GPU: "0"}
        harness.put(NODES, node)
    harness.diagnose()
    harness.clock.advance(1200)
    assert {finding["collector"] for finding in harness.get_findings()} == {"startup", "capacity"}
    (root,) = list_roots(harness)
    expected_cause = "crash_loop" if has_driver_pods else "gpu_runtime_failed"
    assert (root["cause"], root["node"]) == (expected_cause, "a" if nodes == "a" else "")
