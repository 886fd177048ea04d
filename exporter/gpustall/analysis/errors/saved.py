"""The form of an error in `doctor --save`: one line with its cause and values, and none of the workload's text."""

from typing import Annotated

import msgspec

from gpustall.analysis.errors.exits import SLURM_DETAILS
from gpustall.analysis.errors.values import is_valid_value
from gpustall.analysis.errors.wordings import SIGNATURES
from gpustall.domain.process_errors import SAVED_PREFIX, ErrorCause, ProcessError

_DETAILS = {*SLURM_DETAILS, *(signature.detail for signature in SIGNATURES)}


class _SavedError(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    cause: ErrorCause
    values: dict[str, str] = {}
    rank: Annotated[int, msgspec.Meta(ge=0, lt=10**6)] | None = None
    time: Annotated[float, msgspec.Meta(gt=-1e11, lt=1e12)] | None = None
    is_secondary: bool = False


def format_saved_error(error: ProcessError) -> str:
    """Returns a text that `classify_text` parses to an equal error."""
    saved = _SavedError(error.cause, dict(error.values), error.rank, error.time, error.is_secondary)
    return SAVED_PREFIX + msgspec.json.encode(saved, order="deterministic").decode()


def parse_saved_error(text: str) -> ProcessError | None:
    """Returns the error that `format_saved_error` wrote. A workload can imitate it, so invalid values are dropped."""
    if not text.startswith(SAVED_PREFIX):
        return None
    try:
        saved = msgspec.json.decode(text.removeprefix(SAVED_PREFIX).encode(errors="replace"), type=_SavedError)
    except ValueError:
        return None
    values = frozendict(
        (name, value)
        for name, value in saved.values.items()
        if (value in _DETAILS if name == "detail" else is_valid_value(name, value))
    )
    return ProcessError(
        cause=saved.cause, values=values, rank=saved.rank, time=saved.time, is_secondary=saved.is_secondary
    )
