"""Three GPUs are out of service for a measured time, while one replica restarts and the other is replaced."""

import time

import pytest

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, make_scrape_job
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.support.manual import list_code_blocks
from tests.support.polling import wait_until
from tools.rules.accounting import LOST_GPUS
from tools.rules.outputs import render_plain_files

LOST_GPU_COUNT = 3
# At each end of the loss: the age of a diagnosis, one scrape interval and one evaluation interval.
TOLERANCE_SECONDS = 4


def test_an_injected_loss_gives_its_gpu_seconds_through_restarts(start, cluster, tmp_path):
    def set_allocatable_gpus(gpus):
        status = {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": str(gpus)}}
        cluster.patch(make_reference("v1", "Node", "gpu-1"), {"status": status}, subresource="status")
        return time.monotonic()

    def set_scrape_targets(*replicas):
        prometheus.config["scrape_configs"] = [make_scrape_job("gpustall", replicas)]
        prometheus.reload()

    def wait_until_counted(replica, seconds):
        counter = f'gpustall_lost_gpu_seconds_total{{instance="{replica.address}"}}'
        wait_until(lambda: prometheus.query(f"{counter} > {LOST_GPU_COUNT * seconds}"), TIMEOUT_SECONDS)

    def start_exporter():
        return start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", "--capacity.grace=1s"))

    cluster.add_node("gpu-1")
    set_allocatable_gpus(8)
    rules = tmp_path / "gpustall.rules.yaml"
    rules.write_text(render_plain_files({"accountingIntervalSeconds": "1"})[rules.name])
    prometheus, first, second = start(Prometheus(rule_files=[rules])), start_exporter(), start_exporter()
    set_scrape_targets(first, second)
    wait_until(lambda: prometheus.query_value('sum(gpustall_gpus{state="free"})') == 16, TIMEOUT_SECONDS)

    start_time = set_allocatable_gpus(8 - LOST_GPU_COUNT)
    wait_until_counted(first, 8)
    first.kill()
    wait_until(lambda: prometheus.query_value("min(up)") == 0, TIMEOUT_SECONDS)
    first.launch()
    wait_until_counted(first, 5)
    third = start_exporter()
    set_scrape_targets(first, third)
    second.stop()
    wait_until_counted(third, 4)
    first.stop()
    wait_until_counted(third, 12)
    by_cause, unplanned, current_loss = list_code_blocks("docs/tasks/report-gpu-hours-lost.md", "promql")
    assert prometheus.query(current_loss) == [({"cause": "gpus_unallocatable"}, LOST_GPU_COUNT)]
    duration = set_allocatable_gpus(8) - start_time
    wait_until(lambda: not prometheus.query(LOST_GPUS.name), TIMEOUT_SECONDS)

    # The scrape's own `namespace` label must not appear in the attribution.
    ((labels, hours),) = prometheus.query(by_cause)
    assert labels == {"cause": "gpus_unallocatable"}
    print(f"injected {LOST_GPU_COUNT * duration:.1f} GPU-seconds, recorded {hours * 3600:.1f}")
    assert hours * 3600 == pytest.approx(LOST_GPU_COUNT * duration, abs=LOST_GPU_COUNT * TOLERANCE_SECONDS)
    assert prometheus.query_value(unplanned) == pytest.approx(hours)
