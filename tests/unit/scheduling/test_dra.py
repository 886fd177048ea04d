"""Pods that get their devices through DRA."""

import pytest

from gpustall.core.sources import SourceState
from gpustall.domain.dra import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
)
from gpustall.domain.dra_gpus import count_node_dra_gpus, count_pod_dra_gpus
from gpustall.domain.pods import PODS
from gpustall.domain.resource_slices import RESOURCE_SLICES
from tests.support.builders import GPU, make_taint
from tests.support.dra_builders import DRIVER, make_device_class, make_resource_claim, make_resource_slice
from tests.support.scheduling_builders import (
    create_scheduling_harness,
    format_unschedulable_message,
    get_only_finding,
    get_outlook,
    get_shortage,
    make_pending_pod,
    make_running_pod,
    make_worker_node,
)

CANNOT_ALLOCATE = format_unschedulable_message(2, "2 cannot allocate all claims")


def make_claiming_pod(message=CANNOT_ALLOCATE, **options):
    return make_pending_pod("p", message, resourceClaims=[{"name": "gpu", "resourceClaimName": "mine"}], **options)


def create_dra_harness(slices, claims, *pods, nodes=None, **options):
    nodes = nodes or [make_worker_node("a"), make_worker_node("b")]
    harness = create_scheduling_harness(nodes, *(pods or [make_claiming_pod()]), **options)
    harness.put(DEVICE_CLASSES, make_device_class(extendedResourceName=GPU))
    harness.put(RESOURCE_SLICES, *slices)
    harness.put(RESOURCE_CLAIMS, *claims)
    return harness


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("requested", "used", "expected"),
    [
        (9, 0, ("too_large", "stuck")),
        (4, 7, ("full", "queued")),
        (4, 6, ("fragmented", "queued")),
        (4, 4, ("", "unknown")),
    ],
)
def test_counting_devices_tells_the_shortages_apart(version, requested, used, expected):
    slices = [make_resource_slice(name, 8, version=version) for name in "ab"]
    others = [make_resource_claim(f"on-{name}", used, node=name) for name in "ab"]
    harness = create_dra_harness(slices, [make_resource_claim("mine", requested, version=version), *others])
    assert (get_only_finding(harness)["cause"], get_shortage(harness), get_outlook(harness)) == ("dra", *expected)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_mig_devices_are_no_whole_gpus(version):
    harness = create_dra_harness(
        [make_resource_slice("a", 7, version=version, attributes={"type": "mig"})], [make_resource_claim("mine", 1)]
    )
    assert get_outlook(harness) == "stuck"
    assert "publishes no devices of type gpu" in get_only_finding(harness)["summary"]


def test_only_the_latest_generation_of_a_pool_counts():
    slices = [make_resource_slice("a", 8), make_resource_slice("a", 4, generation=2)]
    assert get_shortage(create_dra_harness(slices, [make_resource_claim("mine", 8)])) == "too_large"


def test_waiting_is_not_promised_to_help_where_a_selector_may_match_nothing():
    selector = [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].productName == 'B200'"}}]
    harness = create_dra_harness(
        [make_resource_slice("a", 1)],
        [make_resource_claim("mine", 1, selectors=selector), make_resource_claim("other", 1, node="a")],
    )
    assert (get_shortage(harness), get_outlook(harness)) == ("full", "unknown")


def make_selectors(expression):
    return [{"cel": {"expression": f"device.attributes['{DRIVER}'].{expression}"}}]


def make_product_slice(node, product):
    return make_resource_slice(node, 1, attributes={"type": "gpu", "productName": product})


def test_a_selector_that_matches_no_device_is_stuck_and_lists_the_values():
    claim = make_resource_claim("mine", 1, selectors=make_selectors("productName == 'H100'"))
    finding = get_only_finding(create_dra_harness([make_product_slice("a", "NVIDIA H100")], [claim]))
    assert (finding["outlook"], finding["severity"]) == ("stuck", "warning")
    assert "The published devices have productName=NVIDIA H100." in finding["evidence"]


@pytest.mark.parametrize("expression", ["productName == 'H100'", "productName.size() == 4"])
def test_a_pod_queues_for_the_selected_devices_while_others_are_free(expression):
    selectors = make_selectors(expression)
    harness = create_dra_harness(
        [make_product_slice("a", "H100"), make_product_slice("b", "T4")],
        [
            make_resource_claim("mine", 1, selectors=selectors),
            make_resource_claim("other", 1, node="a", consumers=["first"], selectors=selectors),
        ],
        make_claiming_pod(),
        make_running_pod("first", "a", {}),
    )
    finding = get_only_finding(harness)
    assert (finding["outlook"], finding["severity"]) == ("queued", "info")
    assert "ml/first" in finding["evidence"][0]


