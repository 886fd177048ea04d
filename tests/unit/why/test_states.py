"""The first line, for objects that have no finding."""

import json
import socket

import pytest

from gpustall.cli.kubectl_plugin import reorder_arguments
from gpustall.domain.slurm_cluster import JobState
from gpustall.why.states import list_slurm_records
from tests.support.builders import (
    make_condition,
    make_container_status,
    make_node,
    make_object,
    make_owner_reference,
    make_pod_spec,
    make_pod_status,
    make_running_state,
    make_terminated_state,
    make_waiting_state,
)
from tests.support.doctor import get_why_result, run_why
from tests.support.hostile import make_hostile_pods
from tests.support.recordings import FIXTURES

NOW = "2026-01-05T10:00:00Z"
OLD_TIMESTAMP = "2026-01-04T10:00:00Z"
VERSIONS = {
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("RayJob", "RayCluster"), "ray.io/v1"),
    "PyTorchJob": "kubeflow.org/v1",
}
RUNNING = make_pod_status("Running", make_condition("Ready", since=OLD_TIMESTAMP))


def make_team_object(kind, name, *, owner=None, namespace="team", created=NOW, spec=None, status=None):
    """`owner` is `Kind/name`."""
    reference = None
    if owner:
        owner_kind, owner_name = owner.split("/")
        reference = make_owner_reference(VERSIONS[owner_kind], owner_kind, owner_name, uid="")
    fields = {"spec": spec or {}, "status": status or {}}
    return make_object(VERSIONS.get(kind, "v1"), kind, name, namespace, owner=reference, created=created, **fields)


def make_team_pod(name="p", status=RUNNING, node="n1", **options):
    return make_team_object("Pod", name, spec=make_pod_spec(node=node), status=status, **options)


def make_condition_status(type, **fields):
    return {"conditions": [make_condition(type, **fields)]}


def query_object(name, *objects, flags=()):
    """Returns the result of `why name`. No collector is enabled, so it cannot come from a finding."""
    listing = {"kind": "List", "items": [make_team_pod("bystander"), *objects]}
    return get_why_result(name, "-", f"--at={NOW}", "--collector.disable-defaults", *flags, stdin=json.dumps(listing))


def make_restarting_status(ready):
    state = make_running_state(NOW) if ready else make_waiting_state("CrashLoopBackOff")
    crashed = make_terminated_state(started=NOW, finished=NOW)
    container = make_container_status(restartCount=7, state=state, lastState=crashed)
    return make_pod_status("Running", make_condition("Ready", ready, since=NOW), containers=[container])


@pytest.mark.parametrize(
    ("item", "state", "exit_code"),
    [
        (make_team_pod(), "running", 0),
        (make_team_pod(status=RUNNING | {"containerStatuses": [{"name": "main", "restartCount": 7}]}), "running", 0),
        (make_team_pod(status={"phase": "Succeeded"}), "done", 0),
        (make_team_pod(status={"phase": "Failed", "reason": "Evicted"}), "failed", 1),
        (make_team_pod(status={"phase": "Pending"}, node=""), "waiting", 1),
        (make_team_pod(status={"phase": "Pending"}), "waiting", 1),
        (make_team_pod(status={"phase": "Running"}), "waiting", 1),
        (make_team_pod(status={"phase": "Unknown"}), "waiting", 1),
        (make_team_pod(status={}), "waiting", 1),
        (make_team_pod(status=make_restarting_status(ready=False)), "waiting", 1),
        (make_team_pod(status=make_restarting_status(ready=True)), "running", 0),
        (make_team_pod() | {"metadata": {"name": "p", "deletionTimestamp": NOW}}, "waiting", 1),
    ],
)
def test_a_pod_is_never_stuck_without_a_finding(item, state, exit_code):
    result = query_object("pod/p", item)
    assert (result["state"], result["exit_code"], bool(result["chains"])) == (state, exit_code, state == "failed")
    assert (result["outlook"] is not None) == (state == "waiting")


FAILED, SUCCEEDED = {"phase": "Failed"}, {"phase": "Succeeded"}
WEB = [
    make_team_object("Deployment", "x", spec={"replicas": 2}),
    make_team_object("ReplicaSet", "x-1", owner="Deployment/x"),
]
CRON = make_team_object("CronJob", "x")
OLD_RUN = make_team_object(
    "Job", "x-1", owner="CronJob/x", created=OLD_TIMESTAMP, status=make_condition_status("Failed")
)
NEW_RUN = make_team_object("Job", "x-2", owner="CronJob/x")
RAY = [make_team_object("RayJob", "x"), make_team_object("RayCluster", "x-abc", owner="RayJob/x")]


