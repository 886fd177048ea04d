"""A read-only client for the Kubernetes API server. It sends only GET requests."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from gpustall.core.backoff import Backoff
from gpustall.core.clock import Clock
from gpustall.core.http import (
    MIB,
    TransportError,
    TransportFault,
    classify_status,
    create_session,
    get_transport_errors,
    parse_retry_after,
    read_body,
)
from gpustall.core.sources import SourceError, SourceState
from gpustall.kube.credentials import Credentials
from gpustall.kube.discovery import APIGroupList, APIResourceList

JSON = "application/json"
MAX_BODY_BYTES = 64 * MIB
MAX_ERROR_BYTES = MIB
# Retries of one request. client-go also allows ten after a 429.
MAX_THROTTLED_RETRIES = 10
MAX_FAILED_RETRIES = 2
_RETRY_BACKOFF_SECONDS = (0.2, 1.0)
# The Date header of a slower response is too imprecise to measure the clock offset.
_MAX_CLOCK_SAMPLE_SECONDS = 2.0


@dataclass(frozen=True)
class Permission:
    """The RBAC permission that a request needs, for the message about a 403."""

    verb: str
    resource: str
    group: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        group = f' in API group "{self.group}"' if self.group else ""
        scope = f'in namespace "{self.namespace}"' if self.namespace else "cluster-wide"
        return f'verb "{self.verb}" on resource "{self.resource}"{group} {scope}'


class _StatusMeta(msgspec.Struct):
    next_page: str = msgspec.field(name="continue", default="")


class ApiStatus(msgspec.Struct):
    kind: str = ""
    code: int = 0
    reason: str = ""
    message: str = ""
    metadata: _StatusMeta | None = None


class ApiError(SourceError):
    """A response other than 200. `message` comes from the API server, and is empty if the body is not a Status.

    A 404 is an ApiError only if the API server sent or confirmed it, so it proves that the object is absent.
    """

    # On a 410 for an expired continue token: a new token that resumes at the same key.
    continue_token = ""

    def __init__(
        self, code: int, message: str, permission: Permission | None = None, retry_after: float | None = None
    ) -> None:
        self.code = code
        self.message = message
        detail = f"the API server answered {code}" + (f": {message}" if message else "")
        if code == 401:
            detail = "the API server refused the credentials (401)"
        elif code == 403:
            detail = f"RBAC does not grant {permission} (403)" if permission else detail
        elif code == 429:
            detail = "the API server is throttling requests (429)"
        super().__init__(classify_status(code), detail, retry_after=retry_after)


class _ConnectionError(SourceError):
    """A request that got no complete response."""

    def __init__(self, server: str, cause: TransportError) -> None:
        super().__init__(cause.state, f"the API server at {server}: {cause}")
        self.was_interrupted = cause.fault in (TransportFault.DISCONNECTED, TransportFault.TRUNCATED)


def _get_retry_limit(error: SourceError) -> int:
    """Returns how often a request that failed with `error` is repeated. A refused connection fails at once."""
    if error.state is SourceState.THROTTLED:
        return MAX_THROTTLED_RETRIES
    if isinstance(error, _ConnectionError):
        return MAX_FAILED_RETRIES if error.was_interrupted else 0
    return MAX_FAILED_RETRIES if isinstance(error, ApiError) and error.code >= 500 else 0


def build_api_path(api_version: str, *segments: str) -> str:
    """Returns the URL path, with each of `segments` escaped so that it cannot add or remove a path segment."""
    parts = ["apis" if "/" in api_version else "api", *api_version.split("/", 1), *segments]
    return "".join("/" + (part.replace(".", "%2E") if not part.strip(".") else quote(part, safe="")) for part in parts)


class KubeClient:
    """Sends GET requests inside `async with`. Every failure raises SourceError."""

    def __init__(self, credentials: Credentials, timeout: float = 45.0, clock: Clock | None = None) -> None:
        """`clock` receives the API server's time from the Date header of responses."""
        self.timeout = timeout
        self._clock = clock
        self._credentials = credentials

    async def __aenter__(self) -> Self:
        self._session = create_session(connector=aiohttp.TCPConnector(limit=0), read_bufsize=MIB // 4)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(
        self,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        permission: Permission | None = None,
        accept: str = JSON,
        limit: int = MAX_BODY_BYTES,
        retry: bool = True,
    ) -> bytes:
        """Returns the body. With `retry`, a 429, a 5xx or a lost connection is retried within `self.timeout`."""
        timeout = aiohttp.ClientTimeout(total=self.timeout, sock_connect=min(self.timeout, 10))
        backoff, deadline, retry_count = Backoff(*_RETRY_BACKOFF_SECONDS), time.monotonic() + self.timeout, 0
        while True:
            try:
                async with self._request(path, params, permission, accept, timeout) as response:
                    return await read_body(response, limit)
            except SourceError as error:
                delay = backoff.compute_next_delay(error.retry_after)
                if not retry or retry_count >= _get_retry_limit(error) or time.monotonic() + delay > deadline:
                    raise
            retry_count += 1
            await asyncio.sleep(delay)

    async def get_as[T](
        self,
        struct_type: type[T],
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        permission: Permission | None = None,
    ) -> T:
        body = await self.get(path, params, permission=permission)
        try:
            return msgspec.json.decode(body, type=struct_type)
        except (ValueError, RecursionError) as error:
            raise build_invalid_response_error(body, error) from None

    @contextlib.asynccontextmanager
    async def stream(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        permission: Permission,
        read_timeout: float | None,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a streaming response. Reading its `content` fails after `read_timeout` seconds without data."""
        timeout = aiohttp.ClientTimeout(
            sock_connect=min(self.timeout, 10), connect=self.timeout, sock_read=read_timeout
        )
        async with self._request(path, params, permission, accept, timeout) as response:
            yield response

    @contextlib.asynccontextmanager
    async def _request(
        self,
        path: str,
        params: Mapping[str, str] | None,
        permission: Permission | None,
        accept: str,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        connection = await self._credentials.get_connection()
        headers = [("Accept", accept), *connection.headers]
        if connection.authorization:
            headers.append(("Authorization", connection.authorization))
        request_time = time.monotonic()
        try:
            async with self._session.get(
                URL(connection.server + path, encoded=True).with_query(params or {}),
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                ssl=connection.tls or True,
                server_hostname=connection.server_name,
                proxy=connection.proxy,
            ) as response:
                if response.status == 401:
                    self._credentials.invalidate_connection(connection)
                    if connection.has_withheld_credentials:
                        detail = "the kubeconfig's credentials are not sent over plain HTTP; use an https:// server"
                        raise SourceError(SourceState.UNAUTHORIZED, f"{connection.server} answered 401: {detail}")
                if response.status != 200:
                    raise await self._build_response_error(response, path, permission)
                if time.monotonic() - request_time < _MAX_CLOCK_SAMPLE_SECONDS:
                    self._record_server_time(response)
                yield response
        except get_transport_errors() as error:
            raise _ConnectionError(connection.server, TransportError(error)) from None

    def _record_server_time(self, response: aiohttp.ClientResponse) -> None:
        # The Date header of a proxy's own page comes from the proxy's clock.
        if self._clock is not None and response.content_type == JSON:
            with contextlib.suppress(ValueError, OverflowError):
                self._clock.observe_server_time(
                    parsedate_to_datetime(response.headers.get("Date", "")).timestamp() + 0.5
                )

    async def _build_response_error(
        self, response: aiohttp.ClientResponse, path: str, permission: Permission | None
    ) -> SourceError:
        body = await read_body(response, MAX_ERROR_BYTES)
        if response.status == 403 and _is_html(body):
            return SourceError(
                SourceState.INVALID_RESPONSE, "a proxy refused the request (403); this is not an RBAC error"
            )
        status = _parse_status(body)
        if response.status == 404 and status is None and not await self._is_unserved(response, body, path):
            return SourceError(SourceState.INVALID_RESPONSE, "a proxy answered 404 instead of the API server")
        error = ApiError(
            response.status, status.message if status else "", permission, parse_retry_after(response.headers)
        )
        if status and status.metadata:
            error.continue_token = status.metadata.next_page
        return error

    async def _is_unserved(self, response: aiohttp.ClientResponse, body: bytes, path: str) -> bool:
        """Returns whether `body` is the API server's 404 for a group, version or resource that it does not serve.

        Proxies written in Go send the same text, so the Audit-Id header must confirm it. A gateway can strip that
        header, in which case API discovery must confirm it.
        """
        if body.strip() != b"404 page not found":
            return False
        if "Audit-Id" in response.headers:
            return True
        if not path.startswith("/apis/"):
            return False
        group, *segments = path.split("/")[2:]
        versions = [
            group_version.version
            for group_version in (await self.get_as(APIGroupList, "/apis")).get_group(group).versions
        ]
        if not versions or (segments and segments[0] not in versions):
            return True
        if len(segments) < 2:
            return False
        plural = segments[3] if segments[1] == "namespaces" and len(segments) > 3 else segments[1]
        resource_list = await self.get_as(APIResourceList, f"/apis/{group}/{segments[0]}")
        return all(resource.name != plural for resource in resource_list.resources or ())


def _is_html(body: bytes) -> bool:
    return body[:200].lstrip().startswith(b"<")


def build_invalid_response_error(body: bytes, error: Exception) -> SourceError:
    reason = "HTML, probably a proxy's page" if _is_html(body) else str(error)
    return SourceError(SourceState.INVALID_RESPONSE, f"the response is not from the Kubernetes API: {reason}")


def _parse_status(body: bytes) -> ApiStatus | None:
    try:
        status = msgspec.json.decode(body, type=ApiStatus)
    except ValueError, RecursionError:
        return None
    return status if status.kind == "Status" else None
