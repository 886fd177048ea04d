"""Reports on Volcano's scheduler, and on the PodGroups that it does not start."""

from collections.abc import Collection, Iterator
from functools import partial

from gpustall.analysis.capacity import list_suspected_nodes
from gpustall.analysis.outage_tracker import OutageTracker
from gpustall.analysis.queues import SCHEDULER_COMPONENT, get_volcano_component, list_unready_component_pods
from gpustall.analysis.scheduling.settings import SchedulingSettings
from gpustall.analysis.scheduling.waiting_pods import WAITING_KINDS, SchedulingDiagnoser
from gpustall.analysis.volcano_jobs import VOLCANO_JOBS
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.volcano import causes, hierarchy, metrics, podgroups, problems, series
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.enqueue import (
    Allocatable,
    EnqueueDiagnoser,
    Reservations,
    add_event_evidence,
    sum_allocatable,
)
from gpustall.collectors.volcano.gang import DiagnosedGang
from gpustall.collectors.volcano.gang_diagnosis import GangDiagnoser
from gpustall.collectors.volcano.history import GangHistory
from gpustall.collectors.volcano.links import LINKS
from gpustall.collectors.volcano.liveness import LivenessState, diagnose_liveness
from gpustall.collectors.volcano.log_diagnosis import LogDiagnoser
from gpustall.collectors.volcano.logs.sources import LOGS
from gpustall.collectors.volcano.reader import LogsReader
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.collectors.volcano.timing import GroupTiming
from gpustall.core.cooperative import Task
from gpustall.core.options import Settings
from gpustall.domain.events import EVENTS
from gpustall.domain.nodes import NODES
from gpustall.domain.podgroups import POD_GROUPS, QUEUES, PodGroup
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.workloads import OWNER_KINDS


