"""PyYAML with limits on nesting and aliases, and with errors that never quote the file, which can hold secrets."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from gpustall.core.nulls import drop_nulls

MAX_NESTING = 100
# An alias counts at its full size, and long text counts as several values.
MAX_VALUES = 500_000
_CHARACTERS_PER_VALUE = 64

_TAG = "tag:yaml.org,2002:"
NULL_TAG = _TAG + "null"
# Times, fractions, `no` and `007` remain strings, as Kubernetes and the settings expect.
_TYPED_SCALARS = {
    "null": (r"(?i)(?:null|~|)\Z", ["n", "N", "~", ""]),
    "bool": (r"(?i)(?:true|false)\Z", "tTfF"),
    "int": (r"(?:0|-?[1-9][0-9]{0,18})\Z", "-0123456789"),
    "merge": (r"<<\Z", "<"),
}
_SCALAR_TYPES: dict[str, Callable[[str], Any]] = {
    NULL_TAG: lambda _: None,
    _TAG + "bool": lambda text: text.lower() == "true",
    _TAG + "int": int,
}
_NO_BREAK_SPACE_HINT = "replace the no-break space with a plain space"
# Text that editors and chat programs insert. The parser's messages do not name it.
_HINTS_BY_PASTED_TEXT = {
    "```": "remove the Markdown code fence",
    "\t": "replace the tab with spaces",
    "\xa0": _NO_BREAK_SPACE_HINT,
}


class YamlError(ValueError):
    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {reason}" if line else reason)
        self.reason = reason
        self.line = line


class YamlSyntaxError(YamlError):
    pass


class Loader(yaml.CSafeLoader):
    """Builds values from libyaml's events, because libyaml's own composer cannot enforce limits."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def __init__(self, stream: Any, *, as_nodes: bool = False) -> None:
        """With `as_nodes`, it builds `yaml.Node`s instead of plain values."""
        super().__init__(stream)
        self._as_nodes = as_nodes
        self._depth = self._value_count = 0
        # Each anchor's value, and how many values that contains.
        self._anchors: dict[str, tuple[Any, int]] = {}

    def iter_documents(self) -> Iterator[Any]:
        while event := self.get_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self.clear_anchors()
                yield self.read_value()

    def clear_anchors(self) -> None:
        self._anchors.clear()

    def read_value(self) -> Any:
        """Returns the next node. MAX_VALUES applies to each call separately."""
        self._value_count = 0
        return self._build_value(self.get_event())

    def _build_value(self, event: Any) -> Any:
        count_before, event_type = self._value_count, type(event)
        value: Any
        if event_type is yaml.ScalarEvent:
            value, tag = event.value, event.tag
            self._add_to_count(1 + len(value) // _CHARACTERS_PER_VALUE, event)
            if is_typed := event.implicit[0] and value[:1] in self.yaml_implicit_resolvers:
                tag = self.resolve(yaml.ScalarNode, value, event.implicit)
            if self._as_nodes:
                value = yaml.ScalarNode(tag, value, event.start_mark)
            elif is_typed:
                value = _SCALAR_TYPES.get(tag, str)(value)
        elif event_type is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                reason = "an alias has no finished anchor; quote a value that starts with *"
                raise YamlSyntaxError(reason, _get_line(event))
            value, value_count = self._anchors[event.anchor]
            self._add_to_count(value_count, event)
            return value
        else:
            self._add_to_count(1, event)
            value = self._build_collection(event)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - count_before
        return value

    def _build_collection(self, start: Any) -> Any:
        self._depth += 1
        items = []
        while not isinstance(event := self.get_event(), yaml.CollectionEndEvent):
            items.append(self._build_value(event))
        self._depth -= 1
        is_sequence = type(start) is yaml.SequenceStartEvent
        if not self._as_nodes:
            return items if is_sequence else _build_mapping(items)
        if is_sequence:
            return yaml.SequenceNode(start.tag, items, start.start_mark)
        return yaml.MappingNode(start.tag, list(itertools.batched(items, 2, strict=True)), start.start_mark)

    def _add_to_count(self, value_count: int, event: Any) -> None:
        """Raises YamlError if the value that starts at `event` exceeds MAX_VALUES or MAX_NESTING."""
        self._value_count += value_count
        if self._value_count > MAX_VALUES:
            raise YamlError(f"over the limit of {MAX_VALUES:,} values, with aliases expanded", _get_line(event))
        if self._depth >= MAX_NESTING:
            raise YamlError(f"nested deeper than the limit of {MAX_NESTING} levels", _get_line(event))


def _build_mapping(items: list[Any]) -> dict[str, Any]:
    """`items` alternates keys and values. As in Kubernetes, keys become strings and null fields are dropped."""
    mapping = dict(zip(map(str, items[::2]), items[1::2], strict=True))
    if merged := mapping.pop("<<", None):
        # The mapping's own keys take precedence, and then those of the merged mappings in their order.
        for other in merged if isinstance(merged, list) else [merged]:
            for key, value in other.items() if isinstance(other, dict) else ():
                mapping.setdefault(key, value)
    return drop_nulls(mapping)


for _name, (_pattern, _first_characters) in _TYPED_SCALARS.items():
    Loader.add_implicit_resolver(_TAG + _name, re.compile(_pattern), _first_characters)


def compose_all(content: bytes) -> list[yaml.Node]:
    """Returns each document as nodes, which retain their text and line numbers. Raises YamlError."""
    # The parser would read a no-break space as part of a key, and report another line or an unknown key.
    if match := re.search(rb"(?m)^ *+(?:[\w.-]++:)?\xc2\xa0", content):
        raise YamlSyntaxError(f"not valid YAML: {_NO_BREAK_SPACE_HINT}", content.count(b"\n", 0, match.start()) + 1)
    with translate_errors(content):
        return list(Loader(content, as_nodes=True).iter_documents())


def load(content: bytes) -> Any:
    """Returns the first document as plain values, or None if there is none. Raises YamlError."""
    with translate_errors(content):
        return next(Loader(content).iter_documents(), None)


def load_all(content: bytes) -> list[Any]:
    """Returns each document as plain values. Raises YamlError."""
    with translate_errors(content):
        return list(Loader(content).iter_documents())


@contextlib.contextmanager
def translate_errors(content: bytes = b"") -> Iterator[None]:
    """Converts PyYAML's errors, which quote the line, to YamlSyntaxError. `content` is used only to select a hint."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        # A key with no colon is only noticed on a later line.
        mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
        line = mark.line if mark else 0
        text = b"".join(content.splitlines()[line : line + 1]).decode(errors="replace")
        cause = next(
            (hint for pasted_text, hint in _HINTS_BY_PASTED_TEXT.items() if pasted_text in text), error.problem
        )
        raise YamlSyntaxError(f"not valid YAML: {cause}", line + 1) from None
    except yaml.YAMLError:
        raise YamlSyntaxError(
            "not valid YAML: the file has a control character, or is not text in UTF-8 or UTF-16"
        ) from None


def _get_line(event: Any) -> int:
    return int(event.start_mark.line) + 1
