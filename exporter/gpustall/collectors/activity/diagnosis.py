"""Diagnoses one workload that has a stalled GPU."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpustall.analysis.gang_members import find_gang_name, get_gang_key
from gpustall.analysis.gpu_activity import (
    HeldGpu,
    HolderActivity,
    is_exempt,
    is_running,
    is_slurm_worker,
    measure_job,
    measure_pod,
)
from gpustall.collectors.activity import problems
from gpustall.collectors.activity.hangs import Hang, find_hang
from gpustall.collectors.activity.problems import WorkloadGpus
from gpustall.collectors.activity.workloads import WorkloadKey, WorkType, classify_work
from gpustall.domain.gpu_activity import GpuActivity, GpuState
from gpustall.domain.objects import ObjectKey
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot


class _Member(NamedTuple):
    # None for a Slurm job.
    pod: Pod | None
    activity: HolderActivity


def diagnose_workload(
    snapshot: Snapshot, activity: GpuActivity, key: WorkloadKey, pods: Sequence[Pod]
) -> list[Problem]:
    """`pods` are the workload's GPU pods that have a node. One that is exempt exempts the workload."""
    if any(map(is_exempt, pods)):
        return []
    if key.is_slurm_job:
        members = [_Member(None, measure_job(activity, key.workload.name))]
    else:
        members = [_Member(pod, measure_pod(snapshot, activity, pod)) for pod in pods if is_running(pod)]
    if not members:
        return []
    work_type = classify_work(key, members[0].pod)

    def describe(group: Sequence[_Member]) -> WorkloadGpus:
        gpus = sorted((gpu for member in group for gpu in member.activity.measured), key=_get_sort_key)
        unmeasured_gpus = sum(member.activity.unmeasured_gpus for member in group)
        absent_pods = _list_absent_ranks(snapshot, [member.pod for member in group if member.pod])
        worker_keys = _list_worker_keys(snapshot, gpus) if key.is_slurm_job else ()
        return WorkloadGpus(key, work_type, activity.measurement, gpus, unmeasured_gpus, absent_pods, worker_keys)

    results, remaining = [], []
    for group in _group_ranks(members):
        hung_names = set()
        for subgroup, hang in _iter_hangs(group, work_type):
            results.append(problems.build_hang_problem(describe(subgroup), hang))
            hung_names |= {member.pod and member.pod.name for member in subgroup}
        remaining += [member for member in group if (member.pod and member.pod.name) not in hung_names]
    workload = describe(remaining)
    if idle := [gpu for gpu in workload.gpus if gpu.is_idle]:
        results.append(problems.build_idle_problem(workload, idle))
    if spinning := [gpu for gpu in workload.gpus if _has_spun_for_idle_window(gpu, activity)]:
        results.append(problems.build_spinning_problem(workload, spinning))
    return results


def _list_worker_keys(snapshot: Snapshot, gpus: Sequence[HeldGpu]) -> set[ObjectKey]:
    """Returns the Slinky workers among the pods that the exporter names for `gpus`. The others are its own."""
    store, holders = snapshot.objects(PODS), (gpu.reading.holder for gpu in gpus)
    pods = (store.get(holder.namespace, holder.pod) for holder in holders) if store else ()
    return {pod.key for pod in pods if pod and is_slurm_worker(pod)}


def _get_sort_key(gpu: HeldGpu) -> tuple[object, ...]:
    return gpu.pod.name if gpu.pod else "", gpu.reading.device


def _has_spun_for_idle_window(gpu: HeldGpu, activity: GpuActivity) -> bool:
    measurement = activity.measurement
    is_unusual = gpu.reading.is_profiled or bool(gpu.was_active)
    return gpu.state is GpuState.SPINNING and is_unusual and measurement.time - gpu.since >= measurement.idle_window


def _group_ranks(members: Sequence[_Member]) -> list[list[_Member]]:
    """Returns the members by gang, or else by owner, which separates the runs of a CronJob."""
    groups: defaultdict[Hashable, list[_Member]] = defaultdict(list)
    for member in members:
        groups[member.pod and (find_gang_name(member.pod) or member.pod.owner)].append(member)
    return list(groups.values())


def _iter_hangs(group: Sequence[_Member], work_type: WorkType) -> Iterator[tuple[Sequence[_Member], Hang]]:
    gpus = sorted((gpu for member in group for gpu in member.activity.measured), key=_get_sort_key)
    pod = group[0].pod
    is_gang = pod is None or find_gang_name(pod) is not None
    # The replicas of a StatefulSet can be servers that all wait for requests.
    may_be_servers = work_type is WorkType.UNKNOWN and not is_gang
    hang = find_hang(gpus, sum(member.activity.unmeasured_gpus for member in group), work_type, is_gang=is_gang)
    if hang and (hang.spinning or not may_be_servers):
        yield group, hang
    elif not is_gang and len(group) > 1:
        # The pods may be independent. One that has only stopped may be waiting for its next task.
        for member in group:
            hang = find_hang(member.activity.measured, member.activity.unmeasured_gpus, work_type, is_gang=False)
            if hang and hang.spinning:
                yield [member], hang


def _list_absent_ranks(snapshot: Snapshot, pods: Sequence[Pod]) -> list[Pod]:
    """Returns the pods that do not run, and that belong to a gang with one of `pods`."""
    store = snapshot.objects(PODS)
    gang_pods = {(pod.owner, get_gang_key(pod)): pod for pod in pods if find_gang_name(pod)}
    candidates: dict[str, Pod] = {}
    for (owner, gang), pod in gang_pods.items():
        if store and gang:
            owned = iter_owned_candidates(store, pod.namespace, owner.kind, owner.name) if owner else ()
            candidates |= {other.name: other for other in owned if find_gang_name(other) == gang[1]}
            candidates |= {other.name: other for other in store.grouped(get_gang_key).get(gang, {}).values()}
    return [pod for _, pod in sorted(candidates.items()) if not is_running(pod) and not pod.is_finished]
