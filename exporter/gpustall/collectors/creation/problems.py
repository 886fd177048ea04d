"""Builds the problem of one workload, or of all those that one cluster-wide fault blocks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpustall.analysis.volcano_jobs import VolcanoJob
from gpustall.collectors.creation import causes, metrics, remedies
from gpustall.collectors.creation.classification import CreationDiagnosis
from gpustall.collectors.creation.explanations import explain_diagnosis
from gpustall.collectors.creation.webhooks import classify_webhook_failure, find_service
from gpustall.core.metrics import Sample
from gpustall.core.text import format_count, format_list
from gpustall.domain.findings import Outlook, Severity
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import CronJob, ReplicaSet

_OUTLOOK_ORDER = (Outlook.STUCK, Outlook.UNKNOWN, Outlook.QUEUED)


def get_group_key(diagnosis: CreationDiagnosis) -> Hashable:
    deficit = diagnosis.deficit
    if diagnosis.cause in causes.CLUSTER_WIDE:
        return diagnosis.cause.name, diagnosis.refusal.name
    return diagnosis.cause.name, deficit.namespace, deficit.workload.type, _get_subject(diagnosis)


def _get_subject(diagnosis: CreationDiagnosis) -> str:
    return diagnosis.deficit.workload.name or diagnosis.deficit.owner.name


def build_creation_problem(diagnoses: Sequence[CreationDiagnosis]) -> Problem:
    diagnoses = sorted(diagnoses, key=_get_sort_key)
    first, deficits = diagnoses[0], [diagnosis.deficit for diagnosis in diagnoses]
    is_cluster_wide = first.cause in causes.CLUSTER_WIDE
    workload, namespace = first.deficit.workload, first.deficit.namespace
    objects = [
        owner.format_reference(deficit.namespace)
        for deficit in deficits
        for owner in (deficit.workload, deficit.owner)
        if owner.name
    ]
    if first.blocker_kind:
        is_namespaced = not first.blocker_kind.startswith("Cluster")
        objects.append(f"{first.blocker_kind}/{namespace if is_namespaced else ''}/{first.refusal.name}")
    confirmed = [diagnosis for diagnosis in diagnoses if diagnosis.grace_state is not GraceState.SUSPECTED]
    blames = {reference for diagnosis in diagnoses for reference in diagnosis.depends_on}
    if service := _find_service_reference(diagnoses):
        blames.add(service)
    waits_for_leader = first.cause is causes.LEADER_NOT_SCHEDULED and bool(first.depends_on)
    # Every start of such a JobSet has this refusal. The alert is the leader's, if it is stuck.
    counted = () if waits_for_leader else confirmed or diagnoses
    return Problem(
        cause=first.cause,
        severity=Severity.INFO if first.may_be_queueing or waits_for_leader else Severity.WARNING,
        outlook=first.outlook,
        summary=_format_cluster_wide_summary(diagnoses)
        if is_cluster_wide
        else f"{_describe_missing_pods(diagnoses)}. {explain_diagnosis(first)}",
        since=min(
            (deficit.start_time for deficit in deficits if deficit.start_time and not deficit.is_unconfirmed),
            default=None,
        ),
        namespace="" if is_cluster_wide else namespace,
        workload="" if is_cluster_wide else workload.name,
        workload_type="" if is_cluster_wide else workload.type,
        subject=first.refusal.name if is_cluster_wide else "" if workload.name else _get_subject(first),
        count=sum(deficit.missing_replicas for deficit in deficits),
        objects=list(dict.fromkeys(objects)),
        evidence=[*filter(None, [first.deficit.message]), *first.evidence],
        steps=remedies.build_creation_steps(diagnoses),
        grace=max(diagnosis.grace_state for diagnosis in diagnoses),
        blames=frozenset(blames),
        related_workloads=frozenset(
            (deficit.namespace, deficit.workload.name) for deficit in deficits if deficit.workload.name
        ),
        waiting_pods=[deficit.pod for deficit in deficits if deficit.pod],
        requested_gpus={
            diagnosis.deficit.owner.format_reference(diagnosis.deficit.namespace): diagnosis.gpus
            for diagnosis in diagnoses
            if diagnosis.gpus
        },
        series=[sample for diagnosis in counted for sample in _iter_samples(diagnosis)],
    )


def build_webhook_server_problems(groups: Iterable[Sequence[CreationDiagnosis]]) -> Iterator[Problem]:
    """Yields an aggregate problem for each Service behind several failing webhooks. Each group is one problem's."""
    groups_by_service: defaultdict[str, list[Sequence[CreationDiagnosis]]] = defaultdict(list)
    for group in groups:
        if service := _find_service_reference(group):
            groups_by_service[service].append(group)
    for service, service_groups in groups_by_service.items():
        if len(service_groups) < 2:
            continue
        diagnoses = [diagnosis for group in service_groups for diagnosis in group]
        webhooks = format_list(sorted(group[0].refusal.name for group in service_groups), 3)
        reason = classify_webhook_failure(min(diagnoses, key=_get_sort_key).refusal.detail).reason
        yield replace(
            build_creation_problem(diagnoses),
            summary=f"The API server cannot call admission webhooks {webhooks}, which share one server, "
            f"{service.removeprefix('Service/')}: {reason}. {_format_blocked_work(diagnoses)}",
            subject=service,
            objects=[service],
            blames=frozenset(),
            waiting_pods=(),
            requested_gpus={},
            series=(),
        )


