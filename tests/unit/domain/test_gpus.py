"""Physical GPUs under each way of sharing them."""

import msgspec
import pytest

from gpustall.analysis.gpus import count_node_gpus, count_requested_gpus, is_gpu_device
from gpustall.domain.nodes import NODES
from tests.support.builders import GPU, make_node

H100 = "NVIDIA-H100-80GB-HBM3"


def make_node_record(capacity, allocatable=None, annotations=None, **labels):
    labels = {key if "/" in key else f"nvidia.com/gpu.{key}": str(value) for key, value in labels.items()}
    wire = make_node("n", capacity=capacity, allocatable=allocatable, labels=labels, annotations=annotations)
    return NODES.convert(msgspec.convert(wire, NODES.wire_type))


def format_mig_resource(profile):
    return f"nvidia.com/mig-{profile}"


BALANCED = {format_mig_resource("1g.10gb"): 16, format_mig_resource("2g.20gb"): 8, format_mig_resource("3g.40gb"): 8}
HAMI = {"hami.io/node-nvidia-register": "GPU-5e07de5f-cde2-421e-87a0-bae349e3f1b1,10,24576,100,NVIDIA-RTX 4090,0,true:"}
GKE = "cloud.google.com/gke-"
NODES_AND_GPUS = {
    "no labels": (make_node_record({GPU: 8}, {GPU: 7}), (8, 8, 7)),
    "fewer than labelled": (make_node_record({GPU: 7}, count=8, replicas=1), (8, 7, 7)),
    "plugin never ran": (make_node_record({"cpu": 8}, count=8), (8, 0, 0)),
    "two models, of which the label counts one": (make_node_record({GPU: 4}, count=2, replicas=1), (4, 4, 4)),
    "time-sliced": (make_node_record({GPU: 32}, {GPU: 28}, count=8, replicas=4), (8, 8, 7)),
    "time-sliced and renamed": (make_node_record({GPU: 0, f"{GPU}.shared": 32}, count=8, replicas=4), (8, 8, 8)),
    "renamed, plugin gone": (make_node_record({GPU: 0, f"{GPU}.shared": 0}, count=8, replicas=4), (8, 0, 0)),
    "shared without a replicas label": (make_node_record({GPU: 20}, count=2), (2, 2, 2)),
    "MIG single 1g": (make_node_record({GPU: 56}, {GPU: 49}, count=56, product=f"{H100}-MIG-1g.10gb"), (8, 8, 7)),
    "MIG single 2g": (make_node_record({GPU: 24}, count=24, product=f"{H100}-MIG-2g.20gb"), (8, 8, 8)),
    "MIG single, bound by memory": (make_node_record({GPU: 32}, count=32, product=f"{H100}-MIG-1g.20gb"), (8, 8, 8)),
    "MIG single on an A30": (make_node_record({GPU: 8}, count=8, product="NVIDIA-A30-MIG-1g.6gb"), (2, 2, 2)),
    "MIG mixed": (make_node_record({GPU: 5, format_mig_resource("1g.10gb"): 21}, count=8, product=H100), (8, 8, 8)),
    "MIG mixed, all GPUs": (make_node_record({GPU: 0, format_mig_resource("1g.5gb"): 14}, count=2), (2, 2, 2)),
    "MIG mixed, several profiles": (make_node_record(BALANCED, count=8), (8, 8, 8)),
    "MIG mixed without labels": (make_node_record(BALANCED), (8, 8, 8)),
    "MIG mixed, one GPU's slices gone": (
        make_node_record({format_mig_resource("1g.5gb"): 7}, count=2, **{format_mig_resource("1g.5gb.count"): 14}),
        (2, 1, 1),
    ),
    "GKE time-sharing": (make_node_record({GPU: 6}, **{f"{GKE}max-shared-clients-per-gpu": 3}), (2, 2, 2)),
    "GKE MIG": (make_node_record({GPU: 14}, **{f"{GKE}gpu-partition-size": "1g.5gb"}), (2, 2, 2)),
    "HAMi": (make_node_record({GPU: 10}, annotations=HAMI), (1, 1, 1)),
    "Volcano vGPU": (
        make_node_record({GPU: 0, "volcano.sh/vgpu-number": 80, "volcano.sh/vgpu-cores": 800}, count=8),
        (8, 8, 8),
    ),
    "AMD": (make_node_record({"amd.com/gpu": 8}), (8, 8, 8)),
    "a label that is no number": (make_node_record({GPU: 8}, count="many", replicas="-1"), (8, 8, 8)),
    "no GPUs": (make_node_record({"cpu": 8}), (0, 0, 0)),
}


@pytest.mark.parametrize("case", NODES_AND_GPUS)
def test_a_nodes_gpus_are_physical(case):
    record, expected = NODES_AND_GPUS[case]
    assert count_node_gpus(record) == expected


@pytest.mark.parametrize("case", NODES_AND_GPUS)
def test_a_request_for_everything_allocatable_takes_the_allocatable_gpus(case):
    record, (_, _, allocatable) = NODES_AND_GPUS[case]
    assert count_requested_gpus(record.allocatable, record) == allocatable


def test_without_a_node_only_a_mig_slice_is_part_of_a_gpu():
    assert count_requested_gpus({GPU: 2000, "nvidia.com/gpumem": 3_000_000, "cpu": 4000}) == 2
    assert count_requested_gpus({format_mig_resource("3g.40gb"): 1000}) == pytest.approx(3 / 7)


def test_parts_of_a_gpu_are_not_devices():
    devices = [GPU, "amd.com/gpu", "gpu.intel.com/i915", "volcano.sh/vgpu-number", format_mig_resource("1g.5gb")]
    parts = [
        "gpu.intel.com/tiles",
        "gpu.intel.com/i915_monitoring",
        "nvidia.com/gpumem",
        "volcano.sh/vgpu-cores",
        "cpu",
    ]
    assert [name for name in devices + parts if is_gpu_device(name)] == devices
