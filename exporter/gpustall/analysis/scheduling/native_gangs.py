"""Diagnoses the pods of a scheduling.k8s.io PodGroup that kube-scheduler has not tried."""

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis
from gpustall.analysis.scheduling.message_diagnosis import build_unknown_diagnosis
from gpustall.core.text import format_count
from gpustall.domain.findings import Outlook
from gpustall.domain.native_podgroups import NATIVE_POD_GROUPS, NativePodGroup
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store


def diagnose_untried_member(
    pod: Pod, groups: Store[NativePodGroup] | None, member_count: int | None
) -> SchedulingDiagnosis | None:
    """Returns why the scheduler does not queue `pod`, or None if the objects do not show it.

    The scheduler writes no status until the PodGroup and minCount of its pods exist. `member_count` is None unless all
    pods of the namespace are known.
    """
    name = pod.spec.constraints.gang
    group = groups.get(pod.namespace, name) if groups else None
    if group:
        if member_count is None:
            return None
        if member_count >= group.min_count:
            return build_unknown_diagnosis(f"{pod.spec.scheduler} has not scheduled the pod and has given no reason")
        explanation = f"the gang has {member_count:,} of the {format_count(group.min_count, 'pod')} that it needs"
        return SchedulingDiagnosis(
            cause=WaitCause.GANG_INCOMPLETE, outlook=Outlook.STUCK, explanation=explanation, can_clear=True
        )
    # A name with a slash comes from `workloadRef`, which does not refer to a PodGroup object.
    if "/" in name:
        return None
    if groups and groups.covers(pod.namespace):
        return SchedulingDiagnosis(
            cause=WaitCause.PODGROUP_MISSING,
            outlook=Outlook.STUCK,
            explanation=f"it names PodGroup {name}, which does not exist",
            subject=name,
            fix=Fix(missing_object=f"{NATIVE_POD_GROUPS.name}/{name}"),
            can_clear=True,
        )
    return SchedulingDiagnosis(
        cause=WaitCause.GANG_INCOMPLETE,
        outlook=Outlook.UNKNOWN,
        explanation=f"the scheduler holds the pod until PodGroup {name} exists and has its minCount of pods",
        evidence=(f"{NATIVE_POD_GROUPS.name} were not read, so PodGroup {name} may not exist.",),
        fix=Fix(missing_object=f"{NATIVE_POD_GROUPS.name}/{name}"),
        is_unexplained=True,
    )
