"""A stated error is suspected at once and confirmed later. A state with no error is never stuck."""

import pytest

from gpustall.collectors.startup.collector import StartupCollector
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from tests.support.builders import make_running_state
from tests.support.harness import CollectorHarness
from tests.support.startup_builders import (
    IMAGE,
    NO_DRIVER,
    NO_ROUTE,
    NOT_FOUND,
    NOW,
    create_startup_harness,
    format_time_ago,
    make_crashing_container,
    make_exit_state,
    make_gpu_node,
    make_pod_event,
    make_restarted_container,
    make_start_error_container,
    make_waiting_container,
    make_workload_pod,
)

AGE = 60
INIT_OOM = (
    "runc create failed: unable to start container process: container init was OOM-killed (memory limit too low?)"
)
CREATING = make_waiting_container()
UNREADY = {"state": make_running_state(format_time_ago(AGE)), "started": True}
LIVENESS = make_pod_event("x-0", "Unhealthy", "Liveness probe failed: connection refused", 12)
READINESS = make_pod_event("x-0", "Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503", 5) | {
    "count": 6
}
STARTUP = make_pod_event("x-0", "Unhealthy", "Startup probe failed: connection refused", 5) | {"count": 6}
KILLED = make_restarted_container(143, restarts=2, age=10, duration=20)
GANG = {"labels": {"training.kubeflow.org/job-name": "llm"}}


def make_event_list(reason, message):
    return [make_pod_event("x-0", reason, message)]


def list_states(harness):
    return [(finding["cause"], finding["outlook"], finding["suspected"]) for finding in harness.get_findings()]


def list_finding_series(harness):
    scrape = harness.scrape()
    prefixes = ("gpustall_startup_", "gpustall_finding")
    return sorted(name for name in scrape.names if name.startswith(prefixes) and scrape.get_total(name))


ERROR_CASES = {
    "missing image": (make_waiting_container("ErrImagePull", NOT_FOUND), [], "image_not_found", "stuck"),
    "missing image in back-off": (
        make_waiting_container("ImagePullBackOff", f'Back-off pulling image "{IMAGE}"'),
        make_event_list("Failed", f'Failed to pull image "{IMAGE}": {NOT_FOUND}'),
        "image_not_found",
        "stuck",
    ),
    "unreachable registry": (make_waiting_container("ErrImagePull", NO_ROUTE), [], "registry_unreachable", "unknown"),
    "late Secret": (
        make_waiting_container("CreateContainerConfigError", 'secret "token" not found'),
        [],
        "secret_missing",
        "unknown",
    ),
    "failed mount": (
        CREATING,
        make_event_list("FailedMount", 'MountVolume.SetUp failed for volume "v" : failed to sync secret cache'),
        "volume_mount_failed",
        "unknown",
    ),
    "failed sandbox": (
        CREATING,
        make_event_list("FailedCreatePodSandBox", "ttrpc: closed"),
        "sandbox_failed",
        "unknown",
    ),
    "sandbox OOM kill": (CREATING, make_event_list("FailedCreatePodSandBox", INIT_OOM), "out_of_memory", "stuck"),
    "runtime OOM kill": (make_start_error_container(INIT_OOM), [], "out_of_memory", "stuck"),
    "OOM kill": (
        {"state": make_exit_state(137, "OOMKilled", age=2), "restartCount": 0},
        [],
        "out_of_memory",
        "unknown",
    ),
    "back-off": (make_crashing_container(restarts=1, age=5), [], "crash_loop", "unknown"),
    "exit before the back-off": ({"state": make_exit_state(age=2), "restartCount": 2}, [], "crash_loop", "unknown"),
    "liveness kill": (make_crashing_container(143, restarts=1, age=5), [LIVENESS], "probe_kills", "unknown"),
}


@pytest.mark.parametrize("is_continuous", [True, False])
@pytest.mark.parametrize(("container", "events", "cause", "outlook"), ERROR_CASES.values(), ids=ERROR_CASES)
def test_an_error_is_suspected_at_once_and_confirmed_later(container, events, cause, outlook, is_continuous):
    objects = {NODES: [make_gpu_node("a")], PODS: [make_workload_pod("x-0", "a", container, age=AGE)], EVENTS: events}
    harness = CollectorHarness(StartupCollector, objects=objects, now=NOW, is_continuous=is_continuous)
    assert (list_states(harness), list_finding_series(harness)) == ([(cause, outlook, True)], [])
    (suspected,) = harness.get_findings()
    harness.clock.advance(120)
    assert list_states(harness) == [(cause, "stuck", False)]
    assert harness.get_findings()[0]["id"] == suspected["id"]
    assert harness.scrape().get_value("gpustall_startup_blocking_pods", cause=cause) == 1


