"""Resolves the links that collectors declare."""

from collections.abc import Hashable, Sequence

from gpustall.core.cooperative import Task
from gpustall.domain.findings import Finding
from gpustall.domain.links import Link


def resolve_links(findings: Sequence[Finding], links: Sequence[Link]) -> Task[dict[str, str]]:
    """Returns the id of each effect's cause, by effect id. `findings` must be ranked: the first matching cause wins."""
    by_collector: dict[str, list[tuple[int, Finding]]] = {}
    for rank, finding in enumerate(findings):
        by_collector.setdefault(finding.cause.collector, []).append((rank, finding))
    parents: dict[str, str] = {}
    for link in sorted(links, key=lambda link: -link.priority):
        yield
        causes = [
            (rank, finding)
            for rank, finding in by_collector.get(link.cause.collector, ())
            if link.cause.matches(finding)
        ]
        if not causes:
            continue
        candidates = by_collector.get(link.effect.collector, ())
        effects = [finding for _, finding in candidates if finding.id not in parents and link.effect.matches(finding)]
        best_rank: dict[Hashable, int] = {}
        for rank, cause in causes if effects else ():
            for key in link.join.get_cause_keys(cause):
                best_rank.setdefault(key, rank)
            yield
        for effect in effects:
            for rank in sorted({best_rank[key] for key in link.join.get_effect_keys(effect) if key in best_rank}):
                if not _is_reachable(findings[rank].id, effect.id, parents):
                    parents[effect.id] = findings[rank].id
                    break
            yield
    return parents


def _is_reachable(start: str, target: str, parents: dict[str, str]) -> bool:
    """Returns whether following `parents` from `start` reaches `target`.

    Collectors declare links independently, so a new link could otherwise create a cycle.
    """
    seen: set[str] = set()
    while start != target and start in parents and start not in seen:
        seen.add(start)
        start = parents[start]
    return start == target
