"""A job waits for a Slurm node, which waits for its worker, its Kubernetes node or its scaler."""

from gpustall.collectors.slurm_queue import causes
from gpustall.domain.findings import Finding
from gpustall.domain.links import BLAMED, FindingMatcher, Join, Link, needs_action


def _is_about_jobs(finding: Finding) -> bool:
    return finding.objects[0].startswith("SlurmJob/")


def _blocks_scaling(finding: Finding) -> bool:
    return needs_action(finding) and finding.cause.name not in ("null_reads_as_zero", "value_metric_type")


_ANY = FindingMatcher("slurm_queue")
_JOBS = FindingMatcher("slurm_queue", where=_is_about_jobs)
_NODES = FindingMatcher("slurm_queue", where=lambda finding: not _is_about_jobs(finding))
_BROKEN_NODES = FindingMatcher(
    "slurm_queue", where=lambda finding: not _is_about_jobs(finding) and needs_action(finding)
)
_JOBS_NEEDING_NODES = FindingMatcher("slurm_queue", tuple(cause.name for cause in causes.NEED_MORE_NODES))
_SAME_NODESET = Join(lambda finding: finding.related_workloads, lambda finding: finding.workloads)
_WORKER_CANNOT_RUN = ("admission", "scheduling")

LINKS = (
    Link(_JOBS, _BROKEN_NODES, BLAMED, priority=5),
    Link(_NODES, FindingMatcher("capacity"), BLAMED, priority=4),
    *(Link(_ANY, FindingMatcher(collector), BLAMED, priority=3) for collector in _WORKER_CANNOT_RUN),
    Link(_JOBS_NEEDING_NODES, FindingMatcher("keda", where=_blocks_scaling), _SAME_NODESET, priority=2),
    Link(_JOBS_NEEDING_NODES, FindingMatcher("creation", where=needs_action), _SAME_NODESET, priority=2),
    Link(_NODES, FindingMatcher("slinky"), BLAMED, priority=1),
    Link(_JOBS, _NODES, BLAMED),
)
