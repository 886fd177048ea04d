"""Refused pods, from the real API server and controllers to a webhook."""

import socket

import pytest

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.real.end_to_end.environment import make_deployment
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.support.builders import make_pod_template
from tests.support.polling import wait_until
from tests.support.refusal_builders import make_resource_quota, make_unreachable_webhook

GPU = "nvidia.com/gpu"
ALERT = "GpustallPodCreationRefused"


@pytest.fixture(scope="module")
def shared_alerting_stack(start_shared, cluster, tmp_path_factory):
    """Returns the alerting stack. A namespace that waits for its quota exists in both tests, and must not alert."""
    cluster.start_controller_manager()
    alerting_stack = AlertingStack(start_shared, tmp_path_factory.mktemp("rules"))
    # There is no scheduler, so the pods that do get created would have an alert of their own.
    flags = f"--kubeconfig={cluster.kubeconfig}", "--creation.grace=1s", "--no-collector.scheduling"
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [start_shared(Gpustall("serve", *flags))]))
    add_quota(cluster, "busy")
    template = make_pod_template(limits={GPU: "4"}, restartPolicy="Never")
    cluster.create({**make_reference("batch/v1", "Job", "first", "busy"), "spec": {"template": template}})
    wait_until(lambda: cluster.list("v1", "Pod", "busy"))
    cluster.create(make_deployment("second", "busy", limits={GPU: "4"}))
    wait_until(
        lambda: alerting_stack.prometheus.query_value('gpustall_creation_refused_pods{workload="second"}') == 1,
        TIMEOUT_SECONDS,
    )
    return alerting_stack


@pytest.fixture
def alerting_stack(shared_alerting_stack):
    shared_alerting_stack.webhook.notifications.clear()
    return shared_alerting_stack


def add_quota(cluster, namespace):
    created = cluster.create(make_resource_quota(cluster.create_namespace(namespace), {f"requests.{GPU}": "4"}))
    wait_until(lambda: cluster.refresh(created)["status"].get("used"))
    return created


def test_a_quota_that_is_too_small_is_one_alert(cluster, alerting_stack):
    team_quota = add_quota(cluster, "ml")
    cluster.create(make_deployment("train", "ml", 2, limits={GPU: "8"}))
    workload_labels = {"namespace": "ml", "workload": "train", "workload_type": "deployment"}
    annotations = alerting_stack.expect_single_alert(
        ALERT, **workload_labels, cause="quota_too_small", severity="warning"
    )
    assert annotations["description"].startswith(
        "2 pods of deployment ml/train cannot be created. The missing pods request 16 GPUs. The error names team. "
        "One pod, or an object that it needs, requests more than a ResourceQuota's whole limit"
    )
    cluster.patch(team_quota, {"spec": {"hard": {f"requests.{GPU}": "16"}}})
    alerting_stack.expect_resolution()


def test_a_dead_webhook_that_blocks_six_workloads_is_one_alert(cluster, alerting_stack):
    namespaces = [cluster.create_namespace(labels={"hooked": "yes"}) for _ in range(3)]
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        configuration = cluster.create(make_unreachable_webhook(closed_socket.getsockname()[1], {"hooked": "yes"}))
        probe = {"metadata": {"name": "probe"}, "spec": make_deployment("probe", "")["spec"]["template"]["spec"]}
        path = f"/api/v1/namespaces/{namespaces[-1]}/pods"
        wait_until(lambda: cluster.send("POST", path, probe, dryRun="All").status == 500)
        for namespace in namespaces:
            for name in ("chat", "embed"):
                cluster.create(make_deployment(name, namespace, limits={GPU: "2"}))
        annotations = alerting_stack.expect_single_alert(ALERT, cause="webhook_unavailable", severity="warning")
        cluster.delete(configuration)
    assert annotations["description"].startswith("6 pods cannot be created.")
    assert "request 12 GPUs. The error names inject.example.com." in annotations["description"]
    for namespace in namespaces:
        cluster.run_kubectl("-n", namespace, "annotate", "replicasets", "--all", "gpustall-retry=1")
    alerting_stack.expect_resolution()
