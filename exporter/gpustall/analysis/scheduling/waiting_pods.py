"""Diagnoses all waiting pods, and caches the results across reports."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpustall.analysis.capacity import OutageReason, list_suspected_nodes
from gpustall.analysis.gang_members import find_gang_name, get_gang_membership
from gpustall.analysis.gpus import get_gpu_pod_node
from gpustall.analysis.idle_pods import HolderState, classify_holder, get_idle_state
from gpustall.analysis.outage_tracker import OutageTracker
from gpustall.analysis.outlook import Ending
from gpustall.analysis.pod_lifetimes import LIFETIME_KINDS, classify_pod
from gpustall.analysis.queue_holders import QueueHolders
from gpustall.analysis.scale_ups import SCALE_UP_KINDS, ScaleUp, diagnose_scale_ups
from gpustall.analysis.scheduling.bit_sliced_index import merge_masks
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.clauses import FilterStage
from gpustall.analysis.scheduling.device_supply import DeviceSupply
from gpustall.analysis.scheduling.devices import DraDiagnoser
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.analysis.scheduling.gangs import GangDiagnoser
from gpustall.analysis.scheduling.new_nodes import apply_scale_ups
from gpustall.analysis.scheduling.node_diagnosis import NodeChecker, NodeCheckResult
from gpustall.analysis.scheduling.node_table import NodeTable
from gpustall.analysis.scheduling.other_queues import OtherQueueDiagnoser, get_queue_key
from gpustall.analysis.scheduling.outlooks import OutlookDiagnoser, SchedulingDiagnoses
from gpustall.analysis.scheduling.placement import list_label_keys
from gpustall.analysis.scheduling.pod_diagnosis import PodDiagnoser, parse_pod_message
from gpustall.analysis.scheduling.rollouts import RolloutChecker
from gpustall.analysis.scheduling.scheduler_inactivity import (
    SchedulerActivity,
    check_inactivity,
    find_scheduling_condition,
)
from gpustall.analysis.scheduling.settings import SchedulingSettings
from gpustall.analysis.scheduling.volumes import VolumeDiagnoser
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.options import Settings
from gpustall.domain.dra import DEVICE_CLASSES, DRA_KINDS
from gpustall.domain.events import EVENTS, events_with_reason
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Kind, ObjectKey
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.pods import PODS, Pod, is_node_daemon
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.volume_claims import STORAGE_KINDS, PersistentVolume

# A collector that uses SchedulingDiagnoser declares these kinds, and SchedulingSettings. Only PODS is required.
WAITING_KINDS: tuple[Kind[Any], ...] = (
    PODS,
    NODES,
    *LIFETIME_KINDS,
    POD_GROUPS,
    QUEUES,
    NATIVE_POD_GROUPS,
    *STORAGE_KINDS,
    *DRA_KINDS,
    *SCALE_UP_KINDS,
)


class DiagnosisUnit(NamedTuple):
    """Pods that are diagnosed together: a gang, or pods of one template in one state."""

    gang: ObjectKey | None = None
    state: Hashable = None


def _has_unbound_claim(pod: Pod) -> bool:
    """Returns whether the scheduler reports an unbound claim, which can be that of an ephemeral volume."""
    return any(clause.cause is WaitCause.VOLUME_UNBOUND for clause in parse_pod_message(pod).clauses)


def _get_unit(pod: Pod) -> DiagnosisUnit | None:
    if pod.node or pod.deleted is not None or pod.phase not in ("Pending", ""):
        return None
    if gang := get_gang_membership(pod):
        return DiagnosisUnit(gang)
    refusal = find_scheduling_condition(pod)
    # Without a PodScheduled condition, the diagnosis depends on the pod's age.
    condition_key = (refusal.reason, refusal.message) if refusal else pod.created
    # Claims are in the pod's namespace, those made from a template are its own, and a rollout is its owner's.
    constraints = pod.spec.constraints
    has_own_claims = constraints.resource_claims or (_has_unbound_claim(pod) and not constraints.volume_claims)
    gang_name, is_service = find_gang_name(pod), classify_pod(pod).ending is not Ending.CAN_END
    is_namespaced = constraints.volume_claims or constraints.pod_rules or gang_name
    scope = pod.key if has_own_claims else pod.namespace if is_namespaced else None
    return DiagnosisUnit(
        state=(pod.spec.digest, pod.nominated_node, condition_key, scope, gang_name, is_service and pod.owner)
    )


def _is_idle_gpu_holder(pod: Pod) -> bool | None:
    return True if get_idle_state(pod) and get_gpu_pod_node(pod) and not is_node_daemon(pod) else None


def _get_pinned_node(pod: Pod) -> str | None:
    is_waiting = not pod.has_kubelet_status and pod.deleted is None and pod.phase in ("Pending", "")
    return pod.node if is_waiting and pod.node else None


@dataclass(frozen=True, slots=True)
class _UnitMembers:
    """A unit's waiting pods, and the attributes that are derived from them."""

    pods: list[Pod]
    reported_node_count: int | None
    label_keys: tuple[str, ...]
    # The pods with no PodScheduled condition and no gates, one for each creation timestamp.
    unprocessed_pods: tuple[Pod, ...]
    uses_volumes: bool
    uses_devices: bool


