"""The chart on the real API server: installed by Helm, under Pod Security, and run with its own RBAC role."""

import json

import pytest

from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.core.options import Settings
from tests.real.chart.helm import (
    CHART,
    VARIANTS,
    filter_by_kind,
    get_single_object,
    make_server,
    mount_secrets,
    read_variant_values,
    render_chart,
    run_helm,
)
from tests.servers.crds import KNOWN_CRDS, make_minimal_crd
from tests.servers.kube_api import KubeApiError, make_reference
from tests.servers.kubelet.cluster import KubeletCluster
from tests.servers.prometheus import Prometheus
from tests.servers.slurm import Slurmctld
from tests.support.builders import make_container, make_pod
from tests.support.polling import wait_until
from tests.support.recordings import ROOT
from tools import manifests

ENFORCE = "pod-security.kubernetes.io/enforce"
HOST_PATH_VARIANTS = ("gpu-operator", "gke")
VOLCANO_PODS = {"volcano-scheduler": "scheduler", "volcano-controller": "controllers", "volcano-admission": "admission"}
KUBERNETES_COLLECTORS = {
    collector.name for collector in COLLECTOR_TYPES if collector.is_configured(Settings(), has_kubernetes=True)
}
STRICT_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}


@pytest.fixture(scope="module")
def bare_cluster(start_shared):
    return start_shared(KubeletCluster(controllers=False))


@pytest.fixture(scope="module")
def first_install_notes(bare_cluster):
    """Returns Helm's notes from an install on a cluster that has no CRD and no Volcano namespace."""
    bare_cluster.create_namespace("first", {ENFORCE: "restricted"})
    return install_chart(bare_cluster, "first", {})


@pytest.fixture(scope="module")
def cluster(bare_cluster, first_install_notes):
    """Returns the cluster after adding every CRD, Volcano's pods, and the objects that variants and examples name."""
    for api_version, kind in KNOWN_CRDS:
        if api_version != "slinky.slurm.net/v1alpha1":
            bare_cluster.install_crd(api_version, kind)
    bare_cluster.apply_crd(make_minimal_crd("apps.kruise.io/v1alpha1", "PodProbeMarker"))
    bare_cluster.apply_crd(make_minimal_crd("karpenter.sh/v1", "NodeClaim", namespaced=False))
    bare_cluster.apply_crd(make_minimal_crd("quota.openshift.io/v1", "ClusterResourceQuota", namespaced=False))
    bare_cluster.apply({**make_reference("node.k8s.io/v1", "RuntimeClass", "nvidia"), "handler": "nvidia"})
    for name in ("volcano-system", "slurm", "training"):
        bare_cluster.create_namespace(name)
    bare_cluster.create_namespace("gpustall", {ENFORCE: "restricted"})
    bare_cluster.create_namespace("privileged", {ENFORCE: "privileged"})
    for app, name in VOLCANO_PODS.items():
        containers = [make_container(name, args=["-v=3"])]
        pod = make_pod(name, "volcano-system", labels={"app": app}, node=bare_cluster.node_name, containers=containers)
        bare_cluster.wait_for_container(bare_cluster.create(pod))
    return bare_cluster


@pytest.fixture(scope="module")
def sources(start_shared, cluster):
    """Starts and returns slurmctld and Prometheus, and creates a scaler with a valid target and query."""
    slurmctld, prometheus = start_shared(Slurmctld(jwt=True)), start_shared(Prometheus())
    nodeset = make_reference("slinky.slurm.net/v1beta1", "NodeSet", "workers", "slurm")
    cluster.create({**nodeset, "spec": {"controllerRef": {"name": "slurm"}, "replicas": 1}})
    target = {"apiVersion": nodeset["apiVersion"], "kind": "NodeSet", "name": "workers"}
    trigger = {"type": "prometheus", "metadata": {"serverAddress": prometheus.url, "query": "vector(1)"}}
    scaler = make_reference("keda.sh/v1alpha1", "ScaledObject", "workers", "slurm")
    cluster.create({**scaler, "spec": {"scaleTargetRef": target, "triggers": [trigger]}})
    return slurmctld, prometheus


def install_chart(cluster, namespace, values):
    flags = f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}"
    return run_helm("upgrade", "--install", "gpustall", CHART, *flags, values=values).stdout


def validate_pod(cluster, workload):
    """Creates the workload's pod as a dry run. Pod Security rejects pods, but only warns about workloads."""
    template = workload["spec"]["template"]
    pod = make_reference("v1", "Pod", "trial", workload["metadata"]["namespace"])
    cluster.create({**pod, "spec": template["spec"]}, **STRICT_DRY_RUN)


def validate_objects(cluster, objects):
    for item in objects:
        cluster.apply(item, **STRICT_DRY_RUN)
    for workload in filter_by_kind(objects, "Deployment", "DaemonSet"):
        validate_pod(cluster, workload)


def send_as_service_account(cluster, namespace, method, path):
    return cluster.send(method, path, token=cluster.create_token("gpustall", namespace), dryRun="All").status


def scrape_source_states(gpustall):
    series = gpustall.scrape().list_series("gpustall_collector_source_state")
    return {
        (sample.labels["collector"], sample.labels["source"]): sample.labels["state"]
        for sample in series
        if sample.value
    }


