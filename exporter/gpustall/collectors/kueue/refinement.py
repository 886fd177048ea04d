"""Refines a diagnosis with what a Workload's status does not show: its owner, its pods' Events and other queues."""

import functools
import json
from collections.abc import Hashable, Iterator

from gpustall.analysis.outlook import Ending
from gpustall.collectors.kueue import causes, quota
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain, resolve_queues
from gpustall.collectors.kueue.fit import assess_fit, list_uncovered_resources
from gpustall.collectors.kueue.ledger import QuotaLedger
from gpustall.collectors.kueue.message import parse_flavor_message
from gpustall.collectors.kueue.ordering import Batch
from gpustall.collectors.kueue.pending_workloads import PendingWorkload
from gpustall.collectors.kueue.queues import LOCAL_QUEUES, LocalQueue
from gpustall.collectors.kueue.remedies import format_quota_remedy
from gpustall.collectors.kueue.timeouts import diagnose_timeout, find_last_warning
from gpustall.core.cache import Cache
from gpustall.core.text import command, format_list
from gpustall.domain.events import EVENTS
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_flavors import has_kueue_label
from gpustall.domain.kueue_workloads import WorkloadStatus
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.resources import format_amount
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import QUEUE_LABEL

_NO_SURGE_PATCH = json.dumps(
    {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}, separators=(",", ":")
)
_TIMEOUT_CAUSES = (causes.REQUEUE_BACKOFF, causes.DEACTIVATED)


def get_terminating_pod_key(pod: Pod) -> bool | None:
    """Returns True for a pod of Kueue's that is terminating on its node, otherwise None. For `Store.grouped`."""
    return (pod.deleted is not None and bool(pod.node) and not pod.is_finished and has_kueue_label(pod)) or None


def get_queue_namespace(queue: LocalQueue) -> str:
    return queue.namespace


def _has_timed_out(status: WorkloadStatus) -> bool:
    return status.eviction == "PodsReadyTimeout" or status.eviction.endswith("RequeuingLimitExceeded")


