"""Finds the Deployments that have passed their progress deadline although none of their pods states an error."""

import math

from gpustall.analysis.idle_pods import find_stall
from gpustall.collectors.failure import causes
from gpustall.collectors.failure.records import FailedRun, FailureState, WorkloadFailure, WorkloadKey
from gpustall.domain.containers import Container
from gpustall.domain.objects import Condition, find_condition
from gpustall.domain.ownership import iter_owned_candidates
from gpustall.domain.pods import Pod
from gpustall.domain.store import Store
from gpustall.domain.workloads import DEPLOYMENTS, PodController, Workload


def _find_deadline_condition(deployment: PodController) -> Condition | None:
    condition = find_condition(deployment.conditions, "Progressing")
    return condition if condition and condition.reason == "ProgressDeadlineExceeded" else None


def is_past_deadline(deployment: PodController) -> bool | None:
    """A key function for `Store.grouped`."""
    is_active = deployment.desired_replicas and not deployment.is_suspended and deployment.deleted is None
    return True if is_active and _find_deadline_condition(deployment) else None


def _is_within_startup_timeout(container: Container, now: float) -> bool:
    if container.running_since is None or container.started or container.restart_count:
        return False
    return now < container.running_since + container.startup_timeout


def diagnose_rollout(
    deployment: PodController, pods: Store[Pod] | None, window: float, now: float
) -> WorkloadFailure | None:
    """Returns the failure, unless it is older than `window` seconds or another collector has its cause.

    A pod whose startup probe allows more time than the deadline can still complete the rollout, which is no failure.
    """
    condition = _find_deadline_condition(deployment)
    if condition is None or (condition.since or 0) < now - window:
        return None
    if find_condition(deployment.conditions, "ReplicaFailure"):
        return None
    for pod in iter_owned_candidates(pods, deployment.namespace, DEPLOYMENTS.kind, deployment.name) if pods else ():
        is_own_pod = pod.owner and pod.owner.name.rpartition("-")[0] == deployment.name
        if is_own_pod and (not pod.node or ((stall := find_stall(pod, 0, -math.inf)) and stall.has_error)):
            return None
        containers = pod.failure_details.containers if is_own_pod and pod.failure_details else ()
        if any(_is_within_startup_timeout(container, now) for container in containers):
            return None
    return WorkloadFailure(
        key=WorkloadKey(deployment.namespace, Workload(deployment.name, DEPLOYMENTS.kind, DEPLOYMENTS.group)),
        state=FailureState.RETRYING,
        first=FailedRun(cause=causes.PROGRESS_DEADLINE_EXCEEDED, time=condition.since or 0),
        since=condition.since or 0,
        controller=DEPLOYMENTS.reference(deployment),
        controller_message=f"{condition.reason}: {condition.message}",
        is_stuck=False,
    )
