"""When an outage becomes a finding, is confirmed, and becomes a warning."""

import json
import re

import pytest

from gpustall.collectors.admission.collector import AdmissionCollector
from gpustall.collectors.capacity.collector import CapacityCollector
from gpustall.collectors.provisioning.collector import ProvisioningCollector
from gpustall.collectors.scheduling.collector import SchedulingCollector
from gpustall.core.clock import format_rfc3339
from gpustall.core.sources import SourceState
from gpustall.domain.dra import RESOURCE_CLAIMS
from gpustall.domain.events import EVENTS
from gpustall.domain.node_claims import NODE_CLAIMS
from gpustall.domain.nodes import CORDON_TAINT, NODES
from gpustall.domain.pods import PODS
from gpustall.domain.resource_slices import RESOURCE_SLICES
from tests.support.admission_builders import DAY, NOW, make_running_pod
from tests.support.builders import GPU, make_condition, make_taint
from tests.support.capacity_builders import (
    DEGRADED,
    EIGHT_GPU_LABELS,
    LOST,
    UPGRADE,
    create_harness,
    make_daemon_pod,
    make_gpu_node,
)
from tests.support.doctor import get_findings
from tests.support.dra_builders import make_resource_claim, make_resource_slice
from tests.support.harness import CollectorHarness, group_by_kind, parse_timestamp
from tests.support.recordings import list_recordings, read_recording
from tests.support.scheduling_builders import format_unschedulable_message, make_pending_pod

PLUGIN, DRIVER = "nvidia-device-plugin-daemonset", "nvidia-driver-daemonset"
in_both_modes = pytest.mark.parametrize("is_continuous", [True, False])


def make_cordoned_node(age, *, capacity=8, **options):
    return make_gpu_node(capacity, unschedulable=True, taints=[make_taint(CORDON_TAINT, added=NOW - age)], **options)


def list_states(harness):
    return [(finding["cause"], finding["suspected"], finding["outlook"]) for finding in harness.get_findings()]


def list_severities(harness):
    return [finding["severity"] for finding in harness.get_findings()]


# The node, its pods, the cause, and the outlook while the finding is suspected.
DATED_ERRORS = {
    "NotReady": (make_gpu_node(ready="False", ready_age=5), [], "node_not_ready", "unknown"),
    "Xid": (
        make_gpu_node(conditions=[make_condition("XidCriticalError", since=NOW - 5)]),
        [],
        "node_unhealthy",
        "stuck",
    ),
    "disk pressure": (
        make_gpu_node(taints=[make_taint("node.kubernetes.io/disk-pressure", added=NOW - 5)]),
        [],
        "node_unhealthy",
        "unknown",
    ),
    "failed upgrade": (
        make_cordoned_node(5, labels=EIGHT_GPU_LABELS | {UPGRADE: "upgrade-failed"}),
        [],
        "driver_upgrade_stuck",
        "stuck",
    ),
    "failing plugin": (
        make_gpu_node(0),
        [make_daemon_pod(PLUGIN, age=5, waiting_reason="ErrImagePull")],
        "gpus_not_advertised",
        "unknown",
    ),
}


@in_both_modes
@pytest.mark.parametrize("case", DATED_ERRORS)
def test_a_stated_error_is_suspected_at_once_and_has_series_after_the_grace_period(case, is_continuous):
    node, pods, cause, outlook = DATED_ERRORS[case]
    harness = create_harness(node, pods=pods, is_continuous=is_continuous)
    for seconds in (0, 114):
        harness.clock.advance(seconds)
        assert list_states(harness) == [(cause, True, outlook)]
        assert harness.scrape().get_value(DEGRADED) == 0
        assert not harness.scrape().names & {LOST, "gpustall_finding_info"}
    harness.clock.advance(1)
    assert list_states(harness) == [(cause, False, "stuck")]
    assert (harness.scrape().get_value(LOST), harness.scrape().get_value(DEGRADED)) == (8, 1)


@in_both_modes
@pytest.mark.parametrize("allocatable", [7, 0])
def test_gpus_that_a_running_plugin_marks_unhealthy_are_stuck_at_once(allocatable, is_continuous):
    harness = create_harness(make_gpu_node(8, allocatable), pods=[make_daemon_pod(PLUGIN)], is_continuous=is_continuous)
    assert list_states(harness) == [("gpus_unallocatable", True, "stuck")]


