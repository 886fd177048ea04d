"""Scenarios recorded with KEDA 2.20.2 and the HPA controller running. Expected causes come from each TRUTH.md."""

import json

import pytest

from gpustall.collectors.keda.scalers import SCALED_OBJECTS
from gpustall.demo.cluster_state import Resource
from gpustall.domain.hpas import HPAS
from tests.support.doctor import get_findings
from tests.support.keda_harness import make_vector, start_harness
from tests.support.recordings import FIXTURES, read_recording

SCENARIOS = FIXTURES / "keda-live"


def run_doctor(scenario):
    return get_findings(*sorted((SCENARIOS / scenario).glob("*.json.gz")), "--at=2026-12-25T20:00:00Z")


@pytest.mark.parametrize(
    ("scenario", "cause", "severity", "expected_text"),
    [
        ("k04-cpu-no-metrics-server", "hpa_failing", "warning", "apiservice v1beta1.metrics.k8s.io"),
        ("k06-modifiers-typo", "invalid_spec", "warning", "its formula uses c, but no trigger has that name"),
        ("k10-no-triggerauth", "credentials_missing", "warning", "TriggerAuthentication prom"),
        ("k28-scaledjob-auth", "credentials_missing", "warning", "TriggerAuthentication prom"),
        ("k12-two-scalers", "competing_scalers", "warning", "Scalers s and t have the same target, Deployment w"),
        ("k25-two-scalers-fight", "competing_scalers", "warning", "Scalers s and t have the same target"),
        ("k13-at-max", "at_max_replicas", "info", "maxReplicaCount of 4"),
        ("k15-paused-scale-out", "paused_with_demand", "info", "autoscaling.keda.sh/paused-scale-out-"),
        ("k42-operator-dead-new", "operator_down", "warning", "has no status"),
        ("e2e-remedy-breaks-trigger", "hpa_failing", "warning", "logs deployment/keda-operator"),
    ],
)
def test_the_objects_alone_give_the_true_cause(scenario, cause, severity, expected_text):
    (finding,) = run_doctor(scenario)
    assert (finding["cause"], finding["severity"]) == (cause, severity)
    assert expected_text in json.dumps(finding)
    assert "external.metrics.k8s.io" not in finding["remedy"]


def test_old_files_of_a_healthy_active_scaler_are_not_a_stopped_operator():
    assert run_doctor("k24-modifiers-guard") == []


def test_a_working_legacy_trigger_that_adds_no_replicas_keeps_its_query():
    findings_by_cause = {finding["cause"]: finding for finding in run_doctor("e2e-old-trigger-starves")}
    assert findings_by_cause.keys() == {"null_reads_as_zero", "value_metric_type"}
    assert "stays at 1 of 3 replicas" in findings_by_cause["value_metric_type"]["summary"]
    assert "/metadata/query" not in json.dumps(findings_by_cause)


@pytest.mark.parametrize(
    ("scenario", "replicas", "demand", "keeps_polling", "expected"),
    [
        ("k40-operator-dead-at-zero", 0, 3, False, {"operator_down"}),
        ("k40-operator-dead-at-zero", 0, 0, False, set()),
        ("k41-operator-dead-running", 3, 4, False, {"operator_down"}),
        ("k41-operator-dead-running", 3, 3, True, set()),
        ("k24-modifiers-guard", 3, 3, True, set()),
    ],
)
async def test_a_watched_scenario_gives_its_true_cause_within_100_seconds(
    scenario, replicas, demand, keeps_polling, expected
):
    (scaler,), hpas = (
        json.loads(read_recording(SCENARIOS / scenario / f"{kind}.json"))["items"]
        for kind in ("scaledobjects", "horizontalpodautoscalers")
    )
    async with start_harness(prometheus_addresses=("http://127.0.0.1:20461",), now="2026-12-25T18:55:20Z") as harness:
        harness.api.state.install(Resource("apps/v1", "Deployment", "deployments", scalable=True))
        metadata = {"namespace": scaler["metadata"]["namespace"], "name": "w"}
        harness.api.state.put({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas}})
        harness.prometheus.default, harness.prometheus.responses = (
            make_vector(demand),
            {"lab_errors_total": make_vector()},
        )
        harness.put(HPAS, *hpas)
        if keeps_polling:
            scaler["status"]["lastActiveTime"] = "2026-12-25T18:55:15Z"
        harness.put(SCALED_OBJECTS, scaler)
        assert await harness.poll_causes() == set()
        if keeps_polling:
            scaler["status"]["lastActiveTime"] = "2026-12-25T18:56:55Z"
            harness.put(SCALED_OBJECTS, scaler)
        assert await harness.poll_causes(after=100) == expected
