"""Instant queries on Prometheus's HTTP API, which Thanos, Mimir and VictoriaMetrics also serve."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import msgspec
from yarl import URL

from gpustall.core.http import MIB, HttpClient, Response, TokenFile
from gpustall.core.prometheus_settings import PrometheusSettings
from gpustall.core.redaction import redact_credentials
from gpustall.core.sources import SourceError, SourceState
from gpustall.core.text import escape_unprintable

MAX_RESPONSE_BYTES = 32 * MIB
MAX_DETAIL_LENGTH = 400


class Series(msgspec.Struct, gc=False):
    """One element of a result, as the API encodes it."""

    metric: dict[str, str] = {}
    # Absent from a range's series and from a native histogram.
    value: tuple[float, str] | None = None


class _ResponseData(msgspec.Struct, rename="camel"):
    result_type: str = ""
    result: list[msgspec.Raw] | None = None


class _ResponseBody(msgspec.Struct):
    status: str
    data: _ResponseData | None = None
    error: str = ""
    warnings: list[str] | None = None


class QueryResult(NamedTuple):
    """A response to a query. Its `elements` are decoded on demand, with `decode_series`."""

    result_type: str = ""
    elements: Sequence[msgspec.Raw] = ()
    warnings: Sequence[str] = ()
    # Why Prometheus rejected or could not evaluate the query. None if it succeeded.
    error: str | None = None


class Sample(NamedTuple):
    labels: dict[str, str]
    # It can be NaN or infinite.
    value: float


decode_series = msgspec.json.Decoder(Series).decode


@contextlib.contextmanager
def expect_query_result(response: Response) -> Iterator[None]:
    """Converts an error in decoding `response` to a SourceError."""
    try:
        yield
    except ValueError, RecursionError:
        detail = f"the response has status {response.status}, and its body is not a query result"
        raise response.build_error(detail) from None


def parse_query_result(response: Response) -> QueryResult:
    """Raises ValueError if `response` is neither a query result nor a query error."""
    body = msgspec.json.decode(response.body, type=_ResponseBody)
    if response.status in (400, 422) and body.status == "error":
        return QueryResult(error=escape_unprintable(body.error, MAX_DETAIL_LENGTH))
    if response.status != 200 or body.status != "success" or body.data is None:
        raise ValueError(f"status is {body.status!r} in a response with HTTP status {response.status}")
    return QueryResult(body.data.result_type, body.data.result or (), body.warnings or ())


@contextlib.contextmanager
def add_server_to_errors(url: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        detail = f"Prometheus at {redact_credentials(url)}: {error}"
        raise SourceError(error.state, detail, retry_after=error.retry_after) from None


def build_query_url(url: str) -> URL:
    return URL(url) / "api/v1/query"


def get_token_file(settings: PrometheusSettings) -> TokenFile | None:
    return TokenFile(settings.token_file, "--prometheus.token-file") if settings.token_file else None


class PrometheusClient:
    """Queries `settings.url`, inside `async with`. It sends only GET, and every failure is a SourceError."""

    def __init__(self, settings: PrometheusSettings) -> None:
        if settings.url is None:
            raise ValueError("settings.url is None")
        self._url = settings.url
        self._http = HttpClient(
            timeout=settings.timeout,
            max_bytes=MAX_RESPONSE_BYTES,
            bearer=get_token_file(settings),
            ca_file=settings.ca_file,
        )

    async def __aenter__(self) -> Self:
        await self._http.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.__aexit__()

    async def query(self, expression: str, *, at: float | None = None) -> list[Sample]:
        """Returns the instant vector of `expression` at the Unix time `at`, or else at the server's current time.

        A result with a warning raises SourceError: Thanos reports a partial result that way.
        """
        parameters = [("query", expression), *([] if at is None else [("time", f"{at:.3f}")])]
        with add_server_to_errors(self._url):
            response = await self._http.get(build_query_url(self._url), params=parameters)
            with expect_query_result(response):
                return _list_samples(parse_query_result(response))


def _list_samples(result: QueryResult) -> list[Sample]:
    if result.error is not None:
        raise SourceError(SourceState.ERROR, f"the query failed: {result.error}")
    # PromQL's annotations describe the expression, and the result is complete.
    if warning := next((text for text in result.warnings if not text.startswith("PromQL ")), None):
        detail = f"the result may be incomplete: {escape_unprintable(warning, MAX_DETAIL_LENGTH)}"
        raise SourceError(SourceState.INVALID_RESPONSE, detail)
    if result.result_type != "vector":
        raise ValueError(f"resultType is {result.result_type!r}, not 'vector'")
    elements = map(decode_series, result.elements)
    return [Sample(series.metric, float(series.value[1])) for series in elements if series.value is not None]
