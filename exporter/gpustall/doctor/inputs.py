"""Finds input files, and reads them as text with LF line endings."""

import gzip
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpustall.core.http import MIB
from gpustall.doctor.documents import MAX_OBJECT_BYTES

MAX_FILE_BYTES = 4096 * MIB
# No real dump or log compresses this well, and a gzip bomb would take long to reach the size limit.
MAX_COMPRESSION_RATIO = 500
STANDARD_INPUT = "-"

_CHUNK_CHARACTERS = MIB // 4
_LOG_MARKER = re.compile(r"==== (START|END) logs for container \S+ of pod (\S+) ====\n")


class InputError(Exception):
    """A file, or the remainder of it, cannot be used."""


@dataclass(frozen=True)
class Input:
    name: str
    path: Path | None
    # False for a file that was only found in a directory, where unrelated ones are to be expected.
    is_explicit: bool = True


@dataclass(frozen=True)
class Section:
    """Part of a file. `kubectl cluster-info dump` puts every pod's log between the objects."""

    pod: str | None
    first_line: int
    # Each ends at a line ending, unless that line is longer than MAX_OBJECT_BYTES.
    chunks: Iterator[str]


def find_inputs(arguments: Iterable[str]) -> list[Input]:
    inputs_by_path: dict[str | None, Input] = {}
    for argument in arguments:
        path = Path(argument)
        if argument == STANDARD_INPUT:
            inputs_by_path[None] = Input("standard input", None)
        elif path.is_dir():
            for file_path in _iter_files(path):
                inputs_by_path.setdefault(
                    os.path.realpath(file_path), Input(str(file_path), file_path, is_explicit=False)
                )
        else:
            inputs_by_path[os.path.realpath(path)] = Input(argument, path)
    return sorted(inputs_by_path.values(), key=lambda source: source.name)


def _iter_files(directory: Path) -> Iterator[Path]:
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if not name.startswith(".") and name != "__MACOSX"]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file())


def iter_sections(source: Input) -> Iterator[Section]:
    """Yields the sections of `source`. Read each one's chunks, which can raise InputError, before taking the next."""
    for (_, pod), fragments in itertools.groupby(
        _split_at_log_markers(iter_text_chunks(source)), key=lambda fragment: fragment[0]
    ):
        _, line, first_chunk = next(fragments)
        yield Section(pod, line, itertools.chain([first_chunk], (chunk for _, _, chunk in fragments)))  # noqa: B031


class _CountingReader(io.BufferedReader):
    """Counts the bytes read, because a pipe does not support `tell`."""

    bytes_read = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.bytes_read += len(data)
        return data


class _PartialGzipFile(gzip.GzipFile):
    """Returns EOF where the stream is corrupt, so that the preceding text can be used."""

    error: Exception | None = None

    def read1(self, size: int = -1) -> bytes:
        try:
            return b"" if self.error else super().read1(size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.error = error
            return b""


def iter_text_chunks(source: Input) -> Iterator[str]:
    size = 0
    try:
        with _open_input(source) as file:
            stream: Any = _PartialGzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace")
            while chunk := text.read(_CHUNK_CHARACTERS) + text.readline(MAX_OBJECT_BYTES):
                size += len(chunk)
                if size > MAX_FILE_BYTES:
                    raise InputError(f"the file is larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
                if stream is not file and size > max(64 * MIB, file.bytes_read * MAX_COMPRESSION_RATIO):
                    raise InputError(f"the file expands more than the limit of {MAX_COMPRESSION_RATIO} times")
                yield chunk
            if isinstance(stream, _PartialGzipFile) and stream.error:
                raise stream.error
    except EOFError:
        raise InputError(f"the file is truncated: the gzip stream ends after {size:,} characters") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the gzip stream is damaged after {size:,} characters: {error}") from None
    except OSError as error:
        raise InputError(f"the file cannot be read: {(error.strerror or str(error)).lower()}") from None


def _open_input(source: Input) -> _CountingReader:
    file: Any = source.path.open("rb") if source.path else sys.stdin.buffer
    return _CountingReader(file)


def peek_head(chunks: Iterator[str], size: int) -> tuple[str, Iterator[str]]:
    """Returns the first `size` characters or more, and an iterator over all chunks. A read error is deferred to it."""
    head, failure = "", None
    try:
        while len(head) < size and (chunk := next(chunks, None)) is not None:
            head += chunk
    except InputError as error:
        if not head:
            raise
        failure = error

    def iter_all_chunks() -> Iterator[str]:
        yield head
        if failure:
            raise failure
        yield from chunks

    return head, iter_all_chunks()


def _split_at_log_markers(chunks: Iterator[str]) -> Iterator[tuple[tuple[int, str | None], int, str]]:
    """Yields each fragment's section (an index, and the pod whose log it is), its first line number, and its text."""
    section: tuple[int, str | None] = (0, None)
    line = 1
    for chunk in chunks:
        start = 0
        for marker in _LOG_MARKER.finditer(chunk):
            if marker.start() > start:
                yield section, line, chunk[start : marker.start()]
            section = section[0] + 1, marker[2] if marker[1] == "START" else None
            line += chunk.count("\n", start, marker.end())
            start = marker.end()
        if start < len(chunk):
            yield section, line, chunk[start:]
            line += chunk.count("\n", start)
