"""A cause stays steady while a pod's state alternates, follows its Events, and ends with the fault."""

import pytest

from gpustall.collectors.startup import collector
from gpustall.core.sources import SourceState
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.workloads import JOBS
from tests.support.builders import make_condition, make_running_state
from tests.support.startup_builders import (
    IMAGE,
    NO_DRIVER,
    NOT_FOUND,
    create_startup_harness,
    format_time_ago,
    list_cause_locations,
    make_crashing_container,
    make_exit_state,
    make_gpu_node,
    make_pod_event,
    make_waiting_container,
    make_workload_pod,
)

NO_SECRET = 'MountVolume.SetUp failed for volume "data" : secret "token" not found'
MULTI_ATTACH = 'Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) old'


def list_causes(harness):
    return [cause for cause, _ in list_cause_locations(harness)]


def test_the_pull_error_outlasts_an_old_kubelets_back_off_without_events():
    harness = create_startup_harness(
        make_workload_pod("x-0", "a", make_waiting_container("ErrImagePull", NOT_FOUND)), events=None
    )
    harness.fail(EVENTS, SourceState.FORBIDDEN)
    before = harness.get_findings()
    harness.put(
        PODS,
        make_workload_pod("x-0", "a", make_waiting_container("ImagePullBackOff", f'Back-off pulling image "{IMAGE}"')),
    )
    assert list_causes(harness) == ["image_not_found"] and harness.get_findings() == before

    harness.put(
        PODS,
        make_workload_pod(
            "x-0", "a", make_waiting_container("ImagePullBackOff", 'Back-off pulling image "r.example.com/other:2"')
        ),
    )
    assert list_causes(harness) == ["unknown"]


def test_probe_kills_outlast_their_event():
    probe = make_pod_event("x-0", "Unhealthy", "Liveness probe failed: timeout")
    harness = create_startup_harness(make_workload_pod("x-0", "a", make_crashing_container(137)), events=[probe])
    assert list_causes(harness) == ["probe_kills"]
    harness.delete(EVENTS, probe)
    harness.put(PODS, make_workload_pod("x-0", "a", make_crashing_container(137, restarts=7)))
    assert list_causes(harness) == ["probe_kills"]
    harness.put(PODS, make_workload_pod("x-0", "a", make_crashing_container(1, restarts=8)))
    assert list_causes(harness) == ["crash_loop"]


@pytest.mark.parametrize(("duration", "cause"), [(20, "crash_loop"), (300, "probe_kills")])
def test_a_startup_probe_kills_only_at_the_end_of_its_budget(duration, cause):
    killed = make_workload_pod("x-0", "a", make_crashing_container(137, duration=duration))
    killed["spec"]["containers"][0]["startupProbe"] = {"periodSeconds": 10, "failureThreshold": 30}
    assert list_causes(
        create_startup_harness(killed, events=[make_pod_event("x-0", "Unhealthy", "Startup probe failed: refused")])
    ) == [cause]


def test_a_crash_loop_ends_once_the_container_stays_up():
    running = {
        "ready": True,
        "restartCount": 6,
        "state": make_running_state(format_time_ago(0)),
        "lastState": make_exit_state(),
    }
    harness = create_startup_harness(make_workload_pod("x-0", "a", running))
    harness.clock.advance(200)
    assert list_causes(harness) == ["crash_loop"]
    harness.clock.advance(60)
    assert list_causes(harness) == []


def test_one_crash_of_an_old_pod_is_no_finding():
    old = make_workload_pod("x-0", "a", make_crashing_container(restarts=9, duration=80000, age=5), age=900000)
    old["status"]["conditions"][0]["lastTransitionTime"] = format_time_ago(5)
    assert list_causes(create_startup_harness(old)) == []


def test_an_old_pods_crash_loop_is_not_dated_from_its_creation():
    (finding,) = create_startup_harness(
        make_workload_pod("x-0", "a", make_crashing_container(), age=900000)
    ).get_findings()
    assert format_time_ago(3600) < finding["since"] < format_time_ago(60)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([make_pod_event("x-0", "FailedMount", NO_SECRET)], "secret_missing"),
        ([make_pod_event("x-0", "FailedMount", NO_SECRET, uid="an earlier pod")], "unknown"),
        ([make_pod_event("x-0", "FailedMount", NO_SECRET, 2400)], "unknown"),
        (
            [
                make_pod_event("x-0", "FailedMount", NO_SECRET, 800),
                make_pod_event("x-0", "Pulled", "Pulled", 700, "Normal"),
            ],
            "unknown",
        ),
        (
            [
                make_pod_event("x-0", "FailedMount", NO_SECRET, 800),
                make_pod_event("x-0", "Pulling", "P", 700, "Normal"),
            ],
            "image_pulling",
        ),
        ([make_pod_event("x-0", "SomethingNew", "the flux capacitor is empty")], "unknown"),
        (
            [
                make_pod_event("x-0", "FailedAttachVolume", MULTI_ATTACH, 2900),
                make_pod_event(
                    "x-0", "FailedMount", "Unable to attach or mount volumes: timed out waiting for the condition"
                ),
            ],
            "volume_in_use_elsewhere",
        ),
        (
            [
                make_pod_event("x-0", "FailedAttachVolume", MULTI_ATTACH, 2900),
                make_pod_event("x-0", "SuccessfulAttachVolume", 'Attach succeeded for volume "pvc-1"', 800, "Normal"),
            ],
            "unknown",
        ),
    ],
)
def test_only_a_current_event_explains_a_pod(events, cause):
    assert list_causes(
        create_startup_harness(make_workload_pod("x-0", "a", make_waiting_container(), age=3000), events=events)
    ) == [cause]


