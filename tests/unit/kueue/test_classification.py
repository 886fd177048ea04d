"""Statuses that the recordings do not have: other versions, several flavors and pod sets, cohorts and topologies."""

import pytest

from gpustall.collectors.capacity.collector import CapacityCollector
from tests.support.builders import GPU, make_node
from tests.unit.kueue.builders import (
    CREATED,
    create_harness,
    format_quota_in_use,
    format_quota_too_small,
    format_unassigned,
    get_diagnoses,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_local_queue,
    make_manifest,
    make_pod_set,
    make_workload,
    put_objects,
)

QUEUED, TOO_SMALL = ("queue_quota_in_use", "queued"), ("queue_quota_too_small", "stuck")
TAINTED = "untolerated taint {spot  NoSchedule <nil>} in flavor spot"


def diagnose_workload(item, *others, **queue):
    return get_diagnoses(create_harness(item, make_local_queue(), make_cluster_queue(**queue), *others)).get("train")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (format_unassigned(f"insufficient quota for {GPU} in flavor a100 in ClusterQueue"), TOO_SMALL),
        (
            format_unassigned(f"insufficient quota for {GPU} in flavor a100, request > maximum capacity (8 > 4)"),
            TOO_SMALL,
        ),
        (format_unassigned(format_quota_too_small(flavor="t4"), format_quota_in_use()), QUEUED),
        (format_unassigned(format_quota_too_small(), format_quota_in_use(resource="cpu")), TOO_SMALL),
        (format_unassigned(format_quota_too_small(), TAINTED), TOO_SMALL),
        (
            format_unassigned(format_quota_in_use(), pod_set="head")
            + "; "
            + format_unassigned(format_quota_too_small(), pod_set="workers"),
            TOO_SMALL,
        ),
        (format_unassigned(format_quota_in_use()) + ". Pending the preemption of 2 workload(s)", QUEUED),
        (format_unassigned("flavor a100 doesn't match node affinity", TAINTED), ("no_matching_flavor", "stuck")),
        (format_unassigned('Flavor "a100" supports only TopologyAwareScheduling'), ("no_matching_flavor", "stuck")),
        (
            format_unassigned(format_quota_in_use(), "resource cpu unavailable in ClusterQueue"),
            ("resource_not_covered", "stuck"),
        ),
        (format_unassigned("flavor h100 not found"), ("queue_misconfigured", "stuck")),
        (format_unassigned("no topology domains at level: rack"), ("topology_no_fit", "stuck")),
        (format_unassigned("flavor h100 is asleep", format_quota_too_small()), ("unknown", "unknown")),
        ("Workload namespace doesn't match ClusterQueue selector", ("namespace_not_allowed", "stuck")),
        ("didn't satisfy LimitRange constraints: podSets[0]", ("limit_range", "stuck")),
        ("resource validation failed: podSets.main[cpu] requests exceed it's limits", ("workload_invalid", "stuck")),
        ("Workload no longer fits after processing another workload", QUEUED),
        ("waiting for all admitted workloads to be in PodsReady condition", ("waiting_for_pods_ready", "unknown")),
        ("Admission is gated by: example.com/budget", ("admission_gated", "unknown")),
    ],
)
def test_a_message_gives_its_cause(message, expected):
    assert diagnose_workload(make_workload(message=message)) == expected


def test_an_unrecognised_message_is_quoted_unless_its_reason_tells():
    (finding,) = create_harness(
        make_workload(message="the moon is full"), make_local_queue(), make_cluster_queue()
    ).get_findings()
    assert (finding["cause"], finding["severity"]) == ("unknown", "warning")
    assert '"the moon is full"' in finding["summary"]
    assert diagnose_workload(make_workload(message="the moon is full", reason="ExceedsMaxQuota")) == TOO_SMALL


