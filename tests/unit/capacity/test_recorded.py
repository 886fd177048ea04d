"""Recordings of a real kubelet, and clusters from public reports, give their expected causes."""

import json
import re

import pytest

from gpustall.collectors.capacity.causes import CAUSES
from tests.support.doctor import get_findings
from tests.support.recordings import get_recording_path, list_recordings, read_recording

EXPECTED_RESULTS = json.loads(read_recording(get_recording_path("startup/answers.json")))
OWN_CAUSES = {cause.name for cause in CAUSES}
# The expected results of these scenarios are about their pods. Their descriptions also say that the node is down.
NODE_IS_DOWN = {"node-lost-pod-running", "terminating-node-dead", "node-network-not-ready"}
ONE_GPU_LOST = {"node-gpu-missing", "node-gpu-one-unhealthy"}
# From the description of each scenario or report. In all the others, every node offers its GPUs.
FIELD_EXPECTED = {
    "dead-device-plugins": {(f"npm-{index}", "gpus_not_advertised", 8) for index in (1, 2, 3)}
    | {("", "gpus_not_advertised", 0)},
    "health-taint": {("xid-0", "node_unhealthy", 8)},
    "seven-of-eight-gpus": {("gpu-real", "gpus_unallocatable", 1)},
    "seven-of-eight-no-waiter": {("gpu-real", "gpus_unallocatable", 1)},
    "cordoned-for-xid": {("gpu-1", "node_unhealthy", 8)},
    "one-gpu-unhealthy": {("gpu-1", "gpus_unallocatable", 1)},
    "volcano-places-on-unhealthy-gpu": {("gpu-1", "gpus_unallocatable", 1)},
    # Nothing in these says how many GPUs the node has.
    "driver-image-not-found": {("gpu-1", "gpus_not_advertised", 0)},
    "plugin-driver-mismatch": {("gpu-1", "gpus_not_advertised", 0)},
    "installer-does-not-tolerate-taint": {("gpu-1", "gpus_not_advertised", 0)},
}


def get_capacity_findings(path, *flags):
    return [finding for finding in get_findings(*flags, path) if finding["collector"] == "capacity"]


def parse_gpu_count(finding):
    """Returns the GPU count in the summary. The key `gpus` excludes the GPUs that running pods still use."""
    count = re.match(r"(?:All )?(\d+) (?:of|GPUs) ", finding["summary"])
    return int(count[1]) if count else 0


@pytest.mark.parametrize("path", list_recordings("startup/recordings/*.json"), ids=lambda path: path.name)
def test_a_recording_gives_its_cause_or_nothing(path):
    scenario = path.name.partition(".json")[0]
    expected_result = EXPECTED_RESULTS[scenario]
    cause = "node_not_ready" if scenario in NODE_IS_DOWN else expected_result["cause"]
    expected = [(cause, 1 if scenario in ONE_GPU_LOST else 8)] if cause in OWN_CAUSES - {"unknown"} else []
    findings = get_capacity_findings(path, f"--at={expected_result['recorded_at']}")
    assert [(finding["cause"], parse_gpu_count(finding)) for finding in findings] == expected


@pytest.mark.parametrize(
    "path",
    [*list_recordings("field/scenes/*/cluster.json"), *list_recordings("field/reports/*/input.json")],
    ids=lambda path: path.parent.name,
)
def test_a_field_report_gives_its_nodes_and_causes(path):
    actual = {(finding["node"], finding["cause"], parse_gpu_count(finding)) for finding in get_capacity_findings(path)}
    assert actual == FIELD_EXPECTED.get(path.parent.name, set())


@pytest.mark.parametrize(
    ("report", "phrases"),
    [
        ("cordoned-for-xid", ["XID 31", "cordon-by=NVSentinel"]),
        (
            "driver-image-not-found",
            ["driver pod gpu-operator/nvidia-driver-daemonset-p5w8h", "ImagePullBackOff", "driver:550.54.14-amzn2"],
        ),
        (
            "plugin-driver-mismatch",
            ["device plugin pod kube-system/nvidia-device-plugin-daemonset-k9d3s", "driver/library version mismatch"],
        ),
        ("installer-does-not-tolerate-taint", ["no device plugin pod", "dedicated=lab:NoSchedule"]),
    ],
)
def test_the_finding_names_the_reported_cause(report, phrases):
    (finding,) = get_capacity_findings(get_recording_path(f"field/reports/{report}/input.json"))
    text = " ".join([finding["summary"], *finding["evidence"]])
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize("report", ["driver-image-not-found", "plugin-driver-mismatch"])
def test_the_pod_in_the_public_report_is_the_root_cause(report):
    subject = json.loads(read_recording(get_recording_path(f"field/reports/{report}/answer.json")))["subject"]
    by_id = {
        finding["id"]: finding for finding in get_findings(get_recording_path(f"field/reports/{report}/input.json"))
    }
    (lost,) = (finding for finding in by_id.values() if finding["collector"] == "capacity")
    root = by_id[lost["caused_by"]]
    assert subject in root["objects"] and root["caused_by"] is None
