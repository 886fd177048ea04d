"""Compares how the real kubectl and gpustall load the same kubeconfig."""

import json
import re
import shlex

import pytest
import yaml

from gpustall.kube.client import ApiError, KubeClient
from gpustall.kube.credentials import Kubeconfig
from tests.programs.catalog import require_program
from tests.real.test_kubernetes import make_rejected_pod
from tests.servers.server import run_command
from tests.support.doctor import get_findings, run_doctor

SECRETS_PATH = "/api/v1/namespaces/kube-system/secrets"


def run_kubectl(cluster, paths, *arguments):
    environment = {**cluster.api_server.environment, "KUBECONFIG": paths}
    return run_command([require_program("kubectl"), *arguments], environment=environment, check=False)


def write_kubeconfig(path, cluster, users, current=None):
    """Writes a kubeconfig with a context for each of `users`. Its relative paths differ from file to file."""
    path.parent.mkdir(exist_ok=True)
    (path.parent / f"{path.name}.crt").write_bytes(cluster.api_server.ca_file.read_bytes())
    config = {
        "current-context": current,
        "clusters": [{"name": "k", "cluster": {"server": cluster.url, "certificate-authority": f"{path.name}.crt"}}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "k", "user": name}} for name in users],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


@pytest.fixture(scope="module")
def kubeconfig_paths(cluster, tmp_path_factory):
    """Kubeconfig paths by name. No user may list Secrets, so the API server's 403 names the user."""
    root = tmp_path_factory.mktemp("kubeconfigs")
    for account in ("one", "two", "three"):
        cluster.grant(account, [])
    one, two, three = ({"token": cluster.create_token(account)} for account in ("one", "two", "three"))
    (root / "token").write_text(two["token"])
    (root / "empty").write_text("")
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": three}
    plugin = {"apiVersion": reply["apiVersion"], "command": "echo", "args": [json.dumps(reply)]}
    plugin |= {"interactiveMode": "Never", "env": None}
    viewer = {"token": cluster.token, "as": "viewer", "as-groups": ["g"], "as-user-extra": {"example.com/k": ["v"]}}
    return {
        "prod": write_kubeconfig(root / "a/prod", cluster, {"prod": one}, "prod"),
        "staging": write_kubeconfig(root / "b/staging", cluster, {"staging": two, "prod": three}, "staging"),
        "pointer": write_kubeconfig(root / "pointer", cluster, {}, "prod"),
        "no-current": write_kubeconfig(root / "no-current", cluster, {"other": two}, ""),
        "empty": str(root / "empty"),
        "missing": str(root / "missing"),
        "impersonation": write_kubeconfig(root / "as", cluster, {"c": viewer}, "c"),
        "token-and-file": write_kubeconfig(root / "both", cluster, {"c": one | {"tokenFile": "token"}}, "c"),
        "plugin": write_kubeconfig(root / "plugin", cluster, {"c": {"exec": plugin}}, "c"),
        "token-and-plugin": write_kubeconfig(root / "static", cluster, {"c": one | {"exec": plugin}}, "c"),
    }


@pytest.mark.parametrize(
    "names",
    [
        "prod staging",
        "staging prod",
        "pointer staging prod",
        "prod no-current",
        "no-current empty missing prod",
        "impersonation",
        "token-and-file",
        "plugin",
        "token-and-plugin",
    ],
)
async def test_gpustall_is_the_user_that_kubectl_is(cluster, kubeconfig_paths, names):
    paths = ":".join(kubeconfig_paths[name] for name in names.split())
    (expected,) = re.findall(r'User "[^"]+"', run_kubectl(cluster, paths, "get", "--raw", SECRETS_PATH).stderr)
    async with KubeClient(Kubeconfig(paths, None)) as client:
        with pytest.raises(ApiError) as refusal:
            await client.get(SECRETS_PATH)
    assert expected in refusal.value.message


def test_doctor_names_its_cluster_and_its_commands_reach_it(cluster, kubeconfig_paths, tmp_path):
    cluster.add_node("gpu-1")
    cluster.create(make_rejected_pod("rejected"))
    path = write_kubeconfig(
        tmp_path / "my config", cluster, {"nobody": {"token": "x"}, "prod": {"token": cluster.token}}, "nobody"
    )
    flags = (f"--kubeconfig={path}", "--kube.context=prod", "--collector.disable-defaults", "--collector.admission")
    assert f"{cluster.url} (context prod)" in " ".join(run_doctor(*flags).stdout.split())
    commands = [step["command"] for finding in get_findings(*flags) for step in finding["steps"]]
    cordon = next(shlex.split(command) for command in commands if " cordon " in command)
    assert run_kubectl(cluster, kubeconfig_paths["staging"], *cordon[1:]).returncode == 0
    assert cluster.get("v1", "Node", "gpu-1")["spec"]["unschedulable"]
