"""The text of the problems about a workload's GPUs."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from gpustall.analysis.gpu_activity import HeldGpu, sum_gpus
from gpustall.collectors.activity import causes, metrics, remedies
from gpustall.collectors.activity.hangs import Hang
from gpustall.collectors.activity.workloads import WorkloadKey, WorkType
from gpustall.collectors.activity.xids import format_xid_reference, is_hardware_xid
from gpustall.core.text import format_count, format_duration, format_list
from gpustall.domain.findings import Cause, Outlook, Severity
from gpustall.domain.gpu_activity import Device, GpuMeasurement, GpuState
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.problems import Problem
from gpustall.domain.slurm_cluster import format_job_reference, format_node_reference

_INDEX_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
)
_NOT_PROFILED = "There are no profiling metrics, so work between two samples of utilisation would not be seen."


class WorkloadGpus(NamedTuple):
    """The GPUs of a workload, or of those of its pods that work together."""

    key: WorkloadKey
    work_type: WorkType
    measurement: GpuMeasurement
    gpus: Sequence[HeldGpu]
    unmeasured_gpus: float
    # Members of its gangs that do not run.
    absent_pods: Sequence[Pod]
    # The Slinky workers in which a Slurm job runs.
    worker_keys: Collection[ObjectKey] = ()


def format_device(device: Device) -> str:
    mig_instance = f"MIG instance {device.mig_instance} of " if device.mig_instance else ""
    return f"{mig_instance}GPU {device.index or device.uuid}"


def format_gibibytes(byte_count: float) -> str:
    return f"{byte_count / 2**30:,.1f} GiB"


def _format_devices(gpus: Sequence[HeldGpu]) -> str:
    return format_count(len(gpus), "MIG instance" if all(gpu.reading.device.mig_instance for gpu in gpus) else "GPU")


def _format_indexes(devices: Sequence[Device]) -> str:
    indexes = list(dict.fromkeys(device.index for device in devices))
    is_range = len(indexes) > 2 and indexes == [str(index) for index in range(len(indexes))]
    return f"0-{indexes[-1]}" if is_range else ",".join(indexes)


def _format_locations(gpus: Sequence[HeldGpu], limit: int = 5) -> str:
    """Returns a phrase such as "pod train-2 (index 2) on node gpu-07, GPU 3", for each pod or node of `gpus`."""
    devices: dict[str, list[Device]] = {}
    for gpu in gpus:
        location = f"node {gpu.node}"
        if pod := gpu.pod:
            index = next((pod.labels[label] for label in _INDEX_LABELS if pod.labels.get(label, "").isdecimal()), "")
            location = f"pod {pod.name}{index and f' (index {index})'} on {location}"
        devices.setdefault(location, []).append(gpu.reading.device)
    return format_list(
        (
            f"{format_device(group[0])} of {location}"
            if len(group) == 1
            else f"GPUs {_format_indexes(group)} of {location}"
            for location, group in devices.items()
        ),
        limit,
    )


def _format_age(workload: WorkloadGpus, gpus: Sequence[HeldGpu]) -> str:
    latest = max(gpus, key=lambda gpu: gpu.since)
    history = latest.reading.history
    is_exact = history is not None and (history.is_start_known or latest.since > history.stalled_since)
    return f"{'' if is_exact else 'at least '}{format_duration(workload.measurement.time - latest.since)}"


def _iter_coverage_evidence(workload: WorkloadGpus, gpus: Sequence[HeldGpu]) -> Iterator[str]:
    if not all(gpu.reading.is_profiled for gpu in gpus):
        yield _NOT_PROFILED
    unknown_gpus = sum_gpus(gpu for gpu in workload.gpus if gpu.state is GpuState.UNKNOWN)
    if unchecked_gpus := round(workload.unmeasured_gpus + unknown_gpus, 2):
        yield f"{unchecked_gpus:g} more of its GPUs could not be checked."
    if workload.absent_pods:
        yield f"Pods of the same gang do not run: {format_list(pod.name for pod in workload.absent_pods)}."


def _build_fields(workload: WorkloadGpus, cause: Cause, gpus: Sequence[HeldGpu]) -> dict[str, Any]:
    """Returns the fields that locate a problem about `gpus`, the main one first."""
    key = workload.key
    references = list(dict.fromkeys(PODS.reference(gpu.pod) for gpu in gpus if gpu.pod))
    return {
        "cause": cause,
        "since": max(gpu.since for gpu in gpus),
        "namespace": key.namespace,
        **key.workload.labels,
        "id_scope": (key.namespace, key.workload.name, key.workload.type, "", "", key.subject),
        "subject": key.subject,
        "count": len(references) or 1,
        "objects": references or [format_job_reference(key.workload.name)],
        "related_nodes": frozenset(gpu.node for gpu in gpus),
    }


def _get_holder_reference(workload: WorkloadGpus, gpu: HeldGpu) -> str:
    """Returns the reference by which the accounting knows the GPU. A Slurm job's can be a Slinky worker's."""
    holder = gpu.reading.holder
    if gpu.pod or (holder.namespace, holder.pod) in workload.worker_keys:
        return f"{PODS.kind}/{holder.namespace}/{holder.pod}"
    # Slurm names a node by its short host name.
    return format_node_reference(gpu.node.partition(".")[0])


def _build_loss_fields(workload: WorkloadGpus, cause: Cause, gpus: Sequence[HeldGpu]) -> dict[str, Any]:
    key = workload.key
    inactive_gpus: Counter[str] = Counter()
    for gpu in gpus:
        inactive_gpus.update({_get_holder_reference(workload, gpu): gpu.gpus})
    sample = metrics.IDLE_GPUS.sample(sum_gpus(gpus), namespace=key.namespace, cause=cause.name, **key.workload.labels)
    return _build_fields(workload, cause, gpus) | {"inactive_gpus": frozendict(inactive_gpus), "series": [sample]}


def _list_absent_references(workload: WorkloadGpus) -> frozenset[str]:
    return frozenset(map(PODS.reference, workload.absent_pods))


def build_idle_problem(workload: WorkloadGpus, idle: Sequence[HeldGpu]) -> Problem:
    title, age = workload.key.title, _format_age(workload, idle)
    memory_bytes = sum(gpu.reading.memory_bytes or 0 for gpu in idle if not gpu.is_unused)
    is_unused = all(gpu.is_unused for gpu in idle)
    if any(gpu.state is not GpuState.UNKNOWN and not gpu.is_idle for gpu in workload.gpus):
        cause = causes.GPUS_PARTLY_IDLE
        summary = f"{title} has not used {len(idle):,} of its {_format_devices(workload.gpus)} for {age}."
    elif is_unused:
        cause = causes.GPU_UNUSED
        summary = f"{title} holds {_format_devices(idle)} with no memory in use and no activity for {age}."
    else:
        cause = causes.GPU_IDLE
        summary = f"{title} holds {_format_devices(idle)} with no activity for {age}."
    evidence = [f"Idle: {_format_locations(idle)}."]
    if memory_bytes:
        evidence.append(f"Its processes have {format_gibibytes(memory_bytes)} of memory there.")
    may_be_waiting = workload.work_type in (WorkType.SERVER, WorkType.TASK_POOL) and not is_unused
    if may_be_waiting:
        evidence.append("It is a server, and may be waiting for requests.")
    return Problem(
        **_build_loss_fields(workload, cause, idle),
        severity=Severity.INFO,
        summary=summary,
        evidence=[*evidence, *_iter_coverage_evidence(workload, [gpu for gpu in idle if not gpu.is_unused])],
        steps=remedies.list_idle_steps(workload.key, idle[0], cause, workload.work_type),
        suspected=may_be_waiting or not all(gpu.is_unused or gpu.reading.is_profiled for gpu in idle),
        blames=_list_absent_references(workload),
    )


def build_spinning_problem(workload: WorkloadGpus, spinning: Sequence[HeldGpu]) -> Problem:
    return Problem(
        **_build_fields(workload, causes.UNKNOWN, spinning),
        severity=Severity.INFO,
        summary=f"{_format_devices(spinning)} of {workload.key.title} {'has' if len(spinning) == 1 else 'have'} been "
        f"fully busy with no memory activity for {_format_age(workload, spinning)}.",
        evidence=[
            f"Busy: {_format_locations(spinning)}.",
            "A hang, a long kernel and a server that polls for requests all look like this.",
            *_iter_coverage_evidence(workload, spinning),
        ],
        steps=remedies.list_hang_steps(workload.key, spinning[0]),
        suspected=True,
    )


def _describe_ranks(hang: Hang) -> Iterator[str]:
    for gpus, state in (
        (hang.spinning, "Fully busy with no memory activity, as when a collective waits for a peer"),
        (hang.stopped, "No activity, with memory still in use"),
        (hang.exited, "Active earlier, and now without a process"),
    ):
        if gpus:
            yield f"{state}: {_format_locations(gpus)}."


def _describe_difference(hang: Hang) -> str:
    verb = "have" if hang.differing[1:] else "has"
    if hang.differing is hang.exited:
        return f"{verb} no process"
    return f"{verb} stopped" if hang.differing is hang.stopped else f"{verb} kept spinning"


def build_hang_problem(workload: WorkloadGpus, hang: Hang) -> Problem:
    ranks, measurement = hang.ranks, workload.measurement
    stalled = [gpu for gpu in workload.gpus if gpu.state.is_stalled]
    # The first object is the one to inspect.
    ordered = list({gpu.reading.device: gpu for gpu in (*hang.differing, *ranks, *stalled)}.values())
    state = "stopped" if not hang.spinning else "spun" if len(hang.spinning) == len(ranks) else "spun or stopped"
    summary = (
        f"{workload.key.title} may be hung: its {f'{_format_devices(ranks)} have' if ranks[1:] else 'GPU has'} "
        f"{state} for {_format_age(workload, ranks)}{'' if hang.was_active else ', without any work before that'}."
    )
    if hang.differing:
        summary += f" Unlike its peers, {_format_locations(hang.differing, 2)} {_describe_difference(hang)}."
    evidence = list(_describe_ranks(hang))
    if not hang.spinning:
        evidence.append("A long phase on the CPU, or a wait for data, looks the same.")
    elif not hang.differing:
        evidence.append("No rank differs from the others." if ranks[1:] else "One long kernel looks the same.")
    devices = {(gpu.reading.device.node, gpu.reading.device.index) for gpu in workload.gpus}
    xid_references = {
        format_xid_reference(event)
        for event in measurement.xid_events
        if is_hardware_xid(event.code) and (event.device.node, event.device.index) in devices
        if abs(event.time - hang.since) <= measurement.hang_window
    }
    differing_nodes = {gpu.node for gpu in hang.differing}
    # A single process that has stopped for minutes can be in a phase that ends.
    is_stuck = bool(hang.spinning or ranks[1:] or ranks[0].is_idle)
    fields = _build_loss_fields(workload, causes.HANG_SUSPECTED, ordered)
    fields["since"] = hang.since
    return Problem(
        **fields,
        severity=Severity.WARNING,
        outlook=Outlook.STUCK if is_stuck else Outlook.UNKNOWN,
        summary=summary,
        node=differing_nodes.pop() if len(differing_nodes) == 1 else "",
        evidence=[*evidence, *_iter_coverage_evidence(workload, ranks)],
        steps=remedies.list_hang_steps(workload.key, ordered[0]),
        suspected=True,
        blames=_list_absent_references(workload) | xid_references,
    )
