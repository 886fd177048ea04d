"""Reads the logs of the pods of suspected hangs. A rank can report an error and then never exit."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from typing import NamedTuple

import msgspec

from gpustall.analysis.gpus import count_gpu_devices
from gpustall.collectors.failure.log_problems import build_supplied_problem
from gpustall.collectors.failure.log_results import SuppliedJob, SuppliedLog
from gpustall.core.poller import Poller
from gpustall.core.saved_json import decode_saved_json
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.domain.findings import Finding
from gpustall.domain.pod_spec import WirePodSpec, compute_effective_requests
from gpustall.domain.pods import PODS, Pod, WirePod
from gpustall.domain.problems import Problem
from gpustall.domain.process_errors import ProcessError
from gpustall.domain.snapshot import Snapshot
from gpustall.domain.workloads import WorkloadResolver
from gpustall.kube.client import KubeClient, Permission, build_api_path
from gpustall.logs.requests import ContainerName, LogNotFoundError
from gpustall.logs.tails import read_log_error
lazy from gpustall.analysis.errors.saved import format_saved_error, parse_saved_error

MAX_HANGS = 12
# A hang lists the ranks that differ first.
MAX_PODS_PER_HANG = 8
TIMEOUT_SECONDS = 30
# `serve` reads a hang's logs again after this long, until one has an error. A collective's timeout can come later.
REREAD_SECONDS = 600
_POLL_INTERVAL_SECONDS = 5
FILE_NAME = "hang-logs.json"
_VERSION_KEY = "gpustall_hang_logs"
SAVED_MARKER = f'"{_VERSION_KEY}"'.encode()
_FORMAT_VERSION = 1


class _PodLog(NamedTuple):
    namespace: str
    name: str
    error: ProcessError | None


class _WirePodList(msgspec.Struct):
    items: list[WirePod] = []


class _SavedLogs(msgspec.Struct):
    gpustall_hang_logs: int
    # For each hang, the namespace, name and error of each pod whose log was read.
    hangs: list[list[tuple[str, str, str]]]


class HangLogs:
    """The logs that were read for each hang. Get the one instance with `Snapshot.get_derived`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.source = Source("logs of hung jobs", snapshot.clock, math.inf)
        self.hangs: list[list[_PodLog]] = []

    def iter_problems(self) -> Iterator[Problem]:
        """Yields the first failure of each hang whose logs have an error."""
        pods = self._snapshot.objects(PODS)
        for pod_logs in self.hangs:
            logs = [
                SuppliedLog(name, name, error, pod)
                for namespace, name, error in pod_logs
                if pods and (pod := pods.get(namespace, name))
            ]
            if logs and logs[0].pod and (problem := build_supplied_problem(SuppliedJob(logs, is_running=True))):
                workload = WorkloadResolver(self._snapshot).resolve(logs[0].pod)
                yield replace(
                    problem, workload=workload.name, workload_type=workload.type, subject=f"hang of {logs[0].name}"
                )

    def dump(self) -> bytes:
        hangs = [
            [(log.namespace, log.name, format_saved_error(log.error) if log.error else "") for log in logs]
            for logs in self.hangs
        ]
        return msgspec.json.encode(_SavedLogs(_FORMAT_VERSION, hangs)) + b"\n"

    def load(self, chunks: Iterable[bytes]) -> None:
        saved = decode_saved_json(chunks, _SavedLogs, _VERSION_KEY, _FORMAT_VERSION, "the saved logs of hung jobs")
        self.hangs = [
            [_PodLog(namespace, name, parse_saved_error(error)) for namespace, name, error in logs]
            for logs in saved.hangs
        ]


def _is_hang(finding: Finding) -> bool:
    return (finding.cause.collector, finding.cause.name) == ("activity", "hang_suspected")


def list_hung_pods(snapshot: Snapshot, findings: Iterable[Finding]) -> list[list[Pod]]:
    """Returns the pods of each suspected hang that has no known cause."""
    store = snapshot.objects(PODS)
    hangs = [
        [pod for reference in finding.objects if store and (pod := store.get(*reference.split("/", 2)[1:]))]
        for finding in findings
        if _is_hang(finding) and not finding.caused_by
    ]
    return list(filter(None, hangs))[:MAX_HANGS]


