"""Whether KEDA can scale a ScaledObject's target."""

import re
from copy import replace

from gpustall.collectors.keda import causes, remedies
from gpustall.collectors.keda.probe_results import TargetOutcome, TargetResponse, build_reported_status
from gpustall.collectors.keda.problems import ScalerInputs, build_scaler_problem
from gpustall.collectors.keda.scalers import Scaler, Target
from gpustall.core.text import command
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.nodesets import NODESETS
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace

# KEDA retries a failed check with a delay that doubles up to this.
_MAX_BACKOFF_SECONDS = 1000.0
_MAX_NAMES = 5
_STALE_DISCOVERY_ERROR = "the server could not find the requested resource"
_BUILT_IN_NOT_FOUND = re.compile(r'(?i)(deployment|statefulset|replicaset)s?\.apps "([a-z0-9.-]{1,253})" not found')
_KINDS_WITH_SCALE = {
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "ReplicaSet"),
    (NODESETS.group, NODESETS.kind),
}


def diagnose_competing_scalers(inputs: ScalerInputs) -> Problem | None:
    """Returns a problem if other scalers have the same target. It has no subject, so that they share one finding."""
    scaler, names = inputs.scaler, inputs.target_scalers
    if not names:
        return None
    visible_names = names[:_MAX_NAMES]
    compare = command("kubectl -n {} get scaledobjects.keda.sh {} -o yaml", scaler.namespace, visible_names)
    steps = (Step("Compare the ScaledObjects.", compare), Step(causes.COMPETING_SCALERS.remedy))
    names_text = (
        f"{', '.join(visible_names[:-1])} and {visible_names[-1]}"
        if names == visible_names
        else f"{', '.join(visible_names)} and others"
    )
    state = f"Scaler {scaler.name} is {'active' if scaler.has_condition('Active') else 'not active'}."
    return replace(
        build_scaler_problem(
            scaler, causes.COMPETING_SCALERS, "", (state,) if scaler.name in visible_names else (), steps
        ),
        summary=f"Scalers {names_text} have the same target, {scaler.target}, and overwrite each other's replica "
        f"count.",
        subject="",
    )


def diagnose_target(inputs: ScalerInputs) -> Problem | None:
    scaler, target, response = inputs.scaler, inputs.scaler.target, inputs.target.answer
    if target is not None and response is not None:
        if response.outcome is not TargetOutcome.SCALABLE:
            return _build_unscalable_target_problem(inputs, target, response)
        if response.claim == build_reported_status(scaler):
            return _diagnose_scalable_target(inputs, target, response)
    if not scaler.refuses_target or scaler.lacks_target_name:
        return None
    problem = _diagnose_from_status(inputs)
    if target is None or inputs.target.failure:
        return problem
    # The status can lag, so it is only suspected until a probe has checked it.
    return replace(problem, outlook=Outlook.STUCK, grace=Grace(inputs.grace, can_clear=False))


def _build_unscalable_target_problem(inputs: ScalerInputs, target: Target, response: TargetResponse) -> Problem:
    scaler = inputs.scaler
    if response.outcome is TargetOutcome.MISSING:
        return _build_missing_target_problem(
            scaler,
            target,
            f"{target.api_version} serves {response.plural}/scale, but the target's scale subresource returns 404.",
        )
    if response.outcome is TargetOutcome.VERSION_NOT_SERVED:
        served_version = response.served_in[0]
        return build_scaler_problem(
            scaler,
            causes.VERSION_NOT_SERVED,
            f"{target.kind} is not served as {target.api_version}, but as {served_version}",
            (f"API discovery lists {target.kind} in {', '.join(response.served_in)}.",),
            (
                remedies.build_patch_step(
                    scaler, "Use the served API version.", "/spec/scaleTargetRef/apiVersion", served_version
                ),
                remedies.build_restart_step(
                    inputs.operator, "Restart the KEDA operator, which caches the old version."
                ),
            ),
        )
    if response.outcome is TargetOutcome.KIND_NOT_SERVED:
        return build_scaler_problem(
            scaler,
            causes.CRD_MISSING,
            f"the cluster has no kind {target.kind} in {target.api_version}",
            (f"API discovery lists no {target.kind} in any version of that group.",),
            (
                Step("Look for the kind. If it is not listed, install its CRD.", "kubectl api-resources"),
                remedies.build_edit_step(
                    scaler, "If it is listed, correct scaleTargetRef. Its apiVersion defaults to apps/v1."
                ),
            ),
        )
    if response.outcome is TargetOutcome.CLUSTER_SCOPED:
        return build_scaler_problem(
            scaler,
            causes.CLUSTER_SCOPED_TARGET,
            f"{target} is cluster-scoped, which KEDA does not support",
            (f"API discovery lists {response.plural} in {target.api_version} with namespaced: false.",),
            (remedies.build_edit_step(scaler, causes.CLUSTER_SCOPED_TARGET.remedy),),
        )
    return build_scaler_problem(
        scaler,
        causes.NO_SCALE_SUBRESOURCE,
        f"{target.kind} has no scale subresource",
        (f"API discovery lists {response.plural} in {target.api_version}, and no {response.plural}/scale.",),
        (remedies.build_edit_step(scaler, causes.NO_SCALE_SUBRESOURCE.remedy),),
    )


def _build_missing_target_problem(scaler: Scaler, target: Target, *evidence: str) -> Problem:
    return build_scaler_problem(
        scaler,
        causes.TARGET_MISSING,
        f"{target} does not exist",
        evidence,
        (
            remedies.build_list_step(target, "List the objects of that kind."),
            remedies.build_edit_step(scaler, "Create the target, or correct scaleTargetRef.name."),
        ),
    )


