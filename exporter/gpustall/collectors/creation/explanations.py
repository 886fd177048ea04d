"""Formats the sentences that explain why pods are refused."""

from gpustall.analysis.gpus import is_gpu_device
from gpustall.analysis.volcano_jobs import VolcanoJob
from gpustall.collectors.creation import causes
from gpustall.collectors.creation.classification import CreationDiagnosis, QuotaConsumer
from gpustall.collectors.creation.creation_errors import QuotaOverrun, Refusal
from gpustall.collectors.creation.quotas import format_quota_amount, get_base_resource
from gpustall.collectors.creation.webhooks import classify_webhook_failure, find_policy
from gpustall.core.text import format_count
from gpustall.domain.findings import Outlook

# The evidence has the whole error.
_MAX_QUOTE_LENGTH = 240
_MISSING_OBJECT_KINDS = {
    causes.SERVICE_ACCOUNT_MISSING: "ServiceAccount",
    causes.PRIORITY_CLASS_MISSING: "PriorityClass",
    causes.RUNTIME_CLASS_MISSING: "RuntimeClass",
    causes.QUEUE_MISSING: "queue",
}


def explain_diagnosis(diagnosis: CreationDiagnosis) -> str:
    refusal, cause = diagnosis.refusal, diagnosis.cause
    if diagnosis.resolution:
        return (
            f'Its {_MISSING_OBJECT_KINDS[cause]} "{refusal.name}" was missing at the last attempt, and exists now. '
            "The controller will retry, within 17 minutes."
        )
    if cause in _MISSING_OBJECT_KINDS:
        return f'Its {_MISSING_OBJECT_KINDS[cause]} "{refusal.name}" does not exist.'
    if refusal.overruns:
        return f"{_explain_quota(diagnosis)} {_explain_outlook(diagnosis)}".rstrip()
    match cause:
        case causes.QUOTA_TOO_SMALL:
            return _format_quote(
                f"The namespace needs a ResourceQuota that covers these {refusal.mechanism}", refusal.detail
            )
        case causes.QUOTA_REQUIRES_LIMITS:
            unset = " and ".join(refusal.unset_resources)
            return f"{_format_blocker(diagnosis)} requires every container to set {unset}."
        case causes.LIMIT_RANGE:
            return _format_quote(
                f"{_format_blocker(diagnosis) if refusal.name else 'A LimitRange'} forbids it", refusal.detail
            )
        case causes.POD_INVALID if refusal.name:
            resource, amount = refusal.bounds[0][2:]
            return (
                f"{_format_blocker(diagnosis)} sets a default {resource} limit of "
                f"{format_quota_amount(resource, amount)}, which is below a container's request."
            )
        case causes.POD_INVALID:
            return _format_quote(
                f"The {'pod' if refusal.kind in ('', 'Pod') else refusal.kind} is invalid", refusal.detail
            )
        case causes.POD_SECURITY if refusal.name:
            return _format_quote(f"It violates the namespace's Pod Security level, {refusal.name}", refusal.detail)
        case causes.POD_SECURITY:
            return f"No {refusal.mechanism} that its ServiceAccount may use allows the pod."
        case causes.POLICY_DENIED:
            return _explain_denial(refusal)
        case causes.LEADER_NOT_SCHEDULED:
            return (
                f"JobSet's webhook refuses them until the first pod of Job {diagnosis.deficit.owner.name} has a node."
            )
        case causes.WEBHOOK_UNAVAILABLE:
            return (
                f"The API server cannot call admission webhook {refusal.name}: "
                f"{classify_webhook_failure(refusal.detail).reason}."
            )
        case causes.VOLCANO_CONTROLLER_DOWN:
            return "Volcano's controller manager is not processing new Jobs."
    if refusal.detail:
        return _format_quote("The error is", refusal.detail)
    if isinstance(diagnosis.deficit.controller, VolcanoJob):
        return "Volcano's controller manager has not set it up, and may have given up on it after an error."
    return "gpustall has no current FailedCreate Event that says why."


