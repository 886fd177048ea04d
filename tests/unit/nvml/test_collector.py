"""The collector with simulated probes. The real probe needs a compiled library, so its tests are in tests/real."""

import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.nvml import container
from gpustall.collectors.nvml.child import LIBRARY_NAME, find_library
from gpustall.collectors.nvml.collector import NvmlCollector
from gpustall.collectors.nvml.output_parser import Termination, parse_probe_output
from gpustall.collectors.nvml.result import STATUSES, ProbeResult
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.supervisor import read_once_supervised, run_readers
from tests.support.harness import CollectorHarness
from tests.support.polling import wait_until_async

HEALTHY = ProbeResult("success", "570.1", 8)


class FakeProbe:
    def __init__(self, result=HEALTHY, on_call=lambda: None):
        self.result, self.on_call, self.call_count = result, on_call, 0

    async def __call__(self):
        self.call_count += 1
        self.on_call()
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@pytest.fixture
def create_harness(tmp_path):
    settings = NvmlSettings(interval=0.01, pause_file=tmp_path / "pause")
    return lambda **probes: CollectorHarness(functools.partial(NvmlCollector, probes=probes), settings=[settings])


async def probe_once(harness):
    for reader in harness.collectors[0].slot_reader.create_readers(None):
        await read_once_supervised(reader)


def get_probe_metric_names(harness):
    return {name for name in harness.scrape().names if name.startswith("gpustall_nvml")}


async def test_several_nodes_are_reported_each_with_its_own_source(create_harness):
    harness = create_harness(good=FakeProbe(), bad=FakeProbe(ProbeResult("driver_not_loaded")))
    assert not get_probe_metric_names(harness)

    await probe_once(harness)

    scrape = harness.scrape()
    assert [scrape.get_value("gpustall_nvml_init_success", node=node) for node in ("good", "bad")] == [1, 0]
    assert scrape.get_value("gpustall_nvml_init_status", node="bad", status="driver_not_loaded") == 1
    assert scrape.get_label_values("gpustall_nvml_devices", "node") == {"good"}
    assert scrape.get_total("gpustall_collector_up") == 2
    assert [finding["node"] for finding in harness.get_findings()] == ["bad"]


@pytest.mark.parametrize(
    ("result", "cause", "severity"),
    [
        (ProbeResult("driver_not_loaded"), "nvml_init", "critical"),
        (ProbeResult("version_mismatch"), "nvml_init", "warning"),
        (ProbeResult("timeout"), "nvml_init", "critical"),
        (ProbeResult("unknown_error"), "nvml_init", "warning"),
        (ProbeResult("library_not_found"), "library_not_found", "warning"),
        (ProbeResult("success", device_count=0), "no_gpus", "warning"),
        (ProbeResult("success", query_status="unknown_error"), "unknown", "warning"),
        (ProbeResult("success", "1", 8, {1: "no_permission", 3: "gpu_lost"}), "gpu_lost", "critical"),
        *(
            (ProbeResult("success", "1", 8, {1: status}), "gpu_lost", "critical")
            for status in ("gpu_not_found", "irq_issue", "unknown_error", "timeout")
        ),
        *(
            (result, cause, "critical")
            for status, cause in (("insufficient_power", "power_fault"), ("reset_required", "reset_required"))
            for result in (
                ProbeResult(status),
                ProbeResult("success", query_status=status),
                ProbeResult("success", "1", 8, {1: status}),
            )
        ),
        (ProbeResult("success", query_status="timeout"), "gpu_lost", "critical"),
        (ProbeResult("success", "1", 8, {1: "corrupted_inforom"}), "unknown", "warning"),
        (ProbeResult("success", "1", 8, {1: "no_permission"}), "gpu_inaccessible", "warning"),
    ],
)
async def test_a_failure_gives_a_finding_and_is_not_healthy(create_harness, result, cause, severity):
    harness = create_harness(a=FakeProbe(result))
    await probe_once(harness)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["severity"]) == (cause, severity)
    assert harness.scrape().get_value("gpustall_nvml_healthy") == 0
    assert harness.scrape().get_value("gpustall_nvml_problem", cause=cause) == 1


@pytest.mark.parametrize(
    ("files", "cause", "severity", "remedy"),
    [
        ([], "nvml_init", "critical", "reboot"),
        (["dev/nvidiactl"], "nvml_init", "critical", "reboot"),
        (["proc/driver/nvidia/version"], "gpu_inaccessible", "warning", "RuntimeClass"),
        (["proc/driver/nvidia/version", "dev/nvidiactl"], "library_not_found", "warning", "stubs directory"),
    ],
)
async def test_a_missing_driver_is_distinguished_from_missing_devices_and_from_a_stub_library(
    create_harness, tmp_path, files, cause, severity, remedy
):
    for path in map(tmp_path.joinpath, files):
        path.parent.mkdir(parents=True)
        path.touch()
    probe = container.ContainerProbe(FakeProbe(ProbeResult("driver_not_loaded")), NvmlSettings(system_root=tmp_path))
    harness = create_harness(a=probe)
    await probe_once(harness)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["severity"]) == (cause, severity)
    assert remedy in finding["remedy"]