@in_both_modes
@pytest.mark.parametrize(
    ("node", "pod"),
    [
        (make_gpu_node(8, 0), make_daemon_pod(PLUGIN, age=5, waiting_reason="ContainerCreating")),
        (make_gpu_node(8, 0), make_daemon_pod(PLUGIN, age=5)),
        (make_gpu_node(0, ready_age=5), make_daemon_pod(PLUGIN)),
    ],
    ids=["new pod", "not registered yet", "reboot"],
)
def test_a_restart_has_no_finding_and_a_pod_that_waits_for_it_is_not_stuck(node, pod, is_continuous):
    pending_pod = make_pending_pod("p", format_unschedulable_message(1, f"1 Insufficient {GPU}"), requests={GPU: "1"})
    collectors = CapacityCollector, SchedulingCollector
    harness = create_harness(node, pods=[pod, pending_pod], collectors=collectors, is_continuous=is_continuous)
    assert [(finding["collector"], finding["outlook"]) for finding in harness.get_findings()] == [
        ("scheduling", "unknown")
    ]


def test_a_file_whose_newest_object_is_a_ready_plugin_still_shows_the_lost_gpus(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"kind": "List", "items": [make_gpu_node(0), make_daemon_pod(PLUGIN, age=5)]}))
    assert [(finding["cause"], finding["outlook"]) for finding in get_findings(path)] == [
        ("gpus_not_advertised", "unknown")
    ]
    assert not get_findings(path, f"--at={format_rfc3339(NOW)}")


@in_both_modes
def test_a_driver_that_starts_slowly_is_reported_but_not_as_stuck(is_continuous):
    pods = [make_daemon_pod(DRIVER, ready=False, age=400)]
    harness = create_harness(make_gpu_node(0), pods=pods, is_continuous=is_continuous)
    assert list_states(harness) == [("gpus_not_advertised", False, "unknown")]


@in_both_modes
@pytest.mark.parametrize(("age", "expected"), [(600, []), (7200, [("driver_upgrade_stuck", True, "unknown")])])
def test_an_upgrade_step_of_unknown_age_is_suspected_only_after_a_long_cordon(age, expected, is_continuous):
    node = make_cordoned_node(age, labels=EIGHT_GPU_LABELS | {UPGRADE: "drain-required"})
    assert list_states(create_harness(node, is_continuous=is_continuous)) == expected


def test_an_upgrade_step_that_was_seen_to_begin_has_no_finding_however_old_the_cordon():
    harness = create_harness(make_cordoned_node(DAY, labels=EIGHT_GPU_LABELS | {UPGRADE: "wait-for-jobs-required"}))
    assert not harness.get_findings()
    harness.clock.advance(10)
    harness.put(NODES, make_cordoned_node(DAY, labels=EIGHT_GPU_LABELS | {UPGRADE: "drain-required"}))
    assert not harness.get_findings()


@in_both_modes
def test_a_cordon_becomes_a_warning_after_a_day_and_keeps_its_id(is_continuous):
    harness = create_harness(make_cordoned_node(DAY - 1), is_continuous=is_continuous)
    (before,) = harness.get_findings()
    harness.clock.advance(1)
    (after,) = harness.get_findings()
    assert (before["severity"], after["severity"], after["id"]) == ("info", "warning", before["id"])
    assert harness.scrape().get_value("gpustall_finding_info", severity="warning", node="gpu-1") == 1


@pytest.mark.parametrize(("held_gpus", "severity"), [(7, "warning"), (8, "info")])
def test_a_cordon_is_a_warning_only_if_it_has_idle_gpus(held_gpus, severity):
    holder = make_running_pod("train", limits={GPU: held_gpus})
    assert list_severities(create_harness(make_cordoned_node(3 * DAY), pods=[holder])) == [severity]

    harness = create_harness(
        make_cordoned_node(3 * DAY, capacity={}, labels={}), slices=[make_resource_slice("gpu-1", 8)]
    )
    harness.put(RESOURCE_CLAIMS, make_resource_claim("train", held_gpus, node="gpu-1", consumers=["train"]))
    assert list_severities(harness) == [severity]


def test_a_cordon_without_a_start_time_is_timed_from_its_first_observation():
    assert list_severities(create_harness(make_gpu_node(unschedulable=True), is_continuous=False)) == ["info"]
    harness = create_harness(make_gpu_node(unschedulable=True))
    for seconds, severity in ((0, "info"), (DAY - 1, "info"), (1, "warning")):
        harness.clock.advance(seconds)
        assert list_severities(harness) == [severity]


