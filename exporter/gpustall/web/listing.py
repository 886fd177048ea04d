"""Selects the findings that the status page lists, so that its size is bounded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustall.domain.findings import Finding
from gpustall.engine.grouping import CauseGroup, FindingTree, group_findings

DEFAULT_LIST_LIMIT = 10
MAX_LISTED = 200
# Every list is truncated to the same limit until the page fits, so that no cause is omitted.
_LIMITS = (MAX_LISTED, 150, 100, 50, 20, DEFAULT_LIST_LIMIT, 5, 3, 2, 1)


class Row(NamedTuple):
    """A finding, or the counts of what was truncated from a list."""

    depth: int
    entry: FindingTree | None = None
    parent: Finding | None = None
    hidden: int = 0
    hidden_effects: int = 0


def build_listing(findings: Sequence[Finding], list_limit: int) -> list[tuple[CauseGroup, list[Row]]]:
    groups = group_findings(findings, list_limit)
    limits = (limit for limit in _LIMITS if limit <= list_limit)
    limit = next(
        (limit for limit in limits if sum(_count_rows(group.entries, limit) for group in groups) <= MAX_LISTED), 1
    )
    return [(group, list(_iter_rows(group.entries, limit, 0, None))) for group in groups]


def add_effects(chain: Sequence[Finding], finding_id: str, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings in `chain`, and all direct and indirect effects of the finding `finding_id`."""
    effect_ids = {finding_id}
    while new_ids := {finding.id for finding in findings if finding.caused_by in effect_ids} - effect_ids:
        effect_ids |= new_ids
    retained_ids = effect_ids | {finding.id for finding in chain}
    return [finding for finding in findings if finding.id in retained_ids]


def _count_rows(entries: Sequence[FindingTree], limit: int) -> int:
    return sum(1 + _count_rows(entry.effects, limit) for entry in entries[:limit])


def _iter_rows(entries: Sequence[FindingTree], limit: int, depth: int, parent: Finding | None) -> Iterator[Row]:
    for entry in entries[:limit]:
        yield Row(depth, entry)
        yield from _iter_rows(entry.effects, limit, depth + 1, entry.finding)
    if hidden := entries[limit:]:
        yield Row(depth, None, parent, len(hidden), sum(entry.finding_count - 1 for entry in hidden if entry.effects))
