"""Each incident goes from the real servers through gpustall, Prometheus and Alertmanager to a webhook."""

import time

import pytest

from gpustall.collectors.keda import causes as keda
from tests.real.end_to_end.alerting_stack import BRIDGE, TIMEOUT_SECONDS
from tests.real.end_to_end.environment import VOLCANO_API, Environment, make_deployment, make_triggers
from tests.real.end_to_end.recordings import read_keda_status, read_volcano_objects
from tests.support.polling import wait_until
from tests.support.scale_in_builders import BUSY, COST, IDLE, make_idleness_marker

AMBER_LABELS = {
    "namespace": "slurm",
    "kind": "ScaledObject",
    "name": "amber",
    "partition": "train",
    "severity": "critical",
}
AMBER_DESCRIPTION = "14 jobs wait in partition train, and ScaledObject slurm/amber cannot scale."
NVML_UNKNOWN_ERROR = 999


@pytest.fixture(scope="module")
def environment(start_shared, kubelet_cluster, tmp_path_factory):
    return Environment(start_shared, kubelet_cluster, tmp_path_factory.mktemp("incidents"))


@pytest.fixture
def alerting_stack(environment):
    environment.alerting_stack.wait_until_no_alerts()
    yield environment.alerting_stack
    environment.alerting_stack.webhook.notifications.clear()
    assert environment.alerting_stack.fetch_rule_errors() == {}


def test_a_healthy_busy_cluster_sends_nothing(environment, alerting_stack):
    environment.cluster.run_kubectl("--namespace=batch", "rollout", "restart", "deployment/web")
    for query, value in {
        'max(gpustall_unschedulable_pods{workload="too-many", shortage="full"})': 2,
        'max(gpustall_unschedulable_pods{workload="gated", cause="scheduling_gate"})': 1,
        'max(gpustall_slurm_partition_jobs_flagged{partition="debug", flag="held"})': 20,
        'max(gpustall_keda_paused{name="jade"})': 1,
        'max(gpustall_keda_query_value{name="amber"})': 14,
        'max(gpustall_volcano_problem{cause="not_enqueued"})': 1,
        "cluster:gpustall_volcano_discards:ratio > bool 0.5": 1,
        "gpustall_nvml_healthy": 1,
    }.items():
        environment.wait_for_value(query, value)
    environment.cluster.run_kubectl("--namespace=batch", "rollout", "status", "deployment/web")

    # With nothing even pending, no `for` is long enough to hide an alert.
    time.sleep(3)
    alerting_stack.wait_until_no_alerts()
    assert alerting_stack.list_notifications() == []


def test_kedas_stale_discovery_pages_once_through_a_restart_of_gpustall(environment, alerting_stack):
    # With shortened durations, `bridge` exceeds every `for`, so the restart would revive a previous test's problem.
    environment.wait_for_value(f'count(last_over_time(gpustall_findings{{severity!="info"}}[{BRIDGE}]))', None)
    environment.cluster.set_status(environment.amber_scaler, read_keda_status("stale-discovery"))
    # A replica whose last scrape lacks the problem would correctly resolve the alert once the other is down.
    environment.wait_for_value('count(gpustall_keda_problem{cause="stale_discovery"})', 2)
    wait_until(lambda: len(alerting_stack.list_active_alerts("GpustallAutoscalerBroken")) == 2, TIMEOUT_SECONDS)
    start_times = {alert["activeAt"] for alert in alerting_stack.list_active_alerts("GpustallAutoscalerBroken")}

    environment.restart_gpustall()

    inhibited = ["GpustallAutoscalerBroken"]
    annotations = alerting_stack.expect_single_alert(
        "GpustallAutoscalerBroken", **AMBER_LABELS, cause="stale_discovery", inhibited=inhibited
    )
    assert annotations["description"].startswith(f"{AMBER_DESCRIPTION} {keda.STALE_DISCOVERY.meaning}")
    environment.wait_for_value('count(gpustall_keda_problem{cause="stale_discovery"})', 2)
    assert {alert["activeAt"] for alert in alerting_stack.list_active_alerts("GpustallAutoscalerBroken")} == start_times

    environment.cluster.set_status(environment.amber_scaler, read_keda_status("upgrade-2-after-restart"))
    alerting_stack.expect_resolution()


def test_a_trigger_on_a_retired_name_pages_while_keda_reports_ready(environment, alerting_stack):
    retired = make_triggers('slurm_partition_jobs_pending_total{partition="train"}', ignore_null_values="true")
    environment.cluster.patch(environment.amber_scaler, {"spec": {"triggers": retired}})
    environment.cluster.set_status(environment.amber_scaler, read_keda_status("metric-gone"))

    inhibited = ["GpustallAutoscalerBroken", "GpustallAutoscalerAtRisk"]
    annotations = alerting_stack.expect_single_alert(
        "GpustallAutoscalerBroken", **AMBER_LABELS, cause="query_empty", inhibited=inhibited
    )
    assert annotations["description"].startswith(f"{AMBER_DESCRIPTION} {keda.QUERY_EMPTY.meaning}")
    assert environment.fetch_linked_causes(annotations) == {"query_empty"}

    environment.cluster.patch(environment.amber_scaler, {"spec": {"triggers": make_triggers()}})
    environment.cluster.set_status(environment.amber_scaler, read_keda_status("healthy-active"))
    alerting_stack.expect_resolution()


