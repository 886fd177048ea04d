"""Start-up faults go from the real kubelet through gpustall, Prometheus and Alertmanager to a webhook."""

import pytest

from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.real.end_to_end.environment import make_deployment
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.support.polling import wait_until

GPU_LIMITS = {"nvidia.com/gpu": "1"}
HOOK_ERROR = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: error running prestart "
    "hook #0: exit status 1, stdout: , stderr: Auto-detected mode as 'legacy'\n"
    "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown"
)


@pytest.fixture(scope="module")
def gpustall(start_shared, kubelet_cluster):
    kubelet_cluster.device_plugin.recover()
    kubelet_cluster.create_namespace("start")
    flags = "--startup.grace=2s", "--startup.slow-after=4s"
    return start_shared(Gpustall("serve", f"--kubeconfig={kubelet_cluster.kubeconfig}", *flags))


@pytest.fixture(scope="module")
def shared_alerting_stack(start_shared, gpustall, tmp_path_factory):
    alerting_stack = AlertingStack(start_shared, tmp_path_factory.mktemp("startup"))
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))
    wait_until(lambda: alerting_stack.prometheus.query_value("gpustall_startup_affected_pods") == 0, TIMEOUT_SECONDS)
    return alerting_stack


@pytest.fixture
def alerting_stack(shared_alerting_stack):
    shared_alerting_stack.wait_until_no_alerts()
    yield shared_alerting_stack
    shared_alerting_stack.webhook.notifications.clear()
    assert shared_alerting_stack.fetch_rule_errors() == {}


def create_deployment(cluster, name, **container_fields):
    workload = make_deployment(name, "start", limits=GPU_LIMITS)
    workload["spec"]["template"]["spec"]["containers"][0] |= {
        "image": f"registry.example.com/{name}:1",
        **container_fields,
    }
    return cluster.create(workload)


def fetch_startup_causes(gpustall):
    return [
        (finding["cause"], finding["node"])
        for finding in gpustall.fetch_findings()["findings"]
        if finding["collector"] == "startup"
    ]


def test_a_slow_pull_a_slow_model_load_a_rollout_and_a_finished_job_send_nothing(
    kubelet_cluster, gpustall, alerting_stack
):
    cluster = kubelet_cluster
    cluster.runtime.slow_images.add("registry.example.com/large:1")
    create_deployment(cluster, "large")
    create_deployment(cluster, "web")
    model = create_deployment(cluster, "model", readinessProbe={"exec": {"command": ["false"]}, "periodSeconds": 1})
    container = {"name": "main", "image": "registry.example.com/once:1", "resources": {"limits": GPU_LIMITS}}
    template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    cluster.create({**make_reference("batch/v1", "Job", "once", "start"), "spec": {"template": template}})

    def list_job_pods(phase):
        return cluster.list("v1", "Pod", "start", labelSelector="job-name=once", fieldSelector=f"status.phase={phase}")

    (pod,) = wait_until(lambda: list_job_pods("Running"), TIMEOUT_SECONDS)
    cluster.runtime.exit_container(pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2], 0)
    cluster.run_kubectl("--namespace=start", "rollout", "restart", "deployment/web")
    cluster.run_kubectl("--namespace=start", "rollout", "status", "deployment/web")
    wait_until(lambda: list_job_pods("Succeeded"), TIMEOUT_SECONDS)

    # The rules have evaluated both slow starts several times, and no alert is even pending.
    sample_count_query = (
        'count(count_over_time(gpustall_startup_blocking_pods{cause=~"image_pulling|not_ready"}[1m]) > 4)'
    )
    wait_until(lambda: alerting_stack.prometheus.query_value(sample_count_query) == 2, TIMEOUT_SECONDS)
    assert sorted(fetch_startup_causes(gpustall)) == [("image_pulling", ""), ("not_ready", "")]
    assert (alerting_stack.prometheus.fetch_alerts(), alerting_stack.list_notifications()) == ([], [])
    cluster.runtime.finish_pulls()
    cluster.delete(model)
    wait_until(lambda: fetch_startup_causes(gpustall) == [], TIMEOUT_SECONDS)


def test_a_failing_nvidia_hook_is_one_page_for_the_node(kubelet_cluster, gpustall, alerting_stack):
    cluster, names = kubelet_cluster, ("chat", "embed")
    cluster.runtime.start_errors.update({f"registry.example.com/{name}:1": HOOK_ERROR for name in names})
    for name in names:
        create_deployment(cluster, name)

    labels = {"severity": "critical", "node": cluster.node_name, "cause": "gpu_runtime_failed"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallNodeFailingPods", **labels, inhibited=["GpustallPodsNotStarting"]
    )
    assert annotations["description"].startswith(
        f"2 workloads cannot start on node {cluster.node_name}. This keeps 2 GPUs idle."
    )
    assert "container runtime or its hook fails" in annotations["description"]
    assert fetch_startup_causes(gpustall) == [("gpu_runtime_failed", cluster.node_name)]

    cluster.runtime.start_errors.clear()
    alerting_stack.expect_resolution()


def test_a_missing_image_is_one_ticket_for_the_workload(kubelet_cluster, gpustall, alerting_stack):
    cluster, image = kubelet_cluster, "registry.example.com/trainer:1"
    cluster.runtime.pull_errors[image] = f'failed to resolve reference "{image}": {image}: not found'
    create_deployment(cluster, "trainer")

    workload = {"namespace": "start", "workload": "trainer", "workload_type": "deployment"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallPodsNotStarting", **workload, severity="warning", cause="image_not_found"
    )
    assert annotations["description"].startswith(
        "1 pod of deployment start/trainer is stuck. This keeps 1 GPU idle. The image"
    )
    assert fetch_startup_causes(gpustall) == [("image_not_found", "")]

    cluster.run_kubectl(
        "--namespace=start", "set", "image", "deployment/trainer", "main=registry.example.com/trainer:2"
    )
    alerting_stack.expect_resolution()
