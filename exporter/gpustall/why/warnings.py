"""Describes what the objects show about a workload beyond its state. No line has text that a workload wrote."""

from collections.abc import Iterator, Sequence

from gpustall.analysis.gpus import count_gpu_devices, count_node_gpus, is_gpu_device, parse_gpu_fraction
from gpustall.collectors.keda.probe_results import QUERY_RESULTS
from gpustall.collectors.keda.query_checks import get_trigger_result
from gpustall.collectors.keda.scalers import Scaler, iter_scalers
from gpustall.collectors.registry import find_stage
from gpustall.core.sources import SourceState
from gpustall.core.text import format_count, format_list, sanitize_text
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.doctor.result import DoctorResult
from gpustall.domain.containers import ContainerExit
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.findings import Finding, Outlook
from gpustall.domain.nodes import NODES, Node
from gpustall.domain.pods import PODS, Pod, is_node_daemon
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.stages import Stage
from gpustall.domain.workloads import Job
from gpustall.why.chains import Chain
from gpustall.why.preemptions import format_age, is_recent, iter_preemption_warnings, list_disrupted_runs
from gpustall.why.states import get_owning_job, list_pods
from gpustall.why.status import ObjectState

_MAX_GPU_WARNINGS = 3
_MAX_WARNING_LENGTH = 1000


def list_warnings(
    subject: ObjectId,
    state: ObjectState,
    result: DoctorResult,
    chains: Sequence[Chain],
    *,
    is_preemption_stated: bool = False,
) -> list[str]:
    """Returns redacted, printable lines about `subject`. It omits what the findings in `chains` already state."""
    inventory, now = result.inventory, result.diagnosis.time
    subject = get_owning_job(subject, inventory)
    pods = sorted(list_pods(subject, inventory), key=lambda pod: pod.name)
    chained_references = {name for chain in chains for finding in chain.findings for name in finding.objects}
    unexplained_pods = [pod for pod in pods if PODS.reference(pod) not in chained_references]
    scalers = [scaler for scaler in list_scalers(subject, inventory) if scaler.reference not in chained_references]
    is_failure_stated = state is ObjectState.FAILED or any(
        finding.cause.collector == "failure" for chain in chains for finding in chain.findings
    )
    is_running_workload = state is ObjectState.RUNNING and bool(subject.namespace)
    lines = [
        *_iter_restart_warnings(unexplained_pods, now),
        *_iter_job_set_warnings(pods),
        *iter_preemption_warnings(subject, chained_references, inventory, now, is_stated=is_preemption_stated),
        *(() if is_failure_stated else _iter_failed_pod_warnings(subject, pods, inventory, now)),
        *_list_gpu_warnings([pod for pod in pods if f"{NODES.kind}//{pod.node}" not in chained_references], result),
        *(_iter_missing_request_warnings(pods if is_running_workload else (), inventory.snapshot)),
        *(line for scaler in scalers for line in _iter_scaler_warnings(scaler, inventory)),
    ]
    return [sanitize_text(line, _MAX_WARNING_LENGTH) for line in lines]


def _format_exit(container_exit: ContainerExit, now: float) -> str:
    termination = container_exit.termination
    reason = f" ({termination.reason})" if termination.reason else ""
    return f"code {termination.exit_code}{reason}{format_age(termination.finished_at, now)}"


def _iter_restart_warnings(pods: Sequence[Pod], now: float) -> Iterator[str]:
    restarts = [
        (container_exit, pod.name)
        for pod in pods
        for container_exit in [container_exit for container_exit in pod.exits if container_exit.restart_count][-1:]
        if pod.phase != "Failed" and is_recent(container_exit.termination.finished_at, now)
    ]
    if restarts:
        last_exit, name = max(restarts, key=lambda restart: restart[0].termination.finished_at or 0)
        others = f" {format_count(len(restarts) - 1, 'other pod')} also had a restart." if restarts[1:] else ""
        yield (
            f"Container {last_exit.container} of pod {name} has restarted "
            f"{format_count(last_exit.restart_count, 'time')}. It last exited with {_format_exit(last_exit, now)}."
            f"{others}"
        )