def test_a_pod_on_a_node_that_has_just_failed_is_suspected():
    harness = create_startup_harness(make_workload_pod("x-0", "a", UNREADY))
    node = make_gpu_node("a", "Unknown")
    node["status"]["conditions"][0]["lastTransitionTime"] = format_time_ago(20)
    harness.put(NODES, node)
    assert (list_states(harness), list_finding_series(harness)) == ([("node_lost", "unknown", True)], [])


@pytest.mark.parametrize(
    ("container", "cause", "text"),
    [
        (KILLED, "probe_kills", "keeps killing"),
        (
            make_restarted_container(137, "OOMKilled", restarts=1, age=10, duration=20),
            "out_of_memory",
            "was OOM-killed",
        ),
    ],
)
def test_a_killed_container_that_is_ready_is_suspected_until_it_recovers(container, cause, text):
    harness = create_startup_harness(make_workload_pod("x-0", "a", container), events=[LIVENESS])
    assert text in harness.get_findings()[0]["summary"]
    harness.clock.advance(125)
    assert (list_states(harness), list_finding_series(harness)) == ([(cause, "unknown", True)], [])
    assert not harness.scrape().get_value("gpustall_gpus", state="blocked")
    harness.clock.advance(10)
    assert list_states(harness) == []


def test_a_restart_with_no_stated_reason_has_no_finding():
    assert list_states(create_startup_harness(make_workload_pod("x-0", "a", KILLED))) == []


@pytest.mark.parametrize(("started", "expected"), [(False, [("probe_kills", "unknown", True)]), (True, [])])
def test_a_startup_probe_kill_ends_when_the_probe_passes(started, expected):
    container = make_restarted_container(137, restarts=1, age=20, duration=30, ready=started) | {"started": started}
    pod = make_workload_pod("x-0", "a", container, age=AGE)
    pod["spec"]["containers"][0]["startupProbe"] = {"periodSeconds": 10, "failureThreshold": 3}
    assert list_states(create_startup_harness(pod, events=[STARTUP])) == expected


def test_a_failing_readiness_probe_is_quoted_and_never_stuck():
    harness = create_startup_harness(make_workload_pod("x-0", "a", UNREADY, age=AGE), events=[READINESS])
    assert (list_states(harness), list_finding_series(harness)) == ([("not_ready", "unknown", True)], [])
    assert "statuscode: 503" in harness.get_findings()[0]["evidence"][0]
    assert not harness.scrape().get_value("gpustall_gpus", state="blocked")
    harness.clock.advance(86400)
    assert list_states(harness) == [("not_ready", "unknown", False)]


@pytest.mark.parametrize(
    ("container", "events", "cause"),
    [
        (CREATING, [make_pod_event("x-0", "Pulling", f'Pulling image "{IMAGE}"', AGE, "Normal")], "image_pulling"),
        (CREATING, [], "unknown"),
        (UNREADY, [], "not_ready"),
        (UNREADY, [READINESS | {"count": 1}], "not_ready"),
        (UNREADY | {"started": False}, [STARTUP], "not_ready"),
    ],
    ids=["pull", "creation", "unready", "first readiness failure", "startup probe"],
)
def test_a_state_with_no_error_has_no_early_finding_and_is_never_stuck(container, events, cause):
    harness = create_startup_harness(make_workload_pod("x-0", "a", container, age=AGE), events=events)
    harness.clock.advance(500)
    assert list_states(harness) == []
    harness.clock.advance(86400)
    assert list_states(harness) == [(cause, "unknown", False)]


def test_a_pod_that_has_just_been_deleted_has_no_finding():
    metadata = {"deletionTimestamp": format_time_ago(2), "finalizers": ["batch.kubernetes.io/job-tracking"]}
    pod = make_workload_pod("x-0", "a", {"state": make_exit_state(0, age=2)}, phase="Succeeded", **metadata)
    harness = create_startup_harness(pod)
    assert list_states(harness) == []
    harness.clock.advance(240)
    assert list_states(harness) == [("terminating_finalizer", "stuck", False)]


