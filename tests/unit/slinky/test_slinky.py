import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.collectors.slinky.collector import SlinkyCollector
from gpustall.core.sources import SourceState
from gpustall.domain.nodes import NODES
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.pods import PODS
from tests.support.builders import make_node
from tests.support.harness import CollectorHarness, parse_timestamp
from tests.support.slinky_builders import OLD_TIMESTAMP, make_nodeset, make_worker

STATE = "gpustall_slinky_worker_state"
SLURM_NODES = "gpustall_slinky_nodeset_slurm_nodes"
LONG_DRAINS = "gpustall_slinky_long_drains"
RECENT_TIMESTAMP = "2026-01-05T11:59:00Z"
NODE_CORDON = "slurm-operator: Node (host-0) was cordoned, Pod (slurm/slurm-worker-gpu-0) must be cordoned"


def create_harness(*workers, nodesets=None, **options):
    objects = {NODESETS: [make_nodeset()] if nodesets is None else nodesets, PODS: workers}
    return CollectorHarness(SlinkyCollector, objects=objects, **options)


def test_counts_that_the_operator_omits_are_zero():
    status = {"replicas": 3, "readyReplicas": 2, "updatedReplicas": 1, "slurmAllocated": 2, "slurmDrain": 1}
    scrape = create_harness(nodesets=[make_nodeset(replicas=4, status=status)]).scrape()
    replicas = {
        kind: scrape.get_value(f"gpustall_slinky_nodeset_{kind}replicas") for kind in ("desired_", "", "ready_")
    }
    assert replicas == {"desired_": 4, "": 3, "ready_": 2}
    assert scrape.get_value("gpustall_slinky_nodeset_updated_replicas") == 1
    assert scrape.get_value("gpustall_slinky_nodeset_available_replicas") == 0
    assert {s.labels["state"]: s.value for s in scrape.list_series(SLURM_NODES)} == {
        "idle": 0,
        "allocated": 2,
        "down": 0,
    }
    assert scrape.get_value(SLURM_NODES + "_flagged", flag="drain") == 1


def test_a_nodeset_without_a_status_has_no_counts():
    scrape = create_harness().scrape()
    assert scrape.get_value("gpustall_slinky_nodeset_desired_replicas") == 2
    assert not {"gpustall_slinky_nodeset_replicas", SLURM_NODES} & scrape.names


def test_zeros_from_an_operator_that_cannot_reach_slurm_are_left_out_but_those_of_an_empty_nodeset_are_not():
    disconnected = make_nodeset("blind", status={"replicas": 2, "readyReplicas": 2})
    empty = make_nodeset("empty", replicas=0, status={"selector": "a=b"})
    scrape = create_harness(nodesets=[disconnected, empty]).scrape()
    assert scrape.get_total(SLURM_NODES, nodeset="slurm-worker-blind") is None
    assert scrape.get_total(SLURM_NODES, nodeset="slurm-worker-empty") == 0


def test_in_daemonset_mode_the_desired_count_is_the_status_and_not_the_unused_replicas():
    scrape = create_harness(
        nodesets=[make_nodeset(scalingMode="DaemonSet", replicas=1, status={"desired": 7})]
    ).scrape()
    assert scrape.get_value("gpustall_slinky_nodeset_desired_replicas") == 7


@pytest.mark.parametrize(
    ("spec", "partition"),
    [({}, "gpu"), ({"template": {}}, "slurm-worker-gpu"), ({"partition": {"enabled": False}}, "")],
)
def test_the_partition_is_named_as_the_operator_names_it(spec, partition):
    scrape = create_harness(nodesets=[make_nodeset(**spec)]).scrape()
    assert scrape.get_value("gpustall_slinky_nodeset_info", controller="slurm", partition=partition) == 1


def test_each_workers_state_is_joined_to_its_kubernetes_node():
    leaving = make_worker(2, "Down", deletionTimestamp=RECENT_TIMESTAMP)
    scrape = create_harness(
        make_worker(0, "Idle"), make_worker(1, "Mixed", "NotResponding"), leaving, make_worker(3)
    ).scrape()
    assert {(s.labels["slurm_node"], s.labels["node"], s.labels["state"]) for s in scrape.list_series(STATE)} == {
        ("gpu-0", "host-0", "idle"),
        ("gpu-1", "host-1", "mixed"),
        ("gpu-2", "host-2", "down"),
        ("gpu-3", "host-3", "unreported"),
    }
    flags = {(s.labels["slurm_node"], s.labels["flag"]) for s in scrape.list_series("gpustall_slinky_worker_flagged")}
    assert flags == {("gpu-1", "not_responding"), ("gpu-2", "terminating")}


