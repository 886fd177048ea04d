"""Reads the files that `--log` names. Only the end of each log is kept."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpustall.core.http import MIB
from gpustall.core.options import SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.doctor.inputs import Input, InputError, find_inputs, iter_text_chunks
lazy from gpustall.analysis.errors.lines import POD_PREFIX

MAX_LOGS = 4096
# Each log keeps its end, and the logs share the total.
MAX_TAIL_CHARACTERS = 4 * MIB
MAX_TOTAL_CHARACTERS = 64 * MIB
_MAX_NUL_FRACTION = 0.002


@dataclass(frozen=True)
class LogFile:
    """The end of one file, or of one container's lines in a file from `kubectl logs --prefix`."""

    file_name: str
    # The path as given, whose directories can have the pod's name.
    path: str
    text: str
    # From kubectl's prefix.
    pod_name: str = ""
    container: str = ""


def read_log_files(paths: Sequence[str]) -> list[LogFile]:
    """Returns the logs in `paths`, which can be files, directories or `-`. Raises SettingsError if one is unusable."""
    inputs = find_inputs(paths)
    if not 0 < len(inputs) <= MAX_LOGS:
        raise SettingsError(f"--log names {len(inputs):,} files, and it takes between 1 and {MAX_LOGS:,}")
    base_names = [Path(source.name).name for source in inputs]
    has_unique_names = len(set(base_names)) == len(base_names)
    logs: list[LogFile] = []
    for source, base_name in zip(inputs, base_names, strict=True):
        try:
            logs += _read_file(
                source, base_name if has_unique_names else source.name, MAX_TOTAL_CHARACTERS // len(inputs)
            )
        except InputError as error:
            raise SettingsError(escape_unprintable(f"--log {source.name}: {error}", 1000)) from None
    return logs


def _read_file(source: Input, file_name: str, max_characters: int) -> list[LogFile]:
    tails: dict[tuple[str, str], str] = {}
    for chunk in _iter_checked_chunks(source):
        for key, text in _split_by_container(chunk):
            tails[key] = tails.get(key, "") + text
            if len(tails) > MAX_LOGS:
                raise InputError(f"the file has the logs of more than the limit of {MAX_LOGS:,} containers")
        limit = min(MAX_TAIL_CHARACTERS, max_characters // len(tails))
        tails = {key: _truncate_start(tail, limit) for key, tail in tails.items()}
    # What has no prefix in such a file is kubectl's own output.
    if len(tails) > 1:
        tails.pop(("", ""), None)
    return [LogFile(file_name, source.name, text, *key) for key, text in tails.items()] or [
        LogFile(file_name, source.name, "")
    ]


def _iter_checked_chunks(source: Input) -> Iterator[str]:
    for index, chunk in enumerate(iter_text_chunks(source)):
        # Tasks that share an output file can leave runs of NUL bytes in it, so only separate ones count.
        run_count = sum(character == "\0" for character, _ in itertools.groupby(chunk[:8192])) if not index else 0
        if run_count > max(3, len(chunk[:8192]) * _MAX_NUL_FRACTION):
            raise InputError("the file is not text. If it is an archive, unpack it and pass the directory")
        yield chunk


def _split_by_container(chunk: str) -> Iterable[tuple[tuple[str, str], str]]:
    if not (chunk.startswith("[pod/") or "\n[pod/" in chunk):
        return [(("", ""), chunk)]
    lines: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    key = "", ""
    for line in chunk.removesuffix("\n").split("\n"):
        # A carriage return has become a line ending, and what follows it has no prefix.
        if prefix := POD_PREFIX.match(line):
            key, line = (prefix["pod"], prefix["container"]), line[prefix.end() :]
        lines[key].append(line)
    return [(key, "\n".join(container_lines) + "\n") for key, container_lines in lines.items()]


def _truncate_start(text: str, limit: int) -> str:
    """Returns at most the last `limit` characters, from the start of a line if they have one."""
    if len(text) <= limit:
        return text
    tail = text[-limit:]
    return tail[tail.find("\n", 0, -1) + 1 :]
