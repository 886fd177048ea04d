import pytest

from gpustall.collectors.keda.collector import KedaCollector
from gpustall.collectors.keda.scalers import SCALED_JOBS, SCALED_OBJECTS
from gpustall.core.sources import SourceState
from gpustall.domain.hpas import HPAS
from tests.support.harness import CollectorHarness
from tests.support.keda_harness import (
    ACTIVE,
    OLD_TIMESTAMP,
    READY,
    TRIGGER_ERROR,
    create_file_harness,
    get_causes,
    get_finding,
    get_skipped_checks,
    make_condition,
    make_failed_check,
    make_scaled_object,
    make_trigger,
)

INVALID_TARGET = "ScaledObject doesn't have correct scaleTargetRef specification"
NO_METRIC = make_condition("ScalingActive", "False", "FailedGetExternalMetric", "unable to get external metric")


def make_hpa(*conditions, since=OLD_TIMESTAMP):
    return {
        "metadata": {"namespace": "slurm", "name": "keda-hpa-amber"},
        "status": {"conditions": [condition | {"lastTransitionTime": since} for condition in conditions]},
    }


@pytest.mark.parametrize(
    ("hpa_condition", "is_failing"),
    [
        (NO_METRIC, True),
        (make_condition("AbleToScale", "False", "FailedGetScale"), True),
        (make_condition("AbleToScale", "False", "FailedUpdateScale"), True),
        (make_condition("ScalingActive", "False", "InvalidSelector"), True),
        (make_condition("ScalingActive", "False", "ScalingDisabled"), False),
        (make_condition("ScalingActive", "True", "ValidMetricFound"), False),
        (make_condition("ScalingLimited", "False", "DesiredWithinRange"), False),
    ],
)
def test_an_hpa_fails_by_its_own_conditions(hpa_condition, is_failing):
    harness = create_file_harness(make_scaled_object(READY))
    harness.put(HPAS, make_hpa(hpa_condition))
    assert get_causes(harness) == ({"hpa_failing"} if is_failing else set())


async def test_an_hpa_gets_the_grace_period_and_is_not_reported_for_a_failing_trigger(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(READY))
    harness.put(HPAS, make_hpa(NO_METRIC, since="2026-01-05T11:59:50Z"))
    assert await harness.poll_causes() == set()
    assert await harness.poll_causes(after=50) == {"hpa_failing"}
    assert get_finding(harness, "hpa_failing")["since"] == "2026-01-05T11:59:50Z"
    harness.put(SCALED_OBJECTS, make_scaled_object(TRIGGER_ERROR))
    assert await harness.poll_causes() == {"trigger_error"}


def test_kedas_copy_of_the_hpas_health_replaces_an_hpa_that_cannot_be_read():
    harness = create_file_harness(
        make_scaled_object(READY, make_condition("HPAActive", "False", "FailedGetExternalMetric"))
    )
    assert (get_causes(harness), "hpa" in get_skipped_checks(harness)) == ({"hpa_failing"}, False)
    harness.put(HPAS, make_hpa(make_condition("ScalingActive", "True")))
    assert get_causes(harness) == set()
    assert "hpa" in get_skipped_checks(create_file_harness(make_scaled_object(READY)))


@pytest.mark.parametrize(
    ("ready", "cause"),
    [
        (make_condition("Ready", "False", "HPAMetricsUnavailable"), "hpa_failing"),
        (make_condition("Ready", "False", "ScalingDegraded"), "hpa_failing"),
        (make_failed_check("ScaledObject doesn't have correct triggers specification"), "invalid_spec"),
        (make_failed_check("Cannot set metricType in ScaledJob triggers"), "invalid_spec"),
        (
            make_failed_check("failed to ensure HPA is correctly created: no scaler found for type: prom"),
            "invalid_spec",
        ),
        (make_failed_check("failed to ensure HPA is correctly created: dial tcp: i/o timeout"), "hpa_failing"),
        (make_failed_check("Failed to ensure HPA is correctly created for ScaledObject"), "hpa_failing"),
        (
            make_failed_check("failed to ensure HPA is correctly created: connection to redis failed: EOF"),
            "trigger_error",
        ),
        (
            make_failed_check("failed to ensure HPA is correctly created: error creating kafka client: EOF"),
            "trigger_error",
        ),
        (make_failed_check(f"{INVALID_TARGET}: ScaledObject.spec.scaleTargetRef.name is missing"), "invalid_spec"),
        (make_failed_check("failed to start a new scale loop with scaling logic"), "unknown"),
        (make_condition("Ready", "Unknown", "A reason from a later KEDA!"), "unknown"),
    ],
)
def test_a_status_gives_the_cause_that_it_proves(ready, cause):
    harness = create_file_harness(make_scaled_object(ready))
    assert get_causes(harness) == {cause}
    assert ready["reason"] in " ".join(get_finding(harness, cause)["evidence"])
    assert harness.scrape().get_label_values("gpustall_keda_condition", "reason") <= {
        ready["reason"].split()[0],
        "Other",
    }