@pytest.mark.parametrize(
    ("name", "objects", "state"),
    [
        (
            "deploy/x",
            [*WEB, make_team_pod("a", owner="ReplicaSet/x-1"), make_team_pod("b", owner="ReplicaSet/x-1")],
            "running",
        ),
        (
            "deploy/x",
            [*WEB, make_team_pod("a", owner="ReplicaSet/x-1"), make_team_pod("b", FAILED, owner="ReplicaSet/x-1")],
            "waiting",
        ),
        ("deploy/x", WEB, "waiting"),
        ("sts/x", [make_team_object("StatefulSet", "x", spec={"replicas": 0})], "done"),
        ("job/x", [make_team_object("Job", "x")], "waiting"),
        (
            "job/x",
            [
                make_team_object("Job", "x"),
                make_team_pod("a", FAILED, owner="Job/x"),
                make_team_pod("b", owner="Job/x"),
            ],
            "running",
        ),
        (
            "job/x",
            [
                make_team_object("Job", "x", status=make_condition_status("Complete")),
                make_team_pod("a", FAILED, owner="Job/x"),
            ],
            "done",
        ),
        (
            "job/x",
            [make_team_object("Job", "x", status=make_condition_status("Failed", reason="BackoffLimitExceeded"))],
            "failed",
        ),
        ("job/x", [make_team_object("Job", "x", spec={"suspend": True})], "waiting"),
        ("cj/x", [CRON], "done"),
        ("cj/x", [CRON, OLD_RUN], "failed"),
        ("cj/x", [CRON, OLD_RUN, NEW_RUN | {"status": make_condition_status("Complete")}], "done"),
        ("cj/x", [CRON, OLD_RUN, NEW_RUN, make_team_pod(owner="Job/x-2")], "running"),
        ("job/x-2", [CRON, OLD_RUN, NEW_RUN, make_team_pod(status={"phase": "Pending"}, owner="Job/x-2")], "waiting"),
        ("job/x-1", [CRON, OLD_RUN, NEW_RUN, make_team_pod(owner="Job/x-2")], "failed"),
        ("pytorchjob/x", [make_team_pod(owner="PyTorchJob/x")], "running"),
        ("pytorchjobs.kubeflow.org/x", [make_team_pod(status=SUCCEEDED, owner="PyTorchJob/x")], "done"),
        ("pytorchjob/x", [make_team_pod(status=FAILED, owner="PyTorchJob/x")], "failed"),
        ("x", [make_team_object("PyTorchJob", "x", status=make_condition_status("Succeeded"))], "done"),
        ("pytorchjob/x", [make_team_object("PyTorchJob", "x", status=make_condition_status("Suspended"))], "waiting"),
        ("pytorchjob/x", [make_team_object("PyTorchJob", "x", status={"conditions": 5, "state": []})], "waiting"),
        ("rayjob/x", [*RAY, make_team_pod(owner="RayCluster/x-abc")], "running"),
    ],
)
def test_a_workload(name, objects, state):
    result = query_object(name, *objects)
    assert result["state"] == state, result["summary"]


def test_a_workload_that_is_saved_without_its_pods_is_diagnosed_by_its_status():
    saved = make_team_object("Deployment", "x", spec={"replicas": 2}, status={"replicas": 2, "readyReplicas": 2})
    assert get_why_result("deploy/x", "-", stdin=json.dumps(saved))["state"] == "running"


def test_a_jobs_pods_lead_to_their_finding_although_it_names_the_cronjob():
    waiting = make_team_pod(status={"phase": "Pending"}, node="", owner="Job/x-2", created=OLD_TIMESTAMP)
    waiting["spec"]["schedulingGates"] = [{"name": "example.com/approval"}]
    result = get_why_result("job/x-2", "-", stdin=json.dumps([CRON, NEW_RUN, waiting]))
    assert (result["root_cause"]["workload_type"], result["exit_code"]) == ("cronjob", 1)


def test_a_workload_runs_although_a_pod_that_it_has_replaced_cannot_be_deleted():
    old = make_team_pod("old", status=FAILED, owner="StatefulSet/x", created=OLD_TIMESTAMP)
    old["metadata"] |= {"deletionTimestamp": OLD_TIMESTAMP, "finalizers": ["example.com/keep"]}
    text = json.dumps(
        [make_team_object("StatefulSet", "x", spec={"replicas": 1}), old, make_team_pod(owner="StatefulSet/x")]
    )
    result = get_why_result("sts/x", "-", stdin=text)
    assert (result["state"], [finding["cause"] for finding in result["other_findings"]]) == (
        "running",
        ["terminating_finalizer"],
    )
    assert get_why_result("pod/old", "-", stdin=text)["state"] == "stuck"


