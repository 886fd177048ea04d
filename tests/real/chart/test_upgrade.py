"""Upgrades from the released charts, to this one and to one with two more collectors, on the real API server."""

import json
import shutil

import pytest

from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.collectors.base import Permission, ProblemCollector
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Kind, WireObject
from tests.real.chart.helm import (
    CHART,
    ENABLED,
    SLURM_URL,
    filter_by_kind,
    get_container,
    get_single_object,
    list_permissions,
    make_server,
    merge_rules,
    render_chart,
    run_helm,
)
from tests.support.polling import wait_until
from tests.support.recordings import FIXTURES
from tools import chart

RELEASED_VERSIONS = ("0.1.0", "0.2.0")
RELEASED_KUBERNETES_COLLECTORS = ("slinky", "keda", "scheduling", "volcano", "admission", "scale_in")
MONITORING_KINDS = {
    "PrometheusRule": "v1",
    "ServiceMonitor": "v1",
    "PodMonitor": "v1",
    "AlertmanagerConfig": "v1alpha1",
}
parametrize_released_versions = pytest.mark.parametrize("version", RELEASED_VERSIONS)
parametrize_upgrade_flags = pytest.mark.parametrize("flags", [(), ("--reuse-values",)], ids=["plain", "reuse-values"])


class Limits(ProblemCollector):
    name = "limits"
    summary = "Reports LimitRanges."
    metrics = causes = ()
    kinds = (NODES, Kind(kind="LimitRange", group="", plural="limitranges", wire_type=WireObject, convert=id))
    permissions = (Permission("node.k8s.io", "runtimeclasses", ("list",), namespaced=False),)

    def diagnose(self, report, now):
        yield None


class Licenses(Limits):
    name = "licenses"
    summary = "Needs nothing from Kubernetes."
    kinds = permissions = ()


@pytest.fixture(scope="module")
def next_chart(tmp_path_factory):
    directory = shutil.copytree(CHART, tmp_path_factory.mktemp("chart") / "gpustall")
    for name, text in chart.generate_files([*COLLECTOR_TYPES, Limits, Licenses]).items():
        (directory / name).write_text(text)
    return directory


class Release:
    def __init__(self, cluster, values, version="0.1.0"):
        self._cluster = cluster
        self.namespace = cluster.create_namespace()
        self._values = values
        self._run_helm("install", FIXTURES / f"release-{version}/gpustall-{version}.tgz", values=values)

    def _run_helm(self, action, *arguments, values):
        flags = f"--kubeconfig={self._cluster.kubeconfig}", f"--namespace={self.namespace}"
        return run_helm(action, "gpustall", *arguments, *flags, values=values).stdout

    def upgrade(self, chart_path, flags, **changes):
        """Returns Helm's notes."""
        return self._run_helm("upgrade", chart_path, *flags, values=changes if flags else self._values | changes)

    @property
    def deployment(self):
        return self._cluster.get("apps/v1", "Deployment", "gpustall", self.namespace)

    @property
    def has_token(self):
        return self.deployment["spec"]["template"]["spec"]["automountServiceAccountToken"]

    @property
    def disabled_collectors(self):
        arguments = get_container(self.deployment)["args"]
        return {
            argument.removeprefix("--no-collector.") for argument in arguments if argument.startswith("--no-collector.")
        }

    @property
    def permissions(self):
        roles = self._cluster.run_kubectl("get", "clusterroles,roles", "--all-namespaces", "--output=json").stdout
        all_roles = filter_by_kind(json.loads(roles)["items"], "ClusterRole", "Role")
        return list_permissions(
            [role for role in all_roles if role["metadata"]["name"].startswith(f"{self.namespace}:")]
        )

    def may_get(self, path):
        return (
            self._cluster.send("GET", path, token=self._cluster.create_token("gpustall", self.namespace)).status == 200
        )


def make_legacy_values(*names):
    """Returns values that enable only the Kubernetes collectors in `names`, in the syntax of chart 0.1.0."""
    switches = {name: False for name in RELEASED_KUBERNETES_COLLECTORS if name not in names}
    return {"collectors": switches, "slurm": {"urls": [SLURM_URL]}}


