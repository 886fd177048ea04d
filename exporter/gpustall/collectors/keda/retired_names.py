"""Rewrites a query that uses the metric names of a retired Slurm exporter."""

import functools
import re
from typing import NamedTuple

from gpustall.collectors.keda.promql import Selector, parse_query
from gpustall.domain.slurm_names import find_retired_name

# Suffixes that are valid after a selector, but must be rewritten after any other expression.
_RANGE = re.compile(r"\s*+\[([^\]:]*+)\]")
_TIME_SHIFT = re.compile(r"(?:\s*+(?:offset\s++-?\w++|@\s*+(?:[\d.]++|\w++\(\s*+\))))*+", re.IGNORECASE)


class QueryCorrection(NamedTuple):
    names: tuple[str, ...]
    # Over slurmctld's own names, and over gpustall_slurm_*. None where a name has no successor there.
    native: str | None
    normalised: str | None
    notes: tuple[str, ...]


@functools.lru_cache(maxsize=2048)
def correct_query(query: str) -> QueryCorrection | None:
    """Returns `query` rewritten with the current metric names, or None if it uses no retired name."""
    retired = [
        (selector, row) for selector in parse_query(query).selectors if (row := find_retired_name(selector.name))
    ]
    if not retired:
        return None
    rows = {row.name: row for _, row in retired}
    return QueryCorrection(
        names=tuple(rows),
        native=_replace_selectors(
            query, [(selector, row.build_native_query(selector.matchers)) for selector, row in retired]
        ),
        normalised=_replace_selectors(
            query, [(selector, row.build_normalised_query(selector.matchers)) for selector, row in retired]
        ),
        notes=tuple(f"{name}: {row.note}" for name, row in rows.items() if row.note),
    )


def _replace_selectors(query: str, replacements: list[tuple[Selector, str | None]]) -> str | None:
    fragments, position = [], 0
    for selector, expression in replacements:
        if expression is None:
            return None
        fragments.append(query[position : selector.start])
        position = selector.end
        is_whole_query = not query[: selector.start].strip() and not query[selector.end :].strip()
        if is_whole_query or _is_one_selector(expression):
            fragments.append(expression)
        elif window := _RANGE.match(query, position):
            fragments.append(f"({expression})[{window[1]}:]")
            position = window.end()
        else:
            shift = _TIME_SHIFT.match(query, position)
            position = shift.end() if shift else position
            fragments.append(f"({_apply_time_shift(expression, query[selector.end : position])})")
    return "".join([*fragments, query[position:]])


def _is_one_selector(expression: str) -> bool:
    return [(selector.start, selector.end) for selector in parse_query(expression).selectors] == [(0, len(expression))]


def _apply_time_shift(expression: str, shift: str) -> str:
    for selector in reversed(parse_query(expression).selectors):
        expression = expression[: selector.end] + shift + expression[selector.end :]
    return expression
