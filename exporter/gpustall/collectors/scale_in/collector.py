"""Reports the workloads whose next scale-in may remove busy pods first."""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.scale_in import causes, metrics
from gpustall.collectors.scale_in.assessment import Assessment
from gpustall.collectors.scale_in.assessor import Assessor
from gpustall.collectors.scale_in.links import LINKS
from gpustall.collectors.scale_in.markers import MARKERS, Marker, is_active
from gpustall.collectors.scale_in.pod_attributes import MarkerCount
from gpustall.collectors.scale_in.problems import build_marker_problem
from gpustall.collectors.scale_in.series import add_workload_series
from gpustall.collectors.scale_in.settings import ScaleInSettings
from gpustall.core.cache import Cache
from gpustall.core.metrics import Labels
from gpustall.core.options import Settings, SettingsError
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.store import Store
from gpustall.domain.workloads import REPLICA_SETS


class ScaleInCollector(ProblemCollector):
    name = "scale_in"
    stage = Stage.SCALE_IN
    summary = "Whether pod deletion costs keep busy pods from being the first to go in a scale-in."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = LINKS
    kinds = (PODS, REPLICA_SETS, MARKERS)
    settings_groups = (ScaleInSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        scale_in_settings = settings.get_group(ScaleInSettings)
        busy_rules = {*map(str, scale_in_settings.busy_labels), *scale_in_settings.busy_conditions}
        if conflicting_rules := busy_rules & {
            *map(str, scale_in_settings.idle_labels),
            *scale_in_settings.idle_conditions,
        }:
            raise SettingsError(f"the scale-in settings give {min(conflicting_rules)} as meaning both busy and idle")
        self._assessor = Assessor(snapshot, scale_in_settings, self.cache())
        self._problems: Cache[Labels, list[Problem]] = self.cache()

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        if (pods := self.snapshot.objects(PODS)) is None:
            return
        assessments = yield from self._assessor.assess_workloads(pods, now)
        if markers := self.snapshot.objects(MARKERS):
            yield from _diagnose_markers(report, markers, assessments, pods)
        # A workload has several assessments where its ReplicaSets' names do not show that they belong together.
        assessments_by_labels: dict[Labels, Assessment] = {}
        for assessment in assessments:
            if assessment.uses_costs:
                assessments_by_labels[assessment.labels] = (
                    assessments_by_labels[assessment.labels].merge(assessment)
                    if assessment.labels in assessments_by_labels
                    else assessment
                )
        add_workload_series(
            report, assessments_by_labels, has_totals=markers is not None or self.snapshot.is_not_installed(MARKERS)
        )
        for labels, assessment in assessments_by_labels.items():
            if assessment.problems:
                yield from self._problems.get(
                    labels, assessment.problems, functools.partial(_merge_problems_by_cause, assessment)
                )


def _diagnose_markers(
    report: Report, markers: Store[Marker], assessments: Iterable[Assessment], pods: Store[Pod]
) -> Iterator[Problem]:
    counts: defaultdict[ObjectKey, MarkerCount] = defaultdict(MarkerCount)
    workloads: defaultdict[ObjectKey, set[tuple[str, str]]] = defaultdict(set)
    for assessment in assessments:
        for name, count in assessment.marker_counts.items():
            counts[assessment.namespace, name].add(count)
            if not count.marked and assessment.workload.name:
                workloads[assessment.namespace, name].add((assessment.namespace, assessment.workload.name))
    for marker in filter(is_active, markers):
        count, has_all_pods = counts[marker.key], pods.covers(marker.namespace)
        if not count.selected and not has_all_pods:
            continue
        report.set(metrics.MARKER_SELECTED, count.selected, namespace=marker.namespace, marker=marker.name)
        report.set(metrics.MARKER_MARKED, count.marked, namespace=marker.namespace, marker=marker.name)
        if not count.marked and (count.overdue or count.ambiguous):
            yield build_marker_problem(marker, count, frozenset(workloads[marker.key]), has_all_pods=has_all_pods)


def _merge_problems_by_cause(assessment: Assessment) -> list[Problem]:
    """Returns one problem per cause. In a rollout, it is that of the revision with the most exposed pods."""
    problems = []
    for cause in dict.fromkeys(problem.cause for problem in assessment.problems):
        group = [problem for problem in assessment.problems if problem.cause is cause]
        labels = {"namespace": assessment.namespace, **assessment.workload.labels, "cause": cause.name}
        series = [
            metrics.PROBLEM.sample(**labels),
            metrics.EXPOSED.sample(sum(problem.count for problem in group), **labels),
        ]
        problems.append(
            copy.replace(max(group, key=lambda problem: (problem.count, problem.objects[0])), series=series)
        )
    return problems


COLLECTOR = ScaleInCollector
