"""The slots for each endpoint's last body, from slurmctld or from files, and for its current failure."""

from collections.abc import Mapping, Sequence

from gpustall.collectors.slurm.counters import SchedulerCounters
from gpustall.collectors.slurm.parsing import MetricsBody, unescape_label
from gpustall.collectors.slurm.responses import EndpointFailure
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.core.sources import Source, SourceState
from gpustall.domain.demand import PARTITION_DEMAND, PartitionDemand
from gpustall.domain.slurm_names import ENDPOINTS
from gpustall.domain.slurm_names.native import PARTITIONS, SCHEDULER
from gpustall.domain.snapshot import Slot, Snapshot

BODY: Mapping[str, Slot[MetricsBody]] = {endpoint: Slot(f"slurm {endpoint}") for endpoint in ENDPOINTS}
FAILURE: Mapping[str, Slot[EndpointFailure | None]] = {
    endpoint: Slot(f"slurm {endpoint} failure") for endpoint in ENDPOINTS
}
COUNTER_TOTALS: Slot[Mapping[str, int]] = Slot("slurm scheduler counters")
# The addresses at which a controller is in control, if there are several.
CONFLICTING_URLS: Slot[Sequence[str]] = Slot("slurm controllers in control")


def get_usable_bodies(snapshot: Snapshot) -> dict[str, MetricsBody]:
    return {endpoint: body for endpoint, slot in BODY.items() if (body := snapshot.get(slot))}


def get_current_failures(snapshot: Snapshot) -> dict[str, EndpointFailure]:
    return {endpoint: failure for endpoint, slot in FAILURE.items() if (failure := snapshot.get_latest(slot))}


class EndpointRecorder:
    """Owns the endpoints' sources, and writes each outcome to its source and its slots."""

    def __init__(self, snapshot: Snapshot, settings: SlurmSettings, max_age: float) -> None:
        self.snapshot = snapshot
        self.sources = {name: Source(name, snapshot.clock, max_age, title=f"slurm {name}") for name in ENDPOINTS}
        self._counters = SchedulerCounters()
        for endpoint, source in self.sources.items():
            if not settings.urls or endpoint not in settings.endpoints:
                source.state = SourceState.NOT_CONFIGURED
                source.detail = (
                    f"{endpoint} is not in --slurm.endpoints" if settings.urls else "pass --slurm.url to read it"
                )

    def record_outcome(self, endpoint: str, outcome: MetricsBody | EndpointFailure) -> None:
        source = self.sources[endpoint]
        if isinstance(outcome, EndpointFailure):
            self.snapshot.put(FAILURE[endpoint], outcome, source)
            source.record_failure(outcome.state, outcome.detail)
            return
        self.snapshot.put(FAILURE[endpoint], None, source)
        self.snapshot.put(BODY[endpoint], outcome, source)
        source.record_success()
        for line in outcome.skipped:
            source.record_skipped_item(f"not a valid sample of /metrics/{endpoint}: {line}")
        if endpoint == SCHEDULER:
            self._counters.update(outcome)
            self.snapshot.put(COUNTER_TOTALS, dict(self._counters.totals), source)
        if endpoint == PARTITIONS:
            self.snapshot.put(PARTITION_DEMAND, _compute_demand(outcome), source)


def _compute_demand(body: MetricsBody) -> Mapping[str, PartitionDemand]:
    suffixes = ("jobs_pending", "jobs_hold", "jobs_running", "jobs_min_job_nodes_nohold", "nodes")
    families = [body.families.get(f"slurm_partition_{suffix}", {}) for suffix in suffixes]
    pending, held_jobs, running, largest, nodes = families
    return {
        unescape_label(key): PartitionDemand(
            max(0, pending[key] - held_jobs[key]), running[key], largest[key], nodes[key]
        )
        for key in pending
        if all(key in family for family in families)
    }
