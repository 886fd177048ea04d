"""Faults on nodes that have no kubelet: one alert for each root cause, and none for its effects."""

import json
import time

import pytest

from gpustall.core.clock import format_rfc3339
from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.real.end_to_end.environment import NODESET_API, make_deployment
from tests.servers import web
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.slurm import Slurmctld
from tests.servers.slurmrestd import Slurmrestd
from tests.support import kueue
from tests.support.builders import (
    GPU,
    make_condition,
    make_container_status,
    make_pod_status,
    make_taint,
    make_waiting_state,
)
from tests.support.polling import wait_until
from tests.support.slinky_builders import make_nodeset, make_worker

PULL_ERROR = (
    'failed to pull and unpack image "registry.example.com/app:1": failed to do request: '
    "dial tcp: lookup registry.example.com: no such host"
)
SLURM_NODES = "NodeName=gpu-0 NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:8 State=IDLE"


@pytest.fixture(scope="module")
def scheduled_cluster(cluster):
    cluster.start_scheduler()
    # The garbage collector would delete the replayed objects, whose owners do not exist.
    cluster.start_controller_manager("--controllers=*,-node-lifecycle-controller,-garbage-collector-controller")
    return cluster


@pytest.fixture
def namespace(scheduled_cluster):
    """Returns a new namespace. Its Deployments, and all nodes, are deleted after the test."""
    name = scheduled_cluster.create_namespace()
    yield name
    scheduled_cluster.run_kubectl(f"--namespace={name}", "delete", "deployments,replicasets,pods,nodes", "--all")


@pytest.fixture
def start_alerting(start, scheduled_cluster, tmp_path):
    def start_stack(*flags):
        alerting_stack = AlertingStack(start, tmp_path)
        flags += f"--kubeconfig={scheduled_cluster.kubeconfig}", "--scheduling.grace=2s"
        replicas = [start(Gpustall("serve", *flags)) for _ in range(2)]
        alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", replicas))
        return alerting_stack

    return start_stack


def set_node_not_ready(cluster, name, *, minutes=30):
    """Writes what the node lifecycle controller would have written `minutes` ago."""
    node, since = make_reference("v1", "Node", name), time.time() - 60 * minutes
    cluster.patch(node, {"spec": {"taints": [make_taint("node.kubernetes.io/not-ready")]}})
    cluster.patch(node, {"status": {"conditions": [make_condition("Ready", False, since=since)]}}, "status")


def create_node_silence(alertmanager, node):
    silence = {
        "matchers": [{"name": "node", "value": node, "isRegex": False}],
        "startsAt": format_rfc3339(time.time()),
        "endsAt": format_rfc3339(time.time() + 3600),
        "createdBy": "operator",
        "comment": "Replacing a GPU",
    }
    headers = {"Content-Type": "application/json"}
    url = f"{alertmanager.url}/api/v2/silences"
    web.send_request(url, method="POST", body=json.dumps(silence).encode(), headers=headers).assert_ok()


@pytest.mark.parametrize("is_silenced", [False, True])
def test_two_unrelated_faults_send_two_alerts_and_a_silence_mutes_only_one(
    scheduled_cluster, namespace, start_alerting, is_silenced
):
    cluster = scheduled_cluster
    cluster.add_node("t4-1", labels={"pool": "t4"}, allocatable={GPU: 8})
    set_node_not_ready(cluster, "t4-1")
    for name in ("h100-1", "h100-2"):
        cluster.add_node(name, labels={"pool": "h100"}, allocatable={GPU: 8}, unschedulable=True)
    for pool in ("t4", "h100"):
        cluster.create(make_deployment(pool, namespace, limits={GPU: "8"}, nodeSelector={"pool": pool}))
    alerting_stack = start_alerting()
    if is_silenced:
        create_node_silence(alerting_stack.alertmanager, "t4-1")

    lost_gpus = {"alertname": "GpustallGpusLost", "severity": "warning", "node": "t4-1"}
    unschedulable = {
        **{"alertname": "GpustallWorkloadUnschedulable", "severity": "warning", "cause": "cordoned"},
        **{"namespace": namespace, "workload": "h100", "workload_type": "deployment", "scheduler": "default-scheduler"},
    }
    expected = [unschedulable] if is_silenced else [lost_gpus, unschedulable]
    alerting_stack.expect_alerts(*expected, suppressed=["GpustallWorkloadUnschedulable"])
    assert len(alerting_stack.list_active_alerts("GpustallGpusLost")) == 1


