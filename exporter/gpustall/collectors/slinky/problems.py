"""Builds the problem for a NodeSet's long drains."""

from collections.abc import Sequence

from gpustall.collectors.slinky import causes, metrics
from gpustall.collectors.slinky.drains import Worker
from gpustall.collectors.slinky.remedies import build_drain_steps
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import format_count, format_duration
from gpustall.domain.findings import Cause, Outlook, Severity, list_references
from gpustall.domain.nodesets import KEY_PREFIX
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState

_MAX_LISTED_WORKERS = 10
_BENIGN_OUTLOOKS = {causes.DRAIN_WAITING: Outlook.QUEUED, causes.DRAIN_PLANNED: Outlook.DELIBERATE}
_SUMMARIES = {
    causes.DRAIN_BLOCKED: "draining for over {limit}, because their jobs have no time limit or have passed it",
    causes.LEFT_DRAINED: "drained and idle for over {limit}",
    causes.DRAIN_WAITING: "draining for over {limit}, waiting for jobs to end",
    causes.DRAIN_PLANNED: "drained for over {limit} for maintenance",
    causes.UNKNOWN: "in the drain state for over {limit}",
}


def build_drain_problem(
    nodeset: ObjectKey, cause: Cause, workers: Sequence[Worker], *, limit: float, grace_state: GraceState
) -> Problem:
    namespace, name = nodeset
    workers = sorted(workers, key=lambda worker: worker.pod.name)
    start_times = [worker.drain_start for worker in workers if worker.drain_start is not None]
    state_text = _SUMMARIES[cause].format(limit=format_duration(limit))
    return Problem(
        cause=cause,
        severity=Severity.INFO if cause in _BENIGN_OUTLOOKS else Severity.WARNING,
        outlook=_BENIGN_OUTLOOKS.get(cause),
        summary=f"NodeSet {namespace}/{name} has {format_count(len(workers), 'worker')} {state_text}.",
        since=min(start_times, default=None),
        namespace=namespace,
        workload=name,
        workload_type="nodeset",
        count=len(workers),
        objects=list_references(PODS, [worker.pod for worker in workers]),
        evidence=[_describe_worker(worker) for worker in workers[:_MAX_LISTED_WORKERS]],
        steps=build_drain_steps(cause, workers[:_MAX_LISTED_WORKERS]),
        grace=grace_state,
        related_nodes=frozenset(worker.pod.node for worker in workers if worker.pod.node),
        idle_pods=[worker.pod for worker in workers if cause in (causes.LEFT_DRAINED, causes.DRAIN_PLANNED)],
        series=[metrics.LONG_DRAINS.sample(len(workers), namespace=namespace, nodeset=name, cause=cause.name)],
    )


def _describe_worker(worker: Worker) -> str:
    state = "+".join([worker.slurm.state, *sorted(worker.slurm.flags)])
    line = f"{worker.slurm_node} on {worker.pod.node or 'no node'} is {state}"
    if deadline := worker.pod.annotations.get(KEY_PREFIX + "pod-deadline"):
        line += f", with jobs allowed until {deadline}"
    if worker.drain_start is not None:
        line += f". The drain began at {format_rfc3339(worker.drain_start)}"
    return f"{line}. Slurm's reason: {worker.drain_reason or 'none given'}"
