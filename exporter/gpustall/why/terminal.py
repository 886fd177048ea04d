"""Prints the JSON of `why`: the summary line, warnings, the chain of causes, the fix, and what was not checked."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpustall.core.text import format_count
from gpustall.doctor.printer import STYLES, Printer, Span
from gpustall.why.status import ObjectState

_COLOURS = {
    ObjectState.RUNNING: "green",
    ObjectState.DONE: "green",
    ObjectState.STUCK: "red",
    ObjectState.FAILED: "red",
}
_MAX_CHAINS = 3
_MAX_OTHER_FINDINGS = 5
_MAX_CANDIDATES = 20

type _Json = Mapping[str, Any]


def print_result(document: _Json) -> None:
    """`document` is from `WhyResult.as_json`."""
    printer, state, report = Printer(), document["state"], document["report"]
    style = f"bold {_COLOURS.get(state, 'yellow')}"
    summary_line, conclusion = report["headline"]
    printer.print_line(0, (summary_line, style), " ", conclusion)
    for line in filter(None, (report["detail"], report["access_hint"])):
        printer.print_line(0, line)
    if document["gpu_activity"]:
        printer.print_line(0, document["gpu_activity"]["summary"])
    if document["warnings"]:
        printer.print_blank_line()
    for warning in document["warnings"]:
        printer.print_line(0, ("Warning: ", "bold yellow"), warning)
    for index, chain in enumerate(document["chains"][:_MAX_CHAINS]):
        _print_chain(printer, chain, report["chains"][index], is_first=not index)
    if hidden := document["chains"][_MAX_CHAINS:]:
        printer.print_heading(f"It has {format_count(len(hidden), 'more root cause')}. Pass -o json to see them all.")
    if report["inspect_commands"]:
        printer.print_heading("To look further")
    for inspect_command in report["inspect_commands"]:
        printer.print_command(2, inspect_command)
    if other_findings := [document["other_findings"][index] for index in report["related_indexes"]]:
        printer.print_heading("Related findings")
        for finding in other_findings[:_MAX_OTHER_FINDINGS]:
            qualifier = " (suspected)" if finding["suspected"] else ""
            printer.print_line(2, _format_title(finding), f"{qualifier}: {finding['summary']}")
        if hidden_count := len(other_findings[_MAX_OTHER_FINDINGS:]):
            printer.print_line(2, f"and {hidden_count:,} more")
    if report["candidate_arguments"]:
        printer.print_heading("Name one of them" if state == ObjectState.AMBIGUOUS else "Nearest names")
    for arguments in report["candidate_arguments"][:_MAX_CANDIDATES]:
        printer.print_command(2, arguments)
    printer.print_unchecked_lines(report["failed_sources"], report["absent_sources"])
    printer.print_blank_line()
    printer.print_line(0, (report["origin"], "dim"))


def _print_chain(printer: Printer, findings: Sequence[_Json], details: _Json, *, is_first: bool) -> None:
    for index, (finding, qualifiers) in enumerate(zip(findings, details["qualifiers"], strict=True)):
        is_root = index == len(findings) - 1
        role = "Caused by" if index else "Symptom"
        if is_root:
            role = "Root cause" if is_first else "Another root cause"
        printer.print_heading(f"{role}: ", _format_title(finding), (qualifiers and f" {qualifiers}", "dim"))
        # The report's second line already contains this summary.
        is_summary_printed = is_first and not index and not details["nearest_index"] and finding["evidence"]
        if not is_summary_printed:
            printer.print_line(2, finding["summary"])
        if is_summary_printed or is_root:
            for line in finding["evidence"]:
                printer.print_line(2, line, label="- ")
    printer.print_heading("Fix")
    printer.print_steps(2, findings[-1]["steps"])


def _format_title(finding: _Json) -> Span:
    return finding["cause"], STYLES[finding["severity"]]
