"""Decides whether the QOS and association limits and budgets let a job start once other jobs have ended."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from gpustall.analysis.outlook import Ending, Holder, format_holders, predict_outlook, rank_outlook
from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.classification import JobDiagnosis
from gpustall.collectors.slurm_queue.holders import GPUS, build_holder, get_allocation, merge_holders, to_amounts
from gpustall.collectors.slurm_queue.quota_records import JOBS, Quotas, Scope
from gpustall.collectors.slurm_queue.quotas import Limit, QuotaLedger, get_requested_tres
from gpustall.collectors.slurm_queue.records import SlurmJob
from gpustall.collectors.slurm_queue.sizing import JobRequest, Pool
from gpustall.core.text import format_list
from gpustall.domain.findings import Outlook

# A job's reason can lag behind the end of another job by a scheduling cycle.
_REASON_LAG_SECONDS = 120
_RESOURCES_BY_WORD = {"GRES": GPUS, "Cpu": "cpu", "CPU": "cpu", "Mem": "mem", "Node": "node", "Billing": "billing"}
_LIMIT_REASON = re.compile("(?:Assoc|QOS)?(?:Grp|Max)(?!PoweredUp)(GRES|Cpu|CPU|Mem|Node|Billing|Jobs)?")
_LIMIT_NAMES = {
    Scope.GROUP: ("GrpTRES", "GrpJobs"),
    Scope.ACCOUNT: ("MaxTRESPerAccount", "MaxJobsPerAccount"),
    Scope.USER: ("MaxTRESPerUser", "MaxJobsPerUser"),
    Scope.JOB: ("MaxTRESPerJob", ""),
}


class _HolderGroup:
    def __init__(self) -> None:
        self.holders: list[Holder] = []
        self._descriptions: dict[str, str] = {}

    @functools.cached_property
    def totals(self) -> list[Holder]:
        return merge_holders(self.holders)

    def describe(self, resource: str, now: float) -> str:
        if resource not in self._descriptions:
            text = format_holders(self.holders, resource, now)
            self._descriptions[resource] = text and f"The limit is used by {text}."
        return self._descriptions[resource]


class LimitPredictor:
    def __init__(
        self, jobs: Sequence[SlurmJob], pools: Mapping[str, Pool], quotas: Quotas | None, now: float, is_complete: bool
    ) -> None:
        """`is_complete` is False if some records of the job list were skipped."""
        self._pools, self._quotas, self._now, self._is_complete = pools, quotas or Quotas(), now, is_complete
        self._ledger = QuotaLedger(quotas, pools.values(), ())
        self._jobs = jobs

    @functools.cached_property
    def _groups(self) -> defaultdict[Hashable, _HolderGroup]:
        """The running jobs under each limit, and those of each submitter."""
        groups: defaultdict[Hashable, _HolderGroup] = defaultdict(_HolderGroup)
        for job in (job for job in self._jobs if job.holds_resources):
            holder = build_holder(job, self._now)
            limit_keys = {limit[:2] for limit in self._ledger.list_limits(job, job.partition)}
            for key in (*limit_keys, _get_submitter_key(job, job.partition)):
                groups[key].holders.append(holder)
        return groups

    @functools.cached_property
    def _used_scopes(self) -> set[tuple[Hashable, str]]:
        """The (scope, resource) pairs that running or just ended jobs use. The empty resource stands for any."""
        used_scopes: set[tuple[Hashable, str]] = set()
        for job in self._jobs:
            has_just_ended = "COMPLETING" in job.job_state or job.end_time.value > self._now - _REASON_LAG_SECONDS
            if job.holds_resources or has_just_ended:
                # Without an allocation in its record, a job may hold anything.
                has_gres = not job.tres_alloc_str or "gres/" in job.tres_alloc_str or get_allocation(job)[GPUS]
                scopes = ("all", ("association", job.association_id), *self._list_qos_scopes(job, [job.partition]))
                used_scopes.update(itertools.product(scopes, ("", GPUS) if has_gres else ("",)))
        return used_scopes

    def _list_qos_scopes(self, job: SlurmJob, partitions: Sequence[str]) -> list[Hashable]:
        """Returns the QOS of `job` and of `partitions`. Partitions that were not read may all share one."""
        records = (pool.partition if (pool := self._pools.get(name)) else None for name in partitions)
        names = [record.qos.assigned if record else None for record in records]
        return [("qos", job.qos), *(("qos", name) for name in names if name != "")]

    def predict(self, job: SlurmJob, request: JobRequest, diagnosis: JobDiagnosis) -> JobDiagnosis:
        """Returns `diagnosis` with the outlook that the limits give. Its cause changes if one is exceeded for good."""
        if diagnosis.cause is causes.BUDGET_EXHAUSTED:
            return self._predict_budget(job, diagnosis)
        node_count = diagnosis.pool.get_fit(request).needed
        requested = get_requested_tres(job, node_count, request.count_gpus(node_count))
        is_limited = diagnosis.cause is causes.QUOTA_REACHED
        results = (
            result
            for limit in self._ledger.list_limits(job, diagnosis.pool.name)
            if limit.applies and (result := self._check_limit(limit, requested, diagnosis, is_limited))
        )
        worst = min(results, key=lambda result: rank_outlook(result.effective_outlook), default=None)
        if worst is None:
            return self._predict_unknown_limit(job, requested, diagnosis) if is_limited else diagnosis
        return worst if is_limited or worst.outlook is not Outlook.QUEUED else diagnosis

    def _check_limit(
        self, limit: Limit, requested: Mapping[str, int], diagnosis: JobDiagnosis, is_limited: bool
    ) -> JobDiagnosis | None:
        """Returns None if the request fits `limit` now. `is_limited` is whether Slurm's reason names any limit."""
        resource, group = limit.resource, self._groups[None if limit.scope is Scope.JOB else limit[:2]]
        amount = requested.get(resource, 0)
        prediction = predict_outlook(
            to_amounts({resource: amount}), to_amounts({resource: limit.maximum}), group.totals
        )
        if not prediction.resource:
            return None
        owner = f"QOS {limit.owner[0]}" if isinstance(limit.owner, tuple) else f"association {limit.owner}"
        value = f"{limit.maximum:.0f}" if resource == JOBS else f"{resource}={limit.maximum:.0f}"
        name = f"{_LIMIT_NAMES[limit.scope][resource == JOBS]} of {owner} is {value}"
        if not prediction.is_over_limit:
            detail = f"{name}. {group.describe(resource, self._now)}"
            return diagnosis._replace(outlook=prediction.outlook, detail=detail)
        detail = f"{name}, and the job alone needs {amount}."
        if not (is_limited or self._quotas.is_enforced):
            return diagnosis._replace(outlook=Outlook.UNKNOWN, detail=f"{detail} It is unknown if limits are enforced.")
        cause = causes.REQUEST_CANNOT_FIT if limit.scope is Scope.JOB else causes.QUOTA_REACHED
        return diagnosis._replace(cause=cause, outlook=Outlook.STUCK, detail=detail)

    def _predict_unknown_limit(
        self, job: SlurmJob, requested: Mapping[str, int], diagnosis: JobDiagnosis
    ) -> JobDiagnosis:
        """Infers the outlook from the running jobs, for a limit whose value was not read."""
        if (match := _LIMIT_REASON.match(job.state_reason)) is None:
            return diagnosis._replace(outlook=Outlook.UNKNOWN)
        resource = JOBS if match[1] == "Jobs" else _RESOURCES_BY_WORD.get(match[1], "")
        if not self._is_limit_in_use(job, resource):
            detail = "No running job counts against that limit, so the job exceeds it alone."
            return diagnosis._replace(outlook=Outlook.STUCK, detail=detail)
        # The limit is at least what the same submitter's jobs hold now.
        group = self._groups[_get_submitter_key(job, diagnosis.pool.name)]
        released = sum(
            total.amounts.get(resource, 0) for total in group.totals if total.lifetime.ending is Ending.CAN_END
        )
        is_comparable = job.association_id and "RunMin" not in job.state_reason
        if is_comparable and 0 < to_amounts(requested).get(resource, 0) <= released:
            return diagnosis._replace(detail=group.describe(resource, self._now))
        detail = "The limit's value is not known, so the job may exceed it alone."
        return diagnosis._replace(outlook=Outlook.UNKNOWN, detail=detail)

    def _predict_budget(self, job: SlurmJob, diagnosis: JobDiagnosis) -> JobDiagnosis:
        budgets = format_list(self._ledger.describe_budgets(job, diagnosis.pool.name))
        detail = f"Its budgets, in minutes: {budgets}." if budgets else ""
        if not self._is_limit_in_use(job, GPUS if "GRES" in job.state_reason else ""):
            return diagnosis._replace(detail=f"{detail} No running job has minutes to return.".lstrip())
        detail += " Running jobs that end before their time limit may leave enough minutes."
        return diagnosis._replace(outlook=Outlook.UNKNOWN, detail=detail.lstrip())

    def _is_limit_in_use(self, job: SlurmJob, resource: str) -> bool:
        """Returns whether a running job may count against the limit that the reason of `job` names."""
        scopes: list[Hashable] = ["all"]
        if job.state_reason.startswith("AssocMax"):
            scopes = [("association", job.association_id)]
        elif not job.state_reason.startswith("Assoc") and job.qos:
            scopes = [*self._list_qos_scopes(job, job.partitions), ("qos", "")]
        key = GPUS if resource == GPUS else ""
        return not self._is_complete or any((scope, key) in self._used_scopes for scope in scopes)


def _get_submitter_key(job: SlurmJob, partition: str) -> Hashable:
    return "submitter", job.association_id, job.qos, partition