def test_a_status_without_its_spec_still_shows_a_missing_deployment():
    excerpt = make_scaled_object(make_failed_check(f'{INVALID_TARGET}: deployments.apps "worker" not found')) | {
        "spec": {}
    }
    assert "deployment worker does not exist" in get_finding(create_file_harness(excerpt), "target_missing")["summary"]


def test_a_rejected_trigger_is_named_with_its_validation_error():
    triggers = [make_trigger(), make_trigger(threshold="many")]
    harness = create_file_harness(
        make_scaled_object(make_failed_check("failed to ensure HPA is correctly created"), triggers=triggers)
    )
    assert "trigger 1 has a threshold that is not a number" in get_finding(harness, "invalid_spec")["summary"]


@pytest.mark.parametrize(("failing", "expected"), [("s0-prometheus", {"trigger_error"}), ("s1-removed", set())])
async def test_failures_below_the_fallbacks_threshold_count_once_they_last(harness, failing, expected):
    status = {"externalMetricNames": ["s0-prometheus"], "health": {failing: {"status": "Failing"}}}
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, status=status))
    assert await harness.poll_causes() == set()
    assert await harness.poll_causes(after=60) == expected


async def test_an_object_that_keda_never_evaluates_is_reported_after_the_grace_period(harness):
    harness.put(SCALED_OBJECTS, make_scaled_object(metadata={"creationTimestamp": "2026-01-05T12:00:00Z"}))
    assert await harness.poll_causes() == set()
    assert harness.scrape().get_value("gpustall_keda_ready") == 0
    assert await harness.poll_causes(after=60) == {"operator_down"}


def test_a_manifest_that_was_never_applied_has_no_problem():
    assert get_causes(create_file_harness(make_scaled_object(metadata={"creationTimestamp": None}))) == set()


def test_a_pause_in_progress_is_no_problem():
    pausing = make_failed_check("ScaledObject paused replicas are being scaled")
    harness = create_file_harness(
        make_scaled_object(pausing, metadata={"annotations": {"autoscaling.keda.sh/paused-replicas": "0"}})
    )
    assert (get_causes(harness), harness.scrape().get_value("gpustall_keda_paused")) == (set(), 1)


def test_series_are_zero_where_it_sees_nothing_and_absent_where_it_cannot_see():
    harness = CollectorHarness(KedaCollector)
    harness.put(SCALED_OBJECTS, make_scaled_object(READY))
    harness.put(SCALED_JOBS)
    assert harness.scrape().get_value("gpustall_keda_scalers", kind="ScaledJob") == 0
    for kind in (SCALED_OBJECTS, SCALED_JOBS):
        harness.fail(kind, SourceState.FORBIDDEN)
    harness.clock.advance(301)
    assert not [name for name in harness.scrape().names if name.startswith("gpustall_keda_")]


