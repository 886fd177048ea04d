"""The problems of a node's GPUs: hardware Xids, and processes that belong to no workload."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpustall.analysis.gpu_activity import get_run_start, is_slurm_worker, measure_pod
from gpustall.analysis.gpus import count_node_gpus
from gpustall.collectors.activity import causes, metrics
from gpustall.collectors.activity.problems import format_device, format_gibibytes
from gpustall.collectors.activity.xids import HARDWARE_XIDS, XID_LOOKBACK_SECONDS, format_xid_reference, is_hardware_xid
from gpustall.core.clock import format_rfc3339
from gpustall.core.text import command, format_count, format_duration, format_list
from gpustall.domain.dra_gpus import count_node_dra_gpus
from gpustall.domain.findings import Outlook, Severity, Step
from gpustall.domain.gpu_activity import GpuActivity, GpuReading, XidEvent, format_gpu_reference
from gpustall.domain.nodes import NODES
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import NODE_STATES, format_job_reference, format_node_reference
from gpustall.domain.snapshot import Snapshot

# A job can fail this long before its Xid is seen: DCGM collects, Prometheus scrapes and the query steps.
_XID_DELAY_SECONDS = 180


def _find_node_reference(snapshot: Snapshot, name: str) -> str:
    nodes = snapshot.objects(NODES)
    is_slurm_node = nodes is None or (name in (snapshot.get_detail(NODE_STATES) or ()) and not nodes.get("", name))
    return format_node_reference(name) if is_slurm_node else f"{NODES.kind}//{name}"


def _iter_victims(snapshot: Snapshot, event: XidEvent) -> Iterator[str]:
    """Yields the holder of the GPU at the time of `event`, unless its pod has since run on without failing."""
    holder, pods = event.holder, snapshot.objects(PODS)
    if holder.job:
        yield format_job_reference(holder.job)
    if holder.pod:
        pod = pods.get(holder.namespace, holder.pod) if pods else None
        if (
            pod is None
            or pod.is_finished
            or pod.failure_details
            or get_run_start(pod) > event.time - _XID_DELAY_SECONDS
        ):
            yield f"{PODS.kind}/{holder.namespace}/{holder.pod}"


def iter_xid_problems(
    snapshot: Snapshot, activity: GpuActivity, hang_dependencies: Collection[str]
) -> Iterator[Problem]:
    """Yields an Xid older than XID_LOOKBACK_SECONDS only if its reference is in `hang_dependencies`."""
    by_gpu: defaultdict[str, list[XidEvent]] = defaultdict(list)
    for event in sorted(activity.measurement.xid_events, key=lambda event: (event.time, event.code)):
        is_recent = activity.measurement.time - event.time <= XID_LOOKBACK_SECONDS
        if (
            event.code in HARDWARE_XIDS
            and event.device.node
            and (is_recent or format_xid_reference(event) in hang_dependencies)
        ):
            by_gpu[format_xid_reference(event)].append(event)
    for reference, events in sorted(by_gpu.items()):
        yield _build_xid_problem(snapshot, reference, events)


def _build_xid_problem(snapshot: Snapshot, reference: str, events: Sequence[XidEvent]) -> Problem:
    # Of the most severe Xids, the first is the likely cause of the others.
    main = min(events, key=lambda event: HARDWARE_XIDS[event.code].action.severity.get_rank())
    node, xid = main.device.node, HARDWARE_XIDS[main.code]
    gpu = f"GPU {main.device.index}"
    node_reference = _find_node_reference(snapshot, node)
    steps = [Step(f"On {node}, read the driver's message.", command("journalctl -k --grep NVRM --no-pager"))]
    if xid.action.needs_drain:
        steps.append(
            Step("Keep new work off the node.", command("kubectl cordon {}", node))
            if node_reference.startswith(NODES.kind)
            else Step(
                "Keep new work off the node.",
                command("scontrol update NodeName={} State=DRAIN Reason={}", node, f"Xid {main.code}"),
            )
        )
        steps.append(Step(f"Once its work has ended or moved, {xid.action.value}."))
    victims = {victim for event in events if is_hardware_xid(event.code) for victim in _iter_victims(snapshot, event)}
    times = {event.code: event.time for event in events}
    return Problem(
        cause=causes.GPU_XID_ERROR,
        severity=xid.action.severity,
        outlook=Outlook.STUCK if xid.action.needs_drain else Outlook.UNKNOWN,
        summary=f"{gpu} of node {node} has reported Xid {main.code}: {xid.meaning}.",
        since=main.time,
        node=node,
        subject=gpu,
        objects=[node_reference],
        evidence=[
            *(f"Its Xid gauge changed to {code} at about {format_rfc3339(time)}." for code, time in times.items()),
            *([f"Its UUID is {main.device.uuid}."] if main.device.uuid else []),
            f"NVIDIA's action for Xid {main.code} is: {xid.action.value}.",
            "The gauge does not show whether the GPU has recovered since.",
        ],
        steps=steps,
        blames=frozenset([format_gpu_reference(main.device.uuid)] if main.device.uuid else []),
        explains=frozenset({reference, *victims}),
        series=[metrics.XID_GPUS.sample(node=node, xid=str(code)) for code in times],
    )


def find_leftovers(snapshot: Snapshot, activity: GpuActivity) -> dict[str, list[GpuReading]]:
    """Returns the devices that have had a process's memory and no holder for the hang window, by node."""
    pods = snapshot.objects(PODS)

    def is_unallocated(reading: GpuReading) -> bool:
        holder = reading.holder
        # A pod that requests no GPUs is the exporter. One that no longer exists may have been the holder.
        pod = pods.get(holder.namespace, holder.pod) if pods and holder.pod else None
        is_exporter = pod is not None and not pod.is_finished and not measure_pod(snapshot, activity, pod).has_gpus
        return not holder.job and (not holder.pod or is_exporter)

    by_node: defaultdict[str, list[GpuReading]] = defaultdict(list)
    for device, readings in activity.by_device.items():
        if all(reading.has_resident_memory and is_unallocated(reading) for reading in readings):
            by_node[device.node].append(readings[0])
    return by_node


