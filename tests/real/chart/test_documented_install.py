"""The values and commands in docs/deploy.md work as pasted beside stock Slinky and kube-prometheus-stack."""

import json
import re
from urllib.parse import urlsplit

import pytest
import yaml

from gpustall.collectors.keda.triggers import normalise_server_address
from gpustall.collectors.slurm.collector import SlurmCollector
from tests.programs.catalog import require_program
from tests.real.chart.helm import CHART, ENABLED, get_container, get_single_object, merge_rules, render_chart, run_helm
from tests.servers import web
from tests.servers.crds import make_minimal_crd
from tests.servers.prometheus import Alertmanager
from tests.servers.server import make_clean_environment, run_command
from tests.support.manual import PAGES
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

EXAMPLES = [yaml.safe_load(path.read_text()) for path in (ROOT / "deploy/examples").glob("*.yaml")]
STACK_NAMESPACE = "monitoring"


def read_documented_yaml(name):
    """Returns the parsed YAML block of the manual whose first line is a comment with the file name `name`."""
    (block,) = (match for page in PAGES for match in re.findall(rf"(?s)```yaml\n# {name}\n(.*?)```", page.read_text()))
    return yaml.safe_load(block)


@pytest.fixture(scope="module")
def helm_objects():
    return render_chart(read_documented_yaml("gpustall-values.yaml"))


