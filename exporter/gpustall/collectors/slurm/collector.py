"""Serves slurmctld's metrics, and reports why they cannot be read."""

from collections.abc import Iterator, Sequence
from copy import replace

from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.slurm import problems, symptoms
from gpustall.collectors.slurm.causes import CAUSES, NODES_DOWN
from gpustall.collectors.slurm.links import LINKS
from gpustall.collectors.slurm.metrics import METRICS
from gpustall.collectors.slurm.saved import SlurmctldReader
from gpustall.collectors.slurm.series import SlurmSeries
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.collectors.slurm.slots import CONFLICTING_URLS, COUNTER_TOTALS, get_current_failures, get_usable_bodies
from gpustall.core.metrics import MetricsSettings
from gpustall.core.options import Settings, SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.domain.findings import Outlook
from gpustall.domain.nodesets import get_nodeset_key, get_worker_state
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import JOB_STATES, NODE_STATES, SlurmClusterSettings
from gpustall.domain.slurm_names import ENDPOINTS
from gpustall.domain.slurm_names.native import NODES, PARTITIONS
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState

# Jobs wait beside idle nodes until the next scheduling cycle, and nodes are down while they reboot.
SYMPTOM_GRACE_SECONDS = 600


class SlurmCollector(ProblemCollector):
    name = "slurm"
    stage = Stage.SLURM
    needs = "--slurm.url"
    source_name = "slurmctld"
    summary = "Slurm's queue, nodes and scheduler, from slurmctld's own metrics."
    metrics = METRICS
    causes = CAUSES
    links = LINKS
    settings_groups = (SlurmSettings, SlurmClusterSettings)
    endpoints = ENDPOINTS

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        slurm, cluster = settings.get_group(SlurmSettings), settings.get_group(SlurmClusterSettings)
        _validate_settings(slurm, cluster)
        self.slot_reader = SlurmctldReader(snapshot, slurm, cluster)
        self._cluster = escape_unprintable(cluster.cluster)
        self._worker_states: Sequence[str] = ()
        self._series = SlurmSeries(self.cache(), slurm, self._cluster, settings.get_group(MetricsSettings).max_series)

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return bool(settings.get_group(SlurmSettings).urls)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        snapshot, bodies = self.snapshot, get_usable_bodies(self.snapshot)
        yield from self._series.add_to_report(report, bodies, snapshot.get(COUNTER_TOTALS) or {}, now)
        yield from problems.build_failure_problems(failures := get_current_failures(snapshot), self._cluster)
        if conflicting_urls := snapshot.get_latest(CONFLICTING_URLS):
            yield problems.build_conflicting_clusters_problem(conflicting_urls, self._cluster)
        is_paused = bool(failures.keys() & {NODES, PARTITIONS})
        if snapshot.get(NODE_STATES) is None:
            for problem in symptoms.build_node_problems(bodies, self._list_worker_states):
                state = self.timer.check(
                    Grace(SYMPTOM_GRACE_SECONDS, key=problem.id, paused=is_paused, can_clear=False)
                )
                may_be_rebooting = problem.cause is NODES_DOWN and state is not GraceState.ELAPSED
                yield replace(problem, grace=state, outlook=Outlook.UNKNOWN if may_be_rebooting else None)
        if snapshot.get(JOB_STATES) is None:
            grace = Grace(SYMPTOM_GRACE_SECONDS, paused=is_paused, can_clear=True)
            yield from (replace(problem, grace=grace) for problem in symptoms.build_job_problems(bodies))

    def _list_worker_states(self) -> Sequence[str]:
        """Returns the Slurm states of Slinky's live workers, or their last known states if pods cannot be read."""
        if (pods := self.snapshot.objects(PODS)) is not None:
            workers = (pod for group in pods.grouped(get_nodeset_key).values() for pod in group.values())
            self._worker_states = [get_worker_state(pod).state for pod in workers if pod.deleted is None]
        return self._worker_states


def _validate_settings(settings: SlurmSettings, cluster: SlurmClusterSettings) -> None:
    if not cluster.cluster:
        raise SettingsError("--slurm.cluster must not be empty")
    if any(url.endswith(("/metrics", *(f"/metrics/{name}" for name in ENDPOINTS))) for url in settings.urls):
        raise SettingsError("--slurm.url takes slurmctld's address without /metrics, like http://host:6817")


COLLECTOR = SlurmCollector
