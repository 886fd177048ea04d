"""Checks each Prometheus trigger's current query result, and how the trigger handles a missing metric."""

from collections.abc import Iterator
from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.probe_results import QueryOutcome, QueryResponse, QueryResults
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.collectors.keda.promql import parse_query
from gpustall.collectors.keda.retired_names import correct_query
from gpustall.collectors.keda.scalers import Scaler
from gpustall.collectors.keda.triggers import Trigger
from gpustall.core.poller import PollResult
from gpustall.domain.findings import Step
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_names import is_slurm_series
from gpustall.domain.timer import Grace


def get_trigger_result(scaler: Scaler, trigger: Trigger, results: QueryResults) -> PollResult[QueryResponse]:
    """Returns the result for `trigger`, or an empty one if KEDA's credentials may select another tenant's series."""
    if trigger.query is None or not trigger.is_reproducible:
        return PollResult()
    result = results.get(trigger.query)
    if result.answer is None or result.answer.outcome is QueryOutcome.ERROR or not trigger.has_credentials:
        return result
    outcome = result.answer.outcome
    would_fail = outcome is QueryOutcome.MULTIPLE or not trigger.ignores_null
    works_for_keda = scaler.reports_healthy and (scaler.has_condition("Active") or would_fail)
    return PollResult() if trigger.has_custom_auth or (works_for_keda and outcome is not QueryOutcome.VALUE) else result


def diagnose_queries(inputs: ScalerInputs) -> Iterator[Problem | None]:
    for trigger, result in zip(inputs.scaler.triggers, inputs.queries, strict=True):
        if trigger.query is not None:
            yield _diagnose_response(inputs, trigger, result.answer) if result.answer else None
            yield _diagnose_null_handling(inputs, trigger, trigger.query.text)


def diagnose_retired_names(inputs: ScalerInputs) -> Iterator[Problem]:
    scaler = inputs.scaler
    for trigger in scaler.triggers:
        if evidence := _build_unverified_name_evidence(inputs, trigger):
            reason = f"trigger {trigger.index} uses a metric name that slurmctld does not serve"
            yield build_scaler_problem(scaler, causes.RETIRED_NAME, reason, (format_query(trigger), *evidence))


def format_query(trigger: Trigger) -> str:
    query = trigger.query
    return f"Trigger {trigger.index} queries {query.server}: {query.text}" if query else ""


def build_retired_name_evidence(trigger: Trigger, *, verified_query: str = "") -> list[str]:
    """Returns evidence on retired names. Prometheus may lack the current names, so only `verified_query` is shown."""
    correction = correct_query(trigger.query.text) if trigger.query else None
    if correction is None:
        return []
    origin = f"{', '.join(correction.names)} came from a retired Slurm exporter, and slurmctld does not serve it."
    if not verified_query:
        return [f"{origin} It exists only if Prometheus scrapes gpustall's legacy names or that exporter."]
    return [
        origin,
        f"Corrected query: {verified_query}",
        *(f"Change of meaning in {note}" for note in correction.notes),
    ]


def _build_unverified_name_evidence(inputs: ScalerInputs, trigger: Trigger) -> list[str]:
    """Returns evidence on retired names, unless gpustall ran the query or the query keeps its scaler active."""
    scaler = inputs.scaler
    is_proven = scaler.has_condition("Active") and len(scaler.triggers) == 1
    return [] if is_proven or inputs.queries[trigger.index].answer else build_retired_name_evidence(trigger)