class HangLogPoller(Poller):
    def __init__(self, results: HangLogs, client: KubeClient, hangs: Sequence[Sequence[Pod]]) -> None:
        super().__init__(math.inf)
        self._results, self._client, self._hangs = results, client, hangs

    @property
    def sources(self) -> Sequence[Source]:
        return (self._results.source,)

    async def read_once(self) -> None:
        errors: list[SourceError] = []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                for index, pods in enumerate(self._hangs):
                    results = await asyncio.gather(*(self._read_log(pod, errors) for pod in pods[:MAX_PODS_PER_HANG]))
                    logs = [log for log in results if log]
                    # A log without an error marks the first rank to fail only if every other log is known.
                    self._store_logs(index, [log for log in logs if log.error or len(logs) == len(pods)])
        except TimeoutError:
            errors.append(SourceError(SourceState.UNREACHABLE, f"not all were read in {TIMEOUT_SECONDS}s"))
        if errors:
            # A kubelet that does not answer can be part of the fault, and must not make the run fail.
            is_denied = errors[0].state in (SourceState.FORBIDDEN, SourceState.UNAUTHORIZED)
            raise errors[0] if is_denied else SourceError(SourceState.NOT_CONFIGURED, str(errors[0]))
        self._results.source.record_success()

    def _store_logs(self, index: int, logs: list[_PodLog]) -> None:
        self._results.hangs.append(logs)

    async def _read_log(self, pod: Pod, errors: list[SourceError]) -> _PodLog | None:
        """Returns None if the log is unavailable, and adds the reason to `errors` unless the log does not exist."""
        try:
            with contextlib.suppress(LogNotFoundError):
                if container := await self._find_gpu_container(pod):
                    error = await read_log_error(self._client, ContainerName(*pod.key, container), is_running=True)
                    return _PodLog(*pod.key, error)
        except SourceError as source_error:
            errors.append(source_error)
        return None

    async def _find_gpu_container(self, pod: Pod) -> str:
        """Lists the pod again, because the record of a healthy pod has no container names. `serve` cannot `get` it."""
        pods = await self._client.get_as(
            _WirePodList,
            build_api_path("v1", "namespaces", pod.namespace, "pods"),
            {"fieldSelector": f"metadata.name={pod.name}"},
            permission=Permission("list", "pods", "", pod.namespace),
        )
        gpu_counts = {
            container.name: count_gpu_devices(compute_effective_requests(WirePodSpec(containers=[container])))
            for wire in pods.items
            if wire.metadata.name == pod.name
            for container in wire.spec.containers
        }
        return max(gpu_counts, key=gpu_counts.__getitem__, default="")


class ContinuousHangLogPoller(HangLogPoller):
    """Reads the logs of each new hang in `serve`, and keeps their errors, without the text, while the hang lasts."""

    def __init__(self, snapshot: Snapshot, client: KubeClient) -> None:
        super().__init__(snapshot.get_derived(HangLogs), client, ())
        self.interval = _POLL_INTERVAL_SECONDS
        self._snapshot = snapshot
        # These three are keyed by finding id.
        self._findings: dict[str, Finding] = {}
        self._logs: dict[str, list[_PodLog]] = {}
        self._read_times: dict[str, float] = {}
        # The id of each of `_hangs`.
        self._ids: list[str] = []

    def track_hangs(self, findings: Iterable[Finding]) -> bool:
        """Discards the logs of the hangs that are not among `findings`. Returns whether any hang has pods."""
        self._findings = {finding.id: finding for finding in findings if _is_hang(finding) and finding.namespace}
        self._logs = {id: logs for id, logs in self._logs.items() if id in self._findings}
        self._read_times = {id: time for id, time in self._read_times.items() if id in self._findings}
        self._results.hangs = list(self._logs.values())
        return bool(self._findings)

    async def read_once(self) -> None:
        now = self._snapshot.clock.get_monotonic_time()
        due_hangs = (
            (id, pods)
            for id, finding in self._findings.items()
            if now - self._read_times.get(id, -math.inf) >= REREAD_SECONDS
            for pods in list_hung_pods(self._snapshot, [finding])
        )
        hangs = dict(itertools.islice(due_hangs, MAX_HANGS))
        self._read_times |= dict.fromkeys(hangs, now)
        self._ids, self._hangs = list(hangs), list(hangs.values())
        # The last failure stands until a log is read again, or no hang is left.
        if hangs or not self._findings or self._results.source.state is SourceState.STARTING:
            await super().read_once()

    def _store_logs(self, index: int, logs: list[_PodLog]) -> None:
        self._logs[self._ids[index]] = [
            log._replace(error=log.error and parse_saved_error(format_saved_error(log.error))) for log in logs
        ]
