"""GPU faults and the PCI bus, through the probe's real process and the real bindings, on the stub library."""

import ctypes
import json
import os
import re

import pynvml
import pytest

from gpustall.collectors.nvml import child
from gpustall.collectors.nvml.collector import NvmlCollector
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.supervisor import read_once_supervised
from tests.support.harness import CollectorHarness
from tests.support.nvml import add_pci_device, build_stub, get_stub_uuid
from tests.support.recordings import FIXTURES

GPU_1 = {"gpu": "1", "uuid": get_stub_uuid(1), "pci_bus_id": "0000:00:07.0"}
THIRD_ADDRESS = "0000:00:08.0"


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def root(tmp_path):
    """A node whose PCI bus has the stub's two GPUs."""
    for minor in (0, 1):
        add_pci_device(tmp_path, f"0000:00:0{6 + minor}.0", minor=minor)
    return tmp_path


@pytest.fixture
def create_harness(stub, root, monkeypatch):
    for name in ("NVIDIA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)

    def create_harness(environment=frozendict(), **overrides):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        defaults = {"node_name": "a", "library": stub, "system_root": root, "pause_file": root / "pause"}
        return CollectorHarness(NvmlCollector, settings=[NvmlSettings(**defaults | overrides)])

    return create_harness


async def probe_causes(harness):
    """Runs one probe, and returns the causes of the findings."""
    (reader,) = harness.collectors[0].slot_reader.create_readers(None)
    await read_once_supervised(reader)
    assert harness.scrape().get_value("gpustall_collector_up") == 1
    return [finding["cause"] for finding in harness.get_findings()]


def test_the_stub_answers_as_the_recorded_h200(stub, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(stub))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    handle, sram_status = pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.c_nvmlEccSramErrorStatus_v1_t()
    arguments = {
        "nvmlSystemGetDriverVersion": [],
        "nvmlDeviceGetRetiredPages": [handle, 1],
        "nvmlDeviceGetTotalEccErrors": [handle, 1, 0],
        "nvmlDeviceGetFieldValues": [handle, [230]],
        "nvmlDeviceGetSramEccErrorStatus": [handle, ctypes.byref(sram_status)],
    }

    def call_stub(name):
        try:
            value = getattr(pynvml, name)(*arguments.get(name, [handle]))
        except pynvml.NVMLError as error:
            return {"code": error.value}
        if name == "nvmlDeviceGetFieldValues":
            return {"code": value[0].nvmlReturn, "value": value[0].value.uiVal}
        if isinstance(value := sram_status if "Sram" in name else value, ctypes.Structure):
            value = {field: getattr(value, field) for field, _ in value._fields_}
        return {"code": 0, "value": list(value) if isinstance(value, tuple) else value}

    recording = json.loads((FIXTURES / "nvml/h200.json").read_text())
    assert {call: call_stub(call.partition("(")[0]) for call in recording} == recording


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"STUB_REMAPPED_ROWS": 5, "STUB_ECC_ERRORS": 2, "STUB_OTHER_ECC_ERRORS": 9000},
        {"STUB_RETIRED_PAGES": 29, "STUB_RETIREMENT_PENDING": 0},
        {"STUB_CLOCK_REASONS": 0x1 | 0x4 | 0x20},
        # Invalid argument, not supported, no permission and function not found.
        *({"STUB_QUERY": code} for code in (2, 3, 4, 13)),
    ],
)
async def test_power_capping_old_errors_and_unsupported_queries_are_healthy(create_harness, environment):
    harness = create_harness(environment)
    assert await probe_causes(harness) == []
    assert harness.scrape().get_value("gpustall_nvml_healthy") == 1
    assert "gpustall_nvml_device_error" not in harness.scrape().names


