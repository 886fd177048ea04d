"""Findings keep their ids without Kubernetes, and are linked only to their own pool's and cluster's faults."""

import pytest

from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.slinky.collector import SlinkyCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.pods import PODS
from tests.support.capacity_builders import make_gpu_node
from tests.support.slinky_builders import PREFIX, make_nodeset, make_worker
from tests.support.slurm_queue_builders import (
    NOW,
    SCENARIOS,
    SlurmQueueHarness,
    make_job,
    make_partition,
    make_slurm_node,
)

OWN_NODESET = ("slurm", "slurm-worker-gpu")
SCALED_IN = make_slurm_node("gpu-0", "DOWN+DYNAMIC_NORM", "slurm-operator: Pod is terminating")


def make_drained_node(name, reason="Kill task failed", **fields):
    return make_slurm_node(name, "IDLE+DRAIN+DYNAMIC_NORM", reason, **fields)


def create_harness(*pods, nodesets=None, collectors=(SlinkyCollector, CapacityCollector), **options):
    harness = SlurmQueueHarness(*collectors, **options)
    harness.put(NODESETS, *(nodesets or [make_nodeset()]))
    harness.put(PODS, *pods)
    return harness


def find_root(harness, kind, name):
    by_id = {finding.id: finding for finding in harness.diagnose().findings}
    finding = harness.get_findings_by_object(kind)[name]
    while finding.caused_by:
        finding = by_id[finding.caused_by]
    return finding.cause.collector, finding.node


def get_job_nodesets(harness):
    return harness.get_findings_by_object("SlurmJob")["1"].related_workloads


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_continuous_and_a_single_run_agree_on_a_recording(scenario):
    continuous, single = (SlurmQueueHarness(is_continuous=mode).replay(scenario) for mode in (True, False))
    assert [finding | {"since": None} for finding in continuous.get_findings()] == [
        finding | {"since": None} for finding in single.get_findings()
    ]


@pytest.mark.parametrize("state", ["IDLE+DRAIN+DYNAMIC_NORM", "IDLE+DRAIN"])
def test_a_node_finding_has_one_id_with_pods_without_pods_and_in_an_outage(state):
    slurm_nodes = [make_slurm_node("gpu-0", state, "fan")]
    harness = create_harness(make_worker(0, "Idle", "Drain")).load_objects([], slurm_nodes)
    before = harness.get_findings_by_object("SlurmNode")["gpu-0"]
    harness.fail(PODS, SourceState.UNREACHABLE)
    harness.clock.advance(301)
    during = harness.get_findings_by_object("SlurmNode")["gpu-0"]
    without = SlurmQueueHarness().load_objects([], slurm_nodes).get_findings_by_object("SlurmNode")["gpu-0"]
    assert before.id == during.id == without.id
    assert (before.node, during.node, without.node) == ("host-0", "host-0", "")
    assert (len(before.idle_pods), len(during.idle_pods)) == (1, 0)


def test_each_partition_is_linked_to_its_own_kubernetes_node():
    slurm_nodes = [make_drained_node("gpu-0"), make_drained_node("gpu-1", partitions=["other"])]
    harness = create_harness(make_worker(0, "Idle"), make_worker(1, "Idle"))
    harness.put(NODES, make_gpu_node(8, 7, name="host-0"), make_gpu_node(name="host-1"))
    jobs = [make_job(1), make_job(2, partition="other")]
    harness.load_objects(jobs, slurm_nodes, [make_partition("gpu", 1), make_partition("other", 1)])
    assert find_root(harness, "SlurmJob", "1") == find_root(harness, "SlurmNode", "gpu-0") == ("capacity", "host-0")
    assert find_root(harness, "SlurmJob", "2") == ("slurm_queue", "host-1")


