"""The demo, from the checkout and installed as a user would install it."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.doctor import list_causes
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

INCIDENTS = {
    "activity/gpu_idle",
    "activity/hang_suspected",
    "keda/query_empty",
    "keda/stale_discovery",
    "admission/nvml_init",
    "nvml/nvml_init",
    "capacity/node_unhealthy",
    "creation/quota_too_small",
    "kueue/queue_quota_too_small",
    "scheduling/node_selector",
    "scale_in/uniform_cost",
    "volcano/gang_stuck",
}


def fetch_causes(demo):
    return set(list_causes(demo.fetch_findings()["findings"]))


def run_checked(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_plays_the_incidents_and_their_recoveries_and_stops_cleanly(start):
    demo = start(Gpustall("demo", "--demo.period=50s", environment={"GPUSTALL_SLURM_URL": "http://127.0.0.1:1"}))
    wait_until(lambda: fetch_causes(demo) >= INCIDENTS)
    assert list_causes(demo.get("/api/v1/findings?namespace=render").json()["findings"]) == ["scale_in/uniform_cost"]
    assert "simulated" in demo.get("/").text and f"{demo.url}/metrics" in demo.read_log()
    # Pods found at start-up do not count, so the first diagnosis can still show 0.
    wait_until(lambda: demo.scrape().get_total("gpustall_admission_rejections_total", node="gpu-03", cause="nvml_init"))
    # A job that has failed stays listed for --failure.window.
    wait_until(lambda: fetch_causes(demo) == {"failure/out_of_memory"})
    assert all(sample.value == 1 for sample in demo.scrape().list_series("gpustall_collector_up"))
    assert demo.stop() == 0
    assert (
        "level=warn" not in demo.read_log()
        and "level=error" not in demo.read_log()
        and "Traceback" not in demo.read_log()
    )


def test_every_collectors_series_pass_promtool_and_prometheus_in_both_formats(start):
    demo = start(Gpustall("demo", "--slurm.names=native,normalised", "--slurm.per-node", "--slurm.per-user"))
    wait_until(lambda: fetch_causes(demo) >= INCIDENTS)
    run_checked(require_program("promtool"), "check", "metrics", input=demo.scrape().text)

    protocols = ("OpenMetricsText1.0.0", "PrometheusText0.0.4")
    target = [{"targets": [demo.address]}]
    jobs = [{"job_name": protocol, "scrape_protocols": [protocol], "static_configs": target} for protocol in protocols]
    prometheus = start(Prometheus(scrape_configs=jobs))
    wait_until(lambda: prometheus.query_value('count(gpustall_nvml_init_success{node="gpu-03"} == 0)') == 2)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_serves_the_demo(start, tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "exporter", source / "exporter", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run_checked(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = (require_program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run_checked(*git, *arguments)
        package = f"git+{source.as_uri()}"

    run_checked(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python")
    run_checked(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    shutil.rmtree(source)

    demo = start(Gpustall("demo", executable=str(tmp_path / "venv/bin/gpustall")))
    wait_until(lambda: demo.scrape().get_value("slurm_partition_jobs_pending_total", partition="train") == 16)
    assert "nvml_init" in wait_until(lambda: "gpu-03" in (page := demo.get("/").text) and page)


def test_the_log_can_be_json(start):
    demo = start(Gpustall("demo", "--log.format=json"))
    line = wait_until(lambda: next((line for line in demo.read_log().splitlines() if "listens on" in line), None))
    assert json.loads(line)["level"] == "info"


def test_doctor_shows_progress_only_on_a_terminal():
    command, environment = [sys.executable, "-m", "gpustall", "doctor", "--demo", "-o", "json"], {"TERM": "xterm"}
    piped = subprocess.run(command, capture_output=True, env=environment)
    assert (piped.returncode, piped.stderr) == (1, b"")

    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        output = process.stdout.read()
    terminal_output = b""
    # Reading a pseudo-terminal whose other end is closed raises an error instead of returning end of file.
    with contextlib.suppress(OSError), os.fdopen(master_fd, "rb", buffering=0) as master:
        while chunk := master.read(4096):
            terminal_output += chunk
    assert b"Diagnosing" in terminal_output and json.loads(output)["findings"]
