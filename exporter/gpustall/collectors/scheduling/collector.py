"""Reports each unscheduled pod under its primary cause."""

import functools
from collections.abc import Iterator, Sequence

from gpustall.analysis.scheduling.waiting_pods import WAITING_KINDS, SchedulingDiagnoser
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.scheduling import metrics
from gpustall.collectors.scheduling.causes import CAUSES
from gpustall.collectors.scheduling.links import LINKS
from gpustall.collectors.scheduling.problems import (
    PodBatch,
    SchedulingProblemKey,
    build_scheduling_problem,
    get_oldest_creation_time,
    group_pod_batches,
)
from gpustall.collectors.scheduling.settings import SchedulingSettings
from gpustall.core.cache import Cache
from gpustall.core.metrics import Sample
from gpustall.core.options import Settings
from gpustall.domain.findings import Outlook
from gpustall.domain.kueue_flavors import FLAVORS
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import WorkloadResolver


class SchedulingCollector(ProblemCollector):
    name = "scheduling"
    stage = Stage.SCHEDULER
    summary = "Why each Pending pod has no node, and whether waiting can help."
    metrics = metrics.METRICS
    causes = CAUSES
    links = LINKS
    kinds = (*WAITING_KINDS, FLAVORS)
    timed_by = (PODS, NODES)
    settings_groups = (SchedulingSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._grace = settings.get_group(SchedulingSettings).grace
        self._waiting_pods = SchedulingDiagnoser.get_shared(snapshot, settings)
        self._problems: Cache[SchedulingProblemKey, tuple[Problem, list[Sample]]] = self.cache()

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        if (pods := self.snapshot.objects(PODS)) is None:
            return
        for outlook in (Outlook.STUCK, Outlook.QUEUED, Outlook.UNKNOWN):
            report.set(metrics.WAITING, 0, outlook=outlook.value)
        report.set(metrics.UNFAMILIAR, 0)

        workloads, flavors = WorkloadResolver(self.snapshot), self.snapshot.get_store(FLAVORS)
        diagnoses = yield from self._waiting_pods.diagnose_pods(now)
        report.backlog += self._waiting_pods.backlog
        batches_by_key = yield from group_pod_batches(diagnoses, pods, workloads)
        yield None
        # Stuck pods come first, so that the series cap drops the others.
        for key in sorted(batches_by_key, key=lambda key: (not key.is_stuck, key)):
            batches = batches_by_key[key]
            grace_state = self._check_grace(key, batches)
            build_problem = functools.partial(
                build_scheduling_problem, key, batches, grace_state, pods, workloads, self.snapshot
            )
            problem, samples = self._problems.get(key, (batches, grace_state, flavors.revision), build_problem)
            report.add_all(samples)
            yield problem

    def _check_grace(self, key: SchedulingProblemKey, batches: Sequence[PodBatch]) -> GraceState:
        # The key keeps the period running while a controller replaces the pods with newer ones.
        state = self.timer.check(Grace(self._grace, began=get_oldest_creation_time(batches), key=key, can_clear=False))
        return GraceState.SUSPECTED if all(batch.diagnosis.is_cause_suspected for batch in batches) else state


COLLECTOR = SchedulingCollector