class BatchRefiner:
    """Create one for each report. A pod whose deletion was due before `overdue_time` is stuck Terminating."""

    def __init__(
        self, snapshot: Snapshot, ledger: QuotaLedger, cache: Cache[Hashable, KueueDiagnosis], overdue_time: float
    ) -> None:
        self._snapshot, self._ledger, self._cache, self._overdue_time = snapshot, ledger, cache, overdue_time
        self._nodes, self._events = snapshot.objects(NODES), snapshot.objects(EVENTS)
        self._local_queues = snapshot.objects(LOCAL_QUEUES)

    def refine_batch(self, batch: Batch) -> Iterator[Batch]:
        if (status := batch.status) is None:
            yield batch
            return
        diagnosis = batch.diagnosis
        is_waiting = diagnosis.outlook is not Outlook.STUCK and diagnosis.cause in (
            causes.QUOTA_IN_USE,
            causes.TOPOLOGY_NO_FIT,
        )
        if is_waiting and (
            status.reason == "WaitingForPreemptedWorkloads" or "Pending the preemption" in status.message
        ):
            yield batch._replace(diagnosis=self._add_terminating_pods(diagnosis, batch.route))
        elif _has_timed_out(status) and (diagnosis.cause in _TIMEOUT_CAUSES or (is_waiting and diagnosis.is_queued)):
            for pending in batch.pending_workloads:
                yield batch._replace(
                    diagnosis=self._diagnose_timeout(batch, status, pending), pending_workloads=[pending]
                )
        elif diagnosis.cause is causes.QUOTA_IN_USE and diagnosis.outlook is not Outlook.QUEUED:
            yield from self._split_by_owner(batch, status)
        elif diagnosis.cause is causes.NOT_COVERED:
            inputs = diagnosis, self._ledger, self._local_queues and self._local_queues.revision
            suggest = functools.partial(self._suggest_queue, diagnosis, status, batch.route)
            yield batch._replace(diagnosis=self._cache.get((batch.route.namespace, status), inputs, suggest))
        elif diagnosis.cause is causes.PODS_MISSING and any(pending.owner.name for pending in batch.pending_workloads):
            # Their controller may still replace them.
            yield batch._replace(diagnosis=diagnosis._replace(outlook=Outlook.UNKNOWN))
        else:
            yield batch

    def _diagnose_timeout(self, batch: Batch, status: WorkloadStatus, pending: PendingWorkload) -> KueueDiagnosis:
        warning = find_last_warning(self._events, pending.owners[-1]) if pending.owners else None
        return self._cache.get(
            pending.reference,
            (batch.diagnosis, status, batch.route, warning, self._nodes and self._nodes.revision),
            functools.partial(diagnose_timeout, batch.diagnosis, status, batch.route, warning, self._nodes),
        )

    @functools.cached_property
    def _overdue_pods(self) -> list[Pod]:
        store = self._snapshot.objects(PODS)
        pods = store.grouped(get_terminating_pod_key).get(True, {}).values() if store else ()
        return sorted((pod for pod in pods if (pod.deleted or 0) <= self._overdue_time), key=lambda pod: pod.key)

    def _add_terminating_pods(self, diagnosis: KueueDiagnosis, route: QueueChain) -> KueueDiagnosis:
        """Returns `diagnosis` of a preemptor, with the pods on its flavors' nodes that are stuck Terminating."""
        pods = [
            pod
            for pod in self._overdue_pods
            if self._nodes and (node := self._nodes.get("", pod.node))
            if any(flavor.node_labels.items() <= node.labels.items() for flavor in route.flavors)
        ]
        if not pods:
            return diagnosis
        names = format_list(f"{pod.namespace}/{pod.name}" for pod in pods)
        describe = command("kubectl -n {} describe pod {}", *pods[0].key)
        return diagnosis._replace(
            outlook=Outlook.UNKNOWN,
            explanation=f"{diagnosis.explanation} These pods are past their termination grace period: {names}.",
            depends_on=tuple(map(PODS.reference, pods)),
            needs_attention=True,
            steps=(Step("Find out why the pod does not terminate.", describe),),
        )

    def _split_by_owner(self, batch: Batch, status: WorkloadStatus) -> Iterator[Batch]:
        """Yields a batch for each owner that holds quota itself, and one for the other workloads of `batch`."""
        by_owner: dict[str, list[PendingWorkload]] = {}
        for pending in batch.pending_workloads:
            is_holder = pending.title in self._ledger.persistent_reservations
            by_owner.setdefault(pending.title if is_holder else "", []).append(pending)
        for owner, pending_workloads in by_owner.items():
            diagnosis = batch.diagnosis
            if owner:
                is_progressing = self._is_rollout_progressing(pending_workloads[0], batch.route)
                diagnose = functools.partial(
                    self._diagnose_own_quota, batch, status, pending_workloads[0], is_progressing
                )
                diagnosis = self._cache.get(
                    (owner, status), (diagnosis, self._ledger, pending_workloads[0], is_progressing), diagnose
                )
            yield batch._replace(diagnosis=diagnosis, pending_workloads=pending_workloads)

    def _diagnose_own_quota(
        self, batch: Batch, status: WorkloadStatus, first: PendingWorkload, is_progressing: bool
    ) -> KueueDiagnosis:
        route = batch.route
        reservations = self._ledger.persistent_reservations[first.title]
        revision = first.pods[0].owner if first.pods and first.owner.kind == "Deployment" else None
        is_rollout = revision and any(item.pod and item.pod.owner != revision for item in reservations)
        if is_rollout and is_progressing:
            explanation = f"{quota.remove_ending(batch.diagnosis.explanation)} Its rollout is still replacing pods."
            return batch.diagnosis._replace(outlook=Outlook.UNKNOWN, explanation=explanation)
        fit = assess_fit(status, route, self._ledger, parse_flavor_message(status.message), first.title)
        if fit is None or fit.outlook is not Outlook.STUCK:
            return batch.diagnosis
        diagnosis = quota.build_fit_diagnosis(status, route, self._ledger, fit)._replace(
            can_clear=batch.diagnosis.can_clear
        )
        reserved = sum(item.holder.amounts.get(fit.resource, 0) for item in reservations)
        explanation = (
            f"{quota.remove_ending(diagnosis.explanation)} Its own pods hold {format_amount(fit.resource, reserved)}"
        )
        quota_remedy = format_quota_remedy(diagnosis, route)
        if is_rollout:
            patch = command("kubectl -n {} patch {} -p {}", first.namespace, first.owner.kubectl_name, _NO_SURGE_PATCH)
            text = "Let the update stop one old pod first. A single replica is then down until the new pod is ready."
            return diagnosis._replace(
                cause=causes.ROLLOUT_DEADLOCK,
                explanation=f"{explanation}, and the rolling update stops none until a new one is ready.",
                steps=(Step(text, patch), Step(f"Or make room for one more pod. {quota_remedy}")),
            )
        return diagnosis._replace(
            explanation=f"{explanation}, and do not end.",
            steps=(Step(f"Reduce the replicas or the requests of {first.title}. {quota_remedy}"),),
        )

    def _is_rollout_progressing(self, pending: PendingWorkload, route: QueueChain) -> bool:
        """Returns whether an old pod is stopping, or will stop because a new one is starting or has just started."""
        return bool(pending.pods) and any(
            item.holder.lifetime.ending is Ending.CAN_END
            or (pod.owner == pending.pods[0].owner and (not pod.ready or (pod.ready_since or 0) > self._overdue_time))
            for item in self._ledger.reservations_by_queue.get(route.cluster_name, ())
            if item.holder.name == pending.title and (pod := item.pod)
        )

    def _suggest_queue(self, diagnosis: KueueDiagnosis, status: WorkloadStatus, route: QueueChain) -> KueueDiagnosis:
        """Returns `diagnosis` with a step that names the namespace's other queues in which the Workload can fit."""
        queues = self._local_queues.grouped(get_queue_namespace).get(route.namespace, {}) if self._local_queues else {}
        names = []
        for queue in queues.values():
            other = resolve_queues(self._snapshot, route.namespace, queue.name)
            if queue.name != route.local_name and not queue.stop_policy and other.cluster and other.cluster.is_active:
                fit = assess_fit(status, other, self._ledger, {})
                if (
                    fit
                    and fit.outlook is not Outlook.STUCK
                    and not list_uncovered_resources(status, other.cluster, self._ledger)
                ):
                    names.append(queue.name)
        if not names or not diagnosis.resource:
            return diagnosis
        default = " A job without that label gets the queue named default." if route.local_name == "default" else ""
        text = f"Set the job's {QUEUE_LABEL} label to a queue that suits it: {format_list(sorted(names))}.{default}"
        step = Step(text, command("kubectl -n {} get localqueues.kueue.x-k8s.io", route.namespace))
        alternative = Step(f"If {route.title} is meant for it, add {diagnosis.resource} to its coveredResources.")
        return diagnosis._replace(steps=(step, alternative))