@pytest.mark.parametrize(
    "reason",
    [
        f"insufficient unused quota in cohort for {GPU} in flavor a100, 2 more needed",
        f"borrowing limit for {GPU} in flavor a100 exceeded",
    ],
)
@pytest.mark.parametrize(
    ("own_limits", "lender_limits", "expected"),
    [({}, {}, QUEUED), ({"borrowingLimit": 1}, {}, TOO_SMALL), ({}, {"lendingLimit": 1}, TOO_SMALL)],
)
def test_an_old_message_about_a_cohort_is_resolved_by_its_quotas(reason, own_limits, lender_limits, expected):
    other = make_cluster_queue("other", cohort="lab", quotas={"a100": {"nominalQuota": 4, **lender_limits}})
    outsider = make_cluster_queue("outsider", cohort="elsewhere", quotas={"a100": 100})
    item = make_workload(message=format_unassigned(reason), gpus=6)
    assert (
        diagnose_workload(item, other, outsider, cohort="lab", quotas={"a100": {"nominalQuota": 4, **own_limits}})
        == expected
    )


def test_pod_sets_that_each_fit_and_together_do_not_are_stuck():
    item = make_workload(
        message=format_unassigned(format_quota_in_use(), pod_set="a"),
        pod_sets=[make_pod_set(3, name="a"), make_pod_set(3, name="b")],
    )
    assert diagnose_workload(item) == TOO_SMALL
    assert diagnose_workload(item, quotas={"a100": 4, "h100": 4}) == QUEUED


@pytest.mark.parametrize(("min_count", "expected"), [(4, QUEUED), (5, TOO_SMALL)])
def test_partial_admission_is_diagnosed_by_the_fewest_pods(min_count, expected):
    assert (
        diagnose_workload(
            make_workload(
                message=format_unassigned(format_quota_too_small()), pod_sets=[make_pod_set(1, 8, minCount=min_count)]
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("gpus", "queue", "expected"),
    [
        (8, {}, TOO_SMALL),
        (2, {"used": 3}, QUEUED),
        (2, {}, ("unknown", "unknown")),
        (8, {"cohortName": "lab"}, TOO_SMALL),
    ],
)
def test_an_untried_workload_is_diagnosed_by_the_quota(gpus, queue, expected):
    assert diagnose_workload(make_workload(gpus=gpus), **queue) == expected


def test_an_untried_workload_takes_the_cause_of_an_equal_one_only():
    tried = make_workload("first", format_unassigned(TAINTED))
    assert diagnose_workload(make_workload(), tried) == ("no_matching_flavor", "stuck")
    tolerant = make_pod_set()
    tolerant["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    assert diagnose_workload(make_workload(pod_sets=[tolerant]), tried) == ("unknown", "unknown")


@pytest.mark.parametrize(
    "message", ["ClusterQueue team is inactive", "LocalQueue gpus doesn't exist", "LocalQueue gpus is inactive"]
)
def test_a_message_that_the_queues_contradict_is_not_repeated(message):
    assert diagnose_workload(make_workload(message=message, reason="Inadmissible"), used=4) == QUEUED


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("ClusterQueue team is inactive", ("unknown", "unknown")),
        ("ClusterQueue team not found", ("queue_missing", "stuck")),
        ("LocalQueue gpus is terminating or missing", ("queue_missing", "stuck")),
        ("LocalQueue gpus is inactive", ("queue_stopped", "deliberate")),
        (format_unassigned(format_quota_in_use()), ("queue_quota_in_use", "unknown")),
        (format_unassigned(format_quota_too_small()), TOO_SMALL),
    ],
)
def test_without_the_queues_the_message_alone_decides(message, expected):
    assert get_diagnoses(create_harness(make_workload(message=message), unread=("LocalQueue", "ClusterQueue"))) == {
        "train": expected
    }


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("Deactivated", "The workload is deactivated", None),
        ("InactiveWorkload", "The workload is deactivated", None),
        ("InactiveWorkloadRequeuingLimitExceeded", "The workload is deactivated", ("deactivated", "stuck")),
        ("Deactivated", "The workload is deactivated due to exceeding the maximum number", ("deactivated", "stuck")),
        ("DeactivatedDueToMaximumExecutionTimeExceeded", "", ("deactivated", "stuck")),
    ],
)
def test_only_kueues_own_deactivation_is_reported(reason, message, expected):
    assert (
        diagnose_workload(
            make_workload(spec={"active": False}, conditions=[make_dated_condition("Evicted", "True", reason, message)])
        )
        == expected
    )


