"""The chart's arguments, probes and relabelling, with the real Prometheus and slurmctld."""

import json
import socket
import time

import pytest
import yaml

from tests.real.chart.discovery import Discovery
from tests.real.chart.helm import (
    ENABLED,
    filter_by_kind,
    get_container,
    get_single_object,
    make_collector_values,
    make_server,
    mount_secrets,
    render_chart,
)
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.servers.slurm import Slurmctld
from tests.servers.slurmrestd import Slurmrestd
from tests.servers.web import send_request
from tests.support.certificates import CertificateAuthority, hash_password
from tests.support.keda_harness import ACTIVE, READY
from tests.support.nvml import build_stub
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

OLD_TRIGGER = 'slurm_partition_jobs_pending_total{partition="gpu"}'
EXAMPLES = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "deploy/examples").glob("*.yaml")}


def make_unrelabelled_config(config):
    """Returns a job that scrapes the pods of `config` without the chart's relabelling, under the prefix `ordinary_`."""
    rename = {"source_labels": ["__name__"], "target_label": "__name__", "replacement": "ordinary_$1"}
    discovery_config = {"job_name": "ordinary", "file_sd_configs": config["file_sd_configs"]}
    return {**discovery_config, "honor_timestamps": False, "metric_relabel_configs": [rename]}


def test_an_old_bare_trigger_gets_one_series_through_an_upgrade_and_with_two_replicas(start, slurmctld, tmp_path):
    slurmctld.submit("--hold")
    objects = render_chart(
        make_collector_values("slurm") | {"slurm": {"urls": [slurmctld.url]}, "serviceMonitor": ENABLED}
    )
    discovery = Discovery(get_single_object(objects, "ServiceMonitor"), tmp_path / "chart.json")
    config = discovery.build_scrape_config()
    prometheus = start(Prometheus(scrape_configs=[config, make_unrelabelled_config(config)]))
    first, second, third = (start(make_server(get_single_object(objects, "Deployment"))) for _ in range(3))
    for pod in (first, second, third):
        wait_until(lambda pod=pod: pod.get("/-/ready").status == 200)
    discovery.set_pods(first)
    wait_until(lambda: prometheus.query_value(OLD_TRIGGER) == 1 and prometheus.query(f"ordinary_{OLD_TRIGGER}"))
    start_time = time.time()

    def poll_until(*, up, down=()):
        """Polls as KEDA would, until Prometheus has had those targets, and no other, for several scrapes."""
        expected = {pod.address: 1 for pod in up} | {pod.address: 0 for pod in down}
        deadline = time.monotonic() + 90
        while True:
            assert [value for _, value in prometheus.query(OLD_TRIGGER)] == [1]
            if all(
                {labels["instance"]: value for labels, value in prometheus.query(f"up offset {age}ms")} == expected
                for age in (1, 2000)
            ):
                return
            assert time.monotonic() < deadline, prometheus.query("up")
            time.sleep(0.05)

    # An upgrade in which the old pod stops before the new one is listed.
    first.stop()
    poll_until(up=[], down=[first])
    discovery.set_pods(second)
    poll_until(up=[second])
    # Two replicas, which is also an upgrade with a surge. Then one is killed, and later removed from discovery.
    discovery.set_pods(second, third)
    poll_until(up=[second, third])
    second.kill()
    kill_time = time.time()
    poll_until(up=[third], down=[second])
    discovery.set_pods(third)
    poll_until(up=[third])

    def query_series_counts(selector):
        window = {"start": start_time, "end": time.time(), "step": 0.05}
        (history,) = prometheus.call_api("query_range", query=f"count({selector}) or vector(0)", **window)["result"]
        return {int(count) for _, count in history["values"]}

    assert query_series_counts(OLD_TRIGGER) == {1}
    assert query_series_counts(f"ordinary_{OLD_TRIGGER}") == {0, 1, 2}
    assert prometheus.query_value(f"timestamp({OLD_TRIGGER})") > kill_time, "the series has no sample after kill_time"


