"""The jobs that hold resources: whether each ends, and what remains of the nodes if some never do."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from gpustall.analysis.outlook import Ending, Holder, Lifetime
from gpustall.collectors.slurm_queue.degraded import subtract_drained_resources
from gpustall.collectors.slurm_queue.notation import expand_host_list, parse_tres
from gpustall.collectors.slurm_queue.quota_records import JOBS
from gpustall.collectors.slurm_queue.records import DrainedTres, Number, SlurmJob, SlurmNode
from gpustall.collectors.slurm_queue.sizing import build_request

GPUS = "gres/gpu"
# A job without a time limit ends with its script. One that has run for longer than this may be a service.
UNLIMITED_JOB_SECONDS = 86400
# OverTimeLimit lets a job run past its end time, possibly without a limit.
_MAX_OVERRUN_SECONDS = 3600


def get_lifetime(job: SlurmJob, now: float) -> Lifetime:
    start_time, end_time = job.start_time.value or None, job.end_time.value or None
    if "SUSPENDED" in job.job_state:
        return Lifetime(Ending.UNKNOWN, "suspended", start_time)
    if job.time_limit.infinite:
        # Its end time is a placeholder, one year after its start.
        is_old = start_time is not None and now - start_time > UNLIMITED_JOB_SECONDS
        return Lifetime(Ending.UNKNOWN if is_old else Ending.CAN_END, "no time limit", start_time)
    is_overdue = end_time is not None and now - end_time > _MAX_OVERRUN_SECONDS
    return Lifetime(Ending.UNKNOWN if is_overdue else Ending.CAN_END, "", start_time, end_time)


def get_allocation(job: SlurmJob) -> dict[str, int]:
    """Returns the TRES that the running `job` holds. Slurm lists its GPUs only if AccountingStorageTRES has them."""
    tres = parse_tres(job.tres_alloc_str or job.tres_req_str)
    node_count = tres.get("node") or job.node_count.value or 1
    gpus = tres.get(GPUS) or build_request(job).count_gpus(node_count)
    return {**tres, "node": node_count, GPUS: gpus, JOBS: 1}


def to_amounts(counts: Mapping[str, float]) -> dict[str, int]:
    """Returns `counts` in thousandths, the unit of `Amounts`."""
    return {resource: int(count * 1000) for resource, count in counts.items()}


def build_holder(job: SlurmJob, now: float) -> Holder:
    return Holder(f"job {job.display_id}", to_amounts(get_allocation(job)), get_lifetime(job, now))


def merge_holders(holders: Iterable[Holder]) -> list[Holder]:
    """Returns one holder for each ending, so that a prediction's cost does not depend on the number of jobs."""
    totals: dict[Ending, Counter[str]] = defaultdict(Counter)
    for holder in holders:
        totals[holder.lifetime.ending].update(holder.amounts)
    return [Holder("", amounts, Lifetime(ending)) for ending, amounts in totals.items()]


class NodeHolders:
    """The running and suspended jobs, by node."""

    def __init__(self, jobs: Sequence[SlurmJob], now: float) -> None:
        self._jobs, self._now = jobs, now

    @functools.cached_property
    def _by_node(self) -> Mapping[str, list[tuple[SlurmJob, Holder]]]:
        by_node = defaultdict(list)
        for job in self._jobs:
            entry = job, build_holder(job, self._now)
            for name in expand_host_list(job.nodes):
                by_node[name].append(entry)
        return by_node

    def list_holders(self, nodes: Iterable[SlurmNode]) -> list[Holder]:
        return list({job.job_id: holder for node in nodes for job, holder in self._by_node.get(node.name, ())}.values())

    def get_job_names(self, nodes: Iterable[SlurmNode]) -> dict[int, str]:
        return {job.job_id: job.display_id for node in nodes for job, _ in self._by_node.get(node.name, ())}

    def subtract_uncertain_holders(self, node: SlurmNode) -> SlurmNode | None:
        """Returns `node` without the resources of the jobs that may never end, or None if they leave it unusable."""
        allocated_amounts: Counter[str] = Counter()
        for job, holder in self._by_node.get(node.name, ()):
            if holder.lifetime.ending is not Ending.CAN_END:
                if "none" in job.shared:
                    return None
                node_count = holder.amounts["node"]
                allocated_amounts.update(
                    {name: -(-holder.amounts.get(name, 0) // node_count) for name in (GPUS, "cpu", "mem")}
                )
        if not allocated_amounts:
            return node
        if 0 < node.cpus <= allocated_amounts["cpu"] or 0 < node.real_memory <= allocated_amounts["mem"]:
            return None
        drained = (DrainedTres(name, count=Number(set=True, number=count)) for name, count in allocated_amounts.items())
        remaining = subtract_drained_resources(replace(node, drained_tres=(*(node.drained_tres or ()), *drained)))
        return replace(remaining, drained_tres=None)