def test_a_timeout_remains_the_cause_after_the_workload_is_requeued():
    message = "Exceeded the PodsReady timeout ml/job-train"
    evicted = make_dated_condition("Evicted", "True", "PodsReadyTimeout", message)
    evicted_workload = make_workload(message=message, conditions=[evicted, make_dated_condition("Requeued", "False")])
    assert diagnose_workload(evicted_workload, used=4) == ("requeue_backoff", "unknown")
    past = {"requeueState": {"count": 1, "requeueAt": CREATED}}
    assert diagnose_workload(
        make_workload(message=message, conditions=[evicted, make_dated_condition("Requeued")], status=past), used=4
    ) == ("requeue_backoff", "unknown")


def test_a_check_that_does_not_respond_becomes_a_warning_and_is_never_stuck():
    status = {"admission": {"clusterQueue": "team"}, "admissionChecks": [{"name": "dws", "state": "Pending"}]}
    harness = create_harness(
        make_workload(conditions=[make_dated_condition("QuotaReserved")], status=status),
        make_local_queue(),
        make_cluster_queue(),
    )
    assert [(finding["severity"], finding["outlook"]) for finding in harness.get_findings()] == [("info", "unknown")]
    harness.clock.advance(3600)
    assert [(finding["severity"], finding["outlook"]) for finding in harness.get_findings()] == [("warning", "unknown")]


def test_a_holder_whose_pods_are_not_ready_is_named_first():
    holders = (
        make_admitted_workload("busy", 3),
        make_admitted_workload("broken", 1, [make_dated_condition("PodsReady", "False")], since="2026-01-05T11:20:00Z"),
    )
    (finding,) = create_harness(
        make_workload(message=format_unassigned(format_quota_in_use())),
        *holders,
        make_local_queue(),
        make_cluster_queue(used=4),
    ).get_findings()
    assert finding["evidence"][1].endswith(
        "by Job ml/broken (1, for 40m, pods not ready); and by Job ml/busy (3, for 20m)."
    )


def make_rack_node(name, rack, ready="True"):
    capacity = {GPU: 8, "pods": 110}
    return make_node(name, labels={"rack": rack}, created=CREATED, capacity=capacity, ready=ready, ready_since=CREATED)


def test_a_topology_is_too_small_or_busy_or_short_of_a_node():
    message = format_unassigned('topology "racks" allows to fit only 1 out of 2 pod(s)')
    item = make_workload(message=message, pod_sets=[make_pod_set(8, 2, topologyRequest={"required": "rack"})])
    flavor = make_manifest("ResourceFlavor", "a100", "", spec={"topologyName": "racks"})
    objects = (
        item,
        flavor,
        make_local_queue(),
        make_cluster_queue(quotas={"a100": 64}),
        make_rack_node("a", "1"),
        make_rack_node("b", "2"),
    )
    harness = create_harness(*objects, collectors=[CapacityCollector])
    assert get_diagnoses(harness) == {"train": ("topology_no_fit", "stuck")}
    put_objects(harness, make_rack_node("c", "2"))
    assert get_diagnoses(harness) == {"train": ("topology_no_fit", "queued")}
    put_objects(harness, make_rack_node("c", "2", ready="False"))
    lost, waiting = harness.get_findings()
    assert (lost["node"], waiting["caused_by"]) == ("c", lost["id"])
    assert "out of service on c" in waiting["summary"] and "Submit" not in waiting["remedy"]
    assert get_diagnoses(create_harness(*objects, unread=["Node"])) == {"train": ("topology_no_fit", "unknown")}


