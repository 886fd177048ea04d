"""Describes a workload's recent preemptions and evictions, by the scheduler or by Kueue."""

from collections.abc import Collection, Iterator

from gpustall.analysis.kueue_preemptions import find_preemptor
from gpustall.collectors.failure.causes import DISRUPTION_CAUSES, PREEMPTED
from gpustall.collectors.failure.descriptions import describe_action
from gpustall.collectors.failure.event_runs import classify_event, convert_event
from gpustall.collectors.failure.records import FailedRun
from gpustall.core.text import format_count, format_duration
from gpustall.doctor.inventory import Inventory, ObjectId
from gpustall.domain.events import EVENTS, events_of
from gpustall.domain.kueue_workloads import WORKLOADS, EvictionHistory, KueueWorkload
from gpustall.domain.pods import PODS, Pod
from gpustall.why.failures import find_subject_objects
from gpustall.why.states import get_owning_job

RECENT_SECONDS = 24 * 3600
# These controllers never reuse a pod's name.
_GENERATING_KINDS = ("Job", "ReplicaSet", "DaemonSet")


def is_recent(timestamp: float | None, now: float) -> bool:
    """Returns whether `timestamp` is within RECENT_SECONDS of `now`. An unknown time counts as recent."""
    return timestamp is None or now - timestamp < RECENT_SECONDS


def format_age(timestamp: float | None, now: float) -> str:
    """Returns a phrase such as " 5m ago", or "" if `timestamp` is None."""
    return "" if timestamp is None else f" {format_duration(now - timestamp)} ago"


def may_replace_preempted_pod(pod: Pod, now: float) -> bool:
    """Returns whether a previous pod with the name of `pod` can have a recent Event."""
    return pod.owner is not None and pod.owner.kind not in _GENERATING_KINDS and is_recent(pod.created, now)


def iter_preemption_warnings(
    subject: ObjectId, explained_references: Collection[str], inventory: Inventory, now: float, *, is_stated: bool
) -> Iterator[str]:
    """Yields a line for the pods that are not among `explained_references`, and one for Kueue.

    `is_stated` means that the summary gives the last preemption, so only a count above one adds to it.
    """
    runs = list_disrupted_runs(subject, inventory, now)
    if is_stated:
        evicted = _find_evicted_workload(subject, inventory, now)
        if (count := max(len(runs), sum(count for _, count in evicted[1].counts) if evicted else 0)) > 1:
            yield f"In all, it or its pods were preempted or evicted {count:,} times."
        return
    if runs and f"{PODS.kind}/{subject.namespace}/{runs[-1].pod_name}" not in explained_references:
        total = f" In all, {len(runs):,} pods were preempted or evicted." if len(runs) > 1 else ""
        yield f"Pod {runs[-1].pod_name} {describe_action(runs[-1])}{format_age(runs[-1].time or None, now)}.{total}"
    if evicted := _find_evicted_workload(subject, inventory, now):
        workload, history = evicted
        counts = ", ".join(f"{reason} {format_count(count, 'time')}" for reason, count in history.counts[:3])
        reasons = f" ({counts or history.last_reason})" if counts or history.last_reason else ""
        age = format_age(history.changed_at, now)
        if history.is_readmitted:
            yield f"Kueue evicted Workload {workload.name}{reasons}, and reserved its quota again{age}."
        else:
            yield f"Kueue evicted Workload {workload.name}{age}{reasons}."


def describe_preemption(subject: ObjectId, inventory: Inventory, now: float) -> str:
    """Returns the sentence that says for what a waiting `subject` was last preempted, or an empty string."""
    subject = get_owning_job(subject, inventory)
    if (evicted := _find_evicted_workload(subject, inventory, now)) and evicted[1].last_reason == "Preempted":
        workload, history = evicted
        preemptor = find_preemptor(workload, inventory.snapshot.objects(WORKLOADS) or ())
        if not history.is_readmitted:
            return f"Kueue preempted it{format_age(history.changed_at, now)}{preemptor and f' for {preemptor}'}."
    runs = list_disrupted_runs(subject, inventory, now)
    if runs and runs[-1].cause is PREEMPTED:
        return f"It {describe_action(runs[-1])}{format_age(runs[-1].time or None, now)}."
    return ""


def describe_deleted_pod(namespace: str, name: str, inventory: Inventory, now: float) -> str:
    """Returns the sentence that says what Events show of a pod that does not exist, or an empty string."""
    events = events_of(inventory.snapshot.objects(EVENTS), PODS.kind, namespace, name)
    runs = list(filter(_is_disrupted, (convert_event(event) for event in events if classify_event(event))))
    return f"A pod with this name {describe_action(runs[0])}{format_age(runs[0].time, now)}." if runs else ""


def _is_disrupted(run: FailedRun) -> bool:
    return run.cause in DISRUPTION_CAUSES and not run.has_pod_survived


def list_disrupted_runs(subject: ObjectId, inventory: Inventory, now: float) -> list[FailedRun]:
    """Returns the recent runs of `subject` that the cluster stopped, the earliest first."""
    record = inventory.get_record(subject)
    # An earlier Event concerns a previous workload with the same name.
    start_time = 0 if isinstance(record, Pod) else (record and record.created) or 0
    runs = find_subject_objects(subject, inventory).runs if subject.namespace else ()
    return sorted(
        (run for run in runs if _is_disrupted(run) and run.time >= start_time and is_recent(run.time, now)),
        key=lambda run: (run.time, run.pod_name),
    )


def _find_evicted_workload(
    subject: ObjectId, inventory: Inventory, now: float
) -> tuple[KueueWorkload, EvictionHistory] | None:
    evicted = [
        (record, record.evictions)
        for record in map(inventory.get_record, inventory.list_descendants(subject))
        if isinstance(record, KueueWorkload) and record.evictions and is_recent(record.evictions.changed_at, now)
    ]
    return max(evicted, key=lambda pair: (pair[1].changed_at or 0, pair[0].name), default=None)