@pytest.mark.parametrize("totals", ["published", "omitted", "only set names"])
def test_a_partition_in_use_holds_its_whole_gpu(totals):
    def make_device(name, type, memory):
        counters = {} if totals == "only set names" else {"counters": {"memory": {"value": memory}}}
        return {
            "name": name,
            "attributes": {"type": {"string": type}},
            "consumesCounters": [{"counterSet": "set", **counters}],
        }

    devices, counters = make_resource_slice("a", 0), make_resource_slice("a", 0, name="counters")
    devices["spec"]["devices"] = [make_device("gpu-0", "mig", "10Gi"), make_device("whole", "gpu", "80Gi")]
    if totals == "published":
        counters["spec"]["sharedCounters"] = [{"name": "set", "counters": {"memory": {"value": "80Gi"}}}]
    holder = make_resource_claim("small", 1, node="a", consumers=["small"], deviceClassName="mig.nvidia.com")
    harness = create_dra_harness(
        [devices, counters],
        [make_resource_claim("mine", 1), holder],
        make_claiming_pod(),
        make_running_pod("small", "a", {}),
    )
    finding = get_only_finding(harness)
    assert (finding["outlook"], finding["severity"], get_shortage(harness)) == ("queued", "info", "full")
    assert "ml/small" in finding["evidence"][0]


@pytest.mark.parametrize(
    ("device_fields", "request_fields", "outlook"),
    [
        ({"allowMultipleAllocations": True}, {"capacity": {"requests": {"memory": "60Gi"}}}, "queued"),
        ({"allowMultipleAllocations": True}, {"capacity": {"requests": {"memory": "90Gi"}}}, "stuck"),
        ({}, {"allocationMode": "All"}, "queued"),
    ],
)
def test_shared_devices_and_requests_for_all_devices_are_counted(device_fields, request_fields, outlook):
    slices = [
        make_resource_slice("a", 1 if device_fields else 2, capacity={"memory": {"value": "80Gi"}}, **device_fields)
    ]
    claims = [make_resource_claim("mine", 1, **request_fields), make_resource_claim("other", 1, node="a")]
    assert get_outlook(create_dra_harness(slices, claims)) == outlook


def test_devices_that_belong_to_no_node_are_counted():
    network_slice = make_resource_slice("a", 1)
    del network_slice["spec"]["nodeName"]
    claims = [make_resource_claim("mine", 1), make_resource_claim("other", 1, node="a")]
    assert get_outlook(create_dra_harness([network_slice], claims)) == "queued"


@pytest.mark.parametrize(("counts", "outlook"), [((9, 1), "queued"), ((9, 2), "stuck")])
def test_the_most_favourable_alternative_decides(counts, outlook):
    claim = make_resource_claim("mine", 1)
    alternatives = [{"deviceClassName": DRIVER, "count": count} for count in counts]
    claim["spec"]["devices"]["requests"] = [{"firstAvailable": alternatives}]
    harness = create_dra_harness([make_resource_slice("a", 1)], [claim, make_resource_claim("other", 1, node="a")])
    assert get_outlook(harness) == outlook


def test_admin_access_holds_no_device():
    claims = [make_resource_claim("mine", 1), make_resource_claim("other", 1, node="a", adminAccess=True)]
    harness = create_dra_harness([make_resource_slice("a", 1)], claims)
    assert (get_shortage(harness), get_outlook(harness)) == ("", "unknown")


def test_outlook_is_unknown_if_the_claims_of_other_namespaces_cannot_be_read():
    harness = create_dra_harness([make_resource_slice("a", 1)], [make_resource_claim("mine", 1)], namespaces=("ml",))
    assert get_outlook(harness) == "unknown"


def test_what_keeps_the_pod_off_the_nodes_with_free_devices_is_the_cause():
    slices, claims = [make_resource_slice("a", 8)], [make_resource_claim("mine", 1)]
    message = format_unschedulable_message(2, "1 cannot allocate all claims", "1 node(s) had untolerated taint(s)")
    tainted = create_dra_harness(
        slices,
        claims,
        make_claiming_pod(message),
        nodes=[make_worker_node("a", taints=[make_taint(GPU)]), make_worker_node("b")],
    )
    assert get_only_finding(tainted)["cause"] == "taint"
    waiting = make_claiming_pod(
        format_unschedulable_message(2, "1 Insufficient cpu", "1 cannot allocate all claims"), requests={"cpu": 4}
    )
    assert (
        get_only_finding(create_dra_harness(slices, claims, waiting, make_running_pod("hog", "a", {"cpu": 8})))["cause"]
        == "insufficient_cpu"
    )