@pytest.mark.parametrize(("node_age", "expected"), [(330, ("unknown", True)), (90000, ("stuck", False))])
def test_a_gpu_daemon_may_crash_while_its_new_node_installs_the_driver(node_age, expected):
    node = make_gpu_node("new")
    node["metadata"]["creationTimestamp"] = format_time_ago(node_age)
    container = make_start_error_container(NO_DRIVER)
    daemon = make_workload_pod("nvidia-device-plugin-new", "new", container, age=300, kind="DaemonSet", gpus=0)
    harness = create_startup_harness(daemon)
    harness.put(NODES, node)
    assert list_states(harness) == [("gpu_runtime_failed", *expected)]


def test_a_young_pod_adds_no_series_to_a_confirmed_finding():
    container = make_start_error_container(NO_DRIVER)
    harness = create_startup_harness(
        make_workload_pod("x-0", "a", container, gpus=1), make_workload_pod("y-0", "a", container, age=AGE, gpus=1)
    )
    scrape = harness.scrape()
    assert scrape.get_label_values("gpustall_startup_stuck_pods", "workload") == {"x"}
    assert scrape.get_value("gpustall_startup_node_failing_workloads") == 1


def test_a_confirmed_finding_keeps_its_series_when_its_pod_is_replaced():
    container = make_waiting_container("ErrImagePull", NOT_FOUND)
    harness = create_startup_harness(old_pod := make_workload_pod("x-0", "a", container))
    harness.diagnose()
    harness.delete(PODS, old_pod)
    harness.put(PODS, make_workload_pod("x-1", "a", container, age=5))
    assert harness.scrape().get_value("gpustall_startup_blocking_pods") == 1


@pytest.mark.parametrize(
    "container",
    [
        make_waiting_container("ErrImagePull", NO_ROUTE),
        make_restarted_container(137, "OOMKilled", restarts=1, age=9, duration=9),
    ],
    ids=["pull error", "one OOM kill"],
)
def test_a_suspected_member_does_not_remove_the_series_of_a_confirmed_one(container):
    harness = create_startup_harness(
        make_workload_pod("llm-0", "a", container, age=AGE, **GANG),
        make_workload_pod("llm-1", "b", make_crashing_container(), **GANG),
    )
    assert harness.scrape().get_label_values("gpustall_startup_blocking_pods", "cause") == {"crash_loop"}


def test_an_unready_member_is_an_effect_of_the_member_that_cannot_start():
    harness = create_startup_harness(
        make_workload_pod("x-0", "a", UNREADY, age=AGE, **GANG),
        make_workload_pod("x-1", "b", make_waiting_container("ErrImagePull", NOT_FOUND), age=AGE, **GANG),
        events=[READINESS],
    )
    by_cause = {finding["cause"]: finding for finding in harness.get_findings()}
    assert by_cause["not_ready"]["caused_by"] == by_cause["image_not_found"]["id"]


@pytest.mark.parametrize(
    "message",
    [
        INIT_OOM,
        "container create failed: OOM: the memory limit could be too low",
        "set memory limit 1048576 too low; should be at least 12582912",
        "error setting cgroup config for procHooks process: unable to set memory limit to 4096 (current usage: 90112)",
    ],
)
@pytest.mark.parametrize("step", ["sandbox", "container", "Job"])
def test_a_memory_limit_that_is_too_low_to_start_is_out_of_memory(message, step):
    pod = {
        "sandbox": make_workload_pod("x-0", "a", CREATING),
        "container": make_workload_pod("x-0", "a", make_waiting_container("CreateContainerError", message)),
        "Job": make_workload_pod("x-0", "a", {"state": make_exit_state(128, "StartError", message)}, phase="Failed"),
    }[step]
    events = make_event_list("FailedCreatePodSandBox", message) if step == "sandbox" else []
    (finding,) = create_startup_harness(pod, events=events).get_findings()
    assert (finding["cause"], finding["node"]) == ("out_of_memory", "")
    assert "cannot start" in finding["summary"] and "kubectl logs" not in finding["remedy"]


@pytest.mark.parametrize(
    ("query", "cause"), [("?ns=r.example.com", "image_denied_or_missing"), ("", "image_unauthorized")]
)
def test_a_mirrors_refusal_does_not_show_that_credentials_are_wrong(query, cause):
    message = (
        f"unexpected status from HEAD request to https://m.example.com/v2/ml/train/manifests/1{query}: 403 Forbidden"
    )
    harness = create_startup_harness(make_workload_pod("x-0", "a", make_waiting_container("ErrImagePull", message)))
    assert list_states(harness) == [(cause, "stuck", False)]
