"""Interprets Prometheus's response to an instant query as KEDA does."""

import math

from gpustall.collectors.keda.probe_results import QueryOutcome, QueryResponse
from gpustall.core.http import Response
from gpustall.core.prometheus import (
    MAX_DETAIL_LENGTH,
    QueryResult,
    decode_series,
    expect_query_result,
    parse_query_result,
)
from gpustall.core.text import escape_unprintable


def parse_query_response(response: Response) -> QueryResponse:
    """Returns the query's outcome. Raises SourceError if `response` is neither a query result nor a query error."""
    with expect_query_result(response):
        return _interpret_result(parse_query_result(response))


def _interpret_result(result: QueryResult) -> QueryResponse:
    if result.error is not None:
        return QueryResponse(QueryOutcome.ERROR, detail=result.error)
    warnings = result.warnings
    if result.result_type in ("scalar", "string"):
        return QueryResponse(
            QueryOutcome.ERROR, detail=f"the result is a {result.result_type}, and KEDA needs a vector"
        )
    if not result.elements:
        # Thanos reports an unreachable store as a warning, and KEDA gets the same empty result.
        warning_text = f", with the warning: {escape_unprintable(warnings[0], MAX_DETAIL_LENGTH)}" if warnings else ""
        return QueryResponse(QueryOutcome.EMPTY, detail=f"no series{warning_text}")
    first, *others = map(decode_series, result.elements[:20])
    if others:
        labels = {label for series in (first, *others) for label in series.metric}
        differing = [label for label in labels if any(s.metric.get(label) != first.metric.get(label) for s in others)]
        names = escape_unprintable(", ".join(sorted(differing)), MAX_DETAIL_LENGTH)
        detail = f"{len(result.elements):,} series, which differ in {names or 'no label'}"
        values = {series.value[1] if series.value else None for series in (first, *others)}
        are_equal = len(values) == 1 and len(result.elements) == 1 + len(others)
        return QueryResponse(QueryOutcome.MULTIPLE, detail=detail, equal_series=are_equal)
    if first.value is None:
        return QueryResponse(QueryOutcome.NOT_A_NUMBER, detail="a range or a histogram, which KEDA treats as no value")
    value = float(first.value[1])
    if not math.isfinite(value):
        return QueryResponse(QueryOutcome.NOT_A_NUMBER, detail=escape_unprintable(first.value[1], MAX_DETAIL_LENGTH))
    return QueryResponse(QueryOutcome.VALUE, value)
