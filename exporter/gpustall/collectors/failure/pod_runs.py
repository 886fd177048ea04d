"""Reads how a pod's run failed from its status. A deletion by a user or a controller is no failure."""

import re
from dataclasses import replace

from gpustall.analysis.gang_members import get_gang_name
from gpustall.analysis.gpus import count_pod_gpus
from gpustall.analysis.rejections import find_rejection
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.log_results import LogResults
from gpustall.collectors.failure.process_errors import find_error_before_kill, find_process_error
from gpustall.collectors.failure.records import FailedRun
from gpustall.domain.containers import START_ERROR_REASONS, ContainerExit
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.findings import Cause
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Condition
from gpustall.domain.pods import Pod, is_node_daemon
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS

SIGNAL_NAMES = frozendict(
    {1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE"}
    | {9: "SIGKILL", 10: "SIGUSR1", 11: "SIGSEGV", 12: "SIGUSR2", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM"}
)
# SIGKILL and SIGTERM come from outside, so an earlier error in the process's text need not have ended its work.
EXTERNAL_KILL_CODES = (137, 143)
_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
_REVISION_LABELS = ("leaderworkerset.sigs.k8s.io/template-revision-hash", "controller-revision-hash")
_CAUSE_BY_POD_REASON = {
    "Evicted": causes.EVICTED,
    # The kubelet, for a critical pod.
    "Preempting": causes.PREEMPTED,
    "DeadlineExceeded": causes.DEADLINE_EXCEEDED,
    **dict.fromkeys(("Terminated", "Shutdown", "NodeShutdown", "NodeLost"), causes.NODE_LOST),
}
_CAUSE_BY_DISRUPTION_REASON = {
    "PreemptionByScheduler": causes.PREEMPTED,
    "PreemptionByKubeScheduler": causes.PREEMPTED,
    "EvictionByEvictionAPI": causes.NODE_DRAINED,
    "DeletionByDeviceTaintManager": causes.NODE_DRAINED,
    "DeletionByPodGC": causes.NODE_LOST,
}
_EVICTION_RESOURCE = re.compile(r"low on resource: \[?([\w-]{1,40})")


def find_disruption(pod: Pod) -> Condition | None:
    """Returns the DisruptionTarget condition of a pod that it has stopped. On any other pod it can be stale."""
    if not pod.conditions or (pod.deleted is None and pod.phase != "Failed"):
        return None
    matches = (condition for condition in pod.conditions if condition.type == "DisruptionTarget")
    return next((condition for condition in matches if condition.status == "True"), None)


def find_failure_time(pod: Pod) -> float | None:
    """Returns when the latest run of `pod` failed, or None if its status shows no failure."""
    if not (pod.exits or pod.phase == "Failed" or pod.deleted is not None):
        return None
    if is_node_daemon(pod):
        return None
    exit_time = max((exit.termination.finished_at or 0 for exit in _list_failed_exits(pod)), default=None)
    if disruption := find_disruption(pod):
        return disruption.since or exit_time or pod.failed_at or pod.created or 0.0
    if pod.deleted is not None or pod.phase == "Succeeded":
        return None
    if pod.phase == "Failed":
        return exit_time or pod.failed_at or pod.started or pod.created or 0.0
    return exit_time


def find_failed_run(snapshot: Snapshot, pod: Pod) -> FailedRun | None:
    """Returns the latest failed run of `pod`, or None."""
    if (time := find_failure_time(pod)) is None:
        return None
    nodes, jobs, disruption = snapshot.objects(NODES), snapshot.objects(JOBS), find_disruption(pod)
    node = nodes.get("", pod.node) if nodes else None
    job = jobs.get(pod.namespace, pod.owner.name) if jobs and pod.owner and pod.owner.group == JOBS.group else None
    top_owner = (job and job.owner) or pod.owner
    run = FailedRun(
        cause=causes.UNKNOWN,
        time=time,
        start_time=pod.started,
        pod_name=pod.name,
        pod_uid=pod.uid,
        pod=pod,
        node=pod.node,
        owner=pod.owner,
        workload_uid=top_owner.uid if top_owner else "",
        replica=get_replica_name(pod),
        revision=get_revision(pod),
        template=pod.spec.digest,
        gang=get_gang_name(pod),
        gpus=count_held_gpus(snapshot, pod),
        message=f"{pod.reason or 'Pod status'}: {pod.message.strip()}" if pod.message else "",
        has_pod_survived=pod.phase != "Failed" and disruption is None,
    )
    if find_rejection(pod):
        return replace(run, has_started=False)
    container_exit = _find_first_exit(pod)
    if cause := _CAUSE_BY_POD_REASON.get(pod.reason):
        actor = "the kubelet" if cause is causes.PREEMPTED else parse_eviction_resource(pod.message)
        return replace(run, cause=cause, actor=actor, deadline=pod.spec.deadline_seconds)
    if disruption and not _has_failed_before(container_exit, disruption):
        message = f"{disruption.reason}: {disruption.message}".removesuffix(": ")
        return replace(
            run, cause=_classify_disruption(disruption, is_node_ready=bool(node and node.ready)), message=message
        )
    return _apply_exit(run, snapshot, pod, container_exit) if container_exit else run


def count_held_gpus(snapshot: Snapshot, pod: Pod) -> float:
    """Returns the physical GPUs that `pod` holds or held. Those of a resource claim are known while it exists."""
    nodes = snapshot.objects(NODES)
    return count_pod_gpus(pod, nodes.get("", pod.node) if nodes else None) + count_pod_dra_gpus(snapshot, pod)


def parse_eviction_resource(message: str) -> str:
    """Returns the resource that the node ran low on according to the kubelet's `message`, or an empty string."""
    return match[1] if (match := _EVICTION_RESOURCE.search(message)) else ""


def get_replica_name(pod: Pod) -> str:
    """Returns a name that `pod` shares with its replacements, or "" if its controller's pods are interchangeable."""
    if pod.owner and (pod.owner.group, pod.owner.kind) == ("batch", "Job"):
        return format_job_replica(pod.owner.name, pod.labels.get(_INDEX_LABEL, ""))
    has_stable_name = pod.owner is None or pod.owner.kind in ("StatefulSet", "NodeSet") or get_gang_name(pod)
    return pod.name if has_stable_name and not (pod.owner and pod.owner.kind == "ReplicaSet") else ""


def format_job_replica(job_name: str, index: str) -> str:
    return f"{job_name}/{index}"


def get_revision(pod: Pod) -> str:
    return next(filter(None, map(pod.labels.get, _REVISION_LABELS)), "")


def _list_failed_exits(pod: Pod) -> list[ContainerExit]:
    return [exit for exit in pod.exits if exit.termination.exit_code or exit.termination.is_oom_kill]


def _find_first_exit(pod: Pod) -> ContainerExit | None:
    """Returns the exit that explains the others: an OOM kill, or else the first in a Failed pod, or else the latest."""
    exits = _list_failed_exits(pod)
    if pod.phase != "Failed":
        return exits[-1] if exits else None
    return min(
        exits,
        # The kubelet stops the sidecars after the main containers.
        key=lambda exit: (
            exit.is_previous,
            not exit.termination.is_oom_kill,
            exit.is_sidecar,
            exit.termination.finished_at is None,
        ),
        default=None,
    )


def _has_failed_before(container_exit: ContainerExit | None, disruption: Condition) -> bool:
    """Returns whether the pod had already failed by itself. The kubelet adds its own condition after the kill."""
    if container_exit is None or container_exit.is_previous or disruption.reason == "TerminationByKubelet":
        return False
    exit_time = container_exit.termination.finished_at
    is_killed = container_exit.termination.exit_code in EXTERNAL_KILL_CODES
    return bool(exit_time and disruption.since and exit_time < disruption.since and not is_killed)


def _classify_disruption(disruption: Condition, *, is_node_ready: bool) -> Cause:
    if disruption.reason == "DeletionByTaintManager":
        return causes.NODE_DRAINED if is_node_ready else causes.NODE_LOST
    if disruption.reason == "TerminationByKubelet":
        if "shutdown" in disruption.message:
            return causes.NODE_LOST
        return causes.PREEMPTED if "reempt" in disruption.message else causes.EVICTED
    default = causes.PREEMPTED if disruption.reason.startswith("Preemption") else causes.UNKNOWN
    return _CAUSE_BY_DISRUPTION_REASON.get(disruption.reason, default)


def _apply_exit(run: FailedRun, snapshot: Snapshot, pod: Pod, container_exit: ContainerExit) -> FailedRun:
    termination, error = container_exit.termination, None
    run = replace(
        run,
        exit=container_exit,
        time=termination.finished_at or run.time,
        start_time=termination.started_at or (None if run.has_pod_survived else run.start_time),
    )
    if termination.reason in START_ERROR_REASONS:
        return replace(run, has_started=False)
    if termination.is_oom_kill:
        cause = causes.OUT_OF_MEMORY
    elif termination.reason == "ContainerStatusUnknown":
        # The kubelet invents this exit, with code 137, for a container that it cannot find.
        cause = causes.UNKNOWN
    elif termination.reason == "Unknown" and termination.exit_code == 255:
        # containerd's record of a container that was running when the node went down.
        cause = causes.NODE_LOST
    else:
        results = snapshot.get_derived(LogResults)
        log_result = results.find_result(pod, container_exit)
        if termination.exit_code in EXTERNAL_KILL_CODES:
            error = find_error_before_kill(log_result, is_rank=bool(run.gang))
        else:
            error = find_process_error(results, container_exit, log_result)
        if log_result and (error or not log_result.error):
            run = replace(run, is_log_read=not log_result.read_failure, log_failure=log_result.read_failure)
        cause = causes.CAUSES.get_cause(error.cause) if error else classify_exit_code(termination.exit_code)
    return replace(run, cause=cause, error=error)


def is_killed_externally(run: FailedRun) -> bool:
    return run.exit is not None and run.exit.termination.exit_code in EXTERNAL_KILL_CODES


def classify_exit_code(exit_code: int) -> Cause:
    return causes.KILLED_BY_SIGNAL if exit_code - 128 in SIGNAL_NAMES else causes.NONZERO_EXIT