def _iter_job_set_warnings(pods: Sequence[Pod]) -> Iterator[str]:
    """Yields one line if a JobSet has restarted. It deletes the Jobs and pods that failed."""
    attempts = {pod.labels.get("jobset.sigs.k8s.io/restart-attempt", "") for pod in pods}
    if count := max((int(attempt[:9]) for attempt in attempts if attempt.isdecimal()), default=0):
        yield f"The JobSet has restarted {format_count(count, 'time')} after a failure."


def _get_failure_time(pod: Pod) -> float | None:
    return (pod.exits[-1].termination.finished_at if pod.exits else None) or pod.failed_at or pod.created


def _iter_failed_pod_warnings(
    subject: ObjectId, pods: Sequence[Pod], inventory: Inventory, now: float
) -> Iterator[str]:
    """Yields one line. A Job's status counts the failed pods that were deleted too, and applies at any age."""
    records = {owner: inventory.get_record(owner) for owner in (subject, *inventory.list_descendants(subject))}
    jobs = [
        record
        for owner, record in records.items()
        if isinstance(record, Job) and (owner == subject or is_recent(record.finished_at, now))
    ]
    job_names = {job.name for job in jobs}
    failed_pods = [
        pod
        for pod in pods
        if pod.phase == "Failed" and pod is not records[subject]
        if is_recent(_get_failure_time(pod), now) or (pod.owner and pod.owner.name in job_names)
    ]
    failed_count = max(sum(job.failed for job in jobs), len(failed_pods))
    disrupted_names = {run.pod_name for run in list_disrupted_runs(subject, inventory, now)} if failed_count else set()
    # Preemptions and evictions have a line of their own.
    if failed_count <= len(disrupted_names) and all(pod.name in disrupted_names for pod in failed_pods):
        return
    line = f"{failed_count:,} of its pods {'has' if failed_count == 1 else 'have'} failed."
    if latest := max(failed_pods, key=lambda pod: _get_failure_time(pod) or 0, default=None):
        reason = f" ({latest.reason})" if latest.reason else ""
        container_exit = f", which exited with {_format_exit(latest.exits[-1], now)}" if latest.exits else ""
        line += f" The latest is {latest.name}{reason}{container_exit}."
    yield line


def may_hold_gpus(pod: Pod) -> bool:
    """Returns whether `pod` is on a node, is unfinished, and requests GPUs or has a resource claim."""
    requests_devices = count_gpu_devices(pod.spec.requests) or pod.spec.constraints.resource_claims
    return bool(pod.node and not pod.is_finished and requests_devices)


def find_unrequested_resource(pod: Pod, node: Node) -> str | None:
    """Returns the GPU resource for which a taint reserves `node`, if `pod` runs there and requests no GPU."""
    is_agent = is_node_daemon(pod)
    if is_agent or pod.is_finished or may_hold_gpus(pod) or parse_gpu_fraction(pod):
        return None
    keys = (taint.key for taint in node.taints if taint.effect != "PreferNoSchedule")
    return next((key for key in keys if is_gpu_device(key) and node.allocatable.get(key)), None)


def _iter_missing_request_warnings(pods: Sequence[Pod], snapshot: Snapshot) -> Iterator[str]:
    """Yields one line if none of `pods` requests a GPU, and one runs on a node that is reserved for GPU work."""
    nodes = snapshot.objects(NODES)
    if nodes is None or any(may_hold_gpus(pod) or count_pod_dra_gpus(snapshot, pod) for pod in pods):
        return
    for pod in pods:
        if (node := nodes.get("", pod.node)) and (resource := find_unrequested_resource(pod, node)):
            yield (
                f"Pod {pod.name} runs on the GPU node {pod.node} but requests no GPU, so none is allocated to it. "
                f"If it needs one, add {resource} to its resources.limits."
            )
            return


