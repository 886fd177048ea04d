"""Evaluates the feature expressions of `--constraint`, such as `(h100&ib)|b200`, `[rack1|rack2]` and `[a*2&b*4]`."""

import functools
import re
from collections.abc import Collection

FEATURE_NAME = re.compile(r"[^&,|()\[\]*]++")
MAX_EXPRESSION_CHARACTERS = 1000

_COUNTED_TERM = re.compile(rf"(\([^()]*+\)|{FEATURE_NAME.pattern})\*([0-9]{{1,9}})")
_MATCHING_OR = re.compile(r"\[([^\[\]*]*+)\]")
_ALTERNATIVE = re.compile(r"(?:\([^()]*+\)|[^|()])++")
# Replaces a term with a count, which restricts only some of the job's nodes.
_ANY_NODE = "*"


@functools.lru_cache(maxsize=1024)
def _tokenize_expression(expression: str) -> tuple[str, ...]:
    if len(expression) > MAX_EXPRESSION_CHARACTERS:
        return ()
    return tuple(re.findall(f"{FEATURE_NAME.pattern}|.", _COUNTED_TERM.sub(_ANY_NODE, expression)))


def has_features(features: Collection[str], expression: str) -> bool:
    """Returns whether a node with `features` can be part of a job that requires `expression`.

    As in Slurm, the operators have equal precedence and apply from left to right.
    """
    outer: list[tuple[bool, str]] = []
    value, operator = True, "&"
    for token in _tokenize_expression(expression):
        if token in ("&", ",", "|"):
            operator = token
        elif token in ("(", "["):
            outer.append((value, operator))
            value, operator = True, "&"
        else:
            operand = token == _ANY_NODE or token in features
            if token in (")", "]") and outer:
                operand, (value, operator) = value, outer.pop()
            value = value or operand if operator == "|" else value and operand
    return value


def list_feature_counts(expression: str) -> list[tuple[str, int]]:
    """Returns each term of `expression` that has a count, with the number of nodes that must satisfy it."""
    return [(term, int(count)) for term, count in _COUNTED_TERM.findall(expression[:MAX_EXPRESSION_CHARACTERS])]


def list_feature_alternatives(expression: str) -> list[str]:
    """Returns one expression for each choice in `[a|b]`, which all of a job's nodes must share, or else []."""
    if len(expression) > MAX_EXPRESSION_CHARACTERS or len(groups := list(_MATCHING_OR.finditer(expression))) != 1:
        return []
    prefix, suffix = expression[: groups[0].start()], expression[groups[0].end() :]
    return [f"{prefix}({choice}){suffix}" for choice in _ALTERNATIVE.findall(groups[0][1])]
