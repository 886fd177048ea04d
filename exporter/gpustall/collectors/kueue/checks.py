"""Diagnoses a Workload that waits for an admission check."""

import re

from gpustall.analysis.outlook import rank_outlook
from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain, find_record
from gpustall.collectors.kueue.queues import ADMISSION_CHECKS, CheckDefinition
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import command, format_list
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import AdmissionCheck, WorkloadStatus
from gpustall.domain.snapshot import Snapshot

_MAX_CHECKS_NAMED = 3
_PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
_MULTIKUEUE_CONTROLLER = "kueue.x-k8s.io/multikueue"
# Kueue copies the status of an accepted ProvisioningRequest into the check's message.
_PROVISIONING_PROGRESS = re.compile(r"^Waiting for resources|estimated provisioning time|\bETA\b")
_PROVISIONING_RETRY = re.compile(r"Retrying after (?:failure|booking expired)")
_NO_WORKER_PREFIX = "No worker cluster reserved quota: "
_WORKER_REFUSAL = re.compile(r"(?:^|; )([\w.-]{1,253}) \((\w{1,64})\): ")
_PERMANENT_REFUSALS = ("ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured")


def format_check(check: AdmissionCheck) -> str:
    return f"admission check {check.name} is {check.state or 'Pending'}" + (f" ({check.message})" * bool(check.message))


def diagnose_reservation(snapshot: Snapshot, status: WorkloadStatus, route: QueueChain) -> KueueDiagnosis:
    """Diagnoses a Workload that holds quota and is not admitted. Every check must pass, so the worst one decides."""
    if not status.checks:
        explanation = f"It holds quota in {route.title} and has no pending admission check, but is not admitted."
        return KueueDiagnosis(causes.UNKNOWN, Outlook.UNKNOWN, explanation, can_clear=True)
    checks = " and ".join(map(format_check, status.checks[:_MAX_CHECKS_NAMED]))
    explanation = f"It holds quota in {route.title}, and {checks.replace(' is Retry', ' asks for a retry')}."
    has_retry = any(check.state == "Retry" for check in status.checks)
    if has_retry and status.requeue_at:
        explanation += f" The next attempt is at {format_rfc3339(status.requeue_at)}."
    diagnoses = [_diagnose_check(snapshot, check, route) for check in status.checks]
    worst = min(diagnoses, key=lambda diagnosis: rank_outlook(diagnosis.outlook))
    # A retry evicts the Workload and resets the other checks.
    outlook = Outlook.QUEUED if has_retry and worst.outlook is Outlook.UNKNOWN else worst.outlook
    return worst._replace(outlook=outlook, explanation=f"{explanation} {worst.explanation}".rstrip())


def diagnose_failed_checks(snapshot: Snapshot, status: WorkloadStatus, route: QueueChain) -> KueueDiagnosis | None:
    """Diagnoses a Workload that Kueue skips for a check in Retry or Rejected, or returns None if it has none."""
    if not (failed := [check for check in status.checks if check.state in ("Retry", "Rejected")]):
        return None
    explanation = f"Kueue does not try it while {' and '.join(map(format_check, failed[:_MAX_CHECKS_NAMED]))}."
    outlook, steps = Outlook.UNKNOWN, build_check_steps(snapshot, failed[0], route)
    # Kueue resets checks when it evicts a Workload, and this one is past its eviction and its back-off.
    if status.is_requeued:
        outlook, explanation = Outlook.STUCK, f"{explanation} Its back-off has ended, and the check was not reset."
    return KueueDiagnosis(causes.CHECK_PENDING, outlook, explanation, is_queued=False, steps=steps)


def build_check_steps(
    snapshot: Snapshot, check: AdmissionCheck, route: QueueChain, message: str = ""
) -> tuple[Step, ...]:
    """Returns the steps that inspect what answers `check`. `message` is an earlier message of the check."""
    definition = _find_definition(snapshot, check)
    controller, text = definition.controller if definition else "", f"{check.message} {message}".strip()
    if (
        controller == _PROVISIONING_CONTROLLER
        or _PROVISIONING_RETRY.search(text)
        or _PROVISIONING_PROGRESS.search(text)
    ):
        requests = command("kubectl -n {} describe provisioningrequests.autoscaling.x-k8s.io", route.namespace)
        steps = [
            Step(
                "Read its ProvisioningRequest, which has the node autoscaler's answer. Each attempt has its own.",
                requests,
            )
        ]
        if _PROVISIONING_RETRY.search(text):
            steps.append(Step("If that error repeats, raise the node pool's limit, or use another zone or flavor."))
        return tuple(steps)
    if controller == _MULTIKUEUE_CONTROLLER or text.startswith(_NO_WORKER_PREFIX):
        return (
            Step("Check that the worker clusters are active.", "kubectl get multikueueclusters.kueue.x-k8s.io"),
            Step("Run gpustall why for the same job in each worker cluster."),
        )
    describe = command("kubectl describe admissionchecks.kueue.x-k8s.io {}", check.name)
    return (
        Step(f"If the check never answers, check its controller{f', {controller}' if controller else ''}.", describe),
    )


def _diagnose_check(snapshot: Snapshot, check: AdmissionCheck, route: QueueChain) -> KueueDiagnosis:
    definition = _find_definition(snapshot, check)
    if definition and (condition := definition.inactive_condition):
        explanation = f"AdmissionCheck {check.name} is inactive: {(condition.message or condition.reason).rstrip('.')}."
        describe = command("kubectl describe admissionchecks.kueue.x-k8s.io {}", check.name)
        step = Step("Repair what the check's Active condition names.", describe)
        return KueueDiagnosis(causes.CHECK_PENDING, Outlook.STUCK, explanation, steps=(step,))
    if workers := _list_refusing_workers(check.message):
        step = Step(
            f"Correct the job or the queue in {format_list(workers)} as the worker's reason says, "
            "or add a worker cluster that can admit it."
        )
        return KueueDiagnosis(causes.CHECK_PENDING, Outlook.STUCK, "No worker cluster can admit it.", steps=(step,))
    is_progressing = check.state == "Retry" or _PROVISIONING_PROGRESS.search(check.message)
    outlook = Outlook.QUEUED if is_progressing else Outlook.UNKNOWN
    return KueueDiagnosis(causes.CHECK_PENDING, outlook, "", steps=build_check_steps(snapshot, check, route))


def _list_refusing_workers(message: str) -> list[str]:
    """Returns the worker clusters in MultiKueue's `message`, or [] unless it is complete and all refuse permanently."""
    if not message.startswith(_NO_WORKER_PREFIX) or "; unreachable: " in message or message.endswith("..."):
        return []
    reasons = dict(_WORKER_REFUSAL.findall(message.removeprefix(_NO_WORKER_PREFIX)))
    return list(reasons) if all(reason in _PERMANENT_REFUSALS for reason in reasons.values()) else []


def _find_definition(snapshot: Snapshot, check: AdmissionCheck) -> CheckDefinition | None:
    return find_record(snapshot, ADMISSION_CHECKS, "", check.name)
