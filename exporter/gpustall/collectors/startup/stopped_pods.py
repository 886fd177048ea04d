"""Finds why a deleted pod is not removed, and why a pod has the phase Failed."""

from collections.abc import Sequence

from gpustall.analysis.failure_sequences import FAILURE_HISTORY_SECONDS
from gpustall.collectors.startup import causes, messages, pod_events
from gpustall.collectors.startup.errors import Attribution, StartupErrorInfo, build_workload_error
from gpustall.collectors.startup.pod_failure import PodFailure, build_oom_error, quote_message
from gpustall.domain.containers import START_ERROR_REASONS
from gpustall.domain.events import Event
from gpustall.domain.nodes import Node
from gpustall.domain.objects import find_condition
from gpustall.domain.pods import FailureDetails, Pod, is_node_daemon

# A Job waits up to 6 minutes before it replaces a failed pod.
_FAILED_START_SECONDS = 900


def diagnose_termination(
    pod: Pod,
    details: FailureDetails,
    node: Node | None,
    events: Sequence[Event],
    *,
    start_time: float | None,
    grace_period: float,
) -> PodFailure | None:
    running = next((container for container in details.containers if container.state == "running"), None)
    has_stopped = pod.is_finished or not running
    kill_event = pod_events.find_latest_event(events, "FailedKillPod") if not pod.is_finished else None
    evidence = pod_events.quote_event(kill_event) if kill_event else ()
    disruption = find_condition(pod.conditions, "DisruptionTarget")
    ready = find_condition(node.conditions, "Ready") if node else None
    if node is None:
        # The node controller marks the pod unready, and no kubelet updates its container statuses.
        was_evicted = disruption is not None and disruption.reason == "DeletionByTaintManager"
        is_lost = was_evicted and not (has_stopped or pod.ready or kill_event)
    else:
        is_lost = ready is not None and (ready.status != "False" or not kill_event)
    if details.finalizers and pod.is_finished:
        error = _build_finalizer_error(details.finalizers)
    elif is_lost:
        if is_node_daemon(pod):
            return None
        clause = "the node is down, so no kubelet confirms the stop"
        error = StartupErrorInfo(causes.TERMINATING_NODE_LOST, Attribution.ALWAYS, clause)
        evidence = quote_message(f"Node Ready={ready.status}", ready.message) if ready else ()
    elif kill_event and has_stopped:
        clause = "the containers have stopped, but the runtime cannot remove the pod's sandbox"
        error = StartupErrorInfo(causes.TERMINATING_KILL_FAILED, Attribution.ALWAYS, clause, "sandbox")
    elif not has_stopped:
        clause = "container {container} is still running after the grace period"
        error = StartupErrorInfo(causes.TERMINATING_KILL_FAILED, Attribution.ALWAYS, clause)
    elif details.finalizers and not any(container.state == "waiting" for container in details.containers):
        error = _build_finalizer_error(details.finalizers)
    else:
        clause = "no container is running, but the kubelet has not finished cleaning up"
        error = StartupErrorInfo(causes.TERMINATING_CLEANUP_STUCK, Attribution.IF_SHARED, clause)
    # Without the Node, an eviction for any taint looks like one for a lost node.
    has_error = bool(kill_event or (ready and error.cause is causes.TERMINATING_NODE_LOST))
    return PodFailure(error, start_time, grace_period, running, evidence, has_error=has_error)


def diagnose_failed_pod(pod: Pod, details: FailureDetails, now: float) -> PodFailure | None:
    exits = [
        (container, container.termination)
        for container in details.containers
        if container.termination and container.state == "terminated"
    ]
    disruption = find_condition(pod.conditions, "DisruptionTarget")
    exit_time = max((exit.finished_at or 0 for _, exit in exits), default=0)
    failure_time = exit_time or (disruption and disruption.since) or pod.failed_at or pod.started or pod.created or now
    container, retention_seconds = None, FAILURE_HISTORY_SECONDS
    start_errors = [(container, exit) for container, exit in exits if exit.reason in START_ERROR_REASONS]
    if pod.reason == "Evicted":
        resource = pod.message.partition("low on resource: ")[2].partition(".")[0]
        cause_clause = ", because the node runs low on {name}" if resource else ""
        clause = f"the kubelet evicts each replacement in turn{cause_clause}"
        error = build_workload_error(causes.EVICTED_REPEATEDLY, clause, name=resource)
        evidence = quote_message("Evicted", pod.message)
    elif start_errors:
        container, exit = start_errors[-1]
        error, evidence = messages.classify_start_error(exit.message), quote_message(exit.reason, exit.message)
        retention_seconds = _FAILED_START_SECONDS
    elif container := next((container for container, exit in exits if exit.is_oom_kill), None):
        error, evidence = build_oom_error(container), ()
    else:
        return None
    expiry_time = failure_time + retention_seconds
    if expiry_time <= now:
        return None
    return PodFailure(error, failure_time, 0, container, evidence, expiry_time, failed_at=failure_time)


def _build_finalizer_error(finalizers: Sequence[str]) -> StartupErrorInfo:
    clause = "finalizer {name} has" if len(finalizers) == 1 else "finalizers {name} have"
    return build_workload_error(causes.TERMINATING_FINALIZER, f"{clause} not been removed", name=", ".join(finalizers))
