"""The results of reading logs, in `doctor --save`. They have each error's cause and values, and none of its text."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from gpustall.analysis.errors.saved import format_saved_error, parse_saved_error
from gpustall.collectors.failure.log_results import LogResult
from gpustall.core.saved_json import decode_saved_json
from gpustall.logs.requests import ContainerName

_FORMAT_VERSION = 1


class _SavedResult(msgspec.Struct, omit_defaults=True):
    namespace: str
    pod: str
    container: str
    finished_at: float | None
    exit_code: int
    error: str = ""
    read_failure: str = ""


class _SavedResults(msgspec.Struct):
    gpustall_failure_logs: int
    results: list[_SavedResult]


def format_results(results: Mapping[ContainerName, LogResult]) -> bytes:
    saved = [
        _SavedResult(*name, finished_at, exit_code, format_saved_error(error) if error else "", read_failure)
        for name, (finished_at, exit_code, error, read_failure) in sorted(results.items())
    ]
    return msgspec.json.format(msgspec.json.encode(_SavedResults(_FORMAT_VERSION, saved))) + b"\n"


def parse_results(chunks: Iterable[bytes]) -> Iterator[tuple[ContainerName, LogResult]]:
    """Raises ValueError if the file in `chunks` is not from `format_results`."""
    file = decode_saved_json(chunks, _SavedResults, "gpustall_failure_logs", _FORMAT_VERSION, "the logs' errors")
    for saved in file.results:
        result = LogResult(saved.finished_at, saved.exit_code, parse_saved_error(saved.error), saved.read_failure)
        yield ContainerName(saved.namespace, saved.pod, saved.container), result
