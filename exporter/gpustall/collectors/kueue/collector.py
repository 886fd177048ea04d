"""Reports why Kueue has not admitted a Workload."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from gpustall.analysis.capacity import list_suspected_nodes
from gpustall.analysis.pod_lifetimes import LIFETIME_KINDS
from gpustall.collectors.base import ProblemCollector, Report
from gpustall.collectors.kueue import causes, links, metrics
from gpustall.collectors.kueue.admission_block import apply_admission_block
from gpustall.collectors.kueue.broken_nodes import BrokenNodes
from gpustall.collectors.kueue.classification import (
    attribute_to_broken_nodes,
    diagnose_unattempted_workload,
    diagnose_workload,
    may_wait_for_nodes,
)
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain, resolve_queues
from gpustall.collectors.kueue.evidence import HolderEvidence
from gpustall.collectors.kueue.holders import HolderDiagnoser
from gpustall.collectors.kueue.ledger import QuotaLedger, has_all_cohorts
from gpustall.collectors.kueue.liveness import (
    diagnose_controller,
    find_last_write_time,
    get_controller_deployment,
    is_controller,
    is_unreleased,
)
from gpustall.collectors.kueue.missing_workloads import diagnose_missing_workloads
from gpustall.collectors.kueue.ordering import Batch, apply_queueing_strategy
from gpustall.collectors.kueue.pending_workloads import (
    PendingWorkload,
    PendingWorkloadResolver,
    get_admission_key,
    is_suspended_for_kueue,
)
from gpustall.collectors.kueue.positions import QueuePositions
from gpustall.collectors.kueue.problems import KueueProblemKey, build_admission_problem, group_batches_by_problem
from gpustall.collectors.kueue.queues import ADMISSION_CHECKS, CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, TOPOLOGIES
from gpustall.collectors.kueue.refinement import BatchRefiner, get_terminating_pod_key
from gpustall.collectors.kueue.reservations import Reservation, ReservationResolver
from gpustall.collectors.kueue.settings import KueueSettings
from gpustall.collectors.kueue.topology import TopologyDiagnoser
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.options import Settings
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Outlook
from gpustall.domain.hpas import HPAS
from gpustall.domain.kueue_flavors import FLAVORS
from gpustall.domain.kueue_workloads import (
    WORKLOADS,
    KueueWorkload,
    WorkloadStatus,
    get_reserving_queue,
    get_unadmitted_batch_key,
)
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import Kind, ObjectKey
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.timer import Grace, GraceState
from gpustall.domain.workloads import JOBS, REPLICA_SETS, get_owner_key

type UnadmittedWorkloads = Mapping[tuple[str, WorkloadStatus], Mapping[ObjectKey, KueueWorkload]]

# These causes follow a timeout or a rejection, and a back-off can be shorter than the grace period.
_CAUSES_WITHOUT_GRACE = (causes.REQUEUE_BACKOFF, causes.DEACTIVATED)
# How long a diagnosis that depends on the pods of a topology's nodes is reused.
_POD_INTERVAL_SECONDS = 30


class KueueCollector(ProblemCollector):
    name = "kueue"
    stage = Stage.CREATION
    summary = "Why Kueue has not admitted a Workload, and whether waiting can help."
    metrics = metrics.METRICS
    causes = causes.CAUSES
    links = links.LINKS
    kinds = (
        WORKLOADS,
        LOCAL_QUEUES,
        CLUSTER_QUEUES,
        FLAVORS,
        COHORTS,
        TOPOLOGIES,
        ADMISSION_CHECKS,
        PODS,
        NODES,
        EVENTS,
        *LIFETIME_KINDS,
    )
    timed_by = (WORKLOADS,)
    settings_groups = (KueueSettings,)

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        super().__init__(snapshot, settings)
        self._kueue_settings = settings.get_group(KueueSettings)
        self._pending_workloads: Cache[ObjectKey, PendingWorkload] = self.cache()
        self._diagnoses: Cache[Hashable, tuple[KueueDiagnosis, bool]] = self.cache()
        self._reservations: Cache[ObjectKey, Reservation] = self.cache()
        self._ledger: Cache[None, QuotaLedger] = self.cache()
        self._holder_evidence: Cache[Hashable, tuple[str, ...]] = self.cache()
        self._refinements: Cache[Hashable, KueueDiagnosis] = self.cache()
        self._positions: Cache[None, QueuePositions] = self.cache()
        self._holder_nodes: Cache[Hashable, BrokenNodes | None] = self.cache()
        self._last_write_times: Cache[str, float] = self.cache()
        self._previous_workloads: Mapping[ObjectKey, PendingWorkload] = {}
        self._problems: Cache[KueueProblemKey, tuple[Problem, Batch, PendingWorkload]] = self.cache()
        self._annotated_problems: Cache[KueueProblemKey, Problem] = self.cache()
        # Create the indexes now, so that the initial list fills them incrementally and not in one long step.
        for index in (get_unadmitted_batch_key, get_reserving_queue, get_owner_key, is_unreleased):
            snapshot.get_store(WORKLOADS).grouped(index)
        snapshot.get_store(PODS).grouped(get_admission_key)
        snapshot.get_store(PODS).grouped(is_controller)
        snapshot.get_store(PODS).grouped(get_terminating_pod_key)
        snapshot.get_store(REPLICA_SETS).grouped(get_controller_deployment)
        snapshot.get_store(JOBS).grouped(is_suspended_for_kueue)

    def diagnose(self, report: Report, now: float) -> Iterator[Problem | None]:
        workloads, resolver = self.snapshot.objects(WORKLOADS), PendingWorkloadResolver(self.snapshot)
        unadmitted = workloads.grouped(get_unadmitted_batch_key) if workloads else {}
        if workloads is not None:
            report.set(metrics.UNADMITTED, sum(map(len, unadmitted.values())))
        ledger = yield from self._build_ledger(resolver, bool(unadmitted), now)
        batches = yield from self._build_batches(unadmitted, resolver, ledger, now)
        for batch in diagnose_missing_workloads(self.snapshot, resolver):
            batches += [batch] if batch else []
            yield None

        outage = diagnose_controller(self.snapshot, resolver, self.timer, now) if batches else None
        timed_batches: list[Batch] = []
        for batch in batches:
            # A Workload that a running controller would not admit either keeps its own cause.
            has_own_cause = batch.status is not None and batch.diagnosis.outlook in (Outlook.STUCK, Outlook.DELIBERATE)
            if outage and not has_own_cause:
                batch = batch._replace(diagnosis=outage[0], was_attempted=True, grace_state=outage[1])
            timed_batches += self._split_by_grace_state(self._update_severity(batch))
            yield None

        holder_evidence = HolderEvidence(self.snapshot, ledger, self._holder_evidence, now)
        positions = self._positions.get(
            None, self._list_revisions(WORKLOADS, LOCAL_QUEUES, CLUSTER_QUEUES), lambda: QueuePositions(self.snapshot)
        )
        for key, problem_batches in (yield from group_batches_by_problem(timed_batches)).items():
            problem, batch, first = self._problems.get(
                key, problem_batches, functools.partial(build_admission_problem, key, problem_batches)
            )
            # These change with other Workloads and with time, so they are added to the cached problem.
            notes = holder_evidence.describe_holders(batch.diagnosis)
            if batch.diagnosis.outlook is Outlook.QUEUED and batch.diagnosis.is_queued:
                notes += positions.describe_position(
                    first.namespace, first.name, first.title if problem.count > 1 else "It"
                )
            yield self._annotated_problems.get(
                key,
                (problem, notes),
                functools.partial(dataclasses.replace, problem, evidence=[*problem.evidence, *notes]),
            )

    def _build_ledger(self, resolver: PendingWorkloadResolver, is_needed: bool, now: float) -> Task[QuotaLedger]:
        workloads, reservations = self.snapshot.objects(WORKLOADS), ReservationResolver(self.snapshot, resolver, now)
        groups = workloads.grouped(get_reserving_queue).values() if workloads and is_needed else ()
        holders = {key: workload for group in groups for key, workload in group.items()}
        controller_revisions = self._list_revisions(REPLICA_SETS, HPAS)
        by_key = yield from self._reservations.refresh(
            holders,
            lambda key: reservations.resolve_reservation(holders[key]),
            inputs=lambda key: (holders[key], reservations.find_owner(holders[key])),
            context=lambda key: (owner := holders[key].owner) and owner.kind != "Job" and controller_revisions,
            valid_until=lambda reservation: reservation.valid_until,
            now=now,
        )
        inputs = (
            self._reservations.revision,
            self._list_revisions(CLUSTER_QUEUES, COHORTS),
            has_all_cohorts(self.snapshot),
        )
        return self._ledger.get(None, inputs, lambda: QuotaLedger(self.snapshot, by_key.values()))

    def _list_revisions(self, *kinds: Kind[Any]) -> tuple[int | None, ...]:
        return tuple(store.revision if (store := self.snapshot.objects(kind)) else None for kind in kinds)

    def _build_batches(
        self, unadmitted: UnadmittedWorkloads, resolver: PendingWorkloadResolver, ledger: QuotaLedger, now: float
    ) -> Task[list[Batch]]:
        records = {key: workload for group in unadmitted.values() for key, workload in group.items()}
        pending_by_key = yield from self._pending_workloads.refresh(
            records,
            lambda key: resolver.resolve_workload(records[key], self._previous_workloads.get(key)),
            inputs=lambda key: (record := records[key], resolver.list_gated_pods(record), resolver.find_job(record)),
            context=lambda _: resolver.shares.get_shares(),
        )
        self._previous_workloads = dict(pending_by_key)
        holders = HolderDiagnoser(self.snapshot, resolver, self._holder_nodes)
        get_route = functools.cache(functools.partial(resolve_queues, self.snapshot))
        # A status is shared, and its identity is far cheaper to hash than its value.
        inputs_by_key: dict[Hashable, tuple[WorkloadStatus, QueueChain]] = {
            (namespace, id(status)): (status, get_route(namespace, status.queue, status.cluster_queue))
            for namespace, status in unadmitted
        }
        topology, shared_context = TopologyDiagnoser(self.snapshot), (ledger, self._list_revisions(ADMISSION_CHECKS))
        node_context = self._list_revisions(NODES), now // _POD_INTERVAL_SECONDS
        diagnoses = yield from self._diagnoses.refresh(
            inputs_by_key,
            lambda key: self._diagnose_status(*inputs_by_key[key], ledger, topology),
            inputs=lambda key: inputs_by_key[key][0],
            context=lambda key: (
                inputs_by_key[key][1],
                shared_context,
                may_wait_for_nodes(inputs_by_key[key][0]) and node_context,
            ),
        )
        nodes = self.snapshot.objects(NODES)
        suspected_nodes = set(map(NODES.reference, list_suspected_nodes(nodes, self._kueue_settings.grace, now)))
        refiner = BatchRefiner(self.snapshot, ledger, self._refinements, now - self._kueue_settings.grace)
        refined_batches: list[Batch] = []
        for (key, (status, route)), group in zip(inputs_by_key.items(), unadmitted.values(), strict=True):
            diagnosis, was_attempted = diagnoses[key]
            diagnosis = holders.attribute_to_broken_nodes(diagnosis, route)
            batch = Batch(
                route, diagnosis, [pending_by_key[workload_key] for workload_key in group], status, was_attempted
            )
            is_cause_suspected = diagnosis.depends_on and suspected_nodes.issuperset(diagnosis.depends_on)
            if is_cause_suspected and diagnosis.cause is causes.TOPOLOGY_NO_FIT:
                diagnosis = diagnosis._replace(outlook=Outlook.UNKNOWN, needs_attention=True)
                batch = batch._replace(diagnosis=diagnosis, grace_state=GraceState.SUSPECTED)
            refined_batches += refiner.refine_batch(batch)
            yield
        by_queue: dict[str, list[Batch]] = {}
        for batch in apply_admission_block(self.snapshot, refined_batches):
            by_queue.setdefault(batch.route.cluster_name or batch.route.local_reference, []).append(batch)
            yield
        batches: list[Batch] = []
        for queue_batches in by_queue.values():
            batches += apply_queueing_strategy(queue_batches)
            yield
        return batches

    def _diagnose_status(
        self, status: WorkloadStatus, route: QueueChain, ledger: QuotaLedger, topology: TopologyDiagnoser
    ) -> tuple[KueueDiagnosis, bool]:
        stated_diagnosis = diagnose_workload(self.snapshot, status, route, ledger, topology)
        diagnosis = stated_diagnosis or diagnose_unattempted_workload(status, route, ledger)
        return attribute_to_broken_nodes(self.snapshot, status, route, diagnosis), stated_diagnosis is not None

    def _update_severity(self, batch: Batch) -> Batch:
        """Returns `batch` with `needs_attention` set by how long it has waited with an unknown outlook."""
        diagnosis, settings = batch.diagnosis, self._kueue_settings
        # A long wait for quota is ordinary, even behind holders whose ending is unknown.
        if (
            diagnosis.outlook is not Outlook.UNKNOWN
            or diagnosis.cause is causes.QUOTA_IN_USE
            or diagnosis.holder_queues
        ):
            return batch
        start_time = min(map(_get_wait_start_time, batch.pending_workloads))
        is_overdue = self.timer.check(Grace(settings.warn_after, start_time, can_clear=True)) is GraceState.ELAPSED
        needs_attention = diagnosis.needs_attention or is_overdue
        if not batch.was_attempted and diagnosis.cause is causes.UNKNOWN:
            # An old Workload is also briefly unattempted when Kueue has just admitted or finished another.
            workloads = self.snapshot.get_store(WORKLOADS)
            write_time = self._last_write_times.get("", workloads.revision, lambda: find_last_write_time(workloads))
            grace = Grace(settings.grace, write_time, (batch.route.namespace, batch.status), can_clear=True)
            needs_attention &= self.timer.check(grace) is GraceState.ELAPSED
        if needs_attention == diagnosis.needs_attention:
            return batch
        return batch._replace(diagnosis=diagnosis._replace(needs_attention=needs_attention))

    def _split_by_grace_state(self, batch: Batch) -> list[Batch]:
        """Returns one batch for each grace state of the workloads in `batch`, except PENDING."""
        if batch.diagnosis.cause in _CAUSES_WITHOUT_GRACE:
            return [batch]

        @functools.cache
        def get_grace_state(start_time: float) -> GraceState:
            grace = Grace(self._kueue_settings.grace, start_time, can_clear=batch.diagnosis.can_clear, is_brief=True)
            return min(self.timer.check(grace), batch.grace_state)

        if get_grace_state(max(map(_get_wait_start_time, batch.pending_workloads))) is batch.grace_state:
            return [batch]
        workloads_by_state: dict[GraceState, list[PendingWorkload]] = {}
        for pending in batch.pending_workloads:
            workloads_by_state.setdefault(get_grace_state(_get_wait_start_time(pending)), []).append(pending)
        return [
            batch._replace(pending_workloads=pending_workloads, grace_state=state)
            for state, pending_workloads in workloads_by_state.items()
            if state is not GraceState.PENDING
        ]


def _get_wait_start_time(pending: PendingWorkload) -> float:
    return pending.since or 0.0


COLLECTOR = KueueCollector
