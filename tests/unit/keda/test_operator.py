import pytest

from gpustall.collectors.keda.scalers import SCALED_JOBS, SCALED_OBJECTS
from gpustall.core.sources import SourceState
from gpustall.domain.hpas import HPAS
from gpustall.domain.pods import PODS
from tests.support.keda_harness import (
    ACTIVE,
    OLD_TIMESTAMP,
    READY,
    get_causes,
    get_finding,
    make_condition,
    make_scaled_object,
    make_trigger,
    set_demand,
    start_harness,
)
from tests.unit.keda.test_status import NO_METRIC, make_hpa

IDLE = make_condition("Active", "False", "ScalerNotActive")
FROZEN = {"lastActiveTime": "2026-01-05T11:59:50Z"}


async def test_a_stopped_operator_is_one_finding_for_all_scalers_and_explains_a_failing_hpa(harness):
    harness.put_target("jade", replicas=0)
    job = make_scaled_object(READY, ACTIVE, name="batch", status=FROZEN, scaleTargetRef=None) | {"kind": "ScaledJob"}
    harness.put(
        SCALED_OBJECTS, make_scaled_object(READY, ACTIVE, status=FROZEN), make_scaled_object(READY, IDLE, name="jade")
    )
    harness.put(SCALED_JOBS, job)
    set_demand(harness, train=(7, 1, 1))
    assert await harness.poll_causes() == await harness.poll_causes(after=109) == set()
    harness.put(HPAS, make_hpa(NO_METRIC))
    assert await harness.poll_causes(after=30) == {"operator_down", "hpa_failing"}

    finding = get_finding(harness, "operator_down")
    assert (finding["severity"], finding["count"]) == ("critical", 3)
    assert {"ScaledObject/slurm/amber", "ScaledObject/slurm/jade", "ScaledJob/slurm/batch"} < set(finding["objects"])
    assert "describe" in finding["steps"][0]["command"] and "restart" in finding["steps"][-1]["command"]
    assert get_finding(harness, "hpa_failing")["caused_by"] == finding["id"]


@pytest.mark.parametrize(
    ("scaler", "expected"),
    [
        (make_scaled_object(READY, IDLE, triggers=[make_trigger(activationThreshold="7")]), set()),
        (make_scaled_object(READY, IDLE, advanced={"scalingModifiers": {"formula": "0"}}), set()),
        (make_scaled_object(READY, IDLE, name="absent"), {"target_missing"}),
        (make_scaled_object(name="absent"), {"target_missing"}),
        (make_scaled_object(READY, IDLE, pollingInterval=600), set()),
        (make_scaled_object(READY, IDLE, metadata={"annotations": {"autoscaling.keda.sh/paused": "true"}}), set()),
        (make_scaled_object(READY, IDLE, fallback={"replicas": 1}), {"unknown"}),
        (make_scaled_object(READY, ACTIVE, make_condition("Fallback", "True"), status=FROZEN), {"fallback"}),
        (make_scaled_object(READY, ACTIVE, status=FROZEN, idleReplicaCount=0, minReplicaCount=2), set()),
    ],
)
async def test_a_status_that_is_unchanged_for_another_reason_is_not_attributed_to_the_operator(
    harness, scaler, expected
):
    harness.put(SCALED_OBJECTS, scaler)
    await harness.poll_causes()
    assert await harness.poll_causes(after=300) == expected


async def test_demand_counts_only_if_a_query_after_the_wait_confirms_it(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, IDLE))
    await harness.poll_causes()
    harness.clock.advance(120)
    assert get_causes(harness) == set()
    assert await harness.poll_causes() == {"operator_down"}


async def test_an_api_server_outage_is_not_counted_against_the_operator(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE, status=FROZEN))
    await harness.poll_causes()
    harness.fail(SCALED_OBJECTS, SourceState.UNREACHABLE)
    assert await harness.poll_causes(after=200) == set()
    harness.put(SCALED_OBJECTS)
    assert await harness.poll_causes(after=10) == set()


@pytest.mark.parametrize(("now", "expected"), [("12:01:00", set()), ("12:02:00", {"operator_down"})])
async def test_doctor_on_a_cluster_uses_the_age_of_the_status(now, expected):
    async with start_harness(is_continuous=False, now=f"2026-01-05T{now}Z") as harness:
        harness.put_target()
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE, status=FROZEN))
        assert await harness.poll_causes() == expected


@pytest.mark.parametrize(
    ("ready", "expected"), [(["False"], {"operator_down"}), (["False", "True"], set()), ([], set())]
)
async def test_an_operator_without_a_ready_pod_is_down_even_if_every_scaler_is_idle(ready, expected):
    metadata = {"namespace": "keda", "creationTimestamp": OLD_TIMESTAMP, "labels": {"app": "keda-operator"}}
    pods = [
        {
            "metadata": metadata | {"name": status},
            "spec": {"nodeName": "a"},
            "status": {"phase": "Running", "conditions": [make_condition("Ready", status)]},
        }
        for status in ready
    ]
    async with start_harness(with_prometheus=False) as harness:
        harness.put_target(replicas=0)
        harness.put(PODS, *pods)
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, IDLE))
        assert await harness.poll_causes() == set()
        assert await harness.poll_causes(after=60) == expected
