"""The diagnosed queue: each pending job with its diagnosis, and each partition's demand."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gpustall.analysis.outlook import rank_outlook
from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.classification import JobDiagnosis, diagnose_job, find_backlog_diagnosis
from gpustall.collectors.slurm_queue.decoding import Listing
from gpustall.collectors.slurm_queue.failed_jobs import convert_failure
from gpustall.collectors.slurm_queue.nodes import group_nodes_by_partition
from gpustall.collectors.slurm_queue.notation import count_tasks
from gpustall.collectors.slurm_queue.prediction import Predictor
from gpustall.collectors.slurm_queue.quota_records import Quotas
from gpustall.collectors.slurm_queue.quotas import QuotaLedger
from gpustall.collectors.slurm_queue.records import Number, Partition, SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.sizing import JobRequest, Pool, build_request
from gpustall.domain.findings import Outlook
from gpustall.domain.slurm_cluster import JobState


class PendingJob(NamedTuple):
    job: SlurmJob
    request: JobRequest
    diagnosis: JobDiagnosis
    tasks: int
    # Physical GPUs, so that a MIG slice is a fraction.
    gpus_per_task: float
    # The job's eligible time if that has passed, otherwise its submit time.
    since: float
    # The start time that Slurm has planned. For an array, that of its next task.
    start_estimate: float | None = None

    def select_task(self, task_id: int) -> PendingJob:
        """Returns one waiting task of an array. Slurm's estimate applies only to the first."""
        job = replace(self.job, array_task_string="", array_task_id=Number(set=True, number=task_id))
        is_next = re.match(rf"{task_id}\b", self.job.array_task_string)
        return self._replace(job=job, tasks=1, start_estimate=self.start_estimate if is_next else None)


class _StartableJob(NamedTuple):
    pending: PendingJob
    tasks: int
    # The tasks for which to add nodes now. They are fewer than `tasks` if the job's limits are unknown.
    step_tasks: int


class Demand(NamedTuple):
    """A partition's demand for more nodes, with its current size and usage."""

    jobs: int
    nodes: int
    gpus: float
    largest_job_nodes: int
    running_jobs: int
    size: int
    # True if `nodes` and `gpus` are for only some of the jobs, because their limits are unknown.
    is_estimate: bool


@dataclass(frozen=True, eq=False)
class Queue:
    time: float
    pending: Sequence[PendingJob]
    partitions: Sequence[str]
    states: Mapping[str, JobState]
    # Empty unless every job, node and partition was read.
    demand: Mapping[str, Demand]
    predictor: Predictor

    @functools.cached_property
    def never_starting_job_ids(self) -> frozenset[str]:
        """The ids of the jobs whose dependency can never be satisfied."""
        cause = causes.DEPENDENCY_NEVER_SATISFIED
        return frozenset(
            str(pending_job.job.job_id) for pending_job in self.pending if pending_job.diagnosis.cause is cause
        )


def build_queue(
    jobs: Listing[SlurmJob],
    nodes: Listing[SlurmNode] | None,
    partitions: Listing[Partition] | None,
    quotas: Quotas | None = None,
) -> Queue:
    pools = _build_pools(jobs.items, nodes, partitions)
    by_name = {node.name: node for node in nodes.items} if nodes else {}
    pending = []
    for job in sorted((job for job in jobs.items if job.is_pending), key=lambda job: job.job_id):
        request = build_request(job)
        diagnosis = diagnose_job(job, request, [pools[name] for name in job.partitions], by_name, jobs.time)
        gpus = diagnosis.pool.count_physical_gpus(request)
        eligible = job.eligible_time.value
        since = eligible if 0 < eligible <= jobs.time else min(job.submit_time.value or jobs.time, jobs.time)
        pending.append(PendingJob(job, request, diagnosis, count_tasks(job.array_task_string), gpus, since))
    busy_pools = {entry.diagnosis.pool for entry in pending if entry.diagnosis.cause is causes.PARTITION_BUSY}
    for index, entry in enumerate(pending):
        if backlog_diagnosis := find_backlog_diagnosis(entry.job, entry.diagnosis, busy_pools):
            pending[index] = entry._replace(diagnosis=backlog_diagnosis)
    is_complete = all(listing and not listing.skipped for listing in (jobs, nodes, partitions))
    demand = _compute_demand(jobs.items, pending, list(pools.values()), quotas) if is_complete else {}
    # The demand comes first: it has its own rules for limits, and more nodes do not help a job that waits for one.
    predictor = Predictor(jobs, pools, by_name, quotas)
    pending = _propagate_component_outlooks([_add_prediction(entry, predictor) for entry in pending])
    return Queue(jobs.time, pending, sorted(pools), _build_job_states(jobs.items), demand, predictor)


def _add_prediction(pending: PendingJob, predictor: Predictor) -> PendingJob:
    diagnosis = predictor.predict(pending.job, pending.request, pending.diagnosis)
    is_expected_to_start = diagnosis.effective_outlook in (Outlook.QUEUED, Outlook.DELIBERATE)
    estimate = predictor.find_start_estimate(pending.job, diagnosis) if is_expected_to_start else None
    return pending._replace(diagnosis=diagnosis, start_estimate=estimate)