class VolcanoCollector(ProblemCollector):
    name = "volcano"
    stage = Stage.SCHEDULER
    summary = "Whether the Volcano scheduler is working, and why PodGroups do not start."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = LINKS
    kinds = tuple(dict.fromkeys((POD_GROUPS, QUEUES, *WAITING_KINDS, *OWNER_KINDS, EVENTS, VOLCANO_JOBS)))
    timed_by = (POD_GROUPS, QUEUES, PODS, NODES)
    settings_groups = (VolcanoSettings, SchedulingSettings)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._volcano_settings = settings.get_group(VolcanoSettings)
        self._scheduling_grace = settings.get_group(SchedulingSettings).grace
        self.slot_reader = LogsReader(snapshot, self._volcano_settings, self.create_counter)
        self._waiting_pods = SchedulingDiagnoser.get_shared(snapshot, settings)
        self._outages = snapshot.get_derived(OutageTracker)
        self._history = GangHistory(snapshot, self._volcano_settings.grace)
        self._diagnosed_gangs, self._problems, self._totals = self.cache(), self.cache(), self.cache()
        # Create the indexes now, so that the initial list fills them incrementally and not in one long step.
        for index in (*podgroups.POD_INDEXES, get_volcano_component):
            snapshot.get_store(PODS).grouped(index)

    @classmethod
    def is_configured(cls, settings: Settings, *, has_kubernetes: bool) -> bool:
        volcano_settings = settings.get_group(VolcanoSettings)
        return has_kubernetes or any(
            (volcano_settings.log_file, volcano_settings.controller_log_file, volcano_settings.webhook_log_file)
        )

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        snapshot, logs = self.snapshot, self.snapshot.get_latest(LOGS)
        assert logs is not None
        liveness = diagnose_liveness(logs, snapshot, self._volcano_settings)
        log = LogDiagnoser(logs, liveness, self._volcano_settings)
        suspected_nodes = list_suspected_nodes(snapshot.objects(NODES), self._scheduling_grace, now)
        references = frozenset(map(NODES.reference, suspected_nodes))
        timing = GroupTiming(self.timer, log, self._volcano_settings.grace, now, self._scheduling_grace, references)
        series.add_log_series(report, logs, liveness)

        diagnosed_gangs, waiting_count, diagnoses = {}, None, []
        if (groups := snapshot.objects(POD_GROUPS)) is not None:
            nodes = snapshot.objects(NODES)
            outages = list(self._outages.diagnose_nodes(now).values()) if any(groups) else []
            version = nodes and (nodes.revision, nodes.covers(""), outages)
            allocatable = self._totals.get("allocatable", version, lambda: sum_allocatable(nodes, outages))
            pod_diagnoses = (yield from self._waiting_pods.diagnose_pods(now)) if any(groups) else {}
            report.backlog += self._waiting_pods.backlog if pod_diagnoses else 0
            diagnoser = GangDiagnoser(
                pod_diagnoses, log, snapshot.objects(QUEUES), allocatable, self._waiting_pods.queue_holders
            )
            rejections = self._history.get_recent_rejections(now)
            diagnosed_gangs = yield from podgroups.diagnose_gangs(
                snapshot, self._diagnosed_gangs, diagnoser, rejections
            )
            waiting_count = sum(diagnosed.is_waiting for diagnosed in diagnosed_gangs.values())
            series.add_group_series(
                report, snapshot, groups, diagnosed_gangs.values(), self._history.last_progress_time
            )
            diagnoses = yield from self._refine_diagnoses(diagnosed_gangs.values(), allocatable, timing)

        diagnoses = podgroups.merge_log_diagnoses(snapshot, diagnoses, timing)
        root_causes = hierarchy.diagnose_parent_queues(snapshot, timing, diagnoses)
        hierarchy_state = timing.check_hierarchy_errors()
        if root_states := list(filter(None, (hierarchy_state, *(root.grace_state for root in root_causes)))):
            diagnoses = hierarchy.attribute_to_hierarchy(
                diagnosed_gangs.values(), diagnoses, root_causes, max(root_states), timing
            )
        yield None
        yield from problems.build_group_problems(diagnoses, self._problems)
        yield from problems.build_hierarchy_problems(log, hierarchy_state)
        is_stopped = liveness is not None and liveness.state in (LivenessState.STALLED, LivenessState.PANIC)
        if not is_stopped and now - (self._history.last_progress_time or 0) >= self._volcano_settings.grace:
            yield from problems.build_enqueue_problems(diagnoses, self._volcano_settings.namespace)
        unready_pods = list_unready_component_pods(snapshot.objects(PODS), SCHEDULER_COMPONENT)
        yield from problems.build_scheduler_problems(
            logs, liveness, self._volcano_settings, waiting_count=waiting_count, unready_pods=unready_pods
        )

    def _refine_diagnoses(
        self, diagnosed_gangs: Collection[DiagnosedGang], allocatable: Allocatable | None, timing: GroupTiming
    ) -> Task[list[GroupDiagnosis]]:
        """Returns the cached diagnoses with their grace states, refined with Events and free capacity.

        Those change too often to be cached. A refinement that is still PENDING does not apply.
        """
        events, diagnoses = self.snapshot.objects(EVENTS), []
        diagnoser = None
        are_limits_known = allocatable is not None and self.snapshot.objects(QUEUES) is not None

        def finish_diagnosis(diagnosis: GroupDiagnosis, group: PodGroup) -> GroupDiagnosis | None:
            if events and diagnosis.is_pending and (diagnosis.fits or not (diagnosis.is_stuck or diagnosis.resource)):
                diagnosis = add_event_evidence(diagnosis, group, events, timing.now, are_limits_known=are_limits_known)
            return timing.apply_grace(diagnosis)

        for index, diagnosed in enumerate(diagnosed_gangs):
            if not index % 256:
                yield
            if (diagnosis := diagnosed.diagnosis) is None:
                continue
            group, refined = diagnosed.gang.group, None
            if diagnosis.is_pending and not diagnosis.is_stuck and allocatable:
                diagnoser = diagnoser or self._create_enqueue_diagnoser(diagnosed_gangs, allocatable, timing.log)
                refined = finish_diagnosis(diagnoser.refine_diagnosis(group, diagnosis), group)
            if result := refined or finish_diagnosis(diagnosis, group):
                diagnoses.append(result)
        return diagnoses

    def _create_enqueue_diagnoser(
        self, diagnosed_gangs: Collection[DiagnosedGang], allocatable: Allocatable, log: LogDiagnoser
    ) -> EnqueueDiagnoser:
        queues, pods, history = self.snapshot.objects(QUEUES), self.snapshot.objects(PODS), self._history
        is_usage_known = queues and pods and pods.covers("") and self.snapshot.get_store(POD_GROUPS).is_complete
        version = self._diagnosed_gangs.revision, queues and queues.revision
        reserved = self._totals.get("reserved", version, partial(Reservations, diagnosed_gangs, queues))
        in_use = history.in_use if is_usage_known else None
        return EnqueueDiagnoser(
            queues,
            allocatable,
            in_use,
            reserved,
            log.repeating_errors,
            history.last_capacity_change_time,
            self._waiting_pods.outlooks.predict_cluster_outlook,
        )


COLLECTOR = VolcanoCollector
