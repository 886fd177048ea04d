"""Whether waiting for quota helps: holders, limits, cohorts, preemption, and kinds that cannot be read."""

import random

import pytest

from gpustall.core.sources import SourceState
from tests.support.builders import GPU
from tests.unit.kueue.builders import (
    KINDS,
    create_harness,
    find_finding,
    format_quota_in_use,
    format_quota_too_small,
    format_unassigned,
    get_diagnoses,
    make_admitted_workload,
    make_cluster_queue,
    make_cohort,
    make_local_queue,
    make_manifest,
    make_owner,
    make_pod_set,
    make_replica,
    make_workload,
    put_objects,
)

FULL = format_unassigned(format_quota_in_use())
QUEUED, UNKNOWN, STUCK = (("queue_quota_in_use", outlook) for outlook in ("queued", "unknown", "stuck"))
TOO_SMALL = "queue_quota_too_small", "stuck"
NEW_REVISION = "5999c98f96"
POSSIBLE_PARENTS = {"root": [""], "x": ["root"], "y": ["root", "x"]} | {
    queue: ["root", "x", "y"] for queue in ("team", "b", "c")
}


def diagnose_pending_workload(*objects, gpus=4, message=FULL, priority=0, **options):
    pending_workload = make_workload(message=message, gpus=gpus, spec={"priority": priority})
    return get_diagnoses(create_harness(pending_workload, make_local_queue(), *objects, **options))["train"]


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ([make_admitted_workload("job", 4)], QUEUED),
        ([make_admitted_workload("set", 4, owner=make_owner("set", "JobSet", "jobset.x-k8s.io/v1alpha2"))], QUEUED),
        ([make_admitted_workload("ray", 4, owner=make_owner("ray", "RayCluster", "ray.io/v1"))], UNKNOWN),
        ([*make_replica("a", 1), make_admitted_workload("job", 3)], STUCK),
        (make_replica("a", 4, spec={"maximumExecutionTimeSeconds": 3600}), QUEUED),
    ],
    ids=["Job", "JobSet", "RayCluster", "Deployment", "Deployment with a deadline"],
)
def test_the_holders_decide_the_outlook(holders, expected):
    assert diagnose_pending_workload(make_cluster_queue(used=4), *holders) == expected


def test_quota_that_an_unread_workload_holds_is_unknown_and_never_becomes_a_warning():
    objects = make_workload(message=FULL), make_local_queue(), make_cluster_queue(used=4)
    harness = create_harness(*objects, namespaces=("ml",))
    harness.clock.advance(86400)
    finding = find_finding(harness)
    assert (finding["outlook"], finding["severity"]) == ("unknown", "info")


@pytest.mark.parametrize(
    ("other_holders", "expected"),
    [([make_admitted_workload("job", 4, flavor="h100")], QUEUED), (make_replica("b", 4, flavor="h100"), STUCK)],
)
def test_one_flavor_whose_holders_end_is_enough(other_holders, expected):
    message = format_unassigned(format_quota_in_use(), format_quota_in_use("h100"))
    queue = make_cluster_queue(quotas={"a100": 4, "h100": 4}, used=4)
    assert (
        diagnose_pending_workload(queue, *make_replica("a", 4, flavor="a100"), *other_holders, message=message)
        == expected
    )


@pytest.mark.parametrize(
    ("preemption", "holder_queue", "priority", "expected"),
    [
        ({}, "team", 1, STUCK),
        ({"withinClusterQueue": "LowerPriority"}, "team", 1, QUEUED),
        ({"withinClusterQueue": "LowerPriority"}, "team", 0, STUCK),
        ({"withinClusterQueue": "LowerOrNewerEqualPriority"}, "team", 0, UNKNOWN),
        ({}, "borrower", 1, STUCK),
        ({"reclaimWithinCohort": "Any"}, "borrower", 0, QUEUED),
        ({"reclaimWithinCohort": "LowerPriority"}, "borrower", 0, STUCK),
        ({"reclaimWithinCohort": "LowerPriority"}, "borrower", 1, QUEUED),
    ],
)
def test_a_service_that_kueue_will_preempt_counts_as_ending(preemption, holder_queue, priority, expected):
    queues = (
        make_cluster_queue(cohortName="lab", preemption=preemption),
        make_cluster_queue("borrower", cohortName="lab", quotas={"a100": 0}),
    )
    holders = *make_replica("a", 2, queue=holder_queue), make_admitted_workload("job", 2, spec={"priority": 9})
    assert diagnose_pending_workload(*queues, *holders, priority=priority) == expected