def _propagate_component_outlooks(pending: list[PendingJob]) -> list[PendingJob]:
    """Gives the queued components of a heterogeneous job, which start together, the worst outlook among them."""
    blockers: dict[int, list[PendingJob]] = defaultdict(list)
    for entry in pending:
        if entry.job.het_job_id.value and entry.diagnosis.effective_outlook in (Outlook.STUCK, Outlook.UNKNOWN):
            blockers[entry.job.het_job_id.value].append(entry)
    for index, entry in enumerate(pending):
        if entry.job.het_job_id.value in blockers and entry.diagnosis.effective_outlook is Outlook.QUEUED:
            worst = min(
                blockers[entry.job.het_job_id.value], key=lambda other: rank_outlook(other.diagnosis.effective_outlook)
            )
            # A pool that can grow may be scaling up for that component.
            if not (worst.diagnosis.pool.can_grow and worst.diagnosis.cause in causes.NEED_MORE_NODES):
                detail = f"It starts together with {worst.job.display_id}, whose cause is {worst.diagnosis.cause.name}."
                diagnosis = JobDiagnosis(
                    causes.DEFERRED, entry.diagnosis.pool, detail, outlook=worst.diagnosis.effective_outlook
                )
                pending[index] = entry._replace(diagnosis=diagnosis, start_estimate=None)
    return pending


def _build_pools(
    jobs: Iterable[SlurmJob], nodes: Listing[SlurmNode] | None, partitions: Listing[Partition] | None
) -> dict[str, Pool]:
    partitions_by_name = {partition.name: partition for partition in partitions.items} if partitions else {}
    members = group_nodes_by_partition(nodes.items if nodes else ())
    names = {*partitions_by_name, *members, *(name for job in jobs if job.is_pending for name in job.partitions)}
    # A partition that neither list mentions may be hidden, so it is unknown and not empty.
    return {
        name: Pool(
            name,
            partitions_by_name.get(name),
            members[name] if nodes and (name in partitions_by_name or name in members) else None,
        )
        for name in names
    }


def _build_job_states(jobs: Iterable[SlurmJob]) -> dict[str, JobState]:
    states = {}
    for job in jobs:
        state = states[str(job.job_id)] = JobState(
            job.job_id, next(iter(job.job_state), ""), job.partition, convert_failure(job)
        )
        states[job.display_id] = state
    return states


def _compute_demand(
    jobs: Iterable[SlurmJob], pending: Iterable[PendingJob], pools: Sequence[Pool], quotas: Quotas | None
) -> dict[str, Demand]:
    running = [job for job in jobs if job.holds_resources]
    started_tasks = Counter(job.array_job_id.value for job in running)
    startable: dict[Pool, list[_StartableJob]] = defaultdict(list)
    ledger = QuotaLedger(quotas, pools, running)
    # The largest job goes first: if it were left out, it could still block the smaller ones with a higher priority.
    for pending_job in sorted(filter(_needs_more_nodes, pending), key=_count_needed_nodes, reverse=True):
        array, throttle = pending_job.job.array_job_id.value, pending_job.job.array_max_tasks.value
        tasks = max(0, min(pending_job.tasks, throttle - started_tasks[array])) if throttle else pending_job.tasks
        tasks = ledger.admit_tasks(
            pending_job.job,
            pending_job.diagnosis.pool.name,
            tasks,
            node_count=_count_needed_nodes(pending_job),
            gpu_count=pending_job.request.count_gpus(_count_needed_nodes(pending_job)),
        )
        started_tasks[array] += tasks
        if tasks:
            step_tasks = ledger.count_step_tasks(pending_job.job, pending_job.diagnosis.pool.name, tasks)
            startable[pending_job.diagnosis.pool].append(_StartableJob(pending_job, tasks, step_tasks))
    running_job_counts = Counter(job.partition for job in running)
    return {
        pool.name: _compute_pool_demand(pool, startable[pool], running_job_counts[pool.name])
        for pool in pools
        if pool.partition
    }


def _count_needed_nodes(pending: PendingJob) -> int:
    return pending.diagnosis.pool.get_fit(pending.request).needed


def _needs_more_nodes(pending: PendingJob) -> bool:
    """Returns whether adding nodes would start the job.

    A new node is neither among the job's required nodes nor in its reservation.
    """
    job = pending.job
    is_pinned_to_nodes = bool(job.required_nodes) and pending.diagnosis.cause is not causes.PARTITION_TOO_SMALL
    return pending.diagnosis.cause in causes.NEED_MORE_NODES and not is_pinned_to_nodes and not job.resv_name


def _compute_pool_demand(pool: Pool, startable: Sequence[_StartableJob], running: int) -> Demand:
    fits = [(pool.get_fit(job.pending.request), job.step_tasks) for job in startable if job.step_tasks]
    largest = max((fit.needed for fit, _ in fits), default=0)
    # An empty partition's node size is unknown, so its initial demand is the largest job's node count.
    filled = math.ceil(round(math.fsum(fit.share * tasks for fit, tasks in fits), 6))
    return Demand(
        jobs=sum(job.tasks for job in startable),
        nodes=max(largest, filled),
        gpus=sum(job.pending.gpus_per_task * job.step_tasks for job in startable),
        largest_job_nodes=largest,
        running_jobs=running,
        size=pool.size,
        is_estimate=any(job.step_tasks < job.tasks for job in startable),
    )
