"""Diagnoses a scaler from its own status."""

import re
from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.collectors.keda.query_checks import build_retired_name_evidence, format_query
from gpustall.collectors.keda.scalers import HPA_CREATION_ERRORS, PAUSED, PAUSED_REPLICAS, Scaler
from gpustall.core.text import command
from gpustall.domain.findings import Cause, Step
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace

_TRIGGER_REASONS = ("TriggerError", "PartialTriggerError")
_INVALID_COUNTS = "Replica Counts specification"
_INVALID_TRIGGERS = ("correct triggers specification", "Cannot set metricType")
# KEDA sets up the triggers while it creates the HPA or a ScaledJob's scale loop, so their errors appear there.
_SETUP_FAILED = (*HPA_CREATION_ERRORS, "Failed to ensure ScaledJob is correctly created")
_UNREACHABLE_SOURCE = re.compile(
    r"error (creating|establishing|getting) .{0,40}(client|connection)|connection to .{1,30} failed"
    r"|error (connecting|resolving secrets)|no metric specs returned from scalers"
)
_REJECTED_METADATA = re.compile(r"error parsing .{0,60}metadata|missing required parameter|no scaler found for type")
_NO_CREDENTIALS = re.compile(r"required when \w{1,20}( auth)? is enabled|error resolving auth|in \[authParams\]")
# A parameter that can come from the trigger's metadata or from its TriggerAuthentication.
_NO_PARAMETER = re.compile(r"missing required parameter .{1,80}authParams")
_INVALID_MODIFIERS = re.compile(r"(?i)scalingModifiers|formula is given")
_FORMULA_NAME = re.compile(r"(?<![\w.#])[A-Za-z_]\w*+(?!\s*+\()")
_FORMULA_KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else", "true", "false", "nil"})


def diagnose_spec(inputs: ScalerInputs) -> Problem | None:
    """Returns a problem if KEDA rejects the spec. Versions differ, so local validation only explains a rejection."""
    scaler, ready = inputs.scaler, inputs.scaler.get_condition("Ready")
    if scaler.invalid_paused_replicas is not None:
        reason = f"its {PAUSED_REPLICAS} annotation is {scaler.invalid_paused_replicas!r}, which is not a number"
        return _build_invalid_spec_problem(
            scaler, reason, "Set the annotation to a number to stay paused, or remove it to resume."
        )
    if scaler.is_paused or ready.status != "False":
        return None
    if _INVALID_COUNTS in ready.message:
        idle = "" if scaler.idle_replicas is None else f"idle {scaler.idle_replicas}, "
        reason = f"its replica counts are inconsistent ({idle}min {scaler.min_replicas}, max {scaler.max_replicas})"
        return _build_invalid_spec_problem(
            scaler, reason, "Set the counts so that idleReplicaCount < minReplicaCount <= maxReplicaCount."
        )
    if scaler.lacks_target_name:
        return _build_invalid_spec_problem(scaler, "it has no target", "Set spec.scaleTargetRef.name.")
    is_bad_trigger = any(text in ready.message for text in _INVALID_TRIGGERS)
    if not is_bad_trigger and not ready.message.startswith(_SETUP_FAILED):
        return None

    # Before KEDA 2.18, and for a ScaledJob, the message does not include the error.
    error = ready.message.partition(": ")[2]
    unknown_names = _list_unknown_formula_names(scaler)
    if _INVALID_MODIFIERS.search(error) or (unknown_names and not error):
        reason = f"its formula uses {', '.join(unknown_names)}, but no trigger has that name"
        remedy = "Correct spec.advanced.scalingModifiers."
        return _build_invalid_spec_problem(
            scaler, reason if unknown_names else "KEDA rejects its scalingModifiers", remedy
        )
    validation_errors = "; ".join(
        f"trigger {trigger.index} {message}" for trigger in scaler.triggers for message in trigger.validation_errors
    )
    if not is_bad_trigger and not validation_errors and (credentials_problem := _diagnose_credentials(inputs, error)):
        return credentials_problem
    if is_bad_trigger or validation_errors or _REJECTED_METADATA.search(error):
        problem = _build_invalid_spec_problem(
            scaler, validation_errors or "KEDA rejects its triggers", "Correct spec.triggers."
        )
        return replace(problem, steps=(remedies.build_events_step(scaler), *problem.steps))
    return None


def _build_invalid_spec_problem(scaler: Scaler, reason: str, remedy: str) -> Problem:
    return build_scaler_problem(scaler, causes.INVALID_SPEC, reason, steps=(remedies.build_edit_step(scaler, remedy),))


def _list_unknown_formula_names(scaler: Scaler) -> list[str]:
    names = set(_FORMULA_NAME.findall(scaler.formula))
    # A formula with `let` defines names of its own.
    return [] if "let" in names else sorted(names - _FORMULA_KEYWORDS - {trigger.name for trigger in scaler.triggers})