def _find_service_reference(diagnoses: Sequence[CreationDiagnosis]) -> str | None:
    """Returns the Service of the failing webhook of `diagnoses`, or None unless their errors name exactly one."""
    if diagnoses[0].cause is not causes.WEBHOOK_UNAVAILABLE:
        return None
    services = {service for diagnosis in diagnoses if (service := find_service(diagnosis.refusal.detail))}
    return "Service/{}/{}".format(*services.pop()) if len(services) == 1 else None


def _get_sort_key(diagnosis: CreationDiagnosis) -> tuple[int, int, float, str, str]:
    deficit = diagnosis.deficit
    return (
        _OUTLOOK_ORDER.index(diagnosis.outlook),
        -diagnosis.grace_state,
        -diagnosis.gpus,
        deficit.namespace,
        deficit.owner.name,
    )


def _iter_samples(diagnosis: CreationDiagnosis) -> Iterator[Sample]:
    deficit = diagnosis.deficit
    labels = {"namespace": deficit.namespace, **deficit.workload.labels, "cause": diagnosis.cause.name}
    yield metrics.REFUSED_PODS.sample(deficit.missing_replicas, **labels)
    yield metrics.REFUSED_GPUS.sample(
        diagnosis.gpus, **labels, blocker=diagnosis.refusal.name, outlook=diagnosis.outlook.value
    )


def _format_workload(diagnosis: CreationDiagnosis) -> str:
    deficit = diagnosis.deficit
    workload = deficit.workload if deficit.workload.name else deficit.owner
    return (
        f"{'Volcano Job' if workload.group == 'batch.volcano.sh' else workload.kind} "
        f"{deficit.namespace}/{workload.name}"
    )


def _format_gpu_suffix(diagnoses: Sequence[CreationDiagnosis]) -> str:
    gpus = sum(diagnosis.gpus for diagnosis in diagnoses)
    return f" ({gpus:,.10g} GPU{'' if gpus == 1 else 's'})" if gpus else ""


def _describe_missing_pods(diagnoses: Sequence[CreationDiagnosis]) -> str:
    first, name = diagnoses[0], _format_workload(diagnoses[0])
    controller, missing_replicas = (
        first.deficit.controller,
        sum(diagnosis.deficit.missing_replicas for diagnosis in diagnoses),
    )
    if isinstance(controller, CronJob):
        return f"{name} cannot create its Job{_format_gpu_suffix(diagnoses)}"
    if first.deficit.pod or controller is None:
        kind = first.refusal.kind
        noun = "pods" if kind in ("", "Pod") else f"{kind}s"
        return f"{name} cannot {'get' if first.deficit.pod else 'create'} its {noun}{_format_gpu_suffix(diagnoses)}"
    if isinstance(controller, VolcanoJob) and not first.deficit.message:
        return f"{name} has no PodGroup and no pods{_format_gpu_suffix(diagnoses)}"
    verb = "cannot create" if first.deficit.message and not first.resolution else "has not created"
    desired_replicas = sum(
        diagnosis.deficit.controller.desired_replicas or 0 for diagnosis in diagnoses if diagnosis.deficit.controller
    )
    new = "new " if isinstance(controller, ReplicaSet) and controller.revision > 1 else ""
    pods = (
        f"{missing_replicas:,} of its {desired_replicas:,} {new}pods"
        if missing_replicas < desired_replicas
        else format_count(missing_replicas, f"{new}pod")
    )
    return f"{name} {verb} {pods}{_format_gpu_suffix(diagnoses)}"


def _format_cluster_wide_summary(diagnoses: Sequence[CreationDiagnosis]) -> str:
    return f"{explain_diagnosis(diagnoses[0])} {_format_blocked_work(diagnoses)}"


def _format_blocked_work(diagnoses: Sequence[CreationDiagnosis]) -> str:
    workloads = {(diagnosis.deficit.namespace, diagnosis.deficit.workload) for diagnosis in diagnoses}
    if len(workloads) == 1:
        return f"{_describe_missing_pods(diagnoses)}."
    namespaces = {namespace for namespace, _ in workloads}
    scope = f"{len(namespaces):,} namespaces" if len(namespaces) > 1 else f"namespace {namespaces.pop()}"
    pods = format_count(sum(diagnosis.deficit.missing_replicas for diagnosis in diagnoses), "pod")
    return f"This blocks {pods}{_format_gpu_suffix(diagnoses)} of {len(workloads):,} workloads in {scope}."
