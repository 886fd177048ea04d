"""One PodGroup in a queue that has children makes the capacity plugin refuse every job in every queue."""

from collections.abc import Iterable, Iterator, Sequence

from gpustall.analysis.gpu_shares import ClusterShares
from gpustall.analysis.queues import list_child_queues
from gpustall.collectors.volcano import causes, remedies
from gpustall.collectors.volcano.diagnosis_types import HIERARCHY_REFERENCE, GroupDiagnosis, infer_workload
from gpustall.collectors.volcano.gang import DiagnosedGang, get_owner_workload, get_queue_and_phase
from gpustall.collectors.volcano.log_diagnosis import LogDiagnoser
from gpustall.collectors.volcano.timing import GroupTiming
from gpustall.domain.podgroups import POD_GROUPS, QUEUES
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.timer import Grace, GraceState


def diagnose_parent_queues(
    snapshot: Snapshot, timing: GroupTiming, diagnoses: Iterable[GroupDiagnosis]
) -> list[GroupDiagnosis]:
    """Returns diagnoses for the groups in a parent queue that the log names, or else for those that fit but wait."""
    queues, log = snapshot.objects(QUEUES), timing.log
    root_causes = timing.apply_grace_to_all(_diagnose_from_log(snapshot, log))
    if not root_causes and queues is not None and not log.rules_out_hierarchy_errors:
        root_causes = [
            diagnosis._replace(is_suspected=True, fits=False)
            for diagnosis in diagnoses
            if diagnosis.fits and list_child_queues(queues, diagnosis.queue)
        ]
    return [_add_explanation(snapshot, diagnosis) for diagnosis in root_causes]


def _diagnose_from_log(snapshot: Snapshot, log: LogDiagnoser) -> Iterator[GroupDiagnosis]:
    groups = snapshot.objects(POD_GROUPS)
    errors = {error.queue: error for error in log.hierarchy_errors if error.group}
    # Each cycle logs only the first such group that it meets, in no fixed order.
    groups_in_parents = {
        key: (queue, get_owner_workload(group))
        for (queue, _), phase_groups in (groups.grouped(get_queue_and_phase) if groups and errors else {}).items()
        for key, group in (phase_groups.items() if queue in errors else ())
    }
    for error in log.hierarchy_errors:
        namespace, _, name = error.group.rpartition("/")
        if name and not (groups and groups.covers(namespace)):
            groups_in_parents.setdefault((namespace, name), (error.queue, infer_workload(name)))
    for (namespace, name), (queue, workload) in sorted(groups_in_parents.items()):
        yield GroupDiagnosis(causes.QUEUE_NOT_LEAF, namespace, name, queue, workload, "")._replace(
            since=log.to_wall_time(errors[queue].first_at),
            evidence=(errors[queue].error,),
            grace_start_time=log.to_wall_time(errors[queue].first_at),
            is_from_log=True,
        )


def _add_explanation(snapshot: Snapshot, diagnosis: GroupDiagnosis) -> GroupDiagnosis:
    groups, queues = snapshot.objects(POD_GROUPS), snapshot.objects(QUEUES)
    group = groups and groups.get(*diagnosis.key)
    child_queues = list_child_queues(queues, diagnosis.queue) if queues else []
    steps = remedies.build_parent_queue_steps(
        diagnosis, child_queues, has_started=bool(group and group.phase not in ("Pending", "Inqueue"))
    )
    return diagnosis._replace(
        cause=causes.QUEUE_NOT_LEAF,
        requested_gpus=snapshot.get_derived(ClusterShares).count_gpus(group.min_resources)
        if group and group.phase == "Pending"
        else 0,
        explanation=f"its queue {diagnosis.queue} has child queues, so the capacity plugin refuses every job",
        steps=(remedies.CONFIRM_NOT_LEAF, *steps) if diagnosis.is_suspected else steps,
    )


def attribute_to_hierarchy(
    diagnosed_gangs: Iterable[DiagnosedGang],
    diagnoses: Sequence[GroupDiagnosis],
    root_causes: Sequence[GroupDiagnosis],
    root_state: GraceState,
    timing: GroupTiming,
) -> list[GroupDiagnosis]:
    """Returns all `diagnoses`, with every group that appears to be merely queued attributed to the hierarchy.

    No such group is confirmed before the fault, whose grace state is `root_state`.
    """
    diagnoses_by_key = {diagnosis.key: diagnosis for diagnosis in diagnoses if diagnosis.group}
    reason = "the capacity plugin refuses every job, because "
    if root_causes:
        reason += f"PodGroup {root_causes[0].namespace}/{root_causes[0].group} is in a queue that has child queues"
    else:
        reason += "the queue hierarchy is invalid"
    bases = {
        key: diagnosis
        for key, diagnosis in diagnoses_by_key.items()
        if not diagnosis.is_stuck or (diagnosis.is_pending and diagnosis.needs_observation)
    }
    for diagnosed in diagnosed_gangs:
        key = diagnosed.gang.group.key
        if diagnosed.is_waiting and key not in diagnoses_by_key and diagnosed.gang.missing_count > 0:
            bases[key] = diagnosed.gang.build_diagnosis(causes.GANG_STUCK, "")
    for key, base in bases.items():
        age_state = timing.timer.check(Grace(timing.period, base.since, (key, "blocked"), can_clear=False))
        diagnoses_by_key[key] = base._replace(
            cause=causes.NOT_ENQUEUED if base.is_pending else causes.GANG_STUCK,
            explanation=reason,
            is_stuck=True,
            is_suspected=any(root_cause.is_suspected for root_cause in root_causes),
            resource="",
            evidence=(),
            depends_on=frozenset([HIERARCHY_REFERENCE]),
            steps=(remedies.FIX_THE_CAUSE,),
            grace_state=min(root_state, age_state),
            may_succeed_on_retry=False,
            fits=False,
        )
    diagnoses_by_key |= {root_cause.key: root_cause for root_cause in root_causes}
    return [*diagnoses_by_key.values(), *(diagnosis for diagnosis in diagnoses if not diagnosis.group)]
