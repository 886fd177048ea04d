"""Reads the endpoints sequentially from the slurmctld that is in control."""

import asyncio
from collections.abc import Sequence
from copy import replace
from urllib.parse import urlsplit

from gpustall.collectors.slurm import causes, responses
from gpustall.collectors.slurm.crash_guard import JOB_ENDPOINTS, CrashGuard
from gpustall.collectors.slurm.parsing import MetricsBody, decode_body
from gpustall.collectors.slurm.responses import EndpointFailure
from gpustall.collectors.slurm.settings import SlurmSettings
from gpustall.collectors.slurm.slots import CONFLICTING_URLS, EndpointRecorder, get_current_failures
from gpustall.core.http import BodyTooLargeError, HttpClient, TokenFile, TransportError, TransportFault
from gpustall.core.poller import Poller
from gpustall.core.redaction import redact_credentials
from gpustall.core.sources import Source, SourceError, SourceState
from gpustall.domain.slurm_cluster import SlurmClusterSettings
from gpustall.domain.slurm_names import ENDPOINTS

_HTTP_DISABLED = EndpointFailure(
    causes.METRICS_DISABLED,
    SourceState.DISABLED,
    "it closes connections without responding. Causes are disable_http, Slurm before 25.11, or a proxy with no backend",
    suspected=True,
)
_NO_BACKEND = EndpointFailure(
    causes.CONTROLLER_DOWN, SourceState.UNREACHABLE, "it closes connections without responding"
)


class _NoControllerError(Exception):
    def __init__(self, failures: dict[str, EndpointFailure]) -> None:
        if responses.ON_STANDBY in failures.values():
            # Controllers share their settings, and the standby serves HTTP. So an address that closes the connection is
            # a proxy with no backend.
            failures = {url: _NO_BACKEND if failure is _HTTP_DISABLED else failure for url, failure in failures.items()}
        detail = "; ".join(_prefix_with_url(url, failure).detail for url, failure in sorted(failures.items()))
        self.failure = replace(responses.select_primary_failure(list(failures.values())), detail=detail)


