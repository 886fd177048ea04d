"""Whether a workload has failed, keeps failing or has recovered, and which collector reports it."""

import pytest

from tests.support.builders import make_condition
from tests.support.startup_builders import (
    format_time_ago,
    make_crashing_container,
    make_gpu_node,
    make_restarted_container,
    make_waiting_container,
)
from tests.unit.failure.builders import (
    CUDA_OOM,
    NCCL_TIMEOUT,
    FailureHarness,
    add_disruption,
    find_only_finding,
    list_commands,
    make_attempts,
    make_controller,
    make_ended_pod,
    make_job,
    make_worker,
    patch_container,
    patch_status,
)

JOB = make_job()
STATEFUL_SET = make_controller("StatefulSet", "train")
PERSISTENT = "gpustall_failure_persistent_workloads"


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        pytest.param([JOB, *make_attempts(JOB, 2)], "info", id="two attempts"),
        pytest.param([JOB, *make_attempts(JOB, 3)], "warning", id="three attempts"),
        pytest.param([JOB, *make_attempts(JOB, 5, interval=1)], "info", id="five pods at once"),
        pytest.param([JOB, *make_attempts(JOB, 3, interval=86400)], "info", id="one a day"),
        pytest.param([make_job(outcome="Failed"), *make_attempts(JOB, 7)], "info", id="it has given up"),
        pytest.param([make_job(outcome="Complete"), *make_attempts(JOB, 3)], None, id="complete"),
        pytest.param([make_job(spec={"suspend": True}), *make_attempts(JOB, 3)], None, id="suspended"),
        pytest.param([JOB, *make_attempts(JOB, 1), make_worker(JOB, "train-r", age=50)], None, id="a retry runs"),
        pytest.param([JOB, *make_attempts(JOB, 3), make_worker(JOB, "train-r", age=50)], "warning", id="a fourth runs"),
        pytest.param(
            [JOB, *make_attempts(JOB, 3, ended=400), make_worker(JOB, "train-r", age=300)],
            None,
            id="the fourth stays up",
        ),
        pytest.param(
            [JOB, *make_attempts(JOB, 3, ended=400), make_ended_pod(JOB, "train-r", 0)], None, id="the fourth succeeds"
        ),
        pytest.param([make_job(uid="new", age=10), *make_attempts(JOB, 3)], None, id="submitted again"),
    ],
)
def test_only_a_job_that_keeps_failing_is_a_warning(objects, expected):
    harness = FailureHarness(*objects)
    assert harness.list_summaries() == ([f"failure/nonzero_exit {expected}"] if expected else [])
    assert harness.scrape().get_value(PERSISTENT, workload="train") == (1 if expected == "warning" else None)


def test_a_job_without_gpus_has_no_series_for_an_alert():
    harness = FailureHarness(JOB, *make_attempts(JOB, 3, gpus=0))
    assert harness.list_summaries() == ["failure/nonzero_exit warning"]
    assert PERSISTENT not in harness.scrape().names


@pytest.mark.parametrize(("duration", "outlook"), [(60, "stuck"), (3000, "unknown")])
def test_repeated_preemption_is_stuck_only_if_the_runs_are_short(duration, outlook):
    ages = [60 + index * (duration + 30) for index in range(3)]
    pods = [
        add_disruption(
            make_ended_pod(JOB, f"train-{age}", 137, ended=age, duration=duration), "PreemptionByScheduler", age=age
        )
        for age in ages
    ]
    finding = find_only_finding(JOB, *pods)
    assert (finding["severity"], finding["outlook"]) == ("warning", outlook)
    assert "has been preempted 3 times" in finding["summary"]


def make_ranks(owner, *, ended=600, **options):
    """Returns a rank that has failed, and two that run."""
    failed = make_ended_pod(
        owner,
        "train-1",
        1,
        ended=ended,
        duration=1000,
        node="b",
        **options | {"rank": 1} if "labels" not in options else options,
    )
    peers = [
        make_worker(owner, f"train-{rank}", age=ended + 1000, node=node, **(options or {"rank": rank}))
        for rank, node in ((0, "a"), (2, "c"))
    ]
    return [failed, *peers]


