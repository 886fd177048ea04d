"""Classifies why a long drain has not ended."""

from typing import NamedTuple

from gpustall.collectors.slinky import causes
from gpustall.domain.findings import Cause
from gpustall.domain.nodesets import WorkerState, get_worker_deadline
from gpustall.domain.pods import Pod

# Time for Slurm to end a job at its limit, and for the operator to act on a finished drain.
TRANSITION_SECONDS = 300.0
# The operator writes a job without a time limit as a deadline centuries away; Slurm itself assumes a year.
_NO_LIMIT_SECONDS = 300 * 86400
_OPERATOR_REASON = "slurm-operator:"


class Worker(NamedTuple):
    pod: Pod
    slurm_node: str
    slurm: WorkerState
    is_on_cordoned_node: bool

    @property
    def drain_reason(self) -> str:
        return self.slurm.drain.message if self.slurm.drain else ""

    @property
    def drain_start(self) -> float | None:
        return self.slurm.drain.since if self.slurm.drain else None


def classify_drain(worker: Worker, now: float, transition_seconds: float) -> Cause:
    slurm = worker.slurm
    if slurm.is_busy is None:
        return causes.UNKNOWN
    if not slurm.is_busy and ("maintenance" in slurm.flags or _follows_node_cordon(worker)):
        return causes.DRAIN_PLANNED
    if slurm.changed_at is not None and now - slurm.changed_at < transition_seconds:
        return causes.DRAIN_WAITING
    if not slurm.is_busy:
        return causes.LEFT_DRAINED
    deadline = get_worker_deadline(worker.pod)
    has_end = deadline is not None and -transition_seconds < deadline - now < _NO_LIMIT_SECONDS
    return causes.DRAIN_WAITING if has_end else causes.DRAIN_BLOCKED


def _follows_node_cordon(worker: Worker) -> bool:
    """Returns whether the drain was caused by a cordoned Kubernetes node.

    The operator's default reason states this, but a node's annotation or conditions can replace that reason with any
    text.
    """
    reason = worker.drain_reason
    return worker.is_on_cordoned_node or (reason.startswith(f"{_OPERATOR_REASON} Node (") and "was cordoned" in reason)
