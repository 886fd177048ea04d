"""Attributes measured GPU activity to the pods and Slurm jobs that hold the GPUs."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from gpustall.analysis.gpus import count_gpu_devices, count_pod_gpus, is_time_sliced
from gpustall.analysis.idle_pods import get_idle_state
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.gpu_activity import GPU_ACTIVITY, GpuActivity, GpuMeasurement, GpuReading, GpuState
from gpustall.domain.nodes import NODES
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot

EXEMPTION_ANNOTATION = "gpustall/allow-idle"
# Without a process, NVIDIA's GPUs report 0 and AMD's about 285 MiB.
_UNUSED_THRESHOLD_BYTES = 320 * 2**20
# Without a Node, the size of a Slurm job's MIG instance is unknown. This is the smallest.
_MIG_INSTANCE_GPUS = 1 / 7


class Unmeasured(StrEnum):
    """Why nothing is known about some GPUs of a holder."""

    NO_METRICS = "no_metrics"
    # The device's values belong to no single holder.
    SHARED = "shared"


class HeldGpu(NamedTuple):
    """A device's reading, limited to its holder's current run."""

    reading: GpuReading
    # None for a Slurm job.
    pod: Pod | None
    node: str
    # Physical GPUs.
    gpus: float
    state: GpuState
    is_idle: bool
    # For a stalled device, the time from which the stall is proven.
    since: float
    # Whether this run did sustained work on it. None if the series do not reach back far enough to tell.
    was_active: bool | None

    @property
    def is_unused(self) -> bool:
        return self.reading.memory_bytes is not None and self.reading.memory_bytes <= _UNUSED_THRESHOLD_BYTES


class HolderActivity(NamedTuple):
    measured: Sequence[HeldGpu] = ()
    unmeasured_gpus: float = 0.0
    reason: Unmeasured = Unmeasured.NO_METRICS

    @property
    def has_gpus(self) -> bool:
        return bool(self.measured or self.unmeasured_gpus)


class IdleGpus(NamedTuple):
    """GPUs that have done nothing for the whole idle window, and for at least `seconds`."""

    gpus: float
    seconds: float


def is_exempt(pod: Pod) -> bool:
    return pod.annotations.get(EXEMPTION_ANNOTATION, "").lower() == "true"


def is_slurm_worker(pod: Pod) -> bool:
    """Returns whether `pod` holds its GPUs on behalf of Slurm, for which an idle GPU is a free one."""
    return pod.owner is not None and pod.owner.kind == "NodeSet"


def is_running(pod: Pod) -> bool:
    """Returns whether the containers of `pod` run. The GPUs of any other pod are `startup`'s to report."""
    return pod.phase == "Running" and pod.deleted is None and get_idle_state(pod) is None


def get_run_start(pod: Pod) -> float:
    """Returns when the current run of the pod's containers began. A pod's name can have had earlier runs."""
    restart_times = (
        container_exit.termination.finished_at or 0
        for container_exit in pod.exits
        if container_exit.is_previous and not container_exit.is_sidecar
    )
    return max([pod.started or pod.scheduled_at or pod.created or math.inf, *restart_times])


def measure_pod(snapshot: Snapshot, activity: GpuActivity, pod: Pod) -> HolderActivity:
    """Returns the activity of the GPUs that `pod` holds. It reads nodes, and DRA's kinds unless it requests GPUs."""
    nodes = snapshot.objects(NODES)
    node = nodes.get("", pod.node) if nodes else None
    gpus = count_pod_gpus(pod, node) or count_pod_dra_gpus(snapshot, pod)
    # The exporter's host name need not be a Node's. If it is another Node's, the series are of another pod.
    readings = [
        reading
        for reading in activity.by_pod.get(pod.key, ())
        if reading.device.node == pod.node or not (nodes and nodes.get("", reading.device.node))
    ]
    if not gpus:
        return HolderActivity()
    if is_time_sliced(pod, node) or any(_has_other_pod(snapshot, activity, reading) for reading in readings):
        return HolderActivity((), gpus, Unmeasured.SHARED)
    readings = list({reading.device: reading for reading in readings}.values())
    is_mig = any(reading.device.mig_instance for reading in readings)
    device_gpus = gpus / (count_gpu_devices(pod.spec.requests) or len(readings)) if is_mig else 1.0
    unmeasured_gpus = round(gpus - device_gpus * len(readings), 5)
    if unmeasured_gpus < 0:
        return HolderActivity((), gpus, Unmeasured.SHARED)
    measured = [_build_held_gpu(activity.measurement, reading, pod, device_gpus) for reading in readings]
    return HolderActivity(measured, unmeasured_gpus)


