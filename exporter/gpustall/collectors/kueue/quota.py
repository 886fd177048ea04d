"""Quota diagnoses, with the requested, nominal and reserved amounts and the limit that binds."""

from collections.abc import Mapping, Sequence

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.fit import Fit, assess_fit, compute_min_requests, list_uncovered_resources
from gpustall.collectors.kueue.ledger import QuotaLedger
from gpustall.collectors.kueue.message import Blocker, FlavorReason
from gpustall.collectors.kueue.queues import FlavorQuota
from gpustall.collectors.kueue.quota_tree import Limit
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import WorkloadStatus
from gpustall.domain.resources import format_amount, is_gpu

MAX_FLAVORS_NAMED = 4
_ENDINGS = {
    Outlook.QUEUED: "",
    Outlook.UNKNOWN: " It depends on holders that are not known to end.",
    Outlook.STUCK: " Holders that do not end leave too little for it.",
}


def find_quota(route: QueueChain, flavor: str, resource: str) -> FlavorQuota | None:
    quotas = route.cluster.list_quotas(resource) if route.cluster else []
    return next((quota for quota in quotas if quota.flavor == flavor), None)


def compute_min_request(status: WorkloadStatus, resource: str) -> int:
    """Returns the amount of `resource` that the Workload needs at its minimum pod counts."""
    return sum(compute_min_requests(status, pod_set).get(resource, 0) for pod_set in status.pod_sets)


def diagnose_wait(
    status: WorkloadStatus,
    route: QueueChain,
    ledger: QuotaLedger,
    reasons: Mapping[str, Sequence[FlavorReason]] = frozendict(),
    resource: str = "",
) -> KueueDiagnosis:
    """Diagnoses a Workload that waits for quota according to Kueue, which may have named the `resource`."""
    uncovered = list_uncovered_resources(status, route.cluster, ledger) if route.cluster else []
    if uncovered and status.pod_set_requests:
        return build_not_covered_diagnosis(route, uncovered[0])
    fit = assess_fit(status, route, ledger, reasons)
    if fit is None or (fit.fits_now and not resource):
        requested = compute_min_request(status, resource)
        needs = f"It needs {_format_request(status, resource, requested)}. " if requested else ""
        explanation = (
            f"{needs}Other Workloads are using the {f'{resource} ' if resource else ''}quota of {route.title}."
        )
        if route.cluster is None:
            evidence = (
                "Its ClusterQueue was not read, so it is not known which Workloads those are, or whether they end."
            )
            return KueueDiagnosis(causes.QUOTA_IN_USE, Outlook.UNKNOWN, explanation, resource, (evidence,))
        return KueueDiagnosis(causes.QUOTA_IN_USE, Outlook.QUEUED, explanation, resource)
    diagnosis = build_fit_diagnosis(status, route, ledger, fit)
    if uncovered and diagnosis.outlook is Outlook.QUEUED:
        evidence = f"{route.title} has no quota for {uncovered[0]}, which blocks it unless Kueue ignores that."
        return diagnosis._replace(outlook=Outlook.UNKNOWN, evidence=(evidence,))
    return diagnosis


def diagnose_from_quota(status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger) -> KueueDiagnosis | None:
    """Returns a diagnosis from the quotas and their usage, or None if the Workload fits now or they are unknown."""
    fit = assess_fit(status, route, ledger, {})
    if fit is None or fit.fits_now:
        return None
    # Without the Cohorts, only Kueue can tell whether a larger request can ever fit.
    limits = ledger.tree.list_limits(route.cluster_name, (fit.flavors[0], fit.resource), {})
    is_undecidable = not fit.is_over_limit and any(fit.needed > limit.available for limit in limits)
    return None if is_undecidable else diagnose_wait(status, route, ledger)


def build_fit_diagnosis(status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger, fit: Fit) -> KueueDiagnosis:
    queue, resource = route.cluster_name, fit.resource
    if fit.is_over_limit:
        reason = FlavorReason(Blocker.TOO_SMALL, "", fit.flavors[0], resource, "", fit.needed, fit.maximum)
        return build_too_small_diagnosis(status, route, [reason])
    limits = {flavor: ledger.find_binding_limit(queue, (flavor, resource)) for flavor in fit.flavors}
    quotas = [quota for flavor in fit.flavors[:MAX_FLAVORS_NAMED] if (quota := find_quota(route, flavor, resource))]
    usage = ", and ".join(_format_usage(quota, limits[quota.flavor]) for quota in quotas)
    explanation = f"It needs {_format_request(status, resource, fit.needed)}. {route.title} {usage}."
    nodes = [limit.node if fit.outlook is Outlook.QUEUED else ledger.tree.get_root(queue) for limit in limits.values()]
    evidence: tuple[str, ...] = ()
    if fit.outlook is Outlook.UNKNOWN and route.cluster and route.cluster.cohort and not ledger.has_all_cohorts:
        evidence = ("No Cohort was read, so the queue may be able to borrow more.",)
    return KueueDiagnosis(
        causes.QUOTA_IN_USE,
        fit.outlook,
        explanation + _ENDINGS[fit.outlook],
        resource,
        evidence,
        flavors=fit.flavors,
        holder_queues=tuple(
            dict.fromkeys(name for node in dict.fromkeys(nodes) for name in ledger.tree.list_queues(node))
        ),
    )


