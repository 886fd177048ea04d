"""The HTTP client of every reader: sessions, TLS, token files, body size limits, and error classification."""

import asyncio
import errno
import io
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

import aiohttp
from yarl import URL
from zlib_ng import zlib_ng

from gpustall import __version__
from gpustall.core.secret_files import SecretFileError, read_token
from gpustall.core.sources import SourceError, SourceState

USER_AGENT = f"gpustall/{__version__}"
MIB = 1024 * 1024

_STATES_BY_STATUS = {401: SourceState.UNAUTHORIZED, 403: SourceState.FORBIDDEN, 429: SourceState.THROTTLED}


class BodyTooLargeError(SourceError):
    def __init__(self, limit: int) -> None:
        super().__init__(SourceState.INVALID_RESPONSE, f"the response is larger than the limit of {limit // MIB} MiB")


class TransportFault(Enum):
    NO_CONNECTION = auto()
    TLS = auto()
    # The connection was accepted, and closed with no response.
    DISCONNECTED = auto()
    NOT_HTTP = auto()
    TRUNCATED = auto()
    # A timeout, or anything else.
    NO_RESPONSE = auto()


class TransportError(SourceError):
    """A request that got no complete response."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(SourceState.UNREACHABLE, describe_failure(error))
        self.fault = _classify_fault(error)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def build_error(self, detail: str = "") -> SourceError:
        """Returns the error to raise if this response is unexpected. A 401 or 403 overrides `detail`."""
        if self.status in (401, 403):
            detail = f"the server rejected gpustall's credentials (HTTP {self.status})"
        detail = detail or f"the server returned HTTP {self.status}"
        return SourceError(classify_status(self.status), detail, retry_after=parse_retry_after(self.headers))


@dataclass(frozen=True)
class TokenFile:
    """A token that may be rotated, so it is read for each use."""

    path: Path
    # Named in errors.
    flag: str
    # Dropped from the start of the file, such as the `SLURM_JWT=` that `scontrol token` prints.
    prefix: str = ""

    async def read(self) -> str:
        try:
            return (await asyncio.to_thread(read_token, self.path)).removeprefix(self.prefix)
        except SecretFileError as error:
            raise SourceError(SourceState.UNAUTHORIZED, f"{self.flag}: {error}") from None


class HttpClient:
    """GET requests, inside `async with`. It follows no redirect, and every failure is a SourceError."""

    def __init__(
        self,
        *,
        timeout: float,
        max_bytes: int,
        bearer: TokenFile | None = None,
        ca_file: Path | None = None,
        resend: bool = True,
        connector_factory: Callable[[], aiohttp.BaseConnector] = lambda: aiohttp.TCPConnector(),
    ) -> None:
        """aiohttp retries a request if the server disconnects. `resend=False` protects a server that it may crash."""
        self._timeout = timeout
        self._max_bytes = max_bytes
        self._bearer = bearer
        self._ca_file = ca_file
        self._connector_factory = connector_factory
        self._middlewares = () if resend else (_send_without_retry,)
        self._tls: ssl.SSLContext | None = None

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(total=self._timeout)
        self._session = create_session(
            timeout=timeout, middlewares=self._middlewares, connector=self._connector_factory()
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(
        self, url: str | URL, *, params: Sequence[tuple[str, str]] = (), headers: Sequence[tuple[str, str]] = ()
    ) -> Response:
        """Returns the response, with any status. Raises TransportError, BodyTooLargeError, or SourceError."""
        if self._bearer is not None:
            headers = [*headers, ("Authorization", f"Bearer {await self._bearer.read()}")]
        tls = await self._get_tls_context() if str(url).lower().startswith("https:") else True
        try:
            async with self._session.get(
                url, params=params, headers=headers, allow_redirects=False, ssl=tls
            ) as response:
                return Response(response.status, response.headers, await read_body(response, self._max_bytes))
        except get_transport_errors() as error:
            failure = TransportError(error)
            if failure.fault is TransportFault.TLS:
                # The CA may have been replaced, so the next request reads its file again.
                self._tls = None
            raise failure from None

    async def _get_tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            try:
                self._tls = await asyncio.to_thread(create_tls_context, self._ca_file)
            except OSError as error:
                detail = f"cannot read the CA bundle {self._ca_file}: {describe_failure(error)}"
                raise SourceError(SourceState.ERROR, detail) from None
        return self._tls


def get_transport_errors() -> tuple[type[Exception], ...]:
    """Returns the exceptions of a request that gets no complete response. As a constant, it would load aiohttp."""
    return aiohttp.ClientError, OSError, TimeoutError


def create_session(**options: Any) -> aiohttp.ClientSession:
    """Returns a session with gpustall's User-Agent and no cookies. Streaming clients use it instead of HttpClient."""
    # zlib-ng decompresses the API server's lists in 40% of zlib's time.
    aiohttp.set_zlib_backend(zlib_ng)
    return aiohttp.ClientSession(headers={"User-Agent": USER_AGENT}, cookie_jar=aiohttp.DummyCookieJar(), **options)


def create_tls_context(ca_file: str | Path | None = None, *, ca_data: str | None = None) -> ssl.SSLContext:
    """Returns a context that trusts `ca_file` or `ca_data`, or else the system's CAs, and verifies as Go does."""
    context = ssl.create_default_context(cafile=ca_file, cadata=ca_data)
    # Strict mode requires extensions that many private CAs lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def classify_status(status: int) -> SourceState:
    """Returns the source state for an unexpected response with this HTTP `status`."""
    return _STATES_BY_STATUS.get(status, SourceState.UNREACHABLE if status >= 500 else SourceState.INVALID_RESPONSE)


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Returns the body. Raises BodyTooLargeError as soon as its decompressed size exceeds `limit`."""
    # Joining the chunks would hold the body twice.
    body = io.BytesIO()
    async for chunk in response.content.iter_any():
        if body.tell() + len(chunk) > limit:
            raise BodyTooLargeError(limit)
        body.write(chunk)
    return body.getvalue()


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("Retry-After", "")
    return float(value) if value.isascii() and value.isdigit() else None


def describe_failure(error: BaseException) -> str:
    """Returns why a request failed, without the headers and URLs that aiohttp's messages can contain."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"the server's certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return f"TLS failed: {getattr(error, 'os_error', error)}"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the response is truncated"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "the server closed the connection without a response"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the response is not valid HTTP"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return type(error).__name__


def _classify_fault(error: BaseException) -> TransportFault:
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return TransportFault.TLS
    if isinstance(error, aiohttp.ClientConnectorError):
        return TransportFault.NO_CONNECTION
    if isinstance(error, aiohttp.ClientPayloadError):
        return TransportFault.TRUNCATED
    if isinstance(error, aiohttp.ClientResponseError):
        return TransportFault.NOT_HTTP
    was_reset = isinstance(error, aiohttp.ClientOSError) and error.errno in (errno.ECONNRESET, errno.EPIPE, None)
    if was_reset or isinstance(error, aiohttp.ServerDisconnectedError):
        return TransportFault.DISCONNECTED
    return TransportFault.NO_RESPONSE


async def _send_without_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
        # aiohttp resends only after its own exceptions.
        if _classify_fault(error) is TransportFault.DISCONNECTED:
            raise TransportError(error) from None
        raise