@parametrize_released_versions
@parametrize_upgrade_flags
def test_a_slurm_only_release_gets_no_token_and_no_role(cluster, next_chart, flags, version):
    release = Release(cluster, make_legacy_values(), version)
    notes = release.upgrade(next_chart, flags)
    assert (release.has_token, release.permissions) == (False, set())
    assert "limits" in release.disabled_collectors and not {"slurm", "licenses"} & release.disabled_collectors
    assert "limits" in notes.partition("These collectors are off:")[2]


@parametrize_upgrade_flags
def test_an_autoscaling_release_gains_no_collector_that_needs_permissions(cluster, next_chart, flags):
    release = Release(cluster, make_legacy_values("keda", "slinky"))
    release.upgrade(next_chart, flags)
    assert "limits" in release.disabled_collectors and not {"keda", "slinky"} & release.disabled_collectors
    assert not [permission for permission in release.permissions if permission[2] == "runtimeclasses"]


@parametrize_released_versions
@parametrize_upgrade_flags
def test_a_full_release_gains_the_new_collectors_and_keeps_every_part(cluster, next_chart, flags, version):
    release = Release(cluster, {"node": {"enabled": True}, "dashboards": {"enabled": True}}, version)
    assert not release.may_get("/apis/node.k8s.io/v1/runtimeclasses")
    release.upgrade(next_chart, flags)
    assert release.disabled_collectors == set()
    wait_until(
        lambda: release.may_get("/apis/node.k8s.io/v1/runtimeclasses") and release.may_get("/api/v1/limitranges")
    )
    assert cluster.get("apps/v1", "DaemonSet", "gpustall-node", release.namespace)


def test_a_new_collector_can_be_turned_on_by_name(cluster, next_chart):
    release = Release(cluster, make_legacy_values())
    release.upgrade(next_chart, ["--reuse-values"], collectors={"limits": True})
    assert release.has_token
    watched = {(None, "", plural, verb) for plural in ("nodes", "limitranges") for verb in ("list", "watch")}
    assert release.permissions == {*watched, (None, "node.k8s.io", "runtimeclasses", "list")}


@parametrize_upgrade_flags
def test_a_release_of_the_previous_chart_gets_the_rules_and_permissions_of_a_new_install(start, cluster, flags):
    for kind, version in MONITORING_KINDS.items():
        cluster.install_crd(f"monitoring.coreos.com/{version}", kind)
    parts = ("node", "serviceMonitor", "podMonitor", "prometheusRule", "alertmanagerConfig", "dashboards")
    values = dict.fromkeys(parts, ENABLED) | {"volcano": {"grantLogs": False}}
    release = Release(cluster, values, RELEASED_VERSIONS[-1])
    release.upgrade(CHART, flags)

    expected_objects = render_chart(values, namespace=release.namespace)
    output = cluster.run_kubectl("get", "prometheusrules,alertmanagerconfigs", "-n", release.namespace, "-ojson").stdout
    actual_objects = json.loads(output)["items"]
    actual_groups, expected_groups = (
        sorted(merge_rules(objects)["groups"], key=lambda group: group["name"])
        for objects in (actual_objects, expected_objects)
    )
    assert actual_groups == expected_groups
    assert (
        get_single_object(actual_objects, "AlertmanagerConfig")["spec"]
        == get_single_object(expected_objects, "AlertmanagerConfig")["spec"]
    )
    assert release.permissions == list_permissions(expected_objects)

    kubeconfig = cluster.create_kubeconfig("gpustall", namespace=release.namespace)
    gpustall = start(make_server(release.deployment, kubeconfig=kubeconfig))
    wait_until(lambda: gpustall.get("/-/ready").status == 200)
    sources = gpustall.fetch_findings()["sources"]
    assert {source["state"] for source in sources if source["collector"] == "failure"} >= {"ok"}
    assert [source for source in sources if source["state"] == "forbidden" and "log" not in source["source"]] == []


@parametrize_released_versions
def test_values_that_the_released_chart_lacks_can_be_set_with_reuse_values(cluster, version):
    release = Release(cluster, {}, version)
    log_permission = (None, "", "pods/log", "get")
    release.upgrade(CHART, ["--reuse-values"])
    assert log_permission not in release.permissions
    release.upgrade(CHART, ["--reuse-values"], prometheus={"url": "http://prometheus:9090"}, failure={"readLogs": True})
    assert log_permission in release.permissions
    arguments = get_container(release.deployment)["args"]
    assert {"--prometheus.url=http://prometheus:9090", "--failure.read-logs"} <= set(arguments)