def measure_job(activity: GpuActivity, job: str) -> HolderActivity:
    """Returns the activity of the GPUs that the exporter maps to the Slurm job with the id `job`."""
    measured, shared_gpus = [], 0.0
    for device, reading in {reading.device: reading for reading in activity.by_job.get(job, ())}.items():
        gpus = _MIG_INSTANCE_GPUS if device.mig_instance else 1.0
        if len(jobs := {other.holder.job for other in activity.by_device[device]} - {""}) > 1:
            shared_gpus += gpus / len(jobs)
        else:
            measured.append(_build_held_gpu(activity.measurement, reading, None, gpus))
    return HolderActivity(measured, shared_gpus, Unmeasured.SHARED)


def _has_other_pod(snapshot: Snapshot, activity: GpuActivity, reading: GpuReading) -> bool:
    """Returns whether the exporter names another unfinished GPU pod for the device of `reading`."""
    if reading.holder.is_virtual:
        return True
    if len(readings := activity.by_device[reading.device]) == 1 or (pods := snapshot.objects(PODS)) is None:
        return False
    named_pods = (pods.get(*key) for key in {(other.holder.namespace, other.holder.pod) for other in readings})
    return sum(bool(pod and not pod.is_finished and count_gpu_devices(pod.spec.requests)) for pod in named_pods) > 1


def _build_held_gpu(measurement: GpuMeasurement, reading: GpuReading, pod: Pod | None, gpus: float) -> HeldGpu:
    run_start = get_run_start(pod) if pod else -math.inf
    # Time in init containers and before a start-up probe passes is not idle time.
    ready_time = max(run_start, pod.ready_since or 0) if pod else run_start
    run_seconds, history = measurement.time - ready_time, reading.history
    state = reading.state if run_seconds >= measurement.hang_window else GpuState.UNKNOWN
    is_idle = reading.is_idle and run_seconds >= measurement.idle_window
    since = measurement.time - (measurement.idle_window if reading.is_idle else measurement.hang_window)
    was_active = None
    if history:
        since = min(since, history.stalled_since)
        if history.active_after is not None:
            was_active = history.active_after >= run_start
        elif history.measured_since <= run_start + measurement.hang_window / 2:
            was_active = False
    node = pod.node if pod else reading.device.node
    return HeldGpu(reading, pod, node, gpus, state, is_idle, max(since, ready_time), was_active)


def sum_gpus(held_gpus: Iterable[HeldGpu]) -> float:
    return round(sum(gpu.gpus for gpu in held_gpus), 6)


def find_idle_gpus(snapshot: Snapshot, pod: Pod) -> IdleGpus | None:
    """Returns the idle GPUs of `pod`. Returns None if it has none, if that is unknown, or if the pod is exempt.

    It is detail for another collector's finding: an outage of Prometheus does not affect that finding's lifetime.
    """
    activity = snapshot.get_detail(GPU_ACTIVITY)
    if activity is None or not any(reading.is_idle for reading in activity.by_pod.get(pod.key, ())):
        return None
    if not is_running(pod) or is_exempt(pod) or is_slurm_worker(pod):
        return None
    idle = [gpu for gpu in measure_pod(snapshot, activity, pod).measured if gpu.is_idle]
    return IdleGpus(sum_gpus(idle), activity.measurement.time - max(gpu.since for gpu in idle)) if idle else None