def _is_gpu_fault(finding: Finding) -> bool:
    has_lost_gpus = bool(finding.unavailable_gpus) or find_stage(finding.cause.collector) is Stage.DRIVER
    return has_lost_gpus and finding.effective_outlook is not Outlook.DELIBERATE


def _list_gpu_warnings(pods: Sequence[Pod], result: DoctorResult) -> list[str]:
    nodes = result.inventory.snapshot.objects(NODES)
    # The findings are ranked, and the first for a node is kept.
    node_names = {pod.node for pod in pods if pod.node}
    on_nodes = [finding for finding in result.diagnosis.findings if finding.node in node_names] if node_names else []
    faults = {finding.node: finding for finding in reversed(on_nodes) if _is_gpu_fault(finding)}
    lines_by_node: dict[str, str] = {}
    for pod in sorted(pods, key=lambda pod: not pod.unhealthy_devices):
        node = nodes.get("", pod.node) if nodes else None
        if pod.node in lines_by_node or pod.is_finished:
            continue
        if pod.unhealthy_devices:
            lines_by_node[pod.node] = (
                f"The kubelet on {pod.node} reports {format_count(len(pod.unhealthy_devices), 'device')} of pod "
                f"{pod.name} as unhealthy: {format_list(sorted(set(pod.unhealthy_devices)))}."
            )
        elif not may_hold_gpus(pod):
            continue
        elif finding := faults.get(pod.node):
            qualifier = "suspected " if finding.suspected else ""
            lines_by_node[pod.node] = (
                f"Pod {pod.name} may be using an unhealthy GPU. Its node, {pod.node}, has the {qualifier}finding "
                f"{finding.cause.name}. {finding.summary}"
            )
        elif node and (gpus := count_node_gpus(node)).allocatable < gpus.installed:
            lines_by_node[pod.node] = (
                f"Pod {pod.name} may be using an unhealthy GPU. Only {gpus.allocatable:g} of the {gpus.installed:g} "
                f"GPUs of its node, {pod.node}, are allocatable."
            )
    lines = list(lines_by_node.values())[:_MAX_GPU_WARNINGS]
    if other_nodes := list(lines_by_node)[_MAX_GPU_WARNINGS:]:
        lines.append(f"It also runs on other nodes with unhealthy GPUs: {format_list(other_nodes)}.")
    return lines


def list_scalers(subject: ObjectId, inventory: Inventory) -> list[Scaler]:
    """Returns the KEDA scalers that are `subject`, or that scale it or one of its descendants."""
    references = {object_id.reference for object_id in (subject, *inventory.list_descendants(subject))}
    return sorted(
        (
            scaler
            for scaler in iter_scalers(inventory.snapshot)
            if not references.isdisjoint((scaler.reference, scaler.workload.format_reference(scaler.namespace)))
        ),
        key=lambda scaler: scaler.key,
    )


def _iter_scaler_warnings(scaler: Scaler, inventory: Inventory) -> Iterator[str]:
    if scaler.is_paused:
        yield f"{scaler.kind} {scaler.name} is paused, so demand does not change the number of pods."
        return
    results = inventory.snapshot.get_latest(QUERY_RESULTS)
    unchecked = [
        trigger
        for trigger in scaler.triggers
        if trigger.query and not (results and get_trigger_result(scaler, trigger, results).answer)
    ]
    if not unchecked:
        return
    trigger = unchecked[0]
    if not trigger.is_reproducible or trigger.has_custom_auth:
        reason = "gpustall cannot send the request that KEDA sends."
    elif results is None or results.source.state is SourceState.NOT_CONFIGURED:
        reason = "To run it on a live cluster, pass --keda.prometheus-url with the trigger's server."
    else:
        reason = "--keda.prometheus-url is another server, or gave no usable result."
    yield f"The query of {scaler.kind} {scaler.name} was not checked, so it may not follow demand. {reason}"