def _format_blocker(diagnosis: CreationDiagnosis) -> str:
    """Returns the blocker's kind and name. The name is quoted, because it is often a word like `default`."""
    return f'{diagnosis.blocker_kind} "{diagnosis.refusal.name}"'


def _format_quote(prefix: str, message: str) -> str:
    message = message if len(message) <= _MAX_QUOTE_LENGTH else message[:_MAX_QUOTE_LENGTH].rpartition(" ")[0] + " ..."
    return f"{prefix}: {message}{'' if message.endswith('.') else '.'}" if message else f"{prefix}."


def _explain_denial(refusal: Refusal) -> str:
    if refusal.mechanism != "webhook":
        policy = f"{refusal.mechanism} {refusal.name}" if refusal.name else f"An {refusal.mechanism}"
        return _format_quote(f"{policy} denies it", refusal.detail)
    policy, message = find_policy(refusal.name, refusal.detail) or (f"Admission webhook {refusal.name}", refusal.detail)
    return _format_quote(f"{policy} denies it", message)


def _explain_quota(diagnosis: CreationDiagnosis) -> str:
    refusal = diagnosis.refusal
    too_small = [overrun for overrun in refusal.overruns if overrun.requested > overrun.hard]
    overruns = sorted(
        too_small or refusal.overruns, key=lambda overrun: not is_gpu_device(get_base_resource(overrun.resource))
    )
    kind = "pod" if refusal.kind in ("", "Pod") else refusal.kind
    sentences = [_explain_overrun(overrun, kind, _format_blocker(diagnosis)) for overrun in overruns[:3]]
    if kind == "PersistentVolumeClaim" and diagnosis.deficit.controller:
        sentences.insert(0, "Its PersistentVolumeClaims are refused.")
    return " ".join(sentences)


def _explain_overrun(overrun: QuotaOverrun, kind: str, quota: str) -> str:
    requested, used, hard = (format_quota_amount(overrun.resource, amount) for amount in overrun[1:])
    if overrun.resource.startswith("count/") or overrun.resource == f"{kind.lower()}s":
        return f"{quota} limits {overrun.resource} to {hard}" + (f", with {used} in use." if overrun.hard else ".")
    amount = f"{requested} of {overrun.resource}"
    if is_gpu_device(get_base_resource(overrun.resource)):
        amount = f"{format_count(overrun.requested // 1000, 'GPU')} ({overrun.resource})"
    prefix = f"Each {kind} needs {amount}, and {quota} allows"
    return (
        f"{prefix} only {hard} in total."
        if overrun.requested > overrun.hard
        else f"{prefix} {hard}, with {used} in use."
    )


def _explain_outlook(diagnosis: CreationDiagnosis) -> str:
    match diagnosis.quota_consumer, diagnosis.outlook:
        case QuotaConsumer.OTHER_WORKLOADS, Outlook.QUEUED:
            return "It continues when other workloads release the quota."
        case QuotaConsumer.OTHER_WORKLOADS, Outlook.STUCK:
            return "It would not fit even if all work that can end had ended."
        case QuotaConsumer.OTHER_WORKLOADS, _:
            return "It continues only if other workloads release the quota."
        case QuotaConsumer.OLD_REVISION, _:
            return "Its old pods use that quota, and the rollout does not remove them until a new pod is ready."
        case QuotaConsumer.OWN_PODS, Outlook.STUCK:
            return "Its own pods use that quota, so waiting will not help."
        case QuotaConsumer.OWN_PODS, Outlook.QUEUED:
            return "Its own pods use that quota, and the rest start as they finish."
        case QuotaConsumer.OWN_PODS, _:
            return "Its own pods use that quota. If they must all run together, waiting will not help."
        case QuotaConsumer.OBJECTS, _:
            return f"{diagnosis.refusal.kind}s count against the quota until they are deleted."
    return ""
