"""Queries that distinguish a healthy state from an unreadable source and from a component that is not installed."""

from copy import replace
from dataclasses import dataclass

from tools.dashboards.promql import SCOPE, aggregate_over_step, build_constant, join_with_or, select_series
from tools.dashboards.stages import STAGES

NOT_READ, UNKNOWN, OK, WARNING, CRITICAL = range(-2, 3)
UP = f"up{{{SCOPE}}}"


@dataclass(frozen=True)
class SourceHealth:
    """The collectors and sources that a value depends on, as regular expressions."""

    collectors: str
    # Without one of these, the component is not installed, even if the collector reads pods for it.
    sources: str = ".+"
    # Further sources that must not fail.
    dependencies: str = ""
    # How long an exporter that has disappeared is still expected.
    retention: str = "1d"
    # A further query whose series mean that data is missing.
    missing_data_query: str = ""

    @property
    def sources_up_query(self) -> str:
        return f"{self._select_up(self.sources)} == 1"

    def select_unreachable_exporters(self, up: str = UP) -> str:
        return f"({self._last_seen_query} and on (cluster, job, instance) {up} == 0)"

    def select_missing_jobs(self) -> str:
        return f"({self._last_seen_query} unless on (cluster, job) {select_series('build_info')})"

    def guard_value(self, value: str, *, none_is_zero: bool = False) -> str:
        """Returns a query with exactly one series: `value` while its sources are up, otherwise UNKNOWN or NOT_READ."""
        return join_with_or(
            build_constant(UNKNOWN, self._select_failures()),
            f"(({value}) and on () {self.sources_up_query})",
            build_constant(0 if none_is_zero else UNKNOWN, self.sources_up_query),
            *self._build_fallback_queries(),
        )

    def guard_fault_count(self, count: str, *, none_is_zero: bool = False) -> str:
        """Returns a query like `guard_value`, except that a `count` above 0 is still shown while a source fails."""
        return join_with_or(f"({count}) > 0", self.guard_value(count, none_is_zero=none_is_zero))

    def build_state_query(self, *, per_step: bool = False) -> str:
        """Returns a query for the worst finding's severity, or with `per_step` for the worst in each step.

        A failing source replaces only OK.
        """

        def select_findings(severity: str) -> str:
            findings = select_series("findings", f'collector=~"{self.collectors}", severity="{severity}"')
            return aggregate_over_step("max", findings) if per_step else findings

        return join_with_or(
            build_constant(CRITICAL, select_findings("critical")),
            build_constant(WARNING, select_findings("warning")),
            build_constant(UNKNOWN, self._select_failures(per_step=per_step)),
            build_constant(OK, self.sources_up_query),
            *self._build_fallback_queries(),
        )

    def _select_failures(self, *, per_step: bool = False) -> str:
        """Returns a query that has series if a replica cannot read a source or be scraped, or a job has no exporter."""
        # An error in a collector's own code is reported as the source `diagnosis`.
        needed, up = self._select_up("|".join(filter(None, (self.sources, self.dependencies, "diagnosis")))), UP
        if per_step:
            needed, up = aggregate_over_step("min", needed), aggregate_over_step("min", up)
        return join_with_or(
            f"{needed} == 0",
            self.select_unreachable_exporters(up),
            self.select_missing_jobs(),
            *filter(None, [self.missing_data_query]),
        )

    @property
    def _last_seen_query(self) -> str:
        return f"last_over_time({self._select_up(self.sources)}[{self.retention}])"

    def _select_up(self, sources: str) -> str:
        # With --kube.namespace, a source is named like pods/team-a.
        return select_series("collector_up", f'collector=~"{self.collectors}", source=~"({sources})(/.+)?"')

    def _build_fallback_queries(self) -> tuple[str, str]:
        return build_constant(NOT_READ, select_series("build_info")), f"vector({UNKNOWN})"


def match_collectors_except(*names: str) -> str:
    return "|".join(name for stage in STAGES.values() for name in stage.collectors if name not in names)


_NVIDIA_CAPACITY = select_series("node_capacity_gpus", 'resource=~"nvidia.com/.+"')
_NVIDIA_NODES = f"({_NVIDIA_CAPACITY} > 0 or {select_series('node_dra_driver_info')})"
UNPROBED_NODES = (
    f"(({_NVIDIA_NODES} and on (cluster, node) {select_series('node_ready_since_timestamp_seconds')})"
    f" unless on (cluster, node) {select_series('nvml_healthy')})"
)
# In a cluster that runs probes, every Ready node with NVIDIA GPUs should have a result.
_PROBED_CLUSTERS = select_series("collector_source_state", 'source=~"nvml(/.+)?"')

SLURM_JOBS = SourceHealth("slurm", "jobs")
SLURM_NODES = SourceHealth("slurm", "nodes")
SCALERS = SourceHealth("keda", "scaledobjects.keda.sh", ".+")
NODESETS = SourceHealth("slinky", "nodesets.slinky.slurm.net", ".+")
WAITING_PODS = SourceHealth("scheduling", "pods", ".+")
PODGROUPS = SourceHealth("volcano", "podgroups.scheduling.volcano.sh", "pods|nodes|queues.scheduling.volcano.sh")
VOLCANO_LOG = SourceHealth("volcano", "scheduler-log")
ADMISSION = SourceHealth("admission", "pods", ".+")
# There is a series for each node, which is too many to query for a whole day.
PROBES = SourceHealth(
    "nvml", "nvml", retention="1h", missing_data_query=f"({UNPROBED_NODES} and on (cluster) {_PROBED_CLUSTERS})"
)
CAPACITY = SourceHealth("capacity", "nodes")
SCALE_IN = SourceHealth("scale_in", "pods", ".+")

# These stages count as read only through certain sources. For the others, any source of their collectors is enough.
_MAIN_SOURCES = {
    "autoscaler": SourceHealth("", f"{SCALERS.sources}|{NODESETS.sources}|events", ".+"),
    "scheduler": SourceHealth("", f"{WAITING_PODS.sources}|{VOLCANO_LOG.sources}", ".+"),
    "admission": ADMISSION,
    "driver": SourceHealth("", "nvml|nodes", retention=PROBES.retention, missing_data_query=PROBES.missing_data_query),
    "scale_in": SCALE_IN,
}
STAGE_HEALTH = {
    name: replace(_MAIN_SOURCES.get(name, SourceHealth("")), collectors="|".join(stage.collectors))
    for name, stage in STAGES.items()
}