def test_a_plain_install_works_on_a_bare_cluster_and_an_upgrade_picks_up_volcano(
    request, start, bare_cluster, first_install_notes
):
    assert "no RBAC permission to read logs in the namespace volcano-system" in first_install_notes
    deployment = bare_cluster.get("apps/v1", "Deployment", "gpustall", "first")
    gpustall = start(make_server(deployment, kubeconfig=bare_cluster.create_kubeconfig("gpustall", namespace="first")))
    wait_until(lambda: set(scrape_source_states(gpustall).values()) == {"ok", "not_installed"})

    request.getfixturevalue("cluster")
    log = "/api/v1/namespaces/volcano-system/pods/scheduler/log"
    assert send_as_service_account(bare_cluster, "first", "GET", log) == 403
    assert "no RBAC permission to read logs" not in install_chart(bare_cluster, "first", {})
    wait_until(lambda: send_as_service_account(bare_cluster, "first", "GET", log) == 200)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in HOST_PATH_VARIANTS])
def test_the_api_server_accepts_each_variant_under_the_restricted_level(cluster, name):
    validate_objects(cluster, render_chart(read_variant_values(name)))


@pytest.mark.parametrize("name", HOST_PATH_VARIANTS)
def test_the_probes_host_modes_need_the_privileged_level(cluster, name):
    with pytest.raises(KubeApiError, match=r"violates PodSecurity.*hostPath"):
        validate_pod(cluster, get_single_object(render_chart(read_variant_values(name)), "DaemonSet"))
    validate_objects(cluster, render_chart(read_variant_values(name), namespace="privileged"))


@pytest.mark.parametrize("omitted_component", ["node", "node-dra"])
def test_the_plain_manifests_apply_alone_and_with_every_component(cluster, tmp_path, omitted_component):
    (tmp_path / "manifests").symlink_to(manifests.DIRECTORY)
    components = [f"manifests/components/{name}" for name in manifests.COMPONENTS if name != omitted_component]
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": ["manifests"], "components": components}))
    # The fixture has created the namespace, and so owns the label that node-dra changes.
    arguments = ("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-ojson", "-k")
    base_objects, all_objects = (
        json.loads(cluster.run_kubectl(*arguments, path).stdout)["items"] for path in (manifests.DIRECTORY, tmp_path)
    )
    added = {"ServiceMonitor", "PodMonitor", "PrometheusRule", "AlertmanagerConfig", "DaemonSet", "Role", "RoleBinding"}
    assert {item["kind"] for item in all_objects} - {item["kind"] for item in base_objects} == added
    flags = get_single_object(all_objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--slurm.timestamps", "--failure.read-logs"} <= set(flags)
    if omitted_component == "node":
        labels = get_single_object(all_objects, "Namespace")["metadata"]["labels"]
        assert labels["pod-security.kubernetes.io/enforce"] == "privileged"
    for workload in filter_by_kind([*base_objects, *all_objects], "Deployment", "DaemonSet"):
        if workload["kind"] == "DaemonSet" and omitted_component == "node":
            workload["metadata"]["namespace"] = "privileged"
        validate_pod(cluster, workload)


def test_the_examples_are_valid(cluster):
    for example in (ROOT / "deploy/examples").glob("*.yaml"):
        assert (
            "scaledobject"
            in cluster.run_kubectl("apply", "--dry-run=server", "--validate=strict", "-f", example).stdout
        )


@pytest.mark.parametrize("name", ["default", "namespaced"])
def test_every_collector_is_up_under_the_charts_least_privilege_account(start, cluster, sources, tmp_path, name):
    slurmctld, prometheus = sources
    release_namespace = cluster.create_namespace(labels={ENFORCE: "restricted"})
    values = read_variant_values(name) | {"slurm": {"urls": [slurmctld.url], "tokenSecret": {"name": "jwt"}}}
    values["keda"] = values.get("keda", {}) | {"prometheusUrl": prometheus.url}
    install_chart(cluster, release_namespace, values)
    deployment = cluster.get("apps/v1", "Deployment", "gpustall", release_namespace)
    arguments = mount_secrets(deployment, {"jwt": {"token": slurmctld.create_token()}}, tmp_path)
    kubeconfig = cluster.create_kubeconfig("gpustall", namespace=release_namespace)
    gpustall = start(make_server(deployment, kubeconfig=kubeconfig, arguments=arguments))

    def are_all_sources_up():
        states = scrape_source_states(gpustall)
        # The API server authorizes a request first, so `not_installed` also shows that the account may list the kind.
        assert {source: state for source, state in states.items() if state not in ("ok", "not_installed")} == {}
        ok_sources = {source.partition("/")[0] for (_, source), state in states.items() if state == "ok"}
        assert ok_sources >= {"pods", "nodes", "events", "serviceaccounts", "scheduler-log", "trigger-queries"}
        assert {collector for collector, _ in states} >= {"slurm", *KUBERNETES_COLLECTORS}
        assert {source for _, source in states} >= {"scheduler-log", "scale-probes", "trigger-queries", "jobs"}
        return gpustall.scrape().get_value("gpustall_keda_target_replicas", name="workers") == 1

    wait_until(are_all_sources_up)
    forbidden_requests = [
        ("GET", "/api/v1/secrets"),
        ("GET", f"/api/v1/namespaces/{release_namespace}/secrets"),
        ("GET", "/api/v1/namespaces/volcano-system/secrets/any"),
        ("GET", "/api/v1/namespaces/slurm/pods/any/log"),
        ("POST", "/api/v1/namespaces/volcano-system/pods/scheduler/exec"),
        ("GET", f"/api/v1/nodes/{cluster.node_name}/proxy/pods"),
        ("DELETE", "/api/v1/namespaces/slurm/pods/any"),
        ("PUT", "/apis/slinky.slurm.net/v1beta1/namespaces/slurm/nodesets/workers/scale"),
        *([("GET", "/api/v1/namespaces/default/pods")] if "namespaces" in values else []),
    ]
    assert {send_as_service_account(cluster, release_namespace, *request) for request in forbidden_requests} == {403}
