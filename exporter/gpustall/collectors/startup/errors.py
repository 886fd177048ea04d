"""A recognised error, and the rules that recognise one. In a table of rules, the first match wins."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from gpustall.collectors.startup import causes
from gpustall.core.patterns import compile_lazily
from gpustall.domain.findings import Cause

_PERMANENT_CAUSES = (
    *(causes.IMAGE_NOT_FOUND, causes.IMAGE_WRONG_PLATFORM, causes.IMAGE_NAME_INVALID, causes.IMAGE_DENIED_OR_MISSING),
    *(causes.CONTAINER_CONFIG_INVALID, causes.GPU_DRIVER_TOO_OLD, causes.STALE_DEVICE_ALLOCATION),
)
_PERMANENT_VARIANTS = (
    (causes.IMAGE_UNAUTHORIZED, ""),
    (causes.CONTAINER_START_FAILED, "command"),
    (causes.OUT_OF_MEMORY, ""),
    (causes.DRA_PREPARE_FAILED, "version"),
)


class Attribution(Enum):
    """The condition under which an error is attributed to the node."""

    NEVER = auto()
    # Several workloads fail in this way on the node.
    IF_SHARED = auto()
    # IF_SHARED, or a pod of the same template started on another node at about the same time or later.
    IF_STARTS_ELSEWHERE = auto()
    # IF_SHARED, or a pod of the same template runs on another node, whenever it started.
    IF_RUNS_ELSEWHERE = auto()
    # Unless it is one workload that fails on several nodes and runs on none.
    USUALLY = auto()
    ALWAYS = auto()


class StartupErrorInfo(NamedTuple):
    cause: Cause
    attribution: Attribution
    # What is wrong, as a clause. {name} is replaced by `name`, and {container} by the container's name.
    clause: str
    # Distinguishes the errors of one cause that have different remedies.
    variant: str = ""
    # The name of the affected object, such as an image, a Secret or a volume.
    name: str = ""

    @property
    def is_permanent(self) -> bool:
        """Whether every retry fails in the same way until someone changes the workload, its image or the node."""
        return self.cause in _PERMANENT_CAUSES or (self.cause, self.variant) in _PERMANENT_VARIANTS


def build_workload_error(cause: Cause, clause: str, variant: str = "", name: str = "") -> StartupErrorInfo:
    return StartupErrorInfo(cause, Attribution.NEVER, clause, variant, name)


class ErrorRule(NamedTuple):
    pattern: re.Pattern[str]
    error: StartupErrorInfo


def compile_rule(pattern: str, cause: Cause, attribution: Attribution, clause: str, variant: str = "") -> ErrorRule:
    """Compiles a case-insensitive rule. The first group of `pattern` that matches, if any, becomes the error's name."""
    return ErrorRule(compile_lazily(pattern, re.IGNORECASE), StartupErrorInfo(cause, attribution, clause, variant))


def match_rules(rules: Sequence[ErrorRule], text: str, name: str = "") -> StartupErrorInfo | None:
    for pattern, error in rules:
        if match := pattern.search(text):
            return error._replace(name=next(filter(None, match.groups()), name))
    return None


# inotify reports its own limit with the same errno.
DISK_FULL = compile_rule(
    r"^(?!.*(?:inotify|cgroup|keyring|session key)).*(?:no space left on device|disk quota exceeded)",
    causes.NODE_DISK_FULL,
    Attribution.ALWAYS,
    "the node's disk is full",
)
