"""Tells work that waits for GPUs which of their holders are idle, and for how long."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpustall.analysis.gpu_activity import IdleGpus, find_idle_gpus, measure_job, sum_gpus
from gpustall.core.text import format_duration, format_gpu_count, format_list
from gpustall.domain.gpu_activity import GPU_ACTIVITY, GpuActivity
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import Workload, WorkloadResolver


class IdleHolder(NamedTuple):
    pod: Pod
    workload: Workload
    idle: IdleGpus


class IdleHolders:
    """The pods that hold GPUs and leave some idle. Get it with `Snapshot.get_derived`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._activity: GpuActivity | None = None
        self._holders: Sequence[IdleHolder] = ()

    def list_holders(self) -> Sequence[IdleHolder]:
        """Returns the same object until the next measurement, so that it is a cheap cache input."""
        if (activity := self._snapshot.get_detail(GPU_ACTIVITY)) is not self._activity:
            self._activity, self._holders = activity, list(self._iter_holders(activity)) if activity else ()
        return self._holders

    def _iter_holders(self, activity: GpuActivity) -> Iterator[IdleHolder]:
        pods, resolver = self._snapshot.objects(PODS), WorkloadResolver(self._snapshot)
        for key, readings in activity.by_pod.items() if pods else ():
            pod = pods.get(*key) if pods and any(reading.is_idle for reading in readings) else None
            if pod and (idle := find_idle_gpus(self._snapshot, pod)):
                yield IdleHolder(pod, resolver.resolve(pod), idle)


def describe_idle_holders(holders: Iterable[IdleHolder]) -> tuple[str, ...]:
    """Returns one line of evidence that names the workloads with the most idle GPUs, or none."""
    totals: dict[str, IdleGpus] = {}
    for pod, workload, idle in holders:
        title = f"{workload.type or 'pod'} {pod.namespace}/{workload.name or pod.name}"
        total = totals.get(title)
        totals[title] = IdleGpus(total.gpus + idle.gpus, min(total.seconds, idle.seconds)) if total else idle
    return _format_totals(totals)


def describe_idle_jobs(activity: GpuActivity | None, job_names: Mapping[int, str]) -> tuple[str, ...]:
    """Returns the same line for running Slurm jobs. `job_names` maps their ids to the names to show."""
    totals = {}
    for job_id, name in job_names.items():
        if activity and (idle := [gpu for gpu in measure_job(activity, str(job_id)).measured if gpu.is_idle]):
            totals[f"job {name}"] = IdleGpus(sum_gpus(idle), activity.measurement.time - max(gpu.since for gpu in idle))
    return _format_totals(totals)


def _format_totals(totals: Mapping[str, IdleGpus]) -> tuple[str, ...]:
    descriptions = format_list(
        f"{title} ({format_gpu_count(gpus)} for at least {format_duration(seconds)})"
        for title, (gpus, seconds) in sorted(totals.items(), key=lambda item: (-item[1].gpus, item[0]))
    )
    return (f"Holders whose GPUs are idle: {descriptions}.",) if descriptions else ()
