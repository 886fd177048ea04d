"""Decides whether failures are the fault of a node. One user's bug must never be taken for one."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from gpustall.collectors.failure import causes
from gpustall.collectors.failure.attempts import find_first_run, group_attempts, is_secondary
from gpustall.collectors.failure.history import FailureHistory
from gpustall.collectors.failure.records import FailedRun, NodeSuspect, WorkloadFailure
from gpustall.collectors.failure.workload_objects import WorkloadObjects
from gpustall.core.cooperative import Task
from gpustall.domain.findings import Cause

# The number of workloads that must fail alike on a node: for an error that is usually a node's, and for any other.
MIN_WORKLOADS_WITH_NODE_ERROR = 2
MIN_WORKLOADS = 3
# A workload that reports a hardware error on more nodes than this has a fault of its own.
MAX_HARDWARE_NODES = 2
_NODE_CAUSES = (causes.GPU_NOT_VISIBLE, causes.GPU_DRIVER_MISMATCH)
# A node can cause these, for example through a leftover process, a broken mount or a bad link.
_AMBIGUOUS_CAUSES = (
    *(causes.NONZERO_EXIT, causes.KILLED_BY_SIGNAL, causes.APPLICATION_ERROR, causes.CUDA_KERNEL_ERROR),
    *(causes.GPU_OUT_OF_MEMORY, causes.DISK_FULL, causes.NCCL_NETWORK_ERROR, causes.DOWNLOAD_FAILED),
)
SUSPECT_CAUSES = frozenset((causes.GPU_HARDWARE_ERROR, *_NODE_CAUSES, *_AMBIGUOUS_CAUSES))


class NodeFault(NamedTuple):
    node: str
    cause: Cause
    # One for each workload, the latest first.
    suspects: Sequence[NodeSuspect]


def _get_signature(run: FailedRun) -> Hashable:
    """Returns a key that is equal for runs that failed in the same way."""
    if run.error:
        return run.cause.name, run.error.values.get("exception"), run.error.values.get("signal")
    return run.cause.name, run.exit and run.exit.termination.exit_code


def list_node_suspects(
    objects: WorkloadObjects, recent_runs: Sequence[FailedRun], failure: WorkloadFailure | None, now: float
) -> tuple[NodeSuspect, ...]:
    """Returns those first failures of one workload that may be their node's fault, one for each node and error."""
    first_runs = [*map(find_first_run, group_attempts(recent_runs)), *([failure.first] if failure else [])]
    runs_by_signature: defaultdict[Hashable, dict[str, FailedRun]] = defaultdict(dict)
    for run in first_runs:
        if run.node and run.cause in SUSPECT_CAUSES and not is_secondary(run):
            runs_by_signature[_get_signature(run)][run.node] = run
    suspects = []
    for signature, runs_by_node in runs_by_signature.items():
        failing_nodes = runs_by_node.keys() | {run.node for run in recent_runs if _get_signature(run) == signature}
        for run in runs_by_node.values():
            if len(failing_nodes) <= (MAX_HARDWARE_NODES if run.cause is causes.GPU_HARDWARE_ERROR else 1):
                suspects.append(NodeSuspect(objects.key, run, _find_healthy_node(objects, run, now)))
    return tuple(suspects)


def _find_healthy_node(objects: WorkloadObjects, run: FailedRun, now: float) -> str:
    """Returns another node on which a pod like that of `run` has succeeded, or has run for twice as long."""
    for pod in objects.pods:
        if pod.node in ("", run.node) or pod.spec.digest != run.template:
            continue
        # The other ranks of a gang can stay Ready while they wait for the one that failed.
        is_waiting_peer = run.gang and (pod.created or 0) < run.time
        ready_seconds = now - (pod.ready_since or now)
        if pod.phase == "Succeeded" or (ready_seconds > 2 * (run.run_seconds or 0) and not is_waiting_peer):
            return pod.node
    return ""


def find_node_faults(suspects: Iterable[NodeSuspect], history: FailureHistory) -> Task[list[NodeFault]]:
    groups: defaultdict[tuple[str, Hashable], list[NodeSuspect]] = defaultdict(list)
    for batch in itertools.batched(suspects, 256, strict=False):
        for suspect in batch:
            is_hardware = suspect.run.cause is causes.GPU_HARDWARE_ERROR
            groups[suspect.run.node, is_hardware or _get_signature(suspect.run)].append(suspect)
        yield
    faults: defaultdict[tuple[str, Cause], list[NodeSuspect]] = defaultdict(list)
    for (node, _), group in groups.items():
        if _is_node_fault(node, group, history):
            faults[node, group[0].run.cause] += group
    return [
        NodeFault(node, cause, sorted({suspect.key: suspect for suspect in group}.values(), key=_build_sort_key))
        for (node, cause), group in faults.items()
    ]


def _build_sort_key(suspect: NodeSuspect) -> tuple[float, str]:
    return -suspect.run.time, suspect.run.pod_name


def _is_node_fault(node: str, group: Sequence[NodeSuspect], history: FailureHistory) -> bool:
    cause = group[0].run.cause
    if cause is causes.GPU_HARDWARE_ERROR:
        return True
    if len(group) < (MIN_WORKLOADS_WITH_NODE_ERROR if cause in _NODE_CAUSES else MIN_WORKLOADS):
        return False
    if cause in _NODE_CAUSES:
        # A pod that requests no GPU sees none on any node.
        group = [suspect for suspect in group if suspect.run.gpus]
    # A pod has succeeded on the node since they began to fail.
    if not group or history.success_times.get(node, 0) > min(suspect.run.time for suspect in group):
        return False
    namespace_count = len({suspect.key.namespace for suspect in group})
    if sum(bool(suspect.healthy_node) for suspect in group) >= 2:
        return True
    if cause is causes.GPU_NOT_VISIBLE and namespace_count >= 2:
        return True
    # Other workloads with the same requests prove less, because the jobs of one sweep differ in their arguments.
    return namespace_count >= 2 and all(_has_succeeded_elsewhere(suspect, history) for suspect in group)


def _has_succeeded_elsewhere(suspect: NodeSuspect, history: FailureHistory) -> bool:
    nodes = history.success_nodes.get((suspect.key.namespace, suspect.run.template), ())
    return bool(suspect.healthy_node) or any(node != suspect.run.node for node in nodes)
