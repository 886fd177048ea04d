"""What the chart renders from its values, and what it refuses."""

import json

import pytest
import yaml

from gpustall import __version__
from gpustall.cli.cluster import COLLECTOR_TYPES
from tests.programs.catalog import require_program
from tests.real.chart.helm import (
    CHART,
    ENABLED,
    SLURM_URL,
    VARIANTS,
    filter_by_kind,
    get_container,
    get_render_error,
    get_single_object,
    list_permissions,
    make_collector_values,
    read_variant_values,
    render_chart,
    run_helm,
)
from tests.support.recordings import ROOT
from tools import manifests

LOG_PERMISSIONS = {("volcano-system", "", "pods", "list"), ("volcano-system", "", "pods/log", "get")}
ALL_NAMESPACES = None


def list_required_permissions(collectors, namespaces):
    watches = [
        (kind.group, kind.plural, ("list", "watch"), kind.is_namespaced)
        for collector in collectors
        for kind in collector.kinds
    ]
    declared = [
        (permission.group, permission.resource, permission.verbs, permission.namespaced)
        for collector in collectors
        for permission in collector.permissions
    ]
    needed = {
        (namespace, group, resource, verb)
        for group, resource, verbs, namespaced in watches + declared
        for namespace in (namespaces if namespaced and namespaces else [ALL_NAMESPACES])
        for verb in verbs
    }
    return needed | (LOG_PERMISSIONS if any(collector.name == "volcano" for collector in collectors) else set())


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_passes_helm_lint(name):
    run_helm("lint", "--strict", CHART, values=read_variant_values(name))


def test_the_chart_has_the_packages_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize(
    ("switches", "disabled_names"),
    [
        ({}, set()),
        ({"scheduling": False}, {"scheduling"}),
        ({"keda": None, "volcano": False}, {"volcano"}),
        ({"disableDefaults": True, "keda": True}, {collector.name for collector in COLLECTOR_TYPES} - {"keda"}),
    ],
)
def test_the_switches_become_flags(switches, disabled_names):
    arguments = get_container(get_single_object(render_chart({"collectors": switches}), "Deployment"))["args"]
    assert {argument for argument in arguments if "collector." in argument} == {
        f"--no-collector.{name}" for name in disabled_names
    }


@pytest.mark.parametrize("namespaces", [[], ["red", "blue"]], ids=["everywhere", "namespaced"])
@pytest.mark.parametrize(
    "collectors",
    [*([collector] for collector in COLLECTOR_TYPES), COLLECTOR_TYPES],
    ids=lambda collectors: "+".join(collector.name for collector in collectors),
)
def test_the_permissions_are_exactly_what_the_enabled_collectors_declare(collectors, namespaces):
    values = {"namespaces": namespaces, "slurm": {"urls": [SLURM_URL]}, "volcano": {"grantLogs": True}}
    if any(collector.name == "slurm_queue" for collector in collectors):
        values["slurm"]["restUrl"] = "http://slurm-restapi:6820"
    objects = render_chart(values | make_collector_values(*(collector.name for collector in collectors)))
    assert list_permissions(objects) == list_required_permissions(collectors, namespaces)
    assert get_single_object(objects, "Deployment")["spec"]["template"]["spec"]["automountServiceAccountToken"] == bool(
        list_permissions(objects)
    )


def test_scale_probes_can_be_narrowed_to_named_kinds():
    scales = {
        permission[1:3]
        for permission in list_permissions(render_chart(read_variant_values("namespaced")))
        if permission[2].endswith("scale")
    }
    assert scales == {("apps", "deployments/scale"), ("slinky.slurm.net", "nodesets/scale")}


def test_without_a_cluster_to_look_at_volcanos_api_decides_on_the_logs():
    assert not LOG_PERMISSIONS & list_permissions(render_chart({}))
    api = "--api-versions=scheduling.volcano.sh/v1beta1"
    assert list_permissions(render_chart({}, api)) >= LOG_PERMISSIONS
    assert not LOG_PERMISSIONS & list_permissions(render_chart({"volcano": {"grantLogs": False}}, api))


def test_reading_failed_containers_logs_adds_its_flag_and_its_permission_together():
    values = {"namespaces": ["ml"]}
    reading_values = values | {"failure": {"readLogs": True}}
    default_objects, objects = render_chart(values), render_chart(reading_values)
    assert list_permissions(objects) - list_permissions(default_objects) == {("ml", "", "pods/log", "get")}
    assert "--failure.read-logs" in json.dumps(objects)
    assert "--failure.read-logs" not in json.dumps(default_objects)
    disabled = {"collectors": {"failure": False}}
    assert render_chart(reading_values | disabled) == render_chart(values | disabled)


def test_two_releases_share_no_object_even_under_one_name():
    values = read_variant_values("full") | {"namespaces": ["volcano-system"]}
    releases = [("gpustall", "red"), ("gpustall", "blue"), ("x" * 53, "red")]
    metadata = [
        (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])
        for release, namespace in releases
        for item in render_chart(values, release=release, namespace=namespace)
    ]
    assert len(set(metadata)) == len(metadata)


def test_each_selector_picks_only_its_own_pods():
    objects = render_chart(read_variant_values("full") | {"podLabels": {"app.kubernetes.io/name": "other"}})
    pods = {item["kind"]: item["spec"]["template"] for item in filter_by_kind(objects, "Deployment", "DaemonSet")}

    def select_kinds(labels, candidates=pods):
        return [kind for kind, item in candidates.items() if labels.items() <= item["metadata"]["labels"].items()]

    service = get_single_object(objects, "Service")
    assert select_kinds(service["spec"]["selector"]) == ["Deployment"]
    assert select_kinds(
        get_single_object(objects, "ServiceMonitor")["spec"]["selector"]["matchLabels"], {"Service": service}
    )
    assert select_kinds(get_single_object(objects, "PodMonitor")["spec"]["selector"]["matchLabels"]) == ["DaemonSet"]
    policies = [item["spec"] for item in filter_by_kind(objects, "NetworkPolicy")]
    assert {(*select_kinds(policy["podSelector"]["matchLabels"]), *policy["policyTypes"]) for policy in policies} == {
        ("Deployment", "Ingress"),
        ("DaemonSet", "Ingress", "Egress"),
    }


