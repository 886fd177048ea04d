"""Public reports and recorded clusters, compared with the expected result of each."""

import json

import pytest

from tests.support.builders import GPU
from tests.support.doctor import get_findings, run_doctor
from tests.support.recordings import get_recording_path, list_recordings, read_recording
from tests.support.scheduling_builders import format_unschedulable_message, join_commands, make_pending_pod
from tests.support.scrape import Scrape

# Half an hour after the reports' pods were created.
LATER = "--at=2026-01-05T10:30:00Z"
QUEUEING = json.loads(read_recording(get_recording_path("queueing/answers.json")))
STARTUP = json.loads(read_recording(get_recording_path("startup/answers.json")))


def diagnose_file(path, *flags):
    """Returns the only scheduling finding, with its shortage and the finding that causes it."""
    by_id = {finding["id"]: finding for finding in get_findings(*flags, path)}
    (finding,) = (finding for finding in by_id.values() if finding["collector"] == "scheduling")
    scrape = Scrape(run_doctor("--output=metrics", *flags, path).stdout_bytes)
    (shortage,) = scrape.get_label_values("gpustall_unschedulable_pods", "shortage")
    return finding | {"shortage": shortage, "parent": by_id.get(finding["caused_by"])}


def diagnose_report(name, file="input.json"):
    finding = diagnose_file(get_recording_path(f"field/reports/{name}/{file}"), LATER)
    subject = json.loads(read_recording(get_recording_path(f"field/reports/{name}/answer.json")))["subject"]
    # Where the report is about a node or its daemon, the waiting pod is only a symptom.
    assert subject in finding["objects"] or not subject.startswith("Pod/ml/")
    return finding


@pytest.mark.parametrize(
    ("name", "cause", "outlook", "expected_text"),
    [
        ("rollout-deadlock", "rollout_deadlock", "stuck", "Recreate"),
        ("scheduler-name-typo", "no_scheduler", "stuck", "nearest real name is volcano"),
        ("volcano-hides-missing-claim", "volume_missing", "stuck", "PersistentVolumeClaim dataset"),
        ("volcano-vgpu-memory-zero", "insufficient_gpu", "stuck", "none allocatable on gpu-1"),
        ("extender-unreachable", "unknown", "stuck", "extender at http://127.0.0.1:32766"),
        ("hami-node-lock", "bind_failed", "stuck", "lock"),
        ("hami-privileged-pod", "insufficient_gpu", "stuck", "schedulerName to hami-scheduler"),
        ("hami-node-not-labelled", "unknown", "unknown", "fits on a10-1, a10-2"),
        ("hami-more-shares-than-cards", "unknown", "unknown", "fits on gpu-1"),
        ("kai-denies-mig-that-exists", "unknown", "unknown", "fits on gpu-1"),
    ],
)
def test_a_report_gives_its_cause(name, cause, outlook, expected_text):
    finding = diagnose_report(name)
    assert (finding["cause"], finding["outlook"], finding["severity"]) == (cause, outlook, "warning")
    assert expected_text in " ".join([finding["summary"], *finding["evidence"], finding["remedy"]])


def assert_attributed_to_nodes(finding, nodes, *, has_busy_node):
    assert finding["outlook"] == ("queued" if has_busy_node else "stuck")
    assert finding["parent"]["collector"] == "capacity"
    assert set(finding["parent"]["objects"]) <= {f"Node//{node}" for node in nodes}
    assert all(node in finding["summary"] for node in nodes)
    assert not {"patch", "taint", "uncordon"} & set(join_commands(finding).split())


@pytest.mark.parametrize(
    ("name", "file", "shortage"),
    [
        ("one-gpu-unhealthy", "input.json", "unavailable"),
        ("one-gpu-unhealthy", "variant-only-node.json", "unavailable"),
        ("driver-image-not-found", "input.json", "unavailable"),
        ("plugin-driver-mismatch", "input.json", "unavailable"),
        ("installer-does-not-tolerate-taint", "input.json", "unavailable"),
        ("cordoned-for-xid", "input.json", ""),
    ],
)
def test_a_report_of_a_broken_node_is_attributed_to_the_node(name, file, shortage):
    finding = diagnose_report(name, file)
    assert finding["shortage"] == shortage
    assert_attributed_to_nodes(finding, ["gpu-1"], has_busy_node=(name, file) == ("one-gpu-unhealthy", "input.json"))


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("dead-device-plugins", ["npm-1", "npm-2", "npm-3"]),
        ("health-taint", ["xid-0"]),
        ("seven-of-eight-gpus", ["gpu-real"]),
    ],
)
def test_a_scenario_with_a_broken_node_is_attributed_to_the_node(name, nodes):
    finding = diagnose_file(get_recording_path(f"field/scenes/{name}/cluster.json"))
    assert finding["shortage"] == "unavailable"
    assert_attributed_to_nodes(finding, nodes, has_busy_node=name == "dead-device-plugins")


