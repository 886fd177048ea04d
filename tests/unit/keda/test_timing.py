"""When a finding starts, when it is confirmed, and that both are the same in a continuous and a single run."""

import json

import pytest

from gpustall.collectors.keda.collector import KedaCollector
from gpustall.collectors.keda.scalers import SCALED_JOBS, SCALED_OBJECTS
from gpustall.collectors.startup.collector import StartupCollector
from gpustall.core.clock import format_rfc3339
from gpustall.core.sources import SourceState
from gpustall.domain.hpas import HPAS
from gpustall.domain.pods import PODS
from tests.support.builders import make_condition as make_pod_condition
from tests.support.builders import make_container_status, make_pod, make_pod_status
from tests.support.harness import CollectorHarness
from tests.support.keda_harness import (
    ACTIVE,
    OLD_TIMESTAMP,
    READY,
    create_file_harness,
    get_finding,
    make_failed_check,
    make_scaled_object,
    make_vector,
    start_harness,
)
from tests.support.recordings import read_recording
from tests.support.startup_builders import NOT_FOUND, make_waiting_container
from tests.unit.keda.test_recordings import RECORDED_PROMETHEUS, every_recording, get_diagnosis_time, replay_recording
from tests.unit.keda.test_status import INVALID_TARGET, NO_METRIC, make_hpa

RECENT_TIMESTAMP = "2026-01-05T11:59:50Z"
both_modes = pytest.mark.parametrize("is_continuous", [True, False])


def get_state(harness, cause):
    """Returns whether the finding for `cause` is suspected, its outlook, and the value of gpustall_keda_blocked."""
    finding = get_finding(harness, cause)
    return finding["suspected"], finding["outlook"], harness.scrape().get_value("gpustall_keda_blocked")


@every_recording
@pytest.mark.parametrize("age", [5, 300])
async def test_a_continuous_and_a_single_run_agree_on_a_recording(path, age):
    recorded, results = json.loads(read_recording(path)), []
    now = get_diagnosis_time(recorded) - 300 + age
    for is_continuous in (True, False):
        options = {"is_continuous": is_continuous, "now": now, "prometheus_addresses": (RECORDED_PROMETHEUS,)}
        async with start_harness(**options) as harness:
            replay_recording(harness, recorded)
            await harness.poll_causes()
        results.append({finding["id"]: finding | {"since": None} for finding in harness.get_findings()})
    continuous, single = results
    # This state has no error and no start time, so only a continuous run can wait for it.
    untimed_ids = {id for id, finding in single.items() if finding["cause"] == "stuck_at_zero" and finding["suspected"]}
    assert continuous == {id: finding for id, finding in single.items() if id not in untimed_ids}


@both_modes
async def test_a_failing_hpa_is_suspected_at_once_and_blocks_after_the_grace_period(is_continuous):
    async with start_harness(is_continuous=is_continuous) as harness:
        harness.put_target()
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
        harness.put(HPAS, make_hpa(NO_METRIC, since=RECENT_TIMESTAMP))
        assert await harness.poll_causes() == set()
        assert get_state(harness, "hpa_failing") == (True, "unknown", 0)
        assert await harness.poll_causes(after=50) == {"hpa_failing"}
        assert get_state(harness, "hpa_failing") == (False, "stuck", 1)


async def test_a_missing_target_is_suspected_and_stuck_before_its_first_probe(harness):
    refusal = make_failed_check(f'{INVALID_TARGET}: nodesets.slinky.slurm.net "absent" not found')
    harness.put(SCALED_OBJECTS, make_scaled_object(refusal, name="absent"))
    assert get_state(harness, "target_missing") == (True, "stuck", 0)
    finding_id = get_finding(harness, "target_missing")["id"]
    await harness.poll_causes()
    assert get_state(harness, "target_missing") == (False, "stuck", 1)
    assert get_finding(harness, "target_missing")["id"] == finding_id


@both_modes
async def test_a_new_scaler_without_a_status_has_no_finding_during_the_grace_period(is_continuous):
    async with start_harness(is_continuous=is_continuous) as harness:
        harness.put_target()
        harness.put(SCALED_OBJECTS, make_scaled_object(metadata={"creationTimestamp": RECENT_TIMESTAMP}))
        await harness.poll_causes()
        assert harness.get_findings() == []
        assert await harness.poll_causes(after=50) == {"operator_down"}


@both_modes
async def test_an_unready_operator_is_timed_from_its_ready_condition(is_continuous):
    status = make_pod_status("Running", make_pod_condition("Ready", False, since=RECENT_TIMESTAMP))
    pod = make_pod("operator", "keda", labels={"app": "keda-operator"}, created=OLD_TIMESTAMP, node="a", status=status)
    async with start_harness(is_continuous=is_continuous) as harness:
        harness.put(PODS, pod)
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
        assert get_state(harness, "operator_down") == (True, "unknown", 0)
        harness.clock.advance(50)
        assert get_state(harness, "operator_down") == (False, "stuck", 1)
        harness.fail(PODS, SourceState.UNREACHABLE)
        harness.clock.advance(10)
        assert get_state(harness, "operator_down") == (False, "stuck", 1)


@both_modes
async def test_an_old_last_active_time_in_the_first_list_is_confirmed_at_once(is_continuous):
    job = make_scaled_object(READY, ACTIVE, status={"lastActiveTime": OLD_TIMESTAMP}, scaleTargetRef=None)
    job["kind"] = "ScaledJob"
    async with start_harness(is_continuous=is_continuous) as harness:
        harness.put(SCALED_JOBS, job)
        assert get_state(harness, "operator_down") == (False, "stuck", 1)
    assert create_file_harness(job).get_findings() == []


def test_a_stopped_operator_is_linked_to_its_pod_that_cannot_start():
    container = make_container_status(**make_waiting_container("ErrImagePull", NOT_FOUND))
    status = make_pod_status("Pending", containers=[container])
    pod = make_pod("operator", "keda", labels={"app": "keda-operator"}, created=OLD_TIMESTAMP, node="a", status=status)
    objects = {PODS: [pod], SCALED_OBJECTS: [make_scaled_object(READY, ACTIVE)]}
    harness = CollectorHarness(KedaCollector, StartupCollector, objects=objects)
    assert get_finding(harness, "operator_down")["caused_by"] == get_finding(harness, "image_not_found")["id"]


def test_a_failing_hpa_is_linked_to_its_scalers_failing_trigger():
    scaler = make_scaled_object(READY, status={"health": {"s0-prometheus": {"status": "Failing"}}})
    harness = CollectorHarness(KedaCollector, objects={SCALED_OBJECTS: [scaler], HPAS: [make_hpa(NO_METRIC)]})
    assert get_finding(harness, "hpa_failing")["caused_by"] == get_finding(harness, "trigger_error")["id"]


async def test_a_last_active_time_that_advances_on_a_slow_clock_is_healthy(harness):
    harness.put_target()
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    for _ in range(6):
        status = {"lastActiveTime": format_rfc3339(harness.clock.get_wall_time() - 600)}
        harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE, status=status))
        assert await harness.poll_causes(after=30) == set()
    assert await harness.poll_causes(after=120) == {"operator_down"}


@pytest.mark.parametrize("status", [401, 403, 503])
async def test_an_empty_query_stays_reported_while_prometheus_refuses_requests(harness, status):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE))
    harness.prometheus.default = make_vector()
    assert await harness.poll_causes() == {"query_empty"}
    harness.prometheus.default = status, {}
    assert await harness.poll_causes(after=60) == {"query_empty"}
    assert harness.get_source("trigger-queries").state != "ok"
