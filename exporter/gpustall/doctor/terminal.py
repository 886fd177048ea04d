"""Prints `doctor`'s report: a summary line, a table of root causes, the details, and what was not checked."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpustall.core.text import escape_unprintable, format_count, format_list
from gpustall.doctor.printer import (
    STYLES,
    Printer,
    format_absence_lines,
    format_failure_lines,
    format_gpu_count,
    format_origin,
)
from gpustall.doctor.relevance import list_relevant_sources
from gpustall.doctor.result import DoctorResult
from gpustall.domain.findings import Finding, Severity
from gpustall.engine.filters import FindingFilter
from gpustall.engine.grouping import CauseGroup, FindingTree, count_suspected, group_findings

# --cause and the JSON output list all entries.
_MAX_ENTRIES_PER_CAUSE = 5
_MAX_OBJECTS = 3
_MAX_TABLE_ROWS = 15
_LABEL_WIDTH = 10
# Deeper effects would leave too few columns for their text.
_MAX_INDENT = 6


class TerminalReport:
    def __init__(self, result: DoctorResult, finding_filter: FindingFilter, *, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self._printer = Printer()
        self._result = result
        self._filter = finding_filter
        self._max_entries_per_cause = None if finding_filter.cause else _MAX_ENTRIES_PER_CAUSE

    def print(self, findings: Sequence[Finding]) -> None:
        groups = sorted(_split_node_faults(group_findings(findings)), key=_rank_group)
        self._printer.print_line(0, (self._format_summary_line(findings, groups), "bold"))
        filters = f" Filtered by {self._filter}." if self._filter else ""
        self._printer.print_line(0, (format_origin(self._result) + filters, "dim"))
        if groups:
            self._print_table(groups)
        for group in () if self._is_brief else groups:
            self._print_entries(group.entries, 0)
        # If nothing was read, the list of everything that is absent would hide the reason.
        hides_absences = self._is_brief or (self._result.has_read_nothing and self._result.has_failed_source)
        self._printer.print_unchecked_lines(
            format_failure_lines(self._result.diagnosis.sources),
            [] if hides_absences else format_absence_lines(list_relevant_sources(self._result)),
        )

    def _format_summary_line(self, findings: Sequence[Finding], groups: Sequence[CauseGroup]) -> str:
        if not findings:
            if self._result.has_read_nothing:
                return "Could not read any source."
            if self._result.has_failed_source:
                return "Nothing found in what could be read, but some sources could not be read."
            return "Nothing found in what was read."
        counts = Counter(finding.severity for finding in findings)
        severities = ", ".join(f"{counts[severity]:,} {severity}" for severity in Severity if counts[severity])
        if suspected_count := count_suspected(findings):
            severities += "; suspected" if len(findings) == 1 else f"; {suspected_count:,} suspected"
        roots = [entry for group in groups for entry in group.entries]
        summary_line = (
            f"{format_count(len(findings), 'finding')} ({severities}) with {format_count(len(roots), 'root cause')}."
        )
        lost_gpus, waiting_gpus = _sum_gpus(roots)
        if lost_gpus:
            summary_line += f" {format_gpu_count(lost_gpus)} {'GPU is' if lost_gpus == 1 else 'GPUs are'} lost."
        if waiting_gpus:
            summary_line += (
                f" Work is waiting for {format_gpu_count(waiting_gpus)} {'GPU' if waiting_gpus == 1 else 'GPUs'}."
            )
        return summary_line

    def _print_table(self, groups: Sequence[CauseGroup]) -> None:
        visible_groups = groups if self._is_brief else groups[:_MAX_TABLE_ROWS]
        width = max(len("ROOT CAUSE"), *(len(group.cause.name) for group in visible_groups))
        self._printer.print_heading(f"SEVERITY  GPUS LOST  WAITING  {'ROOT CAUSE':{width}}  WHERE")
        for group in visible_groups:
            lost_gpus, waiting_gpus = (format_gpu_count(gpus) if gpus else "-" for gpus in _sum_gpus(group.entries))
            suffix = f" and {len(group.entries) - 1:,} more" if group.entries[1:] else ""
            self._printer.print_row(
                (f"{group.severity:8}", STYLES[group.severity]),
                f"  {lost_gpus:>9}  {waiting_gpus:>7}  {group.cause.name:{width}}  "
                f"{_format_suspicion(group)}{_format_location(group.entries[0].finding)}{suffix}",
            )
        if hidden_count := len(groups) - len(visible_groups):
            self._printer.print_line(0, (f"and {format_count(hidden_count, 'more cause')} below", "dim"))

    def _print_entries(self, entries: Sequence[FindingTree], indent: int) -> None:
        visible_entries = entries[: self._max_entries_per_cause]
        for entry in visible_entries:
            self._printer.print_blank_line()
            self._print_entry(entry, indent)
        if hidden_entries := entries[len(visible_entries) :]:
            causes = " or ".join(sorted({f"--cause {entry.finding.cause.name}" for entry in hidden_entries}))
            self._printer.print_blank_line()
            self._printer.print_line(indent, (f"and {len(hidden_entries):,} more: {causes} shows them", "dim"))

    def _print_entry(self, entry: FindingTree, indent: int) -> None:
        finding, finding_json = entry.finding, entry.finding.as_json()
        self._printer.print_line(
            indent,
            "Which includes " if entry.is_member else "Which leads to " if indent else "",
            (finding.severity.upper(), STYLES[finding.severity]),
            (f" {finding.cause.name}", "bold"),
            (f" ({finding.cause.collector})", "dim"),
        )
        qualifiers = entry.format_qualifiers(self._result.diagnosis.time)
        self._printer.print_line(
            indent + 2, (finding_json["summary"], "bold"), (qualifiers and f" {qualifiers}", "dim")
        )
        if finding.objects:
            self._printer.print_line(
                indent + 2, entry.format_objects(_MAX_OBJECTS), label="Objects".ljust(_LABEL_WIDTH)
            )
        # The members of an aggregate would repeat its evidence and steps.
        if self._filter or not entry.is_member:
            for index, line in enumerate(finding_json["evidence"]):
                self._printer.print_line(indent + 2, line, label=("" if index else "Evidence").ljust(_LABEL_WIDTH))
            self._printer.print_steps(indent + 2, finding.as_json()["steps"], "Fix".ljust(_LABEL_WIDTH))
        self._print_entries(entry.effects, min(indent + 2, _MAX_INDENT))


def _split_node_faults(groups: Sequence[CauseGroup]) -> Iterator[CauseGroup]:
    """Yields a start-up cause twice if both nodes and workloads have it, as a device plugin and a job that crash."""
    for group in groups:
        parts: dict[bool, list[FindingTree]] = {}
        for entry in group.entries:
            is_node_fault = bool(entry.finding.node or not entry.finding.namespace)
            parts.setdefault(is_node_fault and group.cause.collector == "startup", []).append(entry)
        yield from (CauseGroup(group.cause, entries) for entries in parts.values())


def _sum_gpus(roots: Sequence[FindingTree]) -> tuple[float, float]:
    """Returns the lost GPUs and the GPUs waited for. A root's counts include those of its effects."""
    return sum(root.finding.gpus for root in roots), sum(root.finding.waiting_gpus for root in roots)