@pytest.mark.parametrize(
    ("variable", "value", "cause", "status", "severity", "remedy"),
    [
        ("RECOVERY_ACTION", 1, "reset_required", "reset_required", "critical", f"nvidia-smi -r -i {GPU_1['uuid']}"),
        ("RECOVERY_ACTION", 2, "reset_required", "node_reboot", "critical", "After the drain, reboot"),
        ("RECOVERY_ACTION", 3, "reset_required", "drain_p2p", "critical", "peer-to-peer"),
        ("RECOVERY_ACTION", 4, "reset_required", "drain_and_reset", "warning", "Running work can continue"),
        ("RECOVERY_ACTION", 5, "reset_required", "recover_imex_domain", "warning", "nvidia-imex-ctl"),
        ("RECOVERY_ACTION", 99, "reset_required", "other_recovery_action", "warning", "Take that action"),
        ("REMAP_PENDING", 1, "reset_required", "row_remap_pending", "warning", "Running work can continue"),
        ("RETIREMENT_PENDING", 1, "reset_required", "page_retirement_pending", "warning", "nvidia-smi -r"),
        ("REPAIR_PENDING", 1, "reset_required", "repair_pending", "warning", "nvidia-smi -r"),
        ("REMAP_FAILED", 1, "memory_failure", "row_remap_failed", "critical", "Have the GPU replaced"),
        ("SRAM_THRESHOLD", 1, "memory_failure", "sram_threshold_exceeded", "critical", "Have the GPU replaced"),
        ("RETIRED_PAGES", 30, "memory_failure", "retired_page_limit", "critical", "Have the GPU replaced"),
        ("DEV1", 8, "power_fault", "insufficient_power", "critical", "power cables"),
        ("CLOCK_REASONS", 0x88, "power_fault", "power_brake", "warning", "power supplies"),
        ("DEV1", 15, "gpu_lost", "gpu_lost", "critical", "reboot"),
        ("QUERY", 15, "gpu_lost", "gpu_lost", "critical", "reboot"),
        ("QUERY", 999, "unknown", "query_failed", "warning", "nvidia-smi"),
        ("QUERY", "segv", "unknown", "crashed", "warning", "nvidia-smi"),
    ],
)
async def test_a_fault_names_its_gpu_and_its_remedy(create_harness, variable, value, cause, status, severity, remedy):
    harness = create_harness({f"STUB_{variable}": value})
    assert await probe_causes(harness) == [cause]

    (finding,), scrape = harness.get_findings(), harness.scrape()
    assert (finding["severity"], scrape.get_value("gpustall_nvml_healthy")) == (severity, 0)
    assert scrape.get_value("gpustall_nvml_problem", cause=cause, status=status) == 1
    assert scrape.get_value("gpustall_nvml_device_error", status=status, **GPU_1) == 1
    assert scrape.get_total("gpustall_nvml_device_error") == 1
    assert f"GPU 1 at 0000:00:07.0, {GPU_1['uuid']}," in finding["evidence"][0]
    assert remedy in finding["remedy"]
    commands = [step["command"] for step in finding["steps"] if step["command"]]
    assert len(commands) == len(set(commands))
    first_command = next(command for command in commands if "kubectl cordon" not in command)
    assert re.match(r"nvidia-smi( -q|$)|journalctl", first_command)


async def test_a_gpu_that_needs_replacing_is_not_given_a_reset_as_well(create_harness):
    harness = create_harness({"STUB_REMAP_FAILED": 1, "STUB_REMAP_PENDING": 1, "STUB_RECOVERY_ACTION": 1})
    assert await probe_causes(harness) == ["memory_failure"]
    assert "nvidia-smi -r" not in harness.get_findings()[0]["remedy"]
    assert harness.scrape().get_total("gpustall_nvml_device_error") == 3


@pytest.mark.parametrize("variable", ["STUB_COUNT", "STUB_QUERY"])
async def test_a_hang_in_any_call_is_critical(create_harness, variable):
    harness = create_harness({variable: "hang"}, timeout=4)
    assert await probe_causes(harness) == ["gpu_lost"]
    assert harness.get_findings()[0]["severity"] == "critical"


