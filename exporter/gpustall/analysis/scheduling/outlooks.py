"""The second pass over waiting pods: their outlook, which depends on the holders and on each other."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.gang_members import find_gang_name, get_gang_key, get_gang_size
from gpustall.analysis.idle_holders import IdleHolders
from gpustall.analysis.outlook import AGE_RESOLUTION_SECONDS, Ending, Lifetime, decide_outlook
from gpustall.analysis.scale_ups import ScaleUp, ScaleUpState
from gpustall.analysis.scheduling.bit_sliced_index import merge_masks
from gpustall.analysis.scheduling.competitors import Competitors
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.holder_diagnosis import HolderDiagnoser
from gpustall.analysis.scheduling.holder_evidence import HolderEvidence
from gpustall.analysis.scheduling.node_diagnosis import NodeChecker
from gpustall.analysis.scheduling.node_holders import (
    NOT_RUNNING,
    TIERS,
    NodeHolders,
    Overrides,
    get_preemption_priority,
)
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.placement import get_scheduling_signature
from gpustall.analysis.scheduling.waiting_gangs import WaitingBatch, WaitingGang, release_safe_gangs, resolve_gangs
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.domain.findings import Outlook
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.objects import ObjectKey
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.workloads import JOBS

type SchedulingDiagnoses = Mapping[ObjectKey, SchedulingDiagnosis]

# A gang that is safe only after a longer chain of others keeps the outlook unknown.
_MAX_RELEASE_PASSES = 4
_MAY_RECOVER = Lifetime(Ending.UNKNOWN, NOT_RUNNING.reason)


class _Unit(NamedTuple):
    batches: list[WaitingBatch]
    gang_key: ObjectKey | None


class _Contention(NamedTuple):
    """The state that all waiting pods share."""

    gangs: Mapping[ObjectKey, WaitingGang]
    competitors: Competitors
    overrides: Overrides


class OutlookDiagnoser[K: Hashable]:
    def __init__(self, snapshot: Snapshot, table: NodeTable) -> None:
        self._snapshot = snapshot
        self._holders = NodeHolders(snapshot, table)
        self._units: Cache[K, _Unit] = Cache(snapshot.clock)
        self._diagnoses: Cache[K, SchedulingDiagnoses] = Cache(snapshot.clock)
        self._contention = _Contention({}, Competitors(), {})
        self._contention_inputs: object = None
        self._contention_revision = 0
        snapshot.get_store(PODS).grouped(get_gang_key)

    @property
    def backlog(self) -> int:
        return self._diagnoses.backlog

    def predict_cluster_outlook(self, resource: str, amount: int) -> Outlook:
        """Returns whether all nodes together have `amount` of `resource` once holders have ended."""
        return decide_outlook(lambda ending: self._holders.sum_capacity(resource, TIERS[ending]) >= amount)

    def refine_diagnoses(
        self,
        by_unit: Mapping[K, SchedulingDiagnoses],
        get_pods: Callable[[K], Sequence[Pod]],
        pods: Store[Pod],
        checker: NodeChecker,
        scale_ups: Mapping[ObjectKey, ScaleUp],
        now: float,
    ) -> Task[dict[K, SchedulingDiagnoses]]:
        """Returns `by_unit` with the outlooks that the holders imply. `get_pods` returns a unit's waiting pods."""
        holders, table = self._holders, self._holders.table
        holders.start_round()
        coming = {key for key, scale_up in scale_ups.items() if scale_up.state is ScaleUpState.NODE_COMING}

        def get_inputs(key: K) -> tuple[SchedulingDiagnoses, Sequence[Pod], bool]:
            return by_unit[key], get_pods(key), bool(coming) and not coming.isdisjoint(by_unit[key])

        units = yield from self._units.refresh(by_unit, lambda key: _build_unit(*get_inputs(key)), inputs=get_inputs)
        stores = [self._snapshot.objects(kind) for kind in (POD_GROUPS, NATIVE_POD_GROUPS, JOBS)]
        usage = holders.revision, table.revision, table.usage_revision
        inputs = self._units.revision, usage, [store and store.revision for store in stores]
        if inputs != self._contention_inputs:
            contention = yield from self._build_contention(units, pods)
            self._contention_revision += contention[1:] != self._contention[1:]
            self._contention, self._contention_inputs = contention, inputs

        gangs, idle_holders = self._contention.gangs, self._snapshot.get_derived(IdleHolders).list_holders()
        diagnoser = HolderDiagnoser(
            checker=checker,
            holders=holders,
            pods=pods,
            competitors=self._contention.competitors,
            evidence=HolderEvidence(holders, idle_holders, now),
            stuck_gangs=[gang for gang in gangs.values() if gang.bound_pods and gang.outlook is Outlook.STUCK],
        )
        context = usage, self._contention_revision, idle_holders, now // AGE_RESOLUTION_SECONDS

        def get_gang(key: K) -> WaitingGang | None:
            return gangs.get(gang_key) if (gang_key := units[key].gang_key) else None

        def refine_unit(key: K) -> SchedulingDiagnoses:
            gang, diagnoses = get_gang(key), {}
            for batch in units[key].batches:
                diagnosis = diagnoser.refine_diagnosis(gang.key if gang else key, batch, gang)
                diagnoses.update(dict.fromkeys((pod.key for pod in batch.pods), diagnosis))
            return diagnoses

        dependent_keys = [
            key for key, unit in units.items() if get_gang(key) or any(batch.diagnosis.demand for batch in unit.batches)
        ]
        refined = yield from self._diagnoses.refresh(
            dependent_keys,
            refine_unit,
            inputs=lambda key: (units[key], (gang := get_gang(key)) and gang.get_state()),
            context=lambda _: context,
        )
        return {**by_unit, **refined}

    def _build_contention(self, units: Mapping[K, _Unit], pods: Store[Pod]) -> Task[_Contention]:
        holders, table = self._holders, self._holders.table
        holders.set_overrides(
            {
                pod.key: (
                    pod,
                    NOT_RUNNING if table.select_by_name(node) & table.with_confirmed_idle_pods else _MAY_RECOVER,
                )
                for node, idle_pods in (table.idle_pods.items() if units else ())
                for pod in idle_pods
            }
        )
        batches_by_gang: dict[ObjectKey, list[WaitingBatch]] = {}
        for unit in units.values():
            if unit.gang_key and unit.batches:
                batches_by_gang.setdefault(unit.gang_key, []).extend(unit.batches)
        gangs = {}
        for gang_key, batches in batches_by_gang.items():
            if gang := self._build_gang(gang_key, batches, pods):
                gangs[gang_key] = gang
            yield
        competitors = yield from self._collect_competitors(units, gangs)
        if gangs:
            yield from resolve_gangs(gangs, holders, competitors)
            competitors = yield from self._collect_competitors(units, gangs)
        for _ in range(_MAX_RELEASE_PASSES):
            if not (yield from release_safe_gangs(gangs.values(), holders, competitors)):
                break
            competitors = yield from self._collect_competitors(units, gangs)
        return _Contention(gangs, competitors, holders.copy_overrides())

    def _collect_competitors(
        self, units: Mapping[K, _Unit], gangs: Mapping[ObjectKey, WaitingGang]
    ) -> Task[Competitors]:
        competitors, holders, classified_nodes = Competitors(), self._holders, 0
        for key, unit in units.items():
            gang = gangs.get(unit.gang_key) if unit.gang_key else None
            for batch in unit.batches:
                if (demand := batch.diagnosis.demand) and not batch.is_node_coming:
                    count = self._count_persistent_pods(batch, gang)
                    if count > 0 or get_preemption_priority(demand.spec) > 0:
                        yield from holders.classify_nodes(demand.placement.eligible & ~classified_nodes)
                        classified_nodes |= demand.placement.eligible
                        competitors.add(gang.key if gang else key, batch.pods[0], demand, count, holders)
            yield
        return competitors

    def _build_gang(self, key: ObjectKey, batches: list[WaitingBatch], pods: Store[Pod]) -> WaitingGang | None:
        """Returns the gang `key`, or None if it has the pods that it needs."""
        bound_pods = [pod for pod in pods.grouped(get_gang_key).get(key, {}).values() if pod.deleted is None]
        batches.sort(key=lambda batch: batch.pods[0].key)
        waiting_pods = [pod for batch in batches for pod in batch.pods]
        size = get_gang_size(self._snapshot, key, [*bound_pods, *waiting_pods])
        if (missing_count := min(size.minimum - len(bound_pods), len(waiting_pods))) <= 0:
            return None
        bound_pods.sort(key=lambda pod: pod.key)
        nodes = merge_masks(self._holders.table.select_by_name(pod.node) for pod in bound_pods)
        return WaitingGang(key, bound_pods, nodes, batches, missing_count, size.is_known, size.is_enforced)

    def _count_persistent_pods(self, batch: WaitingBatch, gang: WaitingGang | None) -> int:
        """Returns how many pods of `batch` could get a node and then never leave it."""
        if gang and gang.is_atomic and gang.outlook is Outlook.STUCK and gang.bound_pods:
            return 0
        if self._holders.lifetimes.classify(batch.pods[0]).ending is Ending.NEVER:
            return len(batch.pods)
        if gang is None or gang.is_atomic or not gang.is_minimum_known:
            return 0
        if gang.outlook is Outlook.STUCK:
            return len(batch.pods)
        return min(len(batch.pods), gang.missing_count - 1) if gang.outlook is Outlook.UNKNOWN else 0


def _build_unit(diagnoses: SchedulingDiagnoses, pods: Iterable[Pod], is_node_coming: bool) -> _Unit:
    sorted_pods = sorted(pods, key=lambda pod: pod.key)
    pods_by_diagnosis: dict[int, list[Pod]] = {}
    for pod in sorted_pods:
        if pod.key in diagnoses:
            pods_by_diagnosis.setdefault(id(diagnoses[pod.key]), []).append(pod)
    batches = [_build_batch(batch, diagnoses[batch[0].key], is_node_coming) for batch in pods_by_diagnosis.values()]
    name = find_gang_name(sorted_pods[0])
    return _Unit(batches, (sorted_pods[0].namespace, name) if name else None)


def _build_batch(pods: list[Pod], diagnosis: SchedulingDiagnosis, is_node_coming: bool) -> WaitingBatch:
    signature = diagnosis.demand and get_scheduling_signature(diagnosis.demand.spec)
    equal_count = sum(get_scheduling_signature(pod.spec) == signature for pod in pods) if signature else 0
    return WaitingBatch(pods, diagnosis, is_node_coming, equal_count)
