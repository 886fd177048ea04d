"""Finds a Workload's top-level owner, and the pods that Kueue gates for it."""

from collections.abc import Sequence
from typing import NamedTuple

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.analysis.kueue_preemptions import POD_GROUP_LABEL
from gpustall.domain.kueue_workloads import WORKLOADS, KueueWorkload
from gpustall.domain.objects import Owner, Record
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS, Job, Workload, WorkloadResolver, get_owner_key

ADMISSION_GATE = "kueue.x-k8s.io/admission"
# On the pods that an elastic job adds, until Kueue admits the Workload slice that replaces the running one.
_ELASTIC_GATE = "kueue.x-k8s.io/elastic-job"
_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
# These only start Jobs, each of which has its own Workload. Any other owner can hold one Workload for all its Jobs.
_JOB_CREATOR_KINDS = ("CronJob", "ScaledJob")


class PendingWorkload(NamedTuple):
    """A Workload, or the Job or pods for which there should be one."""

    namespace: str
    # Empty for pods that have no controller.
    owner: Workload
    # Such as "Job ml/train".
    title: str
    # The owner, and the Job in between if there is one.
    owners: tuple[str, ...]
    # The Workload's name and reference. Empty if it has not been created.
    name: str
    reference: str
    pods: Sequence[Pod]
    gpus: float
    since: float | None
    order: tuple[int, float]


def get_pod_group_name(pod: Pod) -> str:
    return pod.labels.get(POD_GROUP_LABEL) or pod.annotations.get(POD_GROUP_LABEL, "")


def get_admission_key(pod: Pod) -> tuple[str, str, str] | None:
    """Returns the key of a gated pod's admission unit, or None. A pod group's Workload has the group's name."""
    if not (gates := pod.spec.constraints.gates) or pod.deleted or pod.is_finished:
        return None
    if ADMISSION_GATE not in gates:
        return get_owner_key(pod) if _ELASTIC_GATE in gates else None
    workload_name = pod.labels.get(_PREBUILT) or get_pod_group_name(pod)
    return ("Workload", pod.namespace, workload_name) if workload_name else ("Pod", pod.namespace, pod.name)


def is_suspended_for_kueue(job: Job) -> bool | None:
    """Returns True if `job` waits for Kueue, otherwise None. A Job with no queue label was suspended manually."""
    has_own_workload = job.owner is None or job.owner.kind in _JOB_CREATOR_KINDS
    return True if job.queue and job.is_suspended and has_own_workload and not job.outcome and not job.deleted else None


class PendingWorkloadResolver:
    """Builds `PendingWorkload` records from a snapshot. Create one for each report."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._pods = snapshot.objects(PODS)
        self.gated_pods_by_key = self._pods.grouped(get_admission_key) if self._pods else {}
        self.shares = snapshot.get_derived(ClusterShares)
        self._jobs = snapshot.objects(JOBS)
        self._owners = WorkloadResolver(snapshot)

    def list_gated_pods(self, workload: KueueWorkload) -> list[Pod]:
        if not self.gated_pods_by_key:
            return []
        pods = self.gated_pods_by_key.get(("Workload", workload.namespace, workload.name))
        if not pods and (owner_key := get_owner_key(workload)):
            pods = self.gated_pods_by_key.get(owner_key)
        return list(pods.values()) if pods else []

    def find_job(self, workload: KueueWorkload) -> Job | None:
        owner = workload.owner
        if self._jobs is None or owner is None or owner.kind != "Job" or owner.group != "batch":
            return None
        job = self._jobs.get(workload.namespace, owner.name)
        return job if job and (job.uid == owner.uid or not owner.uid) else None

    def resolve_workload(self, workload: KueueWorkload, previous: PendingWorkload | None) -> PendingWorkload:
        """Resolves `workload`. `previous` is the last result, whose owner is kept while pods cannot be read."""
        namespace, direct_owner, pods = workload.namespace, workload.owner, self.list_gated_pods(workload)
        if direct_owner and direct_owner.kind != "Pod":
            owner, title, owners = _resolve_owner(namespace, direct_owner, self.find_job(workload))
        elif pods:
            owner, title, owners = self._resolve_pod_owner(pods)
        elif previous and not (self._pods and self._pods.covers(namespace)):
            owner, title, owners = previous.owner, previous.title, previous.owners
        else:
            kind, name = ("Pod", direct_owner.name) if direct_owner else ("Workload", workload.name)
            owner, title, owners = Workload(), f"{kind} {namespace}/{name}", (f"{kind}/{namespace}/{name}",)
        gpus, reference = self.shares.count_gpus(dict(workload.status.requests)), WORKLOADS.reference(workload)
        if pods and _ELASTIC_GATE in pods[0].spec.constraints.gates:
            gpus = sum(map(self.shares.count_pod_gpus, pods))
        elif not workload.status.pod_sets and (job := self.find_job(workload)):
            gpus = self._count_job_gpus(job)
        elif not gpus:
            # A resource transformation can replace the GPUs in the status.
            gpus = sum(self.shares.count_gpus(dict(item.requests)) * item.count for item in workload.status.pod_sets)
        return PendingWorkload(
            namespace, owner, title, owners, workload.name, reference, pods, gpus, workload.since, workload.order
        )

    def resolve_job(self, job: Job) -> PendingWorkload:
        owner_fields = _resolve_owner(job.namespace, Owner("batch", "Job", job.name, job.uid), job)
        since = max(filter(None, (job.created, *(condition.since for condition in job.conditions))), default=None)
        gpus = self._count_job_gpus(job)
        return PendingWorkload(job.namespace, *owner_fields, "", "", (), gpus, since, (0, since or 0.0))

    def resolve_pods(self, pods: Sequence[Pod]) -> PendingWorkload:
        # A group that is still growing is not overdue.
        since = max((pod.created for pod in pods if pod.created), default=None)
        gpus = sum(map(self.shares.count_pod_gpus, pods))
        return PendingWorkload(
            pods[0].namespace, *self._resolve_pod_owner(pods), "", "", pods, gpus, since, (0, since or 0.0)
        )

    def _resolve_pod_owner(self, pods: Sequence[Pod]) -> tuple[Workload, str, tuple[str, ...]]:
        pod = min(pods, key=lambda candidate: candidate.name)
        owner, namespace = self._owners.resolve(pod), pod.namespace
        if owner.name:
            return owner, f"{owner.kind} {namespace}/{owner.name}", (f"{owner.kind}/{namespace}/{owner.name}",)
        if group := get_pod_group_name(pod):
            return owner, f"Pod group {namespace}/{group}", ()
        return owner, f"Pod {namespace}/{pod.name}", (PODS.reference(pod),)

    def _count_job_gpus(self, job: Job) -> float:
        return self.shares.count_gpus(job.requests) * job.parallelism


def _resolve_owner(namespace: str, direct_owner: Owner, job: Record | None) -> tuple[Workload, str, tuple[str, ...]]:
    top_owner = job.owner if job and job.owner else direct_owner
    owners = tuple(dict.fromkeys(f"{owner.kind}/{namespace}/{owner.name}" for owner in (top_owner, direct_owner)))
    return (
        Workload(top_owner.name, top_owner.kind, top_owner.group),
        f"{top_owner.kind} {namespace}/{top_owner.name}",
        owners,
    )
