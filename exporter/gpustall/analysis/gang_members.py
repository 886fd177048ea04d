"""Defines a gang: the pods that can do no work while one of them does not run."""

from collections.abc import Collection
from typing import NamedTuple

from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS
from gpustall.domain.objects import ObjectKey
from gpustall.domain.podgroups import POD_GROUPS
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import JOBS

_GROUP_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_COSCHEDULING_LABELS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
# The labels that tie together the pods of one distributed job.
_JOB_LABELS = (
    "leaderworkerset.sigs.k8s.io/group-key",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "kueue.x-k8s.io/pod-group-name",
)
# Volcano gives every pod a PodGroup. Where no job defines one, it has this prefix and a minMember of 1.
AUTOMATIC_GROUP_PREFIX = "podgroup-"
_REPLICA_TYPE_LABEL = "training.kubeflow.org/replica-type"
_RAY_CLUSTER_LABEL = "ray.io/cluster"
# KubeRay creates a cluster's minimum of pods at once. Later ones come from its autoscaler, or replace a failed worker.
_RAY_CREATION_SECONDS = 30.0


class GangSize(NamedTuple):
    # The unfinished pods that must have a node for any of them to do work.
    minimum: int
    # False for a job that may be elastic, whose `minimum` is then an upper bound.
    is_known: bool = True
    # Whether a scheduler binds that many pods or none.
    is_enforced: bool = False


def get_pod_group_name(pod: Pod) -> str | None:
    """Returns the name of the pod's Volcano PodGroup, which is in the pod's namespace."""
    return pod.annotations.get(_GROUP_ANNOTATIONS[0]) or pod.annotations.get(_GROUP_ANNOTATIONS[1]) or None


def get_scheduler_gang_name(pod: Pod) -> str:
    """Returns the name of the pod's gang under Volcano, Coscheduling or Kubernetes itself, or an empty string."""
    name = get_pod_group_name(pod) or pod.labels.get(_COSCHEDULING_LABELS[0]) or pod.labels.get(_COSCHEDULING_LABELS[1])
    return name or pod.spec.constraints.gang


def get_gang_membership(pod: Pod) -> ObjectKey | None:
    """Returns the namespace and name of the gang that a scheduler counts `pod` in."""
    name = get_scheduler_gang_name(pod)
    return (pod.namespace, name) if name and pod.phase != "Failed" else None


def get_gang_name(pod: Pod) -> str:
    """Returns the name of the gang of `pod`, in any phase, or an empty string."""
    if name := get_scheduler_gang_name(pod):
        return name
    for label in _JOB_LABELS:
        if job_name := pod.labels.get(label):
            return job_name
    # A RayService's replicas serve requests independently.
    return pod.group or ("" if "ray.io/serve" in pod.labels else pod.labels.get(_RAY_CLUSTER_LABEL, ""))


def get_gang_key(pod: Pod) -> ObjectKey | None:
    """Returns the gang of a scheduled, unfinished pod, or None. It is a key function for `Store.grouped`."""
    if not pod.node or pod.is_finished:
        return None
    return (pod.namespace, name) if (name := get_gang_name(pod)) else None


def find_gang_name(pod: Pod) -> str | None:
    """Returns the name of the pod's gang, unless Volcano has only created a PodGroup for it automatically."""
    name = get_gang_name(pod)
    return name if name and not name.startswith(AUTOMATIC_GROUP_PREFIX) else None


def get_gang_size(snapshot: Snapshot, key: ObjectKey, members: Collection[Pod]) -> GangSize:
    """Returns the size of the gang `key`, which has the unfinished pods `members`."""
    groups, native_groups = snapshot.objects(POD_GROUPS), snapshot.objects(NATIVE_POD_GROUPS)
    if group := groups.get(*key) if groups else None:
        return GangSize(group.min_member - group.succeeded, is_enforced=True)
    native_group = native_groups.get(*key) if native_groups else None
    if native_group and native_group.min_count:
        return GangSize(native_group.min_count, is_enforced=True)
    if key[1].startswith(AUTOMATIC_GROUP_PREFIX) or not (pod := next(iter(members), None)):
        return GangSize(0)
    is_job = any(label in pod.labels for label in _JOB_LABELS)
    # The basic policy has no minCount. It leaves a distributed job's pods as dependent as they are without a group.
    if native_group and not is_job:
        return GangSize(0)
    if _RAY_CLUSTER_LABEL in pod.labels:
        start_time = min(member.created or 0 for member in members)
        return GangSize(sum((member.created or 0) <= start_time + _RAY_CREATION_SECONDS for member in members))
    if get_scheduler_gang_name(pod) and not native_group:
        return GangSize(len(members), is_known=False, is_enforced=True)
    if _has_independent_pods(snapshot, members):
        return GangSize(0)
    # An elastic PyTorchJob has only workers. Its minimum is in an environment variable, which is not read.
    is_elastic = all(
        member.owner and member.owner.kind == "PyTorchJob" and member.labels.get(_REPLICA_TYPE_LABEL) == "worker"
        for member in members
    )
    return GangSize(len(members), is_known=not is_elastic)


def _has_independent_pods(snapshot: Snapshot, members: Collection[Pod]) -> bool:
    """Returns whether some pods of a Job have succeeded while others still have no node."""
    jobs = snapshot.objects(JOBS)
    job_keys = {
        (pod.namespace, pod.owner.name) for pod in members if not pod.node and pod.owner and pod.owner.kind == JOBS.kind
    }
    return any(jobs and (job := jobs.get(*key)) and job.succeeded for key in job_keys)


def list_idle_members(snapshot: Snapshot, key: ObjectKey, stuck_count: int) -> Collection[Pod]:
    """Returns the bound pods of the gang `key`, or none if it can work while `stuck_count` of them do not run.

    With a `stuck_count` of 0, one more member has failed.
    """
    pods = snapshot.objects(PODS)
    members = pods.grouped(get_gang_key).get(key, {}).values() if pods else ()
    size = get_gang_size(snapshot, key, members)
    if size.is_enforced and size.is_known:
        return members if size.minimum > 1 and len(members) - stuck_count < size.minimum else ()
    # Ray continues without a worker that has failed.
    is_ray = any(_RAY_CLUSTER_LABEL in pod.labels for pod in members)
    return members if len(members) - (stuck_count or not is_ray) < size.minimum else ()
