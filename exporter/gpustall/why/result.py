"""The result of `why`: an object's state, and the chains of findings that explain it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpustall.collectors.failure.causes import PREEMPTED
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import escape_unprintable, sanitize_text
from gpustall.doctor.inventory import ObjectId
from gpustall.doctor.result import DoctorResult
from gpustall.domain.findings import Finding, Outlook
from gpustall.domain.pods import PODS
from gpustall.engine.diagnosis import SCHEMA_VERSION
from gpustall.engine.health import group_by_source
from gpustall.why.chains import Chain, build_chains, is_past_failure
from gpustall.why.failures import add_failure_chain
from gpustall.why.gpu_usage import GpuUsage, describe_gpu_usage
from gpustall.why.kueue import describe_kueue_wait
from gpustall.why.lookup import diagnose_absence, list_matches, list_suggestions
from gpustall.why.preemptions import describe_deleted_pod, describe_preemption
from gpustall.why.query import ObjectQuery
from gpustall.why.report import build_report
from gpustall.why.states import get_object_status
from gpustall.why.status import ObjectState, ObjectStatus
from gpustall.why.warnings import list_warnings

_SUMMARY_LINES = {
    ObjectState.RUNNING: "{} is running.",
    ObjectState.DONE: "{} is done.",
    ObjectState.WAITING: "{} is waiting.",
    ObjectState.STUCK: "{} is stuck.",
    ObjectState.FAILED: "{} has failed.",
    ObjectState.NOT_FOUND: "No such object: {}.",
    ObjectState.AMBIGUOUS: "The name {} is ambiguous.",
    ObjectState.UNKNOWN: "Cannot tell the state of {}.",
}
_OUTLOOKS = {
    Outlook.STUCK: "Waiting will not help.",
    Outlook.QUEUED: "Waiting should help.",
    Outlook.DELIBERATE: "It is held on purpose, so waiting alone will not help.",
    Outlook.UNKNOWN: "It is not known whether waiting will help.",
}


@dataclass(frozen=True)
class WhyResult:
    query: ObjectQuery
    doctor_result: DoctorResult
    status: ObjectStatus
    subject: ObjectId | None = None
    # One for each root cause, worst first.
    chains: Sequence[Chain] = ()
    # Findings that name the object but do not block it.
    other_findings: Sequence[Finding] = ()
    # What the summary calls a job that is known only from its logs.
    log_title: str = field(default="", kw_only=True)
    # The objects that an ambiguous name matches, or objects with similar names.
    candidates: Sequence[ObjectId] = ()
    # Redacted, printable lines. They change neither the state nor the exit code.
    warnings: Sequence[str] = ()
    # For a running object that holds GPUs.
    gpu_usage: GpuUsage | None = None

    @property
    def title(self) -> str:
        return escape_unprintable(str(self.log_title or self.subject or self.query), 1000)

    @property
    def summary_line(self) -> str:
        return _SUMMARY_LINES[self.status.state].format(self.title)

    @property
    def explanation(self) -> str:
        outlook = _OUTLOOKS[self.status.outlook] if self.status.outlook else ""
        return " ".join(filter(None, (outlook, sanitize_text(self.status.reason, 2000))))

    @property
    def exit_code(self) -> int:
        return self.status.state.exit_code

    def as_json(self) -> dict[str, Any]:
        sources = group_by_source(self.doctor_result.diagnosis.sources)
        return {
            "schema_version": SCHEMA_VERSION,
            "time": format_rfc3339(self.doctor_result.diagnosis.time),
            "state": self.status.state.value,
            "outlook": self.status.outlook and self.status.outlook.value,
            "summary": f"{self.summary_line} {self.explanation}".strip(),
            "warnings": list(self.warnings),
            "gpu_activity": self.gpu_usage and {"state": self.gpu_usage.state.value, "summary": self.gpu_usage.summary},
            "object": self.subject and _serialize_object_id(self.subject),
            "root_cause": self.chains[0].root.as_json() if self.chains else None,
            "chains": [[finding.as_json() for finding in chain.findings] for chain in self.chains],
            "other_findings": [finding.as_json() for finding in self.other_findings],
            "candidates": [_serialize_object_id(candidate) for candidate in self.candidates],
            "not_checked": [source.as_json() for source, _ in sources if source.is_failing or source.is_idle],
            "exit_code": self.exit_code,
            "report": build_report(self),
        }


def build_why_result(query: ObjectQuery, result: DoctorResult) -> WhyResult:
    inventory, diagnosis = result.inventory, result.diagnosis
    matches = list_matches(query, inventory)
    if not matches:
        status = diagnose_absence(query, result)
        if status.state is ObjectState.NOT_FOUND and query.matches_kind(PODS.kind):
            history = describe_deleted_pod(query.namespace or "default", query.name, inventory, diagnosis.time)
            status = status._replace(reason=f"{status.reason} {history}".strip())
        return WhyResult(query, result, status, candidates=list_suggestions(query, inventory))
    if len(matches) > 1:
        status = ObjectStatus(ObjectState.AMBIGUOUS, f"It matches {len(matches):,} objects.")
        return WhyResult(query, result, status, candidates=matches)
    subject = matches[0]
    status = get_object_status(subject, inventory, diagnosis.time)
    chains, other_findings = build_chains(subject, status.state, inventory, diagnosis.findings)
    if status.state is ObjectState.FAILED:
        chains = list(add_failure_chain(subject, chains, result))
    chained_ids = {finding.id for chain in chains for finding in chain.findings}
    other_findings = [finding for finding in other_findings if finding.id not in chained_ids]
    if chains:
        status = _apply_chain(status, chains[0])
    is_explained = any(finding.cause is PREEMPTED for chain in chains[:1] for finding in chain.findings)
    preemption = ""
    if status.state in (ObjectState.WAITING, ObjectState.STUCK) and not is_explained:
        preemption = describe_preemption(subject, inventory, diagnosis.time)
        status = status._replace(reason=f"{status.reason} {preemption}".rstrip())
    if hint := describe_kueue_wait(subject, status, chains, inventory):
        status = status._replace(reason=f"{status.reason} {hint}")
    warnings = list_warnings(subject, status.state, result, chains, is_preemption_stated=bool(preemption))
    gpu_usage = describe_gpu_usage(subject, result) if status.state is ObjectState.RUNNING else None
    return WhyResult(query, result, status, subject, chains, other_findings, warnings=warnings, gpu_usage=gpu_usage)


def withhold_forbidden_commands(why_result: WhyResult) -> WhyResult:
    """Returns `why_result` without the commands that the credentials with which it was read may not run."""
    rewrite = why_result.doctor_result.forbidden_commands.rewrite_finding
    chains = [Chain(list(map(rewrite, chain.findings)), rewrite(chain.nearest)) for chain in why_result.chains]
    return copy.replace(why_result, chains=chains, other_findings=list(map(rewrite, why_result.other_findings)))


def _apply_chain(status: ObjectStatus, chain: Chain) -> ObjectStatus:
    """Returns the status of an object whose own fields give `status`, and whose worst chain is `chain`."""
    is_suspected = all(finding.suspected for finding in chain.findings)
    reason = f"Suspected: {chain.nearest.summary}" if is_suspected else chain.nearest.summary
    if status.state is ObjectState.FAILED and (is_past_failure(chain.nearest) or not status.can_recover):
        return ObjectStatus(ObjectState.FAILED, reason)
    state = ObjectState.STUCK if chain.outlook is Outlook.STUCK else ObjectState.WAITING
    return ObjectStatus(state, reason, chain.outlook)


def _serialize_object_id(object_id: ObjectId) -> dict[str, str]:
    return {field: escape_unprintable(value) for field, value in object_id._asdict().items()}
