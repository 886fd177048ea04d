"""Text that a workload wrote is shown only by a single run, and no collector can publish a credential."""

import copy
import json
import logging

import msgspec
import pytest

from gpustall.analysis.errors import classify_text
from gpustall.cli.cluster import COLLECTOR_TYPES
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.startup.collector import StartupCollector
from gpustall.core.logging import LogSettings, configure_logging
from gpustall.core.metrics import declare_gauge
from gpustall.core.text import command
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.doctor.sanitization import redact_file, sanitize_object
from gpustall.domain.custom_objects import WireCustom, convert_custom_object
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Severity, Step
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.workload_text import strip_event_workload_text
from gpustall.engine.filters import FindingFilter
from gpustall.why.states import get_object_status
from tests.support.harness import CollectorHarness, group_by_kind
from tests.support.startup_builders import (
    NOW,
    format_time_ago,
    make_crashing_container,
    make_gpu_node,
    make_pod_event,
    make_running_state,
    make_waiting_container,
    make_workload_pod,
)

PRIVATE = "patient-4711"
SECRET = "hunter2"
HOOK_ERROR = (
    f'Exec lifecycle hook ([register {PRIVATE}]) for Container "main" in Pod "x-0_ml(1)" failed - error: '
    f"command 'register {PRIVATE}' exited with 7: {PRIVATE}, message: \"{PRIVATE}\""
)
QUOTA_ERROR = 'pods "x-0" is forbidden: exceeded quota: q, requested: pods=1, used: pods=1, limited: pods=1'


def make_objects(container, *events, **options):
    pod = make_workload_pod("x-0", "a", container, age=7200, **options)
    return [make_gpu_node("a"), pod, *(make_pod_event("x-0", reason, message) for reason, message in events)]


def make_failing_plugins(node_names, message=PRIVATE):
    """Returns nodes with no allocatable GPUs, each with a device plugin that crashes."""
    objects = []
    for name in node_names:
        node = make_gpu_node(name)
        node["status"]["allocatable"]["nvidia.com/gpu"] = "0"
        container = make_crashing_container(1, "Error", message)
        objects += node, make_workload_pod(f"nvidia-device-plugin-{name}", name, container, gpus=0, kind="DaemonSet")
    return objects


UNREADY = {"started": True, "state": make_running_state(format_time_ago(7200))}
CASES = {
    "termination_message": make_objects(make_crashing_container(1, "Error", f"{PRIVATE} password={SECRET}")),
    "oom_kill": make_objects(make_crashing_container(137, "OOMKilled", PRIVATE)),
    "readiness_probe": make_objects(UNREADY, ("Unhealthy", f"Readiness probe failed: {PRIVATE}")),
    "liveness_probe": make_objects(make_crashing_container(137), ("Unhealthy", f"Liveness probe failed: {PRIVATE}")),
    "hook_event": make_objects(make_crashing_container(137), ("FailedPostStartHook", HOOK_ERROR)),
    "hook_status": make_objects(make_waiting_container("PostStartHookError", HOOK_ERROR)),
    "hook_reason": make_objects(make_waiting_container(f"PostStart handler: command 'a' exited with 1: {PRIVATE}")),
    "device_plugin": make_failing_plugins("a"),
    "many_device_plugins": make_failing_plugins("abcde"),
}


def diagnose_objects(objects, *, is_continuous):
    objects_by_kind = group_by_kind(objects, (NODES, PODS, EVENTS))
    collector_types = StartupCollector, CapacityCollector
    return CollectorHarness(*collector_types, objects=objects_by_kind, now=NOW, is_continuous=is_continuous).diagnose()


def format_outputs(diagnosis):
    return json.dumps(diagnosis.document) + diagnosis.render_exposition().decode()


@pytest.mark.parametrize("objects", CASES.values(), ids=CASES)
def test_only_a_single_run_shows_a_workloads_text(objects, caplog):
    caplog.set_level(logging.INFO, "gpustall")
    served = diagnose_objects(objects, is_continuous=True)
    assert PRIVATE not in format_outputs(served) + str([vars(record) for record in caplog.records])
    assert not FindingFilter(q=PRIVATE).filter_findings(served.findings)

    single_run = diagnose_objects(objects, is_continuous=False)
    quoting_ids = {finding.id for finding in single_run.findings if PRIVATE in str(finding.as_json()["evidence"])}
    assert quoting_ids and SECRET not in format_outputs(single_run)
    for finding in (finding for finding in served.findings if finding.id in quoting_ids):
        assert any(step.command.startswith("kubectl describe pod") for step in finding.steps)


