"""Polls slurmrestd without overloading it, and never reports a failure as an empty queue."""

import asyncio
import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp.client_proto import ResponseHandler

from gpustall.collectors.slurm_queue.decoding import (
    MIN_RELEASE,
    Listing,
    build_status_error,
    decode_listing,
    decode_server_info,
)
from gpustall.collectors.slurm_queue.notation import is_truncated
from gpustall.collectors.slurm_queue.quota_records import Quotas, decode_associations, decode_enforcement, decode_qos
from gpustall.collectors.slurm_queue.records import JobRow, SlurmJob
from gpustall.collectors.slurm_queue.scaling import UnlistedJobs
from gpustall.collectors.slurm_queue.slots import (
    JOBS,
    NODES,
    PARTITIONS,
    QUOTAS,
    ROUTES,
    UNLISTED_JOBS,
    Outcomes,
    RouteRecorder,
    diagnose_queue,
)
from gpustall.core.http import MIB, BodyTooLargeError, HttpClient, Response, TokenFile, TransportError, TransportFault
from gpustall.core.poller import Poller
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.core.text import format_count
from gpustall.domain.slurm_rest_settings import SlurmQueueSettings

log = logging.getLogger(__name__)

# 20,000 jobs take 165 MB.
MAX_BODY_BYTES = 256 * MIB
MAX_DUTY_CYCLE = 0.05
# In order of preference: only v0.0.46 has drained GPUs, and only v0.0.45 and later have slurm.conf.
API_VERSIONS = ("v0.0.46", "v0.0.45", "v0.0.44", "v0.0.43", "v0.0.42")
# These are requested only to name the release in the refusal. Together they cover Slurm 20.11 to 24.05, and later ones.
_UNSUPPORTED_API_VERSIONS = ("v0.0.39", "v0.0.36", "v0.0.41", "v0.0.40", "v0.0.38", "v0.0.37", "v0.0.47", "v0.0.50")
# Limits rarely change, and a large site's associations take tens of MB.
QUOTA_REFRESH_INTERVALS = 10
VERSION_MAX_AGE_SECONDS = 600

_ROW_ID = re.compile(r"[0-9]{0,18}")


class _FirstResponseHandler(ResponseHandler):
    """slurmrestd follows each error response with a second one. aiohttp discards both if it parses them together."""

    def data_received(self, data: bytes) -> None:
        second_start = data.find(b"HTTP/1.1 ", 1)
        for part in (data[:second_start], data[second_start:]) if second_start > 0 else (data,):
            super().data_received(part)


class _SlurmrestdConnector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__()
        handler: type[ResponseHandler] = _FirstResponseHandler
        # aiohttp has no public way to set the protocol class.
        self._factory = functools.partial(handler, loop=asyncio.get_running_loop())


