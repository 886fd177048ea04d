"""Narrows the findings about groups of pending jobs to one job, for `why`."""

from collections.abc import Collection, Sequence
from copy import replace

from gpustall.collectors.slurm_queue import causes, problems
from gpustall.collectors.slurm_queue.slots import QUEUE
from gpustall.collectors.slurm_queue.workers import Workers
from gpustall.domain.findings import Finding, Outlook
from gpustall.domain.gpu_activity import GPU_ACTIVITY
from gpustall.domain.links import needs_action
from gpustall.domain.slurm_cluster import format_job_reference
from gpustall.domain.snapshot import Snapshot

_NARROWED_FIELDS = ("summary", "since", "count", "objects", "evidence", "steps", "requested_gpus", "suspected")


def narrow_job_findings(
    findings: Sequence[Finding], job_ids: Collection[int], name: str, snapshot: Snapshot
) -> Sequence[Finding]:
    """Returns `findings`, in which those about the pending `job_ids` describe no other job.

    `name` is the id as the user wrote it. If that is one task of an array, the array counts as one job.
    """
    if (queue := snapshot.get(QUEUE)) is None:
        return findings
    is_one_task = name.partition("_")[2].isdigit()
    jobs_by_reference = {
        format_job_reference(pending.job.job_id): pending.select_task(int(name.partition("_")[2]))
        if is_one_task and pending.job.array_task_string
        else pending
        for pending in queue.pending
        if pending.job.job_id in job_ids
    }

    def narrow_finding(finding: Finding) -> Finding | None:
        jobs = [
            pending
            for reference in finding.objects
            if (pending := jobs_by_reference.get(reference)) and pending.diagnosis.cause is finding.cause
        ]
        if not jobs:
            return finding
        if len(job_ids) > 1 and _is_inherited(finding):
            return None
        is_outdated = problems.format_outdated_note(queue) in finding.evidence
        problem = problems.build_job_problem(
            jobs, queue, Workers({}, {}), "", is_outdated=is_outdated, activity=snapshot.get_detail(GPU_ACTIVITY)
        )
        return replace(
            finding,
            **{field: getattr(problem, field) for field in _NARROWED_FIELDS},
            caused_by=_find_parent_id(finding, problem.blames, findings),
            waiting_gpus=sum(problem.requested_gpus.values()),
        )

    return list(filter(None, map(narrow_finding, findings)))


def _is_inherited(finding: Finding) -> bool:
    """Returns whether `finding` only says that another component of a heterogeneous job does not start."""
    return finding.cause is causes.DEFERRED and finding.outlook is not Outlook.DELIBERATE


def _find_parent_id(finding: Finding, awaited_nodes: frozenset[str], findings: Sequence[Finding]) -> str | None:
    """Returns `finding.caused_by`, unless that is about nodes for which only the group's other jobs wait."""
    node_findings = [
        other
        for other in findings
        if other.cause.collector == causes.UNKNOWN.collector and other.objects[0].startswith("SlurmNode/")
    ]
    if all(other.id != finding.caused_by for other in node_findings):
        return finding.caused_by
    candidates = [other for other in node_findings if not awaited_nodes.isdisjoint(other.objects)]
    parent = min(candidates, key=lambda other: (other.id != finding.caused_by, not needs_action(other)), default=None)
    return parent.id if parent else None
