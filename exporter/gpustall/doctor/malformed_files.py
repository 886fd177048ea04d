"""Finds the kinds in a file that cannot be parsed. Redaction leaves many such files in a support bundle."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable

_TYPE_FIELD = re.compile(
    r"""(?m)(?:^(?P<indent>[ \t-]*+)|[{,] ?)["']?(?P<key>kind|apiVersion)["']?: ?["']?(?P<value>[\w./-]{1,253})"""
)
# The indentation of the fields of a document, or of a list's item.
_YAML_ITEM_INDENT = 2


def scan_kinds(chunks: Iterable[str]) -> tuple[set[str], set[str]]:
    """Returns the kinds and the API versions of the outermost objects. References are indented further, and omitted."""
    kinds: dict[float, set[str]] = defaultdict(set)
    versions: dict[float, set[str]] = defaultdict(set)
    for match in itertools.chain.from_iterable(map(_TYPE_FIELD.finditer, chunks)):
        # JSON on one line has no indentation, so its references count too.
        indent = math.inf if match["indent"] is None else len(match["indent"])
        # Without quotes it is YAML, where a list can be truncated before its kind. A reference must not replace it.
        is_reference = indent > _YAML_ITEM_INDENT and f'"{match["key"]}"' not in match[0]
        if match["value"] != "List" and not is_reference:
            (kinds if match["key"] == "kind" else versions)[indent].add(match["value"].removesuffix("List"))
    outermost = max(min(kinds, default=0), _YAML_ITEM_INDENT)
    indents = [indent for indent in kinds if indent <= outermost]
    return set().union(*(kinds[indent] for indent in indents)), set().union(*(versions[indent] for indent in indents))
