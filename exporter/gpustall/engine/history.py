"""Logs each finding when it opens and when it ends, and retains those that ended in the last day."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpustall.core.clock import Clock, format_rfc3339
from gpustall.core.cooperative import Task
from gpustall.domain.findings import MAX_OBJECTS, NO_GPUS, Finding, Severity, find_confirmed_id, list_ancestors
from gpustall.domain.objects import intern_value
from gpustall.engine.outages import OutageLog

log = logging.getLogger(__name__)

RETENTION_SECONDS = 86400.0
# Findings of severity info have a separate limit, so that normal queueing does not evict an incident.
MAX_ENDED_FINDINGS = 1000
MAX_LINES_PER_MINUTE = 120
# An effect that outlasts its cause by this long is stored as a root cause, with the GPUs that it lost by itself.
ROOT_AFTER_SECONDS = 300.0
# A finding that ends within this time of its workload's failure has not been resolved. The pods take time to stop.
FAILURE_DELAY_SECONDS = 300.0

_LOGGED_FIELDS = ("id", "collector", "cause", "severity", "namespace", "workload", "node", "gpus", "summary", "objects")

# Each collector's `Report.is_node_unchecked`, by collector name.
type NodePredicates = Mapping[str, Callable[[str], bool] | None]


@dataclass(frozen=True, slots=True)
class EndedFinding:
    """An ended finding, recorded at its highest severity, since the severity often drops before the end."""

    finding: Finding
    end_time: float
    # False if it ended because a source went down or returned, so that the problem's state is unknown.
    is_resolved: bool
    # True while an unresolved finding can still reopen or become resolved.
    is_provisional: bool = False
    # True if the problem ended with the failure of the work.
    has_failed: bool = False

    def as_json(self) -> dict[str, Any]:
        return self.finding.as_json() | {"ended": format_rfc3339(self.end_time), "status": self.status}

    @property
    def status(self) -> str:
        return "unknown" if not self.is_resolved else "failed" if self.has_failed else "resolved"


@dataclass(slots=True)
class _Entry:
    """A finding that is open, or whose end is provisional."""

    # The finding at its highest severity, and then with its most GPUs.
    worst: Finding
    open_round: int
    # Its own collector, and those of every finding that has been among its causes.
    collectors: frozenset[str]
    # The id of its nearest confirmed cause, until it has had none for ROOT_AFTER_SECONDS.
    cause_id: str | None = None
    cause_seen_at: float = 0.0
    has_failed: bool = False

    def update(self, finding: Finding, by_id: Mapping[str, Finding], now: float) -> None:
        self.has_failed = finding.is_terminal
        if _build_rank_key(finding) <= _build_rank_key(self.worst):
            self.worst = finding
        ancestors = list_ancestors(finding, by_id)
        for ancestor in ancestors:
            if ancestor.cause.collector not in self.collectors:
                self.collectors |= {ancestor.cause.collector}
        if cause_id := find_confirmed_id(ancestors):
            self.cause_id, self.cause_seen_at = cause_id, now
        elif now - self.cause_seen_at >= ROOT_AFTER_SECONDS:
            self.cause_id = None

    def build_stored_finding(self) -> Finding:
        """Returns the finding for the history. An effect has no GPUs there, because its cause's entry has them."""
        return replace(_trim_finding(self.worst), caused_by=self.cause_id, gpus=0 if self.cause_id else self.worst.gpus)


def _find_failed_workloads(findings: Sequence[Finding], now: float) -> dict[tuple[str, str], float]:
    """Returns when each workload failed, for those that have only just failed."""
    return {
        workload: finding.since
        for finding in findings
        if finding.is_terminal and finding.since and now - finding.since < FAILURE_DELAY_SECONDS
        for workload in finding.workloads
    }


def _build_rank_key(finding: Finding) -> tuple[int, float]:
    return finding.severity.get_rank(), -finding.gpus