def test_what_the_stack_selects_carries_its_release_label():
    selected = filter_by_kind(
        render_chart(read_variant_values("full")),
        "ServiceMonitor",
        "PodMonitor",
        "PrometheusRule",
        "AlertmanagerConfig",
    )
    assert [item["metadata"]["labels"]["release"] for item in selected] == ["kube-prometheus-stack"] * 5


@pytest.mark.parametrize("mode", ["runtimeClass", "gpuOperator", "dra", "gke"])
def test_the_probe_takes_no_gpu_and_no_token_and_is_privileged_only_without_nvidias_runtime(mode):
    probe = get_single_object(render_chart({"node": {**ENABLED, "mode": mode}}), "DaemonSet")
    container = get_container(probe)
    assert {*container["resources"]["requests"], *container["resources"]["limits"]} == {"cpu", "memory"}
    assert probe["spec"]["template"]["spec"]["automountServiceAccountToken"] is False
    assert container["securityContext"].get("privileged", False) == (mode in ("dra", "gke"))
    assert {"name": "pause", "mountPath": "/run/gpustall"} in container["volumeMounts"]


def test_timestamps_never_come_without_the_relabelling():
    for values, stable in [
        ({"serviceMonitor": ENABLED}, True),
        ({}, False),
        ({"serviceMonitor": ENABLED, "slurm": {"stableSeries": False}}, False),
    ]:
        objects = render_chart(values)
        relabelled = any(
            "metricRelabelings" in monitor["spec"]["endpoints"][0]
            for monitor in filter_by_kind(objects, "ServiceMonitor")
        )
        assert (
            ("--slurm.timestamps" in get_container(get_single_object(objects, "Deployment"))["args"])
            == relabelled
            == stable
        )


def test_the_dashboards_reach_their_configmaps_unchanged():
    config_maps = filter_by_kind(render_chart({"dashboards": ENABLED}), "ConfigMap")
    shipped = [json.loads(text) for item in config_maps for text in item["data"].values()]
    committed = [json.loads(path.read_text()) for path in (ROOT / "dashboards").glob("*.json")]
    assert committed and {dashboard["uid"]: dashboard for dashboard in shipped} == {
        dashboard["uid"]: dashboard for dashboard in committed
    }
    assert all(item["metadata"]["labels"]["grafana_dashboard"] == "1" for item in config_maps)


def test_the_dashboards_link_to_the_status_page_that_the_alerts_link_to():
    values = {"dashboards": ENABLED, "prometheusRule": {"settings": {"statusPageUrl": "https://gpustall.example.com/"}}}
    pages = [
        json.loads(text) for item in filter_by_kind(render_chart(values), "ConfigMap") for text in item["data"].values()
    ]
    addresses = [
        variable["query"]
        for page in pages
        for variable in page["templating"]["list"]
        if variable["name"] == "status_page"
    ]
    assert addresses == ["https://gpustall.example.com"] * 5


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"legacyRules": ENABLED, "slurm": {"urls": [SLURM_URL]}}, "KEDA fails on two series"),
        ({"legacyRules": ENABLED, "extraEnv": [{"name": "GPUSTALL_SLURM_URL", "value": SLURM_URL}]}, "two series"),
        ({"replica": 2}, "replica"),
        ({"collectors": {"scalein": False}}, "scalein"),
        ({"slurm": {"urls": ["http://user:secret@slurm:6817"]}}, "urls"),
        (make_collector_values(), "nothing to install"),
        ({"web": {"configSecret": {"name": "web"}}}, "needs web.tls"),
        ({"web": {"tls": "server"}}, "needs web.configSecret"),
        ({"podMonitor": ENABLED}, "needs node.enabled"),
        ({"serviceAccount": {"create": False}}, "default service account"),
        ({"extraArgs": ["--no-collector.keda"]}, "use the value collectors"),
        ({"extraEnv": [{"name": "GPUSTALL_KUBE_NAMESPACE", "value": "a"}]}, "use the value namespaces"),
        ({"prometheusRule": {**ENABLED, "settings": {"rejection": 3}}}, "has no rejection. The valid keys are: "),
        ({"prometheusRule": {**ENABLED, "settings": {"selector": ""}}}, "must not be empty"),
        ({"prometheusRule": {**ENABLED, "settings": {"selector": "a\nb"}}}, "selector"),
        ({"prometheusRule": {**ENABLED, "alerts": {"GpustallUp": {"for": "1m"}}}}, "has no GpustallUp"),
        ({"prometheusRule": {**ENABLED, "alerts": {"GpustallDown": {"for": "soon"}}}}, "for"),
        (
            {"prometheusRule": {**ENABLED, "alerts": {"GpustallDown": {"escalatedSeverity": "x"}}}},
            "no escalatedSeverity",
        ),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_cause(values, cause):
    assert cause in get_render_error(values)


def test_the_plain_manifests_are_what_make_generate_writes():
    files = (path for path in manifests.DIRECTORY.rglob("*") if path.is_file())
    committed = {str(path.relative_to(manifests.DIRECTORY)): path.read_text() for path in files}
    assert committed == manifests.generate_files(require_program("helm"))
