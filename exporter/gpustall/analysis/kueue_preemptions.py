"""Kueue's preemptions: the preemptor's name, for which Kueue gives only a UID, and the steps for a pod group."""

from collections.abc import Iterable

from gpustall.core.text import command
from gpustall.domain.findings import Step
from gpustall.domain.kueue_workloads import KueueWorkload
from gpustall.domain.pods import Pod

_POD_FINALIZER = "kueue.x-k8s.io/managed"
POD_GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"


def build_pod_group_steps(namespace: str, name: str) -> list[Step]:
    """Returns the steps for the pod group `name`, whose evicted pods have not been replaced."""
    describe, delete = (
        command("kubectl -n {} {} workloads.kueue.x-k8s.io {}", namespace, verb, name)
        for verb in ("describe", "delete")
    )
    return [
        Step("Kueue keeps a group's pods until they are replaced. See whether its Workload waits for that.", describe),
        Step("Create the missing pods, or delete the Workload with all its pods and submit the group again.", delete),
    ]


def build_kueue_finalizer_steps(pod: Pod, finalizers: str) -> list[Step]:
    """Returns the steps for a member of a pod group whose remaining `finalizers` are only Kueue's, otherwise []."""
    group = pod.labels.get(POD_GROUP_LABEL)
    return build_pod_group_steps(pod.namespace, group) if group and finalizers == _POD_FINALIZER else []


def format_job_title(workload: KueueWorkload) -> str:
    """Returns a phrase such as "Job ml/train", for the owner of `workload` if it has one."""
    owner = workload.owner
    return f"{owner.kind if owner else 'Workload'} {workload.namespace}/{(owner or workload).name}"


def find_preemptor(victim: KueueWorkload, workloads: Iterable[KueueWorkload]) -> str:
    """Returns the title of the latest preemptor of `victim`, or "" if it is not among `workloads`."""
    uid = victim.evictions.preemptor_uid if victim.evictions else ""
    return next((format_job_title(workload) for workload in workloads if workload.uid == uid), "") if uid else ""