def test_one_fault_on_four_nodes_is_one_alert(scheduled_cluster, namespace, start_alerting):
    for index in range(4):
        scheduled_cluster.add_node(f"gpu-{index}", allocatable={GPU: 8})
        set_node_not_ready(scheduled_cluster, f"gpu-{index}")
    scheduled_cluster.create(make_deployment("train", namespace, limits={GPU: "8"}))

    annotations = start_alerting().expect_single_alert(
        "GpustallGpusLost", severity="warning", suppressed=["GpustallGpusLost", "GpustallWorkloadUnschedulable"]
    )
    assert annotations["description"].startswith(
        "GPUs are out of service on 4 nodes. They include gpu-0, gpu-1, gpu-2, gpu-3. They have lost 32 GPUs."
    )


def test_a_dead_registry_under_six_workloads_is_one_alert(scheduled_cluster, namespace, start_alerting):
    cluster = scheduled_cluster
    for index in range(3):
        cluster.add_node(f"gpu-{index}", allocatable={GPU: 8})
    for index in range(6):
        cluster.create(make_deployment(f"tenant-{index}", namespace, limits={GPU: "4"}))
    wait_until(lambda: len(cluster.list("v1", "Pod", namespace, fieldSelector="spec.nodeName!=")) == 6, TIMEOUT_SECONDS)
    # The real kubelet has one node, on which a dead registry looks like that node's fault.
    container = make_container_status(state=make_waiting_state("ErrImagePull", PULL_ERROR))
    for pod in cluster.list("v1", "Pod", namespace):
        status = make_pod_status("Pending", started=time.time(), containers=[container])
        cluster.patch(pod, {"status": {name: status[name] for name in ("startTime", "containerStatuses")}}, "status")

    alerting_stack = start_alerting("--startup.grace=2s")
    labels = {"severity": "warning", "cause": "registry_unreachable"}
    annotations = alerting_stack.expect_single_alert(
        "GpustallPodsNotStarting", **labels, suppressed=["GpustallPodsNotStarting"]
    )
    assert annotations["description"].startswith(
        "One fault keeps many pods from running. It affects 6 workloads. This keeps 24 GPUs idle."
    )

    cluster.run_kubectl(f"--namespace={namespace}", "delete", "deployments,replicasets,pods", "--all")
    alerting_stack.expect_resolution()


def test_a_broken_node_with_waiting_slurm_kueue_and_plain_jobs_is_one_alert(
    start, scheduled_cluster, namespace, start_alerting, tmp_path
):
    cluster = scheduled_cluster
    for index in range(2):
        cluster.add_node(
            f"host-{index}", labels={"accelerator": "h100", "example.com/rack": "r1"}, allocatable={GPU: 8}
        )
    cluster.install_crd(NODESET_API, "NodeSet")
    cluster.create_namespace("slurm")
    cluster.create(make_nodeset(replicas=1))
    cluster.create(make_worker(0, "Down"))
    set_node_not_ready(cluster, "host-0")
    slurmctld = start(Slurmctld(nodes=SLURM_NODES, jwt=True))
    slurmctld.run("scontrol", "update", "nodename=gpu-0", "state=down", "reason=Not responding")
    slurmctld.submit("--nodelist=gpu-0", "--gres=gpu:8")
    kueue.install_crds(cluster)
    kueue.replay_scenario(cluster, "kueue-topology-no-fit", format_rfc3339(time.time() - 1200))
    cluster.create(
        make_deployment("chat", namespace, limits={GPU: "8"}, nodeSelector={"kubernetes.io/hostname": "host-0"})
    )
    (token_file := tmp_path / "token").write_text(slurmctld.create_token())

    alerting_stack = start_alerting(
        *(f"--slurm.url={slurmctld.url}", f"--slurm.rest-url={start(Slurmrestd(slurmctld)).url}"),
        *(f"--slurm.token-file={token_file}", f"--slurm.rest-token-file={token_file}", "--slurm.interval=1s"),
    )
    # Kueue's Workload has the outlook `unknown`, which is GpustallWorkStillPending's.
    names = ["SlurmJobsStuck", "SlurmNodesDown", "SlurmNodeBroken", "WorkStillPending", "WorkloadUnschedulable"]
    alerting_stack.expect_single_alert(
        "GpustallGpusLost", severity="warning", node="host-0", suppressed=[f"Gpustall{name}" for name in names]
    )
    effects = alerting_stack.prometheus.query('gpustall_finding_info{root_cause="node_not_ready"}')
    assert {labels["collector"] for labels, _ in effects} >= {"kueue", "scheduling", "slurm_queue"}
