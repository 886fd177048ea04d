"""Partitions and time-sliced replicas count as their fraction of a GPU, whether they are held or requested."""

import pytest

from gpustall.analysis.instance_types import count_instance_gpus
from gpustall.domain.nodes import NODES
from tests.support.builders import GPU, make_node, make_pod, make_pod_status
from tests.unit.engine.builders import create_harness, get_nonzero_states, list_pod_records, make_problem

AMD_MODE, AMD_PRODUCT = "amd.com/compute-memory-partition", "amd.com/gpu.product-name"


def make_shared_node(name, resource, replicas, **labels):
    labels |= {f"{GPU}.count": "2", f"{GPU}.replicas": str(replicas)}
    return make_node(name, capacity={resource: 2 * replicas}, labels=labels)


@pytest.mark.parametrize(
    ("capacity", "labels", "total", "share"),
    [
        ({"amd.com/gpu": 8}, {}, 8, 1),
        ({"amd.com/gpu": 8}, {AMD_MODE: "spx_nps1"}, 8, 1),
        ({"amd.com/gpu": 64}, {AMD_MODE: "cpx_nps4"}, 8, 1 / 8),
        ({"amd.com/gpu": 16}, {AMD_MODE: "dpx_nps2"}, 8, 1 / 2),
        ({"amd.com/gpu": 64}, {}, 8, 1 / 8),
        ({"amd.com/gpu": 24}, {AMD_MODE: "cpx_nps1", AMD_PRODUCT: "AMD_Instinct_MI300A"}, 4, 1 / 6),
        ({"amd.com/cpx_nps4": 64, "amd.com/gpu": 0}, {}, 8, 1 / 8),
        ({"amd.com/cpx_nps1": 24, "amd.com/spx_nps1": 5}, {}, 8, 1 / 8),
        ({"amd.com/gpu": 4, "amd.com/cpx_nps1": 32}, {AMD_MODE: "cpx_nps1"}, 8, 1),
        ({"amd.com/gpu-mi300x-cpx-nps4": 32, "amd.com/gpu-mi210": 4}, {}, 8, 1 / 8),
    ],
)
def test_amd_partitions_add_up_to_physical_gpus(capacity, labels, total, share):
    node = make_node("n1", capacity=capacity, labels=labels | {"feature.node.kubernetes.io/amd-gpu": "true"})
    pod = make_pod("a", "ml", node="n1", requests={next(iter(capacity)): 1}, status=make_pod_status("Running"))
    states = get_nonzero_states(create_harness(nodes=[node], pods=[pod]))
    assert states == pytest.approx({"in_use": share, "free": total - share}, abs=1e-4)


@pytest.mark.parametrize(
    ("nodes", "resource", "selector", "gpus"),
    [
        ([make_shared_node("a", f"{GPU}.shared", 10)], f"{GPU}.shared", {"pool": "absent"}, 0.2),
        ([make_shared_node("a", GPU, 4, **{f"{GPU}.sharing-strategy": "mps"})], GPU, {}, 0.5),
        ([make_shared_node("a", GPU, 4), make_shared_node("b", GPU, 1)], GPU, {}, 2),
        ([make_shared_node("a", GPU, 4, pool="dev"), make_shared_node("b", GPU, 1)], GPU, {"pool": "dev"}, 0.5),
        ([make_shared_node("a", GPU, 4)], GPU, {"pool": "scaled-to-zero"}, 2),
        ([make_node("a", capacity={"nvidia.com/mig-3g.40gb": 2})], "nvidia.com/mig-3g.40gb", {}, 1),
        ([], "nvidia.com/mig-1g.10gb", {}, 0.2857),
        ([], "amd.com/cpx_nps4", {}, 0.25),
    ],
)
def test_a_waiting_pod_requests_the_share_of_the_nodes_that_it_may_use(nodes, resource, selector, gpus):
    pod = make_pod("a", "ml", requests={resource: 2})
    pod["spec"]["nodeSelector"] = selector
    harness = create_harness(nodes=nodes, pods=[pod])
    harness.problems.append(make_problem(waiting_pods=list_pod_records(harness, "a")))
    assert harness.scrape().get_total("gpustall_waiting_gpus") == gpus


def test_waiting_gpus_follow_a_change_of_the_replica_count():
    harness = create_harness(nodes=[make_shared_node("a", GPU, 1)], pods=[make_pod("a", "ml", requests={GPU: 1})])
    harness.problems.append(make_problem(waiting_pods=list_pod_records(harness, "a")))
    for replicas in (1, 4, 2, 1):
        harness.put(NODES, make_shared_node("a", GPU, replicas))
        assert harness.scrape().get_total("gpustall_waiting_gpus") == 1 / replicas


@pytest.mark.parametrize(
    ("instance_type", "gpus"),
    [
        ("p5.48xlarge", 8),
        ("p5.4xlarge", 1),
        ("g5.12xlarge", 4),
        ("g5.16xlarge", 1),
        ("g5g.16xlarge", 2),
        ("a3-highgpu-8g", 8),
        ("a2-megagpu-16g", 16),
        ("g2-standard-24", 2),
        ("Standard_ND96isr_H100_v5", 8),
        ("Standard_NC48ads_A100_v4", 2),
        ("m5.48xlarge", 0),
        ("k3s", 0),
    ],
)
def test_an_instance_type_gives_its_gpu_count(instance_type, gpus):
    assert count_instance_gpus(instance_type) == gpus
