"""Groups findings by cause for all views, with each effect nested under its cause."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import msgspec

from gpustall.core.text import escape_unprintable, format_duration
from gpustall.domain.findings import MAX_OBJECTS, Cause, Finding, Severity


class FindingTree(msgspec.Struct, gc=False):
    finding: Finding
    effects: list[FindingTree] = msgspec.field(default_factory=list)
    # True if its parent is an aggregate: the same cause, on many nodes or workloads.
    is_member: bool = False

    @property
    def severity(self) -> Severity:
        """The highest severity of the finding and its effects."""
        if not self.effects:
            return self.finding.severity
        severities = {effect.severity if effect.effects else effect.finding.severity for effect in self.effects}
        return min({self.finding.severity, *severities}, key=Severity.get_rank)

    def format_qualifiers(self, now: float) -> str:
        words = ["suspected"] if self.finding.suspected else []
        if self.finding.since is not None and now - self.finding.since >= 1:
            age = format_duration(now - self.finding.since)
            words.append(f"{age} ago" if self.finding.is_terminal and not self.finding.node else f"for {age}")
        return f"({', '.join(words)})" if words else ""

    def format_objects(self, limit: int) -> str:
        objects = self.finding.objects
        return f"{escape_unprintable(', '.join(objects[:limit]))} {format_omitted_count(len(objects), limit)}".rstrip()

    @property
    def finding_count(self) -> int:
        """The number of findings in the tree, including all nested effects."""
        return 1 + sum(effect.finding_count for effect in self.effects) if self.effects else 1


def count_suspected(findings: Iterable[Finding]) -> int:
    return sum(map(attrgetter("suspected"), findings))


def describe_suspicion(finding: Finding) -> str:
    """Returns the sentence that says why `finding` is suspected, or "" if it is not."""
    if not finding.is_confirmed:
        return "It is still in its grace period, so it does not alert yet."
    return "The evidence is indirect, or does not show how long it has lasted." if finding.suspected else ""


def format_omitted_count(total_count: int, visible_count: int) -> str:
    """Returns the "and N more" suffix of a truncated list, or "" if nothing is omitted.

    A list whose `total_count` is exactly MAX_OBJECTS may already have been truncated.
    """
    if total_count <= visible_count:
        return ""
    return f"and {'at least ' if total_count == MAX_OBJECTS else ''}{total_count - visible_count:,} more"


@dataclass(frozen=True)
class CauseGroup:
    cause: Cause
    entries: list[FindingTree]

    @property
    def severity(self) -> Severity:
        return self.entries[0].severity


def _build_member_key(entry: FindingTree) -> tuple[int, float, str, str, str]:
    finding = entry.finding
    severity = entry.severity if entry.effects else finding.severity
    return severity.get_rank(), -finding.waiting_gpus, finding.node, finding.namespace, finding.workload


def _sort_members(members: list[FindingTree], sorted_count: int | None) -> list[FindingTree]:
    first = heapq.nsmallest(sorted_count or len(members), members, key=_build_member_key)
    first_ids = set(map(id, first))
    return first + [member for member in members if id(member) not in first_ids]


def group_findings(findings: Sequence[Finding], sorted_count: int | None = None) -> list[CauseGroup]:
    """Groups the ranked `findings` by root cause, the highest severity first.

    With `sorted_count`, only that many members of each aggregate are in order, which is faster.
    """
    entries = {finding.id: FindingTree(finding) for finding in findings}
    roots: list[FindingTree] = []
    for entry in entries.values():
        finding = entry.finding
        if (parent := entries.get(finding.caused_by or "")) is None:
            roots.append(entry)
            continue
        parent.effects.append(entry)
        cause = parent.finding
        entry.is_member = cause.cause is finding.cause and not (cause.node or cause.workload)
    for entry in entries.values():
        if entry.effects and all(map(attrgetter("is_member"), entry.effects)):
            entry.effects = _sort_members(entry.effects, sorted_count)
    groups: dict[Cause, CauseGroup] = {}
    for entry in sorted(roots, key=lambda root: root.severity.get_rank()):
        groups.setdefault(entry.finding.cause, CauseGroup(entry.finding.cause, [])).entries.append(entry)
    return list(groups.values())
