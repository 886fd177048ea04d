"""DRA devices that are tainted, unpublished or shared, from the capacity finding to the waiting pod."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.core.sources import SourceState
from gpustall.domain.device_taints import DEVICE_TAINT_RULES
from gpustall.domain.dra import DEVICE_CLASSES, RESOURCE_CLAIMS
from gpustall.domain.nodes import NODES
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.engine.accounting import GpuAccountant
from tests.support.builders import make_node
from tests.support.capacity_builders import make_daemon_pod
from tests.support.dra_builders import (
    DRIVER,
    make_device_class,
    make_resource_claim,
    make_resource_slice,
    make_taint_rule,
)
from tests.support.scheduling_builders import format_unschedulable_message, make_pending_pod
from tests.unit.engine.builders import create_harness, get_gpu_states, get_nonzero_states, make_gpu_pod

DRA_LABELS = {"nvidia.com/gpu.count": "4", "nvidia.com/gpu.deploy.dra-driver": "true"}
XID = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}
SHAREABLE = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "80Gi"}}}


def make_dra_node(name="n1", labels=DRA_LABELS, **options):
    return make_node(name, labels=labels, capacity={"cpu": 96, "pods": 110}, created=0, **options)


def make_tainted_slice(indexes, taint=XID, count=4, version="v1"):
    resource_slice = make_resource_slice("n1", count, version=version)
    for index in indexes:
        device = resource_slice["spec"]["devices"][index]
        device |= {"basic": device["basic"] | {"taints": [taint]}} if "basic" in device else {"taints": [taint]}
    return resource_slice


def create_dra_harness(*slices, nodes=None, claims=(), pods=(), rules=()):
    """Returns a harness after its grace period. Each consumer of `claims` runs on the node of its claim."""
    consumers = [
        make_gpu_pod(consumer["name"], 0, claim["status"]["allocation"]["devices"]["results"][0]["pool"])
        for claim in claims
        for consumer in claim.get("status", {}).get("reservedFor", ())
    ]
    harness = create_harness(
        nodes=nodes or [make_dra_node()], pods=[*consumers, *pods], collectors=[CapacityCollector, SchedulingCollector]
    )
    harness.put(DEVICE_CLASSES, make_device_class())
    harness.put(RESOURCE_SLICES, *slices)
    harness.put(RESOURCE_CLAIMS, *claims)
    harness.put(DEVICE_TAINT_RULES, *rules)
    harness.diagnose()
    harness.clock.advance(900)
    return harness


def list_causes(harness):
    return [finding["cause"] for finding in harness.get_findings()]


def make_waiting_pod(name="waits"):
    message = format_unschedulable_message(1, "1 cannot allocate all claims")
    pod = make_pending_pod(name, message, resourceClaims=[{"name": "gpu", "resourceClaimName": "mine"}])
    pod["spec"]["containers"][0].pop("resources", None)
    return pod


@pytest.mark.parametrize(
    ("slices", "rules", "cause", "unavailable"),
    [
        ([], [], "gpus_not_advertised", 4),
        ([make_resource_slice("n1", 0)], [], "gpus_not_advertised", 4),
        ([make_resource_slice("n1", 3)], [], "gpus_missing", 1),
        ([make_tainted_slice([1])], [], "gpus_unallocatable", 1),
        ([make_tainted_slice([1], version="v1beta1")], [], "gpus_unallocatable", 1),
        ([make_tainted_slice(range(4), XID | {"effect": "NoExecute"})], [], "gpus_unallocatable", 4),
        ([make_tainted_slice([0], count=3)], [], "gpus_missing", 2),
        ([make_resource_slice("n1", 4)], [make_taint_rule({"pool": "n1", "device": "gpu-2"})], "gpus_unallocatable", 1),
        ([make_resource_slice("n1", 4)], [make_taint_rule({"all": True})], "gpus_unallocatable", 4),
    ],
)
def test_unusable_devices_are_unavailable_and_are_the_root_cause_of_a_pod_that_needs_them(
    slices, rules, cause, unavailable
):
    harness = create_dra_harness(
        *slices, rules=rules, claims=[make_resource_claim("mine", 4)], pods=[make_waiting_pod()]
    )
    assert get_gpu_states(harness) == {"in_use": 0, "free": 4 - unavailable, "blocked": 0, "unavailable": unavailable}
    root, effect = harness.get_findings()
    assert (root["cause"], root["gpus"], root["waiting_gpus"], root["suspected"]) == (cause, unavailable, 4, False)
    assert (effect["cause"], effect["outlook"], effect["caused_by"]) == ("dra", "stuck", root["id"])
    assert "device plugin" not in root["summary"] + root["remedy"] and "needs no change" in effect["remedy"]
    assert ("describe devicetaintrule repair" in root["remedy"]) == bool(rules)
    assert not rules or "reboot" not in root["remedy"]


@pytest.mark.parametrize(
    ("resource_slice", "rule"),
    [
        (make_tainted_slice([1], XID | {"effect": "None"}), None),
        (make_tainted_slice([1], XID | {"effect": "AFutureEffect"}), None),
        (make_resource_slice("n1", 4), make_taint_rule(None)),
        (make_resource_slice("n1", 4), make_taint_rule({}, effect="None")),
        (make_resource_slice("n1", 4), make_taint_rule({"driver": "nic.example.com"})),
        (make_resource_slice("n1", 4), make_taint_rule({"pool": "n2"})),
        (make_resource_slice("n1", 4), make_taint_rule({}, key="example.com/dedicated")),
    ],
)
def test_a_taint_that_reports_no_fault_on_the_device_leaves_it_free(resource_slice, rule):
    harness = create_dra_harness(resource_slice, rules=[rule] if rule else [])
    assert get_nonzero_states(harness) == {"free": 4} and not list_causes(harness)


def test_a_rule_that_a_claim_tolerates_reserves_the_devices():
    tolerations = [{"key": "example.com/research", "operator": "Exists"}]
    holder = make_resource_claim("held", 1, node="n1", consumers=["a"], tolerations=tolerations)
    harness = create_dra_harness(
        make_resource_slice("n1", 4),
        rules=[make_taint_rule({}, key="example.com/research")],
        claims=[holder, make_resource_claim("mine", 1)],
        pods=[make_waiting_pod()],
    )
    assert get_nonzero_states(harness) == {"in_use": 1, "free": 3}
    (finding,) = harness.get_findings()
    assert finding["outlook"] == "stuck" and "not tolerate the device taint example.com/research" in finding["summary"]
    harness.put(RESOURCE_CLAIMS, make_resource_claim("mine", 4, tolerations=tolerations))
    assert harness.get_findings()[0]["outlook"] == "queued"


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([make_tainted_slice([0])], {"in_use": 1, "free": 2, "unavailable": 1}),
        ([make_tainted_slice([3])], {"in_use": 2, "free": 1, "unavailable": 1}),
        ([], {"in_use": 2, "unavailable": 2}),
    ],
)
def test_a_pod_keeps_its_devices_when_the_driver_stops_but_not_one_that_has_failed(slices, expected):
    harness = create_dra_harness(*slices, claims=[make_resource_claim("held", 2, node="n1", consumers=["a"])])
    assert get_nonzero_states(harness) == expected


def test_a_node_without_labels_is_compared_with_what_it_published_earlier():
    resource_slice = make_resource_slice("n1", 4)
    harness = create_dra_harness(resource_slice, nodes=[make_dra_node(labels={})])
    harness.delete(RESOURCE_SLICES, resource_slice)
    assert get_nonzero_states(harness) == {"unavailable": 4}
    harness.put(RESOURCE_SLICES, make_resource_slice("n1", 3))
    assert get_nonzero_states(harness) == {"free": 3, "unavailable": 1}
    harness.put(NODES, make_dra_node(labels={}, uid="replacement"))
    assert get_nonzero_states(harness) == {"free": 3}


def test_a_failing_dra_driver_pod_is_named():
    driver = make_daemon_pod("nvidia-dra-driver-kubelet-plugin", node="n1", waiting_reason="ImagePullBackOff")
    (finding,) = create_dra_harness(pods=[driver]).get_findings()
    assert "Its DRA driver pod op/nvidia-dra-driver-kubelet-plugin-n1 is not ready" in finding["summary"]


def test_unreadable_slices_neither_start_nor_end_a_finding():
    harness = create_dra_harness()
    harness.fail(RESOURCE_SLICES, SourceState.FORBIDDEN)
    harness.put(NODES, make_dra_node("n2"))
    for _ in range(2):
        harness.diagnose()
        harness.clock.advance(900)
    assert [finding["node"] for finding in harness.get_findings()] == ["n1"] and not get_gpu_states(harness)


@pytest.mark.parametrize(
    ("count", "attributes", "name_format"),
    [
        (8, {"type": "mig", "profile": "3g.40gb"}, "gpu-{0}-mig-3g40gb-{1}"),
        (28, {"type": "mig", "profile": "1g.10gb"}, "gpu-{0}-mig-1g10gb-{1}"),
        (32, {"type": "amdgpu-partition", "partitionProfile": "cpx_nps4"}, "gpu-{0}-{1}"),
    ],
)
def test_partitions_add_up_to_their_gpus(count, attributes, name_format):
    resource_slice = make_resource_slice("n1", count, attributes=attributes)
    for index, device in enumerate(resource_slice["spec"]["devices"]):
        device["name"] = name_format.format(index % 4, index)
    for labels in (DRA_LABELS, {}):
        harness = create_dra_harness(resource_slice, nodes=[make_dra_node(labels=labels)])
        assert get_nonzero_states(harness) == {"free": 4} and not list_causes(harness)


def make_share(name, memory):
    consumed = {"consumedCapacity": {"memory": memory}} if memory else {}
    return make_resource_claim(name, 1, node="n1", consumers=[name], shareID=name, **consumed)


@pytest.mark.parametrize(
    ("amounts", "in_use"), [(["20Gi", "20Gi"], 0.5), (["80Gi"], 1), ([None, None, None], 1), (["60Gi", "60Gi"], 1)]
)
def test_the_shares_of_one_device_add_up_to_at_most_one_gpu(amounts, in_use):
    claims = [make_share(f"share-{index}", amount) for index, amount in enumerate(amounts)]
    harness = create_dra_harness(make_resource_slice("n1", 4, **SHAREABLE), claims=claims)
    assert get_nonzero_states(harness) == {"in_use": in_use, "free": 4 - in_use}


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({}, 2),
        ({"capacity": {"requests": {"memory": "20Gi"}}}, 0.5),
        ({"deviceClassName": "mig.nvidia.com", "selectors": [{"cel": {"expression": "p == '3g.40gb'"}}]}, 0.8571),
    ],
)
def test_a_claim_for_which_two_pods_wait_is_counted_once(fields, gpus):
    harness = create_dra_harness(
        make_resource_slice("n1", 4, **SHAREABLE),
        claims=[make_resource_claim("mine", 2, **fields)],
        pods=[make_waiting_pod("a"), make_waiting_pod("b")],
    )
    assert harness.scrape().get_total("gpustall_waiting_gpus") == gpus


def test_a_change_of_a_claim_recomputes_only_its_node(monkeypatch):
    names = [f"n{index}" for index in range(5)]
    harness = create_dra_harness(
        *(make_resource_slice(name, 4) for name in names),
        nodes=[make_dra_node(name) for name in names],
        claims=[make_resource_claim(name, 1, node=name, consumers=[f"{name}-a", f"{name}-b"]) for name in names],
    )
    assert get_gpu_states(harness)["in_use"] == 5
    computed_nodes, compute_usage = [], GpuAccountant._compute_usage

    def record_node(accountant, node, *arguments):
        computed_nodes.append(node.name)
        return compute_usage(accountant, node, *arguments)

    monkeypatch.setattr(GpuAccountant, "_compute_usage", record_node)
    harness.put(RESOURCE_CLAIMS, make_resource_claim("n3", 3, node="n3", consumers=["n3-a"]))
    assert get_gpu_states(harness)["in_use"] == 7 and computed_nodes == ["n3"]


@settings(max_examples=40)
@given(st.integers(0, 4), st.sets(st.integers(0, 3)), st.sets(st.integers(0, 3)), st.booleans())
def test_each_device_is_in_exactly_one_state(published_count, tainted, allocated, is_cordoned):
    published = set(range(published_count))
    claims = [make_resource_claim(f"c{index}", 1, node="n1", consumers=[f"p{index}"]) for index in allocated]
    for index, claim in zip(allocated, claims, strict=True):
        claim["status"]["allocation"]["devices"]["results"] = [
            {"driver": DRIVER, "pool": "n1", "device": f"gpu-{index}"}
        ]
    resource_slice = make_tainted_slice(tainted & published, count=published_count)
    harness = create_dra_harness(resource_slice, nodes=[make_dra_node(unschedulable=is_cordoned)], claims=claims)
    usable = published - tainted
    in_use, free = len(allocated & usable if published else allocated), 0 if is_cordoned else len(usable - allocated)
    unavailable = 4 - in_use - free
    assert get_gpu_states(harness) == {"in_use": in_use, "free": free, "blocked": 0, "unavailable": unavailable}
    assert (harness.scrape().get_total("gpustall_lost_gpus") or 0) == unavailable
