"""The diagnosis of one pod."""

import math
import re
from typing import NamedTuple

from gpustall.collectors.startup import causes
from gpustall.collectors.startup.errors import StartupErrorInfo, build_workload_error
from gpustall.domain.containers import Container
from gpustall.domain.objects import intern_value

_RUNTIME_ID = re.compile(r"\b[0-9a-f]{64}\b")
# The clauses describe repeated exits. These phrases replace theirs for a container that has exited once.
_SINGLE_EXIT_PHRASES = {"keeps being": "was", "keeps exiting": "has exited", "keeps killing": "has killed"}


class PodFailure(NamedTuple):
    error: StartupErrorInfo
    # When the failure began, if the pod records it, and how long it must last to be confirmed.
    start_time: float | None
    grace_period: float
    container: Container | None = None
    evidence: tuple[str, ...] = ()
    # When the failure expires if the pod does not change.
    expiry_time: float = math.inf
    # Set for a pod in a terminal phase, which its controller may replace.
    failed_at: float | None = None
    # False for a state without an error, which normally ends by itself and has no finding during `grace_period`.
    has_error: bool = True
    # Evidence that quotes a termination message, or the output of a probe or a hook.
    workload_text: tuple[str, ...] = ()

    @property
    def clause(self) -> str:
        clause, container = self.error.clause, self.container
        if container and self.failed_at is None and container.restart_count + (container.state != "running") == 1:
            for repeated_phrase, single_phrase in _SINGLE_EXIT_PHRASES.items():
                clause = clause.replace(repeated_phrase, single_phrase)
        return " ".join(clause.format(name=self.error.name, container=container.name if container else "").split())


def build_oom_error(container: Container) -> StartupErrorInfo:
    limit_clause = "at its memory limit of {name}" if container.memory_limit else "although it has no memory limit"
    prefix = "init " if container.is_init and not container.is_sidecar else ""
    clause = f"{prefix}container {{container}} keeps being OOM-killed {limit_clause}"
    return build_workload_error(causes.OUT_OF_MEMORY, clause, "killed", container.memory_limit)


def quote_message(source: str, message: str) -> tuple[str, ...]:
    return intern_value((f"{source}: {' '.join(message.split())}",)) if message else ()


def strip_runtime_ids(evidence: tuple[str, ...]) -> list[str]:
    """Returns `evidence` without sandbox and container IDs, which differ on each attempt."""
    return [_RUNTIME_ID.sub("", line) for line in evidence]
