"""Validates the JSON that an exporter returns for `why`, and adds what the user's own credentials show."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import msgspec

from gpustall.core.text import escape_unprintable
from gpustall.why.status import ObjectState

type Document = dict[str, Any]

# The collectors whose findings a log can refine.
_WORKLOAD_COLLECTORS = ("failure", "startup")


class _Step(TypedDict):
    text: str
    command: str


class _Finding(TypedDict):
    collector: str
    cause: str
    severity: Literal["critical", "warning", "info"]
    node: str
    summary: str
    evidence: list[str]
    steps: list[_Step]
    suspected: bool


class _ChainDetails(TypedDict):
    nearest_index: int
    qualifiers: list[str]


class _Report(TypedDict):
    headline: tuple[str, str]
    detail: str
    chains: list[_ChainDetails]
    related_indexes: list[int]
    inspect_commands: list[str]
    candidate_arguments: list[str]
    failed_sources: list[str]
    absent_sources: list[str]
    access_hint: str
    failed_pod_uids: list[str]
    origin: str


class _GpuActivity(TypedDict):
    summary: str


class _Object(TypedDict):
    namespace: str


class _Document(TypedDict):
    """The keys that the client reads. It passes on the others."""

    state: ObjectState
    warnings: list[str]
    gpu_activity: _GpuActivity | None
    object: _Object | None
    chains: list[list[_Finding]]
    other_findings: list[_Finding]
    not_checked: list[dict[str, Any]]
    report: _Report


def check_document(document: object) -> Document:
    """Returns `document`. Raises ValueError unless `print_result` can print it."""
    checked = msgspec.convert(document, _Document)
    report = checked["report"]
    lengths = [len(chain) for chain in checked["chains"]]
    if 0 in lengths or lengths != [len(details["qualifiers"]) for details in report["chains"]]:
        raise ValueError("`$.report.chains` does not match `$.chains`")
    if not all(0 <= index < len(checked["other_findings"]) for index in report["related_indexes"]):
        raise ValueError("`$.report.related_indexes` does not match `$.other_findings`")
    assert isinstance(document, dict)
    return document | {"exit_code": checked["state"].exit_code}


def escape_document(document: Document) -> Document:
    """Returns the keys of a checked `document` that are printed, with control characters escaped."""
    escaped: Document = _escape_value({**msgspec.convert(document, _Document), "not_checked": []})
    return escaped


def _escape_value(value: Any) -> Any:
    if isinstance(value, str):
        return escape_unprintable(value)
    if isinstance(value, list | tuple):
        return list(map(_escape_value, value))
    return {key: _escape_value(item) for key, item in value.items()} if isinstance(value, dict) else value


def add_local_result(served: Document, local: Document, workload_text: list[str]) -> Document:
    """Returns `served` with what `local`, a run in the object's namespace, learned from the workload's own text.

    `workload_text` holds the lines of that text in the first chain of `local`.
    """
    report, local_report = served["report"], local["report"]
    if not set(report["failed_pod_uids"]) & set(local_report["failed_pod_uids"]):
        reason = "the cluster of your kubeconfig is unreadable, or does not have the failed pods"
        return add_unread_logs(served, reason)
    for source in local["not_checked"]:
        if (source["collector"], source["source"]) == ("failure", "logs"):
            served = add_unread_logs(served, source["detail"])
    if not workload_text:
        return served
    report = served["report"] | {"origin": f"{report['origin']} The workload's text was read with your credentials."}
    if served["chains"] and not _is_own_failure(served["chains"][0][-1]):
        # The exporter sees more than the namespace, such as a faulty node, so its root cause stands.
        *symptoms, root = served["chains"][0]
        root = root | {"evidence": [*root["evidence"], *workload_text]}
        return served | {"root_cause": root, "chains": [[*symptoms, root], *served["chains"][1:]], "report": report}
    report |= {key: local_report[key] for key in ("summary_line", "explanation", "headline", "detail")}
    report |= {"chains": [local_report["chains"][0], *report["chains"][1:]], "inspect_commands": []}
    local_fields = {key: local[key] for key in ("state", "outlook", "summary", "root_cause", "exit_code")}
    return served | local_fields | {"chains": [local["chains"][0], *served["chains"][1:]], "report": report}


def add_unread_logs(served: Document, reason: str) -> Document:
    line = escape_unprintable(f"The failed container's log: {reason}")
    return served | {"report": served["report"] | {"failed_sources": [*served["report"]["failed_sources"], line]}}


def _is_own_failure(finding: Mapping[str, Any]) -> bool:
    return finding["collector"] in _WORKLOAD_COLLECTORS and not finding["node"]
