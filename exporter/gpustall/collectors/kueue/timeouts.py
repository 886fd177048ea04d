"""Decides whether a Workload that Kueue evicted at its PodsReady timeout will fail in the same way again."""

import re

from gpustall.collectors.kueue import causes
from gpustall.collectors.kueue.broken_nodes import list_domains, list_offered_flavors
from gpustall.collectors.kueue.diagnosis_types import KueueDiagnosis, QueueChain
from gpustall.core.text import format_count
from gpustall.domain.events import Event
from gpustall.domain.findings import Outlook, Step
from gpustall.domain.kueue_workloads import WorkloadStatus
from gpustall.domain.nodes import Node
from gpustall.domain.resources import format_amount, is_gpu
from gpustall.domain.store import Store

# A Job's pod has its name, perhaps an index, and five random characters.
_POD_SUFFIX = re.compile(r"(?:-\d{1,9})?-[a-z0-9]{5}$")
# A reference to something that does not exist, which the next pods will have too.
_PERMANENT_ERROR = re.compile(
    r"^Failed to pull image .*(?:code = NotFound|manifest unknown|: not found|repository does not exist)"
    r"|InvalidImageName"
    r'|\b(?:secret|configmap|persistentvolumeclaim|serviceaccount) "[^"]{1,253}" not found'
)


def format_timeouts(status: WorkloadStatus) -> str:
    times = f" {format_count(status.requeue_count, 'time')}" if status.requeue_count > 1 else ""
    return f"Kueue evicted it{times} because its pods did not become ready in time."


def find_last_warning(events: Store[Event] | None, job: str) -> Event | None:
    """Returns the last Warning Event of `job` or its pods. An eviction deletes the pods but not their Events."""
    warnings = events.grouped(_get_warning_job_key).get(job, {}) if events else {}
    return max(warnings.values(), key=lambda event: event.sort_key, default=None)


def format_warning(event: Event) -> str:
    detail = ": ".join(filter(None, (event.reason, event.message)))
    return f"The last Warning, for {event.involved.kind} {event.involved.name}: {detail}"


def diagnose_timeout(
    diagnosis: KueueDiagnosis,
    status: WorkloadStatus,
    route: QueueChain,
    warning: Event | None,
    nodes: Store[Node] | None,
) -> KueueDiagnosis:
    """Returns `diagnosis` of a Workload whose pods did not become ready, with the reason where it is known."""
    if diagnosis.outlook is Outlook.QUEUED or diagnosis.cause is causes.QUOTA_IN_USE:
        # Whatever it waits for now does not change what kept its pods from starting.
        explanation = f"{format_timeouts(status)} It is back in its queue. {diagnosis.explanation}"
        diagnosis = diagnosis._replace(
            cause=causes.REQUEUE_BACKOFF, outlook=Outlook.UNKNOWN, explanation=explanation, needs_attention=True
        )
    if warning:
        diagnosis = diagnosis._replace(evidence=(*diagnosis.evidence, format_warning(warning)))
    if diagnosis.cause is not causes.REQUEUE_BACKOFF or diagnosis.depends_on:
        return diagnosis
    if warning and _PERMANENT_ERROR.search(warning.message):
        reason = "Its pods refer to something that does not exist, so the next attempt will fail too."
        remedy = "Create what the last Warning names, or correct the pod template and submit the job again."
    elif nodes and (reason := _describe_oversized_pod(status, route, nodes)):
        remedy = "Submit the job again with smaller pods, or to a queue whose flavors have larger nodes."
    else:
        return diagnosis
    return diagnosis._replace(
        outlook=Outlook.STUCK, explanation=f"{diagnosis.explanation} {reason}", steps=(Step(remedy),)
    )


def _describe_oversized_pod(status: WorkloadStatus, route: QueueChain, nodes: Store[Node]) -> str:
    """Returns a sentence if every flavor has nodes and a pod exceeds the capacity of all of them, or ""."""
    for pod_set in status.pod_sets:
        pools = [list_domains(pod_set, [flavor], nodes, ()) for flavor in list_offered_flavors(pod_set, route)]
        candidates = [node for domains in pools for domain in domains for node in domain] if all(pools) else []
        # A node that advertises no GPUs may have a broken device plugin.
        if any(
            is_gpu(resource) and not any(node.capacity.get(resource) for node in candidates)
            for resource, _ in pod_set.requests
        ):
            continue
        for resource, amount in pod_set.requests:
            if 0 < (largest := max((node.capacity.get(resource, 0) for node in candidates), default=0)) < amount:
                return (
                    f"Each pod needs {format_amount(resource, amount)} {resource}, and the largest node of its "
                    f"flavors has {format_amount(resource, largest)}."
                )
    return ""


def _get_warning_job_key(event: Event) -> str | None:
    involved = event.involved
    if not event.is_warning or involved.kind not in ("Pod", "Job"):
        return None
    return f"Job/{involved.namespace}/{_POD_SUFFIX.sub('', involved.name) if involved.kind == 'Pod' else involved.name}"
