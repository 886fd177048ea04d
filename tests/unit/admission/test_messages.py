"""Messages that no recording contains, modelled on the kubelet's and the device plugins' source."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.analysis.rejections import classify_rejection
from gpustall.collectors.admission.causes import CAUSES
from tests.support.admission_builders import (
    NVML_REJECTION,
    create_admission_harness,
    make_allocation_failure,
    make_rejected_pod,
)
from tests.support.builders import GPU

RPC = "rpc error: code = Unknown desc = "
PREFERRED = f"device plugin GetPreferredAllocation rpc failed with err: {RPC}"
LINKS = f"{PREFERRED}error getting list of preferred allocation devices: unable to get device link information: "


@pytest.mark.parametrize(
    ("error", "cause", "resource"),
    [
        (f"{LINKS}error calling nvml.Init: ERROR_UNKNOWN", "nvml_init", ""),
        (f"{LINKS}error calling nvml.Init: Driver Not Loaded", "nvml_init", ""),
        (f"{LINKS}error calling nvml.Init: ERROR_LIBRARY_NOT_FOUND", "nvml_init", ""),
        (f"{RPC}failed to initialize NVML: Unknown Error", "nvml_init", ""),
        (f"{PREFERRED}error calling nvml.GetDeviceCount: nvml: Uninitialized", "nvml_init", ""),
        ("device plugin GetPreferredAllocation; error calling nvml.Init", "nvml_init", ""),
        (f"{LINKS}failed to get devices: error getting device handle for index '4': Unknown Error", "gpu_lost", ""),
        (f"{LINKS}error getting NVLink for devices (0, 1): failed to get nvlink state: Unknown Error", "gpu_lost", ""),
        (f"{LINKS}error getting P2PLink for devices (0, 1): ERROR_GPU_IS_LOST", "gpu_lost", ""),
        (f"{LINKS}failed to construct linked device: failed to get device uuid: GPU requires reset", "gpu_lost", ""),
        (f"{LINKS}error getting NVLink for devices (0, 1): Not Supported", "device_plugin_error", ""),
        (f"{PREFERRED}error creating nvml.Device 0: nvml: Insufficient Permissions", "device_plugin_error", ""),
        (f"{PREFERRED}unable to get preferred allocation list. Error:invalid size", "device_plugin_error", ""),
        (f"{RPC}device number not matched", "device_plugin_error", ""),
        (f"{RPC}not enough cpus available, and no healthy devices present", "device_plugin_error", ""),
        (f"{RPC}invalid allocation request for '{GPU}.shared': too many", "device_plugin_error", f"{GPU}.shared"),
        ("rpc error: code = Unavailable desc = transport is closing", "device_plugin_error", ""),
        ("no containers return in allocation response &AllocateResponse{}", "device_plugin_error", ""),
        ('failed to write checkpoint file "kubelet_internal_checkpoint": no space left on device', "disk_full", ""),
        ('failed to write checkpoint file "kubelet_internal_checkpoint": read-only file system', "unknown", ""),
        ("[memorymanager] failed to find the default preferred hint", "topology_affinity", ""),
        ("not enough cpus available to satisfy request", "cpu_manager", "cpu"),
        ("requested number of devices unavailable for amd.com/gpu. Requested: 1", "devices_unavailable", "amd.com/gpu"),
        ("cannot allocate unhealthy devices nvidia.com/mig-1g.5gb", "no_healthy_devices", "nvidia.com/mig-1g.5gb"),
        (
            "cannot allocate unregistered device huawei.com/Ascend910",
            "device_plugin_unregistered",
            "huawei.com/Ascend910",
        ),
        ("something new", "unknown", ""),
    ],
)
def test_an_allocation_failure_gives_its_cause_and_resource(error, cause, resource):
    assert classify_rejection(*make_allocation_failure(error))[1:] == (cause, resource)


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        ("Evicted", "Pod The node had condition: [DiskPressure]. ", "node_pressure"),
        ("Topology Affinity Error", "Pod Resources cannot be allocated with Topology locality", "topology_affinity"),
        ("Evicted", "The node had condition: [PIDPressure]. ", "node_pressure"),
        ("Shutdown", "Pod Node is in progress of shutting down, not admitting any new pods", "node_shutdown"),
        ("NodeShutdown", "Pod Pod was rejected as the node is shutting down.", "node_shutdown"),
        ("OutOfrdma/hca", "Pod Node didn't have enough resource: rdma/hca", "insufficient_extended_resource"),
        ("OutOfvolcano.sh/vgpu-number", "", "insufficient_gpu"),
        ("VolumeAttachmentLimitExceeded", "Pod was rejected: Node has reached its volume attachment", "volume_limit"),
        ("ReasonFromTheFuture", "Pod was rejected: for a new reason", "unknown"),
    ],
)
def test_other_rejections_give_their_cause(reason, message, cause):
    assert classify_rejection(reason, message).cause == cause


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("Evicted", "The node was low on resource: ephemeral-storage. Threshold quantity: 1Gi, available: 5Mi. "),
        ("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "),
        ("Evicted", 'Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". '),
        ("Shutdown", "Node is shutting, evicting pods"),
        ("NodeShutdown", "Pod was terminated in response to imminent node shutdown."),
        ("NodeLost", "Node gpu-1 which was running pod a is unresponsive"),
        ("OutOfMemory", "the container was killed"),
        ("Error", "Failed to initialize NVML: Unknown Error"),
    ],
)
def test_the_failure_of_a_pod_that_ran_is_no_rejection(reason, message):
    assert classify_rejection(reason, message) is None


@pytest.mark.parametrize(
    ("rejection", "limits", "resource"),
    [
        (NVML_REJECTION, {GPU: 1, "rdma/hca": 1, "cpu": 2}, GPU),
        (make_allocation_failure(f"{RPC}no binding pod found"), {GPU: 1, f"{GPU}mem": 3000, f"{GPU}cores": 30}, GPU),
        (make_allocation_failure(f"{RPC}no"), {GPU: 1, "rdma/hca": 1}, ""),
        (make_allocation_failure(f"{RPC}no"), {GPU: 0, "rdma/hca": 1}, "rdma/hca"),
    ],
)
def test_a_resource_that_the_message_omits_comes_from_the_requests_where_they_settle_it(rejection, limits, resource):
    (finding,) = create_admission_harness(make_rejected_pod("a", rejection, limits=limits)).get_findings()
    assert finding["resource"] == resource


def test_a_pod_that_an_older_kubelet_blocks_for_apparmor_counts_although_it_stays_pending():
    blocked = make_rejected_pod("a", ("AppArmor", "Cannot enforce AppArmor: AppArmor is not enabled on the host"))
    blocked["status"]["phase"] = "Pending"
    assert [finding["cause"] for finding in create_admission_harness(blocked).get_findings()] == ["apparmor"]


def test_the_cause_at_the_end_of_a_huge_message_is_still_read():
    assert classify_rejection(*make_allocation_failure(f"{RPC}{'x' * 1_000_000}: GPU is lost")).cause == "gpu_lost"


@given(st.sampled_from(["UnexpectedAdmissionError", "Evicted", "OutOf"]) | st.text(), st.text(), st.booleans())
def test_any_text_gives_a_declared_cause_or_none(reason, text, prefixed):
    rejection = classify_rejection(reason, "Pod was rejected: x" + text if prefixed else text)
    assert CAUSES.get_cause(rejection.cause) if rejection else not prefixed
