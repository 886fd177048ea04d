"""Reports why Slurm jobs are pending, which nodes take no jobs, and each partition's demand."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.slurm_queue import problems, series
from gpustall.collectors.slurm_queue.causes import CAUSES
from gpustall.collectors.slurm_queue.decoding import Listing
from gpustall.collectors.slurm_queue.gpus import list_node_gpus
from gpustall.collectors.slurm_queue.links import LINKS
from gpustall.collectors.slurm_queue.metrics import METRICS
from gpustall.collectors.slurm_queue.queue import Queue
from gpustall.collectors.slurm_queue.records import SlurmNode
from gpustall.collectors.slurm_queue.saved import SlurmrestdReader
from gpustall.collectors.slurm_queue.slots import NODES, PARTITIONS, QUEUE, UNLISTED_JOBS
from gpustall.collectors.slurm_queue.workers import WorkerIndex, Workers
from gpustall.core.metrics import Samples
from gpustall.core.options import Settings, SettingsError
from gpustall.core.text import escape_unprintable
from gpustall.domain.demand import PARTITION_DEMAND
from gpustall.domain.gpu_activity import GPU_ACTIVITY
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import SlurmClusterSettings
from gpustall.domain.slurm_gpus import SlurmGpus
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage


class SlurmQueueCollector(ProblemCollector):
    name = "slurm_queue"
    stage = Stage.SLURM
    needs = "--slurm.rest-url"
    source_name = "pending-reasons"
    summary = "Why each Slurm job is pending, why nodes are drained or down, and the demand for nodes, from slurmrestd."
    metrics = METRICS
    causes = CAUSES
    links = LINKS
    settings_groups = (SlurmQueueSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        rest_settings, cluster = settings.get_group(SlurmQueueSettings), settings.get_group(SlurmClusterSettings)
        _validate_settings(rest_settings)
        self.slot_reader = SlurmrestdReader(snapshot, rest_settings, cluster)
        self._node_source = next(source for source in self.slot_reader.sources if source.name == NODES.source_name)
        self._cluster = escape_unprintable(cluster.cluster)
        self._cache = self.cache()
        self._workers = WorkerIndex(snapshot, rest_settings.url)

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return bool(settings.get_group(SlurmQueueSettings).url)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        queue, nodes = self.snapshot.get(QUEUE), self.snapshot.get(NODES.slot)
        report.slurm_gpus = SlurmGpus(None, is_expected=not self._node_source.is_idle)
        if not (queue or nodes):
            return
        workers, get_cached = self._workers.refresh(nodes.items if nodes else ()), self._cache.get
        yield None
        if queue:
            report.merge(get_cached("queue series", queue, partial(series.build_queue_samples, queue, self._cluster)))
            is_outdated = problems.is_outdated(queue, now)
            activity = self.snapshot.get_detail(GPU_ACTIVITY)
            build_jobs = partial(
                problems.build_job_problems, queue, workers, self._cluster, is_outdated=is_outdated, activity=activity
            )
            yield from get_cached("jobs", (queue, workers, is_outdated, activity), build_jobs)
        if nodes:
            report.merge(
                get_cached("node series", nodes, partial(series.build_node_samples, nodes.items, self._cluster))
            )
            report.merge(self._get_scaling_samples(queue, nodes, workers))
            node_gpus = get_cached("GPUs", (nodes, workers), partial(list_node_gpus, nodes.items, workers.pods))
            report.slurm_gpus = SlurmGpus(node_gpus, is_current=self._node_source.up)
            has_pending_jobs = bool(queue and queue.pending)
            build = partial(problems.build_node_problems, nodes.items, workers, has_pending_jobs=has_pending_jobs)
            yield from get_cached("nodes", (nodes, workers, has_pending_jobs), build)

    def _get_scaling_samples(self, queue: Queue | None, nodes: Listing[SlurmNode], workers: Workers) -> Samples:
        """Returns the series that autoscalers read. They are estimated while the job list is too large to read."""
        unlisted_jobs, partitions = self.snapshot.get(UNLISTED_JOBS), self.snapshot.get(PARTITIONS.slot)
        if unlisted_jobs and partitions and not nodes.skipped and (unlisted_jobs.is_over_limit or not queue):
            counts = self.snapshot.get(PARTITION_DEMAND) or {}
            build = partial(
                series.build_estimated_samples,
                unlisted_jobs,
                counts,
                partitions.items,
                nodes.items,
                workers,
                self._cluster,
            )
        elif queue:
            counts, build = {}, partial(series.build_scaling_samples, queue, nodes.items, workers, self._cluster)
        else:
            return Samples()
        samples: Samples = self._cache.get("scaling", (queue, unlisted_jobs, counts, partitions, nodes, workers), build)
        return samples


def _validate_settings(settings: SlurmQueueSettings) -> None:
    address = urlsplit(settings.url or "")
    if "/slurm/v0." in address.path or address.query:
        raise SettingsError("--slurm.rest-url takes slurmrestd's address without /slurm/..., like http://host:6820")
    if address.username is not None and settings.token_file:
        raise SettingsError("--slurm.rest-url cannot hold a user name when --slurm.rest-token-file is set")


COLLECTOR = SlurmQueueCollector
