"""Reads YAML documents one object at a time, skipping the text between them."""

import io
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader

from gpustall.core import bounded_yaml
from gpustall.core.http import MIB
from gpustall.core.nulls import drop_nulls
from gpustall.doctor.documents import MAX_OBJECT_BYTES, Document, Item, Parts
from gpustall.doctor.inputs import InputError

# An unindented line that kubectl's YAML never has: a prompt, a warning, a code fence.
_NON_YAML_LINE = re.compile(r"""(?am)^(?![ \t#\]}\n-]|\Z|["']?[a-z][A-Za-z0-9_]{0,60}["']?:(?:\s|\Z)).*|^error: .*""")


class _Stream:
    """A file object over the chunks. Non-YAML lines become document separators, which preserves line numbers."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.object_size = 0
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def read(self, size: int) -> bytes:
        while not (data := self._chunk.read(size)) and (chunk := next(self._chunks, None)) is not None:
            # The parser rejects control characters, and would read NEL as a line break.
            text = Reader.NON_PRINTABLE.sub("?", _NON_YAML_LINE.sub("---", chunk)).replace("\x85", "?")
            self._chunk = io.BytesIO(text.encode())
        self.object_size += len(data)
        if self.object_size > MAX_OBJECT_BYTES:
            raise InputError(f"the file holds an object larger than the limit of {MAX_OBJECT_BYTES // MIB} MiB")
        return data


class _ObjectLoader(bounded_yaml.Loader):
    def __init__(self, chunks: Iterator[str], first_line: int) -> None:
        self._stream = _Stream(chunks)
        self._first_line = first_line
        super().__init__(self._stream)

    def iter_parts(self) -> Parts:
        while event := self.get_event():
            self._stream.object_size = 0
            if isinstance(event, yaml.DocumentStartEvent):
                self.clear_anchors()
            elif isinstance(event, yaml.MappingStartEvent):
                yield from self._read_top_mapping()
            elif isinstance(event, yaml.SequenceStartEvent):
                yield from map(Item, self._iter_items())
                yield Document({}, is_list=True)

    def _read_top_mapping(self) -> Parts:
        fields: dict[str, Any] = {}
        last_item = None
        while not self.check_event(yaml.MappingEndEvent):
            key = str(self.read_value())
            if key in fields:
                # Two outputs were joined with nothing between them.
                yield from self._finish_document(fields, last_item)
                fields, last_item = {}, None
            if key == "items" and self.check_event(yaml.SequenceStartEvent):
                self.get_event()
                fields[key] = None
                for value in self._iter_items():
                    if last_item:
                        yield last_item
                    last_item = Item(value, fields)
            else:
                fields[key] = self.read_value()
        yield from self._finish_document(fields, last_item)

    def _finish_document(self, fields: dict[str, Any], last_item: Item | None) -> Parts:
        """Yields the last item and the document. Raises InputError for a list with no kind.

        Truncated YAML is often valid. kubectl writes a list's kind after its items, so its absence shows truncation.
        """
        if "items" in fields and not fields.get("kind"):
            event: Any = self.peek_event()
            line = self._first_line + event.start_mark.line - 1
            raise InputError(f"the file is truncated: the list ends unfinished at line {line}")
        if last_item:
            yield last_item
        yield Document(drop_nulls(fields), "items" in fields)

    def _iter_items(self) -> Iterator[Any]:
        while not self.check_event(yaml.SequenceEndEvent):
            self._stream.object_size = 0
            yield self.read_value()
        self.get_event()


def read_yaml(chunks: Iterator[str], first_line: int = 1) -> Parts:
    try:
        with bounded_yaml.translate_errors():
            yield from _ObjectLoader(chunks, first_line).iter_parts()
    except bounded_yaml.YamlError as error:
        # Truncation in the middle of a line causes a syntax error.
        problem = "is truncated or malformed" if isinstance(error, bounded_yaml.YamlSyntaxError) else "exceeds a limit"
        location = f" at line {first_line + error.line - 1}" if error.line else ""
        raise InputError(f"the file {problem}{location}: {error.reason}") from None