@pytest.mark.parametrize("kind", [RESOURCE_CLAIMS, RESOURCE_SLICES, DEVICE_CLASSES], ids=lambda kind: kind.kind)
@pytest.mark.parametrize("state", [SourceState.FORBIDDEN, SourceState.NOT_INSTALLED])
def test_a_kind_that_cannot_be_read_costs_only_the_detail(kind, state):
    harness = create_dra_harness([make_resource_slice("a", 8)], [make_resource_claim("mine", 9)])
    assert get_shortage(harness) == "too_large"
    harness.fail(kind, state)
    harness.clock.advance(3600)
    assert (get_only_finding(harness)["cause"], get_shortage(harness), get_outlook(harness)) == ("dra", "", "unknown")
    assert "could not all be read" in get_only_finding(harness)["evidence"][0]


def test_a_missing_template_is_told_from_one_that_gives_no_claim():
    harness = create_scheduling_harness(
        [make_worker_node("a")],
        make_pending_pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]),
    )
    harness.put(CLAIM_TEMPLATES)
    assert get_only_finding(harness)["summary"].endswith("ResourceClaimTemplate one-gpu does not exist.")
    harness.put(CLAIM_TEMPLATES, {"metadata": {"name": "one-gpu", "namespace": "ml"}})
    assert "no ResourceClaim has been created" in get_only_finding(harness)["summary"]


def test_a_plain_gpu_request_that_dra_serves_is_not_offered_by_no_node():
    nodes = [make_worker_node("a"), make_worker_node("plugin", gpus=8, labels={"pool": "other"})]
    nodes[0]["metadata"]["labels"]["pool"] = "dra"
    message = format_unschedulable_message(
        2, "1 cannot allocate all claims", "1 node(s) didn't match Pod's node affinity/selector"
    )
    waiting = make_pending_pod("p", message, requests={GPU: 1}, nodeSelector={"pool": "dra"})
    without_dra_objects = create_scheduling_harness(nodes, waiting)
    assert (get_only_finding(without_dra_objects)["cause"], get_outlook(without_dra_objects)) == ("dra", "unknown")
    harness = create_dra_harness(
        [make_resource_slice("a", 1)], [make_resource_claim("twin", 1, node="a")], waiting, nodes=nodes
    )
    assert (get_only_finding(harness)["cause"], get_shortage(harness), get_outlook(harness)) == (
        "dra",
        "full",
        "queued",
    )


def test_gpus_are_counted_for_nodes_and_pods():
    slices = [
        make_resource_slice("a", 8),
        make_resource_slice("b", 7, attributes={"type": "mig", "profile": "1g.10gb"}),
    ]
    claims = [
        make_resource_claim("mine", 3),
        make_resource_claim("pair", 4, node="a", consumers=["x", "y"]),
        make_resource_claim("part", 1, node="b", consumers=["z"]),
    ]
    harness = create_dra_harness(
        slices,
        claims,
        make_claiming_pod(),
        make_running_pod("x", "a", {}),
        make_running_pod("z", "b", {}),
        make_running_pod("none", "a", {}),
    )
    assert [count_node_dra_gpus(harness.snapshot, name) for name in ("a", "b", "c")] == [8, 1, 0]
    gpus = {pod.name: count_pod_dra_gpus(harness.snapshot, pod) for pod in harness.snapshot.get_store(PODS)}
    assert gpus == {"p": 3, "x": 2, "z": pytest.approx(1 / 7, abs=1e-6), "none": 0}


@pytest.mark.parametrize(
    ("owner", "service_count", "expected"),
    [("Job", 3, "queued"), ("StatefulSet", 2, "queued"), ("StatefulSet", 3, "stuck")],
)
def test_the_holders_of_devices_decide_the_outlook(owner, service_count, expected):
    claims = [make_resource_claim("mine", 2), make_resource_claim("held", service_count, node="a", consumers=["web"])]
    job_claim = make_resource_claim("job", 1, node="a", consumers=["job"])
    job_claim["status"]["allocation"]["devices"]["results"][0]["device"] = "gpu-3"
    pods = [make_running_pod("web", "a", {}, owner=f"{owner}/web"), make_running_pod("job", "a", {})]
    harness = create_dra_harness([make_resource_slice("a", 4)], [*claims, job_claim], make_claiming_pod(), *pods)
    assert get_outlook(harness) == expected
    assert f"held by {owner.lower()} ml/web ({service_count}, for 60m" in get_only_finding(harness)["evidence"][0]
