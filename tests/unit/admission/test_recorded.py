"""Recordings of real kubelets, and messages from public reports, give their expected causes."""

import csv
import io
import json

import pytest

from gpustall.analysis.rejections import classify_rejection
from gpustall.collectors.admission.causes import CAUSES
from gpustall.domain.pods import PODS
from tests.support.admission_builders import create_admission_harness, make_gpu_node
from tests.support.harness import parse_timestamp
from tests.support.recordings import get_recording_path, list_recordings, read_recording

CASES = [
    pytest.param(case, id=f"{case['version']}-{case['case']}")
    for path in list_recordings("kubernetes/recordings/kubelet-*.json")
    for case in json.loads(read_recording(path))["cases"]
]
# The reports are labelled in prose. These are the words of each label that name its cause.
FIELD_MEANINGS = {
    "NVML would not initialise": "nvml_init",
    "no healthy": "no_healthy_devices",
    "scheduler and kubelet disagree": "devices_unavailable",
    "handover": "device_plugin_error",
    "lost its connection to the device plugin": "device_plugin_error",
    "sharing plugin could not read": "device_plugin_error",
    "Topology Manager": "topology_affinity",
    "millicores short": "insufficient_cpu",
    "nothing to preempt": "critical_pod_no_room",
    "labels did not satisfy": "node_affinity",
}


def parse_expected_causes(label):
    names = label.replace("out_of_pods", "too_many_pods").replace("out_of_", "insufficient_").split("+")
    return {None if name == "none" else name for name in names}


@pytest.mark.parametrize("is_continuous", [True, False], ids=["watched", "one look"])
@pytest.mark.parametrize("case", CASES)
def test_a_recorded_pod_gives_its_cause(case, is_continuous):
    pod = case["pod"]
    name, created = pod["spec"]["nodeName"], parse_timestamp(pod["metadata"]["creationTimestamp"])
    now = created + (121 if case["cause"] == "admission_stuck" else 30)
    harness = create_admission_harness(
        pod, nodes=[make_gpu_node(name, since=created - 3600)], now=now, is_continuous=is_continuous
    )

    findings, scrape = harness.get_findings(), harness.scrape()

    if case["cause"] == "none":
        assert not findings
        assert "gpustall_admission_rejected_pods" not in scrape.names
        return
    (finding,) = findings
    assert finding["cause"] in parse_expected_causes(case["cause"])
    assert (finding["node"], finding["count"]) == (name, 1)
    assert finding["objects"] == [f"Pod/{pod['metadata']['namespace']}/{pod['metadata']['name']}"]
    if case["cause"] != "admission_stuck":
        labels = {"node": name, "reason": pod["status"]["reason"], "cause": finding["cause"]}
        assert scrape.get_value("gpustall_admission_rejected_pods", **labels) == 1
    if pod["status"].get("reason") == "UnexpectedAdmissionError":
        assert finding["resource"] == "nvidia.com/gpu"


def test_every_kubelet_row_of_the_message_table_gives_its_cause():
    text = read_recording(get_recording_path("kubernetes/messages.tsv")).decode()
    table = csv.DictReader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE)
    rows = [row for row in table if row["source_kind"] == "kubelet"]
    assert len(rows) > 50
    for row in rows:
        rejection = classify_rejection(row["reason"], row["message"])
        assert (rejection and rejection.cause) in parse_expected_causes(row["cause"]), row
        assert rejection is None or CAUSES.get_cause(rejection.cause)


def test_every_public_report_gives_its_cause():
    cases = [json.loads(line) for line in read_recording(get_recording_path("field/cases.jsonl")).splitlines()]
    cases = [case for case in cases if case["kind"] == "admission"]
    assert len(cases) >= 12
    for case in cases:
        rejection = classify_rejection(case["input"]["reason"], case["input"]["message"])
        expected_causes = {
            cause for phrase, cause in FIELD_MEANINGS.items() if phrase.lower() in case["meaning"].lower()
        }
        assert rejection.cause in expected_causes, case
        if "/" in rejection.resource:
            assert rejection.resource in case["meaning"]


@pytest.mark.parametrize("path", list_recordings("kubernetes/recordings/statefulset-failed-watch-*.json"))
def test_a_statefulsets_recorded_watch_counts_each_uid_once_and_its_finding_holds_still(path):
    events = json.loads(read_recording(path))
    first = events[0]["object"]
    harness = create_admission_harness(
        nodes=[make_gpu_node(first["spec"]["nodeName"])], now=parse_timestamp(first["metadata"]["creationTimestamp"])
    )
    finding_variants = set()
    for event in events:
        harness.put(PODS, event["object"])
        if event["type"] == "DELETED":
            harness.delete(PODS, event["object"])
        (finding,) = harness.get_findings()
        finding_variants.add(
            (finding["id"], finding["severity"], finding["workload"], finding["resource"], *finding["objects"])
        )

    scrape = harness.scrape()
    uids = {event["object"]["metadata"]["uid"] for event in events}
    assert scrape.get_value("gpustall_admission_rejections_total", cause="nvml_init") == len(uids)
    assert "gpustall_admission_rejected_pods" not in scrape.names
    assert len(finding_variants) == 1
