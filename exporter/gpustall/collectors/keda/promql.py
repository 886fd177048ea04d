"""Finds the selectors in a query, with their positions.

A full parser gives no positions, and nothing at all for a query with a syntax error, which still names its partition.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpustall.domain.slurm_names import LabelMatcher

_STRING = r""" "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | `[^`]*+`? """
_NAME = r"[a-zA-Z_:][a-zA-Z0-9_:]*+"
# Closing delimiters are optional, so that an unterminated token is still scanned in linear time.
_TOKEN = re.compile(
    rf"""(?P<comment> \#[^\n]*+ ) | (?P<string> {_STRING} ) | (?P<name> {_NAME} ) | (?P<number> [0-9][\w.]*+ )
    | (?P<braces> \{{ (?: {_STRING} | [^"'`}}] )*+ \}}? ) | (?P<range> \[ [^\]]*+ \]? )
    | (?P<comparison> [=!<>]= | [<>] ) | (?P<mark> \S )""",
    re.VERBOSE | re.DOTALL,
)
_MATCHER = re.compile(
    rf"(?P<label> {_NAME} | {_STRING} ) (?: \s*+ (?P<operator> =~|!~|!=|= ) \s*+ (?P<value> {_STRING} ) )?",
    re.VERBOSE | re.DOTALL,
)
_LABEL_LISTS = frozenset({"by", "without", "on", "ignoring", "group_left", "group_right"})
_KEYWORDS = _LABEL_LISTS | {"and", "or", "unless", "bool", "offset", "atan2", "inf", "nan"}


class Selector(NamedTuple):
    name: str
    matchers: tuple[LabelMatcher, ...]
    start: int
    end: int


class QueryStructure(NamedTuple):
    selectors: tuple[Selector, ...]
    # The query has a comparison, `and` or `unless`, so it can be empty while all its series exist.
    has_filter: bool
    # The query has `or vector(0)`, so it is 0 when its series are missing.
    defaults_to_zero: bool


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


@functools.lru_cache(maxsize=2048)
def parse_query(query: str) -> QueryStructure:
    matches = (match for match in _TOKEN.finditer(query) if match.lastgroup != "comment")
    tokens = list(_skip_label_lists(_Token(m.lastgroup or "", m[0], m.start(), m.end()) for m in matches))
    words = [token.text.lower() for token in tokens]
    compares = any(
        token.kind == "comparison" and words[position + 1 : position + 2] != ["bool"]
        for position, token in enumerate(tokens)
    )
    return QueryStructure(
        selectors=tuple(_iter_selectors(tokens)),
        has_filter=compares or "and" in words or "unless" in words,
        defaults_to_zero=bool(re.search(r" or (?:on )?(?:\( )?vector \( 0(?:\.0*)? \)", " ".join(words))),
    )


def _skip_label_lists(tokens: Iterator[_Token]) -> Iterator[_Token]:
    previous, in_list = "", False
    for token in tokens:
        if in_list:
            in_list = token.text != ")"
        elif token.text == "(" and previous in _LABEL_LISTS:
            in_list = True
        else:
            yield token
        previous = token.text.lower()


def _iter_selectors(tokens: list[_Token]) -> Iterator[Selector]:
    consumed_token = None
    for token, next_token in zip(tokens, [*tokens[1:], _Token("", "", 0, 0)], strict=False):
        if token.kind == "braces" and token is not consumed_token:
            yield _parse_selector("", token.text, token.start, token.end)
        elif token.kind != "name" or token.text.lower() in _KEYWORDS:
            continue
        elif next_token.kind == "braces":
            consumed_token = next_token
            yield _parse_selector(token.text, next_token.text, token.start, next_token.end)
        elif next_token.text.lower() not in ("(", "by", "without"):
            yield Selector(token.text, (), token.start, token.end)


def _parse_selector(name: str, braces: str, start: int, end: int) -> Selector:
    matchers = []
    for match in _MATCHER.finditer(braces):
        label, operator, quoted = match.group("label", "operator", "value")
        if operator is None:
            name = name or _unquote_string(label)
        elif (label, operator) == ("__name__", "="):
            name = _unquote_string(quoted)
        else:
            matchers.append(LabelMatcher(_unquote_string(label), operator, _unquote_string(quoted)))
    return Selector(name, tuple(matchers), start, end)


def _unquote_string(text: str) -> str:
    if text[0] == "`":
        return text[1:-1]
    return re.sub(r"""\\([\\"'])""", r"\1", text[1:-1]) if text[0] in "\"'" else text
