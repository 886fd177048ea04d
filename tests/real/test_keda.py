"""The KEDA collector on a real API server, Prometheus and slurmctld. KEDA does not run: the tests write its status."""

import shlex
import socket

import pytest

from gpustall.collectors.keda.retired_names import correct_query
from gpustall.domain.slurm_names import LEGACY
from tests.programs.catalog import require_program
from tests.servers.crds import make_minimal_crd
from tests.servers.gpustall import Gpustall
from tests.servers.kube_api import make_reference
from tests.servers.prometheus import Prometheus
from tests.servers.server import run_command
from tests.support.keda_harness import (
    ACTIVE,
    IN_CLUSTER,
    READY,
    STALE,
    make_condition,
    make_failed_check,
    make_scaled_object,
    make_trigger,
)
from tests.support.polling import wait_until

ALPHA, BETA = "slinky.slurm.net/v1alpha1", "slinky.slurm.net/v1beta1"
OLD_QUERY = 'slurm_partition_jobs_pending_total{partition="gpu"}'
SHORT_INTERVAL_FLAGS = ("--keda.interval=1s", "--keda.grace=2s", "--kube.discovery-interval=1s")
# Exactly the permissions that docs/collectors/keda.md lists.
RBAC_RULES = [
    {"apiGroups": ["keda.sh"], "resources": ["scaledobjects", "scaledjobs"], "verbs": ["list", "watch"]},
    {"apiGroups": ["autoscaling"], "resources": ["horizontalpodautoscalers"], "verbs": ["list", "watch"]},
    {"apiGroups": ["slinky.slurm.net"], "resources": ["nodesets"], "verbs": ["list", "watch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
    {"apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["get"]},
]


@pytest.fixture(scope="module")
def prometheus(start_shared):
    return start_shared(Prometheus())


@pytest.fixture(scope="module")
def exporter(start_shared, cluster, prometheus):
    for kind in ("ScaledObject", "ScaledJob"):
        cluster.install_crd("keda.sh/v1alpha1", kind)
    kubeconfig = cluster.create_kubeconfig("gpustall", RBAC_RULES)
    mapping = f"--keda.prometheus-url={prometheus.url}", f"--keda.prometheus-address={IN_CLUSTER}"
    return start_shared(Gpustall("serve", f"--kubeconfig={kubeconfig}", *mapping, *SHORT_INTERVAL_FLAGS))


def create_deployment(cluster, name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "worker"}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    return cluster.create({**make_reference("apps/v1", "Deployment", name), "spec": spec})


def create_scaler(cluster, name, *conditions, target=None, **spec):
    """Creates a ScaledObject with `conditions`. Without `target`, it also creates a Deployment as the target."""
    target = target or {"name": create_deployment(cluster, name)["metadata"]["name"]}
    spec = {"pollingInterval": 1, "triggers": [make_trigger("vector(1)")], **spec}
    item = make_scaled_object(*conditions, name=name, namespace="default", scaleTargetRef=target, **spec)
    del item["metadata"]["creationTimestamp"]
    return cluster.create(item)


def wait_for_causes(exporter, name, *causes, unchecked=()):
    def check_scrape():
        scrape = exporter.scrape()
        assert scrape.list_series("gpustall_keda_ready", name=name)
        assert scrape.get_label_values("gpustall_keda_unchecked", "check", name=name) == set(unchecked)
        assert scrape.get_label_values("gpustall_keda_problem", "cause", name=name) == set(causes)
        return scrape

    return wait_until(check_scrape)


def fetch_finding(exporter, name, cause):
    findings = exporter.fetch_findings()["findings"]
    (match,) = [
        finding
        for finding in findings
        if finding["cause"] == cause and f"ScaledObject/default/{name}" in finding["objects"]
    ]
    return match


def run_first_step(cluster, finding):
    command, *arguments = shlex.split(finding["steps"][0]["command"])
    assert command == "kubectl"
    cluster.run_kubectl(*arguments)


def create_nodeset(cluster, api_version, replicas):
    spec = {"controllerRef": {"name": "slurm"}, "replicas": replicas}
    return cluster.create({**make_reference(api_version, "NodeSet", "amber"), "spec": spec})


def test_the_exporter_follows_a_nodeset_crd_from_v1alpha1_to_v1beta1(cluster, exporter):
    old_crd = cluster.install_crd(ALPHA, "NodeSet")
    create_nodeset(cluster, ALPHA, replicas=2)
    scaler = create_scaler(
        cluster, "amber", READY, ACTIVE, target={"apiVersion": ALPHA, "kind": "NodeSet", "name": "amber"}
    )
    assert wait_for_causes(exporter, "amber").get_value("gpustall_keda_target_replicas", name="amber") == 2
    pid = exporter.pid

    cluster.delete(old_crd)
    wait_for_causes(exporter, "amber", "crd_missing")
    wait_until(lambda: cluster.send("GET", cluster.get_path(old_crd)).status == 404)
    cluster.install_crd(BETA, "NodeSet")
    wait_for_causes(exporter, "amber", "version_not_served")

    run_first_step(cluster, fetch_finding(exporter, "amber", "version_not_served"))
    assert cluster.refresh(scaler)["spec"]["scaleTargetRef"]["apiVersion"] == BETA
    wait_for_causes(exporter, "amber", "target_missing")
    nodeset = create_nodeset(cluster, BETA, replicas=0)
    wait_for_causes(exporter, "amber", "stuck_at_zero")
    cluster.set_status(scaler, {"conditions": [make_failed_check(STALE)]})
    wait_for_causes(exporter, "amber", "stale_discovery")

    cluster.set_status(scaler, {"conditions": [READY, ACTIVE]})
    cluster.patch(nodeset, {"spec": {"replicas": 3, "partition": {"enabled": True}}})
    wait_until(lambda: wait_for_causes(exporter, "amber").get_value("gpustall_keda_target_replicas", name="amber") == 3)
    wait_until(lambda: exporter.scrape().get_value("gpustall_keda_partition_info", name="amber", partition="amber"))
    assert exporter.is_running and exporter.pid == pid


@pytest.mark.parametrize(
    ("kind", "crd_options", "cause"),
    [
        ("Widget", {}, "no_scale_subresource"),
        ("Pool", {"namespaced": False, "scale": True}, "cluster_scoped_target"),
    ],
)
def test_a_kind_that_cannot_be_scaled_is_told_from_a_missing_object(cluster, exporter, kind, crd_options, cause):
    cluster.apply_crd(make_minimal_crd("example.com/v1", kind, **crd_options))
    cluster.create(make_reference("example.com/v1", kind, "one"))
    create_scaler(cluster, kind.lower(), READY, target={"apiVersion": "example.com/v1", "kind": kind, "name": "one"})
    wait_for_causes(exporter, kind.lower(), cause)


def test_without_the_scale_permission_the_target_is_unchecked_until_it_is_granted(cluster, exporter):
    create_scaler(cluster, "denied", READY, ACTIVE)
    wait_for_causes(exporter, "denied")
    cluster.grant("gpustall", RBAC_RULES[:-1])
    try:
        scrape = wait_for_causes(exporter, "denied", unchecked=["target"])
        assert scrape.get_value("gpustall_collector_source_state", source="scale-probes", state="forbidden") == 1
    finally:
        cluster.grant("gpustall", RBAC_RULES)
    wait_for_causes(exporter, "denied")


def test_a_vanished_metric_is_empty_while_ready_and_the_legacy_names_bring_the_queue_back(
    start, cluster, exporter, prometheus, slurmctld
):
    for _ in range(3):
        slurmctld.submit("--begin=now+1hour")
    native = {
        "job_name": "slurm",
        "metrics_path": "/metrics/partitions",
        "static_configs": [{"targets": [slurmctld.address]}],
    }
    prometheus.config["scrape_configs"] = [native]
    prometheus.reload()
    wait_until(lambda: prometheus.query_value('slurm_partition_jobs_pending{partition="gpu"}') == 3)
    for name in ("kept", "corrected"):
        create_scaler(cluster, name, READY, triggers=[make_trigger(OLD_QUERY, ignoreNullValues=None)])
        assert (
            wait_for_causes(exporter, name, "query_empty", "null_reads_as_zero").get_value(
                "gpustall_keda_ready", name=name
            )
            == 1
        )

    run_first_step(cluster, fetch_finding(exporter, "corrected", "query_empty"))
    wait_for_causes(exporter, "corrected", "null_reads_as_zero")
    run_first_step(cluster, fetch_finding(exporter, "corrected", "null_reads_as_zero"))
    assert wait_for_causes(exporter, "corrected").get_value("gpustall_keda_query_value", name="corrected") == 3

    legacy = start(Gpustall("serve", f"--slurm.url={slurmctld.url}"))
    prometheus.config["scrape_configs"] = [
        native,
        {"job_name": "legacy", "static_configs": [{"targets": [legacy.address]}]},
    ]
    prometheus.reload()
    waiting = len(slurmctld.run("squeue", "--noheader", "--states=PENDING").stdout.splitlines())
    assert (
        wait_for_causes(exporter, "kept", "null_reads_as_zero").get_value("gpustall_keda_query_value", name="kept")
        == waiting
        == 3
    )


def test_jobs_that_wait_in_slurm_make_a_broken_scaler_critical(start, cluster, exporter, slurmctld):
    for options in (["--hold"], ["--begin=now+1hour"], ["--nodes=9"]):
        slurmctld.submit(*options)
    target = {"apiVersion": BETA, "kind": "NodeSet", "name": "absent"}
    query = 'gpustall_slurm_partition_unheld_pending_jobs{partition="gpu"}'
    create_scaler(cluster, "jade", READY, target=target, triggers=[make_trigger(query)])
    combined_exporter = start(
        Gpustall("serve", f"--kubeconfig={cluster.kubeconfig}", f"--slurm.url={slurmctld.url}", *SHORT_INTERVAL_FLAGS)
    )

    def fetch_summaries(severity):
        findings = combined_exporter.fetch_findings()["findings"]
        return [
            finding["summary"]
            for finding in findings
            if finding["workload"] == "absent" and finding["severity"] == severity
        ]

    (critical,) = wait_until(lambda: fetch_summaries("critical"))
    assert critical.startswith("2 jobs wait in gpu and scaler jade cannot scale: ")
    too_large = "Scaler jade: a pending job in gpu needs 9 nodes, and maxReplicaCount allows 3."
    wait_until(lambda: fetch_summaries("warning") == [too_large])


@pytest.mark.parametrize(
    ("name", "query", "cause"),
    [
        ("syntax", "sum(queue", "query_error"),
        ("scalar", "scalar(vector(1))", "query_error"),
        ("infinite", "vector(1) / 0", "query_empty"),
        ("filter", "queue > 0", "query_empty"),
    ],
)
def test_a_real_reply_gives_its_cause(cluster, exporter, name, query, cause):
    create_scaler(cluster, name, READY, triggers=[make_trigger(query)])
    wait_for_causes(exporter, name, cause)


def test_the_remedy_for_two_series_leaves_one(cluster, exporter):
    query = 'vector(7) or label_replace(vector(7), "copy", "second", "", "") # pending'
    create_scaler(cluster, "twice", READY, triggers=[make_trigger(query)])
    wait_for_causes(exporter, "twice", "query_multiple_series")
    run_first_step(cluster, fetch_finding(exporter, "twice", "query_multiple_series"))
    assert wait_for_causes(exporter, "twice").get_value("gpustall_keda_query_value", name="twice") == 7


def test_a_trigger_that_names_another_local_server_causes_no_request_to_it(cluster, exporter):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        foreign_trigger = make_trigger("vector(2)", serverAddress=f"http://127.0.0.1:{listener.getsockname()[1]}")
        create_scaler(cluster, "foreign", READY, triggers=[foreign_trigger, make_trigger("vector(time())")])
        observed_values = set()

        def has_queried_three_times():
            observed_values.add(exporter.scrape().get_value("gpustall_keda_query_value", name="foreign"))
            return len(observed_values - {None}) >= 3

        wait_until(has_queried_three_times)
        wait_for_causes(exporter, "foreign", unchecked=["query"])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_real_hpa_controller_without_a_metrics_api_is_a_failing_hpa(cluster, exporter):
    create_scaler(cluster, "web", READY, ACTIVE)
    metric = {"metric": {"name": "s0-prometheus"}, "target": {"type": "Value", "value": "5"}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 3,
        "metrics": [{"type": "External", "external": metric}],
    }
    cluster.create({**make_reference("autoscaling/v2", "HorizontalPodAutoscaler", "keda-hpa-web"), "spec": spec})
    cluster.start_controller_manager(
        "--controllers=horizontal-pod-autoscaler-controller", "--horizontal-pod-autoscaler-sync-period=1s"
    )
    wait_for_causes(exporter, "web", "hpa_failing")
    assert "FailedGetExternalMetric" in fetch_finding(exporter, "web", "hpa_failing")["evidence"][0]

    cluster.set_status(make_reference("keda.sh/v1alpha1", "ScaledObject", "web"), {"conditions": [READY]})
    cluster.patch(make_reference("apps/v1", "Deployment", "web"), {"spec": {"replicas": 0}})
    scrape = wait_for_causes(exporter, "web")
    run_command([require_program("promtool"), "check", "metrics"], environment=exporter.environment, stdin=scrape.text)


def test_prometheus_accepts_the_correction_of_every_retired_name(prometheus):
    templates = ('2 * {}{{job="a"}} offset 1m', "max_over_time({}[5m])")
    corrections = filter(None, (correct_query(template.format(row.name)) for row in LEGACY for template in templates))
    queries = {query for corrected in corrections for query in (corrected.native, corrected.normalised) if query}
    assert len(queries) > len(LEGACY)
    for query in queries:
        prometheus.call_api("format_query", query=query)


def test_the_commands_for_a_stuck_pause_and_for_competing_scalers_run(cluster, exporter):
    scaler = create_scaler(cluster, "asleep", READY, make_condition("Paused", "True"))
    wait_for_causes(exporter, "asleep", "stuck_paused")
    annotations = []
    for step in fetch_finding(exporter, "asleep", "stuck_paused")["steps"][:2]:
        cluster.run_kubectl(*shlex.split(step["command"])[1:])
        annotations.append(cluster.refresh(scaler)["metadata"].get("annotations", {}))
    assert annotations == [{"autoscaling.keda.sh/paused": "true"}, {}]

    create_scaler(cluster, "rival", READY, target={"name": "asleep"})
    wait_for_causes(exporter, "rival", "competing_scalers")
    finding = fetch_finding(exporter, "rival", "competing_scalers")
    assert "ScaledObject/default/asleep" in finding["objects"]
    run_first_step(cluster, finding)
