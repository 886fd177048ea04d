"""Joins the GPU exporter's series with pods and Slurm jobs, and diagnoses the workloads whose GPUs do no work."""

from collections.abc import Iterator
from functools import partial

from gpustall.analysis.gang_members import get_gang_key
from gpustall.analysis.gpus import get_gpu_pod_node
from gpustall.collectors.activity import causes, links, metrics
from gpustall.collectors.activity.diagnosis import diagnose_workload
from gpustall.collectors.activity.node_problems import iter_leftover_problems, iter_xid_problems
from gpustall.collectors.activity.reader import SOURCE_NAME, ActivityReader
from gpustall.collectors.activity.settings import ActivitySettings
from gpustall.collectors.activity.workloads import Survey, survey_holders
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.core.options import Settings
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.domain.dra import DEVICE_CLASSES, RESOURCE_CLAIMS
from gpustall.domain.gpu_activity import GPU_ACTIVITY
from gpustall.domain.nodes import NODES
from gpustall.domain.ownership import get_owner_bucket
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.resource_slices import RESOURCE_SLICES
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.workloads import OWNER_KINDS


class ActivityCollector(ProblemCollector):
    name = "activity"
    stage = Stage.RUNTIME
    summary = "Idle GPUs, hung jobs and hardware Xids, from the GPU exporter's series in Prometheus."
    needs = "--prometheus.url"
    source_name = SOURCE_NAME
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (PODS, NODES, *OWNER_KINDS, RESOURCE_CLAIMS, RESOURCE_SLICES, DEVICE_CLASSES)
    timed_by = ()
    settings_groups = (ActivitySettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self.slot_reader = ActivityReader(
            snapshot, settings.get_group(ActivitySettings), settings.get_group(PrometheusSettings)
        )
        self._surveys, self._problems = self.cache(), self.cache()
        # Requested here, the indexes are built during the first list, and not in one long step of a diagnosis.
        pods = snapshot.get_store(PODS)
        pods.get_compact_index(get_gpu_pod_node)
        pods.get_compact_index(get_owner_bucket)
        pods.grouped(get_gang_key)

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        return settings.get_group(PrometheusSettings).url is not None

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        snapshot, pods = self.snapshot, self.snapshot.objects(PODS)
        if (activity := snapshot.get(GPU_ACTIVITY)) is None:
            return
        inputs = activity, [source.is_usable for source in snapshot.list_sources(self.kinds)]
        survey: Survey = yield from self._surveys.get_cooperatively(
            "holders", inputs, partial(survey_holders, snapshot, activity)
        )
        report.is_node_unchecked = lambda node: node not in survey.checked_nodes
        if pods is not None or activity.by_job:
            report.set(metrics.MEASURED_GPUS, round(survey.measured_gpus, 6))
        for reason, gpus in survey.unmeasured_gpus.items() if pods is not None else ():
            report.set(metrics.UNMEASURED_GPUS, round(gpus, 6), reason=reason.value)
        unmeasured_gpus = round(sum(survey.unmeasured_gpus.values()), 2)
        gap = f"{unmeasured_gpus:g} of the allocated GPUs cannot be checked, for lack of metrics or by time-slicing"
        self.coverage_gap = gap if unmeasured_gpus else ""

        hang_dependencies: set[str] = set()
        for key, pod_keys in survey.stalled.items():
            members = [pod for pod_key in pod_keys if pods and (pod := pods.get(*pod_key))]
            build = partial(diagnose_workload, snapshot, activity, key, members)
            for problem in self._problems.get(key, (inputs, members), build):
                hang_dependencies |= problem.blames
                yield problem
            yield None
        yield from iter_xid_problems(snapshot, activity, hang_dependencies)
        yield from self._problems.get(
            "leftovers", inputs, lambda: list(iter_leftover_problems(snapshot, activity, survey.pods_by_node))
        )


COLLECTOR = ActivityCollector
