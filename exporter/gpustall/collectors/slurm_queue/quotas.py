"""Counts the pending jobs that QOS and association limits would let start, given enough nodes.

Slurm gives a job a limit as its reason only once the running jobs reach it, so it never says how many more may start.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from gpustall.collectors.slurm_queue.notation import parse_tres
from gpustall.collectors.slurm_queue.quota_records import JOBS, Association, Qos, Quotas, Scope
from gpustall.collectors.slurm_queue.records import SlurmJob
from gpustall.collectors.slurm_queue.sizing import Pool

_MAX_ACCOUNT_DEPTH = 100


class Limit(NamedTuple):
    # Identifies the jobs that share the limit.
    owner: Hashable
    scope: Scope
    resource: str
    maximum: float
    # False if a QOS with precedence limits the same resource. The job's usage still counts for other jobs.
    applies: bool


class _Policy(NamedTuple):
    limits: list[Limit]
    # False if the job may have further limits.
    is_complete: bool
    # Such as `gres/gpu=6000 (QOS normal)`.
    budgets: tuple[str, ...] = ()


class _Submitter(NamedTuple):
    """The fields of a job that determine its limits."""

    association_id: int
    qos: str
    partition: str


def get_requested_tres(job: SlurmJob, node_count: int, gpu_count: int) -> dict[str, int]:
    return {**parse_tres(job.tres_req_str), "node": node_count, "gres/gpu": gpu_count, JOBS: 1}


class QuotaLedger:
    """The usage of each limit by the running jobs, and by the pending jobs that `admit_tasks` has counted.

    Each partition's pending jobs are counted separately, so that a partition that cannot grow blocks no other.
    """

    def __init__(self, quotas: Quotas | None, pools: Iterable[Pool], running: Iterable[SlurmJob]) -> None:
        self._quotas = quotas or Quotas()
        self._partition_qos = {pool.name: pool.partition.qos.assigned for pool in pools if pool.partition}
        self._policies: dict[_Submitter, _Policy] = {}
        self._running_usage: Counter[Hashable] = Counter()
        self._admitted_usage: Counter[Hashable] = Counter()
        self._running_counts: Counter[_Submitter] = Counter()
        self._admitted_counts: Counter[_Submitter] = Counter()
        self._step_counts: Counter[_Submitter] = Counter()
        for job in running:
            submitter = _Submitter(job.association_id, job.qos, job.partition)
            self._running_counts[submitter] += 1
            for limit in self._get_policy(submitter).limits:
                usage = 1 if limit.resource == JOBS else parse_tres(job.tres_alloc_str).get(limit.resource, 0)
                self._running_usage[limit[:3]] += usage

    def admit_tasks(self, job: SlurmJob, partition: str, task_count: int, *, node_count: int, gpu_count: int) -> int:
        """Returns how many of the `task_count` tasks of `job` the known limits let start, and records their usage.

        `node_count` and `gpu_count` are for one task.
        """
        submitter = _Submitter(job.association_id, job.qos, partition)
        policy, admitted_count = self._get_policy(submitter), self._admitted_counts[submitter]
        usage = get_requested_tres(job, node_count, gpu_count)
        limits = [limit for limit in policy.limits if usage.get(limit.resource)]
        for limit in (limit for limit in limits if limit.applies):
            if limit.scope is Scope.JOB:
                allowed_count = task_count if usage[limit.resource] <= limit.maximum else 0
            else:
                used = self._running_usage[limit[:3]] + self._admitted_usage[partition, limit[:3]]
                allowed_count = max(0, math.floor((limit.maximum - used) / usage[limit.resource]))
            # The limit may be unenforced, and jobs that share a node use it once. If the job is in fact over the
            # limit, Slurm soon gives that as its reason, which removes it from the demand.
            is_uncertain = not self._quotas.is_enforced or (limit.resource == "node" and limit.scope is not Scope.JOB)
            task_count = min(task_count, max(allowed_count, int(is_uncertain and not admitted_count)))
        self._admitted_counts[submitter] += task_count
        for limit in limits:
            self._admitted_usage[partition, limit[:3]] += task_count * usage[limit.resource]
        return task_count

    def count_step_tasks(self, job: SlurmJob, partition: str, task_count: int) -> int:
        """Returns for how many of the `task_count` admitted tasks of `job` to add nodes now.

        If a submitter may have unknown limits, that is as many tasks in all as already run, and at least one.
        """
        submitter = _Submitter(job.association_id, job.qos, partition)
        # The components of a heterogeneous job start together, so only the first takes part in a step.
        if self._get_policy(submitter).is_complete or job.het_job_offset.value:
            return task_count
        task_count = min(task_count, max(1, self._running_counts[submitter]) - self._step_counts[submitter])
        self._step_counts[submitter] += task_count
        return task_count

    def list_limits(self, job: SlurmJob, partition: str) -> list[Limit]:
        return self._get_policy(_Submitter(job.association_id, job.qos, partition)).limits

    def describe_budgets(self, job: SlurmJob, partition: str) -> tuple[str, ...]:
        return self._get_policy(_Submitter(job.association_id, job.qos, partition)).budgets

    def _get_policy(self, submitter: _Submitter) -> _Policy:
        if submitter not in self._policies:
            # Without accounting, jobs have no QOS.
            has_no_limits = not submitter.qos or self._quotas.is_enforced is False
            self._policies[submitter] = _Policy([], True) if has_no_limits else self._build_policy(submitter)
        return self._policies[submitter]

    def _build_policy(self, submitter: _Submitter) -> _Policy:
        names = list(dict.fromkeys(filter(None, (self._partition_qos.get(submitter.partition), submitter.qos))))
        if self._quotas.qos.get(submitter.qos, Qos()).overrides_partition:
            names.reverse()
        qos_by_name = {name: self._quotas.qos[name] for name in names if name in self._quotas.qos}
        ancestry = dict(self._iter_ancestry(submitter.association_id))
        # Without the association, its id stands for the user and the account, which can only undercount their usage.
        own_association = ancestry.get(submitter.association_id)
        owners = {
            Scope.USER: own_association.user_index if own_association else -submitter.association_id,
            Scope.ACCOUNT: (own_association and own_association.parent_id) or submitter.association_id,
        }
        limits: list[Limit] = []
        overridden: set[tuple[Scope, str]] = set()
        for name, qos in qos_by_name.items():
            for scope, maximums in qos.limits.items():
                for resource, maximum in maximums.items():
                    owner = name, owners.get(scope)
                    limits.append(Limit(owner, scope, resource, maximum, (scope, resource) not in overridden))
                    overridden.add((scope, resource))
        if (Scope.ACCOUNT, JOBS) in overridden:
            overridden.add((Scope.USER, JOBS))
        factor = next((qos.limit_factor for qos in qos_by_name.values() if qos.limit_factor != 1), 1)
        for association_id, association in ancestry.items():
            for scope, maximums in association.limits.items():
                # slurmdbd has already copied an account's other limits to its users.
                if scope is Scope.GROUP or association is own_association:
                    for resource, maximum in maximums.items():
                        scaled = maximum if resource == JOBS else maximum * factor
                        applies = (scope, resource) not in overridden
                        limits.append(Limit(association_id, scope, resource, scaled, applies))
        reaches_root = any(association.parent_id == 0 for association in ancestry.values())
        has_other_limits = any(qos.has_other_limits for qos in qos_by_name.values()) or any(
            association.has_other_limits for association in ancestry.values()
        )
        budgets_by_owner = {f"QOS {name}": qos.budgets for name, qos in qos_by_name.items()} | {
            f"association {association_id}": association.budgets for association_id, association in ancestry.items()
        }
        budgets = tuple(
            f"{resource}={minutes} ({owner})"
            for owner, minutes_by_resource in budgets_by_owner.items()
            for resource, minutes in minutes_by_resource.items()
        )
        return _Policy(limits, reaches_root and len(qos_by_name) == len(names) and not has_other_limits, budgets)

    def _iter_ancestry(self, association_id: int) -> Iterator[tuple[int, Association]]:
        """Yields the association and then each of its parents, as far as they are known."""
        for _ in range(_MAX_ACCOUNT_DEPTH):
            if (association := self._quotas.associations.get(association_id)) is None:
                return
            yield association_id, association
            association_id = association.parent_id or 0
