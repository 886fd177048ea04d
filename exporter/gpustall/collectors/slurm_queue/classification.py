"""Assigns one cause to a pending job, by checking Slurm's reason against the job's partitions."""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from gpustall.collectors.slurm_queue import causes
from gpustall.collectors.slurm_queue.nodes import is_reserved, is_usable
from gpustall.collectors.slurm_queue.notation import expand_host_list
from gpustall.collectors.slurm_queue.records import SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.sizing import JobRequest, Pool
from gpustall.core.text import format_count
from gpustall.domain.findings import Cause, Outlook

# How long a job may have no reason. The scheduler evaluates the entire queue once a minute.
UNEVALUATED_SECONDS = 300
# A requeued job may not start until its old credential has expired, which takes 2 minutes by default.
REQUEUE_DELAY_SECONDS = 150

# The first match applies. Limits have a reason for each resource type, so they are matched by pattern.
_REASONS = (
    ("Priority|Resources", causes.PARTITION_BUSY),
    ("None|Cleaning|FedJobLock|Prolog|SchedDefer|", causes.NOT_EVALUATED),
    ("ReqNodeNotAvail", causes.NODES_UNAVAILABLE),
    ("PartitionConfig|PartitionNodeLimit", causes.PARTITION_TOO_SMALL),
    ("(Bad)?Constraints|MaxMemPerLimit|PartitionTimeLimit", causes.REQUEST_CANNOT_FIT),
    (r"(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+", causes.REQUEST_CANNOT_FIT),
    ("(Account|QOS)NotAllowed|Invalid(Account|QOS)", causes.NOT_PERMITTED),
    ("DependencyNeverSatisfied", causes.DEPENDENCY_NEVER_SATISFIED),
    ("BurstBufferOperation|JobHoldMaxRequeue|Reservation(Deleted|Invalid)", causes.HELD_AFTER_FAILURE),
    (r"(Assoc|QOS)Grp(\w+(?<!Run)Minutes(Limit)?|WallLimit)", causes.BUDGET_EXHAUSTED),
    (r"(Assoc|QOS)\w+|Max\w+Per(User|Account)|AccountingPolicy|MaxPoweredUpNodes", causes.QUOTA_REACHED),
    ("BurstBuffer(Resources|StageIn)|Licenses|MpiPortsBusy|NvidiaImexChannels", causes.OTHER_RESOURCE),
    ("JobHeld(Admin|User)", causes.HELD),
    ("BeginTime|Dependency|JobArrayTaskLimit", causes.DEFERRED),
    ("Partition(Down|Inactive)", causes.PARTITION_CLOSED),
    ("Reservation", causes.RESERVATION),
)
_ANY_REASON = re.compile("|".join(f"(?P<n{index}>{pattern})" for index, (pattern, _) in enumerate(_REASONS)))
# Reasons that depend on the partition. A job in several partitions shows the reason for only one of them.
_PARTITION_SPECIFIC_REASON = re.compile(r"Partition\w+|Priority|Resources|ReqNodeNotAvail|BadConstraints|None")
_CAUSE_PREFERENCE = (
    causes.PARTITION_BUSY,
    causes.NODES_UNAVAILABLE,
    causes.PARTITION_TOO_SMALL,
    causes.REQUIRED_NODE_UNAVAILABLE,
    causes.REQUEST_CANNOT_FIT,
)


class JobDiagnosis(NamedTuple):
    cause: Cause
    pool: Pool
    # A sentence with detail beyond Slurm's reason.
    detail: str = ""
    # The setting for `scontrol update jobid=...` that would let it start.
    fix: str = ""
    # True where the nodes or the partition, which were not read, could show another cause.
    suspected: bool = False
    # None for the cause's default.
    outlook: Outlook | None = None

    @property
    def effective_outlook(self) -> Outlook:
        return self.outlook or causes.OUTLOOKS.get(self.cause, Outlook.STUCK)


def get_default_cause(reason: str) -> Cause:
    match = _ANY_REASON.fullmatch(reason[:100])
    return _REASONS[int(match.lastgroup[1:])][1] if match and match.lastgroup else causes.UNKNOWN


