"""Builds the problems: one for each stuck workload, one for all that wait in a queue, and the scheduler's own."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial

from gpustall.analysis.gpus import count_gpu_devices
from gpustall.analysis.outlook import rank_outlook
from gpustall.collectors.volcano import causes, metrics, remedies
from gpustall.collectors.volcano.diagnosis_types import HIERARCHY_REFERENCE, GroupDiagnosis
from gpustall.collectors.volcano.liveness import Liveness, LivenessState
from gpustall.collectors.volcano.log_diagnosis import LogDiagnoser
from gpustall.collectors.volcano.logs.sources import VolcanoLogs
from gpustall.collectors.volcano.settings import VolcanoSettings
from gpustall.core.cache import Cache
from gpustall.core.clock import format_rfc3339
from gpustall.core.metrics import Sample
from gpustall.core.text import format_count
from gpustall.domain.findings import Cause, Outlook, Severity
from gpustall.domain.problems import Problem
from gpustall.domain.timer import Grace, GraceState

_STATES = {
    causes.GANG_STUCK: "is stuck",
    causes.PARTIAL_GANG: "is only partly scheduled",
    causes.NOT_ENQUEUED: "is not enqueued",
    causes.QUEUE_QUOTA: "is limited by its queue",
    causes.QUEUE_UNAVAILABLE: "cannot be scheduled",
    causes.QUEUE_NOT_LEAF: "stops scheduling in all Volcano queues",
    causes.CLUSTER_OVERUSED: "is not enqueued",
    causes.BIND_FAILED: "cannot start",
    causes.POD_CREATION_REFUSED: "cannot start",
    causes.UNKNOWN: "is rolled back in every cycle",
}
_TRANSIENT_CAUSES = (causes.QUEUE_QUOTA, causes.CLUSTER_OVERUSED)


def build_group_problems(diagnoses: Iterable[GroupDiagnosis], cache: Cache[Hashable, Problem]) -> Iterator[Problem]:
    diagnoses_by_key: defaultdict[Hashable, list[GroupDiagnosis]] = defaultdict(list)
    for diagnosis in diagnoses:
        diagnoses_by_key[diagnosis.cause.name, diagnosis.namespace, *_get_group_key(diagnosis)].append(diagnosis)
    for group_key, members in diagnoses_by_key.items():
        members.sort(
            key=lambda diagnosis: (-diagnosis.grace_state, diagnosis.is_suspected, diagnosis.group, diagnosis.pod)
        )
        yield cache.get(group_key, members, partial(_build_group_problem, members))


def _get_group_key(diagnosis: GroupDiagnosis) -> tuple[str, str, str]:
    """Returns the problem's workload, workload type and subject."""
    if not diagnosis.is_stuck:
        return "", "", f"queue {diagnosis.queue}"
    return diagnosis.workload.name, diagnosis.workload.type, "" if diagnosis.workload.name else diagnosis.group


def _build_group_problem(diagnoses: Sequence[GroupDiagnosis]) -> Problem:
    first = diagnoses[0]
    workload, workload_type, subject = _get_group_key(first)
    name = _format_name(first)
    if first.cause is causes.QUEUE_NOT_LEAF and first.workload.name:
        name = f"{first.workload.kind} {first.namespace}/{first.workload.name}"
    summary = f"{name} {_STATES[first.cause]}: {first.explanation}."
    if len(diagnoses) > 1:
        summary += f" The same cause affects {format_count(len(diagnoses) - 1, 'other PodGroup')}."
    blocks_all = first.cause is causes.QUEUE_NOT_LEAF
    confirmed = [diagnosis for diagnosis in diagnoses if diagnosis.grace_state is not GraceState.SUSPECTED]
    return Problem(
        cause=first.cause,
        severity=Severity.CRITICAL if blocks_all else Severity.WARNING if first.is_stuck else Severity.INFO,
        outlook=min(map(_get_outlook, diagnoses[: 1 if first.is_stuck else None]), key=rank_outlook),
        blames=frozenset().union(*(diagnosis.depends_on for diagnosis in diagnoses)),
        explains=frozenset([HIERARCHY_REFERENCE] if blocks_all else []),
        summary=summary,
        since=min((diagnosis.since for diagnosis in diagnoses if diagnosis.since is not None), default=None),
        namespace=first.namespace,
        workload=workload,
        workload_type=workload_type,
        resource=first.resource if first.is_stuck else "",
        subject=subject,
        count=len(diagnoses),
        objects=[reference for diagnosis in diagnoses for reference in _list_references(diagnosis)],
        evidence=list(dict.fromkeys(first.evidence)),
        steps=remedies.build_group_steps(first),
        suspected=first.is_suspected,
        grace=first.grace_state,
        related_workloads=frozenset(
            (diagnosis.namespace, diagnosis.workload.name) for diagnosis in diagnoses if diagnosis.workload.name
        ),
        related_nodes=frozenset().union(
            *(diagnosis.rejecting_nodes or diagnosis.tried_nodes for diagnosis in diagnoses)
        ),
        idle_pods=[pod for diagnosis in diagnoses for pod in diagnosis.idle_pods],
        waiting_pods=[pod for diagnosis in diagnoses for pod in diagnosis.waiting_pods],
        requested_gpus={
            _list_references(diagnosis)[0]: diagnosis.requested_gpus
            for diagnosis in diagnoses
            if diagnosis.requested_gpus
        },
        series=list(_iter_series(confirmed or diagnoses)),
    )