def _diagnose_response(inputs: ScalerInputs, trigger: Trigger, response: QueryResponse) -> Problem | None:
    scaler, outcome, name = inputs.scaler, response.outcome, f"the query of trigger {trigger.index}"
    if outcome is QueryOutcome.VALUE or (outcome is QueryOutcome.FILTERED and trigger.ignores_null):
        return None
    evidence = [format_query(trigger), f"Result: {response.detail}"]
    if outcome is QueryOutcome.ERROR:
        step = remedies.build_edit_step(scaler, causes.QUERY_ERROR.remedy)
        return build_scaler_problem(scaler, causes.QUERY_ERROR, f"{name} fails", evidence, (step,), fails_trigger=True)
    if outcome is QueryOutcome.MULTIPLE:
        step = remedies.build_edit_step(scaler, causes.QUERY_MULTIPLE_SERIES.remedy)
        if response.replacement:
            text = "The series are equal, so take one with max(). If they are parts of a total, use sum() instead."
            step = _build_metadata_step(scaler, trigger, text, "query", response.replacement)
        reason = f"{name} returns several series"
        return build_scaler_problem(scaler, causes.QUERY_MULTIPLE_SERIES, reason, evidence, (step,), fails_trigger=True)

    effect = "which KEDA treats as 0" if trigger.ignores_null else "so the trigger fails"
    problem = build_scaler_problem(
        scaler,
        causes.QUERY_EMPTY,
        f"{name} returns no value, {effect}",
        (*evidence, *build_retired_name_evidence(trigger, verified_query=response.replacement)),
        (_build_empty_query_step(scaler, trigger, response),),
        fails_trigger=not trigger.ignores_null,
    )
    return _diagnose_formula_input(inputs, problem) if scaler.formula and trigger.ignores_null else problem


def _diagnose_formula_input(inputs: ScalerInputs, problem: Problem) -> Problem | None:
    """Returns `problem` if the scaler is inactive, and all formula inputs are empty or another shows demand.

    Otherwise returns None, because a formula may expect an empty input.
    """
    empty_outcomes = (QueryOutcome.EMPTY, QueryOutcome.NOT_A_NUMBER)
    if inputs.scaler.has_condition("Active"):
        return None
    if all(result.answer and result.answer.outcome in empty_outcomes for result in inputs.queries):
        return problem
    period = inputs.grace + inputs.scaler.polling_interval
    return replace(problem, grace=Grace(period, can_clear=True)) if inputs.list_activating_results() else None


def _build_empty_query_step(scaler: Scaler, trigger: Trigger, response: QueryResponse) -> Step:
    if response.replacement:
        text = "Use the current metric name. gpustall ran this query, and it returns a value."
        return _build_metadata_step(scaler, trigger, text, "query", response.replacement)
    if response.outcome is QueryOutcome.FILTERED:
        return remedies.build_edit_step(
            scaler, "Remove the comparison from the query, and set activationThreshold instead."
        )
    if response.outcome is QueryOutcome.NOT_A_NUMBER:
        return remedies.build_edit_step(scaler, "Change the query so that it returns one finite number.")
    return remedies.build_edit_step(
        scaler, "Check that Prometheus still scrapes the metric, then check its name and labels."
    )


def _diagnose_null_handling(inputs: ScalerInputs, trigger: Trigger, query: str) -> Problem | None:
    scaler, structure = inputs.scaler, parse_query(query)
    if not any(is_slurm_series(selector.name) for selector in structure.selectors):
        return None
    if structure.defaults_to_zero or (trigger.ignores_null and structure.has_filter):
        # The setting alone would make such a query fail whenever the queue is empty.
        text = 'Remove `or vector(0)` and any comparison from the query, and set ignoreNullValues: "false".'
        step = remedies.build_edit_step(scaler, text)
    elif trigger.ignores_null:
        text = "Make KEDA keep the current replicas when the metric is missing."
        if (response := inputs.queries[trigger.index].answer) and response.value is None:
            text += " Fix the query first, or the replicas will stay as they are now."
        step = _build_metadata_step(scaler, trigger, text, "ignoreNullValues", "false")
    else:
        return None
    reason = f"trigger {trigger.index} would treat a missing Slurm metric as 0 and remove the workers"
    evidence = (format_query(trigger), *_build_unverified_name_evidence(inputs, trigger))
    return build_scaler_problem(scaler, causes.NULL_READS_AS_ZERO, reason, evidence, (step,))


def _build_metadata_step(scaler: Scaler, trigger: Trigger, text: str, key: str, value: str) -> Step:
    return remedies.build_patch_step(scaler, text, f"/spec/triggers/{trigger.index}/metadata/{key}", value)