def test_a_worker_from_before_the_host_name_label_is_named_by_its_template():
    scrape = create_harness(make_worker(7, "Idle", labels={}), nodesets=[make_nodeset(version="v1alpha1")]).scrape()
    assert scrape.get_label_values(STATE, "slurm_node") == {"gpu-7"}


def test_a_workers_series_follows_its_pod():
    harness = create_harness(make_worker(0, "Idle"))
    assert harness.scrape().get_label_values(STATE, "state") == {"idle"}
    harness.put(PODS, make_worker(0, "Allocated"))
    assert harness.scrape().get_label_values(STATE, "state") == {"allocated"}
    harness.delete(PODS, make_worker(0))
    assert STATE not in harness.scrape().names


def test_a_worker_on_a_cordoned_node_is_planned_whatever_the_reason():
    harness = CollectorHarness(SlinkyCollector)
    harness.put(PODS, make_worker(0, "Idle", "Drain", reason="slurm-operator: GPU ECC error detected", cordon=True))
    for cordoned, cause in ((True, "drain_planned"), (False, "left_drained")):
        harness.put(NODES, make_node("host-0", unschedulable=cordoned))
        (finding,) = harness.get_findings()
        assert (finding["cause"], "pod-cordon-" in finding["remedy"]) == (cause, not cordoned)


@pytest.mark.parametrize(
    ("pod", "cause", "severity"),
    [
        (make_worker(0, "Idle", "Drain", reason="bad GPU"), "left_drained", "warning"),
        (make_worker(0, "Down", "Drain"), "left_drained", "warning"),
        (make_worker(0, "Idle", "Drain", reason=NODE_CORDON), "drain_planned", "info"),
        (make_worker(0, "Idle", "Drain", "Maintenance"), "drain_planned", "info"),
        (make_worker(0, "Mixed", "Drain", deadline="2026-01-06T00:00:00Z"), "drain_waiting", "info"),
        (make_worker(0, "Mixed", "Drain", deadline="2026-01-05T11:59:00Z"), "drain_waiting", "info"),
        (make_worker(0, "Mixed", "Drain", deadline="2026-01-05T12:30:00+02:00"), "drain_blocked", "warning"),
        (make_worker(0, "Allocated", "Drain", deadline="2318-04-17T07:47:16Z"), "drain_blocked", "warning"),
        (make_worker(0, "Idle", "Completing", "Drain", reason=NODE_CORDON), "drain_blocked", "warning"),
        (make_worker(0, "Unknown", "Drain"), "unknown", "warning"),
    ],
)
def test_a_long_drain_gets_its_cause(pod, cause, severity):
    harness = create_harness(pod, make_worker(1, "Idle"))
    (finding,) = harness.get_findings()
    assert (finding["cause"], finding["severity"], finding["since"]) == (cause, severity, OLD_TIMESTAMP)
    assert finding["objects"] == ["Pod/slurm/slurm-worker-gpu-0"]
    scrape = harness.scrape()
    assert scrape.get_value(LONG_DRAINS, cause=cause) == scrape.get_total(LONG_DRAINS) == 1
    assert scrape.get_value("gpustall_slinky_worker_drain_start_timestamp_seconds", node="host-0") == parse_timestamp(
        OLD_TIMESTAMP
    )


@pytest.mark.parametrize(
    "pod",
    [
        make_worker(0, "Idle", "Drain", since="2026-01-05T11:01:00Z"),
        make_worker(0, "Idle", "Drain", "Undrain"),
        make_worker(0, "Down", "Drain", deletionTimestamp=RECENT_TIMESTAMP),
        make_worker(0, "Allocated"),
    ],
)
def test_a_short_or_ending_drain_is_a_true_zero(pod):
    harness = create_harness(pod)
    assert harness.get_findings() == []
    assert harness.scrape().get_total(LONG_DRAINS) == 0


def test_the_operator_has_time_to_remove_a_worker_whose_last_job_just_ended():
    pod = make_worker(0, "Idle", "Drain")
    pod["status"]["conditions"][0]["lastTransitionTime"] = RECENT_TIMESTAMP
    harness = create_harness(pod)
    assert [finding["cause"] for finding in harness.get_findings()] == ["drain_waiting"]
    harness.clock.advance(300)
    assert [finding["cause"] for finding in harness.get_findings()] == ["left_drained"]


