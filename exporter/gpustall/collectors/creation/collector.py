"""Reports the pods that controllers cannot create."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.analysis.outlook import Holder
from gpustall.analysis.queues import get_volcano_component
from gpustall.analysis.volcano_jobs import VOLCANO_JOBS, VolcanoJob
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.creation import causes, links, metrics
from gpustall.collectors.creation.children import ChildLookup
from gpustall.collectors.creation.classification import CreationDiagnosis, RefusalClassifier
from gpustall.collectors.creation.creation_errors import Refusal, RefusalCause
from gpustall.collectors.creation.missing_children import OPERATOR_KINDS, iter_childless_problems
from gpustall.collectors.creation.missing_podgroups import diagnose_missing_podgroups
from gpustall.collectors.creation.missing_replicas import (
    MAX_RETRY_SECONDS,
    DeficitFinder,
    ReplicaDeficit,
    get_deficit_namespace,
)
from gpustall.collectors.creation.named_objects import NAMED_KINDS
from gpustall.collectors.creation.problems import (
    build_creation_problem,
    build_webhook_server_problems,
    get_group_key,
)
from gpustall.collectors.creation.quota_holders import QuotaHolders
from gpustall.collectors.creation.quotas import CLUSTER_QUOTAS, LIMIT_RANGES, RESOURCE_QUOTAS
from gpustall.collectors.creation.settings import CreationSettings
from gpustall.core.cache import Cache
from gpustall.core.options import Settings
from gpustall.domain.events import EVENTS, InvolvedObject
from gpustall.domain.findings import Outlook
from gpustall.domain.hpas import HPAS
from gpustall.domain.ownership import get_owner_bucket
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import CONTROLLER_KINDS, JOBS


class CreationCollector(ProblemCollector):
    name = "creation"
    stage = Stage.CREATION
    summary = "Pods that a controller wants and the API server refuses, by workload and cause."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    timed_by = (EVENTS, PODS, *CONTROLLER_KINDS, VOLCANO_JOBS)
    kinds = (
        *timed_by,
        RESOURCE_QUOTAS,
        LIMIT_RANGES,
        CLUSTER_QUOTAS,
        *NAMED_KINDS.values(),
        POD_GROUPS,
        QUEUES,
        HPAS,
        *OPERATOR_KINDS,
    )
    settings_groups = (CreationSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._creation_settings = settings.get_group(CreationSettings)
        self._event_deficits: Cache[InvolvedObject, ReplicaDeficit | None] = self.cache()
        self._shares = snapshot.get_derived(ClusterShares)
        self._quota_holders: Cache[Hashable, list[Holder]] = self.cache()
        self._problems: Cache[Hashable, Problem] = self.cache()
        # Creating the large indexes here fills them incrementally during the initial list, not in one blocking pass.
        snapshot.get_store(PODS).get_compact_index(get_owner_bucket)
        snapshot.get_store(PODS).grouped(get_volcano_component)
        snapshot.get_store(JOBS).get_compact_index(get_owner_bucket)
        snapshot.get_store(JOBS).grouped(get_deficit_namespace)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        groups: defaultdict[Hashable, list[CreationDiagnosis]] = defaultdict(list)
        shares = self._shares.get_shares()
        for diagnosis in self._iter_diagnoses(now):
            if diagnosis is not None:
                groups[get_group_key(diagnosis)].append(
                    replace(diagnosis, device_shares=shares) if shares else diagnosis
                )
            yield None
        workload_counts: Counter[Outlook] = Counter()
        for group_key, diagnoses in groups.items():
            problem = self._problems.get(group_key, diagnoses, functools.partial(build_creation_problem, diagnoses))
            workload_counts[problem.effective_outlook] += _count_confirmed_workloads(diagnoses)
            yield problem
        yield from build_webhook_server_problems(groups.values())
        refused_owners = {(item.deficit.namespace, item.deficit.owner) for group in groups.values() for item in group}
        yield from iter_childless_problems(self.snapshot, refused_owners, self._creation_settings.unexplained_after)
        if self.snapshot.objects(EVENTS) is not None:
            for outlook in (Outlook.STUCK, Outlook.QUEUED, Outlook.UNKNOWN):
                report.set(metrics.REFUSED_WORKLOADS, workload_counts[outlook], outlook=outlook.value)

    def _iter_diagnoses(self, now: float) -> Iterator[CreationDiagnosis | None]:
        settings, children = self._creation_settings, ChildLookup(self.snapshot)
        finder = DeficitFinder(self.snapshot, children, now)
        classifier = RefusalClassifier(self.snapshot, children, QuotaHolders(self.snapshot, self._quota_holders, now))
        yield from finder.collect_deficits(self._event_deficits)
        for deficit in finder.deficits:
            if (diagnosis := classifier.diagnose_deficit(deficit)) is None:
                yield self._diagnose_overdue_replicas(deficit)
            elif diagnosis.resolution:
                yield self._diagnose_pending_retry(diagnosis)
            elif deficit.message:
                yield self._apply_grace(diagnosis, settings.grace, can_clear=False)
            else:
                yield self._apply_grace(diagnosis, settings.unexplained_after, can_clear=True)
        refused_owners = {(deficit.namespace, deficit.owner) for deficit in finder.deficits}
        for diagnosis in diagnose_missing_podgroups(self.snapshot):
            if diagnosis is None or (diagnosis.deficit.namespace, diagnosis.deficit.owner) in refused_owners:
                yield None
            else:
                # Every Volcano Job starts without a PodGroup, but one whose queue is missing is never retried.
                can_clear = diagnosis.cause is not causes.QUEUE_MISSING
                yield self._apply_grace(diagnosis, settings.grace, can_clear=can_clear)

    def _apply_grace(self, diagnosis: CreationDiagnosis, period: float, *, can_clear: bool) -> CreationDiagnosis | None:
        """Returns `diagnosis` with its grace state, or None if that is PENDING."""
        deficit = diagnosis.deficit
        # If there is no error message, each new pod restarts the grace period.
        key = deficit.namespace, deficit.owner, deficit.uid, None if deficit.message else deficit.start_time
        # Volcano sets a Job up at once, whereas other controllers can delay their pods.
        is_brief = isinstance(deficit.controller, VolcanoJob)
        state = self.timer.check(Grace(period, deficit.start_time, key, can_clear=can_clear, is_brief=is_brief))
        if state is GraceState.PENDING:
            return None
        if state is not GraceState.ELAPSED and diagnosis.may_succeed_on_retry:
            diagnosis = replace(diagnosis, outlook=Outlook.UNKNOWN)
        if deficit.is_unconfirmed:
            state = min(state, self.timer.check(Grace(period, key=key, can_clear=False)))
        return diagnosis if state is diagnosis.grace_state else replace(diagnosis, grace_state=state)

    def _diagnose_pending_retry(self, diagnosis: CreationDiagnosis) -> CreationDiagnosis | None:
        """Returns `diagnosis`, whose missing object now exists, or an `unknown` one if the retry is overdue."""
        deficit, creation_time = diagnosis.deficit, diagnosis.resolution and diagnosis.resolution.created
        start_time = max(creation_time, deficit.last_refusal_time or 0) if creation_time else deficit.last_refusal_time
        key = deficit.namespace, deficit.owner, deficit.uid, deficit.last_refusal_time, deficit.missing_replicas
        grace = Grace(MAX_RETRY_SECONDS, began=start_time, key=key, can_clear=True)
        if self.timer.check(grace) is not GraceState.ELAPSED:
            return diagnosis
        return _build_overdue_diagnosis(deficit) if deficit.controller else None

    def _diagnose_overdue_replicas(self, deficit: ReplicaDeficit) -> CreationDiagnosis | None:
        """Returns an `unknown` diagnosis if pods are still missing MAX_RETRY_SECONDS after the error has cleared.

        Otherwise returns None.
        """
        key = deficit.namespace, deficit.owner, deficit.uid, deficit.last_refusal_time, deficit.missing_replicas
        grace = Grace(MAX_RETRY_SECONDS, key=key, can_clear=True)
        if deficit.controller is None or self.timer.check(grace) is not GraceState.ELAPSED:
            return None
        return _build_overdue_diagnosis(deficit)


def _build_overdue_diagnosis(deficit: ReplicaDeficit) -> CreationDiagnosis:
    return CreationDiagnosis(
        replace(deficit, message=""), causes.UNKNOWN, Refusal(RefusalCause.UNKNOWN), Outlook.UNKNOWN
    )


def _count_confirmed_workloads(diagnoses: Iterable[CreationDiagnosis]) -> int:
    deficits = (diagnosis.deficit for diagnosis in diagnoses if diagnosis.grace_state is not GraceState.SUSPECTED)
    return len({(deficit.namespace, deficit.workload.name) for deficit in deficits})


COLLECTOR = CreationCollector