def iter_leftover_problems(
    snapshot: Snapshot, activity: GpuActivity, pods_by_node: Mapping[str, Sequence[ObjectKey]]
) -> Iterator[Problem]:
    slurm_nodes = {reading.device.node for readings in activity.by_job.values() for reading in readings}
    slurm_states = (snapshot.get_detail(NODE_STATES) or {}) if slurm_nodes else {}
    for node, readings in sorted(find_leftovers(snapshot, activity).items()):
        if node in slurm_nodes or "IDLE" in slurm_states.get(node, ()):
            yield _build_leftover_problem(activity, format_node_reference(node), readings)
        elif node not in (snapshot.get_detail(NODE_STATES) or ()) and _is_every_holder_known(
            snapshot, activity, node, pods_by_node.get(node, ())
        ):
            yield _build_leftover_problem(activity, f"{NODES.kind}//{node}", readings)


def _is_every_holder_known(snapshot: Snapshot, activity: GpuActivity, name: str, pod_keys: Sequence[ObjectKey]) -> bool:
    """Returns whether the node's GPUs go to pods, and the exporter has labelled every GPU that a pod holds there."""
    nodes, pods = snapshot.objects(NODES), snapshot.objects(PODS)
    if not (nodes and pods and pods.covers("") and (node := nodes.get("", name))):
        return False
    if not (count_node_gpus(node).capacity or count_node_dra_gpus(snapshot, name)):
        return False
    node_pods = filter(None, (pods.get(*key) for key in pod_keys))
    return not any(is_slurm_worker(pod) or measure_pod(snapshot, activity, pod).unmeasured_gpus for pod in node_pods)


def _build_leftover_problem(activity: GpuActivity, node_reference: str, readings: Sequence[GpuReading]) -> Problem:
    readings = sorted(readings, key=lambda reading: reading.device)
    node, holder = readings[0].device.node, "pod" if node_reference.startswith(NODES.kind) else "Slurm job"
    inactive_count = sum(reading.state.is_stalled and not reading.device.mig_instance for reading in readings)
    usages = (f"{format_device(r.device)} ({format_gibibytes(r.memory_bytes or 0)}, {r.state})" for r in readings)
    return Problem(
        cause=causes.LEFTOVER_PROCESS,
        severity=Severity.WARNING,
        outlook=Outlook.UNKNOWN,
        summary=f"Node {node} has memory in use on {format_count(len(readings), 'GPU')} that no {holder} has held for "
        f"at least {format_duration(activity.measurement.hang_window)}.",
        node=node,
        node_scoped=True,
        objects=[node_reference],
        evidence=[f"In use: {format_list(usages, 8)}."],
        steps=[
            Step(f"On {node}, list the processes that have a GPU open.", "fuser -v /dev/nvidia[0-9]* /dev/kfd"),
            Step(
                "Find each one's owner in /proc/PID/cgroup before anyone ends it. It can be a service of the host, "
                "or work that uses a GPU without requesting one."
            ),
        ],
        inactive_gpus={node_reference: inactive_count} if inactive_count else {},
        series=[metrics.LEFTOVER_GPUS.sample(len(readings), node=node)],
    )