@pytest.mark.parametrize(
    ("container", "events"),
    [
        (make_waiting_container(), [make_pod_event("x-0", "SomethingNew", "the flux capacitor is empty")]),
        (make_waiting_container("FluxError", "the flux capacitor is empty"), []),
        (make_waiting_container("ErrImagePull", "the flux capacitor is empty"), []),
    ],
)
def test_what_is_not_recognised_is_quoted(container, events):
    (finding,) = create_startup_harness(make_workload_pod("x-0", "a", container), events=events).get_findings()
    assert finding["cause"] == "unknown" and "the flux capacitor is empty" in finding["evidence"][0]


def test_a_late_event_changes_the_cause_and_a_running_pod_ends_it():
    harness = create_startup_harness(make_workload_pod("x-0", "a", make_waiting_container()))
    assert list_causes(harness) == ["unknown"]
    harness.put(EVENTS, make_pod_event("x-0", "FailedMount", NO_SECRET))
    assert list_causes(harness) == ["secret_missing"]
    harness.put(PODS, make_workload_pod("x-0", "a"))
    assert list_causes(harness) == [] and harness.scrape().get_value("gpustall_startup_affected_pods") == 0


def test_a_dead_node_explains_its_pods_and_leaves_out_daemons():
    harness = create_startup_harness(
        make_workload_pod("x-0", "a", make_crashing_container()),
        make_workload_pod("agent-a", "a", make_crashing_container(), kind="DaemonSet"),
    )
    harness.put(NODES, make_gpu_node("a", "Unknown"))
    assert [(finding["cause"], finding["count"]) for finding in harness.get_findings()] == [("node_lost", 1)]


def make_failed_pod(number, exit_age, *args, age=None, reason=""):
    state = {"state": make_exit_state(*args, age=exit_age)}
    pod = make_workload_pod(f"x-{number}", "a", state, age=age or exit_age + 30, kind="Job", phase="Failed")
    pod["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
    pod["status"]["reason"] = reason
    return pod


def test_evictions_count_when_they_follow_one_another():
    assert (
        list_causes(
            create_startup_harness(*(make_failed_pod(n, 100, 137, age=5000, reason="Evicted") for n in range(5)))
        )
        == []
    )
    harness = create_startup_harness(*(make_failed_pod(n, 100 + 600 * n, 137, reason="Evicted") for n in range(3)))
    assert list_causes(harness) == ["evicted_repeatedly"]
    harness.clock.advance(1800)
    assert list_causes(harness) == []


def test_a_jobs_oom_kills_end_with_the_job():
    harness = create_startup_harness(*(make_failed_pod(n, 100 + 200 * n, 137, "OOMKilled") for n in range(3)))
    assert list_causes(harness) == ["out_of_memory"]
    status = {"conditions": [make_condition("Failed")]}
    harness.put(JOBS, {"metadata": {"name": "x", "namespace": "ml"}, "spec": {}, "status": status})
    assert list_causes(harness) == []


@pytest.mark.parametrize(("retry_on", "expected"), [("a", []), ("b", ["gpu_runtime_failed"])])
def test_only_a_retry_on_the_same_node_clears_it(retry_on, expected):
    first = make_failed_pod(0, 100, 128, "StartError", NO_DRIVER)
    retry = make_workload_pod("x-1", retry_on, age=50, ownerReferences=first["metadata"]["ownerReferences"])
    assert list_causes(create_startup_harness(first, retry)) == expected


def test_a_repeated_event_keeps_the_finding_as_it_is():
    def make_sandbox_event(digit, age):
        return make_pod_event(
            "x-0", "FailedCreatePodSandBox", f'failed to setup network for sandbox "{digit * 64}"', age
        )

    harness = create_startup_harness(
        make_workload_pod("x-0", "a", make_waiting_container()), events=[make_sandbox_event("1", 40)]
    )
    before = harness.get_findings()
    harness.put(EVENTS, make_sandbox_event("2", 20))
    assert list_causes(harness) == ["pod_network_failed"] and harness.get_findings() == before


def test_only_the_pod_that_an_event_is_about_is_diagnosed_again(monkeypatch):
    healthy = [make_workload_pod(f"ok-{number}", "b") for number in range(200)]
    harness = create_startup_harness(
        *healthy, *(make_workload_pod(f"x-{number}", "a", make_waiting_container()) for number in range(50))
    )
    diagnosed, original = [], collector.PodFailureClassifier
    monkeypatch.setattr(
        collector, "PodFailureClassifier", lambda pod, *args: diagnosed.append(pod.name) or original(pod, *args)
    )
    harness.diagnose()
    assert sorted(diagnosed) == sorted(f"x-{number}" for number in range(50))
    diagnosed.clear()
    harness.put(
        EVENTS, make_pod_event("x-7", "FailedMount", NO_SECRET), make_pod_event("ok-1", "FailedMount", NO_SECRET)
    )
    harness.diagnose()
    assert diagnosed == ["x-7"]