def test_a_drain_without_a_date_is_timed_while_watching_and_suspected_in_a_single_run():
    pod = make_worker(0, "Idle", "Drain", since=None)
    harness = create_harness(pod)
    assert harness.get_findings() == []
    harness.clock.advance(3600)
    assert [finding["suspected"] for finding in harness.get_findings()] == [False]
    assert [finding["suspected"] for finding in create_harness(pod, is_continuous=False).get_findings()] == [True]


@pytest.mark.parametrize(("since", "expected_count"), [("2026-01-05T11:00:01Z", 0), ("2026-01-05T11:00:00Z", 1)])
def test_a_continuous_and_a_single_run_agree_on_a_drain(since, expected_count):
    pod = make_worker(0, "Idle", "Drain", since=since)
    continuous, single = (create_harness(pod, is_continuous=mode).get_findings() for mode in (True, False))
    assert continuous == single and len(single) == expected_count


def test_a_planned_drain_keeps_its_id_while_nodes_cannot_be_read():
    harness = create_harness(make_worker(0, "Idle", "Drain"))
    harness.put(NODES, make_node("host-0", unschedulable=True))
    (before,) = harness.get_findings()
    harness.fail(NODES, SourceState.UNREACHABLE)
    harness.clock.advance(301)
    assert [(finding["cause"], finding["id"]) for finding in harness.get_findings()] == [
        ("drain_planned", before["id"])
    ]


def test_the_remedy_uncordons_what_the_operator_would_drain_again_and_resumes_the_rest():
    pods = make_worker(0, "Idle", "Drain", cordon=True), make_worker(1, "Idle", "Drain", reason="ECC; $(reboot)")
    (finding,) = create_harness(*pods).get_findings()
    assert [shlex.split(step["command"]) for step in finding["steps"][1:]] == [
        ["kubectl", "-n", "slurm", "annotate", "pod", "slurm-worker-gpu-0", "nodeset.slinky.slurm.net/pod-cordon-"],
        ["scontrol", "update", "nodename=gpu-1", "state=resume"],
    ]
    assert "ECC; $(reboot)" in finding["evidence"][1]
    assert create_harness(*reversed(pods)).get_findings() == [finding]


def test_drains_are_unknown_where_the_operator_writes_no_state():
    assert LONG_DRAINS not in create_harness(make_worker(0), make_worker(1)).scrape().names


@pytest.mark.parametrize(
    ("failed_kind", "removed_metric", "retained_metric"),
    [(PODS, LONG_DRAINS, "gpustall_slinky_nodeset_info"), (NODESETS, "gpustall_slinky_nodeset_info", STATE)],
)
def test_a_source_that_is_lost_costs_only_its_own_series(failed_kind, removed_metric, retained_metric):
    harness = create_harness(make_worker(0, "Idle"))
    assert removed_metric in harness.scrape().names
    harness.fail(failed_kind, SourceState.FORBIDDEN)
    harness.clock.advance(301)
    assert harness.scrape().names & {removed_metric, retained_metric} == {retained_metric}


@given(st.text() | st.datetimes().map(lambda timestamp: timestamp.isoformat() + "+14:00"))
def test_any_deadline_can_be_read(deadline):
    (finding,) = create_harness(make_worker(0, "Mixed", "Drain", deadline=deadline)).get_findings()
    assert finding["cause"] in ("drain_blocked", "drain_waiting")


@pytest.mark.parametrize(
    ("annotations", "expected_command"),
    [
        (["pod-cordon", "pod-cordon-requested"], "gpu-0 nodeset.slinky.slurm.net/pod-cordon-requested-"),
        (["pod-condemned"], "app.kubernetes.io/name=slurm-operator"),
    ],
)
def test_the_remedy_leaves_the_operators_own_annotations_alone(annotations, expected_command):
    worker = make_worker(0, "Idle", "Drain")
    worker["metadata"]["annotations"] = {f"nodeset.slinky.slurm.net/{name}": "true" for name in annotations}
    (finding,) = create_harness(worker).get_findings()
    (_, step) = finding["steps"]
    assert step["command"].endswith(expected_command)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"scaleStrategy": {"mode": "DaemonSet"}}, 12),
        ({"scaleStrategy": {}, "scalingMode": "DaemonSet"}, 12),
        ({"scaleStrategy": {"mode": "StatefulSet"}, "scalingMode": "DaemonSet"}, 1),
    ],
)
def test_scale_strategy_overrides_scaling_mode(spec, expected):
    scrape = create_harness(nodesets=[make_nodeset(replicas=1, status={"desired": 12}, **spec)]).scrape()
    assert scrape.get_value("gpustall_slinky_nodeset_desired_replicas") == expected
