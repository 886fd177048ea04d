"""Blockers other than quota: topologies, PodsReady timeouts and admission checks."""

import pytest

from tests.support.builders import GPU, make_event, make_node, make_object_reference, make_pod
from tests.unit.kueue.builders import (
    CREATED,
    NOW,
    create_harness,
    find_finding,
    format_quota_in_use,
    format_unassigned,
    get_diagnoses,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_local_queue,
    make_manifest,
    make_owner,
    make_pod_set,
    make_workload,
)

TOPOLOGY = make_manifest("Topology", "racks", "", spec={"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]})
TIMED_OUT = make_dated_condition("Evicted", "True", "PodsReadyTimeout", "Exceeded the PodsReady timeout ml/job-train")


def make_gpu_node(name, gpus=8, **labels):
    return make_node(name, labels=labels, created=CREATED, capacity={GPU: gpus, "pods": 110}, ready_since=CREATED)


def create_rack_harness(pod_count, reason, *objects, **options):
    """Returns a harness with two blocks, each of which has a rack r1 of two nodes."""
    return create_harness(
        make_workload(
            message=format_unassigned(f'topology "racks" allows to fit only 1 out of {pod_count} pod(s)'),
            reason=reason,
            pod_sets=[make_pod_set(8, pod_count, topologyRequest={"required": "rack"})],
        ),
        *(make_gpu_node(f"{block}{index}", block=block, rack="r1") for block in "ab" for index in (0, 1)),
        make_manifest("ResourceFlavor", "a100", "", spec={"topologyName": "racks"}),
        make_local_queue(),
        make_cluster_queue(quotas={"a100": 64}),
        *objects,
        **options,
    )


@pytest.mark.parametrize(("objects", "reason"), [([TOPOLOGY], "Pending"), ([], "TopologyPlacementFailed")])
def test_racks_of_one_name_in_two_blocks_are_two_domains(objects, reason):
    assert get_diagnoses(create_rack_harness(3, reason, *objects)) == {"train": ("topology_no_fit", "stuck")}


@pytest.mark.parametrize("reason", ["WaitingForQuota", "TopologyPlacementFailed"])
@pytest.mark.parametrize(
    ("owner_kinds", "expected"),
    [(("Job", "StatefulSet"), "queued"), (("RayCluster", "StatefulSet"), "unknown"), (("StatefulSet",) * 2, "stuck")],
)
def test_a_busy_rack_is_queued_only_if_its_pods_end(owner_kinds, expected, reason):
    pods = [
        make_pod(node, "ml", node=node, limits={GPU: 1}, owner=make_owner(node, kind), status={"phase": "Running"})
        for node, kind in zip(("a0", "b0"), owner_kinds, strict=True)
    ]
    assert get_diagnoses(create_rack_harness(2, reason, TOPOLOGY, *pods)) == {"train": ("topology_no_fit", expected)}


@pytest.mark.parametrize(("node_gpus", "expected"), [(4, "stuck"), (8, "unknown"), (0, "unknown")])
def test_a_timeout_stays_a_warning_after_another_job_takes_the_quota(node_gpus, expected):
    pod = make_object_reference("Pod", "train-abcde", "ml")
    harness = create_harness(
        make_workload(
            message=format_unassigned(format_quota_in_use()),
            gpus=8,
            conditions=[TIMED_OUT, make_dated_condition("Requeued")],
            status={"requeueState": {"count": 1}},
        ),
        make_admitted_workload("other", 8),
        make_gpu_node("node", node_gpus),
        make_manifest("ResourceFlavor", "a100", "", spec={}),
        make_event(pod, "FailedScheduling", f"1 Insufficient {GPU}.", name="first", first=CREATED, last=CREATED),
        make_event(pod, "FailedScheduling", "skip schedule deleting pod: ml/train-abcde", first=NOW, last=NOW),
        make_local_queue(),
        make_cluster_queue(quotas={"a100": 8}, used=8),
    )
    finding = find_finding(harness)
    assert (finding["cause"], finding["outlook"], finding["severity"]) == ("requeue_backoff", expected, "warning")
    assert any(f"1 Insufficient {GPU}" in line for line in finding["evidence"])


def create_check_harness(message, *objects):
    check = {"name": "check", "state": "Pending", "message": message}
    status = {"admission": {"clusterQueue": "team"}, "admissionChecks": [check]}
    pending_workload = make_workload(conditions=[make_dated_condition("QuotaReserved")], status=status)
    return create_harness(pending_workload, make_local_queue(), make_cluster_queue(), *objects)


@pytest.mark.parametrize(
    ("refusals", "expected"),
    [
        ("a (ExceedsMaxQuota): too large; b (NoMatchingFlavor): tainted", "stuck"),
        ("a (ExceedsMaxQuota): too large; b (WaitingForQuota): in use", "unknown"),
        ("a (ExceedsMaxQuota): too large; unreachable: b", "unknown"),
        ("a (ExceedsMaxQuota): too lar ...", "unknown"),
    ],
)
def test_multikueue_is_stuck_only_if_every_worker_refuses_permanently(refusals, expected):
    assert find_finding(create_check_harness(f"No worker cluster reserved quota: {refusals}"))["outlook"] == expected


@pytest.mark.parametrize(
    ("is_active", "outlook", "expected_text"),
    [("True", "unknown", "example.com/budget"), ("False", "stuck", "Active condition")],
)
def test_an_admission_check_gives_its_controller_and_its_state(is_active, outlook, expected_text):
    status = {"conditions": [make_dated_condition("Active", is_active)]}
    check = make_manifest("AdmissionCheck", "check", "", spec={"controllerName": "example.com/budget"}, status=status)
    finding = find_finding(create_check_harness("", check))
    assert finding["outlook"] == outlook and expected_text in finding["remedy"]


@pytest.mark.parametrize(("conditions", "expected"), [([make_dated_condition("Requeued")], "stuck"), ([], "unknown")])
def test_a_check_that_stays_in_retry_after_the_back_off_is_stuck(conditions, expected):
    check = {"name": "dws-prov", "state": "Retry", "message": "Retrying after failure: Max nodepool size reached"}
    pending_workload = make_workload(
        message="The workload has failed admission checks",
        conditions=[make_dated_condition("Evicted", "True", "AdmissionCheck"), *conditions],
        status={"admissionChecks": [check]},
    )
    finding = find_finding(create_harness(pending_workload, make_local_queue(), make_cluster_queue()))
    assert (finding["cause"], finding["outlook"]) == ("admission_check_pending", expected)
    assert "dws-prov" in finding["summary"] and "Max nodepool size reached" in finding["summary"]
    assert ("delete workloads" in finding["remedy"]) == (expected == "stuck")


def test_a_reservation_that_blocks_admission_passes_on_its_outlook():
    blocked = make_workload("blocked", "waiting for all admitted workloads to be in PodsReady condition")
    finding = find_finding(create_check_harness("", blocked), "blocked")
    assert finding["outlook"] == "unknown" and "the pods of Job ml/train" in finding["summary"]