def _get_outlook(diagnosis: GroupDiagnosis) -> Outlook:
    if diagnosis.is_stuck and not diagnosis.is_queued:
        return Outlook.UNKNOWN if diagnosis.may_succeed_on_retry or diagnosis.has_uncertain_holders else Outlook.STUCK
    is_queued = diagnosis.is_queued or diagnosis.resource or diagnosis.cause in _TRANSIENT_CAUSES
    return Outlook.QUEUED if is_queued and not diagnosis.has_uncertain_holders else Outlook.UNKNOWN


def _format_name(diagnosis: GroupDiagnosis) -> str:
    prefix = diagnosis.namespace and diagnosis.namespace + "/"
    if diagnosis.group:
        return f"PodGroup {prefix}{diagnosis.group}"
    return f"Job {prefix}{diagnosis.workload.name}" if diagnosis.workload.name else f"Pod {prefix}{diagnosis.pod}"


def _list_references(diagnosis: GroupDiagnosis) -> list[str]:
    objects = [("PodGroup", diagnosis.group) if diagnosis.group else ("Job", diagnosis.workload.name)]
    if diagnosis.cause is causes.QUEUE_NOT_LEAF:
        objects.append((diagnosis.workload.kind, diagnosis.workload.name))
    if diagnosis.is_stuck:
        objects.append(("Pod", diagnosis.pod))
    return [f"{kind}/{diagnosis.namespace}/{name}" for kind, name in objects if name]


def _iter_series(diagnoses: Sequence[GroupDiagnosis]) -> Iterator[Sample]:
    for queue, count in Counter(diagnosis.queue for diagnosis in diagnoses).items():
        yield metrics.PROBLEM.sample(count, queue=queue, cause=diagnoses[0].cause.name)
    for diagnosis in diagnoses:
        if idle := sum(count_gpu_devices(pod.spec.requests) for pod in diagnosis.idle_pods):
            yield metrics.IDLE_GPUS.sample(idle, queue=diagnosis.queue)
        if diagnosis.is_stuck:
            yield metrics.STUCK.sample(
                namespace=diagnosis.namespace,
                workload=diagnosis.workload.name,
                workload_type=diagnosis.workload.type,
                queue=diagnosis.queue,
                cause=diagnosis.cause.name,
                node=min(diagnosis.rejecting_nodes, default=""),
            )


def build_hierarchy_problems(log: LogDiagnoser, grace_state: GraceState | None) -> Iterator[Problem]:
    if errors := [error for error in log.hierarchy_errors if not error.group]:
        yield _create_problem_factory(causes.QUEUE_HIERARCHY_INVALID)(
            severity=Severity.CRITICAL,
            summary="Volcano schedules nothing in any queue, because the capacity plugin rejects the queue hierarchy.",
            since=log.to_wall_time(min(error.first_at for error in errors)),
            evidence=sorted({error.error for error in errors})[:5],
            steps=remedies.build_invalid_hierarchy_steps(),
            explains=frozenset([HIERARCHY_REFERENCE]),
            grace=grace_state,
        )


