"""Builds the problem of one node or one workload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpustall.analysis.failure_sequences import MIN_CONSECUTIVE_FAILURES
from gpustall.analysis.gpus import count_gpu_devices, count_pod_gpus
from gpustall.analysis.node_health import list_pressure_types
from gpustall.analysis.termination_messages import describe_termination_error
from gpustall.collectors.startup import causes, metrics
from gpustall.collectors.startup.attribution import StartupProblemKey, StuckPod
from gpustall.collectors.startup.context import ProblemContext, get_example_rank, may_be_working
from gpustall.collectors.startup.errors import StartupErrorInfo
from gpustall.collectors.startup.links import DRIVER_FAILURE
from gpustall.collectors.startup.remedies import build_startup_steps
from gpustall.core.metrics import Sample
from gpustall.core.text import command, format_count, format_gpu_count, format_list
from gpustall.domain.findings import Outlook, Severity, Step, list_references
from gpustall.domain.nodesets import get_nodeset_key
from gpustall.domain.pods import PODS, Pod, is_node_daemon
from gpustall.domain.problems import Problem
from gpustall.domain.timer import GraceState
from gpustall.domain.workloads import Workload

_MAX_LISTED_NAMES = 3
# The summary's predicate, in singular and plural. The default is "cannot start".
_STATES = {
    **dict.fromkeys(causes.TERMINATING_CAUSES, ("is stuck Terminating", "are stuck Terminating")),
    **dict.fromkeys(
        (causes.CRASH_LOOP, causes.PROBE_KILLS, causes.OUT_OF_MEMORY, causes.SANDBOX_RESTARTED),
        ("is failing", "are failing"),
    ),
    **dict.fromkeys(
        (causes.IMAGE_PULLING, causes.INIT_RUNNING, causes.UNKNOWN), ("has not started", "have not started")
    ),
    causes.NOT_READY: ("is not Ready", "are not Ready"),
    causes.NODE_LOST: ("is stranded", "are stranded"),
    causes.EVICTED_REPEATEDLY: ("was evicted", "were evicted"),
}


def build_startup_problem(
    group_key: StartupProblemKey, group: Sequence[StuckPod], context: ProblemContext, states: Sequence[GraceState]
) -> Problem:
    """Returns the problem of `group`. `states` has the GraceState of each of its pods, in the same order."""
    confirmed = [stuck for stuck, state in zip(group, states, strict=True) if state is not GraceState.SUSPECTED]
    idle_keys = {stuck.pod.key for stuck, state in zip(group, states, strict=True) if not may_be_working(stuck, state)}
    # The engine withholds these series, unless the pods have replaced others whose failure it had confirmed.
    series_pods = confirmed or group
    group = sorted(group, key=get_example_rank)
    first, cause = group[0], group[0].failure.error.cause
    workloads = {(stuck.pod.namespace, stuck.workload) for stuck in group}
    namespace, workload = next(iter(workloads)) if len(workloads) == 1 else ("", Workload())
    members = [pod for gang_members in context.members.values() for pod in gang_members]
    pods = [stuck.pod for stuck in group]
    idle_pods = [pod for pod in pods if pod.key in idle_keys]
    dependencies = [PODS.reference(context.blocking_pod)] if context.blocking_pod else []
    node = context.nodes.get(group_key.node)
    if node and (not node.ready or (cause is causes.NODE_DISK_FULL and "DiskPressure" in list_pressure_types(node))):
        dependencies.append(f"Node//{group_key.node}")
    is_critical = _count_failing_workloads(group_key, series_pods) > 1
    owners = {f"{owner.kind}/{namespace}/{owner.name}" for namespace, owner in workloads if owner.name}
    explained = {*map(PODS.reference, members), *context.unoffered_device_keys}
    if cause is causes.GPU_RUNTIME_FAILED and first.failure.error.variant in ("driver", "mismatch"):
        explained.add(DRIVER_FAILURE)
    headline = _format_headline(group_key, group, workload, is_confirmed=bool(confirmed))
    return Problem(
        cause=cause,
        severity=Severity.CRITICAL if is_critical else Severity.WARNING,
        outlook=_get_outlook(first.failure.error, is_confirmed=bool(confirmed)),
        summary=f"{headline}: {first.failure.clause}.{_describe_idle_gpus(pods, members, context)}",
        since=min((stuck.failure.start_time for stuck in group if stuck.failure.start_time), default=None),
        namespace=namespace,
        workload=workload.name,
        workload_type=workload.type,
        node=group_key.node,
        node_scoped=bool(group_key.node),
        subject=group_key.subject,
        count=len(group),
        objects=[
            *list_references(PODS, pods),
            *sorted(owners),
            *([f"Node//{group_key.node}"] if group_key.node else []),
        ],
        evidence=list(_iter_evidence(group_key, group, context)),
        workload_text=first.failure.workload_text,
        steps=_build_steps(first, context),
        grace=max(states),
        related_workloads=frozenset((namespace, owner.name) for namespace, owner in workloads),
        related_nodes=frozenset(pod.node for pod in pods),
        blames=frozenset(dependencies),
        explains=frozenset(explained),
        idle_pods=[*idle_pods, *members],
        series=list(_iter_samples(group_key, series_pods, context)),
    )


def _build_steps(stuck: StuckPod, context: ProblemContext) -> list[Step]:
    """Returns the remedy. It includes the command that shows the workload's own text, which `serve` omits."""
    steps = build_startup_steps(stuck, context)
    describe = command("kubectl describe pod --namespace={} {}", *stuck.pod.key)
    if stuck.failure.workload_text and all(step.command != describe for step in steps):
        steps.insert(1, Step("Read its termination message, and the output of its probes and hooks.", describe))
    return steps