@pytest.mark.parametrize("name", ["image-pull", "missing-secret", "terminating-holds-gpus"])
def test_a_pod_that_needs_the_gpus_of_a_scenarios_stuck_pod_is_linked_to_it(name, tmp_path):
    cluster = json.loads(read_recording(get_recording_path(f"field/scenes/{name}/cluster.json")))
    (stuck,) = (item["metadata"] for item in cluster["items"] if item["kind"] == "Pod")
    waiting = make_pending_pod(
        "p",
        format_unschedulable_message(1, f"1 Insufficient {GPU}"),
        requests={GPU: 8},
        created=stuck["creationTimestamp"],
    )
    cluster["items"].append(waiting)
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    finding = diagnose_file(tmp_path / "cluster.json", "--at=2026-12-25T19:00:00Z")
    assert (finding["shortage"], finding["outlook"]) == ("held", "stuck")
    assert finding["parent"]["collector"] == "startup"
    assert f"Pod/{stuck['namespace']}/{stuck['name']}" in finding["parent"]["objects"]


# The outlook and shortage that each recorded cause implies.
DRA_EXPECTED = {
    "dra_devices_in_use": ("queued", "full"),
    "dra_request_too_large": ("stuck", "too_large"),
    "dra_no_matching_device": ("stuck", ""),
    "dra_class_missing": ("stuck", ""),
    "dra_claim_missing": ("stuck", ""),
    "dra_selector_error": ("stuck", ""),
    "quota_too_small": ("stuck", ""),
}
DRA_SUMMARIES = {
    "dra-devices-in-use": "needs 4 devices of class gpu.nvidia.com on one node. 2 are free",
    "dra-request-too-large": "needs 9 devices of class gpu.nvidia.com, and the largest eligible node has 8",
    "dra-driver-publishes-nothing": "gpu.amd.com publishes no devices",
    "dra-selector-matches-nothing": "no device matches",
    "dra-selector-error": "no such key: product",
    "dra-class-missing": "DeviceClass mig.nvidia.com does not exist",
    "dra-template-missing": "one-gpu",
    "dra-claim-over-quota": "quota",
}


@pytest.mark.parametrize("name", DRA_SUMMARIES)
def test_a_dra_recording_gives_its_expected_result(name):
    expected_result = QUEUEING[name]
    finding = diagnose_file(
        get_recording_path(f"queueing/recordings/{name}.json"), f"--at={expected_result['recorded_at']}"
    )
    expected = DRA_EXPECTED[expected_result["cause"]]
    assert (finding["cause"], finding["outlook"], finding["shortage"]) == ("dra", *expected)
    assert DRA_SUMMARIES[name] in finding["summary"]


def test_a_job_that_kueue_admitted_against_gpus_that_no_node_has_is_the_schedulers():
    expected_result = QUEUEING["kueue-admitted-pods-unschedulable"]
    path = get_recording_path("queueing/recordings/kueue-admitted-pods-unschedulable.json")
    finding = diagnose_file(path, f"--at={expected_result['recorded_at']}")
    assert (finding["cause"], finding["shortage"]) == (expected_result["cause"], "too_large")


@pytest.mark.parametrize(
    "path",
    [*list_recordings("startup/recordings/*.json"), *list_recordings("queueing/recordings/healthy-*.json")],
    ids=lambda path: path.name,
)
def test_pods_that_have_a_node_are_not_the_schedulers(path):
    expected_results = STARTUP if "startup" in path.parts else QUEUEING
    timestamp = expected_results[path.name.partition(".json")[0]]["recorded_at"]
    assert [
        finding for finding in get_findings(f"--at={timestamp}", path) if finding["collector"] == "scheduling"
    ] == []
