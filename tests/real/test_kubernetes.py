"""Lists, watches, credentials and doctor against the real API server."""

import json
import sys

import pytest

from tests.servers.gpustall import Gpustall
from tests.support.builders import make_container, make_pod, make_rejected_status
from tests.support.doctor import get_findings, list_causes, run_doctor
from tests.support.polling import wait_until

SECRET = "hunter2-do-not-save"
NVML_REJECTION_MESSAGE = (
    "Pod was rejected: Allocate failed due to error calling nvml.Init: Unknown Error, which is unexpected"
)
EXPECTED_CAUSES = ["admission/nvml_init", "keda/crd_missing", "scheduling/node_selector"]


def make_pod_with_secrets(name, namespace="default", **options):
    """Returns a pod that has `SECRET` in its arguments, its environment and an annotation."""
    container = make_container(args=[SECRET], env=[{"name": "KEY", "value": SECRET}])
    return make_pod(name, namespace, annotations={"example.com/token": SECRET}, containers=[container], **options)


def make_rejected_pod(name, namespace="default"):
    return make_pod_with_secrets(name, namespace, node="gpu-1", status=make_rejected_status(NVML_REJECTION_MESSAGE))


def make_read_rules(*resources):
    return [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["list", "watch"]}]


@pytest.fixture(scope="module")
def unhealthy_cluster(cluster):
    cluster.add_node("gpu-1", labels={"pool": "gpu"})
    cluster.start_scheduler()
    cluster.install_crd("keda.sh/v1alpha1", "ScaledObject")
    cluster.create_namespace("team")
    for number in range(520):
        cluster.create(make_rejected_pod(f"rejected-{number}"))
    waiting = cluster.create(make_pod_with_secrets("picky", "team", nodeSelector={"pool": "gpus"}))
    trigger = {"serverAddress": f"http://me:{SECRET}@127.0.0.1:1", "query": "up", "customHeaders": f"X-Key={SECRET}"}
    spec = {
        "scaleTargetRef": {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "gpu"},
        "triggers": [{"type": "prometheus", "metadata": {"threshold": "1", **trigger}}],
    }
    cluster.create({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "s"}, "spec": spec})
    wait_until(lambda: cluster.refresh(waiting)["status"].get("conditions"))
    return cluster


def select_stable_fields(actual_findings):
    """Returns the findings without the fields that depend on how long they were observed."""
    keys = ("id", "cause", "severity", "namespace", "workload", "node", "count", "objects", "summary", "remedy")
    return [{key: finding[key] for key in keys} for finding in actual_findings]


def test_doctor_and_its_saved_snapshot_give_the_findings_that_serve_gives(unhealthy_cluster, start, tmp_path):
    environment = {"KUBECONFIG": str(unhealthy_cluster.kubeconfig)}
    gpustall = start(Gpustall("serve", "--keda.grace=1s", environment=environment))
    served = wait_until(
        lambda: (
            list_causes(actual_findings := gpustall.fetch_findings()["findings"]) == EXPECTED_CAUSES and actual_findings
        )
    )
    doctor_findings = get_findings("--save", tmp_path, environment=environment)
    assert f"{unhealthy_cluster.url} (context test)" in gpustall.read_log()
    assert select_stable_fields(doctor_findings) == select_stable_fields(served)
    assert served[0]["count"] == 520
    assert get_findings(tmp_path) == doctor_findings
    assert not [path.name for path in tmp_path.iterdir() if SECRET in path.read_text()]
    assert SECRET not in json.dumps(served) + gpustall.read_log() + gpustall.get("/").text + gpustall.scrape().text


@pytest.mark.parametrize(
    "command",
    [
        "get nodes,pods -A -o json",
        "get nodes,pods -A -o yaml",
        "cluster-info dump -A",
        "cluster-info dump -A -o yaml",
    ],
)
def test_doctor_reads_what_kubectl_writes(unhealthy_cluster, command):
    actual_findings = get_findings("-", stdin=unhealthy_cluster.run_kubectl(*command.split()).stdout)
    assert [(finding["cause"], finding["count"]) for finding in actual_findings] == [
        ("nvml_init", 520),
        ("node_selector", 1),
    ]


@pytest.mark.parametrize("command", ["describe pod -n team picky", "describe node gpu-1", "get pods -A -o wide"])
def test_doctor_names_the_command_to_use_for_a_description_or_a_table(unhealthy_cluster, command):
    result = run_doctor("-", stdin=unhealthy_cluster.run_kubectl(*command.split()).stdout)
    assert (result.exit_code, "-A -o json" in result.output) == (2, True)


def test_doctor_works_with_the_permissions_of_one_namespace(unhealthy_cluster):
    kubeconfig = unhealthy_cluster.create_kubeconfig("member", [])
    unhealthy_cluster.run_kubectl("-n", "team", "create", "role", "pods", "--verb=list", "--resource=pods")
    unhealthy_cluster.run_kubectl(
        "-n", "team", "create", "rolebinding", "pods", "--role=pods", "--serviceaccount=default:member"
    )
    cluster_wide_result = run_doctor(f"--kubeconfig={kubeconfig}")
    assert (
        cluster_wide_result.exit_code == 2
        and "Missing RBAC permission to list cluster-wide: pods, nodes" in cluster_wide_result.output
    )
    namespaced_result = wait_until(
        lambda: (result := run_doctor(f"--kubeconfig={kubeconfig}", "-n", "team")).exit_code == 1 and result
    )
    assert (
        "Pod team/picky cannot be scheduled" in namespaced_result.output
        and "to list cluster-wide: nodes" in namespaced_result.output
    )
    assert "volcano-system" not in namespaced_result.output, (
        "without Volcano, its logs are not installed rather than forbidden"
    )


def test_an_exec_plugin_runs_again_when_its_token_is_rejected(unhealthy_cluster, start, tmp_path):
    unhealthy_cluster.grant("reader", make_read_rules("pods", "nodes", "replicasets", "jobs"))
    (tmp_path / "token").write_text("expired")
    version = "client.authentication.k8s.io/v1"
    script = (
        f"import json; status = {{'token': open({str(tmp_path / 'token')!r}).read()}};"
        f"print(json.dumps({{'apiVersion': {version!r}, 'kind': 'ExecCredential', 'status': status}}))"
    )
    kubeconfig = unhealthy_cluster.write_kubeconfig(
        {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}}
    )
    gpustall = start(
        Gpustall("serve", f"--kubeconfig={kubeconfig}", "--collector.disable-defaults", "--collector.admission")
    )
    wait_until(
        lambda: gpustall.scrape().get_value("gpustall_collector_source_state", source="pods", state="unauthorized")
    )
    assert gpustall.scrape().get_total("gpustall_admission_rejected_pods") is None
    (tmp_path / "token").write_text(unhealthy_cluster.create_token("reader"))
    wait_until(lambda: gpustall.scrape().get_total("gpustall_admission_rejected_pods") == 520)
    assert gpustall.stop() == 0
