"""`gpustall why` and `kubectl gpustall` on the real API server, as an administrator and as a researcher."""

import json
import os
import sys
import tomllib

import pytest
import yaml

from tests.programs.catalog import require_program
from tests.servers import crds
from tests.servers.kubernetes import RBAC
from tests.servers.server import run_command
from tests.support.builders import make_object, make_owner_reference, make_pod, make_pod_template
from tests.support.doctor import get_why_result, run_doctor, run_why
from tests.support.polling import wait_until
from tests.support.recordings import ROOT

GPU = "nvidia.com/gpu"
RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def make_team_object(api_version, kind, name, **options):
    return make_object(api_version, kind, name, "team", **options)


def make_reference_to(owner):
    """Returns an owner reference to `owner`, an object that the API server has stored."""
    return make_owner_reference(owner["apiVersion"], owner["kind"], owner["metadata"]["name"], owner["metadata"]["uid"])


@pytest.fixture(scope="module")
def populated_cluster(cluster):
    for namespace in ("team", "other", "empty"):
        cluster.create_namespace(namespace)
    cluster.start_scheduler()
    cluster.start_controller_manager()
    wait_until(lambda: all(cluster.list("v1", "ServiceAccount", namespace) for namespace in ("team", "other")))
    cluster.add_node("gpu-1", allocatable={GPU: 8})
    cluster.run_kubectl("taint", "node", "gpu-1", "node.kubernetes.io/not-ready-", check=False)
    for kind, short_name in (("RayJob", "rj"), ("RayCluster", "rcl")):
        definition = crds.make_minimal_crd("ray.io/v1", kind)
        definition["spec"]["names"]["shortNames"] = [short_name]
        cluster.apply_crd(definition)

    cluster.create(make_pod("holder", "other", limits={GPU: 8}, node="gpu-1", status=RUNNING))
    cluster.create(make_pod("notebook", "team", limits={GPU: 0}, node="gpu-1", status=RUNNING))
    template = make_pod_template(limits={GPU: 4}, restartPolicy="Never")
    cluster.create(make_team_object("batch/v1", "Job", "train", spec={"template": template}))
    cluster.create(make_pod("misplaced", "team", limits={GPU: 0}, nodeSelector={"pool": "none"}))
    ray_job = cluster.create(make_team_object("ray.io/v1", "RayJob", "tune"))
    ray_cluster = cluster.create(
        make_team_object("ray.io/v1", "RayCluster", "tune-x7", owner=make_reference_to(ray_job))
    )
    cluster.create(make_pod("head", "team", owner=make_reference_to(ray_cluster), limits={GPU: 16}))
    cluster.create(make_team_object("ray.io/v1", "RayJob", "finished", status={"jobStatus": "SUCCEEDED"}))

    def count_unschedulable_pods():
        statuses = (pod["status"] for pod in cluster.list("v1", "Pod", "team"))
        return sum(
            condition.get("reason") == "Unschedulable"
            for status in statuses
            for condition in status.get("conditions", ())
        )

    wait_until(lambda: count_unschedulable_pods() == 3)
    return cluster


def set_context_namespace(kubeconfig, namespace):
    config = yaml.safe_load(kubeconfig.read_text())
    config["contexts"].append({"name": "mine", "context": config["contexts"][0]["context"] | {"namespace": namespace}})
    kubeconfig.write_text(yaml.safe_dump(config | {"current-context": "mine"}))
    return kubeconfig


