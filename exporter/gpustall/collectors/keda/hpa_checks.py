"""Whether the HorizontalPodAutoscaler that KEDA creates for a ScaledObject works."""

from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.collectors.keda.scalers import HPA_CREATION_ERRORS
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.objects import Condition
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace

# KEDA 2.20.0 and 2.20.1 report the HPA's health in Ready.
_HPA_REASONS = ("HPAMetricsUnavailable", "ScalingDegraded")


def diagnose_hpa(inputs: ScalerInputs) -> Problem | None:
    scaler, hpa = inputs.scaler, inputs.hpa
    ready, mirrored = scaler.get_condition("Ready"), scaler.get_condition("HPAActive")
    if ready.status == "False" and ready.message.startswith(HPA_CREATION_ERRORS):
        steps = (remedies.build_events_step(scaler), remedies.build_logs_step(inputs.operator))
        evidence = ("KEDA also reports this when it cannot set up a trigger, such as when its source is unreachable.",)
        return build_scaler_problem(scaler, causes.HPA_FAILING, "KEDA cannot create its HPA", evidence, steps)
    if hpa is not None and (failure := hpa.failure) is not None:
        condition_text = f"HPA {hpa.name} reports {failure.type}=False, {failure.reason}: {failure.message}"
        problem = _build_hpa_problem(inputs, failure, Grace(inputs.grace, failure.since, can_clear=False))
        return replace(problem, since=failure.since, evidence=(condition_text,))
    if ready.status == "False" and ready.reason in _HPA_REASONS:
        return _build_hpa_problem(inputs, ready, Grace(inputs.grace, can_clear=False))
    # KEDA's copy of the HPA's health lags behind, so it counts only when the HPA itself is not known.
    if mirrored.status == "False" and not (hpa is not None and hpa.is_evaluated):
        return _build_hpa_problem(inputs, mirrored, Grace(inputs.grace, can_clear=False))
    return None


def _build_hpa_problem(inputs: ScalerInputs, failure: Condition, grace: Grace) -> Problem:
    scaler = inputs.scaler
    name = scaler.hpa_name or f"keda-hpa-{scaler.name}"
    describe = command("kubectl -n {} describe hpa/{}", scaler.namespace, name)
    steps = (Step("Read the HPA's conditions and events.", describe), *_build_failure_steps(inputs, failure))
    return build_scaler_problem(scaler, causes.HPA_FAILING, f"its HPA, {name}, is failing", (), steps, grace)


def _build_failure_steps(inputs: ScalerInputs, failure: Condition) -> list[Step]:
    scaler, text = inputs.scaler, f"{failure.reason} {failure.message}"
    if "AmbiguousSelector" in text or "controlled by multiple HPAs" in text:
        hint = "Find the other HPA that selects the same pods. Remove one, or make the workloads' selectors differ."
        return [Step(hint, command("kubectl -n {} get hpa", scaler.namespace))]
    if "missing request for" in text:
        return [Step("Set a request for that resource on every container of the target. Utilization depends on it.")]
    if "ResourceMetric" in text or "resource metrics API" in text:
        hint = "CPU and memory triggers need metrics-server. Check that its API is installed and available."
        return [Step(hint, "kubectl get apiservice v1beta1.metrics.k8s.io")]
    if "rpc error" in text:
        hint = "KEDA's metrics server answered, but got no value from the operator. Read the operator's logs."
        return [remedies.build_events_step(scaler), remedies.build_logs_step(inputs.operator, hint)]
    if "ExternalMetric" in text or failure.reason in _HPA_REASONS:
        hint = "Check that KEDA's external metrics API is available."
        return [Step(hint, "kubectl get apiservice v1beta1.external.metrics.k8s.io")]
    return []
