"""Decides whether waiting helps each pending job, and reads Slurm's estimate of its start.

Slurm's reason names only the first blocker, so a job that seems to queue is checked against every other.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from gpustall.analysis.idle_holders import describe_idle_jobs
from gpustall.analysis.outlook import Ending, decide_outlook, format_holders, rank_outlook
from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.classification import UNEVALUATED_SECONDS, JobDiagnosis, diagnose_in_partition
from gpustall.collectors.slurm_queue.decoding import Listing
from gpustall.collectors.slurm_queue.holders import GPUS, NodeHolders, get_lifetime
from gpustall.collectors.slurm_queue.limit_outlook import LimitPredictor
from gpustall.collectors.slurm_queue.nodes import find_node_cause, is_busy, is_reserved, is_usable
from gpustall.collectors.slurm_queue.notation import expand_host_list
from gpustall.collectors.slurm_queue.quota_records import Quotas
from gpustall.collectors.slurm_queue.records import SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.sizing import JobRequest, Pool
from gpustall.core.text import format_list
from gpustall.domain.findings import Outlook
from gpustall.domain.gpu_activity import GpuActivity

# Slurm reports an estimate that has passed as the current time.
_MIN_ESTIMATE_SECONDS = 30
# The backfill scheduler assumes that a job without a time limit runs for a year.
_MAX_ESTIMATE_SECONDS = 180 * 86400
# An estimate is stale if the scheduler has not evaluated the job for this long.
_MAX_ESTIMATE_AGE_SECONDS = 3600
_QUEUEING_CAUSES = (causes.PARTITION_BUSY, causes.NOT_EVALUATED, causes.QUOTA_REACHED, causes.OTHER_RESOURCE)
_ACTIVE_STATES = frozenset({"PLANNED", "POWERING_UP", "POWERING_DOWN", "REBOOT_REQUESTED", "REBOOT_ISSUED", "RESERVED"})
_LICENSE_NAME = re.compile(r"(?:^|[,;|])([^,;|:*=]+)")


class Predictor:
    """Predictions for the pending jobs of one listing."""

    def __init__(
        self, jobs: Listing[SlurmJob], pools: Mapping[str, Pool], nodes: Mapping[str, SlurmNode], quotas: Quotas | None
    ) -> None:
        self._pools, self._nodes, self._now = pools, nodes, jobs.time
        self._running = [job for job in jobs.items if job.holds_resources]
        self._holders = NodeHolders(self._running, jobs.time)
        self._limits = LimitPredictor(jobs.items, pools, quotas, jobs.time, not jobs.skipped)
        placeholders = (job.end_time.value for job in self._running if job.time_limit.infinite)
        self._max_estimate = min([jobs.time + _MAX_ESTIMATE_SECONDS, *(end for end in placeholders if end > jobs.time)])
        self._derived_pools: dict[tuple[Pool, str], Pool] = {}

    def _get_derived_pool(self, pool: Pool, kind: str, convert: Callable[[SlurmNode], SlurmNode | None]) -> Pool:
        """Returns the pool of the nodes that `convert` returns for those of `pool`. `kind` identifies `convert`."""
        if (pool, kind) not in self._derived_pools:
            nodes = list(filter(None, map(convert, pool.nodes or ())))
            self._derived_pools[pool, kind] = pool if nodes == pool.nodes else Pool(pool.name, None, nodes)
        return self._derived_pools[pool, kind]

    def find_start_estimate(self, job: SlurmJob, diagnosis: JobDiagnosis) -> float | None:
        """Returns the start time that Slurm's scheduler has planned for `job`, unless it is stale or a placeholder."""
        is_planned = diagnosis.cause in (causes.PARTITION_BUSY, causes.RESERVATION) or job.state_reason == "BeginTime"
        is_stale = (
            job.state_reason != "BeginTime"
            and 0 < job.last_sched_evaluation.value < self._now - _MAX_ESTIMATE_AGE_SECONDS
        )
        is_in_range = self._now + _MIN_ESTIMATE_SECONDS < job.start_time.value < self._max_estimate
        return job.start_time.value if is_planned and is_in_range and not is_stale else None

    def predict(self, job: SlurmJob, request: JobRequest, diagnosis: JobDiagnosis) -> JobDiagnosis:
        """Returns `diagnosis` with its outlook, or the diagnosis of a further blocker that does not end."""
        if diagnosis.cause is causes.BUDGET_EXHAUSTED:
            return self._limits.predict(job, request, diagnosis)
        if diagnosis.cause is causes.NODES_UNAVAILABLE and diagnosis.pool.nodes:
            restored_pool = self._get_derived_pool(diagnosis.pool, "restored", _restore_restarting_node)
            if restored_pool is not diagnosis.pool and _can_run(job, request, restored_pool):
                detail = f"{diagnosis.detail} Enough of the others are rebooting or powering down, and may return."
                return diagnosis._replace(outlook=Outlook.UNKNOWN, detail=detail)
        if diagnosis.cause not in _QUEUEING_CAUSES:
            return diagnosis
        other_pools = (pool for name in job.partitions if (pool := self._pools[name]) is not diagnosis.pool)
        pools = (diagnosis.pool, *(pool for pool in other_pools if not pool.partition or pool.partition.starts_jobs))
        return max(
            (self._predict_in_pool(job, request, diagnosis._replace(pool=pool)) for pool in pools),
            key=lambda result: rank_outlook(result.effective_outlook),
        )

    def _predict_in_pool(self, job: SlurmJob, request: JobRequest, diagnosis: JobDiagnosis) -> JobDiagnosis:
        pool, results = diagnosis.pool, [self._limits.predict(job, request, diagnosis)]
        if pool.nodes is not None:
            fit = diagnose_in_partition(job, request, pool, self._nodes, causes.PARTITION_BUSY, False)
            if fit.cause is causes.PARTITION_BUSY:
                results.append(self._predict_nodes(job, request, diagnosis))
            elif not (pool.can_grow and fit.cause in causes.NEED_MORE_NODES):
                # A pool that can grow does so once this is the job's only blocker.
                results.append(fit)
        if job.state_reason == "Licenses" and not self._are_licenses_released(job):
            detail = "No running job that will end holds one of its licenses."
            results.append(diagnosis._replace(outlook=Outlook.UNKNOWN, detail=detail))
        return min(results, key=lambda result: rank_outlook(result.effective_outlook))

    def _predict_nodes(self, job: SlurmJob, request: JobRequest, diagnosis: JobDiagnosis) -> JobDiagnosis:
        """Returns the outlook of a job that fits the nodes in service if they are empty and not reserved."""
        if self.find_start_estimate(job, diagnosis):
            return diagnosis
        certain_pool = self._get_derived_pool(diagnosis.pool, "certain", self._holders.subtract_uncertain_holders)
        if not job.resv_name:
            certain_pool = self._get_derived_pool(certain_pool, "unreserved", _drop_reserved_node)
        outlook = decide_outlook(lambda ending: ending is Ending.UNKNOWN or _can_run(job, request, certain_pool))
        if outlook is not Outlook.QUEUED:
            detail = "It needs resources that are reserved, or held by jobs that may never end."
            return diagnosis._replace(outlook=outlook, detail=detail)
        has_waited = 0 < job.eligible_time.value < self._now - UNEVALUATED_SECONDS
        if job.state_reason in ("Resources", "Priority") and has_waited and not job.het_job_id.value:
            active_pool = self._get_derived_pool(diagnosis.pool, "active", _drop_inactive_node)
            if not active_pool.get_fit(request.limit_to_nodes(1, request.features)).suitable:
                detail = "None of the nodes that suit it is in use, and Slurm has not planned its start."
                return diagnosis._replace(outlook=Outlook.UNKNOWN, detail=detail)
        return diagnosis

    @functools.cached_property
    def _released_licenses(self) -> set[str]:
        ending_jobs = (job for job in self._running if get_lifetime(job, self._now).ending is Ending.CAN_END)
        return {name for job in ending_jobs for name in _LICENSE_NAME.findall(job.licenses)}

    def _are_licenses_released(self, job: SlurmJob) -> bool:
        # Directories saved by earlier releases lack the field.
        return not job.licenses or not self._released_licenses.isdisjoint(_LICENSE_NAME.findall(job.licenses))

    def describe_holders(self, pool: Pool, requests: Sequence[JobRequest], activity: GpuActivity | None) -> list[str]:
        """Returns evidence on the jobs and reservations that occupy the nodes of `pool` that suit `requests`."""
        nodes = pool.list_suitable_nodes(requests)
        holders = self._holders.list_holders(nodes)
        needs_gpus = any(request.min_gpus_per_node for request in requests)
        lines: list[str] = []
        for resource, noun in ((GPUS, "GPUs"), ("cpu", "CPUs"))[not needs_gpus :]:
            if not lines and (text := format_holders(holders, resource, self._now)):
                lines.append(f"The {noun} are held by {text}.")
        if needs_gpus and activity:
            lines += describe_idle_jobs(activity, self._holders.get_job_names(nodes))
        if reserved_names := sorted(node.name for node in nodes if is_reserved(node)):
            lines.append(f"In a reservation: {format_list(reserved_names)}.")
        return lines


def _drop_reserved_node(node: SlurmNode) -> SlurmNode | None:
    return None if is_reserved(node) else node


def _drop_inactive_node(node: SlurmNode) -> SlurmNode | None:
    return node if is_busy(node) or node.state & _ACTIVE_STATES else None


def _restore_restarting_node(node: SlurmNode) -> SlurmNode:
    is_restarting = not is_usable(node) and find_node_cause(node) in (causes.REBOOTING, causes.POWER_SAVING)
    return replace(node, state=frozenset({"IDLE"})) if is_restarting else node


def _can_run(job: SlurmJob, request: JobRequest, pool: Pool) -> bool:
    fit = pool.get_fit(request)
    required_count = pool.get_subset_fit(job.required_nodes, request).usable
    usable_count = fit.usable - pool.get_subset_fit(job.excluded_nodes, request).usable
    return usable_count >= fit.needed and required_count >= len(expand_host_list(job.required_nodes))
