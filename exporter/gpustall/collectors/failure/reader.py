"""Reads the ends of failed containers' logs, with a bounded number of requests."""

import asyncio
import contextlib
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpustall.collectors.base import SlotReader
from gpustall.collectors.failure import hang_logs
from gpustall.collectors.failure.history import FailureHistory, get_workload_key
from gpustall.collectors.failure.log_results import LogResults, build_result, get_container_name
from gpustall.collectors.failure.log_selection import MAX_LOGS_PER_WORKLOAD, interleave_runs, select_runs
from gpustall.collectors.failure.pod_runs import find_failed_run, find_failure_time, is_killed_externally
from gpustall.collectors.failure.process_errors import classify_messages
from gpustall.collectors.failure.records import FailedRun, WorkloadKey
from gpustall.core.cooperative import run_async
from gpustall.core.options import BOOLEAN, declare_option
from gpustall.core.poller import WORKER_COUNT, Poller, RateLimiter
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.core.supervisor import Reader
from gpustall.core.text import sanitize_text
from gpustall.domain.findings import Finding
from gpustall.domain.objects import ObjectKey
from gpustall.domain.pods import PODS, Pod
from gpustall.domain.process_errors import ProcessError
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import WorkloadResolver
from gpustall.logs.requests import LogNotFoundError
from gpustall.logs.tails import read_log_error
lazy from gpustall.collectors.failure import log_saved
lazy from gpustall.kube.client import KubeClient

# A round is all of `doctor`, or one poll of `serve`. It considers the pods that failed last.
MAX_LOGS_PER_ROUND = 100
MAX_PODS_PER_ROUND = 2000
ROUND_TIMEOUT_SECONDS = 30
CONTINUOUS_REQUESTS_PER_SECOND = 5
SINGLE_RUN_REQUESTS_PER_SECOND = 100
# How long `serve` delays the diagnosis of a new failure for its log, and a new request after a failed one.
MAX_PENDING_SECONDS = 10
RETRY_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.5
SAVED_MARKER = b'"gpustall_failure_logs"'
_ACCESS_STATES = (SourceState.FORBIDDEN, SourceState.UNAUTHORIZED)


@dataclass(frozen=True)
class FailureLogSettings:
    read_logs: bool | None = declare_option(
        "failure.read-logs",
        BOOLEAN,
        "Read the end of failed containers' logs, which needs `get` on pods/log. On by default in `why` and `doctor`, "
        "and off in `serve`, which keeps only the cause and its numbers.",
    )


@dataclass(slots=True)
class _RequestBudget:
    """The requests for one attempt of a workload, whose pods can fail over many rounds."""

    first_failure_time: float
    remaining_count: int = MAX_LOGS_PER_WORKLOAD


