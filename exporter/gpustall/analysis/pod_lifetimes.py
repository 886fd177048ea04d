"""Decides whether a pod releases its resources without intervention."""

import functools
from typing import Any

from gpustall.analysis.outlook import Ending, Holder, Lifetime
from gpustall.domain.hpas import HPAS, get_scalable_target
from gpustall.domain.objects import Kind, Owner
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pod_spec import PodSpec
from gpustall.domain.pods import Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS, OWNER_KINDS, REPLICA_SETS, WorkloadResolver

# The kinds that PodLifetimes reads. All are optional.
LIFETIME_KINDS: tuple[Kind[Any], ...] = (*OWNER_KINDS, HPAS)

RUNS_TO_COMPLETION = Lifetime(Ending.CAN_END)
# No controller recreates such a pod, and its owner deletes it when the work is done.
UNTIL_DELETED = Lifetime(Ending.CAN_END, "until it is deleted")
_TERMINATING = Lifetime(Ending.CAN_END, "terminating")
_SCALED_TO_ZERO = Lifetime(Ending.CAN_END, "being removed")
_PREEMPTIBLE = Lifetime(Ending.CAN_END, "preemptible")
_AUTOSCALED = Lifetime(Ending.UNKNOWN, "autoscaled")
_IN_ROLLOUT = Lifetime(Ending.UNKNOWN, "in a rollout")
_SCALING_IN = Lifetime(Ending.UNKNOWN, "scaling in")
_INDEFINITE = Lifetime(Ending.UNKNOWN, "may not end")
_PERMANENT = Lifetime(Ending.NEVER, "does not end")

# Controllers that replace every pod that exits. A LeaderWorkerSet's pods belong to StatefulSets.
_SERVICE_KINDS = frozenset(
    {"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node", "CloneSet", "NodeSet"}
)
# Spark's executors belong to their driver pod.
_BATCH_KINDS = frozenset({"JobSet", "Workflow", "TaskRun", "SparkApplication", "Pod"})
# Kubeflow's and JupyterHub's notebooks, which a user or an idle culler stops.
_NOTEBOOK_LABELS = ("notebook-name", "hub.jupyter.org/username")
_KNATIVE_LABEL = "serving.knative.dev/revision"
LEADER_WORKER_SET_LABEL = "leaderworkerset.sigs.k8s.io/name"


def is_notebook(pod: Pod) -> bool:
    return any(label in pod.labels for label in _NOTEBOOK_LABELS)


@functools.lru_cache(maxsize=256)
def classify_owner_kind(kind: str) -> Lifetime:
    """Returns the lifetime of the pods that a controller of `kind` usually creates."""
    if kind.endswith("Job") or kind in _BATCH_KINDS:
        return RUNS_TO_COMPLETION
    return _PERMANENT if kind in _SERVICE_KINDS else _INDEFINITE


def classify_pod(pod: Pod) -> Lifetime:
    """Returns the lifetime that `pod` itself shows, without times. `PodLifetimes` refines it from other objects."""
    if pod.deleted is not None:
        return _TERMINATING
    kind = pod.owner.kind if pod.owner else ""
    if (lifetime := classify_owner_kind(kind)) is RUNS_TO_COMPLETION:
        return lifetime
    if is_notebook(pod):
        return RUNS_TO_COMPLETION if pod.spec.deadline_seconds else _INDEFINITE
    if lifetime is _PERMANENT:
        return _AUTOSCALED if _KNATIVE_LABEL in pod.labels else _PERMANENT
    # A RayCluster's pods have restartPolicy: Never or Always, whether or not it belongs to a RayJob.
    if kind and not pod.spec.deadline_seconds:
        return _INDEFINITE
    return UNTIL_DELETED if pod.spec.is_always_restarted and not pod.spec.deadline_seconds else RUNS_TO_COMPLETION


def can_preempt(pending_spec: PodSpec, pod: Pod) -> bool:
    """Returns whether kube-scheduler may evict `pod` for a pod with `pending_spec`."""
    return pending_spec.can_preempt and pod.spec.priority < pending_spec.priority


