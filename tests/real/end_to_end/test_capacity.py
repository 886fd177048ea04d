"""A GPU that the device plugin marks unhealthy, from the real kubelet and scheduler to a webhook."""

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.real.end_to_end.environment import make_deployment
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.support.polling import wait_until

GPU = "nvidia.com/gpu"


def test_an_unhealthy_gpu_that_blocks_an_8_gpu_job_is_one_alert_for_its_node(start, kubelet_cluster, tmp_path):
    cluster, node = kubelet_cluster, kubelet_cluster.node_name
    cluster.device_plugin.recover()
    cluster.create_namespace("ml")
    alerting_stack = AlertingStack(start, tmp_path)
    gpustall = start(
        Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", "--capacity.grace=1s", "--scheduling.grace=2s")
    )
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))
    wait_until(lambda: alerting_stack.prometheus.query_value("gpustall_capacity_degraded_nodes") == 0, TIMEOUT_SECONDS)

    cluster.device_plugin.unhealthy_indexes = {3}
    wait_until(lambda: cluster.get("v1", "Node", node)["status"]["allocatable"][GPU] == "7", TIMEOUT_SECONDS)
    container = {"name": "main", "image": "train", "resources": {"limits": {GPU: "8"}}}
    template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    cluster.create({**make_reference("batch/v1", "Job", "train", "ml"), "spec": {"template": template}})

    annotations = alerting_stack.expect_single_alert(
        "GpustallGpusLost", node=node, severity="warning", suppressed=["GpustallWorkloadUnschedulable"]
    )
    assert annotations["description"].startswith(f"1 GPU is out of service on {node}. Some of the node's GPUs")
    lost, waiting = gpustall.fetch_findings()["findings"]
    assert (lost["cause"], lost["gpus"], lost["waiting_gpus"]) == ("gpus_unallocatable", 1, 8)
    assert (waiting["workload"], waiting["caused_by"]) == ("train", lost["id"])

    cluster.device_plugin.unhealthy_indexes = frozenset()
    alerting_stack.expect_resolution()
    wait_until(lambda: cluster.list("v1", "Pod", "ml", fieldSelector="status.phase=Running"), TIMEOUT_SECONDS)


def test_a_job_that_waits_for_one_cordoned_node_names_it(start, cluster, tmp_path):
    cluster.start_scheduler()
    cluster.start_controller_manager()
    cluster.add_node("gpu-1", allocatable={GPU: 8}, unschedulable=True)
    alerting_stack = AlertingStack(start, tmp_path)
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", "--scheduling.grace=2s"))
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))
    cluster.create(make_deployment("chat", cluster.create_namespace("ml"), limits={GPU: "8"}))

    wait_until(lambda: alerting_stack.webhook.list_alerts(), TIMEOUT_SECONDS)
    (alert,) = alerting_stack.webhook.list_alerts()
    assert [alert["labels"][name] for name in ("workload", "cause", "node")] == ["chat", "cordoned", "gpu-1"]
    assert (
        "waits for node gpu-1. Unschedulable work in this namespace requests 8 GPUs."
        in alert["annotations"]["description"]
    )
    assert alert["annotations"]["dashboard_url"] == "/d/gpustall-scheduling?var-cluster=lab&var-namespace=ml"