async def test_new_uncorrectable_errors_are_reported_until_a_reset_clears_them(create_harness, root):
    harness, causes = create_harness({"STUB_ECC_ERRORS": root / "count"}), []
    for count in (2, 3, 3, 0, 1):
        (root / "count").write_text(str(count))
        causes.append(await probe_causes(harness))
    assert causes == [[], ["memory_failure"], ["memory_failure"], [], ["memory_failure"]]


async def test_other_devices_on_the_bus_are_not_missing_gpus(create_harness, root):
    add_pci_device(root, "0000:00:06.1", driver="snd_hda_intel", **{"class": "0x040300"})
    add_pci_device(root, "0000:01:00.0", driver="nvidia-nvswitch", **{"class": "0x068000"})
    add_pci_device(root, "0000:02:00.0", driver="", **{"class": "0x068000"})
    add_pci_device(root, "0000:03:00.0", driver="vfio-pci")
    add_pci_device(root, "0000:04:00.0", driver="", driver_override="vfio-pci")
    add_pci_device(root, "0000:05:00.0", driver="", device="0x128b")
    add_pci_device(root, "0000:06:00.0", driver="", vendor="0x1a03")
    add_pci_device(root, "0000:07:00.0", minor=2, information="GPU Excluded:\t Yes\n")
    (add_pci_device(root, "0000:00:06.4") / "physfn").symlink_to("../0000:00:06.0")
    assert await probe_causes(create_harness()) == []


@pytest.mark.parametrize(
    ("device", "cause", "status"),
    [
        ({"minor": 2}, "gpu_lost", "not_counted"),
        ({"driver": ""}, "gpu_lost", "driver_not_bound"),
        ({"minor": 2, "has_device_file": False}, "gpu_inaccessible", "device_file_missing"),
    ],
)
async def test_a_gpu_that_only_the_bus_has_is_reported(create_harness, root, device, cause, status):
    add_pci_device(root, THIRD_ADDRESS, **device)
    harness = create_harness()
    assert await probe_causes(harness) == [cause]
    assert harness.scrape().get_value("gpustall_nvml_device_error", status=status, pci_bus_id=THIRD_ADDRESS) == 1


def test_a_device_file_that_the_probe_may_not_open_is_denied(root, monkeypatch):
    # No file mode denies access to root, so this replaces the kernel's answer.
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert child.inspect_device_file(root, "0000:00:07.0") == {"access": "denied", "uuid": get_stub_uuid(1)}


@pytest.mark.parametrize(
    ("visible_devices", "expect_all_gpus", "expected_causes"),
    [
        ("all", False, ["gpu_inaccessible"]),
        ("void", True, ["gpu_inaccessible"]),
        ("void", False, []),
        ("", False, []),
        ("0,1", False, []),
        (get_stub_uuid(0), True, []),
    ],
)
async def test_a_container_may_lack_gpus_unless_it_was_to_get_all(
    create_harness, root, visible_devices, expect_all_gpus, expected_causes
):
    add_pci_device(root, THIRD_ADDRESS)
    environment = {"NVIDIA_VISIBLE_DEVICES": visible_devices, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    assert await probe_causes(create_harness(environment, expect_all_gpus=expect_all_gpus)) == expected_causes


async def test_a_bus_without_the_drivers_gpus_is_not_compared(create_harness, root):
    add_pci_device(root / "sandbox", "0000:aa:00.0", minor=0)
    assert await probe_causes(create_harness(system_root=root / "sandbox")) == []


@pytest.mark.parametrize("environment", [{"STUB_INIT": 9}, {"STUB_GPUS": 0}])
async def test_a_node_that_passes_all_gpus_through_is_neither_faulty_nor_healthy(create_harness, root, environment):
    add_pci_device(root / "hypervisor", THIRD_ADDRESS, driver="vfio-pci")
    harness = create_harness(environment, system_root=root / "hypervisor")
    assert await probe_causes(harness) == []
    assert "gpustall_nvml_healthy" not in harness.scrape().names
