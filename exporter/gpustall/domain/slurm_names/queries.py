"""Builds PromQL, over the native or the normalised set, from an expression over native names."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpustall.domain.slurm_names.native import NATIVE_NAME
from gpustall.domain.slurm_names.normalised import MAPPINGS, MEBIBYTE, MICROSECOND, NameMapping


class LabelMatcher(NamedTuple):
    """A label matcher. The value is plain text, without quotes or escapes."""

    label: str
    operator: str
    value: str


_MAPPING_BY_EXPRESSION = {
    f"sum({mapping.expression})" if mapping.is_summed else mapping.expression: mapping for mapping in MAPPINGS
}
_OPERAND = re.compile(r"sum\(slurm_\w+\)|slurm_\w+")
_TO_NATIVE_UNIT = {1: "", MEBIBYTE: f" / {MEBIBYTE}", MICROSECOND: " * 1e6"}
_LIVE_STATES = "pending|running|suspended"
# Native totals with no series of their own, as a family and the states of it to add up.
_STATE_SUMS = {
    "slurm_jobs": ("jobs", ()),
    "slurm_user_jobs": ("user_jobs", ()),
    "slurm_account_jobs": ("account_jobs", ()),
    "slurm_partition_jobs": ("partition_jobs", (LabelMatcher("state", "=~", _LIVE_STATES),)),
    "slurm_partition_jobs_finished": ("partition_jobs", (LabelMatcher("state", "!~", _LIVE_STATES),)),
    "slurm_nodes": ("nodes", ()),
    "slurm_partition_nodes": ("partition_nodes", ()),
}


def build_native_query(expression: str, matchers: Sequence[LabelMatcher] = ()) -> str:
    return NATIVE_NAME.sub(lambda name: _format_selector(name[0], matchers), expression)


def build_normalised_query(expression: str, matchers: Sequence[LabelMatcher] = ()) -> str | None:
    """Returns PromQL over the normalised set for the same quantity in the same unit, or None if there is none.

    `expression` and `matchers` use native names and labels.
    """
    matchers = [matcher._replace(label="slurm_node") if matcher.label == "node" else matcher for matcher in matchers]
    if mapping := _MAPPING_BY_EXPRESSION.get(expression):
        return _format_mapping_query(mapping, matchers)
    if not all(map(_is_gauge, _OPERAND.findall(expression))):
        return None
    return _OPERAND.sub(lambda operand: _format_operand(operand[0], matchers), expression)


def _is_gauge(operand: str) -> bool:
    """Returns whether `operand` maps to a gauge.

    A normalised counter continues across Slurm's resets, so arithmetic on the native one cannot be translated.
    """
    return operand in _STATE_SUMS or (
        operand in _MAPPING_BY_EXPRESSION and _MAPPING_BY_EXPRESSION[operand].metric.type == "gauge"
    )


def _format_operand(name: str, matchers: Sequence[LabelMatcher]) -> str:
    """Returns the query for `name` without its state or flag label, so that operands match one another."""
    if name in _STATE_SUMS:
        family, states = _STATE_SUMS[name]
        return f"sum without (state) ({_format_selector(f'gpustall_slurm_{family}', [*matchers, *states])})"
    mapping = _MAPPING_BY_EXPRESSION[name]
    query = _format_mapping_query(mapping, matchers)
    return f"sum without ({mapping.metric.labels[-1]}) ({query})" if mapping.variant else query


def _format_mapping_query(mapping: NameMapping, matchers: Sequence[LabelMatcher]) -> str:
    variant = [LabelMatcher(mapping.metric.labels[-1], "=", mapping.variant)] if mapping.variant else []
    return _format_selector(mapping.metric.name, [*matchers, *variant]) + _TO_NATIVE_UNIT[mapping.scale]


def _format_selector(name: str, matchers: Iterable[LabelMatcher]) -> str:
    matcher_text = ", ".join(
        f"{label}{operator}{json.dumps(value, ensure_ascii=False)}" for label, operator, value in matchers
    )
    return f"{name}{{{matcher_text}}}" if matcher_text else name