def _diagnose_credentials(inputs: ScalerInputs, error: str) -> Problem | None:
    scaler = inputs.scaler
    references = list(dict.fromkeys(trigger.authentication for trigger in scaler.triggers if trigger.authentication))
    # A Prometheus trigger connects to nothing during set-up, so valid metadata leaves only its credentials.
    is_likely = (
        not error
        and bool(references)
        and all(trigger.query for trigger in scaler.triggers if trigger.has_external_source)
    )
    if not (is_likely or _NO_CREDENTIALS.search(error) or (references and _NO_PARAMETER.search(error))):
        return None
    if not references:
        step = remedies.build_edit_step(
            scaler, "Create a TriggerAuthentication, and name it in the trigger's authenticationRef."
        )
        reason = "a trigger needs credentials and has no authenticationRef"
        return build_scaler_problem(scaler, causes.CREDENTIALS_MISSING, reason, steps=(step,))
    checks = (
        Step(
            f"Check that this {reference.kind} exists, and that the Secrets and keys that it names do too.",
            command("kubectl -n {} describe {}.keda.sh/{}", scaler.namespace, reference.kind.lower(), reference.name),
        )
        for reference in references
    )
    retry = remedies.build_restart_step(
        inputs.operator, "After creating what is missing, restart the operator to retry at once."
    )
    reason = (
        f"KEDA gets no credentials from {' or '.join(f'{reference.kind} {reference.name}' for reference in references)}"
    )
    problem = build_scaler_problem(
        scaler, causes.CREDENTIALS_MISSING, reason, steps=(remedies.build_events_step(scaler), *checks, retry)
    )
    return replace(problem, suspected=is_likely)


def diagnose_stuck_pause(inputs: ScalerInputs) -> Problem | None:
    scaler = inputs.scaler
    if not scaler.is_stuck_paused:
        return None
    arguments = scaler.namespace, scaler.kubectl_name, PAUSED
    pause = command("kubectl -n {} annotate {} {}=true --overwrite", *arguments)
    steps = (
        Step("Pause it again, which keeps the current replicas.", pause),
        Step("Remove the annotation, so that KEDA resumes it.", command("kubectl -n {} annotate {} {}-", *arguments)),
        remedies.build_logs_step(inputs.operator, "If it stays paused, read the operator's logs."),
    )
    reason = "KEDA still reports it as paused, but no annotation pauses it"
    return build_scaler_problem(scaler, causes.STUCK_PAUSED, reason, (), steps, Grace(inputs.grace, can_clear=True))


def diagnose_trigger_error(inputs: ScalerInputs) -> Problem | None:
    scaler, ready = inputs.scaler, inputs.scaler.get_condition("Ready")
    if not scaler.has_condition("Ready") and ready.reason in _TRIGGER_REASONS:
        is_partial = scaler.has_condition("Active") and len(scaler.triggers) != 1
        return _build_trigger_problem(
            inputs, causes.TRIGGER_ERROR, f"{'a trigger is' if is_partial else 'its triggers are'} failing"
        )
    if (
        ready.status == "False"
        and ready.message.startswith(HPA_CREATION_ERRORS)
        and _UNREACHABLE_SOURCE.search(ready.message)
    ):
        return _build_trigger_problem(inputs, causes.TRIGGER_ERROR, "KEDA cannot set up a trigger, so it has no HPA")
    if scaler.failing_metrics and not scaler.has_condition("Fallback"):
        reason = "a trigger is failing, and the fallback has not started yet"
        return _build_trigger_problem(inputs, causes.TRIGGER_ERROR, reason, Grace(inputs.grace, can_clear=False))
    return None


def diagnose_fallback(inputs: ScalerInputs) -> Problem | None:
    if not inputs.scaler.has_condition("Fallback"):
        return None
    reason = "a trigger keeps failing, so its replica count comes from the fallback instead of demand"
    return _build_trigger_problem(inputs, causes.FALLBACK, reason)


def _build_trigger_problem(inputs: ScalerInputs, cause: Cause, reason: str, grace: Grace | None = None) -> Problem:
    """Returns a problem with evidence for every trigger, because the status names neither the trigger nor the error."""
    scaler = inputs.scaler
    evidence = [f"status.health reports that {name} is failing." for name in scaler.failing_metrics]
    for trigger, result in zip(scaler.triggers, inputs.queries, strict=True):
        if trigger.query is None:
            continue
        evidence.append(format_query(trigger))
        if result.failure:
            evidence.append(f"gpustall cannot run it either: {result.failure}")
        elif result.answer is None:
            evidence += build_retired_name_evidence(trigger)
        elif result.answer.value is not None:
            evidence.append("That query works for gpustall. If it fails for KEDA, check its network and credentials.")
    steps = (
        remedies.build_events_step(scaler, "Read the error in the KEDAScalerFailed events."),
        remedies.build_logs_step(inputs.operator, "Events can be merged or dropped. The operator logs every failure."),
    )
    return build_scaler_problem(
        scaler, cause, reason, evidence, steps, grace, fails_trigger=cause is not causes.FALLBACK
    )


def diagnose_not_ready(inputs: ScalerInputs) -> Problem | None:
    """Returns an `unknown` problem if the scaler is not ready. Call it only if no other check found a fault."""
    scaler, ready = inputs.scaler, inputs.scaler.get_condition("Ready")
    if ready.status == "True" or scaler.refuses_target or not scaler.conditions:
        return None
    steps = (remedies.build_events_step(scaler), remedies.build_logs_step(inputs.operator))
    if ready.status == "False" or ready.reason:
        return build_scaler_problem(scaler, causes.UNKNOWN, "KEDA reports that it is not ready", steps=steps)
    if scaler.created is None:
        return None
    grace = Grace(inputs.grace, scaler.created, can_clear=True, is_brief=True)
    problem = build_scaler_problem(scaler, causes.UNKNOWN, "KEDA has never finished evaluating it", (), steps, grace)
    return replace(problem, since=scaler.created)
