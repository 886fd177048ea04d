"""A Workload that waits for broken nodes blames those nodes, and none of another pool."""

import pytest

from gpustall.collectors.capacity.collector import CapacityCollector
from tests.support.builders import GPU, make_node, make_node_affinity
from tests.unit.kueue.builders import (
    CREATED,
    create_harness,
    format_quota_in_use,
    format_unassigned,
    make_admitted_workload,
    make_cluster_queue,
    make_dated_condition,
    make_job,
    make_local_queue,
    make_manifest,
    make_pod_set,
    make_workload,
    put_objects,
)

PARTIAL_FIT = 'topology "racks" allows to fit only 1 out of 2 pod(s)'
TIMEOUT = "Exceeded the PodsReady timeout ml/job-train"
RESERVING_TAINT = {"key": "team", "value": "vision", "effect": "NoSchedule"}
UNREADY = make_dated_condition("PodsReady", "False")
GANG = [make_pod_set(8, 2)]


def make_pool_node(name, fault="", pool="a100", rack="1", taints=(), since=CREATED):
    node = make_node(
        name,
        labels={"pool": pool, "rack": rack, f"{GPU}.count": "8"},
        created="2026-01-01T00:00:00Z",
        capacity={GPU: 0 if fault == "no GPUs" else 8, "pods": 110},
        ready="False" if fault == "NotReady" else "True",
        ready_since=since,
    )
    return node | {"spec": {"unschedulable": fault == "cordoned", "taints": list(taints)}}


def make_flavor(name, **spec):
    return make_manifest("ResourceFlavor", name, "", spec={"nodeLabels": {"pool": name}, **spec})


def create_pool_harness(*objects, fault="NotReady", flavors=("a100",), **flavor_spec):
    """Returns a harness in which node `b` has `fault`, and both nodes of the pool `h100` are NotReady."""
    return create_harness(
        *objects,
        *(make_flavor(name, topologyName="racks", **flavor_spec) for name in ("a100", "h100")),
        make_local_queue(),
        make_cluster_queue(quotas=dict.fromkeys(flavors, 16)),
        make_pool_node("a"),
        make_pool_node("b", fault),
        *(make_pool_node(name, "NotReady", "h100") for name in ("other-1", "other-2")),
        collectors=[CapacityCollector],
    )


def get_node_dependencies(harness):
    """Returns the nodes that the Kueue finding blames, after checking that it is linked to one of them."""
    # A node does not show since when it has offered no GPUs.
    harness.diagnose()
    harness.clock.advance(600)
    findings = harness.diagnose().findings
    (finding,) = [finding for finding in findings if finding.cause.collector == "kueue"]
    cause_objects = {reference for cause in findings if cause.id == finding.caused_by for reference in cause.objects}
    assert finding.blames <= cause_objects
    return {reference.removeprefix("Node//") for reference in finding.blames}


def make_gang_workload(message, template_fields=None, **fields):
    pod_set = make_pod_set(8, 2, topologyRequest={"required": "rack"})
    pod_set["template"]["spec"] |= template_fields or {}
    return make_workload(message=message, pod_sets=[pod_set], **fields)


WAITING_WORK = {
    "partial fit": [make_gang_workload(format_unassigned(PARTIAL_FIT))],
    "no domain": [make_gang_workload(format_unassigned("no topology domains at level: rack"))],
    "reason only": [make_gang_workload("Bypassed scheduling evaluation", reason="TopologyPlacementFailed")],
    "back-off": [
        make_workload(
            message=TIMEOUT,
            pod_sets=GANG,
            conditions=[
                make_dated_condition("Evicted", "True", "PodsReadyTimeout", TIMEOUT),
                make_dated_condition("Requeued", "False"),
            ],
        )
    ],
    "out of retries": [
        make_workload(
            pod_sets=GANG,
            spec={"active": False},
            conditions=[make_dated_condition("Evicted", "True", "DeactivatedDueToRequeuingLimitExceeded")],
        )
    ],
    "blocked admission": [
        make_workload(message="waiting for all admitted workloads to be in PodsReady condition"),
        make_admitted_workload("holder", pod_sets=GANG, conditions=[UNREADY]),
    ],
    "quota held by Pending pods": [
        make_workload(message=format_unassigned(format_quota_in_use())),
        make_admitted_workload("holder", pod_sets=GANG),
        make_job("holder", suspend=False, status={"active": 2, "ready": 1}),
    ],
}


@pytest.mark.parametrize("fault", ["NotReady", "cordoned", "no GPUs"])
@pytest.mark.parametrize("state", WAITING_WORK)
def test_a_workload_blames_the_broken_node_of_its_pool_until_it_is_repaired(state, fault):
    harness = create_pool_harness(*WAITING_WORK[state], fault=fault)
    assert get_node_dependencies(harness) == {"b"}
    put_objects(harness, make_pool_node("b"))
    assert get_node_dependencies(harness) == set()


def test_a_holder_whose_pods_run_on_a_cordoned_node_is_ordinary_queueing():
    running = make_job("holder", suspend=False, status={"active": 2, "ready": 2})
    harness = create_pool_harness(*WAITING_WORK["quota held by Pending pods"][:2], running, fault="cordoned")
    assert get_node_dependencies(harness) == set()


def test_a_flavor_that_kueue_has_ruled_out_is_another_pool():
    message = format_unassigned("flavor h100 doesn't match node affinity", PARTIAL_FIT)
    harness = create_pool_harness(make_gang_workload(message), flavors=("a100", "h100"))
    put_objects(harness, *(make_pool_node(name, pool="h100") for name in ("other-1", "other-2")))
    assert get_node_dependencies(harness) == {"b"}


@pytest.mark.parametrize(
    ("template_fields", "flavor_spec", "taints", "expected"),
    [
        ({"affinity": make_node_affinity([("rack", "NotIn", "1")])}, {}, [], set()),
        ({"affinity": make_node_affinity([("rack", "Lt", "2")])}, {}, [], {"b"}),
        ({}, {}, [RESERVING_TAINT], set()),
        ({"tolerations": [RESERVING_TAINT]}, {}, [RESERVING_TAINT], {"b"}),
        ({}, {"tolerations": [RESERVING_TAINT]}, [RESERVING_TAINT], {"b"}),
        ({}, {}, [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}], set()),
    ],
)
def test_a_node_that_the_pods_could_not_use_anyway_is_not_blamed(template_fields, flavor_spec, taints, expected):
    harness = create_pool_harness(make_gang_workload(format_unassigned(PARTIAL_FIT), template_fields), **flavor_spec)
    put_objects(harness, make_pool_node("b", "NotReady", taints=taints))
    assert get_node_dependencies(harness) == expected


def test_a_workload_is_not_stuck_before_the_fault_of_its_nodes_is_confirmed():
    message = format_unassigned("no topology domains at level: rack")
    harness = create_pool_harness(make_workload(message=message, pod_sets=GANG), fault="")
    now = harness.clock.get_wall_time()
    put_objects(harness, *(make_pool_node(name, "NotReady", since=now) for name in "ab"))
    for seconds, expected in ((0, ("unknown", True)), (120, ("stuck", False))):
        harness.clock.advance(seconds)
        (finding,) = [finding for finding in harness.get_findings() if finding["collector"] == "kueue"]
        assert (finding["outlook"], finding["suspected"]) == expected
