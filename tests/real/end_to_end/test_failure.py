"""Failed Jobs go from the real kubelet to `why`, and through gpustall, Prometheus and Alertmanager to a webhook."""

import pytest

from gpustall.collectors.failure.causes import GPU_OUT_OF_MEMORY
from tests.real.end_to_end.alerting_stack import TIMEOUT_SECONDS, AlertingStack, make_scrape_job
from tests.servers.gpustall import Gpustall
from tests.support.builders import GPU, make_object, make_pod_template
from tests.support.doctor import get_why_result
from tests.support.failure_logs import FAILURE_LOGS
from tests.support.polling import wait_until

NAMESPACE = "train"
RANK_LOGS = FAILURE_LOGS / "one_rank_out_of_memory-nccl-torchrun"


@pytest.fixture(scope="module")
def gpustall(start_shared, kubelet_cluster):
    kubelet_cluster.device_plugin.recover()
    kubelet_cluster.create_namespace(NAMESPACE)
    flags = "--failure.grace=2s", "--failure.read-logs"
    return start_shared(Gpustall("serve", f"--kubeconfig={kubelet_cluster.kubeconfig}", *flags))


@pytest.fixture(scope="module")
def alerting_stack(start_shared, gpustall, tmp_path_factory):
    alerting_stack = AlertingStack(start_shared, tmp_path_factory.mktemp("failure"))
    alerting_stack.set_scrape_jobs(make_scrape_job("gpustall", [gpustall]))
    query = "gpustall_failure_affected_workloads"
    wait_until(lambda: alerting_stack.prometheus.query_value(query) is not None, TIMEOUT_SECONDS)
    return alerting_stack


def start_job(cluster, name, pod_count, template, **spec):
    """Creates a Job, and returns it with its pods' running containers, ordered by pod name."""
    job = cluster.create(make_object("batch/v1", "Job", name, NAMESPACE, spec={"template": template, **spec}))

    def list_pods():
        pods = cluster.list("v1", "Pod", NAMESPACE, labelSelector=f"job-name={name}")
        return sorted(pods, key=lambda pod: pod["metadata"]["name"]) if len(pods) == pod_count else None

    pods = wait_until(list_pods, TIMEOUT_SECONDS)
    return job, [pod["metadata"]["name"] for pod in pods], [cluster.wait_for_container(pod) for pod in pods]


def query_why(cluster, name):
    return get_why_result(name, "-n", NAMESPACE, f"--kubeconfig={cluster.kubeconfig}")


def test_an_oom_killed_job_has_its_cause_and_no_alert(kubelet_cluster, alerting_stack):
    cluster = kubelet_cluster
    template = make_pod_template(limits={GPU: 1, "memory": "64Mi"}, restartPolicy="Never")
    job, (pod_name,), (container,) = start_job(cluster, "tune", 1, template, backoffLimit=0)
    container.exit(137, "OOMKilled")
    wait_until(lambda: cluster.refresh(job)["status"].get("conditions"), TIMEOUT_SECONDS)

    result = query_why(cluster, "job/tune")
    assert (result["state"], result["root_cause"]["cause"]) == ("failed", "out_of_memory")
    expected = f"{pod_name} on node {cluster.node_name} was OOMKilled at its memory limit of 64Mi"
    assert expected in result["root_cause"]["summary"]
    # The rules have evaluated the failure several times, and no alert is even pending.
    query = 'count(count_over_time(gpustall_failure_workloads{cause="out_of_memory"}[1m]) > 5)'
    wait_until(lambda: alerting_stack.prometheus.query_value(query) == 1, TIMEOUT_SECONDS)
    assert (alerting_stack.prometheus.fetch_alerts(), alerting_stack.list_notifications()) == ([], [])


def test_a_failed_rank_of_three_is_the_cause_and_one_alert(kubelet_cluster, alerting_stack):
    cluster = kubelet_cluster
    template = make_pod_template(limits={GPU: 2}, restartPolicy="Never", subdomain="llm")
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 0}
    job, pod_names, containers = start_job(cluster, "llm", 3, template, **spec)
    # Rank 1 fails first. Rank 2, its victim, exits before it, and rank 0 keeps waiting.
    for rank in (1, 2):
        containers[rank].write(*(RANK_LOGS / f"trainer-{rank}.log").read_text().splitlines())
    for rank in (2, 1):
        containers[rank].exit(1)

    workload = {"namespace": NAMESPACE, "workload": "llm", "workload_type": "job"}
    annotations = alerting_stack.expect_single_alert("GpustallWorkloadFailing", **workload, severity="warning")
    assert "This keeps 2 GPUs idle." in annotations["description"]
    assert GPU_OUT_OF_MEMORY.meaning in annotations["description"]
    for name in ("job/llm", f"pod/{pod_names[2]}"):
        root = query_why(cluster, name)["root_cause"]
        assert (root["cause"], root["objects"][0]) == ("gpu_out_of_memory", f"Pod/{NAMESPACE}/{pod_names[1]}")

    cluster.run_kubectl(f"--namespace={NAMESPACE}", "delete", "job", job["metadata"]["name"])
    alerting_stack.expect_resolution()
    assert alerting_stack.fetch_rule_errors() == {}
