"""Decodes one JSON document from slurmrestd or a Slurm client, and distinguishes a failure from an empty list."""

import contextlib
import re
from dataclasses import dataclass

import msgspec

from gpustall.collectors.slurm_queue.quota_records import Quotas
from gpustall.collectors.slurm_queue.records import JobRow, NodeGroup, Number, Partition, SlurmJob, SlurmNode
from gpustall.core.http import classify_status
from gpustall.core.sources import SourceError, SourceState

MIN_RELEASE = "24.11"

_RELEASE = re.compile(r"([0-9]{2}\.[0-9]{2})(?:\.[0-9]{1,3})?")
_STATES_BY_ERROR = {
    1007: SourceState.UNAUTHORIZED,
    1800: SourceState.UNREACHABLE,
    2002: SourceState.FORBIDDEN,
    5004: SourceState.UNREACHABLE,
}
_STATES_BY_STATUS = {401: SourceState.UNAUTHORIZED, 422: SourceState.FORBIDDEN, 511: SourceState.UNAUTHORIZED}
_HINTS = {
    SourceState.UNAUTHORIZED: "Check that --slurm.rest-token-file holds a current token for this cluster.",
    SourceState.FORBIDDEN: "PrivateData hides it from the token's user.",
    SourceState.UNREACHABLE: "slurmctld is down or does not respond.",
}


class _SlurmError(msgspec.Struct):
    error_number: int = 0
    # Slurm's fixed text for the number. The description beside it can echo the request.
    error: str = ""

    def as_source_error(self, status: int = 200) -> SourceError:
        state = _STATES_BY_ERROR.get(self.error_number, classify_status(status))
        detail = f"Slurm reports error {self.error_number}: {self.error[:100]}. {_HINTS.get(state, '')}"
        return SourceError(state, detail.rstrip())


class ServerInfo(msgspec.Struct, frozen=True):
    release: str = ""
    cluster: str = ""


class _Meta(msgspec.Struct):
    slurm: ServerInfo | None = None
    # The key's spelling before Slurm 23.11.
    old_slurm: ServerInfo | None = msgspec.field(name="Slurm", default=None)


class _MetaDocument(msgspec.Struct):
    meta: _Meta


class SlurmDocument[T](msgspec.Struct, omit_defaults=True):
    """Each route fills one of the lists."""

    jobs: list[T] | None = None
    nodes: list[T] | None = None
    partitions: list[T] | None = None
    sinfo: list[T] | None = None
    # Only in what `--save` writes.
    quotas: Quotas | None = None
    last_update: Number | None = None
    errors: list[_SlurmError] = []


@dataclass(frozen=True, eq=False)
class Listing[T]:
    items: list[T]
    # When slurmctld responded, by its own clock. 0 if the document does not say.
    time: float
    # Why records were left out.
    skipped: tuple[str, ...] = ()


_KEYS: dict[type, str] = {
    SlurmJob: "jobs",
    JobRow: "jobs",
    SlurmNode: "nodes",
    Partition: "partitions",
    NodeGroup: "sinfo",
}
_DECODERS = {record_type: msgspec.json.Decoder(SlurmDocument[record_type]) for record_type in _KEYS}  # type: ignore[valid-type]


def decode_listing[T](body: bytes, record_type: type[T]) -> Listing[T]:
    """Returns the valid records of `record_type` in `body`. Raises SourceError for an error or a missing list."""
    key = _KEYS[record_type]
    skipped: list[str] = []
    try:
        document = _DECODERS[record_type].decode(body)
        items = getattr(document, key)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        document = decode_envelope(body)
        items, skipped = _decode_records(getattr(document, key), record_type)
    if document.errors:
        raise document.errors[0].as_source_error()
    if items is None:
        raise _build_invalid_response_error(f"the document has no list of {key}")
    if skipped and not items:
        raise _build_invalid_response_error(f"none of the {key} can be decoded: {skipped[0]}")
    time = document.last_update.value if document.last_update else 0
    if record_type is SlurmJob and not time:
        raise _build_invalid_response_error("last_update is 0, so the list of jobs is not the queue")
    return Listing(items, time, tuple(skipped))


def decode_envelope(body: bytes) -> SlurmDocument[msgspec.Raw]:
    """Returns the document in `body`, with its records still encoded."""
    try:
        return msgspec.json.decode(body, type=SlurmDocument[msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _build_invalid_response_error(f"the document is not Slurm's JSON: {error}") from None


def decode_server_info(body: bytes) -> ServerInfo:
    """Returns the release and the cluster that the document in `body` names, in any release's format."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        meta = msgspec.json.decode(body, type=_MetaDocument).meta
        return meta.slurm or meta.old_slurm or ServerInfo()
    return ServerInfo()


def find_unsupported_release(body: bytes) -> SourceError | None:
    """Returns the error for a document from a Slurm release before MIN_RELEASE, and None for any other."""
    release = _RELEASE.match(decode_server_info(body).release)
    if release is None or release[1] >= MIN_RELEASE:
        return None
    return _build_invalid_response_error(f"Slurm {release[0]} is not supported. Use Slurm {MIN_RELEASE} or later.")


def build_status_error(status: int, body: bytes) -> SourceError:
    """Returns the error for a `status` other than 200. Only Slurm's fixed error texts are quoted from `body`."""
    with contextlib.suppress(SourceError):
        if errors := decode_envelope(body).errors:
            return errors[0].as_source_error(status)
    state = _STATES_BY_STATUS.get(status)
    detail = f"slurmrestd returned HTTP {status}." + (f" {_HINTS[state]}" if state else "")
    return SourceError(state or classify_status(status), detail)


def encode_listing[T](listing: Listing[T], record_type: type[T]) -> bytes:
    """Returns `listing` as JSON that `decode_listing` reads."""
    time = Number(set=True, number=int(listing.time))
    return msgspec.json.encode({"last_update": time, _KEYS[record_type]: listing.items}) + b"\n"


def encode_quotas(quotas: Quotas) -> bytes:
    return msgspec.json.encode({"last_update": Number(), "quotas": quotas}) + b"\n"


def _decode_records[T](encoded: list[msgspec.Raw] | None, record_type: type[T]) -> tuple[list[T] | None, list[str]]:
    items, skipped = [], []
    for number, raw in enumerate(encoded or (), 1):
        try:
            items.append(msgspec.json.decode(bytes(raw).decode(errors="replace"), type=record_type))
        except (msgspec.DecodeError, RecursionError) as error:
            skipped.append(f"record {number}: {error}")
    return None if encoded is None else items, skipped


def _build_invalid_response_error(detail: str) -> SourceError:
    return SourceError(SourceState.INVALID_RESPONSE, detail)