class SlurmrestdPoller(Poller):
    def __init__(self, recorder: RouteRecorder, settings: SlurmQueueSettings, interval: float) -> None:
        super().__init__(interval, max_duty_cycle=MAX_DUTY_CYCLE)
        self._recorder = recorder
        self._settings = settings
        path = settings.token_file
        self._http = HttpClient(
            timeout=settings.timeout,
            max_bytes=MAX_BODY_BYTES,
            bearer=TokenFile(path, "--slurm.rest-token-file", prefix="SLURM_JWT=") if path else None,
            ca_file=settings.ca_file,
            resend=False,
            connector_factory=_SlurmrestdConnector,
        )
        self._version = self._cluster = ""
        self._version_expiry = self._quota_expiry = float("-inf")
        self._has_quota_failure = False

    @property
    def sources(self) -> Sequence[Source]:
        return list(self._recorder.sources.values())

    async def read_once(self) -> None:
        outcomes: Outcomes = {}
        snapshot, rows = self._recorder.snapshot, None
        async with self._http:
            try:
                await self._select_version()
                rows = await self._read_job_rows()
            except SourceError as error:
                outcomes = dict.fromkeys(ROUTES, error)
            else:
                # Without the flag, hidden partitions are left out although their jobs are listed.
                for route, path in ((JOBS, ""), (NODES, "nodes/"), (PARTITIONS, "partitions/?flags=ALL")):
                    try:
                        outcomes[route] = await (
                            self._read_listing(path, route.record) if path else self._read_jobs(rows)
                        )
                    except SourceError as error:
                        outcomes[route] = error
            jobs = outcomes[JOBS]
            if isinstance(jobs, Listing) and any(job.is_pending and job.qos for job in jobs.items):
                await self._refresh_quotas()
        self._recorder.record_outcomes(outcomes, await asyncio.to_thread(diagnose_queue, outcomes, snapshot))
        if rows is not None and isinstance(outcomes[NODES], Listing):
            snapshot.put(UNLISTED_JOBS, _summarise_unlisted_jobs(rows, jobs), self._recorder.sources[NODES])
        elif isinstance(jobs, Listing):
            snapshot.put(UNLISTED_JOBS, None, self._recorder.sources[NODES])

    async def _select_version(self) -> None:
        """Finds the newest API version, and does so again after an upgrade, which keeps the older versions working."""
        now = self._recorder.snapshot.clock.get_monotonic_time()
        if self._version and now < self._version_expiry:
            return
        proxy_error: SourceError | None = None
        for version in API_VERSIONS:
            # slurmrestd sends each 404 twice, which a strict proxy turns into a closed connection or a 502.
            try:
                response = await self._send_request(f"slurm/{version}/ping/")
            except TransportError as error:
                if error.fault is not TransportFault.DISCONNECTED:
                    raise
                proxy_error = error
                continue
            if response.status == 200:
                self._version, self._version_expiry = version, now + VERSION_MAX_AGE_SECONDS
                self._cluster = decode_server_info(response.body).cluster
                return
            if response.status == 502:
                proxy_error = build_status_error(response.status, response.body)
            elif response.status != 404:
                raise build_status_error(response.status, response.body)
        raise proxy_error or SourceError(SourceState.INVALID_RESPONSE, await self._describe_unsupported_server())

    async def _describe_unsupported_server(self) -> str:
        supported_versions = f"the API versions {API_VERSIONS[-1]} to {API_VERSIONS[0]}"
        for version in _UNSUPPORTED_API_VERSIONS:
            response = await self._send_request(f"slurm/{version}/ping/")
            if response.status == 200:
                release = decode_server_info(response.body).release[:20] or "of an unknown release"
                return (
                    f"slurmrestd {release} serves the API {version}, which is not supported. gpustall needs one of "
                    f"{supported_versions}, which Slurm {MIN_RELEASE} and later serve by default."
                )
        return f"the server has none of {supported_versions}. Check that it is slurmrestd {MIN_RELEASE} or later."

    async def _refresh_quotas(self) -> None:
        """Reads the limits if they are due. A failure leaves them unknown, and fails no source."""
        snapshot = self._recorder.snapshot
        if snapshot.clock.get_monotonic_time() < self._quota_expiry:
            return
        try:
            quotas, self._has_quota_failure = await self._read_quotas(), False
        except (SourceError, ValueError) as error:
            if not self._has_quota_failure:
                log.info("Slurm's QOS and association limits cannot be read, so the demand grows in steps: %s", error)
            quotas, self._has_quota_failure = None, True
        snapshot.put(QUOTAS, quotas, self._recorder.sources[JOBS])
        self._quota_expiry = snapshot.clock.get_monotonic_time() + QUOTA_REFRESH_INTERVALS * self.interval

    async def _read_quotas(self) -> Quotas:
        is_enforced = None
        if self._version >= "v0.0.45":
            configuration = await self._send_request(f"slurm/{self._version}/conf")
            is_enforced = decode_enforcement(configuration.body) if configuration.status == 200 else None
        if is_enforced is False:
            return Quotas(is_enforced)
        qos = await self._read_accounting("qos/", decode_qos)
        path = f"associations/?cluster={quote(self._cluster, safe='')}" if self._cluster else "associations/"
        return Quotas(is_enforced, qos, await self._read_accounting(path, decode_associations))

    async def _read_accounting[T](self, path: str, decode: Callable[[bytes], T]) -> T:
        response = await self._send_request(f"slurmdb/{self._version}/{path}")
        if response.status != 200:
            raise build_status_error(response.status, response.body)
        return await asyncio.to_thread(decode, response.body)

    async def _send_request(self, path: str) -> Response:
        return await self._http.get(f"{self._settings.url}/{path}")

    async def _read_listing(self, path: str, record_type: type) -> Listing[Any]:
        response = await self._send_request(f"slurm/{self._version}/{path}")
        if response.status == 200:
            return await asyncio.to_thread(decode_listing, response.body, record_type)
        if response.status == 404:
            # slurmrestd may have been upgraded.
            self._version = ""
        raise build_status_error(response.status, response.body)

    async def _read_job_rows(self) -> list[JobRow]:
        """Returns the ID and state of every job, whatever PrivateData is, at a twentieth of the full list's cost."""
        return (await self._read_listing("jobs/state/", JobRow)).items

    async def _read_jobs(self, rows: Sequence[JobRow]) -> Listing[SlurmJob]:
        record_count = len({row.job_id.partition("_")[0] if "PENDING" in row.state else row.job_id for row in rows})
        if record_count > self._settings.max_jobs:
            raise SourceError(
                SourceState.THROTTLED,
                f"Slurm has {record_count:,} job records, more than --slurm.rest-max-jobs "
                f"({self._settings.max_jobs:,}), so they were not listed and the demand is an estimate. "
                "Raise it only if slurmrestd has about 150 MB of memory for each 1,000.",
            )
        jobs: Listing[SlurmJob] = await self._read_listing("jobs/", SlurmJob)
        listed_ids = {job_id for job in jobs.items for job_id in (job.job_id, job.array_job_id.value)}
        missing_ids = _get_active_ids(rows) - listed_ids
        # A job can end and be purged between two requests, but then it is missing from a second jobs/state/ too.
        if len(missing_ids) > len(jobs.skipped) and (
            hidden_ids := missing_ids & _get_active_ids(await self._read_job_rows())
        ):
            raise SourceError(
                SourceState.FORBIDDEN,
                f"the list leaves out {format_count(len(hidden_ids), 'active job')}, as it does with PrivateData=jobs. "
                "Only SlurmUser and users with AdminLevel=Operator then see every job.",
            )
        _restore_array_tasks(jobs.items, rows)
        return jobs


