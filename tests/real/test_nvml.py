"""The probe's real process and the real bindings, on a stub library.

Every test names its library or its driver root, because NVIDIA's own library creates device nodes when root loads it.
"""

import contextlib
import os
import platform
import re
import shutil
import signal
from pathlib import Path

import pytest

from gpustall.collectors.nvml.process import ChildProbe
from gpustall.collectors.nvml.settings import NvmlSettings
from gpustall.core.sources import SourceError
from tests.servers.gpustall import Gpustall
from tests.support.nvml import build_stub
from tests.support.polling import wait_until, wait_until_async

# Long enough for Python to start on a busy machine.
HANG_TIMEOUT_SECONDS = 4


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def make_probe(stub, monkeypatch):
    def make_probe(timeout=60, **behaviour):
        for name, value in behaviour.items():
            monkeypatch.setenv(name, str(value))
        return ChildProbe(NvmlSettings(library=stub, timeout=timeout))

    return make_probe


def list_pids_with_library(library):
    """Returns the ids of the processes that have `library` loaded."""
    pids = []
    for maps in Path("/proc").glob("[0-9]*/maps"):
        with contextlib.suppress(OSError):
            if str(library) in maps.read_text():
                pids.append(int(maps.parent.name))
    return pids


async def test_a_healthy_driver_gives_its_version_and_count_and_is_unloaded(make_probe, stub):
    result = await make_probe()()
    assert (result.status, result.driver_version, result.device_count) == ("success", "580.178.04", 2)
    assert not result.failed_devices
    assert not list_pids_with_library(stub)


@pytest.mark.parametrize(
    ("behaviour", "status"),
    [
        (4, "no_permission"),
        (9, "driver_not_loaded"),
        (18, "version_mismatch"),
        (999, "unknown_error"),
        (777, "other_error"),
        ("segv", "crashed"),
    ],
)
async def test_a_failed_initialisation_becomes_a_status(make_probe, behaviour, status):
    result = await make_probe(STUB_INIT=behaviour)()
    assert (result.status, result.device_count) == (status, None)


@pytest.mark.parametrize(("behaviour", "status"), [(15, "gpu_lost"), ("segv", "crashed"), ("hang", "timeout")])
async def test_a_gpu_that_cannot_be_opened_is_named(make_probe, stub, behaviour, status):
    result = await make_probe(HANG_TIMEOUT_SECONDS, STUB_DEV1=behaviour)()
    assert (result.status, result.device_count, result.failed_devices) == ("success", 2, {1: status})
    assert not list_pids_with_library(stub)


async def test_gpus_that_cannot_be_counted_are_not_zero_gpus(make_probe):
    result = await make_probe(STUB_COUNT=999)()
    assert (result.status, result.device_count, result.query_status) == ("success", None, "unknown_error")


async def test_no_other_library_is_tried_instead_of_the_named_one(stub, tmp_path):
    result = await ChildProbe(NvmlSettings(library=tmp_path / stub.name, driver_roots=(stub.parents[1],)))()
    assert result.status == "library_not_found"
    assert "No such file" in result.evidence[0]


@pytest.mark.parametrize("library_directory", ["usr/lib64", f"usr/lib/{platform.machine()}-linux-gnu", "lib64"])
async def test_the_library_is_found_under_a_driver_root(stub, tmp_path, monkeypatch, library_directory):
    # If the search fails, the loader finds the stub before any real library.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub.parent))
    (tmp_path / library_directory).mkdir(parents=True)
    copy = shutil.copy(stub, tmp_path / library_directory)
    result = await ChildProbe(NvmlSettings(driver_roots=(tmp_path / "absent", tmp_path)))()
    assert (result.status, result.evidence) == ("success", (f"The library is {copy}.",))


async def test_broken_bindings_are_gpustalls_fault_and_not_the_drivers(make_probe, tmp_path):
    (tmp_path / "pynvml.py").write_text("raise ImportError('half installed')")
    with pytest.raises(SourceError, match="half installed"):
        await make_probe(PYTHONPATH=tmp_path)()