class FindingHistory:
    def __init__(self, clock: Clock, outages: OutageLog) -> None:
        self._clock = clock
        self._outages = outages
        self._node_predicates: NodePredicates = {}
        self._open: dict[str, _Entry] = {}
        self._provisional: dict[str, tuple[EndedFinding, _Entry]] = {}
        # By whether the severity is info.
        self._final: dict[bool, deque[EndedFinding]] = {
            False: deque(maxlen=MAX_ENDED_FINDINGS),
            True: deque(maxlen=MAX_ENDED_FINDINGS),
        }
        self._window_start = float("-inf")
        self._line_counts: dict[bool, int] = {}
        self._suppressed_count = 0

    def update(
        self, findings: Sequence[Finding], now: float, node_predicates: NodePredicates = frozendict()
    ) -> Task[list[EndedFinding]]:
        """Records the confirmed ones among `findings`, and returns the ended findings, the latest first."""
        self._node_predicates = node_predicates
        self._advance_log_window()
        by_id = {finding.id: finding for finding in findings}
        previously_open, self._open = self._open, {}
        for finding in findings:
            if finding.is_confirmed:
                previous = previously_open.pop(finding.id, None)
                entry = self._open[finding.id] = previous or self._open_entry(finding)
                entry.update(finding, by_id, now)
            yield
        for id, (ended, entry) in list(self._provisional.items()):
            if (update := self._build_end(ended.finding, entry, now, is_suspected=id in by_id)).is_provisional:
                continue
            del self._provisional[id]
            if update.is_resolved:
                self._log_finding("finding ended", update.finding, status=update.status)
            self._store_end(update, entry)
        failed_workloads = _find_failed_workloads(findings, now) if previously_open else {}
        for id, entry in previously_open.items():
            failure_time = failed_workloads.get((entry.worst.namespace, entry.worst.workload), -math.inf)
            entry.has_failed |= failure_time >= (entry.worst.since or 0)
            entry.worst = entry.build_stored_finding()
            ended = self._build_end(entry.worst, entry, now, is_suspected=id in by_id)
            self._log_finding("finding ended", ended.finding, status=ended.status)
            self._store_end(ended, entry)
            yield
        return sorted(self._iter_retained(now), key=lambda ended: -ended.end_time)

    def _open_entry(self, finding: Finding) -> _Entry:
        if finding.id in self._provisional:
            return self._provisional.pop(finding.id)[1]
        self._log_finding("finding opened", finding)
        return _Entry(finding, self._outages.round, intern_value(frozenset([finding.cause.collector])))

    def _build_end(self, finding: Finding, entry: _Entry, now: float, *, is_suspected: bool) -> EndedFinding:
        """Returns the end of `finding`, which is not confirmed in this round. `is_suspected` says that it exists."""
        if not is_suspected and self._outages.has_gained_data(entry.open_round, finding.cause.collector):
            # It came from incomplete data, and a more precise finding may have replaced it.
            return EndedFinding(finding, now, is_resolved=False)
        is_node_unchecked = self._node_predicates.get(finding.cause.collector)
        is_unknown = (
            is_suspected
            or self._outages.has_outage_after(entry.open_round, entry.collectors)
            or (is_node_unchecked is not None and any(map(is_node_unchecked, finding.nodes)))
        )
        return EndedFinding(
            finding, now, is_resolved=not is_unknown, is_provisional=is_unknown, has_failed=entry.has_failed
        )

    def _store_end(self, ended: EndedFinding, entry: _Entry) -> None:
        if not ended.is_provisional:
            self._final[ended.finding.severity is Severity.INFO].append(ended)
        elif len(self._provisional) < MAX_ENDED_FINDINGS:
            self._provisional[ended.finding.id] = ended, entry

    def _iter_retained(self, now: float) -> Iterator[EndedFinding]:
        oldest = now - RETENTION_SECONDS
        self._provisional = {id: pair for id, pair in self._provisional.items() if pair[0].end_time >= oldest}
        yield from (ended for ended, _ in self._provisional.values())
        for final in self._final.values():
            while final and final[0].end_time < oldest:
                final.popleft()
            yield from final

    def _advance_log_window(self) -> None:
        if self._clock.get_monotonic_time() - self._window_start >= 60:
            if self._suppressed_count:
                log.warning(
                    "findings opened or ended too fast to log", extra={"fields": {"omitted": self._suppressed_count}}
                )
            self._window_start, self._line_counts, self._suppressed_count = (
                self._clock.get_monotonic_time(),
                {False: 0, True: 0},
                0,
            )

    def _log_finding(self, message: str, finding: Finding, **extra_fields: str) -> None:
        is_info = finding.severity is Severity.INFO
        self._line_counts[is_info] += 1
        if self._line_counts[is_info] > MAX_LINES_PER_MINUTE:
            self._suppressed_count += 1
        elif log.isEnabledFor(logging.INFO):
            published = finding.as_json()
            log.info(
                message,
                extra={"fields": {key: published[key] for key in _LOGGED_FIELDS if published[key]} | extra_fields},
            )


def _trim_finding(finding: Finding) -> Finding:
    """Returns a copy of `finding` in which the fields that grow with the pod count are truncated or cleared."""
    return replace(
        finding,
        objects=finding.objects[:MAX_OBJECTS],
        related_workloads=frozenset(sorted(finding.related_workloads)[:MAX_OBJECTS]),
        related_nodes=frozenset(sorted(finding.related_nodes)[:MAX_OBJECTS]),
        blames=frozenset(),
        explains=frozenset(),
        idle_pods=(),
        unavailable_gpus=NO_GPUS,
        inactive_gpus=NO_GPUS,
        waiting_pods=(),
        requested_gpus=NO_GPUS,
    )
