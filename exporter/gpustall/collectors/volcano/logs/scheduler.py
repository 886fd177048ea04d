"""The scheduler's log, from Volcano 1.7 to 1.15."""

import re
from collections import Counter
from itertools import groupby
from operator import attrgetter, itemgetter

from gpustall.collectors.volcano import metrics
from gpustall.collectors.volcano.logs.attempts import RESULTS, AllocationAttempt, expire_streaks, record_refusal
from gpustall.collectors.volcano.logs.klog import decode_text, extract_error_message
from gpustall.collectors.volcano.logs.parser import NAME, LogParser, Match, compile_line_pattern
from gpustall.collectors.volcano.logs.predicates import classify_reason
from gpustall.collectors.volcano.logs.state import LoggedFailure, LogMessage, LogState, SchedulerState, insert_bounded
from gpustall.core.patterns import compile_lazily

# A pod's bind errors further apart than this are separate failures.
_MAX_BIND_ERROR_GAP_SECONDS = 900.0
_MAX_REASONS = 64
MAX_ERRORS = 100

_MESSAGES = {
    "predicate": rb"Predicates failed(?:: task | for task <)(?P<pod>[^ ]{1,320}+) on node [^ ]{1,320}+ "
    rb"(?:fit failed: |(?<=>: ))(?P<reason>.{0,1000}+)",
    "attempt": rb'"Try to allocate resource(?: for job contains[^"\n]{0,80})?" '
    rb'queue="(?P<queue>%s)" job="(?P<group>%s)"' % (NAME, NAME),
    "dry_run": rb'"Try to allocate resource for job in hyperNode"',
    "next_queue": rb"Try to allocate resource to Jobs in (?:Namespace <%s> )?Queue <(?P<next>%s)>" % (NAME, NAME),
    "older_attempt": rb"Try to allocate resource to \d+ tasks of Job <(?P<older_group>%s)>" % NAME,
    "placement": rb"Binding Task <(?P<placed>%s)> to node <(?P<node>%s)>" % (NAME, NAME),
    "allocation": rb"Allocating operations \.\.\.",
    "commit": rb"Committing operations \.\.\.",
    "discard": rb"Discarding operations \.\.\.",
    "pipelined": rb'(?:"SubJob pipelined|Pipelining Task <)',
    "allocate_ended": rb"Leaving Allocate ",
    "open": rb"Open Session ",
    "close": rb"Close Session ",
    "bind": rb"bind ok, latency ",
    "eviction": rb"Evicting pod %s, because of (?P<action>[A-Za-z]{1,30})" % NAME,
    "queue_overused": rb"(?:Namespace <%s> )?Queue <(?P<overused>%s)> is overused, ignore it" % (NAME, NAME),
    "queue_refusal": rb"Queue <(?P<refusing>%s)> is overused when considering task" % NAME,
    "queue_closed": rb"Queue <(?P<closed>%s)> current state: \w{0,20}, "
    rb"(?:is not open state, reject job <(?P<rejected>%s)>|)" % (NAME, NAME),
    "cluster_refusal": rb"Resource in cluster is overused, reject job <(?P<refused>%s)>" % NAME,
    "pre_predicate": rb"PrePredicate for task (?P<pre_pod>%s) failed for: (?P<pre_reason>.{0,300})" % NAME,
    "verbose": rb'(?:Added pod <|Deleted pod <|"SnapShot for scheduling")',
    "level": rb'FLAG: --v="(?P<v>\d{1,3})"',
    "standby": rb'"?(?:[Aa]ttempting to acquire leader lease|[Ff]ailed to acquire lease|[Ll]ock is held by)',
    "leader": rb'"?[Ss]uccessfully acquired lease',
}
# Preempt and reclaim share their texts with allocate, and only the header tells them apart.
_OTHER_ACTIONS = rb"(?:preempt|reclaim|backfill|gang(?:preempt|reclaim))\.go:"
# Six in ten lines at level 4: those for each node considered, and plugins' scores and comparisons.
# (?s:) jumps over the header without looking at it. A line that ends inside it has no message to lose.
_IGNORED_LINES = (
    rb"I[0-9](?s:.{27}+) (?:predicate_helper\.go:[0-9]++\] Considering "
    rb"|(?:taint_toleration|nodeorder|binpack|gang|priority|drf|job_info)\.go:)"
)
_PATTERN = compile_line_pattern(_MESSAGES, _OTHER_ACTIONS, _IGNORED_LINES)
# Up to 98% of all lines are predicate failures. Those with the usual header are tried first, and collected without
# running any Python. The other lines are only found here, because each group makes every match cost more.
_FINDER = compile_lazily(
    rb"\n(?:I[0-9].{27}+ predicate_helper\.go:[0-9]++\] %b|%b)"
    % (_MESSAGES["predicate"], re.sub(rb"\(\?P<\w+>", b"(?:", _PATTERN.pattern.removeprefix(rb"\n")))
)
_BIND_ERROR = compile_lazily(
    rb"(?:Failed to bind pod <(%s)>(?: to node (%s) ?)?:|task (%s) bind Volumes failed:"
    rb"|execute preBind for pod (%s) failed:)(.*)" % (NAME, NAME, NAME, NAME)
)
_HIERARCHY_ERROR = compile_lazily(
    rb"The Queue <(%s)> of Job <(%s)> is not leaf queue|Failed to update Queue <%s> attributes"
    rb"|Failed to check queue's hierarchical structure" % (NAME, NAME, NAME)
)
# These log errors in every cycle of a healthy scheduler, or about work that is already enqueued.
_ROUTINE_ERRORS = (b"device_info.go", b"node_info.go", b"predicates.go", b"statement.go", b"allocate.go")


