"""The declaration of an error's wording."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from gpustall.domain.process_errors import ErrorCause

DOWNLOAD_MARKER = "(raised during a download)"


class Role(Enum):
    PRIMARY = auto()
    # Another rank's failure has the same effect.
    SECONDARY = auto()
    # The library reports only that a call failed. An earlier line can have the reason.
    UNSPECIFIC = auto()
    # The exception reports that another process or task failed.
    WRAPPER = auto()


@dataclass(frozen=True, slots=True)
class Signature:
    cause: ErrorCause
    # Selects the sentence and the remedy within the cause.
    detail: str
    # Searched one by one, which is several times as fast as one alternation.
    patterns: tuple[re.Pattern[str], ...]
    role: Role
    # If True, the wording is too common to count outside an exception's message.
    needs_exception: bool


class Signatures(list[Signature]):
    def add(
        self, cause: ErrorCause, detail: str, *patterns: str, role: Role = Role.PRIMARY, needs_exception: bool = False
    ) -> None:
        """Declares a signature. `patterns` are in lower case, and repetitions that can start anywhere are bounded."""
        self.append(Signature(cause, detail, tuple(map(re.compile, patterns)), role, needs_exception))