def remove_ending(explanation: str) -> str:
    """Returns `explanation` without its sentence on whether the holders end."""
    return explanation.removesuffix(_ENDINGS[Outlook.UNKNOWN]).removesuffix(_ENDINGS[Outlook.STUCK])


def build_not_covered_diagnosis(route: QueueChain, resource: str) -> KueueDiagnosis:
    covered = sorted({limits.resource for limits in route.cluster.quotas}) if route.cluster else []
    explanation = f"It requests {resource}, for which {route.title} has no quota."
    explanation += f" The queue covers {', '.join(covered)}." if covered else ""
    return KueueDiagnosis(causes.NOT_COVERED, Outlook.STUCK, explanation, resource)


def build_too_small_diagnosis(
    status: WorkloadStatus, route: QueueChain, reasons: Sequence[FlavorReason]
) -> KueueDiagnosis:
    """Returns a `quota_too_small` diagnosis for the flavor with the largest maximum, preferring GPU resources."""

    def get_maximum(reason: FlavorReason) -> int | None:
        quota = find_quota(route, reason.flavor, reason.resource)
        return reason.maximum if reason.maximum is not None else quota.nominal if quota else None

    reason = max(reasons, key=lambda candidate: (is_gpu(candidate.resource), get_maximum(candidate) or 0))
    resource, max_amount, quota = (
        reason.resource,
        get_maximum(reason),
        find_quota(route, reason.flavor, reason.resource),
    )
    requested = min(filter(None, (reason.requested, compute_min_request(status, resource))), default=0)
    if max_amount is not None and requested <= max_amount:
        requested = reason.requested or requested
    needs = f"It needs {_format_request(status, resource, requested)}" if requested else f"It needs more {resource}"
    allows = "less" if max_amount is None else f"at most {format_amount(resource, max_amount)}"
    explanation = f"{needs}, and {route.title} allows {allows} in flavor {reason.flavor}"
    if quota and route.cluster and route.cluster.cohort:
        explanation += f", including what it may borrow from cohort {route.cluster.cohort}"
    if quota:
        parts = [f"quota {format_amount(resource, quota.nominal)}", f"{format_amount(resource, quota.reserved)} in use"]
        if quota.borrowing_limit is not None:
            parts.insert(1, f"borrowingLimit {format_amount(resource, quota.borrowing_limit)}")
        explanation += f" ({', '.join(parts)})"
    return KueueDiagnosis(causes.QUOTA_TOO_SMALL, Outlook.STUCK, f"{explanation}.", resource, flavors=(reason.flavor,))


def _format_usage(quota: FlavorQuota, limit: Limit) -> str:
    """Returns a predicate about the queue's usage of `quota`, and about `limit` if that is not the nominal quota."""
    reserved, nominal, used, maximum = (
        format_amount(quota.resource, amount) for amount in (quota.reserved, quota.nominal, limit.used, limit.maximum)
    )
    text = (
        f"is using {reserved} of its quota of {nominal}"
        if quota.nominal or quota.reserved
        else "has no quota of its own"
    )
    text += f" in flavor {quota.flavor}"
    if limit.node.kind == "ClusterQueue":
        return f"{text}, where its borrowingLimit allows {maximum} in all" if limit.is_borrowing_limit else text
    if limit.is_borrowing_limit:
        return f"{text}, where cohort {limit.node.name} is using {used} of the {maximum} that its borrowingLimit allows"
    if not limit.used:
        return text
    lent = min(quota.nominal - quota.reserved - max(limit.available, 0), quota.nominal)
    text += f" and has lent {format_amount(quota.resource, lent)}" if lent > 0 else ""
    shared = f"{used} of the {maximum} that it shares" if limit.used <= limit.maximum else used
    return f"{text}, where cohort {limit.node.name} is using {shared}"


def _format_request(status: WorkloadStatus, resource: str, amount: int) -> str:
    is_partial = any(pod_set.min_count < pod_set.count for pod_set in status.pod_sets)
    return f"{'at least ' * is_partial}{format_amount(resource, amount)} {resource}"