@pytest.fixture(scope="module")
def kustomize_objects(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kustomize")
    (directory / "deploy").symlink_to(ROOT / "deploy")
    (directory / "own").mkdir()
    (directory / "own/kustomization.yaml").write_text(json.dumps(read_documented_yaml("kustomization.yaml")))
    command = [require_program("kubectl"), "kustomize", directory / "own"]
    output = run_command(command, environment=make_clean_environment(directory)).stdout
    # PyYAML's other loaders reject the unquoted `=` that kustomize writes.
    return list(yaml.load_all(output, yaml.BaseLoader))


def merge_inhibit_rules(config, stack):
    """Returns the inhibition rules of `stack` and then of `config`, as the Prometheus Operator merges them.

    The rules of `config`, an AlertmanagerConfig, match only its namespace unless the matcher strategy exempts it.
    """
    strategy = stack["alertmanagerSpec"]["alertmanagerConfigMatcherStrategy"]["type"]
    namespace = config["metadata"]["namespace"]
    is_exempt = strategy == "OnNamespaceExceptForAlertmanagerNamespace" and namespace == STACK_NAMESPACE

    def format_matchers(matchers):
        formatted = [f"{matcher['name']}{matcher['matchType']}{json.dumps(matcher['value'])}" for matcher in matchers]
        return formatted if is_exempt else [*formatted, f'namespace="{namespace}"']

    return stack["config"]["inhibit_rules"] + [
        {
            "source_matchers": format_matchers(rule["sourceMatch"]),
            "target_matchers": format_matchers(rule["targetMatch"]),
            "equal": rule["equal"],
        }
        for rule in config["spec"]["inhibitRules"]
    ]


@pytest.mark.parametrize("install", ["helm_objects", "kustomize_objects"])
def test_symptoms_are_inhibited_and_another_scalers_warning_is_not(request, start, install):
    config = get_single_object(request.getfixturevalue(install), "AlertmanagerConfig")
    rules = merge_inhibit_rules(config, read_documented_yaml("kube-prometheus-stack-values.yaml")["alertmanager"])
    alertmanager = start(Alertmanager(config={"inhibit_rules": rules}))
    scaler = {"alertname": "GpustallAutoscalerBroken", "namespace": "slurm", "kind": "ScaledObject"}
    uninhibited = [
        {"alertname": "GpustallNodeRejectingPods", "node": "n1", "cause": "nvml_init", "severity": "critical"},
        scaler | {"name": "a", "cause": "target_missing", "severity": "critical"},
        scaler | {"name": "b", "cause": "query_error", "severity": "warning"},
        {"alertname": "NotOurs", "namespace": "web", "severity": "critical"},
        {"alertname": "GpustallGpusIdle", "namespace": "ml", "severity": "info"},
    ]
    inhibited = [
        {"alertname": "GpustallNvmlInitFailing", "node": "n1", "cause": "nvml_init", "severity": "warning"},
        scaler | {"alertname": "GpustallAutoscalerAtRisk", "name": "a", "severity": "warning"},
        {"alertname": "NotOurs", "namespace": "web", "severity": "warning"},
        {"alertname": "NotOurs", "namespace": "ml", "severity": "info"},
    ]
    # The stack's own rule fires this in each namespace that has only `info` alerts.
    info_inhibitor = {"alertname": "InfoInhibitor", "namespace": "ml", "severity": "none"}
    body = json.dumps([{"labels": labels} for labels in (*uninhibited, *inhibited, info_inhibitor)]).encode()
    headers = {"Content-Type": "application/json"}
    web.send_request(f"{alertmanager.url}/api/v2/alerts", method="POST", body=body, headers=headers).assert_ok()

    def are_symptoms_inhibited():
        muted = [alert["labels"] for alert in alertmanager.fetch_alerts() if alert["status"]["inhibitedBy"]]
        muted = [labels for labels in muted if labels != info_inhibitor]
        assert sorted(map(sorted, map(dict.items, muted))) == sorted(map(sorted, map(dict.items, inhibited)))
        return True

    wait_until(are_symptoms_inhibited)


def test_every_link_is_absolute_and_names_a_runbook_or_dashboard_that_exists(helm_objects):
    uids = {json.loads(path.read_text())["uid"] for path in (ROOT / "dashboards").glob("*.json")}
    groups = merge_rules(helm_objects)["groups"]
    for links in (rule["annotations"] for group in groups for rule in group["rules"] if "alert" in rule):
        runbook, dashboard, status = (urlsplit(links[f"{name}_url"]) for name in ("runbook", "dashboard", "status"))
        assert runbook.netloc and dashboard.netloc and status.netloc
        assert (ROOT / runbook.path[runbook.path.index("docs/runbooks/") :]).exists()
        assert dashboard.path.removeprefix("/d/") in uids


def render_notes(cluster, values):
    arguments = ("install", "gpustall", CHART, "--dry-run=server", f"--kubeconfig={cluster.kubeconfig}")
    return run_helm(*arguments, values=values).stdout.rpartition("NOTES:")[2]


def test_the_notes_name_each_link_that_will_not_open_and_slinkys_switch(cluster):
    cluster.install_crd("monitoring.coreos.com/v1", "PrometheusRule")
    cluster.apply_crd(make_minimal_crd("slinky.slurm.net/v1beta1", "Token"))
    documented = read_documented_yaml("gpustall-values.yaml")
    values = {key: documented[key] for key in ("slurm", "prometheusRule")}
    assert "set runbookBaseUrl and dashboardBaseUrl." in render_notes(cluster, {"prometheusRule": ENABLED})
    values["prometheusRule"]["settings"]["dashboardBaseUrl"] = "https://grafana.internal"
    assert "set runbookBaseUrl." in render_notes(cluster, values)
    values["prometheusRule"]["settings"]["runbookBaseUrl"] = "https://git.internal/runbooks"
    notes = render_notes(cluster, values)
    assert "will not open" not in notes and "controller.metrics.enabled=true" in notes


def list_prometheus_servers(objects):
    arguments = get_container(get_single_object(objects, "Deployment"))["args"]
    flags = ("--prometheus.url=", "--keda.prometheus-url=", "--keda.prometheus-address=")
    return {
        normalise_server_address(argument.partition("=")[2]) for argument in arguments if argument.startswith(flags)
    }


@pytest.mark.parametrize("install", ["helm_objects", "kustomize_objects"])
def test_triggers_can_name_either_of_the_stacks_services(request, install):
    addresses = [
        trigger["metadata"]["serverAddress"] for example in EXAMPLES for trigger in example["spec"]["triggers"]
    ]
    addresses.append("http://kube-prometheus-stack-prometheus.monitoring.svc.cluster.local:9090")
    assert {normalise_server_address(address) for address in addresses} == list_prometheus_servers(
        request.getfixturevalue(install)
    )


@pytest.mark.parametrize("install", ["helm_objects", "kustomize_objects"])
def test_the_gpus_metrics_are_read(request, install):
    arguments = get_container(get_single_object(request.getfixturevalue(install), "Deployment"))["args"]
    assert "--prometheus.url=http://prometheus-operated.monitoring:9090" in arguments
    assert "--no-collector.activity" not in arguments


def test_the_other_service_follows_from_the_stacks_release_name():
    # The first is the address in Slinky's autoscaling guide.
    service_urls = {
        "http://prometheus-kube-prometheus-prometheus.prometheus:9090",
        "http://prometheus-operated.prometheus:9090",
    }
    for url in service_urls:
        assert (
            list_prometheus_servers(render_chart({"prometheusRelease": "prometheus", "keda": {"prometheusUrl": url}}))
            == service_urls
        )
    unrelated_url = "http://thanos.monitoring:9090"
    assert list_prometheus_servers(
        render_chart({"prometheusRelease": "prometheus", "keda": {"prometheusUrl": unrelated_url}})
    ) == {unrelated_url}


def test_slinkys_values_turn_on_the_metrics_and_the_partitions_of_the_examples():
    slinky = read_documented_yaml("slurm-values.yaml")
    assert slinky["controller"]["metrics"]["enabled"] is True
    (disabled,) = (cause for cause in SlurmCollector.causes if cause.name == "metrics_disabled")
    assert "controller.metrics.enabled=true" in disabled.remedy
    for example in EXAMPLES:
        (partition,) = set(re.findall(r'partition="(\w+)"', example["spec"]["triggers"][0]["metadata"]["query"]))
        assert slinky["nodesets"][partition]["partition"]["enabled"] is True
        assert example["spec"]["scaleTargetRef"]["name"] == f"slurm-worker-{partition}"


def test_every_port_forward_in_the_manual_reaches_the_documented_service(helm_objects):
    service = get_single_object(helm_objects, "Service")
    name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
    text = "\n".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"helm (?:install|upgrade) gpustall .*--namespace (\S+)", text)) == {namespace}
    expected = f"kubectl --namespace {namespace} port-forward service/{name} {service['spec']['ports'][0]['port']}"
    assert set(re.findall(r"kubectl [^`\n]*port-forward (?:service|svc)/gpustall[^`\n]*", text)) == {expected}


@pytest.mark.parametrize("install", ["helm_objects", "kustomize_objects"])
def test_the_documented_install_reads_slurmrestd_with_a_mounted_token(install, request):
    deployment = get_single_object(request.getfixturevalue(install), "Deployment")
    container = get_container(deployment)
    flags = dict(argument.partition("=")[::2] for argument in container["args"])
    assert flags["--slurm.rest-url"] == "http://slurm-restapi.slurm:6820"
    token_directory = flags["--slurm.rest-token-file"].rpartition("/")[0]
    (volume_name,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == token_directory)
    assert volume_name in {volume["name"] for volume in deployment["spec"]["template"]["spec"]["volumes"]}
