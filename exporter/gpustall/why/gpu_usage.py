"""States whether the GPUs of a running workload are working, or that this was not checked."""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from gpustall.analysis.gpu_activity import HolderActivity, Unmeasured, is_running, measure_job, measure_pod
from gpustall.collectors.activity.collector import ActivityCollector
from gpustall.core.text import capitalize_first, format_duration, sanitize_text
from gpustall.doctor.inventory import SLURM_JOB, ObjectId
from gpustall.doctor.result import NOT_IN_FILES, DoctorResult
from gpustall.domain.dra_gpus import count_pod_dra_gpus
from gpustall.domain.gpu_activity import GPU_ACTIVITY, GpuState
from gpustall.domain.slurm_cluster import JOB_STATES
from gpustall.why.states import list_pods, list_slurm_records
from gpustall.why.warnings import may_hold_gpus

_MAX_SUMMARY_LENGTH = 1000
# How many GPUs are in each state, as the end of "8 of its 16 GPUs ...".
_PHRASES: dict[GpuState | Unmeasured, str] = {
    GpuState.WORKING: "did work",
    GpuState.SPINNING: "stayed fully busy with no memory activity",
    GpuState.STOPPED: "did nothing",
    GpuState.UNKNOWN: "could not be checked, because the metrics have a gap or the run is too new",
    Unmeasured.NO_METRICS: "could not be checked, because Prometheus has no series with the pod's name",
    Unmeasured.SHARED: "could not be checked, because a shared GPU's metrics belong to no single holder",
}


class UsageState(StrEnum):
    WORKING = "working"
    PARTLY_WORKING = "partly_working"
    NOT_WORKING = "not_working"
    NOT_CHECKED = "not_checked"


class GpuUsage(NamedTuple):
    state: UsageState
    # Printable sentences.
    summary: str


def describe_gpu_usage(subject: ObjectId, result: DoctorResult) -> GpuUsage | None:
    """Returns None unless `subject`, which is running, is a Slurm job or a workload that holds GPUs."""
    snapshot = result.inventory.snapshot
    activity = snapshot.get(GPU_ACTIVITY)
    if subject.kind == SLURM_JOB:
        jobs = list_slurm_records(snapshot.get(JOB_STATES) or {}, subject.name)
        holders = [measure_job(activity, str(job.job_id)) for job in jobs] if activity else []
        if not any(holder.has_gpus for holder in holders):
            reason = "Prometheus has no series with its id." if activity else _describe_missing_metrics(result)
            return GpuUsage(UsageState.NOT_CHECKED, f"If it has GPUs, their activity was not checked: {reason}")
    else:
        pods = [
            pod
            for pod in (list_pods(subject, result.inventory) if subject.namespace else ())
            if is_running(pod) and (may_hold_gpus(pod) or count_pod_dra_gpus(snapshot, pod))
        ]
        if not pods:
            return None
        if activity is None:
            summary = f"Whether its GPUs are working was not checked: {_describe_missing_metrics(result)}"
            return GpuUsage(UsageState.NOT_CHECKED, sanitize_text(summary, _MAX_SUMMARY_LENGTH))
        holders = [measure_pod(snapshot, activity, pod) for pod in pods]
    assert activity is not None
    return _summarise_holders(holders, activity.measurement.hang_window)


def _describe_missing_metrics(result: DoctorResult) -> str:
    for source in result.diagnosis.sources:
        is_specific = source.detail not in ("", NOT_IN_FILES)
        if (source.collector, source.source) == (ActivityCollector.name, ActivityCollector.source_name) and is_specific:
            return sanitize_text(f"{source.detail.removesuffix('.')}.", _MAX_SUMMARY_LENGTH)
    return f"it needs {ActivityCollector.needs}."


def _summarise_holders(holders: list[HolderActivity], window: float) -> GpuUsage | None:
    counts: Counter[GpuState | Unmeasured] = Counter()
    for holder in holders:
        counts.update({holder.reason: holder.unmeasured_gpus})
        for gpu in holder.measured:
            counts.update({gpu.state: gpu.gpus})
    if not (counts := +counts):
        return None
    total = round(counts.total(), 2)
    if len(counts) == 1:
        subject = "its GPU" if total <= 1 else f"its {total:g} GPUs"
        clauses = [f"{subject} {_PHRASES[next(iter(counts))]}"]
    else:
        clauses = [
            f"{round(counts[key], 2):g}{'' if index else f' of its {total:g} GPUs'} {_PHRASES[key]}"
            for index, key in enumerate(key for key in _PHRASES if key in counts)
        ]
    is_stalled = bool(counts[GpuState.SPINNING] or counts[GpuState.STOPPED])
    if counts[GpuState.WORKING]:
        state = UsageState.WORKING if len(counts) == 1 else UsageState.PARTLY_WORKING
    else:
        state = UsageState.NOT_WORKING if is_stalled else UsageState.NOT_CHECKED
    text = "; ".join(clauses)
    if state is UsageState.NOT_CHECKED:
        return GpuUsage(state, f"{capitalize_first(text)}.")
    return GpuUsage(state, f"In the last {format_duration(window)}, {text}.")