def _get_outlook(error: StartupErrorInfo, *, is_confirmed: bool) -> Outlook:
    if (
        error.cause in (*causes.SLOW_START_CAUSES, causes.UNKNOWN, causes.IMAGE_RATE_LIMITED)
        or error.variant == "layer"
    ):
        return Outlook.UNKNOWN
    return Outlook.STUCK if is_confirmed or error.is_permanent else Outlook.UNKNOWN


def _format_headline(
    group_key: StartupProblemKey, group: Sequence[StuckPod], workload: Workload, *, is_confirmed: bool
) -> str:
    pod, role, cause = group[0].pod, group[0].role, group[0].failure.error.cause
    is_limit_too_low = cause is causes.OUT_OF_MEMORY and group[0].failure.error.variant != "killed"
    state = "cannot start" if is_limit_too_low or cause not in _STATES else _STATES[cause][len(group) > 1]
    state = state if is_confirmed else state.replace("stuck", "still")
    node_suffix = f" on node {group_key.node}" if group_key.node else ""
    if len(group) == 1:
        subject = f"The {role} pod" if role else "Pod"
        return f"{subject} {_format_pod_name(pod)} {state}{node_suffix}"
    pods = format_count(len(group), "pod")
    if role and group_key.node and all(stuck.role is role for stuck in group):
        return f"{pods} of the GPU {role} {state}{node_suffix}"
    if workload.name:
        return f"{pods} of {workload.kind} {pod.namespace}/{workload.name} {state}{node_suffix}"
    if group_key.node and (owners := len({stuck.owner for stuck in group})) > 1:
        return f"{pods} of {owners} workloads {state}{node_suffix}"
    return f"{pods} in namespace {pod.namespace} {state}{node_suffix}"


def _sum_allocated_gpus(pods: Sequence[Pod], context: ProblemContext) -> float:
    active_pods = (pod for pod in pods if not pod.is_finished)
    return sum(
        count_pod_gpus(pod, context.nodes.get(pod.node)) + context.claimed_gpus.get(pod.key, 0) for pod in active_pods
    )


def _describe_idle_gpus(pods: Sequence[Pod], members: Sequence[Pod], context: ProblemContext) -> str:
    own_gpus, member_gpus = _sum_allocated_gpus(pods, context), _sum_allocated_gpus(members, context)
    if member_gpus:
        members_text = format_count(len(members), "other member")
        return f" With the {members_text} of the gang, that leaves {format_gpu_count(own_gpus + member_gpus)} idle."
    return f" {'It holds' if len(pods) == 1 else 'They hold'} {format_gpu_count(own_gpus)}." if own_gpus else ""


def _format_pod_name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"