PYTORCH_JOB = make_controller("PyTorchJob", "train")


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([JOB, *make_ranks(JOB)], id="Indexed Job"),
        pytest.param([make_job(age=10**6), *make_ranks(JOB, ended=3 * 86400)], id="three days ago"),
        pytest.param(make_ranks(PYTORCH_JOB, labels={"training.kubeflow.org/job-name": "train"}), id="PyTorchJob"),
        pytest.param(make_ranks(None, labels={"kueue.x-k8s.io/pod-group-name": "train"}), id="bare pods"),
    ],
)
def test_the_gpus_of_a_failed_ranks_peers_are_lost(objects):
    harness = FailureHarness(*objects)
    (finding,) = harness.get_findings()
    assert (finding["severity"], finding["gpus"], finding["objects"][0]) == ("warning", 16, "Pod/ml/train-1")
    scrape = harness.scrape()
    assert (scrape.get_total(PERSISTENT), scrape.get_total("gpustall_failure_idle_gpus")) == (1, 16)


def test_a_failed_rank_is_only_suspected_while_its_peers_may_still_exit():
    harness = FailureHarness(JOB, *make_ranks(JOB, ended=30))
    assert [(finding["suspected"], finding["outlook"]) for finding in harness.get_findings()] == [(True, "unknown")]
    assert PERSISTENT not in harness.scrape().names
    harness.clock.advance(90)
    assert [(finding["suspected"], finding["outlook"]) for finding in harness.get_findings()] == [(False, "stuck")]


def test_a_rank_that_is_replaced_has_no_finding():
    assert FailureHarness(JOB, *make_ranks(JOB), make_worker(JOB, "train-1-r", age=500, rank=1)).get_findings() == []


def test_the_other_pods_of_a_job_that_is_no_gang_lose_no_gpus():
    finding = find_only_finding(JOB, *make_ranks(JOB, labels={}))
    assert (finding["severity"], finding["gpus"]) == ("info", 0)


def make_restarted_pod(*args, restarts=14, age=360, duration=1860, pod_age=30000):
    container = make_restarted_container(*args, restarts=restarts, age=age, duration=duration)
    return patch_container(make_worker(STATEFUL_SET, "train-0", age=pod_age), container)


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        pytest.param(make_restarted_pod(1), ["failure/nonzero_exit warning"], id="14 runs of 31 minutes"),
        pytest.param(make_restarted_pod(137, "OOMKilled"), ["failure/out_of_memory warning"], id="OOM kills"),
        pytest.param(make_restarted_pod(1, pod_age=90 * 86400), [], id="14 restarts in 3 months"),
        pytest.param(make_restarted_pod(1, restarts=2), [], id="2 restarts"),
        pytest.param(make_restarted_pod(1, age=3800), [], id="it has run twice as long"),
        pytest.param(make_restarted_pod(0, "Completed"), [], id="each run succeeds"),
    ],
)
def test_a_loop_of_long_runs(pod, expected):
    assert FailureHarness(pod).list_summaries() == expected


def make_crashing_pod(*args, owner=STATEFUL_SET, name="train-0", **options):
    return patch_container(make_worker(owner, name, age=3000, **options), make_crashing_container(*args))


def test_a_crash_loop_is_the_effect_of_the_cause_in_its_text_and_its_gpus_count_once():
    root, effect = FailureHarness(make_crashing_pod(1, "Error", CUDA_OOM)).get_findings()
    assert (root["cause"], root["gpus"], root["caused_by"]) == ("gpu_out_of_memory", 8, None)
    assert (effect["cause"], effect["caused_by"]) == ("crash_loop", root["id"])
    assert list_commands(root)[0] == "kubectl -n ml logs train-0 -c main --tail=100 --previous"


def test_a_rank_that_times_out_is_the_effect_of_a_peer_that_cannot_start():
    labels = {"training.kubeflow.org/job-name": "train"}
    victim = make_crashing_pod(134, "Error", NCCL_TIMEOUT, owner=PYTORCH_JOB, labels=labels)
    blocked = patch_container(
        make_worker(PYTORCH_JOB, "train-1", labels=labels, node="b"), make_waiting_container("InvalidImageName")
    )
    findings = FailureHarness(victim, patch_status(blocked, phase="Pending")).get_findings()
    assert [finding["cause"] for finding in findings if not finding["caused_by"]] == ["image_name_invalid"]


def test_a_rank_that_timed_out_is_the_effect_of_a_peer_on_a_lost_node():
    job = make_job(outcome="Failed")
    victim = make_ended_pod(job, "train-0", 134, "Error", NCCL_TIMEOUT, rank=0)
    stranded = patch_status(make_worker(job, "train-1", node="b", rank=1), conditions=[make_condition("Ready", False)])
    harness = FailureHarness(job, victim, stranded, make_gpu_node("b", ready=False))
    assert [finding["cause"] for finding in harness.get_findings() if not finding["caused_by"]] == ["node_lost"]


