"""The startup and scheduling collectors agree on whether a pod is stalled."""

import pytest

from gpustall.collectors.scheduling.collector import SchedulingCollector
from tests.support.builders import make_running_state, make_unschedulable_status
from tests.support.startup_builders import (
    create_startup_harness,
    format_time_ago,
    make_crashing_container,
    make_exit_state,
    make_restarted_container,
    make_waiting_container,
    make_workload_pod,
)

DAY = 86400


def make_old_pod(container, changed_age):
    """Returns a 30-day-old pod whose Ready condition changed `changed_age` seconds ago."""
    pod = make_workload_pod("llm-0", "a", container, age=30 * DAY, kind="Job")
    pod["status"]["conditions"][0]["lastTransitionTime"] = format_time_ago(changed_age)
    pod["spec"]["containers"][0]["startupProbe"] = {"periodSeconds": 10, "failureThreshold": 60}
    return pod


def get_outlooks(holder):
    """Returns each finding's outlook by cause, with a second pod that waits for the GPUs of `holder`."""
    queued = make_workload_pod("train-0", "", gpus=1)
    message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    queued["status"] = make_unschedulable_status(message, since=format_time_ago(900))
    harness = create_startup_harness(holder, queued, collectors=[SchedulingCollector], nodes="a")
    return {finding["cause"]: finding["outlook"] for finding in harness.get_findings()}


@pytest.mark.parametrize(
    ("container", "changed_age"),
    [
        (make_restarted_container(restarts=3, age=20, duration=10 * DAY, ready=False) | {"started": False}, 21),
        (make_restarted_container(137, "OOMKilled", restarts=1, age=20, duration=10 * DAY), 10),
        (make_restarted_container(restarts=3, age=720, duration=5), 720),
        (make_waiting_container() | {"lastState": make_exit_state(age=5, duration=30 * DAY)}, 5),
        (make_crashing_container(restarts=1, age=5, duration=30 * DAY), 5),
        ({"state": make_running_state(format_time_ago(20)), "started": False}, 20),
    ],
    ids=["restart after a long run", "one OOM kill", "recovered", "being recreated", "first back-off", "starting"],
)
def test_an_old_pod_that_restarts_normally_is_not_stalled(container, changed_age):
    assert get_outlooks(make_old_pod(container, changed_age)).keys() == {"insufficient_gpu"}
    assert get_outlooks(make_old_pod(container, changed_age))["insufficient_gpu"] != "stuck"


@pytest.mark.parametrize(
    "container",
    [make_crashing_container(), make_restarted_container(restarts=6, age=10, duration=5)],
    ids=["in back-off", "between exits"],
)
def test_a_crash_loop_is_stalled_for_both_collectors(container):
    assert get_outlooks(make_old_pod(container, 10)) == {"crash_loop": "stuck", "insufficient_gpu": "stuck"}


def test_a_new_pod_with_an_invalid_image_name_is_stuck_at_once():
    pod = make_workload_pod("llm-0", "a", make_waiting_container("InvalidImageName"), age=60)
    harness = create_startup_harness(pod)
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == ("image_name_invalid", "stuck", True)
    assert "gpustall_startup_stuck_pods" not in harness.scrape().names
