"""Kueue's recorded statuses, from the real API server to a webhook."""

import shlex
import time

from gpustall.core.clock import format_rfc3339
from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.servers.gpustall import Gpustall
from tests.servers.kubernetes import Cluster
from tests.support import kueue
from tests.support.polling import wait_until

ALERT = "GpustallKueueWorkloadStuck"
BUSY_SCENARIOS = (
    "waiting-for-quota",
    "waiting-identical-detailed-reasons",
    "waiting-to-borrow",
    "strict-fifo",
    "healthy-admitted",
)


def test_a_busy_kueue_sends_nothing_and_a_blocked_strict_fifo_queue_sends_one_alert(start, cluster, tmp_path):
    kueue.install_crds(cluster)
    since = format_rfc3339(time.time() - 7200)
    for scenario in BUSY_SCENARIOS:
        kueue.replay_scenario(cluster, f"kueue-{scenario}", since)
    alerting_stack = AlertingStack(start, tmp_path)
    gpustall = start(Gpustall("serve", environment={"KUBECONFIG": str(cluster.kubeconfig)}))
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))
    # An alert would be pending from the first evaluation. The busy queues stay for the rest of the test.
    wait_until(
        lambda: alerting_stack.prometheus.query_value("sum(gpustall_kueue_waiting_workloads offset 3s)") == 8,
        TIMEOUT_SECONDS,
    )
    assert alerting_stack.prometheus.fetch_alerts() == []

    blocked = kueue.replay_scenario(cluster, "kueue-strict-fifo-head-never-fits", since)
    queue_labels = {"namespace": "ranking-prod", "cluster_queue": "ranking-prod"}
    annotations = alerting_stack.expect_single_alert(
        ALERT, **queue_labels, cause="queue_quota_too_small", severity="warning"
    )
    assert annotations["description"].startswith(
        "1 Workload in ranking-prod cannot be admitted to ClusterQueue ranking-prod. This affects job/head. "
        "The request is for 8 GPUs. The head of this StrictFIFO queue blocks 1 other Workload. "
        "The blocked work requests 1 GPU. The Workload asks for more than its ClusterQueue can ever give"
    )

    (head,) = [
        finding for finding in gpustall.fetch_findings()["findings"] if finding["cause"] == "queue_quota_too_small"
    ]
    cluster.run_kubectl(*shlex.split(head["steps"][-1]["command"])[1:])
    assert [name for name, item in blocked.items() if cluster.refresh(item)["spec"].get("active") is False] == [
        head["objects"][1].rpartition("/")[2]
    ]
    # Kueue would now admit the Workload behind the head.
    for item in map(cluster.refresh, blocked.values()):
        if item["kind"] == "Workload" and item["spec"].get("active") is not False:
            cluster.delete(item)
    alerting_stack.expect_resolution()


def test_an_admission_check_that_never_passes_sends_one_alert(start, tmp_path):
    cluster = start(Cluster())
    kueue.install_crds(cluster)
    kueue.replay_scenario(cluster, "kueue-check-pending", format_rfc3339(time.time() - 7200))
    alerting_stack = AlertingStack(start, tmp_path)
    gpustall = start(Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}"))
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))

    workload = {"namespace": "robotics-prod", "workload": "train", "workload_type": "job"}
    annotations = alerting_stack.expect_single_alert("GpustallWorkStillPending", **workload, severity="warning")
    assert "The findings are: kueue/admission_check_pending." in annotations["description"]
