"""Detects a KEDA operator that has stopped. It leaves every status as it was, so scalers still look healthy."""

from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.polling import compute_poll_timeout
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace


def diagnose_operator(inputs: ScalerInputs, *, has_own_fault: bool) -> Problem | None:
    """Returns a problem if the operator is not evaluating the scaler. With `has_own_fault`, only pods are checked."""
    scaler = inputs.scaler
    if inputs.down_operator_pods:
        return _build_unready_pods_problem(inputs)
    if has_own_fault:
        return None
    # A manifest that was never applied has no status either.
    if not scaler.conditions and scaler.created is not None:
        evidence = "A scaler has no status, so KEDA has never evaluated it."
        grace = Grace(inputs.grace, scaler.created, can_clear=True, is_brief=True)
        return replace(_build_operator_down_problem(inputs, evidence, grace), since=scaler.created)
    if not scaler.reports_healthy:
        return None
    if inputs.is_poll_overdue and _should_update_last_active_time(inputs):
        evidence = "status.lastActiveTime has stopped advancing on an active scaler. KEDA updates it at every poll."
        return replace(_build_operator_down_problem(inputs, evidence, None), since=scaler.last_active_time)
    return _diagnose_idle_scaler(inputs) if scaler.get_condition("Active").status == "False" else None


def _build_unready_pods_problem(inputs: ScalerInputs) -> Problem:
    pods = inputs.down_operator_pods
    start_times = [timestamp for pod in pods if (timestamp := _find_unready_time(pod)) is not None]
    start_time = max(start_times) if len(start_times) == len(pods) else None
    outage_start = inputs.pods_outage_start
    # A grace period cannot end during an outage.
    if start_time is not None and outage_start is not None and start_time + inputs.grace > outage_start:
        start_time = None
    grace = Grace(inputs.grace, start_time, "operator pods", paused=outage_start is not None, can_clear=False)
    problem = _build_operator_down_problem(inputs, "No pod with the label app=keda-operator is ready.", grace)
    return replace(problem, blames=frozenset(map(PODS.reference, pods)))


def _find_unready_time(pod: Pod) -> float | None:
    condition = pod.failure_details.unready_condition if pod.failure_details else None
    return condition.since if condition else pod.created


def _should_update_last_active_time(inputs: ScalerInputs) -> bool:
    """Returns whether lastActiveTime must be recent. KEDA updates it only while the target runs."""
    scaler = inputs.scaler
    min_active_replicas = 1 if scaler.idle_replicas is None else max(scaler.min_replicas, 1)
    return scaler.kind == "ScaledJob" or (inputs.replicas or 0) >= min_active_replicas


def _diagnose_idle_scaler(inputs: ScalerInputs) -> Problem | None:
    scaler = inputs.scaler
    # A formula decides activity from all the triggers together.
    activating_results = [] if scaler.formula else inputs.list_activating_results()
    if not activating_results:
        return None
    grace = Grace(
        compute_poll_timeout(scaler, inputs.grace),
        key=(scaler.reference, scaler.last_active_time, "idle"),
        observed_at=max(result.asked_at for result in activating_results),
        can_clear=True,
    )
    evidence = "A trigger's query returns a value above its activationThreshold, but the scaler stays Active=False."
    if scaler.fallback_replicas is None:
        return _build_operator_down_problem(inputs, evidence, grace)
    fallback_evidence = (
        "Either the operator has stopped, or the trigger fails for KEDA. Up to KEDA 2.17, a fallback hides that."
    )
    steps = (remedies.build_events_step(scaler), remedies.build_logs_step(inputs.operator))
    return build_scaler_problem(
        scaler, causes.UNKNOWN, "KEDA does not activate it", (evidence, fallback_evidence), steps, grace
    )


def _build_operator_down_problem(inputs: ScalerInputs, evidence: str, grace: Grace | None) -> Problem:
    """Returns a problem with no namespace, workload or scaler name, so that all scalers share one finding."""
    operator = inputs.operator
    steps = (
        Step("Check that the operator is running.", command("kubectl -n {} describe deployment/{}", *operator)),
        remedies.build_logs_step(
            operator, "Look for a crash, a lost leader election, or a namespace that is not watched."
        ),
        remedies.build_restart_step(operator, "If it is running and the logs show no cause, restart it."),
    )
    return replace(
        build_scaler_problem(inputs.scaler, causes.OPERATOR_DOWN, "", (evidence,), steps, grace),
        summary="The KEDA operator is not evaluating scalers, so their workloads do not follow demand.",
        namespace="",
        workload="",
        workload_type="",
        subject="",
    )