class SlurmctldPoller(Poller):
    def __init__(self, recorder: EndpointRecorder, settings: SlurmSettings, cluster: SlurmClusterSettings) -> None:
        super().__init__(cluster.interval)
        self._settings = settings
        self._recorder = recorder
        self._snapshot = recorder.snapshot
        self._endpoints = [endpoint for endpoint in ENDPOINTS if endpoint in settings.endpoints]
        self._guard = CrashGuard(self._snapshot.clock, settings.crash_pause)
        # A request that is sent again could crash a restarted slurmctld again.
        self._http = HttpClient(timeout=settings.timeout, max_bytes=responses.MAX_BODY_BYTES, resend=False)
        self._token = ""
        self._active_url = ""
        self._crash_in_this_refresh: EndpointFailure | None = None

    @property
    def sources(self) -> Sequence[Source]:
        return [self._recorder.sources[endpoint] for endpoint in self._endpoints]

    async def read_once(self) -> None:
        self._crash_in_this_refresh = None
        unread, conflicting_urls = list(self._endpoints), []
        try:
            if path := self._settings.token_file:
                self._token = await TokenFile(path, "--slurm.token-file", prefix="SLURM_JWT=").read()
            async with self._http:
                while unread:
                    self._recorder.record_outcome(
                        unread[0], self._find_skip_reason(unread[0]) or await self._read_endpoint(unread[0])
                    )
                    del unread[0]
                conflicting_urls = await self._list_conflicting_urls()
        except SourceError as error:
            self._record_failures(unread, EndpointFailure(causes.UNAUTHORIZED, error.state, str(error)))
        except _NoControllerError as error:
            self._record_failures(unread, error.failure)
        self._snapshot.put(CONFLICTING_URLS, conflicting_urls, self.sources[0])

    async def _list_conflicting_urls(self) -> list[str]:
        """Returns the URLs of all controllers in control, the active URL first, or [] if there is only one.

        A cluster never has more than one controller in control.
        """
        other_urls = [url for url in self._settings.urls if self._active_url not in ("", url)]
        ready_urls = [url for url in other_urls if not await self._check_readiness(url)]
        # The active URL is checked again, because a failover may have happened meanwhile.
        return (
            [self._active_url, *ready_urls] if ready_urls and not await self._check_readiness(self._active_url) else []
        )

    def _record_failures(self, endpoints: Sequence[str], failure: EndpointFailure) -> None:
        for endpoint in endpoints:
            self._recorder.record_outcome(endpoint, self._find_skip_reason(endpoint) or failure)

    def _find_skip_reason(self, endpoint: str) -> EndpointFailure | None:
        return (self._guard.pause_reason or self._crash_in_this_refresh) if endpoint in JOB_ENDPOINTS else None

    async def _read_endpoint(self, endpoint: str) -> MetricsBody | EndpointFailure:
        """Reads `endpoint` from the controller in control, or raises `_NoControllerError`.

        It checks /readyz before each request, because a failover can happen at any time and a 25.11 standby crashes if
        it is scraped.
        """
        failures_by_url: dict[str, EndpointFailure] = {}
        for url in sorted(self._settings.urls, key=lambda url: url != self._active_url):
            if failure := await self._check_readiness(url):
                failures_by_url[url] = failure
            elif (outcome := await self._fetch_metrics(url, endpoint)) is responses.ON_STANDBY:
                failures_by_url[url] = responses.ON_STANDBY
            else:
                self._active_url = url
                return self._find_skip_reason(endpoint) or (
                    _prefix_with_url(url, outcome) if isinstance(outcome, EndpointFailure) else outcome
                )
        raise _NoControllerError(failures_by_url)

    async def _send_request(self, url: str) -> tuple[int, str]:
        # Credentials in the URL occupy the Authorization header.
        name, scheme = ("X-SLURM-USER-TOKEN", "") if "@" in urlsplit(url).netloc else ("Authorization", "Bearer ")
        response = await self._http.get(url, headers=[(name, scheme + self._token)] if self._token else ())
        return response.status, decode_body(response.body)

    async def _check_readiness(self, url: str) -> EndpointFailure | None:
        try:
            return responses.find_readiness_failure(*await self._send_request(f"{url}/readyz"))
        except BodyTooLargeError as error:
            return responses.build_invalid_response_failure(str(error))
        except TransportError as error:
            if error.fault is TransportFault.DISCONNECTED:
                return _HTTP_DISABLED
            if error.fault in (TransportFault.TLS, TransportFault.NOT_HTTP):
                return responses.build_invalid_response_failure(str(error))
            return EndpointFailure(causes.CONTROLLER_DOWN, error.state, str(error))

    async def _fetch_metrics(self, url: str, endpoint: str) -> MetricsBody | EndpointFailure:
        try:
            status, text = await self._send_request(f"{url}/metrics/{endpoint}")
        except BodyTooLargeError as error:
            return responses.build_invalid_response_failure(str(error))
        except TransportError as error:
            if error.fault is TransportFault.TRUNCATED:
                # slurmctld iterates over the jobs before it responds, so a truncated response alone does not indicate a
                # crash.
                return (
                    self._record_crash(url, endpoint)
                    if await self._check_readiness(url)
                    else responses.build_invalid_response_failure(str(error))
                )
            if error.fault is TransportFault.DISCONNECTED:
                return self._record_crash(url, endpoint)
            cause = causes.CONTROLLER_DOWN if error.fault is TransportFault.NO_CONNECTION else causes.UNKNOWN
            return EndpointFailure(cause, error.state, str(error))
        if (
            status == 200
            and not text.removesuffix(responses.CLOSE_TRAILER)
            and self._is_disabled_on_other_endpoints(endpoint)
        ):
            return responses.EMPTY_RESPONSE
        return await asyncio.to_thread(responses.parse_metrics_response, endpoint, status, text)

    def _is_disabled_on_other_endpoints(self, endpoint: str) -> bool:
        """Returns whether an endpoint other than `endpoint` has failed with `METRICS_DISABLED`.

        This distinguishes an empty user list from disabled metrics. The users endpoint is read last, so the other
        results are current.
        """
        failures = get_current_failures(self._snapshot)
        return any(name != endpoint and failure.cause is causes.METRICS_DISABLED for name, failure in failures.items())

    def _record_crash(self, url: str, endpoint: str) -> EndpointFailure:
        failure = EndpointFailure(
            causes.UNKNOWN, SourceState.UNREACHABLE, f"it dropped the connection while serving /metrics/{endpoint}"
        )
        if endpoint in JOB_ENDPOINTS:
            self._guard.record_crash(endpoint)
            suspected_crash = replace(failure, cause=causes.SCRAPE_CRASHES_CONTROLLER, suspected=True)
            self._crash_in_this_refresh = _prefix_with_url(
                url, failure if self._snapshot.is_continuous else suspected_crash
            )
        return failure


def _prefix_with_url(url: str, failure: EndpointFailure) -> EndpointFailure:
    return replace(failure, detail=f"{redact_credentials(url)}: {failure.detail}")