async def test_a_child_that_outlives_its_kill_gets_no_sibling(make_probe, stub, monkeypatch):
    run_probe = make_probe(HANG_TIMEOUT_SECONDS, STUB_INIT="hang")
    # Uninterruptible sleep cannot be caused without a driver. To the parent, a kill with no effect is equivalent.
    monkeypatch.setattr(os, "killpg", lambda *_: None)

    results = [await run_probe() for _ in range(3)]

    (surviving_pid,) = list_pids_with_library(stub)
    os.kill(surviving_pid, signal.SIGKILL)
    assert [result.status for result in results] == ["timeout"] * 3
    assert f"Process {surviving_pid} has outlived SIGKILL" in results[-1].evidence[-1]
    monkeypatch.delenv("STUB_INIT")
    await wait_until_async(lambda: "\nState:\tZ" in Path(f"/proc/{surviving_pid}/status").read_text())
    assert (await run_probe()).status == "success"


def test_sigterm_during_a_hung_probe_ends_the_exporter_and_its_child(start, stub):
    node = start(Gpustall("node", f"--nvml.library={stub}", "--nvml.timeout=5m", environment={"STUB_INIT": "hang"}))
    wait_until(lambda: list_pids_with_library(stub))
    assert node.scrape().get_value("gpustall_nvml_init_success") is None

    assert node.stop() == 0
    assert not list_pids_with_library(stub)


def test_the_node_command_stays_small_and_can_be_paused(start, stub, tmp_path):
    pause = tmp_path / "pause"
    flags = [f"--nvml.library={stub}", f"--nvml.pause-file={pause}", "--nvml.interval=1h"]
    node = start(
        Gpustall("node", *flags, environment={"NODE_NAME": "gpu-7", "STUB_DEV1": 15, "PYTHONPROFILEIMPORTTIME": 1})
    )
    wait_until(lambda: node.scrape().get_value("gpustall_nvml_device_error", node="gpu-7", gpu="1", status="gpu_lost"))
    assert [finding["cause"] for finding in node.fetch_findings()["findings"]] == ["gpu_lost"]
    imported = set(re.findall(r"^import time:.*\| +([\w.]+)$", node.read_log(), re.MULTILINE))
    assert "aiohttp.web" in imported
    assert not imported & {"pynvml", "gpustall.kube"}
    assert node.scrape().get_value("process_resident_memory_bytes") < 50 * 2**20

    pause.touch()
    wait_until(lambda: node.scrape().get_value("gpustall_collector_source_state", state="paused"))
    assert "gpustall_nvml_init_status" not in node.scrape().names
    pause.unlink()
    wait_until(lambda: node.scrape().get_value("gpustall_nvml_init_success") == 1)


def test_in_a_pod_a_driver_upgrade_restarts_the_probe_once(start, stub, tmp_path):
    code = tmp_path / "code"
    code.write_text("0")
    flags = [f"--nvml.library={stub}", f"--nvml.pause-file={tmp_path}/pause", "--nvml.interval=1s"]
    in_pod, on_host = (
        start(Gpustall("node", *flags, environment={"STUB_INIT": code, **extra_environment}))
        for extra_environment in ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, {})
    )
    wait_until(lambda: all(server.scrape().get_value("gpustall_nvml_healthy") == 1 for server in (in_pod, on_host)))

    code.write_text("18")
    assert in_pod.process.wait(60) == 0
    assert "the driver has changed" in in_pod.read_log()

    # If the new container's library does not match either, that is reported.
    in_pod.start()
    for server in (in_pod, on_host):
        wait_until(lambda server=server: server.scrape().get_value("gpustall_nvml_problem", status="version_mismatch"))
        assert [finding["severity"] for finding in server.fetch_findings()["findings"]] == ["warning"]