def _diagnose_scalable_target(inputs: ScalerInputs, target: Target, response: TargetResponse) -> Problem | None:
    """Returns a problem if KEDA rejects a target that can be scaled, or leaves it at 0 replicas."""
    scaler = inputs.scaler
    if response.claim.refuses_target:
        return _diagnose_rejected_target(inputs, target, response)
    if not response.claim.should_run or response.replicas:
        return None
    reason = (
        "its triggers are active"
        if inputs.scaler.has_condition("Active")
        else f"its minReplicaCount is {inputs.scaler.min_replicas}"
    )
    return build_scaler_problem(
        scaler,
        causes.STUCK_AT_ZERO,
        f"{reason}, but {target} stays at 0 replicas",
        (f"The scale subresource of {target} in {target.api_version} has 0 replicas.",),
        (
            remedies.build_restart_step(
                inputs.operator, "Restart the KEDA operator. Its discovery cache goes stale when a CRD drops a version."
            ),
            remedies.build_logs_step(inputs.operator, "If the target stays at 0, look for errors from scaling it."),
            Step("If KEDA does scale it, find what resets the replicas, such as a GitOps controller."),
        ),
        Grace(max(inputs.grace, scaler.polling_interval), observed_at=inputs.target.asked_at, can_clear=True),
    )


def _diagnose_rejected_target(inputs: ScalerInputs, target: Target, response: TargetResponse) -> Problem:
    scaler = inputs.scaler
    evidence = (f"gpustall can read the scale subresource of {target} in {target.api_version}.",)
    error = _get_status_error(inputs.scaler)
    retry_grace = Grace(inputs.grace, _estimate_retry_time(scaler, response), can_clear=False)
    retry_evidence = _describe_retry(scaler, response)
    # Before 2.18 the condition holds no error, so only elapsed time distinguishes a stale cache from a pending retry.
    if not error or _STALE_DISCOVERY_ERROR in error:
        reason = f"KEDA cannot resolve {target}, although it exists and can be scaled"
        steps = (remedies.build_restart_step(inputs.operator),)
        if error:
            return build_scaler_problem(scaler, causes.STALE_DISCOVERY, reason, evidence, steps)
        return build_scaler_problem(
            scaler, causes.STALE_DISCOVERY, reason, (*evidence, *retry_evidence), steps, retry_grace
        )
    was_absent = error.endswith(" not found") or "no matches for kind" in error
    return build_scaler_problem(
        scaler,
        causes.UNKNOWN,
        f"KEDA cannot read the scale subresource of {target}, although gpustall can",
        (*evidence, *(retry_evidence if was_absent else ())),
        (
            remedies.build_logs_step(inputs.operator),
            remedies.build_restart_step(inputs.operator, "After fixing the error, restart it to retry at once."),
        ),
        retry_grace if was_absent else None,
    )


def _describe_retry(scaler: Scaler, response: TargetResponse) -> list[str]:
    if scaler.created is None or response.created is None or response.created <= scaler.created:
        return []
    return ["The target was created after the scaler. KEDA can take up to 17 minutes to check it again."]


def _estimate_retry_time(scaler: Scaler, response: TargetResponse) -> float | None:
    """Returns the time by which KEDA has rechecked the target. Its backoff roughly equals the failure's duration."""
    if scaler.created is None or response.created is None:
        return None
    if response.created <= scaler.created:
        return scaler.created
    backoff_end_time = response.created + min(response.created - scaler.created, _MAX_BACKOFF_SECONDS)
    # An edit is checked at once, and a status is written after a check.
    was_written_since = (
        scaler.last_write_time is not None and response.created <= scaler.last_write_time < backoff_end_time
    )
    return scaler.last_write_time if was_written_since else backoff_end_time


def _get_status_error(scaler: Scaler) -> str:
    return scaler.get_condition("Ready").message.partition(": ")[2]


def _diagnose_from_status(inputs: ScalerInputs) -> Problem:
    scaler, target = inputs.scaler, inputs.scaler.target
    error = _get_status_error(scaler)
    # A kind with no scale subresource is "not found" too.
    if target and (target.group, target.kind) in _KINDS_WITH_SCALE and error.endswith(f'"{target.name}" not found'):
        return _build_missing_target_problem(scaler, target)
    # An excerpt may have only the status, which then names the target.
    if target is None and (match := _BUILT_IN_NOT_FOUND.fullmatch(error)):
        edit_steps = (remedies.build_edit_step(scaler, causes.TARGET_MISSING.remedy),)
        return build_scaler_problem(
            scaler, causes.TARGET_MISSING, f"{match[1].lower()} {match[2]} does not exist", steps=edit_steps
        )
    steps = [Step("Run gpustall against the cluster with the RBAC permission `get` on `*/scale`, to probe the target.")]
    if target:
        steps.append(
            remedies.build_list_step(target, "Or check that the target exists, is namespaced and has that version.")
        )
    steps.append(
        remedies.build_restart_step(
            inputs.operator, "If all that is true, restart the operator: its discovery cache is stale."
        )
    )
    return build_scaler_problem(
        scaler,
        causes.UNKNOWN,
        f"KEDA cannot resolve {target or 'its target'}, and its status does not say why",
        (f"The target was not probed: {inputs.target.failure}",) if inputs.target.failure else (),
        tuple(steps),
    )
