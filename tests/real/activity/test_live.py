"""`serve`, `why` and `doctor` on a real API server, and on a Prometheus that scrapes a replayed trace."""

import pytest

from tests.servers.gpustall import Gpustall
from tests.servers.prometheus import Prometheus
from tests.support.builders import GPU
from tests.support.doctor import get_findings, get_why_result
from tests.support.gpu_exporter import GpuExporter, create_ranks
from tests.support.gpu_traces import TRAINING
from tests.support.polling import wait_until

WINDOW_FLAGS = ("--activity.hang-after=8s", "--activity.idle-after=10s")


@pytest.fixture
def gpu_exporter():
    with GpuExporter() as server:
        yield server


def get_causes(findings):
    return {finding["workload"]: finding["cause"] for finding in findings if finding["collector"] == "activity"}


def test_a_hang_is_found_live_is_saved_and_ends(start, cluster, gpu_exporter, tmp_path):
    cluster.add_node("gpu-1", allocatable={GPU: 8})
    ranks = create_ranks(cluster, "default", ["gpu-1", "gpu-1"])
    gpu_exporter.set_rank_traces(ranks, [TRAINING, TRAINING])
    gpu_exporter.set_trace("slurm-1", 0, None, "notebook_idle", hpc_job="7")
    prometheus = start(Prometheus(scrape_configs=[gpu_exporter.make_scrape_job()]))
    slurm_flags = (f"--prometheus.url={prometheus.url}", *WINDOW_FLAGS)
    flags = (f"--kubeconfig={cluster.kubeconfig}", *slurm_flags)
    exporter = start(Gpustall("serve", *flags, "--activity.interval=1s"))

    def get_served_causes():
        return get_causes(exporter.fetch_findings()["findings"])

    wait_until(lambda: get_served_causes() == {"7": "gpu_idle"})
    assert [(finding["workload"], finding["gpus"]) for finding in get_findings(*slurm_flags)] == [("7", 1)]
    assert get_why_result("pod/train-0", *flags)["gpu_activity"]["state"] == "working"

    gpu_exporter.set_rank_traces(ranks, ["hung_collective", "host_deadlock"])
    wait_until(lambda: get_served_causes() == {"7": "gpu_idle", "train": "hang_suspected"})
    assert exporter.scrape().get_value("gpustall_activity_idle_gpus", workload="train", cause="hang_suspected") == 2
    assert get_why_result("pod/train-0", *flags)["root_cause"]["objects"][0] == "Pod/default/train-1"
    live_findings = get_findings(*flags, f"--save={tmp_path / 'saved'}")

    gpu_exporter.set_rank_traces(ranks, [TRAINING, TRAINING])
    wait_until(lambda: get_served_causes() == {"7": "gpu_idle"})
    prometheus.close()
    # Only the commands differ, by --kubeconfig.
    without_commands = {"steps": None, "remedy": None}
    saved_findings = [finding | without_commands for finding in get_findings(tmp_path / "saved")]
    assert saved_findings == [finding | without_commands for finding in live_findings]
    assert get_causes(live_findings)["train"] == "hang_suspected"
