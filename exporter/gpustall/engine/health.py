"""gpustall's own metrics: source health, finding counts and GPU accounting."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from gpustall.collectors.base import ProblemCollector
from gpustall.core.clock import format_rfc3339
from gpustall.core.metrics import Metrics, Samples
from gpustall.core.sources import IDLE_STATES, Source, SourceState
from gpustall.domain.findings import LOCATION_LABELS

METRICS = Metrics()
BUILD_INFO = METRICS.gauge(
    "gpustall_build_info", "Always 1. The labels give the versions of gpustall and Python.", "version", "python_version"
)
COLLECTOR_UP = METRICS.gauge(
    "gpustall_collector_up",
    "1 if the last read of the source succeeded, otherwise 0. Absent if it is not installed, not configured or paused.",
    "collector",
    "source",
)
LAST_SUCCESS = METRICS.gauge(
    "gpustall_collector_last_success_timestamp_seconds",
    "Unix time of the source's last successful read.",
    "collector",
    "source",
)
SOURCE_STATE = METRICS.gauge(
    "gpustall_collector_source_state",
    f"1 for the source's current state, which is one of: {', '.join(SourceState)}.",
    "collector",
    "source",
    "state",
)
SKIPPED_ITEMS = METRICS.counter(
    "gpustall_collector_skipped_items_total",
    "Number of objects or lines that were skipped as unreadable.",
    "collector",
    "source",
)
EXPIRED_LISTS = METRICS.counter(
    "gpustall_collector_watch_expired_lists_total",
    "Number of lists that expired (410 Gone) on a later page or at the following watch, because they took too long.",
    "collector",
    "source",
)
SERIES_OVERFLOW = METRICS.gauge(
    "gpustall_series_overflow",
    "Number of series above --metrics.max-series. Counts are summed under the label _overflow; others are dropped.",
    "metric",
)
FINDINGS = METRICS.gauge("gpustall_findings", "Number of confirmed findings.", "collector", "cause", "severity")
FINDING_INFO = METRICS.gauge(
    "gpustall_finding_info",
    "1 for each confirmed finding. The label finding is its id, and caused_by the id of its nearest confirmed cause. "
    "For a root cause, caused_by is empty, and root_collector and root_cause are its own.",
    *("collector", "cause", "outlook", "severity", "finding", "caused_by", "root_collector", "root_cause"),
    *("namespace", "workload", "workload_type", "node", *LOCATION_LABELS),
)
BACKLOG = METRICS.gauge(
    "gpustall_diagnosis_backlog",
    "Number of objects whose diagnosis is out of date and not yet recomputed.",
    "collector",
)

_ATTRIBUTION_LABELS = ("collector", "cause", "namespace")

GPUS = METRICS.gauge(
    "gpustall_gpus",
    "Physical GPUs of Kubernetes and Slurm, each in one state: in_use, free, idle (held and unused; absent without "
    "GPU metrics), blocked (held by work that is not running) or unavailable. Absent unless all nodes and all pods "
    "can be read.",
    "state",
    additive=True,
)
LOST = METRICS.gauge(
    "gpustall_lost_gpus",
    "Idle, blocked and unavailable GPUs, by root cause. The namespace is empty for unavailable GPUs.",
    *_ATTRIBUTION_LABELS,
    additive=True,
)
LOST_SECONDS = METRICS.counter(
    "gpustall_lost_gpu_seconds_total",
    "GPU-seconds lost, by root cause. It increases only while the cause's sources are up.",
    *_ATTRIBUTION_LABELS,
)
WAITING = METRICS.gauge(
    "gpustall_waiting_gpus",
    "GPUs that waiting work requests, each counted once. The outlook says whether waiting helps.",
    *_ATTRIBUTION_LABELS,
    "outlook",
    additive=True,
)


@dataclass(frozen=True)
class SourceStatus:
    """A snapshot of the state of one collector's source."""

    collector: str
    source: str
    state: SourceState
    detail: str = ""
    is_usable: bool = False
    last_success: float | None = None
    last_error: str = ""
    skipped: int = 0
    # False for a Kubernetes kind, whose source all collectors share.
    is_collector_specific: bool = False
    expired_lists: int | None = None

    @classmethod
    def from_source(cls, collector: str, source: Source, *, is_collector_specific: bool) -> Self:
        is_incomplete = source.up and source.incomplete_detail
        return cls(
            collector=collector,
            source=source.name,
            state=SourceState.INCOMPLETE if is_incomplete else source.state,
            detail=source.incomplete_detail if is_incomplete else source.detail,
            is_usable=source.is_usable,
            last_success=source.last_success,
            last_error=source.last_error,
            skipped=source.skipped_count,
            is_collector_specific=is_collector_specific,
            expired_lists=source.expired_lists,
        )

    @property
    def title(self) -> str:
        """The unique display name, which distinguishes Slurm's `nodes` source from that of Kubernetes."""
        return (
            f"{self.collector} {self.source}"
            if self.is_collector_specific and not self.source.startswith(self.collector)
            else self.source
        )

    @property
    def is_up(self) -> bool:
        return self.state in (SourceState.OK, SourceState.INCOMPLETE)

    @property
    def is_idle(self) -> bool:
        return self.state in IDLE_STATES

    @property
    def is_failing(self) -> bool:
        return self.state is not SourceState.OK and not self.is_idle

    def as_json(self) -> dict[str, Any]:
        return {
            "collector": self.collector,
            "source": self.source,
            "state": self.state.value,
            "up": self.is_up,
            "detail": self.detail,
            "last_success": None if self.last_success is None else format_rfc3339(self.last_success),
            "last_error": self.last_error,
            "skipped": self.skipped,
        }


def list_source_statuses(collector: ProblemCollector) -> list[tuple[Source, SourceStatus]]:
    own_sources = set(collector.slot_reader.sources)
    return [
        (source, SourceStatus.from_source(collector.name, source, is_collector_specific=source in own_sources))
        for source in collector.list_sources()
    ]


def group_by_source(statuses: Iterable[SourceStatus]) -> list[tuple[SourceStatus, list[str]]]:
    """Returns each source once, with the collectors that use it. Failing sources come first, and idle ones last."""
    merged: dict[tuple[str, str], tuple[SourceStatus, list[str]]] = {}
    for status in statuses:
        merged.setdefault((status.title, status.detail), (status, []))[1].append(status.collector)
    return sorted(merged.values(), key=lambda entry: (not entry[0].is_failing, entry[0].is_idle))


def add_source_health(samples: Samples, statuses: Iterable[SourceStatus]) -> None:
    for status in statuses:
        labels = {"collector": status.collector, "source": status.source}
        samples.set(SOURCE_STATE, 1, **labels, state=status.state.value)
        if status.is_idle:
            continue
        samples.set(COLLECTOR_UP, int(status.is_up), **labels)
        samples.set(SKIPPED_ITEMS, status.skipped, **labels)
        if status.expired_lists is not None:
            samples.set(EXPIRED_LISTS, status.expired_lists, **labels)
        if status.last_success is not None:
            samples.set(LAST_SUCCESS, status.last_success, **labels)
