"""Maps the reason in a `Predicates failed` line to a cause of the scheduling collector."""

import functools

from gpustall.analysis.scheduling.clauses import SELECTOR_OR_AFFINITY, SOME_RESOURCE, Clause, FilterStage, parse_clause

# Volcano 1.7 does not name the resource, and no version says which kind of label rule failed.
_AMBIGUOUS_CAUSES: dict[str, str] = {SOME_RESOURCE: "insufficient_resources", SELECTOR_OR_AFFINITY: "node_affinity"}
_PERMANENT_CAUSES = ("volume_missing", "volume_node_affinity")


@functools.lru_cache(maxsize=1024)
def _parse_first_clause(reason: str) -> Clause:
    clause = parse_clause(0, reason.partition(", ")[0])
    return parse_clause(0, reason) if clause.stage is FilterStage.UNRECOGNISED else clause


def classify_reason(reason: str) -> str:
    cause = _parse_first_clause(reason).cause
    return _AMBIGUOUS_CAUSES.get(cause, cause)


def is_transient_reason(reason: str) -> bool:
    """Returns whether a node that was excluded for `reason` may accept the pod after other pods have ended."""
    clause = _parse_first_clause(reason)
    return (
        clause.stage not in (FilterStage.PREFILTER, FilterStage.TAINTS, FilterStage.LABELS)
        and clause.cause not in _PERMANENT_CAUSES
    )