@pytest.mark.parametrize(
    ("replicas", "expected"),
    [
        ([{}, {}, {"is_admitted": False}], STUCK),
        ([{}, {}, {"is_admitted": False, "revision": NEW_REVISION}], ("rollout_deadlock", "stuck")),
        (
            [{}, {"revision": NEW_REVISION, "is_ready": False}, {"is_admitted": False, "revision": NEW_REVISION}],
            UNKNOWN,
        ),
    ],
    ids=["larger than the quota", "rollout", "rollout in progress"],
)
def test_a_deployment_does_not_wait_for_its_own_pods(replicas, expected):
    objects = [item for index, fields in enumerate(replicas) for item in make_replica(f"pod-{index}", 2, **fields)]
    harness = create_harness(*objects, make_local_queue(), make_cluster_queue(used=4))
    assert get_diagnoses(harness) == {"serve": expected}
    put_objects(harness, make_cluster_queue(used=6, quotas={"a100": 6}), make_admitted_workload("job", 2))
    assert get_diagnoses(harness) == {"serve": QUEUED}


@pytest.mark.parametrize(
    ("is_reported", "holder_requests_rdma", "expected"),
    [(True, False, ("resource_not_covered", "stuck")), (False, False, UNKNOWN), (True, True, QUEUED)],
)
def test_an_uncovered_resource_is_found_behind_quota_that_is_in_use(is_reported, holder_requests_rdma, expected):
    pod_set = make_pod_set(4)
    pod_set["template"]["spec"]["containers"][0]["resources"]["limits"]["rdma/ib"] = "1"
    status = {"resourceRequests": [{"name": "main", "resources": {GPU: "4", "rdma/ib": "1"}}]} if is_reported else {}
    holder = make_admitted_workload("holder", 4, pod_sets=[pod_set] if holder_requests_rdma else None)
    pending_workload = make_workload(message=FULL, pod_sets=[pod_set], status=status)
    harness = create_harness(pending_workload, holder, make_local_queue(), make_cluster_queue(used=4, cohortName="lab"))
    assert get_diagnoses(harness) == {"train": expected}


@pytest.mark.parametrize(
    ("flavor_spec", "expected"),
    [({}, QUEUED), ({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}, TOO_SMALL)],
)
@pytest.mark.parametrize("message", [format_unassigned(format_quota_too_small()), "Bypassed scheduling evaluation"])
def test_exceeds_max_quota_is_checked_against_the_other_flavors(message, flavor_spec, expected):
    objects = (
        make_workload(message=message, reason="ExceedsMaxQuota", gpus=8),
        make_admitted_workload("holder", 8, flavor="h100"),
        make_cluster_queue(quotas={"h100": 8, "a100": 4}),
        make_manifest("ResourceFlavor", "h100", "", spec=flavor_spec),
    )
    assert get_diagnoses(create_harness(*objects, make_local_queue())) == {"train": expected}


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ([make_admitted_workload("job", 8, queue="other")], QUEUED),
        (make_replica("a", 8, queue="other"), STUCK),
        ([*make_replica("a", 4, queue="other"), make_admitted_workload("job", 4, queue="other")], UNKNOWN),
    ],
    ids=["all end", "none ends", "depends on the Cohorts"],
)
def test_a_role_without_cohorts_gives_only_outlooks_that_hold_for_any_cohort(holders, expected):
    queues = (make_cluster_queue(name, cohortName=f"{name}-cohort", quotas={"a100": 0}) for name in ("team", "other"))
    harness = create_harness(
        make_workload(message=FULL, gpus=4), make_local_queue(), *queues, *holders, unread=["Cohort"]
    )
    harness.fail(KINDS["Cohort"], SourceState.FORBIDDEN)
    assert get_diagnoses(harness) == {"train": expected}


