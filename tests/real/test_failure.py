"""Failures that the real Slurm, scheduler and Job controller record, through `serve` and `why`."""

from tests.real.test_slurm_queue import PARTITIONS, SlurmQueueHarness
from tests.servers.gpustall import Gpustall
from tests.servers.slurmd import ElasticSlurmctld, Slurmd
from tests.support.builders import GPU, make_object, make_pod, make_pod_template
from tests.support.doctor import get_why_result
from tests.support.polling import wait_until


def test_slurm_jobs_have_their_exit_code_signal_or_failed_node(start, tmp_path):
    harness = SlurmQueueHarness(start, tmp_path, ElasticSlurmctld(partitions=PARTITIONS))
    start(Slurmd(harness.slurmctld, "gpu-0"))
    wait_until(lambda: harness.gpustall.scrape().get_value("gpustall_failure_affected_workloads") == 0)
    expected = {
        harness.submit("--gpus=2", command="exit 3"): ("nonzero_exit", "on gpu-0 exited with code 3"),
        harness.submit(command="kill -SEGV $$"): ("killed_by_signal", "SIGSEGV"),
        harness.submit("--output=/dev/null/out"): ("unknown", "could not be launched"),
    }
    for job in expected:
        wait_until(lambda job=job: harness.find_job_finding(job).get("collector") == "failure")
    lost_job = harness.submit("--no-requeue", command="sleep 20")
    wait_until(lambda: "RUNNING" in harness.slurmctld.run("scontrol", "show", "job", str(lost_job)).stdout)
    harness.slurmctld.run("scontrol", "update", "NodeName=gpu-0", "State=DOWN", "Reason=power supply")
    wait_until(lambda: harness.find_job_finding(lost_job).get("collector") == "failure")

    for job, (cause, text) in (expected | {lost_job: ("node_lost", "node gpu-0 failed")}).items():
        result = get_why_result(f"slurm/{job}", *harness.source_flags)
        assert (result["state"], result["chains"][0][0]["cause"]) == ("failed", cause) and text in result["summary"]
    assert harness.gpustall.scrape().get_value("gpustall_failure_pods_total", cause="nonzero_exit") == 1
    assert "pods" not in {source["source"] for source in harness.gpustall.fetch_findings()["sources"]}


def test_a_preempted_job_has_its_preemptor_by_name_after_its_pod_is_deleted(cluster, start):
    cluster.create_namespace("team")
    cluster.start_scheduler()
    cluster.start_controller_manager()
    wait_until(lambda: cluster.list("v1", "ServiceAccount", "team"))
    cluster.add_node("gpu-1", allocatable={GPU: 8})
    cluster.run_kubectl("taint", "node", "gpu-1", "node.kubernetes.io/not-ready-", check=False)
    cluster.create(make_object("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000))
    gpustall = start(Gpustall("serve", environment={"KUBECONFIG": str(cluster.kubeconfig)}))
    template = make_pod_template(limits={GPU: 8}, restartPolicy="Never")
    cluster.create(make_object("batch/v1", "Job", "train", "team", spec={"backoffLimit": 0, "template": template}))
    (victim,) = wait_until(lambda: [pod for pod in cluster.list("v1", "Pod", "team") if pod["spec"].get("nodeName")])
    wait_until(lambda: gpustall.scrape().get_value("gpustall_failure_affected_workloads") == 0)

    cluster.create(make_pod("hotfix", "team", limits={GPU: 8}, priorityClassName="urgent"))
    wait_until(lambda: cluster.list("batch/v1", "Job", "team")[0]["status"].get("conditions"))
    # No kubelet confirms that the pod has stopped.
    cluster.run_kubectl("-n", "team", "delete", "pod", victim["metadata"]["name"], "--force", "--grace-period=0")

    expected = f"Pod team/{victim['metadata']['name']} on node gpu-1 was preempted by pod team/hotfix. That ended Job"
    wait_until(lambda: any(expected in finding["summary"] for finding in gpustall.fetch_findings()["findings"]))
    assert gpustall.scrape().get_value("gpustall_failure_pods_total", namespace="team", cause="preempted") == 1
    result = get_why_result("job/train", "-n", "team", f"--kubeconfig={cluster.kubeconfig}")
    assert (result["state"], result["root_cause"]["cause"]) == ("failed", "preempted") and expected in result["summary"]
