"""Diagnoses a Workload to which Kueue could not assign flavors."""

import re
from collections.abc import Collection, Mapping, Sequence

from gpustall.analysis.outlook import rank_outlook
from gpustall.collectors.kueue import causes, quota
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.collectors.kueue.fit import assess_fit
from gpustall.collectors.kueue.ledger import QuotaLedger
from gpustall.collectors.kueue.message import Blocker, FlavorReason
from gpustall.collectors.kueue.topology import TopologyDiagnoser
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_workloads import PodSet, WorkloadStatus
from gpustall.domain.resources import is_gpu

# Go prints a taint as {key value effect time}.
_TAINT = re.compile(r"\{(\S+) (\S*) (No\w+) .*\}")
_FLAVOR_REFUSALS = (Blocker.TOO_SMALL, Blocker.TAINT, Blocker.AFFINITY, Blocker.FLAVOR_UNSUITED)

type ReasonsByPodSet = Mapping[str, Sequence[FlavorReason]]


def diagnose_flavors(
    status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger, topology: TopologyDiagnoser, stated: ReasonsByPodSet
) -> KueueDiagnosis:
    """Returns the diagnosis of the pod set with the worst outlook, because every pod set must fit."""
    reasons = {name: [_refine_reason(status, route, reason) for reason in items] for name, items in stated.items()}
    diagnoses = {name: _diagnose_pod_set(status, route, ledger, topology, name, reasons) for name in reasons}
    name, diagnosis = min(diagnoses.items(), key=lambda item: rank_outlook(item[1].outlook))
    if len(status.pod_sets) > 1 and diagnosis.cause is not causes.QUOTA_IN_USE:
        return diagnosis._replace(explanation=f"{diagnosis.explanation} The pod set that does not fit is {name}.")
    return diagnosis


def _diagnose_pod_set(
    status: WorkloadStatus,
    route: QueueChain,
    ledger: QuotaLedger,
    topology: TopologyDiagnoser,
    name: str,
    reasons: ReasonsByPodSet,
) -> KueueDiagnosis:
    """Returns the diagnosis for the least blocked flavor, since one suffices. Each flavor has its worst reason."""
    pod_set = next((candidate for candidate in status.pod_sets if candidate.name == name), None)
    by_flavor: dict[str, list[FlavorReason]] = {}
    for reason in reasons[name]:
        by_flavor.setdefault(reason.flavor, []).append(reason)
    worst_reasons = [
        max(flavor_reasons, key=lambda candidate: (candidate.blocker.value, is_gpu(candidate.resource)))
        for flavor_reasons in by_flavor.values()
    ]
    best_reason = min(worst_reasons, key=lambda candidate: candidate.blocker.value)
    for flavorless_reason in by_flavor.get("", ()):
        # These name no flavor. The first rules out all, and the second is about the flavor that Kueue chose.
        offered = {limits.flavor for limits in route.cluster.quotas} if route.cluster else {""}
        has_no_alternative = best_reason.blocker is not Blocker.IN_USE or offered == {best_reason.flavor}
        if flavorless_reason.blocker is Blocker.NOT_COVERED or (
            flavorless_reason.blocker is Blocker.TOPOLOGY and has_no_alternative
        ):
            best_reason = flavorless_reason
    if best_reason.blocker in _FLAVOR_REFUSALS and _omits_flavor(route, by_flavor.keys()):
        fit = assess_fit(status, route, ledger, reasons)
        if fit and not fit.is_over_limit and not by_flavor.keys() >= set(fit.flavors):
            return quota.diagnose_wait(status, route, ledger, reasons, fit.resource)
    matching_reasons = [candidate for candidate in worst_reasons if candidate.blocker is best_reason.blocker]

    match best_reason.blocker:
        case Blocker.IN_USE:
            return quota.diagnose_wait(status, route, ledger, reasons, best_reason.resource)
        case Blocker.COHORT:
            explanation = (
                f"It needs more {best_reason.resource} than {route.title} can get from its cohort now. "
                "Without the ClusterQueues, gpustall cannot tell whether the cohort is large enough."
            )
            return KueueDiagnosis(causes.QUOTA_IN_USE, Outlook.UNKNOWN, explanation, best_reason.resource)
        case Blocker.TOO_SMALL:
            return quota.build_too_small_diagnosis(status, route, matching_reasons)
        case Blocker.TOPOLOGY:
            refused_flavors = {reason.flavor for reason in worst_reasons if reason.blocker in _FLAVOR_REFUSALS}
            return topology.diagnose_placement(best_reason, status, pod_set, route, refused_flavors)
        case Blocker.NOT_COVERED:
            return quota.build_not_covered_diagnosis(route, best_reason.resource)
        case Blocker.FLAVOR_MISSING:
            explanation = f"ResourceFlavor {best_reason.flavor}, which {route.title} names, does not exist."
            return KueueDiagnosis(
                causes.QUEUE_MISCONFIGURED, Outlook.STUCK, explanation, root_object=route.cluster_reference
            )
        case Blocker.TOPOLOGY_PENDING:
            explanation = (
                f"Kueue has not loaded the topology of flavor {best_reason.flavor}, as when the flavor is new."
            )
            return KueueDiagnosis(causes.TOPOLOGY_NO_FIT, Outlook.UNKNOWN, explanation, needs_attention=True)
        case Blocker.INVALID_TOPOLOGY_REQUEST:
            return KueueDiagnosis(
                causes.INVALID, Outlook.STUCK, f"Its topology request is invalid: {best_reason.text}."
            )
        case Blocker.UNKNOWN:
            return build_unrecognised_diagnosis(status)
        case _:
            mismatches = "; ".join(
                _format_mismatch(candidate, pod_set, route) for candidate in worst_reasons[: quota.MAX_FLAVORS_NAMED]
            )
            explanation = f"No flavor of {route.title} suits its pods: {mismatches}."
            return KueueDiagnosis(causes.NO_MATCHING_FLAVOR, Outlook.STUCK, explanation)


