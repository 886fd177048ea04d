"""A tenant with only the role `edit` in one namespace, with and without an exporter, on a real cluster."""

import re
import shlex

import pytest

from tests.servers.gpustall import Gpustall
from tests.servers.kubernetes import RBAC
from tests.support.builders import make_container, make_object, make_pod
from tests.support.certificates import CertificateAuthority, hash_password
from tests.support.doctor import get_why_result, run_why
from tests.support.failure_logs import FAILURE_LOGS
from tests.support.polling import wait_until

LOG = FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun/trainer-1.log"


@pytest.fixture(scope="module")
def tenant_flags(kubelet_cluster):
    cluster = kubelet_cluster
    cluster.start_scheduler()
    # It aggregates the rules of the role `edit`.
    cluster.start_controller_manager()
    cluster.create(make_object("v1", "ServiceAccount", "tenant", "default"))
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}
    subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": "default"}]
    cluster.create(make_object(f"{RBAC}/v1", "RoleBinding", "tenant", "default", roleRef=role, subjects=subjects))
    kubeconfig = cluster.create_kubeconfig("tenant")
    wait_until(lambda: cluster.run_kubectl("get", "pods", kubeconfig=kubeconfig, check=False).returncode == 0)
    pods = [
        cluster.create(make_pod("typo", nodeSelector={"pool": "h10O"})),
        cluster.create(make_pod("large", limits={"nvidia.com/gpu": 64})),
    ]
    wait_until(lambda: all(cluster.refresh(pod)["status"].get("conditions") for pod in pods))
    return "-n", "default", "--kubeconfig", kubeconfig


@pytest.fixture(scope="module")
def server_flags(kubelet_cluster, tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("exporter"), CertificateAuthority()
    authority.write(directory, "web", "127.0.0.1")
    (directory / "password").write_text("secret\n")
    (directory / "web.yaml").write_text(
        f"tls_server_config: {{cert_file: {directory}/web.crt, key_file: {directory}/web.key}}\n"
        f"basic_auth_users: {{ml: '{hash_password('secret')}'}}\n"
    )
    flags = f"--kubeconfig={kubelet_cluster.kubeconfig}", f"--web.config.file={directory}/web.yaml"
    with Gpustall("serve", *flags, tls=authority.create_client_context()) as exporter:
        yield (
            f"--server={exporter.url}",
            f"--server.ca-file={directory}/web-ca.crt",
            "--server.username=ml",
            f"--server.password-file={directory}/password",
        )


@pytest.mark.parametrize("name", ["pod/typo", "pod/large"])
def test_a_tenant_is_told_of_the_exporter_and_may_run_every_command(kubelet_cluster, tenant_flags, name):
    output = run_why(name, *tenant_flags).stdout
    assert "add --server" in output and "list cluster-wide: nodes" in output
    assert not re.search("openshift|kruise|slurm", output)
    for command in re.findall(r"(?m)^ +kubectl ([^|\n]*)", output):
        kubelet_cluster.run_kubectl(*shlex.split(command), kubeconfig=tenant_flags[-1])


def test_the_exporter_knows_the_cause_that_a_tenant_cannot_see(tenant_flags, server_flags):
    def get_cause(*flags):
        return (get_why_result("pod/typo", *flags)["root_cause"] or {}).get("cause")

    wait_until(lambda: get_cause(*server_flags) == "node_selector")
    assert get_cause(*server_flags, *tenant_flags) == "node_selector"
    assert get_why_result("pod/tpyo", *server_flags)["state"] == "not_found"
    assert "certificate is not trusted" in run_why("pod/typo", server_flags[0]).stdout
    assert "denied access" in run_why("pod/typo", *server_flags[:2]).stdout


def test_the_tenants_credentials_add_the_log(kubelet_cluster, tenant_flags, server_flags):
    pod = make_pod("trainer", node=kubelet_cluster.node_name, containers=[make_container()], restartPolicy="Never")
    container = kubelet_cluster.wait_for_container(kubelet_cluster.create(pod), "main")
    container.write(*LOG.read_text().splitlines())
    container.exit(1)
    wait_until(lambda: "has failed. Cause: nonzero_exit." in run_why("pod/trainer", *server_flags).stdout)
    result = run_why("pod/trainer", *server_flags, *tenant_flags)
    assert result.exit_code == 1 and "has failed. Cause: gpu_out_of_memory." in result.stdout
    assert "192.00 GiB" in result.stdout and "batch size" in result.stdout
