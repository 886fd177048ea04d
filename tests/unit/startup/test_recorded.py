"""Kubelet recordings, and clusters from public reports, give their expected causes with all collectors."""

import json

import pytest

from gpustall.collectors.startup.causes import CAUSES
from tests.support.doctor import get_findings, run_doctor
from tests.support.recordings import get_recording_path, list_recordings, read_recording

EXPECTED_RESULTS = json.loads(read_recording(get_recording_path("startup/answers.json")))
OWN_CAUSES = {cause.name for cause in CAUSES}
# Its description states that nothing in the API shows the hook, and that unknown is the best cause.
BEST_POSSIBLE = {"post-start-hangs": "unknown"}
# From each report's or scenario's description: the cause, the node if it is at fault, and a substring of the finding.
FIELD_EXPECTED = {
    "driver-image-not-found": ("image_not_found", "", "driver:550.54.14-amzn2"),
    "driver-too-old-hook": ("gpu_driver_too_old", "", "cuda>=12.8"),
    "driver-too-old-in-log": ("crash_loop", "", "code 1"),
    "evicted-while-downloading": ("evicted_repeatedly", "", "ephemeral-storage"),
    "fabric-manager-missing": ("init_failing", "gpu-1", "cuda-validation"),
    "kueue-finalizer-left": ("terminating_finalizer", "", "kueue.x-k8s.io/managed"),
    "plugin-driver-mismatch": ("gpu_runtime_failed", "gpu-1", "version mismatch"),
    "cni-sandbox": ("pod_network_failed", "", "SRIOV-CNI"),
    "crash-loop": ("crash_loop", "", "1 GPU"),
    "image-pull": ("image_not_found", "", "nosuch:v7"),
    "missing-secret": ("secret_missing", "", "Secret hf"),
    "terminating-holds-gpus": ("terminating_kill_failed", "gpu-real", "2 GPUs"),
    "volume-mount": ("configmap_missing", "", "train-config"),
}


def get_scenario_name(path):
    return path.name.partition(".json")[0]


def diagnose_scenario(scenario, *flags):
    return get_findings(
        f"--at={EXPECTED_RESULTS[scenario]['recorded_at']}",
        *flags,
        get_recording_path(f"startup/recordings/{scenario}.json"),
    )


def filter_startup_findings(findings):
    return [finding for finding in findings if finding["collector"] == "startup"]


def join_finding_text(finding):
    return " ".join([finding["summary"], *finding["evidence"]])


@pytest.mark.parametrize("scenario", [get_scenario_name(path) for path in list_recordings("startup/recordings/*.json")])
def test_a_recording_gives_its_cause_and_a_healthy_one_nothing(scenario):
    expected, findings = EXPECTED_RESULTS[scenario], diagnose_scenario(scenario)
    cause = BEST_POSSIBLE.get(scenario, expected["cause"])
    if cause == "none":
        assert findings == []
        return
    in_namespace = [
        finding for finding in filter_startup_findings(findings) if finding["namespace"] == expected["namespace"]
    ]
    assert [finding["cause"] for finding in in_namespace] == ([cause] if cause in OWN_CAUSES else [])
    assert not any(finding["suspected"] for finding in in_namespace)
    roots = [
        finding
        for finding in findings
        if not finding["caused_by"] and finding["namespace"] in ("", expected["namespace"])
    ]
    assert len(roots) == 1


@pytest.mark.parametrize(
    "path",
    [*list_recordings("field/scenes/*/cluster.json"), *list_recordings("field/reports/*/input.json")],
    ids=lambda path: path.parent.name,
)
def test_a_field_report_gives_its_root_cause(path):
    findings = get_findings(path)
    if path.parent.name not in FIELD_EXPECTED:
        assert filter_startup_findings(findings) == []
        return
    cause, node, expected_text = FIELD_EXPECTED[path.parent.name]
    (root,) = [finding for finding in findings if not finding["caused_by"]]
    assert (root["collector"], root["cause"], root["node"]) == ("startup", cause, node)
    assert expected_text in join_finding_text(root)


@pytest.mark.parametrize(
    "scenarios",
    [
        ("image-not-found", "image-not-found-at-retry"),
        ("liveness-kills", "liveness-kills-while-ready"),
        ("start-driver-not-loaded", "start-driver-not-loaded-at-retry"),
    ],
    ids=lambda scenarios: scenarios[0],
)
def test_one_pod_keeps_its_finding_as_its_state_alternates(scenarios):
    first, second = (
        [(finding["id"], finding["summary"]) for finding in diagnose_scenario(scenario)] for scenario in scenarios
    )
    assert first and first == second


@pytest.mark.parametrize("scenario", ["terminating-node-dead", "node-lost-pod-running", "node-network-not-ready"])
def test_pods_on_a_node_that_is_down_are_linked_to_the_node(scenario):
    by_collector = {finding["collector"]: finding for finding in diagnose_scenario(scenario)}
    assert by_collector["startup"]["caused_by"] == by_collector["capacity"]["id"]


@pytest.mark.parametrize(
    ("scenario", "expected_text"),
    [
        ("image-pull-secret-missing", "imagePullSecret regcred does not exist"),
        ("image-pull-queued", "risk-lab/worker began its pull earlier"),
        ("secret-volume-missing", "Secret hf-token"),
        ("terminating-finalizer", "example.com/cleanup"),
        ("volume-multi-attach", "already used by pod(s) holder"),
        ("post-start-hangs", "postStart hook"),
    ],
)
def test_the_finding_names_the_expected_cause(scenario, expected_text):
    assert expected_text in " ".join(map(join_finding_text, filter_startup_findings(diagnose_scenario(scenario))))


@pytest.mark.parametrize("scenario", ["secret-volume-missing", "image-not-found-kubelet-1.29", "sandbox-no-ip"])
def test_without_events_the_pod_is_reported_and_the_gap_is_named(scenario):
    listing = json.loads(read_recording(get_recording_path(f"startup/recordings/{scenario}.json")))
    listing["items"] = [item for item in listing["items"] if item["kind"] != "Event"]
    (finding,) = get_findings(f"--at={EXPECTED_RESULTS[scenario]['recorded_at']}", "-", stdin=json.dumps(listing))
    assert finding["cause"] == "unknown" and "Events were not read" in join_finding_text(finding)


def test_a_young_pods_error_is_only_suspected():
    path = get_recording_path("startup/recordings/start-driver-not-loaded.json")
    (finding,) = get_findings("--at=2026-12-25T18:01:00Z", path)
    assert (finding["cause"], finding["outlook"], finding["suspected"]) == ("gpu_runtime_failed", "unknown", True)


@pytest.mark.parametrize("scenario", ["terminating-unkillable", "terminating-node-dead", "start-driver-not-loaded"])
def test_a_remedy_inspects_first_and_states_a_condition_for_each_harmful_step(scenario):
    (finding,) = filter_startup_findings(diagnose_scenario(scenario))
    harmful = [
        step for step in finding["steps"] if any(w in step["command"] for w in (" drain ", " taint ", "--force"))
    ]
    assert harmful and finding["steps"][0] not in harmful
    assert all(step["text"].startswith(("If ", "Only if ")) for step in harmful)
    assert "kubectl edit" not in finding["remedy"]


def test_doctor_fails_on_a_pod_that_cannot_start():
    assert run_doctor(get_recording_path("field/scenes/cni-sandbox/cluster.json")).exit_code == 1
