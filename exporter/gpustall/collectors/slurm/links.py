"""Links drained nodes to the jobs that wait beside them, and slurmctld's failure to the scalers that query it."""

from gpustall.collectors.slurm import causes
from gpustall.domain.links import ANYWHERE, BLAMED, SLURM_METRICS, FindingMatcher, Link

_JOBS = FindingMatcher("slurm", (causes.JOBS_BESIDE_IDLE_NODES.name,))

_NO_METRICS = FindingMatcher(
    "slurm",
    tuple(cause.name for cause in (causes.CONTROLLER_DOWN, causes.SCRAPE_CRASHES_CONTROLLER, causes.METRICS_DISABLED)),
)
_SLURM_TRIGGERS = FindingMatcher(
    "keda",
    ("query_empty", "trigger_error", "fallback", "hpa_failing"),
    lambda finding: SLURM_METRICS in finding.blames,
)

LINKS = (
    Link(_JOBS, FindingMatcher("slurm", (causes.NODES_DRAINED.name,)), BLAMED),
    Link(_SLURM_TRIGGERS, _NO_METRICS, ANYWHERE, priority=-2),
)
