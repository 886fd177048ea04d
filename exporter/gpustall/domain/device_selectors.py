"""Evaluates the common forms of a DRA device selector, which is a CEL expression.

The logic has three values: None means that a term is not supported, or that the device lacks what it reads.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from gpustall.domain.resource_slices import DeviceProperties
from gpustall.domain.resources import format_amount, parse_quantity

type _Predicate = Callable[[DeviceProperties], bool | None]

_MAX_LENGTH = 2000
_MAX_DEPTH = 8
_STRING = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_TOKEN = re.compile(rf"{_STRING}|&&|\|\||[()]")
_FIELD = re.compile(
    rf"device\.(?:driver|(?P<table>attributes|capacity)\[(?P<domain>{_STRING})\](?:\.(?P<name>\w+)|\[(?P<key>{_STRING})\]))"
)
_COMPARISON = re.compile(rf"(==|!=|<=|>=|<|>) ?({_STRING}|-?\d{{1,18}}|true|false)")
_MEMBERSHIP = re.compile(rf"in ?\[ ?({_STRING}(?: ?, ?{_STRING})*) ?\]")
_STRING_METHOD = re.compile(rf"\.(startsWith|endsWith|contains|matches)\(({_STRING})\)")
_QUANTITY_METHOD = re.compile(
    rf"\.(compareTo|isGreaterThan|isLessThan)\(quantity\(({_STRING})\)\)(?: ?(==|!=|<=|>=|<|>) ?0)?"
)
# A tenant writes the pattern, so only a literal is evaluated, and never by a regular expression engine.
_LITERAL_PATTERN = re.compile(r"(\^?)(\.\*)?([\w -]*)(\.\*)?(\$?)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "isGreaterThan": operator.gt,
    "isLessThan": operator.lt,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
}


def evaluate_selectors(expressions: Iterable[str], properties: DeviceProperties) -> bool | None:
    """Returns whether a device with `properties` satisfies all `expressions`, or None if that is not known."""
    return _combine_results([_compile_selector(expression)(properties) for expression in expressions], decisive=False)


def list_selected_values(expressions: Iterable[str], properties: DeviceProperties) -> list[str]:
    """Returns `name=value` for each attribute or capacity that `expressions` read and the device has."""
    values = []
    for field in (field for expression in expressions for field in _FIELD.finditer(expression) if field["table"]):
        if (value := _get_value(field, properties)) is not None:
            text = format_amount("memory", int(value)) if field["table"] == "capacity" else str(value)
            values.append(f"{_get_field_name(field)}={text}")
    return values


def _combine_results(results: list[bool | None], *, decisive: bool) -> bool | None:
    """Returns the disjunction of `results` if `decisive` is True, and otherwise their conjunction."""
    return decisive if decisive in results else None if None in results else not decisive


def _return_unknown(properties: DeviceProperties) -> None:
    return None


@functools.lru_cache(maxsize=1024)
def _compile_selector(expression: str) -> _Predicate:
    # A conditional has a lower precedence than the operators on which the expression is split.
    is_supported = len(expression) <= _MAX_LENGTH and not re.search(r"[?\\]|//", expression)
    return _compile_expression(expression, 0) if is_supported else _return_unknown


def _compile_expression(text: str, depth: int) -> _Predicate:
    text = text.strip()
    if depth > _MAX_DEPTH:
        return _return_unknown
    for separator in ("||", "&&"):
        if len(parts := _split_top_level(text, separator)) > 1:
            operands, decisive = [_compile_expression(part, depth + 1) for part in parts], separator == "||"
            break
    else:
        is_grouped = text.startswith("(") and text.endswith(")")
        return _compile_expression(text[1:-1], depth + 1) if is_grouped else _compile_term(text)
    return lambda properties: _combine_results([operand(properties) for operand in operands], decisive=decisive)


def _split_top_level(text: str, separator: str) -> list[str]:
    """Splits `text` at each `separator` outside parentheses. Unbalanced text is not split."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth < 0:
            return [text]
        if token[0] == separator and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]


def _compile_term(text: str) -> _Predicate:
    if (field := _FIELD.match(text)) is None:
        return _return_unknown
    suffix = text[field.end() :]
    is_lowered = suffix.startswith(".lowerAscii()")
    suffix = suffix.removeprefix(".lowerAscii()").strip()
    test = _parse_quantity_test(suffix) if field["table"] == "capacity" else _parse_attribute_test(suffix)
    if test is None:
        return _return_unknown
    compare, operand = test
    value_type = str if isinstance(operand, list) else type(operand)

    def evaluate_term(properties: DeviceProperties) -> bool | None:
        value = _get_value(field, properties)
        if type(value) is not value_type:
            return None
        return compare(str(value).lower() if is_lowered else value, operand)

    return evaluate_term


def _parse_quantity_test(text: str) -> tuple[Callable[[Any, Any], bool], object] | None:
    match = _QUANTITY_METHOD.fullmatch(text)
    if match is None or (match[1] == "compareTo") != bool(match[3]):
        return None
    try:
        return _OPERATORS[match[3] or match[1]], parse_quantity(match[2][1:-1])
    except ValueError:
        return None


def _parse_attribute_test(text: str) -> tuple[Callable[[Any, Any], bool], object] | None:
    if not text:
        return operator.eq, True
    if match := _COMPARISON.fullmatch(text):
        literal = match[2]
        if literal in ("true", "false"):
            return _OPERATORS[match[1]], literal == "true"
        return _OPERATORS[match[1]], literal[1:-1] if literal[0] in "'\"" else int(literal)
    if match := _MEMBERSHIP.fullmatch(text):
        return lambda value, values: value in values, [item[1:-1] for item in re.findall(_STRING, match[1])]
    if (match := _STRING_METHOD.fullmatch(text)) is None:
        return None
    if match[1] != "matches":
        return _OPERATORS[match[1]], match[2][1:-1]
    if (pattern := _LITERAL_PATTERN.fullmatch(match[2][1:-1])) is None:
        return None
    is_at_start, is_at_end = pattern[1] and not pattern[2], pattern[5] and not pattern[4]
    name = ("==" if is_at_end else "startsWith") if is_at_start else ("endsWith" if is_at_end else "contains")
    return _OPERATORS[name], pattern[3]


def _get_field_name(field: re.Match[str]) -> str:
    return field["name"] or field["key"][1:-1]


def _get_value(field: re.Match[str], properties: DeviceProperties) -> str | int | None:
    if not field["table"]:
        return properties.driver
    domain, name = field["domain"][1:-1], _get_field_name(field)
    # A name without a domain belongs to the driver's.
    names = (f"{domain}/{name}", name) if domain == properties.driver else (f"{domain}/{name}",)
    entries = properties.capacity if field["table"] == "capacity" else properties.attributes
    return next((value for key, value in entries if key in names), None)