def create_role_kubeconfig(cluster, account, rules):
    """Returns a kubeconfig for a new `account` that has `rules` in the namespace `team`, which its context names."""
    cluster.create(make_team_object("v1", "ServiceAccount", account))
    cluster.create(make_team_object(f"{RBAC}/v1", "Role", account, rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "team"}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": account}
    cluster.create(make_team_object(f"{RBAC}/v1", "RoleBinding", account, roleRef=role, subjects=subjects))
    kubeconfig = set_context_namespace(cluster.create_kubeconfig(account, namespace="team"), "team")
    wait_until(lambda: cluster.run_kubectl("get", "pods", kubeconfig=kubeconfig, check=False).returncode == 0)
    return kubeconfig


def make_read_rules(groups, resources):
    return [{"apiGroups": groups, "resources": resources, "verbs": ["get", "list"]}]


@pytest.fixture(scope="module")
def researcher_kubeconfig(populated_cluster):
    return create_role_kubeconfig(
        populated_cluster, "researcher", make_read_rules(["", "apps", "batch", "ray.io"], ["*"])
    )


@pytest.mark.parametrize(
    ("name", "state", "outlook", "cause"),
    [
        ("pod/notebook", "running", None, None),
        ("job/train", "waiting", "queued", "insufficient_gpu"),
        ("misplaced", "stuck", "stuck", "node_selector"),
        ("rj/tune", "stuck", "stuck", "insufficient_gpu"),
        ("tune", "stuck", "stuck", "insufficient_gpu"),
        ("rayjobs.ray.io/finished", "done", None, None),
        ("rayjob/gone", "not_found", None, None),
        ("pytorchjob/train", "not_found", None, None),
        ("node/gpu-1", "running", None, None),
    ],
)
def test_an_administrator(populated_cluster, name, state, outlook, cause):
    result = get_why_result(name, "-n", "team", "--kubeconfig", populated_cluster.kubeconfig)
    assert (result["state"], result["outlook"]) == (state, outlook), result["summary"]
    assert (result["root_cause"] or {}).get("cause") == cause


def test_the_contexts_namespace_is_the_default_and_without_one_all_are_searched(populated_cluster):
    assert get_why_result("job/train", "--kubeconfig", populated_cluster.kubeconfig)["object"]["namespace"] == "team"
    result = get_why_result(
        "job/train",
        "--kubeconfig",
        set_context_namespace(populated_cluster.write_kubeconfig({"token": populated_cluster.token}), "other"),
    )
    assert (result["state"], result["candidates"][0]["namespace"]) == ("not_found", "team")


def test_a_researcher_gets_the_cause_and_what_could_not_be_read(researcher_kubeconfig):
    result = run_why("job/train", "--kubeconfig", researcher_kubeconfig)
    assert result.exit_code == 1
    assert result.stdout.startswith("job/train in namespace team is waiting.")
    assert "Root cause: insufficient_gpu" in result.stdout
    assert "Missing RBAC permission to list cluster-wide: nodes" in result.stdout
    assert "other namespaces" in result.stdout
    assert get_why_result("rj/tune", "--kubeconfig", researcher_kubeconfig)["root_cause"]["cause"] == "insufficient_gpu"


@pytest.mark.parametrize(
    ("arguments", "state"),
    [
        (["pod/notebok"], "not_found"),
        (["node/gpu-1"], "unknown"),
        (["gpu-1"], "unknown"),
        (["pod/holder", "-n", "other"], "unknown"),
    ],
)
def test_a_researcher_is_never_told_that_what_is_hidden_does_not_exist(researcher_kubeconfig, arguments, state):
    result = get_why_result(*arguments, "--kubeconfig", researcher_kubeconfig)
    assert (result["state"], result["exit_code"]) == (state, 2), result["summary"]


def test_pods_alone_are_enough_for_their_job(populated_cluster):
    kubeconfig = create_role_kubeconfig(populated_cluster, "pods-only", make_read_rules([""], ["pods"]))
    assert get_why_result("job/train", "--kubeconfig", kubeconfig)["root_cause"]["cause"] == "insufficient_gpu"
    assert get_why_result("job/gone", "--kubeconfig", kubeconfig)["state"] == "unknown"


def test_the_real_kubectl_runs_the_plugin(populated_cluster, researcher_kubeconfig, tmp_path):
    entry_point = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["kubectl-gpustall"]
    module, function = entry_point.split(":")
    (tmp_path / "kubectl-gpustall").write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    (tmp_path / "kubectl-gpustall").chmod(0o755)

    def run_plugin(*arguments, **variables):
        environment = (
            populated_cluster.api_server.environment | {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | variables
        )
        return run_command([require_program("kubectl"), "gpustall", *arguments], environment=environment, check=False)

    result = run_plugin("-n", "team", "why", "misplaced", "--context", "test", f"--kubeconfig={researcher_kubeconfig}")
    assert (result.returncode, result.stdout.startswith("pod/misplaced in namespace team is")) == (1, True)
    assert "kubectl --context=test " in result.stdout
    result = run_plugin("pod/notebook", "-o=json", KUBECONFIG=str(researcher_kubeconfig))
    assert (result.returncode, json.loads(result.stdout)["state"]) == (0, "running")


def test_doctor_tells_an_empty_namespace_from_a_mistyped_one(populated_cluster):
    assert run_doctor("-n", "empty", "--kubeconfig", populated_cluster.kubeconfig).exit_code == 0
    result = run_doctor("-n", "taem", "--kubeconfig", populated_cluster.kubeconfig)
    assert (result.exit_code, "no namespace named taem. Did you mean team?" in result.stderr) == (2, True)


def test_the_permissions_of_the_first_release_keep_their_exit_code_and_get_one_line_on_what_is_missing(
    populated_cluster,
):
    rules = make_read_rules(
        ["", "apps", "batch", "autoscaling"], ["pods", "nodes", "replicasets", "jobs", "horizontalpodautoscalers"]
    )
    kubeconfig = populated_cluster.create_kubeconfig("released", rules, "other")
    wait_until(
        lambda: populated_cluster.run_kubectl("get", "nodes", kubeconfig=kubeconfig, check=False).returncode == 0
    )
    result = run_doctor("-n", "other", "--kubeconfig", kubeconfig)
    (missing,) = [line for line in result.stdout.splitlines() if "Missing RBAC permission" in line]
    assert (result.exit_code, "events" in missing) == (0, True), result.output
    assert result.stdout.startswith("Nothing found in what could be read, but")
    assert run_doctor("-n", "other", "--collector.startup", "--kubeconfig", kubeconfig).exit_code == 2
