import pytest

from gpustall.collectors.keda.scalers import SCALED_OBJECTS
from gpustall.domain.nodesets import NODESETS
from tests.support.keda_harness import (
    ACTIVE,
    READY,
    STALE,
    TRIGGER_ERROR,
    create_file_harness,
    get_causes,
    get_finding,
    make_failed_check,
    make_scaled_object,
    make_trigger,
    set_demand,
)


def get_served_partitions(harness):
    return harness.scrape().get_label_values("gpustall_keda_partition_info", "partition")


@pytest.mark.parametrize(
    ("query", "partitions"),
    [
        ("sum by (partition) (slurm_partition_jobs_pending{partition='a'})", {"a"}),
        ('slurm_partition_jobs_pending{partition="a"} + slurm_partition_jobs_running{partition="b"}', {"a", "b"}),
        ('sum(slurm_partition_jobs_pending{partition=~"(a|b)"}', {"a", "b"}),
        ('sum(slurm_partition_jobs_pending{partition=~"gpu-.*", partition!="gpu-b"})', {"gpu-a"}),
        ('{__name__="slurm_partition_jobs_pending", partition="a"}', {"a"}),
        ('kafka_lag{partition="3"}', {"amber"}),
        ('sum(slurm_partition_jobs_pending{partition=~"(a+)+b"})', {"amber"}),
        ("slurm_jobs_pending", {"amber"}),
    ],
)
def test_the_partition_is_the_one_that_the_trigger_reads_or_else_the_nodesets_own(query, partitions):
    harness = create_file_harness(make_scaled_object(READY, triggers=[make_trigger(query)]))
    harness.put(
        NODESETS, {"metadata": {"namespace": "slurm", "name": "amber"}, "spec": {"partition": {"enabled": True}}}
    )
    set_demand(harness, **dict.fromkeys(["gpu-a", "gpu-b", "cpu"], (0, 0, 0)))
    assert get_served_partitions(harness) == partitions


async def test_a_broken_scaler_is_critical_only_while_jobs_wait_in_its_partition(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(make_failed_check(STALE)))
    await harness.poll_causes()
    assert (get_finding(harness, "stale_discovery")["severity"], get_served_partitions(harness)) == (
        "warning",
        {"train"},
    )
    set_demand(harness, train=(0, 0, 0), other=(9, 1, 0))
    assert get_finding(harness, "stale_discovery")["severity"] == "warning"

    set_demand(harness, train=(14, 1, 0))
    finding = get_finding(harness, "stale_discovery")
    assert finding["severity"] == "critical"
    assert finding["summary"].startswith("14 jobs wait in train and scaler amber cannot scale: KEDA cannot resolve")
    assert finding["objects"] == ["ScaledObject/slurm/amber", "NodeSet/slurm/amber"]


def test_warnings_never_become_critical_or_block():
    harness = create_file_harness(make_scaled_object(READY, triggers=[make_trigger(ignoreNullValues=None)]))
    set_demand(harness, train=(14, 8, 0))
    assert get_causes(harness) == {"null_reads_as_zero", "job_exceeds_max_replicas"}
    assert {finding["severity"] for finding in harness.get_findings()} == {"warning"}
    assert harness.scrape().get_value("gpustall_keda_blocked") == 0


def test_a_job_above_max_replicas_is_reported_with_the_limit_that_would_fit():
    harness = create_file_harness(make_scaled_object(READY))
    set_demand(harness, train=(1, 8, 3))
    finding = get_finding(harness, "job_exceeds_max_replicas")
    assert finding["summary"] == "Scaler amber: a pending job in train needs 8 nodes, and maxReplicaCount allows 3."
    assert '"path":"/spec/maxReplicaCount","value":8' in finding["remedy"]
    assert not finding["suspected"]


@pytest.mark.parametrize(
    ("scalers", "demand"),
    [
        ([make_scaled_object(READY)], (1, 3, 0)),
        ([make_scaled_object(READY)], (0, 8, 0)),
        ([make_scaled_object(READY)], (1, 8, 8)),
        ([make_scaled_object(READY), make_scaled_object(READY, name="jade")], (1, 6, 0)),
        ([make_scaled_object(READY, scaleTargetRef={"name": "a-deployment"})], (1, 8, 0)),
    ],
    ids=["fits", "held", "other nodes", "two scalers", "replicas are not nodes"],
)
def test_a_job_that_can_get_its_nodes_is_not_reported(scalers, demand):
    harness = create_file_harness(*scalers)
    set_demand(harness, train=demand)
    assert get_causes(harness) == set()


def test_findings_do_not_depend_on_the_order_in_which_objects_arrive():
    scalers = [make_scaled_object(TRIGGER_ERROR, name=name, maxReplicaCount=len(name)) for name in ("a", "bb", "ccc")]
    forwards, backwards = create_file_harness(*scalers), create_file_harness(*reversed(scalers))
    for harness in (forwards, backwards):
        set_demand(harness, train=(2, 9, 0))
    assert len(forwards.get_findings()) == 6
    assert forwards.get_findings() == backwards.get_findings()


@pytest.mark.parametrize(("key", "value"), [("paused", "true"), ("paused-replicas", "0"), ("paused-scale-out", "true")])
def test_a_pause_is_reported_only_while_jobs_wait(key, value):
    harness = create_file_harness(
        make_scaled_object(READY, metadata={"annotations": {f"autoscaling.keda.sh/{key}": value}})
    )
    set_demand(harness, train=(0, 0, 0))
    assert harness.get_findings() == []
    set_demand(harness, train=(14, 1, 0))
    (finding,) = harness.get_findings()
    assert (finding["severity"], finding["outlook"]) == ("warning", "deliberate")
    assert "14 jobs wait in train" in finding["summary"] and finding["remedy"].endswith(f"/{key}-")
    assert (get_causes(harness), harness.scrape().get_value("gpustall_keda_blocked")) == ({"paused_with_demand"}, 0)


@pytest.mark.parametrize(
    ("replicas", "jobs", "expected"), [(3, 14, {"at_max_replicas"}), (2, 14, set()), (3, 0, set())]
)
async def test_a_scaler_at_its_maximum_is_reported_while_jobs_wait(harness, replicas, jobs, expected):
    harness.put_target(replicas=replicas)
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    set_demand(harness, train=(jobs, 1, replicas))
    assert await harness.poll_causes() == expected
    assert [(finding["severity"], finding["outlook"]) for finding in harness.get_findings()] == [
        ("warning", "queued")
    ] * len(expected)