def diagnose_job(
    job: SlurmJob, request: JobRequest, pools: list[Pool], nodes: Mapping[str, SlurmNode], now: float
) -> JobDiagnosis:
    """Returns the diagnosis of the pending `job`. `pools` are its partitions."""
    reason, cause = job.state_reason, get_default_cause(job.state_reason)
    open_pools = [pool for pool in pools if pool.partition is None or pool.partition.starts_jobs]
    pool = (open_pools or pools)[0]
    if cause is causes.HELD and "fail" in job.state_description:
        return JobDiagnosis(causes.HELD_AFTER_FAILURE, pool, "Its launch failed, so Slurm requeued and held it.")
    if "maintenance" in job.state_description:
        return JobDiagnosis(causes.RESERVATION, pool, "It would run into a maintenance reservation.")
    if reason == "BeginTime" and job.restart_cnt and job.eligible_time.value - now <= REQUEUE_DELAY_SECONDS:
        reason, cause = "Resources", causes.PARTITION_BUSY
    if _PARTITION_SPECIFIC_REASON.fullmatch(reason):
        if not open_pools:
            return JobDiagnosis(causes.PARTITION_CLOSED, pool)
        if len(pools) > 1 and all(open_pool.partition for open_pool in open_pools):
            diagnoses = [
                diagnose_in_partition(job, request, open_pool, nodes, causes.PARTITION_BUSY, True)
                for open_pool in open_pools
            ]
            best = min(diagnoses, key=lambda diagnosis: _CAUSE_PREFERENCE.index(diagnosis.cause))
            # Slurm reports BadConstraints only if no partition can run the job.
            return (
                JobDiagnosis(cause, pool)
                if reason == "BadConstraints" and best.cause is causes.PARTITION_BUSY
                else best
            )
        if cause not in (causes.NOT_EVALUATED, causes.PARTITION_CLOSED):
            # A QOS can override a partition's limits, so they are checked only if Slurm's reason implicates them.
            return diagnose_in_partition(job, request, pool, nodes, cause, cause is not causes.PARTITION_BUSY)
    if cause is causes.NOT_EVALUATED and 0 < job.eligible_time.value < now - UNEVALUATED_SECONDS:
        return JobDiagnosis(causes.UNKNOWN, pool, "The scheduler has given it no reason for over 5 minutes.")
    return JobDiagnosis(cause, pool, suspected=len(pools) > 1 and bool(_PARTITION_SPECIFIC_REASON.fullmatch(reason)))


def find_backlog_diagnosis(job: SlurmJob, diagnosis: JobDiagnosis, busy_pools: Container[Pool]) -> JobDiagnosis | None:
    """Returns a diagnosis for a job that has no reason, if others queue in its partition, one of `busy_pools`.

    The scheduler's depth and time limits can keep it from reaching the end of a long queue.
    """
    if diagnosis.cause is causes.UNKNOWN and job.state_reason in ("None", "") and diagnosis.pool in busy_pools:
        return JobDiagnosis(causes.NOT_EVALUATED, diagnosis.pool, "Other jobs are queued in the partition.")
    return None


