"""The probe results in a `doctor --save` directory, so that the same diagnosis can be made elsewhere."""

from collections.abc import Hashable, Iterable

import msgspec

from gpustall.collectors.keda.probe_results import (
    QueryResponse,
    QueryResults,
    TargetRequest,
    TargetResponse,
    TargetResults,
)
from gpustall.collectors.keda.settings import Operator
from gpustall.collectors.keda.triggers import Query
from gpustall.core.poller import PollResult, PollResults
from gpustall.core.saved_json import decode_saved_json
from gpustall.core.sources import SourceState

FILE_NAME = "keda-answers.json"
MARKER = b'"gpustall_keda_answers"'
FORMAT_VERSION = 1


class SavedResults[Q: Hashable, A](msgspec.Struct):
    state: SourceState
    detail: str
    entries: list[tuple[Q, PollResult[A]]]

    def restore(self, results: PollResults[Q, A]) -> None:
        results.entries.update(self.entries)
        if self.state is SourceState.OK:
            results.source.record_success(self.detail)
        else:
            results.source.record_failure(self.state, self.detail)


class SavedProbes(msgspec.Struct):
    gpustall_keda_answers: int
    operator: Operator
    targets: SavedResults[TargetRequest, TargetResponse]
    queries: SavedResults[Query, QueryResponse]


def encode_probes(operator: Operator, targets: TargetResults, queries: QueryResults) -> bytes:
    return (
        msgspec.json.encode(
            SavedProbes(FORMAT_VERSION, operator, _to_saved_results(targets), _to_saved_results(queries))
        )
        + b"\n"
    )


def _to_saved_results[Q: Hashable, A](results: PollResults[Q, A]) -> SavedResults[Q, A]:
    entries = [(request, PollResult(entry.answer, entry.failure)) for request, entry in results.entries.items()]
    return SavedResults(results.source.state, results.source.detail, entries)


def decode_probes(chunks: Iterable[bytes]) -> SavedProbes:
    return decode_saved_json(chunks, SavedProbes, "gpustall_keda_answers", FORMAT_VERSION, "the saved KEDA answers")