def _omits_flavor(route: QueueChain, named_flavors: Collection[str]) -> bool:
    """Returns whether a resource of one of `named_flavors` has a quota in a flavor that is not among them.

    Kueue resumes its scan after the flavor that it last chose, and its message then omits the flavors up to that one.
    """
    quotas = route.cluster.quotas if route.cluster else ()
    resources = {limits.resource for limits in quotas if limits.flavor in named_flavors}
    return any(limits.resource in resources and limits.flavor not in named_flavors for limits in quotas)


def build_unrecognised_diagnosis(status: WorkloadStatus) -> KueueDiagnosis:
    explanation = f'Kueue gives a reason that gpustall does not recognise: "{status.message}"'
    return KueueDiagnosis(causes.UNKNOWN, Outlook.UNKNOWN, explanation, needs_attention=True)


def _refine_reason(status: WorkloadStatus, route: QueueChain, reason: FlavorReason) -> FlavorReason:
    """Returns `reason` with the maximum that it implies, or as IN_USE if the quota amounts must decide it."""
    limits = quota.find_quota(route, reason.flavor, reason.resource)
    if reason.blocker is Blocker.TOO_SMALL:
        maximum = reason.maximum if reason.maximum is not None else limits.nominal if limits else None
        # The message is about the full size, even where Kueue would admit fewer pods.
        is_partial = any(candidate.min_count < candidate.count for candidate in status.pod_sets)
        may_fit = is_partial and 0 < quota.compute_min_request(status, reason.resource) <= (maximum or 0)
        return reason._replace(blocker=Blocker.IN_USE if may_fit else Blocker.TOO_SMALL, maximum=maximum)
    return reason._replace(blocker=Blocker.IN_USE) if reason.blocker is Blocker.COHORT and limits else reason


def _format_mismatch(reason: FlavorReason, pod_set: PodSet | None, route: QueueChain) -> str:
    if reason.blocker is Blocker.TAINT:
        parts = _TAINT.fullmatch(reason.detail)
        taint = f"{parts[1]}{'=' if parts[2] else ''}{parts[2]}:{parts[3]}" if parts else reason.detail
        return f"flavor {reason.flavor} has the taint {taint}, which they do not tolerate"
    if reason.blocker is not Blocker.AFFINITY:
        return reason.text
    labels = next((flavor.node_labels for flavor in route.flavors if flavor.name == reason.flavor), {})
    for key, value in pod_set.node_selector if pod_set else ():
        if labels.get(key, value) != value:
            return f"flavor {reason.flavor} has {key}={labels[key]}, and they select {key}={value}"
    return f"the node labels of flavor {reason.flavor} do not match their node selector or affinity"