def diagnose_in_partition(
    job: SlurmJob,
    request: JobRequest,
    pool: Pool,
    nodes: Mapping[str, SlurmNode],
    stated_cause: Cause,
    check_limits: bool,
) -> JobDiagnosis:
    check_limits = check_limits and stated_cause is not causes.NODES_UNAVAILABLE
    if check_limits and (violation := _find_limit_violation(job, request, pool)):
        return violation
    if pool.nodes is None:
        return _diagnose_without_nodes(job, pool, stated_cause)
    if unavailable_names := [
        name for name in expand_host_list(job.required_nodes) if name in nodes and _is_unavailable(nodes[name], job)
    ]:
        return JobDiagnosis(
            causes.REQUIRED_NODE_UNAVAILABLE, pool, f"It requires {', '.join(unavailable_names[:5])}.", "reqnodelist="
        )
    fit = pool.get_fit(request)
    demand_text = f"It needs {format_count(fit.needed, 'node')}"
    supply_text = f"the partition has {format_count(fit.suitable, 'suitable node')}"
    if fit.missing_resource:
        fix = "features=" if fit.missing_resource.startswith("the features") else ""
        return JobDiagnosis(
            causes.REQUEST_CANNOT_FIT, pool, f"No node of the partition has {fit.missing_resource}.", fix
        )
    if request.nodes > 1 and 0 < request.max_nodes < fit.needed:
        detail = f"{demand_text}, and allows itself only {request.max_nodes}."
        return JobDiagnosis(causes.REQUEST_CANNOT_FIT, pool, detail, f"numnodes={fit.needed}")
    if fit.suitable < fit.needed:
        # This includes BadConstraints on a job whose GPUs do not fit yet. Slurm releases it when enough nodes join.
        return JobDiagnosis(causes.PARTITION_TOO_SMALL, pool, f"{demand_text}, and {supply_text}.")
    if stated_cause in (causes.REQUEST_CANNOT_FIT, causes.PARTITION_TOO_SMALL):
        return JobDiagnosis(stated_cause, pool)
    if fit.usable < fit.needed:
        detail = f"{demand_text}, and {supply_text}, with {fit.usable} in service."
        return JobDiagnosis(causes.NODES_UNAVAILABLE, pool, detail)
    excluded = pool.get_subset_fit(job.excluded_nodes, request)
    # With `[a|b]`, the excluded nodes may belong to another alternative than `fit`.
    if fit.usable - excluded.usable < fit.needed and "[" not in request.features:
        detail = f"{demand_text}, and excludes {job.excluded_nodes[:200]}, which leaves too few in service."
        is_too_small = fit.suitable - excluded.suitable < fit.needed
        return JobDiagnosis(causes.PARTITION_TOO_SMALL if is_too_small else causes.NODES_UNAVAILABLE, pool, detail)
    return JobDiagnosis(causes.PARTITION_BUSY, pool)


def _find_limit_violation(job: SlurmJob, request: JobRequest, pool: Pool) -> JobDiagnosis | None:
    if pool.partition is None:
        return None
    max_time, max_nodes = pool.partition.maximums.time.value, pool.partition.maximums.nodes.value
    needed, min_nodes = pool.get_fit(request).needed, pool.partition.minimums.nodes
    if max_time and (job.time_limit.infinite or job.time_limit.value > max_time):
        limit = "unlimited" if job.time_limit.infinite else f"{job.time_limit.value:,} minutes"
        detail = f"Its time limit is {limit}, and the partition's MaxTime is {max_time:,} minutes."
        return JobDiagnosis(causes.REQUEST_CANNOT_FIT, pool, detail, f"timelimit={max_time}")
    if 0 < max_nodes < needed:
        detail = f"It needs {needed} nodes, and the partition's MaxNodes is {max_nodes}."
        return JobDiagnosis(causes.REQUEST_CANNOT_FIT, pool, detail, f"numnodes={max_nodes}")
    if 0 < job.max_nodes.value < min_nodes <= pool.size:
        detail = (
            f"It asks for {format_count(job.max_nodes.value, 'node')}, and the partition's MinNodes is {min_nodes}."
        )
        return JobDiagnosis(causes.REQUEST_CANNOT_FIT, pool, detail, f"numnodes={min_nodes}")
    return None


def _is_unavailable(node: SlurmNode, job: SlurmJob) -> bool:
    return not is_usable(node) or (not job.resv_name and is_reserved(node))


def _diagnose_without_nodes(job: SlurmJob, pool: Pool, stated_cause: Cause) -> JobDiagnosis:
    if stated_cause is causes.NODES_UNAVAILABLE and job.required_nodes:
        detail = f"It requires {job.required_nodes[:200]}."
        return JobDiagnosis(causes.REQUIRED_NODE_UNAVAILABLE, pool, detail, "reqnodelist=")
    if stated_cause is causes.PARTITION_BUSY and "DRAINED" in job.state_description:
        stated_cause = causes.NODES_UNAVAILABLE
    return JobDiagnosis(stated_cause, pool, suspected=job.state_reason != "PartitionTimeLimit")