class SchedulerParser(LogParser):
    component = "scheduler"
    pattern = _PATTERN

    def __init__(self, stream: str, state: LogState, now: float) -> None:
        super().__init__(stream, state, now)
        self._scheduler = state.schedulers.setdefault(stream, SchedulerState())
        self._attempt: AllocationAttempt | None = None
        self._next_queue = ""
        self._last_verbose: Match | None = None
        # The PodGroup and queue of each recently committed pod, since a bind error names only the pod.
        self._committed: dict[str, tuple[str, str]] = {}
        self._reasons: list[bytes] = []
        self._last_predicate: Match | None = None

    def on_gap(self, now: float) -> None:
        super().on_gap(now)
        self._attempt, self._next_queue = None, ""
        self._scheduler.opened_at, self._state.expected_since = None, now
        # The missing lines may hold a change of leader.
        self._scheduler.standby = False

    def close(self) -> None:
        self._state.schedulers.pop(self._stream, None)

    def _finish_chunk(self) -> None:
        self._flush_reasons()
        if self._last_verbose is not None:
            self._scheduler.last_verbose_at = self._compute_line_time(self._last_verbose)
            self._state.verbose = True
            self._last_verbose = None

    def _scan(self, text: bytes) -> None:
        for is_predicate, matches in groupby(_FINDER.finditer(text), attrgetter("lastindex")):
            if is_predicate:
                predicate_matches = list(matches)
                self._reasons += map(itemgetter(_FINDER.groupindex["reason"]), predicate_matches)
                self._last_predicate = predicate_matches[-1]
                continue
            for candidate in matches:
                if match := self.pattern.match(text, candidate.start()):
                    self._handlers[match.lastgroup](match)

    def _on_predicate(self, match: Match) -> None:
        self._reasons.append(match["reason"])
        self._last_predicate = match

    def _on_pre_predicate(self, match: Match) -> None:
        self._flush_reasons()
        self._last_verbose = match
        self._record_predicate_failures(match["pre_pod"], Counter([match["pre_reason"]]))

    def _flush_reasons(self) -> None:
        if self._last_predicate is not None:
            self._last_verbose = self._last_verbose or self._last_predicate
            self._record_predicate_failures(self._last_predicate["pod"].rstrip(b">"), Counter(self._reasons))
            self._reasons.clear()
            self._last_predicate = None

    def _record_predicate_failures(self, pod: bytes, reasons: Counter[bytes]) -> None:
        attempt = self._attempt
        for logged, count in reasons.items():
            # Volcano 1.7 names the pod and the node a second time.
            reason = logged.rpartition(b"fit failed: ")[2]
            self._increment_counter(
                metrics.PREDICATE_FAILURES, count, cause=classify_reason(decode_text(reason).strip())
            )
            if attempt is not None and len(attempt.reasons) < _MAX_REASONS:
                attempt.reasons[reason] += count
                attempt.pod = pod

    def _on_next_queue(self, match: Match) -> None:
        self._end_attempt(match)
        self._next_queue = decode_text(match["next"])

    def _on_older_attempt(self, match: Match) -> None:
        self._end_attempt(match)
        if self._next_queue:
            self._begin_attempt(self._next_queue, match["older_group"])

    def _on_attempt(self, match: Match) -> None:
        self._end_attempt(match)
        self._begin_attempt(decode_text(match["queue"]), match["group"])
        if self._attempt is not None and b" for job contains" in match[0]:
            self._attempt.is_topology = True

    def _begin_attempt(self, queue: str, group: bytes) -> None:
        self._attempt = AllocationAttempt(queue, decode_text(group))
        # A ratio needs all its parts, and increase() misses the first event of a new series.
        for result in RESULTS:
            self._increment_counter(metrics.ALLOCATIONS, 0, queue=queue, result=result)

    def _on_dry_run(self, match: Match) -> None:
        if self._attempt is not None:
            self._attempt.is_topology = True

    def _on_placement(self, match: Match) -> None:
        self._flush_reasons()
        if self._attempt is not None:
            self._attempt.record_placement(decode_text(match["placed"]), decode_text(match["node"]))

    def _on_allocation(self, match: Match) -> None:
        if self._attempt is not None:
            self._attempt.has_allocation = True

    def _on_pipelined(self, match: Match) -> None:
        if self._attempt is not None:
            self._attempt.is_pipelined = True
            if not self._attempt.is_topology and match[0].endswith(b"pipelined"):
                self._end_attempt(match)

    def _on_commit(self, match: Match) -> None:
        self._increment_counter(metrics.STATEMENTS, operation="commit")
        attempt = self._attempt
        self._end_attempt(match, "committed" if attempt is not None and attempt.has_allocation else "empty")
        if attempt is not None:
            self._scheduler.rollbacks.pop(attempt.group, None)
            for pod in attempt.placements:
                insert_bounded(self._committed, pod, (attempt.group, attempt.queue))

    def _on_discard(self, match: Match) -> None:
        self._increment_counter(metrics.STATEMENTS, operation="discard")
        if self._attempt is None or not self._attempt.is_topology:
            self._end_attempt(match, "discarded")

    def _end_attempt(self, match: Match, result: str = "") -> None:
        self._flush_reasons()
        self._last_verbose = match
        attempt, self._attempt = self._attempt, None
        if attempt is None or not (result := result or ("failed" if attempt.is_topology else "")):
            return
        self._increment_counter(metrics.ALLOCATIONS, queue=attempt.queue, result=result)
        scheduler = self._scheduler
        if attempt.is_queue_closed:
            record_refusal(
                scheduler.closed_queue_refusals,
                attempt.group,
                attempt.queue,
                scheduler.cycle,
                self._compute_line_time(match),
            )
        elif attempt.is_refused_by_queue:
            record_refusal(
                scheduler.queue_refusals, attempt.group, attempt.queue, scheduler.cycle, self._compute_line_time(match)
            )
        elif result in ("discarded", "failed") and not attempt.is_pipelined:
            attempt.update_streak(
                record_refusal(
                    scheduler.rollbacks, attempt.group, attempt.queue, scheduler.cycle, self._compute_line_time(match)
                )
            )

    def _on_allocate_ended(self, match: Match) -> None:
        self._end_attempt(match)

    def _on_from_file(self, match: Match) -> None:
        if self._attempt is not None:
            self._end_attempt(match)

    def _on_open(self, match: Match) -> None:
        # An attempt that is still open belongs to a process that died.
        self._flush_reasons()
        self._attempt, self._last_verbose = None, match
        self._begin_cycle()
        self._scheduler.opened_at = self._compute_line_time(match)

    def _begin_cycle(self) -> None:
        self._increment_counter(metrics.SESSIONS)
        scheduler = self._scheduler
        scheduler.cycle += 1
        scheduler.standby = False
        if scheduler.level is not None and scheduler.level < 3:
            # It was raised at run time.
            scheduler.level = None

    def _on_close(self, match: Match) -> None:
        self._end_attempt(match)
        scheduler, state, timestamp = self._scheduler, self._state, self._compute_line_time(match)
        seconds = None if scheduler.opened_at is None else round(max(0.0, timestamp - scheduler.opened_at), 6)
        if seconds is not None:
            self._increment_counter(metrics.SESSION_SECONDS, seconds)
        scheduler.opened_at, scheduler.closed_at, scheduler.standby, scheduler.last_error = None, timestamp, False, None
        if state.last_cycle_at is None or timestamp >= state.last_cycle_at:
            state.last_cycle_at, state.last_cycle_seconds = timestamp, seconds
        for streaks in (
            scheduler.rollbacks,
            scheduler.queue_refusals,
            scheduler.cluster_refusals,
            scheduler.closed_queue_refusals,
        ):
            expire_streaks(streaks, scheduler.cycle)
        scheduler.errors = {
            text: error for text, error in scheduler.errors.items() if error.last_cycle >= scheduler.cycle
        }
        # A cycle logs only the first fault that it meets, so the others are kept for as long as any is logged.
        if all(error.last_cycle < scheduler.cycle for error in scheduler.hierarchy_errors.values()):
            scheduler.hierarchy_errors.clear()

    def _on_bind(self, match: Match) -> None:
        self._last_verbose = match
        self._increment_counter(metrics.BINDS, result="success")

    def _on_eviction(self, match: Match) -> None:
        self._last_verbose = match
        self._increment_counter(metrics.EVICTIONS, action=decode_text(match["action"]))

    def _on_queue_overused(self, match: Match) -> None:
        self._last_verbose = match
        self._increment_counter(metrics.QUEUE_OVERUSED, queue=decode_text(match["overused"]))

    def _on_queue_refusal(self, match: Match) -> None:
        self._last_verbose = match
        self._increment_counter(metrics.QUEUE_REFUSALS, queue=decode_text(match["refusing"]))
        if self._attempt is not None:
            self._attempt.is_refused_by_queue = True

    def _on_queue_closed(self, match: Match) -> None:
        self._last_verbose = match
        if match["rejected"]:
            group, queue, scheduler = decode_text(match["rejected"]), decode_text(match["closed"]), self._scheduler
            record_refusal(
                scheduler.closed_queue_refusals, group, queue, scheduler.cycle, self._compute_line_time(match)
            )
        elif self._attempt is not None:
            self._attempt.is_queue_closed = True

    def _on_cluster_refusal(self, match: Match) -> None:
        self._last_verbose = match
        self._increment_counter(metrics.CLUSTER_REFUSALS)
        record_refusal(
            self._scheduler.cluster_refusals,
            decode_text(match["refused"]),
            "",
            self._scheduler.cycle,
            self._compute_line_time(match),
        )

    def _on_verbose(self, match: Match) -> None:
        self._last_verbose = match

    def _on_level(self, match: Match) -> None:
        """Resets the scheduler's state, because only a new process logs its flags."""
        self._finish_chunk()
        self._attempt = None
        self._scheduler = self._state.schedulers[self._stream] = SchedulerState(level=int(match["v"]))
        if self._state.last_cycle_at is None:
            self._state.expected_since = self._compute_line_time(match)

    def _on_standby(self, match: Match) -> None:
        self._scheduler.standby, self._scheduler.opened_at = True, None

    def _on_leader(self, match: Match) -> None:
        self._scheduler.standby, self._scheduler.lease_error = False, None
        self._state.expected_since = self._compute_line_time(match)

    def _handle_problem_line(self, file: bytes, message: bytes, match: Match, *, is_error: bool) -> None:
        if file in (b"preempt.go", b"reclaim.go", b"backfill.go"):
            self._on_from_file(match)
        elif failed := _BIND_ERROR.match(message):
            self._record_bind_failure(failed, self._compute_line_time(match))
        elif file == b"leaderelection.go":
            self._scheduler.lease_error = LogMessage(self._compute_line_time(match), extract_error_message(message))
        elif file in (b"reflector.go", b"server.go", b"main.go"):
            self._scheduler.last_error = LogMessage(self._compute_line_time(match), extract_error_message(message))
        elif hierarchy := _HIERARCHY_ERROR.match(message):
            error = self._record_error(self._scheduler.hierarchy_errors, message, match)
            error.queue, error.group = decode_text(hierarchy[1] or b""), decode_text(hierarchy[2] or b"")
        elif is_error and file not in _ROUTINE_ERRORS:
            self._record_error(self._scheduler.errors, message, match)

    def _record_error(self, errors: dict[str, LoggedFailure], message: bytes, match: Match) -> LoggedFailure:
        text, timestamp = extract_error_message(message), self._compute_line_time(match)
        error = errors.get(text) or LoggedFailure(first_at=timestamp, error=text)
        error.count, error.last_at, error.last_cycle = error.count + 1, timestamp, self._scheduler.cycle
        insert_bounded(errors, text, error, MAX_ERRORS)
        return error

    def _record_bind_failure(self, failed: Match, timestamp: float) -> None:
        self._increment_counter(metrics.BINDS, result="error")
        pod = decode_text(failed[1] or failed[3] or failed[4])
        failure = self._state.bind_failures.get(pod)
        if failure is None or timestamp - failure.last_at > _MAX_BIND_ERROR_GAP_SECONDS:
            failure = LoggedFailure(first_at=timestamp)
        elif failed[1]:
            self._scheduler.bind_retried_at = timestamp
        failure.count += 1
        failure.last_at, failure.node, failure.error = (
            timestamp,
            decode_text(failed[2] or b""),
            extract_error_message(failed[5]),
        )
        failure.group, failure.queue = self._committed.get(pod, (failure.group, failure.queue))
        insert_bounded(self._state.bind_failures, pod, failure)

    def _record_panic(self, message: str, timestamp: float) -> None:
        super()._record_panic(message, timestamp)
        self._attempt, self._scheduler.opened_at = None, None
        if self._state.panic is None or timestamp >= self._state.panic.at:
            self._state.panic = LogMessage(timestamp, message)