@pytest.mark.parametrize("objects", CASES.values(), ids=CASES)
def test_saved_objects_have_none_and_give_the_same_findings(objects):
    saved = list(map(sanitize_object, objects))
    assert PRIVATE not in json.dumps(saved)
    live, replayed = (diagnose_objects(items, is_continuous=False).findings for items in (objects, saved))
    assert [(finding.id, finding.summary) for finding in replayed] == [
        (finding.id, finding.summary) for finding in live
    ]


def test_a_saved_termination_message_gives_the_same_error():
    message = f"{PRIVATE}\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB. {PRIVATE}"
    saved = sanitize_object(make_workload_pod("x-0", "a", make_crashing_container(1, "Error", message)))
    saved_message = saved["status"]["containerStatuses"][0]["lastState"]["terminated"]["message"]
    error = classify_text(message)
    assert error.cause == "gpu_out_of_memory" and error.values
    assert classify_text(saved_message) == error and PRIVATE not in saved_message


def test_the_parsed_error_is_served_in_place_of_the_message():
    message = f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB. {PRIVATE}"
    findings = diagnose_objects(make_failing_plugins("a", message), is_continuous=True).findings
    assert {finding.cause.collector for finding in findings} == {"startup", "capacity"}
    for finding in findings:
        (line,) = (line for line in finding.evidence if "shows gpu_out_of_memory" in line)
        assert "requested 20.00 GiB" in line and PRIVATE not in line


def test_the_runtimes_own_termination_message_is_served_and_saved():
    message = "nvidia-container-cli: initialization error: driver not loaded"
    objects = make_objects(make_crashing_container(128, "StartError", message))
    assert message in format_outputs(diagnose_objects(list(map(sanitize_object, objects)), is_continuous=True))


@pytest.mark.parametrize(
    ("group", "reason", "message", "expected"),
    [
        ("", "Unhealthy", f"Startup probe failed: {PRIVATE}: connection refused", "Startup probe failed"),
        ("", "Unhealthy", "Liveness probe failed: HTTP probe failed with statuscode: 503", None),
        ("", "Unhealthy", 'Readiness probe failed: Get "http://10.0.0.7:80/up": context deadline exceeded', None),
        ("", "Unhealthy", "Readiness probe failed: dial tcp [fd00::7]:80: connect: connection refused", None),
        ("", "Unhealthy", 'Liveness probe errored and resulted in unknown state: parsing "http": invalid', None),
        ("", "Unhealthy", f"Liveness probe errored: stopping, stdout: {PRIVATE}", "Liveness probe errored: stopping"),
        (
            "",
            "Unhealthy",
            f'Liveness probe failed: command timed out: "{PRIVATE}"',
            "Liveness probe failed: command timed out",
        ),
        ("", "ProbeWarning", f"Readiness probe warning: Response body: {PRIVATE}", "Readiness probe warning"),
        ("", "FailedPreStopHook", HOOK_ERROR, "Lifecycle hook failed with exit code 7"),
        ("", "FailedMount", 'secret "db" not found', None),
        ("kueue.x-k8s.io", "Pending", "couldn't assign flavors", None),
        ("ray.io", "Failed", f"Job failed, last available logs (truncated to 20,000 chars):\n{QUOTA_ERROR}", ""),
        ("serving.knative.dev", "InternalError", f"Container failed with: {PRIVATE} {QUOTA_ERROR}", ""),
        ("argoproj.io", "WorkflowNodeFailed", f"Failed node x: Error (exit code 1): {PRIVATE} {QUOTA_ERROR}", ""),
        ("tekton.dev", "Failed", f'"step-train" exited with code 1: {PRIVATE}', ""),
        ("kubeflow.org", "PyTorchJobFailed", PRIVATE, ""),
        ("sparkoperator.k8s.io", "SparkApplicationFailed", PRIVATE, ""),
        ("example.com", "ReconcileError", f"{PRIVATE}\n{QUOTA_ERROR}\n{PRIVATE}", QUOTA_ERROR),
        ("ray.io", "FailedToCreateWorkerPod", 'admission webhook "a" denied the request:\nno', None),
    ],
)
def test_an_event_keeps_only_what_the_cluster_states(group, reason, message, expected):
    """An `expected` of None means the whole message."""
    expected = message if expected is None else expected
    assert strip_event_workload_text(message, reason, group) == expected
    assert strip_event_workload_text(expected, reason, group) == expected
    event = make_pod_event("x", reason, message)
    event["involvedObject"]["apiVersion"] = f"{group}/v1".lstrip("/")
    assert sanitize_object(event)["message"] == expected