def test_a_cluster_without_keda_has_nothing_that_is_down():
    harness = CollectorHarness(KedaCollector)
    harness.fail(HPAS, SourceState.FORBIDDEN)
    for kind in (SCALED_OBJECTS, SCALED_JOBS):
        harness.fail(kind, SourceState.NOT_INSTALLED)
    assert harness.scrape().list_series("gpustall_collector_up") == []
    assert harness.monitor.is_ready


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        (b'{"gpustall_keda_answers": 2}', "format 2"),
        (b'{"gpustall_keda_answers": 1, "operator": ["a", "b"], "targ', "truncated"),
    ],
)
def test_unusable_saved_results_raise_an_error_with_the_reason(body, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        create_file_harness().collectors[0].slot_reader.load([body])


@pytest.mark.parametrize("state", [SourceState.FORBIDDEN, SourceState.UNREACHABLE, SourceState.NOT_INSTALLED])
async def test_probes_are_idle_only_when_the_scalers_can_be_read(harness, state):
    harness.fail(SCALED_OBJECTS, state)
    await harness.poll_causes(after=301)
    expected = "not_configured" if state is SourceState.NOT_INSTALLED else state
    assert [harness.get_source(name).state for name in ("scale-probes", "trigger-queries")] == [expected] * 2


def test_the_diagnosis_pauses_for_each_scaler_and_changes_no_source():
    harness = create_file_harness(*(make_scaled_object(READY, name=f"pool-{number}") for number in range(50)))
    (collector,) = harness.collectors
    before = [(source.state, source.detail) for source in collector.list_sources()]
    assert sum(1 for _ in collector.build_report(harness.clock.get_wall_time())) >= 50
    assert [(source.state, source.detail) for source in collector.list_sources()] == before


NO_HPA = "failed to ensure HPA is correctly created for ScaledObject"
AUTHENTICATED = [make_trigger() | {"authenticationRef": {"name": "prom", "kind": "ClusterTriggerAuthentication"}}]
KAFKA = [{"type": "kafka", "authenticationRef": {"name": "brokers"}}]
NO_HOST = 'error parsing rabbitmq metadata: missing required parameter "host" in [triggerMetadata authParams]'


@pytest.mark.parametrize(
    ("error", "triggers", "cause", "expected_hint"),
    [
        (": username=<empty> is required when basic auth is enabled", AUTHENTICATED, "credentials_missing", "/prom"),
        (
            ": bearer token=<empty> is required when bearer auth is enabled",
            [make_trigger()],
            "credentials_missing",
            "Create",
        ),
        (f": {NO_HOST}", KAFKA, "credentials_missing", "triggerauthentication.keda.sh/brokers"),
        (f": {NO_HOST}", [{"type": "rabbitmq"}], "invalid_spec", "spec.triggers"),
        ("", AUTHENTICATED, "credentials_missing", "clustertriggerauthentication.keda.sh/prom"),
        ("", KAFKA, "hpa_failing", "events"),
        (": error validating target in ScalingModifiers", [make_trigger()], "invalid_spec", "scalingModifiers"),
    ],
)
def test_missing_credentials_are_told_from_an_invalid_spec(error, triggers, cause, expected_hint):
    (finding,) = create_file_harness(
        make_scaled_object(make_failed_check(NO_HPA + error), triggers=triggers)
    ).get_findings()
    assert finding["cause"] == cause and expected_hint in finding["remedy"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [("a + c", "invalid_spec"), ("a > 1e3 ? max(a, 2.5) : 0", "hpa_failing"), ("let c = 2; a * c", "hpa_failing")],
)
def test_a_formula_explains_a_status_that_gives_no_error(formula, cause):
    spec = {"triggers": [make_trigger() | {"name": "a"}], "advanced": {"scalingModifiers": {"formula": formula}}}
    assert get_causes(create_file_harness(make_scaled_object(make_failed_check(NO_HPA), **spec))) == {cause}


@pytest.mark.parametrize("annotations", [{}, {"autoscaling.keda.sh/paused": "false"}])
async def test_a_scaler_that_stays_paused_without_an_annotation_is_blocked(harness, annotations):
    harness.put_target(replicas=0)
    scaler = make_scaled_object(READY, ACTIVE, make_condition("Paused", "True"), metadata={"annotations": annotations})
    harness.put(SCALED_OBJECTS, scaler)
    assert await harness.poll_causes() == set()
    assert await harness.poll_causes(after=60) == {"stuck_paused"}
    assert [harness.scrape().get_value(f"gpustall_keda_{name}") for name in ("paused", "blocked")] == [0, 1]


async def test_competing_scalers_stay_one_finding_while_the_replicas_flap(harness):
    same_target = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "nodeset", "name": "amber"}
    other = make_scaled_object(READY, name="jade", scaleTargetRef=same_target)
    harness.put(SCALED_OBJECTS, make_scaled_object(READY, ACTIVE), other)
    ids = set()
    for replicas in (0, 0, 1, 0):
        harness.put_target(replicas=replicas)
        harness.put(HPAS, make_hpa(make_condition("ScalingActive", str(not replicas), "AmbiguousSelector")))
        assert await harness.poll_causes(after=70) == {"competing_scalers"}
        ids |= {finding["id"] for finding in harness.get_findings()}
    assert len(ids) == 1
    assert [sample.value for sample in harness.scrape().list_series("gpustall_keda_blocked")] == [1, 1]
    harness.delete(SCALED_OBJECTS, other)
    assert get_causes(harness) == set()


@pytest.mark.parametrize(
    ("reason", "message", "expected_hint"),
    [
        ("FailedGetExternalMetric", "the server is currently unable", "v1beta1.external.metrics.k8s.io"),
        ("FailedGetExternalMetric", "rpc error: code = Unknown", "logs deployment/keda-operator"),
        ("FailedGetResourceMetric", "missing request for cpu in container main", "Set a request"),
        ("AmbiguousSelector", "", "get hpa"),
        ("InvalidSelector", "", "describe hpa"),
    ],
)
def test_the_last_step_for_a_failing_hpa_fits_its_reason(reason, message, expected_hint):
    harness = create_file_harness(make_scaled_object(READY))
    harness.put(HPAS, make_hpa(make_condition("ScalingActive", "False", reason, message)))
    assert expected_hint in str(get_finding(harness, "hpa_failing")["steps"][-1])
