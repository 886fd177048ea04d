"""Builds one problem for the pods of a workload that have the same scale-up state."""

from collections.abc import Sequence
from typing import NamedTuple

from gpustall.analysis.scale_ups import KARPENTER, ScaleUp, ScaleUpState
from gpustall.collectors.provisioning import metrics
from gpustall.collectors.provisioning.causes import CAUSES
from gpustall.collectors.provisioning.remedies import build_launch_steps, build_provisioning_steps
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import escape_unprintable
from gpustall.domain.findings import Outlook, Severity, Step, list_references
from gpustall.domain.node_claims import NODE_CLAIMS, NodeClaim, find_launch_error
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import Workload, describe_pods

_MAX_ERROR_LENGTH = 300


class ProvisioningProblemKey(NamedTuple):
    namespace: str
    workload: Workload
    state: ScaleUpState


class PendingScaleUp(NamedTuple):
    pod: Pod
    scale_up: ScaleUp
    # The pod's outlook on the existing nodes.
    outlook: Outlook


def _assess_scale_up(scale_up: ScaleUp, outlooks: set[Outlook], grace_state: GraceState) -> tuple[Severity, Outlook]:
    """Returns the severity and the outlook for pods that have `outlooks` on the existing nodes."""
    can_queue = outlooks == {Outlook.QUEUED}
    if scale_up.state is ScaleUpState.NODE_COMING:
        return Severity.INFO, Outlook.QUEUED
    if scale_up.state is ScaleUpState.LAUNCH_FAILING or scale_up.is_overdue:
        if can_queue:
            return Severity.WARNING, Outlook.QUEUED
        # The autoscaler retries a failed launch, and a node that is late may still arrive.
        is_stuck = scale_up.state is ScaleUpState.LAUNCH_FAILING and grace_state is GraceState.ELAPSED
        return Severity.WARNING, Outlook.STUCK if is_stuck else Outlook.UNKNOWN
    # An autoscaler refuses every pod that queues for a fixed or full pool, so a refusal matters only if no node fits.
    if Outlook.STUCK not in outlooks:
        return Severity.INFO, Outlook.QUEUED if can_queue else Outlook.UNKNOWN
    may_clear = scale_up.has_no_offering or (scale_up.state is ScaleUpState.UNKNOWN and not scale_up.is_dra_ignored)
    return Severity.WARNING, Outlook.UNKNOWN if may_clear and grace_state is not GraceState.ELAPSED else Outlook.STUCK


def build_provisioning_problem(
    key: ProvisioningProblemKey, pending_pods: Sequence[PendingScaleUp], grace_state: GraceState
) -> Problem:
    pod, scale_up, _ = min(pending_pods, key=lambda pending: (not pending.scale_up.error, pending.pod.name))
    pods, since = [pending.pod for pending in pending_pods], min(pending.scale_up.since for pending in pending_pods)
    outlooks = {pending.outlook for pending in pending_pods}
    severity, outlook = _assess_scale_up(scale_up, outlooks, grace_state)
    failed = [pending for pending in pending_pods if key.state is not ScaleUpState.NODE_COMING]
    claims = {f"NodeClaim//{pending.scale_up.claim}" for pending in failed if pending.scale_up.claim}
    subject = describe_pods(key.workload, pod, len(pods))
    evidence = [f"{scale_up.autoscaler} says: {scale_up.message}"] if scale_up.message else []
    if scale_up.error:
        evidence.append(f"The {'launch' if scale_up.pool else 'latest failed launch'} reports: {scale_up.error}")
    is_queueing = outlooks == {Outlook.QUEUED} and key.state is not ScaleUpState.NODE_COMING
    if is_queueing:
        evidence.append("An existing node will fit once running pods end.")
    steps = build_provisioning_steps(scale_up, pod)
    if is_queueing and severity is Severity.INFO:
        # The other remedies look for a mistake, which a pod that fits an existing node does not have.
        steps = [Step("Wait for running pods to end."), *(steps if key.state is ScaleUpState.LIMIT_REACHED else ())]
    return Problem(
        cause=CAUSES.get_cause(key.state),
        severity=severity,
        outlook=outlook,
        summary=_format_summary(scale_up, subject),
        since=since,
        namespace=key.namespace,
        workload=key.workload.name,
        workload_type=key.workload.type,
        subject=key.workload.group,
        count=len(pods),
        objects=[*list_references(PODS, pods), *sorted(claims)],
        blames=frozenset(f"Node//{pending.scale_up.node}" for pending in failed if pending.scale_up.node),
        evidence=evidence,
        steps=steps,
        waiting_pods=pods,
        grace=grace_state,
        series=[metrics.PODS.sample(len(pods), namespace=key.namespace, **key.workload.labels, cause=key.state.value)],
    )


def build_claim_problem(pool: str, claims: Sequence[NodeClaim], grace_period: float) -> Problem:
    """Returns the problem of the NodeClaims of `pool` whose launch fails, where no pod's Event reports that."""
    first = min(claims, key=lambda claim: (claim.created or 0, claim.name))
    error = find_launch_error(first)
    scale_up = ScaleUp(ScaleUpState.LAUNCH_FAILING, KARPENTER, "", first.created or 0, error, pool, first.name)
    return Problem(
        cause=CAUSES.get_cause(scale_up.state),
        severity=Severity.WARNING,
        outlook=Outlook.UNKNOWN,
        summary=_format_summary(scale_up, f"NodeClaim {first.name}"),
        since=first.created,
        subject=pool,
        count=len(claims),
        objects=list_references(NODE_CLAIMS, claims),
        evidence=[f"The launch reports: {error}"],
        steps=build_launch_steps(scale_up),
        grace=Grace(grace_period, first.created),
    )


def _format_summary(scale_up: ScaleUp, subject: str) -> str:
    autoscaler, pool = scale_up.autoscaler, scale_up.pool.rpartition("/")[2]
    node = f"a node{f' in {pool}' if pool else ''} for {subject}"
    if scale_up.state is ScaleUpState.NODE_COMING:
        return f"{autoscaler} is adding {node}."
    if scale_up.state is ScaleUpState.LIMIT_REACHED:
        return f"{autoscaler} cannot add {node}, because a size limit is reached."
    if scale_up.has_no_offering:
        return f"{autoscaler} has instance types that fit {subject}, but none is on offer in the allowed zones."
    if scale_up.state is ScaleUpState.NO_TYPE_FITS:
        return f"{autoscaler} has no node type that fits {subject}."
    if scale_up.state is ScaleUpState.LAUNCH_FAILING:
        error = scale_up.error.rpartition(" event: ")[2]
        if len(error) > _MAX_ERROR_LENGTH:
            error = error[:_MAX_ERROR_LENGTH].rpartition(". ")[0] or error
        error = escape_unprintable(error, _MAX_ERROR_LENGTH).rstrip(". ")
        return f"{autoscaler} fails to launch {node}" + (f": {error}." if error else ".")
    if scale_up.is_overdue:
        return f"{autoscaler} announced {node} at {format_rfc3339(scale_up.since)}, and no usable node has arrived."
    if scale_up.is_dra_ignored:
        return f"{autoscaler} does not add {node}, because it ignores pods that use DRA."
    return f"{autoscaler} does not add {node}, for a reason that is not recognised."