def test_a_pod_on_a_lost_node_is_not_running_whatever_its_own_status():
    node = make_node("n1", created=NOW, ready="Unknown")
    result = query_object("pod/p", make_team_pod(), node)
    assert (result["state"], "NotReady" in result["summary"]) == ("waiting", True)


def test_an_ambiguous_name_lists_its_matches():
    objects = [
        make_team_object("Job", "x"),
        make_team_object("Deployment", "x"),
        make_team_object("Job", "x", namespace="other"),
    ]
    result = query_object("x", *objects)
    assert (result["state"], result["exit_code"], len(result["candidates"])) == ("ambiguous", 2, 3)
    assert query_object("job/x", *objects)["state"] == "ambiguous"
    assert query_object("x", *objects, flags=["-n", "other"])["object"]["kind"] == "Job"
    assert query_object("Job/team/x", *objects)["object"]["namespace"] == "team"


def test_the_built_in_job_wins_only_within_its_namespace():
    volcano = {"apiVersion": "batch.volcano.sh/v1alpha1"}
    assert (
        query_object("job/x", make_team_object("Job", "x"), make_team_object("Job", "x") | volcano)["object"]["group"]
        == "batch"
    )
    assert (
        query_object("job/x", make_team_object("Job", "x"), make_team_object("Job", "x", namespace="other") | volcano)[
            "state"
        ]
        == "ambiguous"
    )


def test_a_pod_with_its_jobs_name_is_not_ambiguous():
    assert query_object("x", make_team_object("Job", "x"), make_team_pod("x", owner="Job/x"))["object"]["kind"] == "Job"


@pytest.mark.parametrize("name", ["job/x", "node/x", "slurm/12", "12"])
def test_a_kind_that_was_not_read_is_never_reported_as_missing(name):
    result = query_object(name)
    assert (result["state"], result["exit_code"]) == ("unknown", 2)


def test_an_api_server_that_is_down_is_named_in_the_first_line(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [cluster],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        result = run_why("pod/x", "--kubeconfig", tmp_path / "kubeconfig")
    first = result.stdout.splitlines()[0]
    assert (result.exit_code, first.startswith("Cannot tell"), "connection refused" in first) == (2, True, True)


def test_a_pod_after_the_cut_in_a_file_is_not_reported_as_missing():
    text = json.dumps({"kind": "List", "items": [make_team_pod("a"), make_team_pod("b")]})
    assert get_why_result("pod/b", "-", stdin=text[:-40])["state"] == "unknown"
    assert get_why_result("pod/c", "-", stdin=text)["state"] == "not_found"


@pytest.mark.parametrize("name", ["", "/", "pod/", "/x", "a/b/c/d"])
def test_a_malformed_name_shows_the_forms(name):
    result = run_why(name, FIXTURES / "saved-look-1")
    assert (result.exit_code, "pod/train-0" in result.stderr) == (2, True)


def test_text_from_the_cluster_and_the_user_cannot_control_the_terminal():
    listing = make_hostile_pods()
    pods = [item for item in (listing["items"] if isinstance(listing, dict) else listing) if item["kind"] == "Pod"]
    for name in ("\x1b[2J", *(f"pod/{pod['metadata']['name']}" for pod in pods)):
        output = run_why(name, "-", stdin=json.dumps(listing)).output
        assert output and not set(output) & set("\x1b\x07\u202e")


def test_an_array_is_all_its_tasks_and_a_task_only_itself():
    waiting, running = JobState(16, "PENDING", "gpu"), JobState(17, "RUNNING", "gpu")
    jobs = {"16": waiting, "17": running, "16_1": running, "160": JobState(160, "FAILED", "gpu")}
    assert list_slurm_records(jobs, "16") == [waiting, running]
    assert list_slurm_records(jobs, "16_1") == [running]
    assert list_slurm_records(jobs, "16_9") == [waiting]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("why pod/x -n a", "why pod/x -n a"),
        ("-n doctor --context c why pod/x", "why -n doctor --context c pod/x"),
        ("--context=c doctor", "doctor --context=c"),
        ("job/x -n a", "why job/x -n a"),
        ("job/x demo", "why job/x demo"),
        ("--help", "--help"),
    ],
)
def test_the_plugin_takes_flags_first_and_defaults_to_why(arguments, expected):
    assert reorder_arguments(arguments.split()) == expected.split()
