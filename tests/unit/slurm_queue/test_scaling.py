"""The desired size of a partition: replacements for broken workers, and QOS and association limits."""

import json

import pytest

from gpustall.collectors.slurm_queue.decoding import encode_quotas
from gpustall.collectors.slurm_queue.notation import parse_tres
from gpustall.collectors.slurm_queue.quota_records import Quotas, decode_associations, decode_qos
from tests.support.slurm_queue_builders import (
    LISTS,
    SlurmQueueHarness,
    make_document,
    make_job,
    make_number,
    make_partition,
    make_slurm_node,
    read_expected_causes,
)

BUSY, IDLE = ("ALLOCATED", ""), ("IDLE", "")
DRAINED = ("IDLE+DRAIN", "Kill task failed")
ALICE, BOB, ALICE_IN_VISION = 4, 5, 6


@pytest.mark.parametrize(
    ("job_nodes", "nodes", "expected_nodes"),
    [
        (2, [IDLE, DRAINED], 3),
        (1, [BUSY, ("ALLOCATED+DRAIN", "xid")], 3),
        (0, [BUSY, DRAINED], 2),
        (0, [IDLE, DRAINED], 0),
        (1, [DRAINED] * 20, 4),
        (8, [DRAINED] * 20, 16),
        (1, [("DOWN+NOT_RESPONDING", "Not responding"), ("IDLE+RESERVED", "")], 3),
        (1, [("IDLE+DRAIN", "slurm-operator: Node (a) was cordoned, Pod (slurm/gpu-0) must be cordoned")], 2),
        (1, [("DOWN", "slurm-operator: Pod is terminating"), ("IDLE+POWERED_DOWN", "")], 1),
        (1, [("IDLE+DRAIN", "slurm-operator: Pod (slurm/gpu-0) was condemned")], 1),
    ],
)
def test_idle_workers_that_are_out_of_service_are_replaced_within_a_limit(job_nodes, nodes, expected_nodes):
    jobs = [make_job(1, node_count=job_nodes, tres_per_node="gres/gpu:4")] if job_nodes else []
    harness = SlurmQueueHarness().load_objects(
        jobs, [make_slurm_node(f"gpu-{index}", *node) for index, node in enumerate(nodes)]
    )
    assert harness.get_scaling_signal() == (expected_nodes, 0)


def make_maximums(limits):
    """Returns Slurm's nested form of `limits`, whose keys are paths and whose values are counts or TRES lists."""
    maximums = {}
    for path, value in limits.items():
        *parents, key = path.split("/")
        parent = maximums
        for name in parents:
            parent = parent.setdefault(name, {})
        parent[key] = (
            make_number(value)
            if isinstance(value, int)
            else [
                {"type": name.partition("/")[0], "name": name.partition("/")[2], "count": count}
                for name, count in parse_tres(value).items()
            ]
        )
    return maximums


def make_quotas(qos=(), partition_qos=(), account=(), alice=(), *, flags=(), factor=0, is_enforced=True):
    qos_records = [
        {"name": "normal", "flags": flags, "limits": {"max": make_maximums(dict(qos)), "factor": make_number(factor)}},
        {"name": "pool", "limits": {"max": make_maximums(dict(partition_qos))}},
    ]
    associations = [
        {"id": 1, "lineage": "/"},
        {"id": 2, "lineage": "/ml/", "max": make_maximums(dict(account))},
        {"id": 3, "lineage": "/ml/vision/"},
        {"id": ALICE, "lineage": "/ml/0-alice/", "user": "alice", "max": make_maximums(dict(alice))},
        {"id": BOB, "lineage": "/ml/0-bob/", "user": "bob"},
        {"id": ALICE_IN_VISION, "lineage": "/ml/vision/0-alice/gpu/", "user": "alice"},
    ]
    return Quotas(
        is_enforced,
        decode_qos(json.dumps({"qos": qos_records}).encode()),
        decode_associations(json.dumps({"associations": associations}).encode()),
    )


def load_queue(quotas, pending, running=(ALICE,)):
    """Loads one whole-node job for each association id in `pending` and `running`."""
    tres = "cpu=1,mem=1.50G,node=1,gres/gpu=4"
    states = [("RUNNING", association_id) for association_id in running] + [("PENDING", id_) for id_ in pending]
    jobs = [
        make_job(job_id, state=state, qos="normal", association_id=owner, tres_req_str=tres, tres_alloc_str=tres)
        for job_id, (state, owner) in enumerate(states, 1)
    ]
    nodes = [make_slurm_node(f"gpu-{index}") for index in range(len(running))]
    partitions = [make_partition("gpu", len(nodes)) | {"qos": {"assigned": "pool"}}]
    documents = map(make_document, LISTS, (jobs, nodes, partitions), strict=True)
    return SlurmQueueHarness().load(*documents, *([encode_quotas(quotas)] if quotas else ()))


