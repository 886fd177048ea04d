"""Builds one problem for the jobs of each partition and cause, and one for the nodes that share a reason."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpustall.collectors.slurm_queue import causes, metrics, remedies
from gpustall.collectors.slurm_queue.degraded import describe_drained_resources
from gpustall.collectors.slurm_queue.nodes import (
    find_node_cause,
    get_node_reason,
    is_busy,
    is_dynamic,
    is_scaled_in,
    is_stopped_by_admin,
    is_usable,
)
from gpustall.collectors.slurm_queue.notation import expand_host_list, is_truncated
from gpustall.collectors.slurm_queue.queue import PendingJob, Queue
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.collectors.slurm_queue.sizing import Pool
from gpustall.collectors.slurm_queue.workers import Workers
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import escape_unprintable, format_count, format_duration, format_list
from gpustall.domain.findings import Cause, Outlook, Severity
from gpustall.domain.gpu_activity import GpuActivity
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import format_job_reference, format_node_reference, format_partition_reference

# How long jobs may wait for a pool that can grow before that needs attention.
SCALE_UP_SECONDS = 900
MAX_LISTED_ITEMS = 10
# A job list that is this much older than the diagnosis comes from a file that was saved at another time.
_OUTDATED_SECONDS = 600

JOB_EXPLANATIONS = {
    causes.PARTITION_BUSY: "its nodes are busy",
    causes.NOT_EVALUATED: "the scheduler has not yet looked at the request",
    causes.NODES_UNAVAILABLE: "too many of its nodes are down or drained",
    causes.PARTITION_TOO_SMALL: "it has too few nodes",
    causes.REQUIRED_NODE_UNAVAILABLE: "a node that was requested by name is unavailable",
    causes.REQUEST_CANNOT_FIT: "the request exceeds a limit or fits no node",
    causes.NOT_PERMITTED: "the account, QOS or group is not permitted",
    causes.DEPENDENCY_NEVER_SATISFIED: "a dependency can never be satisfied",
    causes.HELD_AFTER_FAILURE: "of a hold that Slurm set after a failure",
    causes.QUOTA_REACHED: "a user, account or QOS limit is reached",
    causes.BUDGET_EXHAUSTED: "the budget of the account or QOS is spent",
    causes.OTHER_RESOURCE: "licenses or other cluster-wide resources are in use",
    causes.HELD: "of a hold by the owner or an administrator",
    causes.DEFERRED: "of a dependency, a start time or an array throttle",
    causes.PARTITION_CLOSED: "the partition is down or inactive",
    causes.RESERVATION: "of a reservation",
    causes.UNKNOWN: "of a reason that gpustall does not know",
}
_EXPLANATIONS_BY_OUTLOOK = {
    (causes.DEFERRED, Outlook.STUCK): "another component of the heterogeneous job cannot start",
    (causes.DEFERRED, Outlook.UNKNOWN): "another component of the heterogeneous job waits",
    (causes.QUOTA_REACHED, Outlook.STUCK): "the request alone exceeds a user, account or QOS limit",
    (causes.PARTITION_BUSY, Outlook.UNKNOWN): "its nodes are not free for the request",
}
_NODE_STATE_TEXTS = {
    causes.NODE_CONFIG_MISMATCH: "out of service because the hardware and the configuration differ",
    causes.UNEXPECTED_REBOOT: "down after an unexpected reboot",
    causes.SLURMD_ERROR: "drained after an error in slurmd",
    causes.NODE_LAUNCH_FAILING: "down because the cloud did not launch an instance",
    causes.INSTANCE_FAILED: "out of service because the cloud instance failed",
    causes.GPUS_MISSING: "drained because GPUs are missing",
    causes.KILL_TASK_FAILED: "drained because a job could not be killed",
    causes.PROLOG_EPILOG_FAILED: "drained because a prolog or epilog failed",
    causes.NODE_DEGRADED: "degraded, with some resources drained",
    causes.RESUME_TIMEOUT: "down after failing to boot",
    causes.NOT_RESPONDING: "not responding",
    causes.DRAINED_BY_OPERATOR: "drained by Slinky's operator",
    causes.DRAINED_BY_ADMIN: "drained",
    causes.DOWN_BY_ADMIN: "down",
    causes.MAINTENANCE: "in maintenance",
    causes.REBOOTING: "waiting to reboot",
    causes.POWER_SAVING: "in power saving",
    causes.UNKNOWN: "out of service",
}


def _format_names(names: Iterable[object]) -> str:
    return format_list(names, MAX_LISTED_ITEMS)


def _get_severity(outlook: Outlook) -> Severity:
    return Severity.WARNING if outlook in (Outlook.STUCK, Outlook.UNKNOWN) else Severity.INFO


def is_outdated(queue: Queue, now: float) -> bool:
    return now - queue.time > _OUTDATED_SECONDS


def build_job_problems(
    queue: Queue, workers: Workers, cluster: str, *, is_outdated: bool = False, activity: GpuActivity | None = None
) -> list[Problem]:
    groups: dict[tuple[Pool, Cause, Outlook], list[PendingJob]] = defaultdict(list)
    for pending in queue.pending:
        groups[pending.diagnosis.pool, pending.diagnosis.cause, pending.diagnosis.effective_outlook].append(pending)
    return [
        build_job_problem(jobs, queue, workers, cluster, is_outdated=is_outdated, activity=activity)
        for jobs in groups.values()
    ]


def build_job_problem(
    jobs: Sequence[PendingJob],
    queue: Queue,
    workers: Workers,
    cluster: str,
    *,
    is_outdated: bool,
    activity: GpuActivity | None = None,
) -> Problem:
    """Returns the problem of `jobs`, which have the same partition, cause and outlook."""
    pool, cause, outlook = jobs[0].diagnosis.pool, jobs[0].diagnosis.cause, jobs[0].diagnosis.effective_outlook
    tasks, since = sum(pending.tasks for pending in jobs), min(pending.since for pending in jobs)
    gpus = {
        format_job_reference(pending.job.job_id): pending.tasks * pending.gpus_per_task
        for pending in jobs
        if pending.gpus_per_task
    }
    awaited_nodes = _list_awaited_nodes(pool, cause, jobs)
    nodesets = (
        workers.get_pool_nodesets(pool, {pending.request for pending in jobs})
        if cause in causes.NEED_MORE_NODES
        else set()
    )
    default_outlook = causes.OUTLOOKS.get(cause, Outlook.STUCK)
    subject = format_partition_reference(pool.name) + ("" if outlook is default_outlook else f"/{outlook}")
    explanation = _EXPLANATIONS_BY_OUTLOOK.get((cause, outlook), JOB_EXPLANATIONS[cause])
    # A queue whose end is not known is still no fault.
    severity = _get_severity(default_outlook if outlook is Outlook.UNKNOWN else outlook)
    may_be_scaling = queue.time - since < SCALE_UP_SECONDS
    if cause is causes.NODES_UNAVAILABLE and _is_blocked_only_by_scale_in(pool, jobs, awaited_nodes):
        explanation = "its workers are scaled in"
        if may_be_scaling:
            outlook, severity = Outlook.QUEUED, Severity.INFO
    elif cause is causes.PARTITION_TOO_SMALL and may_be_scaling and pool.can_grow:
        severity = Severity.INFO
    gpu_text = f" for {format_count(sum(gpus.values()), 'GPU')}" if gpus else ""
    labels = {
        "slurm_cluster": cluster,
        "partition": escape_unprintable(pool.name),
        "cause": cause.name,
        "outlook": outlook.value,
    }
    return Problem(
        cause=cause,
        severity=severity,
        outlook=outlook,
        summary=f"{format_count(tasks, 'job waits', 'jobs wait')}{gpu_text} in Slurm partition {pool.name} because "
        f"{explanation}.",
        since=since,
        subject=subject,
        count=tasks,
        objects=[
            *(format_job_reference(pending.job.job_id) for pending in jobs),
            format_partition_reference(pool.name),
        ],
        evidence=[
            *_iter_job_evidence(jobs, awaited_nodes, queue),
            *_iter_timing_evidence(jobs, queue, is_outdated, activity),
        ],
        steps=list(remedies.build_job_steps(cause, pool.name, jobs, awaited_nodes)),
        suspected=all(pending.diagnosis.suspected for pending in jobs),
        related_workloads=frozenset(nodesets),
        blames=frozenset(
            [
                *(format_node_reference(node.name) for node in awaited_nodes),
                *map(PODS.reference, workers.list_unready_pods(nodesets)),
            ]
        ),
        requested_gpus=gpus,
        series=[
            metrics.PENDING_JOBS.sample(tasks, **labels),
            metrics.PENDING_GPUS.sample(sum(gpus.values()), **labels),
        ],
    )


def _list_awaited_nodes(pool: Pool, cause: Cause, jobs: Sequence[PendingJob]) -> list[SlurmNode]:
    if cause is causes.NODES_UNAVAILABLE:
        suitable_nodes = pool.list_suitable_nodes(pending.request for pending in jobs)
        nodes = [node for node in suitable_nodes if not is_usable(node) or node.drained_tres]
    elif cause is causes.REQUIRED_NODE_UNAVAILABLE:
        required = {
            name for text in {pending.job.required_nodes for pending in jobs} for name in expand_host_list(text)
        }
        nodes = [node for node in pool.nodes or () if node.name in required and find_node_cause(node)]
    elif cause is causes.HELD_AFTER_FAILURE and any(pending.job.state_description for pending in jobs):
        nodes = [node for node in pool.nodes or () if node.reason.startswith("Prolog error")]
    else:
        return []
    return sorted(nodes, key=lambda node: node.name)


def _is_blocked_only_by_scale_in(pool: Pool, jobs: Sequence[PendingJob], awaited_nodes: Sequence[SlurmNode]) -> bool:
    """Returns whether every job could start if the scaled-in workers were restored."""
    scaled_in = sum(map(is_scaled_in, awaited_nodes))
    return (
        all((fit := pool.get_fit(pending.request)).usable + scaled_in >= fit.needed for pending in jobs)
        and scaled_in > 0
    )


def _iter_job_evidence(jobs: Sequence[PendingJob], awaited_nodes: Sequence[SlurmNode], queue: Queue) -> Iterator[str]:
    job_ids_by_reason = defaultdict(list)
    for pending in jobs:
        job_ids_by_reason[pending.job.state_reason, _describe_job(pending, queue)].append(pending.job.display_id)
    for (reason, detail), ids in list(job_ids_by_reason.items())[:MAX_LISTED_ITEMS]:
        subject = "Job" if len(ids) == 1 else "Each of jobs"
        yield f"{subject} {_format_names(ids)} has the reason {reason[:100] or 'None'}. {detail}".rstrip()
    if arrays := [pending for pending in jobs if pending.job.array_task_string]:
        sizes = (
            f"{array.job.job_id} ({'at least ' * is_truncated(array.job.array_task_string)}{array.tasks:,})"
            for array in arrays
        )
        yield f"Arrays, with their waiting tasks: {_format_names(sizes)}."
    for reason, count in Counter(map(get_node_reason, awaited_nodes)).most_common(MAX_LISTED_ITEMS):
        nodes = [node for node in awaited_nodes if get_node_reason(node) == reason]
        is_degraded = all(find_node_cause(node) is causes.NODE_DEGRADED for node in nodes)
        names, state = _format_names(node.name for node in nodes), "degraded" if is_degraded else "unavailable"
        yield f"{names} {'is' if count == 1 else 'are'} {state}: {reason[:300] or 'Slurm gives no reason'}"
    if any(pending.diagnosis.suspected for pending in jobs):
        yield "The partition or its nodes were not read, and Slurm's reason alone can mislead. Add `sinfo --json`."


def _iter_timing_evidence(
    jobs: Sequence[PendingJob], queue: Queue, is_outdated: bool, activity: GpuActivity | None
) -> Iterator[str]:
    if estimates := [(pending.start_estimate, pending) for pending in jobs if pending.start_estimate]:
        start_time, first = min(estimates, key=lambda estimate: estimate[0])
        name = f"{'the next task of ' * (first.tasks > 1)}job {first.job.display_id}"
        yield (
            f"Slurm estimates that {name} starts at {format_rfc3339(start_time)}, "
            f"in {format_duration(start_time - queue.time)}."
        )
    if jobs[0].diagnosis.cause in (causes.PARTITION_BUSY, causes.NOT_EVALUATED):
        requests = [pending.request for pending in jobs]
        yield from queue.predictor.describe_holders(jobs[0].diagnosis.pool, requests, activity)
    if is_outdated:
        yield format_outdated_note(queue)


def format_outdated_note(queue: Queue) -> str:
    return f"The job list is from {format_rfc3339(queue.time)}, so the wait may have ended since."


def _describe_job(pending: PendingJob, queue: Queue) -> str:
    job, detail = pending.job, pending.diagnosis.detail
    if job.state_reason.startswith("QOS") and job.qos and "QOS " not in detail:
        return f"Its QOS is {job.qos[:200]}. {detail}"
    if detail:
        return detail
    if len(job.partitions) > 1 and pending.diagnosis.cause is causes.PARTITION_BUSY:
        return f"It was submitted to {job.partition[:200]}, and the reason can be another partition's."
    if not (dependency := job.dependency[:200]):
        return ""
    never_starting_ids = [
        job_id for job_id in re.findall(r":([0-9]+)", dependency) if job_id in queue.never_starting_job_ids
    ]
    return f"It depends on {dependency}." + (
        f" Job {never_starting_ids[0]} can never start as it is." if never_starting_ids else ""
    )


def build_node_problems(nodes: Iterable[SlurmNode], workers: Workers, *, has_pending_jobs: bool) -> list[Problem]:
    groups: dict[tuple[Cause, str], list[SlurmNode]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.name):
        cause = find_node_cause(node)
        # A pool that has shrunk because it has no work is healthy.
        if cause and (has_pending_jobs or not (cause is causes.POWER_SAVING or is_scaled_in(node))):
            # A worker has a finding of its own, because its cause can lie with its pod or its Kubernetes node. Only
            # Slurm's data decides that, so that the id is the same whether or not pods can be read.
            is_worker = is_dynamic(node) and not is_scaled_in(node)
            reason = get_node_reason(node)
            if cause is causes.NODE_CONFIG_MISMATCH:
                # Nodes of one model report slightly different amounts of memory.
                reason = re.sub("reported:[0-9]+", "", reason)
            groups[cause, format_node_reference(node.name) if is_worker else reason].append(node)
    return [_build_node_problem(cause, subject, group, workers) for (cause, subject), group in groups.items()]


def _build_node_problem(cause: Cause, subject: str, nodes: Sequence[SlurmNode], workers: Workers) -> Problem:
    first, default_outlook = nodes[0], causes.OUTLOOKS.get(cause, Outlook.STUCK)
    outlook = Outlook.DELIBERATE if is_stopped_by_admin(first, cause) else default_outlook
    # One worker's pod or Kubernetes node does not explain the other nodes of a group.
    pod = workers.pods.get(first.name) if len(nodes) == 1 else None
    subject_text = f"Slurm node {first.name} is" if len(nodes) == 1 else f"{len(nodes):,} Slurm nodes are"
    state_text = "scaled in" if is_scaled_in(first) else _NODE_STATE_TEXTS[cause]
    evidence = [
        f"{node.name} is {'+'.join(sorted(node.state))}. Its partitions: {_format_names(node.partitions) or 'none'}."
        for node in nodes[:MAX_LISTED_ITEMS]
    ]
    evidence += [
        f"Drained on {node.name}: {describe_drained_resources(node)}."
        for node in nodes[:MAX_LISTED_ITEMS]
        if node.drained_tres
    ]
    host, reason = pod.node if pod else "", get_node_reason(first)
    if pod:
        evidence.append(
            f"Its worker is pod {pod.namespace}/{pod.name}, on {f'node {host}' if host else 'no node yet'}."
        )
    loses_gpus = workers.are_current and default_outlook is not Outlook.DELIBERATE and cause is not causes.NODE_DEGRADED
    idle_pods = (workers.pods.get(node.name) for node in nodes if loses_gpus and not is_busy(node))
    return Problem(
        cause=cause,
        severity=_get_severity(outlook),
        outlook=outlook,
        summary=f'{subject_text} {state_text}: "{reason[:300]}".' if reason else f"{subject_text} {state_text}.",
        since=min(filter(None, (node.reason_changed_at.value for node in nodes)), default=None),
        node=host,
        subject=subject,
        id_scope=("", "", "", "", "", subject),
        count=len(nodes),
        objects=[format_node_reference(node.name) for node in nodes],
        evidence=evidence,
        steps=list(remedies.build_node_steps(cause, nodes, pod)),
        related_nodes=frozenset(node.name for node in nodes),
        blames=frozenset([PODS.reference(pod), f"Node//{host}"] if pod else ()),
        idle_pods=[idle_pod for idle_pod in idle_pods if idle_pod and idle_pod.node],
    )
