"""Builds one problem for the pods of a workload that wait for the same reason."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import MAX_LISTED_NODES, SchedulingDiagnosis
from gpustall.collectors.scheduling import metrics
from gpustall.collectors.scheduling.causes import CAUSES
from gpustall.collectors.scheduling.flavor_remedies import build_flavor_steps
from gpustall.collectors.scheduling.remedies import build_scheduling_steps
from gpustall.core.cooperative import Task
from gpustall.core.metrics import Sample
from gpustall.core.text import capitalize_first, format_count
from gpustall.domain.findings import Outlook, Severity, list_references
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import Workload, WorkloadResolver, describe_pods

_MAX_OTHER_EXPLANATIONS = 5


class SchedulingProblemKey(NamedTuple):
    """The fields that the pods of one finding share. The shortage is omitted, because it changes often."""

    namespace: str
    workload: Workload
    scheduler: str
    cause: WaitCause
    resource: str
    subject: str
    is_stuck: bool


class PodBatch(NamedTuple):
    """Pods that have the same owner and the same diagnosis."""

    diagnosis: SchedulingDiagnosis
    pods: list[Pod]
    workload: Workload


def _find_pod_to_suspend(diagnosis: SchedulingDiagnosis, pods: Store[Pod]) -> Pod | None:
    return pods.get(*diagnosis.fix.pod) if diagnosis.cause is WaitCause.GANG_DEADLOCK and diagnosis.fix.pod else None


def group_pod_batches(
    diagnoses: Mapping[ObjectKey, SchedulingDiagnosis], pods: Store[Pod], workloads: WorkloadResolver
) -> Task[dict[SchedulingProblemKey, list[PodBatch]]]:
    batches_by_key: dict[SchedulingProblemKey, list[PodBatch]] = {}
    # Diagnoses and owners are shared objects, and their identity is far cheaper to hash than their value.
    pods_by_identity: dict[tuple[int, int, str, str], list[Pod]] = {}
    for pod_key, diagnosis in diagnoses.items():
        if (pod := pods.get(*pod_key)) is None:
            continue
        identity_key = id(diagnosis), id(pod.owner), pod.namespace, pod.spec.scheduler
        if identity_key not in pods_by_identity:
            # All gangs of a deadlock are reported under the one to suspend.
            main_pod = _find_pod_to_suspend(diagnosis, pods) or pod
            group_key = main_pod.namespace, workloads.resolve(main_pod), main_pod.spec.scheduler
            # The id must not change when a suspected holder or node fault is confirmed.
            is_stuck = diagnosis.outlook is Outlook.STUCK or diagnosis.is_cause_suspected
            key = SchedulingProblemKey(*group_key, diagnosis.cause, diagnosis.resource, diagnosis.subject, is_stuck)
            batches_by_key.setdefault(key, []).append(
                PodBatch(diagnosis, pods_by_identity.setdefault(identity_key, []), workloads.resolve(pod))
            )
            yield
        pods_by_identity[identity_key].append(pod)
    return batches_by_key


def _get_first_pod(batch: PodBatch) -> Pod:
    return min(batch.pods, key=lambda pod: pod.name)


def _list_other_explanations(batches: Sequence[PodBatch]) -> list[str]:
    """Returns the explanations that differ from the first batch's, which the summary uses.

    They may name another claim, node or amount.
    """
    lines = {batches[0].diagnosis.explanation: ""}
    for batch in batches[1:]:
        lines.setdefault(batch.diagnosis.explanation, f"{_get_first_pod(batch).name}: {batch.diagnosis.explanation}.")
    return list(lines.values())[1 : 1 + _MAX_OTHER_EXPLANATIONS]


def _get_outlook(diagnosis: SchedulingDiagnosis, grace_state: GraceState) -> Outlook:
    is_tentative = diagnosis.can_clear and diagnosis.outlook is Outlook.STUCK and grace_state is GraceState.SUSPECTED
    return Outlook.UNKNOWN if is_tentative else diagnosis.outlook


def _iter_samples(
    key: SchedulingProblemKey, batches: Sequence[PodBatch], grace_state: GraceState, nodes: Iterable[str]
) -> Iterator[Sample]:
    workload = {"namespace": key.namespace, **key.workload.labels}
    labels = {"scheduler": key.scheduler, "cause": key.cause.value, "resource": key.resource}
    for diagnosis, pods, own_workload in batches:
        labels["shortage"] = diagnosis.shortage.value
        yield metrics.UNSCHEDULABLE.sample(len(pods), namespace=pods[0].namespace, **own_workload.labels, **labels)
        yield metrics.WAITING.sample(len(pods), outlook=_get_outlook(diagnosis, grace_state).value)
        if key.is_stuck:
            yield metrics.STUCK.sample(len(pods), **workload, **labels)
        if diagnosis.has_unrecognised_clause:
            yield metrics.UNFAMILIAR.sample(len(pods))
    if (since := get_oldest_creation_time(batches)) is not None:
        yield metrics.OLDEST.sample(since, **workload)
    if key.is_stuck:
        yield from (metrics.WANTED_NODE.sample(**workload, node=node) for node in sorted(nodes))


def _can_start_alert(key: SchedulingProblemKey, sample: Sample) -> bool:
    if sample.metric is metrics.UNSCHEDULABLE:
        # GpustallVolcanoNotScheduling reads the series with this cause.
        return key.cause is WaitCause.NO_SCHEDULER
    return sample.metric is metrics.STUCK or sample.metric is metrics.WANTED_NODE


def get_oldest_creation_time(batches: Sequence[PodBatch]) -> float | None:
    return min((pod.created for batch in batches for pod in batch.pods if pod.created is not None), default=None)


def build_scheduling_problem(
    key: SchedulingProblemKey,
    batches: Sequence[PodBatch],
    grace_state: GraceState,
    pods: Store[Pod],
    workloads: WorkloadResolver,
    snapshot: Snapshot,
) -> tuple[Problem, list[Sample]]:
    """Returns the problem, and the counts of its pods, which are exported even while it is suspected."""
    batches = sorted(batches, key=lambda batch: _get_first_pod(batch).name)
    pod, diagnosis = _get_first_pod(batches[0]), batches[0].diagnosis
    pending_pods = [pending_pod for batch in batches for pending_pod in batch.pods]
    blocker = pods.get(*diagnosis.blocking_pod) if diagnosis.blocking_pod else None
    pod_to_fix = _find_pod_to_suspend(diagnosis, pods) or blocker or pod
    evidence = [*diagnosis.evidence, *_list_other_explanations(batches)]
    is_deadlock = key.cause is WaitCause.GANG_DEADLOCK
    if not is_deadlock and diagnosis.blocking_pod and (len(pending_pods) > 1 or diagnosis.blocking_pod != pod.key):
        evidence.insert(0, f"The gang is blocked by pod {diagnosis.blocking_pod[1]}.")

    pod_description = (
        format_count(len(pending_pods), "pod") if is_deadlock else describe_pods(key.workload, pod, len(pending_pods))
    )
    pod_description = capitalize_first(pod_description)
    nodes = frozenset(node for batch in batches for node in batch.diagnosis.nodes)
    is_unexplained = diagnosis.is_unexplained or (
        key.cause is WaitCause.UNKNOWN and diagnosis.outlook is not Outlook.QUEUED
    )
    explanation = diagnosis.explanation
    if len(pending_pods) > 1 and not diagnosis.blocking_pod:
        explanation = re.sub("^the pod needs", "each pod needs", explanation)
    nodes = nodes if len(nodes) <= MAX_LISTED_NODES else frozenset()
    samples = list(_iter_samples(key, batches, grace_state, nodes))
    problem = Problem(
        cause=CAUSES.get_cause(key.cause),
        severity=Severity.WARNING if key.is_stuck or is_unexplained else Severity.INFO,
        summary=f"{pod_description} cannot be scheduled{' yet' if diagnosis.outlook is Outlook.QUEUED else ''}: "
        f"{explanation}.",
        since=get_oldest_creation_time(batches),
        outlook=_get_outlook(diagnosis, grace_state),
        namespace=key.namespace,
        workload=key.workload.name,
        workload_type=key.workload.type,
        resource=key.resource,
        subject=f"{key.scheduler} {key.workload.group} {key.is_stuck} {key.subject}",
        count=len(pending_pods),
        objects=list_references(PODS, pending_pods),
        evidence=evidence,
        steps=build_flavor_steps(diagnosis, pod_to_fix, snapshot)
        or build_scheduling_steps(diagnosis, pod_to_fix, workloads),
        suspected=all(batch.diagnosis.is_suspected for batch in batches),
        related_nodes=nodes,
        related_workloads=frozenset((batch.pods[0].namespace, batch.workload.name) for batch in batches if is_deadlock),
        idle_pods=list({pod.key: pod for batch in batches for pod in batch.diagnosis.idle_pods}.values()),
        blames=frozenset(reference for batch in batches for reference in batch.diagnosis.depends_on),
        waiting_pods=pending_pods,
        grace=grace_state,
        series=[sample for sample in samples if _can_start_alert(key, sample)],
    )
    return problem, [sample for sample in samples if not _can_start_alert(key, sample)]
