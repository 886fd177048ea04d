"""Input from which a finding could be lost: Event storms, wrong node clocks, partial dumps and unsupported versions."""

import json

import pytest

from gpustall.collectors.creation.collector import CreationCollector
from gpustall.collectors.creation.metrics import REFUSED_WORKLOADS
from gpustall.domain import events as events_module
from gpustall.domain.events import EVENTS
from gpustall.domain.pods import PODS
from tests.support.builders import (
    format_timestamp,
    make_condition,
    make_container_status,
    make_event,
    make_metadata,
    make_node,
    make_object_reference,
    make_pod,
    make_pod_status,
    make_waiting_state,
)
from tests.support.doctor import list_causes, run_doctor
from tests.support.harness import CollectorHarness

NOW = 1_800_000_000
REFUSAL = 'pods "w" is forbidden: error looking up service account ml/sa: serviceaccount "sa" not found'


def make_refusal(name="bert", namespace="ml", age=200):
    job = make_object_reference("PyTorchJob", name, namespace, apiVersion="kubeflow.org/v1")
    event = make_event(job, "FailedCreatePod", REFUSAL, first=NOW - 3000, last=NOW - age)
    return event | {"metadata": make_metadata(name, namespace, created=NOW - 3000)}


def make_storm(reason, count=200):
    return [
        make_event(make_object_reference("Pod", f"web-{number}", "web"), reason, "text", last=NOW - 100)
        for number in range(count)
    ]