def test_series_keep_their_own_namespace_and_node_and_get_none_of_the_exporters(start, tmp_path):
    library = build_stub(tmp_path)
    probe_values = {**ENABLED, "extraArgs": [f"--nvml.library={library}", f"--nvml.pause-file={tmp_path}/pause"]}
    objects = render_chart({"serviceMonitor": ENABLED, "podMonitor": ENABLED, "node": probe_values})
    exporters = Discovery(get_single_object(objects, "ServiceMonitor"), tmp_path / "exporters.json")
    probes = Discovery(get_single_object(objects, "PodMonitor"), tmp_path / "probes.json")
    demo = start(Gpustall("demo"))
    exporters.set_pods(demo)
    probes.set_pods(start(make_server(get_single_object(objects, "DaemonSet"), node="gpu-a-17")), node="gpu-a-17")
    prometheus = start(Prometheus(scrape_configs=[exporters.build_scrape_config(), probes.build_scrape_config()]))

    wait_until(lambda: prometheus.query_value('gpustall_nvml_init_success{job="gpustall-node"}') == 1)
    probe_series = [labels for labels, _ in prometheus.query('{job="gpustall-node"}')]
    stored_names = {labels["__name__"] for labels in probe_series}
    assert {"up", "gpustall_collector_up"} <= stored_names
    process_metrics = {name for name in stored_names if name.startswith("process_")}
    assert process_metrics == {"process_start_time_seconds", "process_resident_memory_bytes"}
    assert {labels["node"] for labels in probe_series} == {"gpu-a-17"}

    wait_until(lambda: prometheus.query('gpustall_keda_ready{job="gpustall", namespace!=""}'))
    wait_until(lambda: prometheus.query('gpustall_admission_rejected_pods{job="gpustall", node="gpu-03"}'))
    assert not prometheus.query('{namespace="gpustall"} or {node="node-of-the-pod"}')
    names = set(prometheus.call_api("labels"))
    assert not names & {"pod", "container", "service", "endpoint"}
    assert not [name for name in names if name.startswith("exported_")]
    assert {labels["instance"] for labels, _ in prometheus.query('{job="gpustall", __name__=~"gpustall_.+"}')} == {
        demo.address
    }


@pytest.mark.parametrize("tls", ["none", "server", "mutual"])
def test_the_probes_pass_on_an_exporter_that_asks_for_credentials(start, tmp_path, tls):
    authority = CertificateAuthority()
    certificate, key = authority.issue("127.0.0.1")
    config = {"basic_auth_users": {"prometheus": hash_password("secret")}}
    if tls != "none":
        config["tls_server_config"] = {"cert_file": "tls.crt", "key_file": "tls.key"}
    if tls == "mutual":
        config["tls_server_config"] |= {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}
    secret = {"web.yaml": json.dumps(config), "tls.crt": certificate, "tls.key": key, "ca.crt": authority.pem}
    probe_values = {**ENABLED, "extraArgs": [f"--nvml.library={tmp_path}/none", f"--nvml.pause-file={tmp_path}/pause"]}
    web = {"configSecret": {"name": "web"}, "tls": tls}
    objects = render_chart({"web": web, "node": probe_values, "serviceMonitor": ENABLED})
    workload = get_single_object(objects, "DaemonSet")
    scraper_tls = None if tls == "none" else authority.create_client_context("prometheus")
    arguments = mount_secrets(workload, {"web": secret}, tmp_path)
    server = start(make_server(workload, node="a", arguments=arguments, tls=scraper_tls))
    assert server.get("/metrics").status == 401
    assert server.url.startswith(get_single_object(objects, "ServiceMonitor")["spec"]["endpoints"][0]["scheme"] + "://")

    for name in ("startupProbe", "livenessProbe", "readinessProbe"):
        probe = get_container(workload)[name]
        assert probe == get_container(get_single_object(objects, "Deployment"))[name]
        if "tcpSocket" in probe:
            socket.create_connection((server.host, server.port)).close()
        else:
            url = f"{probe['httpGet']['scheme'].lower()}://{server.address}{probe['httpGet']['path']}"
            kubelet_tls = authority.create_client_context() if url.startswith("https") else None
            wait_until(lambda url=url, kubelet_tls=kubelet_tls: send_request(url, tls=kubelet_tls).status == 200)


