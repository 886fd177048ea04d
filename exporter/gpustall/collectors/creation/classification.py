"""Checks each error against the current quotas, LimitRanges and named objects, and decides whether waiting can help."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from gpustall.analysis.gpus import count_gpus_by_shares
from gpustall.analysis.outlook import rank_outlook
from gpustall.analysis.volcano_jobs import VolcanoJob
from gpustall.collectors.creation import causes
from gpustall.collectors.creation.children import ChildLookup
from gpustall.collectors.creation.creation_errors import QuotaOverrun, Refusal, RefusalCause, classify_overruns
from gpustall.collectors.creation.missing_replicas import ReplicaDeficit
from gpustall.collectors.creation.named_objects import NAMED_KINDS
from gpustall.collectors.creation.quota_holders import QuotaHolders, get_min_usage
from gpustall.collectors.creation.quotas import CLUSTER_QUOTAS, LIMIT_RANGES, RESOURCE_QUOTAS, Quota, get_base_resource
from gpustall.domain.findings import Cause, Outlook
from gpustall.domain.objects import Record
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import Job, ReplicaSet

# Owners whose pods can run one after another.
_SEQUENTIAL_KINDS = ("Job", "Workflow", "SparkApplication")


class QuotaConsumer(Enum):
    """What uses an exhausted quota."""

    OTHER_WORKLOADS = auto()
    OWN_PODS = auto()
    OLD_REVISION = auto()
    # Claims and finished Jobs count until someone deletes them.
    OBJECTS = auto()


@dataclass(frozen=True)
class CreationDiagnosis:
    deficit: ReplicaDeficit
    cause: Cause
    # Updated with the quota's current amounts, or with the LimitRange's name.
    refusal: Refusal
    outlook: Outlook = Outlook.STUCK
    quota_consumer: QuotaConsumer | None = None
    # The kind of the quota or LimitRange that `refusal.name` names.
    blocker_kind: str = ""
    grace_state: GraceState = GraceState.ELAPSED
    # References to the pods of the component that is down, or to the leader pod that has no node.
    depends_on: tuple[str, ...] = ()
    # From `ClusterShares.get_shares`.
    device_shares: Mapping[str, float] = frozendict()
    # The object that `refusal` reports as missing, if it exists by now.
    resolution: Record | None = None
    evidence: tuple[str, ...] = ()

    @property
    def may_succeed_on_retry(self) -> bool:
        """Whether the error often clears by itself: a webhook restarts, or a new namespace gets its ServiceAccount."""
        is_default_account = self.cause is causes.SERVICE_ACCOUNT_MISSING and self.refusal.name == "default"
        return is_default_account or self.cause is causes.WEBHOOK_UNAVAILABLE

    @property
    def may_be_queueing(self) -> bool:
        is_held = self.quota_consumer is QuotaConsumer.OTHER_WORKLOADS and self.outlook is Outlook.UNKNOWN
        return is_held or self.outlook is Outlook.QUEUED

    @property
    def gpus(self) -> float:
        """The number of GPUs that the missing pods request."""
        deficit, controller = self.deficit, self.deficit.controller
        if isinstance(controller, VolcanoJob):
            gpus = count_gpus_by_shares(controller.gpu_requests, self.device_shares)
            return round(gpus * deficit.missing_replicas / (controller.desired_replicas or 1), 3)
        requests = controller.requests if controller else deficit.pod.spec.requests if deficit.pod else {}
        refused_requests = {get_base_resource(overrun.resource): overrun.requested for overrun in self.refusal.overruns}
        gpus, refused_gpus = (count_gpus_by_shares(item, self.device_shares) for item in (requests, refused_requests))
        return (gpus or refused_gpus) * deficit.missing_replicas


def _get_namespace(record: Record) -> str:
    return record.namespace


class RefusalClassifier:
    """Classifies refusals by the current quotas and LimitRanges. An instance is valid for one diagnosis."""

    def __init__(self, snapshot: Snapshot, children: ChildLookup, holders: QuotaHolders) -> None:
        self._snapshot, self._children, self._holders = snapshot, children, holders
        self._quotas = snapshot.objects(RESOURCE_QUOTAS)
        self._cluster_quotas = snapshot.objects(CLUSTER_QUOTAS)
        self._limit_ranges = snapshot.objects(LIMIT_RANGES)
        self._has_all_cluster_quotas = snapshot.is_not_installed(CLUSTER_QUOTAS) or bool(
            self._cluster_quotas and self._cluster_quotas.covers("")
        )

    def diagnose_deficit(self, deficit: ReplicaDeficit) -> CreationDiagnosis | None:
        """Returns the diagnosis of `deficit`, or None if the error has cleared and the controller has not retried."""
        refusal = deficit.refusal
        diagnosis = CreationDiagnosis(deficit, causes.CAUSES.get_cause(refusal.cause), refusal)
        if refusal.cause is RefusalCause.UNKNOWN:
            return replace(diagnosis, outlook=Outlook.UNKNOWN)
        if refusal.cause is RefusalCause.LEADER_NOT_SCHEDULED:
            pods = self._children.list_pods(deficit.namespace, deficit.owner, deficit.uid)
            leader = next((pod for pod in pods if not pod.node and not pod.is_finished), None)
            return replace(diagnosis, outlook=Outlook.UNKNOWN, depends_on=(PODS.reference(leader),) if leader else ())
        if refusal.cause in NAMED_KINDS:
            return self._check_named_object(diagnosis)
        if refusal.overruns or refusal.cause is RefusalCause.QUOTA_REQUIRES_LIMITS:
            return self._check_quota(diagnosis)
        return self._check_limit_ranges(diagnosis) if refusal.bounds else diagnosis

    def _check_named_object(self, diagnosis: CreationDiagnosis) -> CreationDiagnosis:
        kind = NAMED_KINDS[diagnosis.refusal.cause]
        store, namespace = self._snapshot.objects(kind), diagnosis.deficit.namespace if kind.is_namespaced else ""
        record = store.get(namespace, diagnosis.refusal.name) if store else None
        return replace(diagnosis, outlook=Outlook.QUEUED, resolution=record) if record else diagnosis

    def _check_quota(self, diagnosis: CreationDiagnosis) -> CreationDiagnosis | None:
        namespace, refusal = diagnosis.deficit.namespace, diagnosis.refusal
        quota = self._quotas.get(namespace, refusal.name) if self._quotas else None
        quota = quota or (self._cluster_quotas.get("", refusal.name) if self._cluster_quotas else None)
        if quota is None and self._quotas and self._quotas.covers(namespace) and self._has_all_cluster_quotas:
            return None
        diagnosis = replace(
            diagnosis, blocker_kind=(CLUSTER_QUOTAS if quota and not quota.namespace else RESOURCE_QUOTAS).kind
        )
        if quota is not None and quota.hard:
            if refusal.cause is RefusalCause.QUOTA_REQUIRES_LIMITS:
                return diagnosis if any(resource in quota.hard for resource in refusal.unset_resources) else None
            if not (overruns := _compute_current_overruns(refusal, quota)):
                return None
            refusal = refusal._replace(cause=classify_overruns(overruns), overruns=overruns)
            diagnosis = replace(diagnosis, cause=causes.CAUSES.get_cause(refusal.cause), refusal=refusal)
        if refusal.cause is not RefusalCause.QUOTA_EXHAUSTED:
            return diagnosis
        diagnoses = [self._check_usage(diagnosis, quota), *self._iter_other_quota_diagnoses(diagnosis)]
        return min(diagnoses, key=lambda candidate: rank_outlook(candidate.outlook))

    def _check_usage(self, diagnosis: CreationDiagnosis, quota: Quota | None) -> CreationDiagnosis:
        quota_consumer, outlook = self._classify_quota_usage(diagnosis.deficit, diagnosis.refusal)
        evidence: tuple[str, ...] = ()
        if quota_consumer is QuotaConsumer.OTHER_WORKLOADS and diagnosis.refusal.kind != "ResourceClaim":
            outlook, evidence = self._holders.predict(diagnosis.deficit, quota, diagnosis.refusal.overruns)
        return replace(diagnosis, quota_consumer=quota_consumer, outlook=outlook, evidence=evidence)

    def _iter_other_quota_diagnoses(self, diagnosis: CreationDiagnosis) -> Iterator[CreationDiagnosis]:
        """Yields a diagnosis for each other ResourceQuota that blocks the pods for good. An error names only one."""
        deficit, refusal = diagnosis.deficit, diagnosis.refusal
        if not (self._quotas and deficit.controller and deficit.controller.requests and refusal.kind in ("", "Pod")):
            return
        for quota in sorted(self._quotas.iter_namespace(deficit.namespace), key=lambda quota: quota.name):
            overruns = tuple(
                QuotaOverrun(resource, requested, quota.used.get(resource, 0), hard)
                for resource, hard in quota.hard.items()
                if (requested := get_min_usage(resource, deficit.controller.requests))
                and requested + quota.used.get(resource, 0) > hard
            )
            if overruns and quota.name != refusal.name and not quota.is_scoped:
                other_refusal = refusal._replace(cause=classify_overruns(overruns), name=quota.name, overruns=overruns)
                cause = causes.CAUSES.get_cause(other_refusal.cause)
                other = replace(diagnosis, cause=cause, refusal=other_refusal, blocker_kind=RESOURCE_QUOTAS.kind)
                other = self._check_usage(other, quota) if other_refusal.cause is refusal.cause else other
                if other.outlook is Outlook.STUCK:
                    yield other

    def _classify_quota_usage(self, deficit: ReplicaDeficit, refusal: Refusal) -> tuple[QuotaConsumer, Outlook]:
        if refusal.kind not in ("", "Pod", "ResourceClaim"):
            # Finished Jobs may be deleted automatically.
            return QuotaConsumer.OBJECTS, Outlook.STUCK if refusal.kind == "PersistentVolumeClaim" else Outlook.UNKNOWN
        controller = deficit.controller
        pods = self._children.list_pods(deficit.namespace, deficit.owner, deficit.uid)
        pods = [pod for pod in pods if not pod.is_finished and pod.deleted is None]
        for overrun in refusal.overruns:
            if controller is None or isinstance(controller, VolcanoJob):
                own_usage = sum(get_min_usage(overrun.resource, pod.spec.requests) for pod in pods)
            else:
                own_usage = controller.current_replicas * overrun.requested
            if min(own_usage, overrun.used) + overrun.requested > overrun.hard:
                can_finish = deficit.owner.kind in _SEQUENTIAL_KINDS and all(pod.node for pod in pods)
                if can_finish and isinstance(controller, Job) and controller.succeeded:
                    return QuotaConsumer.OWN_PODS, Outlook.QUEUED
                return QuotaConsumer.OWN_PODS, Outlook.UNKNOWN if can_finish else Outlook.STUCK
            if min(self._sum_old_revision_usage(deficit, overrun), overrun.used) + overrun.requested > overrun.hard:
                return QuotaConsumer.OLD_REVISION, Outlook.STUCK
        return QuotaConsumer.OTHER_WORKLOADS, Outlook.QUEUED

    def _sum_old_revision_usage(self, deficit: ReplicaDeficit, overrun: QuotaOverrun) -> int:
        """Returns the quota usage of a Deployment's old pods, or 0 if its new ReplicaSet already has pods."""
        new = deficit.controller
        if not isinstance(new, ReplicaSet) or new.owner is None or new.current_replicas:
            return 0
        new_usage = get_min_usage(overrun.resource, new.requests)
        siblings = self._children.iter_controllers(new.namespace, deficit.workload, new.owner.uid)
        return sum(
            min(sibling.current_replicas, sibling.desired_replicas or 0)
            * (overrun.requested if usage == new_usage else usage)
            for sibling in siblings
            if isinstance(sibling, ReplicaSet)
            for usage in [get_min_usage(overrun.resource, sibling.requests)]
        )

    def _check_limit_ranges(self, diagnosis: CreationDiagnosis) -> CreationDiagnosis | None:
        namespace, refusal, store = diagnosis.deficit.namespace, diagnosis.refusal, self._limit_ranges
        ranges = store.grouped(_get_namespace).get(namespace, {}).values() if store else ()
        if names := sorted(
            limit_range.name for limit_range in ranges if not limit_range.bounds.isdisjoint(refusal.bounds)
        ):
            return replace(diagnosis, refusal=refusal._replace(name=names[0]), blocker_kind=LIMIT_RANGES.kind)
        # A pod can also be invalid by a limit that a webhook gave it.
        is_known = bool(ranges) or (store is not None and store.covers(namespace))
        return None if is_known and refusal.cause is RefusalCause.LIMIT_RANGE else diagnosis


def _compute_current_overruns(refusal: Refusal, quota: Quota) -> tuple[QuotaOverrun, ...]:
    current_overruns = (
        overrun._replace(used=quota.used.get(overrun.resource, overrun.used), hard=quota.hard[overrun.resource])
        for overrun in refusal.overruns
        if overrun.resource in quota.hard
    )
    return tuple(overrun for overrun in current_overruns if overrun.used + overrun.requested > overrun.hard)