@pytest.mark.parametrize(
    ("root", "check"),
    [
        ("/run/nvidia/driver", "chroot /run/nvidia/driver nvidia-smi"),
        ("/home/kubernetes/bin/nvidia", "/home/kubernetes/bin/nvidia/bin/nvidia-smi"),
        ("/usr", "nvidia-smi"),
    ],
)
async def test_the_driver_is_checked_where_its_library_was_found_and_before_any_drain(create_harness, root, check):
    lines = [{"call": "load", "code": 0, "value": f"{root}/lib64/{LIBRARY_NAME}"}, {"call": "init", "code": 18}]
    harness = create_harness(
        a=FakeProbe(parse_probe_output("\n".join(map(json.dumps, lines)).encode(), Termination("crashed", "crashed")))
    )
    await probe_once(harness)
    first, second, *_ = harness.get_findings()[0]["steps"]
    assert first["command"] == check
    assert "Restart the probe's pod" in second["text"]


async def test_a_finding_dates_from_the_first_probe_that_failed(create_harness):
    harness = create_harness(a=FakeProbe(ProbeResult("timeout")))
    await probe_once(harness)
    harness.diagnose()
    harness.clock.advance(60)
    await probe_once(harness)
    assert harness.get_findings()[0]["since"] == "2026-01-05T12:00:00Z"


async def test_a_pause_stops_probing_and_leaves_no_status(create_harness, tmp_path):
    probe = FakeProbe(ProbeResult("driver_not_loaded"))
    harness = create_harness(a=probe)
    async with run_readers(harness.collectors[0].slot_reader.create_readers(None)):
        await wait_until_async(lambda: probe.call_count > 1)
        (tmp_path / "pause").touch()
        await wait_until_async(lambda: harness.scrape().get_value("gpustall_collector_source_state", state="paused"))
        call_count = probe.call_count
        await probe_once(harness)
        assert (probe.call_count, get_probe_metric_names(harness), harness.get_findings()) == (call_count, set(), [])
        assert harness.scrape().get_value("gpustall_collector_up") is None

        (tmp_path / "pause").unlink()
        await wait_until_async(harness.get_findings)


async def test_a_result_is_discarded_if_a_pause_starts_during_the_probe(create_harness, tmp_path):
    harness = create_harness(a=FakeProbe(ProbeResult("driver_not_loaded"), on_call=(tmp_path / "pause").touch))
    await probe_once(harness)
    assert not get_probe_metric_names(harness)


async def test_a_probe_that_cannot_run_reports_no_driver_fault_and_its_last_result_expires(create_harness):
    probe = FakeProbe()
    harness = create_harness(a=probe)
    await probe_once(harness)
    probe.result = SourceError(SourceState.ERROR, "cannot fork")
    await probe_once(harness)
    assert (
        harness.scrape().get_value("gpustall_collector_up"),
        harness.scrape().get_value("gpustall_nvml_init_success"),
    ) == (0, 1)
    harness.clock.advance(600)
    assert not get_probe_metric_names(harness)


def test_an_absolute_link_is_followed_inside_its_driver_root(tmp_path):
    library_directory = tmp_path / "usr/lib64"
    library_directory.mkdir(parents=True)
    (library_directory / "libnvidia-ml.so.570").touch()
    (library_directory / LIBRARY_NAME).symlink_to("/usr/lib64/libnvidia-ml.so.570")
    assert find_library([tmp_path / "absent", tmp_path]) == str(library_directory / "libnvidia-ml.so.570")
    assert find_library([tmp_path / "absent"]) == LIBRARY_NAME


def test_a_chain_of_links_to_files_and_directories_stays_inside_its_driver_root(tmp_path):
    for directory in ("usr/lib64", "etc/alternatives", "opt/570"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "opt/570/libnvidia-ml.so.570").touch()
    (tmp_path / "usr/lib64" / LIBRARY_NAME).symlink_to("/etc/alternatives/nvml")
    (tmp_path / "etc/alternatives/nvml").symlink_to("../../../../opt/current/libnvidia-ml.so.570")
    (tmp_path / "opt/current").symlink_to("/opt/570")
    assert find_library([tmp_path]) == str(tmp_path / "opt/570/libnvidia-ml.so.570")

    (tmp_path / "opt/current").unlink()
    (tmp_path / "opt/current").symlink_to("/opt/current")
    assert find_library([tmp_path]) == LIBRARY_NAME


@given(st.binary())
def test_any_bytes_in_the_output_give_a_declared_status(noise):
    assert parse_probe_output(b'{"call": "load"}\n' + noise, Termination("crashed", "crashed")).status in STATUSES