def _summarise_unlisted_jobs(rows: Iterable[JobRow], outcome: Listing[SlurmJob] | SourceError) -> UnlistedJobs | None:
    """Returns None unless `outcome` is a failure that the size of the job list can cause."""
    is_throttled = isinstance(outcome, SourceError) and outcome.state is SourceState.THROTTLED
    is_over_limit = is_throttled or isinstance(outcome, BodyTooLargeError)
    if not (is_over_limit or isinstance(outcome, TransportError)):
        return None
    return UnlistedJobs(any("PENDING" in row.state for row in rows), is_over_limit)


def _get_active_ids(rows: Iterable[JobRow]) -> set[int]:
    matches = (_ROW_ID.match(row.job_id) for row in rows if "PENDING" in row.state or "RUNNING" in row.state)
    return {int(match[0]) for match in matches if match and match[0]}


def _restore_array_tasks(jobs: Sequence[SlurmJob], rows: Iterable[JobRow]) -> None:
    """Replaces each `array_task_string` that Slurm truncated with the task IDs in `rows`."""
    truncated_arrays = {str(job.array_job_id.value): job for job in jobs if is_truncated(job.array_task_string)}
    separate_task_ids = {
        f"{job.array_job_id.value}_{job.array_task_id.number}" for job in jobs if job.array_task_id.set
    }
    tasks = defaultdict(list)
    for row in rows if truncated_arrays else ():
        array, _, task = row.job_id.partition("_")
        if array in truncated_arrays and task.isdigit() and row.job_id not in separate_task_ids:
            tasks[array].append(task)
    for array, numbers in tasks.items():
        truncated_arrays[array].array_task_string = ",".join(numbers)
