"""Combines the checks of one scaler, so that one fault is one problem."""

from copy import replace

from gpustall.collectors.keda import causes, demand_checks, status_checks
from gpustall.collectors.keda.hpa_checks import diagnose_hpa
from gpustall.collectors.keda.operator_checks import diagnose_operator
from gpustall.collectors.keda.problems import ScalerInputs, add_impact
from gpustall.collectors.keda.query_checks import diagnose_queries, diagnose_retired_names
from gpustall.collectors.keda.target_checks import diagnose_competing_scalers, diagnose_target
from gpustall.domain.problems import Problem


def diagnose_scaler(inputs: ScalerInputs) -> list[Problem]:
    problems: list[Problem] = []
    for problem in _run_checks(inputs):
        # A scaler counts once, even if several of its triggers have the same cause.
        is_duplicate = any(problem.cause is previous.cause for previous in problems)
        problems.append(add_impact(replace(problem, count=0) if is_duplicate else problem, inputs))
    return problems


def _run_checks(inputs: ScalerInputs) -> list[Problem]:
    scaler = inputs.scaler
    if scaler.deleted is not None:
        return []
    spec_problem = status_checks.diagnose_spec(inputs)
    if scaler.is_paused:
        return _drop_none(spec_problem or demand_checks.diagnose_pause(inputs))

    target = diagnose_target(inputs)
    control_problem = diagnose_competing_scalers(inputs) or status_checks.diagnose_stuck_pause(inputs)
    if control_problem and target and target.cause is causes.STUCK_AT_ZERO:
        target = None
    problems = _drop_none(control_problem, target, spec_problem, *diagnose_queries(inputs))
    if not spec_problem and not any(problem.explains for problem in problems):
        problems += _drop_none(status_checks.diagnose_trigger_error(inputs))
    problems += _drop_none(status_checks.diagnose_fallback(inputs))
    # A failing target or trigger also makes the HPA fail, so that is not reported separately.
    trigger_fails = scaler.has_condition("Fallback") or any(
        problem.explains and not problem.grace for problem in problems
    )
    has_own_fault = bool(control_problem or target or spec_problem or trigger_fails)
    if not has_own_fault:
        problems += _drop_none(diagnose_hpa(inputs))
    is_explained = any(
        problem.cause not in (causes.QUERY_EMPTY, *causes.NOT_BLOCKING) or problem.explains for problem in problems
    )
    if not is_explained:
        problems += _drop_none(status_checks.diagnose_not_ready(inputs))
    problems += _drop_none(diagnose_operator(inputs, has_own_fault=has_own_fault))
    problems += _drop_none(demand_checks.diagnose_demand(inputs, is_working=not is_explained))

    reported_evidence = {line for problem in problems for line in problem.evidence}
    return [
        *problems,
        *(note for note in diagnose_retired_names(inputs) if not reported_evidence.issuperset(note.evidence)),
    ]


def _drop_none(*problems: Problem | None) -> list[Problem]:
    return [problem for problem in problems if problem is not None]