def test_blocked_admission_names_the_workload_whose_pods_are_not_ready():
    waiting = make_workload(message="waiting for all admitted workloads to be in PodsReady condition")
    holders = (
        make_admitted_workload("fine"),
        make_admitted_workload("broken", 1, [make_dated_condition("PodsReady", "False")]),
    )
    (finding,) = create_harness(waiting, *holders, make_local_queue(), make_cluster_queue()).get_findings()
    assert finding["evidence"][0] == "Job ml/broken is admitted, and its pods are not ready."


@pytest.mark.parametrize(
    ("conditions", "cause"), [([make_dated_condition("Active", "False", "Stopped")], "queue_stopped"), ([], "unknown")]
)
def test_only_an_active_queue_contradicts_the_message_that_it_is_inactive(conditions, cause):
    item = make_workload(message="ClusterQueue team is inactive", reason="Inadmissible")
    assert diagnose_workload(item, used=4, status={"conditions": conditions})[0] == cause


ADMISSION_ERROR = ("admission_error", "unknown")
LIMITED = "preemptions blocked by PreemptionLimit hourly (aggregation Global) until 2026-01-05T13:00:00Z"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Workload requires preemption, but it's gated", QUEUED),
        ("Workload will fit after earlier preemptions complete", QUEUED),
        (LIMITED, QUEUED),
        (f"{format_unassigned(format_quota_in_use())}; {LIMITED}", QUEUED),
        ("failed to assign flavors to pod set main: invalid affinity", ADMISSION_ERROR),
        ("Failed to admit workload: etcdserver: request timed out", ADMISSION_ERROR),
        ('invalid namespace selector: "Is" is not a valid label selector operator', ("namespace_not_allowed", "stuck")),
        (format_unassigned('Flavor "a100" information missing in TAS cache'), ("topology_no_fit", "unknown")),
        (
            format_unassigned("topology spreading excludes all topology domains at level: zone"),
            ("topology_no_fit", "unknown"),
        ),
        (
            format_unassigned("topology spreading level rack is below the podset topology block"),
            ("workload_invalid", "stuck"),
        ),
        (
            format_unassigned('Flavor "a100" does not contain a topology level required by topology spreading'),
            ("no_matching_flavor", "stuck"),
        ),
    ],
)
def test_the_messages_of_kueue_0_21(message, expected):
    assert diagnose_workload(make_workload(message=message)) == expected


@pytest.mark.parametrize(
    ("exclusion", "outlook"),
    [
        (f'resource "{GPU}"', "queued"),
        ("draNoFit", "unknown"),
        ("schedulerLibraryNoFit", "unknown"),
        ("topologyDomain", "unknown"),
        ("affinity", "stuck"),
    ],
)
def test_a_node_that_is_excluded_for_now_is_neither_busy_nor_ineligible(exclusion, outlook):
    reason = f'topology "t" doesn\'t allow to fit any of 1 pod(s). Total nodes: 1; excluded: {exclusion}: 1'
    flavor = make_manifest("ResourceFlavor", "a100", "", spec={"topologyName": "t"})
    node = make_node("n", capacity={"cpu": "8", "pods": "110", GPU: "8"})
    assert diagnose_workload(make_workload(message=format_unassigned(reason)), flavor, node) == (
        "topology_no_fit",
        outlook,
    )


def test_a_partly_admitted_holder_is_named_with_the_amount_that_it_got():
    holder = make_admitted_workload("holder", pod_sets=[make_pod_set(1, count=8, minCount=2)])
    holder["status"]["admission"]["podSetAssignments"] = [{"name": "main", "count": 4, "resourceUsage": {GPU: "4"}}]
    waiting = make_workload(message=format_unassigned(format_quota_in_use()))
    (finding,) = create_harness(waiting, holder, make_local_queue(), make_cluster_queue(used=4)).get_findings()
    assert any("Job ml/holder (4, for 20m)" in line for line in finding["evidence"])