EVICTED = {"reason": "Evicted", "message": "The node was low on resource: memory."}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([make_crashing_pod(1)], "crash_loop"),
        ([make_crashing_pod(137, "OOMKilled", CUDA_OOM)], "out_of_memory"),
        ([JOB, *make_attempts(JOB, 3, 137, "OOMKilled")], "out_of_memory"),
        ([JOB, *(patch_status(pod, **EVICTED) for pod in make_attempts(JOB, 3, 137))], "evicted_repeatedly"),
        ([JOB, *make_attempts(JOB, 1, 128, "StartError", "exec: not found")], "container_start_failed"),
    ],
)
def test_what_startup_reports_is_not_reported_again(objects, cause):
    assert FailureHarness(*objects).list_summaries() == [f"startup/{cause} warning"]


CRON_JOB = make_controller("CronJob", "nightly")


def make_scheduled_run(age, outcome):
    job = make_job(f"nightly-{age}", outcome, owner=CRON_JOB, age=age + 30, ended=age)
    return [job, make_ended_pod(job, f"nightly-{age}-x", int(outcome == "Failed"), ended=age)]


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        (["Complete", "Failed"], ["failure/nonzero_exit info"]),
        (["Failed", "Complete"], []),
        (["Failed", "Failed", "Failed"], ["failure/nonzero_exit warning"]),
        (["Failed", "Failed", "Complete", "Failed"], ["failure/nonzero_exit info"]),
    ],
)
def test_a_cron_job_is_judged_by_its_latest_runs(outcomes, expected):
    objects = [
        item for index, outcome in enumerate(outcomes) for item in make_scheduled_run(2400 - 600 * index, outcome)
    ]
    assert FailureHarness(*objects).list_summaries() == expected


def test_the_jobs_of_a_job_set_have_one_finding_with_the_first_failure():
    job_set, labels = make_controller("JobSet", "llm"), {"jobset.sigs.k8s.io/jobset-name": "llm"}
    driver, workers = (
        make_job(f"llm-{name}-0", "Failed", owner=job_set, ended=ended) for name, ended in (("d", 60), ("w", 50))
    )
    pods = [
        make_ended_pod(driver, "llm-d-0-x", 1, ended=61, duration=500, labels=labels),
        make_ended_pod(workers, "llm-w-0-x", 137, "OOMKilled", ended=100, duration=460, labels=labels),
    ]
    finding = find_only_finding(driver, workers, *pods)
    assert (finding["cause"], finding["workload_type"], finding["workload"]) == ("out_of_memory", "jobset", "llm")


def test_a_services_evicted_pod_that_is_replaced_has_no_finding():
    replica_set = make_controller("ReplicaSet", "web-7d9f6c5b8", owner=make_controller("Deployment", "web"))
    evicted = patch_status(make_ended_pod(replica_set, "web-1", 137), **EVICTED)
    assert FailureHarness(replica_set, evicted, make_worker(replica_set, "web-2", age=59)).get_findings() == []


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        (make_waiting_container(), ["failure/progress_deadline_exceeded info"]),
        (make_waiting_container("InvalidImageName"), ["startup/image_name_invalid warning"]),
    ],
)
def test_a_rollout_past_its_deadline_is_reported_unless_a_pod_states_the_cause(container, expected):
    condition = make_condition("Progressing", False, "ProgressDeadlineExceeded", since=format_time_ago(60))
    deployment = make_controller("Deployment", "web", status={"conditions": [condition]})
    replica_set = make_controller("ReplicaSet", "web-7d9f6c5b8", owner=deployment)
    pod = patch_status(patch_container(make_worker(replica_set, "web-1", age=400), container), phase="Pending")
    harness = FailureHarness(deployment, replica_set, pod)
    harness.clock.advance(120)
    assert harness.list_summaries() == expected


@pytest.mark.parametrize(
    ("count", "workload_age", "admission_age", "expected"),
    [
        pytest.param(14, 900, 30, ["failure/preempted warning"], id="every minute"),
        pytest.param(2, 900, 30, [], id="twice"),
        pytest.param(14, 2000, 1000, [], id="it has since stayed admitted"),
        pytest.param(3, 7 * 86400, 30, [], id="three times in a week"),
    ],
)
def test_preemptions_by_kueue(count, workload_age, admission_age, expected):
    since = format_time_ago(admission_age)
    conditions = [
        make_condition("Admitted"),
        make_condition("Evicted", False, "QuotaReserved", "Previously: Preempted", since=since),
    ]
    status = {"conditions": conditions, "schedulingStats": {"evictions": [{"reason": "Preempted", "count": count}]}}
    workload = make_controller("Workload", "job-train", owner=JOB, age=workload_age, status=status)
    assert FailureHarness(JOB, workload).list_summaries() == expected
