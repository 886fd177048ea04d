"""On Slinky, a job's chain of causes goes on to the worker's pod, its Kubernetes node or its scaler."""

from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.collectors.slinky.collector import SlinkyCollector
from gpustall.collectors.startup.collector import StartupCollector
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.pods import PODS
from tests.support.builders import make_container_status, make_pod_status
from tests.support.doctor import get_findings
from tests.support.slinky_builders import OLD_TIMESTAMP, make_nodeset, make_worker
from tests.support.slurm_queue_builders import SlurmQueueHarness, make_job, make_slurm_node
from tests.support.startup_builders import NOT_FOUND, make_waiting_container

SCALED_IN = make_slurm_node("gpu-0", "DOWN+DYNAMIC_NORM", "slurm-operator: Pod is terminating")


def list_cause_chain(all_findings, reference):
    by_id = {finding["id"]: finding for finding in all_findings}
    (finding,) = [
        finding
        for finding in all_findings
        if reference in finding["objects"] and finding["count"] and "Job" in finding["objects"][0]
    ]
    causes = [finding]
    while causes[-1]["caused_by"]:
        causes.append(by_id[causes[-1]["caused_by"]])
    return [f"{finding['collector']}/{finding['cause']}" for finding in causes]


def create_slinky_harness(collector, slurm_node, *pods):
    harness = SlurmQueueHarness(collector, is_continuous=False)
    harness.put(NODESETS, make_nodeset())
    harness.put(PODS, *pods)
    return harness.load_objects([make_job(1)], [slurm_node])


def test_in_the_demo_one_chain_ends_at_a_lost_gpu_and_another_at_a_broken_scaler():
    all_findings = get_findings("--demo")
    lost_gpu = ["slurm_queue/nodes_unavailable", "slurm_queue/gpus_missing", "capacity/gpus_unallocatable"]
    assert list_cause_chain(all_findings, "Partition//pretrain") == lost_gpu
    assert list_cause_chain(all_findings, "SlurmJob//4101") == ["slurm_queue/partition_too_small", "keda/query_empty"]


def test_a_chain_ends_at_a_worker_that_cannot_be_scheduled():
    pod = make_worker(0, creationTimestamp=OLD_TIMESTAMP)
    message = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    pod["spec"]["nodeName"], pod["status"] = "", {"phase": "Pending", "conditions": [refused]}
    all_findings = create_slinky_harness(SchedulingCollector, SCALED_IN, pod).get_findings()
    assert list_cause_chain(all_findings, "SlurmJob//1") == [
        "slurm_queue/nodes_unavailable",
        "scheduling/insufficient_gpu",
    ]


def test_a_chain_ends_at_a_worker_that_cannot_start():
    pod = make_worker(0, creationTimestamp=OLD_TIMESTAMP)
    waiting = {"reason": "InvalidImageName", "message": 'Failed to apply default image tag "Slurmd"'}
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": OLD_TIMESTAMP}
    statuses = [{"name": "slurmd", "state": {"waiting": waiting}}]
    pod["status"] = {
        "phase": "Pending",
        "startTime": OLD_TIMESTAMP,
        "conditions": [scheduled],
        "containerStatuses": statuses,
    }
    all_findings = create_slinky_harness(StartupCollector, SCALED_IN, pod).get_findings()
    assert list_cause_chain(all_findings, "SlurmJob//1") == [
        "slurm_queue/nodes_unavailable",
        "startup/image_name_invalid",
    ]


def test_a_drained_worker_names_its_pod_and_node_and_is_one_fault_with_slinkys_finding():
    harness = create_slinky_harness(
        SlinkyCollector, make_slurm_node("gpu-0", "IDLE+DRAIN", "fan"), make_worker(0, "Idle", "Drain", reason="fan")
    )
    expected = ["slurm_queue/nodes_unavailable", "slurm_queue/drained_by_admin", "slinky/left_drained"]
    assert list_cause_chain(harness.get_findings(), "SlurmJob//1") == expected
    finding = harness.get_findings_by_object("SlurmNode")["gpu-0"]
    assert finding.node == "host-0" and "slurm/slurm-worker-gpu-0" in finding.evidence[-1]


def test_a_name_that_two_pods_claim_is_joined_to_neither():
    pods = make_worker(0, "Idle"), make_worker(0, "Idle", namespace="other")
    assert (
        create_slinky_harness(SlinkyCollector, make_slurm_node("gpu-0", "DOWN", "psu"), *pods)
        .get_findings_by_object("SlurmNode")["gpu-0"]
        .node
        == ""
    )


def test_a_slurm_job_waits_for_a_worker_that_cannot_start():
    stuck = make_worker(0, creationTimestamp=OLD_TIMESTAMP)
    stuck["spec"]["nodeName"] = "a"
    stuck["status"] = make_pod_status(
        "Pending", containers=[make_container_status("slurmd", **make_waiting_container("ErrImagePull", NOT_FOUND))]
    )
    harness = create_slinky_harness(StartupCollector, SCALED_IN, stuck)
    assert list_cause_chain(harness.get_findings(), "SlurmJob//1") == [
        "slurm_queue/nodes_unavailable",
        "startup/image_not_found",
    ]
    assert harness.scrape().get_value("gpustall_startup_blocking_pods") == 1


def test_a_worker_that_does_not_respond_is_replaced_only_while_its_pod_exists():
    node = make_slurm_node("gpu-0", "DOWN+NOT_RESPONDING+DYNAMIC_NORM", "Not responding")
    assert create_slinky_harness(SlinkyCollector, node, make_worker(0)).get_scaling_signal() == (2, 0)
    assert create_slinky_harness(SlinkyCollector, node).get_scaling_signal() == (1, 0)