def test_managed_fields_date_a_cordon_whose_taint_does_not():
    def make_manager(age, field):
        return {"manager": field, "time": format_rfc3339(NOW - age), "fieldsV1": {"f:spec": {f"f:{field}": {}}}}

    for age, severity in ((60, "info"), (2 * DAY, "warning")):
        metadata = {"managedFields": [make_manager(9 * DAY, "podCIDR"), make_manager(age, "unschedulable")]}
        (finding,) = create_harness(make_gpu_node(unschedulable=True, metadata=metadata)).get_findings()
        assert (finding["severity"], finding["since"]) == (severity, format_rfc3339(NOW - age))


@pytest.mark.parametrize(
    ("pods", "severity"), [([], "warning"), ([make_running_pod("train", limits={GPU: 8})], "info")]
)
def test_a_cordon_keeps_its_severity_while_pods_cannot_be_read(pods, severity):
    harness = create_harness(make_cordoned_node(3 * DAY), pods=pods)
    harness.diagnose()
    harness.fail(PODS, SourceState.UNREACHABLE)
    for _ in range(3):
        harness.clock.advance(400)
        assert list_severities(harness) == [severity]


@pytest.mark.parametrize("kind", [PODS, RESOURCE_SLICES], ids=lambda kind: kind.plural)
def test_ids_do_not_depend_on_an_optional_source(kind):
    nodes = [
        make_gpu_node(0),
        make_gpu_node(7, name="missing"),
        make_gpu_node(8, 7, name="unhealthy"),
        make_gpu_node({}, name="dra"),
        make_gpu_node({}, name="dra-down", labels={}, ready="Unknown"),
    ]
    slices = [make_resource_slice(name, 8) for name in ("dra", "dra-down")]
    harness = create_harness(*nodes, pods=[make_daemon_pod(PLUGIN, waiting_reason="ErrImagePull")], slices=slices)
    ids = {finding["id"] for finding in harness.get_findings()}
    assert len(ids) == 4
    harness.fail(kind, SourceState.UNREACHABLE)
    for _ in range(3):
        harness.clock.advance(400)
        assert {finding["id"] for finding in harness.get_findings()} == ids


_TIMESTAMP = re.compile(r'"(?:creationTimestamp|lastTimestamp|lastTransitionTime)":\s*"([^"]+)"')
RECORDINGS = [
    *list_recordings("startup/recordings/*.json"),
    *list_recordings("field/scenes/*/cluster.json"),
    *list_recordings("field/reports/*/input.json"),
]


def diagnose_in_both_modes(path, delay):
    """Returns the findings of a continuous and of a single run by id, `delay` seconds after the recording's end."""
    text = read_recording(path).decode()
    end_time = max(map(parse_timestamp, _TIMESTAMP.findall(text)))
    objects = group_by_kind(json.loads(text)["items"], (NODES, PODS, EVENTS, NODE_CLAIMS, RESOURCE_SLICES))
    collectors = CapacityCollector, AdmissionCollector, ProvisioningCollector
    harnesses = (
        CollectorHarness(*collectors, objects=objects, now=end_time + delay, is_continuous=is_continuous)
        for is_continuous in (True, False)
    )
    return [{finding.id: finding for finding in harness.diagnose().findings} for harness in harnesses]


@pytest.mark.parametrize("delay", [0, 90, 600])
def test_a_continuous_and_a_single_run_agree_on_the_recordings(delay):
    compared_collectors = set()
    for path in RECORDINGS:
        continuous, single = diagnose_in_both_modes(path, delay)
        # A single run suspects a state that has no start time, and gives it series. A continuous run times it.
        untimed_ids = {id for id, finding in single.items() if finding.suspected and finding.is_confirmed}
        assert continuous.keys() - untimed_ids == single.keys() - untimed_ids, path
        for id in single.keys() - untimed_ids:
            compared_collectors.add(single[id].cause.collector)
            for field in ("severity", "effective_outlook", "suspected", "is_confirmed", "summary", "gpus"):
                assert getattr(continuous[id], field) == getattr(single[id], field), (path, id, field)
    assert compared_collectors == {"capacity", "admission", "provisioning"}