def diagnose_objects(objects):
    """Returns the exit code and the JSON document."""
    result = run_doctor("-", "--output=json", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture
def small_store(monkeypatch):
    monkeypatch.setattr(events_module, "MAX_EVENTS", 100)


@pytest.mark.usefixtures("small_store")
@pytest.mark.parametrize(
    "storm",
    [
        make_storm("PolicyViolation"),
        make_storm("SomeReason"),
        [make_refusal(f"other-{number}", "other", age=100) for number in range(200)],
    ],
)
def test_a_storm_does_not_evict_the_only_event_of_another_reason_or_namespace(storm):
    exit_code, document = diagnose_objects([make_refusal(), *storm])
    assert exit_code == 1
    assert "bert" in [finding["workload"] for finding in document["findings"]]


@pytest.mark.usefixtures("small_store")
@pytest.mark.parametrize(("reason", "expected_exit_code"), [("PolicyViolation", 0), ("FailedMount", 2)])
def test_evicted_evidence_prevents_exit_code_0_and_zeros(reason, expected_exit_code):
    assert diagnose_objects(make_storm(reason))[0] == expected_exit_code
    harness = CollectorHarness(CreationCollector, objects={EVENTS: make_storm(reason), PODS: []}, now=NOW)
    exposition = harness.diagnose().render_exposition().decode()
    assert (REFUSED_WORKLOADS.name + "{" in exposition) == (expected_exit_code == 0)
    assert ('source="events",state="incomplete"} 1' in exposition) == (expected_exit_code == 2)


def test_an_expired_pulling_event_is_retained_only_while_its_pod_exists():
    harness = CollectorHarness(CreationCollector, objects={EVENTS: [], PODS: []}, now=NOW)
    for number in range(1000):
        pod = make_pod(f"p{number}", "ml")
        event = make_event(make_object_reference("Pod", f"p{number}", "ml"), "Pulling", "text", type="Normal")
        harness.put(PODS, pod)
        harness.put(EVENTS, event)
        for kind, item in [(PODS, pod), (EVENTS, event)][:: 1 if number % 2 else -1]:
            if number or kind is EVENTS:
                harness.delete(kind, item)
    names = [event.involved.name for event in harness.snapshot.objects(EVENTS)]
    assert "p0" in names
    assert len(names) < 100


def make_starting_pod(name, node, age, clock_offset):
    status = make_pod_status(
        "Pending",
        make_condition("PodScheduled", since=NOW - age),
        make_condition("Ready", False, since=NOW - age + clock_offset),
        started=NOW - age + clock_offset,
        containers=[make_container_status(state=make_waiting_state())],
    )
    return make_pod(name, "ml", node=node, status=status) | {"metadata": make_metadata(name, "ml", created=NOW - age)}


def make_cluster(node_count, offsets, fields):
    """Returns objects in which the kubelet of node n writes `fields` with a clock `offsets[n]` seconds ahead."""
    objects = [make_refusal(age=60)]
    for number in range(node_count):
        name = f"n{number}"
        heartbeat, pod_offset, event_offset = (
            offsets.get(number, 0) if field in fields else 0 for field in ("heartbeat", "pod", "event")
        )
        node = make_node(name)
        node["status"]["conditions"] = [make_condition("Ready", lastHeartbeatTime=format_timestamp(NOW + heartbeat))]
        event = make_event(
            make_object_reference("Pod", f"stuck-{name}", "ml"),
            "FailedMount",
            'MountVolume.SetUp failed for volume "v" : secret "s3" not found',
            first=NOW - 900 + event_offset,
            last=NOW - 30 + event_offset,
            component="kubelet",
        )
        objects += [
            node,
            make_starting_pod(f"new-{name}", name, 20, pod_offset),
            make_starting_pod(f"stuck-{name}", name, 900, pod_offset),
            event | {"metadata": make_metadata(f"stuck-{name}", "ml", created=NOW - 900)},
        ]
    return objects


def summarize_findings(document):
    return sorted((finding["cause"], finding["suspected"], finding["objects"]) for finding in document["findings"])


@pytest.mark.parametrize("fields", [("heartbeat",), ("pod",), ("event",), ("heartbeat", "pod", "event")])
@pytest.mark.parametrize(
    ("node_count", "offsets"),
    [(8, {0: 3600}), (8, {0: -3600}), (8, {0: 400}), (8, {0: 86400 * 365, 1: 7200, 2: -3600}), (3, {1: 3600})],
)
def test_wrong_node_clocks_change_no_finding(node_count, offsets, fields):
    _, expected = diagnose_objects(make_cluster(node_count, {}, ()))
    assert "creation/service_account_missing" in list_causes(expected["findings"])
    assert not any(source["source"] == "Node clocks" for source in expected["sources"])
    _, document = diagnose_objects(make_cluster(node_count, offsets, fields))
    assert summarize_findings(document) == summarize_findings(expected)


def test_a_wrong_clock_is_named():
    _, document = diagnose_objects(make_cluster(5, {1: 7200, 2: -7200}, ("heartbeat", "pod", "event")))
    (detail,) = [source["detail"] for source in document["sources"] if source["source"] == "Node clocks"]
    assert "n1 (2h ahead), n2 (2h behind)" in detail


@pytest.mark.parametrize("other_namespaces", [["default"], ["default", "kube-node-lease", "kube-public"]])
def test_a_dump_of_some_namespaces_names_them(tmp_path, other_namespaces):
    lists = {"nodes": ("Node", [make_node("n")]), **{f"{name}/pods": ("Pod", []) for name in other_namespaces}}
    lists["kube-system/pods"] = "Pod", [make_pod("dns", "kube-system", node="n", status=make_pod_status("Running"))]
    for name, (kind, items) in lists.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.json").write_text(json.dumps({"kind": f"{kind}List", "apiVersion": "v1", "items": items}))
    output = run_doctor(tmp_path).stdout
    assert ("only the pods of default, kube-system" in output) == (other_namespaces == ["default"])
    assert ("--all-namespaces" in output) == (other_namespaces == ["default"])


@pytest.mark.parametrize(("version", "expected_exit_code"), [("v1beta2", 0), ("v1beta1", 0), ("v2", 2)])
def test_an_unsupported_api_version_in_files_is_named(version, expected_exit_code):
    flavor = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": "ResourceFlavor", "metadata": {"name": "a100"}}
    result = run_doctor("-", stdin=json.dumps(flavor))
    assert result.exit_code == expected_exit_code
    assert (f"API version kueue.x-k8s.io/{version} is not supported" in result.stdout) == (expected_exit_code == 2)


def test_a_clock_that_was_set_right_after_a_pod_started_is_not_corrected():
    pod = make_starting_pod("train", "n0", 9000, -7200)
    pod["status"] |= {"phase": "Running", "conditions": [make_condition("Ready", since=NOW - 60)]}
    _, document = diagnose_objects([make_node("n0"), pod])
    assert not any(source["source"] == "Node clocks" for source in document["sources"])