@pytest.mark.parametrize(("allocatable", "is_linked"), [([7], True), ([7, 7], True), ([7, 8], False), ([8], False)])
def test_a_nodesets_drains_are_linked_only_if_all_their_nodes_are_broken(allocatable, is_linked):
    harness = create_harness(*(make_worker(index, "Idle", "Drain") for index in range(len(allocatable))))
    harness.put(NODES, *(make_gpu_node(8, gpus, name=f"host-{index}") for index, gpus in enumerate(allocatable)))
    (drain,) = [finding for finding in harness.get_findings() if finding["cause"] == "left_drained"]
    assert (drain["caused_by"] or "").startswith("capacity-gpus_unallocatable") == is_linked


def test_a_nodeset_whose_nodes_cannot_run_the_job_is_not_its_cause():
    slurm_nodes = [SCALED_IN, make_slurm_node("cpu-0", "IDLE+DYNAMIC_NORM", gres="")]
    harness = create_harness(nodesets=[make_nodeset(), make_nodeset("cpu")])
    harness.load_objects([make_job(1, tres_per_node="gres/gpu:1")], slurm_nodes)
    assert get_job_nodesets(harness) == {OWN_NODESET}


@pytest.mark.parametrize(
    ("url", "expected"),
    [("http://slurm-restapi.slurm.svc:6820", {OWN_NODESET}), ("http://slurm.example.com:6820", set()), (None, set())],
)
def test_two_clusters_with_the_same_names_are_distinguished_only_by_the_rest_url(url, expected):
    harness = create_harness(nodesets=[make_nodeset(), make_nodeset(namespace="other")], url=url)
    assert get_job_nodesets(harness.load_objects([make_job(1)], [SCALED_IN])) == expected


def test_a_cluster_whose_registered_workers_slurm_does_not_list_is_another_cluster():
    worker = make_worker(7, "Idle", namespace="other", labels={PREFIX + "pod-hostname": "gpu-7"})
    harness = create_harness(worker, nodesets=[make_nodeset(), make_nodeset(namespace="other")])
    assert get_job_nodesets(harness.load_objects([make_job(1)], [SCALED_IN])) == {OWN_NODESET}


@pytest.mark.parametrize(
    ("state", "reason", "expected"),
    [
        ("IDLE+DRAIN", "gres/gpu count reported lower than configured (3 < 4)", ("warning", "stuck")),
        ("DOWN+NOT_RESPONDING", "Not responding", ("warning", "stuck")),
        ("IDLE+DRAIN", "NHC: check_nv_healthmon", ("warning", "stuck")),
        ("IDLE+DRAIN", "DCGM test failed", ("warning", "stuck")),
        ("IDLE+DRAIN", "firmware update", ("info", "deliberate")),
        ("DOWN", "moving racks", ("info", "deliberate")),
        ("DOWN+DRAIN+DYNAMIC_NORM", "slurm-operator: Pod is terminating", ("info", "deliberate")),
    ],
)
def test_only_a_fault_makes_a_node_finding_a_warning(state, reason, expected):
    harness = SlurmQueueHarness().load_objects([make_job(1)], [make_slurm_node("gpu-0", state, reason)])
    finding = harness.get_findings_by_object("SlurmNode")["gpu-0"]
    assert (finding.severity, finding.effective_outlook) == expected


def test_ordinary_waits_are_never_warnings_or_unknown():
    jobs = [
        make_job(1, "Resources", waited=86400),
        make_job(2, "Priority", waited=86400),
        make_job(3, "None", waited=86400),
        make_job(4, "Dependency", eligible_time=0, dependency="afterok:1"),
        make_job(5, "BeginTime", eligible_time=NOW + 86400),
        make_job(6, "JobArrayTaskLimit", eligible_time=0),
    ]
    findings = SlurmQueueHarness().load_objects(jobs, [make_slurm_node("gpu-0")]).get_findings()
    assert sum(finding["count"] for finding in findings) == len(jobs)
    assert {(finding["severity"], finding["outlook"]) for finding in findings} == {
        ("info", "queued"),
        ("info", "deliberate"),
    }