def test_the_message_that_kueue_copies_from_a_finished_job_is_not_saved():
    conditions = [{"type": "Finished", "reason": "Failed", "message": PRIVATE}, {"type": "Evicted", "message": "a"}]
    saved = sanitize_object({"kind": "Workload", "status": {"conditions": conditions}})
    assert saved["status"]["conditions"] == [{"type": "Finished", "reason": "Failed"}, conditions[1]]


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize(
    "status",
    [
        {"jobDeploymentStatus": "Failed", "reason": "AppFailed", "message": PRIVATE},
        {"applicationState": {"state": "FAILED", "errorMessage": PRIVATE}},
        {"conditions": [{"type": "Failed", "status": "True", "message": PRIVATE}]},
        {"conditions": [{"type": "Ready", "status": "False", "reason": "RevisionFailed", "message": PRIVATE}]},
        {"activeServiceStatus": {"applicationStatuses": {"a": {"status": "DEPLOY_FAILED", "message": PRIVATE}}}},
    ],
)
def test_why_quotes_an_operators_message_only_in_a_single_run(status, is_continuous):
    wire = msgspec.convert({"metadata": {"name": "x", "namespace": "ml"}, "status": status}, WireCustom)
    harness = CollectorHarness(objects={PODS: []}, is_continuous=is_continuous)
    inventory = Inventory(harness.snapshot, [PODS], [convert_custom_object("Run", "example.com", wire)])
    reason = get_object_status(ObjectId("Run", "example.com", "ml", "x"), inventory, 0).reason
    assert "fail" in reason.lower() and (PRIVATE in reason) is not is_continuous


@pytest.mark.parametrize("collector_type", COLLECTOR_TYPES, ids=lambda collector_type: collector_type.name)
def test_no_collector_can_publish_a_credential(collector_type, monkeypatch):
    text = f"login with 'password': '{SECRET}' failed"
    steps = [
        Step(text, command("login --token {}", SECRET)),
        Step("Quoted.", command("echo {} {}", 'token="a', 'b";c')),
    ]
    gauge = declare_gauge("gpustall_example", "An example.", "reason")
    problem = Problem(
        cause=collector_type.causes.get_cause("unknown"),
        severity=Severity.WARNING,
        summary=text,
        objects=["Node//a"],
        evidence=[text],
        workload_text=[PRIVATE],
        steps=steps,
        series=[gauge.sample(reason=text)],
    )
    monkeypatch.setattr(
        collector_type, "diagnose", lambda *_: iter([problem, copy.replace(problem, evidence=[f"{text}!"])])
    )
    diagnosis = CollectorHarness(collector_type).diagnose()
    (finding,) = diagnosis.findings
    assert finding.summary == "login with 'password': 'redacted' failed" and len(finding.evidence) == 2
    assert [step.command for step in finding.steps] == ["login --token redacted", ""]
    output = format_outputs(diagnosis)
    assert "gpustall_example{" in output and SECRET not in output and PRIVATE not in output
    assert not FindingFilter(q=SECRET).filter_findings(diagnosis.findings)


def test_a_log_line_has_no_credential_in_any_field(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(logging.getLogger("gpustall"), "level", logging.NOTSET)
    configure_logging(LogSettings())
    text = f"token={SECRET}"
    logging.getLogger("gpustall").warning(text, extra={"fields": {"a": text, "b": [text]}}, exc_info=ValueError(text))
    assert capsys.readouterr().err.count("token=redacted") == 4


def test_a_collectors_saved_file_is_redacted_and_keeps_its_syntax():
    document = json.dumps({"reason": f'NHC: {{"password": "{SECRET}"}}', "next": 'token="', "count": 1})
    content = f'# note token={SECRET}\n{document}\nslurm_nodes{{node="a"}} 1\n'
    note, saved, sample = redact_file(content.encode()).decode().splitlines()
    assert (note, sample) == ("# note token=redacted", 'slurm_nodes{node="a"} 1')
    assert json.loads(saved) == {"reason": 'NHC: {"password": "redacted"}', "next": 'token="', "count": 1}
