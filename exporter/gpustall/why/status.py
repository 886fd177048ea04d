"""The state of one object, with its reason."""

from enum import StrEnum
from typing import NamedTuple

from gpustall.core.redaction import redact_credentials
from gpustall.domain.findings import Outlook


class ObjectState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    WAITING = "waiting"
    # Only a finding gives this state.
    STUCK = "stuck"
    FAILED = "failed"
    NOT_FOUND = "not_found"
    AMBIGUOUS = "ambiguous"
    # A required source could not be read.
    UNKNOWN = "unknown"

    @property
    def is_healthy(self) -> bool:
        return self in (ObjectState.RUNNING, ObjectState.DONE)

    @property
    def exit_code(self) -> int:
        if self in (ObjectState.NOT_FOUND, ObjectState.AMBIGUOUS, ObjectState.UNKNOWN):
            return 2
        return 0 if self.is_healthy else 1


class ObjectStatus(NamedTuple):
    state: ObjectState
    # Complete sentences.
    reason: str
    # For an object that waits or is stuck.
    outlook: Outlook | None = None
    # For FAILED: its controller is still trying, so a finding that blocks it decides the state.
    can_recover: bool = False
    # For UNKNOWN: the object was not found in a source that is down or incomplete, so a later query may find it.
    is_source_unavailable: bool = False


def build_waiting_status(reason: str, outlook: Outlook = Outlook.UNKNOWN) -> ObjectStatus:
    return ObjectStatus(ObjectState.WAITING, reason, outlook)


def format_detail(*parts: str) -> str:
    """Returns the end of a sentence: a colon and the non-empty `parts`, or only a period."""
    text = redact_credentials(": ".join(filter(None, parts)))[:400].strip().removesuffix(".")
    return f": {text}." if text else "."
