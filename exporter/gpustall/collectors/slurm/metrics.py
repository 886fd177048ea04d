"""The Slurm collector's families. The normalised ones are declared with Slurm's name table."""

from gpustall.core.metrics import Metrics
from gpustall.domain.slurm_names.normalised import CLUSTER_LABEL, NORMALISED

METRICS = Metrics()
PROBLEM = METRICS.gauge(
    "gpustall_slurm_problem", "1 for each cause that keeps slurmctld's metrics from being read.", CLUSTER_LABEL, "cause"
)
METRICS.extend(NORMALISED.values())