@pytest.mark.parametrize(
    ("own_limits", "cohort_limits", "holder_queue", "expected_text"),
    [
        ({"borrowingLimit": 2}, {}, "team", "where its borrowingLimit allows 6 in all"),
        ({}, {"borrowingLimit": 2}, "team", "where cohort lab is using 6 of the 6 that its borrowingLimit allows"),
        (
            {},
            {},
            "other",
            "is using 0 of its quota of 4 in flavor a100 and has lent 2, where cohort root is using 6 of the 8",
        ),
    ],
)
def test_the_summary_names_the_limit_that_binds(own_limits, cohort_limits, holder_queue, expected_text):
    harness = create_harness(
        make_workload(message=FULL, gpus=4),
        make_admitted_workload("holder", 6, queue=holder_queue),
        make_local_queue(),
        make_cluster_queue(cohortName="lab", quotas={"a100": {"nominalQuota": 4, **own_limits}}),
        make_cluster_queue("other", cohortName="root"),
        make_cohort("lab", "root", nominalQuota=0, **cohort_limits),
    )
    assert expected_text in find_finding(harness)["summary"]


def can_reserve_all(nodes, usage):
    """Returns whether `usage`, by queue, is within every limit. `nodes` maps names to a parent and a quota entry."""

    def compute_balance(name):
        """Returns what the subtree offers its parent, which is negative for a loan, or None if it exceeds a limit."""
        parent, quota = nodes[name]
        balances = [compute_balance(child) for child, (child_parent, _) in nodes.items() if child_parent == name]
        if None in balances:
            return None
        balance = quota["nominalQuota"] - usage.get(name, 0) + sum(balances)
        max_loan = quota.get("borrowingLimit", 1000) if parent else 0
        return None if balance < -max_loan else min(balance, quota.get("lendingLimit", 1000))

    return compute_balance("root") is not None


def test_the_outlook_matches_what_happens_when_the_jobs_of_a_random_hierarchy_end():
    generator, outlooks = random.Random(26), []
    while len(outlooks) < 200:
        nodes = {}
        for name, parents in POSSIBLE_PARENTS.items():
            quota = {"nominalQuota": generator.choice([0, 2, 4, 8])}
            for field, maximum in (("borrowingLimit", 6), ("lendingLimit", quota["nominalQuota"])):
                if name != "root" and generator.random() < 0.3:
                    quota[field] = generator.randint(0, maximum)
            nodes[name] = generator.choice(parents), quota
        objects, usage, service_usage = [make_local_queue()], {}, {}
        for index in range(10):
            queue, gpus = generator.choice(["team", "b", "c"]), generator.randint(1, 4)
            if can_reserve_all(nodes, usage | {queue: usage.get(queue, 0) + gpus}):
                usage[queue] = usage.get(queue, 0) + gpus
                if generator.random() < 0.5:
                    service_usage[queue] = service_usage.get(queue, 0) + gpus
                    objects += make_replica(f"pod-{index}", gpus, queue=queue)
                else:
                    objects.append(make_admitted_workload(f"job-{index}", gpus, queue=queue))
        gpus = generator.randint(1, 12)
        fits_now, fits_later, fits_empty = (
            can_reserve_all(nodes, reserved | {"team": reserved.get("team", 0) + gpus})
            for reserved in (usage, service_usage, {})
        )
        if fits_now:
            continue
        for name, (parent, quota) in nodes.items():
            is_queue = name in ("team", "b", "c")
            objects.append(
                make_cluster_queue(name, cohortName=parent, quotas={"a100": quota}, used=usage.get(name, 0))
                if is_queue
                else make_cohort(name, parent, **quota)
            )
        expected = QUEUED if fits_later else STUCK if fits_empty else TOO_SMALL
        assert diagnose_pending_workload(*objects, gpus=gpus) == expected, (nodes, usage, service_usage, gpus)
        if fits_empty:
            without_cohorts = diagnose_pending_workload(*objects, gpus=gpus, unread=["Cohort"])
            assert without_cohorts in (expected, UNKNOWN), (nodes, usage, service_usage, gpus)
        outlooks.append(expected)
    assert min(map(outlooks.count, (QUEUED, STUCK, TOO_SMALL))) >= 20
