"""Checks the behaviour that the other tests assume of the servers."""

import contextlib
from pathlib import Path

import pytest

from tests.servers import crds, web
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import KubeApiError, make_reference
from tests.servers.prometheus import Alertmanager, Prometheus
from tests.servers.slurm import Slurmctld
from tests.servers.webhook import Webhook
from tests.support.builders import make_pod
from tests.support.polling import wait_until

GPU_CONTAINER = {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": 1}}}


def test_a_service_account_may_do_only_what_it_is_granted(cluster):
    kubeconfig = cluster.create_kubeconfig("reader", [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])
    cluster.add_node("invented")

    wait_until(lambda: "Ready" in cluster.run_kubectl("get", "nodes", kubeconfig=kubeconfig).stdout)
    assert "Forbidden" in cluster.run_kubectl("get", "secrets", kubeconfig=kubeconfig, check=False).stderr


def test_a_custom_resource_keeps_its_status_and_can_be_scaled(cluster):
    cluster.apply_crd(crds.make_minimal_crd("apps.kruise.io/v1alpha1", "CloneSet", scale=True))
    clones = make_reference("apps.kruise.io/v1alpha1", "CloneSet", "clones", cluster.create_namespace())
    cluster.create({**clones, "spec": {"replicas": 1}, "status": {"replicas": 1}})

    cluster.patch(clones, {"spec": {"replicas": 3}}, "scale")

    scaled = cluster.refresh(clones)
    assert (scaled["spec"], scaled["status"]) == ({"replicas": 3}, {"replicas": 1})


@pytest.mark.parametrize(("api_version", "kind"), crds.KNOWN_CRDS)
def test_a_known_crd_has_the_scope_versions_and_subresources_of_its_fallback(cluster, api_version, kind):
    def list_versions(definition):
        versions = definition["spec"]["versions"]
        return [(version["name"], version["storage"], version.get("subresources", {})) for version in versions]

    installed = cluster.install_crd(api_version, kind)
    fallback = crds.make_fallback_crd(api_version, kind)

    assert cluster.list(api_version, kind) == []
    assert installed["spec"]["scope"] == fallback["spec"]["scope"]
    assert list_versions(installed) == list_versions(fallback)

    cluster.run_kubectl("delete", "crd", installed["metadata"]["name"])


def test_the_fallback_crds_for_two_versions_of_one_file_apply_in_sequence(cluster):
    api_versions = ("kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2")
    for api_version in api_versions:
        installed = cluster.apply_crd(crds.make_fallback_crd(api_version, "Workload"))

    assert [cluster.list(api_version, "Workload") for api_version in api_versions] == [[], []]

    cluster.run_kubectl("delete", "crd", installed["metadata"]["name"])


def test_objects_outlast_a_restart_and_old_revisions_do_not_outlast_compaction(cluster):
    before = cluster.create(make_reference("v1", "ConfigMap", "before"))
    cluster.create(make_reference("v1", "ConfigMap", "after"))

    cluster.etcd.compact()
    cluster.api_server.restart()

    assert cluster.refresh(before) == before
    with pytest.raises(KubeApiError) as error_info:
        version = before["metadata"]["resourceVersion"]
        cluster.list("v1", "ConfigMap", resourceVersion=version, resourceVersionMatch="Exact")
    assert error_info.value.status == 410


def test_slurm_keeps_running_and_waiting_jobs_through_a_restart(slurmctld):
    running = slurmctld.allocate("--nodes=2", "--exclusive")
    waiting = slurmctld.submit()

    slurmctld.restart()

    queue = slurmctld.run("squeue", "--noheader", "--sort=i", "--format=%i %T").stdout
    assert queue.splitlines() == [f"{running} RUNNING", f"{waiting} PENDING"]


def test_slurm_with_jwt_serves_metrics_only_for_a_token(start):
    slurmctld = start(Slurmctld(jwt=True))

    assert slurmctld.get("/metrics/jobs").status == 401
    assert slurmctld.get("/metrics/jobs", headers={"X-SLURM-USER-TOKEN": slurmctld.create_token()}).status == 200


def test_an_alert_on_a_scraped_series_reaches_the_webhook(start, slurmctld, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("groups: [{name: test, rules: [{alert: JobsWait, expr: slurm_jobs_pending > 0}]}]")
    job = {"job_name": "slurm", "metrics_path": "/metrics/jobs", "static_configs": [{"targets": [slurmctld.address]}]}
    webhook = start(Webhook())
    prometheus = start(Prometheus(scrape_configs=[job], rule_files=[rules], alertmanager=start(Alertmanager(webhook))))

    slurmctld.submit("--hold")

    assert wait_until(lambda: webhook.list_alerts("firing"))[0]["labels"]["alertname"] == "JobsWait"
    assert prometheus.query_value("slurm_jobs_pending") == 1


def test_a_slurm_backup_stands_by_and_then_takes_over(start):
    primary = Slurmctld()
    backup = primary.add_backup()
    start(primary)
    start(backup)
    assert (primary.get("/readyz").status, backup.get("/readyz").status) == (204, 500)

    primary.stop()

    backup.wait_until(lambda: backup.get("/readyz").status == 204, "take over")


def test_the_kubelet_rejects_a_deployments_gpu_pods_until_the_plugin_recovers(kubelet_cluster):
    cluster = kubelet_cluster
    labels = {"app": "trainer"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [GPU_CONTAINER]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.create({**make_reference("apps/v1", "Deployment", "trainer"), "spec": spec})

    def list_pods(phase):
        return cluster.list("v1", "Pod", labelSelector="app=trainer", fieldSelector=f"status.phase={phase}")

    status = wait_until(lambda: list_pods("Failed"))[0]["status"]
    assert status["reason"] == "UnexpectedAdmissionError"
    assert "error calling nvml.Init: Unknown Error" in status["message"]

    cluster.device_plugin.recover()

    wait_until(lambda: list_pods("Running"))
    rejections = cluster.scrape_kubelet().get_total("kubelet_admission_rejections_total")
    wait_until(lambda: len(list_pods("Failed")) == rejections)


def test_a_log_is_followed_through_rotation_until_its_container_ends(kubelet_cluster):
    cluster = kubelet_cluster
    pod = cluster.create(make_pod("logger", node=cluster.node_name))
    log_path = f"{cluster.get_path(pod)}/log"
    container = cluster.wait_for_container(pod)
    container.write("fir", partial=True)
    container.write("st")

    with contextlib.closing(web.create_connection(cluster.url, tls=cluster.tls)) as connection:
        connection.request("GET", f"{log_path}?follow=true", headers={"Authorization": f"Bearer {cluster.token}"})
        stream = connection.getresponse()
        assert stream.readline() == b"first\n"
        container.write("second")
        assert stream.readline() == b"second\n"
        container.rotate_log()
        container.write("rotated")
        assert stream.readline() == b"rotated\n"
        container.restart()
        assert stream.read() == b""

    container.write("restarted")
    assert cluster.send("GET", log_path).text == "restarted\n"
    assert cluster.send("GET", log_path, previous="true").text == "rotated\n"


def test_the_kubelet_stays_confined_and_can_be_scraped_after_a_restart(kubelet_cluster, start):
    kubelet = kubelet_cluster.kubelet
    prometheus = start(Prometheus(scrape_configs=[kubelet.scrape_config]))

    kubelet_cluster.restart_kubelet()

    wait_until(lambda: prometheus.query("kubelet_running_pods"))
    mounts = [line.split() for line in Path(f"/proc/{kubelet.pid}/mountinfo").read_text().splitlines()]
    writable = {mount[4] for mount in mounts if mount[5].startswith("rw")}
    assert {path for path in writable if not path.startswith("/var/lib/")} == {
        str(kubelet.directory),
        "/run",
        "/var/lib",
        "/var/log",
    }


def test_gpustall_can_be_scraped_and_stopped(start):
    gpustall = start(Gpustall("node"))

    wait_until(lambda: "gpustall_build_info" in gpustall.scrape().names)
    assert gpustall.fetch_findings()["schema_version"] == 1
    assert gpustall.stop() == 0
