"""The real kubelet, with a device plugin whose NVML call fails, through gpustall into the real Prometheus."""

import shlex
import subprocess

import pytest

from tests.programs.catalog import require_program
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.support.nvml import build_stub
from tests.support.polling import wait_until

CONTAINER = {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
EXPORTER_QUERY = "sum(gpustall_admission_rejections_total)"
KUBELET_QUERY = "sum(kubelet_admission_rejections_total)"


@pytest.fixture
def cluster(kubelet_cluster):
    kubelet_cluster.device_plugin.fail()
    return kubelet_cluster


@pytest.fixture
def gpustall_server(start, cluster):
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", "--admission.stuck-after=3s"))
    wait_until(lambda: gpustall.scrape().get_value("gpustall_admission_stuck_nodes") == 0)
    return gpustall


def create_workload(cluster, kind, name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [CONTAINER]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.create({**make_reference("apps/v1", kind, name), "spec": spec})


def recover_device_plugin(cluster, name):
    cluster.device_plugin.recover()
    wait_until(lambda: cluster.list("v1", "Pod", labelSelector=f"app={name}", fieldSelector="status.phase=Running"))


def fetch_admission_findings(gpustall):
    return [finding for finding in gpustall.fetch_findings()["findings"] if finding["collector"] == "admission"]


def scrape_kubelet_rejections(cluster):
    return cluster.scrape_kubelet().get_total("kubelet_admission_rejections_total") or 0


def test_a_nodes_rejections_are_counted_as_its_kubelet_counts_them(start, cluster, gpustall_server, tmp_path):
    name = cluster.node_name
    flags = [f"--node.name={name}", f"--nvml.library={build_stub(tmp_path)}"]
    probe = start(Gpustall("node", *flags, environment={"STUB_INIT": 999}))
    targets = {"gpustall": gpustall_server.address, "gpustall-node": probe.address}
    prometheus = start(Prometheus(targets, scrape_configs=[cluster.kubelet.scrape_config]))
    initial_count = scrape_kubelet_rejections(cluster)

    create_workload(cluster, "Deployment", "trainer")

    join_query = """gpustall_node_allocatable_gpus
        and on (node) gpustall_admission_state{cause="nvml_init", state="rejecting"}
        and on (node) gpustall_admission_recent_rejections >= 20
        and on (node) gpustall_admission_last_rejection_timestamp_seconds > time() - 60
        and on (node) gpustall_nvml_init_status{status="unknown_error"}"""
    assert wait_until(lambda: prometheus.query_value(join_query)) == 8
    (finding,) = fetch_admission_findings(gpustall_server)
    assert (finding["severity"], finding["workload"], finding["resource"]) == ("critical", "trainer", "nvidia.com/gpu")
    for exporter in (gpustall_server, probe):
        body = exporter.get("/metrics").assert_ok().text
        subprocess.run([require_program("promtool"), "check", "metrics"], input=body, text=True, check=True)

    recover_device_plugin(cluster, "trainer")

    total = scrape_kubelet_rejections(cluster) - initial_count
    wait_until(
        lambda: (
            (prometheus.query_value(EXPORTER_QUERY), prometheus.query_value(KUBELET_QUERY))
            == (total, initial_count + total)
        )
    )
    assert gpustall_server.scrape().get_value("gpustall_admission_rejected_pods", workload_type="deployment") == total
    wait_until(lambda: [finding["severity"] for finding in fetch_admission_findings(gpustall_server)] == ["info"])

    gpustall_server.restart()

    wait_until(
        lambda: gpustall_server.scrape().get_value("gpustall_admission_rejected_pods", workload="trainer") == total
    )
    assert gpustall_server.scrape().get_value("gpustall_admission_rejections_total") == 0
    wait_until(lambda: [finding["severity"] for finding in fetch_admission_findings(gpustall_server)] == ["info"])

    _, *cleanup_arguments = shlex.split(finding["steps"][-1]["command"])
    cluster.run_kubectl(*cleanup_arguments, "--wait=false")
    wait_until(lambda: not fetch_admission_findings(gpustall_server))
    assert len(cluster.list("v1", "Pod", labelSelector="app=trainer")) == 1


def test_a_statefulsets_short_lived_rejections_are_all_counted(cluster, gpustall_server):
    initial_count = scrape_kubelet_rejections(cluster)
    create_workload(cluster, "StatefulSet", "serve")
    wait_until(lambda: fetch_admission_findings(gpustall_server))

    def has_enough_rejections():
        current = [(finding["severity"], finding["workload"]) for finding in fetch_admission_findings(gpustall_server)]
        observed_findings.update(current or [None])
        return scrape_kubelet_rejections(cluster) - initial_count >= 20

    observed_findings = set()
    wait_until(has_enough_rejections)
    recover_device_plugin(cluster, "serve")

    assert observed_findings == {("critical", "serve")}
    total = scrape_kubelet_rejections(cluster) - initial_count
    wait_until(lambda: gpustall_server.scrape().get_total("gpustall_admission_rejections_total") == total)
    wait_until(lambda: not fetch_admission_findings(gpustall_server))


def test_a_device_plugin_that_hangs_leaves_pods_stuck_until_it_responds(cluster, gpustall_server):
    cluster.device_plugin.hang()
    create_workload(cluster, "Deployment", "waiter")

    wait_until(lambda: gpustall_server.scrape().get_value("gpustall_admission_stuck_pods", node=cluster.node_name) == 1)
    assert [(finding["cause"], finding["workload"]) for finding in fetch_admission_findings(gpustall_server)] == [
        ("admission_stuck", "waiter")
    ]

    recover_device_plugin(cluster, "waiter")
    wait_until(lambda: gpustall_server.scrape().get_value("gpustall_admission_stuck_nodes") == 0)
