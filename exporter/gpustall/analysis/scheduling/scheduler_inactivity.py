"""Diagnoses pods that have no PodScheduled condition."""

import difflib
from typing import NamedTuple

from gpustall.analysis.scheduling.causes import WaitCause
from gpustall.analysis.scheduling.devices import DraDiagnoser
from gpustall.analysis.scheduling.diagnosis_types import Fix, SchedulingDiagnosis
from gpustall.analysis.scheduling.message_diagnosis import build_unknown_diagnosis
from gpustall.analysis.scheduling.volumes import VolumeDiagnoser
from gpustall.domain.findings import Outlook
from gpustall.domain.objects import Condition, find_condition
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot

# A working scheduler processes a pod within this time, and a claim is created from its template as fast.
_RESPONSE_TIMEOUT_SECONDS = 15.0
_MAX_SCHEDULERS = 256
DEFAULT_SCHEDULER = "default-scheduler"
_WELL_KNOWN_SCHEDULERS = (DEFAULT_SCHEDULER, "volcano", "kai-scheduler", "hami-scheduler", "yunikorn")
# Names that only share the ending "-scheduler" score just under this.
_MIN_SIMILARITY = 0.85


def find_scheduling_condition(pod: Pod) -> Condition | None:
    return find_condition(pod.conditions, "PodScheduled")


def may_be_deferred(pod: Pod, volumes: VolumeDiagnoser) -> bool:
    """Returns whether `pod` may wait for a resource claim, a gang or a volume.

    kube-scheduler writes no condition during such a wait.
    """
    constraints = pod.spec.constraints
    return bool(constraints.resource_claims or constraints.gang or pod.nominated_node) or volumes.may_await_binding(pod)


class SchedulerActivity:
    """Tracks when each scheduler was last active."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._last_active_at: dict[str, float] = {}
        for pod in snapshot.get_store(PODS):
            self._on_pod_change(None, pod, True)
        snapshot.get_store(PODS).subscribe(self._on_pod_change)

    def _on_pod_change(self, old: Pod | None, pod: Pod | None, is_initial: bool) -> None:
        # The kubelet marks its own static pods as scheduled, and the API server marks gated ones.
        if pod is None or (pod.owner and pod.owner.kind == "Node"):
            return
        timestamp = pod.scheduled_at
        if timestamp is None and (refusal := find_scheduling_condition(pod)) and refusal.reason != "SchedulingGated":
            timestamp = refusal.since
        if timestamp is not None and timestamp > self._last_active_at.get(pod.spec.scheduler, 0):
            self._last_active_at[pod.spec.scheduler] = timestamp
            if len(self._last_active_at) > _MAX_SCHEDULERS:
                del self._last_active_at[min(self._last_active_at, key=self._last_active_at.__getitem__)]

    def suggest_name(self, scheduler: str) -> str:
        """Returns the known scheduler of which `scheduler` is probably a misspelling, or ""."""
        known_names = sorted({*self._last_active_at, *_WELL_KNOWN_SCHEDULERS})
        if scheduler in known_names:
            return ""
        stem = scheduler.lower().removesuffix("-scheduler")
        by_stem = {name.removesuffix("-scheduler"): name for name in known_names} | {"kube": DEFAULT_SCHEDULER}
        nearest = difflib.get_close_matches(scheduler.lower(), known_names, 1, _MIN_SIMILARITY)
        return by_stem.get(stem) or next(iter(nearest), "")

    def was_active_since_creation(self, pod: Pod) -> bool:
        return self._last_active_at.get(pod.spec.scheduler, 0) >= (pod.created or 0)


class SchedulerInactivity(NamedTuple):
    """The inputs, other than the pod, to the diagnosis of a pod with no PodScheduled condition."""

    # Whether a working scheduler would have processed the pod by now.
    is_late: bool
    # Whether the pod is older than the grace period.
    is_overdue: bool
    is_scheduler_active: bool
    may_be_deferred: bool

    @property
    def is_scheduler_absent(self) -> bool:
        return self.is_overdue and not self.is_scheduler_active and not self.may_be_deferred


def check_inactivity(
    pod: Pod, activity: SchedulerActivity, volumes: VolumeDiagnoser, grace_period: float, now: float
) -> SchedulerInactivity:
    if pod.created is None:
        return SchedulerInactivity(False, False, False, False)
    return SchedulerInactivity(
        is_late=now - pod.created >= min(grace_period, _RESPONSE_TIMEOUT_SECONDS),
        is_overdue=now - pod.created >= grace_period,
        is_scheduler_active=activity.was_active_since_creation(pod),
        may_be_deferred=may_be_deferred(pod, volumes),
    )


def apply_inactivity(diagnosis: SchedulingDiagnosis, inactivity: SchedulerInactivity) -> SchedulingDiagnosis | None:
    """Returns `diagnosis`, or None if the grace period has not ended and nothing is known to block the pod."""
    return diagnosis if inactivity.is_overdue or diagnosis.outlook is Outlook.STUCK else None


def diagnose_unprocessed_pod(
    pod: Pod,
    inactivity: SchedulerInactivity,
    activity: SchedulerActivity,
    dra_diagnoser: DraDiagnoser,
    *,
    is_scheduler_absent: bool,
) -> SchedulingDiagnosis | None:
    """Diagnoses a pod with no PodScheduled condition, or returns None if it is too early.

    `is_scheduler_absent` is True if its scheduler has also ignored a pod that had no reason to be deferred.
    """
    if not inactivity.is_late:
        return None
    scheduler, constraints = pod.spec.scheduler, pod.spec.constraints
    is_presumed_running = scheduler == DEFAULT_SCHEDULER and inactivity.may_be_deferred and not is_scheduler_absent
    if not (inactivity.is_scheduler_active or is_presumed_running):
        if intended := activity.suggest_name(scheduler):
            explanation = f"no scheduler named {scheduler} has handled any pod. The nearest real name is {intended}"
        else:
            explanation = f"no scheduler named {scheduler} has handled this pod, or any other since it was created"
        fix = Fix(scheduler=intended)
        diagnosis = SchedulingDiagnosis(
            cause=WaitCause.NO_SCHEDULER,
            outlook=Outlook.STUCK,
            explanation=explanation,
            fix=fix,
            can_clear=not intended,
        )
    elif constraints.resource_claims:
        diagnosis = dra_diagnoser.diagnose_unprocessed(pod)
    elif constraints.gang:
        explanation = f"the scheduler holds the pod until its gang {constraints.gang} is complete"
        diagnosis = SchedulingDiagnosis(
            cause=WaitCause.GANG_INCOMPLETE, outlook=Outlook.UNKNOWN, explanation=explanation
        )
    else:
        diagnosis = build_unknown_diagnosis(f"{scheduler} has not scheduled the pod and has given no reason")
    return diagnosis