class FailureLogReader(SlotReader):
    def __init__(self, snapshot: Snapshot, settings: FailureLogSettings, window: float) -> None:
        """Reads the logs of pods that failed in the last `window` seconds."""
        self._snapshot, self._window = snapshot, window
        self.is_enabled = not snapshot.is_continuous if settings.read_logs is None else settings.read_logs
        self._results = snapshot.get_derived(LogResults)
        self._hang_logs = snapshot.get_derived(hang_logs.HangLogs)
        self._hang_poller: hang_logs.ContinuousHangLogPoller | None = None
        self._history = snapshot.get_derived(FailureHistory)
        # A result stays true for its run, so it never expires. The source is listed only once a log is needed.
        self._source = Source("logs", snapshot.clock, math.inf)
        self._limiter = RateLimiter(
            CONTINUOUS_REQUESTS_PER_SECOND if snapshot.is_continuous else SINGLE_RUN_REQUESTS_PER_SECOND
        )
        # The failure times of the pods to consider, and the monotonic times at which they were first seen.
        self._queued: dict[ObjectKey, float] = {}
        self._pending_since: dict[ObjectKey, float] = {}
        self._budgets: dict[WorkloadKey, _RequestBudget] = {}
        self._retries: set[ObjectKey] = set()
        self._retry_time = 0.0
        self._access_errors: dict[str, SourceError] = {}
        if self.is_enabled:
            snapshot.get_store(PODS).subscribe(self._on_pod_change)

    def create_readers(self, kube: KubeClient | None) -> Sequence[Reader]:
        if not (kube and self.is_enabled):
            return []
        if not self._snapshot.is_continuous:
            return [_LogPoller(self, kube)]
        self._hang_poller = hang_logs.ContinuousHangLogPoller(self._snapshot, kube)
        return [_LogPoller(self, kube), self._hang_poller]

    def observe_findings(self, findings: Sequence[Finding]) -> None:
        if self._hang_poller and self._hang_poller.track_hangs(findings) and self._hang_logs.source not in self.sources:
            self.sources = (*self.sources, self._hang_logs.source)

    def create_follow_up_readers(self, kube: KubeClient, findings: Sequence[Finding]) -> Sequence[Reader]:
        return self.create_hang_log_readers(kube, findings) if self.is_enabled else []

    def create_hang_log_readers(self, kube: KubeClient, findings: Iterable[Finding]) -> Sequence[Reader]:
        """Returns a reader for the logs of the suspected hangs among `findings`, if there are any."""
        if not (hangs := hang_logs.list_hung_pods(self._snapshot, findings)):
            return []
        self.sources = (*self.sources, self._hang_logs.source)
        return [hang_logs.HangLogPoller(self._hang_logs, kube, hangs)]

    def is_pending(self, pod: Pod) -> bool:
        """Returns whether `pod` has just failed, and `serve` is about to read its log."""
        since = self._pending_since.get(pod.key)
        return since is not None and self._snapshot.clock.get_monotonic_time() - since < MAX_PENDING_SECONDS

    def _on_pod_change(self, old: Pod | None, new: Pod | None, is_initial: bool) -> None:
        if new is None or not new.exits or (old and old.uid == new.uid and old.exits == new.exits):
            return
        time = find_failure_time(new)
        if time and time >= self._snapshot.clock.get_wall_time() - self._window:
            self._queued[new.key] = time
            if self._snapshot.is_continuous and not is_initial:
                self._pending_since[new.key] = self._snapshot.clock.get_monotonic_time()

    async def read_queued_logs(self, client: KubeClient) -> None:
        now = self._snapshot.clock.get_monotonic_time()
        if self._retries and now >= self._retry_time:
            self._queued, self._retries, self._retry_time = dict.fromkeys(self._retries, 0.0) | self._queued, set(), 0
            self._access_errors.clear()
            self._budgets.clear()
        if not self._queued or (store := self._snapshot.objects(PODS)) is None:
            return
        queued, self._queued = self._queued, {}
        keys = heapq.nlargest(MAX_PODS_PER_ROUND, queued, key=queued.__getitem__)
        try:
            for run in await self.read_logs(client, [pod for key in keys if (pod := store.get(*key))]):
                assert run.pod
                self._queued.setdefault(run.pod.key, run.time)
        finally:
            for key in queued.keys() - self._queued.keys():
                self._pending_since.pop(key, None)

    async def read_logs(self, client: KubeClient, pods: Collection[Pod]) -> list[FailedRun]:
        """Reads the logs that can explain the failures among `pods`. Returns the runs that did not fit in the round."""
        await run_async(classify_messages(self._results, pods))
        runs = self._plan_requests(pods)
        if runs and self._source not in self.sources:
            self._source.record_success()
            self.sources = (*self.sources, self._source)
        unread_runs = {run.pod_uid or run.pod_name: run for run in runs}
        queue = iter(runs[:MAX_LOGS_PER_ROUND])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ROUND_TIMEOUT_SECONDS), asyncio.TaskGroup() as tasks:
                for _ in range(WORKER_COUNT):
                    tasks.create_task(self._drain_queue(client, queue, unread_runs))
        if error := next(iter(self._access_errors.values()), None):
            self._source.record_failure(error.state, str(error))
        else:
            self._source.record_success()
        if not self._snapshot.is_continuous:
            for run in unread_runs.values():
                self._store_result(run, read_failure="too many workloads have failed, or their nodes answered slowly")
        return list(unread_runs.values())

    def _plan_requests(self, pods: Iterable[Pod]) -> list[FailedRun]:
        resolver = WorkloadResolver(self._snapshot)
        runs_by_workload: defaultdict[WorkloadKey, list[FailedRun]] = defaultdict(list)
        for pod in pods:
            if run := find_failed_run(self._snapshot, pod):
                runs_by_workload[get_workload_key(pod, resolver)].append(run)
        oldest_time = self._snapshot.clock.get_wall_time() - self._window
        self._budgets = {
            key: budget for key, budget in self._budgets.items() if budget.first_failure_time > oldest_time
        }
        return interleave_runs(self._apply_budget(key, select_runs(runs)) for key, runs in runs_by_workload.items())

    def _apply_budget(self, key: WorkloadKey, runs: Sequence[FailedRun]) -> list[FailedRun]:
        unread_runs = [run for run in runs if not self._has_read(run)]
        budget = self._budgets.get(key)
        if runs and (budget is None or (runs[0].start_time or 0) >= budget.first_failure_time):
            budget = self._budgets[key] = _RequestBudget(runs[0].time)
        return unread_runs[: max(budget.remaining_count, 0)] if budget else []

    def _has_read(self, run: FailedRun) -> bool:
        assert run.pod and run.exit
        result = self._results.find_result(run.pod, run.exit)
        return result is not None and result.finished_at == run.exit.termination.finished_at and not result.read_failure

    async def _drain_queue(self, client: KubeClient, queue: Iterator[FailedRun], unread: dict[str, FailedRun]) -> None:
        for run in queue:
            await self._read_log(client, run)
            unread.pop(run.pod_uid or run.pod_name, None)

    async def _read_log(self, client: KubeClient, run: FailedRun) -> None:
        assert run.pod and run.exit
        pod, name = run.pod, get_container_name(run.pod, run.exit)
        if budget := self._budgets.get(get_workload_key(pod, WorkloadResolver(self._snapshot))):
            budget.remaining_count -= 1
        error = self._access_errors.get(pod.namespace)
        if error is None:
            await self._limiter.wait()
            try:
                # A process that was killed was still running, and may have survived any error that work follows.
                process_error = await read_log_error(
                    client, name, is_previous=run.exit.is_previous, is_running=is_killed_externally(run)
                )
                return self._store_result(run, process_error)
            except LogNotFoundError as not_found:
                return self._store_result(run, read_failure=str(not_found))
            except SourceError as source_error:
                error = source_error
        if error.state in _ACCESS_STATES:
            self._access_errors[pod.namespace] = error
        elif error.state is SourceState.THROTTLED:
            self._limiter.pause(error.retry_after or 1)
        if run.time > self._snapshot.clock.get_wall_time() - self._window and len(self._retries) < MAX_LOGS_PER_ROUND:
            self._retries.add(pod.key)
            self._retry_time = self._retry_time or self._snapshot.clock.get_monotonic_time() + RETRY_SECONDS
        return self._store_result(run, read_failure=str(error))

    def _store_result(self, run: FailedRun, error: ProcessError | None = None, *, read_failure: str = "") -> None:
        assert run.pod and run.exit
        if read_failure and (previous := self._results.find_result(run.pod, run.exit)):
            error = previous.error
        result = build_result(run.exit, error, sanitize_text(read_failure, 300))
        self._results.put_result(get_container_name(run.pod, run.exit), result)
        self._pending_since.pop(run.pod.key, None)
        self._history.invalidate_pod(run.pod)

    def can_load(self, head: bytes) -> bool:
        return SAVED_MARKER in head[:100] or hang_logs.SAVED_MARKER in head[:100]

    def load(self, chunks: Iterable[bytes]) -> None:
        chunks, head_chunks = itertools.tee(chunks)
        head = bytes(itertools.islice(itertools.chain.from_iterable(head_chunks), 100))
        if hang_logs.SAVED_MARKER in head:
            self.sources = (*self.sources, self._hang_logs.source)
            self._hang_logs.load(chunks)
            return
        self.sources = (*self.sources, self._source)
        for name, result in log_saved.parse_results(chunks):
            self._results.put_result(name, result)

    def dump(self) -> Mapping[str, bytes]:
        results = self._results.by_container
        files = {"failure-logs.json": log_saved.format_results(results)} if results else {}
        return files | ({hang_logs.FILE_NAME: self._hang_logs.dump()} if self._hang_logs.hangs else {})


class _LogPoller(Poller):
    def __init__(self, reader: FailureLogReader, client: KubeClient) -> None:
        super().__init__(_POLL_INTERVAL_SECONDS)
        self._reader, self._client = reader, client

    @property
    def sources(self) -> Sequence[Source]:
        return self._reader.sources

    async def read_once(self) -> None:
        await self._reader.read_queued_logs(self._client)
