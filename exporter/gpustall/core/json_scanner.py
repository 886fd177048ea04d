"""Scans JSON incrementally, in text that can hold several documents with shell prompts or warnings between them."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from gpustall.core.nulls import drop_nulls

# What can precede a document on its line: anything except visible ASCII.
INDENT = r"[^!-~\n]*+"

_OVERLAP_CHARACTERS = 256
_MAX_RETAINED_CHARACTERS = 2**20
_WHITESPACE = re.compile(r"\s*")
# The start of a number, literal or escape sequence at the end of the buffer.
_PARTIAL_TOKEN = re.compile(r"[\w.+\\-]{0,12}\s*\Z")
_TRAILING_COMMA = "remove the trailing comma"
_VALUE_DECODER = json.JSONDecoder(strict=False, object_hook=drop_nulls)
_RAW_DECODER = json.JSONDecoder(strict=False)


class JsonError(ValueError):
    """Truncated, invalid or oversized JSON. The message names the line."""


class JsonScanner:
    """Reads from `chunks`, and buffers only the current value. Every method can raise JsonError."""

    def __init__(self, chunks: Iterator[str], *, max_object_bytes: int, first_line: int = 1) -> None:
        self._chunks = chunks
        self._max_object_bytes = max_object_bytes
        # Bytes read so far of the current document or array item.
        self._object_bytes = 0
        self._buffer = ""
        self._position = 0
        # The line number at the start of the buffer.
        self._first_line = first_line
        # Collects the text that is read during `read_raw_object`.
        self._raw_text: io.BytesIO | None = None

    def iter_document_starts(self, pattern: str) -> Iterator[re.Match[str]]:
        """Skips to the end of each match of `pattern` that starts a line or follows the last value that was read.

        If a match is empty, the caller must read from the scanner before it takes the next.
        """
        at_position, at_line_start = re.compile(pattern), re.compile(f"(?m)^(?:{pattern})")
        while True:
            buffer, position = self._buffer, self._position
            if match := at_position.match(buffer, position) or at_line_start.search(buffer, position):
                self._position, self._object_bytes = match.end(), 0
                yield match
                continue
            # The last lines are retained, because a match can span two chunks.
            overlap_start = max(position, len(buffer.rstrip()) - _OVERLAP_CHARACTERS)
            line_start = buffer.rfind("\n", position, overlap_start) + 1
            self._position = max(position, line_start, len(buffer) - _MAX_RETAINED_CHARACTERS)
            if not self._fill_buffer():
                if buffer[self._position :].rstrip().rpartition("\n")[2].strip() in ("{", "["):
                    raise self._build_truncation_error()
                return

    def consume(self, punctuation: str) -> bool:
        """Skips `punctuation` if it is the next token, and returns whether it was."""
        self._skip_whitespace()
        is_next = self._buffer.startswith(punctuation, self._position)
        self._advance(self._position + is_next)
        return is_next

    def iter_keys(self) -> Iterator[str]:
        """Yields each key of the object that comes next. The caller reads each key's value."""
        self._expect("{")
        for _ in self._iter_elements("}"):
            key = str(self.read_value())
            self._expect(":")
            yield key
        self._check_size()

    def iter_items(self) -> Iterator[None]:
        """Stops before each item of an array whose `[` was consumed. The size limit applies to each item alone."""
        enclosing_bytes = self._object_bytes
        for _ in self._iter_elements("]"):
            self._object_bytes = 0
            yield
        self._object_bytes = enclosing_bytes

    def read_value(self) -> Any:
        """Returns the next value, without the null fields of its objects."""
        return self._decode(_VALUE_DECODER)

    def read_raw_object(self) -> bytes:
        """Returns the text of the object that comes next, in UTF-8. It decodes arrays item by item, to bound memory."""
        self._raw_text = raw_text = io.BytesIO()
        try:
            for _ in self.iter_keys():
                for _ in self.iter_items() if self.consume("[") else [None]:
                    self._decode(_RAW_DECODER)
        finally:
            self._raw_text = None
        return raw_text.getvalue()

    def _decode(self, decoder: json.JSONDecoder) -> Any:
        self._skip_whitespace()
        while True:
            try:
                value, end = decoder.raw_decode(self._buffer, self._position)
                # A number at the end of the buffer can continue in the next chunk.
                if end < len(self._buffer) or not self._fill_buffer():
                    break
            except json.JSONDecodeError as error:
                if error.msg.startswith("Illegal trailing comma"):
                    raise self._build_syntax_error(_TRAILING_COMMA, error.pos) from None
                if not error.msg.startswith("Unterminated") and not _PARTIAL_TOKEN.match(self._buffer, error.pos):
                    reason = f"{error.msg}, found {self._buffer[error.pos]!r}"
                    raise self._build_syntax_error(reason, error.pos) from None
                unparsed_length = len(self._buffer) - self._position
                self._check_size(unparsed_length)
                # Doubling the buffer keeps the total cost of the retries linear.
                if not self._fill_buffer(unparsed_length):
                    raise self._build_truncation_error() from None
            except RecursionError, ValueError:
                reason = "the value is nested too deeply, or has a number that is too long"
                raise self._build_syntax_error(reason, self._position) from None
        self._advance(end)
        self._check_size()
        return value

    def _iter_elements(self, closing: str) -> Iterator[None]:
        if self.consume(closing):
            return
        yield
        while not self.consume(closing):
            self._skip_comma(closing)
            yield

    def _skip_comma(self, closing: str) -> None:
        self._expect(",")
        # `consume` can refill the buffer, and the error names the comma's line.
        buffer, position, first_line = self._buffer, self._position, self._first_line
        if self.consume(closing):
            line = first_line + buffer.count("\n", 0, position)
            raise JsonError(f"invalid JSON at line {line}: {_TRAILING_COMMA}")

    def _expect(self, punctuation: str) -> None:
        if not self.consume(punctuation):
            reason = f"expected {punctuation!r}, found {self._buffer[self._position]!r}"
            raise self._build_syntax_error(reason, self._position)

    def _skip_whitespace(self) -> None:
        while True:
            self._advance(_WHITESPACE.match(self._buffer, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._buffer):
                return
            if not self._fill_buffer():
                raise self._build_truncation_error()

    def _advance(self, end: int) -> None:
        raw = self._buffer[self._position : end].encode()
        self._object_bytes += len(raw)
        self._position = end
        if self._raw_text is not None:
            self._raw_text.write(raw)

    def _fill_buffer(self, min_length: int = 1) -> bool:
        """Drops the text already read, and appends `min_length` characters or more. Returns False at the end."""
        chunks, length = [], 0
        while length < min_length and (chunk := next(self._chunks, None)) is not None:
            chunks.append(chunk)
            length += len(chunk)
        if length:
            self._first_line = self._get_line(self._position)
            self._buffer, self._position = "".join([self._buffer[self._position :], *chunks]), 0
        return bool(length)

    def _check_size(self, unparsed_length: int = 0) -> None:
        if self._object_bytes + unparsed_length > self._max_object_bytes:
            line, limit = self._get_line(self._position), self._max_object_bytes // 2**20
            raise JsonError(f"the object at line {line} is larger than the limit of {limit} MiB")

    def _get_line(self, position: int) -> int:
        return self._first_line + self._buffer.count("\n", 0, position)

    def _build_syntax_error(self, reason: str, position: int) -> JsonError:
        return JsonError(f"invalid JSON at line {self._get_line(position)}: {reason}")

    def _build_truncation_error(self) -> JsonError:
        last_line = self._get_line(len(self._buffer.rstrip()))
        return JsonError(f"the file is truncated: the JSON ends unfinished at line {last_line}")
