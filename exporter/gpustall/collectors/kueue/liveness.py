"""Detects that Kueue's controller is down. Kueue's own objects show no error, and only stop changing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, is_complete
from gpustall.collectors.kueue.pending_workloads import PendingWorkloadResolver
from gpustall.core.text import command
from gpustall.domain.events import EVENTS, events_with_reason
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import WORKLOADS, KueueWorkload, get_reserving_queue
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.timer import Grace, GraceState, Timer
from gpustall.domain.workloads import JOBS, REPLICA_SETS, ReplicaSet

CONTROLLER_LABELS = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
# Helm prefixes this with the name of the release.
_DEPLOYMENT_NAME = "kueue-controller-manager"
_WEBHOOK_SERVICE = "kueue-webhook-service"
_WEBHOOK_NAME = re.compile(r'webhook "[mv](?:pod|job|deployment|statefulset)\.kb\.io"')
# Kueue releases a finished Job's quota within seconds, and takes about as long to restart.
_GRACE_SECONDS = 60.0
# A Job whose pods are refused tries again every minute.
_MAX_EVENT_AGE_SECONDS = 180.0


class _Symptom(NamedTuple):
    text: str
    start_time: float | None
    is_from_pods: bool = False

    @property
    def grace(self) -> Grace:
        """Every symptom also appears while the controller restarts, so it can clear."""
        key = "controller" if self.is_from_pods else None
        return Grace(_GRACE_SECONDS, self.start_time, key, can_clear=True, is_brief=not self.is_from_pods)


def is_controller(pod: Pod) -> bool | None:
    """Returns True for an unfinished Kueue controller pod, otherwise None. It is a key for `Store.grouped`."""
    return (CONTROLLER_LABELS.items() <= pod.labels.items() and not pod.is_finished) or None


def get_controller_deployment(replica_set: ReplicaSet) -> tuple[str, str] | None:
    """Returns the namespace and name of Kueue's Deployment if it owns `replica_set`. For `Store.grouped`."""
    owner = replica_set.owner
    return (replica_set.namespace, owner.name) if owner and owner.name.endswith(_DEPLOYMENT_NAME) else None


def is_unreleased(workload: KueueWorkload) -> bool | None:
    """Returns True for a deleted Workload that still reserves quota, otherwise None. For `Store.grouped`."""
    return workload.is_unreleased or None


def is_webhook_failure(message: str) -> bool:
    """Returns whether `message` reports a failed call to Kueue's webhook.

    Other operators use the same webhook names, so a Service name in `message` takes precedence.
    """
    if "failed calling webhook" not in message:
        return False
    names_service = ".svc" in message or 'service "' in message
    return _WEBHOOK_SERVICE in message if names_service else bool(_WEBHOOK_NAME.search(message))


def find_last_write_time(workloads: Iterable[KueueWorkload] | None) -> float:
    """Returns when Kueue last changed a condition of `workloads`, which shows that it was running then, or 0."""
    return max((workload.last_transition_time for workload in workloads or ()), default=0.0)


def diagnose_controller(
    snapshot: Snapshot, resolver: PendingWorkloadResolver, timer: Timer, now: float
) -> tuple[KueueDiagnosis, GraceState] | None:
    """Returns the diagnosis of a controller that is down, with its grace state, or None."""
    workloads, unready_pods = snapshot.objects(WORKLOADS), _list_unready_pods(snapshot)
    symptoms = [
        *_detect_unreleased_quota(snapshot, resolver),
        *_detect_orphaned_workload(snapshot, resolver),
        *_detect_webhook_failure(snapshot, now),
    ]
    stopped_deployment = _find_stopped_deployment(snapshot)
    if not (symptoms or unready_pods or stopped_deployment) or workloads is None:
        return None
    last_write_time = find_last_write_time(workloads)
    symptoms = [symptom for symptom in symptoms if last_write_time <= (symptom.start_time or 0) + _GRACE_SECONDS / 2]
    steps: tuple[Step, ...] = ()
    if stopped_deployment:
        text = f"Its Deployment {'/'.join(stopped_deployment)} is scaled to 0."
        symptoms.insert(0, _Symptom(text, last_write_time or None, is_from_pods=True))
        scale = command("kubectl -n {} scale deployment {} --replicas=1", *stopped_deployment)
        steps = (Step("Find out why it was scaled to 0. If that work is done, start it again.", scale),)
    elif unready_pods:
        symptoms.insert(0, _build_pod_symptom(unready_pods, last_write_time))
    states = [timer.check(symptom.grace) for symptom in symptoms]
    symptoms = [symptom for symptom, state in zip(symptoms, states, strict=True) if state is not GraceState.PENDING]
    if not symptoms:
        return None
    diagnosis = KueueDiagnosis(
        causes.CONTROLLER_DOWN,
        Outlook.STUCK,
        f"Kueue's controller is not working. {symptoms[0].text}",
        evidence=tuple(symptom.text for symptom in symptoms[1:]),
        root_object="controller",
        since=min((symptom.start_time for symptom in symptoms if symptom.start_time), default=None),
        depends_on=tuple(map(PODS.reference, unready_pods)),
        steps=steps,
    )
    return diagnosis, max(states)