class PodLifetimes:
    """Resolves pods' lifetimes from their owners and autoscalers. It caches results, so create one for each report."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._workloads = WorkloadResolver(snapshot)
        self._jobs, self._replica_sets = snapshot.objects(JOBS), snapshot.objects(REPLICA_SETS)
        hpas = snapshot.objects(HPAS)
        self._scalable_targets = hpas.grouped(get_scalable_target) if hpas else {}
        self._service_lifetimes: dict[tuple[str, Owner], Lifetime] = {}

    def classify(self, pod: Pod) -> Lifetime:
        """Returns the lifetime of `pod` without its times."""
        lifetime = classify_pod(pod)
        if lifetime is _PERMANENT and pod.owner:
            key = pod.namespace, pod.owner
            lifetime = self._service_lifetimes.get(key) or self._service_lifetimes.setdefault(
                key, self._classify_service(pod, pod.owner)
            )
        return lifetime

    def get_lifetime(self, pod: Pod, pending_spec: PodSpec | None = None) -> Lifetime:
        """Returns the lifetime of `pod`. With `pending_spec`, a pod that such a pod can preempt counts as ending."""
        lifetime = self.classify(pod)
        if lifetime.ending is not Ending.CAN_END and pending_spec and can_preempt(pending_spec, pod):
            lifetime = _PREEMPTIBLE
        deadline = self._find_deadline(pod) if lifetime is RUNS_TO_COMPLETION else None
        return Lifetime(lifetime.ending, lifetime.reason, pod.started or pod.scheduled_at or pod.created, deadline)

    def build_holder(self, pod: Pod, pending_spec: PodSpec | None = None) -> Holder:
        """Returns `pod` as a holder of its requests, under the name of its workload."""
        return Holder(self.get_name(pod), pod.spec.requests, self.get_lifetime(pod, pending_spec))

    def get_name(self, pod: Pod) -> str:
        workload = self._workloads.resolve(pod)
        return f"{workload.type or 'pod'} {pod.namespace}/{workload.name or pod.name}"

    def _classify_service(self, pod: Pod, owner: Owner) -> Lifetime:
        if owner.kind == "ReplicaSet" and (lifetime := self._classify_replica_set(pod.namespace, owner.name)):
            return lifetime
        workload = self._workloads.resolve(pod)
        targets = (workload.kind, workload.name), ("LeaderWorkerSet", pod.labels.get(LEADER_WORKER_SET_LABEL, ""))
        is_scalable = any((pod.namespace, *target) in self._scalable_targets for target in targets)
        return _AUTOSCALED if is_scalable else _PERMANENT

    def _classify_replica_set(self, namespace: str, name: str) -> Lifetime | None:
        """Returns the lifetime of the pods of a ReplicaSet that is shrinking or being replaced, or None."""
        if self._replica_sets is None or (replica_set := self._replica_sets.get(namespace, name)) is None:
            return None
        if replica_set.desired_replicas == 0:
            return _SCALED_TO_ZERO
        if replica_set.desired_replicas and replica_set.desired_replicas < replica_set.current_replicas:
            return _SCALING_IN
        # The new revision's pods can request as much, so the capacity may not become free.
        deployment = replica_set.owner
        is_replaced = deployment and any(
            other.owner == deployment and other.revision > replica_set.revision and other.desired_replicas
            for other in iter_owned_candidates(self._replica_sets, namespace, deployment.kind, deployment.name)
        )
        return _IN_ROLLOUT if is_replaced else None

    def _find_deadline(self, pod: Pod) -> float | None:
        is_job = pod.owner and (pod.owner.group, pod.owner.kind) == (JOBS.group, JOBS.kind)
        job = self._jobs.get(pod.namespace, pod.owner.name) if self._jobs and pod.owner and is_job else None
        timers = [(pod.started, pod.spec.deadline_seconds), *([(job.started_at, job.deadline_seconds)] if job else [])]
        return min((start_time + seconds for start_time, seconds in timers if start_time and seconds), default=None)
