"""The series that are not a problem's. Those that a log's level hides are absent."""

from collections import defaultdict
from collections.abc import Iterable

from gpustall.collectors.base import Report
from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.gang import DiagnosedGang, get_queue_and_phase
from gpustall.collectors.volcano.liveness import Liveness, LivenessState
from gpustall.collectors.volcano.logs.sink import ComponentSink
from gpustall.collectors.volcano.logs.sources import VolcanoLogs
from gpustall.core.metrics import Metric
from gpustall.domain.podgroups import PHASES, QUEUES, PodGroup
from gpustall.domain.pods import PODS
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.store import Store


def add_group_series(
    report: Report,
    snapshot: Snapshot,
    groups: Store[PodGroup],
    diagnosed_gangs: Iterable[DiagnosedGang],
    last_progress_time: float | None,
) -> None:
    by_queue_and_phase = groups.grouped(get_queue_and_phase)
    queues = {queue for queue, _ in by_queue_and_phase} | {queue.name for queue in snapshot.objects(QUEUES) or ()}
    # Volcano always has this queue, so there is a series to show that nothing waits.
    for queue in sorted(queues or {"default"}):
        report.set(metrics.WAITING, 0, queue=queue)
        if snapshot.objects(PODS) is not None:
            report.set(metrics.IDLE_GPUS, 0, queue=queue)
        for phase in PHASES:
            report.set(metrics.POD_GROUP_COUNT, 0, queue=queue, phase=phase)
    for (queue, phase), phase_groups in by_queue_and_phase.items():
        report.add(
            metrics.POD_GROUP_COUNT, len(phase_groups), queue=queue, phase=phase if phase in PHASES else "Unknown"
        )
    start_times_by_queue: defaultdict[str, list[float | None]] = defaultdict(list)
    for diagnosed in diagnosed_gangs:
        if diagnosed.is_waiting:
            start_times_by_queue[diagnosed.gang.group.queue].append(diagnosed.since)
    for queue, start_times in start_times_by_queue.items():
        report.set(metrics.WAITING, len(start_times), queue=queue)
        if oldest := min(filter(None, start_times), default=None):
            report.set(metrics.OLDEST_WAIT, oldest, queue=queue)
    if last_progress_time is not None:
        report.set(metrics.LAST_PROGRESS, last_progress_time)


def add_log_series(report: Report, logs: VolcanoLogs, liveness: Liveness | None) -> None:
    if liveness is not None:
        report.set(metrics.SCHEDULER_STATE, 1, state=liveness.state.value)
    for sink in filter(_is_counted, logs.sinks):
        _add_component_series(report, logs, sink)
    if _is_counted(logs.scheduler):
        _add_counter(report, logs, metrics.BINDS, result="error")
        if logs.state.verbose and (liveness is None or liveness.state is not LivenessState.LEVEL_TOO_LOW):
            _add_level_3_series(report, logs)
    if _is_counted(logs.controller):
        _add_counter(report, logs, metrics.POD_CREATION_ERRORS)
        _add_counter(report, logs, metrics.DROPPED_JOBS)
    if _is_counted(logs.webhook):
        report.add_counter(logs.counters[metrics.WEBHOOK_DENIALS])


def _is_counted(sink: ComponentSink) -> bool:
    """Returns whether `sink` has parsed any log. A digest has no counter values."""
    return sink.source.is_usable and (sink.reader is not None or sink.has_lines)


def _add_counter(report: Report, logs: VolcanoLogs, metric: Metric, /, **labels: str) -> None:
    """Adds the series of `metric` with `labels`, with the value 0 if it has not been incremented."""
    report.set(metric, logs.counters[metric].values().get(metric.build_key(labels), 0), **labels)


def _add_component_series(report: Report, logs: VolcanoLogs, sink: ComponentSink) -> None:
    component = sink.component
    _add_counter(report, logs, metrics.PANICS, component=component)
    _add_counter(report, logs, metrics.LOG_GAPS, component=component)
    for severity in ("info", "warning", "error", "fatal", "none"):
        _add_counter(report, logs, metrics.LOG_LINES, component=component, severity=severity)
    if sink.reader is not None and (progress := sink.reader.get_progress()):
        report.set(metrics.LOG_LAG, round(max(stream.lag for stream in progress), 3), component=component)


def _add_level_3_series(report: Report, logs: VolcanoLogs) -> None:
    for metric in metrics.LEVEL_3_COUNTERS:
        report.add_counter(logs.counters[metric])
    _add_counter(report, logs, metrics.SESSIONS)
    _add_counter(report, logs, metrics.SESSION_SECONDS)
    _add_counter(report, logs, metrics.BINDS, result="success")
    for operation in ("commit", "discard"):
        _add_counter(report, logs, metrics.STATEMENTS, operation=operation)
    for action in ("preempt", "reclaim"):
        _add_counter(report, logs, metrics.EVICTIONS, action=action)
    if logs.state.last_cycle_at is not None:
        report.set(metrics.LAST_SESSION, round(logs.clock.to_wall_time(logs.state.last_cycle_at), 3))
    if logs.state.last_cycle_seconds is not None:
        report.set(metrics.LAST_SESSION_DURATION, logs.state.last_cycle_seconds)