def test_a_node_that_rejects_every_pod_is_one_page(environment, alerting_stack):
    cluster = environment.cluster
    cluster.device_plugin.fail()
    cluster.create(make_deployment("trainer", "ml", limits={"nvidia.com/gpu": "1"}))
    wait_until(lambda: alerting_stack.list_active_alerts("GpustallNodeRejectingPods"), TIMEOUT_SECONDS)
    environment.set_nvml(NVML_UNKNOWN_ERROR)

    labels = {"severity": "critical", "node": cluster.node_name, "cause": "nvml_init", "resource": "nvidia.com/gpu"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallNodeRejectingPods", **labels, inhibited=["GpustallNvmlInitFailing"]
    )
    assert "It still advertises 8 GPU devices. The device plugin cannot initialise NVML." in annotations["description"]
    assert environment.fetch_linked_causes(annotations) == {"nvml_init"}

    environment.set_nvml(0)
    cluster.device_plugin.recover()
    alerting_stack.expect_resolution()
    assert len(cluster.list("v1", "Pod", "ml", fieldSelector="status.phase=Failed")) >= 5


def test_a_selector_that_no_node_has_is_one_warning(environment, alerting_stack):
    environment.cluster.create(make_deployment("controller", "slurm", nodeSelector={"pool": "head"}))

    workload = {"namespace": "slurm", "workload": "controller", "workload_type": "deployment"}
    labels = {"severity": "warning", "scheduler": "default-scheduler", "cause": "node_selector"}
    annotations = alerting_stack.expect_single_alert("GpustallWorkloadUnschedulable", **workload, **labels)
    assert annotations["description"].startswith("1 pod of deployment slurm/controller cannot be scheduled")
    assert environment.fetch_linked_causes(annotations) == {"node_selector"}

    environment.label_node({"pool": "head"})
    alerting_stack.expect_resolution()


def test_a_probe_that_marks_no_pod_is_one_warning(environment, alerting_stack):
    cluster = environment.cluster
    cluster.create(make_deployment("frames", "render", 3, annotations={COST: "100"}))
    wait_until(
        lambda: len(cluster.list("v1", "Pod", "render", fieldSelector="status.phase=Running")) == 3, TIMEOUT_SECONDS
    )
    marker = make_idleness_marker()
    marker["spec"]["probes"][0]["probe"] |= {"periodSeconds": 1, "failureThreshold": 1}
    cluster.create(marker)

    labels = {"severity": "warning", "namespace": "render", "marker": marker["metadata"]["name"]}
    annotations = alerting_stack.expect_single_alert(
        "GpustallScaleInProbeBroken", **labels, suppressed=["GpustallScaleInUnsafe"]
    )
    assert environment.fetch_linked_causes(annotations) == {"uniform_cost", "probe_marked_none"}

    for pod, busy_labels, cost in zip(
        cluster.list("v1", "Pod", "render"), (IDLE, BUSY, BUSY), (-10, 100, 100), strict=True
    ):
        cluster.patch(pod, {"metadata": {"labels": busy_labels, "annotations": {COST: str(cost)}}})
    alerting_stack.expect_resolution()


def test_a_gang_that_is_rolled_back_in_every_cycle_is_one_warning(environment, alerting_stack):
    cluster = environment.cluster
    (group,) = map(cluster.create, read_volcano_objects("podgroups.json", VOLCANO_API, "PodGroup", "wants-b200"))
    (pod,) = map(cluster.create, read_volcano_objects("pods.json", "v1", "Pod", "wants-b200"))

    workload = {"namespace": "vision", "workload": "wants-b200", "workload_type": "job"}
    labels = {"severity": "warning", "scheduler": "volcano", "cause": "node_selector"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallWorkloadUnschedulable", **workload, **labels, suppressed=["GpustallVolcanoGangStuck"]
    )
    assert "node_selector" in environment.fetch_linked_causes(annotations)

    environment.label_node({"gpu.product": "B200"})
    # What Volcano would then do.
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": cluster.node_name}}
    cluster.call("POST", f"{cluster.get_path(pod)}/binding", binding)
    cluster.set_status(group, {"phase": "Running"})
    alerting_stack.expect_resolution()


def test_a_stalled_volcano_is_one_page(environment, alerting_stack):
    environment.volcano.hang()

    labels = {"severity": "critical", "cause": "scheduler_stalled"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallVolcanoNotScheduling", **labels, inhibited=["GpustallVolcanoNoCycles"]
    )
    assert annotations["description"].startswith("Volcano completes no scheduling cycles, and 1 PodGroup is waiting.")
    assert "It hangs, cannot become the leader, or is not running." in annotations["description"]
    assert environment.fetch_linked_causes(annotations) == {"scheduler_stalled"}

    environment.volcano.resume()
    alerting_stack.expect_resolution()


def test_a_dead_slurmctld_is_one_page(environment, alerting_stack):
    environment.slurmctld.stop()

    labels = {"severity": "critical", "slurm_cluster": "slurm", "cause": "controller_down"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallSlurmControllerDown",
        **labels,
        inhibited=["GpustallCollectorDown"],
        suppressed=["GpustallAutoscalerBroken"],
    )
    assert environment.fetch_linked_causes(annotations) == {"controller_down"}

    environment.slurmctld.start()
    alerting_stack.expect_resolution()