def _build_members(unit: DiagnosisUnit, pods: Iterable[Pod]) -> _UnitMembers:
    pods = list(pods)
    distinct = pods if unit.gang else pods[:1]
    unprocessed_pods = {
        pod.created: pod
        for pod in distinct
        if find_scheduling_condition(pod) is None and not pod.spec.constraints.gates
    }
    counts = [count for pod in distinct if (count := parse_pod_message(pod).node_count) is not None]
    keys = dict.fromkeys(key for pod in distinct for key in list_label_keys(pod.spec))
    return _UnitMembers(
        pods,
        max(counts, default=None),
        tuple(keys),
        tuple(unprocessed_pods.values()),
        any(pod.spec.constraints.volume_claims or _has_unbound_claim(pod) for pod in distinct),
        any(
            pod.spec.constraints.resource_claims or parse_pod_message(pod).list_clauses(FilterStage.DEVICES)
            for pod in distinct
        ),
    )


class SchedulingDiagnoser:
    """Diagnoses waiting pods. Get it with `SchedulingDiagnoser.get_shared` in a collector's constructor."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._settings = SchedulingSettings()
        self._table = NodeTable(snapshot)
        self._activity = SchedulerActivity(snapshot)
        self.queue_holders = QueueHolders(snapshot)
        self._outage_tracker = snapshot.get_derived(OutageTracker)
        self._members: Cache[DiagnosisUnit, _UnitMembers] = Cache(snapshot.clock)
        self._checks: Cache[Hashable, NodeCheckResult] = Cache(snapshot.clock)
        self.outlooks: OutlookDiagnoser[DiagnosisUnit] = OutlookDiagnoser(snapshot, self._table)
        self._supplies: Cache[Hashable, DeviceSupply] = Cache(snapshot.clock)
        self._volumes: Cache[Hashable, Sequence[PersistentVolume]] = Cache(snapshot.clock)
        self._diagnoses: Cache[DiagnosisUnit, SchedulingDiagnoses] = Cache(snapshot.clock)
        # The node autoscaler's state for each waiting pod, as of the latest `diagnose_pods`.
        self.scale_ups: Mapping[ObjectKey, ScaleUp] = {}
        # The collectors of one round share one result.
        self._latest: tuple[object, SchedulingDiagnoses] = None, {}
        # Requested here, the indexes are built during the first list, and not in one long step of the first report.
        snapshot.get_store(PODS).get_compact_index(get_gpu_pod_node)
        for key_function in (_get_unit, _get_pinned_node, _is_idle_gpu_holder, get_gang_membership, get_queue_key):
            snapshot.get_store(PODS).grouped(key_function)

    @classmethod
    def get_shared(cls, snapshot: Snapshot, settings: Settings) -> SchedulingDiagnoser:
        diagnoser = snapshot.get_derived(cls)
        diagnoser._settings = settings.get_group(SchedulingSettings)
        return diagnoser

    @property
    def backlog(self) -> int:
        """The number of templates and gangs whose diagnosis does not yet reflect changes in node usage."""
        return max(self._diagnoses.backlog, self.outlooks.backlog)

    def diagnose_pods(self, now: float) -> Task[SchedulingDiagnoses]:
        """Returns the diagnoses by pod key. It omits pods that their scheduler has not had time to process."""
        self.queue_holders.start_round(now)
        pods = self._snapshot.objects(PODS)
        if pods is None:
            return {}
        inputs = now, [self._get_revision(kind) for kind in WAITING_KINDS]
        if inputs != self._latest[0]:
            self._latest = (
                inputs,
                (yield from self._diagnose_all_units(pods, self._snapshot.get_outage_start((PODS, NODES)) or now)),
            )
        return self._latest[1]

    def _get_revision(self, kind: Kind[Any]) -> Hashable:
        store = self._snapshot.objects(kind)
        return store and (store.revision, store.is_complete)

    def _hash_claim_errors(self) -> int:
        """Returns a hash of the ProvisioningFailed Events, as a cache context that other Events do not change."""
        events = events_with_reason(self._snapshot.objects(EVENTS), "ProvisioningFailed")
        return hash(frozenset((event.key, event.message) for event in events))

    def _diagnose_all_units(self, pods: Store[Pod], now: float) -> Task[SchedulingDiagnoses]:
        table, grouped = self._table, pods.grouped(_get_unit)
        units = yield from self._members.refresh(
            grouped, lambda unit: _build_members(unit, grouped[unit].values()), inputs=lambda u: [*grouped[u].values()]
        )
        if units:
            yield from self._update_lost_capacity(pods, now)
        diagnoser = self._build_pod_diagnoser(pods, units, now)
        yield from table.build_columns(
            resource for members in units.values() for resource in members.pods[0].spec.requests
        )

        # A node change can invalidate a cause, so it applies at once. A usage change may be deferred.
        checker, groups = diagnoser.node_checker, self._snapshot.objects(POD_GROUPS)
        nodes = checker and (
            table.revision,
            checker.is_usage_known,
            diagnoser.is_node_list_complete,
            diagnoser.max_known_node_count,
        )
        queues = self._get_revision(QUEUES), self._get_revision(NATIVE_POD_GROUPS), self.queue_holders.context
        volumes = [self._get_revision(kind) for kind in STORAGE_KINDS], self._hash_claim_errors()
        classes, devices = self._get_revision(DEVICE_CLASSES), [self._get_revision(kind) for kind in DRA_KINDS]

        def get_inputs(unit: DiagnosisUnit) -> object:
            members = units[unit]
            reported_count = members.reported_node_count or diagnoser.max_reported_node_count
            group = unit.gang and groups and (groups.get(*unit.gang), groups.covers(unit.gang[0]))
            inactivity = [
                (diagnoser.check_inactivity(pod), diagnoser.absent_schedulers) for pod in members.unprocessed_pods
            ]
            return (
                members,
                nodes,
                classes,
                reported_count,
                table.labels.get_revision(members.label_keys),
                group,
                inactivity,
            )

        def get_context(unit: DiagnosisUnit) -> object:
            gang = unit.gang and (queues, len(pods.grouped(get_gang_membership)[unit.gang]))
            members = units[unit]
            usage = table.usage_revision, checker and checker.nominated_nodes
            return usage, gang, members.uses_volumes and volumes, members.uses_devices and devices

        by_unit = yield from self._diagnoses.refresh(
            units,
            lambda unit: self._diagnose_unit(diagnoser, pods, unit, units[unit].pods),
            inputs=get_inputs,
            context=get_context,
        )
        event_time = self._snapshot.get_outage_start([EVENTS]) or now
        self.scale_ups = yield from diagnose_scale_ups(self._snapshot, event_time, self._settings.node_wait)
        if checker:
            by_unit = yield from self.outlooks.refine_diagnoses(
                by_unit, lambda unit: units[unit].pods, pods, checker, self.scale_ups, now
            )
        for cache in (self._checks, self._supplies, self._volumes):
            cache.end_round()

        diagnoses: dict[ObjectKey, SchedulingDiagnosis] = {}
        for unit_diagnoses in by_unit.values():
            diagnoses.update(apply_scale_ups(unit_diagnoses, self.scale_ups) if self.scale_ups else unit_diagnoses)
            yield
        yield from OtherQueueDiagnoser(self._snapshot, pods, now).update_diagnoses(diagnoses)
        for node, pinned in pods.grouped(_get_pinned_node).items():
            if not table.select_by_name(node) and (diagnosis := diagnoser.diagnose_pod(next(iter(pinned.values())))):
                diagnoses.update(dict.fromkeys(pinned, diagnosis))
        return diagnoses

    def _update_lost_capacity(self, pods: Store[Pod], now: float) -> Task[None]:
        # A node that is being removed will not come back, so no pod waits for it.
        outages = self._outage_tracker.diagnose_nodes(now).items()
        self._table.set_outages(
            {n: o for n, o in outages if not (o.is_transient and o.reason is OutageReason.CORDONED)}
        )
        suspected_nodes = list_suspected_nodes(self._snapshot.objects(NODES), self._settings.grace, now)
        self._table.set_suspected_nodes(node.name for node in suspected_nodes)
        yield
        failing: dict[str, list[Pod]] = {}
        slow: dict[str, list[Pod]] = {}
        confirmed_nodes, events = set(), self._snapshot.objects(EVENTS)
        # The table has no usage where only some namespaces are watched.
        holders = {} if self._snapshot.namespaces else pods.grouped(_is_idle_gpu_holder).get(True, {})
        for pod in map(holders.__getitem__, sorted(holders)):
            if state := classify_holder(pod, events, self._settings.grace, now):
                (slow if state is HolderState.SLOW else failing).setdefault(pod.node, []).append(pod)
            if state is HolderState.CONFIRMED:
                confirmed_nodes.add(pod.node)
            yield
        # Beside a failing holder, a slow one counts as running, so that its GPUs cannot make a pod stuck.
        self._table.set_idle_pods(slow | failing, failing, confirmed_nodes)
        yield

    def _diagnose_unit(
        self, diagnoser: PodDiagnoser, pods: Store[Pod], unit: DiagnosisUnit, waiting: list[Pod]
    ) -> SchedulingDiagnoses:
        if unit.gang is None:
            diagnosis = diagnoser.diagnose_pod(waiting[0])
            return {pod.key: diagnosis for pod in waiting} if diagnosis else {}
        namespace, groups = unit.gang[0], self._snapshot.objects(POD_GROUPS)
        return GangDiagnoser(
            diagnoser,
            waiting,
            pods.grouped(get_gang_membership)[unit.gang].values(),
            groups.get(*unit.gang) if groups else None,
            self._snapshot.objects(QUEUES),
            self._snapshot.objects(NATIVE_POD_GROUPS),
            are_members_known=pods.covers(namespace),
            are_groups_known=groups is not None and groups.covers(namespace),
        ).diagnose_pods()

    def _build_pod_diagnoser(
        self, pods: Store[Pod], units: Mapping[DiagnosisUnit, _UnitMembers], now: float
    ) -> PodDiagnoser:
        nodes = self._snapshot.objects(NODES)
        is_usage_known = pods.is_complete and not self._snapshot.namespaces
        is_node_list_complete = nodes is not None and nodes.is_complete
        volumes = VolumeDiagnoser(self._snapshot, self._volumes)
        get_inactivity = functools.partial(
            check_inactivity, activity=self._activity, volumes=volumes, grace_period=self._settings.grace, now=now
        )
        ungrouped_pods = (pod for unit, members in units.items() if not unit.gang for pod in members.unprocessed_pods)
        table, dra_diagnoser = self._table, DraDiagnoser(self._snapshot, self._table, self._supplies)
        nominated = {
            pod.nominated_node for unit, members in units.items() for pod in members.pods[: None if unit.gang else 1]
        }
        checker = NodeChecker(
            table=table,
            cache=self._checks,
            rollouts=RolloutChecker(table, pods),
            is_usage_known=is_usage_known,
            nominated_nodes=merge_masks(map(table.select_by_name, nominated)),
            dra_resources=dra_diagnoser.class_by_resource,
        )
        return PodDiagnoser(
            check_inactivity=get_inactivity,
            activity=self._activity,
            dra_diagnoser=dra_diagnoser,
            volumes=volumes,
            queue_holders=self.queue_holders,
            node_checker=checker if nodes else None,
            is_node_list_complete=is_node_list_complete,
            # A message outlives the removal of a node by minutes.
            max_known_node_count=self._table.peak_node_count
            if is_node_list_complete
            else self._table.all_nodes.bit_count(),
            max_reported_node_count=max(
                (members.reported_node_count for members in units.values() if members.reported_node_count), default=None
            ),
            absent_schedulers=frozenset(
                pod.spec.scheduler for pod in ungrouped_pods if get_inactivity(pod).is_scheduler_absent
            ),
        )