def test_the_example_triggers_stay_active_while_a_job_runs_and_fail_safe(start, cluster, tmp_path):
    slurmctld = start(Slurmctld(jwt=True, PrivateData=None))
    slurmrestd = start(Slurmrestd(slurmctld))
    (tmp_path / "token").write_text(slurmctld.create_token("nobody"))
    running = slurmctld.allocate("--nodes=2", "--exclusive")
    slurmctld.submit("--hold")
    cluster.install_crd("keda.sh/v1alpha1", "ScaledObject")
    cluster.install_crd("slinky.slurm.net/v1beta1", "NodeSet")
    for namespace in ("slurm", "gpustall"):
        cluster.create_namespace(namespace)
    triggers = {
        trigger["name"]: trigger["metadata"] for item in EXAMPLES.values() for trigger in item["spec"]["triggers"]
    }
    (address,) = {trigger["serverAddress"] for trigger in triggers.values()}

    prometheus = start(Prometheus())
    values = make_collector_values("slurm", "slurm_queue", "keda") | {"serviceMonitor": ENABLED}
    values["slurm"] = {"urls": [slurmctld.url], "restUrl": slurmrestd.url}
    values["keda"] = {"prometheusUrl": prometheus.url, "prometheusAddresses": [address]}
    values["extraArgs"] = ["--slurm.interval=1s", "--slurm.max-age=10s", "--keda.interval=1s", "--keda.grace=1s"]
    values["extraArgs"].append(f"--slurm.rest-token-file={tmp_path / 'token'}")
    objects = render_chart(values)
    for item in filter_by_kind(objects, "ServiceAccount", "ClusterRole", "ClusterRoleBinding"):
        cluster.apply(item)
    kubeconfig = cluster.create_kubeconfig("gpustall", namespace="gpustall")
    replicas = [start(make_server(get_single_object(objects, "Deployment"), kubeconfig=kubeconfig)) for _ in range(2)]
    discovery = Discovery(get_single_object(objects, "ServiceMonitor"), tmp_path / "chart.json")
    discovery.set_pods(*replicas)
    prometheus.config["scrape_configs"].append(discovery.build_scrape_config())
    prometheus.reload()

    def query_demand():
        return [
            prometheus.query_value(triggers[name]["query"])
            for name in ("jobs", "waiting-jobs", "largest-job", "demand")
        ]

    def scrape_problems():
        return replicas[0].scrape().get_label_values("gpustall_keda_problem", "cause")

    wait_until(lambda: prometheus.query_value("count(gpustall_slurm_partition_unheld_pending_jobs)") == 2)
    wait_until(lambda: query_demand() == [1, 2, 2, 2])
    for name, example in EXAMPLES.items():
        # Each gets its own NodeSet, since two scalers on one would compete.
        target = example["spec"]["scaleTargetRef"] | {"name": name}
        example = example | {"spec": example["spec"] | {"scaleTargetRef": target}}
        nodeset = make_reference(target["apiVersion"], target["kind"], target["name"], "slurm")
        cluster.apply({**nodeset, "spec": {"controllerRef": {"name": "slurm"}, "replicas": 2}})
        metadata = {**example["metadata"], "name": name}
        cluster.create({**example, "metadata": metadata, "status": {"conditions": [READY, ACTIVE]}})

    def are_all_checks_done():
        scrape = replicas[0].scrape()
        assert len(scrape.list_series("gpustall_keda_query_value")) == len(triggers)
        assert scrape.get_label_values("gpustall_keda_partition_info", "name", partition="gpu") == set(EXAMPLES)
        return not scrape.get_label_values("gpustall_keda_unchecked", "check") & {"target", "query"}

    wait_until(are_all_checks_done)
    assert not scrape_problems()

    waiting = slurmctld.submit("--nodes=2")
    wait_until(lambda: query_demand() == [2, 3, 4, 4])
    for job in (waiting, running):
        slurmctld.run("scancel", str(job))
    wait_until(lambda: query_demand()[0] == 0)

    slurmctld.kill()
    wait_until(lambda: query_demand() == [None] * 4)
    wait_until(lambda: scrape_problems() == {"query_empty"})
    assert {trigger["ignoreNullValues"] for trigger in triggers.values()} == {"false"}
