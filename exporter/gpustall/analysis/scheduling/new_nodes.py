"""Adjusts diagnoses for scale-ups. A pod that is getting a new node is not stuck, whatever existing nodes lack."""

import copy
from collections.abc import Mapping

from gpustall.analysis.scale_ups import ScaleUp, ScaleUpState
from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.diagnosis_types import SchedulingDiagnosis
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import ObjectKey

CAUSES_SOLVED_BY_NEW_NODE = frozenset(
    {
        *(cause for cause in WaitCause if cause.startswith("insufficient_")),
        *(WaitCause.TOO_MANY_PODS, WaitCause.NODE_SELECTOR, WaitCause.NODE_AFFINITY, WaitCause.TAINT),
        *(WaitCause.CORDONED, WaitCause.NODE_NOT_READY, WaitCause.NO_NODES, WaitCause.HOST_PORT),
        *(WaitCause.POD_ANTI_AFFINITY, WaitCause.TOPOLOGY_SPREAD, WaitCause.VOLUME_NODE_AFFINITY),
        *(WaitCause.VOLUME_LIMIT, WaitCause.DRA, WaitCause.ROLLOUT_DEADLOCK, WaitCause.UNKNOWN),
        WaitCause.GANG_DEADLOCK,
    }
)


def apply_scale_ups(
    diagnoses: Mapping[ObjectKey, SchedulingDiagnosis], scale_ups: Mapping[ObjectKey, ScaleUp]
) -> Mapping[ObjectKey, SchedulingDiagnosis]:
    """Returns the `diagnoses` of one template or gang, adjusted for `scale_ups`.

    Karpenter rate-limits its Events, so one pod's Event applies to its siblings.
    """
    states = {key: scale_ups[key].state for key in diagnoses if key in scale_ups}
    default_state = ScaleUpState.NODE_COMING if set(states.values()) == {ScaleUpState.NODE_COMING} else None
    adjusted: dict[tuple[int, ScaleUpState | None], SchedulingDiagnosis] = {}

    def get_adjusted(key: ObjectKey, diagnosis: SchedulingDiagnosis) -> SchedulingDiagnosis:
        cache_key = id(diagnosis), states.get(key, default_state)
        # Pods that shared a diagnosis object still share one.
        return adjusted.get(cache_key) or adjusted.setdefault(cache_key, _apply_scale_up_state(diagnosis, cache_key[1]))

    return {key: get_adjusted(key, diagnosis) for key, diagnosis in diagnoses.items()} if states else diagnoses


def _apply_scale_up_state(diagnosis: SchedulingDiagnosis, state: ScaleUpState | None) -> SchedulingDiagnosis:
    if diagnosis.cause not in CAUSES_SOLVED_BY_NEW_NODE or state not in (
        ScaleUpState.NODE_COMING,
        ScaleUpState.LAUNCH_FAILING,
    ):
        return diagnosis
    if state is ScaleUpState.LAUNCH_FAILING:
        return diagnosis if diagnosis.depends_on else copy.replace(diagnosis, needs_new_node=True)
    explanation = f"{diagnosis.explanation}. The node autoscaler is adding a node"
    return copy.replace(
        diagnosis,
        outlook=Outlook.QUEUED,
        explanation=explanation,
        depends_on=(),
        idle_pods=(),
        is_unexplained=False,
        is_cause_suspected=False,
        needs_new_node=True,
    )