def _iter_evidence(group_key: StartupProblemKey, group: Sequence[StuckPod], context: ProblemContext) -> Iterator[str]:
    first = group[0]
    yield from first.failure.evidence
    if first.failure.workload_text and first.failure.container:
        yield from describe_termination_error(first.failure.container)
    pods_by_clause = {
        stuck.failure.clause: stuck.pod for stuck in reversed(group) if stuck.failure.error != first.failure.error
    }
    for clause, pod in sorted(pods_by_clause.items())[:_MAX_LISTED_NAMES]:
        yield f"Pod {_format_pod_name(pod)}: {clause}."
    names = sorted({f"{stuck.pod.namespace}/{stuck.workload.name or stuck.pod.name}" for stuck in group})
    nodes = sorted({stuck.pod.node for stuck in group})
    if group_key.node and len(names) > 1:
        yield f"Affected on this node: {format_list(names, _MAX_LISTED_NAMES)}."
    if not group_key.node and first.failure.error.cause is not causes.TERMINATING_FINALIZER:
        yield (
            f"Node: {nodes[0]}."
            if len(nodes) == 1
            else f"This happens on {len(nodes):,} nodes: {format_list(nodes, _MAX_LISTED_NAMES)}."
        )
    if (peer := context.peer) and first.failure.error.cause not in causes.TERMINATING_CAUSES:
        yield f"Pod {peer.name}, from the same template, {'succeeded' if peer.is_finished else 'runs'} on {peer.node}."
    if blocking_pod := context.blocking_pod:
        yield f"This follows from pod {_format_pod_name(blocking_pod)}, which is not running either."
    if pulling_pod := context.pulling_pod:
        yield (
            f"By default a node pulls one image at a time, and pod {_format_pod_name(pulling_pod)} began its pull "
            f"earlier."
        )
    if first.pod.is_finished and first.pod.deleted is not None and _has_stable_name(first.pod):
        yield "Its controller cannot create the replacement while this pod exists."


def _has_stable_name(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind in ("StatefulSet", "NodeSet")


def _count_failing_workloads(group_key: StartupProblemKey, group: Sequence[StuckPod]) -> int:
    if not group_key.node or group[0].failure.error.cause not in causes.NODE_CAUSES:
        return 0
    return len({stuck.owner for stuck in group if not is_node_daemon(stuck.pod) and not stuck.role})


def _is_blocking(stuck: StuckPod, group: Sequence[StuckPod], context: ProblemContext) -> bool:
    pod = stuck.pod
    # A Job that has finished holds no GPUs, but a node that made it fail will fail other pods too.
    if stuck.failure.failed_at is not None and (
        len(group) < MIN_CONSECUTIVE_FAILURES or (stuck.is_job_finished and not context.is_node_fault)
    ):
        return False
    if pod.is_finished and pod.deleted is not None and not _has_stable_name(pod):
        return False
    has_devices = count_gpu_devices(pod.spec.requests) or (
        pod.failure_details and pod.failure_details.has_resource_claims
    )
    return bool(has_devices or get_nodeset_key(pod) or pod.key in context.gang_pod_keys)


def _iter_samples(group_key: StartupProblemKey, group: Sequence[StuckPod], context: ProblemContext) -> Iterator[Sample]:
    by_workload: defaultdict[tuple[str, Workload], list[StuckPod]] = defaultdict(list)
    for stuck in group:
        by_workload[stuck.pod.namespace, stuck.workload].append(stuck)
    # The alert for a gang's other members fires under the member that they wait for.
    is_effect = context.is_blocking_pod_confirmed and not group_key.node
    for (namespace, workload), workload_pods in by_workload.items():
        labels = {"namespace": namespace, **workload.labels, "node": group_key.node, "cause": group_key.cause}
        yield metrics.STUCK_PODS.sample(len(workload_pods), **labels)
        if not is_effect and (blocking_count := sum(_is_blocking(stuck, group, context) for stuck in workload_pods)):
            yield metrics.BLOCKING_PODS.sample(blocking_count, **labels)
        root_cause_pods = [stuck.pod for stuck in workload_pods if stuck.pod.key not in context.dependent_pod_keys]
        idle_pods = [idle_pod for pod in root_cause_pods for idle_pod in (pod, *context.members.get(pod.key, ()))]
        if gpus := _sum_allocated_gpus(idle_pods, context):
            yield metrics.IDLE_GPUS.sample(round(gpus, 6), **labels)
        if start_time := min(
            (stuck.failure.start_time for stuck in workload_pods if stuck.failure.start_time), default=None
        ):
            yield metrics.STUCK_SINCE.sample(start_time, **labels)
    if failing_count := _count_failing_workloads(group_key, group):
        yield metrics.FAILING_WORKLOADS.sample(failing_count, node=group_key.node, cause=group_key.cause)
