"""Reads JSON documents one Kubernetes object at a time, skipping the text between them."""

from collections.abc import Iterator
from typing import Any

from gpustall.core.json_scanner import INDENT, JsonError, JsonScanner
from gpustall.core.nulls import drop_nulls
from gpustall.doctor.documents import MAX_OBJECT_BYTES, Document, Item, Parts
from gpustall.doctor.inputs import InputError

# A prompt such as `[me@host ~]$` also starts with a bracket, so the next token must match too.
DOCUMENT_START = INDENT + r'(?=\{\s*["}]|\[\s*\{)'


def read_json(chunks: Iterator[str], first_line: int = 1) -> Parts:
    scanner = JsonScanner(chunks, max_object_bytes=MAX_OBJECT_BYTES, first_line=first_line)
    try:
        for _ in scanner.iter_document_starts(DOCUMENT_START):
            if scanner.consume("["):
                yield from (Item(scanner.read_value()) for _ in scanner.iter_items())
                yield Document({}, is_list=True)
            else:
                yield from _read_object(scanner)
    except JsonError as error:
        raise InputError(str(error)) from None


def _read_object(scanner: JsonScanner) -> Parts:
    fields: dict[str, Any] = {}
    for key in scanner.iter_keys():
        if key == "items" and scanner.consume("["):
            fields[key] = None
            yield from (Item(scanner.read_value(), fields) for _ in scanner.iter_items())
        else:
            fields[key] = scanner.read_value()
    yield Document(drop_nulls(fields), "items" in fields)