def build_enqueue_problems(diagnoses: Iterable[GroupDiagnosis], namespace: str) -> Iterator[Problem]:
    """Yields `enqueue_stalled` if groups that fit stay Pending in more than one queue or namespace.

    Groups in one queue and namespace may share a limit that gpustall does not read, such as a ResourceQuota.
    """
    fitting = sorted((diagnosis for diagnosis in diagnoses if diagnosis.fits), key=lambda diagnosis: diagnosis.key)
    states: dict[tuple[str, str], GraceState] = {}
    for diagnosis in fitting:
        scope = diagnosis.queue, diagnosis.namespace
        states[scope] = max(diagnosis.grace_state, states.get(scope, GraceState.PENDING))
    if len(states) > 1:
        queues = format_count(len({diagnosis.queue for diagnosis in fitting}), "queue")
        yield _create_problem_factory(causes.ENQUEUE_STALLED)(
            severity=Severity.CRITICAL,
            summary=f"Volcano enqueues nothing, although {len(fitting):,} PodGroups in {queues} fit in free capacity.",
            since=min((diagnosis.since for diagnosis in fitting if diagnosis.since is not None), default=None),
            count=len(fitting),
            objects=[_list_references(diagnosis)[0] for diagnosis in fitting],
            evidence=fitting[0].evidence,
            steps=remedies.build_stalled_enqueue_steps(namespace),
            # It takes two scopes to confirm it.
            grace=sorted(states.values())[-2],
        )


def build_scheduler_problems(
    logs: VolcanoLogs,
    liveness: Liveness | None,
    settings: VolcanoSettings,
    *,
    waiting_count: int | None,
    unready_pods: Iterable[str],
) -> Iterator[Problem]:
    """Yields the scheduler's own problems. If `waiting_count` is 0 PodGroups, a stopped scheduler is only a warning.

    `unready_pods` has references to the scheduler's pods, if none of them is ready.
    """
    if liveness is None and not logs.scheduler.source.is_usable:
        return
    panic, state = logs.state.panic, liveness.state if liveness else None
    outage_severity = Severity.WARNING if waiting_count == 0 else Severity.CRITICAL
    last_cycle = None if logs.state.last_cycle_at is None else logs.clock.to_wall_time(logs.state.last_cycle_at)
    context = [] if last_cycle is None else [f"The last cycle finished at {format_rfc3339(last_cycle)}."]
    if waiting_count:
        context.append(f"{format_count(waiting_count, 'PodGroup is', 'PodGroups are')} waiting for the scheduler.")

    if panic and panic.at > logs.get_retention_start_time():
        is_stopped = state is LivenessState.PANIC
        yield _create_problem_factory(causes.SCHEDULER_PANIC)(
            severity=outage_severity if is_stopped else Severity.WARNING,
            summary=f"The Volcano scheduler panicked{' and has not completed a cycle since' if is_stopped else ''}.",
            since=logs.clock.to_wall_time(panic.at),
            evidence=[f"panic: {panic.text}", *(context if is_stopped else ())],
            steps=remedies.build_panic_steps(panic.text, settings.namespace),
        )
    if liveness and state in (LivenessState.STALLED, LivenessState.SILENT):
        is_stalled = state is LivenessState.STALLED
        # With either of these times, `liveness` has already waited for --volcano.stall-after.
        is_timed = last_cycle is not None or logs.state.expected_since is not None
        subject = (
            "The Volcano scheduler completes no cycles" if is_stalled else "The Volcano scheduler's log shows no cycles"
        )
        yield _create_problem_factory(causes.SCHEDULER_STALLED if is_stalled else causes.LOG_SILENT)(
            severity=outage_severity if is_stalled else Severity.WARNING,
            summary=f"{subject}: {liveness.explanation}.",
            since=last_cycle,
            evidence=[*liveness.evidence, *context],
            steps=remedies.build_stall_steps(liveness, settings.namespace)
            if is_stalled
            else remedies.build_inactive_log_steps(settings.namespace),
            blames=frozenset(unready_pods),
            grace=None if is_timed else Grace(settings.stall_after, can_clear=False),
        )
    elif liveness and state is LivenessState.LEVEL_TOO_LOW:
        yield _create_problem_factory(causes.LOG_LEVEL_TOO_LOW)(
            severity=Severity.INFO,
            summary=f"The Volcano scheduler's log level is too low to count cycles: {liveness.explanation}.",
        )


def _create_problem_factory(cause: Cause) -> partial[Problem]:
    return partial(Problem, cause=cause, series=[metrics.PROBLEM.sample(queue="", cause=cause.name)])
