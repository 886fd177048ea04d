"""Diagnoses the PodGroups that are not running, or that have waiting or rejected pods."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.analysis.pools import NodePool
from gpustall.analysis.volcano_jobs import VOLCANO_JOBS, VolcanoJob
from gpustall.collectors.volcano import causes
from gpustall.collectors.volcano.diagnosis_types import GroupDiagnosis
from gpustall.collectors.volcano.gang import (
    DiagnosedGang,
    Gang,
    get_gang_key,
    get_owner_workload,
    get_queue_and_phase,
    get_rejected_gang_key,
    get_waiting_gang_key,
)
from gpustall.collectors.volcano.gang_diagnosis import GangDiagnoser
from gpustall.collectors.volcano.log_diagnosis import LogDiagnoser
from gpustall.collectors.volcano.timing import GroupTiming
from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.domain.objects import ObjectKey
from gpustall.domain.podgroups import POD_GROUPS, PodGroup
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.workloads import Workload, WorkloadResolver

POD_INDEXES = (get_gang_key, get_waiting_gang_key, get_rejected_gang_key)
_NO_PODS: Mapping[ObjectKey, Pod] = {}
_NO_NODES: frozenset[str] = frozenset()
_JOB_GROUP = "batch.volcano.sh"


def _get_job_key(group: PodGroup) -> str | None:
    owner = group.owner
    return f"{group.namespace}/{owner.name}" if owner and owner.group == _JOB_GROUP else None


def diagnose_gangs(
    snapshot: Snapshot,
    cache: Cache[ObjectKey, Any],
    diagnoser: GangDiagnoser,
    rejections: Mapping[ObjectKey, frozenset[str]],
) -> Task[dict[ObjectKey, DiagnosedGang]]:
    """Returns the diagnosed gangs by key. `rejections` has the nodes that recently rejected each group's pods."""
    groups, pods, workloads = snapshot.objects(POD_GROUPS), snapshot.objects(PODS), WorkloadResolver(snapshot)
    if groups is None:
        return {}
    keys = (
        set()
        if pods is None
        else {*rejections, *pods.grouped(get_waiting_gang_key), *pods.grouped(get_rejected_gang_key)}
    )
    for (_, phase), phase_groups in groups.grouped(get_queue_and_phase).items():
        if phase not in ("Running", "Completed"):
            keys.update(phase_groups)
    groups_by_key = {key: group for key in keys if (group := groups.get(*key))}
    members = {} if pods is None else pods.grouped(get_gang_key)

    jobs, shares = snapshot.objects(VOLCANO_JOBS), snapshot.get_derived(ClusterShares)
    covers = functools.cache(lambda namespace: pods is not None and pods.covers(namespace))
    queue_context = functools.cache(diagnoser.build_queue_context)

    def get_inputs(key: ObjectKey) -> tuple[PodGroup, list[Pod], bool, frozenset[str]]:
        return (
            groups_by_key[key],
            [*members.get(key, _NO_PODS).values()],
            covers(key[0]),
            rejections.get(key, _NO_NODES),
        )

    def build_context(key: ObjectKey) -> Hashable:
        group, group_pods = groups_by_key[key], members.get(key, _NO_PODS)
        pools = _get_job_pools(group, jobs)
        # A Volcano Job has no owner that gpustall reads, so its workload cannot change.
        workload = (
            None if group.owner and group.owner.group == _JOB_GROUP else _get_workload(group, group_pods, workloads)
        )
        return (
            queue_context(group.queue),
            diagnoser.build_group_context(group, group_pods),
            workload,
            pools,
            shares.get_shares(),
        )

    def diagnose_group(key: ObjectKey) -> DiagnosedGang:
        group, group_pods, has_pod_data, rejecting_nodes = get_inputs(key)
        # A finding's id has its workload and resource, which only the pods may show.
        previous: DiagnosedGang | None = None if has_pod_data else cache.peek(key)
        if previous and previous.gang.group.uid != group.uid:
            previous = None
        workload = previous.gang.workload if previous else _get_workload(group, members.get(key, _NO_PODS), workloads)
        gang = Gang(
            group,
            group_pods,
            workload,
            has_pod_data=has_pod_data,
            recently_rejecting_nodes=rejecting_nodes,
            job_pools=_get_job_pools(group, jobs),
            min_gpus=shares.count_gpus(group.min_resources),
        )
        diagnosis = None if gang.is_finished else diagnoser.diagnose_gang(gang)
        if diagnosis and previous and previous.diagnosis and previous.diagnosis.cause is diagnosis.cause:
            diagnosis = diagnosis._replace(resource=diagnosis.resource or previous.diagnosis.resource)
        return DiagnosedGang(gang, gang.is_waiting, gang.since, diagnosis)

    return (yield from cache.refresh(groups_by_key, diagnose_group, inputs=get_inputs, context=build_context))


def _get_job_pools(group: PodGroup, jobs: Store[VolcanoJob] | None) -> tuple[NodePool, ...]:
    owner = group.owner
    job = jobs.get(group.namespace, owner.name) if jobs and owner and owner.group == _JOB_GROUP else None
    return job.gpu_pools if job else ()


def _get_workload(group: PodGroup, pods: Mapping[ObjectKey, Pod], workloads: WorkloadResolver) -> Workload:
    return workloads.resolve(pods[min(pods)]) if pods else get_owner_workload(group)


def merge_log_diagnoses(
    snapshot: Snapshot, diagnoses: Iterable[GroupDiagnosis], timing: GroupTiming
) -> list[GroupDiagnosis]:
    """Adds the Jobs whose pods are refused, and the PodGroups that only the log names, with their grace states."""
    groups, log = snapshot.objects(POD_GROUPS), timing.log
    log_diagnoses = list(_diagnose_refused_jobs(groups, snapshot.objects(PODS), log))
    # A gang whose pods cannot be created is reported once, under that cause, unless it also holds nodes.
    refused = {diagnosis.key for diagnosis in log_diagnoses}
    if groups is None or not groups.is_complete:
        log_diagnoses += [
            diagnosis for diagnosis in log.diagnose_all_groups() if groups is None or groups.get(*diagnosis.key) is None
        ]
    return [
        *(
            diagnosis
            for diagnosis in timing.apply_grace_to_all(log_diagnoses)
            if not snapshot.namespaces or diagnosis.namespace in snapshot.namespaces
        ),
        *(
            diagnosis
            for diagnosis in diagnoses
            if diagnosis.key not in refused or diagnosis.cause is causes.PARTIAL_GANG
        ),
    ]


def _diagnose_refused_jobs(
    groups: Store[PodGroup] | None, pods: Store[Pod] | None, log: LogDiagnoser
) -> Iterator[GroupDiagnosis]:
    for job, failure in log.creation_failures.items():
        diagnosis = log.diagnose_creation_failure(job)
        if job_groups := groups and groups.grouped(_get_job_key).get(job):
            group = job_groups[min(job_groups)]
            own_pods = pods.grouped(get_gang_key).get(group.key, _NO_PODS).values() if pods is not None else ()
            # A pod created since the last refusal means that the Job has recovered. One retry can take under a second.
            has_new_pod = any((pod.created or 0) > log.to_wall_time(failure.last_at) + 1 for pod in own_pods)
            was_retried = failure.count == 1 and not failure.dropped and len(own_pods) >= max(group.min_member, 1)
            if not (has_new_pod or was_retried):
                yield diagnosis._replace(group=group.name, queue=group.queue)
        elif failure.dropped or not (groups and diagnosis.namespace and groups.covers(diagnosis.namespace)):
            yield diagnosis