def _rank_group(group: CauseGroup) -> tuple[float, ...]:
    return group.severity.get_rank(), *(-gpus for gpus in _sum_gpus(group.entries))


def _format_suspicion(group: CauseGroup) -> str:
    """Returns the prefix of a row's location. As a suffix, it would be truncated on a narrow terminal."""
    suspected_count = count_suspected(entry.finding for entry in group.entries)
    if suspected_count == len(group.entries):
        return "(suspected) "
    return f"({suspected_count:,} suspected) " if suspected_count else ""


def _format_location(finding: Finding) -> str:
    # The node of a hung job only locates the rank that differs.
    if finding.node and not (finding.inactive_gpus and finding.workload):
        return escape_unprintable(f"node {finding.node}")
    if finding.workload and finding.namespace:
        return escape_unprintable(f"{finding.namespace}/{finding.workload}")
    if len(finding.nodes) > 1 and all(reference.startswith("Node/") for reference in finding.objects):
        return escape_unprintable(f"{len(finding.nodes):,} nodes: {format_list(sorted(finding.nodes), 2)}")
    partition = next((reference for reference in finding.objects if reference.startswith("Partition/")), None)
    if main_reference := partition or next(iter(finding.objects), None):
        kind, _, name = main_reference.partition("/")
        return escape_unprintable(f"{kind.lower()} {name.lstrip('/')}")
    return escape_unprintable(finding.namespace or finding.cause.collector)