@pytest.mark.parametrize(
    ("limits", "expected_jobs"),
    [
        ({}, 30),
        ({"qos": {"tres/per/user": "gres/gpu=8"}}, 1 + 2),
        ({"qos": {"tres/per/user": "mem=3G"}}, 1 + 2),
        ({"qos": {"tres/per/account": "gres/gpu=12"}}, 2 + 3),
        ({"qos": {"tres/total": "gres/gpu=23"}}, 4),
        ({"qos": {"tres/per/job": "gres/gpu=2"}}, 0),
        ({"qos": {"tres/per/user": "gres/gpu=8,license/cad=0"}}, 1 + 2),
        ({"qos": {"jobs/active_jobs/per/user": 1}}, 0 + 1),
        ({"qos": {"active_jobs/count": 0}}, 0),
        ({"account": {"tres/total": "gres/gpu=16"}}, 3),
        ({"account": {"tres/total": "gres/gpu=16"}, "factor": 2}, 7),
        ({"account": {"jobs/per/count": 6}}, 5),
        ({"alice": {"jobs/active": 2}}, 1 + 20),
        ({"alice": {"jobs/active": 2}, "qos": {"jobs/active_jobs/per/user": 5}}, 4 + 5),
        ({"qos": {"active_jobs/count": 9}, "partition_qos": {"active_jobs/count": 3}}, 2),
        ({"qos": {"active_jobs/count": 3}, "partition_qos": {"active_jobs/count": 9}}, 8),
        (
            {
                "qos": {"active_jobs/count": 9},
                "partition_qos": {"active_jobs/count": 3},
                "flags": ["OVERRIDE_PARTITION_QOS"],
            },
            8,
        ),
        ({"qos": {"active_jobs/count": 0}, "is_enforced": False}, 30),
    ],
)
def test_the_demand_is_the_jobs_that_the_limits_let_start(limits, expected_jobs):
    harness = load_queue(make_quotas(**limits), [ALICE] * 10 + [BOB] * 10 + [ALICE_IN_VISION] * 10)
    assert (harness.get_demand()[0], harness.get_scaling_signal()) == (expected_jobs, (1 + expected_jobs, 0))


@pytest.mark.parametrize(
    "limits",
    [{"qos": {"tres/per/user": "node=1"}}, {"qos": {"tres/per/user": "gres/gpu=4"}, "is_enforced": None}],
    ids=["jobs can share a node", "the limit may be unenforced"],
)
def test_one_job_counts_while_slurm_does_not_confirm_an_uncertain_limit(limits):
    assert load_queue(make_quotas(**limits), [ALICE] * 10).get_demand()[0] == 1


@pytest.mark.parametrize(
    "quotas",
    [
        None,
        Quotas(True, make_quotas().qos),
        make_quotas(account={"tres/group/active": "gres/gpu=6000"}),
        make_quotas(qos={"tres/total": "gres/gpu=1"}, flags=["RELATIVE"]),
    ],
    ids=["not read", "hidden associations", "GrpTRESRunMins", "percentages"],
)
@pytest.mark.parametrize(("running_count", "expected_nodes"), [(0, 1), (1, 2), (4, 8)])
def test_with_unknown_limits_a_users_nodes_at_most_double(quotas, running_count, expected_nodes):
    harness = load_queue(quotas, [ALICE] * 10, [ALICE] * running_count)
    assert (harness.get_demand()[0], harness.get_scaling_signal()) == (10, (expected_nodes, 1))


def test_a_step_includes_the_largest_job_and_every_component_of_a_heterogeneous_job():
    gpu_job = {"qos": "normal", "tres_per_node": "gres/gpu:4"}
    jobs = [
        make_job(1, **gpu_job),
        make_job(2, node_count=4, het_job_id=2, **gpu_job),
        make_job(3, node_count=2, het_job_id=2, het_job_offset=1, **gpu_job),
    ]
    assert SlurmQueueHarness().load_objects(jobs, [make_slurm_node("gpu-0")]).get_demand() == (3, 6, 24)


def test_recorded_jobs_that_fit_a_quota_one_at_a_time_count_once():
    jobs = read_expected_causes("quota-behind-busy")["jobs"].values()
    expected_jobs = sum(job.get("more_nodes_help", False) for job in jobs)
    harness = SlurmQueueHarness().replay("quota-behind-busy")
    assert (expected_jobs, harness.get_demand()[1:]) == (2, (2, 4 + 2))


def test_saved_limits_give_the_same_demand_and_hold_no_user_or_account():
    files = load_queue(make_quotas(alice={"jobs/active": 3}), [ALICE] * 10).collector.slot_reader.dump()
    assert SlurmQueueHarness().load(*files.values()).get_scaling_signal() == (3, 0)
    assert not [name for name in (b"alice", b"vision") if name in b"".join(files.values())]
