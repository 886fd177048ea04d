"""`why` reads a failed container's log through the real API server and the real kubelet."""

from tests.support.builders import make_container, make_pod
from tests.support.doctor import get_why_result
from tests.support.failure_logs import FAILURE_LOGS
from tests.support.polling import wait_until

LOG = FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun/trainer-1.log"


def test_why_finds_the_error_in_a_failed_pods_log_if_it_has_the_permission(kubelet_cluster):
    cluster = kubelet_cluster
    pod = make_pod("trainer", node=cluster.node_name, containers=[make_container()], restartPolicy="Never")
    container = cluster.wait_for_container(cluster.create(pod), "main")
    container.write(*LOG.read_text().splitlines())
    container.exit(1)
    kubeconfig = cluster.create_kubeconfig(
        "failure-logs", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]
    )

    def get_root_cause():
        return get_why_result("pod/trainer", "-n", "default", "--kubeconfig", kubeconfig)["root_cause"] or {}

    wait_until(lambda: get_root_cause().get("cause") == "nonzero_exit")
    assert any('"pods/log"' in line for line in get_root_cause()["evidence"])
    cluster.grant("failure-logs", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "get"]}])
    wait_until(lambda: get_root_cause().get("cause") == "gpu_out_of_memory")
    assert "192.00 GiB requested" in get_root_cause()["summary"]
