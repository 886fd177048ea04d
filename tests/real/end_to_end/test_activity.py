"""Hung and idle work, from a GPU exporter's series to a webhook."""

import shlex

import pytest

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.servers.gpustall import Gpustall
from tests.support.builders import GPU, make_owner_reference
from tests.support.doctor import get_findings, list_causes
from tests.support.gpu_exporter import GpuExporter, create_ranks, create_running_pod
from tests.support.gpu_traces import TRAINING
from tests.support.manual import find_code_block, list_code_blocks, replace_text
from tests.support.polling import wait_until

NODES = [f"gpu-{number}" for number in range(4)]


@pytest.fixture
def gpu_exporter():
    with GpuExporter() as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def create_nodes(cluster):
    for node in NODES:
        cluster.add_node(node, allocatable={GPU: 8})
    cluster.create_namespace("ml")


@pytest.fixture
def alerting_stack(start, cluster, gpu_exporter, tmp_path):
    stack = AlertingStack(start, tmp_path)
    flags = ("--activity.hang-after=8s", "--activity.idle-after=12s", "--activity.interval=1s")
    gpustall = Gpustall(
        "serve", f"--kubeconfig={cluster.kubeconfig}", f"--prometheus.url={stack.prometheus.url}", *flags
    )
    stack.set_scrape_jobs(make_scrape_job("gpustall", [start(gpustall)]), gpu_exporter.make_scrape_job())
    return stack


def test_a_hung_4_rank_job_is_one_alert_that_resolves(cluster, gpu_exporter, alerting_stack):
    ranks = create_ranks(cluster, "ml", NODES)
    gpu_exporter.set_rank_traces(ranks, [TRAINING] * 4)
    working_query = "count_over_time((gpustall_activity_measured_gpus == 4)[1m:1s]) >= 15"
    wait_until(lambda: alerting_stack.prometheus.query(working_query), TIMEOUT_SECONDS)
    assert alerting_stack.prometheus.fetch_alerts() == []

    gpu_exporter.set_rank_traces(ranks, ["hung_collective", "hung_collective", "host_deadlock", "hung_collective"])
    job = {"namespace": "ml", "workload": "train", "workload_type": "job"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallJobHung", **job, cause="hang_suspected", severity="warning"
    )
    assert annotations["description"].startswith(
        "A hang is suspected on 4 GPUs of job ml/train. The rank that differs is on gpu-2."
    )

    gpu_exporter.set_rank_traces(ranks, [TRAINING] * 4)
    alerting_stack.expect_resolution()
    assert alerting_stack.fetch_rule_errors() == {}


def test_an_idle_notebook_is_one_alert_and_is_in_the_manuals_queries(cluster, gpu_exporter, alerting_stack):
    owner = make_owner_reference("apps/v1", "StatefulSet", "notebook")
    gpu_exporter.set_trace(
        NODES[0], 0, create_running_pod(cluster, "notebook-0", "ml", NODES[0], owner=owner), "notebook_idle"
    )
    create_running_pod(cluster, "unmeasured", "ml", NODES[1])
    workload = {"namespace": "ml", "workload": "notebook", "workload_type": "statefulset"}
    annotations = alerting_stack.expect_single_alert("GpustallGpusIdle", **workload, severity="info")
    assert annotations["description"].startswith("1 GPU of statefulset ml/notebook did no work for hours. A running")

    prometheus = alerting_stack.prometheus
    exporter_gpus, idle_gpus, idle_hours, unmeasured_gpus = list_code_blocks("docs/tasks/find-idle-gpus.md", "promql")
    assert prometheus.query_value(exporter_gpus) == 1
    assert prometheus.query(idle_gpus) == [(workload | {"cause": "gpu_idle"}, 1)]
    unmeasured_count = len(cluster.list("v1", "Pod", "ml")) - 1
    assert ({"reason": "no_metrics"}, unmeasured_count) in prometheus.query(unmeasured_gpus)
    for query in (idle_hours, list_code_blocks("docs/tasks/report-gpu-hours-lost.md", "promql")[0]):
        ((labels, hours),) = prometheus.query(query)
        assert labels == {"cause": "gpu_idle", "namespace": "ml"} and 0 < hours * 3600 < 2 * TIMEOUT_SECONDS

    command = find_code_block("docs/tasks/find-idle-gpus.md", "gpustall doctor")
    arguments = shlex.split(replace_text(command, "http://localhost:9090", prometheus.url))[2:]
    environment = {"KUBECONFIG": str(cluster.kubeconfig), "GPUSTALL_ACTIVITY_IDLE_AFTER": "12s"}
    assert "activity/gpu_idle" in list_causes(get_findings(*arguments, environment=environment))