def _find_stopped_deployment(snapshot: Snapshot) -> tuple[str, str] | None:
    """Returns the namespace and name of Kueue's Deployment if it is scaled to 0 and no other controller is ready."""
    replica_sets, pods = snapshot.objects(REPLICA_SETS), snapshot.objects(PODS)
    deployments = replica_sets.grouped(get_controller_deployment) if replica_sets else {}
    controllers = pods.grouped(is_controller).get(True, {}).values() if pods else ()
    is_running = any(pod.ready and not pod.deleted for pod in controllers) or any(
        replica_set.desired_replicas != 0 for group in deployments.values() for replica_set in group.values()
    )
    return (
        None if is_running or snapshot.get_outage_start([REPLICA_SETS]) is not None else min(deployments, default=None)
    )


def _list_unready_pods(snapshot: Snapshot) -> list[Pod]:
    """Returns the controller's pods, or [] if one of them is ready."""
    store = snapshot.objects(PODS)
    pods = sorted(store.grouped(is_controller).get(True, {}).values(), key=lambda pod: pod.key) if store else []
    return [] if any(pod.ready for pod in pods) or snapshot.get_outage_start([PODS]) is not None else pods


def _build_pod_symptom(pods: Sequence[Pod], last_write_time: float) -> _Symptom:
    state = f" ({pods[0].waiting_reason})" if pods[0].waiting_reason else ""
    # A replica that has since been deleted may have been ready until `last_write_time`.
    start_time = max(last_write_time, *map(_get_unready_time, pods))
    return _Symptom(
        f"Its pod {pods[0].namespace}/{pods[0].name} is not ready{state}.", start_time or None, is_from_pods=True
    )


def _get_unready_time(pod: Pod) -> float:
    condition = pod.failure_details and pod.failure_details.unready_condition
    return (condition and condition.since) or pod.created or 0.0


def _detect_unreleased_quota(snapshot: Snapshot, resolver: PendingWorkloadResolver) -> Iterator[_Symptom]:
    if (workloads := snapshot.objects(WORKLOADS)) is None or snapshot.objects(JOBS) is None:
        return
    jobs = (
        resolver.find_job(workload)
        for group in workloads.grouped(get_reserving_queue).values()
        for workload in group.values()
    )
    if finished := [(job.finished_at, job.key) for job in jobs if job and job.finished_at]:
        # Sample several finish times, so that one old unreleased Workload does not mask a later outage.
        sorted_jobs = sorted(finished)
        for finish_time, (namespace, name) in dict.fromkeys(
            (sorted_jobs[0], sorted_jobs[len(sorted_jobs) // 2], sorted_jobs[-1])
        ):
            yield _Symptom(f"Job {namespace}/{name} has finished, and its Workload still holds quota.", finish_time)


def _detect_orphaned_workload(snapshot: Snapshot, resolver: PendingWorkloadResolver) -> Iterator[_Symptom]:
    """Kueue removes its finalizer from a deleted Workload once the Job is gone."""
    workloads = snapshot.objects(WORKLOADS)
    orphans = [
        (workload.deleted, workload.key)
        for workload in (workloads.grouped(is_unreleased).get(True, {}).values() if workloads else ())
        if workload.owner and (workload.owner.group, workload.owner.kind) == (JOBS.group, JOBS.kind)
        if is_complete(snapshot, JOBS, workload.namespace) and resolver.find_job(workload) is None
    ]
    for deletion_time, (namespace, name) in dict.fromkeys((min(orphans), max(orphans))) if orphans else ():
        yield _Symptom(
            f"Workload {namespace}/{name} and its Job were deleted, and it still holds quota.", deletion_time
        )


def _detect_webhook_failure(snapshot: Snapshot, now: float) -> Iterator[_Symptom]:
    for event in events_with_reason(snapshot.objects(EVENTS), "FailedCreate"):
        if now - event.last_seen > _MAX_EVENT_AGE_SECONDS:
            return
        # A restart also causes a failed call, and its Event remains afterwards.
        if is_webhook_failure(event.message) and event.last_seen - event.first_seen >= _GRACE_SECONDS:
            yield _Symptom("The API server cannot reach its webhook.", event.first_seen)
            return
